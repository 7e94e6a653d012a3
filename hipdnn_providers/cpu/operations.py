"""The elementwise operations on registers. HALF, BFLOAT16 and the narrow floats are their bits."""

import math
import operator
from collections.abc import Callable

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_providers.compiler.ir import Number
from hipdnn_providers.cpu.elementary import FUNCTIONS
from hipdnn_providers.cpu.function import Function
from hipdnn_providers.cpu.register import BITS, Register, stored_kind
from hipdnn_providers.cpu.vectors import each_lane

_KINDS = {DataType.DOUBLE: "double", DataType.FLOAT: "float", DataType.BOOLEAN: "i1"}


def kind_of(data_type: DataType) -> str:
    return _KINDS.get(data_type) or f"i{max(8, TYPES[data_type].bits)}"


def memory_kind(data_type: DataType) -> str:
    return stored_kind(kind_of(data_type))


def constant(function: Function, number: Number, data_type: DataType) -> Register:
    is_bits = is_float(data_type) and TYPES[data_type].bits < 32
    assert number == 0 or not is_bits, "a narrow float's only constant is a view's fill of 0"
    return function.constant(number, kind_of(data_type))


def _extreme(op: str) -> Callable[[Register, Register], Register]:
    """NaN passes. It is quickest with a running result as the first operand."""

    def extreme(first: Register, second: Register) -> Register:
        if first.is_float and first.function.processor.has_ieee_maximum:
            return first.intrinsic(f"{op}imum", second)
        first, second = first.function.alike(first, second)
        picked = first.at_least(second) if op == "max" else first.at_most(second)
        is_number = second.number is not None and not math.isnan(second.number)
        if not first.is_float or is_number:
            return picked
        # A lane of all ones is a NaN.
        integer = f"i{BITS[first.kind]}"
        ones = second.differs(second).convert("sext", integer)
        return (picked.convert("bitcast", integer) | ones).convert("bitcast", first.kind)

    return extreme


def _library(name: str, *operands: Register) -> Register:
    suffix = "f" if operands[0].kind == "float" else ""
    return each_lane(name + suffix, *operands[0].function.alike(*operands))


def _power(base: Register, exponent: Register) -> Register:
    if exponent.number == 2:
        return base * base
    if exponent.number == 3:
        return base * base * base
    return _library("pow", base, exponent)


_OPERATIONS: dict[str, Callable[..., Register]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "lt", "le", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "eq": Register.equals,
    "ne": Register.differs,
    "where": Register.select,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "div": lambda a, b: a / b if a.is_float else a.binary("sdiv", b),
    "exact_div": operator.truediv,
    "rem": lambda a, b: _library("fmod", a, b) if a.is_float else a.binary("srem", b),
    "pow": _power,
    "rsqrt": lambda a: 1 / a.intrinsic("sqrt"),
}
_INTRINSICS = ("sqrt", "floor", "ceil", "rint")


def apply(op: str, *operands: Register) -> Register:
    """Any of the compiler's elementwise operations but `cast` and `bitcast`."""
    if op in _INTRINSICS:
        return operands[0].intrinsic(op)
    if op in FUNCTIONS:
        return FUNCTIONS[op](*operands) if operands[0].kind == "float" else _library(op, *operands)
    return _OPERATIONS[op](*operands)


def cast(value: Register, source: DataType, result: DataType) -> Register:
    """Between types that are not codes."""
    if source is DataType.BFLOAT16:
        return (value.convert("zext", "i32") << 16).convert("bitcast", "float")
    if result is DataType.BFLOAT16:
        bits = value.convert("bitcast", "i32")
        rounded = (bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16
        return value.differs(value).select(0x7FC0, rounded).resize("i16")
    if source is DataType.HALF:
        return _from_half(value)
    if result is DataType.HALF:
        return _to_half(value)
    kind, is_signed = kind_of(result), TYPES[source].signed and source is not DataType.BOOLEAN
    if result is DataType.BOOLEAN:
        return value.differs(0)
    if is_float(source) and not is_float(result):
        # A lane that is masked off may be out of range, and its poison would reach the mask.
        whole = value.convert("fptosi", "i64" if kind == "i64" else "i32").resize(kind)
        return value.function.pure(f"freeze {whole}", kind, whole.lanes, whole)
    if is_float(result) and not is_float(source):
        return value.convert("sitofp" if is_signed else "uitofp", kind)
    if is_signed or BITS[kind] < BITS[value.kind]:
        return value.resize(kind)
    return value.convert("zext", kind)


def _from_half(code: Register) -> Register:
    if code.function.processor.converts_half:
        return code.convert("bitcast", "half").convert("fpext", "float")
    wide = code.resize("i32")
    shifted = (wide & 0x7FFF) << 13
    finite = (shifted.convert("bitcast", "float") * 2.0**112).convert("bitcast", "i32")
    magnitude = (shifted >= 0x7C00 << 13).select(shifted | 0x7F800000, finite)
    return (magnitude | (wide & 0x80000000)).convert("bitcast", "float")


def _to_half(value: Register) -> Register:
    if value.function.processor.converts_half:
        return value.convert("fptrunc", "half").convert("bitcast", "i16")
    size = abs(value).at_most(65536)
    bits = size.convert("bitcast", "i32")
    normal = (bits + (((bits >> 13) & 1) + (0xFFF - (112 << 23)))) >> 13
    # A unit in the last place of 0.5 is the least half, so the addition does the rounding.
    subnormal = (size + 0.5).convert("bitcast", "i32") & 0x7FF
    code = value.differs(value).select(0x7E00, (size < 2.0**-14).select(subnormal, normal))
    return (code | ((value.convert("bitcast", "i32") >> 16) & 0x8000)).resize("i16")
