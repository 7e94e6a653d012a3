"""How a convolution is brought to the direct loop. Tuned on an H200 with benchmarks/kernels.py."""

import math
from dataclasses import replace

from hipdnn_plugin_sdk import Knob
from hipdnn_plugin_sdk.sizes import ceil_div, declared
from hipdnn_providers.compiler.index import Axis, coordinates_of, flatten, volume
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.convolution import Axes
from hipdnn_providers.gpu.contraction.direct import NO_AXIS, Direct
from hipdnn_providers.gpu.contraction.layouts import ordered
from hipdnn_providers.gpu.contraction.planning import Planner

_LARGEST_GROUP = 8
_LONGEST_STRIP = 14
_MOST_TAPS = 32
_THREADS_A_UNIT = 1024
# From this many results, it pays to repack the filter and to compile for the image's width.
_LEAST_LARGE = 2**21


def suits_direct_loop(spec: Correlation) -> bool:
    is_depthwise = spec.groups > 1 and spec.group_channels == 1
    largest = _LARGEST_GROUP if spec.groups > 1 and spec.direction != "weights" else 4
    return is_depthwise or max(spec.group_channels, spec.group_filters) <= largest


def through_direct_loop(spec: Correlation, axes: Axes, planner: Planner) -> Value:
    return _Strips(spec, axes, planner).result()


class _Strips:
    def __init__(self, spec: Correlation, axes: Axes, planner: Planner) -> None:
        self._spec, self._axes, self._planner = spec, axes, planner
        self._is_data = spec.direction == "data"
        self._points = math.prod(map(declared, spec.image if self._is_data else spec.features))
        self._is_last = spec.order[-1] == 1
        if spec.direction == "weights":
            layout, channels = planner.layout(0), (axes.group, axes.channel)
            self._is_last = layout is not None and any(layout.step(a) == 1 for a in channels)

    def result(self) -> Value:
        planner, dim = self._planner, self._strip_dim()
        taps = NO_AXIS if dim is None else self._axes.taps[dim]
        lanes, shared = self._vectors(declared(taps.size))
        strip = NO_AXIS if dim is None else self._strip(dim, declared(lanes.size))
        partial_order = None
        if self._spec.direction == "weights":
            # The filter's rows are the results now, and the strip of places is summed over.
            strip, taps = taps, strip
            partial_order = self._add_shares(taps, volume([strip, lanes]))
            threads = ordered(planner.terms.axes, planner.layout(0))
        else:
            self._repack_filter(lanes)
            threads = tuple(sorted(planner.terms.axes, key=lambda a: -planner.result_step(a)))
        direct = Direct(
            planner.terms,
            tuple(axis for axis in threads if axis not in (lanes, strip)),
            lanes,
            strip,
            taps,
            shared,
            block=self._given(knob.DIRECT_THREADS) or 128,
            unroll=self._given(knob.DIRECT_UNROLL) or (3 if volume([taps, shared]) <= 5 else 1),
            is_specialised=self._points >= _LEAST_LARGE,
        )
        return planner.result(direct, partial_order)

    def _given(self, which: Knob) -> int:
        return int(self._planner.knobs[which.name])

    def _split(self, axis: Axis, length: int) -> Axis:
        """The inner part of an axis."""
        if length == 1 or axis.size == 1:
            return NO_AXIS
        self._planner.terms, _, inner = self._planner.terms.split(axis, length)
        return inner

    def _strip_dim(self) -> int | None:
        """The outermost spatial dim, unless neighbouring threads need it."""
        dims = [dim for dim, place in enumerate(self._axes.places) if place.size != 1]
        dims = dims if self._is_last else dims[:-1]
        return dims[0] if dims and declared(self._axes.taps[dims[0]].size) <= _MOST_TAPS else None

    def _vectors(self, taps: int) -> tuple[Axis, Axis]:
        """The lanes and the shared channels, for which a column of the filter fits registers."""
        if not self._is_last:
            return NO_AXIS, NO_AXIS
        axes = self._axes
        own, other = (axes.channel, axes.filter) if self._is_data else (axes.filter, axes.channel)
        across = own if own.size != 1 else axes.group
        # Fewer lanes leave room for more threads, which wins where each row is used most often.
        is_plain = self._spec.direction == "forward" and all(
            w.stride == 1 for w in self._spec.windows
        )
        is_dense = is_plain and across is not own and self._points >= 8 * _LEAST_LARGE
        most = self._given(knob.DIRECT_LANES) or (2 if is_dense or taps > 16 else 4)
        lanes = self._split(across, math.gcd(declared(across.size), most))
        if across is not own or self._spec.direction == "weights":
            return lanes, NO_AXIS
        most = 4 if taps <= 4 else 2 if taps <= 8 else 1
        return lanes, self._split(other, math.gcd(declared(other.size), most))

    def _strip(self, dim: int, lanes: int) -> Axis:
        """Of the lengths that leave the device enough threads, the one that loads fewest rows."""
        window, place = self._spec.windows[dim], self._axes.places[dim]
        threads = self._planner.target.compute_units * _THREADS_A_UNIT // 2
        most = _LONGEST_STRIP // (1 if self._is_data else min(window.stride, 2))
        most = min(most, self._points // (threads * lanes))
        # Whole strides make it known at compile time which taps meet each row of a data gradient.
        multiple = window.stride if self._is_data and window.stride <= _LONGEST_STRIP else 1
        length = self._given(knob.DIRECT_STRIP) or min(
            range(multiple, max(most, multiple) + 1, multiple),
            key=lambda n: ceil_div(declared(place.size), n) * (n + window.size - 1),
        )
        return self._split(place, ceil_div(length, multiple) * multiple)

    def _repack_filter(self, lanes: Axis) -> None:
        planner, layout = self._planner, self._planner.layout(1)
        is_scattered = layout is None or (lanes.size != 1 and layout.step(lanes) != 1)
        if is_scattered and planner.switch(knob.PRODUCT_REPACK, self._points >= _LEAST_LARGE):
            inner, outer = (2, 1) if self._is_data else (1, 2)
            planner.copy(1, [outer, *range(3, planner.values[1].rank), 0, inner])

    def _add_shares(self, written_out: Axis, results_a_thread: int) -> list[int] | None:
        """Spread a weight gradient's depth over enough threads; the partial sums' order, if any."""
        planner, terms = self._planner, self._planner.terms
        depth = [axis for axis in ordered(terms.depth, planner.layout(0)) if axis != written_out]
        threads = planner.target.compute_units * _THREADS_A_UNIT
        wanted = min(threads * results_a_thread // volume(terms.axes), volume(depth) // 4)
        if not self._is_last and depth:
            # Neighbouring threads must read neighbouring places.
            depth.insert(0, depth.pop())
            wanted = max(wanted, min(declared(depth[0].size), 32))
        shares = []
        for axis in depth:
            size = declared(axis.size)
            count = declared(ceil_div(size, ceil_div(size, max(wanted, 1))))
            if count > 1:
                terms, _, share = terms.split(axis, count)
                terms = replace(terms, depth=tuple(each for each in terms.depth if each != share))
                shares.append(share)
                wanted //= count
        if not shares:
            return None
        planner.terms, sizes = terms, [share.size for share in shares]
        planner.add_shares(flatten(coordinates_of(shares), sizes), volume(shares))
        return [0, *range(2, len(self._spec.filters) + 1), 1]
