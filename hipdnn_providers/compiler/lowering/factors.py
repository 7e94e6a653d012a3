"""The two operands of a sum of products, in the narrowest type that loses nothing."""

from collections.abc import Sequence

from hipdnn_backend.model import TYPES, DataType, TensorSpec, is_float
from hipdnn_providers.compiler.ir import Value, cast
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.numbers import convert, unwiden, widen

FLOAT, INT32 = DataType.FLOAT, DataType.INT32

_BFLOAT16_BITS = TYPES[DataType.BFLOAT16].mantissa_bits + 1
# Past this many operations, an operand is taken to use all of its type's digits.
_DEEPEST_LOOK = 8


def read_factors(lowering: Lowering, *tensors: TensorSpec) -> tuple[list[Value], DataType]:
    """The operands and the accumulator's type. Each one's own type is for `alike` to settle."""
    stored = [lowering.stored(tensor) for tensor in tensors]
    if not any(is_float(value.data_type) for value in stored):
        return stored, INT32
    return [lowering.read(tensor) for tensor in tensors], lowering.compute_type


def alike(factors: Sequence[Value], accumulator: DataType) -> list[Value]:
    """The operands in one type, or in two FP8 types: the narrowest that holds them."""
    if accumulator is DataType.DOUBLE:
        return list(factors)
    if accumulator is INT32:
        are_bytes = all(unwiden(factor).data_type is DataType.INT8 for factor in factors)
        return [unwiden(factor) if are_bytes else cast(widen(factor), INT32) for factor in factors]
    narrow = [unwiden(factor) for factor in factors]
    types = {value.data_type for value in narrow}
    if all(TYPES[kind].bits == 8 and TYPES[kind].mantissa_bits for kind in types):
        return narrow
    if DataType.HALF in types and all(map(_fits_half, narrow)):
        return [convert(value, DataType.HALF) for value in narrow]
    if all(significant_bits(factor) <= _BFLOAT16_BITS for factor in factors):
        return [convert(value, DataType.BFLOAT16) for value in narrow]
    return list(factors)


def read_alike(lowering: Lowering, *tensors: TensorSpec) -> tuple[list[Value], DataType]:
    """The operands as `alike` types them, and the accumulator's type."""
    factors, accumulator = read_factors(lowering, *tensors)
    return alike(factors, accumulator), accumulator


def accumulated(factor: Value, accumulator: DataType) -> Value:
    return cast(widen(factor), accumulator)


def _fits_half(value: Value) -> bool:
    info, half = TYPES[value.data_type], TYPES[DataType.HALF]
    return info.mantissa_bits <= half.mantissa_bits and info.largest <= half.largest


def significant_bits(value: Value, depth: int = 0) -> int:
    """A bound on the binary digits that an element needs. A power of two needs one."""
    info = TYPES[value.data_type]
    own = info.mantissa_bits + 1 if is_float(value.data_type) else info.bits
    if depth == _DEEPEST_LOOK or value.op not in ("cast", "copy", "view", "mul"):
        return own
    if value.op == "view" and value.attr.fill:
        return own
    first = significant_bits(value.args[0], depth + 1)
    if value.op != "mul":
        return min(own, first)
    second = significant_bits(value.args[1], depth + 1)
    return min(own, first + second - (1 in (first, second)))
