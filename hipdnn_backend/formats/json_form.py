"""The JSON form: hipDNN's own layout, which is not FlatBuffers' JSON."""

import ctypes
import functools
import json
import math
import reprlib
import struct
import uuid
from collections.abc import Mapping
from enum import Enum
from typing import Any

from hipdnn_backend.formats import wire
from hipdnn_backend.formats.codec import (
    SCALARS,
    Record,
    absent_values,
    check_count,
    numbered_members,
)
from hipdnn_backend.formats.records import (
    VERSION_PARTS,
    check_size,
    graph_from_record,
    graph_to_record,
    node_label,
)
from hipdnn_backend.model import OPERATIONS, SPELLINGS, Field, GraphError, GraphSpec, NormFwdPhase
from hipdnn_backend.model.operation import JsonLayout
from hipdnn_backend.model.tables import ENUMS, STRUCTS, TABLES, UNIONS

_GROUPS = ("inputs", "outputs", "parameters", "attributes")
_STAMP = "min_required_engine_api_version"
_NODE_TYPES = {table.lower(): table for table in OPERATIONS}
_VALUE_TYPES = {member.lower(): member for member in UNIONS["TensorValue"]}
_REQUIRED_OF_TENSORS = ("uid", "data_type", "dims", "strides", "virtual")
# A file may leave these out although a graph cannot run without them; validation reports that.
_OPTIONAL_IN_FILES = ("forward_phase", "block_size")
# JSON has no infinity, but this rounds to it as a float32.
_PAST_FLOAT32 = 1e39
_SNIFFED_BYTES = 4096


def read_graph(text: bytes | str) -> GraphSpec:
    """The graph as stored, not yet validated. Raises GraphError, naming the node and key."""
    check_size(len(text))
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        fault = "it looks like a binary graph" if is_binary(text) else error
        raise GraphError(f"the graph is not valid JSON: {fault}") from None
    try:
        record = _read_plain("Graph", _as_object(document))
        record["id"] = _read_id(document.get("id"))
        if (stamp := _read_group(document, _STAMP)) is not None:
            record[_STAMP] = {part: _read_key(stamp, part, "uint") for part in VERSION_PARTS}
        tensors = _entries(document, "tensors", "TensorAttributes")
        nodes = _entries(document, "nodes", "Node")
    except GraphError as error:
        raise GraphError(f"the graph: {error}") from None
    record["tensors"] = [_read_tensor(*numbered) for numbered in enumerate(tensors)]
    record["nodes"] = [_read_node(*numbered) for numbered in enumerate(nodes)]
    return graph_from_record(record)


def is_binary(content: bytes | str) -> bool:
    """A binary graph starts with a small offset, and so with a zero among its first bytes."""
    if isinstance(content, str):
        return False
    start = content[:_SNIFFED_BYTES]
    text = start.decode(json.detect_encoding(start), errors="replace")
    return 0 in start[:8] and not text.lstrip().startswith("{")


def _as_object(value: object) -> Record:
    if not isinstance(value, dict):
        raise GraphError(f"expected an object, got {reprlib.repr(value)}")
    return value


def _read_group(source: Record, key: str) -> Record | None:
    group = source.get(key)
    if group is not None and not isinstance(group, dict):
        raise GraphError(f"key {key!r} must be an object, got {reprlib.repr(group)}")
    return group


def _entries(document: Record, key: str, table: str) -> list[Any]:
    entries = document.get(key)
    if not isinstance(entries, list):
        raise GraphError(f"key {key!r} must be a list, got {reprlib.repr(entries)}")
    try:
        check_count(table, len(entries))
    except GraphError as error:
        raise GraphError(f"key {key!r}: {error}") from None
    return entries


def _read_id(value: object) -> Record | None:
    """The id has no effect on results, and other writers may spell it differently."""
    try:
        return {"bytes": uuid.UUID(value).bytes} if isinstance(value, str) else None
    except ValueError:
        return None


@functools.cache
def _plain_fields(table: str) -> dict[str, str]:
    """The types of the fields that are numbers, names, text, or lists of numbers."""
    kinds = {slot.name: slot.type for slot in TABLES[table]}
    plain = {*SCALARS, *ENUMS, "string"}
    return {name: kind for name, kind in kinds.items() if kind.strip("[]") in plain}


def _read_plain(table: str, source: Mapping[str, Any], required: tuple[str, ...] = ()) -> Record:
    record = absent_values(table).copy()
    for key, kind in _plain_fields(table).items():
        if key in required or source.get(key) is not None:
            record[key] = _read_key(source, key, kind)
    return record


def _read_key(source: Mapping[str, Any], key: str, kind: str) -> Any:
    if source.get(key) is None:
        raise GraphError(f"key {key!r} is missing")
    try:
        return _read_value(source[key], kind)
    except GraphError as error:
        raise GraphError(f"key {key!r} {error}, got {reprlib.repr(source[key])}") from None


def _read_value(value: Any, kind: str) -> Any:
    if kind in ENUMS:
        return _read_enum(value, ENUMS[kind])
    if kind[0] == "[":
        if not isinstance(value, list):
            raise GraphError("must be a list")
        items = [_read_number(item, kind[1:-1]) for item in value]
        return bytes(items) if kind == "[ubyte]" else tuple(items)
    if kind == "string":
        if not isinstance(value, str):
            raise GraphError("must be a string")
        # An escape can spell half of a surrogate pair, which UTF-8 cannot hold.
        return value.encode(errors="replace").decode()
    if kind == "bool":
        if value not in (True, False):
            raise GraphError("must be true or false")
        return bool(value)
    return _read_number(value, kind)


@functools.cache
def _integers(kind: str) -> range:
    code = SCALARS[kind][0]
    count = 256 ** struct.calcsize(code)
    return range(count) if code.isupper() else range(-count // 2, count // 2)


def _read_number(value: Any, kind: str) -> Any:
    if kind in ("float", "double"):
        if type(value) is not float and not (type(value) is int and value.bit_length() < 1024):
            raise GraphError("must be a number")
        return ctypes.c_float(value).value if kind == "float" else float(value)
    if type(value) is float and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    allowed = _integers(kind)
    if type(value) is not int or value not in allowed:
        raise GraphError(f"takes integers from {allowed.start} to {allowed.stop - 1}")
    return value


@functools.cache
def _spellings(enum: type[Enum]) -> dict[str, Enum]:
    spelling = SPELLINGS[enum]
    return {
        name.lower(): member
        for member in numbered_members(enum).values()
        for name in (member.name, spelling.wire(member), spelling.json(member))
    }


def _read_enum(value: Any, enum: type[Enum]) -> Enum:
    members = numbered_members(enum)
    if isinstance(value, str) and value.lower() in _spellings(enum):
        return _spellings(enum)[value.lower()]
    if enum is NormFwdPhase and type(value) in (int, float) and value in members:
        return members[value]
    raise GraphError(f"must be one of {', '.join(map(SPELLINGS[enum].json, members.values()))}")


def _read_choice(source: Record, key: str, choices: dict[str, str]) -> str:
    name = _read_key(source, key, "string")
    if name.lower() not in choices:
        wanted = ", ".join(choices.values())
        raise GraphError(f"key {key!r} must be one of {wanted}, got {reprlib.repr(name)}")
    return choices[name.lower()]


def _name_of(entry: object) -> str | None:
    name = entry.get("name") if isinstance(entry, dict) else None
    return name if isinstance(name, str) else None


def _read_tensor(position: int, entry: Any) -> Record:
    try:
        record = _read_plain("TensorAttributes", _as_object(entry), _REQUIRED_OF_TENSORS)
        has_type = str(entry.get("value_type")).lower() != "none"
        if has_type or entry.get("value") is not None:
            member = _read_choice(entry, "value_type", _VALUE_TYPES)
            record["value"] = (member, {"value": _read_key(entry, "value", STRUCTS[member][0][1])})
    except GraphError as error:
        name = _name_of(entry)
        raise GraphError(f"tensors[{position}]{f' ({name!r})' if name else ''}: {error}") from None
    return record


@functools.cache
def _required_keys(table: str) -> tuple[str, ...]:
    keys = (field.wire_name for field in OPERATIONS[table].FIELDS if field.presence == "required")
    return tuple(key for key in keys if key not in _OPTIONAL_IN_FILES)


def _read_node(position: int, entry: Any) -> Record:
    try:
        record = _read_plain("Node", _as_object(entry))
        table = _read_choice(entry, "type", _NODE_TYPES)
        keys = _flatten(entry, table)
        record["attributes"] = (table, _read_plain(table, keys, _required_keys(table)))
    except GraphError as error:
        raise GraphError(f"{node_label(position, _name_of(entry))}: {error}") from None
    return record


def _flatten(node: Record, table: str) -> Record:
    """A node's keys, wherever they sit: writers differ on which are nested."""
    known = _plain_fields(table)
    groups = [_read_group(node, group) or {} for group in _GROUPS]
    flat: Record = {}
    for source in (node, *groups):
        for key, value in source.items():
            if key in known and value is not None:
                if key in flat and flat[key] != value:
                    raise GraphError(f"key {key!r} is given twice, with different values")
                flat[key] = value
    return flat


def write_graph(graph: GraphSpec) -> str:
    record = graph_to_record(graph)
    document = _write_plain("Graph", record)
    document[_STAMP] = record[_STAMP]
    if graph.id is not None:
        document["id"] = str(uuid.UUID(bytes=graph.id))
    document["tensors"] = [_write_tensor(tensor) for tensor in record["tensors"]]
    document["nodes"] = [_write_node(node) for node in record["nodes"]]
    text = json.dumps(document)
    check_size(len(text))
    return text


def _write_plain(table: str, record: Record) -> Record:
    present = ((key, kind) for key, kind in _plain_fields(table).items() if record[key] is not None)
    return {key: _write_value(record[key], kind) for key, kind in present}


def _write_value(value: Any, kind: str) -> Any:
    if value is None:
        return None
    if kind in ENUMS:
        if value.value < 0:
            raise GraphError(f"{value.name} has no form in the graph format")
        return SPELLINGS[ENUMS[kind]].json(value)
    if kind == "float":
        rounded = ctypes.c_float(value).value
        return math.copysign(_PAST_FLOAT32, rounded) if math.isinf(rounded) else rounded
    return list(value) if kind[0] == "[" else value


def _write_tensor(record: Record) -> Record:
    document = _write_plain("TensorAttributes", record)
    if record["value"] is not None:
        member, stored = record["value"]
        document["value_type"] = member
        document["value"] = _write_value(stored["value"], STRUCTS[member][0][1])
    return document


def _group(field: Field, layout: JsonLayout) -> str | None:
    if field.role == "setting":
        return layout.settings_key
    return f"{field.role}s" if layout.nested_ports else None


def _write_node(record: Record) -> Record:
    table, attributes = record["attributes"]
    layout = OPERATIONS[table].JSON
    document = {**_write_plain("Node", record), "type": table}
    for field in OPERATIONS[table].FIELDS:
        key, held = field.wire_name, attributes[field.wire_name]
        if layout.integer_enums and isinstance(held, Enum):
            value = held.value
        elif held is NormFwdPhase.NOT_SET:
            value = None
        else:
            value = _write_value(held, _plain_fields(table)[key])
        group = _group(field, layout)
        target = document if group is None else document.setdefault(group, {})
        if value is not None or layout.writes_null:
            target[key] = value
    return document


def json_to_wire(text: bytes) -> bytes:
    """What the C entry point that reads JSON calls."""
    return wire.write_graph(read_graph(text))


def wire_to_json(data: bytes) -> bytes:
    """What the C entry point that writes JSON calls."""
    return write_graph(wire.read_graph(data)).encode()
