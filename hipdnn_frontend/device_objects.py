"""Memory, events and synchronization on a device.

hipDNN names these after HIP. They serve whichever device a new handle would get, or one named.
"""

from typing import Any, Self, SupportsIndex

import numpy as np

from hipdnn_backend.arrays import Array, from_buffer, numpy_dtype, origin_byte
from hipdnn_backend.devices import device_count, get_device
from hipdnn_backend.devices.base import release_with
from hipdnn_backend.model import TYPES, TensorSpec
from hipdnn_frontend.arguments import address, integer
from hipdnn_frontend.data_types import ELEMENTS
from hipdnn_frontend.views import MEMORIES, View, bytes_view


def hip_get_device_count() -> int:
    """How many AMD GPUs there are, or else NVIDIA ones."""
    return device_count()


def hip_stream_synchronize(stream: SupportsIndex = 0) -> None:
    get_device().synchronize(address(stream))


def hip_device_synchronize() -> None:
    get_device().synchronize()


def hip_can_use_stream_wait_value() -> bool:
    """Whether `HipStallGate` works on the default device."""
    return get_device().can_stall()


class DeviceBuffer:
    """Uninitialised bytes, freed on collection. Copies wait for the default stream."""

    def __init__(self, size_bytes: SupportsIndex, *, device: str | None = None) -> None:
        self._device = get_device(device)
        self._allocation = self._device.allocate(integer(size_bytes))

    def ptr(self) -> int:
        return self._allocation.address

    def size(self) -> int:
        return self._allocation.size

    def zeros(self) -> None:
        self._device.memset(self.ptr(), 0, self.size())
        self._device.synchronize(0)

    def copy_from_host(self, data: bytes | bytearray | memoryview | Array) -> None:
        size = data.nbytes if isinstance(data, np.ndarray) else memoryview(data).nbytes
        if size != self.size():
            raise RuntimeError(f"the data has {size} bytes, but the buffer has {self.size()}")
        self._device.copy_to_device(self.ptr(), data)

    def copy_to_host(self) -> bytes:
        data = bytearray(self.size())
        self._device.copy_to_host(data, self.ptr())
        return bytes(data)

    def _view(self) -> View:
        memory = MEMORIES[self._device.kind]
        return bytes_view(self.ptr(), self.size(), memory, self._device.ordinal, self)


class DeviceArray(DeviceBuffer):
    """An output on a GPU, for a caller whose arrays are neither NumPy's nor PyTorch's."""

    def __init__(self, tensor: TensorSpec, device: str, stream: int) -> None:
        super().__init__(tensor.byte_span, device=device)
        self._tensor = tensor
        self._stream = stream
        self.shape = tensor.dims
        self.dtype = numpy_dtype(tensor.data_type)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(step * self.dtype.itemsize for step in self._tensor.strides),
            "typestr": self.dtype.str,
            "data": (self._view().address, False),
            # The interface calls the default stream 1.
            "stream": self._stream or 1,
        }

    def numpy(self) -> Array:
        """Waits for the result, and copies it to the host."""
        data = np.empty(self.size(), np.uint8)
        self._device.copy_to_host(data, self.ptr(), self._stream)
        return from_buffer(data, self._tensor)

    def _view(self) -> View:
        memory = super()._view()
        bits = TYPES[self._tensor.data_type].bits
        return memory._replace(
            address=memory.address + origin_byte(self._tensor),
            element=ELEMENTS[self._tensor.data_type],
            element_bits=bits,
            dims=self.shape,
            bit_strides=tuple(step * bits for step in self._tensor.strides),
        )


class HipEvent:
    def __init__(self, *, device: str | None = None) -> None:
        owner = self._device = get_device(device)
        event = self._event = owner.create_event()
        self._release = release_with(self, lambda: owner.destroy_event(event))

    def ptr(self) -> int:
        if not self._event:
            raise RuntimeError("the event has been destroyed")
        return self._event

    __int__ = __index__ = ptr

    def record(self, stream: SupportsIndex = 0) -> None:
        self._device.record_event(self.ptr(), address(stream))

    def synchronize(self) -> None:
        self._device.synchronize_event(self.ptr())

    def elapsed_time(self, stop_event: "HipEvent") -> float:
        """Milliseconds from this event to a later one, for which it waits."""
        return self._device.elapsed_ms(self.ptr(), stop_event.ptr())

    def destroy(self) -> None:
        self._event = 0
        self._release()


class HipStallGate:
    """Holds a stream until `release`, so that a timing leaves out the cost of launching."""

    def __init__(self, *, device: str | None = None) -> None:
        self._gate = get_device(device).stall_gate()

    def arm(self, stream: SupportsIndex = 0) -> None:
        self._gate.arm(address(stream))

    def release(self) -> None:
        self._gate.release()

    def timed_out(self) -> bool:
        """Whether a watchdog, and not `release`, ended the last stall."""
        return self._gate.timed_out()

    def close(self) -> None:
        self._gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
