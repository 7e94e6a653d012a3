"""Everything that a Python provider of hipDNN engines needs. See docs/providers.md."""

from hipdnn_backend.devices import Device, Target, compile_source
from hipdnn_plugin_sdk.engine import (
    BehaviorNote,
    Context,
    Engine,
    EngineManager,
    Execution,
    Plan,
    PlanBuilder,
    Shape,
)
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus, Unsupported
from hipdnn_plugin_sdk.knobs import Knob, Knobs, KnobValue
from hipdnn_plugin_sdk.launch import (
    NULL,
    Constant,
    Guard,
    HostScalar,
    Integer,
    Kernel,
    Launch,
    LaunchList,
    LaunchReport,
    Pointer,
    TensorMap,
    Workspace,
)
from hipdnn_plugin_sdk.scalars import ScalarOperand, make_scalar_operand, to_double

__all__ = [
    "NULL",
    "BehaviorNote",
    "Constant",
    "Context",
    "Device",
    "Engine",
    "EngineManager",
    "Execution",
    "Guard",
    "HipdnnPluginException",
    "HostScalar",
    "Integer",
    "Kernel",
    "Knob",
    "KnobValue",
    "Knobs",
    "Launch",
    "LaunchList",
    "LaunchReport",
    "Plan",
    "PlanBuilder",
    "PluginStatus",
    "Pointer",
    "ScalarOperand",
    "Shape",
    "Target",
    "TensorMap",
    "Unsupported",
    "Workspace",
    "compile_source",
    "make_scalar_operand",
    "to_double",
]
