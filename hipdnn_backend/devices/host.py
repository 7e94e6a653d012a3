"""The CPU. Work is done when a call returns, so streams mean nothing and events read a clock."""

import ctypes
import itertools
import time

from hipdnn_backend.devices.base import Allocation, Device, DeviceError, HostData, host_span

_ALIGNMENT = 256

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None

_event_numbers = itertools.count(1)
_event_times: dict[int, float] = {}


class HostDevice(Device):
    is_offline = False

    def allocate(self, size: int) -> Allocation:
        self._check_size(size)
        memory = ctypes.c_void_p()
        if _libc.posix_memalign(ctypes.byref(memory), _ALIGNMENT, max(size, 1)) or not memory.value:
            raise MemoryError(f"cannot allocate {size} bytes on {self.name}")
        return Allocation(memory.value, size, lambda: _libc.free(memory))

    def copy_to_device(self, address: int, data: HostData, stream: int = 0) -> None:
        self.copy(address, *host_span(data))

    def copy_to_host(self, data: HostData, address: int, stream: int = 0) -> None:
        destination, size = host_span(data, writable=True)
        self.copy(destination, address, size)

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        _check_range(size, destination, source)
        ctypes.memmove(destination, source, size)

    def memset(self, address: int, byte: int, size: int, stream: int = 0) -> None:
        _check_range(size, address)
        ctypes.memset(address, byte, size)

    def create_stream(self) -> int:
        return 0

    def destroy_stream(self, stream: int) -> None:
        pass

    def synchronize(self, stream: int | None = None) -> None:
        pass

    def create_event(self) -> int:
        return next(_event_numbers)

    def record_event(self, event: int, stream: int = 0) -> None:
        _event_times[event] = time.perf_counter()

    def synchronize_event(self, event: int) -> None:
        pass

    def elapsed_ms(self, start: int, stop: int) -> float:
        if start not in _event_times or stop not in _event_times:
            raise DeviceError("both events must be recorded before they are timed")
        return (_event_times[stop] - _event_times[start]) * 1e3

    def destroy_event(self, event: int) -> None:
        _event_times.pop(event, None)


def _check_range(size: int, *addresses: int) -> None:
    if size < 0 or (size and not all(addresses)):
        raise DeviceError(f"cannot touch {size} bytes at {' and '.join(map(hex, addresses))}")
