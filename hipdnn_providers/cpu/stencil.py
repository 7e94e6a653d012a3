"""Depthwise convolution, and groups too small to fill a matrix tile.

Each lane is a channel or, in planar data, a column. A strip of outputs along one spatial axis stays
in registers, so that each vector read serves every tap that it meets.
"""

from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, volume
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.epilogue import accumulators
from hipdnn_providers.cpu.function import Draft, Function, Register, Variable
from hipdnn_providers.cpu.operations import kind_of
from hipdnn_providers.cpu.point import Point, length_of, supplier
from hipdnn_providers.cpu.products import Contraction
from hipdnn_providers.cpu.walks import Cut, sweep, task_ranges, walk, whole

LONGEST_STRIP = 8
# Taps along the strip are written out.
MOST_SLIDING_TAPS = 15
_TASK_PRODUCTS = 200_000


@dataclass(frozen=True)
class Stencil(Contraction):
    """Both operands are expressions: the padded image, and the filters.

    The image's dim for axis `slide` is its own position, `place * stride + tap * dilation` with the
    tap along the last summed axis, and it reaches a strip past the last place. If `mixed` is over
    1, the first summed axis picks a lane of the image from each group of that many.
    """

    along: int
    slide: int
    stride: int
    dilation: int
    mixed: int

    def inlines(self, operand: int) -> bool:
        return True


class StencilWriter:
    def __init__(self, kernel: AnchorKernel, target: Target) -> None:
        spec, (operands,) = kernel.spec, kernel.operands
        assert isinstance(spec, Stencil)
        self._kernel, self._spec = kernel, spec
        self._function = Function("stencil", target)
        self._image, self._filters = operands[0], spec.element(operands, 1)
        self._along, self._slide = spec.axes[spec.along], spec.axes[spec.slide]
        self._strips = Cut.evenly(self._slide.size, LONGEST_STRIP)

    def draft(self) -> Draft:
        spec, function = self._spec, self._function
        stores = self._kernel.epilogues[0].stores
        others = set(spec.axes[: len(spec.shape)]) - {self._along, self._slide}
        outer = [(axis,) for axis in Accesses(stores).ordered(others)]
        work = volume([self._along, *spec.axes[len(spec.shape) :]])
        height, lanes = self._strips.piece, function.processor.lanes
        slides = Cut.evenly(self._slide.size, _TASK_PRODUCTS // work, height)
        cuts = Cut.evenly(length_of(*outer), _TASK_PRODUCTS // (work * slides.piece)), slides
        lines, places = task_ranges(function, *cuts)
        kind = kind_of(self._filters.data_type)
        memory = function.scratch(height * lanes, kind)
        for line, _ in walk(Point(function), outer, lines):
            for strip in function.blocks(*places, height):
                along = (self._along,)
                for vector in sweep(line, along, whole(function, along), lanes, is_aligned=True):
                    for step, total in enumerate(self._totals(vector, strip[0], kind)):
                        vectors.store(memory.plus(step * lanes, kind), total.get())
                    for point, position in walk(vector, [(self._slide,)], strip):
                        address = memory.plus((position - strip[0]) * lanes, kind)
                        result = supplier(vectors.load(address, kind, lanes))
                        point.knowing(dict.fromkeys(accumulators(stores).values(), result)).store(
                            stores
                        )
        moved = Accesses(stores, [self._image.value, self._filters]).byte_count
        tasks = cuts[0].count * cuts[1].count
        return function.draft(tasks, self._kernel.nodes, f"strips of {height}x{lanes}", moved)

    def _totals(self, vector: Point, first: Register, kind: str) -> list[Variable]:
        spec, function, lanes = self._spec, self._function, vector.lanes.count
        *looped, tap_axis = spec.axes[len(spec.shape) :]
        lane_axis = (looped.pop(0),) if spec.mixed > 1 else ()
        zero = function.constant(0, kind, lanes)
        totals = [Variable(zero) for _ in range(self._strips.piece)]
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for step, total in enumerate(totals):
            for tap in range(declared(tap_axis.size)):
                uses.setdefault(step * spec.stride + tap * spec.dilation, []).append((total, tap))
        runs = [(axis,) for axis in looped if axis.size != 1]
        for point, _ in walk(vector, runs, whole(function, *runs)):
            for offset in sorted(uses):
                read = self._read(point, first * spec.stride + offset).spread(lanes)
                for lane in range(spec.mixed):
                    picks = [place - place % spec.mixed + lane for place in range(lanes)]
                    mixed = read.shuffle(picks) if lane_axis else read
                    for total, tap in uses[offset]:
                        weight = point.at(lane_axis, lane).at((tap_axis,), tap).value(self._filters)
                        total.set(mixed.times_plus(weight, total.get()))
        return totals

    def _read(self, point: Point, position: Register) -> Register:
        spec, image = self._spec, self._image
        coordinates: dict[Axis, Register] = {}
        for own, label in zip(image.axes, spec.labels[0], strict=True):
            if own.size != 1:
                coordinates[own] = (
                    position if label == spec.slide else point.coordinates[spec.axes[label]]
                )
        lanes, along = point.lanes, image.axes[spec.labels[0].index(spec.along)]
        moved = Point(point.function, coordinates).along(
            (along,), lanes.count, lanes.mask, is_aligned=True
        )
        return moved.value(image.value)
