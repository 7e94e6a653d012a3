"""Copies of the inputs that an output in place would replace while they are still needed.

A plan does not know which buffers will be shared, so it allows for all that may be.
"""

from collections.abc import Sequence
from dataclasses import replace

from hipdnn_providers.compiler.folds import kept
from hipdnn_providers.compiler.fusion import Step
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
from hipdnn_providers.compiler.lowering.context import Program


def read_too_late(program: Program, steps: Sequence[Step]) -> set[int]:
    """The uids of the inputs that a step reads after an earlier one may have replaced them."""
    last_read = {source: place for place, step in enumerate(steps) for source in step.sources}
    written = {member: place for place, step in enumerate(steps) for member in step.members}
    return {
        source.attr.uid
        for source, outputs in program.overwritable.items()
        if any(written[output] < last_read.get(source, 0) for output in outputs)
    }


def overwritten_loads(store: Store) -> list[Value]:
    """The parts of a store's value that it replaces, if its output shares their memory."""
    return [
        value
        for value in postorder([store.value], stop=lambda value: value.op == "fold")
        if value.op == "load"
        and value.args == (always(),)
        and value.attr[0].uid in store.buffer.replaces
    ]


def after_copies(kernel: Kernel) -> list[Kernel]:
    """The kernel, after copies of what one task may replace while others still need it."""
    copying: list[Kernel] = []

    def guarded(axes: Sequence[Axis], stores: tuple[Store, ...]) -> tuple[Store, ...]:
        for load in _contended(axes, stores):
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
