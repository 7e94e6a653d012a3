"""Whether a node can join a region, which is found by lowering it alone."""

import operator
from typing import Any

import torch
from torch import fx

from hipdnn_frontend import FrontendError
from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering import LOWERINGS, lower
from hipdnn_frontend.pytorch.nodes import aten, fake
from hipdnn_frontend.pytorch.value import Unsupported, data_type_of, need

_ATTENTION_OPERANDS = "grad_out query key value out logsumexp attn_mask attn_bias"


def operands(node: fx.Node) -> list[fx.Node]:
    """The arguments whose elements the node's lowering reads."""
    name = getattr(node.target, "_opname", "")
    if name.endswith("_like") or name.startswith("new_") or name in ("zero", "fill"):
        return node.all_input_nodes[1:]
    if name == "copy":
        return node.all_input_nodes[-1:]
    if name == "cat":
        return [part for part in node.all_input_nodes if not nodes.is_empty(fake(part))]
    if name.startswith("_scaled_dot_product"):
        given = nodes.named_arguments(node)
        return [given[key] for key in _ATTENTION_OPERANDS.split() if given.get(key) is not None]
    return node.all_input_nodes


def device_of(node: fx.Node) -> torch.device:
    return nodes.tensors_of(node)[0].device


def does_no_work(node: fx.Node) -> bool:
    """Whether running it in PyTorch launches nothing: arithmetic on sizes, or an allocation."""
    results = nodes.tensors_of(node)
    if not results:
        reads_tensors = any(map(nodes.tensors_of, node.all_input_nodes))
        return not reads_tensors or node.target in (aten.sym_size.int, aten.sym_stride.int)
    is_allocation = getattr(node.target, "_opname", "").removeprefix("new_").startswith("empty")
    return is_allocation or all(map(nodes.is_empty, results))


class Judge:
    """Remembers its verdicts, since a model repeats its layers."""

    def __init__(self) -> None:
        self._verdicts: dict[str, str | None] = {}

    def objection(self, node: fx.Node) -> str | None:
        """Why the node must stay in PyTorch, or None."""
        if str(node.target) not in LOWERINGS:
            is_random = nodes.is_random(node)
            return (
                "PyTorch draws the random numbers" if is_random else "hipDNN has no such operation"
            )
        arguments = fx.map_arg((node.args, node.kwargs), lambda each: _describe(fake(each)))
        results = [(each is node or each.args[1], _describe(fake(each))) for each in _results(node)]
        key = repr((node.target, arguments, results, [*map(nodes.is_input, node.all_input_nodes)]))
        if key not in self._verdicts:
            try:
                _try_lowering(node)
                self._verdicts[key] = None
            except (Unsupported, FrontendError) as error:
                self._verdicts[key] = str(error)
        return self._verdicts[key]


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        layout = (value.shape, value.stride(), value.storage_offset())
        return *layout, value.dtype, value.device, value.is_conj(), value.is_neg()
    return value


def _results(node: fx.Node) -> list[fx.Node]:
    if isinstance(fake(node), torch.Tensor):
        return [node]
    return [user for user in node.users if user.target is operator.getitem]


def _check_tensor(value: object) -> None:
    need(not nodes.is_symbolic(value), "a size or a number in it depends on the data")
    need(isinstance(value, torch.Tensor), "it takes a value that is no tensor")
    assert isinstance(value, torch.Tensor)
    need(value.layout is torch.strided, "it has a sparse tensor")
    need(value.device.type in ("cpu", "cuda"), f"hipDNN does not run on {value.device.type}")
    need(not nodes.is_empty(value), "it has an empty tensor")
    need(not value.is_neg(), "it has a lazily negated tensor")
    data_type_of(value.dtype)


def _try_lowering(node: fx.Node) -> None:
    builder = Builder()
    values: dict[fx.Node, Any] = {}
    for result in _results(node):
        _check_tensor(fake(result))
    for source in node.all_input_nodes:
        need(not nodes.is_symbolic(fake(source)), "a size or a number in it depends on the data")
    for position, source in enumerate(operands(node)):
        like = fake(source)
        _check_tensor(like)
        is_host_scalar = like.device.type == "cpu" and like.ndim == 0
        need(like.device == device_of(node) or is_host_scalar, "it copies between devices")
        values[source] = builder.input(position, tuple(like.shape), like.dtype, like.stride())
    values[node] = lower(builder, node, values)
    for result in _results(node):
        if result is not node:
            lower(builder, result, values)
    if builder.graph.get_nodes():
        builder.graph.to_spec()
