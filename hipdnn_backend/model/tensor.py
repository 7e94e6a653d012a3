"""A tensor's description, and the arithmetic of dims and strides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.model.data_types import TYPES
from hipdnn_backend.model.enums import DataType
from hipdnn_backend.model.errors import GraphError, NotSetError

MAX_RANK = 8
DEFAULT_ALIGNMENT = 16
# Offsets in bits must fit a signed 64-bit integer.
MAX_ELEMENTS = 2**56

Dims = tuple[int, ...]


def dense_strides(dims: Sequence[int], order: Sequence[int] | None = None) -> Dims:
    """Strides with no gaps. `order` lists the axes from outermost in; the default is row-major."""
    strides = [1] * len(dims)
    step = 1
    for axis in reversed(range(len(dims)) if order is None else order):
        strides[axis] = step
        step *= dims[axis]
    return tuple(strides)


def channels_last_order(rank: int) -> Dims:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def axis_order(strides: Sequence[int]) -> Dims:
    """The axes from outermost in."""
    steps = [abs(stride) for stride in strides]
    order = sorted(range(len(steps)), key=lambda axis: -steps[axis])
    # A channels-last tensor with one channel ties its channel stride with the innermost one.
    if len(steps) > 2 and order[0] == 0 and steps[1] == min(steps) < max(steps[2:]):
        order.remove(1)
        order.append(1)
    return tuple(order)


def overlaps_itself(dims: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether some stride falls within the reach of the smaller ones."""
    reach = 0
    for step, size in sorted(zip(map(abs, strides), dims, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * (size - 1)
    return False


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """Dims are in logical order and strides count elements. Empty ones are not yet inferred."""

    uid: int
    name: str = ""
    data_type: DataType = DataType.NOT_SET
    dims: Dims = ()
    strides: Dims = ()
    virtual: bool = False
    value: float | int | bool | None = None
    """A stored scalar, as the number it means (also for types stored as a raw byte)."""
    is_runtime_pass_by_value: bool = False
    ragged_offset: "TensorSpec | None" = None
    alignment: int = DEFAULT_ALIGNMENT
    ragged_offset_multiplier: int = 1

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def volume(self) -> int:
        return math.prod(self.dims)

    @property
    def label(self) -> str:
        """The tensor as messages name it."""
        return f"{self.name!r} (uid {self.uid})" if self.name else f"uid {self.uid}"

    @property
    def is_pass_by_value(self) -> bool:
        return self.value is not None or self.is_runtime_pass_by_value

    @property
    def is_host_scalar(self) -> bool:
        """Whether each execute reads the value through a host pointer."""
        return self.is_runtime_pass_by_value and self.value is None

    @property
    def needs_buffer(self) -> bool:
        """Whether a variant pack must hold a pointer (host or device) for it."""
        return not self.virtual and self.value is None

    @property
    def offset_range(self) -> tuple[int, int]:
        """The lowest and highest element offset. The lowest is 0 unless a stride is negative."""
        reaches = [(size - 1) * step for size, step in zip(self.dims, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)

    @property
    def byte_span(self) -> int:
        """Bytes from the lowest element through the highest."""
        lowest, highest = self.offset_range
        return TYPES[self.data_type].byte_size(highest - lowest + 1)

    def check(self) -> None:
        """Raise GraphError unless the description is complete and consistent."""
        if self.data_type is DataType.NOT_SET:
            raise NotSetError(f"tensor {self.label} has no data type, and the graph no default")
        if not self.dims:
            raise NotSetError(f"tensor {self.label} has no dims")
        if fault := self._shape_fault() or self._role_fault():
            raise GraphError(f"tensor {self.label} {fault}")

    def _shape_fault(self) -> str | None:
        if self.rank > MAX_RANK:
            return f"has rank {self.rank}; the limit is {MAX_RANK}"
        if len(self.strides) != self.rank:
            return f"has dims {list(self.dims)} but strides {list(self.strides)}"
        if min(self.dims) < 1:
            return f"has dims {list(self.dims)}; each must be at least 1"
        # A cheap bound first, which spares most tensors the exact range.
        if self.volume * max(1, *map(abs, self.strides)) >= MAX_ELEMENTS:
            lowest, highest = self.offset_range
            if max(self.volume, highest - lowest) >= MAX_ELEMENTS:
                return f"has dims {list(self.dims)} and strides {list(self.strides)}, past 2^56"
        if min(self.strides) < 0 and TYPES[self.data_type].bits < 8:
            return f"is {self.data_type.name}, which is packed and cannot have negative strides"
        return None

    def _role_fault(self) -> str | None:
        if self.alignment < 1:
            return f"has alignment {self.alignment}; it must be at least 1"
        if self.is_pass_by_value:
            if self.virtual:
                return "is both virtual and pass-by-value"
            if self.volume != 1:
                return f"is pass-by-value, so it needs one element, not dims {list(self.dims)}"
            if TYPES[self.data_type].value_struct is None:
                return f"is pass-by-value, but {self.data_type.name} has no scalar form"
        offsets = self.ragged_offset
        if offsets is None:
            if self.ragged_offset_multiplier != 1:
                return "has a ragged offset multiplier but no ragged offset tensor"
        elif self.ragged_offset_multiplier < 1:
            return f"has ragged offset multiplier {self.ragged_offset_multiplier}, below 1"
        elif offsets.data_type not in (DataType.INT32, DataType.INT64):
            return f"has ragged offsets {offsets.label} that are not INT32 or INT64"
        elif offsets.dims[:1] != (self.dims[0] + 1,) or offsets.volume != self.dims[0] + 1:
            return f"needs ragged offsets [{self.dims[0] + 1}, 1, ...], not {list(offsets.dims)}"
        return None
