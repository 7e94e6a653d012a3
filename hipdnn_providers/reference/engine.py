"""The engine: it copies tensors to the host, evaluates the graph there, and copies results back."""

from collections.abc import Sequence

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.arrays import Array, Buffer, RaggedRows
from hipdnn_backend.model import Attention, CustomOp, GraphError, GraphSpec, TensorSpec
from hipdnn_backend.model.overrides import with_shapes
from hipdnn_plugin_sdk import (
    Context,
    Device,
    Engine,
    Execution,
    HipdnnPluginException,
    Knob,
    Knobs,
    Plan,
    PluginStatus,
    Unsupported,
)
from hipdnn_providers.reference.evaluate import evaluate

_RESULT = Knob(
    "reference.result",
    "value",
    "What each output receives: its value, or a bound on the error of a correct kernel",
    choices=("value", "error_bound"),
)


class ReferenceEngine(Engine):
    name = "REFERENCE_ENGINE"
    supports_override_shapes = True

    def check(self, graph: GraphSpec, context: Context) -> None:
        for node in graph.nodes:
            if isinstance(node, CustomOp):
                raise Unsupported(
                    f"{node.label}: custom_op_id {node.custom_op_id!r} belongs to another plugin"
                )
            if getattr(node, "peer_stats", ()):
                raise Unsupported(f"{node.label}: peer_stats (several GPUs) is not supported")
            if isinstance(node, Attention):
                _check_ragged_layout(graph, node)

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        return (_RESULT,)

    def max_workspace_bytes(self, graph: GraphSpec, knobs: Knobs, context: Context) -> int:
        return 0

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> Plan:
        return _ReferencePlan(graph, context.device, knobs[_RESULT.name] == "error_bound")


def _check_ragged_layout(graph: GraphSpec, node: Attention) -> None:
    offsets = [tensor.ragged_offset for _, tensor in node.ports() if tensor.ragged_offset]
    for tensor in (*offsets, node.seq_len_q, node.seq_len_kv) if offsets else ():
        if tensor is not None and tensor.uid in graph.producers:
            raise Unsupported(
                f"{node.label}: {tensor.label} places ragged tensors, so it must be an input"
            )


class _ReferencePlan(Plan):
    def __init__(self, graph: GraphSpec, device: Device, writes_errors: bool) -> None:
        self._graph = graph
        self._device = device
        self._writes_errors = writes_errors

    def execute(self, execution: Execution) -> None:
        try:
            graph = self._graph
            if execution.overrides:
                graph = with_shapes(graph, execution.overrides)
            memory = _Memory(graph, self._device, execution)
            # Nothing is written until all is computed: outputs may share their inputs' buffers.
            finished = []
            for tensor, result in evaluate(graph, memory.read, with_errors=self._writes_errors):
                values = result.value if result.error is None else result.error
                stored = arrays.convert(values, tensor.data_type)
                owned = stored if _is_own(stored) else stored.copy()
                finished.append((tensor, owned, memory.rows(tensor)))
        except GraphError as error:
            raise HipdnnPluginException(PluginStatus.BAD_PARAM, str(error)) from None
        for tensor, values, rows in finished:
            memory.write(tensor, values, rows)


def _is_own(array: Array) -> bool:
    """Whether NumPy allocated the array's memory, so that it is no view of a caller's buffer."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is None


class _Memory:
    """The tensors of one execute."""

    def __init__(self, graph: GraphSpec, device: Device, execution: Execution) -> None:
        self._graph = graph
        self._device = device
        self._execution = execution

    def rows(self, tensor: TensorSpec) -> RaggedRows | None:
        return arrays.ragged_rows(self._graph, tensor, self.read)

    def read(self, tensor: TensorSpec) -> Array:
        if tensor.value is not None:
            return np.full(tensor.dims, tensor.value)
        rows = self.rows(tensor)
        return arrays.from_buffer(self._fetch(tensor, rows), tensor, rows)

    def write(self, tensor: TensorSpec, values: Array, rows: RaggedRows | None) -> None:
        # The gaps between its elements may belong to other tensors, so they are carried along.
        buffer = self._fetch(tensor, rows)
        arrays.write_buffer(buffer, tensor, values, rows)
        if self._device.kind != "cpu" and buffer.size:
            self._device.copy_to_device(self._address(tensor), buffer, self._execution.stream)

    def _address(self, tensor: TensorSpec) -> int:
        return self._execution.pointers[tensor.uid] - arrays.origin_byte(tensor)

    def _fetch(self, tensor: TensorSpec, rows: RaggedRows | None) -> Buffer:
        size = arrays.buffer_size(tensor, rows)
        if self._device.kind == "cpu" or tensor.is_host_scalar:
            return arrays.host_memory(self._address(tensor), size)
        buffer = np.empty(size, np.uint8)
        if size:
            self._device.copy_to_host(buffer, self._address(tensor), self._execution.stream)
        return buffer
