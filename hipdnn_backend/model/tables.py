"""The whole FlatBuffers schema as data. Operations' tables follow from their declarations."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from hipdnn_backend.model.enums import SPELLINGS
from hipdnn_backend.model.operation import OPERATIONS, Field

NAMESPACE = "hipdnn_flatbuffers_sdk.data_objects"


@dataclass(frozen=True)
class Slot:
    """A table's field. A union takes two slots: its tag, then its value."""

    name: str
    type: str
    """A FlatBuffers scalar, "string", a key of the dicts below, or "[element]"."""
    default: Any = 0
    """For a scalar or enum, its number when absent; None makes it optional."""
    required: bool = False
    force_align: int = 0


ENUMS: dict[str, type[Enum]] = {spelling.wire_name: enum for enum, spelling in SPELLINGS.items()}

STRUCTS: dict[str, tuple[tuple[str, str], ...]] = {
    "Float32Value": (("value", "float"),),
    "Float16Value": (("value", "float"),),
    "BFloat16Value": (("value", "float"),),
    "Float8Value": (("value", "ubyte"),),
    "Int32Value": (("value", "int"),),
    "Float64Value": (("value", "double"),),
    "Int64Value": (("value", "long"),),
    "BoolValue": (("value", "bool"),),
    "EngineApiVersion": (("major", "uint"), ("minor", "uint"), ("patch", "uint")),
    "Uuid": (("bytes", "[ubyte:16]"),),
}

UNIONS: dict[str, tuple[str, ...]] = {
    "NodeAttributes": tuple(sorted(OPERATIONS, key=lambda table: OPERATIONS[table].TAG)),
    "TensorValue": tuple(name for name in STRUCTS if name.endswith("Value")),
    "KnobValue": ("IntValue", "FloatValue", "StringValue"),
    "KnobConstraint": ("IntConstraint", "FloatConstraint", "StringConstraint"),
}
"""Members in tag order, from 1."""


def _slot(field: Field) -> Slot:
    if field.element in SPELLINGS:
        return Slot(field.wire_name, SPELLINGS[field.element].wire_name)
    is_optional_scalar = field.presence == "optional" and field.default is None
    return Slot(field.wire_name, field.wire_type, None if is_optional_scalar else 0)


TABLES: dict[str, tuple[Slot, ...]] = {
    "Graph": (
        Slot("name", "string"),
        Slot("compute_data_type", "DataType"),
        Slot("intermediate_data_type", "DataType"),
        Slot("io_data_type", "DataType"),
        Slot("tensors", "[TensorAttributes]"),
        Slot("nodes", "[Node]"),
        Slot("preferred_engine_id", "long", None),
        Slot("is_override_shape_enabled", "bool"),
        Slot("min_required_engine_api_version", "EngineApiVersion"),
        Slot("id", "Uuid"),
    ),
    "Node": (
        Slot("name", "string"),
        Slot("compute_data_type", "DataType"),
        Slot("attributes", "NodeAttributes"),
    ),
    "TensorAttributes": (
        Slot("uid", "long"),
        Slot("name", "string"),
        Slot("data_type", "DataType"),
        Slot("strides", "[long]"),
        Slot("dims", "[long]"),
        Slot("virtual", "bool"),
        Slot("value", "TensorValue"),
        Slot("is_runtime_pass_by_value", "bool"),
        Slot("ragged_offset_tensor_uid", "long", None),
        Slot("alignment", "long", 16),
        Slot("ragged_offset_multiplier", "long", 1),
    ),
    **{table: tuple(map(_slot, cls.FIELDS)) for table, cls in OPERATIONS.items()},
    "IntValue": (Slot("value", "long"),),
    "FloatValue": (Slot("value", "double"),),
    "StringValue": (Slot("value", "string"),),
    "IntConstraint": (
        Slot("min_value", "long"),
        Slot("max_value", "long"),
        Slot("step", "long", 1),
        Slot("valid_values", "[long]"),
    ),
    "FloatConstraint": (Slot("min_value", "double"), Slot("max_value", "double")),
    "StringConstraint": (Slot("max_length", "int"), Slot("valid_values", "[string]")),
    "Knob": (
        Slot("knob_id", "string"),
        Slot("description", "string"),
        Slot("default_value", "KnobValue", required=True),
        Slot("constraint", "KnobConstraint"),
        Slot("deprecated", "bool"),
    ),
    "KnobSetting": (Slot("knob_id", "string"), Slot("value", "KnobValue")),
    "EngineConfig": (Slot("engine_id", "long"), Slot("knobs", "[KnobSetting]")),
    "EngineDetails": (
        Slot("engine_id", "long"),
        Slot("knobs", "[Knob]"),
        Slot("behavior_notes", "[int]"),
        Slot("name", "string"),
    ),
    "SerializedExecutionPlan": (
        Slot("version", "uint"),
        Slot("engine_id", "long"),
        Slot("workspace_size", "long"),
        Slot("tensor_uids", "[long]"),
        Slot("plugin_payload", "[ubyte]"),
        Slot("is_override_shape_enabled", "bool"),
        Slot("tensor_alignments", "[long]"),
    ),
    "SerializedGraphAndPlan": (
        Slot("graph_blob", "[ubyte]", force_align=8),
        Slot("plan_blob", "[ubyte]", force_align=8),
    ),
    "DeviceProperties": (
        Slot("device_id", "int", -1),
        Slot("multi_processor_count", "int"),
        Slot("total_global_mem", "ulong"),
        Slot("architecture_name", "string"),
    ),
}

ROOTS: dict[str, str | None] = {
    "Graph": None,
    "EngineConfig": None,
    "EngineDetails": None,
    "SerializedExecutionPlan": None,
    "SerializedGraphAndPlan": "HDGP",
    "DeviceProperties": "HDDP",
}
"""The tables that start a buffer, with their file identifiers."""
