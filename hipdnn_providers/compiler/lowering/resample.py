"""Pooling. The backward pass gathers too, so nothing needs atomics."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hipdnn_backend.model import (
    TYPES,
    DataType,
    PaddingMode,
    Resample,
    ResampleBwd,
    ResampleFwd,
    ResampleMode,
    Window,
)
from hipdnn_plugin_sdk import sizes
from hipdnn_plugin_sdk.sizes import Size, ceil_div
from hipdnn_providers.compiler.index import Coordinates, Index, Shape, flatten
from hipdnn_providers.compiler.ir import Number, Value, apply, cast, const, size_value, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.numbers import widen
from hipdnn_providers.compiler.tensors import (
    broadcast_to,
    fold_identity,
    iota,
    reduce,
    reshape,
    view,
)

# Up to this many taps are written out, which keeps the kernel a plain map.
_MOST_UNROLLED_TAPS = 32


def window_positions(lowering: Lowering, windows: Sequence[Window], lengths: Shape) -> Shape:
    """How many places each window has along its axis."""
    places = []
    for window, length in zip(windows, lengths, strict=True):
        room = length + (window.pre + window.post - window.span)
        lowering.require(sizes.apply("le", 0, room), "the window exceeds the overridden dims")
        places.append(room // window.stride + 1)
    return tuple(places)


@dataclass(frozen=True)
class _Tap:
    """One of the taps that feed each element, or all of them along extra axes."""

    shape: Shape
    locate: Callable[[Coordinates], list[Index]]
    """From coordinates in `shape`, the spatial ones that the tap reads."""

    def read(self, source: Value, fill: Number) -> Value:
        return view(source, self.shape, lambda i: [*i[:2], *self.locate(i)], fill)

    def is_inside(self, source: Value) -> Value:
        """Whether it reads the source rather than its padding."""
        return self.read(broadcast_to(const(1, DataType.INT32), source.shape), 0).equals(1)

    def integer(self, pick: Callable[[Coordinates, list[Index]], Index]) -> Value:
        """A function of an element's spatial coordinates and of those that the tap reads."""
        return iota((1, 1, *self.shape[2:]), lambda i: pick(i[2:], self.locate(i)))


class _Taps:
    def __init__(
        self, shape: Shape, counts: Sequence[int], locate: Callable[[int, Index, Index], Index]
    ) -> None:
        """Along spatial axis `n`, tap `t` of element `i` reads position `locate(n, i, t)`."""
        self._shape = shape
        rank = len(shape)

        def located(fixed: Sequence[int] | None, i: Coordinates) -> list[Index]:
            taps = i[rank:] if fixed is None else [Index.of(tap) for tap in fixed]
            return [locate(axis, i[2 + axis], tap) for axis, tap in enumerate(taps)]

        if math.prod(counts) > _MOST_UNROLLED_TAPS:
            self.each = [_Tap((*shape, *counts), functools.partial(located, None))]
        else:
            points = itertools.product(*map(range, counts))
            self.each = [_Tap(shape, functools.partial(located, point)) for point in points]

    def fold(self, kind: Literal["add", "min", "max"], term: Callable[[_Tap], Value]) -> Value:
        """The terms combined, with the taps' extra axes kept so that it broadcasts against them."""
        total = functools.reduce(functools.partial(apply, kind), map(term, self.each))
        return reduce(kind, total, range(len(self._shape), total.rank))

    def finish(self, value: Value) -> Value:
        return reshape(value, self._shape)


def _divisor(node: Resample, lengths: Shape, places: Shape, data_type: DataType) -> Value:
    """What an average divides by, at each of the pooled places."""
    is_padded = any(node.pre_padding + node.post_padding)
    if node.resample_mode is ResampleMode.AVGPOOL_INCLUDE_PADDING or not is_padded:
        return const(math.prod(node.window), data_type)

    def taps_inside(axis: int, window: Window) -> Value:
        first = iota(places, lambda i: i[axis] * window.stride - window.pre)
        end = apply("min", first + window.size, size_value(lengths[axis]))
        return apply("max", end - apply("max", first, 0), 1)

    counts = itertools.starmap(taps_inside, enumerate(node.windows))
    return cast(functools.reduce(Value.__mul__, counts), data_type)


@lowers(ResampleFwd)
def resample(node: ResampleFwd, lowering: Lowering) -> None:
    is_maximum = node.resample_mode is ResampleMode.MAXPOOL
    x = widen(lowering.stored(node.x)) if is_maximum else lowering.read(node.x)
    windows, lengths = node.windows, x.shape[2:]
    places = window_positions(lowering, windows, lengths)
    taps = _Taps(
        x.shape[:2] + places,
        node.window,
        lambda axis, place, tap: place * windows[axis].stride + tap - windows[axis].pre,
    )
    if is_maximum:
        _max_pool(node, lowering, x, taps)
    else:
        total = taps.finish(taps.fold("add", lambda tap: tap.read(x, 0)))
        lowering.write(node.y, total / _divisor(node, lengths, places, x.data_type))


def _does_padding_compete(node: ResampleFwd) -> bool:
    return node.padding_mode is not PaddingMode.NEG_INF_PAD


def _max_pool(node: ResampleFwd, lowering: Lowering, x: Value, taps: _Taps) -> None:
    fill = 0 if _does_padding_compete(node) else fold_identity("max", x.data_type)
    y = best = taps.fold("max", lambda tap: tap.read(x, fill))
    may_be_empty = any(max(window.pre, window.post) >= window.size for window in node.windows)
    if may_be_empty and not _does_padding_compete(node):
        has_taps = taps.fold("max", lambda tap: cast(tap.is_inside(x), DataType.INT32)) > 0
        y = where(has_taps, best, max(TYPES[node.x.data_type].lowest, TYPES[x.data_type].lowest))
    lowering.write(node.y, taps.finish(y))
    if node.index is not None:
        lowering.write(node.index, taps.finish(_winners(node, x, taps, fill, best)))


def _winners(node: ResampleFwd, x: Value, taps: _Taps, fill: Number, best: Value) -> Value:
    """Where in its image each maximum lies; -1 for the padding."""
    lengths = x.shape[2:]
    padded = [length + w.pre + w.post for length, w in zip(lengths, node.windows, strict=True)]
    beyond = size_value(sizes.product(padded))

    def position(tap: _Tap, dims: Sequence[Size], margins: Sequence[int]) -> Value:
        return tap.integer(
            lambda _, read: flatten([i + n for i, n in zip(read, margins, strict=True)], dims)
        )

    def index(tap: _Tap, outside: Value | int) -> Value:
        return where(tap.is_inside(x), position(tap, lengths, [0] * len(lengths)), outside)

    def winner(place_of: Callable[[_Tap], Value]) -> Value:
        """The least place of equal maxima or, as in PyTorch, the greatest of a NaN."""

        def rank(tap: _Tap) -> Value:
            value, place = tap.read(x, fill), place_of(tap)
            return where(value.differs(value), -1 - place, where(value.equals(best), place, beyond))

        lowest = taps.fold("min", rank)
        return where(lowest < 0, -1 - lowest, lowest)

    if not _does_padding_compete(node):
        found = winner(lambda tap: index(tap, beyond))
        return where(found.equals(beyond), -1, found)
    # Positions in the padded image grow in the order in which the taps are scanned.
    in_padded = functools.partial(position, dims=padded, margins=node.pre_padding)
    first = winner(in_padded)
    return taps.fold("max", lambda tap: where(in_padded(tap).equals(first), index(tap, -1), -1))


@lowers(ResampleBwd)
def resample_backward(node: ResampleBwd, lowering: Lowering) -> None:
    dy, windows = lowering.read(node.dy), node.windows
    lengths = lowering.dims(node.dx)[2:]
    lowering.require_shape(dy.shape[2:], window_positions(lowering, windows, lengths))
    # Tap t of an element is the t-th last window that starts at or before it.
    taps = _Taps(
        dy.shape[:2] + lengths,
        [ceil_div(window.size, window.stride) for window in windows],
        lambda axis, i, tap: (i + windows[axis].pre) // windows[axis].stride - tap,
    )

    def maximum_share(index: Value, tap: _Tap) -> Value:
        own = tap.integer(lambda i, _: flatten(i[: len(lengths)], lengths))
        return where(tap.read(index, -1).equals(own), tap.read(dy, 0), 0)

    def average_share(tap: _Tap) -> Value:
        share = tap.read(dy / _divisor(node, lengths, dy.shape[2:], dy.data_type), 0)
        for axis, window in enumerate(windows):
            if window.size % window.stride:
                share = where(_offset_in_window(tap, axis, window) < window.size, share, 0)
        return share

    if node.resample_mode is ResampleMode.MAXPOOL and node.index is not None:
        index = widen(lowering.stored(node.index))
        lowering.require_shape(index.shape, dy.shape)
        total = taps.fold("add", functools.partial(maximum_share, index))
    else:
        total = taps.fold("add", average_share)
    lowering.write(node.dx, taps.finish(total))


def _offset_in_window(tap: _Tap, axis: int, window: Window) -> Value:
    return tap.integer(lambda i, read: i[axis] + window.pre - read[axis] * window.stride)
