"""Quantization with one scale for each block of elements. A last block may be short."""

from hipdnn_backend.model.arithmetic import ceil_div
from hipdnn_backend.model.data_types import is_float
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.operation import (
    Expected,
    Int32,
    JsonLayout,
    Operation,
    check_dims,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.rules import InRange
from hipdnn_backend.model.tensor import Dims, TensorSpec, axis_order

_JSON = JsonLayout(writes_null=False)


def _scale_dims(dims: Dims, blocks: Dims) -> Dims:
    return tuple(ceil_div(size, block) for size, block in zip(dims, blocks, strict=True))


@operation(
    "BlockScaleQuantizeAttributes",
    tag=14,
    descriptor="BLOCK_SCALE_QUANTIZE_DESCRIPTOR",
    operation_type="BLOCK_SCALE_QUANTIZE_EXT",
    attributes="OPERATION_BLOCK_SCALE_QUANTIZE_{}",
    compute_attribute="OPERATION_BLOCK_SCALE_QUANTIZE_MATH_PREC",
    json=_JSON,
)
class BlockScaleQuantize(Operation):
    x: TensorSpec = reads("XDESC")
    y: TensorSpec = writes("YDESC")
    scale: TensorSpec = writes("SCALE_DESC")
    block_size: Int32 = setting()
    axis: int | None = setting("AXIS_EXT", default=None)
    transpose: bool = setting("TRANSPOSE_EXT", default=False)

    RULES = (InRange("block_size", 1),)

    @property
    def block_axis(self) -> int:
        return self.x.rank - 1 if self.axis is None else self.axis

    @property
    def blocks(self) -> Dims:
        """The block's size along each axis of x."""
        return tuple(
            self.block_size if axis == self.block_axis else 1 for axis in range(self.x.rank)
        )

    def expected_outputs(self) -> dict[str, Expected]:
        x = self.x
        require(0 <= self.block_axis < x.rank, f"axis {self.axis} is outside rank {x.rank}")
        require(
            is_float(self.scale.data_type),
            f"scale {self.scale.label} is {self.scale.data_type.name}; it must be a float type",
        )
        order = axis_order(x.strides)
        if self.transpose:
            # The axes rotate in memory until the blocked one is innermost.
            outward = sorted(range(x.rank), key=lambda axis: (x.strides[axis], x.dims[axis] != 1))
            turn = 0 if self.axis is None else outward.index(self.axis)
            order = tuple(reversed(outward[turn:] + outward[:turn]))
        return {
            "y": Expected(x.dims, order),
            "scale": Expected(_scale_dims(x.dims, self.blocks), order),
        }


@operation(
    "BlockScaleDequantizeAttributes",
    tag=13,
    descriptor="BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR",
    operation_type="BLOCK_SCALE_DEQUANTIZE_EXT",
    attributes="OPERATION_BLOCK_SCALE_DEQUANTIZE_{}",
    compute_attribute="OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC",
    json=_JSON,
)
class BlockScaleDequantize(Operation):
    x: TensorSpec = reads("XDESC")
    scale: TensorSpec = reads("SCALE_DESC")
    y: TensorSpec = writes("YDESC")
    block_size: tuple[Int32, ...] = setting()
    is_negative_scale: bool = setting("NEG_SCALE", default=False)

    @property
    def blocks(self) -> Dims:
        """The block's size along each axis of x; `block_size` gives the trailing ones."""
        return (1,) * (self.x.rank - len(self.block_size)) + self.block_size

    def expected_outputs(self) -> dict[str, Expected]:
        require(
            len(self.block_size) <= self.x.rank and min(self.block_size) > 0,
            f"block_size {list(self.block_size)} needs 1 to {self.x.rank} positive entries",
        )
        check_dims("scale", self.scale, _scale_dims(self.x.dims, self.blocks))
        return {"y": Expected.like(self.x)}
