"""How values change type: the rounding rules of a store, and the narrow types bit by bit."""

import math

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_providers.compiler.ir import Value, apply, bitcast, cast, clamp, const, where

FLOAT, DOUBLE = DataType.FLOAT, DataType.DOUBLE
INT32, INT64, UINT8 = DataType.INT32, DataType.INT64, DataType.UINT8

_NO_NEGATIVE_ZERO = (DataType.FP8_E4M3_FNUZ, DataType.FP8_E5M2_FNUZ)
_FRACTION_BITS = 23
_BIAS = 127


def is_code(data_type: DataType) -> bool:
    """Whether machines hold the type as a byte that `expand_cast` interprets."""
    return TYPES[data_type].bits <= 8 and (is_float(data_type) or data_type is DataType.INT4)


def widen(value: Value) -> Value:
    """The same number in a type that arithmetic takes."""
    if TYPES[value.data_type].bits >= 32:
        return value
    return cast(value, FLOAT if is_float(value.data_type) else INT32)


def unwiden(value: Value) -> Value:
    """The narrowest value of which this one is only an exact widening."""
    while value.op == "cast":
        source, result = TYPES[value.args[0].data_type], TYPES[value.data_type]
        if source.kind != result.kind or source.bits >= result.bits:
            break
        value = value.args[0]
    return value


def convert(value: Value, data_type: DataType) -> Value:
    """What storing the value in a tensor of this type leaves there."""
    if value.data_type is data_type:
        return value
    value = widen(value)
    info = TYPES[data_type]
    if info.kind == "boolean":
        return value.differs(0)
    if info.kind == "float":
        return cast(value if info.bits >= 32 else _on_the_way_down(value), data_type)
    if is_float(value.data_type):
        value = _round_to_integer(value, INT64 if data_type is INT64 else INT32)
    if info.bits < TYPES[value.data_type].bits:
        value = cast(clamp(value, info.lowest, info.largest), INT32)
    return cast(value, data_type)


def _on_the_way_down(value: Value) -> Value:
    """As a FLOAT. A DOUBLE is rounded to odd, so that rounding it again errs no further."""
    nearest = cast(value, FLOAT)
    if unwiden(value).data_type is not DOUBLE:
        return nearest
    bits, exact, near = bitcast(nearest, INT32), abs(value), abs(cast(nearest, DOUBLE))
    towards_zero = where(near > exact, bits - 1, bits)
    return bitcast(where((near > exact) | (near < exact), towards_zero | 1, bits), FLOAT)


def rounded_once(value: Value) -> Value:
    """A 16-bit float that is clamped and rounded again, without its first rounding.

    Rounding keeps the order, so the result is the same if the type holds the bounds.
    """
    if value.op != "cast" or value.data_type not in (DataType.HALF, DataType.BFLOAT16):
        return value
    bounds, inner = [], value.args[0]
    while inner.op in ("min", "max") and _holds(value.data_type, inner.args[1]):
        bounds.append((inner.op, inner.args[1]))
        inner = inner.args[0]
    rounded = unwiden(inner)
    if not bounds or rounded.op != "cast" or rounded.data_type is not value.data_type:
        return value
    (exact,) = rounded.args
    if exact.data_type is not FLOAT or inner.data_type is not FLOAT:
        return value
    for op, bound in reversed(bounds):
        exact = apply(op, exact, bound)
    return cast(exact, value.data_type)


def _holds(data_type: DataType, value: Value) -> bool:
    """Whether it is a constant of the type. `arrays.round_to` would cost a build NumPy's import."""
    if value.op != "const":
        return False
    info, size = TYPES[data_type], abs(value.attr)
    exponent = max(math.frexp(size)[1] - 1, 1 - info.exponent_bias)
    is_on_grid = size <= info.largest and size % 2.0 ** (exponent - info.mantissa_bits) == 0
    return is_on_grid or math.isinf(size)


def _round_to_integer(value: Value, data_type: DataType) -> Value:
    info = TYPES[data_type]
    whole = apply("rint", value)
    limit = -float(info.lowest)
    rounded = cast(where(abs(whole) < limit, whole, 0), data_type)
    return where(whole >= limit, info.largest, where(whole <= -limit, info.lowest, rounded))


def round_up(value: Value, data_type: DataType) -> Value:
    """The least value of a float type at or above a positive one, capped at the type's largest."""
    info = TYPES[data_type]
    if info.bits > TYPES[value.data_type].bits:
        return convert(value, data_type)
    value = apply("min", value, info.largest)
    nearest = convert(value, data_type)
    if data_type is value.data_type or data_type is DataType.FP8_E8M0:
        return nearest
    wide = widen(nearest)
    power = bitcast(bitcast(wide, INT32) & (0xFF << _FRACTION_BITS), FLOAT)
    step = apply("max", power, 2.0 ** (1 - info.exponent_bias)) * 2.0**-info.mantissa_bits
    return convert(where(cast(wide, value.data_type) < value, wide + step, wide), data_type)


def expand_cast(value: Value) -> Value:
    """A cast to or from a code type in integer operations, for a machine that lacks it."""
    (source,) = value.args
    if is_code(value.data_type):
        return bitcast(cast(_encode(source, value.data_type), UINT8), value.data_type)
    return _decode(cast(bitcast(source, UINT8), INT32), source.data_type)


def _encode(value: Value, data_type: DataType) -> Value:
    if data_type is DataType.INT4:
        return value & 0xF
    info = TYPES[data_type]
    is_nan = value.differs(value)
    magnitude = where(abs(value) < info.largest, abs(value), info.largest)
    bits = bitcast(magnitude, INT32)
    if data_type is DataType.FP8_E8M0:
        exponent = (bits + ((1 << _FRACTION_BITS) - 1)) >> _FRACTION_BITS
        return where(is_nan, 0xFF, where(bits <= 1 << (_FRACTION_BITS - 1), 0, exponent))
    dropped = _FRACTION_BITS - info.mantissa_bits
    to_even = ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
    normal = ((bits + to_even) >> dropped) - ((_BIAS - info.exponent_bias) << info.mantissa_bits)
    steps = magnitude * 2.0 ** (info.exponent_bias - 1 + info.mantissa_bits)
    is_subnormal = magnitude < 2.0 ** (1 - info.exponent_bias)
    code = where(is_subnormal, cast(apply("rint", where(is_subnormal, steps, 0)), INT32), normal)
    signed = code | ((bitcast(value, INT32) >> 31) & (1 << (info.bits - 1)))
    if data_type in _NO_NEGATIVE_ZERO:
        return where(is_nan, 0x80, where(code.equals(0), 0, signed))
    return where(is_nan, 0x7F if info.bits == 8 else 0, signed)


def _decode(code: Value, data_type: DataType) -> Value:
    if data_type is DataType.INT4:
        return (code ^ 8) - 8
    if data_type is DataType.FP8_E8M0:
        bits = apply("max", code << _FRACTION_BITS, 1 << (_FRACTION_BITS - 1))
        return where(code.equals(0xFF), math.nan, bitcast(bits, FLOAT))
    info = TYPES[data_type]
    sign = 1 << (info.bits - 1)
    unsigned = code & (sign - 1)
    rebias = (_BIAS - info.exponent_bias) << _FRACTION_BITS
    normal = bitcast((unsigned << (_FRACTION_BITS - info.mantissa_bits)) + rebias, FLOAT)
    subnormal = cast(unsigned, FLOAT) * 2.0 ** (1 - info.exponent_bias - info.mantissa_bits)
    magnitude = where(unsigned < 1 << info.mantissa_bits, subnormal, normal)
    if data_type is DataType.FP8_E4M3:
        magnitude = where(unsigned.equals(0x7F), math.nan, magnitude)
    elif data_type is DataType.FP8_E5M2:
        special = where(unsigned.equals(0x7C), const(math.inf, FLOAT), math.nan)
        magnitude = where(unsigned >= 0x7C, special, magnitude)
    elif data_type in _NO_NEGATIVE_ZERO:
        magnitude = where(code.equals(sign), math.nan, magnitude)
    return where(code >= sign, -magnitude, magnitude)
