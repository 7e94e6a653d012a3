"""The graph that an execute with override shapes computes."""

import dataclasses
from collections.abc import Mapping

from hipdnn_backend.model.errors import NotSetError
from hipdnn_backend.model.graph import GraphSpec
from hipdnn_backend.model.operation import Operation
from hipdnn_backend.model.operations.convolution import ConvolutionBwd
from hipdnn_backend.model.operations.reduction import Reduction
from hipdnn_backend.model.tensor import Dims, TensorSpec, dense_strides


def with_shapes(graph: GraphSpec, overrides: Mapping[int, tuple[Dims, Dims]]) -> GraphSpec:
    """A validated graph under new (dims, strides) by uid; virtual tensors follow their inputs.

    Raises GraphError where the new shapes break a shape rule.
    """
    tensors = dict(graph.tensors)
    for uid, (dims, strides) in overrides.items():
        tensors[uid] = dataclasses.replace(tensors[uid], dims=tuple(dims), strides=tuple(strides))
    for uid, tensor in tensors.items():
        if tensor.ragged_offset is not None:
            offsets = tensors[tensor.ragged_offset.uid]
            tensors[uid] = dataclasses.replace(tensor, ragged_offset=offsets)
    nodes = []
    for declared in graph.nodes:
        node = declared.map_tensors(lambda tensor: tensors[tensor.uid])
        for field, tensor in node.ports("output"):
            if tensor.virtual and tensor.uid not in overrides and not field.is_list:
                dims = _follow(declared, node, field.name, tensor)
                changed = dataclasses.replace(tensor, dims=dims, strides=dense_strides(dims))
                tensors[tensor.uid] = changed
        node = node.map_tensors(lambda tensor: tensors[tensor.uid])
        # A reduced axis may shrink to one element, which the rule for declared graphs refuses.
        is_trivial = isinstance(node, Reduction) and node.x.dims == node.y.dims
        nodes.append(node if is_trivial else node.completed())
    return dataclasses.replace(graph, nodes=tuple(nodes), is_override_shape_enabled=False)


def _follow(declared: Operation, node: Operation, port: str, tensor: TensorSpec) -> Dims:
    """An output's dims change by as much as the dims that its rule infers."""
    if isinstance(node, Reduction):
        return tuple(map(min, tensor.dims, node.x.dims))
    if isinstance(node, ConvolutionBwd):
        return (node.dy.dims[0], *tensor.dims[1:])
    try:
        before, after = (_unshaped(each).expected_outputs()[port] for each in (declared, node))
    except NotSetError:
        return tensor.dims
    changes = [new - old for old, new in zip(before.dims, after.dims, strict=True)]
    padding = [0] * (tensor.rank - len(changes))
    changes = changes + padding if before.trailing_ones_optional else padding + changes
    return tuple(size + change for size, change in zip(tensor.dims, changes, strict=False))


def _unshaped(node: Operation) -> Operation:
    written = {tensor.uid for tensor in node.output_tensors}
    return node.map_tensors(
        lambda tensor: dataclasses.replace(tensor, dims=()) if tensor.uid in written else tensor
    )
