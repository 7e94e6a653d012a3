"""Writing a hipDNN graph with PyTorch's notions: any rank, promotion, and lazy broadcasting.

The builder also chooses layouts. A virtual tensor's strides matter only if the engine sends it
through memory, so each result takes the order that makes its producer cheapest.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from hipdnn_backend.model import DataType, Dims, axis_order, dense_strides
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_backend.model.tensor import MAX_RANK
from hipdnn_frontend import Graph, PointwiseAttributes, ReductionAttributes, ReductionMode, Tensor
from hipdnn_frontend.data_types import as_data_type

Number: TypeAlias = bool | int | float

_PREDICATES = {mode for mode in Mode if mode.name.startswith(("CMP_", "LOGICAL_"))}
_INTEGER_MODES = {
    Mode[name]
    for name in [
        "ABS",
        "ADD",
        "BINARY_SELECT",
        "CEIL",
        "FLOOR",
        "IDENTITY",
        "MAX",
        "MIN",
        "MUL",
        "NEG",
        "SUB",
    ]
}


class Unsupported(Exception):
    """An operation must stay in PyTorch. The message says why."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@functools.cache
def data_type_of(dtype: torch.dtype) -> DataType:
    try:
        return as_data_type(dtype)
    except (TypeError, ValueError):
        raise Unsupported(f"hipDNN has no type for {dtype}") from None


def broadcast(shapes: Iterable[Dims]) -> Dims:
    listed = list(shapes)
    rank = max(map(len, listed))
    padded = ((1,) * (rank - len(shape)) + shape for shape in listed)
    return tuple(max(sizes) for sizes in zip(*padded, strict=True))


def _without_ones(shape: Dims) -> list[int]:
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

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else replace(self, shape=tuple(shape))

    def reshape(self, shape: Sequence[int]) -> "Value":
        shape, builder = tuple(shape), self.builder
        if shape == self.shape:
            return self
        if math.prod(self.dims) == 1 and (self.dims == (1,) or math.prod(shape) > 1):
            return replace(self if self.dims == (1,) else self.stored.reshape(()), shape=shape)
        if _without_ones(shape) == _without_ones(self.shape):
            # Only axes of size 1 come or go, so a broadcast stays one.
            sizes = zip(self.shape, self.stored.shape, strict=True)
            kept = iter([stored for size, stored in sizes if size != 1])
            source, dims = self.tensor, tuple(1 if size == 1 else next(kept) for size in shape)
        else:
            source, dims = self.full, shape
        layout = torch.empty_strided(source.get_dim(), source.get_stride(), device="meta")
        order = axis_order(layout.reshape(dims or (1,)).stride())
        result = builder.result(builder.graph.reshape(source), dims, self.dtype, order)
        builder.reshaped[result.tensor] = builder.reshaped.get(source, source)
        return result.expand(shape)

    def permute(self, axes: Sequence[int]) -> "Value":
        shape = tuple(self.shape[axis] for axis in axes)
        moved = [axis for axis in axes if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        source = self.stored
        order = tuple(map(list(axes).index, axis_order(source.full.get_stride())))
        tensor = self.builder.graph.transpose(source.full, axes)
        dims = [source.shape[axis] for axis in axes]
        return self.builder.result(tensor, dims, self.dtype, order).expand(shape)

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
        value, apply = self, self.builder.pointwise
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


Operand: TypeAlias = Value | Number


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


class Builder:
    def __init__(self) -> None:
        self.graph = Graph().set_compute_data_type(DataType.FLOAT)
        self.inputs: dict[Tensor, int] = {}
        """The position of the PyTorch tensor that each input stands for."""
        self.reshaped: dict[Tensor, Tensor] = {}
        """The tensor from which each reshaped one came."""
        self.float32_products: set[str] = set()
        """Which of "convolution" and "matmul" the graph does in float32."""
        self.node: Any = None
        """The FX node that is being lowered."""
        self.fresh: Tensor | None = None
        """The last result, if this FX node made it. Nothing reads it yet."""

    def input(
        self,
        position: int,
        shape: Dims,
        dtype: torch.dtype,
        strides: Dims,
        alignment: int = 16,
        is_host_scalar: bool = False,
    ) -> Value:
        need(len(shape) <= MAX_RANK, f"a tensor has more than {MAX_RANK} dimensions")
        # An expanded input is described in full: the engine sees from its strides what repeats.
        tensor = Tensor().set_dim(shape or (1,)).set_stride(strides or (1,))
        tensor.set_data_type(data_type_of(dtype)).set_name(f"input_{position}")
        if is_host_scalar:
            tensor.set_as_runtime_parameter()
        else:
            tensor.set_alignment(alignment)
        self.inputs[tensor] = position
        return Value(self, tensor, shape, dtype)

    def per_channel(self, value: Value, rank: int) -> Value:
        """A vector as [1, C, 1, ...]. An input is described anew, so that it can be updated."""
        shape = (1, value.shape[0]) + (1,) * (rank - 2)
        if value.tensor not in self.inputs or value.dims != value.shape:
            return value.reshape(shape)
        (step,) = value.tensor.get_stride()
        strides = (step * shape[1], step) + (1,) * (rank - 2)
        position, alignment = self.inputs[value.tensor], value.tensor.get_alignment()
        return self.input(position, shape, value.dtype, strides, alignment)

    def constant(self, number: Number, dtype: torch.dtype, shape: Sequence[int] = ()) -> Value:
        need(isinstance(number, bool | int | float), f"a scalar is a {type(number).__name__}")
        wide = torch.float32 if dtype.is_floating_point else torch.int64
        wide = dtype if dtype == torch.float64 else wide
        if dtype == torch.bool:
            number = bool(number)
        if wide == torch.int64:
            need(-(2**63) <= number < 2**63, f"{number} is outside the range of int64")
        # NumPy would warn of a number that overflows float32, where PyTorch gives infinity.
        exact = torch.tensor(number, dtype=wide).item()
        tensor = Tensor().set_compile_time_constant(exact, data_type_of(wide))
        return Value(self, tensor, tuple(shape), wide).to(dtype)

    def result(
        self, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype, order: Dims | None = None
    ) -> Value:
        """Describes a node's output."""
        need(len(shape) <= MAX_RANK, f"a tensor has more than {MAX_RANK} dimensions")
        dims = tuple(shape) or (1,)
        tensor.set_dim(dims).set_stride(dense_strides(dims, order))
        self.fresh = tensor.set_data_type(data_type_of(dtype)).set_name(self.node.name)
        return Value(self, tensor, tuple(shape), dtype)

    def elementwise(
        self,
        add_node: Any,
        operands: Sequence[Operand],
        wide: torch.dtype,
        dtype: torch.dtype | None = None,
    ) -> Value:
        """Calls `add_node` with the tensors and a compute type. Numbers get the type `wide`."""
        values = [
            operand if isinstance(operand, Value) else self.constant(operand, wide)
            for operand in operands
        ]
        dims = broadcast(value.dims for value in values)
        # Computed operands have the layout that the region chose; inputs have the caller's.
        leaders = [value for value in values if value.dims == dims]
        leaders.sort(key=lambda value: value.tensor in self.inputs)
        compute = {torch.float64: DataType.DOUBLE, torch.int64: DataType.INT64}.get(wide)
        tensor = add_node(*(value.tensor for value in values), compute or DataType.FLOAT)
        result = self.result(tensor, dims, dtype or wide, leaders[0].order if leaders else None)
        return result.expand(broadcast(value.shape for value in values))

    def pointwise(
        self, mode: Mode, *operands: Operand, dtype: torch.dtype | None = None, **settings: Any
    ) -> Value:
        """The result has the wide type, unless it is a predicate's or `dtype` is given."""
        is_float = mode not in _INTEGER_MODES and mode not in _PREDICATES
        wide = wide_type(operands[:2], is_float=is_float)
        attributes = PointwiseAttributes().set_mode(mode)
        for name, setting in settings.items():
            getattr(attributes, f"set_{name}")(setting)
        if dtype == torch.float64:
            wide = dtype
        result_type = torch.bool if mode in _PREDICATES else dtype
        return self.elementwise(self._adder(attributes), operands, wide, result_type)

    def quotient(self, dividend: Operand, divisor: Operand) -> Value:
        """Integer division, toward zero."""
        add_node = self._adder(PointwiseAttributes().set_mode(Mode.DIV))
        return self.elementwise(add_node, [dividend, divisor], torch.int64)

    def _adder(self, attributes: PointwiseAttributes) -> Any:
        def add_node(*arguments: Any) -> Tensor:
            *tensors, compute = arguments
            return self.graph.pointwise(
                *tensors, attributes=attributes.set_compute_data_type(compute)
            )

        return add_node

    def copy(self, value: Value) -> Value:
        """A new tensor with every element of the shape."""
        attributes = typed(PointwiseAttributes().set_mode(Mode.IDENTITY), value.dtype)
        order = value.order if len(value.dims) == value.rank else None
        tensor = self.graph.pointwise(value.tensor, attributes)
        return self.result(tensor, value.shape, value.dtype, order)

    def iota(self, length: int, axis: int = 0, rank: int = 1) -> Value:
        """0, 1, 2... along one axis of a tensor whose other axes have size 1."""
        attributes = PointwiseAttributes().set_mode(Mode.GEN_INDEX).set_axis(axis)
        tensor = self.graph.pointwise(self.constant(0, torch.int64).tensor, attributes)
        shape = [length if each == axis else 1 for each in range(rank)]
        return self.result(tensor, shape, torch.int64)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        leader = max(parts, key=lambda part: math.prod(part.dims))
        tensor = self.graph.concatenate([part.full for part in parts], axis)
        return self.result(tensor, shape, leader.dtype, axis_order(leader.full.get_stride()))

    def take(self, source: Value, index: Value, axis: int) -> Value:
        """`numpy.take`. An index out of range gives 0."""
        shape = source.shape[:axis] + index.shape + source.shape[axis + 1 :]
        dims = source.shape[:axis] + (index.shape or (1,)) + source.shape[axis + 1 :]
        tensor = self.graph.gather(source.full, index.full, axis)
        return self.result(tensor, dims, source.dtype).reshape(shape)

    def note_product(self, kind: str, operand: Value) -> None:
        if operand.dtype == torch.float32:
            self.float32_products.add(kind)

    def conform(self, value: Value, like: torch.Tensor) -> Value:
        """Gives a lowering's result the type and shape that PyTorch's has."""
        is_rounding = value.dtype.is_floating_point and like.dtype.is_floating_point
        if is_rounding and value.tensor is self.fresh:
            value.tensor.set_data_type(data_type_of(like.dtype))
            value = replace(value, dtype=like.dtype)
        value, shape = value.to(like.dtype), tuple(like.shape)
        if math.prod(value.shape) == math.prod(shape):
            return value.reshape(shape)
        return value.expand(shape)
