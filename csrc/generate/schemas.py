"""The .fbs files, for plugin authors who use flatc."""

from collections.abc import Iterable

from csrc.generate.layout import NOTICE, snake_case, wire_members
from hipdnn_backend.model.tables import ENUMS, NAMESPACE, ROOTS, STRUCTS, TABLES, UNIONS, Slot

_TYPES_FILE = "data_objects.fbs"


def _block(head: str, rows: Iterable[str]) -> str:
    return head + " {\n" + "".join(f"    {row}\n" for row in rows) + "}\n"


def _field(slot: Slot) -> str:
    text = f"{slot.name}: {slot.type}"
    if slot.default != 0:
        text += f" = {'null' if slot.default is None else slot.default}"
    if slot.required:
        text += " (required)"
    if slot.force_align:
        text += f" (force_align: {slot.force_align})"
    return text + ";"


def _types() -> list[str]:
    blocks = []
    for name in ENUMS:
        rows = [f"{member_name} = {member.value}," for member_name, member in wire_members(name)]
        blocks.append(_block(f"enum {name} : byte", rows))
    for name, members in STRUCTS.items():
        blocks.append(_block(f"struct {name}", (f"{field}: {kind};" for field, kind in members)))
    for name, choices in UNIONS.items():
        blocks.append(_block(f"union {name}", (f"{choice}," for choice in choices)))
    blocks += [_block(f"table {name}", map(_field, slots)) for name, slots in TABLES.items()]
    return blocks


def files() -> dict[str, str]:
    """One file with every type, and one for each root, since a schema has only one root."""
    notice = f"// {NOTICE}\n"
    namespace = f"namespace {NAMESPACE};\n"
    texts = {_TYPES_FILE: "\n".join([notice, namespace, *_types()])}
    for root, identifier in ROOTS.items():
        lines = [notice, f'include "{_TYPES_FILE}";\n', namespace, f"root_type {root};\n"]
        if identifier:
            lines.append(f'file_identifier "{identifier}";\n')
        texts[f"{snake_case(root)}.fbs"] = "\n".join(lines)
    return texts
