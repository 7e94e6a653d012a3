"""Kernels with no main loop: maps, and folds whose rows are held, looped over or split."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, apply, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, coordinates_of, dense_strides, dot
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import Buffer, LoopKernel, Store, fold, load
from hipdnn_providers.compiler.moments import expand_moments
from hipdnn_providers.compiler.tensors import fold_identity
from hipdnn_providers.gpu.knobs import TILING_KNOBS
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Draft, Source
from hipdnn_providers.gpu.spelling import literal, pattern, register_type
from hipdnn_providers.gpu.tile import Span, Tile, arange, precise_values
from hipdnn_providers.gpu.tiling import Dim, choose_tiling, power_of_two


def emit_loops(kernel: LoopKernel, target: Target, knobs: Knobs) -> list[Draft]:
    writer = _Writer(kernel, target, knobs)
    if not kernel.rows:
        return [writer.map()]
    if kernel.columns:
        return writer.rows_and_columns()
    if writer.tiling.is_held:
        return [writer.held_rows()]
    return [writer.looped_rows()] if writer.tiling.blocks == 1 else writer.split_rows()


def _is_load(value: Value) -> bool:
    return value.op == "load"


def _values(stores: Iterable[Store]) -> list[Value]:
    return [store.value for store in stores]


class _Partial:
    """Workspace in which each block leaves its share of a value for a later launch."""

    def __init__(self, value: Value, axes: Sequence[Axis]) -> None:
        shape = tuple(axis.size for axis in axes) or (1,)
        self._buffer = Buffer("partial", value.data_type, shape, dense_strides(shape))
        self._offset = dot(coordinates_of(axes), self._buffer.strides[: len(axes)])
        self.store = Store(self._buffer, self._offset, value, frozenset(axes))
        self.loaded = load(self._buffer, self._offset)


class _Writer:
    def __init__(self, kernel: LoopKernel, target: Target, knobs: Knobs) -> None:
        self._target, self._knobs = target, knobs
        self._accesses = Accesses(kernel.stores)
        self.tiling = tiling = choose_tiling(kernel, self._accesses, target, knobs)
        self._kernel = kernel = expand_moments(kernel, two_passes=tiling.is_held)
        self._precise = precise_values(kernel.stores)

        roles = ["along", "block"] if tiling.block.axes else ["along"]
        roles.insert(0 if tiling.is_along_inner else len(roles), "across")
        self._dims = {role: dim for dim, role in enumerate(roles)}
        self._shape = [getattr(tiling, role).length for role in roles]
        self._spare_axis = 1 + max((axis.number for axis in kernel.axes), default=0)

        # A row fold's stage is one more than that of the latest one it needs.
        self._depths: dict[Value, int] = {}
        self._stages: list[list[Value]] = []
        for value in kernel.values():
            depth = max((self._depths[arg] for arg in value.args), default=0)
            if value.op == "fold" and value.attr[1] == kernel.rows:
                if depth == len(self._stages):
                    self._stages.append([])
                self._stages[depth].append(value)
                depth += 1
            self._depths[value] = depth

    def map(self) -> Draft:
        tiling, source = self.tiling, self._source("map")
        across = along = source.assign("tl.program_id(0)", "block")
        tiles_along = ceil_div(tiling.along.size, tiling.along.length)
        if tiling.across.axes:
            across = source.divide(along, tiles_along)
            along = source.assign(f"{along} - {across} * {source.integer(tiles_along)}", "block")
        spans = self._span(source, "across", across), self._span(source, "along", along)
        tile = Tile(source, self._shape, spans, self._precise)
        tile.prepare(_values(self._kernel.stores), _is_load)
        tile.store(self._kernel.stores)
        return self._draft(source, [self._tiles_across * tiles_along], "map")

    def held_rows(self) -> Draft:
        source = self._source("held_rows")
        tile = self._tile(source).inside(self._span(source, "along"))
        self._fold_and_store(tile, self._kernel.stores)
        return self._draft(source, [self._tiles_across], "rows held on chip")

    def looped_rows(self) -> Draft:
        source = self._source("looped_rows")
        tile = self._tile(source)
        tile.prepare(_values(self._kernel.stores), _is_load)
        early, late, per_row = self._stores_by_pass()
        for folds in self._stages:
            self._fold_pass(tile, folds, early if folds is self._stages[-1] else [])
        self._store_pass(tile, late)
        tile.store(per_row)
        return self._draft(source, [self._tiles_across], "rows in a loop")

    def split_rows(self) -> list[Draft]:
        """A launch for each stage of folds, then one for the stores.

        Each begins by combining the blocks' earlier shares, always in the same order.
        """
        tiling = self.tiling
        steps = ceil_div(tiling.along.size, tiling.along.length * tiling.unroll)
        shares = Axis(self._spare_axis, _evenly(steps, tiling.blocks))
        if declared(shares.size) == 1:
            return [self.looped_rows()]
        early, late, per_row = self._stores_by_pass()
        grid = [self._tiles_across, shares.size]
        earlier: dict[Value, Value] = {}
        drafts = []
        for folds in self._stages:
            source = self._source("split_rows")
            stores = early if folds is self._stages[-1] else []
            tile = self._resumed(source, [*folds, *_values(stores)], earlier, shares)
            self._fold_pass(tile, folds, stores, shares)
            share = Span((shares,), source.assign("tl.program_id(1)", "share"))
            new = postorder(folds, stop=earlier.__contains__)
            saved = {v: _Partial(v, tiling.across.axes) for v in new if v.op == "saved"}
            partials = {v: _Partial(v, (shares, *tiling.across.axes)) for v in folds}
            tile.inside(share).store([partial.store for partial in partials.values()])
            tile.store([each.store for each in saved.values()], f"({share.position} == 0)")
            earlier |= {value: each.loaded for value, each in saved.items()}
            for value, each in partials.items():
                earlier[value] = fold(value.attr[0], each.loaded, frozenset([shares]))
            drafts.append(
                self._draft(source, grid, "rows split", [*folds, *_values(stores)], stores)
            )

        source = self._source("finish_rows")
        tile = self._resumed(source, _values(late + per_row), earlier, shares)
        self._store_pass(tile, late, shares)
        tile.store(per_row, "(tl.program_id(1) == 0)")
        grid = grid if late else grid[:1]
        return [
            *drafts,
            self._draft(source, grid, "shares combined", _values(late), late + per_row),
        ]

    def rows_and_columns(self) -> list[Draft]:
        """Each block takes many held rows and folds across them too; a second kernel ends that."""
        kernel, source = self._kernel, self._source("rows_and_columns")
        folds = [v for v in kernel.values() if v.op == "fold" and v.attr[1] == kernel.columns]
        stores = [store for store in kernel.stores if not store.axes.isdisjoint(kernel.columns)]
        shares = Axis(self._spare_axis, apply("min", self.tiling.blocks, self._tiles_across))
        spans = [self._span(source, "along")]
        outer = Tile(source, self._shape, spans, self._precise)
        outer.prepare([*_values(stores), *folds], lambda _: True)
        totals = self._accumulators(source, folds)
        bounds = f"{source.integer(self._tiles_across)}, {source.integer(shares.size)}"
        with self._loop(source, f"tl.program_id(0), {bounds}") as step:
            tile = outer.inside(self._span(source, "across", step))
            self._fold_and_store(tile, stores, folds)
            self._accumulate(tile, folds, totals)
        reduced = outer.reduce(folds, totals, [self._dims["across"]])
        outer.names.update(zip(folds, reduced, strict=True))
        partials = {v: _Partial(v, (shares, *self.tiling.along.axes)) for v in folds}
        share = Span((shares,), source.assign("tl.program_id(0)", "share"))
        outer.inside(share).store([partial.store for partial in partials.values()])
        first = self._draft(source, [shares.size], "rows held, columns folded alongside")

        over_shares = frozenset([shares] if shares.size != 1 else [])

        def combined(value: Value) -> Value:
            if value not in partials:
                return value
            loaded = partials[value].loaded
            return fold(value.attr[0], loaded, over_shares) if over_shares else loaded

        rest = tuple(store for store in kernel.stores if store not in stores)
        axes = (*over_shares, *self.tiling.along.axes)
        second = LoopKernel(axes, rest, over_shares, nodes=kernel.nodes).rewritten(combined)
        by_rule = {**self._knobs, **{each.name: 0 for each in TILING_KNOBS}}
        return [first, *emit_loops(second, self._target, by_rule)]

    @property
    def _tiles_across(self) -> Size:
        return ceil_div(self.tiling.across.size, self.tiling.across.length)

    def _source(self, name: str) -> Source:
        return Source(name, self._target, self._knobs)

    def _draft(
        self,
        source: Source,
        grid: list[Size],
        strategy: str,
        computed: Sequence[Value] | None = None,
        stores: Sequence[Store] = (),
    ) -> Draft:
        """Without `computed`, the launch makes all of the kernel's stores."""
        accesses = self._accesses if computed is None else Accesses(stores, computed)
        return source.draft(
            grid,
            self.tiling.threads // self._target.warp_size,
            nodes=self._kernel.nodes,
            strategy=f"{strategy}, tile {'x'.join(map(str, self._shape))}",
            bytes_moved=accesses.byte_count,
        )

    def _span(
        self, source: Source, role: str, tile: str | None = None, dim: Dim | None = None
    ) -> Span:
        """The span of the `tile`-th tile along a dim; by default, of the first."""
        dim = dim or getattr(self.tiling, role)
        if not dim.axes:
            return Span((), "0")
        position = arange(dim.length, self._dims[role], len(self._shape))
        if tile is not None:
            tile += ".to(tl.int64)" if dim.extent > LARGEST_NARROW_SIZE else ""
            position = f"{tile} * {dim.length} + {position}"
        position = source.assign(position, role)
        mask = f"{position} < {source.integer(dim.size, multiple_of=dim.width)}"
        return Span(dim.axes, position, source.assign(mask, "mask"), dim.width, self._dims[role])

    def _tile(self, source: Source) -> Tile:
        """This block's tile, but for its place along the rows."""
        spans = self._span(source, "across", "tl.program_id(0)"), self._span(source, "block")
        return Tile(source, self._shape, spans, self._precise)

    def _fold_and_store(
        self, tile: Tile, stores: Sequence[Store], others: Sequence[Value] = ()
    ) -> None:
        across = frozenset(self.tiling.across.axes)
        # Parameters along the row wait until they are used, since they hit the cache.
        tile.prepare(
            [*_values(stores), *others],
            lambda value: _is_load(value) and not (across and value.axes.isdisjoint(across)),
        )
        for folds in self._stages:
            tile.fold(folds)
        tile.store(stores)

    def _stores_by_pass(self) -> tuple[list[Store], list[Store], list[Store]]:
        """Those made along with the last folds, those in a pass after them, and those of a row."""
        kernel = self._kernel
        per_point = [store for store in kernel.stores if not store.axes.isdisjoint(kernel.rows)]
        per_row = [store for store in kernel.stores if store not in per_point]
        are_ready = all(self._depths[store.value] < len(self._stages) for store in per_point)
        if are_ready and not any(value.op == "saved" for value in self._depths):
            return per_point, [], per_row
        return [], per_point, per_row

    def _resumed(
        self, source: Source, values: list[Value], earlier: dict[Value, Value], shares: Axis
    ) -> Tile:
        """A tile that knows what `values` need from earlier launches."""
        tile = self._tile(source)
        reached = [*values, *(a for v in postorder(values, earlier.__contains__) for a in v.args)]
        needed = [value for value in dict.fromkeys(reached) if value in earlier]
        for value in needed:
            if value.op == "saved":
                tile.names[value] = tile.value(earlier[value])
        tile.prepare(values, _is_load)
        if folds := [value for value in needed if value.op == "fold"]:
            dim = Dim((shares,), power_of_two(self.tiling.blocks))
            shape = [1] * len(self._shape)
            shape[self._dims["across"]] = self.tiling.across.length
            shape[self._dims["along"]] = dim.length
            combining = tile.inside(self._span(source, "along", dim=dim), shape=shape)
            combining.fold([earlier[value] for value in folds])
            tile.names.update({value: combining.names[earlier[value]] for value in folds})
        return tile

    @contextlib.contextmanager
    def _loop(self, source: Source, bounds: str) -> Iterator[str]:
        step = source.fresh("step")
        with source.block(f"for {step} in tl.range({bounds}, num_stages={self.tiling.stages})"):
            # The interpreter's loop variable is a plain int.
            yield source.assign(f"{step} + tl.zeros([], tl.int32)", "step")

    @contextlib.contextmanager
    def _pass(
        self, tile: Tile, values: list[Value], shares: Axis | None, *, is_reversed: bool = False
    ) -> Iterator[list[Tile]]:
        """A loop along the rows, whose body has `unroll` tiles with their loads issued."""
        source, tiling = tile.source, self.tiling
        tile.prepare(values, lambda _: True)
        steps = source.integer(ceil_div(tiling.along.size, tiling.along.length * tiling.unroll))
        bounds = f"tl.program_id(1), {steps}, {source.integer(shares.size)}" if shares else steps
        with self._loop(source, bounds) as step:
            if is_reversed:
                step = source.assign(f"{steps} - 1 - {step}", "step")
            places = (f"({step} * {tiling.unroll} + {part})" for part in range(tiling.unroll))
            tiles = [tile.inside(self._span(source, "along", place)) for place in places]
            for each in tiles:
                each.prepare(values, _is_load)
            yield tiles

    def _accumulators(self, source: Source, folds: Sequence[Value]) -> list[str]:
        def start(value: Value) -> str:
            identity = literal(fold_identity(value.attr[0], value.data_type))
            return f"tl.full({self._shape}, {identity}, {register_type(value.data_type)})"

        return [source.assign(start(value), "total") for value in folds]

    def _accumulate(self, tile: Tile, folds: Sequence[Value], totals: Sequence[str]) -> None:
        for value, total in zip(folds, totals, strict=True):
            step = pattern(value.attr[0], value.data_type).format(total, tile.term(value))
            tile.source.line(f"{total} = {step}")

    def _fold_pass(
        self, tile: Tile, folds: list[Value], stores: list[Store], shares: Axis | None = None
    ) -> None:
        totals = self._accumulators(tile.source, folds)
        with self._pass(tile, [*folds, *_values(stores)], shares) as tiles:
            for each in tiles:
                self._accumulate(each, folds, totals)
                each.store(stores)
        dims = [dim for role, dim in self._dims.items() if role != "across"]
        tile.names.update(zip(folds, tile.reduce(folds, totals, dims), strict=True))

    def _store_pass(self, tile: Tile, stores: list[Store], shares: Axis | None = None) -> None:
        if stores:
            # What the pass before read last is the likeliest to be in the cache still.
            with self._pass(tile, _values(stores), shares, is_reversed=True) as tiles:
                for each in tiles:
                    each.store(stores)


def _evenly(steps: Size, most: int) -> Size:
    """The fewest blocks that take `steps` in as few rounds as `most` blocks would."""
    return ceil_div(steps, ceil_div(steps, most))
