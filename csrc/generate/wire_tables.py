"""The tables that drive the C FlatBuffers reader and writer."""

from csrc.generate.layout import (
    NOTICE,
    SCALARS,
    braces,
    element_of,
    numbered_slots,
    scalar_of,
    snake_case,
    struct_size,
)
from hipdnn_backend.model.tables import ENUMS, ROOTS, STRUCTS, TABLES, UNIONS, Slot

_LIMITS = {("Graph", "nodes"): "PYHIPDNN_MAX_GRAPH_NODES"}


def header() -> str:
    lines = [f"/* {NOTICE} */", "#pragma once", '#include "backend/wire.h"']
    for table, slots in TABLES.items():
        name = snake_case(table)
        indices = [*(f"{name}_{slot.name}" for slot in slots), f"{name}_field_count"]
        lines.append(f"extern const struct wire_table {name}_table;")
        lines.append(f"enum {braces([index.upper() for index in indices])};")
    for members in UNIONS.values():
        tags = [f"TAG_{snake_case(name).upper()} = {tag}" for tag, name in enumerate(members, 1)]
        lines.append(f"enum {braces(tags)};")
    lines += [f"extern const struct enumeration {snake_case(name)}_enumeration;" for name in ENUMS]
    return "\n".join(lines) + "\n"


def _kind(slot: Slot) -> str:
    element = element_of(slot.type)
    if scalar := scalar_of(slot.type):
        c_type, size = SCALARS[scalar]
        kind = "WIRE_SIGNED" if c_type.startswith("int") else "WIRE_UNSIGNED"
        default = ".is_optional = true" if slot.default is None else f".fallback = {slot.default:d}"
        return f"{kind}, .size = {size}, {default}"
    if slot.type in STRUCTS:
        return f"WIRE_STRUCT, .size = {struct_size(slot.type)}"
    if slot.type in UNIONS:
        count = len(UNIONS[slot.type])
        return f"WIRE_UNION, .members = {snake_case(slot.type)}_members, .member_count = {count}"
    if element in TABLES:
        return f"WIRE_TABLES, .table = &{snake_case(element)}_table"
    if element in SCALARS:
        return f"WIRE_VECTOR, .size = {SCALARS[element][1]}"
    return {"string": "WIRE_STRING", "[string]": "WIRE_STRINGS"}[slot.type]


def _table(table: str) -> str:
    name = snake_case(table)
    rows = [
        f'{{"{slot.name}", {_kind(slot)}, .slot = {number}, '
        f".limit = {_LIMITS.get((table, slot.name), 0)}}}"
        for number, slot in numbered_slots(table)
    ]
    last_slot = max(number for number, _ in numbered_slots(table))
    identifier = f'"{ROOTS[table]}"' if ROOTS.get(table) else "NULL"
    return (
        f'_Static_assert({last_slot} < WIRE_MAX_SLOTS, "{table} has too many fields");\n'
        f"static const struct wire_field {name}_fields[] = {braces(rows)};\n"
        f"const struct wire_table {name}_table = "
        f'{{"{table}", {identifier}, {name}_fields, {len(rows)}}};'
    )


def source() -> str:
    lines = [f"/* {NOTICE} */", '#include "schema.h"']
    for union, members in UNIONS.items():
        rows = [
            f"{{.table = &{snake_case(name)}_table}}"
            if name in TABLES
            else f"{{.size = {struct_size(name)}}}"
            for name in members
        ]
        lines.append(
            f"static const struct wire_member {snake_case(union)}_members[] = {braces(rows)};"
        )
    return "\n".join([*lines, *map(_table, TABLES)]) + "\n"
