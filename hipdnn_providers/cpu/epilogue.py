"""From a block of totals in scratch to a main loop's stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import Store, values_of
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.function import Function
from hipdnn_providers.cpu.point import Point, Run, Supplier, streams_along
from hipdnn_providers.cpu.register import Register, Term
from hipdnn_providers.cpu.walks import Range, crosswise, place, segments, sweep, walk


def runs_of(accesses: Accesses, axes: Sequence[Axis]) -> list[Run]:
    return [tuple(run) for run in accesses.runs([axis for axis in axes if axis.size != 1])]


def accumulators(stores: Sequence[Store]) -> dict[int, Value]:
    """By the result's position."""
    return {v.attr[1]: v for v in postorder(values_of(stores)) if v.op == "accumulator"}


@dataclass(frozen=True)
class Block:
    """A matrix in scratch."""

    memory: Register
    pitch: Term
    kind: str

    @staticmethod
    def of(function: Function, rows: int, columns: int, kind: str) -> "Block":
        """With room for whole squares."""
        lanes = function.processor.lanes
        pitch = (ceil_div(columns, lanes) + 1) * lanes
        return Block(function.scratch((rows + lanes) * pitch, kind), function.size(pitch), kind)

    def address(self, row: Term, column: Term) -> Register:
        return self.memory.plus(row * self.pitch, self.kind).plus(column, self.kind)

    def below(self, row: Term) -> "Block":
        return Block(self.address(row, 0), self.pitch, self.kind)


class Finisher:
    """Makes stores from blocks of one result, in vectors along the side that they are stored by."""

    def __init__(
        self, stores: Sequence[Store], result: int, rows: Sequence[Axis], columns: Sequence[Axis]
    ) -> None:
        self._stores, self._result = stores, accumulators(stores).get(result)
        accesses = Accesses(stores)
        self._sides = runs_of(accesses, rows), runs_of(accesses, columns)
        self.is_transposed = bool(stores) and accesses.all[0].innermost in rows
        along = self._sides[not self.is_transposed]
        self._streams = streams_along(accesses, along[-1] if along else ())

    def prefetch(
        self, point: Point, first: tuple[Register, Register], sizes: tuple[int, int]
    ) -> None:
        """Ask for what finishing a tile will touch, given its first row and column."""
        down, along = (1, 0) if self.is_transposed else (0, 1)
        if self._streams:
            start = place(point, self._sides[along], first[along])
            for line, _ in walk(start, self._sides[down], (first[down], first[down] + sizes[down])):
                line.along((), sizes[along]).prefetch(self._streams)

    def finish(
        self, point: Point, block: Block, rows: Range, columns: Range, most: Sequence[int]
    ) -> None:
        """`most` bounds the numbers of rows and columns."""
        if not self._stores:
            return
        if not self.is_transposed:
            self._store(point, block, *self._sides, rows, columns)
            return
        function, lanes = point.function, point.function.processor.lanes
        turned = Block.of(function, most[1], most[0], block.kind)
        height = rows[1] - rows[0]
        with (
            function.loop(0, height, lanes) as row,
            function.loop(0, columns[1] - columns[0], lanes) as column,
        ):
            square = crosswise(
                row, height, lambda at: vectors.load(block.address(at, column), block.kind, lanes)
            )
            for lane, vector in enumerate(square):
                vectors.store(turned.address(column + lane, row), vector)
        self._store(point, turned, *self._sides[::-1], columns, rows)

    def _store(
        self,
        point: Point,
        block: Block,
        down: Sequence[Run],
        along: Sequence[Run],
        lines: Range,
        span: Range,
    ) -> None:
        run, lanes = along[-1] if along else (), point.function.processor.lanes
        for line, position in walk(point, down, lines):
            for outer, stretch, base in segments(line, along, span):
                start = block.address(position - lines[0], base - span[0])
                for vector in sweep(outer, run, stretch, lanes):
                    address = start.plus(vector.position(run), block.kind)
                    vector.knowing(self._totals(address, block.kind)).store(self._stores)

    def _totals(self, address: Register, kind: str) -> Mapping[Value, Supplier]:
        if self._result is None:
            return {}
        return {self._result: lambda point: vectors.load(address, kind, point.lanes.count)}
