"""A `GraphSpec` to and from the dict of the schema's Graph table, which both forms share."""

import dataclasses
from typing import Any

from hipdnn_backend.formats.codec import Record
from hipdnn_backend.model import (
    OPERATIONS,
    TYPES,
    DataType,
    GraphError,
    GraphSpec,
    Operation,
    TensorSpec,
    to_wire_form,
)
from hipdnn_backend.model.graph import MAX_GRAPH_BYTES

NEWEST_API_VERSION = (1, 4, 0)
VERSION_PARTS = ("major", "minor", "patch")

_SETTINGS = (
    "name",
    "compute_data_type",
    "intermediate_data_type",
    "io_data_type",
    "preferred_engine_id",
    "is_override_shape_enabled",
)
_TENSOR_FIELDS = (
    "uid",
    "name",
    "data_type",
    "dims",
    "strides",
    "virtual",
    "is_runtime_pass_by_value",
    "alignment",
    "ragged_offset_multiplier",
)
_RAW_BYTE = "Float8Value"


class TooNewError(GraphError):
    """The graph needs a later release."""

    # HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE, which the C entry points report as NOT_SUPPORTED.
    plugin_status = 5


def check_size(size: int) -> None:
    if size > MAX_GRAPH_BYTES:
        raise GraphError(f"the graph is past the limit of {MAX_GRAPH_BYTES // 2**20} MiB")


def node_label(position: int, name: object) -> str:
    return f"node {position} ({name!r})" if name else f"node {position}"


def _check_stamp(stamp: Record | None) -> None:
    """Unknown fields are skipped, so a graph that needs them would run with another meaning."""
    needed = tuple(stamp[part] for part in VERSION_PARTS) if stamp else ()
    if needed > NEWEST_API_VERSION:
        wanted, newest = (".".join(map(str, each)) for each in (needed, NEWEST_API_VERSION))
        raise TooNewError(f"the graph needs engine API {wanted}, and this release has {newest}")


def graph_from_record(record: Record) -> GraphSpec:
    """Resolve uids into tensors. Tensors that nothing names are dropped."""
    _check_stamp(record["min_required_engine_api_version"])
    tensors = _read_tensors(record)
    return GraphSpec(
        nodes=tuple(_read_node(*numbered, tensors) for numbered in enumerate(record["nodes"])),
        id=record["id"] and record["id"]["bytes"],
        **{name: record[name] for name in _SETTINGS},
    )


def _read_tensors(graph: Record) -> dict[int, TensorSpec]:
    tensors: dict[int, TensorSpec] = {}
    ragged: dict[int, int] = {}
    for record in graph["tensors"]:
        tensor = TensorSpec(**{name: record[name] for name in _TENSOR_FIELDS})
        if record["value"] is not None:
            value = _stored_number(tensor, graph["io_data_type"], *record["value"])
            tensor = dataclasses.replace(tensor, value=value)
        if tensor.uid in tensors:
            raise GraphError(f"tensors {tensors[tensor.uid].label} and {tensor.label} share a uid")
        tensors[tensor.uid] = tensor
        if record["ragged_offset_tensor_uid"] is not None:
            ragged[tensor.uid] = record["ragged_offset_tensor_uid"]
    for uid, offsets in ragged.items():
        if offsets not in tensors or offsets in ragged:
            fault = "is ragged itself" if offsets in ragged else "no tensor has"
            raise GraphError(
                f"tensor {tensors[uid].label}: ragged_offset_tensor_uid is {offsets}, which {fault}"
            )
        tensors[uid] = dataclasses.replace(tensors[uid], ragged_offset=tensors[offsets])
    return tensors


def _read_node(position: int, record: Record, tensors: dict[int, TensorSpec]) -> Operation:
    if record["attributes"] is None:
        raise GraphError(f"{node_label(position, record['name'])} has no attributes")
    table, attributes = record["attributes"]
    kind = OPERATIONS[table]
    values = {field.name: attributes[field.wire_name] for field in kind.FIELDS}
    for port in kind.PORTS:
        held = values[port.name]
        try:
            if port.is_list:
                values[port.name] = tuple(tensors[uid] for uid in held)
            elif held is not None:
                values[port.name] = tensors[held]
        except KeyError as error:
            raise GraphError(
                f"{node_label(position, record['name'])}: {port.wire_name} is {error.args[0]}, "
                "which no tensor has"
            ) from None
    return kind(name=record["name"], compute_data_type=record["compute_data_type"], **values)


def graph_to_record(graph: GraphSpec) -> Record:
    version = zip(VERSION_PARTS, graph.min_required_engine_api_version, strict=True)
    return {
        **{name: getattr(graph, name) for name in _SETTINGS},
        "tensors": [_tensor_record(graph, tensor) for tensor in graph.tensors.values()],
        "nodes": [_node_record(to_wire_form(node)) for node in graph.nodes],
        "min_required_engine_api_version": dict(version),
        "id": graph.id and {"bytes": graph.id},
    }


def _tensor_record(graph: GraphSpec, tensor: TensorSpec) -> Record:
    return {
        **{name: getattr(tensor, name) for name in _TENSOR_FIELDS},
        "value": None if tensor.value is None else _stored_struct(graph.typed(tensor)),
        "ragged_offset_tensor_uid": tensor.ragged_offset and tensor.ragged_offset.uid,
    }


def _node_record(node: Operation) -> Record:
    attributes = {field.wire_name: getattr(node, field.name) for field in node.FIELDS}
    for port in node.PORTS:
        held = attributes[port.wire_name]
        if port.is_list:
            attributes[port.wire_name] = [tensor.uid for tensor in held]
        elif held is not None:
            attributes[port.wire_name] = held.uid
        elif port.presence == "required":
            raise GraphError(f"{node.label}: {port.name} is not set")
    return {
        "name": node.name,
        "compute_data_type": node.compute_data_type,
        "attributes": (node.TABLE, attributes),
    }


def _stored_number(tensor: TensorSpec, default: DataType, member: str, stored: Record) -> Any:
    if member != _RAW_BYTE:
        return stored["value"]
    data_type = default if tensor.data_type is DataType.NOT_SET else tensor.data_type
    if data_type not in TYPES or TYPES[data_type].bits != 8:
        raise GraphError(f"tensor {tensor.label} is {data_type.name}, but holds a {_RAW_BYTE}")
    return _from_raw_byte(stored["value"], data_type)


def _stored_struct(tensor: TensorSpec) -> tuple[str, Record]:
    info = TYPES.get(tensor.data_type)
    if info is None or info.value_struct is None:
        raise GraphError(f"tensor {tensor.label}: {tensor.data_type.name} has no scalar form")
    value: Any = tensor.value
    if info.kind == "integer" and not (info.lowest <= value <= info.largest and value % 1 == 0):
        raise GraphError(f"tensor {tensor.label}: {tensor.data_type.name} cannot hold {value}")
    value = {"float": float, "integer": int, "boolean": bool}[info.kind](value)
    if info.value_struct == _RAW_BYTE:
        value = _to_raw_byte(value, tensor.data_type)
    return info.value_struct, {"value": value}


# Few graphs hold a one-byte scalar, and reading must start quickly, so these two load NumPy late.
def _from_raw_byte(byte: int, data_type: DataType) -> Any:
    from hipdnn_backend import arrays

    return arrays.convert(byte, DataType.UINT8).view(arrays.numpy_dtype(data_type)).item()


def _to_raw_byte(value: float, data_type: DataType) -> int:
    from hipdnn_backend import arrays

    return arrays.convert(value, data_type).tobytes()[0]
