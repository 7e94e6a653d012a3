"""Running one case on an engine, and judging the results."""

import re
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_backend.checking import compare, compare_to, make_inputs, run_plan
from hipdnn_backend.checking.running import POISON
from hipdnn_backend.descriptors import Config, Engine, Plan, lower
from hipdnn_backend.model import GraphSpec, TensorSpec
from hipdnn_backend.model.overrides import with_shapes
from hipdnn_plugin_sdk.knobs import Knobs
from hipdnn_plugin_sdk.testing.sketch import Case, Size

# A prime, so that an offset that wraps at a power of two lands on another row.
_PERIOD = 7
_WINDOWS = 32
# The backend's words for an engine that refuses a graph, or that is for another kind of device.
_DECLINE = re.compile(r"(does not apply to this graph: |(?=does not serve ))(?P<reason>.*)", re.S)


class Declined(Exception):
    """The engine does not take the case. The message is its reason."""


def check_case(case: Case, handle: Handle, engine: str, knobs: Knobs | None = None) -> None:
    """Raises Declined, or AssertionError for a wrong result or a stray write."""
    sketch = case.sketch()
    graph = sketch.graph(case.name)
    if case.size is Size.HUGE:
        if handle.device.kind == "cpu":
            raise Declined("cases past 2^31 elements need a GPU")
        check_periodic(graph, case.sketch(rows=_PERIOD).graph(), handle, engine, knobs)
        return
    plan = _build(graph, handle, engine, knobs)
    inputs = make_inputs(graph, 0, sketch.given)
    outputs = run_plan(handle, plan, graph, inputs, in_place=sketch.in_place)
    compare_to(graph, sketch.expected, outputs).require()
    compare(graph, inputs, outputs).require()
    if case.size is Size.MEDIUM:
        # Only cases this large are split between blocks, whose order could show in the result.
        again = run_plan(handle, plan, graph, inputs, in_place=sketch.in_place)
        for tensor in graph.outputs:
            if again[tensor.uid].tobytes() != outputs[tensor.uid].tobytes():
                raise AssertionError(f"{tensor.label} differs between two runs of one plan")
    for overrides in sketch.overrides:
        resized = with_shapes(graph, overrides)
        inputs = make_inputs(resized, 0)
        outputs = run_plan(handle, plan, graph, inputs, overrides=overrides)
        compare(resized, inputs, outputs).require()


def _build(graph: GraphSpec, handle: Handle, engine: str, knobs: Knobs | None) -> Plan:
    engine_id = handle.engine_id(engine)
    with lower(graph, handle) as descriptor:
        try:
            chosen = Engine.create(descriptor, engine_id)
        except HipdnnError as error:
            declined = _DECLINE.search(str(error))
            # The SDK sets aside an engine whose check raises, as if it had declined.
            if not declined or declined["reason"].startswith("its check failed"):
                raise
            raise Declined(declined["reason"]) from None
        return Config(chosen, knobs).build()


def check_periodic(
    graph: GraphSpec, sample: GraphSpec, handle: Handle, engine: str, knobs: Knobs | None = None
) -> None:
    """Check a graph that is too large to copy, and whose rows along axis 0 are independent.

    `sample` is the same graph with a few rows. Those are repeated on the device, and windows of as
    many rows are checked: at both ends, evenly between, and where an offset passes 2^31 or 2^32.
    """
    plan, device = _build(graph, handle, engine, knobs), handle.device
    pattern = make_inputs(sample, 0)
    rows, period = graph.outputs[0].dims[0], sample.outputs[0].dims[0]
    with ExitStack() as stack:
        sizes = {tensor.uid: tensor.byte_span for tensor in graph.inputs + graph.outputs}
        try:
            addresses = {
                uid: stack.enter_context(device.allocate(size)).address
                for uid, size in sizes.items()
            }
            workspace = stack.enter_context(device.allocate(max(plan.workspace_size, 1)))
        except MemoryError as error:
            raise Declined(f"the device lacks the memory: {error}") from None
        for tensor in sample.inputs:
            address, size = addresses[tensor.uid], sizes[tensor.uid]
            device.copy_to_device(address, arrays.to_buffer(pattern[tensor.uid], tensor))
            filled = tensor.byte_span
            while filled < size:
                device.copy(address + filled, address, min(filled, size - filled))
                filled *= 2
        for tensor in graph.outputs:
            device.memset(addresses[tensor.uid], POISON, sizes[tensor.uid])
        plan.execute(handle, addresses, workspace.address)
        device.synchronize()

        repeated = {uid for uid in pattern if sample.tensors[uid].dims != graph.tensors[uid].dims}
        for start in _window_starts(graph, rows, period):
            inputs = {
                uid: np.roll(values, -start, 0) if uid in repeated else values
                for uid, values in pattern.items()
            }
            outputs = {
                tensor.uid: _window(handle, addresses, tensor, start) for tensor in sample.outputs
            }
            if not (report := compare(sample, inputs, outputs)):
                raise AssertionError(f"counting from row {start}: {report}")


def _window_starts(graph: GraphSpec, rows: int, period: int) -> list[int]:
    steps = {tensor.strides[0] for tensor in graph.tensors.values() if tensor.dims[0] == rows}
    edges = {2**bits // step - period // 2 for step in steps for bits in (30, 31, 32)}
    even = np.linspace(0, rows - period, _WINDOWS).astype(np.int64).tolist()
    return sorted({min(start, rows - period) for start in (*edges, *even)})


def _window(
    handle: Handle, addresses: Mapping[int, int], tensor: TensorSpec, start: int
) -> arrays.Array:
    buffer = np.empty(tensor.byte_span, np.uint8)
    row_bytes = tensor.byte_span // tensor.dims[0]
    handle.device.copy_to_host(buffer, addresses[tensor.uid] + start * row_bytes)
    return arrays.from_buffer(buffer, tensor)
