"""Whether a graph's result may be written over one of its inputs."""

import collections
from collections.abc import Callable, Iterable

from hipdnn_frontend import BatchnormAttributes, PointwiseAttributes, Tensor
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.pytorch.builder import Builder


def _reachable(
    first: Iterable[Attributes], neighbours: Callable[[Attributes], Iterable[Attributes]]
) -> set[Attributes]:
    found = set(first)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


class Sharing:
    """Engines allow it if every reader of the input leads, elementwise, to the result."""

    def __init__(self, builder: Builder) -> None:
        self._inputs = builder.inputs
        self._writers: dict[Tensor, Attributes] = {}
        self._readers: dict[Tensor, set[Attributes]] = collections.defaultdict(set)
        for node in builder.graph.get_nodes():
            self._writers |= dict.fromkeys(node.get_output_tensors(), node)
        # A reshape that a later one undid stays in the graph, but nothing uses what it reads.
        last = [node for tensor, node in self._writers.items() if not tensor.get_is_virtual()]
        for node in _reachable(last, self._producers):
            for tensor in node.get_input_tensors():
                self._readers[tensor].add(node)

    def allows(self, result: Tensor, position: int) -> bool:
        described = (tensor for tensor, place in self._inputs.items() if place == position)
        read = [tensor for tensor in described if self._readers[tensor]]
        if not read:
            return True
        old, writer = read[0], self._writers[result]
        if len(read) > 1 or (old.get_dim(), old.get_stride()) != (
            result.get_dim(),
            result.get_stride(),
        ):
            return False
        if isinstance(writer, BatchnormAttributes):
            pairs = {
                (writer.get_prev_running_mean(), writer.get_next_running_mean()),
                (writer.get_prev_running_variance(), writer.get_next_running_variance()),
            }
            is_read_once = writer.get_input_tensors().count(old) == 1
            return (old, result) in pairs and self._readers[old] == {writer} and is_read_once
        downstream = _reachable(self._readers[old], self._consumers)
        between = _reachable([writer], lambda node: downstream.intersection(self._producers(node)))
        is_elementwise = all(isinstance(node, PointwiseAttributes) for node in between)
        return is_elementwise and self._readers[old] <= between

    def _consumers(self, node: Attributes) -> Iterable[Attributes]:
        return (reader for tensor in node.get_output_tensors() for reader in self._readers[tensor])

    def _producers(self, node: Attributes) -> Iterable[Attributes]:
        inputs = node.get_input_tensors()
        return (self._writers[tensor] for tensor in inputs if tensor in self._writers)
