"""`Tensor`: the description of an operand, which inference fills in."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self, SupportsFloat, SupportsIndex

import numpy as np

from hipdnn_backend.model import TYPES, DataType, Dims, GraphError, TensorSpec, dense_strides
from hipdnn_backend.model.tensor import DEFAULT_ALIGNMENT
from hipdnn_frontend.arguments import flag, instance, integer, integers, real, text
from hipdnn_frontend.data_types import as_data_type
from hipdnn_frontend.enums import TensorReordering
from hipdnn_frontend.errors import action
from hipdnn_frontend.views import Memory, find_view

Scalar = float | int | bool


class Tensor:
    """Dims are in logical order, and strides count elements. It holds no memory.

    Tensors compare and hash by identity. Setters return the tensor.
    """

    def __init__(self) -> None:
        self._uid: int | None = None
        self._name = ""
        self._data_type = DataType.NOT_SET
        self._dims: Dims = ()
        self._strides: Dims = ()
        self._is_virtual = False
        self._value: Scalar | None = None
        self._is_runtime = False
        self._ragged_offset: Tensor | None = None
        self._ragged_offset_multiplier = 1
        self._alignment = DEFAULT_ALIGNMENT

    @staticmethod
    def create(dims: Iterable[SupportsIndex], data_type: Any) -> "Tensor":
        """A packed row-major tensor."""
        tensor = Tensor().set_dim(dims).set_data_type(data_type)
        tensor._strides = dense_strides(tensor._dims)
        return tensor

    def __repr__(self) -> str:
        return (
            f"Tensor(name={self._name!r}, uid={self._uid}, data_type={self._data_type.name}, "
            f"dim={list(self._dims)}, stride={list(self._strides)}, virtual={self._is_virtual})"
        )

    def get_name(self) -> str:
        return self._name

    def set_name(self, name: str) -> Self:
        self._name = text(name)
        return self

    def get_dim(self) -> list[int]:
        return list(self._dims)

    def set_dim(self, dim: Iterable[SupportsIndex]) -> Self:
        """Leaves the strides as they are."""
        self._dims = integers(dim)
        return self

    def get_stride(self) -> list[int]:
        return list(self._strides)

    def set_stride(self, stride: Iterable[SupportsIndex]) -> Self:
        self._strides = integers(stride)
        return self

    def get_volume(self) -> int:
        return math.prod(self._dims)

    def get_data_type(self) -> DataType:
        return self._data_type

    def set_data_type(self, data_type: Any) -> Self:
        """Takes a `DataType`, or a NumPy or PyTorch dtype."""
        self._data_type = as_data_type(data_type)
        return self

    def get_is_virtual(self) -> bool:
        return self._is_virtual

    def set_is_virtual(self, is_virtual: bool) -> Self:
        self._is_virtual = flag(is_virtual)
        return self

    def set_output(self, output: bool) -> Self:
        return self.set_is_virtual(not flag(output))

    def get_uid(self) -> int:
        """0 while none is set."""
        return self._uid or 0

    def set_uid(self, uid: SupportsIndex) -> Self:
        self._uid = integer(uid)
        return self

    def has_uid(self) -> bool:
        return self._uid is not None

    def clear_uid(self) -> Self:
        self._uid = None
        return self

    def get_alignment(self) -> int:
        return self._alignment

    def set_alignment(self, alignment: SupportsIndex) -> Self:
        """Promises that the buffer's address is a multiple of this many bytes; by default 16."""
        self._alignment = integer(alignment)
        return self

    def get_value(self) -> Scalar | None:
        return self._value

    def set_value(self, value: SupportsFloat) -> Self:
        """Makes this a float32 constant with dims [1]."""
        return self.set_compile_time_constant(real(value), DataType.FLOAT)

    def set_compile_time_constant(self, value: Scalar | np.generic, data_type: Any = None) -> Self:
        """Makes this a constant with dims [1].

        Its type is `data_type`, else that of a NumPy scalar, else the tensor's own, else BOOLEAN,
        INT64 or FLOAT as the Python value suggests.
        """
        if isinstance(value, np.generic):
            data_type = value.dtype if data_type is None else data_type
            value = value.item()
        if not isinstance(value, int | float):
            raise TypeError(f"expected a number, got {type(value).__name__}")
        if data_type is not None:
            self.set_data_type(data_type)
        elif self._data_type is DataType.NOT_SET:
            whole = DataType.BOOLEAN if isinstance(value, bool) else DataType.INT64
            self._data_type = DataType.FLOAT if isinstance(value, float) else whole
        self._value = value
        self._dims = self._strides = (1,)
        self._is_runtime = False
        return self

    def set_as_runtime_parameter(self) -> Self:
        """Makes this a scalar that each execution reads through a host pointer."""
        self._value = None
        self._is_runtime = True
        return self

    def get_is_pass_by_value(self) -> bool:
        return self._is_runtime or self._value is not None

    def set_is_pass_by_value(self, is_pass_by_value: bool) -> Self:
        """Sets the runtime flag alone. A stored value stays, and is the one used."""
        self._is_runtime = flag(is_pass_by_value)
        return self

    def get_ragged_offset(self) -> "Tensor | None":
        return self._ragged_offset

    def has_ragged_offset(self) -> bool:
        return self._ragged_offset is not None

    def set_ragged_offset(self, offset: "Tensor | None") -> Self:
        """`offset` [B + 1, 1, 1, 1] holds the element at which each batch entry starts."""
        self._ragged_offset = None if offset is None else instance(offset, Tensor)
        return self

    def get_ragged_offset_multiplier(self) -> int:
        return self._ragged_offset_multiplier

    def set_ragged_offset_multiplier(self, multiplier: SupportsIndex) -> Self:
        self._ragged_offset_multiplier = integer(multiplier)
        return self

    def get_reordering_type(self) -> TensorReordering:
        return TensorReordering.NONE

    def set_reordering_type(self, reordering_type: TensorReordering) -> Self:
        if instance(reordering_type, TensorReordering) is not TensorReordering.NONE:
            raise NotImplementedError(f"reordering_type {reordering_type.name} is not supported")
        return self

    @action
    def validate(self) -> None:
        offsets = self._ragged_offset
        ragged = to_spec(offsets, offsets.get_uid()) if offsets else None
        check_spec(to_spec(self, self.get_uid(), ragged))


def to_spec(tensor: Tensor, uid: int, ragged_offset: TensorSpec | None = None) -> TensorSpec:
    is_bare_scalar = not tensor._dims and tensor.get_is_pass_by_value()
    return TensorSpec(
        uid,
        tensor._name,
        tensor._data_type,
        (1,) if is_bare_scalar else tensor._dims,
        (1,) if is_bare_scalar else tensor._strides,
        tensor._is_virtual,
        tensor._value,
        tensor._is_runtime,
        ragged_offset,
        tensor._alignment,
        tensor._ragged_offset_multiplier,
    )


def check_spec(spec: TensorSpec) -> None:
    spec.check()
    info, value = TYPES[spec.data_type], spec.value
    if value is None or info.kind != "integer":
        return
    if not info.lowest <= value <= info.largest or value % 1:
        raise GraphError(f"tensor {spec.label} is {spec.data_type.name}, so it cannot be {value}")


def from_spec(spec: TensorSpec, ragged_offset: Tensor | None) -> Tensor:
    tensor = Tensor()
    tensor._uid = spec.uid
    tensor._name = spec.name
    tensor._data_type = spec.data_type
    tensor._dims = spec.dims
    tensor._strides = spec.strides
    tensor._is_virtual = spec.virtual
    tensor._value = spec.value
    tensor._is_runtime = spec.is_runtime_pass_by_value
    tensor._ragged_offset = ragged_offset
    tensor._alignment = spec.alignment
    tensor._ragged_offset_multiplier = spec.ragged_offset_multiplier
    return tensor


def tensor_from_fields(
    dim: Iterable[int],
    stride: Iterable[int],
    data_type: Any = DataType.NOT_SET,
    is_virtual: bool = False,
    is_pass_by_value: bool = False,
    ragged_offset: Tensor | None = None,
    reordering_type: TensorReordering = TensorReordering.NONE,
    name: str = "",
    uid: int = -1,
) -> Tensor:
    tensor = Tensor().set_dim(dim).set_stride(stride).set_data_type(data_type).set_name(name)
    tensor.set_is_virtual(is_virtual).set_is_pass_by_value(is_pass_by_value)
    tensor.set_ragged_offset(ragged_offset).set_reordering_type(reordering_type)
    return tensor if uid == -1 else tensor.set_uid(uid)


def tensor_like(source: Any, name: str) -> Tensor:
    if isinstance(source, Tensor):
        return copy.copy(source).clear_uid().set_name(name)
    view = find_view(source)
    if view is None:
        raise TypeError(
            f"expected a Tensor or an object with __dlpack__, got {type(source).__name__}"
        )
    if view.data_type is None:
        lanes, code, bits = view.element >> 16, view.element >> 8 & 255, view.element & 255
        kind = getattr(source, "dtype", f"code {code}, {bits} bits")
        vector = f" with {lanes} vector lanes" if lanes > 1 else ""
        raise ValueError(f"unsupported DLPack dtype {kind}{vector}")
    strides = view.strides
    if any(isinstance(step, float) for step in strides):
        raise ValueError(f"the array's strides {strides} are not whole elements")
    tensor = Tensor().set_name(name).set_data_type(view.data_type)
    tensor.set_dim(view.dims).set_stride(map(int, strides))
    if view.memory == Memory.CPU and tensor.get_volume() == 1:
        return tensor.set_as_runtime_parameter()
    return tensor.set_alignment(math.gcd(view.address, DEFAULT_ALIGNMENT))
