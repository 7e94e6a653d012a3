"""GraphReader.h: a typed getter for every field, over the primitives of FlatReader.h."""

from collections.abc import Iterator

from csrc.generate.layout import (
    NOTICE,
    SCALARS,
    braces,
    element_of,
    numbered_slots,
    scalar_of,
    wire_members,
)
from hipdnn_backend.model.tables import ENUMS, ROOTS, STRUCTS, TABLES, UNIONS, Slot

_ABOUT = f"""/* Reads the buffers that the backend hands to a plugin. {NOTICE}
 *
 * For a table T and its field f:
 *   pyhipdnn_T_root(bytes)          the table that starts a buffer
 *   pyhipdnn_T_f(table)             a scalar or its default, a string, or a vector's elements
 *   pyhipdnn_T_has_f(table)         whether an optional scalar is set
 *   pyhipdnn_T_f_count(table)       a vector's length
 *   pyhipdnn_T_f_at(table, index)   one of a vector's tables or strings
 *   pyhipdnn_T_f_type(table)        which member a union holds
 *   pyhipdnn_T_f_as_M(table)        that member if it is an M, else NULL
 * A NULL table reads as one with nothing set. Enums have the wire's numbers, not the C API's. */
#pragma once

#include <hipdnn_plugin_sdk/FlatReader.h>
"""


def _getters(number: int, slot: Slot) -> Iterator[tuple[str, str, str]]:
    """The result type, the name and the body of each of a field's getters."""
    name = slot.name
    place = f"table, {number}"
    element = element_of(slot.type)
    if scalar := scalar_of(slot.type):
        c_type = SCALARS[scalar][0]
        yield c_type, name, f"PYHIPDNN_FLAT_SCALAR({c_type}, {place}, {slot.default or 0})"
        if slot.default is None:
            yield "bool", f"has_{name}", f"pyhipdnn_flat_field({place}) != NULL"
    elif slot.type in STRUCTS:
        yield "const void *", name, f"pyhipdnn_flat_field({place})"
    elif slot.type in UNIONS:
        tag = f"PYHIPDNN_FLAT_SCALAR(uint8_t, table, {number - 1}, 0)"
        yield "uint8_t", f"{name}_type", tag
        for member_tag, member in enumerate(UNIONS[slot.type], 1):
            is_table = member in TABLES
            result = (
                f"pyhipdnn_{member}_t"
                if is_table
                else f"const {SCALARS[STRUCTS[member][0][1]][0]} *"
            )
            body = f"({tag} == {member_tag} ? pyhipdnn_flat_target({place}) : NULL)"
            yield result, f"{name}_as_{member}", f"({result}){body}"
    elif element is None:
        yield "const char *", name, f"pyhipdnn_flat_string(pyhipdnn_flat_target({place}))"
    else:
        yield "uint32_t", f"{name}_count", f"pyhipdnn_flat_count({place})"
        item = f"pyhipdnn_flat_item({place}, index)"
        if element in SCALARS:
            result = f"const {SCALARS[element][0]} *"
            yield result, name, f"({result})pyhipdnn_flat_elements({place})"
        elif element in TABLES:
            yield f"pyhipdnn_{element}_t", f"{name}_at", f"(pyhipdnn_{element}_t){item}"
        else:
            yield "const char *", f"{name}_at", f"pyhipdnn_flat_string({item})"


def _function(result: str, name: str, parameters: str, body: str) -> str:
    head = f"static inline {result}{'' if result.endswith('*') else ' '}{name}({parameters})"
    return f"{head}\n{{\n    return {body};\n}}\n"


def header() -> str:
    lines = [_ABOUT]
    numberings = {name: [member for member, _ in wire_members(name)] for name in ENUMS}
    numberings |= {name: ["NONE", *members] for name, members in UNIONS.items()}
    for name, members in numberings.items():
        rows = [f"pyhipdnn_{name}_{member} = {number}" for number, member in enumerate(members)]
        lines.append(f"enum {braces(rows)};\n")
    lines += [f"typedef const struct pyhipdnn_{table} *pyhipdnn_{table}_t;\n" for table in TABLES]
    for table in TABLES:
        prefix = f"pyhipdnn_{table}"
        if table in ROOTS:
            root = f"({prefix}_t)pyhipdnn_flat_follow((const uint8_t *)bytes)"
            lines.append(_function(f"{prefix}_t", f"{prefix}_root", "const void *bytes", root))
        for number, slot in numbered_slots(table):
            for result, name, body in _getters(number, slot):
                parameters = f"{prefix}_t table" + (", uint32_t index" * name.endswith("_at"))
                lines.append(_function(result, f"{prefix}_{name}", parameters, body))
    return "\n".join(lines)
