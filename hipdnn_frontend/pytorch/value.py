"""A PyTorch tensor within a hipDNN graph: any rank, lazy broadcasting, and views that cancel."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from hipdnn_backend.model import TYPES, DataType, Dims, axis_order
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_frontend import ReductionAttributes, ReductionMode, Tensor
from hipdnn_frontend.data_types import as_data_type

if TYPE_CHECKING:
    from hipdnn_frontend.pytorch.builder import Builder

type Number = bool | int | float


class Unsupported(Exception):
    """An operation must stay in PyTorch. The message says why."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@functools.cache
def data_type_of(dtype: torch.dtype) -> DataType:
    try:
        found = as_data_type(dtype)
    except (TypeError, ValueError):
        raise Unsupported(f"hipDNN has no type for {dtype}") from None
    is_alike = TYPES[found].bits >= 8 and found is not DataType.FP8_E8M0
    need(is_alike, f"hipDNN packs or rounds {dtype} differently")
    return found


def broadcast(shapes: Iterable[Dims]) -> Dims:
    listed = list(shapes)
    rank = max(map(len, listed))
    padded = ((1,) * (rank - len(shape)) + shape for shape in listed)
    return tuple(max(sizes) for sizes in zip(*padded, strict=True))


def without_ones(shape: Dims) -> list[int]:
    return [size for size in shape if size != 1]


@dataclass(frozen=True, eq=False)
class Value:
    """A PyTorch tensor within a graph. The dims of `tensor` broadcast to `shape`."""

    builder: "Builder"
    tensor: Tensor
    shape: Dims
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> Dims:
        return tuple(self.tensor.get_dim())

    @property
    def order(self) -> Dims:
        """The axes of `dims`, from outermost in memory."""
        return axis_order(self.tensor.get_stride())

    @functools.cached_property
    def full(self) -> Tensor:
        """A tensor with all of `shape`, or one element for rank 0, for nodes that need that."""
        if self.dims == (self.shape or (1,)) and not self.tensor.get_is_pass_by_value():
            return self.tensor
        return self.builder.copy(self).tensor

    @property
    def stored(self) -> "Value":
        """The distinct elements alone, at the same rank."""
        dims = self.dims if self.shape else ()
        return replace(self, shape=(1,) * (self.rank - len(dims)) + dims)

    @property
    def unreshaped(self) -> "Value":
        """The value that this is a reshape of, or else itself."""
        origin = self.builder.reshaped.get(self.tensor)
        if origin is None or origin.get_volume() != math.prod(self.shape):
            return self
        return replace(self, tensor=origin, shape=tuple(origin.get_dim()))

    @property
    def untransposed(self) -> "tuple[Value, Dims] | None":
        """The value that this is a transpose of, and the permutation."""
        if self.tensor not in self.builder.transposed or self.dims != self.shape:
            return None
        origin, axes = self.builder.transposed[self.tensor]
        return replace(self, tensor=origin, shape=tuple(origin.get_dim())), axes

    @property
    def unwidened(self) -> "Value":
        """The int32 value that this is a cast of, or else itself."""
        origin = self.builder.widened.get(self.tensor)
        return origin if origin is not None and origin.shape == self.shape else self

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else replace(self, shape=tuple(shape))

    def reshape(self, shape: Sequence[int]) -> "Value":
        shape, builder = tuple(shape), self.builder
        if shape == self.shape:
            return self
        if math.prod(self.dims) == 1 and (self.dims == (1,) or math.prod(shape) > 1):
            return replace(self if self.dims == (1,) else self.stored.reshape(()), shape=shape)
        if (origin := self.unreshaped) is not self:
            return origin.reshape(shape)
        if without_ones(shape) == without_ones(self.shape):
            # Only axes of size 1 come or go, so a broadcast stays one.
            sizes = zip(self.shape, self.stored.shape, strict=True)
            kept = iter([stored for size, stored in sizes if size != 1])
            source, dims = self.tensor, tuple(1 if size == 1 else next(kept) for size in shape)
        else:
            source, dims = self.full, shape
        layout = torch.empty_strided(source.get_dim(), source.get_stride(), device="meta")
        order = axis_order(layout.reshape(dims or (1,)).stride())
        tensor = builder.graph.reshape(source)
        builder.reshaped[tensor] = source
        return builder.result(tensor, dims, self.dtype, order, view_of=source).expand(shape)

    def permute(self, axes: Sequence[int]) -> "Value":
        if undone := self.untransposed:
            origin, earlier = undone
            return origin.permute([earlier[axis] for axis in axes])
        shape, source = [self.shape[axis] for axis in axes], self.stored
        dims = [source.shape[axis] for axis in axes]
        moved = [axis for axis in axes if source.shape[axis] != 1]
        if moved == sorted(moved):
            return source.reshape(dims).expand(shape)
        order = tuple(map(list(axes).index, axis_order(source.full.get_stride())))
        tensor = self.builder.graph.transpose(source.full, axes)
        self.builder.transposed[tensor] = (source.full, tuple(axes))
        result = self.builder.result(tensor, dims, self.dtype, order, view_of=source.full)
        return result.expand(shape)

    def narrow(self, axis: int, start: int, stop: int, step: int = 1) -> "Value":
        """Bounds are as Python's slices take them."""
        kept = range(self.shape[axis])[start:stop:step]
        shape = (*self.shape[:axis], len(kept), *self.shape[axis + 1 :])
        if shape == self.shape or self.stored.shape[axis] == 1:
            return self.expand(shape)
        source = self.stored
        slices = [slice(None)] * axis + [slice(kept.start, kept.stop, step)]
        dims = (*source.shape[:axis], len(kept), *source.shape[axis + 1 :])
        tensor = self.builder.graph.slice(source.full, slices)
        order = axis_order(source.full.get_stride())
        return self.builder.result(tensor, dims, self.dtype, order).expand(shape)

    def reduce(self, mode: ReductionMode, axes: Iterable[int]) -> "Value":
        """Keeps the reduced axes, with size 1."""
        reduced = set(axes)
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(self.shape))
        if shape == self.shape:
            return self
        dtype = wide_type([self], is_float=mode is ReductionMode.AVG)
        attributes = ReductionAttributes().set_mode(mode)
        tensor = self.builder.graph.reduction(self.full, typed(attributes, dtype))
        return self.builder.result(tensor, shape, dtype, axis_order(self.full.get_stride()))

    def to(self, dtype: torch.dtype) -> "Value":
        """Converts as PyTorch does. A plain store would round and saturate integers instead."""
        if dtype == self.dtype:
            return self
        if (origin := self.unwidened).dtype == dtype:
            return origin
        value, apply = self, self.builder.pointwise
        if (self.dtype, dtype) == (torch.int32, torch.int64):
            wide = apply(Mode.IDENTITY, self, dtype=dtype)
            self.builder.widened[wide.tensor] = self
            return wide
        if not dtype.is_floating_point and torch.bool not in (dtype, self.dtype):
            if self.dtype.is_floating_point:
                value = apply(Mode.IDENTITY, self.truncated(), dtype=torch.int64)
            source, target = torch.iinfo(value.dtype), torch.iinfo(dtype)
            if source.min < target.min or source.max > target.max:
                span = 2**target.bits
                value = (value.fmod(span) + (span - target.min)).fmod(span) + target.min
        return value if value.dtype == dtype else apply(Mode.IDENTITY, value, dtype=dtype)

    def apply(self, mode: Mode, *others: "Operand", **settings: Any) -> "Value":
        return self.builder.pointwise(mode, self, *others, **settings)

    def select(self, chosen: "Operand", otherwise: "Operand") -> "Value":
        return self.builder.pointwise(Mode.BINARY_SELECT, chosen, otherwise, self)

    def equals(self, other: "Operand") -> "Value":
        return self.apply(Mode.CMP_EQ, other)

    def is_within(self, start: int, stop: int) -> "Value":
        return self.apply(Mode.CMP_GE, start) & self.apply(Mode.CMP_LT, stop)

    def truncated(self) -> "Value":
        return self.apply(Mode.CMP_LT, 0).select(self.apply(Mode.CEIL), self.apply(Mode.FLOOR))

    def fmod(self, divisor: "Operand") -> "Value":
        operands = [self, divisor]
        return self.builder.elementwise(self.builder.graph.mod, operands, wide_type(operands))

    def __add__(self, other: "Operand") -> "Value":
        return self.apply(Mode.ADD, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.apply(Mode.SUB, other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.apply(Mode.MUL, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.apply(Mode.DIV, other)

    def __and__(self, other: "Operand") -> "Value":
        return self.apply(Mode.LOGICAL_AND, other)

    def __or__(self, other: "Operand") -> "Value":
        return self.apply(Mode.LOGICAL_OR, other)


type Operand = Value | Number


def wide_type(operands: Iterable[Operand], *, is_float: bool = False) -> torch.dtype:
    """The type in which arithmetic on these is done: float64, float32 or int64."""
    for operand in operands:
        if isinstance(operand, Value):
            if operand.dtype == torch.float64:
                return torch.float64
            is_float |= operand.dtype.is_floating_point
        else:
            is_float |= isinstance(operand, float)
    return torch.float32 if is_float else torch.int64


def typed(attributes: Any, dtype: torch.dtype) -> Any:
    """Sets the compute type of a node that gives `dtype`."""
    is_double = dtype == torch.float64
    return attributes.set_compute_data_type(DataType.DOUBLE if is_double else DataType.FLOAT)
