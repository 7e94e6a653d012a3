"""Convolution in its three directions as `Product`s and `Stencil`s.

Windows over a padded channels-last image are a strided view, so a matrix product reads them where
they lie. The data gradient of a strided convolution is a few dense ones, interleaved.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType, Window
from hipdnn_plugin_sdk.sizes import Size, apply, ceil_div, declared, product
from hipdnn_providers.compiler.index import Coordinates, Index, Shape
from hipdnn_providers.compiler.ir import Value, const
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.compiler.lowering.factors import accumulated
from hipdnn_providers.compiler.tensors import broadcast_to, materialize, reshape, view
from hipdnn_providers.cpu.contraction import (
    as_left,
    contract,
    depth_shares,
    is_contiguous,
    summed_shares,
)
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.products import Product
from hipdnn_providers.cpu.stencil import LONGEST_SPAN, LONGEST_STRIDE, MOST_TAPS, Side, Stencil

# Of a weight gradient: up to this many channels or filters, dy is not worth transposing; and up to
# this many elements, its sum over the images is cut into shares.
_FEW_CHANNELS = 64
_SMALL_FILTERS = 1 << 18


@dataclass(frozen=True)
class _Reach:
    """Along one spatial axis, what the places of a dense correlation read.

    Tap j of place q reads the source at `origin + q * stride + j * dilation`. In phase p it is the
    filter's tap `first_tap + p + j * tap_step`.
    """

    places: Size
    taps: int
    origin: int
    stride: int
    dilation: int
    first_tap: int = 0
    tap_step: int = 1
    phases: int = 1
    first_position: int = 0
    """Of a data gradient: where place 0 of phase 0 lies in it."""

    @property
    def end(self) -> Size:
        return self.origin + (self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def _forward_reaches(spec: Correlation) -> list[_Reach]:
    pairs = zip(spec.windows, spec.features[2:], strict=True)
    return [_Reach(places, w.size, -w.pre, w.stride, w.dilation) for w, places in pairs]


def _gradient_reaches(window: Window, length: Size) -> list[_Reach]:
    """Position `q * stride + p` of the padded image has phase p. Alike phases go together."""
    stride, dilation = window.stride, window.dilation
    taps: dict[int, list[int]] = {}
    for tap in range(window.size):
        taps.setdefault(tap * dilation % stride, []).append(tap)
    common = math.gcd(stride, dilation)
    reaches = []
    for _, alike in itertools.groupby(sorted(taps), lambda p: len(taps[p]) if dilation == 1 else p):
        phase, *others = alike
        last_tap = taps[phase][-1]
        first = ceil_div(window.pre - phase - len(others), stride)
        places = (length + (window.pre - 1 - phase)) // stride + (1 - first)
        if declared(places) > 0:
            reaches.append(
                _Reach(
                    places=places if stride == 1 else apply("max", places, 1),
                    taps=len(taps[phase]),
                    origin=first - last_tap * dilation // stride,
                    stride=1,
                    dilation=dilation // common,
                    first_tap=last_tap,
                    tap_step=-(stride // common),
                    phases=1 + len(others),
                    first_position=first * stride + phase - window.pre,
                )
            )
    return reaches


def _fit_stencil(windows: Sequence[Window]) -> bool:
    return len(windows) <= 2 and all(
        each.size <= MOST_TAPS and each.span <= LONGEST_SPAN and each.stride <= LONGEST_STRIDE
        for each in windows
    )


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _padded(source: Value, lows: Sequence[int], ends: Sequence[Size], lanes: int) -> Value:
    """A channels-last copy of the source's spatial positions from `lows` to below `ends`."""
    batch, channels, *lengths = source.shape
    extents = [end - low for low, end in zip(lows, ends, strict=True)]
    shape = (batch, channels, *extents)
    if declared(channels) >= lanes:
        padded = view(source, shape, lambda i: [*i[:2], *map(Index.__add__, i[2:], lows)], fill=0)
        return materialize(padded, _channels_last(source.rank))
    # Too few channels for a vector, so a line of pixels is copied as one run.
    lines = view(
        source,
        (batch, *lengths[:-1], lengths[-1] * channels),
        lambda i: [i[0], i[-1] % channels, *i[1:-1], i[-1] // channels],
    )
    shifts = [0, *lows[:-1], lows[-1] * channels]
    line_shape = (batch, *extents[:-1], extents[-1] * channels)
    padded = materialize(view(lines, line_shape, lambda i: [*map(Index.__add__, i, shifts)], 0))
    return view(padded, shape, lambda i: [i[0], *i[2:-1], i[-1] * channels + i[1]])


def _multiplied(
    shape: Shape,
    summed: Shape,
    labels: tuple[tuple[int, ...], ...],
    operands: Sequence[Value],
    is_swapped: bool,
) -> Value:
    """A `Product` whose left operand is the first, or if swapped the second."""
    if is_swapped:
        labels, operands = labels[::-1], operands[::-1]
    return contract(Product(shape, summed, labels), *operands)


@dataclass(frozen=True)
class _Planner:
    spec: Correlation
    lowering: Lowering
    lanes: int

    @property
    def _accumulator(self) -> DataType:
        return self.spec.accumulator

    def _image(self, source: Value, reaches: Sequence[Sequence[_Reach]]) -> tuple[Value, list[int]]:
        """The source, channels-last and as padded as any of the reaches need; and its origin."""
        lows = [min(0, *(reach.origin for reach in axis)) for axis in reaches]
        ends = [
            functools.reduce(functools.partial(apply, "max"), (reach.end for reach in axis))
            for axis in reaches
        ]
        are_inside = (
            declared(end) <= declared(size) and (isinstance(end, int) or self._never_pads)
            for end, size in zip(ends, source.shape[2:], strict=True)
        )
        if not any(lows) and all(are_inside):
            return as_left(source, 1, self._accumulator, self.lowering), lows
        return _padded(accumulated(source, self._accumulator), lows, ends, self.lanes), lows

    @property
    def _never_pads(self) -> bool:
        """Whatever the overrides."""
        is_dense = all(window.span == 1 and window.stride == 1 for window in self.spec.windows)
        is_safe = self.spec.direction != "data" or is_dense
        return is_safe and not any(window.pre or window.post for window in self.spec.windows)

    def _windows(self, image: Value, lows: Sequence[int], reaches: Sequence[_Reach]) -> Value:
        """As [batch, group, channel, places..., taps...]."""
        groups, count = self.spec.groups, len(reaches)
        channels = image.shape[1] // groups

        def pick(i: Coordinates) -> list[Index]:
            spatial = (
                i[3 + n] * each.stride + i[3 + count + n] * each.dilation + (each.origin - lows[n])
                for n, each in enumerate(reaches)
            )
            return [i[0], i[1] * channels + i[2], *spatial]

        sizes = (*(each.places for each in reaches), *(each.taps for each in reaches))
        return view(image, (image.shape[0], groups, channels, *sizes), pick)

    def _filters(self, w: Value, reaches: Sequence[_Reach]) -> Value:
        """As [group, channel made, channel read, phases..., taps...]."""
        spec, count = self.spec, len(reaches)
        is_forward = spec.direction == "forward"

        def pick(i: Coordinates) -> list[Index]:
            feature, channel = (i[1], i[2]) if is_forward else (i[2], i[1])
            taps = (
                i[3 + n] + i[3 + count + n] * each.tap_step + each.first_tap
                for n, each in enumerate(reaches)
            )
            return [i[0] * spec.group_filters + feature, channel, *taps]

        sides = (spec.group_filters, spec.group_channels)
        sizes = (*(each.phases for each in reaches), *(each.taps for each in reaches))
        return view(w, (spec.groups, *(sides if is_forward else sides[::-1]), *sizes), pick)

    def _result_shape(self, source: Value, reaches: Sequence[_Reach]) -> Shape:
        spatial = (*(each.places for each in reaches), *(each.phases for each in reaches))
        return (source.shape[0], self.spec.shape[1], *spatial)

    def correlations(
        self, source: Value, w: Value, reaches: Sequence[Sequence[_Reach]]
    ) -> list[Value] | None:
        """For each combination of reaches, a result [batch, channel, places..., phases...]."""
        spec, lowering = self.spec, self.lowering
        combinations = list(itertools.product(*reaches))
        made, read = spec.shape[1] // spec.groups, source.shape[1] // spec.groups
        is_planar = source.shape[1] == 1 or not is_contiguous(source, 1, lowering)
        is_planar = is_planar and source.shape[-1] != 1
        if spec.groups > 1 and declared(made) <= self.lanes // 2:
            can_mix = is_planar or read == 1 or (read == made and self.lanes % declared(read) == 0)
            if can_mix and _fit_stencil(spec.windows) and declared(read) <= self.lanes:
                w = accumulated(w, self._accumulator)
                return [self._stencil(source, w, each, is_planar) for each in combinations]
            if made == 1:
                return None
        pixels = declared(product(source.shape[2:]))
        is_pointwise = self._never_pads and all(
            each.size == each.stride == 1 for each in spec.windows
        )
        if is_planar and is_pointwise and pixels >= 2 * self.lanes:
            (only,) = combinations
            left = as_left(self._filters(w, only), 2, self._accumulator, lowering)
            right = self._windows(accumulated(source, self._accumulator), [0] * len(only), only)
            return [self._product(right, left, only, is_swapped=True)]
        if not (is_contiguous(w, 0, lowering) or is_contiguous(w, 1, lowering)):
            w = materialize(w, _channels_last(w.rank))
        image, lows = self._image(source, reaches)
        w = accumulated(w, self._accumulator)
        return [
            self._product(self._windows(image, lows, each), self._filters(w, each), each)
            for each in combinations
        ]

    def _product(
        self, windows: Value, filters: Value, reaches: Sequence[_Reach], *, is_swapped: bool = False
    ) -> Value:
        count, flat = len(reaches), self._result_shape(windows, reaches)
        shape = (flat[0], *filters.shape[:2], *flat[2:])
        places, phases = range(3, 3 + count), range(3 + count, len(shape))
        channel, *taps = range(len(shape), len(shape) + 1 + count)
        labels = (0, 1, channel, *places, *taps), (1, 2, channel, *phases, *taps)
        summed = (windows.shape[2], *windows.shape[3 + count :])
        return reshape(_multiplied(shape, summed, labels, (windows, filters), is_swapped), flat)

    def _stencil(
        self, source: Value, w: Value, reaches: Sequence[_Reach], is_planar: bool
    ) -> Value:
        count, shape = len(reaches), self._result_shape(source, reaches)
        filters = self._filters(w, reaches)
        _, made, read = filters.shape[:3]
        filters = reshape(filters, (shape[1], *filters.shape[2:]))
        channel, *taps = range(len(shape), len(shape) + 1 + count)
        spatial = [Side(2 + n, taps[n], r.stride, r.dilation) for n, r in enumerate(reaches)]
        rows, columns = [Side(None, None), *spatial][-2:]
        origins = [each.origin for each in reaches]
        extents = [1, *(each.end - each.origin for each in reaches)][-2:]

        def planar(i: Coordinates) -> list[Index]:
            return [i[0], i[1] // made * read + i[2], *map(Index.__add__, i[-count:], origins)]

        def interleaved(i: Coordinates) -> list[Index]:
            own = i[3] if read == made else i[3] // made
            return [i[0], own, *map(Index.__add__, i[3 - count : 3], origins)]

        source = accumulated(source, self._accumulator)
        if is_planar:
            image = view(source, (*shape[:2], read, *extents), planar, fill=0)
            sides, mixing = (Side(None, channel), rows, columns), None
        else:
            image = view(source, (shape[0], *extents, shape[1]), interleaved, fill=0)
            sides, mixing = (rows, columns, Side(1, None)), None if read == 1 else channel
            filters = materialize(filters, [*range(1, filters.rank), 0])
        labels = tuple(range(image.rank - 3)), (1, channel, *range(2 + count, len(shape)), *taps)
        summed = (read, *(each.taps for each in reaches))
        return contract(Stencil(shape, summed, labels, sides, mixing), image, filters)

    def data_gradient(self, dy: Value, w: Value) -> Value | None:
        spec = self.spec
        reaches = list(map(_gradient_reaches, spec.windows, spec.image[2:]))
        if not all(reaches):
            return broadcast_to(const(0, self._accumulator), spec.image)
        results = self.correlations(dy, w, reaches)
        if results is None:
            return None
        if all(window.stride == 1 for window in spec.windows):
            return reshape(results[0], spec.image)
        parts = map(self._interleaved, results, itertools.product(*reaches))
        return functools.reduce(Value.__add__, parts)

    def _interleaved(self, result: Value, reaches: Sequence[_Reach]) -> Value:
        """A part of the data gradient in its places, with 0 between."""
        spec = self.spec

        def pick(i: Coordinates) -> list[Index]:
            places, phases = [], []
            for position, reach, window in zip(i[2:], reaches, spec.windows, strict=True):
                lead = max(0, ceil_div(reach.first_position, window.stride))
                moved = position + (lead * window.stride - reach.first_position)
                places.append(moved // window.stride - lead)
                phases.append(moved % window.stride)
            return [*i[:2], *places, *phases]

        count = len(reaches)
        order = [n for axis in spec.order for n in ([axis] if axis < 2 else [axis, axis + count])]
        return view(materialize(result, order), spec.image, pick, fill=0)

    def weight_gradient(self, x: Value, dy: Value) -> Value | None:
        spec = self.spec
        if spec.groups > 1 and spec.group_channels * spec.group_filters <= 4:
            return None
        reaches, count = _forward_reaches(spec), len(spec.windows)
        windows = self._windows(*self._image(x, [[each] for each in reaches]), reaches)
        batch, places = dy.shape[0], dy.shape[2:]
        shares = depth_shares(spec.filters, batch, batch * product(places), _SMALL_FILTERS)
        images = batch // shares
        shape = (spec.groups, spec.group_filters, *spec.filters[1:], shares)
        share, image, *place_labels = range(len(shape) - 1, len(shape) + 1 + count)
        labels = (
            (share, image, 0, 2, *place_labels, *range(3, 3 + count)),
            (share, image, 0, 1, *place_labels),
        )
        dy = accumulated(dy, self._accumulator)
        # A large result pays for a transposed dy, with which each row of a tile is contiguous.
        is_swapped = min(spec.group_channels, spec.group_filters) > _FEW_CHANNELS
        if is_swapped:
            dy = as_left(dy, dy.rank - 1, self._accumulator, self.lowering)
        gradients = reshape(dy, (batch, spec.groups, spec.group_filters, *places))
        operands = [
            view(each, (shares, images, *each.shape[1:]), lambda i: [i[0] * images + i[1], *i[2:]])
            for each in (windows, gradients)
        ]
        shared = _multiplied(shape, (images, *places), labels, operands, is_swapped)
        order = [n for axis in spec.order for n in ([axis + 1] if axis else [0, 1])]
        return summed_shares(shared, spec.filters, order)


def correlation(
    spec: Correlation, operands: Sequence[Value], lowering: Lowering, target: Target
) -> Value | None:
    planner = _Planner(spec, lowering, PROCESSORS[target.arch].lanes)
    if spec.direction == "data":
        return planner.data_gradient(*operands)
    if spec.direction == "weights":
        return planner.weight_gradient(*operands)
    results = planner.correlations(operands[0], operands[1], [[r] for r in _forward_reaches(spec)])
    return reshape(results[0], spec.shape) if results else None
