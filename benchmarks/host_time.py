"""Times what the host spends on a tiny add + ReLU: executing it by each route, and building it.

Executions are timed in bursts that the GPU's queue absorbs, so none waits for the device.
"""

import ctypes
import functools
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hipdnn_backend
import hipdnn_frontend
from benchmarks import cached_build, options, timing
from benchmarks.contestants import cudnn_handle, default_engine, our_handle
from benchmarks.cudnn_peer import CudnnGraph
from benchmarks.timing import Call, Machine
from benchmarks.workloads import Setup, Workload
from hipdnn_backend import descriptors
from hipdnn_backend.checked import Descriptor
from hipdnn_backend.devices import get_device
from hipdnn_backend.devices.source import compile_source
from hipdnn_backend.formats import wire
from hipdnn_backend.model import GraphSpec
from hipdnn_backend.model import PointwiseMode as Mode

BURST = 200
ROUNDS = 41
_BARE_KERNEL = """
extern "C" __global__ void add(const float *a, const float *b, float *y) {
    y[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}
"""

Routes = Iterator[tuple[str, Call]]
"""Each route's name, and a function that executes BURST times."""


def tiny_graph(machine: Machine, first: Mode, second: Mode) -> GraphSpec:
    builder = Setup(machine.is_gpu).builder()
    a, b = (builder.input(name, (2, 16, 4, 4), order=(0, 2, 3, 1)) for name in "ab")
    builder.output(builder.pointwise(second, builder.pointwise(first, a, b)), "y")
    return builder.build()


def burst(function: Callable[..., object], *arguments: object, **named: object) -> Call:
    call = functools.partial(function, *arguments, **named)

    def repeat() -> None:
        for _ in range(BURST):
            call()

    return repeat


class Bench:
    def __init__(self, machine: Machine, engine: str, folder: Path) -> None:
        self.machine = machine
        self.engine = engine
        self.handle = hipdnn_frontend.create_handle(device=machine.device_name)
        self.handle.set_stream(machine.stream)
        self.graph = tiny_graph(machine, Mode.ADD, Mode.RELU_FWD)
        self.workload = Workload("", self.graph, lambda a, b: {"y": (a + b).relu()})
        self.arrays = self.workload.make_inputs(machine.device)
        self.arrays |= self.workload.make_outputs(machine.device)
        tensors = self.graph.inputs + self.graph.outputs
        self.tensors = {tensor.uid: self.arrays[tensor.name] for tensor in tensors}
        self.addresses = {uid: tensor.data_ptr() for uid, tensor in self.tensors.items()}
        self.held: list[object] = []
        """What the routes reach only by address."""
        library = folder / "host_loops.so"
        source = Path(__file__).with_name("host_loops.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        self.loops = ctypes.CDLL(str(library))

    def check(self, repeat: Call) -> None:
        self.arrays["y"].fill_(torch.nan)
        if status := repeat():
            raise RuntimeError(f"status {status}")
        expected = self.workload.expected(self.machine.device)
        timing.check(self.arrays, expected, self.workload.tolerance)

    def microseconds(self, routes: dict[str, Call]) -> dict[str, float]:
        """The routes take turns, so that a drift in the host's speed touches all alike."""
        samples: dict[str, list[float]] = {name: [] for name in routes}
        for _ in range(ROUNDS):
            for name, repeat in routes.items():
                self.machine.synchronize()
                start = time.perf_counter()
                repeat()
                samples[name].append(time.perf_counter() - start)
        return {name: 1e6 * statistics.median(each) / BURST for name, each in samples.items()}

    def baselines(self) -> Routes:
        if not self.machine.is_gpu:
            a, b, y = (tensor.numpy() for tensor in self.tensors.values())
            yield "np.add(a, b, out=y)", burst(np.add, a, b, out=y)
            return
        device = get_device(self.machine.device_name)
        function = device.load_function(compile_source(_BARE_KERNEL, device.target), "add")
        name = "hipModuleLaunchKernel" if device.kind == "hip" else "cuLaunchKernel"
        launch = getattr(ctypes.CDLL(device.library or "libcuda.so.1"), name)
        pointers = [ctypes.c_void_p(address) for address in self.addresses.values()]
        arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, pointers))
        kernel, stream = ctypes.c_void_p(function.address), ctypes.c_void_p(self.machine.stream)
        loop = functools.partial(self.loops.repeat_launch, launch, kernel, stream, arguments)
        self.held += (function, pointers)
        if status := loop(1):
            raise RuntimeError(f"{name} gave status {status}")
        yield "bare launch, from C", functools.partial(loop, BURST)
        yield "bare launch, from Python by ctypes", burst(loop, 1)

    def through_c(self) -> Routes:
        handle = our_handle(self.machine)
        plan = descriptors.build_plan(handle, descriptors.lower(self.graph, handle), self.engine)
        api: Any = hipdnn_backend
        pack = Descriptor(api.HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        pack.set(api.HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, api.HIPDNN_TYPE_INT64, *self.addresses)
        pointers = self.addresses.values()
        pack.set(api.HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, api.HIPDNN_TYPE_VOID_PTR, *pointers)
        pack.set(api.HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, api.HIPDNN_TYPE_VOID_PTR, 0)
        objects = (handle, plan.descriptor, pack.finalize())
        self.held += objects
        addresses = [ctypes.c_void_p(each.address) for each in objects]
        execute = ctypes.CDLL(str(hipdnn_backend.library_path())).hipdnnBackendExecute
        loop = functools.partial(self.loops.repeat_execute, execute, *addresses, BURST)
        yield "hipdnnBackendExecute, from C", loop
        yield "hipdnnBackendExecute, by ctypes", burst(execute, *addresses)
        by_cffi = burst(api.hipdnnBackendExecute, *(each.pointer for each in objects))
        yield "hipdnnBackendExecute, by cffi", by_cffi

    def through_frontend(self) -> Routes:
        graph = hipdnn_frontend.Graph()
        graph.from_binary(self.handle, wire.write_graph(self.graph)).raise_if_bad()
        engine = our_handle(self.machine).engine_id(self.engine)
        graph.create_execution_plan_ext(engine).raise_if_bad()
        graph.build_plans().raise_if_bad()
        yield "Graph.execute, with tensors", burst(graph.execute, self.handle, self.tensors)
        yield "Graph.execute, with addresses", burst(graph.execute, self.handle, self.addresses)
        run = self.build(self.graph)
        yield "compiled callable, output given", burst(run, *self.tensors.values())
        yield "compiled callable, by name", burst(run, **self.arrays)

    def through_cudnn(self) -> Routes:
        built = self.build_cudnn(self.graph)
        size = built.graph.get_workspace_size()
        workspace = torch.empty(max(size, 1), dtype=torch.uint8, device=self.machine.device)
        execute = functools.partial(built.graph.execute, handle=cudnn_handle(self.machine))
        tensors = {built.tensors[uid]: tensor for uid, tensor in self.tensors.items()}
        addresses = {key.get_uid(): tensor.data_ptr() for key, tensor in tensors.items()}
        self.held.append(workspace)
        yield "cuDNN execute, with tensors", burst(execute, tensors, workspace)
        yield "cuDNN execute, with addresses", burst(execute, addresses, workspace.data_ptr())

    def build(self, graph: GraphSpec) -> hipdnn_frontend.CompiledGraph:
        return cached_build.build(wire.write_graph(graph), self.handle, self.engine)

    def build_cudnn(self, graph: GraphSpec) -> CudnnGraph:
        import cudnn

        built = CudnnGraph(cudnn, cudnn_handle(self.machine), graph)
        built.graph.build_plans()
        return built

    def cold_milliseconds(self, build: Callable[[GraphSpec], object]) -> float:
        """Each graph is new to the caches. The executions have loaded the compiler."""
        build(self.graph)
        samples = []
        for first, second in (
            (Mode.SUB, Mode.RELU_FWD),
            (Mode.MUL, Mode.ABS),
            (Mode.ADD, Mode.NEG),
        ):
            graph = tiny_graph(self.machine, first, second)
            start = time.perf_counter()
            build(graph)
            samples.append(time.perf_counter() - start)
        return 1000 * statistics.median(samples)

    def cached_milliseconds(self) -> float:
        command = [sys.executable, "-m", cached_build.__name__, self.machine.device_name]
        data = wire.write_graph(self.graph)
        runs = [
            json.loads(subprocess.check_output([*command, self.engine], input=data))
            for _ in range(3)
        ]
        if compilers := [name for run in runs for name in run["compilers"]]:
            raise AssertionError(f"a cached build imported {compilers}")
        return float(statistics.median(run["milliseconds"] for run in runs))


def measurements(bench: Bench) -> Iterator[tuple[str, float, str]]:
    """Each figure, with its name and unit."""
    has_cudnn = bench.machine.is_gpu and importlib.util.find_spec("cudnn") is not None
    routes = dict(bench.through_c()) | dict(bench.through_frontend())
    if has_cudnn:
        routes |= bench.through_cudnn()
    for repeat in routes.values():
        bench.check(repeat)
    for name, microseconds in bench.microseconds(dict(bench.baselines()) | routes).items():
        yield name, microseconds, "µs"
    yield "cold build", bench.cold_milliseconds(bench.build), "ms"
    if has_cudnn:
        yield "cuDNN cold build", bench.cold_milliseconds(bench.build_cudnn), "ms"
    yield "cached build, new process", bench.cached_milliseconds(), "ms"


def main() -> None:
    parser = options.make_parser(__doc__)
    parser.add_argument("--engine", help="default: TRITON_ENGINE on a GPU, LLVM_ENGINE on the CPU")
    arguments = parser.parse_args()
    machine = Machine(arguments.device == "gpu")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HIPDNN_CACHE_DIR"] = os.path.join(folder, "hipdnn")
        os.environ["TRITON_CACHE_DIR"] = os.path.join(folder, "triton")
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        machine.start()
        bench = Bench(machine, arguments.engine or default_engine(machine), Path(folder))
        for name, value, unit in measurements(bench):
            rows.append({"name": name, "value": value, "unit": unit})
            options.say(f"{name:<40}{value:9.2f} {unit}")
            results = {"benchmark": "host_time", "device": machine.product, "rows": rows}
            options.record(arguments.json, results)


if __name__ == "__main__":
    main()
