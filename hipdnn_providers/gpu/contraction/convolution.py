"""Each direction of a convolution as a sum, and how it is brought to the matrix loop."""

from dataclasses import dataclass, replace

from hipdnn_backend.model import Window
from hipdnn_plugin_sdk.sizes import ceil_div, declared
from hipdnn_providers.compiler.index import ZERO, Axis, Index, coordinates_of
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.compiler.tensors import materialize
from hipdnn_providers.gpu.contraction.layouts import padded, split_dim
from hipdnn_providers.gpu.contraction.planning import Planner
from hipdnn_providers.gpu.contraction.sums import Limit, Placement, Sum, make_axes
from hipdnn_providers.gpu.tiling import power_of_two

# Operands are x [N, groups, C, ...], y [N, groups, K, ...] and w [groups, K, C, ...].
_FILTERS, _CHANNELS = 1, 2


@dataclass(frozen=True)
class Axes:
    image: Axis
    group: Axis
    filter: Axis
    channel: Axis
    places: tuple[Axis, ...]
    """In y; for the data gradient, in x."""
    taps: tuple[Axis, ...]
    """For the data gradient, those that can meet one place."""

    @staticmethod
    def of(spec: Correlation) -> "Axes":
        is_data = spec.direction == "data"
        places = (spec.image if is_data else spec.features)[2:]
        taps = [_taps_met(window) if is_data else window.size for window in spec.windows]
        sizes = [spec.image[0], spec.groups, spec.group_filters, spec.group_channels]
        image, group, filters, channels, *rest = make_axes([*sizes, *places, *taps])
        count = len(places)
        return Axes(image, group, filters, channels, tuple(rest[:count]), tuple(rest[count:]))


def _taps_met(window: Window) -> int:
    return window.size if window.stride == 1 else ceil_div(window.span, window.stride)


def grouped_operands(spec: Correlation, first: Value, second: Value) -> list[Value]:
    second = split_dim(second, int(spec.direction == "weights"), spec.groups)
    return [split_dim(first, 1, spec.groups), second]


def _readers(window: Window, place: Index, tap: Index) -> tuple[Index, Index, list[Limit]]:
    """For a place in x, its `tap`-th place in y, the tap between them, and when they exist."""
    if window.stride == 1:
        return place + window.pre - tap * window.dilation, tap, []
    reach = (place + window.pre) % window.stride + tap * window.stride
    limits = [Limit(reach, window.span)] if window.span % window.stride else []
    limits += [Limit(reach % window.dilation, 1)] if window.dilation > 1 else []
    return (place + window.pre) // window.stride - tap, reach // window.dilation, limits


def as_sum(spec: Correlation, axes: Axes, values: list[Value]) -> Sum:
    n, g, k, c = coordinates_of((axes.image, axes.group, axes.filter, axes.channel))
    places, taps = coordinates_of(axes.places), coordinates_of(axes.taps)
    limits: list[Limit] = []
    if spec.direction == "data":
        readers = list(map(_readers, spec.windows, places, taps))
        first = (n, g, k, *(reader[0] for reader in readers))
        second = (g, k, c, *(reader[1] for reader in readers))
        result, depth = (n, g * spec.group_channels + c, *places), (*axes.taps, axes.filter)
        limits = [limit for reader in readers for limit in reader[2]]
    elif spec.direction == "forward":
        first, second = (n, g, c, *spec.read_by(places, taps)), (g, k, c, *taps)
        result, depth = (n, g * spec.group_filters + k, *places), (*axes.taps, axes.channel)
    else:
        first, second = (n, g, c, *spec.read_by(places, taps)), (n, g, k, *places)
        result, depth = (g * spec.group_filters + k, c, *taps), (axes.image, *axes.places)
    factors = Placement(first, values[0].shape), Placement(second, values[1].shape)
    depth = tuple(axis for axis in depth if axis.size != 1)
    return Sum(factors, Placement(result, spec.shape), depth, spec.accumulator, tuple(limits))


def _split_phases(spec: Correlation, axes: Axes, planner: Planner) -> None:
    """Take apart the places in x that different taps meet, so that no step is wasted."""
    spare = max(axis.number for axis in axes.taps) + 1
    for window, place, tap in zip(spec.windows, axes.places, axes.taps, strict=True):
        if window.stride == 1:
            continue
        terms, phase = planner.terms, ZERO
        is_even = window.span % window.stride == 0
        if place.size != 1:
            # Where every phase has as many taps, they meet the same places and can be columns.
            shift = window.pre % window.stride if is_even else 0
            terms, _, inner = terms.split(place, window.stride, shift)
            phase = Index.of(inner)
        if not is_even:
            last = Index.of(window.span + window.stride - 1) - (phase + window.pre) % window.stride
            counted = tap if tap.size != 1 else Axis(-(spare := spare + 1), 1)
            planner.extents += ((counted, last // window.stride),)
        planner.terms = terms
    dilated = tuple(limit for limit in planner.terms.limits if limit.size == 1)
    has_gaps = any(window.dilation > 1 and window.stride > 1 for window in spec.windows)
    planner.terms = replace(planner.terms, limits=dilated if has_gaps else ())


def _repack_few_channels(spec: Correlation, axes: Axes, planner: Planner) -> None:
    """Pad x, so that one vector holds the channels of neighbouring taps and is never masked."""
    width, window, tap = planner.full_width, spec.windows[-1], axes.taps[-1]
    channels = power_of_two(spec.group_channels)
    while channels < width and (channels * window.stride % width or window.dilation > 1):
        channels *= 2
    planner.lengthen(axes.channel, channels)
    if axes.channel.size == 1:
        channels = 1
    longer = planner.lengthen(tap, width // channels)
    if longer != tap and spec.direction == "forward":
        planner.voided = (Limit(Index.of(longer), tap.size),)

    place, margins = planner.terms.factors[0], [0, 0, 0, *(w.pre for w in spec.windows)]
    windows = [*spec.windows[:-1], replace(window, size=declared(longer.size))]
    lengths = [(n - 1) * w.stride + w.span for n, w in zip(spec.features[2:], windows, strict=True)]
    value = padded(planner.values[0], (*place.shape[:2], channels, *lengths), margins)
    order = [0, 1, *range(3, value.rank), _CHANNELS]
    coordinates = [index + n for index, n in zip(place.coordinates, margins, strict=True)]
    planner.replace_operand(0, materialize(value, order), coordinates)
    if spec.direction == "forward":
        is_overlapping = window.size > window.stride and window.dilation == 1
        planner.overlapping_run = channels * declared(longer.size) * is_overlapping
        planner.copy(1, [0, *order[2:], _FILTERS] if planner.lacks_matrix_units else order)


def through_matrix_loop(spec: Correlation, axes: Axes, planner: Planner) -> Value:
    if spec.direction == "data":
        _split_phases(spec, axes, planner)
    if planner.wants_repacking(0):
        if spec.direction == "data" or spec.group_channels >= planner.full_width:
            planner.repack(0, _CHANNELS)
        else:
            _repack_few_channels(spec, axes, planner)
            if spec.direction == "forward":
                return planner.product()
    if planner.wants_repacking(1):
        planner.repack(1, _inner_dim_of_second(spec, planner))
    return planner.product()


def _inner_dim_of_second(spec: Correlation, planner: Planner) -> int:
    if spec.direction == "weights":
        return _CHANNELS
    summed, own = (_FILTERS, _CHANNELS) if spec.direction == "data" else (_CHANNELS, _FILTERS)
    return own if planner.lacks_matrix_units else summed
