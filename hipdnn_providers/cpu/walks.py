"""Loops over runs of axes.

The generators here stand for loops of the kernel: `for point in walk(...)` writes its body once
inside such a loop, and `for point in sweep(...)` writes it for whole vectors and for the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.function import Function, Variable
from hipdnn_providers.cpu.operations import kind_of, memory_kind
from hipdnn_providers.cpu.point import Point, Run, Supplier, length_of, streams_along
from hipdnn_providers.cpu.register import Register, Term, stored_kind

Range = tuple[Register, Register]


@dataclass(frozen=True)
class Cut:
    """A length in pieces for tasks."""

    length: Size
    piece: int

    @staticmethod
    def evenly(length: Size, most: int, multiple: int = 1) -> "Cut":
        """The fewest pieces of at most about `most`, as equal as `multiple` allows."""
        count = ceil_div(declared(length), max(most, 1))
        return Cut(length, ceil_div(declared(length), count * multiple) * multiple)

    @property
    def count(self) -> Size:
        return 1 if declared(self.length) <= self.piece else ceil_div(self.length, self.piece)

    def range(self, number: Register) -> Range:
        function = number.function
        if self.count == 1:
            return function.constant(0), function.size(self.length)
        start = number * function.size(self.piece)
        return start, (start + function.size(self.piece)).at_most(function.size(self.length))


def digits(number: Register, radices: Sequence[Size]) -> list[Register]:
    """The row-major coordinates of a position."""
    found = []
    for place in reversed(range(len(radices))):
        if radices[place] == 1:
            found.append(number.function.constant(0))
        elif all(radix == 1 for radix in radices[:place]):
            found.append(number)
        else:
            radix = number.function.size(radices[place])
            found.append(number % radix)
            number //= radix
    return found[::-1]


def task_ranges(function: Function, *cuts: Cut) -> list[Range]:
    """This task's piece of each cut, when there is a task for each combination."""
    numbers = digits(function.task, [cut.count for cut in cuts])
    return [cut.range(number) for cut, number in zip(cuts, numbers, strict=True)]


def whole(function: Function, *runs: Run) -> Range:
    return function.constant(0), function.size(length_of(*runs))


def place(point: Point, runs: Sequence[Run], position: Register) -> Point:
    for run, digit in zip(runs, digits(position, [length_of(run) for run in runs]), strict=True):
        point = point.at(run, digit)
    return point


def segments(
    point: Point, runs: Sequence[Run], span: Range
) -> Iterator[tuple[Point, Range, Register]]:
    """A range of row-major positions, in stretches along the last run.

    Each has a point that is placed on the other runs, a range of the last, and what to add to a
    position along the last to make it a position among all.
    """
    function = point.function
    if len(runs) < 2:
        yield point, span, function.constant(0)
        return
    length = function.size(length_of(runs[-1]))
    line = Variable(span[0] // length)
    cursor = Variable(span[0] // length * length)
    with function.repeat(cursor, span[1]) as base:
        number = line.get()
        stretch = (span[0] - base).at_least(0), (span[1] - base).at_most(length)
        yield place(point, runs[:-1], number), stretch, base
        line.set(number + 1)
        cursor.set(base + length)


def walk(point: Point, runs: Sequence[Run], span: Range) -> Iterator[tuple[Point, Register]]:
    """Each point of a range, with its position."""
    if not any(runs):
        yield point, point.function.constant(0)
        return
    for outer, stretch, base in segments(point, runs, span):
        with point.function.loop(*stretch) as position:
            yield outer.at(runs[-1], position), base + position


def lanes_below(count: Register, lanes: int) -> Register:
    return count.function.ramp(lanes) < count.at_most(lanes).resize("i32")


def sweep(
    point: Point, run: Run, span: Range, lanes: int, *, is_aligned: bool = False
) -> Iterator[Point]:
    """Vectors along a run.

    `is_aligned` promises that each end of the span is a multiple of `lanes`, or the run's own end.
    """
    function, (start, stop) = point.function, span
    length = length_of(run)
    if not run:
        yield point
        return
    end = stop - ((stop - start) & (lanes - 1))
    if declared(length) >= lanes:
        with function.loop(start, end, lanes) as position:
            yield point.at(run, position).along(run, lanes, is_aligned=is_aligned)
    if not (is_aligned and isinstance(length, int) and length % lanes == 0):
        with function.when(end < stop):
            mask = lanes_below(stop - end, lanes)
            yield point.at(run, end).along(run, lanes, mask, is_aligned=is_aligned)


class Held:
    """A value in scratch, for a range of one run."""

    def __init__(self, function: Function, kind: str, run: Run, start: Term, most: int) -> None:
        self._kind, self._run, self._start = kind, run, start
        self._memory = function.scratch(most, kind)

    def _address(self, point: Point) -> Register:
        return self._memory.plus(point.position(self._run) - self._start, stored_kind(self._kind))

    def get(self, point: Point) -> Register:
        return vectors.load(self._address(point), self._kind, point.lanes.count)

    def set(self, point: Point, value: Register) -> None:
        vectors.store(self._address(point), value.spread(point.lanes.count))


def crosswise(first: Register, stop: Term, read: Callable[[Register], Register]) -> list[Register]:
    """For each lane of `read(position)`, a vector of that lane at the positions from `first` on.

    From `stop` on, the position before it repeats.
    """
    lanes = first.function.processor.lanes
    positions = ((first + step).at_most(stop - 1) for step in range(lanes))
    return vectors.transposed([read(position).spread(lanes) for position in positions])


def stage_crossed(
    point: Point, value: Value, down: tuple[Run, Cut, Range], along: tuple[Run, Cut, Range]
) -> Supplier:
    """Reads a tile of a value in vectors down it, to be used in vectors along it."""
    (down_run, down_cut, down_span), (run, cut, span) = down, along
    function, lanes = point.function, point.function.processor.lanes
    kind, in_memory = kind_of(value.data_type), memory_kind(value.data_type)
    streams = streams_along(Accesses([], [value]), down_run)
    pitch = cut.piece + lanes
    memory = function.scratch((down_cut.piece + lanes) * pitch, in_memory)

    def address(row: Register, column: Register) -> Register:
        start = memory.plus((row - down_span[0]) * function.size(pitch), in_memory)
        return start.plus(column - span[0], in_memory)

    with function.loop(*span, lanes) as first:
        for strip in sweep(point, down_run, down_span, lanes, is_aligned=True):
            start = address(strip.position(down_run), first)
            for step in range(2 * lanes, 3 * lanes):
                strip.at(run, first + step).prefetch(streams)
            for lane, row in enumerate(crosswise(first, span[1], reader(strip, run, value))):
                vectors.store(start.plus(function.size(pitch) * lane, in_memory), row)
    return lambda at: vectors.load(
        address(at.position(down_run), at.position(run)), kind, at.lanes.count
    )


def reader(point: Point, run: Run, value: Value) -> Callable[[Register], Register]:
    """The value as a function of the position along a run."""
    return lambda position: point.at(run, position).value(value)
