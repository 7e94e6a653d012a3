"""The pointwise modes, and the elementwise extensions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import Cos, Mod, Pointwise, Pow, TensorSpec, is_float
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_providers.reference.blocks import by_blocks
from hipdnn_providers.reference.bounded import Bounded, apply
from hipdnn_providers.reference.operands import Operands, Results, evaluates

_TANH_SCALE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715
_SOFTPLUS_THRESHOLD = 20


class Formula(NamedTuple):
    function: Callable[..., Array]
    slack: Callable[..., Array | float] | None = None
    """From the result and the operands, a kernel's own error, over its unit of rounding.

    None for functions that round nothing.
    """
    hazard: Callable[..., Array] | None = None
    """From the bounded operands, where they reach a pole or step that their ends miss."""


def _each(function: Callable[[float], float], x: Array) -> Array:
    """NumPy has no error function, so this goes through the C library's."""
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _sigmoid_slope(x: Array) -> Array:
    return np.asarray(_sigmoid(x) * _sigmoid(-x))


def _normal_cdf(x: Array) -> Array:
    return 0.5 * _each(math.erfc, -x * math.sqrt(0.5))


def _gelu_slope(x: Array) -> Array:
    return np.asarray(_normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


def _tanh_gelu_logit(x: Array) -> Array:
    """(1 + tanh(u)) / 2 is the sigmoid of 2 u, which does not cancel."""
    return np.asarray(2 * _TANH_SCALE * x * (1 + _TANH_CUBIC * x * x))


def _tanh_gelu_slope(x: Array) -> Array:
    logit, inner_slope = _tanh_gelu_logit(x), 2 * _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x * x)
    return np.asarray(_sigmoid(logit) + x * _sigmoid_slope(logit) * inner_slope)


def _divide_integers(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def _truth(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: function(*operands).astype(np.int64)


def _relative(units: float) -> Callable[..., Array]:
    return lambda y, *_: units * np.abs(y)


def _gradient_slack(y: Array, dy: Array, x: Array) -> Array:
    # Slopes are commonly computed from 1 - tanh(x)^2 and the like, which cancel.
    return np.asarray(16 * np.abs(dy) * (1 + np.minimum(x * x, 64)) + 4 * np.abs(y))


def _wave_slack(y: Array, x: Array) -> Array:
    return np.asarray(4 * (1 + np.abs(x)) * (1 + y * y))


def _error(operand: Bounded) -> Array:
    return np.asarray(operand.error)


def _may_be_equal(a: Bounded, b: Bounded) -> Array:
    reach = _error(a) + _error(b)
    return np.asarray((reach > 0) & (np.abs(a.value - b.value) <= reach))


def _spans_a_turn(x: Bounded) -> Array:
    return _error(x) > 1


def _near_tangent_pole(x: Bounded) -> Array:
    return np.asarray(np.abs(np.cos(x.value)) <= 2 * _error(x))


def _near_wrap(x: Bounded, divisor: Bounded) -> Array:
    quotient = np.abs(x.value / divisor.value)
    reach = _error(x) + (quotient + 1) * _error(divisor)
    gap = np.abs(quotient - np.rint(quotient)) * np.abs(divisor.value)
    return np.asarray((reach > 0) & (gap <= 2 * reach))


_FORMULAS = {
    Mode.IDENTITY: Formula(lambda a: a),
    Mode.ABS: Formula(np.abs),
    Mode.NEG: Formula(np.negative),
    Mode.CEIL: Formula(lambda a: a if a.dtype == np.int64 else np.ceil(a)),
    Mode.FLOOR: Formula(lambda a: a if a.dtype == np.int64 else np.floor(a)),
    Mode.MIN: Formula(np.minimum),
    Mode.MAX: Formula(np.maximum),
    Mode.BINARY_SELECT: Formula(lambda a, b, mask: np.where(mask != 0, a, b)),
    Mode.CMP_EQ: Formula(_truth(np.equal), hazard=_may_be_equal),
    Mode.CMP_NEQ: Formula(_truth(np.not_equal), hazard=_may_be_equal),
    Mode.CMP_GT: Formula(_truth(np.greater)),
    Mode.CMP_GE: Formula(_truth(np.greater_equal)),
    Mode.CMP_LT: Formula(_truth(np.less)),
    Mode.CMP_LE: Formula(_truth(np.less_equal)),
    Mode.LOGICAL_AND: Formula(_truth(np.logical_and)),
    Mode.LOGICAL_OR: Formula(_truth(np.logical_or)),
    Mode.LOGICAL_NOT: Formula(_truth(np.logical_not)),
    Mode.ADD: Formula(np.add, _relative(1)),
    Mode.SUB: Formula(np.subtract, _relative(1)),
    Mode.MUL: Formula(np.multiply, _relative(1)),
    Mode.ADD_SQUARE: Formula(lambda a, b: a + b * b, lambda y, a, b: np.abs(y) + b * b),
    Mode.DIV: Formula(np.divide, _relative(4)),
    Mode.RECIPROCAL: Formula(np.reciprocal, _relative(4)),
    Mode.SQRT: Formula(np.sqrt, _relative(4)),
    Mode.RSQRT: Formula(lambda a: 1 / np.sqrt(a), _relative(4)),
    Mode.EXP: Formula(np.exp, lambda y, a: y * (4 + 2 * np.abs(a))),
    Mode.LOG: Formula(np.log, lambda y, a: 4 + 4 * np.abs(y)),
    Mode.SIN: Formula(np.sin, _wave_slack, _spans_a_turn),
    Mode.TAN: Formula(np.tan, _wave_slack, _near_tangent_pole),
    Mode.ERF: Formula(lambda a: _each(math.erf, a), lambda y, a: 8.0),
    Mode.TANH_FWD: Formula(np.tanh, lambda y, a: 8.0),
    Mode.SIGMOID_FWD: Formula(_sigmoid, lambda y, a: 2 + 6 * y),
    Mode.GELU_FWD: Formula(lambda a: a * _normal_cdf(a), lambda y, a: 8 * np.abs(a)),
    Mode.GELU_APPROX_TANH_FWD: Formula(
        lambda a: a * _sigmoid(_tanh_gelu_logit(a)), lambda y, a: 8 * np.abs(a)
    ),
    Mode.TANH_BWD: Formula(lambda dy, x: dy / np.cosh(x) ** 2, _gradient_slack),
    Mode.SIGMOID_BWD: Formula(lambda dy, x: dy * _sigmoid_slope(x), _gradient_slack),
    Mode.GELU_BWD: Formula(lambda dy, x: dy * _gelu_slope(x), _gradient_slack),
    Mode.GELU_APPROX_TANH_BWD: Formula(lambda dy, x: dy * _tanh_gelu_slope(x), _gradient_slack),
}
_CORRECTLY_ROUNDED = [_FORMULAS[mode] for mode in (Mode.ADD, Mode.SUB, Mode.MUL)]


def _relu(node: Pointwise) -> Formula:
    low, slope = node.relu_lower_clip or 0.0, node.relu_lower_clip_slope or 0.0
    high = math.inf if node.relu_upper_clip is None else node.relu_upper_clip
    if node.mode is Mode.RELU_BWD:
        return Formula(
            lambda dy, x: np.where(x <= low, slope and dy * slope, np.where(x > high, 0.0, dy)),
            _relative(1) if slope else None,
        )
    if not slope:
        return Formula(lambda a: np.clip(a, low, high))
    return Formula(
        lambda a: np.where(a <= low, low + slope * (a - low), np.minimum(a, high)),
        lambda y, a: 2 * (abs(low) + abs(slope) * (np.abs(a) + abs(low))),
    )


def _formula(node: Pointwise) -> Formula:
    given = (node.elu_alpha, node.swish_beta, node.softplus_beta)
    alpha, swish, beta = (1.0 if parameter is None else parameter for parameter in given)
    match node.mode:
        case Mode.RELU_FWD | Mode.RELU_BWD:
            return _relu(node)
        case Mode.DIV if node.is_exact:
            return Formula(_divide_integers)
        case Mode.ELU_FWD:
            return Formula(
                lambda a: np.where(a > 0, a, alpha * np.expm1(a)),
                lambda y, a: 8 * np.where(a > 0, a, abs(alpha)),
            )
        case Mode.ELU_BWD:
            return Formula(
                lambda dy, x: np.where(x > 0, dy, dy * alpha * np.exp(x)), _gradient_slack
            )
        case Mode.SWISH_FWD:
            return Formula(lambda a: a * _sigmoid(swish * a), lambda y, a: 8 * np.abs(a))
        case Mode.SWISH_BWD:
            return Formula(
                lambda dy, x: dy * (_sigmoid(swish * x) + swish * x * _sigmoid_slope(swish * x)),
                _gradient_slack,
            )
        case Mode.SOFTPLUS_FWD:
            return Formula(
                lambda a: np.where(
                    beta * a > _SOFTPLUS_THRESHOLD, a, np.log1p(np.exp(beta * a)) / beta
                ),
                # The step at the threshold is exp(-20), so either side of it is as good.
                lambda y, a: 8 * (np.abs(y) + 1 / abs(beta)),
            )
        case Mode.SOFTPLUS_BWD:
            return Formula(lambda dy, x: dy * _sigmoid(beta * x), _gradient_slack)
    return _FORMULAS[node.mode]


def _evaluate(formula: Formula, operands: list[Bounded], output: TensorSpec) -> Bounded:
    def block(*parts: Bounded) -> tuple[Bounded]:
        result = apply(formula.function, *parts)
        if result.error is None:
            return (result,)
        if (hazard := formula.hazard) is not None:
            result = result.unknown(lambda: hazard(*parts))
        if formula.slack is None or result.value.dtype == np.int64:
            return (result,)
        precision, value = result.precision, result.value
        own = formula.slack(value, *(part.value for part in parts)) * precision.unit
        own = own + np.minimum(np.abs(value), precision.tiny)
        if formula in _CORRECTLY_ROUNDED:
            own = own * ((_error(result) > 0) | (value.astype(precision.dtype) != value))
        return (result.loosened(lambda: own),)

    aligned = [operand.pad_rank(output.rank) for operand in operands]
    (result,) = by_blocks(block, aligned, range(output.rank))
    return result.move(lambda array: np.broadcast_to(array, output.dims))


def _unsigned_zeros(result: Bounded, divisor: TensorSpec, read: Operands) -> Bounded:
    """The sign of a computed zero is left open, and with it that of dividing by one."""
    if divisor.uid not in read.graph.producers:
        return result
    return result.unknown(lambda: (read.array(divisor) == 0) & np.isinf(result.value))


@evaluates(Pointwise)
def pointwise(node: Pointwise, read: Operands) -> Results:
    output = node.out_0
    if node.mode is Mode.GEN_INDEX:
        coordinates = np.indices(output.dims, sparse=True)[node.axis or 0]
        return {"out_0": read.raw(node.in_0).exact(np.broadcast_to(coordinates, output.dims))}
    keeps_values = node.is_exact or node.mode is Mode.BINARY_SELECT
    operands = [read.raw(tensor) if keeps_values else read(tensor) for tensor in node.input_tensors]
    result = _evaluate(_formula(node), operands, output)
    if node.mode in (Mode.DIV, Mode.RECIPROCAL, Mode.RSQRT):
        result = _unsigned_zeros(result, node.input_tensors[-1], read)
    return {"out_0": result}


@evaluates(Cos)
def cos(node: Cos, read: Operands) -> Results:
    return {"y": _evaluate(Formula(np.cos, _wave_slack, _spans_a_turn), [read(node.x)], node.y)}


@evaluates(Pow)
def power(node: Pow, read: Operands) -> Results:
    formula = Formula(
        np.power,
        lambda y, x, exponent: 4 * np.abs(y) * (1 + np.abs(np.log(np.abs(y))) + np.abs(exponent)),
        lambda x, exponent: (x.value - _error(x) < 0) & (_error(exponent) > 0),
    )
    result = _evaluate(formula, [read(node.x), read(node.exponent)], node.y)
    return {"y": _unsigned_zeros(result, node.x, read)}


@evaluates(Mod)
def mod(node: Mod, read: Operands) -> Results:
    is_exact = not any(is_float(tensor.data_type) for tensor in node.input_tensors)
    operands = [read.raw(tensor) if is_exact else read(tensor) for tensor in node.input_tensors]
    formula = Formula(np.fmod, lambda y, x, divisor: 2 * np.abs(x), _near_wrap)
    return {"y": _evaluate(formula, operands, node.y)}
