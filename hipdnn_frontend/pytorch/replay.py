"""Launching a plan's kernels as one CUDA or HIP graph, which costs the host less than each alone.

A graph holds addresses, so there is one for each set of addresses that recurs. In a steady loop
PyTorch's allocator gives out the same few, so nothing is copied and no memory is held back.
"""

import collections
import threading
from collections.abc import Callable, Sequence

import torch

from hipdnn_frontend import CompiledGraph

_LEAST_KERNELS = 4
_MOST_GRAPHS = 16
_REMEMBERED = 64

_capturing = threading.Lock()


def is_worth_replaying(run: CompiledGraph) -> bool:
    """A graph would keep the value that a host scalar had when it was captured."""
    launches = (run.report() or {}).get("launches", ())
    return len(launches) >= _LEAST_KERNELS and not any(each.is_host_scalar for each in run.inputs)


class Replayer:
    def __init__(self, run: CompiledGraph, device: torch.device) -> None:
        self._run = run
        self._device = device
        self._graphs: dict[object, torch.cuda.CUDAGraph] = {}
        self._seen: collections.deque[object] = collections.deque(maxlen=_REMEMBERED)

    def launch(
        self, varying: Sequence[torch.Tensor], arrays: Callable[[], Sequence[torch.Tensor]]
    ) -> None:
        """`varying` are those of the plan's arrays that are not the same at every call."""
        size = self._run.workspace_size
        workspace = torch.empty(max(size, 1), dtype=torch.uint8, device=self._device)
        key = (
            workspace.data_ptr(),
            *map(torch.Tensor.data_ptr, varying),
            *map(torch.Tensor.stride, varying),
        )
        graph = self._graphs.get(key)
        is_in_capture = torch.cuda.is_current_stream_capturing()
        if graph is not None and not is_in_capture:
            graph.replay()
            return
        self._run.launch(arrays(), workspace)
        if key not in self._seen:
            self._seen.append(key)
        elif len(self._graphs) < _MOST_GRAPHS and not is_in_capture:
            self._graphs[key] = self._capture(arrays(), workspace)

    def _capture(
        self, arrays: Sequence[torch.Tensor], workspace: torch.Tensor
    ) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        with _capturing, torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._run.launch(arrays, workspace)
            finally:
                graph.capture_end()
        return graph
