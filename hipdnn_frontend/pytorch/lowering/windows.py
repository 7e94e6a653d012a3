"""Convolution and pooling."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import hipdnn_frontend as hipdnn
from hipdnn_backend.model import (
    Dims,
    PaddingMode,
    ReductionMode,
    ResampleMode,
    axis_order,
    channels_last_order,
)
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers, per_axis
from hipdnn_frontend.pytorch.value import Value, need, typed, wide_type


@dataclass(frozen=True)
class _Convolution:
    """The three directions of a convolution. Results that stay in the region are channels-last."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def _add(self, method: Any, attributes: Any, a: Value, b: Value, shape: Dims) -> Value:
        need(a.dtype.is_floating_point, f"hipDNN convolves no {a.dtype} tensors")
        a.builder.note_product("convolution", a)
        count = a.rank - 2
        typed(attributes, a.dtype).set_stride(per_axis(self.stride, count))
        attributes.set_padding(per_axis(self.padding, count))
        attributes.set_dilation(per_axis(self.dilation, count))
        tensor = method(a.full, b.full, attributes)
        order, node = channels_last_order(a.rank), a.builder.node
        if node in a.builder.bound_for_outputs:
            order = axis_order(node.meta["val"].stride())
        return a.builder.result(tensor, shape, wide_type([a]), order)

    def forward(self, x: Value, w: Value, shape: Dims) -> Value:
        return self._add(x.builder.graph.conv_fprop, hipdnn.ConvFpropAttributes(), x, w, shape)

    def data_gradient(self, dy: Value, w: Value, shape: Dims) -> Value:
        return self._add(dy.builder.graph.conv_dgrad, hipdnn.ConvDgradAttributes(), dy, w, shape)

    def weight_gradient(self, dy: Value, x: Value, shape: Dims) -> Value:
        return self._add(dy.builder.graph.conv_wgrad, hipdnn.ConvWgradAttributes(), dy, x, shape)


@lowers("convolution")
def convolution(
    builder: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    *_: object,
) -> Value:
    geometry = _Convolution(stride, padding, dilation)
    direction = geometry.data_gradient if transposed else geometry.forward
    y = direction(x, w, tuple(builder.node.meta["val"].shape))
    return y if bias is None else y + builder.per_channel(bias, x.rank)


@lowers("convolution_backward")
def convolution_backward(
    builder: Builder,
    dy: Value,
    x: Value,
    w: Value,
    bias_sizes: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    *_: object,
) -> list[Callable[[], Value]]:
    geometry = _Convolution(stride, padding, dilation)
    of_data = geometry.forward if transposed else geometry.data_gradient
    return [
        functools.partial(of_data, dy, w, x.shape),
        functools.partial(geometry.weight_gradient, *((x, dy) if transposed else (dy, x)), w.shape),
        functools.partial(dy.reduce, ReductionMode.ADD, [0, *range(2, dy.rank)]),
    ]


@dataclass(frozen=True)
class _Pooling:
    mode: ResampleMode
    count: int
    """How many axes are pooled."""
    window: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]

    def _batched(self, shape: Sequence[int]) -> Dims:
        return (1,) * (self.count + 2 - len(shape)) + tuple(shape)

    def _configure(self, attributes: Any, x: Value, pooled: Sequence[int]) -> Any:
        need(x.dtype.is_floating_point, f"hipDNN pools no {x.dtype} tensors")
        window, before = per_axis(self.window, self.count), per_axis(self.padding, self.count)
        stride = per_axis(self.stride or window, self.count)
        # With ceil_mode the last window may reach past the padding.
        axes = zip(
            x.shape[-self.count :], pooled[-self.count :], window, stride, before, strict=True
        )
        after = [
            max(pad, (positions - 1) * step + size - length - pad)
            for length, positions, size, step, pad in axes
        ]
        counts_padding = self.mode is ResampleMode.AVGPOOL_INCLUDE_PADDING
        need(after == before or not counts_padding, "ceil_mode counts only a part of its padding")
        is_max = self.mode is ResampleMode.MAXPOOL
        attributes.set_padding_mode(PaddingMode.NEG_INF_PAD if is_max else PaddingMode.ZERO_PAD)
        attributes.set_resample_mode(self.mode).set_window(window).set_stride(stride)
        return typed(attributes, x.dtype).set_pre_padding(before).set_post_padding(after)

    def forward(
        self, x: Value, pooled: Sequence[int], has_index: bool = False
    ) -> list[Value | None]:
        builder, source = x.builder, x.reshape(self._batched(x.shape)).full
        attributes = self._configure(hipdnn.ResampleFwdAttributes(), x, pooled)
        y, index = builder.graph.resample(source, attributes.set_generate_index(has_index))
        shape, order = self._batched(pooled), axis_order(source.get_stride())
        index_type = torch.int32 if math.prod(x.shape[-self.count :]) < 2**31 else torch.int64
        return [
            builder.result(y, shape, x.dtype, order),
            builder.result(index, shape, index_type, order) if index else None,
        ]

    def backward(self, dy: Value, x: Value, index: Value | None = None) -> Value:
        shape = self._batched(dy.shape)
        attributes = self._configure(hipdnn.ResampleBwdAttributes(), x, dy.shape)
        source = dy.reshape(shape).full
        dx = x.builder.graph.resample_bwd(
            source, attributes, index.reshape(shape).full if index else None
        )
        return x.builder.result(
            dx, self._batched(x.shape), x.dtype, axis_order(source.get_stride())
        )


def _maximum(
    count: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> _Pooling:
    need(set(dilation) == {1}, "hipDNN has no dilated pooling")
    return _Pooling(ResampleMode.MAXPOOL, count, kernel_size, stride, padding)


def _average(
    count: int,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> _Pooling:
    need(divisor_override is None, "hipDNN has no divisor_override")
    mode = ResampleMode.AVGPOOL_EXCLUDE_PADDING
    if any(padding) and count_include_pad:
        mode = ResampleMode.AVGPOOL_INCLUDE_PADDING
    return _Pooling(mode, count, kernel_size, stride, padding)


def _adaptive(x: Value, pooled: Sequence[int]) -> _Pooling:
    pairs = list(zip(x.shape[-len(pooled) :], pooled, strict=True))
    need(all(length % count == 0 for length, count in pairs), "its windows differ in size")
    return _average(len(pooled), [length // count for length, count in pairs])


def _declare_pooling(count: int) -> None:
    @lowers(f"max_pool{count}d_with_indices")
    def maximum(builder: Builder, x: Value, *settings: Any) -> list[Value | None]:
        has_index = any(user.args[1] for user in builder.node.users)
        return _maximum(count, *settings).forward(x, builder.node.meta["val"][0].shape, has_index)

    @lowers(f"max_pool{count}d_with_indices_backward")
    def maximum_backward(builder: Builder, dy: Value, x: Value, *settings: Any) -> Value:
        return _maximum(count, *settings[:-1]).backward(dy, x, settings[-1].unwidened)

    @lowers(f"avg_pool{count}d")
    def average(builder: Builder, x: Value, *settings: Any) -> Value | None:
        return _average(count, *settings).forward(x, builder.node.meta["val"].shape)[0]

    @lowers(f"avg_pool{count}d_backward")
    def average_backward(builder: Builder, dy: Value, x: Value, *settings: Any) -> Value:
        return _average(count, *settings).backward(dy, x)

    @lowers(f"_adaptive_avg_pool{count}d")
    def adaptive(builder: Builder, x: Value, pooled: Sequence[int]) -> Value | None:
        return _adaptive(x, pooled).forward(x, builder.node.meta["val"].shape)[0]

    @lowers(f"_adaptive_avg_pool{count}d_backward")
    def adaptive_backward(builder: Builder, dy: Value, x: Value) -> Value:
        return _adaptive(x, dy.shape[-count:]).backward(dy, x)


_declare_pooling(2)
_declare_pooling(3)
