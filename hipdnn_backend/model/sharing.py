"""Which outputs may be written over which inputs: the one rule that callers and engines share."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from hipdnn_backend.model.graph import GraphSpec
from hipdnn_backend.model.operation import Operation
from hipdnn_backend.model.tensor import TensorSpec


class _Upstream(NamedTuple):
    """The reads of inputs that lead to a tensor, as sets of bits."""

    reads: int = 0
    carried: int = 0
    """Those that do so through ports which each become the next."""
    mixed: int = 0
    """Those with a path through a port that becomes no output."""


def live_nodes(graph: GraphSpec) -> list[Operation]:
    """Those nodes of a sorted graph on which an output depends."""
    needed, found = {tensor.uid for tensor in graph.outputs}, []
    for node in reversed(graph.nodes):
        if any(tensor.uid in needed for tensor in node.output_tensors):
            needed.update(tensor.uid for tensor in node.input_tensors)
            found.append(node)
    return found[::-1]


def replaceable_inputs(graph: GraphSpec) -> dict[int, frozenset[int]]:
    """For each output of a validated graph that can be in place, the inputs that it may replace.

    They have its layout and become it element by element. Every node that reads them leads to it,
    and by no port that would mix their elements.
    """
    written = {_layout(tensor) for tensor in graph.outputs}
    buffers = (tensor for tensor in graph.inputs if not tensor.is_host_scalar)
    candidates = {tensor.uid for tensor in buffers if _layout(tensor) in written}
    nodes = live_nodes(graph) if candidates else []
    uses = collections.Counter(tensor.uid for node in nodes for tensor in node.input_tensors)
    sources: list[TensorSpec] = []
    reads_of: dict[int, list[int]] = {uid: [] for uid in candidates}
    upstream: dict[int, _Upstream] = {}
    found = {}
    for node in nodes:
        reads = mixed = 0
        carried: dict[str, int] = collections.defaultdict(int)
        for port, tensor in node.ports("input"):
            uses[tensor.uid] -= 1
            if tensor.uid in candidates:
                before = _Upstream(1 << len(sources), 1 << len(sources))
                reads_of[tensor.uid].append(len(sources))
                sources.append(tensor)
            else:
                # Dropped at their last use, the sets of a long graph take little memory.
                take = upstream.get if uses[tensor.uid] else upstream.pop
                before = take(tensor.uid, _Upstream())
            reads |= before.reads
            mixed |= before.mixed if port.becomes else before.reads
            carried[port.becomes] |= before.carried
        for port, tensor in node.ports("output"):
            if uses[tensor.uid]:
                upstream[tensor.uid] = _Upstream(reads, carried[port.name], mixed)
            if tensor.virtual:
                continue
            clean, layout = reads & ~mixed, _layout(tensor)
            reached = {sources[bit].uid for bit in _bits(carried[port.name] & clean)}
            if uids := frozenset(
                uid
                for uid in reached
                if not uses[uid]
                and _layout(graph.tensors[uid]) == layout
                and all(clean >> bit & 1 for bit in reads_of[uid])
            ):
                found[tensor.uid] = uids
    return found


def _layout(tensor: TensorSpec) -> object:
    steps = (step for size, step in zip(tensor.dims, tensor.strides, strict=True) if size != 1)
    return tensor.data_type, tensor.dims, *steps


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit
