"""Device copies of NumPy arrays, for a GPU plan or for elements that a plan wants packed."""

import numpy as np

from hipdnn_backend.arrays import Array, from_buffer, host_memory, to_buffer
from hipdnn_backend.model import TensorSpec
from hipdnn_frontend.device_objects import DeviceBuffer
from hipdnn_frontend.views import View, check_dims, find_view

_ALIGNMENT = 256


class Copy(DeviceBuffer):
    """The array's memory as it lies, so that the plan's checks see its type, dims and strides."""

    def __init__(self, array: Array, device: str, stream: int) -> None:
        view = find_view(array)
        assert view is not None
        self._array = array
        self._host = view
        self._stream = stream
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        self._before = -sum(reach for reach in reaches if reach < 0) if array.size else 0
        self._span = sum(map(abs, reaches)) + array.itemsize if array.size else 0
        self._padding = -self._before % _ALIGNMENT
        super().__init__(self._padding + self._span, device=device)

    def upload(self) -> None:
        if self._span:
            data = host_memory(self._host.address - self._before, self._span)
            self._device.copy_to_device(self.ptr() + self._padding, data, self._stream)

    def download(self) -> None:
        """Writes the elements alone: what lies between them may belong to another array."""
        array = self._array
        data = np.empty(self._span, np.uint8)
        self._device.copy_to_host(data, self.ptr() + self._padding, self._stream)
        array[...] = np.ndarray(array.shape, array.dtype, data, self._before, array.strides)

    def _view(self) -> View:
        place = super()._view()
        address = place.address + self._padding + self._before
        return self._host._replace(address=address, memory=place.memory, ordinal=place.ordinal)


class PackedCopy(DeviceBuffer):
    """For an array that holds one element a byte, of a type with fewer bits."""

    def __init__(self, array: Array, tensor: TensorSpec, device: str, stream: int) -> None:
        check_dims(array, tensor)
        super().__init__(tensor.byte_span, device=device)
        self._array = array
        self._tensor = tensor
        self._stream = stream

    def upload(self) -> None:
        self._device.copy_to_device(self.ptr(), to_buffer(self._array, self._tensor), self._stream)

    def download(self) -> None:
        data = np.empty(self.size(), np.uint8)
        self._device.copy_to_host(data, self.ptr(), self._stream)
        self._array[...] = from_buffer(data, self._tensor).reshape(self._array.shape)

    def _view(self) -> View:
        return super()._view()._replace(is_read_only=not self._array.flags.writeable)
