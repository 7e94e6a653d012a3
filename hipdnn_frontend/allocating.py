"""New arrays for a compiled graph's outputs."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from hipdnn_backend.arrays import Array, numpy_dtype, origin_byte
from hipdnn_backend.model import TYPES, TensorSpec, dense_strides
from hipdnn_frontend.device_objects import DeviceArray
from hipdnn_frontend.launcher import is_packed

_NUMPY_ALIGNMENT = 16


class OutputMaker:
    """What can be worked out ahead is kept, because these run at every call."""

    def __init__(self, tensor: TensorSpec) -> None:
        self._given = tensor

    @functools.cached_property
    def _tensor(self) -> TensorSpec:
        if self._given.ragged_offset is not None:
            raise TypeError(f"output {self._given.label} is ragged, so the caller must allocate it")
        return self._given

    @functools.cached_property
    def numpy(self) -> Callable[[], Array]:
        tensor, dtype = self._tensor, numpy_dtype(self._tensor.data_type)
        slack = tensor.alignment if _NUMPY_ALIGNMENT % tensor.alignment else 0
        if is_packed(tensor) or (tensor.strides == dense_strides(tensor.dims) and not slack):
            return functools.partial(np.empty, tensor.dims, dtype)
        size, origin = tensor.byte_span, origin_byte(tensor)
        strides = [step * dtype.itemsize for step in tensor.strides]
        slack = tensor.alignment if origin else slack

        def make() -> Array:
            memory = np.empty(size + slack, np.uint8)
            shift = -(memory.ctypes.data + origin) % slack if slack else 0
            return np.ndarray(tensor.dims, dtype, memory, origin + shift, strides)

        return make

    @functools.cached_property
    def like_torch(self) -> Callable[[Any], Any]:
        """Takes a tensor on the wanted device."""
        tensor, torch = self._tensor, sys.modules["torch"]
        if is_packed(tensor):
            return lambda like: like.new_empty(tensor.byte_span, dtype=torch.uint8)
        dtype = getattr(torch, TYPES[tensor.data_type].numpy_name)
        return lambda like: like.new_empty_strided(tensor.dims, tensor.strides, dtype=dtype)

    def on_device(self, device: str, stream: int) -> DeviceArray:
        return DeviceArray(self._tensor, device, stream)
