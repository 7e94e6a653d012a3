"""Scalar operands, such as epsilon: stored in the graph, or read from the host at each execute."""

import ctypes
import struct
from collections.abc import Mapping
from typing import NamedTuple

from hipdnn_backend.model import DataType, TensorSpec, is_float
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus
from hipdnn_plugin_sdk.launch import Constant, HostScalar

type ScalarValue = float | int | bool

# `struct` formats. A bfloat16 is the upper half of a float.
_FORMATS = {
    DataType.DOUBLE: "<d",
    DataType.FLOAT: "<f",
    DataType.HALF: "<e",
    DataType.BFLOAT16: "<H",
    DataType.INT64: "<q",
    DataType.INT32: "<i",
    DataType.BOOLEAN: "<?",
}


class ScalarOperand(NamedTuple):
    uid: int
    data_type: DataType
    value: ScalarValue | None
    """The graph's value, which wins over any pointer; None if the caller supplies it."""

    @property
    def is_runtime_user_supplied(self) -> bool:
        return self.value is None

    def resolve(self, pointers: Mapping[int, int]) -> ScalarValue:
        """Its value in one execute. Integers stay exact."""
        if self.value is not None:
            return self.value
        layout = _format(self.data_type, f"scalar uid {self.uid}")
        if not pointers.get(self.uid):
            message = f"scalar uid {self.uid} needs a host pointer in the variant pack"
            raise HipdnnPluginException(PluginStatus.INVALID_VALUE, message)
        data = ctypes.string_at(pointers[self.uid], struct.calcsize(layout))
        if self.data_type is DataType.BFLOAT16:
            layout, data = "<f", bytes(2) + data
        value: ScalarValue = struct.unpack(layout, data)[0]
        return value

    def argument(self) -> Constant | HostScalar:
        """The launch argument that passes it to a kernel by value, in its own type."""
        layout = _format(self.data_type, f"scalar uid {self.uid}")
        if self.value is None:
            return HostScalar(self.uid, struct.calcsize(layout))
        if not is_float(self.data_type):
            return Constant(struct.pack(layout, int(self.value)))
        # Importing NumPy is left to the few plans that get here.
        from hipdnn_backend import arrays

        return Constant(arrays.convert(self.value, self.data_type).tobytes())


def make_scalar_operand(tensors: Mapping[int, TensorSpec], uid: int, label: str) -> ScalarOperand:
    """The operand for a pass-by-value tensor of `graph.tensors`. `label` names it in errors."""
    if uid not in tensors:
        message = f"{label}: the graph has no tensor with uid {uid}"
        raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    tensor = tensors[uid]
    _format(tensor.data_type, f"{label} {tensor.label}")
    if not tensor.is_pass_by_value:
        message = f"{label} {tensor.label} is in device memory, not passed by value"
        raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    return ScalarOperand(uid, tensor.data_type, tensor.value)


def to_double(value: ScalarValue) -> float:
    """`value` as a float. An integer that a float cannot hold exactly is refused."""
    if isinstance(value, int) and int(float(value)) != value:
        message = f"{value} cannot be held exactly in a double"
        raise HipdnnPluginException(PluginStatus.INTERNAL_ERROR, message)
    return float(value)


def _format(data_type: DataType, label: str) -> str:
    if data_type not in _FORMATS:
        usable = ", ".join(usable.name for usable in _FORMATS)
        message = f"{label} is {data_type.name}; a scalar operand must be one of {usable}"
        raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    return _FORMATS[data_type]
