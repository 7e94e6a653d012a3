"""Depthwise convolution, and groups too small to fill a matrix tile.

A task copies a block of the padded image to scratch, in memory order. Each lane is then a channel
or, in planar data, a column. A strip of outputs stays in registers, so that each vector read serves
every tap that it meets.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import ceil_div, declared, product
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import volume
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.epilogue import Block, Finisher
from hipdnn_providers.cpu.function import Draft, Function, Variable
from hipdnn_providers.cpu.operations import kind_of
from hipdnn_providers.cpu.point import Point, Run, length_of
from hipdnn_providers.cpu.products import Contraction
from hipdnn_providers.cpu.register import BITS, Register
from hipdnn_providers.cpu.walks import Cut, Range, digits, place, sweep, task_ranges, walk, whole

# Taps along the strip are written out, and a window's span bounds the block in scratch.
MOST_TAPS, LONGEST_SPAN, LONGEST_STRIDE = 15, 64, 2
_LONGEST_STRIP = 8
# Of one block.
_MOST_LANES, _MOST_STRIPS, _MOST_BYTES = 256, 8, 1 << 20
# Small blocks are joined into tasks of about this many multiplications.
_TASK_PRODUCTS = 200_000
_TASKS_FOR_A_THREAD = 2


class Side(NamedTuple):
    """One of the image's last three dims: position `place * stride + tap * dilation`."""

    place: int | None
    tap: int | None
    stride: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class Stencil(Contraction):
    """Both operands are expressions: the padded image, and the filters.

    `sides` stands in for the labels of the image's last dims. Strips lie along the second and lanes
    along the third. If there is a `mixing` axis, it picks one lane from each group of its size.
    """

    sides: tuple[Side, Side, Side]
    mixing: int | None

    def inlines(self, operand: int) -> bool:
        return True


class StencilWriter:
    def __init__(self, kernel: AnchorKernel, target: Target) -> None:
        spec, (operands,) = kernel.spec, kernel.operands
        assert isinstance(spec, Stencil)
        self._kernel, self._spec = kernel, spec
        self._function = function = Function("stencil", target)
        self._image, self._filters = operands[0], spec.element(operands, 1)
        self._kind, self._lanes = kind_of(self._filters.data_type), function.processor.lanes
        self._places = [self._run(side.place) for side in spec.sides]
        self._taps = [self._run(side.tap) for side in spec.sides]
        self._stores = kernel.epilogues[0].stores
        placed = [axis for run in self._places for axis in run]
        others = (axis for axis in spec.axes[: len(spec.shape)] if axis not in placed)
        self._outer = [(axis,) for axis in Accesses(self._stores).ordered(others)]

        across, down, along = map(length_of, self._places)
        self._strip = Cut.evenly(down, _LONGEST_STRIP).piece
        strips = Cut.evenly(down, _MOST_STRIPS * self._strip, self._strip)
        room = min(target.cache_bytes // 2, _MOST_BYTES) // (BITS[self._kind] // 8)
        widest = room // (self._extent(0, 1) * self._extent(1, strips.piece))
        lanes = Cut.evenly(along, min(widest, _MOST_LANES), self._lanes)
        vector_count = ceil_div(self._extent(2, lanes.piece), self._lanes) + 1
        # An odd number of vectors keeps a column's lines out of each other's cache sets.
        self._pitch = (vector_count | 1) * self._lanes
        self._plane = self._extent(1, strips.piece) * self._pitch
        fitting = (room // self._plane - self._extent(0, 1)) // spec.sides[0].stride + 1
        blocks = declared(length_of(*self._outer) * lanes.count * strips.count * across)
        shared = blocks // (target.compute_units * _TASKS_FOR_A_THREAD)
        self._cuts = Cut.evenly(across, min(fitting, max(shared, 4))), strips, lanes

    def _run(self, label: int | None) -> Run:
        return () if label is None else (self._spec.axes[label],)

    def _extent(self, side: int, places: int) -> int:
        """How many of the image's positions that many places read."""
        _, _, stride, dilation = self._spec.sides[side]
        return (places - 1) * stride + (volume(self._taps[side]) - 1) * dilation + 1

    def draft(self) -> Draft:
        spec, function, cuts = self._spec, self._function, self._cuts
        counts = [length_of(*self._outer), *(cut.count for cut in cuts)]
        work = math.prod(cut.piece for cut in cuts) * volume(spec.axes[len(spec.shape) :])
        tasks = Cut.evenly(product(counts), _TASK_PRODUCTS // work)
        memory = function.scratch(self._extent(0, cuts[0].piece) * self._plane, self._kind)
        totals = Block.of(function, self._strip, cuts[2].piece, self._kind)
        finisher = Finisher(self._stores, 0, *self._places[1:])
        with function.loop(*task_ranges(function, tasks)[0]) as block:
            position, *numbers = digits(block, counts)
            point = place(Point(function), self._outer, position)
            spans = [cut.range(number) for cut, number in zip(cuts, numbers, strict=True)]
            self._copy(point, spans, memory)
            for line, plane in walk(point, self._places[:1], spans[0]):
                for strip in function.blocks(*spans[1], self._strip):
                    start = self._moved(memory, 0, plane - spans[0][0])
                    start = self._moved(start, 1, strip[0] - spans[1][0])
                    run = self._places[2]
                    for vector in sweep(line, run, spans[2], self._lanes, is_aligned=True):
                        column = vector.position(run) - spans[2][0]
                        sums = self._sums(vector, self._moved(start, 2, column))
                        for step, total in enumerate(sums):
                            vectors.store(totals.address(step, column), total.get())
                    finisher.finish(line, totals, strip, spans[2], (self._strip, cuts[2].piece))
        moved = Accesses(self._stores, [self._image.value, self._filters]).byte_count
        sizes = "x".join(str(cut.piece) for cut in cuts)
        strategy = f"strips of {self._strip}x{self._lanes} in blocks of {sizes}"
        return function.draft(tasks.count, self._kernel.nodes, strategy, moved)

    def _stepped(self, address: Register, side: int, positions: Register | int) -> Register:
        steps = (self._function.size(self._plane), self._pitch, 1)
        return address.plus(self._function.integer(positions) * steps[side], self._kind)

    def _moved(self, address: Register, side: int, places: Register) -> Register:
        return self._stepped(address, side, places * self._spec.sides[side].stride)

    def _copy(self, point: Point, spans: list[Range], memory: Register) -> None:
        spec, image = self._spec, self._image
        source = Point(self._function)
        for own, label in zip(image.axes[:-3], spec.labels[0], strict=True):
            source = source.at((own,), point.position(self._run(label)))
        ranges = [
            (first * side.stride, (stop - 1) * side.stride + self._extent(number, 1))
            for number, (side, (first, stop)) in enumerate(zip(spec.sides, spans, strict=True))
        ]
        runs = [(axis,) for axis in image.axes[-3:]]
        for plane, _ in walk(source, runs[:1], ranges[0]):
            for line, _ in walk(plane, runs[1:2], ranges[1]):
                for vector in sweep(line, runs[2], ranges[2], self._lanes):
                    address = memory
                    for side, run in enumerate(runs):
                        distance = vector.position(run) - ranges[side][0]
                        address = self._stepped(address, side, distance)
                    vectors.store(address, vector.vector(image.value))

    def _sums(self, vector: Point, start: Register) -> list[Variable]:
        spec, function, lanes = self._spec, self._function, self._lanes
        sums = [Variable(function.constant(0, self._kind, lanes)) for _ in range(self._strip)]
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for step, total in enumerate(sums):
            for tap in range(volume(self._taps[1])):
                position = step * spec.sides[1].stride + tap * spec.sides[1].dilation
                uses.setdefault(position, []).append((total, tap))
        mixing = self._run(spec.mixing)
        group = volume(mixing)
        for plane, plane_tap in walk(vector, self._taps[:1], whole(function, self._taps[0])):
            for point, lane_tap in walk(plane, self._taps[2:], whole(function, self._taps[2])):
                address = self._stepped(start, 0, plane_tap * spec.sides[0].dilation)
                address = self._stepped(address, 2, lane_tap * spec.sides[2].dilation)
                for lane in range(group):
                    picks = [each - each % group + lane for each in range(lanes)]
                    for position in sorted(uses):
                        read = self._read(self._stepped(address, 1, position))
                        read = read.shuffle(picks) if mixing else read
                        for total, tap in uses[position]:
                            at_tap = point.at(mixing, lane).at(self._taps[1], tap)
                            total.set(read.times_plus(at_tap.value(self._filters), total.get()))
        return sums

    def _read(self, address: Register) -> Register:
        stride = self._spec.sides[2].stride
        loaded = vectors.load(address, self._kind, stride * self._lanes)
        return loaded if stride == 1 else loaded.shuffle(range(0, loaded.lanes, stride))
