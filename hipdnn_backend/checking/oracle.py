"""Float64 results and error bounds, from REFERENCE_ENGINE on a CPU handle."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hipdnn_backend import arrays, shipped_plugin_dir
from hipdnn_backend.arrays import Array
from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import LAST_RESORT, build_plan, lower
from hipdnn_backend.model import (
    BlockScaleQuantize,
    DataType,
    GraphSpec,
    Operation,
    Pointwise,
    PointwiseMode,
    TensorSpec,
    dense_strides,
    is_float,
)

REFERENCE_ENGINE = LAST_RESORT

Arrays = Mapping[int, Array]
"""By uid, each with its tensor's logical dims."""


def reference_values(graph: GraphSpec, inputs: Arrays) -> dict[int, Array]:
    """Each output before its final rounding: float64, or int64 for integers and booleans.

    A quantization's outputs come rounded, since their types are part of what it computes.
    """
    return _evaluate(graph.validated(), inputs, {})


def error_bounds(graph: GraphSpec, inputs: Arrays) -> dict[int, Array]:
    """How far from `reference_values` a correct kernel may be, for each element."""
    return _evaluate(graph.validated(), inputs, {"reference.result": "error_bound"})


def noisy_values(graph: GraphSpec, inputs: Arrays, seed: int) -> dict[int, Array]:
    """What an engine might give whose every node errs at random, within what is correct."""
    return _evaluate(graph.validated(), inputs, {"reference.noise": 1 + seed})


def input_array(inputs: Arrays, tensor: TensorSpec) -> Array:
    """An input's values in its own type and dims."""
    if tensor.value is not None:
        return arrays.convert(np.full(tensor.dims, tensor.value), tensor.data_type)
    if tensor.uid not in inputs:
        raise ValueError(f"no array is given for input {tensor.label}")
    array = np.asarray(inputs[tensor.uid])
    if array.shape != tensor.dims and not array.size == tensor.volume == 1:
        raise ValueError(f"{tensor.label} has dims {list(tensor.dims)}, not {list(array.shape)}")
    return arrays.convert(array, tensor.data_type).reshape(tensor.dims)


def ragged_rows(graph: GraphSpec, inputs: Arrays, tensor: TensorSpec) -> arrays.RaggedRows | None:
    return arrays.ragged_rows(graph, tensor, lambda needed: input_array(inputs, needed))


def _plain(tensor: TensorSpec) -> TensorSpec:
    strides = dense_strides(tensor.dims)
    return replace(
        tensor, strides=strides, alignment=1, ragged_offset=None, ragged_offset_multiplier=1
    )


def _copy(source: TensorSpec, target: TensorSpec) -> Operation:
    mode = PointwiseMode.IDENTITY
    return Pointwise(mode=mode, in_0=source, out_0=target, compute_data_type=DataType.DOUBLE)


def _in_plain_layout(graph: GraphSpec) -> dict[int, TensorSpec]:
    """Each tensor by uid, row-major unless it is a ragged input or places one."""
    kept = {tensor.uid for tensor in graph.inputs if tensor.ragged_offset}
    kept |= {tensor.ragged_offset.uid for tensor in graph.tensors.values() if tensor.ragged_offset}
    return {uid: each if uid in kept else _plain(each) for uid, each in graph.tensors.items()}


def _rewired(
    node: Operation, reading: Mapping[int, TensorSpec], writing: Mapping[int, TensorSpec]
) -> Operation:
    written = {tensor.uid for tensor in node.output_tensors}
    return node.map_tensors(lambda each: (writing if each.uid in written else reading)[each.uid])


def _widened(graph: GraphSpec, all_outputs: bool) -> tuple[GraphSpec, dict[int, TensorSpec]]:
    """The graph in row-major layout with DOUBLE outputs, and those by their original uids.

    An output whose type is part of its meaning keeps it, or with `all_outputs` is copied to DOUBLE.
    """
    fresh = (uid for uid in itertools.count(1) if uid not in graph.tensors)
    consumed = {tensor.uid for node in graph.nodes for tensor in node.input_tensors}
    reading = _in_plain_layout(graph)
    writing, results, copies = dict(reading), {}, []
    for uid in (tensor.uid for tensor in graph.outputs):
        narrow = reading[uid]
        wide = replace(narrow, uid=next(fresh), data_type=DataType.DOUBLE)
        if is_float(narrow.data_type) and not isinstance(graph.producers[uid], BlockScaleQuantize):
            writing[uid] = results[uid] = wide
            # Later nodes still read the rounded value.
            reading[uid] = replace(narrow, virtual=True)
            if uid in consumed:
                copies.append(_copy(wide, reading[uid]))
        elif all_outputs:
            writing[uid] = reading[uid] = replace(narrow, virtual=True)
            results[uid] = wide
            copies.append(_copy(reading[uid], wide))
        else:
            results[uid] = narrow
    nodes = [_rewired(node, reading, writing) for node in graph.nodes]
    return GraphSpec(nodes=(*nodes, *copies), name=graph.name).validated(), results


def _evaluate(graph: GraphSpec, inputs: Arrays, knobs: Mapping[str, int | str]) -> dict[int, Array]:
    wide, results = _widened(graph, all_outputs="reference.result" in knobs)
    buffers = {
        tensor.uid: arrays.to_buffer(
            input_array(inputs, tensor), tensor, ragged_rows(wide, inputs, tensor)
        )
        for tensor in wide.inputs
    }
    buffers |= {tensor.uid: np.empty(tensor.byte_span, np.uint8) for tensor in wide.outputs}
    pointers = {
        uid: buffer.ctypes.data + arrays.origin_byte(wide.tensors[uid])
        for uid, buffer in buffers.items()
    }
    # The engine under test may have come through a path that hides the shipped ones.
    handle = Handle("cpu", plugins=[shipped_plugin_dir()], absolute=True)
    with handle, lower(wide, handle) as descriptor:
        plan = build_plan(handle, descriptor, REFERENCE_ENGINE, knobs)
        plan.execute(handle, pointers, 0)
    return {
        uid: arrays.widen(arrays.from_buffer(buffers[tensor.uid], tensor))
        for uid, tensor in results.items()
    }
