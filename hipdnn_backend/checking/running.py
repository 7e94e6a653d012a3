"""Running a graph on arrays, so that a stray read or write shows."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.arrays import Array, Buffer
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking.oracle import Arrays, input_array, ragged_rows
from hipdnn_backend.descriptors import Plan, build_plan, lower
from hipdnn_backend.devices import Device, get_device
from hipdnn_backend.model import TYPES, DataType, Dims, GraphSpec, TensorSpec
from hipdnn_backend.model.overrides import with_shapes

GUARD_BYTES = 1024
# NaN in the common float types, and -1 as an integer.
POISON = 0xFF

Overrides = Mapping[int, tuple[Dims, Dims]]


class MemoryFault(AssertionError):
    """An engine wrote where it must not."""


def run_graph(
    graph: GraphSpec,
    inputs: Arrays,
    *,
    engine: int | str | None = None,
    device: str | None = None,
    knobs: Mapping[str, int | float | str] | None = None,
    overrides: Overrides | None = None,
    in_place: Mapping[int, int] | None = None,
) -> dict[int, Array]:
    """Build a plan and `run_plan` it."""
    with Handle(device) as handle, lower(graph, handle) as descriptor:
        plan = build_plan(handle, descriptor, engine, knobs)
        return run_plan(handle, plan, graph, inputs, overrides=overrides, in_place=in_place)


def run_plan(
    handle: Handle,
    plan: Plan,
    graph: GraphSpec,
    inputs: Arrays,
    *,
    overrides: Overrides | None = None,
    in_place: Mapping[int, int] | None = None,
) -> dict[int, Array]:
    """The outputs by uid. `in_place` maps an output to the input whose buffer it shares.

    Outputs, the workspace, gaps and guard bytes start as poison, and each pointer is aligned as its
    tensor declares and no better. Raises MemoryFault if anything but an output's elements changed.
    """
    graph = with_shapes(graph.validated(), overrides) if overrides else graph.validated()
    in_place = in_place or {}
    with ExitStack() as stack:
        regions: dict[int, _Region] = {}
        rows = {uid: ragged_rows(graph, inputs, tensor) for uid, tensor in graph.tensors.items()}
        for tensor in graph.inputs + graph.outputs:
            if tensor.uid in in_place:
                regions[tensor.uid] = regions[in_place[tensor.uid]]
                continue
            device = get_device("cpu") if tensor.is_host_scalar else handle.device
            size = _size(inputs, tensor, rows[tensor.uid])
            region = _Region(stack, device, size, tensor.alignment, arrays.origin_byte(tensor))
            if tensor.uid not in graph.producers:
                values = input_array(inputs, tensor)
                arrays.write_buffer(region.body(region.before), tensor, values, rows[tensor.uid])
            regions[tensor.uid] = region
            region.upload()
        workspace = _Region(stack, handle.device, plan.workspace_size, 256, 0)
        workspace.upload()

        pointers = {uid: region.pointer for uid, region in regions.items()}
        plan.execute(handle, pointers, workspace.pointer, overrides)
        handle.device.synchronize(handle.stream)

        workspace.download("the workspace")
        for tensor in graph.inputs:
            if tensor.uid not in in_place.values():
                region = regions[tensor.uid]
                if not np.array_equal(region.download(tensor.label), region.body(region.before)):
                    raise MemoryFault(f"input {tensor.label} was changed")
        return {
            tensor.uid: _output(regions[tensor.uid], tensor, rows[tensor.uid])
            for tensor in graph.outputs
        }


def _size(inputs: Arrays, tensor: TensorSpec, rows: arrays.RaggedRows | None) -> int:
    size = arrays.buffer_size(tensor, rows)
    if tensor.ragged_offset is None:
        return size
    end = int(input_array(inputs, tensor.ragged_offset).max()) * tensor.ragged_offset_multiplier
    return max(size, TYPES[tensor.data_type].byte_size(end))


class _Region:
    """A tensor's buffer on a device, between guard bytes."""

    def __init__(
        self, stack: ExitStack, device: Device, size: int, alignment: int, origin: int
    ) -> None:
        self.device = device
        self.before = np.full(size + 2 * (GUARD_BYTES + alignment), POISON, np.uint8)
        self.address = stack.enter_context(device.allocate(self.before.size)).address
        earliest = self.address + GUARD_BYTES + origin
        self.pointer = earliest + (alignment - earliest) % (2 * alignment)
        self._start = self.pointer - origin - self.address
        self._stop = self._start + size

    def body(self, whole: Buffer) -> Buffer:
        return whole[self._start : self._stop]

    def upload(self) -> None:
        self.device.copy_to_device(self.address, self.before)

    def download(self, label: str) -> Buffer:
        after = np.empty_like(self.before)
        self.device.copy_to_host(after, self.address)
        guards = {"before": after[: self._start][::-1], "after": after[self._stop :]}
        for side, guard in guards.items():
            if (changed := np.flatnonzero(guard != POISON)).size:
                raise MemoryFault(
                    f"{changed.size} bytes were written {side} {label}, "
                    f"the nearest at a distance of {changed[0] + 1}"
                )
        return self.body(after)


def _output(region: _Region, tensor: TensorSpec, rows: arrays.RaggedRows | None) -> Array:
    after = region.download(tensor.label)
    values = arrays.from_buffer(after, tensor, rows)
    lowest, highest = tensor.offset_range
    is_boolean = tensor.data_type is DataType.BOOLEAN
    if rows is None and (highest - lowest + 1 > tensor.volume or is_boolean):
        marks = np.full_like(after, POISON)
        arrays.write_buffer(marks, tensor, np.zeros_like(values))
        is_gap = marks == POISON
        if (stray := np.flatnonzero(is_gap & (after != POISON))).size:
            raise MemoryFault(
                f"{stray.size} bytes were written between the elements of {tensor.label}, "
                f"the first at byte {stray[0]}"
            )
        if is_boolean and (after[~is_gap] > 1).any():
            raise MemoryFault(f"{tensor.label} is BOOLEAN, but holds bytes other than 0 and 1")
    return values
