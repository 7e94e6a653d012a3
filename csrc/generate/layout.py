"""Facts about the schema that every generator needs."""

import re
from collections.abc import Iterator
from enum import Enum

from hipdnn_backend.model import SPELLINGS
from hipdnn_backend.model.tables import ENUMS, STRUCTS, TABLES, UNIONS, Slot

NOTICE = "Generated from the declarations in hipdnn_backend.model. Do not edit."

SCALARS = {
    "bool": ("bool", 1),
    "byte": ("int8_t", 1),
    "ubyte": ("uint8_t", 1),
    "int": ("int32_t", 4),
    "uint": ("uint32_t", 4),
    "long": ("int64_t", 8),
    "ulong": ("uint64_t", 8),
    "float": ("float", 4),
    "double": ("double", 8),
}
"""The C type and the size of each FlatBuffers scalar."""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def scalar_of(type_name: str) -> str | None:
    """The scalar that a type is stored as, if it is one."""
    return "byte" if type_name in ENUMS else type_name if type_name in SCALARS else None


def element_of(type_name: str) -> str | None:
    return type_name[1:-1] if type_name.startswith("[") else None


def struct_size(name: str) -> int:
    size = 0
    for _, type_name in STRUCTS[name]:
        scalar, _, count = type_name.strip("[]").partition(":")
        size += SCALARS[scalar][1] * int(count or 1)
    return size


def numbered_slots(table: str) -> Iterator[tuple[int, Slot]]:
    """Each field with its vtable slot. A union's tag takes the slot before it."""
    number = 0
    for slot in TABLES[table]:
        number += slot.type in UNIONS
        yield number, slot
        number += 1


def wire_members(enum_name: str) -> list[tuple[str, Enum]]:
    """The members that the wire can hold, by their wire names, in the order of their numbers."""
    enum = ENUMS[enum_name]
    members = sorted((member for member in enum if member.value >= 0), key=lambda each: each.value)
    assert [member.value for member in members] == list(range(len(members)))
    return [(SPELLINGS[enum].wire(member), member) for member in members]


def braces(rows: list[str]) -> str:
    """A C initializer or enumerator list, one row a line."""
    return "{\n" + "".join(f"    {row},\n" for row in rows) + "}"
