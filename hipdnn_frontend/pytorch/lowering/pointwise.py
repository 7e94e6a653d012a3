"""Elementwise operators, conversions and constants."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers
from hipdnn_frontend.pytorch.value import Number, Operand, Value, need, wide_type

_DIRECT = {
    "abs": Mode.ABS,
    "ceil": Mode.CEIL,
    "erf": Mode.ERF,
    "exp": Mode.EXP,
    "floor": Mode.FLOOR,
    "log": Mode.LOG,
    "logical_and": Mode.LOGICAL_AND,
    "logical_not": Mode.LOGICAL_NOT,
    "logical_or": Mode.LOGICAL_OR,
    "maximum": Mode.MAX,
    "minimum": Mode.MIN,
    "mul.Tensor mul.Scalar": Mode.MUL,
    "neg": Mode.NEG,
    "reciprocal": Mode.RECIPROCAL,
    "rsqrt": Mode.RSQRT,
    "sigmoid": Mode.SIGMOID_FWD,
    "silu": Mode.SWISH_FWD,
    "silu_backward": Mode.SWISH_BWD,
    "sin": Mode.SIN,
    "sqrt": Mode.SQRT,
    "tan": Mode.TAN,
    "tanh": Mode.TANH_FWD,
}
_COMPARISONS = {
    "eq": Mode.CMP_EQ,
    "ge": Mode.CMP_GE,
    "gt": Mode.CMP_GT,
    "le": Mode.CMP_LE,
    "lt": Mode.CMP_LT,
    "ne": Mode.CMP_NEQ,
}


def result_type(builder: Builder) -> torch.dtype:
    dtype: torch.dtype = builder.node.meta["val"].dtype
    return dtype


def promoted(builder: Builder, *operands: Operand) -> list[Any]:
    """Converts the operands that would make the arithmetic's type differ from PyTorch's."""
    dtype = result_type(builder)
    if dtype == torch.bool:
        return list(operands)
    if not dtype.is_floating_point:
        return [_wrapped(builder, operand) for operand in operands]
    wide = torch.float64 if dtype == torch.float64 else torch.float32

    def convert(operand: Operand) -> Operand:
        if not isinstance(operand, Value):
            return builder.constant(operand, wide)
        if not operand.dtype.is_floating_point:
            # As a Python number is, a lone integer is not rounded to half precision.
            return operand.to(dtype if operand.shape else wide)
        return operand.to(wide) if operand.dtype == torch.float64 else operand

    return list(map(convert, operands))


def _wrapped(builder: Builder, operand: Operand) -> Operand:
    """A lone integer may be wider than the result. PyTorch first takes it to the result's type."""
    limits = torch.iinfo(result_type(builder))
    if isinstance(operand, Value):
        return operand if operand.shape else _in_result_type(builder, operand)
    return operand if limits.min <= operand <= limits.max else _in_result_type(builder, operand)


def _in_result_type(builder: Builder, operand: Operand) -> Value:
    dtype = result_type(builder)
    return operand.to(dtype) if isinstance(operand, Value) else builder.constant(operand, dtype)


def _as_float(builder: Builder, x: Value) -> Value:
    return x if x.dtype.is_floating_point else x.to(result_type(builder))


def _declare_direct(names: str, mode: Mode) -> None:
    @lowers(names)
    def direct(builder: Builder, *operands: Operand) -> Value:
        return builder.pointwise(mode, *promoted(builder, *operands))


def _declare_comparison(name: str, mode: Mode) -> None:
    @lowers(f"{name}.Tensor {name}.Scalar")
    def compare(builder: Builder, x: Value, other: Operand) -> Value:
        stand_ins: list[Any] = [
            torch.empty((1,) * bool(each.shape), dtype=each.dtype, device="meta")
            if isinstance(each, Value)
            else each
            for each in (x, other)
        ]
        common = torch.result_type(*stand_ins)
        if not isinstance(other, Value):
            other = builder.constant(other, common)
        return x.to(common).apply(mode, other.to(common))


for _names, _mode in _DIRECT.items():
    _declare_direct(_names, _mode)
for _names, _mode in _COMPARISONS.items():
    _declare_comparison(_names, _mode)


@lowers("add.Tensor add.Scalar")
def add(builder: Builder, x: Operand, other: Operand, alpha: Number = 1) -> Value:
    x, other = promoted(builder, x, other)
    scaled = other if alpha == 1 else builder.pointwise(Mode.MUL, other, alpha)
    return builder.pointwise(Mode.ADD, x, scaled)


@lowers("sub.Tensor sub.Scalar")
def subtract(builder: Builder, x: Operand, other: Operand, alpha: Number = 1) -> Value:
    x, other = promoted(builder, x, other)
    scaled = other if alpha == 1 else builder.pointwise(Mode.MUL, other, alpha)
    return builder.pointwise(Mode.SUB, x, scaled)


@lowers("rsub.Tensor rsub.Scalar")
def subtract_from(builder: Builder, x: Value, other: Operand, alpha: Number = 1) -> Value:
    return subtract(builder, other, x, alpha)


def _floor_correction(builder: Builder, rest: Value, divisor: Operand) -> Value:
    """Where rounding a quotient down differs from rounding it toward zero."""
    is_divisor_negative = builder.pointwise(Mode.CMP_LT, divisor, 0)
    signs_differ = rest.apply(Mode.CMP_LT, 0).apply(Mode.CMP_NEQ, is_divisor_negative)
    return rest.apply(Mode.CMP_NEQ, 0) & signs_differ


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode prims::div")
def divide(builder: Builder, x: Value, other: Operand, rounding_mode: str | None = None) -> Value:
    is_float = result_type(builder).is_floating_point
    operands: list[Value] = promoted(builder, x, other)
    x, other = operands if is_float else (_in_result_type(builder, each) for each in operands)
    if rounding_mode is None and is_float:
        return x / other
    if rounding_mode != "floor":
        if not is_float:
            return builder.quotient(x, other)
        # PyTorch rounds the quotient of two tensors before it truncates it.
        return ((x / other).to(result_type(builder)) if other.shape else x / other).truncated()
    rest = x.fmod(other)
    correction = _floor_correction(builder, rest, other)
    if not is_float:
        return builder.quotient(x, other) - correction
    # Flooring the rounded quotient would make 1 // 0.1 be 10, where PyTorch and Python give 9.
    exact = ((x - rest) / other - correction + 0.5).apply(Mode.FLOOR)
    return builder.pointwise(Mode.CMP_EQ, other, 0).select(x / other, exact)


@lowers("floor_divide")
def floor_divide(builder: Builder, x: Value, other: Operand) -> Value:
    return divide(builder, x, other, "floor")


@lowers("fmod.Tensor fmod.Scalar")
def fmod(builder: Builder, x: Operand, other: Operand) -> Value:
    return _in_result_type(builder, x).fmod(_in_result_type(builder, other))


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(builder: Builder, x: Operand, other: Operand) -> Value:
    other = _in_result_type(builder, other)
    rest = fmod(builder, x, other)
    return _floor_correction(builder, rest, other).select(rest + other, rest)


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(builder: Builder, x: Operand, exponent: Operand) -> Value:
    base, general = promoted(builder, x, exponent)
    if isinstance(x, Value) and not isinstance(exponent, Value):
        roots = {0.5: Mode.SQRT, -0.5: Mode.RSQRT, -1: Mode.RECIPROCAL}
        if exponent in roots:
            return builder.pointwise(roots[exponent], base)
        if exponent in (1, 2, 3, 4):
            product: Value = base
            for _ in range(int(exponent) - 1):
                product = product * base
            return product
    need(result_type(builder).is_floating_point, "an integer power must be from 1 to 4")
    return builder.elementwise(builder.graph.pow, [base, general], wide_type([base, general]))


@lowers("cos")
def cosine(builder: Builder, x: Value) -> Value:
    x = _as_float(builder, x)
    return builder.elementwise(builder.graph.cos, [x], wide_type([x]))


@lowers("exp2")
def exp2(builder: Builder, x: Value) -> Value:
    return power(builder, 2.0, x)


@lowers("log2")
def log2(builder: Builder, x: Value) -> Value:
    return _as_float(builder, x).apply(Mode.LOG) / math.log(2)


@lowers("log10")
def log10(builder: Builder, x: Value) -> Value:
    return _as_float(builder, x).apply(Mode.LOG) / math.log(10)


@lowers("log1p")
def log1p(builder: Builder, x: Value) -> Value:
    x = _as_float(builder, x)
    # The second term restores what rounding 1 + x lost.
    total = x + 1.0
    logarithm = total.apply(Mode.LOG)
    is_ordinary = total.apply(Mode.CMP_GT, 0) & total.apply(Mode.CMP_LT, 2)
    return is_ordinary.select(logarithm + (x - (total - 1.0)) / total, logarithm)


@lowers("expm1")
def expm1(builder: Builder, x: Value) -> Value:
    x = _as_float(builder, x)
    # ELU is expm1 below zero, and expm1(x) = -expm1(-x) exp(x).
    mirrored = (x.apply(Mode.ABS) * -1.0).apply(Mode.ELU_FWD)
    return x.apply(Mode.CMP_GT, 0).select(mirrored * x.apply(Mode.EXP) * -1.0, mirrored)


@lowers("trunc")
def truncate(builder: Builder, x: Value) -> Value:
    return x.truncated()


@lowers("round")
def round_to_even(builder: Builder, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    # A store to an integer rounds to even; larger floats, and NaN, are their own rounding.
    rounded = x.apply(Mode.IDENTITY, dtype=torch.int64)
    return x.apply(Mode.ABS).apply(Mode.CMP_LT, 2.0**53).select(rounded, x)


@lowers("sign sgn")
def sign(builder: Builder, x: Value) -> Value:
    return x.apply(Mode.CMP_GT, 0) - x.apply(Mode.CMP_LT, 0)


@lowers("isnan")
def is_nan(builder: Builder, x: Value) -> Value:
    return x.apply(Mode.CMP_NEQ, x)


@lowers("isinf")
def is_infinite(builder: Builder, x: Value) -> Value:
    return x.apply(Mode.ABS).apply(Mode.CMP_EQ, math.inf)


@lowers("logical_xor")
def logical_xor(builder: Builder, x: Value, other: Value) -> Value:
    return x.to(torch.bool).apply(Mode.CMP_NEQ, other.to(torch.bool))


def _declare_bitwise(names: str, mode: Mode) -> None:
    @lowers(names)
    def bitwise(builder: Builder, *operands: Operand) -> Value:
        need(result_type(builder) == torch.bool, "hipDNN has no bitwise operations on integers")
        return builder.pointwise(mode, *operands)


_declare_bitwise("bitwise_not", Mode.LOGICAL_NOT)
_declare_bitwise("bitwise_and.Tensor bitwise_and.Scalar", Mode.LOGICAL_AND)
_declare_bitwise("bitwise_or.Tensor bitwise_or.Scalar", Mode.LOGICAL_OR)
_declare_bitwise("bitwise_xor.Tensor bitwise_xor.Scalar", Mode.CMP_NEQ)


@lowers("where.self")
def where(builder: Builder, condition: Value, x: Operand, other: Operand) -> Value:
    return condition.select(*promoted(builder, x, other))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(builder: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return mask.select(_in_result_type(builder, value), x)


@lowers("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def clamp(
    builder: Builder, x: Value, min: Operand | None = None, max: Operand | None = None
) -> Value:
    for mode, bound in ((Mode.MAX, min), (Mode.MIN, max)):
        if isinstance(bound, int) and not result_type(builder).is_floating_point:
            # Unlike other operators, this does not wrap a number that the type cannot hold.
            x = x.apply(mode, bound)
        elif bound is not None:
            x = builder.pointwise(mode, *promoted(builder, x, bound))
    return x


@lowers("clamp_max clamp_max.Tensor")
def clamp_max(builder: Builder, x: Value, max: Operand) -> Value:
    return clamp(builder, x, None, max)


@lowers("hardtanh")
def hardtanh(builder: Builder, x: Value, min_val: Number = -1, max_val: Number = 1) -> Value:
    if not x.dtype.is_floating_point:
        min_val, max_val = int(min_val), int(max_val)
    return clamp(builder, x, min_val, max_val)


@lowers("relu")
def relu(builder: Builder, x: Value) -> Value:
    return x.apply(Mode.RELU_FWD) if x.dtype.is_floating_point else x.apply(Mode.MAX, 0)


@lowers("threshold_backward")
def threshold_backward(builder: Builder, gradient: Value, x: Value, threshold: Number) -> Value:
    return x.apply(Mode.CMP_LE, threshold).select(0, gradient)


@lowers("elu")
def elu(
    builder: Builder, x: Value, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1
) -> Value:
    # Scaling the input scales the positive branch too, which only the negative one wants.
    negative = (x if input_scale == 1 else x * input_scale).apply(Mode.MIN, 0)
    result = x.apply(Mode.CMP_GT, 0).select(x, negative.apply(Mode.ELU_FWD) * alpha)
    return result if scale == 1 else result * scale


@lowers("gelu")
def gelu(builder: Builder, x: Value, approximate: str = "none") -> Value:
    return x.apply(Mode.GELU_APPROX_TANH_FWD if approximate == "tanh" else Mode.GELU_FWD)


@lowers("gelu_backward")
def gelu_backward(builder: Builder, gradient: Value, x: Value, approximate: str = "none") -> Value:
    return gradient.apply(Mode.GELU_APPROX_TANH_BWD if approximate == "tanh" else Mode.GELU_BWD, x)


@lowers("_to_copy clone lift_fresh_copy prims::convert_element_type")
def convert(builder: Builder, x: Value, *_: object, **options: object) -> Value:
    return x


@lowers("copy")
def copy(builder: Builder, destination: Value, source: Value, non_blocking: bool = False) -> Value:
    return source


@lowers("scalar_tensor")
def scalar(builder: Builder, value: Number, **options: object) -> Value:
    return builder.constant(value, result_type(builder))


@lowers("full full_like fill.Scalar")
def full(builder: Builder, shape: object, fill_value: Number, **options: object) -> Value:
    return scalar(builder, fill_value)


@lowers("new_full")
def new_full(builder: Builder, x: Value, size: Sequence[int], value: Number, **_: object) -> Value:
    return scalar(builder, value)


@lowers("zeros zeros_like new_zeros zero")
def zeros(builder: Builder, *_: object, **options: object) -> Value:
    return scalar(builder, 0)


@lowers("ones ones_like new_ones")
def ones(builder: Builder, *_: object, **options: object) -> Value:
    return scalar(builder, 1)


@lowers("arange.start arange.start_step")
def arange(builder: Builder, start: Number, end: Number, step: Number = 1, **_: object) -> Value:
    positions = builder.iota(builder.node.meta["val"].shape[0])
    if not result_type(builder).is_floating_point:
        start, step = int(start), int(step)
    if isinstance(start, float) or isinstance(step, float):
        positions = positions.to(torch.float64)
    if step != 1:
        positions = positions * step
    return positions + start if start else positions


@lowers("arange")
def arange_to(builder: Builder, end: Number, **options: object) -> Value:
    return arange(builder, 0, end)


@lowers("prims::iota")
def iota(builder: Builder, length: int, *, start: int, step: int, **options: object) -> Value:
    return arange(builder, start, start + length * step, step)
