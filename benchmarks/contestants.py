"""The ways to run a workload: ours, and the peers'."""

import functools
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from benchmarks.cudnn_peer import CudnnGraph
from benchmarks.pool import Facts
from benchmarks.results import OURS, OURS_IN_TORCH
from benchmarks.timing import Machine
from benchmarks.workloads.base import Tensors, Workload
from hipdnn_backend import descriptors
from hipdnn_backend._bindings import lib
from hipdnn_backend.checked import Handle, check

CUDNN_PLANS = 5


@dataclass(frozen=True)
class Variant:
    """One plan or compiled function. A contestant's time is that of its fastest variant."""

    bind: Callable[[Tensors], Callable[[], Tensors]]
    """Takes a set of inputs, and gives the call that computes the outputs from them."""
    facts: Facts = field(default_factory=dict)


Contestant = Callable[[Machine, Workload], list[Variant]]


@functools.cache
def our_handle(machine: Machine) -> Handle:
    handle = Handle(machine.device_name)
    handle.stream = machine.stream
    return handle


@functools.cache
def cudnn_handle(machine: Machine) -> int:
    import cudnn

    handle: int = cudnn.create_handle()
    cudnn.set_stream(handle=handle, stream=machine.stream)
    return handle


def _with_buffers(
    machine: Machine,
    workload: Workload,
    workspace_bytes: int,
    prepare: Callable[[dict[int, int], int], Callable[[], object]],
) -> Callable[[Tensors], Callable[[], Tensors]]:
    """Binds an API that is given addresses by uid, and a workspace."""
    tensors = workload.graph.inputs + workload.graph.outputs
    workspace = torch.empty(max(workspace_bytes, 1), dtype=torch.uint8, device=machine.device)

    def bind(inputs: Tensors) -> Callable[[], Tensors]:
        buffers = inputs | workload.make_outputs(machine.device)
        addresses = {tensor.uid: buffers[tensor.name].data_ptr() for tensor in tensors}
        execute = prepare(addresses, workspace.data_ptr())

        def call() -> Tensors:
            execute()
            return buffers

        return call

    return bind


def default_engine(machine: Machine) -> str:
    """Named, so that a graph which the engine declines fails instead of timing the reference."""
    return "TRITON_ENGINE" if machine.is_gpu else "LLVM_ENGINE"


def ours(
    machine: Machine,
    workload: Workload,
    engine: str | None = None,
    knobs: Mapping[str, Any] | None = None,
) -> list[Variant]:
    handle = our_handle(machine)
    engine = engine or default_engine(machine)
    plan = descriptors.build_plan(handle, descriptors.lower(workload.graph, handle), engine, knobs)
    launches = (plan.report() or {}).get("launches", [])
    facts = {
        "strategies": [launch["strategy"] for launch in launches],
        "workspace_bytes": plan.workspace_size,
    }

    def prepare(addresses: dict[int, int], workspace: int) -> Callable[[], object]:
        # On the CPU the host's time counts, and making a pack takes longer than a small kernel.
        pack, execute = descriptors.variant_pack(addresses, workspace, {}), lib.hipdnnBackendExecute
        return lambda: check(execute(handle.pointer, plan.descriptor.pointer, pack.pointer))

    return [Variant(_with_buffers(machine, workload, plan.workspace_size, prepare), facts)]


def cudnn_graph(machine: Machine, workload: Workload) -> list[Variant]:
    import cudnn

    handle = cudnn_handle(machine)
    built = CudnnGraph(cudnn, handle, workload.graph)

    def prepare(index: int, addresses: dict[int, int], workspace: int) -> Callable[[], object]:
        pack = {built.tensors[uid]: address for uid, address in addresses.items()}
        execute = built.graph.execute_plan_at_index
        return functools.partial(execute, pack | built.constants, workspace, index, handle=handle)

    variants = []
    for index in built.build_plans(CUDNN_PLANS):
        size = built.graph.get_workspace_size_plan_at_index(index)
        bind = _with_buffers(machine, workload, size, functools.partial(prepare, index))
        variants.append(Variant(bind, {"plan": index}))
    return variants


def _in_torch(function: Callable[..., Tensors]) -> list[Variant]:
    return [Variant(lambda inputs: functools.partial(function, **inputs))]


def eager(machine: Machine, workload: Workload) -> list[Variant]:
    return _in_torch(workload.function)


def compiled(machine: Machine, workload: Workload, **arguments: Any) -> list[Variant]:
    # Dynamo keeps a few compilations for each code object, and many rows share one.
    original = workload.function
    code = original.__code__.replace()
    copy = types.FunctionType(
        code, original.__globals__, code.co_name, original.__defaults__, original.__closure__
    )
    return _in_torch(torch.compile(copy, fullgraph=True, dynamic=False, **arguments))


CONTESTANTS: dict[str, Contestant] = {
    OURS: ours,
    "eager": eager,
    "cudnn": cudnn_graph,
    OURS_IN_TORCH: functools.partial(compiled, backend="hipdnn", options={"strict": True}),
    "inductor": compiled,
    "autotune": functools.partial(compiled, mode="max-autotune-no-cudagraphs"),
}
