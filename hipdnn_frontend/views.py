"""Where the elements of any array lie: NumPy, DLPack or `__cuda_array_interface__`."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import DataType, Dims, TensorSpec, dense_strides
from hipdnn_frontend import _launcher
from hipdnn_frontend.data_types import BY_ELEMENT, BY_NAME, ELEMENTS

FOREIGN = -1
"""The element of an array whose type no tensor can have."""
BYTES = 0
"""The element of plain memory, which suits a tensor of any type and layout."""


class Memory(IntEnum):
    """DLPack's device types, and 0 for an unknown one."""

    UNKNOWN = 0
    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    ROCM = 10
    ROCM_HOST = 11
    CUDA_MANAGED = 13


MEMORIES = {"cpu": Memory.CPU, "cuda": Memory.CUDA, "hip": Memory.ROCM}
"""By the kind of device."""


class View(NamedTuple):
    address: int
    memory: int
    ordinal: int
    """The GPU's number, or -1 if it is unknown."""
    element: int
    element_bits: int
    dims: Dims
    bit_strides: Dims
    is_read_only: bool = False
    owner: object = None
    """What must live for as long as the address is used."""

    @property
    def data_type(self) -> DataType | None:
        return BY_ELEMENT.get(self.element)

    @property
    def strides(self) -> list[int | float]:
        """In elements; a fraction where they are not whole."""
        bits = self.element_bits or 1
        return [step / bits if step % bits else step // bits for step in self.bit_strides]


def check_dims(array: Array, tensor: TensorSpec) -> None:
    """Dims of size 1 are passed over."""
    if np.squeeze(array).shape != tuple(size for size in tensor.dims if size != 1):
        raise ValueError(
            f"tensor {tensor.label} has dims {list(tensor.dims)}, not {list(array.shape)}"
        )


def bytes_view(address: int, size: int, memory: int, ordinal: int, owner: object = None) -> View:
    return View(address, memory, ordinal, BYTES, 8, (size,), (8,), owner=owner)


def find_view(array: Any, stream: int = 0) -> View | None:
    """None if `array` has none of the three interfaces.

    A DLPack producer is asked to order its work before that of `stream`.
    """
    if isinstance(array, np.generic):
        array = np.asarray(array)
    if fields := _launcher.view(array):
        view = View(*fields, array)
        if isinstance(array, np.ndarray):
            view = view._replace(element=_element(array.dtype))
    elif hasattr(array, "__dlpack__"):
        capsule = _export(array, stream)
        view = View(*_launcher.view_capsule(capsule), capsule)
    elif hasattr(array, "__cuda_array_interface__"):
        view = _interface_view(array)
    else:
        return None
    if view.memory == Memory.UNKNOWN or view.memory not in list(Memory):
        raise ValueError(
            f"unsupported DLPack device type {view.memory}; arrays must be in CPU, ROCm or CUDA "
            "memory"
        )
    return view


def _element(dtype: np.dtype[Any]) -> int:
    return ELEMENTS[BY_NAME[str(dtype)]] if str(dtype) in BY_NAME else FOREIGN


def _export(array: Any, stream: int) -> object:
    is_on_gpu = stream and array.__dlpack_device__()[0] in (Memory.CUDA, Memory.ROCM)
    # With no stream named, the producer takes it to be the default one.
    options = {"stream": stream} if is_on_gpu else {}
    try:
        # Only the versioned form can describe read-only memory.
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def _interface_view(array: Any) -> View:
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    dims = tuple(interface["shape"])
    steps: Sequence[int] = interface.get("strides") or [
        step * dtype.itemsize for step in dense_strides(dims)
    ]
    address, is_read_only = interface["data"]
    bit_strides = tuple(8 * step for step in steps)
    bits = 8 * dtype.itemsize
    return View(
        address, Memory.CUDA, -1, _element(dtype), bits, dims, bit_strides, is_read_only, array
    )
