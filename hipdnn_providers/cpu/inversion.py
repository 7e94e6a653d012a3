"""Turning a scatter of rows into a gather."""

from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.cpu import vectors
from hipdnn_providers.cpu.epilogue import Block, Finisher
from hipdnn_providers.cpu.function import Draft, Function
from hipdnn_providers.cpu.operations import kind_of
from hipdnn_providers.cpu.point import Point
from hipdnn_providers.cpu.tile import fill
from hipdnn_providers.cpu.walks import Cut, walk, whole

# Each task reads all the destinations, and keeps those in a range that fits its scratch.
_TASK_PLACES = 1 << 19


@dataclass(frozen=True)
class Inversion(Anchor):
    """From an expression for each row's destination, the last row that goes to each, or -1."""

    def inlines(self, operand: int) -> bool:
        return True


def emit(kernel: AnchorKernel, target: Target) -> list[Draft]:
    ((destinations,),), epilogue = kernel.operands, kernel.epilogues[0]
    function, kind = Function("inversion", target), kind_of(destinations.value.data_type)
    cut = Cut.evenly(destinations.shape[0], _TASK_PLACES)
    first, stop = span = cut.range(function.task)
    sources = Block(function.scratch(cut.piece, kind), 0, kind)
    fill(sources.memory, stop - first, kind, -1)
    point = Point(function)
    for row, position in walk(point, [destinations.axes], whole(function, destinations.axes)):
        place = row.value(destinations.value).resize("i64")
        with function.when((place >= first) & (place < stop)):
            vectors.store(sources.address(0, place - first), position.resize(kind))
    finisher = Finisher(epilogue.stores, 0, [], epilogue.axes)
    finisher.finish(point, sources, whole(function), span, (1, cut.piece))
    moved = Accesses(epilogue.stores, [destinations.value]).byte_count
    return [function.draft(cut.count, kernel.nodes, "each row's source", moved)]
