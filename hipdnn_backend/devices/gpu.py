"""What HIP and CUDA devices share: their runtimes have nearly the same calls under other names."""

import ctypes
import importlib.util
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar

from hipdnn_backend.devices.base import (
    Allocation,
    Device,
    DeviceError,
    Function,
    HostData,
    host_span,
)
from hipdnn_backend.devices.stall import StallGate

_OUT_OF_MEMORY = 2
_STREAM_NON_BLOCKING = 1

# By kind: the module that drives it, its distribution, and our extra that installs it.
_BINDINGS = {
    "hip": ("rocm.bindings", "hip-python", "amd"),
    "cuda": ("cuda.bindings", "cuda-bindings", "nvidia"),
}


def require_bindings(kind: str) -> None:
    module, distribution, extra = _BINDINGS[kind]
    try:
        is_installed = importlib.util.find_spec(module) is not None
    except ImportError:
        is_installed = False
    if not is_installed:
        raise DeviceError(
            f"{kind} devices need {distribution}: install pyhipdnn with its '{extra}' extra, "
            "or set HIPDNN_DEVICE=cpu to use the CPU"
        )


class GpuDevice(Device, ABC):
    is_offline = False

    _PREFIX: ClassVar[str]
    _RENAMED: ClassVar[Mapping[str, str]] = {}
    """The calls whose name here is not HIP's."""

    def __init__(self, *arguments: Any, **details: Any) -> None:
        super().__init__(*arguments, **details)
        self._process = os.getpid()

    @abstractmethod
    def _import_bindings(self) -> Any: ...

    @abstractmethod
    def _current(self) -> AbstractContextManager[None]:
        """Makes this the thread's current device, and then puts the earlier one back."""

    @abstractmethod
    def _queue_copy(self, destination: int, source: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def _allocate_signal(self) -> Allocation:
        """A word that the host can write and that a stream can wait on."""

    @abstractmethod
    def _wait_for_signal(self, stream: int, address: int, value: int) -> None:
        """Holds `stream` until the word at `address` is at least `value`."""

    @cached_property
    def _bindings(self) -> Any:
        self.check_usable()
        return self._import_bindings()

    def _call_here(self, name: str, *arguments: object) -> Any:
        """Calls the runtime on whatever device is current, and gives its result if it has one."""
        name = self._PREFIX + self._RENAMED.get(name, name)
        status, *results = getattr(self._bindings, name)(*arguments)
        if int(status) == _OUT_OF_MEMORY:
            raise MemoryError(f"{self.name} is out of memory: {name}{arguments}")
        if int(status):
            raise DeviceError(f"{name} failed on {self.name} with {status.name}")
        return results[0] if results else None

    def _call(self, name: str, *arguments: object) -> Any:
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} cannot be used in a process made by fork after its parent used it; "
                "start processes with the 'spawn' method, or set HIPDNN_DEVICE=cpu in the child"
            )
        with self._current():
            return self._call_here(name, *arguments)

    def check_usable(self) -> None:
        require_bindings(self.kind)

    def allocate(self, size: int) -> Allocation:
        self._check_size(size)
        address = int(self._call("Malloc", max(size, 1)))
        return Allocation(address, size, lambda: self._call("Free", address))

    def copy_to_device(self, address: int, data: HostData, stream: int = 0) -> None:
        self.copy(address, *host_span(data), stream)
        self.synchronize(stream)

    def copy_to_host(self, data: HostData, address: int, stream: int = 0) -> None:
        destination, size = host_span(data, writable=True)
        self.copy(destination, address, size, stream)
        self.synchronize(stream)

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        if size:
            self._queue_copy(destination, source, size, stream)

    def memset(self, address: int, byte: int, size: int, stream: int = 0) -> None:
        if size:
            self._call("MemsetAsync", address, byte, size, stream)

    def create_stream(self) -> int:
        return int(self._call("StreamCreateWithFlags", _STREAM_NON_BLOCKING))

    def destroy_stream(self, stream: int) -> None:
        self._call("StreamDestroy", stream)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self._call("DeviceSynchronize")
        else:
            self._call("StreamSynchronize", stream)

    def create_event(self) -> int:
        return int(self._call("EventCreateWithFlags", 0))

    def record_event(self, event: int, stream: int = 0) -> None:
        self._call("EventRecord", event, stream)

    def synchronize_event(self, event: int) -> None:
        self._call("EventSynchronize", event)

    def elapsed_ms(self, start: int, stop: int) -> float:
        self.synchronize_event(stop)
        return float(self._call("EventElapsedTime", start, stop))

    def destroy_event(self, event: int) -> None:
        self._call("EventDestroy", event)

    def stall_gate(self, timeout_seconds: float = 5.0) -> StallGate:
        if not self.can_stall():
            self._refuse("stall a stream")
        signal = self._allocate_signal()
        return StallGate(signal, self._wait_for_signal, self.synchronize, timeout_seconds)

    def load_function(self, image: bytes, symbol: str) -> Function:
        module = int(self._call("ModuleLoadData", host_span(image)[0]))

        # `held` keeps the image for as long as the module, in case the runtime reads it late.
        def unload(held: bytes = image) -> None:
            # Its last launch may still be running.
            self.synchronize()
            self._call("ModuleUnload", module)

        try:
            return Function(int(self._call("ModuleGetFunction", module, symbol.encode())), unload)
        except DeviceError as error:
            unload()
            raise DeviceError(f"cannot load kernel '{symbol}': {error}") from None

    def launch(
        self,
        function: Function,
        blocks: int,
        threads: int,
        arguments: Sequence[bytes],
        stream: int = 0,
    ) -> None:
        packed = b"".join(arguments)
        places = list(itertools.accumulate(map(len, arguments), initial=host_span(packed)[0]))
        parameters = (ctypes.c_void_p * len(places))(*places)
        shape = (blocks, 1, 1, threads, 1, 1)
        address = ctypes.addressof(parameters)
        self._call("ModuleLaunchKernel", function.address, *shape, 0, stream, address, 0)
