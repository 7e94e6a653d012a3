"""The micro-kernel of every matrix product, and the panels that it reads.

A tile of totals stays in registers. Each step of the depth multiplies one element from each of its
rows of the left operand, read where it lies, by a line of the right operand, packed beforehand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.function import Function, Variable
from hipdnn_providers.cpu.point import Point, Run, streams_along
from hipdnn_providers.cpu.processors import Processor
from hipdnn_providers.cpu.register import BITS, Register, Term
from hipdnn_providers.cpu.walks import Range, crosswise, reader, segments, sweep, walk

# Rows and vector registers, by the processor's registers. More rows would run out of pointers.
_SHAPES = {
    16: ((6, 2), (4, 3), (8, 1), (4, 2), (2, 4)),
    32: ((6, 4), (8, 3), (8, 2), (4, 4), (8, 1), (2, 4)),
}
# Two multiply-adds start a cycle, and each takes four; with no more than eight, any delay shows.
_TOTALS_IN_FLIGHT = 9
# How far ahead packing asks for its source.
_LINES_AHEAD = 4
# What a load costs beside the multiply-adds that hide it, in cache misses and issue slots.
_LOAD_SHARE = 0.25


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    kind: str

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, rows: int, columns: int) -> float:
        """For one step of the depth, with two multiply-adds and two loads a cycle."""
        registers = self.vectors * BITS[self.kind] // 32
        loads = self.rows + registers
        issued = max(self.rows * registers, loads, _TOTALS_IN_FLIGHT) + loads * _LOAD_SHARE
        return ceil_div(rows, self.rows) * ceil_div(columns, self.width) * issued / 2


def tiles_for(processor: Processor, kind: str) -> list[Tile]:
    words = BITS[kind] // 32
    return [
        Tile(rows, registers // words, processor.lanes, kind)
        for rows, registers in _SHAPES[processor.registers]
        if registers % words == 0
    ]


def choose_tile(processor: Processor, kind: str, rows: int, columns: int) -> Tile:
    return min(tiles_for(processor, kind), key=lambda tile: tile.cycles(rows, columns))


class Totals:
    """A tile's registers, at first 0."""

    def __init__(self, function: Function, tile: Tile) -> None:
        self._function, self._tile = function, tile
        zero = function.constant(0, tile.kind, tile.lanes)
        self._rows = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]

    def add_products(
        self, left: Sequence[Register], step: Term, panel: Register, span: tuple[Term, Term]
    ) -> None:
        """For each k of the span: element `k * step` of each row of `left`, times line k."""
        tile, kind = self._tile, self._tile.kind
        with self._function.loop(*span) as depth:
            line = panel.plus(depth * tile.width, kind)
            right = [
                vectors.load(line.plus(vector * tile.lanes, kind), kind, tile.lanes)
                for vector in range(tile.vectors)
            ]
            for start, totals in zip(left, self._rows, strict=True):
                element = vectors.load(start.plus(depth * step, kind), kind).spread(tile.lanes)
                for vector, total in zip(right, totals, strict=True):
                    total.set(element.times_plus(vector, total.get()))

    def _placed(self, memory: Register, pitch: Term) -> Iterator[tuple[Register, int, Register]]:
        tile = self._tile
        for row, totals in enumerate(self._rows):
            start = memory.plus(pitch * row, tile.kind)
            for vector, total in enumerate(totals):
                yield start.plus(vector * tile.lanes, tile.kind), vector, total.get()

    def write(self, memory: Register, pitch: Term) -> None:
        for address, _, total in self._placed(memory, pitch):
            vectors.store(address, total)

    def add_to(self, memory: Register, pitch: Term, scales: Sequence[Register] = ()) -> None:
        """What the memory holds is first multiplied by `scales`, one for each vector of a row."""
        for address, vector, total in self._placed(memory, pitch):
            held = vectors.load(address, total.kind, total.lanes)
            vectors.store(
                address, held.times_plus(scales[vector], total) if scales else held + total
            )


def fill(memory: Register, count: Term, kind: str, number: float = 0) -> None:
    """Whole vectors, so up to one too many."""
    function = memory.function
    value = function.constant(number, kind, function.processor.lanes)
    with function.loop(0, count, value.lanes) as position:
        vectors.store(memory.plus(position, kind), value)


class Panels:
    """Scratch for a block of a right operand: for each tile's width of columns, its lines."""

    def __init__(self, function: Function, tile: Tile, depth: int, columns: int) -> None:
        self._function, self._tile = function, tile
        # Transposing writes whole squares, past the last line.
        size = (depth + tile.lanes) * tile.width
        self._pitch = function.size(size)
        self._memory = function.scratch(ceil_div(columns, tile.width) * size, tile.kind)

    def panel(self, column: Register) -> Register:
        """The one that holds a column of the block."""
        return self._memory.plus(column // self._tile.width * self._pitch, self._tile.kind)

    def address(self, line: Register, column: Register) -> Register:
        tile = self._tile
        start = self.panel(column).plus(column % tile.width, tile.kind)
        return start.plus(line * tile.width, tile.kind)

    def pack(
        self,
        point: Point,
        value: Value,
        lines: tuple[Sequence[Run], Range],
        columns: tuple[Run, Range],
        *,
        is_aligned: bool = False,
    ) -> None:
        """Fill the block with a value's elements, read along whichever side is contiguous."""
        (runs, depth), (run, span) = lines, columns
        function, tile = self._function, self._tile
        count = span[1] - span[0]
        # What scratch held before may be subnormal, which is slow to multiply.
        with function.when((count % tile.width).differs(0)):
            fill(self.panel(count), (depth[1] - depth[0]) * tile.width, tile.kind)
        accesses = Accesses([], [value])
        streams, ahead = accesses.streams, streams_along(accesses, run)
        if not (run and runs and streams and streams[0].innermost == runs[-1][-1]):
            for line, position in walk(point, runs, depth):
                for vector in sweep(line, run, span, tile.lanes, is_aligned=is_aligned):
                    address = self.address(position - depth[0], vector.position(run) - span[0])
                    vectors.store(address, vector.value(value).spread(tile.lanes))
                    for last in runs[-1:]:
                        vector.at(last, vector.position(last) + _LINES_AHEAD).prefetch(ahead)
            return
        with function.loop(*span, tile.lanes) as first:
            for outer, stretch, base in segments(point, runs, depth):
                for strip in sweep(outer, runs[-1], stretch, tile.lanes):
                    position = base - depth[0] + strip.position(runs[-1])
                    start = self.address(position, first - span[0])
                    square = crosswise(first, span[1], reader(strip, run, value))
                    for lane, packed in enumerate(square):
                        vectors.store(start.plus(lane * tile.width, tile.kind), packed)
