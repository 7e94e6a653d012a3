"""How a convolution is brought to the direct loop. Tuned on an H200 with benchmarks/kernels.py."""

import math
from dataclasses import replace

from hipdnn_plugin_sdk import Knob
from hipdnn_plugin_sdk.sizes import ceil_div, declared
from hipdnn_providers.compiler.index import Axis, coordinates_of, flatten, volume
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.compiler.tensors import materialize
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.convolution import Axes
from hipdnn_providers.gpu.contraction.direct import NO_AXIS, Direct
from hipdnn_providers.gpu.contraction.layouts import ordered
from hipdnn_providers.gpu.contraction.planning import Planner

_LARGEST_GROUP = 4
_LONGEST_STRIP = 14
_MOST_TAPS = 32
_THREADS_A_UNIT = 1024
# From this many results, it pays to repack the filter and to compile for the image's width.
_LEAST_LARGE = 2**21


def suits_direct_loop(spec: Correlation) -> bool:
    is_depthwise = spec.groups > 1 and spec.group_channels == 1
    return is_depthwise or max(spec.group_channels, spec.group_filters) <= _LARGEST_GROUP


def _split(planner: Planner, axis: Axis, length: int) -> Axis:
    """The inner part of an axis."""
    if length == 1 or axis.size == 1:
        return NO_AXIS
    planner.terms, _, inner = planner.terms.split(axis, length)
    return inner


def _is_channels_last(spec: Correlation, axes: Axes, planner: Planner) -> bool:
    if spec.direction != "weights":
        return spec.order[-1] == 1
    layout = planner.layout(0)
    return layout is not None and any(layout.step(a) == 1 for a in (axes.group, axes.channel))


def _strip_length(places: int, halo: int, most: int, multiple: int) -> int:
    """The length that loads and computes the fewest rows."""
    lengths = range(multiple, max(most, multiple) + 1, multiple)
    return min(lengths, key=lambda length: -(-places // length) * (length + halo))


def _add_shares(planner: Planner, is_last: bool, results_a_thread: int) -> list[Axis]:
    """Spread a weight gradient's depth over enough threads, each with a partial sum."""
    terms, shares = planner.terms, []
    depth = list(ordered(terms.depth, planner.layout(0)))
    wanted = planner.target.compute_units * _THREADS_A_UNIT * results_a_thread // volume(terms.axes)
    wanted = min(wanted, volume(depth) // 4)
    if not is_last and depth:
        # Neighbouring threads must read neighbouring places.
        depth.insert(0, depth.pop())
        wanted = max(wanted, min(declared(depth[0].size), 32))
    for axis in depth:
        size = declared(axis.size)
        count = ceil_div(size, ceil_div(size, max(wanted, 1)))
        if isinstance(count, int) and count > 1:
            terms, _, share = terms.split(axis, count)
            terms = replace(terms, depth=tuple(a for a in terms.depth if a != share))
            shares.append(share)
            planner.terms = terms
            wanted //= count
    return shares


def through_direct_loop(spec: Correlation, axes: Axes, planner: Planner) -> Value:
    def given(which: Knob) -> int:
        return int(planner.knobs[which.name])

    is_last, is_data = _is_channels_last(spec, axes, planner), spec.direction == "data"
    results = math.prod(map(declared, spec.image if is_data else spec.features))
    is_large = results >= _LEAST_LARGE
    own, other = (axes.channel, axes.filter) if is_data else (axes.filter, axes.channel)
    across = own if own.size != 1 else axes.group
    most_lanes = (given(knob.DIRECT_LANES) or 4) if is_last else 1
    lanes = _split(planner, across, math.gcd(declared(across.size), most_lanes))
    shared = NO_AXIS
    if is_last and across is own and spec.direction != "weights":
        shared = _split(planner, other, math.gcd(declared(other.size), _LARGEST_GROUP))

    # The strip runs down the outermost spatial axis, unless neighbouring threads need that.
    dims = [n for n, place in enumerate(axes.places) if place.size != 1][: None if is_last else -1]
    strip = taps = NO_AXIS
    if dims and declared(axes.taps[dims[0]].size) <= _MOST_TAPS:
        window, place, taps = spec.windows[dims[0]], axes.places[dims[0]], axes.taps[dims[0]]
        threads = planner.target.compute_units * _THREADS_A_UNIT // 2 * declared(lanes.size)
        most = min(_LONGEST_STRIP // (1 if is_data else min(window.stride, 2)), results // threads)
        multiple = window.stride if is_data and window.stride <= _LONGEST_STRIP else 1
        length = given(knob.DIRECT_STRIP) or _strip_length(
            declared(place.size), window.size - 1, most, multiple
        )
        strip = _split(planner, place, -(-length // multiple) * multiple)

    partial_order = None
    if spec.direction == "weights":
        strip, taps = taps, strip
        whole = planner.terms
        # The written-out axes are neither threads nor loops, so they sit this out.
        planner.terms = replace(whole, depth=tuple(a for a in whole.depth if a != taps))
        if shares := _add_shares(planner, is_last, volume([strip, lanes])):
            sizes = [share.size for share in shares]
            planner.add_shares(flatten(coordinates_of(shares), sizes), volume(shares))
            filters = (*range(2, len(spec.filters) + 1), 1)
            partial_order = (0, *filters)
        threads_order = ordered(planner.terms.axes, planner.layout(0))
    else:
        layout = planner.layout(1)
        is_scattered = layout is None or (lanes.size != 1 and layout.step(lanes) != 1)
        if is_scattered and planner.switch(knob.PRODUCT_REPACK, is_large):
            inner, outer = (2, 1) if is_data else (1, 2)
            value = materialize(
                planner.values[1], [outer, *range(3, len(spec.filters) + 1), 0, inner]
            )
            planner.replace_operand(1, value, planner.terms.factors[1].coordinates)
        threads_order = tuple(sorted(planner.terms.axes, key=lambda a: -planner.result_step(a)))

    direct = Direct(
        planner.terms,
        tuple(axis for axis in threads_order if axis not in (lanes, strip)),
        lanes,
        strip,
        taps,
        shared,
        block=given(knob.DIRECT_THREADS) or 128,
        unroll=given(knob.DIRECT_UNROLL) or (3 if shared is NO_AXIS else 1),
        is_specialised=is_large,
    )
    return planner.result(direct, partial_order)
