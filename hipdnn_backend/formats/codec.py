"""FlatBuffers tables to and from dicts, driven by the schema in `model/tables.py`.

In a dict, an enum is its member, a vector a tuple (`bytes` for `[ubyte]`), a struct or table a
dict, and a union a `(member name, dict)` pair. Absent strings and vectors read as empty; absent
structs, tables, unions and optional scalars as None.
"""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

from hipdnn_backend.model.errors import GraphError
from hipdnn_backend.model.graph import MAX_NODES
from hipdnn_backend.model.tables import ENUMS, ROOTS, STRUCTS, TABLES, UNIONS, Slot

Record = dict[str, Any]

# By schema type: the `struct` format, and the name in the Builder's methods.
SCALARS = {
    "bool": ("?", "Bool"),
    "byte": ("b", "Int8"),
    "ubyte": ("B", "Uint8"),
    "int": ("i", "Int32"),
    "uint": ("I", "Uint32"),
    "long": ("q", "Int64"),
    "ulong": ("Q", "Uint64"),
    "float": ("f", "Float32"),
    "double": ("d", "Float64"),
}
MAX_TENSORS = 10 * MAX_NODES

_UNSIGNED = struct.Struct("<I").unpack_from
_SIGNED = struct.Struct("<i").unpack_from
_SHORT = struct.Struct("<H").unpack_from

# Offsets may share their targets, so a small buffer could spell an enormous value. Reading stops
# at this many times the buffer's size.
_MAX_EXPANSION = 16

_Read = Callable[["_Reader", int], Any]


@functools.cache
def _layout(name: str) -> struct.Struct:
    codes = ("16s" if kind == "[ubyte:16]" else SCALARS[kind][0] for _, kind in STRUCTS[name])
    return struct.Struct("<" + "".join(codes))


@functools.cache
def numbered_members(enum: type[Enum]) -> dict[int, Enum]:
    """The members that the format has, by number."""
    return {member.value: member for member in enum if member.value >= 0}


@functools.cache
def absent_values(table: str) -> Record:
    """What each of a table's fields reads as when it is absent."""
    values: Record = {}
    for slot in TABLES[table]:
        if slot.type in ENUMS:
            values[slot.name] = ENUMS[slot.type](slot.default)
        elif slot.type in SCALARS and slot.default is not None:
            kind = {"bool": bool, "float": float, "double": float}.get(slot.type, int)
            values[slot.name] = kind(slot.default)
        else:
            empty = () if slot.type[0] == "[" else None
            values[slot.name] = {"string": "", "[ubyte]": b""}.get(slot.type, empty)
    return values


@functools.cache
def _numbered_slots(table: str) -> list[tuple[int, Slot]]:
    """Each field with its vtable index; a union's tag is at the index before."""
    numbered = []
    index = -1
    for slot in TABLES[table]:
        index += 2 if slot.type in UNIONS else 1
        numbered.append((index, slot))
    return numbered


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._budget = _MAX_EXPANSION * len(data)
        self._layouts: dict[tuple[str, int], list[tuple[Slot, int, int, _Read]]] = {}

    def follow(self, position: int) -> int:
        return position + int(_UNSIGNED(self.data, position)[0])

    def vector(self, position: int, item_size: int) -> tuple[int, int]:
        """The start and length of the vector that `position` points at."""
        start = position + _UNSIGNED(self.data, position)[0] + 4
        (length,) = _UNSIGNED(self.data, start - 4)
        if start + length * item_size > len(self.data):
            raise GraphError(f"a vector of {length} runs past the end")
        self._spend(length * item_size)
        return start, length

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise GraphError(f"shared offsets expand it more than {_MAX_EXPANSION} times")

    def table(self, table: str, position: int) -> Record:
        self._spend(32)
        key = (table, position - _SIGNED(self.data, position)[0])
        fields = self._layouts.get(key)
        if fields is None:
            fields = self._layouts[key] = self._present_fields(*key)
        record = absent_values(table).copy()
        for slot, offset, tag_offset, read in fields:
            try:
                if tag_offset:
                    record[slot.name] = self._union(slot, position + tag_offset, position + offset)
                else:
                    record[slot.name] = read(self, position + offset)
            except GraphError as error:
                raise GraphError(f"{slot.name}: {error}") from None
        return record

    def _present_fields(self, table: str, vtable: int) -> list[tuple[Slot, int, int, _Read]]:
        if vtable < 0:
            raise GraphError(f"the vtable of a {table} lies before the start")
        (size,) = _SHORT(self.data, vtable)
        if size < 4 or size % 2 or vtable + size > len(self.data):
            raise GraphError(f"the vtable of a {table} has size {size}")
        slots = _numbered_slots(table)
        count = min(size // 2 - 2, slots[-1][0] + 1)
        offsets = struct.unpack_from(f"<{count}H", self.data, vtable + 4)
        fields = []
        for index, slot in slots:
            is_present = index < count and offsets[index]
            tag_offset = offsets[index - 1] if is_present and slot.type in UNIONS else 0
            if is_present and (tag_offset or slot.type not in UNIONS):
                fields.append((slot, offsets[index], tag_offset, _reading(slot.type)))
            elif slot.required:
                raise GraphError(f"a {table} lacks its {slot.name}")
        return fields

    def _union(self, slot: Slot, tag_position: int, position: int) -> tuple[str, Record] | None:
        tag, members = self.data[tag_position], UNIONS[slot.type]
        if tag > len(members):
            raise GraphError(f"{tag} is no {slot.type} type")
        if not tag:
            return None
        member = members[tag - 1]
        target = self.follow(position) if member in STRUCTS else position
        return member, _reading(member)(self, target)


@functools.cache
def _reading(kind: str) -> _Read:
    """The function that reads a field of this type, given the field's position."""
    if kind in SCALARS:
        unpack = struct.Struct("<" + SCALARS[kind][0]).unpack_from
        return lambda reader, position: unpack(reader.data, position)[0]
    if kind in ENUMS:
        return functools.partial(_read_enum, kind, numbered_members(ENUMS[kind]))
    if kind in STRUCTS:
        return functools.partial(_read_struct, kind)
    if kind == "string":
        return lambda reader, position: _read_bytes(reader, position).decode(errors="replace")
    if kind == "[ubyte]":
        return _read_bytes
    if kind[1:-1] in SCALARS:
        code = SCALARS[kind[1:-1]][0]
        return functools.partial(_read_numbers, code, struct.calcsize(code))
    if kind[0] == "[":
        return functools.partial(_read_items, kind[1:-1])
    return lambda reader, position: reader.table(kind, reader.follow(position))


def _read_enum(kind: str, members: dict[int, Enum], reader: _Reader, position: int) -> Enum:
    number = reader.data[position]
    if number not in members:
        raise GraphError(f"{number} is no {kind}")
    return members[number]


def _read_struct(kind: str, reader: _Reader, position: int) -> Record:
    values = _layout(kind).unpack_from(reader.data, position)
    return {name: value for (name, _), value in zip(STRUCTS[kind], values, strict=True)}


def _read_bytes(reader: _Reader, position: int) -> bytes:
    start, length = reader.vector(position, 1)
    return reader.data[start : start + length]


def _read_numbers(code: str, size: int, reader: _Reader, position: int) -> tuple[Any, ...]:
    start, length = reader.vector(position, size)
    return struct.unpack_from(f"<{length}{code}", reader.data, start)


def check_count(kind: str, count: int) -> None:
    """Refuse a list of tables that is past the stated limit, before any of it is read."""
    limit = MAX_NODES if kind == "Node" else MAX_TENSORS
    if count > limit:
        raise GraphError(f"{count} entries are past the limit of {limit}")


def _read_items(kind: str, reader: _Reader, position: int) -> tuple[Any, ...]:
    start, length = reader.vector(position, 4)
    check_count(kind, length)
    read = _reading(kind)
    items: list[Any] = []
    try:
        for item_position in range(start, start + 4 * length, 4):
            items.append(read(reader, item_position))
    except GraphError as error:
        raise GraphError(f"entry {len(items)}: {error}") from None
    return tuple(items)


def has_identifier(table: str, data: bytes) -> bool:
    """Whether `data` carries the file identifier of this root table."""
    identifier = ROOTS.get(table)
    return identifier is not None and data[4:8] == identifier.encode()


def decode(table: str, data: bytes) -> Record:
    """Read a buffer whose root is `table`. Raises GraphError for malformed bytes."""
    reader = _Reader(bytes(data))
    try:
        if ROOTS.get(table) and not has_identifier(table, reader.data):
            raise GraphError(f"the identifier {ROOTS[table]!r} is missing")
        return reader.table(table, reader.follow(0))
    except GraphError as error:
        fault = str(error)
    except (struct.error, IndexError):
        fault = "an offset points past the end; the data may be truncated"
    raise GraphError(f"{len(data)} bytes are no valid binary {table}: {fault}")


def encode(table: str, record: Mapping[str, Any]) -> bytes:
    """Write a buffer whose root is `table`. Fields that are missing or None are left out."""
    # It imports NumPy, which a process that only reads does not need.
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    identifier = ROOTS.get(table)
    builder.Finish(_write_table(builder, table, record), identifier and identifier.encode())
    return bytes(builder.Output())


def _write_table(builder: Any, table: str, record: Mapping[str, Any]) -> int:
    slots = _numbered_slots(table)
    present = [(index, slot) for index, slot in slots if record.get(slot.name) is not None]
    # The format wants a table's children written before the table is begun.
    children: dict[int, int] = {}
    try:
        for index, slot in present:
            if slot.type in UNIONS:
                children[index] = _write_object(builder, *record[slot.name])
            elif not (slot.type in SCALARS or slot.type in ENUMS or slot.type in STRUCTS):
                value = record[slot.name]
                children[index] = _write_object(builder, slot.type, value, slot.force_align)
        builder.StartObject(slots[-1][0] + 1)
        for index, slot in present:
            _write_slot(builder, index, slot, record[slot.name], children.get(index))
    except (struct.error, TypeError, OverflowError, UnicodeError) as error:
        raise GraphError(f"{table}.{slot.name} is no {slot.type}: {error}") from None
    return int(builder.EndObject())


def _write_slot(builder: Any, index: int, slot: Slot, value: Any, child: int | None) -> None:
    if slot.type in UNIONS:
        builder.PrependUint8Slot(index - 1, UNIONS[slot.type].index(value[0]) + 1, 0)
    if child is not None:
        builder.PrependUOffsetTRelativeSlot(index, child, 0)
    elif slot.type in STRUCTS:
        builder.PrependStructSlot(index, _write_object(builder, slot.type, value), 0)
    elif slot.type in ENUMS:
        if value.value < 0:
            raise GraphError(f"{slot.name} {value.name} has no form in the graph format")
        builder.PrependInt8Slot(index, value.value, slot.default)
    else:
        getattr(builder, f"Prepend{SCALARS[slot.type][1]}Slot")(index, value, slot.default)


def _write_object(builder: Any, kind: str, value: Any, alignment: int = 0) -> int:
    if kind == "string":
        return int(builder.CreateString(value))
    if kind in STRUCTS:
        packed = _layout(kind).pack(*(value[name] for name, _ in STRUCTS[kind]))
        first = STRUCTS[kind][0][1]
        builder.Prep(struct.calcsize(SCALARS[first][0]) if first in SCALARS else 1, len(packed))
        return _place(builder, packed)
    if kind in TABLES:
        return _write_table(builder, kind, value)
    return _write_vector(builder, kind[1:-1], value, alignment)


def _write_vector(builder: Any, kind: str, items: Sequence[Any], alignment: int) -> int:
    if kind in SCALARS:
        code = SCALARS[kind][0]
        size = struct.calcsize(code)
        packed = bytes(items) if kind == "ubyte" else struct.pack(f"<{len(items)}{code}", *items)
        builder.StartVector(size, len(items), alignment or size)
        _place(builder, packed)
    else:
        offsets = [_write_object(builder, kind, item) for item in items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())


def _place(builder: Any, packed: bytes) -> int:
    """Prepend bytes for which room has been prepared, as the Builder's own bulk calls do."""
    builder.head -= len(packed)
    builder.Bytes[builder.head : builder.head + len(packed)] = packed
    return int(builder.Offset())
