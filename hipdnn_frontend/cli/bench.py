"""`hipdnn bench`."""

import argparse
import functools

import numpy as np

from hipdnn_backend import checking, model, shipped_plugin_dir
from hipdnn_backend.arrays import convert
from hipdnn_backend.model import DataType, GraphBuilder, GraphSpec, Operation, PointwiseMode
from hipdnn_frontend.cli import costs
from hipdnn_frontend.cli.drawing import draw_timings
from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import byte_size, duration, say, table, write_file
from hipdnn_frontend.enums import PluginLoadingMode
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.graph import Graph
from hipdnn_frontend.handle import Handle
from hipdnn_frontend.measuring import Scratch

# Far past any cache, and long enough to hide the launch.
_STREAMED_ELEMENTS = {"cpu": 2**24, "cuda": 2**26, "hip": 2**26}
_MATRIX_SIDE = {"cpu": 1024, "cuda": 4096, "hip": 4096}
_PROBE_SECONDS = 0.1


def _probe(graph: GraphSpec, device: str) -> float:
    # The floor belongs to the device, so the user's choice of plugins must not move it.
    handle = Handle(device=device, plugins=[shipped_plugin_dir()], mode=PluginLoadingMode.ABSOLUTE)
    run = Graph.from_spec(graph).compile(handle)
    # Random data matters: zeros draw less power, and so run faster than real work can.
    sample = np.random.default_rng(0).standard_normal(2**16 + 1)
    inputs = {
        each.uid: np.resize(convert(sample, each.data_type), each.dims) for each in graph.inputs
    }
    return Scratch(graph, run.handle.device, inputs).microseconds(run, _PROBE_SECONDS)


@functools.cache
def _bytes_per_microsecond(device: str) -> float:
    builder = GraphBuilder()
    x = builder.input("x", (_STREAMED_ELEMENTS[device.partition(":")[0]],))
    builder.output(builder.pointwise(PointwiseMode.NEG, x), "y")
    graph = builder.build()
    return costs.least_bytes(graph) / _probe(graph, device)


@functools.cache
def _multiply_adds_per_microsecond(device: str, data_type: DataType) -> float:
    side = _MATRIX_SIDE[device.partition(":")[0]]
    wide = data_type if data_type is DataType.DOUBLE else DataType.FLOAT
    times = []
    for order in ((0, 1), (1, 0)):
        builder = GraphBuilder(data_type, wide, wide)
        a, b = builder.input("a", (side, side)), builder.input("b", (side, side), order=order)
        builder.output(builder.add(model.Matmul, a=a, b=b).c, "c")
        times.append(_probe(builder.build(), device))
    return side**3 / min(times)


def _operand_type(graph: GraphSpec, node: Operation) -> DataType:
    """The narrowest type in which the first operand is stored."""
    operand = node.input_tensors[0]
    producer = graph.producers.get(operand.uid)
    return (producer.x if isinstance(producer, model.BlockScaleDequantize) else operand).data_type


def _floor(graph: GraphSpec, device: str) -> tuple[float, str]:
    """The time at the rate of a long pointwise pass or of a large matmul, whichever is longer."""
    size, bandwidth = costs.least_bytes(graph), _bytes_per_microsecond(device)
    counts = [(node, count) for node in graph.nodes if (count := costs.multiply_adds(node))]
    arithmetic = sum(
        count / _multiply_adds_per_microsecond(device, _operand_type(graph, node))
        for node, count in counts
    )
    if arithmetic > size / bandwidth:
        operations = 2 * sum(count for _, count in counts)
        rate = operations / arithmetic / 1e6
        return arithmetic, f"{operations / 1e9:.3g} GFLOP at a large matmul's {rate:.3g} TFLOP/s"
    return size / bandwidth, f"{byte_size(size)} at a long pass's {byte_size(bandwidth * 1e6)}/s"


def _measure(job: Job, options: argparse.Namespace) -> dict[str, float]:
    run, device = job.compile(), job.device
    inputs = checking.make_inputs(job.spec)
    ours = Scratch(job.spec, device, inputs).microseconds(run, options.seconds)
    timings = {run.engine_name: ours}
    notes: dict[str, str] = {}
    if options.peers:
        try:
            from hipdnn_frontend.cli.peers import time_peers
        except ImportError as error:
            raise FrontendError(f"--peers needs PyTorch: {error}") from None
        outputs = checking.run_plan(job.handle._checked, run._plan, job.spec, inputs)
        peers, notes = time_peers(job.spec, device, inputs, outputs, options.seconds)
        timings |= peers
    timings["floor"], notes["floor"] = _floor(job.spec, device.name)
    say(f"{job.title}, on {device.name} {device.product}")
    rows = [
        (name, duration(time), f"{time / ours:.2f}", notes.pop(name, ""))
        for name, time in timings.items()
    ]
    rows += [(name, "", "", f"not timed: {note}") for name, note in notes.items()]
    table(("", ">Time", ">Relative", ""), rows)
    return timings


def main(options: argparse.Namespace) -> int:
    jobs = [Job(options, path) for path in (options.graph, *options.more)]
    groups = []
    for job in jobs:
        groups.append((job.title, _measure(job, options)))
        say()
    if options.plot:
        device = jobs[0].device
        title = f"Device time on {device.product or device.name} (shorter is better)"
        write_file(options.plot, draw_timings(title, groups))
    return 0
