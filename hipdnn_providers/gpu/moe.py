"""Matrix products grouped by expert, from the parts of the matrix loop.

The groups' sizes are data, so each block works out which tiles exist.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, coordinates_of
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel, Buffer, Operand
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.moe import GroupedProduct, GroupedWeightGradient
from hipdnn_providers.compiler.tensors import Anchor, anchor
from hipdnn_providers.gpu.contraction import matrix_units, sums, walks
from hipdnn_providers.gpu.contraction.blocking import choose_blocking
from hipdnn_providers.gpu.contraction.descriptors import Box, find_box
from hipdnn_providers.gpu.contraction.layouts import Layout
from hipdnn_providers.gpu.contraction.problem import Problem
from hipdnn_providers.gpu.contraction.walks import Part
from hipdnn_providers.gpu.main_loop import MainLoop
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Draft, Source
from hipdnn_providers.gpu.tile import Tile, precise_values
from hipdnn_providers.gpu.tiling import power_of_two, vector_width

GROUPED_ANCHORS = (GroupedProduct, GroupedWeightGradient)

# A block holds every group's edges in registers.
_MOST_GROUPS = 8191
_SEARCH_LENGTH = 1024


class GroupedLoop(MainLoop):
    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        assert isinstance(spec, GROUPED_ANCHORS)
        token, other, edges = operands[:3]
        (rows, depth), columns, groups = token.shape, other.shape[-1], edges.volume - 1
        factors = matrix_units.multipliable([token, other], self.target)
        sizes = [declared(size) for size in (rows, depth, columns)]
        # With a dim of 1 it is a reduction, and no work for the matrix units.
        if factors is None or min(sizes) == 1 or max(sizes) > LARGEST_NARROW_SIZE:
            return None
        if isinstance(spec, GroupedProduct) and groups > _MOST_GROUPS:
            return None
        shape = (rows, columns) if isinstance(spec, GroupedProduct) else (groups, depth, columns)
        return anchor(spec, [*factors, *operands[2:]], [(shape, spec.accumulator)])

    def emit(self, kernel: AnchorKernel) -> list[Draft]:
        if isinstance(kernel.spec, GroupedProduct):
            return _Forward(self, kernel).drafts()
        return [_Backward(self, kernel).draft()]


def _placement(*axes: Axis) -> sums.Placement:
    return sums.Placement(coordinates_of(axes), tuple(axis.size for axis in axes))


@dataclass
class _Factor:
    """An operand at the kernel's axes."""

    operand: Operand
    axes: tuple[Axis, ...]
    box: tuple[Box, str] | None = None

    @property
    def value(self) -> Value:
        return sums.element(self.operand, _placement(*self.axes))[0]

    def load(self, tile: Tile) -> str:
        return matrix_units.load_factor(tile, self.value, frozenset(self.axes))


class _Writer:
    """A tile of the result is `rows` by `columns`, summed over `depth`."""

    def __init__(self, loop: GroupedLoop, kernel: AnchorKernel, name: str) -> None:
        assert isinstance(kernel.spec, GROUPED_ANCHORS)
        self.loop, self.kernel, self.accumulator = loop, kernel, kernel.spec.accumulator
        self.source = Source(name, loop.target, loop.knobs)
        self.token, self.other, self.edges = kernel.operands[0][:3]
        self.groups = declared(self.edges.shape[0]) - 1
        self.allows_tf32 = matrix_units.may_use_tf32("matmul", loop.target, loop.knobs)

    def plan(self, factors: list[_Factor], result: Sequence[Axis], sizes: Sequence[Size]) -> None:
        """`sizes` are the rows, columns and depth of a typical group."""
        self.factors, self.result = factors, _placement(*result)
        self.stores, _ = sums.placed_stores(self.kernel.epilogues[0], self.result)
        rows, columns, depth = map(declared, sizes)
        problem = Problem(
            min(self.groups, declared(self.token.shape[0])),
            rows,
            columns,
            depth,
            self.token.value.data_type,
            can_split=False,
            best_feed="descriptors" if isinstance(self.kernel.spec, GroupedProduct) else "pointers",
            allows_tf32=self.allows_tf32,
        )
        self.blocking = choose_blocking(problem, self.loop.target, self.loop.knobs)
        self.shape = [self.blocking.rows, self.blocking.columns]

    def at(
        self, operand: Operand, position: str, mask: str | None = None, source: Source | None = None
    ) -> str:
        """Elements of an operand with one dim."""
        tile = Tile(source or self.source, [1], [Span(operand.axes, position, mask)], frozenset())
        return tile.value(operand.value)

    def span(self, axis: Axis, start: str, length: int, dim: int, end: str | None = None) -> Span:
        """From `start` along a dim of a tile, up to `end` or else the end of the axis."""
        if end is None:
            accesses = Accesses(self.stores, [factor.value for factor in self.factors])
            walk, width = (Part((axis,), length),), vector_width([axis], accesses)
            return walks.spans(self.source, walk, [start], dim, width, masks_all=False)[0]
        position = self.source.assign(f"{start} + {arange(length, dim, 2)}", "row")
        return Span((axis,), position, self.source.assign(f"{position} < {end}", "mask"), dim=dim)

    def tile(self, shape: Sequence[int], *spans: Span) -> Tile:
        return Tile(self.source, shape, spans, precise_values(self.stores))

    def multiply_add(self, total: str, loaded: Sequence[str]) -> None:
        data_type, depth = self.token.value.data_type, self.blocking.depth
        matrix_units.multiply_add(
            self.source, total, loaded, data_type, depth, allows_tf32=self.allows_tf32
        )

    def finish(self, total: str, *spans: Span) -> None:
        tile = self.tile(self.shape, *spans)
        tile.names[sums.total(0, self.result, self.accumulator)] = total
        tile.store(self.stores)

    def drafted(self, blocks: Size, *notes: str) -> Draft:
        blocking = self.blocking
        tiles = f"grouped matrix tiles {blocking.rows}x{blocking.columns}x{blocking.depth}"
        return self.source.draft(
            [blocks],
            blocking.warps,
            stages=blocking.stages,
            nodes=self.kernel.nodes,
            strategy=", ".join([tiles, f"{blocking.stages} stages", *notes]),
            bytes_moved=Accesses(self.stores, [each.value for each in self.factors]).byte_count,
        )


class _Forward(_Writer):
    def __init__(self, loop: GroupedLoop, kernel: AnchorKernel) -> None:
        super().__init__(loop, kernel, "grouped_product")
        (rows, depth), (experts, _, columns) = self.token.shape, self.other.shape
        axes = sums.make_axes([rows, columns, depth, experts])
        self._row, self._column, self._depth, self._expert = row, column, inner, expert = axes
        factors = [_Factor(self.token, (row, inner)), _Factor(self.other, (expert, inner, column))]
        # Groups are uneven, and each further tile of rows reads the expert's weights again.
        self.plan(factors, (row, column), (ceil_div(rows * 3, self.groups * 2), columns, depth))
        self._destinations = next(iter(kernel.operands[0][3:]), None)
        self._spare = Buffer("spare", DataType.INT32, (rows,), (1,))

    def drafts(self) -> list[Draft]:
        source, blocking = self.source, self.blocking
        if blocking.uses_descriptors:
            self._describe()
        column_tiles = ceil_div(self._column.size, blocking.columns)
        # Each group may end in a part of a tile.
        blocks = (ceil_div(self._row.size, blocking.rows) + self.groups) * column_tiles
        notes = ["descriptors"] * any(factor.box for factor in self.factors)
        self._count_tiles(source.integer(column_tiles))
        number = source.assign("tl.program_id(0)", "block")
        with source.block(f"if {number} < tl.sum(tiles)"):
            self._locate(number, source.integer(column_tiles))
            self._product()
        first = [self._list_spare_rows(self._destinations)] if self._destinations else []
        return [*first, self.drafted(blocks, *notes)]

    def _describe(self) -> None:
        lengths = {self._row: self.blocking.rows, self._column: self.blocking.columns}
        for factor in self.factors:
            place, strided = _placement(*factor.axes), factor.operand.strided
            if strided is not None and (layout := Layout.of(factor.operand, place)):
                sides = [
                    (Part((a,), lengths.get(a, self.blocking.depth)),) for a in factor.axes[-2:]
                ]
                if box := find_box(layout, place, strided.strides, sides, [Part((self._expert,))]):
                    factor.box = box, box.describe(self.source, is_factor=True)

    def _count_tiles(self, column_tiles: str) -> None:
        """For each group, after one for the rows that come before them all."""
        source, groups = self.source, self.groups
        source.line(f"slots = tl.arange(0, {power_of_two(groups + 1)})")
        starts = self.at(
            self.edges, source.assign(f"tl.maximum(tl.minimum(slots, {groups}) - 1, 0)")
        )
        stops = self.at(self.edges, source.assign(f"tl.minimum(slots, {groups})"))
        source.line(f"""
            starts = tl.where(slots == 0, 0, {starts})
            stops = tl.where(slots <= {groups}, tl.maximum({stops}, starts), starts)
            tiles = tl.cdiv(stops - starts, {self.blocking.rows}) * {column_tiles}
            tile_ends = tl.cumsum(tiles)
        """)

    def _locate(self, number: str, column_tiles: str) -> None:
        """Within a group, neighbouring tiles share rows and columns, and so the cache."""
        together, blocking = walks.ROWS_TOGETHER, self.blocking
        self.source.line(f"""
            is_past = tile_ends <= {number}
            group = tl.sum(is_past.to(tl.int32)) - 1
            within = {number} - tl.sum(tl.where(is_past, tiles, 0))
        """)
        start = self.at(self.edges, self.source.assign("tl.maximum(group, 0)"))
        stop = self.at(self.edges, self.source.assign("group + 1"))
        self.source.line(f"""
            start = tl.where(group < 0, 0, {start})
            stop = {stop}
            band = within // ({together} * {column_tiles}) * {together}
            height = tl.minimum(tl.cdiv(stop - start, {blocking.rows}) - band, {together})
            within -= band * {column_tiles}
            first_row = start + (band + within % height) * {blocking.rows}
            first_column = within // height * {blocking.columns}
            expert = tl.maximum(group, 0) % {self._expert.size}
        """)

    def _product(self) -> None:
        source, blocking = self.source, self.blocking
        rows = self.span(self._row, "first_row", blocking.rows, 0, "stop")
        columns = self.span(self._column, "first_column", blocking.columns, 1)
        expert = Span((self._expert,), "expert")
        sides = [
            self.tile([blocking.rows, blocking.depth], rows),
            self.tile([blocking.depth, blocking.columns], expert, columns),
        ]
        sides[0].prepare([self.factors[0].value], lambda _: True)
        corner = Span((self._row,), "first_row"), Span((self._column,), "first_column"), expert
        total = matrix_units.start_total(source, self.shape, self.accumulator)
        with walks.loop(source, source.integer(ceil_div(self._depth.size, blocking.depth))) as step:
            start, loaded = source.assign(f"{step} * {blocking.depth}", "start"), []
            for factor, side, dim in zip(self.factors, sides, (1, 0), strict=True):
                if factor.box:
                    place = self.tile([1, 1], *corner, Span((self._depth,), start))
                    loaded.append(factor.box[0].load(factor.box[1], place))
                else:
                    tile = side.inside(self.span(self._depth, start, blocking.depth, dim))
                    loaded.append(factor.load(tile))
            self.multiply_add(total, loaded)
        if self._destinations:
            own = self.at(self._destinations, rows.position, rows.mask)
            address = f"{source.pointer(self._spare)} + {rows.position}"
            spare = f"tl.load({address}, mask={rows.mask} & (group < 0))"
            row = source.assign(f"tl.where(group < 0, {spare}, {own})", "row")
            rows = Span(rows.axes, row, rows.mask, dim=0)
        self.finish(source.assign(f"tl.where(group < 0, 0, {total})", "total"), rows, columns)

    def _list_spare_rows(self, destinations: Operand) -> Draft:
        """Rows before the first group have no destination; they stand for the rows left unwritten.

        One block lists those. It has nothing to do when the first group starts at 0.
        """
        source = Source("grouped_spare_rows", self.loop.target, self.loop.knobs)
        size = self._row.size
        taken = source.pointer(Buffer("taken", DataType.INT32, (size,), (1,)))
        count, spare = source.integer(size), source.pointer(self._spare)
        first = self.at(self.edges, source.assign("tl.zeros([], tl.int32)"), source=source)
        each_run = f"for start in range(0, {count}, {_SEARCH_LENGTH})"
        run = f"row = start + tl.arange(0, {_SEARCH_LENGTH})\ninside = row < {count}"
        with source.block(f"if {first} > 0"):
            with source.block(each_run):
                source.line(f"{run}\ntl.store({taken} + row, 0, mask=inside)")
            source.line("tl.debug_barrier()")
            with source.block(each_run):
                source.line(run)
                target = self.at(destinations, "row", "inside", source)
                source.line(f"tl.store({taken} + {target}, 1, mask=inside & (row >= {first}))")
            source.line("tl.debug_barrier()\nfound = tl.zeros([], tl.int32)")
            with source.block(each_run):
                source.line(run)
                source.line(f"""
                    is_spare = 1 - tl.load({taken} + row, mask=inside, other=1)
                    tl.store({spare} + found + tl.cumsum(is_spare) - 1, row, mask=is_spare > 0)
                    found += tl.sum(is_spare)
                """)
        return source.draft(
            [1], 4, nodes=self.kernel.nodes, strategy="rows that no group writes", bytes_moved=4
        )


class _Backward(_Writer):
    def __init__(self, loop: GroupedLoop, kernel: AnchorKernel) -> None:
        super().__init__(loop, kernel, "grouped_weight_gradient")

    def draft(self) -> Draft:
        source, (tokens, features), outputs = self.source, self.token.shape, self.other.shape[1]
        group, row, column, depth = sums.make_axes([self.groups, features, outputs, tokens])
        factors = [_Factor(self.token, (depth, row)), _Factor(self.other, (depth, column))]
        self.plan(factors, (group, row, column), (features, outputs, ceil_div(tokens, self.groups)))
        blocking = self.blocking
        counts = [self.groups, *map(ceil_div, (features, outputs), self.shape)]
        block = source.assign("tl.program_id(0)", "block")
        number, down, across = walks.unravel(source, block, counts)
        rows = self.span(row, f"{down} * {blocking.rows}", blocking.rows, 0)
        columns = self.span(column, f"{across} * {blocking.columns}", blocking.columns, 1)
        start = self.at(self.edges, number)
        stop = self.at(self.edges, source.assign(f"{number} + 1"))
        total = matrix_units.start_total(source, self.shape, self.accumulator)
        with walks.loop(source, start, stop, str(blocking.depth)) as step:
            left, right = (self.span(depth, step, blocking.depth, dim, stop) for dim in (1, 0))
            tokens_tile = self.tile([blocking.rows, blocking.depth], rows, left)
            other_tile = self.tile([blocking.depth, blocking.columns], columns, right)
            self.multiply_add(total, [factors[0].load(tokens_tile), factors[1].load(other_tile)])
        self.finish(total, Span((group,), number), rows, columns)
        return self.drafted(counts[0] * counts[1] * counts[2])
