"""Pooling and its gradient."""

import math

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import (
    TYPES,
    Dims,
    PaddingMode,
    Resample,
    ResampleBwd,
    ResampleFwd,
    ResampleMode,
)
from hipdnn_providers.reference.blocks import by_blocks
from hipdnn_providers.reference.bounded import Bounded, accumulate, monotonic
from hipdnn_providers.reference.operands import Operands, Results, evaluates
from hipdnn_providers.reference.windows import taps


def _window_sums(node: Resample, x: Array, pooled: Dims) -> Array:
    y = np.zeros(x.shape[:2] + pooled)
    for tap in taps(node.windows, x.shape[2:]):
        y[..., *tap.outputs] += x[..., *tap.inputs]
    return y


def _spread(node: Resample, dy: Array, image: Dims) -> Array:
    dx = np.zeros(dy.shape[:2] + image)
    for tap in taps(node.windows, image):
        dx[..., *tap.inputs] += dy[..., *tap.outputs]
    return dx


def _average_weights(node: Resample, image: Dims, pooled: Dims) -> Array | float:
    if node.resample_mode is ResampleMode.AVGPOOL_INCLUDE_PADDING:
        return 1 / math.prod(node.window)
    counts = _window_sums(node, np.ones((1, 1, *image)), pooled)
    return np.asarray(1 / np.maximum(counts, 1))


def _positions(image: Dims) -> Array:
    return np.arange(math.prod(image)).reshape(image)


def _scan(node: ResampleFwd, x: Array) -> tuple[Array, Array]:
    """Maxima and their positions. Ties go to the first tap; as in PyTorch, the last NaN wins."""
    shape = x.shape[:2] + node.y.dims[2:]
    best = np.full(shape, TYPES[node.x.data_type].lowest, x.dtype)
    winners, seen = np.full(shape, -1, np.int64), np.zeros(shape[2:], np.bool_)
    positions = _positions(x.shape[2:])
    for tap in taps(node.windows, x.shape[2:]):
        values, places = np.zeros_like(best), np.full(shape[2:], -1)
        values[..., *tap.outputs], places[tap.outputs] = x[..., *tap.inputs], positions[tap.inputs]
        competes = (places >= 0) | (node.padding_mode is not PaddingMode.NEG_INF_PAD)
        wins = competes & (~seen | (values > best) | (values != values))
        best, winners = np.where(wins, values, best), np.where(wins, places, winners)
        seen |= competes
    return best, winners


def _contested(node: ResampleFwd, x: Bounded, best: Bounded, winners: Array) -> Array:
    """The windows in which errors could change the winner."""
    error, reach = np.asarray(x.error), np.asarray(best.error)
    contested = reach == np.inf
    positions = _positions(x.shape[2:])
    for tap in taps(node.windows, x.shape[2:]):
        inside, read = np.s_[..., *tap.outputs], np.s_[..., *tap.inputs]
        slack = error[read] + reach[inside]
        close = (slack > 0) & (x.value[read] + slack >= best.value[inside])
        contested[inside] |= close & (positions[tap.inputs] != winners[inside])
    if node.padding_mode is not PaddingMode.NEG_INF_PAD:
        contested |= (reach > 0) & (np.abs(best.value) <= reach)
    return np.asarray(contested)


@evaluates(ResampleFwd)
def forward(node: ResampleFwd, read: Operands) -> Results:
    pooled = node.y.dims[2:]

    def average(x: Bounded) -> tuple[Bounded]:
        sums = accumulate(
            lambda array: _window_sums(node, array, pooled), x, math.prod(node.window)
        )
        return (sums * _average_weights(node, x.shape[2:], pooled),)

    def maximum(x: Bounded) -> tuple[Bounded, Bounded]:
        values, winners = _scan(node, x.value)
        if not x.is_uncertain:
            return x.exact(values), x.exact(winners)
        best = monotonic(lambda array: _scan(node, array)[0], x)
        return best, x.exact(winners).unknown(lambda: _contested(node, x, best, winners))

    if node.resample_mode is not ResampleMode.MAXPOOL:
        return {"y": by_blocks(average, [read(node.x)], (0, 1))[0]}
    y, index = by_blocks(maximum, [read.raw(node.x)], (0, 1))
    return {"y": y, "index": index}


@evaluates(ResampleBwd)
def backward(node: ResampleBwd, read: Operands) -> Results:
    image, count = node.dx.dims[2:], math.prod(node.window)

    def average(dy: Bounded) -> tuple[Bounded]:
        shares = dy * _average_weights(node, image, dy.shape[2:])
        return (accumulate(lambda array: _spread(node, array, image), shares, count),)

    def route(dy: Bounded, index: Bounded) -> tuple[Bounded]:
        planes, area = math.prod(dy.shape[:2]), math.prod(image)
        named = index.value.reshape(planes, -1)
        inside = (named >= 0) & (named < area)
        targets = (named + area * np.arange(planes)[:, None])[inside]

        def scatter(array: Array) -> Array:
            sums = np.bincount(targets, array.reshape(planes, -1)[inside], planes * area)
            return sums.astype(np.float64, copy=False).reshape(dy.shape[:2] + image)

        dx = accumulate(scatter, dy, count)
        if not index.is_uncertain:
            return (dx,)
        stray = np.where(np.asarray(index.error) > 0, dy.magnitude + dy.error, 0.0)
        return (dx.loosened(lambda: 2 * _spread(node, stray, image)),)

    if node.index is None:
        return {"dx": by_blocks(average, [read(node.dy)], (0, 1))[0]}
    return {"dx": by_blocks(route, [read(node.dy), read.raw(node.index)], (0, 1))[0]}
