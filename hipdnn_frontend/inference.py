"""From the frontend's mutable nodes and tensors to the model's checked ones."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hipdnn_backend import model
from hipdnn_backend.model import DataType, GraphError, Operation, TensorSpec
from hipdnn_backend.model.graph import topological_order
from hipdnn_backend.model.tensor import overlaps_itself
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.tensors import Tensor, check_spec, to_spec


class Defaults(NamedTuple):
    """A graph's data types, for the nodes and tensors that set none."""

    compute: DataType = DataType.NOT_SET
    intermediate: DataType = DataType.NOT_SET
    io: DataType = DataType.NOT_SET


class Node(NamedTuple):
    attributes: Attributes
    defaults: Defaults
    """The graph's, when the node was added. Those unset then are taken from it at validation."""


def tensors_of(nodes: Iterable[Node]) -> list[Tensor]:
    """Each tensor once, in order of first use."""
    found: dict[Tensor, None] = {}
    for node, _ in nodes:
        for tensor in node.get_input_tensors() + node.get_output_tensors():
            found[tensor] = None
            if tensor._ragged_offset is not None:
                found[tensor._ragged_offset] = None
    return list(found)


def choose_uids(tensors: Sequence[Tensor], first: int = 0) -> dict[Tensor, int]:
    """Each tensor's own uid, or else the lowest free one. Raises GraphError for a repeat."""
    taken: dict[int, Tensor] = {}
    for tensor in tensors:
        if tensor._uid is not None and taken.setdefault(tensor._uid, tensor) is not tensor:
            raise GraphError(
                f"duplicate tensor uid {tensor._uid}: {taken[tensor._uid].get_name()!r} and "
                f"{tensor.get_name()!r} both have it"
            )
    free = (uid for uid in itertools.count(first) if uid not in taken)
    return {tensor: next(free) if tensor._uid is None else tensor._uid for tensor in tensors}


def sorted_nodes(nodes: Sequence[Node]) -> list[Node]:
    order = topological_order(
        [node.get_input_tensors() for node, _ in nodes],
        [node.get_output_tensors() for node, _ in nodes],
    )
    if len(order) < len(nodes):
        stuck = nodes[min(set(range(len(nodes))) - set(order))]
        raise GraphError(f"the graph has a cycle, on which node {stuck.attributes.name!r} depends")
    return [nodes[position] for position in order]


def check_connected(nodes: Sequence[Node]) -> None:
    """Nodes are connected by any tensor that they share."""
    operands = [node.get_input_tensors() + node.get_output_tensors() for node, _ in nodes]
    users: dict[Tensor, list[int]] = {}
    for position, tensors in enumerate(operands):
        for tensor in tensors:
            users.setdefault(tensor, []).append(position)
    unreached = set(range(1, len(nodes)))
    frontier = [0] if nodes else []
    while frontier:
        for tensor in operands[frontier.pop()]:
            reached = unreached.intersection(users.pop(tensor, ()))
            unreached -= reached
            frontier += reached
    if unreached:
        first, other = (nodes[position].attributes.name for position in (0, min(unreached)))
        raise GraphError(
            f"the graph has more than one connected component: nothing joins node {first!r} to "
            f"{other!r}. compile() and build() accept that; validate() does not"
        )


class Inference:
    """Completes nodes in topological order, and writes what it infers into their tensors."""

    def __init__(
        self, uids: dict[Tensor, int], defaults: Defaults, as_upstream: bool, packs: bool
    ) -> None:
        self._uids = uids
        self._defaults = defaults
        self._as_upstream = as_upstream
        self._packs = packs
        self._specs: dict[Tensor, TensorSpec] = {}

    def complete(self, node: Node) -> Operation:
        attributes = node.attributes
        defaults = self._defaults_of(node)
        if attributes.compute_data_type is DataType.NOT_SET:
            attributes.compute_data_type = defaults.compute
        if attributes.KIND is model.Layernorm:
            self._shape_layernorm_parameters(attributes)
        values = self._values(attributes, defaults)
        try:
            attributes._settle(values)
            stand_in = attributes._amend(values) if attributes._amend else None
        except GraphError as error:
            raise _naming(attributes, error) from None
        given = stand_in or model.from_wire_form(attributes.KIND(**values))
        completed = given.completed(always_infer_strides=not self._as_upstream)
        if isinstance(completed, model.Pointwise) and not self._packs:
            completed = _with_input_strides(completed, attributes.get_output_tensors()[0])
        if self._as_upstream:
            try:
                attributes._check_as_upstream(completed)
            except GraphError as error:
                raise _naming(attributes, error) from None
        outputs = zip(attributes.get_output_tensors(), completed.output_tensors, strict=True)
        for tensor, spec in outputs:
            if tensor in self._specs:
                raise GraphError(f"tensor {spec.label} is written twice, last by {completed.label}")
            check_spec(spec)
            tensor._dims, tensor._strides = spec.dims, spec.strides
            self._specs[tensor] = spec
        return completed

    def _defaults_of(self, node: Node) -> Defaults:
        if node.defaults == self._defaults:
            return node.defaults
        pairs = zip(node.defaults, self._defaults, strict=True)
        return Defaults(*(now if then is DataType.NOT_SET else then for then, now in pairs))

    def _values(self, attributes: Attributes, defaults: Defaults) -> dict[str, Any]:
        values = {field.name: getattr(attributes, field.name) for field in attributes.KIND.FIELDS}
        for port in attributes.KIND.PORTS:
            if held := values[port.name]:
                convert = self._input if port.role == "input" else self._output
                if port.is_list:
                    values[port.name] = tuple(convert(tensor, defaults) for tensor in held)
                else:
                    values[port.name] = convert(held, defaults)
        values["name"] = attributes.name
        values["compute_data_type"] = attributes.compute_data_type
        return values

    def _input(self, tensor: Tensor, _: Defaults) -> TensorSpec:
        spec = self._specs.get(tensor)
        if spec is None:
            spec = self._specs[tensor] = self._output(tensor, self._defaults)
            check_spec(spec)
        return spec

    def _output(self, tensor: Tensor, defaults: Defaults) -> TensorSpec:
        if tensor._data_type is DataType.NOT_SET:
            tensor._data_type = defaults.intermediate if tensor._is_virtual else defaults.io
        offsets = tensor._ragged_offset
        if offsets is not None and offsets.has_ragged_offset():
            raise GraphError(f"the ragged offsets of {tensor.get_name()!r} are ragged themselves")
        ragged = self._input(offsets, defaults) if offsets else None
        spec = to_spec(tensor, self._uids[tensor], ragged)
        if spec.data_type is DataType.NOT_SET or (spec.dims and spec.strides):
            spec.check()
        elif spec.dims:
            # The shape rules read the dims that the user gave, before there are strides.
            dataclasses.replace(spec, strides=model.dense_strides(spec.dims)).check()
        return spec

    def _shape_layernorm_parameters(self, node: Any) -> None:
        """A scale or bias with no dims takes x's, with a batch of 1."""
        for tensor in (node.scale, node.bias):
            if tensor is not None and node.x is not None and not tensor.get_dim():
                x = self._input(node.x, self._defaults)
                dims = (1, *x.dims[1:])
                strides = model.dense_strides(dims, model.axis_order(x.strides))
                tensor.set_dim(dims).set_stride(tensor.get_stride() or strides)


def _with_input_strides(node: model.Pointwise, output: Tensor) -> model.Pointwise:
    """hipDNN copies an input's strides, gaps and all, and programs lay out their buffers so."""
    inferred = node.out_0
    source = next((each for each in node.input_tensors if each.dims == inferred.dims), None)
    if output._strides or source is None or source.strides == inferred.strides:
        return node
    strides = source.strides
    if min(strides) < 0 or overlaps_itself(inferred.dims, strides):
        return node
    return dataclasses.replace(node, out_0=dataclasses.replace(inferred, strides=strides))


def _naming(attributes: Attributes, error: GraphError) -> GraphError:
    return type(error)(f"{attributes.KIND.__name__} {attributes.name!r}: {error}")
