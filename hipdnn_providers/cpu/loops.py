"""Kernels with no main loop, each as one launch: maps, and folds along or across rows."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared, product
from hipdnn_providers.compiler.access import Access, Accesses
from hipdnn_providers.compiler.folds import fold_stages
from hipdnn_providers.compiler.index import Axis, volume
from hipdnn_providers.compiler.ir import FLOAT_FUNCTIONS, Value, postorder
from hipdnn_providers.compiler.kernel import LoopKernel, Store, values_of
from hipdnn_providers.compiler.tensors import fold_identity
from hipdnn_providers.cpu import operations, vectors
from hipdnn_providers.cpu.function import Draft, Function, Variable
from hipdnn_providers.cpu.layout import HELD_LENGTH, Layout
from hipdnn_providers.cpu.point import Point, Supplier, length_of, streams_along, supplier
from hipdnn_providers.cpu.register import Register
from hipdnn_providers.cpu.walks import (
    Cut,
    Held,
    Range,
    digits,
    stage_crossed,
    sweep,
    task_ranges,
    walk,
    whole,
)

# A float32 sum takes at most this many terms before it is added to a float64 one.
_SHORT_SUM = 64
# How many rows a fold across them reads side by side.
_ROW_GROUP = 8
# Of a transposing map: the elements along the loads' axis, and along the stores'.
_CROSSED_TILE = (128, 64)
# These bound the scratch for values that are staged, or kept from one pass over a row to the next.
_MOST_STAGED = 16
_LONGEST_KEPT_ROW = 65536
_MOST_KEPT = 2


def _kind(value: Value) -> str:
    return operations.kind_of(value.data_type)


def _identity(function: Function, fold: Value, lanes: int) -> Register:
    number = fold_identity(fold.attr[0], fold.data_type)
    return operations.constant(function, number, fold.data_type).spread(lanes)


def _combine(fold: Value, total: Register, term: Register) -> Register:
    return operations.apply(fold.attr[0], total, term)


def _term(point: Point, fold: Value) -> Register:
    body, mask = point.vector(fold.args[0]), point.lanes.mask
    return mask.select(body, _identity(point.function, fold, 1)) if mask else body


def _widened(fold: Value, total: Register) -> Register:
    is_rounded = fold.attr[0] == "add" and fold.data_type is DataType.FLOAT
    return total.resize("double") if is_rounded else total


def _saved(point: Point, values: Iterable[Value]) -> list[Value]:
    return [value for value in postorder(values, point.given.__contains__) if value.op == "saved"]


class LoopWriter:
    """With `shares`, an axis that the stores name, a task folds only its part of each row."""

    def __init__(
        self, kernel: LoopKernel, layout: Layout, target: Target, shares: Axis | None = None
    ) -> None:
        self._kernel, self._layout, self._target, self._shares = kernel, layout, target, shares
        self._stages = fold_stages(values_of(kernel.stores), kernel.rows)
        self._per_row = [store for store in kernel.stores if store.axes.isdisjoint(kernel.rows)]
        self._per_point = [store for store in kernel.stores if store not in self._per_row]
        streams = streams_along(Accesses(kernel.stores), layout.inner)
        is_large = sum(each.byte_count for each in streams) > 4 * target.cache_bytes
        self._ahead = [each for each in streams if is_large and not each.is_store]
        self._written = [each for each in streams if is_large and each.is_store]

    def draft(self) -> Draft:
        if not self._kernel.rows:
            return self._transposing_map() if self._layout.crossed else self._map()
        return self._along_rows() if self._layout.is_along_rows else self._across_rows()

    def _finish(self, function: Function, cuts: Sequence[Cut], strategy: str) -> Draft:
        tasks: Size = product(cut.count for cut in cuts)
        strategy += f"{', split' if self._shares else ''}, {self._layout.lanes} lanes"
        moved = Accesses(self._kernel.stores).byte_count
        return function.draft(tasks, self._kernel.nodes, strategy, moved)

    def _sweep(self, point: Point, span: Range) -> Iterable[Point]:
        return sweep(point, self._layout.inner, span, self._layout.lanes, is_aligned=True)

    def _repeated(self, point: Point, stores: Sequence[Store], looped: set[Axis]) -> list[Value]:
        """What varies along the inner run but not along `looped`, and takes more than a load."""
        inner = self._layout.inner
        found: dict[Value, None] = {}
        for value in postorder(values_of(stores), point.given.__contains__):
            if not value.axes.isdisjoint(looped):
                found |= dict.fromkeys(arg for arg in value.args if arg.axes.isdisjoint(looped))
        return [
            value
            for value in found
            if value.data_type in (DataType.FLOAT, DataType.DOUBLE)
            and not value.axes.isdisjoint(inner)
            and value.op not in ("load", "cast")
            and value not in point.given
        ][:_MOST_STAGED]

    def _hold(self, point: Point, values: Sequence[Value], span: Range) -> Point:
        """The point, with these values computed once for a span of the inner run."""
        held = {value: self._room(point, _kind(value), span) for value in values}
        if held:
            for vector in self._sweep(point, span):
                for value, room in held.items():
                    room.set(vector, vector.value(value))
        return point.knowing({value: room.get for value, room in held.items()})

    def _room(self, point: Point, kind: str, span: Range, most: int = HELD_LENGTH) -> Held:
        return Held(point.function, kind, self._layout.inner, span[0], most)

    def _map(self) -> Draft:
        layout, stores = self._layout, self._kernel.stores
        point = Point(function := Function("map", self._target))
        repeated = self._repeated(point, stores, {axis for run in layout.across for axis in run})
        inner = layout.inner_cut(HELD_LENGTH if repeated else layout.task_points)
        cuts = layout.across_cut(inner.piece), inner
        lines, span = task_ranges(function, *cuts)
        for line, _ in walk(self._hold(point, repeated, span), layout.across, lines):
            for vector in self._sweep(line, span):
                vector.store(stores)
        return self._finish(function, cuts, "map")

    def _transposing_map(self) -> Draft:
        layout, kernel = self._layout, self._kernel
        function = Function("transposing_map", self._target)
        crossed = [
            value
            for value in kernel.values()
            if value.op == "load"
            and layout.inner[-1] in value.axes
            and Access(value.attr[0], value.attr[1], False).innermost == layout.crossed[-1]
        ]
        down = Cut.evenly(length_of(layout.crossed), _CROSSED_TILE[0], function.processor.lanes)
        along = layout.inner_cut(_CROSSED_TILE[1])
        counts = [length_of(*layout.across), down.count, along.count]
        cuts = [Cut.evenly(product(counts), layout.task_points // (down.piece * along.piece))]
        with function.loop(*task_ranges(function, *cuts)[0]) as tile:
            position, *numbers = digits(tile, counts)
            lines, span = down.range(numbers[0]), along.range(numbers[1])
            for point, _ in walk(Point(function), layout.across, (position, position + 1)):
                sides = (layout.crossed, down, lines), (layout.inner, along, span)
                staged = {v: stage_crossed(point, v, *sides) for v in crossed[:_MOST_STAGED]}
                for line, _ in walk(point.knowing(staged), [layout.crossed], lines):
                    for vector in self._sweep(line, span):
                        vector.store(kernel.stores)
                        # A tile's lines are too short for the processor to see them as streams.
                        ahead = vector.position(layout.inner) + along.piece
                        vector.at(layout.inner, ahead).prefetch(self._written)
        return self._finish(function, cuts, "map in transposed tiles")

    def _row_cuts(self) -> tuple[Cut, Cut, Cut]:
        """Of the runs in `across`, of those in `rows`, and of the inner one."""
        layout = self._layout
        if self._shares and (cuts := layout.shares()):
            rows, inner = cuts
        else:
            rows = Cut.evenly(length_of(*layout.rows), layout.row_length)
            inner = layout.inner_cut(layout.row_length) if layout.is_along_rows else layout.strips
        return layout.across_cut(rows.piece * inner.piece), rows, inner

    def _along_rows(self) -> Draft:
        layout, function = self._layout, Function("along_rows", self._target)
        cuts = self._row_cuts()
        across, lines, span = task_ranges(function, *cuts)
        point = Point(function)
        if self._shares:
            _, share = digits(function.task, [cuts[0].count, cuts[1].count * cuts[2].count])
            point = point.at((self._shares,), share)
        for row, _ in walk(point, layout.across, across):
            self._one_row(row, lines, span, lambda vector: vector.store(self._per_point))
        return self._finish(function, cuts, "along rows")

    def with_columns(self, shares: Axis, cut: Cut, totals: dict[Value, Store]) -> Draft:
        """Each task takes a piece of `cut`, and folds across its rows into the stores' memory."""
        layout, function = self._layout, Function("rows_and_columns", self._target)
        self._stages = fold_stages([*values_of(self._kernel.stores), *totals], self._kernel.rows)
        point = Point(function).at((shares,), function.task)
        lines, span = whole(function, *layout.rows), whole(function, layout.inner)

        def accumulate(vector: Point) -> None:
            # Terms come before stores, which may replace what they load.
            terms = [vector.vector(fold.args[0]) for fold in totals]
            vector.store(self._per_point)
            for (fold, total), term in zip(totals.items(), terms, strict=True):
                address, mask = vector.address(total.buffer, total.offset), vector.lanes.mask
                before = vectors.load(address, term.kind, term.lanes, mask)
                vectors.store(address, _combine(fold, before, term), mask)

        identities = {fold: supplier(_identity(function, fold, 1)) for fold in totals}
        for line, _ in walk(point.knowing(identities), layout.rows, lines):
            for vector in self._sweep(line, span):
                vector.store(totals.values())
        for row, _ in walk(point, layout.across, cut.range(function.task)):
            self._one_row(row, lines, span, accumulate)
        return self._finish(function, [cut], "along rows, columns folded alongside")

    def _one_row(
        self, row: Point, lines: Range, span: Range, last_pass: Callable[[Point], None]
    ) -> None:
        for number, folds in enumerate(self._stages, 1):
            row = row.knowing({value: supplier(row.value(value)) for value in _saved(row, folds)})
            later = [*itertools.chain(*self._stages[number:]), *values_of(self._per_point)]
            kept = self._worth_keeping(row, folds, later, span)
            row = row.knowing(self._fold_along(row, folds, lines, span, kept))
            row = row.knowing({value: room.get for value, room in kept.items()})
        for line, _ in walk(row, self._layout.rows, lines):
            for vector in self._sweep(line, span):
                last_pass(vector)
                if self._per_point and self._layout.across:
                    # Reading the next row while this one is written keeps the memory busy.
                    run = self._layout.across[-1]
                    vector.at(run, vector.position(run) + 1).prefetch(self._ahead)
        row.store(self._per_row)

    def _worth_keeping(
        self, row: Point, folds: list[Value], later: list[Value], span: Range
    ) -> dict[Value, Held]:
        """Room for the costly values of a pass that a later one needs, as a softmax's exp."""
        layout = self._layout
        if layout.rows or layout.row_length > _LONGEST_KEPT_ROW or len(self._stages) > _MOST_KEPT:
            return {}
        computed = {
            value
            for value in postorder(folds, row.given.__contains__)
            if value.op in FLOAT_FUNCTIONS and not value.axes.isdisjoint(layout.inner)
        }
        reached = postorder(later, lambda value: value in row.given or value in folds)
        shared = [value for value in reached if value in computed][-_MOST_KEPT:]
        return {value: self._room(row, _kind(value), span, _LONGEST_KEPT_ROW) for value in shared}

    def _fold_along(
        self, row: Point, folds: list[Value], lines: Range, span: Range, kept: dict[Value, Held]
    ) -> dict[Value, Supplier]:
        function, layout = row.function, self._layout
        starts = [_identity(function, fold, layout.lanes) for fold in folds]

        def accumulate(line: Point, piece: Range, totals: list[Variable]) -> None:
            for vector in self._sweep(line, piece):
                if self._per_point and folds is self._stages[-1]:
                    vector.prefetch(self._written)
                for value, room in kept.items():
                    room.set(vector, vector.value(value))
                for fold, total in zip(folds, totals, strict=True):
                    total.set(_combine(fold, total.get(), _term(vector, fold)))

        steps = declared(length_of(*layout.rows)) * ceil_div(volume(layout.inner), layout.lanes)
        if steps <= 2 * _SHORT_SUM:
            totals = [Variable(start) for start in starts]
            for line, _ in walk(row, layout.rows, lines):
                accumulate(line, span, totals)
        else:
            totals = [Variable(each) for each in map(_widened, folds, starts)]
            for line, _ in walk(row, layout.rows, lines):
                for piece in function.blocks(*span, _SHORT_SUM * layout.lanes):
                    parts = [Variable(start) for start in starts]
                    accumulate(line, piece, parts)
                    for fold, total, part in zip(folds, totals, parts, strict=True):
                        total.set(_combine(fold, total.get(), _widened(fold, part.get())))
        return {
            fold: supplier(
                vectors.fold_lanes(total.get(), partial(_combine, fold)).resize(start.kind)
            )
            for fold, total, start in zip(folds, totals, starts, strict=True)
        }

    def _across_rows(self) -> Draft:
        layout, function = self._layout, Function("across_rows", self._target)
        cuts = self._row_cuts()
        across, lines, span = task_ranges(function, *cuts)
        point = Point(function)
        if self._shares:
            _, share, _ = digits(function.task, [cut.count for cut in cuts])
            point = point.at((self._shares,), share)
        for strip, _ in walk(point, layout.across, across):
            for folds in self._stages:
                strip = self._hold(strip, _saved(strip, folds), span)
                strip = strip.knowing(self._fold_across(strip, folds, lines, span))
            if self._per_point:
                repeated = self._repeated(strip, self._per_point, set(self._kernel.rows))
                for line, _ in walk(self._hold(strip, repeated, span), layout.rows, lines):
                    for vector in self._sweep(line, span):
                        vector.store(self._per_point)
            for vector in self._sweep(strip, span):
                vector.store(self._per_row)
        return self._finish(function, cuts, "across rows")

    def _fold_across(
        self, strip: Point, folds: list[Value], lines: Range, span: Range
    ) -> dict[Value, Supplier]:
        function, layout = strip.function, self._layout
        starts = {fold: _identity(function, fold, layout.lanes) for fold in folds}
        totals = {
            fold: self._room(strip, _widened(fold, starts[fold]).kind, span) for fold in folds
        }
        for vector in self._sweep(strip, span):
            for fold, total in totals.items():
                total.set(vector, _widened(fold, starts[fold]))
        for group in function.blocks(*lines, _ROW_GROUP):
            for vector in self._sweep(strip, span):
                parts = {fold: Variable(starts[fold]) for fold in folds}
                fixed = {v: supplier(get(vector)) for v, get in strip.given.items()}
                for point, _ in walk(vector.knowing(fixed), layout.rows, group):
                    run = layout.rows[-1]
                    point.at(run, point.position(run) + _ROW_GROUP).prefetch(self._ahead)
                    for fold, part in parts.items():
                        part.set(_combine(fold, part.get(), point.vector(fold.args[0])))
                for fold, total in totals.items():
                    part_total = _widened(fold, parts[fold].get())
                    total.set(vector, _combine(fold, total.get(vector), part_total))

        def result(fold: Value, point: Point) -> Register:
            return totals[fold].get(point).resize(starts[fold].kind)

        return {fold: partial(result, fold) for fold in folds}
