"""The plan: it copies tensors to the host, evaluates the graph, and copies results back."""

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.arrays import Array, Buffer, RaggedRows
from hipdnn_backend.model import GraphError, GraphSpec, TensorSpec
from hipdnn_backend.model.overrides import with_shapes
from hipdnn_plugin_sdk import Device, Execution, HipdnnPluginException, Plan, PluginStatus
from hipdnn_providers.reference.evaluate import evaluate


class ReferencePlan(Plan):
    def __init__(
        self, graph: GraphSpec, device: Device, writes_errors: bool, noise_seed: int
    ) -> None:
        self._graph = graph
        self._device = device
        self._writes_errors = writes_errors
        self._noise_seed = noise_seed

    def execute(self, execution: Execution) -> None:
        try:
            graph = self._graph
            if execution.overrides:
                graph = with_shapes(graph, execution.overrides)
            memory = _Memory(graph, self._device, execution)
            # Nothing is written until all is computed: outputs may share their inputs' buffers.
            finished = []
            noise = np.random.default_rng(self._noise_seed) if self._noise_seed else None
            results = evaluate(graph, memory.read, with_errors=self._writes_errors, noise=noise)
            for tensor, result in results:
                values = np.asarray(result.error if self._writes_errors else result.value)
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
