"""Writing a hipDNN graph from values.

The builder also chooses layouts. A virtual tensor's strides matter only if the engine sends it
through memory, so each result takes the order that makes its producer cheapest.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from hipdnn_backend.model import DataType, Dims, axis_order, dense_strides
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_backend.model.tensor import MAX_RANK
from hipdnn_frontend import Graph, PointwiseAttributes, Tensor
from hipdnn_frontend.pytorch.value import (
    Number,
    Operand,
    Value,
    broadcast,
    data_type_of,
    need,
    typed,
    wide_type,
)

_PREDICATES = {mode for mode in Mode if mode.name.startswith(("CMP_", "LOGICAL_"))}
_INTEGER_MODES = {
    *(Mode.ABS, Mode.ADD, Mode.BINARY_SELECT, Mode.CEIL, Mode.FLOOR, Mode.IDENTITY),
    *(Mode.MAX, Mode.MIN, Mode.MUL, Mode.NEG, Mode.SUB),
}


class Builder:
    def __init__(self) -> None:
        self.graph = Graph().set_compute_data_type(DataType.FLOAT)
        self.inputs: dict[Tensor, int] = {}
        """The position of the PyTorch tensor that each input stands for."""
        self.reshaped: dict[Tensor, Tensor] = {}
        """The tensor from which each reshaped one came."""
        self.transposed: dict[Tensor, tuple[Tensor, Dims]] = {}
        self.widened: dict[Tensor, Value] = {}
        self._ages: dict[Tensor, int] = {}
        """How many results came before each. A view has its source's age."""
        self.float32_products: set[str] = set()
        """Which of "convolution" and "matmul" the graph does in float32."""
        self.bound_for_outputs: set[fx.Node] = set()
        self.unrounded: set[fx.Node] = set()
        self.node: Any = None
        """The FX node that is being lowered."""
        self.fresh: list[Tensor] = []
        """The last tensor that this FX node computed, and views of it. Nothing else reads them."""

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
        self,
        tensor: Tensor,
        shape: Sequence[int],
        dtype: torch.dtype,
        order: Dims | None = None,
        view_of: Tensor | None = None,
    ) -> Value:
        """Describes a node's output."""
        need(len(shape) <= MAX_RANK, f"a tensor has more than {MAX_RANK} dimensions")
        dims = tuple(shape) or (1,)
        tensor.set_dim(dims).set_stride(dense_strides(dims, order))
        tensor.set_data_type(data_type_of(dtype)).set_name(self.node.name)
        if view_of is None:
            self.fresh = [tensor]
        elif view_of in self.fresh:
            self.fresh.append(tensor)
        self._ages[tensor] = len(self._ages) if view_of is None else self._ages.get(view_of, -1)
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
        shape, leader = broadcast(value.shape for value in values), self._leader(values)
        undone = leader.untransposed if leader and leader.dims == shape else None
        if undone:
            # Transposing last keeps the node in its producer's kernel, and may cancel.
            inverse = [undone[1].index(axis) for axis in range(len(shape))]
            values = [value.expand(shape).permute(inverse) for value in values]
            shape, leader = values[0].shape, self._leader(values)
        compute = {torch.float64: DataType.DOUBLE, torch.int64: DataType.INT64}.get(wide)
        tensor = add_node(*(value.tensor for value in values), compute or DataType.FLOAT)
        dims = broadcast(value.dims for value in values)
        result = self.result(tensor, dims, dtype or wide, leader.order if leader else None)
        return result.expand(shape).permute(undone[1]) if undone else result.expand(shape)

    def _leader(self, values: Sequence[Value]) -> Value | None:
        """The newest operand of full size: a node can join its kernel, so it takes its layout."""
        dims = broadcast(value.dims for value in values)
        candidates = (value for value in values if value.dims == dims)
        return max(candidates, key=lambda value: self._ages.get(value.tensor, -1), default=None)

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
            tensors.append(attributes.set_compute_data_type(compute))
            return self.graph.pointwise(*tensors)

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

    def rounded(self, value: Value, dtype: torch.dtype) -> Value:
        """Like `to`, but a float that has just been computed is simply stored in that type."""
        is_float = value.dtype.is_floating_point and dtype.is_floating_point
        if not is_float or value.tensor not in self.fresh:
            return value.to(dtype)
        for tensor in self.fresh:
            tensor.set_data_type(data_type_of(dtype))
        return replace(value, dtype=dtype)

    def conform(self, value: Value, like: torch.Tensor) -> Value:
        """Gives a lowering's result the type and shape that PyTorch's has."""
        dtype = torch.float32 if self.node in self.unrounded else like.dtype
        value, shape = self.rounded(value, dtype), tuple(like.shape)
        if math.prod(value.shape) == math.prod(shape):
            return value.reshape(shape)
        return value.expand(shape)
