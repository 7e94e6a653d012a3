"""The blocked loops of matmul, convolution and their grouped forms.

A task packs a block of the right operand that fits the second-level cache, and runs its rows of the
left operand past it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import declared, product
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Atom, Axis, Index, Shape, axes_of, volume
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel, Operand, substitute
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.blocking import Problem, choose_blocking
from hipdnn_providers.cpu.epilogue import Block, Finisher, runs_of
from hipdnn_providers.cpu.function import CACHE_LINE, Draft, Function
from hipdnn_providers.cpu.operations import kind_of
from hipdnn_providers.cpu.point import Point, length_of
from hipdnn_providers.cpu.register import BITS, Register
from hipdnn_providers.cpu.tile import Panels, Totals
from hipdnn_providers.cpu.walks import Range, digits, place, segments, walk, whole

# The rows that are transposed together: a multiple of every tile's rows and every vector's lanes.
_TRANSPOSED_ROWS = 48


@dataclass(frozen=True)
class Contraction(Anchor):
    """A sum of products of two operands, both of the result's type.

    Axes are numbered as in `shape`, and then as in `summed`. `labels` gives, for each operand, the
    axis of each dim; a dim of size 1 is broadcast.
    """

    shape: Shape
    summed: Shape
    labels: tuple[tuple[int, ...], ...]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return axes_of((*self.shape, *self.summed))

    def element(self, operands: Sequence[Operand], position: int) -> Value:
        """An operand's, in terms of `axes`."""
        operand = operands[position]
        pairs = zip(operand.axes, self.labels[position], strict=True)
        names: dict[Atom, Index] = {own: Index.of(self.axes[label]) for own, label in pairs}
        return substitute(operand.value, names)


@dataclass(frozen=True)
class Product(Contraction):
    """The left operand lies in memory, and the right is any expression.

    With `grouped`, a third operand holds the edges that cut the rows or the depth into groups, and
    the groups' axis is the first of the right operand or of the result, respectively.
    """

    grouped: Literal["rows", "depth"] | None = None

    def inlines(self, operand: int) -> bool:
        return operand > 0


class ProductWriter:
    def __init__(self, kernel: AnchorKernel, target: Target) -> None:
        spec, (operands,) = kernel.spec, kernel.operands
        assert isinstance(spec, Product)
        self._kernel, self._spec, self._operands = kernel, spec, operands
        self._function = Function("product", target)
        self._left, self._right = left, right = [spec.element(operands, n) for n in (0, 1)]
        assert left.op == "load"
        self._kind = kind_of(left.data_type)
        stores = kernel.epilogues[0].stores
        by_left, by_right = Accesses([], [left]), Accesses([], [right])

        kept, summed = list(spec.axes[: len(spec.shape)]), list(spec.axes[len(spec.shape) :])
        self._group = {"rows": summed, "depth": kept}[spec.grouped].pop(0) if spec.grouped else None
        rows = by_left.ordered(axis for axis in kept if axis not in right.axes)
        columns = by_right.ordered(axis for axis in kept if axis in right.axes - left.axes)
        if spec.grouped == "rows":
            rows, columns = kept[:1], kept[1:]
        self._column_run = max(runs_of(by_right, columns)[::-1], key=volume, default=())
        outer = [axis for axis in kept if axis not in rows and axis not in self._column_run]
        self._outer = [(axis,) for axis in [*filter(None, [self._group]), *outer]]
        self._row_runs = runs_of(by_left, rows)
        summed = by_left.ordered(summed)
        self._left_depth, self._right_depth = runs_of(by_left, summed), runs_of(by_right, summed)
        self._finisher = Finisher(stores, 0, rows, self._column_run)

        depth_step = by_left.all[0].step(summed[-1]) if summed else 0
        problem = Problem(
            count=declared(length_of(*self._outer)),
            rows=length_of(*self._row_runs),
            columns=length_of(self._column_run),
            depth=length_of(*self._left_depth),
            kind=self._kind,
            is_strided=depth_step * BITS[self._kind] >= 8 * CACHE_LINE,
            is_packed_by_lines=all(each.innermost not in summed for each in by_right.streams[:1]),
            freshness=min(1, left.attr[0].extent / volume(left.axes)),
            shares_rows=spec.grouped == "rows",
        )
        self._blocking = blocking = choose_blocking(problem, target)
        self._tile, self._depth = blocking.tile, blocking.depth
        self._rows, self._columns = blocking.rows, blocking.columns
        self._bytes_moved = Accesses(stores, [left, right]).byte_count

    def draft(self) -> Draft:
        function, grouped = self._function, self._spec.grouped
        row_tasks = 1 if grouped == "rows" else self._rows.count
        counts = [length_of(*self._outer), row_tasks, self._columns.count]
        position, row_task, column_task = digits(function.task, counts)
        point = place(Point(function), self._outer, position)
        columns, depth = self._columns.range(column_task), whole(function, *self._left_depth)
        if grouped == "rows":
            for rows in function.blocks(*self._edges(point), function.size(self._rows.piece)):
                self._task(point, rows, columns, depth)
        else:
            depth = self._edges(point) if grouped else depth
            self._task(point, self._rows.range(row_task), columns, depth)
        strategy = str(self._blocking)
        return function.draft(product(counts), self._kernel.nodes, strategy, self._bytes_moved)

    def _edges(self, point: Point) -> Range:
        assert self._group is not None
        edges, group = self._operands[2], point.position((self._group,))
        first, stop = (
            Point(point.function).at(edges.axes, group + step).value(edges.value).resize("i64")
            for step in (0, 1)
        )
        return first, stop.at_least(first)

    def _row_table(self, point: Point, rows: Range) -> Register:
        """Where each row of the left operand starts. The last repeats, to fill a tile."""
        function = self._function
        table = function.scratch(self._rows.piece + self._tile.rows, "ptr")
        origin = place(point, self._left_depth, function.constant(0))
        for row, position in walk(origin, self._row_runs, rows):
            vectors.store(table.plus(position - rows[0], "ptr"), row.address(*self._left.attr))
        end = table.plus(rows[1] - rows[0], "ptr")
        vectors.store(end, vectors.load(end.plus(-1, "ptr"), "ptr").spread(self._tile.rows))
        return table

    def _task(self, point: Point, rows: Range, columns: Range, depth: Range) -> None:
        function, tile = self._function, self._tile
        table = self._row_table(point, rows)
        panels = Panels(function, tile, self._depth.piece, self._columns.piece)
        height = _TRANSPOSED_ROWS if self._finisher.is_transposed else tile.rows
        # With several blocks along the depth, every row's totals wait for the last.
        are_kept = self._depth.count != 1
        kept_rows = self._rows.piece if are_kept else height
        totals = Block.of(function, kept_rows + tile.rows, self._columns.piece, self._kind)
        piece = function.size(self._depth.piece)
        # A group with no depth still has its zeros to store.
        with function.loop(depth[0], depth[1].at_least(depth[0] + 1), piece) as start:
            lines = start, (start + piece).at_most(depth[1])
            sides = (self._right_depth, lines), (self._column_run, columns)
            panels.pack(point, self._right, *sides, is_aligned=True)
            is_later = start > depth[0] if are_kept else None
            for band in function.blocks(*rows, height):
                block = totals.below(band[0] - rows[0]) if are_kept else totals
                with function.loop(*band, tile.rows) as row:
                    starts = [
                        vectors.load(table.plus(row - rows[0] + step, "ptr"), "ptr")
                        for step in range(tile.rows)
                    ]
                    with function.loop(0, columns[1] - columns[0], tile.width) as column:
                        if not are_kept:
                            # With little depth, the stores' memory takes as long as the products.
                            corner = row, columns[0] + column
                            self._finisher.prefetch(point, corner, (tile.rows, tile.width))
                        sums = self._multiply(starts, panels.panel(column), lines)
                        _keep(sums, block.address(row - band[0], column), block, is_later)
                with function.when(lines[1] >= depth[1]):
                    self._finisher.finish(
                        point, block, band, columns, (height, self._columns.piece)
                    )

    def _multiply(self, starts: list[Register], panel: Register, lines: Range) -> Totals:
        function, tile, runs = self._function, self._tile, self._left_depth
        offset: Index = self._left.attr[1]
        sums = Totals(function, tile)
        step = function.size(offset.factor(runs[-1][-1]) if runs else 0)
        for outer, stretch, base in segments(Point(function), runs, lines):
            moves = (
                outer.position(run) * function.size(offset.factor(run[-1])) for run in runs[:-1]
            )
            shift = sum(moves, function.constant(0))
            moved = [start.plus(shift, tile.kind) for start in starts]
            origin = panel.plus((base - lines[0]) * tile.width, tile.kind)
            sums.add_products(moved, step, origin, stretch)
        return sums


def _keep(sums: Totals, address: Register, block: Block, is_later: Register | None) -> None:
    if is_later is None:
        sums.write(address, block.pitch)
        return
    with address.function.when(is_later):
        sums.add_to(address, block.pitch)
    with address.function.when(is_later ^ True):
        sums.write(address, block.pitch)
