"""The elementwise operations as Triton spells them."""

import math

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType, is_float
from hipdnn_providers.compiler.ir import Number, Value
from hipdnn_providers.gpu.source import compute_capability

_REGISTER_TYPES = {
    DataType.DOUBLE: "tl.float64",
    DataType.FLOAT: "tl.float32",
    DataType.HALF: "tl.float16",
    DataType.BFLOAT16: "tl.bfloat16",
    DataType.INT64: "tl.int64",
    DataType.INT32: "tl.int32",
    DataType.INT8: "tl.int8",
    DataType.BOOLEAN: "tl.int1",
}
STANDARD_FLOAT8 = {DataType.FP8_E4M3: "tl.float8e4nv", DataType.FP8_E5M2: "tl.float8e5"}

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "//", "rem": "%"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
}
_ANY_TYPE = {
    **{op: f"{{0}} {symbol} {{1}}" for op, symbol in _INFIX.items()},
    "min": "tl.minimum({0}, {1})",
    "max": "tl.maximum({0}, {1})",
    "neg": "-{0}",
    "abs": "tl.abs({0})",
    "where": "tl.where({0}, {1}, {2})",
    # 0 <= a < b for INT32 in one comparison. Only main loops make it.
    "below": "tl.cast({0}, tl.uint32) < tl.cast({1}, tl.uint32)",
}
_LIBRARY = ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "tanh", "sin", "cos", "tan")
_ANY_FLOAT = {
    **_ANY_TYPE,
    **{op: f"libdevice.{op}({{0}})" for op in (*_LIBRARY, "floor", "ceil")},
    "rint": "libdevice.nearbyint({0})",
    "pow": "libdevice.pow({0}, {1})",
    "rem": "libdevice.fmod({0}, {1})",
    "div": "{0} / {1}",
    "exact_div": "{0} / {1}",
    "min": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "max": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    # Triton's minus subtracts from zero, which gets the sign of a zero wrong.
    "neg": "{0} * -1.0",
}
_FLOAT32 = {
    **_ANY_FLOAT,
    "div": "tl.div_rn({0}, {1})",
    "exact_div": "tl.div_rn({0}, {1})",
    "sqrt": "tl.sqrt_rn({0})",
}
# log2(erfc(|x|)), fitted so that erf is within 1e-5 of itself. It falls for all x.
_LOG_ERFC = (
    "tl.abs({0}) * (-1.6278923 + tl.abs({0}) * (-0.91878774 + tl.abs({0}) * "
    "(-0.14740724 + tl.abs({0}) * (0.02815429 - tl.abs({0}) * 0.0025007251))))"
)
_ROUGH_ERF = f"libdevice.copysign(1.0 - tl.exp2({_LOG_ERFC}), {{0}})"
# Within a few float32 ulp, which rounding to 16 bits hides, in a fifth of the instructions.
_FLOAT32_ROUGH = {
    **_FLOAT32,
    "div": "{0} / {1}",
    "exp": "tl.exp({0})",
    "sqrt": "tl.sqrt({0})",
    # Near zero the formula cancels, and the operand is within 4e-5 of the result.
    "tanh": "tl.where(tl.abs({0}) < 0.01, {0}, 1.0 - 2.0 / (tl.exp2({0} * 2.88539008) + 1.0))",
    "erf": f"tl.where(tl.abs({{0}}) < 0.005, {{0}} * 1.1283792, {_ROUGH_ERF})",
}

# Two instructions a pair, where Triton's conversion takes three.
WIDEN_BFLOAT16_PAIRS = (
    'tl.inline_asm_elementwise("mul.lo.u32 $0, $2, 65536; and.b32 $1, $2, 0xffff0000;", '
    '"=r,=r,r", [{0}], tl.float32, True, 2)'
)


def register_type(data_type: DataType) -> str:
    """The Triton type that holds a Value; a narrow float is its code."""
    return _REGISTER_TYPES.get(data_type, "tl.uint8")


def native_float8(data_type: DataType, target: Target) -> str | None:
    """The Triton type to which the target converts by the graph's rules, if it has one."""
    return STANDARD_FLOAT8.get(data_type) if compute_capability(target) >= 89 else None


def pattern(op: str, data_type: DataType, *, is_rough: bool = False) -> str:
    """A format string for an operation on operands of `data_type`."""
    if data_type is DataType.FLOAT:
        return (_FLOAT32_ROUGH if is_rough else _FLOAT32)[op]
    return (_ANY_FLOAT if is_float(data_type) else _ANY_TYPE)[op]


def literal(number: Number) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'


def fits_literal(value: Value) -> bool:
    """Whether Triton gives a bare literal of this constant the constant's own type."""
    if value.data_type is DataType.FLOAT:
        return bool(value.attr == 0 or 2.0**-126 <= abs(value.attr) < 2.0**127)
    return value.data_type is DataType.INT32 and abs(value.attr) < 2**31
