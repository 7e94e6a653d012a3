"""Timing a plan in steady state, on buffers of its own."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping

from hipdnn_backend.arrays import Array, numpy_dtype, origin_byte, to_buffer
from hipdnn_backend.checked import check
from hipdnn_backend.checking.oracle import ragged_rows
from hipdnn_backend.devices import Allocation, Device, get_device
from hipdnn_backend.model import GraphSpec, TensorSpec
from hipdnn_frontend.compiled import CompiledGraph
from hipdnn_frontend.timing import Stopwatch

# Calls rotate through buffers that together exceed the cache by this much, as real data would.
_CACHE_MULTIPLE = 3
_MAX_SETS = 16
_BATCH_MS = 2.0
# A stalled stream takes about a thousand launches before the host blocks.
_MAX_BATCH_LAUNCHES = 256


def set_count(graph: GraphSpec, device: Device) -> int:
    size = sum(tensor.byte_span for tensor in graph.inputs + graph.outputs)
    return min(math.ceil(_CACHE_MULTIPLE * device.target.cache_bytes / size), _MAX_SETS) or 1


def median_microseconds(
    work: Callable[[], object], device: Device, stream: int, seconds: float, launches: int = 1
) -> float:
    """Device time for one call of `work`, which makes about `launches` launches."""
    work()
    with Stopwatch(device, stream) as stopwatch:
        once = max(stopwatch.milliseconds(work), 1e-4)
        if once > 1e3 * seconds:
            return 1e3 * once
        calls = max(min(int(_BATCH_MS / once), _MAX_BATCH_LAUNCHES // launches), 1)

        def batch() -> None:
            for _ in range(calls):
                work()

        rounds = min(max(int(1e3 * seconds / (once * calls)), 3), 50)
        return 1e3 * statistics.median(stopwatch.milliseconds(batch) for _ in range(rounds)) / calls


class Scratch:
    """Copies of a graph's inputs on a device, with room for its outputs."""

    def __init__(self, graph: GraphSpec, device: Device, inputs: Mapping[int, Array]) -> None:
        self._device = device
        self._allocations: list[Allocation] = []
        self._packs: list[dict[int, int]] = [{} for _ in range(set_count(graph, device))]
        for tensor in graph.inputs:
            data = to_buffer(inputs[tensor.uid], tensor, ragged_rows(graph, inputs, tensor))
            for pack in self._packs:
                pack[tensor.uid] = self._place(tensor, data)
        for tensor in graph.outputs:
            offsets = tensor.ragged_offset
            start = int(inputs[offsets.uid].max()) if offsets else 0
            extra = start * tensor.ragged_offset_multiplier * numpy_dtype(tensor.data_type).itemsize
            for pack in self._packs:
                pack[tensor.uid] = self._place(tensor, None, extra)

    def _place(self, tensor: TensorSpec, data: Array | None, extra: int = 0) -> int:
        device = get_device("cpu") if tensor.is_host_scalar else self._device
        size = max(tensor.byte_span + extra, 0 if data is None else data.size)
        self._allocations.append(device.allocate(size + tensor.alignment))
        pointer = self._allocations[-1].address + origin_byte(tensor)
        pointer += -pointer % tensor.alignment
        if data is not None:
            device.copy_to_device(pointer - origin_byte(tensor), data)
        return pointer

    def microseconds(self, run: CompiledGraph, seconds: float) -> float:
        """The median time of one execution, over about `seconds` of them."""
        handle, stream = run.handle.get(), run.handle.get_stream()
        packs = itertools.cycle(self._packs)
        launches = len((run.report() or {}).get("launches", ())) or 1
        with self._device.allocate(run.workspace_size) as workspace:

            def work() -> None:
                check(run._execute(handle, next(packs), workspace.address))

            return median_microseconds(work, self._device, stream, seconds, launches)
