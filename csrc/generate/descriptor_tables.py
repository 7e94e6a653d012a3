"""Every operation's attribute rows and rules, the enums' numberings, and enumerators' names."""

from collections.abc import Iterator
from pathlib import Path

from csrc.generate.headers import BACKEND_HEADERS, PLUGIN_HEADERS, enumerators
from csrc.generate.layout import NOTICE, braces, snake_case, wire_members
from hipdnn_backend.model import (
    OPERATIONS,
    SPELLINGS,
    TYPES,
    DataType,
    Field,
    Operation,
    TensorSpec,
    rules,
)
from hipdnn_backend.model.tables import ENUMS, UNIONS


def _shape(field: Field) -> str:
    if field.is_list:
        return "TENSORS" if field.element is TensorSpec else "VECTOR"
    if field.element in (str, bytes):
        return "STRING" if field.element is str else "BYTES"
    # An enum's default may be one that C cannot name.
    spelling = SPELLINGS.get(field.element)
    lacks_default = field.presence == "defaulted" and spelling and not spelling.c(field.default)
    return "OPTIONAL" if field.presence == "optional" or lacks_default else "ONE"


def _row(field: Field, position: int) -> str:
    kind = field.attribute_type
    if field.element is TensorSpec:
        kind += ", .refers_to = HIPDNN_BACKEND_TENSOR_DESCRIPTOR"
    elif spelling := SPELLINGS.get(field.element):
        kind += f", .enumeration = &{snake_case(spelling.wire_name)}_enumeration"
    flags = "SET_GET | REQUIRED" if field.presence == "required" else "SET_GET"
    return (
        f"{{{field.attribute}, {kind}, .shape = SHAPE_{_shape(field)}, .flags = {flags}, "
        f".index = OPERATION_RECORD + {position}}}"
    )


def _rule_members(rule: rules.Rule, rows: dict[str, int]) -> Iterator[str]:
    """The members of a `struct rule`; Together becomes one for each pair."""
    match rule:
        case rules.Together(fields=(first, *others)):
            for other in others:
                yield f"RULE_TOGETHER, .row = {rows[first]}, .other = {rows[other]}"
        case rules.Presence():
            yield f"RULE_{'PRESENT' if rule.wanted else 'ABSENT'}, .row = {rows[rule.field]}"
        case rules.InRange(high=high):
            bound = (
                f".high = {high}"
                if isinstance(high, int)
                else f".high = {rule.low - 1}, .other = {rows[high]}"
            )
            yield f"RULE_RANGE, .row = {rows[rule.field]}, .low = {rule.low}, {bound}"
        case rules.HasType():
            yield f"RULE_DATA_TYPE, .row = {rows[rule.field]}, .low = {rule.data_type.value}"
        case _:
            raise NotImplementedError(f"the C backend has no form for {rule}")


def _rules(operation: type[Operation]) -> Iterator[str]:
    rows = {field.name: position for position, field in enumerate(operation.FIELDS)}
    for rule in operation.RULES:
        condition = ""
        if when := getattr(rule, "when", None):
            field, member = when
            condition = (
                f', .case_name = "with {field} {member.name}", .when_row = {rows[field]}, '
                f".when_value = {member.value}"
            )
        for members in _rule_members(rule, rows):
            yield f"{{{members}{condition}}}"


def _operation(operation: type[Operation]) -> str:
    name = snake_case(operation.TABLE)
    rows = [
        *(_row(field, position) for position, field in enumerate(operation.FIELDS)),
        f"{{{operation.COMPUTE_ATTRIBUTE}, HIPDNN_TYPE_DATA_TYPE, SHAPE_ONE, SET_GET | REQUIRED, "
        "OPERATION_COMPUTE_TYPE, .enumeration = &data_type_enumeration}",
        "{ROW(OPERATION_NAME_EXT, CHAR, STRING, SET_GET, OPERATION_NAME)}",
        "{ROW(OPERATION_TYPE_EXT, OPERATION_TYPE_EXT, ONE, GET, OPERATION_TYPE), "
        f".fallback = {operation.OPERATION_TYPE}}}",
    ]
    checks = list(_rules(operation))
    listed = f"(const struct rule[]){braces(checks)}" if checks else "NULL"
    return (
        f"static const struct attribute {name}_rows[] = {braces(rows)};\n"
        f"static const struct operation_type {name}_type = "
        f"{{{operation.TAG}, {listed}, {len(checks)}}};"
    )


def _kind(operation: type[Operation]) -> str:
    name = snake_case(operation.TABLE)
    return (
        f'{{{operation.DESCRIPTOR_TYPE}, "{operation.__name__} operation", ROWS({name}_rows), '
        f".value_count = OPERATION_RECORD + {len(operation.FIELDS)}, "
        f".finalize = operation_finalize, .operation = &{name}_type}}"
    )


def _enumeration(name: str) -> str:
    spelling = SPELLINGS[ENUMS[name]]
    members = [member for _, member in wire_members(name)]
    numbers = braces([spelling.c(member) or "-1" for member in members])
    names = braces([f'"{member.name}"' for member in members])
    return (
        f'const struct enumeration {snake_case(name)}_enumeration = {{"{spelling.c_type}", '
        f"(const int[]){numbers}, (const char *const[]){names}, {len(members)}}};"
    )


def _constant_tags() -> str:
    infos = [TYPES.get(DataType(member.value)) for _, member in wire_members("DataType")]
    structs = [info and info.value_struct for info in infos]
    tags = [f"TAG_{snake_case(struct).upper()}" if struct else "0" for struct in structs]
    return f"const uint8_t constant_tags[] = {braces(tags)};"


def _namer(function: str, c_type: str, header: Path, prefix: str, unknown: str) -> str:
    cases = "".join(f'    case {name}: return "{name}";\n' for name in enumerators(header, prefix))
    return (
        f"const char *{function}({c_type} number)\n{{\n    switch (number) {{\n{cases}    }}\n"
        f'    return "{unknown}";\n}}'
    )


def source() -> str:
    operations = [OPERATIONS[table] for table in UNIONS["NodeAttributes"]]
    assert [operation.TAG for operation in operations] == list(range(1, len(operations) + 1))
    lines = [
        f"/* {NOTICE} */",
        '#include "backend/plugin_set.h"',
        *map(_enumeration, ENUMS),
        _constant_tags(),
        *map(_operation, operations),
        f"const struct kind operation_kinds[] = {braces(list(map(_kind, operations)))};",
        "const size_t operation_kind_count = COUNT_OF(operation_kinds);",
        _namer(
            "hipdnnGetErrorString",
            "hipdnnStatus_t",
            BACKEND_HEADERS / "HipdnnStatus.h",
            "HIPDNN_STATUS_",
            "HIPDNN_STATUS_UNKNOWN",
        ),
        _namer(
            "attribute_name",
            "hipdnnBackendAttributeName_t",
            BACKEND_HEADERS / "HipdnnBackendAttributeName.h",
            "HIPDNN_ATTR_",
            "an unknown attribute",
        ),
        _namer(
            "attribute_type_name",
            "hipdnnBackendAttributeType_t",
            BACKEND_HEADERS / "HipdnnBackendAttributeType.h",
            "HIPDNN_TYPE_",
            "an unknown type",
        ),
        _namer(
            "plugin_status_name",
            "plugin_status",
            PLUGIN_HEADERS / "PluginApiDataTypes.h",
            "HIPDNN_PLUGIN_STATUS_",
            "an unknown status",
        ),
    ]
    return "\n".join(lines) + "\n"
