"""Quantization by blocks, to and from every narrow type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, TensorSpec, ceil_div
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    NON_FINITE,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
)

NARROW = (
    DataType.FP8_E4M3,
    DataType.FP8_E5M2,
    DataType.FP8_E4M3_FNUZ,
    DataType.FP8_E5M2_FNUZ,
    DataType.FP6_E2M3,
    DataType.FP6_E3M2,
    DataType.FP4_E2M1,
    DataType.INT8,
    DataType.INT4,
)
SCALES = (DataType.FP8_E8M0, *FLOATS, DataType.FP8_E4M3)
_FP8, _E8M0 = DataType.FP8_E4M3, DataType.FP8_E8M0


def add_quantize(
    sketch: Sketch,
    x: TensorSpec,
    narrow: DataType = _FP8,
    scale: DataType = _E8M0,
    block: int = 32,
    **fields: Any,
) -> model.BlockScaleQuantize:
    written = {"y": sketch.virtual(narrow), "scale": sketch.virtual(scale)}
    return sketch.add(model.BlockScaleQuantize, x=x, block_size=block, **written, **fields)


def write_quantized(sketch: Sketch, node: model.BlockScaleQuantize) -> None:
    sketch.output(node.y, "quantized", node.y.data_type)
    sketch.output(node.scale, "scale", node.scale.data_type)


def add_dequantize(
    sketch: Sketch,
    x: TensorSpec,
    scale: DataType = _E8M0,
    block: Dims = (32,),
    negative: bool = False,
) -> TensorSpec:
    blocks = (1,) * (x.rank - len(block)) + block
    dims = [ceil_div(size, length) for size, length in zip(x.dims, blocks, strict=True)]
    scales = sketch.tensor("scale", dims, scale, "dense")
    return sketch.add(
        model.BlockScaleDequantize, x=x, scale=scales, block_size=block, is_negative_scale=negative
    ).y


def quantize(sketch: Sketch, dims: Dims, *types: Any, **options: Any) -> None:
    write_quantized(sketch, add_quantize(sketch, sketch.tensor("x", dims), *types, **options))


def dequantize(sketch: Sketch, dims: Dims, narrow: DataType = _FP8, **options: Any) -> None:
    sketch.result(add_dequantize(sketch, sketch.tensor("x", dims, narrow), **options))


def special_blocks(sketch: Sketch, narrow: DataType, scale: DataType) -> None:
    values = np.random.default_rng(0).standard_normal((6, 8))
    values[0], values[1, 3], values[2, 7], values[3, 0] = 0, *NON_FINITE
    values[4] *= 1e-12
    values[5] *= 1e12
    x = sketch.tensor("x", values.shape, values=values)
    write_quantized(sketch, add_quantize(sketch, x, narrow, scale, 8))


def round_trip(sketch: Sketch, narrow: DataType, scale: DataType = _E8M0) -> None:
    node = add_quantize(sketch, sketch.tensor("x", (3, 64)), narrow, scale)
    back = sketch.add(model.BlockScaleDequantize, x=node.y, scale=node.scale, block_size=(32,))
    sketch.result(back.y)


def cases() -> Iterator[Case]:
    for narrow in NARROW:
        size = quick_if(narrow in (_FP8, DataType.FP4_E2M1))
        yield case(quantize, (3, 64), narrow, size=size)
        yield case(quantize, (3, 64), narrow, DataType.FLOAT, io=DataType.BFLOAT16)
        yield case(dequantize, (3, 64), narrow, size=size)
        yield case(round_trip, narrow)
    yield case(quantize, (3, 64), DataType.UINT8, DataType.FLOAT)
    yield case(round_trip, DataType.INT8, DataType.FLOAT, io=DataType.DOUBLE)
    for scale in SCALES:
        yield case(quantize, (5, 32), DataType.FP4_E2M1, scale, block=16, io=DataType.HALF)
        yield case(dequantize, (5, 32), DataType.FP4_E2M1, scale=scale, block=(16,))
    for narrow in (_FP8, DataType.FP4_E2M1, DataType.INT8):
        yield from (case(special_blocks, narrow, scale) for scale in SCALES[:2])
    for layout in LAYOUTS[1:]:
        yield from (case(draw, (2, 3, 64), layout=layout) for draw in (quantize, dequantize))
    yield case(quantize, (3, 70))
    yield case(quantize, (4, 21), block=7)
    yield case(quantize, (2, 16, 3, 2), block=8, axis=1)
    yield case(quantize, (2, 16, 3, 2), DataType.FP4_E2M1, block=8, axis=1, transpose=True)
    yield case(dequantize, (3, 70))
    yield case(dequantize, (2, 9, 20), block=(4, 8), scale=DataType.FLOAT)
    yield case(dequantize, (3, 64), negative=True, scale=DataType.FLOAT)
    yield case(quantize, (517, 1024), io=DataType.BFLOAT16, size=Size.MEDIUM)
    yield case(quantize, (1024, 130), DataType.FP4_E2M1, axis=0, size=Size.MEDIUM)
    yield case(dequantize, (517, 1024), DataType.FP6_E2M3, io=DataType.HALF, size=Size.MEDIUM)
