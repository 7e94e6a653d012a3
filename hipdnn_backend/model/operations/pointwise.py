"""Pointwise operations."""

from hipdnn_backend.model.data_types import is_float
from hipdnn_backend.model.enums import PointwiseMode
from hipdnn_backend.model.errors import GraphError, NotSetError, require
from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    broadcasts_to,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.tensor import Dims, TensorSpec


def _modes(names: str) -> frozenset[PointwiseMode]:
    return frozenset(PointwiseMode[name] for name in names.split())


_PREDICATES = _modes("CMP_EQ CMP_NEQ CMP_GT CMP_GE CMP_LT CMP_LE LOGICAL_AND LOGICAL_OR")
_BINARY = (
    _PREDICATES
    | _modes("ADD ADD_SQUARE SUB MUL DIV MIN MAX")
    | {mode for mode in PointwiseMode if mode.name.endswith("_BWD")}
)
_CLOSED_OVER_INTEGERS = _PREDICATES | _modes(
    "ADD ADD_SQUARE SUB MUL MIN MAX ABS NEG CEIL FLOOR IDENTITY LOGICAL_NOT BINARY_SELECT"
)


def input_count(mode: PointwiseMode) -> int:
    return 3 if mode is PointwiseMode.BINARY_SELECT else 2 if mode in _BINARY else 1


def broadcast_output(port: str, inputs: list[TensorSpec], output: TensorSpec) -> Expected:
    """NumPy's broadcasting; a declared output may be larger than every input."""
    dims = output.dims or _common_dims(inputs)
    for tensor in inputs:
        if not broadcasts_to(tensor.dims, dims):
            raise GraphError(
                f"input {tensor.label} with dims {list(tensor.dims)} does not broadcast to "
                f"{port} {output.label} with dims {list(dims)}"
            )
    for tensor in inputs:
        if tensor.dims == dims:
            return Expected.like(tensor)
    return Expected(dims, has_default_strides=False)


def _common_dims(inputs: list[TensorSpec]) -> Dims:
    rank = max(tensor.rank for tensor in inputs)
    padded = [(1,) * (rank - tensor.rank) + tensor.dims for tensor in inputs]
    return tuple(max(sizes) for sizes in zip(*padded, strict=True))


@operation(
    "PointwiseAttributes",
    tag=2,
    descriptor="POINTWISE_DESCRIPTOR",
    operation_type="POINTWISE_EXT",
    attributes="POINTWISE_{}",
    compute_attribute="POINTWISE_MATH_PREC",
    json=JsonLayout(settings_key="inputs"),
)
class Pointwise(Operation):
    """Backward modes take dy in `in_0` and the forward input in `in_1`."""

    mode: PointwiseMode = setting(wire="operation")
    relu_lower_clip: float | None = setting(default=None)
    relu_upper_clip: float | None = setting(default=None)
    relu_lower_clip_slope: float | None = setting(default=None)
    axis: int | None = setting(wire="axis_tensor_uid", default=None)
    in_0: TensorSpec = reads("=OPERATION_POINTWISE_IN_0_EXT", becomes="out_0")
    in_1: TensorSpec | None = reads("=OPERATION_POINTWISE_IN_1_EXT", default=None, becomes="out_0")
    in_2: TensorSpec | None = reads("=OPERATION_POINTWISE_IN_2_EXT", default=None, becomes="out_0")
    out_0: TensorSpec = writes("=OPERATION_POINTWISE_OUT_0_EXT")
    swish_beta: float | None = setting(default=None)
    elu_alpha: float | None = setting(default=None)
    softplus_beta: float | None = setting(default=None)

    @property
    def is_exact(self) -> bool:
        """Whether it computes in integers, as it does where operands and mode allow."""
        if self.mode is PointwiseMode.GEN_INDEX:
            return True
        if any(is_float(tensor.data_type) for tensor in self.input_tensors[:2]):
            return False
        if self.mode is PointwiseMode.DIV:
            return not is_float(self.compute_data_type)
        return self.mode in _CLOSED_OVER_INTEGERS

    def expected_outputs(self) -> dict[str, Expected]:
        inputs = self.input_tensors
        wanted = input_count(self.mode)
        if len(inputs) != wanted or (self.in_1 is None and self.in_2 is not None):
            raise GraphError(
                f"{self.mode.name} takes {wanted} input(s) in order, got {len(inputs)}"
            )
        expected = broadcast_output("out_0", inputs, self.out_0)
        if self.mode is PointwiseMode.GEN_INDEX:
            if self.axis is None:
                raise NotSetError("GEN_INDEX needs an axis")
            rank = len(expected.dims)
            require(-rank <= self.axis < rank, f"axis {self.axis} is outside rank {rank}")
        require(self.softplus_beta != 0, "softplus_beta must not be 0")
        if self.relu_upper_clip is not None:
            lower, upper = self.relu_lower_clip or 0.0, self.relu_upper_clip
            require(
                lower <= upper, f"the ReLU's lower clip {lower} is above its upper clip {upper}"
            )
        return {"out_0": expected}
