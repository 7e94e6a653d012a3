"""Convolution and its gradients, as one grouped matrix product for each tap of the filter."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import (
    Convolution,
    ConvolutionBwd,
    ConvolutionFwd,
    ConvolutionMode,
    ConvolutionWrw,
    Dims,
)
from hipdnn_providers.reference.operands import Operands, Results, evaluates
from hipdnn_providers.reference.windows import taps

_ELEMENTS_A_PASS = 2**18


def _pairings(node: Convolution, x: Dims, w: Dims, y: Dims) -> Iterator[tuple[Any, Any, Any]]:
    """Indices into x, w and y that belong together, a few images and one tap at a time."""
    flip = node.conv_mode is ConvolutionMode.CONVOLUTION
    step = max(1, _ELEMENTS_A_PASS // max(math.prod(x[1:]), math.prod(y[1:])))
    everything = slice(None)
    filter_taps = list(taps(node.windows(w), x[2:]))
    for start in range(0, x[0], step):
        images = slice(start, start + step)
        for tap in filter_taps:
            if all(part.start < part.stop for part in tap.outputs):
                position = [~index if flip else index for index in tap.position]
                yield (
                    (images, everything, *tap.inputs),
                    (everything, everything, *position),
                    (images, everything, *tap.outputs),
                )


def _grouped(images: Array, groups: int) -> Array:
    return images.reshape(len(images), groups, images.shape[1] // groups, -1)


def _filters(tap: Array, groups: int) -> Array:
    return np.ascontiguousarray(tap).reshape(groups, -1, tap.shape[1])


def _multiply(left: Array, right: Array) -> Array:
    # NumPy's matmul is slow with nothing to sum, as in depthwise convolution.
    multiply: Callable[[Array, Array], Array] = np.matmul if left.shape[-1] > 1 else np.multiply
    return multiply(left, right)


@evaluates(ConvolutionFwd)
def forward(node: ConvolutionFwd, read: Operands) -> Results:
    groups = node.x.dims[1] // node.w.dims[1]

    def convolve(x: Array, w: Array) -> Array:
        y = np.zeros(node.y.dims, x.dtype)
        for in_x, in_w, in_y in _pairings(node, x.shape, w.shape, y.shape):
            products = _multiply(_filters(w[in_w], groups), _grouped(x[in_x], groups))
            y[in_y] += products.reshape(y[in_y].shape)
        return y

    return {"y": read.product(convolve, node.x, node.w, math.prod(node.w.dims[1:]))}


@evaluates(ConvolutionBwd)
def data_gradient(node: ConvolutionBwd, read: Operands) -> Results:
    groups = node.dx.dims[1] // node.w.dims[1]

    def adjoint(dy: Array, w: Array) -> Array:
        dx = np.zeros(node.dx.dims, dy.dtype)
        for in_x, in_w, in_y in _pairings(node, dx.shape, w.shape, dy.shape):
            filters = _filters(w[in_w], groups).swapaxes(1, 2)
            dx[in_x] += _multiply(filters, _grouped(dy[in_y], groups)).reshape(dx[in_x].shape)
        return dx

    return {"dx": read.product(adjoint, node.dy, node.w, node.w.volume // node.dx.dims[1])}


@evaluates(ConvolutionWrw)
def weight_gradient(node: ConvolutionWrw, read: Operands) -> Results:
    groups = node.x.dims[1] // node.dw.dims[1]

    def adjoint(x: Array, dy: Array) -> Array:
        dw = np.zeros(node.dw.dims, x.dtype)
        for in_x, in_w, in_y in _pairings(node, x.shape, dw.shape, dy.shape):
            products = _grouped(dy[in_y], groups) @ _grouped(x[in_x], groups).swapaxes(2, 3)
            dw[in_w] += products.sum(0).reshape(dw.shape[:2])
        return dw

    return {"dw": read.product(adjoint, node.x, node.dy, node.dy.volume // node.dy.dims[1])}
