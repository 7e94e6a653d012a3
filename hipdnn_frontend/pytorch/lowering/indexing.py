"""Operators that pick elements by index.

A plan cannot raise, so where PyTorch would refuse an index, a float result is NaN.
"""

import math
from collections.abc import Sequence

from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers, wrap_axis
from hipdnn_frontend.pytorch.value import Operand, Value, need


def _take_checked(x: Value, index: Value, axis: int, is_valid: Value) -> Value:
    taken = x.builder.take(x, index, axis)
    if not x.dtype.is_floating_point:
        return taken
    return is_valid.reshape(is_valid.shape + (1,) * (x.rank - 1 - axis)).select(taken, math.nan)


@lowers("embedding")
def embedding(builder: Builder, weight: Value, indices: Value, *_: object, **__: object) -> Value:
    return index_select(builder, weight, 0, indices)


@lowers("index_select")
def index_select(builder: Builder, x: Value, dim: int, index: Value) -> Value:
    need(x.rank, "its source has no dimensions")
    axis = wrap_axis(dim, x.rank)
    return _take_checked(x, index, axis, index.is_within(0, x.shape[axis]))


@lowers("flip prims::rev")
def flip(builder: Builder, x: Value, dims: Sequence[int]) -> Value:
    for axis in (wrap_axis(dim, x.rank) for dim in dims if x.rank):
        x = builder.take(x, builder.iota(x.shape[axis]) * -1 + (x.shape[axis] - 1), axis)
    return x


@lowers("index.Tensor _unsafe_index.Tensor")
def index(builder: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    need(all(each.dtype.itemsize >= 4 for each in given.values()), "it indexes by a mask")
    axes = list(given)
    others = [axis for axis in range(x.rank) if axis not in given]
    # Indexed axes that are not adjacent give their result first.
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    merged = [x.shape[axis] for axis in others]
    merged.insert(place, math.prod(x.shape[axis] for axis in axes))
    source = x.permute(others[:place] + axes + others[place:]).reshape(merged)
    flat: Value | None = None
    is_valid: Value | None = None
    for axis, each in given.items():
        size = x.shape[axis]
        position = each.apply(Mode.CMP_LT, 0).select(each + size, each)
        fits = each.is_within(-size, size)
        flat = position if flat is None else flat * size + position
        is_valid = fits if is_valid is None else is_valid & fits
    assert flat is not None and is_valid is not None
    return _take_checked(source, flat, place, is_valid)


@lowers("gather")
def gather(builder: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    need(x.rank and index.rank, "its source has no dimensions")
    axis = wrap_axis(dim, x.rank)
    flat = index * math.prod(x.shape[axis + 1 :])
    for other, length in enumerate(index.shape):
        if other != axis and length > 1:
            flat = flat + builder.iota(length, other, x.rank) * math.prod(x.shape[other + 1 :])
    is_valid = index.is_within(0, x.shape[axis])
    return _take_checked(x.reshape((math.prod(x.shape),)), flat, 0, is_valid)


def _one_a_line(x: Value, dim: int, index: Value, source: Operand) -> Value:
    """Where a scatter writes, if it writes once in each line, as a loss's gradient does."""
    need(x.rank, "its destination has no dimensions")
    axis = wrap_axis(dim, x.rank)
    shapes = [index.shape, *([source.shape] if isinstance(source, Value) else [])]
    line = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    need(all(shape == line for shape in shapes), "hipDNN has no general scatter")
    return x.builder.iota(x.shape[axis], axis, x.rank).equals(index)


@lowers("scatter.value scatter.src")
def scatter(builder: Builder, x: Value, dim: int, index: Value, source: Operand) -> Value:
    if not isinstance(source, Value):
        source = builder.constant(source, x.dtype, index.shape)
    return _one_a_line(x, dim, index, source).select(source, x)


@lowers("scatter_add")
def scatter_add(builder: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _one_a_line(x, dim, index, source).select(x + source, x)
