"""Copies of the inputs that an output in place would replace while they are still needed.

A plan does not know which buffers will be shared, so it allows for all that may be.
"""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hipdnn_backend.model import BatchnormBackward, GraphSpec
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


def _spared(graph: GraphSpec) -> set[int]:
    """A gradient is a multiple of this statistic, but may not be written over it."""
    backward = (node for node in graph.nodes if isinstance(node, BatchnormBackward))
    return {node.inv_variance.uid for node in backward if node.inv_variance}


def read_too_late(graph: GraphSpec, program: Program, steps: Sequence[Step]) -> set[int]:
    """The uids of the inputs that a step reads after an earlier one may have replaced them."""
    last_read = {source: place for place, step in enumerate(steps) for source in step.sources}
    written = {member: place for place, step in enumerate(steps) for member in step.members}
    suspects = [
        (source.attr.uid, buffer.uid)
        for source, outputs in program.overwritable.items()
        for output in outputs
        if written[output] < last_read.get(source, 0)
        for buffer in program.outputs[output]
    ]
    if not suspects:
        return set()
    readers: dict[int, set[int]] = collections.defaultdict(set)
    writers: dict[int | None, int] = {}
    for place, node in enumerate(graph.nodes):
        writers |= {tensor.uid: place for tensor in node.output_tensors}
        for tensor in node.input_tensors:
            readers[tensor.uid].add(place)

    def follows_all(place: int, nodes: set[int]) -> bool:
        if max(nodes) > place:
            return False
        found, pending, first = {place}, [place], min(nodes)
        while pending:
            earlier = {writers.get(t.uid, -1) for t in graph.nodes[pending.pop()].input_tensors}
            pending += (new := [each for each in earlier - found if each >= first])
            found.update(new)
        return nodes <= found

    found = {uid for uid, output in suspects if follows_all(writers[output], readers[uid])}
    return found - _spared(graph)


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
    spared = _spared(graph)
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
