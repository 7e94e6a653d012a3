"""The loop for sums too small for the matrix units: depthwise filters, and tiny groups.

A thread keeps a strip of results down one spatial axis, so each row that it loads serves every
tap that meets it. The tile is [threads, lanes], which gives all loads the same layout.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import declared, known_factor
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Atom, Axis, Index, coordinates_of, volume
from hipdnn_providers.compiler.ir import Value, const, where
from hipdnn_providers.compiler.kernel import AnchorKernel, Operand, always, values_of
from hipdnn_providers.compiler.lowering.factors import accumulated
from hipdnn_providers.compiler.numbers import widen
from hipdnn_providers.compiler.tensors import Anchor, anchor
from hipdnn_providers.gpu.contraction import matrix_units, walks
from hipdnn_providers.gpu.contraction.sums import (
    Limit,
    Placement,
    Sum,
    element,
    make_axes,
    placed_stores,
    total,
)
from hipdnn_providers.gpu.contraction.walks import Part
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import Draft, Source
from hipdnn_providers.gpu.spelling import WIDEN_BFLOAT16_PAIRS
from hipdnn_providers.gpu.tile import Tile, precise_values

NO_AXIS = Axis(-1, 1)


@dataclass(frozen=True)
class Direct(Anchor):
    """A sum whose axes each have a role. An axis of size 1 stands for none."""

    terms: Sum
    threads: tuple[Axis, ...]
    lanes: Axis
    """Results side by side in a vector."""
    strip: Axis
    """Results that are written out one by one."""
    taps: Axis
    """The part of the depth that is written out. The rest is loops."""
    shared: Axis
    """A part of the depth along which the first operand is loaded as a vector, for all lanes."""
    block: int
    unroll: int
    is_specialised: bool = False
    """Whether the distances between rows are written out, which saves their address arithmetic."""


def total_of_shares(partial: Value, order: Sequence[int], target: Target) -> Value:
    """The sum over dim 0, in a fixed order. A thread has many shares' loads in flight at once.

    The other dims lie in memory in `order`.
    """
    share, *axes = make_axes(partial.shape)
    places = Placement(coordinates_of([share, *axes]), partial.shape), Placement((), ())
    result = Placement(coordinates_of(axes), partial.shape[1:])
    terms, lanes = Sum(places, result, (share,), partial.data_type), NO_AXIS
    threads = [axes[dim] for dim in order if axes[dim].size != 1]
    is_large = volume(axes) >= target.compute_units * 512
    if is_large and known_factor(threads[-1].size) % 4 == 0:
        terms, threads[-1], lanes = terms.split(threads[-1], 4)
    # Counts come in two classes, so that few kernels serve them all.
    terms, _, taps = terms.split(share, 8 if is_large or declared(share.size) <= 8 else 32)
    threads = [axis for axis in threads if axis.size != 1]
    spec = Direct(terms, tuple(threads), lanes, NO_AXIS, taps, NO_AXIS, block=128, unroll=0)
    operands = (partial, const(1, partial.data_type))
    return anchor(spec, operands, [(result.shape, partial.data_type)])[0]


def emit_direct(kernel: AnchorKernel, target: Target, knobs: Knobs) -> Draft:
    return _Writer(kernel, target, knobs).draft()


def _points(axis: Axis) -> list[dict[Atom, Index]]:
    return [{axis: Index.of(position)} for position in range(declared(axis.size))]


class _Writer:
    def __init__(self, kernel: AnchorKernel, target: Target, knobs: Knobs) -> None:
        assert isinstance(kernel.spec, Direct)
        self._kernel, self._spec, self._target = kernel, kernel.spec, target
        self._source = Source("direct", target, knobs)

    def draft(self) -> Draft:
        spec, source, terms = self._spec, self._source, self._spec.terms
        places = [terms.result.substitute(point) for point in _points(spec.strip)]
        epilogues = [placed_stores(self._kernel.epilogues[0], place) for place in places]
        precise = precise_values(store for stores, _ in epilogues for store in stores)
        threads = Part(spec.threads, spec.block if spec.threads else 1)
        shape = [threads.length, declared(spec.lanes.size)]
        start = threads.start(source, "tl.program_id(0)")
        spans = walks.spans(source, (threads,), [start], 0, 1, masks_all=True)
        tile = Tile(source, shape, [*spans, self._vector(spec.lanes)], precise)
        tile.writes_out_constants = spec.is_specialised
        totals = [matrix_units.start_total(source, shape, terms.accumulator) for _ in places]
        with self._loops(tile) as inside:
            self._accumulate(inside, totals)

        # An output may share an input's memory, so every row is computed before any is stored.
        finished = []
        for place, name, (stores, guard) in zip(places, totals, epilogues, strict=True):
            row, result = tile.inside(), total(0, place, terms.accumulator)
            values = values_of(stores)
            tile.prepare(values, lambda _: True)
            row.names[result] = name
            finished.append((row, stores, guard))
            for value in values:
                row.value(value)
        for row, stores, guard in finished:
            row.store(stores, None if guard is always() else row.value(guard))

        loaded = [operand.value for operand in self._kernel.operands[0]]
        return source.draft(
            [threads.tiles],
            spec.block // self._target.warp_size,
            nodes=self._kernel.nodes,
            strategy=f"direct, {len(places)}x{shape[1]} results a thread, {spec.block} threads",
            bytes_moved=Accesses(self._kernel.epilogues[0].stores, loaded).byte_count,
        )

    def _vector(self, axis: Axis) -> Span:
        count = declared(axis.size)
        if count == 1:
            return Span((), "0")
        return Span((axis,), self._source.assign(arange(count, 1, 2), "lane"), None, count, 1)

    @contextlib.contextmanager
    def _loops(self, tile: Tile) -> Iterator[Tile]:
        spec, source = self._spec, self._source
        looped = [axis for axis in spec.terms.depth if axis not in (spec.taps, spec.shared)]
        with contextlib.ExitStack() as stack:
            for axis in looped:
                if axis is looped[-1] and isinstance(axis.size, int) and axis.size <= spec.unroll:
                    bounds = [str(axis.size), f"loop_unroll_factor={axis.size}"]
                else:
                    bounds = [source.integer(axis.size)]
                tile = tile.inside(Span((axis,), stack.enter_context(walks.loop(source, *bounds))))
            yield tile

    def _accumulate(self, tile: Tile, totals: list[str]) -> None:
        spec, operands = self._spec, self._kernel.operands[0]
        pairs = itertools.product(zip(totals, _points(spec.strip), strict=True), _points(spec.taps))
        products = []
        for (name, row), tap in pairs:
            terms = spec.terms.substitute(row | tap)
            first, second = terms.factors
            if any(limit.never_holds for limit in (*terms.limits, *first.limits, *second.limits)):
                continue
            lefts = self._columns(tile, operands[0], first, terms.limits)
            for left, point in zip(lefts, _points(spec.shared), strict=True):
                right = self._read(tile, operands[1], second.substitute(point), terms.limits)
                products.append((name, left, right))
        # All loads come first, so that they are in flight together.
        for name, *factors in products:
            self._source.line(f"{name} += {' * '.join(self._widened(tile, f) for f in factors)}")

    def _widened(self, tile: Tile, value: Value) -> str:
        wide = accumulated(value, self._spec.terms.accumulator)
        is_vector = not value.axes.isdisjoint((self._spec.lanes, self._spec.shared))
        is_packed = is_vector and value.data_type is DataType.BFLOAT16
        if is_packed and self._target.kind == "cuda" and wide not in tile.names:
            tile.names[wide] = self._source.assign(WIDEN_BFLOAT16_PAIRS.format(tile.value(value)))
        return tile.value(wide)

    def _read(
        self, tile: Tile, operand: Operand, place: Placement, limits: tuple[Limit, ...]
    ) -> Value:
        """Load an element unless it was already, giving 0 outside the limits."""
        value, guard = element(operand, place, limits)
        if value.op != "load" or value.args[0] is not guard:
            return value if guard is always() else where(guard, widen(value), 0)
        if value not in tile.names:
            tile.names[value] = tile.padded_load(value)
        return value

    def _columns(
        self, tile: Tile, operand: Operand, place: Placement, limits: tuple[Limit, ...]
    ) -> list[Value]:
        """The first operand at each point of `shared`."""
        shared, source = self._spec.shared, self._source
        places = [place.substitute(point) for point in _points(shared)]
        kind = self._spec.terms.accumulator
        values = [accumulated(element(operand, each, limits)[0], kind) for each in places]
        if len(values) == 1 or len(set(values)) < len(values):
            return [self._read(tile, operand, each, limits) for each in places]
        if values[0] not in tile.names:
            wide = tile.inside(self._vector(shared))
            whole = self._widened(wide, self._read(wide, operand, place, limits))
            columns = [source.assign(f"tl.broadcast_to({whole}, {[tile.shape[0], len(values)]})")]
            while len(columns) < len(values):
                halves = [(source.fresh("even"), source.fresh("odd")) for _ in columns]
                shape = [tile.shape[0], len(values) // len(columns) // 2, 2]
                for column, (even, odd) in zip(columns, halves, strict=True):
                    source.line(f"{even}, {odd} = tl.split({column}.reshape({shape}))")
                columns = [name for side in zip(*halves, strict=True) for name in side]
            tile.names.update(zip(values, columns, strict=True))
        return values
