"""What a node's lowering does better for knowing how the region uses its result."""

import operator
from collections.abc import Sequence

import torch
from torch import fx

from hipdnn_frontend.pytorch.nodes import fake

_CONTINUOUS = """abs.default add.Tensor cos.default div.Tensor erf.default exp.default gelu.default
    log.default maximum.default minimum.default mul.Tensor neg.default pow.Tensor_Scalar
    reciprocal.default relu.default rsqrt.default sigmoid.default silu.default sin.default
    sqrt.default sub.Tensor tanh.default"""


def bound_for_outputs(body: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> set[fx.Node]:
    """The nodes whose results end, element by element, in outputs, whose layout is eager's."""
    bound = set(outputs)

    def passes_on(node: fx.Node) -> bool:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        is_norm = "batch_norm" in str(node.target)
        return node in bound and (is_pointwise or is_norm or node.target is operator.getitem)

    for node in reversed(body):
        if all(map(passes_on, node.users)):
            bound.add(node)
    return bound


def unrounded(body: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> set[fx.Node]:
    """Half-precision results inside a chain of arithmetic, which may as well stay in float32."""
    targets = {f"aten.{name}" for name in _CONTINUOUS.split()}
    chained = {
        node
        for node in body
        if str(node.target) in targets and fake(node).dtype in (torch.float16, torch.bfloat16)
    }
    inner = (node for node in chained.difference(outputs) if len(node.users) == 1)
    return {node for node in inner if chained.issuperset(node.users)}
