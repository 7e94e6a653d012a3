"""Taking weights as constants: work on them alone is done once, in PyTorch, ahead of the plan."""

import collections
import operator
from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.source import is_from_unspecialized_param_buffer_source

from hipdnn_backend.model import channels_last_order, dense_strides
from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.nodes import aten, fake

Constants = dict[fx.Node, Any]

# Below this size a constant is worth keeping even if it is larger than what it came from.
_SMALL_BYTES = 2**20


def find_weights(traced: fx.GraphModule, examples: Sequence[Any]) -> set[int]:
    """The positions of parameters and buffers among the arguments of Dynamo's graph.

    PyTorch's own list of static inputs also has caches, of which only the address is fixed.
    """
    arguments = zip(traced.graph.find_nodes(op="placeholder"), examples, strict=True)
    return {
        position
        for position, (node, example) in enumerate(arguments)
        if isinstance(example, torch.nn.Parameter)
        or is_from_unspecialized_param_buffer_source(node.meta["grapharg"].source)
    }


def is_weight(argument: fx.Node, positions: Container[int]) -> bool:
    """Whether an ATen graph's argument is one of those, or a tensor within one."""
    origin: Any = argument.meta.get("desc")
    while hasattr(origin, "base"):
        origin = origin.base
    return isinstance(fake(argument), torch.Tensor) and getattr(origin, "idx", None) in positions


def freeze(graph: fx.Graph, weights: Mapping[fx.Node, torch.Tensor]) -> Constants:
    """Rewrites the graph, and returns the values of the nodes that are now its constants."""
    known = _evaluate(graph, weights)
    for node in nodes.calls(graph, aten._native_batch_norm_legit_no_training.default):
        _fold_batchnorm(node, known)
    for node in nodes.calls(graph, aten.convolution.default):
        weight: Any = node.args[1]
        if weight in known:
            node.update_arg(1, _add_constant(node, _packed(known[weight]), known))
    _merge_linear_layers(graph, known)
    constants = {}
    for node, value in known.items():
        # A fill or a range costs the plan nothing, and as a constant it would cost a read.
        is_factory = node.op == "call_function" and not node.all_input_nodes
        if isinstance(value, torch.Tensor) and not is_factory:
            constants[node] = value
            if node.op == "call_function":
                node.op, node.target, node.args, node.kwargs = "get_attr", node.name, (), {}
    return constants


def _evaluate(graph: fx.Graph, weights: Mapping[fx.Node, torch.Tensor]) -> Constants:
    # Results must be new tensors at each call, and a mutated buffer is no constant.
    changing = {nodes.parent(node) for node in graph.nodes if nodes.is_mutating(node)}
    for node in reversed(graph.nodes):
        is_passed_on = node in changing and (nodes.is_view(node) or node.target is operator.getitem)
        if node.op == "output" or is_passed_on:
            changing.update(node.all_input_nodes)
    # `data` shares the memory without keeping the parameter itself alive.
    known: Constants = {
        node: weight.data for node, weight in weights.items() if node not in changing
    }
    for node in graph.nodes:
        if node not in changing and _is_foldable(node, known):
            arguments, keywords = fx.map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = node.target(*arguments, **keywords)
    return known


def _is_foldable(node: fx.Node, known: Constants) -> bool:
    is_plain = node.target is operator.getitem or str(node.target).startswith(("aten.", "prims."))
    if not is_plain or nodes.is_mutating(node) or nodes.is_random(node):
        return False
    results = nodes.tensors_of(node)
    if not results or any(map(nodes.is_symbolic, results)):
        return False
    if not all(source in known for source in node.all_input_nodes):
        return False
    read = sum(map(nodes.byte_count, node.all_input_nodes))
    return nodes.is_view(node) or nodes.byte_count(node) <= max(2 * read, _SMALL_BYTES)


def _add_constant(before: fx.Node, value: torch.Tensor, known: Constants) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("get_attr", "frozen")
    node.meta["val"] = fake(before).fake_mode.from_tensor(value, static_shapes=True)
    known[node] = value
    return node


def _packed(weight: torch.Tensor) -> torch.Tensor:
    """Innermost is what channels-last data has there: input channels, or if depthwise, filters."""
    order = channels_last_order(weight.ndim)
    if weight.shape[1] == 1:
        order = (*order[1:], 0)
    strides = dense_strides(weight.shape, order)
    if weight.stride() == strides:
        return weight
    return weight.new_empty_strided(weight.shape, strides).copy_(weight)


def _fold_batchnorm(node: fx.Node, known: Constants) -> None:
    convolution = nodes.parent(node)
    if convolution.target is not aten.convolution.default or len(convolution.users) > 1:
        return
    operands: list[Any] = [*convolution.args[1:3], *node.args[1:5]]
    is_constant = all(operand is None or operand in known for operand in operands)
    is_transposed = convolution.args[6]
    if (
        not is_constant
        or is_transposed
        or node in known
        or any(user.args[1] for user in node.users)
    ):
        return
    dtype = known[operands[0]].dtype
    wide = torch.promote_types(dtype, torch.float32)
    values: list[Any] = [operand and known[operand].to(wide) for operand in operands]
    weight, bias, scale, shift, mean, variance = values
    factor = (variance + node.args[6]).rsqrt() * (1 if scale is None else scale)
    weight = weight * factor.view(-1, *[1] * (weight.ndim - 1))
    bias = ((0 if bias is None else bias) - mean) * factor + (0 if shift is None else shift)
    for position, value in ((1, weight), (2, bias)):
        convolution.update_arg(position, _add_constant(convolution, value.to(dtype), known))
    for user in list(node.users):
        user.replace_all_uses_with(convolution)
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _merge_linear_layers(graph: fx.Graph, known: Constants) -> None:
    """Layers that read one input, as attention's three projections do, become one wider product."""
    groups = collections.defaultdict(list)
    for node in nodes.calls(graph, aten.addmm.default):
        arguments: Any = node.args
        bias, x, weight = arguments
        is_plain = not node.kwargs and fake(bias).shape == fake(weight).shape[1:]
        is_plain = is_plain and not nodes.is_symbolic(fake(node))
        if is_plain and bias in known and weight in known and node not in known:
            source = nodes.parent(x) if x.target is aten.view.default else x
            groups[source, fake(weight).shape[0]].append(node)
    # Two are left apart: engines pair those of a gated unit, and then store only the gated result.
    for first, *others in (group for group in groups.values() if len(group) > 2):
        biases, _, weights = zip(*(node.args for node in (first, *others)), strict=True)
        bias = _add_constant(first, torch.cat([known[each] for each in biases]), known)
        weight = _add_constant(first, torch.cat([known[each].t() for each in weights]).t(), known)
        merged, start = nodes.insert(first, first.target, bias, first.args[1], weight), 0
        for node in (first, *others):
            stop = start + fake(node).shape[1]
            columns = nodes.insert(node, aten.slice.Tensor, merged, 1, start, stop)
            # The copy is free within a region, and outside it gives the strides that were traced.
            node.replace_all_uses_with(nodes.insert(node, aten.clone.default, columns))
            start = stop
