"""Operators that only rearrange: views, and joining or padding tensors."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch

from hipdnn_backend.model import Dims, ceil_div, dense_strides
from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers, wrap_axis
from hipdnn_frontend.pytorch.value import Number, Value, need

Pieces = list[Callable[[], Value]]


@lowers(
    "alias detach view _unsafe_view _reshape_alias reshape squeeze squeeze.dim squeeze.dims "
    "unsqueeze expand"
)
def same_order(builder: Builder, x: Value, *_: object, **options: object) -> Value:
    """The builder gives the result its shape."""
    return x


@lowers("prims::broadcast_in_dim")
def broadcast_in_dim(builder: Builder, x: Value, shape: Dims, axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])


@lowers("permute")
def permute(builder: Builder, x: Value, dims: Sequence[int]) -> Value:
    return x.permute([wrap_axis(axis, x.rank) for axis in dims])


@lowers("t transpose.int")
def transpose(builder: Builder, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    first, second = wrap_axis(dim0, x.rank), wrap_axis(dim1, x.rank)
    return x.permute([{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


@lowers("slice.Tensor")
def narrow(
    builder: Builder,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    axis = wrap_axis(dim, x.rank)
    return x.narrow(axis, *slice(start, end, step).indices(x.shape[axis]))


@lowers("select.int")
def select(builder: Builder, x: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return narrow(builder, x, dim, start, start + 1)


@lowers("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(builder: Builder, x: Value, sizes: Sequence[int], dim: int = 0) -> Pieces:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [functools.partial(narrow, builder, x, dim, *pair) for pair in bounds]


@lowers("split.Tensor unsafe_split.Tensor")
def split(builder: Builder, x: Value, size: int, dim: int = 0) -> Pieces:
    return split_with_sizes(builder, x, [size] * ceil_div(x.shape[dim], size), dim)


@lowers("unbind.int")
def unbind(builder: Builder, x: Value, dim: int = 0) -> Pieces:
    return split(builder, x, 1, dim)


def _memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from outermost in, of a layout with neither gaps nor overlaps."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    steps = zip(shape, strides, dense_strides(shape, order), strict=True)
    need(all(size == 1 or step == dense for size, step, dense in steps), "its strides leave gaps")
    return order


def _reinterpret(x: Value, strides: Sequence[int], shape: Dims, steps: Sequence[int]) -> Value:
    """The memory that holds `x` with `strides`, read as `shape` with `steps`."""
    need(math.prod(x.shape) == math.prod(shape), "it views only a part of its base")
    order = _memory_order(shape, steps)
    flat = x.permute(_memory_order(x.shape, strides)).reshape([shape[axis] for axis in order])
    return flat.permute([order.index(axis) for axis in range(len(shape))])


def _base_strides(builder: Builder, offset: int | None) -> Dims:
    source = nodes.parent(builder.node)
    base: torch.Tensor = nodes.fake(source)
    need(offset is None or not nodes.is_input(source), "an input's offset may differ at each call")
    need(offset in (None, base.storage_offset()), "it views only a part of its base")
    return base.stride()


@lowers("as_strided")
def as_strided(
    builder: Builder, x: Value, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Value:
    distinct = tuple(length if step else 1 for length, step in zip(size, stride, strict=True))
    return _reinterpret(x, _base_strides(builder, storage_offset), distinct, stride)


@lowers("as_strided_scatter")
def as_strided_scatter(
    builder: Builder,
    x: Value,
    source: Value,
    size: Dims,
    stride: Dims,
    storage_offset: int | None = None,
) -> Value:
    return _reinterpret(source, stride, x.shape, _base_strides(builder, storage_offset))


@lowers("cat")
def concatenate(builder: Builder, tensors: Sequence[Value | None], dim: int = 0) -> Value:
    """An empty tensor arrives as None."""
    like = builder.node.meta["val"]
    parts = [part.to(like.dtype) for part in tensors if part is not None]
    return builder.concatenate(parts, wrap_axis(dim, like.ndim))


def pad(x: Value, axis: int, before: int, after: int, value: Number = 0) -> Value:
    """A negative amount crops."""
    start, stop = max(-before, 0), x.shape[axis] - max(-after, 0)
    need(start < stop, "it crops everything")

    def border(length: int) -> list[Value]:
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return [x.builder.constant(value, x.dtype, shape)] if length > 0 else []

    return x.builder.concatenate(
        [*border(before), x.narrow(axis, start, stop), *border(after)], axis
    )


@lowers("constant_pad_nd")
def constant_pad(builder: Builder, x: Value, amounts: Sequence[int], value: Number = 0) -> Value:
    for position, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        x = pad(x, x.rank - 1 - position, before, after, value)
    return x


@lowers("slice_scatter")
def slice_scatter(
    builder: Builder,
    x: Value,
    source: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    axis = wrap_axis(dim, x.rank)
    length, source = x.shape[axis], source.to(x.dtype)
    start, end, _ = slice(start, end, step).indices(length)
    if step == 1:
        before = [x.narrow(axis, 0, start)] if start else []
        after = [x.narrow(axis, end, length)] if end < length else []
        return builder.concatenate([*before, source, *after], axis)
    offsets = builder.iota(length) - start
    spread = builder.take(source, builder.quotient(offsets, step), axis)
    is_hit = offsets.fmod(step).equals(0) & offsets.is_within(0, end - start)
    return is_hit.reshape((length,) + (1,) * (x.rank - 1 - axis)).select(spread, x)


@lowers("select_scatter")
def select_scatter(builder: Builder, x: Value, source: Value, dim: int, index: int) -> Value:
    axis = wrap_axis(dim, x.rank)
    piece = source.to(x.dtype).reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return builder.iota(x.shape[axis], axis, x.rank).equals(index % x.shape[axis]).select(piece, x)


@lowers("repeat")
def repeat(builder: Builder, x: Value, repeats: Sequence[int]) -> Value:
    x = x.reshape((1,) * (len(repeats) - x.rank) + x.shape)
    for axis, count in enumerate(repeats):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count > 1:
            copies = x.reshape((*before, 1, size, *after)).expand((*before, count, size, *after))
            x = copies.reshape((*before, count * size, *after))
    return x
