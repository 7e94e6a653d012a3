"""Convolution and its gradients, alone and with what commonly surrounds them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import ConvolutionMode, DataType, Dims, TensorSpec
from hipdnn_plugin_sdk.testing.families import batchnorm, block_scale
from hipdnn_plugin_sdk.testing.families.resample import per_axis
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
    sprinkled,
)


def settings(
    rank: int,
    stride: int | Dims = 1,
    dilation: int | Dims = 1,
    pre: int | Dims = 1,
    post: int | Dims | None = None,
    flip: bool = False,
) -> dict[str, Any]:
    post = pre if post is None else post
    axes = per_axis(rank, stride=stride, dilation=dilation, pre_padding=pre, post_padding=post)
    mode = ConvolutionMode.CONVOLUTION if flip else ConvolutionMode.CROSS_CORRELATION
    return {"conv_mode": mode, **axes}


def add_convolution(sketch: Sketch, x: TensorSpec, filters: Dims, **geometry: Any) -> TensorSpec:
    w = sketch.tensor("w", filters)
    return sketch.add(model.ConvolutionFwd, x=x, w=w, **settings(x.rank, **geometry)).y


def output_dims(image: Dims, filters: Dims, **geometry: Any) -> Dims:
    scratch = Sketch()
    return add_convolution(scratch, scratch.tensor("x", image), filters, **geometry).dims


def _result(sketch: Sketch, tensor: TensorSpec, name: str) -> None:
    wider = {DataType.INT8: DataType.INT32, DataType.FP8_E4M3: DataType.BFLOAT16}
    sketch.result(tensor, name, wider.get(sketch.io))


def forward(sketch: Sketch, image: Dims, filters: Dims, **geometry: Any) -> None:
    _result(sketch, add_convolution(sketch, sketch.tensor("x", image), filters, **geometry), "y")


def data_gradient(sketch: Sketch, image: Dims, filters: Dims, **geometry: Any) -> None:
    dy = sketch.tensor("dy", output_dims(image, filters, **geometry))
    w = sketch.tensor("w", filters)
    fields = settings(len(image), **geometry)
    node = sketch.add(model.ConvolutionBwd, dy=dy, w=w, dx=sketch.virtual(dims=image), **fields)
    _result(sketch, node.dx, "dx")


def weight_gradient(sketch: Sketch, image: Dims, filters: Dims, **geometry: Any) -> None:
    dy, x = sketch.tensor("dy", output_dims(image, filters, **geometry)), sketch.tensor("x", image)
    fields = settings(len(image), **geometry)
    node = sketch.add(model.ConvolutionWrw, dy=dy, x=x, dw=sketch.virtual(dims=filters), **fields)
    _result(sketch, node.dw, "dw")


def bias_add_relu(sketch: Sketch, image: Dims, filters: Dims) -> None:
    y = add_convolution(sketch, sketch.tensor("x", image), filters)
    y = sketch.apply("ADD", y, sketch.tensor("bias", batchnorm.channel_dims(y)))
    sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", y, sketch.tensor("skip", y.dims))))


def with_prologue(sketch: Sketch, image: Dims, filters: Dims) -> None:
    """Padding must be 0, and not what the prologue makes of 0."""
    x = batchnorm.add_inference(sketch, sketch.tensor("x", image))
    x = sketch.apply("SIGMOID_FWD", x, out_0=sketch.virtual(sketch.io))
    sketch.result(batchnorm.add_inference(sketch, add_convolution(sketch, x, filters)))


def then_batchnorm(sketch: Sketch, image: Dims, filters: Dims) -> None:
    y = sketch.result(add_convolution(sketch, sketch.tensor("x", image), filters), "raw")
    sketch.result(sketch.apply("RELU_FWD", batchnorm.add_training(sketch, y, saved=True).y))


def then_quantize(sketch: Sketch, image: Dims, filters: Dims) -> None:
    y = add_convolution(sketch, sketch.tensor("x", image), filters)
    block_scale.write_quantized(sketch, block_scale.add_quantize(sketch, y, block=8, axis=1))


def bottleneck(sketch: Sketch) -> None:
    x = y = sketch.tensor("x", (2, 8, 5, 6))
    for filters, pre in (((4, 8, 1, 1), 0), ((4, 1, 3, 3), 1), ((8, 4, 1, 1), 0)):
        y = add_convolution(sketch, y, filters, pre=pre)
        y = sketch.apply("RELU_FWD", y, out_0=sketch.virtual(sketch.io))
    sketch.result(sketch.apply("ADD", x, y))


def one_nan(sketch: Sketch, filters: Dims) -> None:
    """It must reach only the outputs whose window and group hold it."""
    x = sketch.tensor("x", (2, 4, 7, 7), values=sprinkled((2, 4, 7, 7), [np.nan], 0))
    sketch.result(add_convolution(sketch, x, filters))


def override(sketch: Sketch) -> None:
    x = sketch.tensor("x", (4, 3, 8, 9))
    y = sketch.result(sketch.apply("RELU_FWD", add_convolution(sketch, x, (5, 3, 3, 3))))
    for batch, height, width in ((1, 8, 9), (3, 5, 4)):
        sketch.resize({x: (batch, 3, height, width), y: (batch, 5, height, width)})


_Shape = tuple[Dims, Dims, dict[str, Any]]
_QUICK: list[_Shape] = [
    ((2, 16, 3, 4), (8, 16, 1, 1), {"pre": 0}),
    ((1, 6, 5, 6), (6, 1, 3, 3), {}),
    (
        (1, 8, 5, 6),
        (4, 4, 2, 3),
        {"stride": (2, 1), "dilation": (1, 2), "post": (0, 2), "flip": True},
    ),
]
_SMALL: list[_Shape] = [
    ((2, 3, 19), (5, 3, 4), {"stride": 3}),
    ((1, 3, 4, 5, 6), (4, 3, 2, 3, 3), {"stride": (1, 2, 2)}),
    ((2, 16, 7, 7), (24, 16, 1, 1), {"stride": 2, "pre": 0}),
    ((2, 16, 4, 4), (8, 16, 1, 1), {}),
    ((1, 3, 17, 15), (16, 3, 7, 7), {"stride": 2, "pre": 3}),
    ((1, 3, 8, 8), (16, 3, 4, 4), {"stride": 4, "pre": 0}),
    ((2, 8, 9, 8), (8, 1, 5, 5), {"stride": 2, "pre": 2}),
    ((2, 4, 6, 7), (12, 1, 3, 3), {"dilation": 2, "flip": True}),
    ((2, 32, 5, 5), (32, 4, 3, 3), {}),
    ((1, 1, 1, 1), (1, 1, 1, 1), {"pre": 0}),
    ((1, 1, 1, 1), (3, 1, 2, 3), {}),
    ((1, 2, 2, 3), (3, 2, 3, 3), {"pre": 4}),
    ((1, 40, 6, 6), (33, 40, 3, 3), {"stride": 2}),
]
_MEDIUM: list[_Shape] = [
    ((8, 64, 28, 28), (128, 64, 3, 3), {}),
    ((4, 256, 14, 14), (72, 256, 1, 1), {"pre": 0}),
    ((2, 3, 113, 111), (64, 3, 7, 7), {"stride": 2, "pre": 3}),
    ((4, 96, 29, 28), (96, 1, 7, 7), {"pre": 3}),
    ((4, 128, 15, 14), (128, 4, 3, 3), {"stride": 2}),
    ((1, 512, 7, 7), (130, 512, 3, 3), {}),
]


def cases() -> Iterator[Case]:
    half = DataType.HALF
    for draw in (forward, data_gradient, weight_gradient):
        for layout in (*LAYOUTS, "repeated"):
            yield case(
                draw, (2, 3, 5, 6), (4, 3, 3, 3), layout=layout, size=quick_if(layout == "dense")
            )
        for io in (*FLOATS[1:], DataType.DOUBLE, DataType.INT8, DataType.FP8_E4M3):
            yield case(draw, (2, 16, 5, 6), (8, 16, 3, 3), io=io, layout="last")
        for size, shapes in zip(Size, (_QUICK, _SMALL, _MEDIUM), strict=False):
            for image, filters, geometry in shapes:
                yield case(draw, image, filters, size=max(size, Size.SMALL), **geometry)
                yield case(draw, image, filters, io=half, layout="last", size=size, **geometry)
    for fused in (bias_add_relu, with_prologue, then_batchnorm, then_quantize):
        yield case(fused, (2, 3, 5, 6), (8, 3, 3, 3), size=Size.QUICK)
        yield case(fused, (2, 8, 5, 6), (8, 1, 3, 3), io=half, layout="last")
        yield case(
            fused,
            (4, 64, 15, 14),
            (96, 64, 3, 3),
            io=DataType.BFLOAT16,
            layout="last",
            size=Size.MEDIUM,
        )
    for layout in LAYOUTS[:2]:
        yield from (case(bottleneck, io=half, layout=layout), case(override, layout=layout))
        yield from (case(one_nan, (4, depth, 3, 3), layout=layout) for depth in (1, 2, 4))
