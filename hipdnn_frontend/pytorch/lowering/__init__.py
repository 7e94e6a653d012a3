"""From ATen operators to hipDNN nodes."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering import (  # noqa: F401
    attention,
    indexing,
    norms,
    pointwise,
    products,
    reductions,
    views,
    windows,
)
from hipdnn_frontend.pytorch.lowering.registry import LOWERINGS
from hipdnn_frontend.pytorch.value import Value

__all__ = ["LOWERINGS", "lower"]


def lower(builder: Builder, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """Adds an FX node to the graph. Raises Unsupported if it has to stay in PyTorch."""
    builder.node, builder.fresh = node, []
    given: Any = fx.map_arg((node.args, node.kwargs), values.get)
    arguments, keywords = given
    if node.target is operator.getitem:
        results, position = arguments
        result = results[position]
        result = result() if callable(result) else result
    else:
        result = LOWERINGS[str(node.target)](builder, *arguments, **keywords)
    like = node.meta["val"]
    if isinstance(like, torch.Tensor):
        assert isinstance(result, Value)
        return builder.conform(result, like)
    return result
