"""The matrix loop. Every matmul and most convolutions are this one loop with other indices."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.launch import MAX_TENSOR_MAPS
from hipdnn_plugin_sdk.sizes import Size, apply, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, Index
from hipdnn_providers.compiler.ir import FLOAT_FUNCTIONS, Value, postorder
from hipdnn_providers.compiler.kernel import AnchorKernel, Operand, Store, always, index_value
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.gpu.contraction import matrix_units, walks
from hipdnn_providers.gpu.contraction.blocking import SHORTEST_SIDE, Blocking
from hipdnn_providers.gpu.contraction.descriptors import Box, best_box, find_box
from hipdnn_providers.gpu.contraction.layouts import Layout, runs
from hipdnn_providers.gpu.contraction.sums import (
    Limit,
    Placement,
    Sum,
    element,
    guard_of,
    placed_stores,
    total,
)
from hipdnn_providers.gpu.contraction.walks import Part, Walk, tile_count
from hipdnn_providers.gpu.source import Draft, Source
from hipdnn_providers.gpu.tile import Span, Tile, arange, precise_values
from hipdnn_providers.gpu.tiling import vector_width

# Neighbouring blocks cover this many tiles of rows, so that what they load together fits the cache.
_ROWS_TOGETHER = 8
# Boxes may pad the work by this much before plain loads are better.
_MOST_PADDING = 1.15
_BARRIER_BYTES = 1024


@dataclass(frozen=True)
class Product(Anchor):
    """A sum whose axes each have a role. Operand `left` runs along the rows."""

    terms: Sum
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    left: int
    blocking: Blocking
    share: Axis | None = None
    """Along this axis of the result lie the partial sums, if the depth is split."""
    extents: tuple[tuple[Axis, Index], ...] = ()
    """Outer axes of the depth that are shorter for some of the batch, with their lengths."""
    voided: tuple[Limit, ...] = ()
    """Where these fail, the first operand has loaded padding that may not be finite."""
    is_batch_inner: bool = False
    """Whether the batch shares data, and so should be walked faster than the rows."""
    takes_prologues: bool = False
    allows_tf32: bool = False

    def takes_prologue(self, operand: int) -> bool:
        return self.takes_prologues

    def pairs_up(self) -> bool:
        return self.share is None


@dataclass(frozen=True)
class _Factor:
    operand: Operand
    place: Placement
    position: int
    is_left: bool
    layout: Layout | None


@dataclass(frozen=True)
class _Cut:
    rows: Walk
    columns: Walk
    depth: Walk

    def of(self, factor: _Factor) -> tuple[Walk, Walk]:
        return (self.rows, self.depth) if factor.is_left else (self.depth, self.columns)

    @property
    def work(self) -> int:
        return declared(tile_count(self.rows + self.columns + self.depth))


def emit_product(kernel: AnchorKernel, target: Target, knobs: Knobs) -> Draft:
    return _Writer(kernel, target, knobs).draft()


def _for_pair(spec: Product) -> Blocking:
    """Two sums take the registers of one: the side that they do not share is halved."""
    side = "columns" if spec.left == 0 else "rows"
    return replace(spec.blocking, **{side: max(getattr(spec.blocking, side) // 2, SHORTEST_SIDE)})


class _Writer:
    def __init__(self, kernel: AnchorKernel, target: Target, knobs: Knobs) -> None:
        assert isinstance(kernel.spec, Product)
        self._kernel, self._target = kernel, target
        self._spec = spec = kernel.spec
        self._source = Source("product", target, knobs)
        self._blocking = _for_pair(spec) if len(kernel.operands) > 1 else spec.blocking
        operands = [(0, kernel.operands[0][0]), *((1, pair[1]) for pair in kernel.operands)]
        self._factors = [
            _Factor(operand, place, position, position == spec.left, Layout.of(operand, place))
            for position, operand in operands
            for place in [spec.terms.factors[position]]
        ]
        self._layouts = [factor.layout for factor in self._factors if factor.layout]
        self._stores, self._guard = placed_stores(kernel.epilogues[0], spec.terms.result)
        self._accesses = Accesses(self._stores)
        self._precise = precise_values(self._stores)
        self._batch = tuple(map(Part, runs(spec.batch, self._layouts)))
        self._cut, self._boxes = self._flat_cut(), dict[_Factor | Store, Box]()
        if self._blocking.uses_descriptors:
            self._use_boxes()
        self._descriptors: dict[_Factor | Store, str] = {}

    def _flat_cut(self) -> _Cut:
        spec, blocking = self._spec, self._blocking
        uneven = tuple(axis for axis, _ in spec.extents)
        rest = tuple(axis for axis in spec.terms.depth if axis not in uneven)
        depth: Walk = (Part(rest, blocking.depth),)
        if len(found := runs(rest, self._layouts)) > 1 and Part(found[-1], blocking.depth).is_even:
            # A step then lies within one tap, whose place is the same for the whole block.
            depth = (Part(rest[: -len(found[-1])]), Part(found[-1], blocking.depth))
        return _Cut(
            (Part(spec.rows, blocking.rows),),
            (Part(spec.columns, blocking.columns),),
            (*(Part((axis,)) for axis in uneven), *depth),
        )

    def _use_boxes(self) -> None:
        """Let the copy engine load the factors, and store the results for which there is room."""
        spec, flat = self._spec, self._cut
        uneven = flat.depth[: len(spec.extents)]
        depth = tuple(axis for part in flat.depth[len(uneven) :] for axis in part.axes)
        is_plain = len(self._layouts) == len(self._factors) and not spec.terms.limits
        if not (is_plain and spec.rows and spec.columns and depth):
            return

        def box(axes: tuple[Axis, ...], length: int) -> Walk:
            is_contiguous = any(layout.offset.factor(axes[-1]) == 1 for layout in self._layouts)
            return best_box(runs(axes, self._layouts), length, is_contiguous=is_contiguous)

        blocking = self._blocking
        cut = _Cut(
            box(spec.rows, blocking.rows),
            box(spec.columns, blocking.columns),
            (*uneven, *box(depth, blocking.depth)),
        )
        boxes: dict[_Factor | Store, Box] = {}
        for factor, layout in zip(self._factors, self._layouts, strict=True):
            assert factor.operand.strided is not None
            strides = factor.operand.strided.strides
            found = find_box(layout, factor.place, strides, cut.of(factor), self._batch)
            if found is None or cut.work > flat.work * _MOST_PADDING:
                return
            # Past the end of a checked axis, a box holds data rather than zeros.
            checked = (limit.position for limit in layout.limits if limit.position.atom is None)
            ragged = {axis for part in cut.depth if not part.is_even for axis in part.axes}
            if any(not ragged.isdisjoint(position.axes) for position in checked):
                return
            boxes[factor] = found
        self._cut, self._boxes = cut, boxes
        self._box_stores()

    @property
    def _is_resident(self) -> bool:
        """Only loops that Triton can flatten: left nested, some gave wrong sums on an H200."""
        spec = self._spec
        is_uniform = spec.share is None and not spec.extents and len(self._factors) == 2
        return bool(self._boxes) and self._blocking.resident > 0 and is_uniform

    def _box_stores(self) -> None:
        blocking, cut, result = self._blocking, self._cut, self._spec.terms.result
        stage = sum(math.prod(box.shape) * box.buffer.element_bytes for box in self._boxes.values())
        # A block that ends after one tile stores through the memory that its loads came through.
        room = blocking.stages * stage
        if self._is_resident:
            room = self._target.shared_bytes // blocking.resident - _BARRIER_BYTES - room
        others = [*self._batch, *([Part((self._spec.share,))] if self._spec.share else [])]
        for store in self._stores if not result.limits else ():
            needed = blocking.rows * blocking.columns * store.buffer.element_bytes
            if needed <= room and store.value.op != "placed" and len(self._boxes) < MAX_TENSOR_MAPS:
                layout = Layout(store.buffer, store.offset)
                if found := find_box(layout, result, (), (cut.rows, cut.columns), others):
                    self._boxes[store] = found
                    room -= needed

    def draft(self) -> Draft:
        spec, source, cut, blocking = self._spec, self._source, self._cut, self._blocking
        for key, box in self._boxes.items():
            self._descriptors[key] = box.describe(source, is_factor=isinstance(key, _Factor))
        shares = spec.share.size if spec.share else 1
        tiles = tile_count(self._batch + cut.rows + cut.columns) * shares
        is_resident = self._is_resident
        most = blocking.resident * self._target.compute_units
        blocks = apply("min", tiles, most) if is_resident else tiles
        with self._each_tile(tiles, blocks if is_resident else None) as number:
            starts, fixed = self._locate(number)
            results = self._result_tile(starts, fixed)
            self._finish(results, self._corner(starts, fixed), self._sum(starts, fixed))

        shape = "x".join(map(walks.describe, (cut.rows, cut.columns, cut.depth)))
        notes = [f"matrix tiles {shape}", f"{blocking.warps} warps", f"{blocking.stages} stages"]
        notes += ["paired"] * (len(self._factors) > 2) + ["descriptors"] * bool(self._boxes)
        notes += ["resident"] * is_resident + [f"{declared(shares)} shares"] * (shares != 1)
        loaded = Accesses((), [factor.operand.value for factor in self._factors])
        return source.draft(
            [blocks],
            blocking.warps,
            stages=blocking.stages,
            options={"enable_reflect_ftz": True} if self._may_flush_subnormals() else None,
            nodes=self._kernel.nodes,
            strategy=", ".join(notes),
            bytes_moved=loaded.byte_count + self._accesses.byte_count,
        )

    def _may_flush_subnormals(self) -> bool:
        """Whether only exponentials would notice, which are four instructions each otherwise."""
        values = [*self._values(), *postorder(store.value for store in self._stores)]
        functions = [value for value in values if value.op in FLOAT_FUNCTIONS or value.op == "rem"]
        are_rough = all(
            f.op in ("erf", "exp", "tanh") and f not in self._precise for f in functions
        )
        return self._target.kind == "cuda" and bool(functions) and are_rough

    @contextlib.contextmanager
    def _each_tile(self, tiles: Size, blocks: "Size | None") -> Iterator[str]:
        source = self._source
        if blocks is None:
            yield source.assign("tl.program_id(0)", "block")
            return
        # Flattened, the next tile's loads start while this one's results are stored.
        bounds = ("tl.program_id(0)", source.integer(tiles), source.integer(blocks))
        with walks.loop(source, *bounds, "flatten=True") as number:
            yield number

    def _locate(self, number: str) -> tuple[dict[Part, str], list[Span]]:
        """Where a tile starts along the rows and columns, and its place along the other axes."""
        spec, source, cut = self._spec, self._source, self._cut
        shares = [Part((spec.share,))] if spec.share else []
        row_tiles, column_tiles = tile_count(cut.rows), tile_count(cut.columns)
        outer = [*shares, *(() if spec.is_batch_inner else self._batch)]
        inner = list(self._batch if spec.is_batch_inner else ())
        is_grouped = not inner and min(declared(row_tiles), declared(column_tiles)) > _ROWS_TOGETHER
        if is_grouped:
            counts = [*(part.tiles for part in outer), row_tiles * column_tiles]
            *digits, number = walks.unravel(source, number, counts)
            row, column = self._grouped(number, row_tiles, column_tiles)
        else:
            counts = [*(p.tiles for p in outer), row_tiles, *(p.tiles for p in inner), column_tiles]
            *digits, column = walks.unravel(source, number, counts)
            row = digits.pop(len(outer))
        starts = {}
        for walk, tile in ((cut.rows, row), (cut.columns, column)):
            places = walks.unravel(source, tile, [part.tiles for part in walk])
            starts |= {p: p.start(source, n) for p, n in zip(walk, places, strict=True)}
        return starts, walks.scalar_spans(outer + inner, digits)

    def _grouped(self, number: str, row_tiles: Size, column_tiles: Size) -> tuple[str, str]:
        source = self._source
        group, within = walks.unravel(source, number, [0, column_tiles * _ROWS_TOGETHER])
        first = source.assign(f"{group} * {_ROWS_TOGETHER}")
        count = source.assign(
            f"tl.minimum({source.integer(row_tiles)} - {first}, {_ROWS_TOGETHER})"
        )
        column, row = walks.unravel(source, within, [0, count])
        return source.assign(f"{first} + {row}", "row"), column

    def _width(self, walk: Walk) -> int:
        """Of the vectors in which the factors that are contiguous along a walk can be loaded."""
        axes = walk[-1].axes
        contiguous = [each for each in self._layouts if axes and each.offset.factor(axes[-1]) == 1]
        widths = [layout.width(axes) for layout in contiguous]
        computed = Accesses((), [self._element(f)[0] for f in self._factors if not f.layout])
        widths += [width for width in [vector_width(axes, computed)] if width > 1]
        return min((width for width in widths if width > 1), default=1)

    def _element(self, factor: _Factor) -> tuple[Value, Value]:
        return element(factor.operand, factor.place, self._spec.terms.limits)

    def _spans(self, walk: Walk, starts: dict[Part, str], dim: int, width: int) -> list[Span]:
        # Axes of several dims, and rows, hold the batch, which should not change the code.
        masks_all = walk is self._cut.rows or len(walk[-1].axes) > 2
        places = [starts[part] for part in walk]
        return walks.spans(self._source, walk, places, dim, width, masks_all=masks_all)

    def _corner(self, starts: dict[Part, str], fixed: Sequence[Span] = ()) -> Tile:
        spans = [*fixed, *walks.scalar_spans(list(starts), list(starts.values()))]
        return Tile(self._source, [1, 1], spans, self._precise)

    def _sum(self, starts: dict[Part, str], fixed: list[Span]) -> list[str]:
        spec, source, cut, blocking = self._spec, self._source, self._cut, self._blocking
        corner = self._corner(starts, fixed)
        sides = {}
        for is_left, walk in ((True, cut.rows), (False, cut.columns)) if not self._boxes else ():
            spans = self._spans(walk, starts, 0 if is_left else 1, self._width(walk))
            shape = (
                [blocking.rows, blocking.depth] if is_left else [blocking.depth, blocking.columns]
            )
            sides[is_left] = Tile(source, shape, [*fixed, *spans], frozenset(self._values()))
            # One row, loaded for each of the tile's, can go through the pipeline as the rest does.
            sides[is_left].repeats_loads = is_left and not spec.rows
        shape = [blocking.rows, blocking.columns]
        accumulator = spec.terms.accumulator
        totals = [matrix_units.start_total(source, shape, accumulator) for _ in self._factors[1:]]

        extents = [corner.value(index_value(extent)) for _, extent in spec.extents]
        even = cut.depth[len(extents) :]
        steps = source.assign(" * ".join([*extents, source.integer(tile_count(even))]), "steps")
        bounds = ["0", steps]
        if not extents:
            # Otherwise a flattened loop gets a second copy of the epilogue, for an empty depth.
            source.line(f"tl.assume({steps} > 0)")
        if spec.share:
            each = source.integer(ceil_div(tile_count(cut.depth), spec.share.size))
            first = source.assign(f"{fixed[0].position} * {each}", "first")
            bounds = [first, f"tl.minimum({first} + {each}, {steps})"]
        with walks.loop(source, *bounds) as step:
            digits = walks.unravel(source, step, [*extents, *(part.tiles for part in even)])
            depths = {p: p.start(source, n) for p, n in zip(cut.depth, digits, strict=True)}
            loaded = [self._load(factor, sides, corner, depths) for factor in self._factors]
            for running, second in zip(totals, loaded[1:], strict=True):
                matrix_units.multiply_add(
                    source,
                    running,
                    (loaded[0], second) if spec.left == 0 else (second, loaded[0]),
                    self._factors[0].operand.value.data_type,
                    blocking.depth,
                    allows_tf32=spec.allows_tf32,
                )
        return totals

    def _values(self) -> list[Value]:
        """A prologue's values, all of which are spelled exactly."""
        return list(postorder(self._element(factor)[0] for factor in self._factors))

    def _load(
        self, factor: _Factor, sides: dict[bool, Tile], corner: Tile, depths: dict[Part, str]
    ) -> str:
        spec, source, depth = self._spec, self._source, self._cut.depth
        dim = int(factor.is_left)
        if self._boxes:
            inside = corner.inside(*walks.scalar_spans(depth, list(depths.values())))
            name = self._boxes[factor].load(self._descriptors[factor], inside)
            spans = self._spans(depth, depths, dim, 1) if spec.voided else []
            tile = Tile(source, [1, 1], spans, self._precise)
        else:
            tile = sides[factor.is_left].inside(
                *self._spans(depth, depths, dim, self._width(depth))
            )
            value, guard = self._element(factor)
            axes = factor.place.axes.union(spec.terms.depth)
            name = matrix_units.load_factor(tile, value, axes, guard)
        real = [tile.value(guard_of(spec.voided))] if spec.voided and factor.position == 0 else []
        if not depth[-1].axes:
            real.append(f"({arange(depth[-1].length, dim, 2)} == 0)")
        if real:
            name = source.assign(f"tl.where({' & '.join(real)}, {name}, tl.zeros_like({name}))")
        return name

    def _result_tile(self, starts: dict[Part, str], fixed: list[Span]) -> Tile:
        """The epilogue's tile, with those loads issued that there are registers to wait in."""
        blocking, cut = self._blocking, self._cut
        shape, spans = [blocking.rows, blocking.columns], list(fixed)
        for dim, walk in enumerate((cut.rows, cut.columns)):
            spans += self._spans(walk, starts, dim, vector_width(walk[-1].axes, self._accesses))
            shape[dim] = shape[dim] if walk[-1].axes else 1
        tile = Tile(self._source, shape, spans, self._precise)
        values = [store.value for store in self._stores]
        loads = [value for value in postorder(values) if value.op == "load" and value.axes]
        streams = [value for value in loads if value.axes == self._spec.terms.result.axes]
        sums = (
            math.prod(shape) * (len(self._factors) - 1) // (blocking.warps * self._target.warp_size)
        )
        early: list[Value] = []
        if sums <= 32 and len(loads) <= 3:
            early = loads
        elif sums <= 64 and declared(tile_count(cut.depth)) <= 4:
            early = [value for value in streams if value.attr[0].element_bytes <= 2][:1]
        if self._target.kind == "cuda" and not self._is_resident:
            tile.prepare(values, early.__contains__)
        return tile

    def _finish(self, tile: Tile, corner: Tile, totals: list[str]) -> None:
        spec, source = self._spec, self._source
        for dim, length in enumerate((self._blocking.rows, self._blocking.columns)):
            if tile.shape[dim] == 1:
                # Every line of the tile along this dim holds the same sums.
                first = f"{arange(length, dim, 2)} == 0"
                kept = (f"tl.sum(tl.where({first}, {name}, 0), {dim}, True)" for name in totals)
                totals = [source.assign(each, "total") for each in kept]
        for anchor, name in enumerate(totals):
            tile.names[total(anchor, spec.terms.result, spec.terms.accumulator)] = name
        values = {store: tile.value(store.value) for store in self._stores}
        condition = None if self._guard is always() else tile.value(self._guard)
        tile.store([store for store in self._stores if store not in self._boxes], condition)
        for store, value in values.items():
            if store in self._boxes:
                value += ".to(tl.uint8)" * (store.buffer.data_type is DataType.BOOLEAN)
                whole = source.assign(f"tl.broadcast_to({value}, {tile.shape})")
                self._boxes[store].store(self._descriptors[store], corner, whole)
