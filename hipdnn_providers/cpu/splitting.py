"""A kernel with no main loop as launches: one, or several that meet in the workspace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import declared
from hipdnn_providers.compiler.folds import (
    combined_shares,
    fold_stages,
    is_fold_over,
    kept,
    share_axis,
)
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import LoopKernel, Store, values_of, with_values
from hipdnn_providers.compiler.moments import expand_moments
from hipdnn_providers.cpu.function import Draft
from hipdnn_providers.cpu.layout import Layout, choose_layout
from hipdnn_providers.cpu.loops import LoopWriter
from hipdnn_providers.cpu.point import length_of
from hipdnn_providers.cpu.walks import Cut

# A row and its columns' totals stay in the second-level cache.
LONGEST_ROW_WITH_COLUMNS = 16384
# Up to here a row is cheap to read a third time, for a variance about its own mean.
_LONGEST_REREAD_ROW = 256
# A task folds across this many rows: few enough for float32, many beside its totals.
_ROWS_OF_A_SHARE = (16, 256)
_WANTED_SHARES = 32


def emit_loops(kernel: LoopKernel, target: Target) -> list[Draft]:
    if not kernel.stores:
        return []
    layout = choose_layout(kernel, target)
    if kernel.block or (kernel.columns and not layout.is_along_rows):
        return _one_kind_of_fold_at_a_time(kernel, layout, target)
    kernel = expand_moments(kernel, two_passes=layout.row_length <= _LONGEST_REREAD_ROW)
    if kernel.columns:
        return _rows_and_columns(kernel, layout, target)
    if kernel.rows and (cuts := layout.shares()):
        return _split_rows(kernel, layout, cuts, target)
    return [LoopWriter(kernel, layout, target).draft()]


def _in_workspace(values: Iterable[Value], axes: Sequence[Axis]) -> dict[Value, Store]:
    return {value: kept(value, axes) for value in values}


def _reading(kernel: LoopKernel, stores: Mapping[Value, Store]) -> LoopKernel:
    loads = {value: store.loaded for value, store in stores.items()}
    return replace(kernel, stores=with_values(kernel.stores, loads))


def _combining(
    kernel: LoopKernel, partials: Mapping[Value, Store], shares: Axis, target: Target
) -> Draft:
    """A launch for stores in which each fold now runs over its shares."""
    over = frozenset([shares] if shares.size != 1 else [])
    axes = (*over, *(axis for axis in kernel.axes if axis in kernel.stores[0].axes))
    stores = with_values(kernel.stores, combined_shares(partials, shares))
    combined = LoopKernel(axes, stores, over, nodes=kernel.nodes)
    return LoopWriter(combined, choose_layout(combined, target), target).draft()


def _maps(kernel: LoopKernel, stores: Sequence[Store], target: Target) -> list[Draft]:
    """Those of most points come first, since the others may replace what they read."""
    drafts = []
    for level in sorted(dict.fromkeys(store.axes for store in stores), key=len, reverse=True):
        axes = tuple(axis for axis in kernel.axes if axis in level)
        own = tuple(store for store in stores if store.axes == level)
        drafts += emit_loops(LoopKernel(axes, own, nodes=kernel.nodes), target)
    return drafts


def _split_rows(
    kernel: LoopKernel, layout: Layout, cuts: tuple[Cut, Cut], target: Target
) -> list[Draft]:
    """For each stage of folds a launch for the shares and one for their totals; then the stores."""
    count = cuts[0].count * cuts[1].count if layout.is_along_rows else cuts[0].count
    shares = share_axis(kernel, count)
    across = [axis for axis in layout.axes if axis not in kernel.rows]
    are_all_per_row = all(store.axes.isdisjoint(kernel.rows) for store in kernel.stores)
    drafts = []
    while stages := fold_stages(values_of(kernel.stores), kernel.rows):
        partials = _in_workspace(stages[0], [shares, *across])
        sharing = replace(kernel, stores=tuple(partials.values()))
        drafts.append(LoopWriter(sharing, layout, target, shares).draft())
        if are_all_per_row and len(stages) == 1:
            return [*drafts, _combining(kernel, partials, shares, target)]
        saved = [value for value in postorder(stages[0]) if value.op == "saved"]
        totals = _in_workspace([*saved, *stages[0]], across)
        totalling = replace(kernel, stores=tuple(totals.values()))
        drafts.append(_combining(totalling, partials, shares, target))
        kernel = _reading(kernel, totals)
    return drafts + _maps(kernel, kernel.stores, target)


def _rows_and_columns(kernel: LoopKernel, layout: Layout, target: Target) -> list[Draft]:
    least, most = _ROWS_OF_A_SHARE
    row_count = length_of(*layout.across)
    wanted = max(declared(row_count) // _WANTED_SHARES, layout.task_points // layout.row_length)
    cut = Cut.evenly(row_count, min(max(wanted, least), most))
    shares = share_axis(kernel, cut.count)
    folds = [value for value in kernel.values() if is_fold_over(value, kernel.columns)]
    partials = _in_workspace(folds, [shares, *(a for a in layout.axes if a in kernel.rows)])
    rest = tuple(store for store in kernel.stores if store.axes.isdisjoint(kernel.columns))
    first = replace(kernel, stores=tuple(store for store in kernel.stores if store not in rest))
    drafts = [LoopWriter(first, layout, target).with_columns(shares, cut, partials)]
    if rest:
        drafts.append(_combining(replace(kernel, stores=rest), partials, shares, target))
    return drafts


def _one_kind_of_fold_at_a_time(kernel: LoopKernel, layout: Layout, target: Target) -> list[Draft]:
    """Folds go to the workspace until those that are left can share the stores' launch."""
    drafts = []
    while folds := [value for value in kernel.values() if value.op == "fold"]:
        axes = folds[0].attr[1]
        outside = [axis for axis in layout.axes if axis not in axes]
        levels = (frozenset(kernel.axes), frozenset(outside))
        own = tuple(store for store in kernel.stores if store.axes in levels)
        others = [store for store in kernel.stores if store not in own]
        are_others_free = all(value.op != "fold" for value in postorder(values_of(others)))
        if are_others_free and all(value.attr[1] == axes for value in folds):
            drafts += emit_loops(LoopKernel(kernel.axes, own, axes, nodes=kernel.nodes), target)
            return drafts + _maps(kernel, others, target)
        ready = [
            value
            for value in folds
            if value.attr[1] == axes and all(part.op != "fold" for part in postorder(value.args))
        ]
        totals = _in_workspace(ready, outside)
        folding = LoopKernel(kernel.axes, tuple(totals.values()), axes, nodes=kernel.nodes)
        drafts += emit_loops(folding, target)
        kernel = _reading(kernel, totals)
    return drafts + _maps(kernel, kernel.stores, target)
