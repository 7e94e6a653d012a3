"""Quantization with a scale for each block."""

import numpy as np

from hipdnn_backend.arrays import Array, round_to, spacing
from hipdnn_backend.model import TYPES, BlockScaleDequantize, BlockScaleQuantize, DataType, Dims
from hipdnn_providers.reference.blocks import by_blocks
from hipdnn_providers.reference.bounded import Bounded, apply, monotonic
from hipdnn_providers.reference.operands import Operands, Results, evaluates


def _per_element(scale: Bounded, blocks: Dims, dims: Dims) -> Bounded:
    for axis, (block, size) in enumerate(zip(blocks, dims, strict=True)):
        if block > 1:
            scale = scale[(slice(None),) * axis + (np.arange(size) // block,)]
    return scale


def _round_up(ratio: Array, data_type: DataType) -> Array:
    capped = np.clip(ratio, 0.0, TYPES[data_type].largest)
    nearest = round_to(capped, data_type)
    return np.where(nearest < capped, nearest + spacing(nearest, data_type), nearest)


def _unblocked_axes(blocks: Dims) -> list[int]:
    return [axis for axis, block in enumerate(blocks) if block == 1]


@evaluates(BlockScaleQuantize)
def quantize(node: BlockScaleQuantize, read: Operands) -> Results:
    """A NaN makes its block's scale NaN. An infinity makes it the largest, and itself saturates."""
    info, axis = TYPES[node.y.data_type], node.block_axis
    top, bottom = float(info.largest), float(info.lowest)
    starts = np.arange(0, node.x.dims[axis], node.block_size)

    def divide(x: Array, scale: Array) -> Array:
        quotient: Array = np.where(scale == 0, 0.0, np.clip(x / scale, bottom, top))
        return quotient

    def block(x: Bounded) -> tuple[Bounded, Bounded]:
        peaks = monotonic(lambda array: np.maximum.reduceat(array, starts, axis), abs(x))
        ratio = apply(lambda peak: peak / top, peaks).rounded(4)
        scale = apply(lambda value: _round_up(value, node.scale.data_type), ratio)
        y = apply(divide, x, _per_element(scale.exact(scale.value), node.blocks, x.shape))
        if scale.is_uncertain:
            # The scale may be rounded the other way, and then every element of its block changes.
            for side in (-1, 1):
                other = _round_up(
                    ratio.value + side * np.asarray(ratio.error), node.scale.data_type
                )
                divisor = _per_element(scale.exact(other), node.blocks, x.shape)
                y = y.covering(apply(divide, x, divisor))
            vanishes = _per_element(ratio, node.blocks, x.shape)
            y = y.unknown(lambda: np.asarray(vanishes.error) > vanishes.value / 2)
        # Dividing by a power of two is exact, so that ties must go to even.
        return y if node.scale.data_type is DataType.FP8_E8M0 else y.rounded(4), scale

    y, scale = by_blocks(block, [read(node.x)], _unblocked_axes(node.blocks))
    return {"y": y, "scale": scale}


@evaluates(BlockScaleDequantize)
def dequantize(node: BlockScaleDequantize, read: Operands) -> Results:
    is_exact = node.scale.data_type is DataType.FP8_E8M0 and not node.is_negative_scale

    def block(x: Bounded, scale: Bounded) -> tuple[Bounded]:
        if node.is_negative_scale:
            scale = apply(lambda value: np.exp2(-value), scale).rounded(4 + 2 * scale.magnitude)
        y = apply(np.multiply, x, _per_element(scale, node.blocks, x.shape))
        return (y.rounded(0 if is_exact else 1),)

    operands = [read(node.x), read(node.scale)]
    return {"y": by_blocks(block, operands, _unblocked_axes(node.blocks))[0]}
