"""What each data type holds."""

from dataclasses import dataclass
from typing import Literal

from hipdnn_backend.model.arithmetic import ceil_div
from hipdnn_backend.model.enums import DataType


@dataclass(frozen=True)
class TypeInfo:
    kind: Literal["float", "integer", "boolean"]
    bits: int
    numpy_name: str
    """The dtype's name in NumPy or ml_dtypes."""
    largest: float | int
    """The largest finite value."""
    mantissa_bits: int = 0
    """Stored fraction bits of a float."""
    exponent_bias: int = 0
    signed: bool = True
    value_struct: str | None = None
    """The wire struct that holds a stored scalar. Float8Value holds the raw byte."""

    @property
    def lowest(self) -> float | int:
        if not self.signed:
            return 0
        return -self.largest if self.kind == "float" else -self.largest - 1

    def byte_size(self, count: int) -> int:
        """The whole bytes that `count` consecutive elements take. Narrow types are packed."""
        return ceil_div(count * self.bits, 8)


def _float(
    bits: int, name: str, largest: float, mantissa: int, bias: int, struct: str | None = None
) -> TypeInfo:
    return TypeInfo("float", bits, name, largest, mantissa, bias, value_struct=struct)


_BYTE = "Float8Value"

TYPES: dict[DataType, TypeInfo] = {
    DataType.DOUBLE: _float(64, "float64", 1.7976931348623157e308, 52, 1023, "Float64Value"),
    DataType.FLOAT: _float(32, "float32", 3.4028234663852886e38, 23, 127, "Float32Value"),
    DataType.HALF: _float(16, "float16", 65504.0, 10, 15, "Float16Value"),
    DataType.BFLOAT16: _float(16, "bfloat16", 3.3895313892515355e38, 7, 127, "BFloat16Value"),
    DataType.FP8_E4M3: _float(8, "float8_e4m3fn", 448.0, 3, 7, _BYTE),
    DataType.FP8_E5M2: _float(8, "float8_e5m2", 57344.0, 2, 15, _BYTE),
    DataType.FP8_E4M3_FNUZ: _float(8, "float8_e4m3fnuz", 240.0, 3, 8, _BYTE),
    DataType.FP8_E5M2_FNUZ: _float(8, "float8_e5m2fnuz", 57344.0, 2, 16, _BYTE),
    DataType.FP8_E8M0: TypeInfo("float", 8, "float8_e8m0fnu", 2.0**127, 0, 127, signed=False),
    DataType.FP6_E2M3: _float(6, "float6_e2m3fn", 7.5, 3, 1),
    DataType.FP6_E3M2: _float(6, "float6_e3m2fn", 28.0, 2, 3),
    DataType.FP4_E2M1: _float(4, "float4_e2m1fn", 6.0, 1, 1),
    DataType.INT64: TypeInfo("integer", 64, "int64", 2**63 - 1, value_struct="Int64Value"),
    DataType.INT32: TypeInfo("integer", 32, "int32", 2**31 - 1, value_struct="Int32Value"),
    DataType.INT8: TypeInfo("integer", 8, "int8", 127, value_struct=_BYTE),
    DataType.UINT8: TypeInfo("integer", 8, "uint8", 255, signed=False, value_struct=_BYTE),
    DataType.INT4: TypeInfo("integer", 4, "int4", 7),
    DataType.BOOLEAN: TypeInfo("boolean", 8, "bool", 1, signed=False, value_struct="BoolValue"),
}


def is_float(data_type: DataType) -> bool:
    return TYPES[data_type].kind == "float"
