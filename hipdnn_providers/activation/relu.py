"""One ReLU, clamp or leaky ReLU: a HIP C++ kernel on a GPU, NumPy on the CPU."""

import functools
import math
import struct
from pathlib import Path
from typing import NamedTuple

from hipdnn_backend.devices import Function
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Pointwise, PointwiseMode, TensorSpec
from hipdnn_plugin_sdk import (
    Context,
    Device,
    Execution,
    Knobs,
    Plan,
    PlanBuilder,
    Unsupported,
    compile_source,
)
from hipdnn_plugin_sdk.sizes import ceil_div

MAX_RANK = 4
THREADS = 256
# Enough blocks to fill the device several times over; each thread loops for the rest.
BLOCKS_PER_COMPUTE_UNIT = 32


class Clips(NamedTuple):
    lower: float
    upper: float
    slope: float


class ReluPlanBuilder(PlanBuilder):
    def check(self, graph: GraphSpec, context: Context) -> None:
        node = _only_relu(graph)
        if node.compute_data_type is not DataType.FLOAT:
            raise Unsupported(f"{node.label} computes in {node.compute_data_type.name}, not FLOAT")
        if node.relu_lower_clip and node.relu_upper_clip is None:
            raise Unsupported(f"{node.label} has a nonzero relu_lower_clip and no relu_upper_clip")
        for tensor in (node.in_0, node.out_0):
            if fault := _tensor_fault(tensor):
                raise Unsupported(f"{node.label}: tensor {tensor.label} {fault}")
        if node.in_0.volume != node.out_0.volume:
            raise Unsupported(f"{node.label} broadcasts its input {node.in_0.label}")

    def max_workspace_bytes(self, graph: GraphSpec, knobs: Knobs, context: Context) -> int:
        return 0

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> Plan:
        node = _only_relu(graph)
        upper = math.inf if node.relu_upper_clip is None else node.relu_upper_clip
        clips = Clips(node.relu_lower_clip or 0.0, upper, node.relu_lower_clip_slope or 0.0)
        if context.target.kind == "cpu":
            return HostRelu(node.in_0, node.out_0, clips)
        return GpuRelu(node.in_0, node.out_0, clips, context.device)


def _only_relu(graph: GraphSpec) -> Pointwise:
    if len(graph.nodes) != 1:
        raise Unsupported(f"it takes one node, and the graph has {len(graph.nodes)}")
    (node,) = graph.nodes
    if not isinstance(node, Pointwise):
        raise Unsupported(f"{node.label} is not a pointwise node")
    if node.mode is not PointwiseMode.RELU_FWD:
        raise Unsupported(f"{node.label} has mode {node.mode.name}, not RELU_FWD")
    return node


def _tensor_fault(tensor: TensorSpec) -> str | None:
    if tensor.virtual:
        return "is virtual"
    if tensor.is_pass_by_value:
        return "is passed by value"
    if tensor.data_type not in (DataType.FLOAT, DataType.HALF):
        return f"is {tensor.data_type.name}, not FLOAT or HALF"
    if tensor.rank > MAX_RANK:
        return f"has rank {tensor.rank}, above {MAX_RANK}"
    return None


class HostRelu(Plan):
    def __init__(self, x: TensorSpec, y: TensorSpec, clips: Clips) -> None:
        self._x = x
        self._y = y
        self._clips = clips

    def execute(self, execution: Execution) -> None:
        # Imported here, since every graph is shown to this engine and few are run by it.
        import numpy as np

        from hipdnn_plugin_sdk.host_arrays import host_array

        x = host_array(self._x, execution.pointers[self._x.uid]).astype(np.float32, copy=False)
        y = host_array(self._y, execution.pointers[self._y.uid])
        lower, upper, slope = map(np.float32, self._clips)
        with np.errstate(over="ignore", invalid="ignore"):
            if slope:
                y[...] = np.where(x <= lower, lower + slope * (x - lower), np.minimum(x, upper))
            else:
                np.clip(x, lower, upper, out=y)


class GpuRelu(Plan):
    def __init__(self, x: TensorSpec, y: TensorSpec, clips: Clips, device: Device) -> None:
        symbol = f"relu_{TYPES[x.data_type].numpy_name}_{TYPES[y.data_type].numpy_name}"
        self._function = _load(device, symbol)
        self._device = device
        self._uids = (x.uid, y.uid)
        most_blocks = BLOCKS_PER_COMPUTE_UNIT * device.target.compute_units
        self._blocks = min(ceil_div(y.volume, THREADS), most_blocks)
        self._settings = (_pack_layout(x, y), struct.pack("3f", *clips))

    def execute(self, execution: Execution) -> None:
        assert self._function is not None, "the player refuses to execute on an offline device"
        pointers = [struct.pack("P", execution.pointers[uid]) for uid in self._uids]
        arguments = [*pointers, *self._settings]
        self._device.launch(self._function, self._blocks, THREADS, arguments, execution.stream)


@functools.cache
def _load(device: Device, symbol: str) -> Function | None:
    image = compile_source(Path(__file__).with_suffix(".hip").read_text(), device.target)
    return None if device.is_offline else device.load_function(image, symbol)


def _pack_layout(x: TensorSpec, y: TensorSpec) -> bytes:
    """The kernel's Layout: axes in the order of y's memory, joined where both tensors allow."""
    from_last = zip(y.dims[::-1], x.strides[::-1], y.strides[::-1], strict=False)
    axes: list[tuple[int, int, int]] = []
    for size, x_stride, y_stride in sorted(from_last, key=lambda axis: abs(axis[2])):
        if size == 1:
            continue
        inner_size, inner_x, inner_y = axes[-1] if axes else (0, 0, 0)
        if axes and (x_stride, y_stride) == (inner_size * inner_x, inner_size * inner_y):
            axes[-1] = (inner_size * size, inner_x, inner_y)
        else:
            axes.append((size, x_stride, y_stride))
    axes += [(1, 0, 0)] * (MAX_RANK - len(axes))
    return struct.pack("q", y.volume) + b"".join(struct.pack("3q", *axis) for axis in axes)
