"""Outputs in place whose input many points read, as a running statistic is."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hipdnn_backend.model import BatchnormBackward, GraphSpec
from hipdnn_providers.compiler.folds import kept
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import (
    AnchorKernel,
    Kernel,
    LoopKernel,
    Store,
    always,
    values_of,
    with_values,
)


def overwritten_loads(store: Store) -> list[Value]:
    """The parts of a store's value that it replaces, if its output shares their memory."""
    return [
        value
        for value in postorder([store.value], stop=lambda value: value.op == "fold")
        if value.op == "load"
        and value.args == (always(),)
        and None not in (value.attr[0].uid, store.buffer.uid)
        and (value.data_type, value.attr[1]) == (store.buffer.data_type, store.offset)
    ]


def with_copies(graph: GraphSpec, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """Each kernel, after copies of what one task may replace while others still need it."""
    # A gradient is a multiple of this statistic, but may not be written over it.
    backward = (node for node in graph.nodes if isinstance(node, BatchnormBackward))
    spared = {node.inv_variance.uid for node in backward if node.inv_variance}
    return tuple(each for kernel in kernels for each in _after_copies(kernel, spared))


def _after_copies(kernel: Kernel, spared: set[int]) -> list[Kernel]:
    copying: list[Kernel] = []

    def guarded(axes: Sequence[Axis], stores: tuple[Store, ...]) -> tuple[Store, ...]:
        for load in (each for each in _contended(axes, stores) if each.attr[0].uid not in spared):
            own = tuple(axis for axis in axes if axis in load.axes)
            copy = kept(load, own)
            copying.append(LoopKernel(own, (copy,), nodes=kernel.nodes))
            stores = with_values(stores, {load: copy.loaded})
        return stores

    if isinstance(kernel, AnchorKernel):
        epilogues = {
            result: replace(each, stores=guarded(each.axes, each.stores))
            for result, each in kernel.epilogues.items()
        }
        return [*copying, replace(kernel, epilogues=epilogues)]
    stores = guarded(kernel.axes, kernel.stores)
    return [*copying, replace(kernel, stores=stores)]


def _contended(axes: Sequence[Axis], stores: Sequence[Store]) -> list[Value]:
    """What a store that many points share may replace, and a fold or another store reads."""
    varying, found = {axis for axis in axes if axis.size != 1}, []
    for store in stores:
        if store.axes < varying and (loads := overwritten_loads(store)):
            folds = [value for value in postorder([store.value]) if value.op == "fold"]
            read = set(postorder([*folds, *values_of(s for s in stores if s is not store)]))
            found += [load for load in loads if load in read]
    return list(dict.fromkeys(found))
