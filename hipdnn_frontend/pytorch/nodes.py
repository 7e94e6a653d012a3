"""Questions about the nodes of an ATen graph. Each holds a fake result in `meta["val"]`."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def fake(node: fx.Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(fake(node)) if isinstance(leaf, torch.Tensor)]


def byte_count(node: fx.Node) -> int:
    """Of its results of fixed size. A sparse one, which has no `nbytes`, counts as dense."""
    return sum(each.numel() * each.itemsize for each in tensors_of(node) if not is_symbolic(each))


def is_symbolic(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        sizes = (*value.shape, *value.stride()) if value.layout is torch.strided else value.shape
        return any(map(is_symbolic, sizes))
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_empty(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not is_symbolic(value) and 0 in value.shape


def parent(node: fx.Node) -> fx.Node:
    """The first argument: a view's base, or the node whose result a `getitem` picks."""
    first = node.args[0]
    assert isinstance(first, fx.Node)
    return first


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(parent(node))
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_input(node: fx.Node) -> bool:
    """Whether it is an argument of the graph, or a view of one."""
    while is_view(node):
        node = parent(node)
    return node.op == "placeholder"


def is_mutating(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_random(node: fx.Node) -> bool:
    """Attention operators carry the tag even when they drop nothing."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and bool(
        named_arguments(node).get("dropout_p", "attention" not in str(node.target))
    )


def named_arguments(node: fx.Node, arguments: Any = None, keywords: Any = None) -> dict[str, Any]:
    """The node's own arguments, or those given in their place, by their names in its schema."""
    if arguments is None:
        arguments, keywords = node.args, node.kwargs
    target: Any = node.target
    names = (argument.name.rstrip("_") for argument in target._schema.arguments)
    return dict(zip(names, arguments, strict=False)) | dict(keywords)


def calls(graph: fx.Graph, *targets: Any) -> Iterator[fx.Node]:
    """Safe against changes to the graph."""
    return iter([node for node in graph.nodes if node.target in targets])


def insert(before: fx.Node, target: Any, *arguments: Any, **keywords: Any) -> fx.Node:
    """Adds a call, with its fake result, on behalf of the node that it precedes."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments, keywords)
    with tensors_of(before)[0].fake_mode:  # type: ignore[attr-defined]
        node.meta["val"] = target(*fx.map_arg(arguments, fake), **keywords)
    node.meta["stack_trace"] = before.stack_trace
    return node
