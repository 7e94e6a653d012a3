"""Changes to the joint graph of both passes, so that less is saved from one for the other."""

import math
import operator
from typing import Any

import torch
from torch import fx

from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.nodes import aten, fake, insert

_POOLING_GRADIENTS = (
    aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices_backward.default,
)


def narrow_pooling_indices(joint: fx.Graph) -> None:
    """Passes max pooling's indices to its gradient through int32, which is then what is saved."""
    for node in _backward_calls(joint, *_POOLING_GRADIENTS):
        x, index = (node.all_input_nodes[position] for position in (1, -1))
        if not nodes.is_symbolic(fake(x)) and math.prod(fake(x).shape[-3:]) < 2**31:
            narrow = insert(node, aten._to_copy.default, index, dtype=torch.int32)
            index.append(narrow)
            wide = insert(node, aten._to_copy.default, narrow, dtype=torch.int64)
            wide.meta["partitioner_tag"] = "must_be_in_backward"
            node.replace_input_with(index, wide)


def gate_before_unpooling(joint: fx.Graph) -> None:
    """Takes the gradient of a ReLU under a max pooling from the maxima, and not from its result.

    Only where a convolution saves the maxima anyway: a saved tensor may not be changed in place.
    """
    for gate in _backward_calls(joint, aten.threshold_backward.default):
        arguments: Any = gate.args
        unpooling, rectified, threshold = arguments
        if unpooling.target not in _POOLING_GRADIENTS or len(unpooling.users) > 1:
            continue
        dy, x, *_, index = unpooling.args
        maxima = _saved_maxima(nodes.parent(_unaliased(index)))
        if maxima is None or _unaliased(rectified) is not x or nodes.is_symbolic(fake(x)):
            continue
        # Only its layout is read.
        like = fake(x)
        kind = {"dtype": like.dtype, "device": like.device}
        blank = insert(unpooling, aten.empty_strided.default, [*like.shape], like.stride(), **kind)
        blank.meta["partitioner_tag"] = "must_be_in_backward"
        unpooling.update_arg(0, insert(unpooling, gate.target, dy, maxima, threshold))
        unpooling.update_arg(1, blank)
        gate.replace_all_uses_with(unpooling)
        joint.erase_node(gate)


def _backward_calls(joint: fx.Graph, *targets: Any) -> list[fx.Node]:
    """A forward pass takes gradients too, if it calls `torch.func.grad`."""
    found = nodes.calls(joint, *targets)
    return [node for node in found if node.meta.get("partitioner_tag") == "is_backward"]


def _unaliased(node: fx.Node) -> fx.Node:
    while node.target in (aten.alias.default, aten.detach.default):
        node = nodes.parent(node)
    return node


def _saved_maxima(pooling: fx.Node) -> fx.Node | None:
    for result in pooling.users:
        is_saved = any(user.target is aten.convolution_backward.default for user in result.users)
        if result.target is operator.getitem and is_saved:
            return result
    return None
