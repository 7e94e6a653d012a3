"""Changes to a graph, before it is partitioned, that let its regions be larger."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.lowering.attention import FORWARDS
from hipdnn_frontend.pytorch.nodes import aten, fake, insert

_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


def keep_attention_fused(module: fx.GraphModule) -> None:
    """Changes Dynamo's graph, ahead of AOTAutograd, where attention would be taken apart.

    On a GPU, PyTorch does that for a mask whose keys are not adjacent in memory, such as one that
    is broadcast over them. The copies added here cost nothing within a region.
    """
    graph = module.graph
    for node in nodes.calls(graph, torch.nn.functional.scaled_dot_product_attention):
        names = ("query", "key", "value", "attn_mask", "dropout_p")
        given: dict[str, Any] = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
        source: Any = given.get("attn_mask")
        result = node.meta.get("example_value")
        mask = source.meta.get("example_value") if source else None
        if mask is None or result is None or given.get("dropout_p") or mask.requires_grad:
            continue
        if mask.ndim and mask.stride(-1) != 1 and result.is_contiguous():
            with graph.inserting_before(node):
                node.replace_input_with(source, graph.call_method("contiguous", (source,)))
            users = list(node.users)
            with graph.inserting_after(node):
                as_traced = graph.call_method("contiguous", (node,))
            for user in users:
                user.replace_input_with(node, as_traced)
    module.recompile()


def copy_graph(original: fx.Graph) -> fx.Graph:
    graph = fx.Graph()
    graph.output(graph.graph_copy(original, {}))
    return graph


def pass_as_tensor(argument: fx.Node) -> bool:
    """If an integer argument is only added or multiplied in, reads it from a new last argument.

    A step count, say, then varies without needing a plan for each value.
    """
    users: list[Any] = [user for user in argument.users if user.op != "output"]
    is_operand = all(
        user.target in _ARITHMETIC and user.args[1] is argument and fake(user).is_floating_point()
        for user in users
    )
    if not (isinstance(fake(argument), torch.SymInt) and users and is_operand):
        return False
    graph = argument.graph
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        tensor = graph.placeholder(f"{argument.name}_tensor")
    for user in users:
        user.update_arg(1, tensor)
    return True


def specialise(module: fx.GraphModule, graph: fx.Graph, arguments: Sequence[Any]) -> None:
    """Replaces symbolic sizes by those of `arguments`. Sizes that depend on data stay symbolic."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    given = iter(arguments)

    def as_fake(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return mode.from_tensor(value.detach(), static_shapes=True)
        return value

    def as_number(node: fx.Node) -> Any:
        return fake(node) if isinstance(fake(node), int | float) else node

    for node in graph.nodes:
        if node.op == "output":
            # An argument that is passed on may differ among the calls that share this graph.
            node.args = fx.map_arg(
                node.args, lambda each: each if each.op == "placeholder" else as_number(each)
            )
        else:
            node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), as_number)
        if node.op == "placeholder":
            node.meta["val"] = as_fake(next(given))
        elif node.op == "get_attr":
            node.meta["val"] = as_fake(operator.attrgetter(node.target)(module))
        elif node.op == "call_function":
            positional, keywords = fx.map_arg((node.args, node.kwargs), fake)
            with mode:
                node.meta["val"] = node.target(*positional, **keywords)


def _uninitialised(before: fx.Node, like: torch.Tensor) -> fx.Node:
    layout = (list(like.shape), list(like.stride()))
    return insert(before, aten.empty_strided.default, *layout, dtype=like.dtype, device=like.device)


def draw_masks_apart(graph: fx.Graph) -> None:
    """Has PyTorch draw each dropout mask without the data, and so ahead of the region.

    A mask depends only on the shape and strides of its input, so a seed gives eager's.
    """
    for node in nodes.calls(graph, aten.native_dropout.default):
        x, (probability, is_training) = nodes.parent(node), node.args[1:]
        if is_training is False or not isinstance(probability, float) or nodes.is_symbolic(fake(x)):
            continue
        drawn = insert(node, node.target, _uninitialised(node, fake(x)), probability, is_training)
        mask = insert(node, operator.getitem, drawn, 1)
        kept = insert(node, aten.mul.Tensor, x, mask)
        y = insert(node, aten.mul.Tensor, kept, 1 / (1 - probability) if probability < 1 else 0.0)
        _replace_results(node, [y, mask])


def _replace_results(node: fx.Node, results: Sequence[fx.Node]) -> None:
    for user in list(node.users):
        user.replace_all_uses_with(results[user.args[1]])  # type: ignore[index]
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def drop_attention_state(graph: fx.Graph) -> None:
    """Without dropout, nothing reads the random state that attention saves for its backward."""
    for node in nodes.calls(graph, *(getattr(aten, name).default for name in FORWARDS)):
        if not nodes.is_random(node):
            for user in [user for user in node.users if user.args[1] not in (0, 1)]:
                _replace_by_stand_in(user)


def _replace_by_stand_in(node: fx.Node) -> None:
    value = fake(node)
    if not nodes.is_symbolic(value):
        stand_in = _uninitialised(node, value) if isinstance(value, torch.Tensor) else value
        for user in list(node.users):
            user.args = fx.map_arg(user.args, lambda each: stand_in if each is node else each)
        node.graph.erase_node(node)


def remove_unused(graph: fx.Graph) -> None:
    """Unlike FX's own pass, this knows that attention without dropout has no effect."""
    for node in reversed(graph.nodes):
        is_pure = node.op == "get_attr" or (
            node.op == "call_function"
            and not (node.is_impure(impure_random=False) or nodes.is_random(node))
        )
        if is_pure and not node.users:
            graph.erase_node(node)
