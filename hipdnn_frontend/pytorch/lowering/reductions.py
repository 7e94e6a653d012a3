"""Reductions, and what is made of them."""

import math
from collections.abc import Callable, Sequence

import torch

from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_backend.model import ReductionMode
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers, wrap_axes, wrap_axis
from hipdnn_frontend.pytorch.value import Value, need

Axes = int | Sequence[int] | None

_PLAIN = {
    "sum sum.dim_IntList": ReductionMode.ADD,
    "mean mean.dim": ReductionMode.AVG,
    "prod prod.dim_int": ReductionMode.MUL,
    "amax max": ReductionMode.MAX,
    "amin min": ReductionMode.MIN,
}
# A running sum is a masked reduction, whose work is the square of the length.
_MAX_RUNNING_SUM_TERMS = 2**26


def _declare_plain(names: str, mode: ReductionMode) -> None:
    @lowers(names)
    def plain(
        builder: Builder,
        x: Value,
        dim: Axes = None,
        keepdim: bool = False,
        dtype: torch.dtype | None = None,
    ) -> Value:
        return x.to(dtype or x.dtype).reduce(mode, wrap_axes(dim, x.rank))


def _declare_logical(name: str, mode: ReductionMode) -> None:
    @lowers(f"{name} {name}.dim {name}.dims")
    def logical(builder: Builder, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        return x.to(torch.bool).reduce(mode, [] if dim == [] else wrap_axes(dim, x.rank))


def _declare_extreme(name: str, mode: ReductionMode) -> None:
    @lowers(f"{name}.dim")
    def with_position(
        builder: Builder, x: Value, dim: int, keepdim: bool = False
    ) -> tuple[Value, Callable[[], Value]]:
        x = x.reshape(x.shape or (1,))
        axis = wrap_axis(dim, x.rank)
        extreme = x.reduce(mode, [axis])

        def first_position() -> Value:
            # A NaN is the extreme of its line, and equals nothing.
            is_extreme = x.equals(extreme) | x.apply(Mode.CMP_NEQ, x)
            positions = is_extreme.select(builder.iota(x.shape[axis], axis, x.rank), x.shape[axis])
            return positions.reduce(ReductionMode.MIN, [axis])

        return extreme, first_position

    @lowers(f"arg{name}")
    def position(
        builder: Builder, x: Value, dim: int | None = None, keepdim: bool = False
    ) -> Value:
        flat = x.reshape((math.prod(x.shape),)) if dim is None else x
        return with_position(builder, flat, dim or 0)[1]()


for _names, _mode in _PLAIN.items():
    _declare_plain(_names, _mode)
_declare_logical("any", ReductionMode.MAX)
_declare_logical("all", ReductionMode.MIN)
_declare_extreme("max", ReductionMode.MAX)
_declare_extreme("min", ReductionMode.MIN)


@lowers("var_mean.correction")
def variance_and_mean(
    builder: Builder,
    x: Value,
    dim: Axes = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Value, Value]:
    axes = wrap_axes(dim, x.rank)
    count = math.prod((x.shape or (1,))[axis] for axis in axes)
    mean = x.reduce(ReductionMode.AVG, axes)
    centred = x - mean
    squares = (centred * centred).reduce(ReductionMode.ADD, axes)
    return squares / float(max(count - (1 if correction is None else correction), 0)), mean


@lowers("var.correction prims::var")
def variance(
    builder: Builder,
    x: Value,
    dim: Axes = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> Value:
    return variance_and_mean(builder, x, dim, correction)[0]


def _softmax_terms(x: Value, dim: int) -> tuple[Value, Value, Value, Value]:
    """The largest value, the rest less that, their exponentials, and the sum of those."""
    axes = wrap_axes(dim, x.rank)
    peak = x.reduce(ReductionMode.MAX, axes)
    shifted = x - peak
    weights = shifted.apply(Mode.EXP)
    return peak, shifted, weights, weights.reduce(ReductionMode.ADD, axes)


@lowers("_softmax")
def softmax(builder: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    _, _, weights, total = _softmax_terms(x, dim)
    return weights / total


@lowers("_safe_softmax")
def safe_softmax(builder: Builder, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    peak, _, weights, total = _softmax_terms(x.to(dtype or x.dtype), dim)
    return peak.equals(-math.inf).select(0, weights / total)


@lowers("_log_softmax")
def log_softmax(builder: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    _, shifted, _, total = _softmax_terms(x, dim)
    return shifted - total.apply(Mode.LOG)


@lowers("cumsum")
def running_sum(builder: Builder, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = x.to(dtype or x.dtype).reshape(x.shape or (1,))
    axis = wrap_axis(dim, x.rank)
    length, rank = x.shape[axis], x.rank + 1
    need(math.prod(x.shape) * length <= _MAX_RUNNING_SUM_TERMS, "hipDNN has no scan for this size")
    terms = x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))
    is_reached = builder.iota(length, axis + 1, rank).apply(
        Mode.CMP_LE, builder.iota(length, axis, rank)
    )
    return is_reached.select(terms, 0).reduce(ReductionMode.ADD, [axis + 1])
