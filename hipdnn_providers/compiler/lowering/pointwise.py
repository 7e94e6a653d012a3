"""The pointwise modes."""

import math
from collections.abc import Callable
from functools import partial

from hipdnn_backend.model import TYPES, DataType, Pointwise, PointwiseMode, TensorSpec
from hipdnn_providers.compiler.ir import Value, apply, cast, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.numbers import convert, widen
from hipdnn_providers.compiler.tensors import iota

Mode = PointwiseMode

_SQRT_HALF = math.sqrt(0.5)
_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_SOFTPLUS_LINEAR_FROM = 20
_PRIMITIVE_MODES = "ADD SUB MUL DIV MIN MAX ABS NEG CEIL FLOOR ERF EXP LOG SQRT RSQRT SIN TAN"


def exact_operands(lowering: Lowering, tensors: list[TensorSpec]) -> list[Value]:
    """Integer operands in a type in which their sums and products are exact."""
    are_small = all(TYPES[tensor.data_type].bits <= 8 for tensor in tensors)
    data_type = DataType.INT32 if are_small else DataType.INT64
    return [cast(widen(lowering.stored(tensor)), data_type) for tensor in tensors]


def integer_division(op: str, a: Value, b: Value) -> Value:
    """`div` or `rem`, defined also where machines trap: 0 for a divisor of 0, and by -1."""
    result = apply(op, a, where(b.equals(0) | b.equals(-1), 1, b))
    return where(b.equals(0), 0, where(b.equals(-1), -result, result))


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + apply("exp", -x))


def _sigmoid_slope(x: Value) -> Value:
    """sigmoid(x) (1 - sigmoid(x)), in a form that keeps its digits in both tails."""
    decay = apply("exp", -abs(x))
    return decay / ((1 + decay) * (1 + decay))


def _normal_cdf(x: Value) -> Value:
    return 0.5 + 0.5 * apply("erf", x * _SQRT_HALF)


def _gelu_logit(x: Value) -> Value:
    """0.5 (1 + tanh(u)) is sigmoid(2 u); this is that 2 u."""
    return x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * (x * x))


def _gelu_backward(dy: Value, x: Value) -> Value:
    density = apply("exp", -0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return dy * (_normal_cdf(x) + x * density)


def _gelu_tanh_backward(dy: Value, x: Value) -> Value:
    logit = _gelu_logit(x)
    growth = 2 * _GELU_SCALE + 6 * _GELU_SCALE * _GELU_CUBIC * (x * x)
    return dy * (_sigmoid(logit) + x * _sigmoid_slope(logit) * growth)


_FORMULAS: dict[PointwiseMode, Callable[..., Value]] = {
    **{PointwiseMode[name]: partial(apply, name.lower()) for name in _PRIMITIVE_MODES.split()},
    Mode.ADD_SQUARE: lambda a, b: a + b * b,
    Mode.RECIPROCAL: lambda a: 1 / a,
    Mode.CMP_EQ: Value.equals,
    Mode.CMP_NEQ: Value.differs,
    Mode.CMP_GT: lambda a, b: a > b,
    Mode.CMP_GE: lambda a, b: a >= b,
    Mode.CMP_LT: lambda a, b: a < b,
    Mode.CMP_LE: lambda a, b: a <= b,
    Mode.LOGICAL_AND: lambda a, b: a.differs(0) & b.differs(0),
    Mode.LOGICAL_OR: lambda a, b: a.differs(0) | b.differs(0),
    Mode.LOGICAL_NOT: lambda a: a.equals(0),
    Mode.SIGMOID_FWD: _sigmoid,
    Mode.SIGMOID_BWD: lambda dy, x: dy * _sigmoid_slope(x),
    Mode.TANH_FWD: partial(apply, "tanh"),
    Mode.TANH_BWD: lambda dy, x: dy * (4 * _sigmoid_slope(2 * x)),
    Mode.GELU_FWD: lambda x: x * _normal_cdf(x),
    Mode.GELU_BWD: _gelu_backward,
    Mode.GELU_APPROX_TANH_FWD: lambda x: x * _sigmoid(_gelu_logit(x)),
    Mode.GELU_APPROX_TANH_BWD: _gelu_tanh_backward,
}


def _relu(node: Pointwise, x: Value) -> Value:
    low, slope = node.relu_lower_clip or 0.0, node.relu_lower_clip_slope
    if slope and math.isfinite(low):
        y = where(x <= low, low + slope * (x - low), x)
    else:
        y = apply("max", x, low)
    if node.relu_upper_clip is None:
        return y
    if not slope and node.relu_upper_clip >= low:
        return apply("min", y, node.relu_upper_clip)
    return where(x > low, apply("min", x, node.relu_upper_clip), y)


def _relu_backward(node: Pointwise, dy: Value, x: Value) -> Value:
    slope, high = node.relu_lower_clip_slope, node.relu_upper_clip
    passed = dy if high is None else where(x > high, 0, dy)
    return where(x <= (node.relu_lower_clip or 0.0), dy * slope if slope else 0, passed)


def _parametric(node: Pointwise, *operands: Value) -> Value:
    dy, x = operands[0], operands[-1]
    given = (node.swish_beta, node.elu_alpha, node.softplus_beta)
    swish, alpha, softplus = (1.0 if value is None else value for value in given)
    match node.mode:
        case Mode.RELU_FWD:
            return _relu(node, x)
        case Mode.RELU_BWD:
            return _relu_backward(node, dy, x)
        case Mode.SWISH_FWD:
            return x * _sigmoid(swish * x)
        case Mode.SWISH_BWD:
            return dy * (_sigmoid(swish * x) + swish * x * _sigmoid_slope(swish * x))
        case Mode.ELU_FWD:
            return where(x > 0, x, alpha * apply("expm1", x))
        case Mode.ELU_BWD:
            return where(x > 0, dy, dy * alpha * apply("exp", x))
        case Mode.SOFTPLUS_FWD:
            curved = apply("log1p", apply("exp", softplus * x)) * (1 / softplus)
            return where(softplus * x > _SOFTPLUS_LINEAR_FROM, x, curved)
        case Mode.SOFTPLUS_BWD:
            return dy * _sigmoid(softplus * x)
    raise AssertionError(node.mode)


def _result(node: Pointwise, lowering: Lowering) -> Value:
    inputs = node.input_tensors
    if node.mode is Mode.IDENTITY or (node.is_exact and node.mode in (Mode.CEIL, Mode.FLOOR)):
        return lowering.stored(node.in_0)
    if node.mode is Mode.GEN_INDEX:
        shape = lowering.broadcast(lowering.stored(node.in_0), node.out_0).shape
        return iota(shape, lambda i: i[node.axis or 0])
    if node.mode is Mode.BINARY_SELECT:
        chosen, other = (convert(lowering.stored(t), node.out_0.data_type) for t in inputs[:2])
        return where(convert(lowering.stored(inputs[2]), DataType.BOOLEAN), chosen, other)
    if not node.is_exact:
        operands = [lowering.read(tensor) for tensor in inputs]
    else:
        operands = exact_operands(lowering, inputs)
        if node.mode is Mode.DIV:
            return integer_division("div", *operands)
    return _FORMULAS.get(node.mode, partial(_parametric, node))(*operands)


@lowers(Pointwise)
def pointwise(node: Pointwise, lowering: Lowering) -> None:
    lowering.write(node.out_0, lowering.broadcast(_result(node, lowering), node.out_0))
