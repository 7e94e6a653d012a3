"""AMD GPUs, through hip-python."""

import contextlib
import importlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from hipdnn_backend.devices.base import Allocation, DeviceError
from hipdnn_backend.devices.gpu import GpuDevice

_SIGNAL_MEMORY = 2
_SIGNAL_BYTES = 8
_WAIT_UNTIL_AT_LEAST = 0

_import_lock = threading.Lock()


class HipDevice(GpuDevice):
    _PREFIX = "hip"

    def _import_bindings(self) -> Any:
        hip = importlib.import_module("rocm.bindings.hip")
        paths: Any = importlib.import_module("rocm.bindings.util.paths")

        # hip-python looks for a runtime at its first call and has no setting for which. It must be
        # the player's, which may be PyTorch's own copy: two runtimes do not share streams.
        with _import_lock:
            search = paths.get_library_path
            paths.get_library_path = lambda name, *rest: (
                os.fsencode(self.library) if name == "amdhip64" else search(name, *rest)
            )
            try:
                hip.hipGetDeviceCount()
            except RuntimeError as error:
                raise DeviceError(f"hip-python cannot use {self.library}: {error}") from None
            finally:
                paths.get_library_path = search
        return hip

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        earlier = self._call_here("GetDevice")
        if earlier == self.ordinal:
            yield
            return
        self._call_here("SetDevice", self.ordinal)
        try:
            yield
        finally:
            self._call_here("SetDevice", earlier)

    def _queue_copy(self, destination: int, source: int, size: int, stream: int) -> None:
        direction = self._bindings.hipMemcpyKind.hipMemcpyDefault
        self._call("MemcpyAsync", destination, source, size, direction, stream)

    def can_stall(self) -> bool:
        attribute = self._bindings.hipDeviceAttribute_t.hipDeviceAttributeCanUseStreamWaitValue
        return bool(self._call("DeviceGetAttribute", attribute, self.ordinal))

    def _allocate_signal(self) -> Allocation:
        address = int(self._call("ExtMallocWithFlags", _SIGNAL_BYTES, _SIGNAL_MEMORY))
        return Allocation(address, _SIGNAL_BYTES, lambda: self._call("Free", address))

    def _wait_for_signal(self, stream: int, address: int, value: int) -> None:
        self._call("StreamWaitValue32", stream, address, value, _WAIT_UNTIL_AT_LEAST, 0xFFFFFFFF)
