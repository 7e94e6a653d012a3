"""The least work that a graph needs, in bytes and in arithmetic."""

import math
from collections.abc import Iterable

from hipdnn_backend import model
from hipdnn_backend.model import TYPES, GraphSpec, Operation, Pointwise, TensorSpec


def _bytes(tensors: Iterable[TensorSpec]) -> int:
    stored = (tensor for tensor in set(tensors) if not tensor.is_pass_by_value)
    # A broadcast tensor has fewer bytes than elements, and a strided one more.
    return sum(min(TYPES[each.data_type].byte_size(each.volume), each.byte_span) for each in stored)


def least_bytes(graph: GraphSpec) -> int:
    """Reading each input once, and writing each output once."""
    return _bytes(graph.inputs + graph.outputs)


def unfused_bytes(graph: GraphSpec) -> int:
    """With one pass over memory for each node."""
    return sum(_bytes(node.input_tensors + node.output_tensors) for node in graph.nodes)


def _visible_scores(node: model.Attention) -> int:
    batch, heads, queries, keys = node.score_dims
    band = node.band
    offset = keys - queries if band.bottom_right else 0
    total = 0
    for centre in range(offset, offset + queries):
        first = 0 if band.left is None else max(centre - band.left, 0)
        stop = keys if band.right is None else min(centre + band.right + 1, keys)
        total += max(stop - first, 0)
    return batch * heads * total


def multiply_adds(node: Operation) -> int:
    """Those of a contraction; any other node counts as none."""
    match node:
        case model.Matmul():
            return node.c.volume * node.a.dims[-1]
        case model.MoeGroupedMatmul():
            return node.output.volume * node.token.dims[2]
        case model.MoeGroupedMatmulBwd():
            return node.doutput.volume * node.token.dims[2]
        case model.ConvolutionFwd():
            return node.y.volume * math.prod(node.w.dims[1:])
        case model.ConvolutionBwd():
            return node.dy.volume * math.prod(node.w.dims[1:])
        case model.ConvolutionWrw():
            return node.dy.volume * math.prod(node.dw.dims[1:])
        case model.Sdpa():
            return _visible_scores(node) * (node.q.dims[3] + node.v.dims[3])
        case model.SdpaBackward():
            return _visible_scores(node) * (3 * node.q.dims[3] + 2 * node.v.dims[3])
    return 0


def kind_of(node: Operation) -> str:
    """A node's operation in a word or two."""
    if isinstance(node, Pointwise):
        return node.mode.name
    mode = getattr(node, "mode", None) or getattr(node, "resample_mode", None)
    return f"{type(node).__name__} {mode.name}" if mode else type(node).__name__
