"""The interface of a device. Addresses, streams and events are ints; stream 0 is the default."""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import hipdnn_backend
from hipdnn_backend.devices.target import Target

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hipdnn_backend.devices.stall import StallGate

type HostData = bytes | bytearray | memoryview | NDArray[Any]


class DeviceError(RuntimeError):
    """A device is absent, or one of its calls failed."""


def release_with(owner: object, release: Callable[[], None]) -> Callable[[], None]:
    """Has `release` run once: when the result is called, or when `owner` is collected.

    It is skipped in a forked child and at exit, where the GPU runtime may be unusable.
    """
    process = os.getpid()
    finalizer = weakref.finalize(owner, lambda: release() if os.getpid() == process else None)
    finalizer.atexit = False
    return finalizer


def host_span(data: HostData, *, writable: bool = False) -> tuple[int, int]:
    """The address and the size of contiguous host data, valid while `data` lives."""
    ffi = hipdnn_backend.ffi
    view = ffi.from_buffer(data, require_writable=writable)
    return int(ffi.cast("uintptr_t", view)), len(view)


class Allocation:
    """Memory on a device, aligned to 256 bytes. Freed by `free`, a `with` block or collection."""

    def __init__(self, address: int, size: int, release: Callable[[], None]) -> None:
        self.address = address
        self.size = size
        self._release = release_with(self, release)

    def free(self) -> None:
        self.address = 0
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()


class Function:
    """A loaded kernel, which is unloaded when this is collected."""

    def __init__(self, address: int, unload: Callable[[], None]) -> None:
        self.address = address
        release_with(self, unload)


class Device:
    """One GPU, or the CPU. Every method may be called from any thread.

    This base class is itself the offline device: it has a target, and refuses all the rest.
    """

    is_offline = True

    def __init__(
        self,
        name: str,
        target: Target,
        product: str = "",
        memory_bytes: int = 0,
        kind_count: int = 0,
        library: str = "",
    ) -> None:
        self.name = name
        self.target = target
        self.product = product
        self.memory_bytes = memory_bytes
        self.kind_count = kind_count
        """How many devices of this kind the process sees."""
        self.library = library
        """The path of the GPU runtime."""
        self.kind = target.kind
        self.ordinal = int(name.partition(":")[2] or 0)

    def __repr__(self) -> str:
        return f"<Device {self.name} {self.product}>"

    def check_usable(self) -> None:
        """Raises DeviceError if the package that drives this device is missing. Imports nothing."""

    def allocate(self, size: int) -> Allocation:
        """Uninitialised memory. Raises MemoryError when there is not enough."""
        self._refuse("allocate memory")

    def copy_to_device(self, address: int, data: HostData, stream: int = 0) -> None:
        """Copies contiguous `data` after the stream's earlier work, and waits for the copy."""
        self._refuse("copy memory")

    def copy_to_host(self, data: HostData, address: int, stream: int = 0) -> None:
        """Fills contiguous, writable `data` after the stream's earlier work, and waits."""
        self._refuse("copy memory")

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        """Queues a copy within the device."""
        self._refuse("copy memory")

    def memset(self, address: int, byte: int, size: int, stream: int = 0) -> None:
        """Queues a fill."""
        self._refuse("fill memory")

    def create_stream(self) -> int:
        """A stream that does not wait for the default one."""
        self._refuse("create streams")

    def destroy_stream(self, stream: int) -> None:
        self._refuse("destroy streams")

    def synchronize(self, stream: int | None = None) -> None:
        """Waits for one stream, or for the whole device."""
        self._refuse("synchronize")

    def create_event(self) -> int:
        self._refuse("create events")

    def record_event(self, event: int, stream: int = 0) -> None:
        self._refuse("record events")

    def synchronize_event(self, event: int) -> None:
        self._refuse("wait for events")

    def elapsed_ms(self, start: int, stop: int) -> float:
        """Waits for `stop`, and gives the time between two recorded events."""
        self._refuse("time events")

    def destroy_event(self, event: int) -> None:
        self._refuse("destroy events")

    def can_stall(self) -> bool:
        """Whether `stall_gate` works here."""
        return False

    def stall_gate(self, timeout_seconds: float = 5.0) -> "StallGate":
        self._refuse("stall a stream")

    def load_function(self, image: bytes, symbol: str) -> Function:
        """Loads a kernel from an hsaco or a cubin, such as `compile_source` gives."""
        self._refuse("load GPU kernels")

    def launch(
        self,
        function: Function,
        blocks: int,
        threads: int,
        arguments: Sequence[bytes],
        stream: int = 0,
    ) -> None:
        """Queues a one-dimensional launch. `arguments` has each parameter's bytes."""
        self._refuse("launch GPU kernels")

    def _check_size(self, size: int) -> None:
        if size < 0:
            raise ValueError(f"cannot allocate {size} bytes")
        if size >= 2**63:
            raise MemoryError(f"cannot allocate {size} bytes on {self.name}")

    def _refuse(self, action: str) -> NoReturn:
        why = ": it only builds and serializes plans" if self.is_offline else ""
        raise DeviceError(f"device '{self.name}' cannot {action}{why}")
