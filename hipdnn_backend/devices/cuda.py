"""NVIDIA GPUs, through cuda-bindings and the primary context, which PyTorch uses too."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

from hipdnn_backend.devices.base import Allocation
from hipdnn_backend.devices.gpu import GpuDevice

_MAPPED_TO_DEVICE = 2
_SIGNAL_BYTES = 8
_WAIT_UNTIL_AT_LEAST = 0


class CudaDevice(GpuDevice):
    _PREFIX = "cu"
    _RENAMED: ClassVar[Mapping[str, str]] = {
        "DeviceSynchronize": "CtxSynchronize",
        "EventCreateWithFlags": "EventCreate",
        "Free": "MemFree",
        "Malloc": "MemAlloc",
        "MemsetAsync": "MemsetD8Async",
        "ModuleLaunchKernel": "LaunchKernel",
        "StreamCreateWithFlags": "StreamCreate",
    }

    def _import_bindings(self) -> Any:
        from cuda.bindings import driver

        return driver

    @cached_property
    def _context(self) -> Any:
        return self._call_here("DevicePrimaryCtxRetain", self._call_here("DeviceGet", self.ordinal))

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._call_here("CtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call_here("CtxPopCurrent")

    def _queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        # Addresses are unified, so the driver tells host memory from device memory itself.
        self._call("MemcpyAsync", destination, source, size, stream)

    def can_stall(self) -> bool:
        # Every driver for CUDA 12 and later has stream memory operations.
        return True

    def _allocate_signal(self) -> Allocation:
        address = int(self._call("MemHostAlloc", _SIGNAL_BYTES, _MAPPED_TO_DEVICE))
        return Allocation(address, _SIGNAL_BYTES, lambda: self._call("MemFreeHost", address))

    def _wait_for_signal(self, stream: int, address: int, value: int) -> None:
        mapped = self._call("MemHostGetDevicePointer", address, 0)
        self._call("StreamWaitValue32", stream, mapped, value, _WAIT_UNTIL_AT_LEAST)
