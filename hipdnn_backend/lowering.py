"""From a `GraphSpec` to descriptors, driven by the operations' declarations."""

from enum import Enum
from typing import Any

from hipdnn_backend._bindings import lib
from hipdnn_backend.checked import Descriptor, Handle, HipdnnError
from hipdnn_backend.model import (
    SPELLINGS,
    DataType,
    GraphSpec,
    Operation,
    TensorSpec,
    to_wire_form,
)
from hipdnn_backend.model.tensor import DEFAULT_ALIGNMENT

_BOOLEAN = lib.HIPDNN_TYPE_BOOLEAN
_CHAR = lib.HIPDNN_TYPE_CHAR
_DESCRIPTOR = lib.HIPDNN_TYPE_BACKEND_DESCRIPTOR
_INT64 = lib.HIPDNN_TYPE_INT64


def lower(graph: GraphSpec, handle: Handle | None = None) -> Descriptor:
    """The graph's descriptor, finalized if there is a handle. Nodes keep their order."""
    descriptor = Descriptor(lib.HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
    descriptor.set(lib.HIPDNN_ATTR_OPERATIONGRAPH_NAME_EXT, _CHAR, graph.name)
    for attribute, data_type in (
        (lib.HIPDNN_ATTR_OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT, graph.compute_data_type),
        (lib.HIPDNN_ATTR_OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT, graph.intermediate_data_type),
        (lib.HIPDNN_ATTR_OPERATIONGRAPH_IO_DATA_TYPE_EXT, graph.io_data_type),
    ):
        _set_enum(descriptor, attribute, data_type)
    if (engine_id := graph.preferred_engine_id) is not None:
        descriptor.set(lib.HIPDNN_ATTR_OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT, _INT64, engine_id)
    if graph.is_override_shape_enabled:
        descriptor.set(lib.HIPDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT, _BOOLEAN, True)
    tensors = _Tensors(graph)
    for node in graph.nodes:
        try:
            with _lower_node(to_wire_form(node), graph, tensors) as operation:
                descriptor.set(lib.HIPDNN_ATTR_OPERATIONGRAPH_OPS, _DESCRIPTOR, operation)
        except HipdnnError as error:
            raise HipdnnError(error.status, f"{node.label}: {error}") from None
    return descriptor if handle is None else attach(descriptor, handle)


def attach(graph: Descriptor, handle: Handle) -> Descriptor:
    """Give an unfinalized graph its handle, and finalize it."""
    graph.set(lib.HIPDNN_ATTR_OPERATIONGRAPH_HANDLE, lib.HIPDNN_TYPE_HANDLE, handle)
    return graph.finalize()


def _set_enum(descriptor: Descriptor, attribute: int, member: Enum) -> None:
    """A member that C cannot name is left unset, for finalize to judge."""
    spelling = SPELLINGS[type(member)]
    if name := spelling.c(member):
        descriptor.set(attribute, getattr(lib, spelling.attribute_type), getattr(lib, name))


class _Tensors:
    """One descriptor for each tensor, however many nodes name it."""

    def __init__(self, graph: GraphSpec) -> None:
        self._graph = graph
        self._made: dict[int, tuple[TensorSpec, Descriptor]] = {}

    def get(self, tensor: TensorSpec) -> Descriptor:
        known = self._made.get(tensor.uid)
        # A different tensor with a known uid gets its own descriptor, which the backend refuses.
        if known is None or (known[0] is not tensor and known[0] != tensor):
            try:
                known = self._made[tensor.uid] = tensor, self._lower(tensor)
            except HipdnnError as error:
                raise HipdnnError(error.status, f"tensor {tensor.label}: {error}") from None
        return known[1]

    def _lower(self, tensor: TensorSpec) -> Descriptor:
        data_type = self._graph.typed(tensor).data_type
        made = Descriptor(lib.HIPDNN_BACKEND_TENSOR_DESCRIPTOR)
        made.set(lib.HIPDNN_ATTR_TENSOR_UNIQUE_ID, _INT64, tensor.uid)
        made.set(lib.HIPDNN_ATTR_TENSOR_NAME_EXT, _CHAR, tensor.name)
        _set_enum(made, lib.HIPDNN_ATTR_TENSOR_DATA_TYPE, data_type)
        made.set(lib.HIPDNN_ATTR_TENSOR_DIMENSIONS, _INT64, *tensor.dims)
        made.set(lib.HIPDNN_ATTR_TENSOR_STRIDES, _INT64, *tensor.strides)
        if tensor.virtual:
            made.set(lib.HIPDNN_ATTR_TENSOR_IS_VIRTUAL, _BOOLEAN, True)
        if tensor.value is not None and data_type is not DataType.NOT_SET:
            made.set(lib.HIPDNN_ATTR_TENSOR_VALUE_EXT, _CHAR, _encode(tensor.value, data_type))
        if tensor.is_runtime_pass_by_value:
            made.set(lib.HIPDNN_ATTR_TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, _BOOLEAN, True)
        if tensor.alignment != DEFAULT_ALIGNMENT:
            made.set(lib.HIPDNN_ATTR_TENSOR_BYTE_ALIGNMENT, _INT64, tensor.alignment)
        if tensor.ragged_offset is not None:
            offsets = self.get(tensor.ragged_offset)
            made.set(lib.HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, _DESCRIPTOR, offsets)
        if (multiplier := tensor.ragged_offset_multiplier) != 1:
            made.set(lib.PYHIPDNN_ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER, _INT64, multiplier)
        return made.finalize()


def _encode(value: float, data_type: DataType) -> bytes:
    # Imported here, so that a graph with no constants does not load NumPy.
    from hipdnn_backend import arrays

    return arrays.convert(value, data_type).tobytes()


def _lower_node(node: Operation, graph: GraphSpec, tensors: _Tensors) -> Descriptor:
    made = Descriptor(getattr(lib, node.DESCRIPTOR_TYPE))
    made.set(lib.HIPDNN_ATTR_OPERATION_NAME_EXT, _CHAR, node.name)
    compute_type = graph.compute_type_of(node)
    _set_enum(made, getattr(lib, node.COMPUTE_ATTRIBUTE), compute_type)
    for field in node.FIELDS:
        held = getattr(node, field.name)
        if held is None or (field.is_list and not held):
            continue
        attribute = getattr(lib, field.attribute)
        values: Any = held if field.is_list else (held,)
        if isinstance(held, Enum):
            _set_enum(made, attribute, held)
        elif field.element is TensorSpec:
            made.set(attribute, _DESCRIPTOR, *map(tensors.get, values))
        else:
            made.set(attribute, getattr(lib, field.attribute_type), *values)
    return made.finalize()
