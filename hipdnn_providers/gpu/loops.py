"""Kernels with no main loop: maps, and folds whose rows are held, looped over or split."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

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

# In longer rows, a second exchange between warps costs more than sampling for a shift.
_LONGEST_TWO_PASS_ROW = 8192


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
        held = tiling.along.length * tiling.block.length * tiling.unroll
        is_short = tiling.is_held and held <= _LONGEST_TWO_PASS_ROW
        self._kernel = kernel = expand_moments(kernel, two_passes=is_short)
        self._precise = precise_values(kernel.stores)

        roles = ["along", "block"] if tiling.block.axes else ["along"]
        roles.insert(0 if tiling.is_along_inner else len(roles), "across")
        if tiling.across.length == 1:
            # A row's own values are then scalars, for which Triton has no layouts to convert.
            roles.remove("across")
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
        spans = self.span(source, "across", across), self.span(source, "along", along)
        tile = Tile(source, self._shape, spans, self._precise)
        tile.prepare(_values(self._kernel.stores), _is_load)
        tile.store(self._kernel.stores)
        return self._draft(source, [self._tiles_across * tiles_along], "map")

    def held_rows(self) -> Draft:
        source = self._source("held_rows")
        tile = self._tile(source)
        self._fold_and_store(tile, self._pieces(tile), self._kernel.stores)
        return self._draft(source, [self._tiles_across], "rows held on chip")

    def looped_rows(self) -> Draft:
        source = self._source("looped_rows")
        tile = self._tile(source)
        early, late, per_row = self._stores_by_pass()
        work = [*(list(folds) for folds in self._stages), _values(late)]
        work[-2] += _values(early)
        following = _Pass(self, tile, work[0])
        for stage, folds in enumerate(self._stages, 1):
            totals = self._fold_pass(following, folds, early if folds is self._stages[-1] else [])
            if work[stage]:
                following = _Pass(self, tile, work[stage], is_reversed=bool(stage % 2))
            self._finish_folds(tile, folds, totals)
        if late:
            self._store_pass(following, late)
        tile.store(per_row)
        return self._draft(source, [self._tiles_across], "rows in a loop")

    def split_rows(self) -> list[Draft]:
        """A launch for each stage of folds, then one for the stores.

        Each begins by combining the blocks' earlier shares, always in the same order.
        """
        tiling = self.tiling
        # Half-full steps would only add shares to combine.
        steps = ceil_div(tiling.along.size, tiling.along.length * -(-tiling.unroll // 2))
        shares = Axis(self._spare_axis, apply("min", steps, tiling.blocks))
        if declared(shares.size) == 1:
            return [self.looped_rows()]
        early, late, per_row = self._stores_by_pass()
        grid = [self._tiles_across, shares.size]
        earlier: dict[Value, Value] = {}
        drafts = []
        for stage, folds in enumerate(self._stages):
            source = self._source("split_rows")
            stores = early if folds is self._stages[-1] else []
            tile, work = self._tile(source), [*folds, *_values(stores)]
            self._recall(tile, work, earlier)
            sweep = _Pass(self, tile, work, shares, is_reversed=bool(stage % 2))
            self._combine(tile, work, earlier, shares)
            self._finish_folds(tile, folds, self._fold_pass(sweep, folds, stores))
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
        tile, work = self._tile(source), _values(late + per_row)
        self._recall(tile, work, earlier)
        if late:
            is_reversed = bool(len(self._stages) % 2)
            sweep = _Pass(self, tile, _values(late), shares, is_reversed=is_reversed)
        self._combine(tile, work, earlier, shares)
        if late:
            self._store_pass(sweep, late)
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
        outer = self._outermost(source, [])
        columns = self._pieces(outer)
        for column in columns:
            column.prepare([*_values(stores), *folds], lambda _: True)
        totals = [self._accumulators(source, folds) for _ in columns]
        bounds = f"{source.integer(self._tiles_across)}, {source.integer(shares.size)}"
        with self.loop(source, f"tl.program_id(0), {bounds}") as step:
            across = self.span(source, "across", step)
            tile = outer.inside(across)
            pieces = [tile.inside(*column.spans) for column in columns]
            for piece, column in zip(pieces, columns, strict=True):
                piece.names.maps.append(column.names.maps[0])
            self._fold_and_store(tile, pieces, stores, folds)
            for piece, own in zip(pieces, totals, strict=True):
                self._accumulate(piece, folds, own)
        partials = {v: _Partial(v, (shares, *self.tiling.along.axes)) for v in folds}
        share = Span((shares,), source.assign("tl.program_id(0)", "share"))
        dims = [self._dims["across"]] if "across" in self._dims else []
        for column, own in zip(columns, totals, strict=True):
            column.names.update(zip(folds, column.reduce(folds, own, dims), strict=True))
            column.inside(share).store([partial.store for partial in partials.values()])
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
        pieces = f"{self.tiling.unroll} of " if self.tiling.unroll > 1 else ""
        return source.draft(
            grid,
            self.tiling.threads // self._target.warp_size,
            nodes=self._kernel.nodes,
            strategy=f"{strategy}, {pieces}tile {'x'.join(map(str, self._shape))}",
            bytes_moved=accesses.byte_count,
            # Blocks that start beside a fold's, one to a unit, end up two to a unit.
            releases_early=not self._kernel.rows,
        )

    def span(
        self, source: Source, role: str, tile: str | None = None, dim: Dim | None = None
    ) -> Span:
        """The span of the `tile`-th tile along a dim; by default, of the first."""
        dim = dim or getattr(self.tiling, role)
        if not dim.axes:
            return Span((), "0")
        if tile is not None and dim.extent > LARGEST_NARROW_SIZE:
            tile = f"tl.cast({tile}, tl.int64)"
        if role not in self._dims:
            return Span(dim.axes, source.assign(str(tile), role))
        position = arange(dim.length, self._dims[role], len(self._shape))
        if tile is not None:
            position = f"{tile} * {dim.length} + {position}"
        position = source.assign(position, role)
        mask = f"{position} < {source.integer(dim.size, multiple_of=dim.width, key=dim)}"
        return Span(dim.axes, position, source.assign(mask, "mask"), dim.width, self._dims[role])

    def _tile(self, source: Source) -> Tile:
        """This block's tile, but for its place along the rows."""
        spans = self.span(source, "across", "tl.program_id(0)"), self.span(source, "block")
        return self._outermost(source, spans)

    def _outermost(self, source: Source, spans: Sequence[Span]) -> Tile:
        tiling, tile = self.tiling, Tile(source, self._shape, spans, self._precise)
        vectors = tiling.points // max(tiling.along.width, tiling.block.width)
        tile.repeats_loads = tiling.is_along_inner and vectors <= tiling.threads
        return tile

    def _pieces(self, tile: Tile) -> list[Tile]:
        """The tiles that together hold whole rows."""
        places = (str(piece) if piece else None for piece in range(self.tiling.unroll))
        return [tile.inside(self.span(tile.source, "along", place)) for place in places]

    def _fold_and_store(
        self, tile: Tile, pieces: list[Tile], stores: Sequence[Store], others: Sequence[Value] = ()
    ) -> None:
        work, across = [*_values(stores), *others], frozenset(self.tiling.across.axes)
        per_point = [store for store in stores if not store.axes.isdisjoint(self._kernel.rows)]

        def is_stream(value: Value) -> bool:
            """Parameters along the row wait until they are used, since they hit the cache."""
            return _is_load(value) and not (across and value.axes.isdisjoint(across))

        for each in (tile, *pieces):
            each.prepare(work, is_stream)
        for folds in self._stages:
            tile.prepare(folds, lambda _: True)
            totals = [pieces[0].term(value) for value in folds]
            totals = [tile.source.assign(total, "total") for total in totals]
            for piece in pieces[1:]:
                self._accumulate(piece, folds, totals)
            self._finish_folds(tile, folds, totals)
        tile.prepare(work, lambda _: True)
        for piece in pieces:
            piece.store(per_point)
        tile.store([store for store in stores if store not in per_point])

    def _stores_by_pass(self) -> tuple[list[Store], list[Store], list[Store]]:
        """Those made along with the last folds, those in a pass after them, and those of a row."""
        kernel = self._kernel
        per_point = [store for store in kernel.stores if not store.axes.isdisjoint(kernel.rows)]
        per_row = [store for store in kernel.stores if store not in per_point]
        are_ready = all(self._depths[store.value] < len(self._stages) for store in per_point)
        if are_ready and not any(value.op == "saved" for value in self._depths):
            return per_point, [], per_row
        return [], per_point, per_row

    def _recall(self, tile: Tile, work: list[Value], earlier: dict[Value, Value]) -> None:
        """Load the values that earlier launches saved."""
        for value in _needed(work, earlier):
            if value.op == "saved":
                tile.names[value] = tile.value(earlier[value])

    def _combine(
        self, tile: Tile, work: list[Value], earlier: dict[Value, Value], shares: Axis
    ) -> None:
        """Finish the folds of which earlier launches left shares."""
        tile.prepare(work, _is_load)
        if folds := [value for value in _needed(work, earlier) if value.op == "fold"]:
            dim = Dim((shares,), power_of_two(self.tiling.blocks))
            lengths = {"across": self.tiling.across.length, "along": dim.length, "block": 1}
            span = self.span(tile.source, "along", dim=dim)
            combining = tile.inside(span, shape=[lengths[role] for role in self._dims])
            combining.fold([earlier[value] for value in folds])
            tile.names.update({value: combining.names[earlier[value]] for value in folds})

    @contextlib.contextmanager
    def loop(self, source: Source, bounds: str) -> Iterator[str]:
        step = source.fresh("step")
        with source.block(f"for {step} in tl.range({bounds}, num_stages={self.tiling.stages})"):
            # The interpreter's loop variable is a plain int.
            yield source.assign(f"{step} + tl.zeros([], tl.int32)", "step")

    def _accumulators(self, source: Source, folds: Sequence[Value]) -> list[str]:
        def start(value: Value) -> str:
            identity = literal(fold_identity(value.attr[0], value.data_type))
            return f"tl.full({self._shape}, {identity}, {register_type(value.data_type)})"

        return [source.assign(start(value), "total") for value in folds]

    def _accumulate(self, tile: Tile, folds: Sequence[Value], totals: Sequence[str]) -> None:
        for value, total in zip(folds, totals, strict=True):
            kind, axes = value.attr
            step = pattern(kind, value.data_type).format(total, tile.value(value.args[0]))
            if mask := tile.mask(axes):
                # In this form the mask becomes the instruction's predicate.
                step = f"tl.where({mask}, {step}, {total})"
            tile.source.line(f"{total} = {step}")

    def _finish_folds(self, tile: Tile, folds: list[Value], totals: list[str]) -> None:
        dims = [dim for role, dim in self._dims.items() if role != "across"]
        tile.names.update(zip(folds, tile.reduce(folds, totals, dims), strict=True))

    def _fold_pass(self, sweep: "_Pass", folds: list[Value], stores: list[Store]) -> list[str]:
        totals = self._accumulators(sweep.tile.source, folds)
        with sweep.steps() as pieces:
            for piece in pieces:
                self._accumulate(piece, folds, totals)
                piece.store(stores)
        return totals

    def _store_pass(self, sweep: "_Pass", stores: list[Store]) -> None:
        with sweep.steps() as pieces:
            for piece in pieces:
                piece.store(stores)


def _needed(work: list[Value], earlier: dict[Value, Value]) -> list[Value]:
    reached = [*work, *(arg for v in postorder(work, earlier.__contains__) for arg in v.args)]
    return [value for value in dict.fromkeys(reached) if value in earlier]


class _Pass:
    """A loop along the rows whose loads run one step ahead.

    Making it issues the first step's, so that what is emitted before `steps` hides their latency.
    Passes alternate in direction, since what was read last is likeliest to be in the cache.
    """

    def __init__(
        self,
        writer: _Writer,
        tile: Tile,
        work: list[Value],
        shares: Axis | None = None,
        *,
        is_reversed: bool = False,
    ) -> None:
        self.tile = tile
        self._writer, self._work, self._is_reversed = writer, work, is_reversed
        source, along = tile.source, writer.tiling.along
        self._count = source.integer(ceil_div(along.size, along.length), "tiles")
        self._first = "tl.program_id(1)" if shares else "0"
        self._spacing = source.integer(shares.size, "shares") if shares else "1"
        tile.prepare(work, _is_load)
        first = source.assign(f"{self._first} + tl.zeros([], tl.int32)", "step")
        self._loaded = self._fetch(first, _is_load)

    def _pieces(self, step: str) -> list[Tile]:
        source, pieces = self.tile.source, []
        for piece in range(self._writer.tiling.unroll):
            place = source.assign(f"{step} + {piece} * {self._spacing}", "place")
            ordered = f"{self._count} - 1 - {place}" if self._is_reversed else place
            place = source.assign(f"tl.where({place} < {self._count}, {ordered}, {self._count})")
            pieces.append(self.tile.inside(self._writer.span(source, "along", place)))
        return pieces

    def _fetch(self, step: str, wanted: Callable[[Value], bool]) -> list[dict[Value, str]]:
        loaded = []
        for piece in self._pieces(step):
            piece.prepare(self._work, wanted)
            own = piece.names.maps[0].items()
            loaded.append({v: name for v, name in own if isinstance(v, Value) and wanted(v)})
        return loaded

    @contextlib.contextmanager
    def steps(self) -> Iterator[list[Tile]]:
        source = self.tile.source
        self.tile.prepare(self._work, lambda _: True)
        stride = f"{self._writer.tiling.unroll} * {self._spacing}"
        with self._writer.loop(source, f"{self._first}, {self._count}, {stride}") as step:
            ahead = self._fetch(f"{step} + {stride}", self._loaded[0].__contains__)
            pieces = self._pieces(step)
            for piece, loaded in zip(pieces, self._loaded, strict=True):
                piece.names.update(loaded.items())
            yield pieces
            for now, following in zip(self._loaded, ahead, strict=True):
                for value, name in now.items():
                    source.line(f"{name} = {following[value]}")
