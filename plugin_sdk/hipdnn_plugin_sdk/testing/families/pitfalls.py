"""Faults that users of deep-learning libraries have met, with the results they should have had."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import (
    DataType,
    Dims,
    NormFwdPhase,
    ReductionMode,
    ResampleMode,
    TensorSpec,
)
from hipdnn_plugin_sdk.testing.families import block_scale, convolution, matmul, reduction, resample
from hipdnn_plugin_sdk.testing.sketch import LAYOUTS, Case, Size, Sketch, case


def _norm_operands(
    sketch: Sketch, dims: Dims, scale: float = 1, bias: float = 0, epsilon: float = 1e-5
) -> dict[str, Any]:
    return {
        "scale": sketch.tensor("scale", dims, values=scale),
        "bias": sketch.tensor("bias", dims, values=bias),
        "epsilon": sketch.constant(epsilon),
    }


def _layernorm(sketch: Sketch, x: TensorSpec, **values: float) -> model.Layernorm:
    return sketch.add(
        model.Layernorm,
        x=x,
        forward_phase=NormFwdPhase.TRAINING,
        normalized_dim_count=1,
        **_norm_operands(sketch, (1, x.dims[1]), **values),
        **sketch.virtuals("mean", "inv_variance"),
    )


def batchnorm_of_a_constant(sketch: Sketch) -> None:
    x = sketch.tensor("x", (64, 2, 1, 1), values=1000.1)
    fields = _norm_operands(sketch, (1, 2, 1, 1)) | sketch.virtuals("mean", "inv_variance")
    y, mean, inverse = sketch.add(model.Batchnorm, x=x, **fields).output_tensors
    sketch.result(y, expected=0)
    sketch.result(mean, "mean", expected=1000.1)
    sketch.result(inverse, "inv_variance", expected=1e-5**-0.5)


def layernorm_far_from_zero(sketch: Sketch) -> None:
    x = sketch.tensor("x", (1, 4), values=10000 + np.arange(4))
    sketch.result(_layernorm(sketch, x).y, expected=(np.arange(4) - 1.5) / np.sqrt(1.25 + 1e-5))


def layernorm_tiny_epsilon(sketch: Sketch) -> None:
    x = sketch.tensor("x", (1, 10), values=0)
    y, _, inverse = _layernorm(sketch, x, epsilon=1e-12).output_tensors
    sketch.result(y, expected=0)
    sketch.result(inverse, "inv_variance", DataType.FLOAT, expected=1e6)


def rmsnorm_squares_overflow(sketch: Sketch) -> None:
    x = sketch.tensor("x", (1, 4), values=[300, -300, 300, -300])
    fields: dict[str, Any] = {
        "scale": sketch.tensor("scale", (1, 4), values=1),
        "epsilon": sketch.constant(1e-5),
    }
    node = sketch.add(model.RMSNorm, x=x, forward_phase=NormFwdPhase.INFERENCE, **fields)
    sketch.result(node.y, expected=[1, -1, 1, -1])


def ambiguous_strides(sketch: Sketch, image: Dims, filters: Dims) -> None:
    x = sketch.tensor("x", (1, 1, 3, 3), values=np.arange(1, 10), strides=image)
    w = sketch.tensor("w", (2, 1, 2, 2), values=[1, 0, 0, 0, 0, 0, 0, 1], strides=filters)
    node = sketch.add(model.ConvolutionFwd, x=x, w=w, **convolution.settings(4, pre=0))
    sketch.result(node.y, expected=[1, 2, 4, 5, 5, 6, 8, 9])


def meaningless_strides(sketch: Sketch) -> None:
    x = sketch.tensor("x", (1, 4, 1, 6), strides=(7, 6, 2**40, 1))
    y = reduction.add_reduction(sketch, ReductionMode.ADD, x, (3,))
    sketch.result(y, strides=(0, 1, 3, 2**33))


def misaligned_parameters(sketch: Sketch) -> None:
    x = sketch.tensor("x", (2, 1024), layout="dense", values=np.resize([-1, 1], 1024))
    y = _layernorm(sketch, x, scale=2, bias=1).y
    sketch.result(y, layout="dense", expected=np.resize([-1, 3], 1024))


def gradient_is_a_view(sketch: Sketch) -> None:
    dims = (1, 2, 4, 8)
    values = {"q": 0, "k": 0, "v": 1, "o": 1}
    node = sketch.add(
        model.SdpaBackward,
        do=sketch.tensor("do", dims, layout="bshd", values=np.arange(8).reshape(2, 4, 1)),
        stats=sketch.parameter("stats", (1, 2, 4, 1), np.log(4)),
        **{name: sketch.tensor(name, dims, values=value) for name, value in values.items()},
    )
    sketch.result(node.dq, "dq", expected=0)
    sketch.result(node.dk, "dk", expected=0)
    sketch.result(node.dv, "dv", expected=np.reshape([1.5, 5.5], (2, 1, 1)))


def fully_masked_row(sketch: Sketch) -> None:
    dims = (1, 1, 2, 8)
    node = sketch.add(
        model.Sdpa,
        q=sketch.tensor("q", dims, values=0),
        k=sketch.tensor("k", dims, values=0),
        v=sketch.tensor("v", dims, values=[[1], [3]]),
        attn_mask=sketch.tensor("bias", (1, 1, 2, 2), values=[0, 0, -np.inf, -np.inf]),
    )
    sketch.result(node.o, "o", expected=[[2], [0]])


def pooling_keeps_nan(sketch: Sketch) -> None:
    nan = np.nan
    x = sketch.tensor("x", (1, 1, 2, 4), values=[nan, nan, 1, nan, nan, nan, 2, 3])
    y = resample.add_pooling(sketch, ResampleMode.MAXPOOL, x, window=2, pre=0, post=0)
    sketch.result(y, expected=nan)


def batchnorm_of_signs(sketch: Sketch) -> None:
    signs = np.resize([1, -1], (160, 1, 1, 1))
    x = sketch.tensor("x", (160, 35, 48, 24), values=signs)
    node = sketch.add(model.Batchnorm, x=x, **_norm_operands(sketch, (1, 35, 1, 1)))
    sketch.result(node.y, expected=signs)


def huge_layernorm(sketch: Sketch, rows: int) -> None:
    sketch.result(_layernorm(sketch, sketch.tensor("x", (rows, 1024))).y)


def huge_pointwise(sketch: Sketch, rows: int) -> None:
    x, bias = sketch.tensor("x", (rows, 1024)), sketch.tensor("bias", (1024,))
    sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", x, bias)))


def huge_reduction(sketch: Sketch, rows: int) -> None:
    x = sketch.tensor("x", (rows, 1024))
    sketch.result(reduction.add_reduction(sketch, ReductionMode.ADD, x, (1,)))


def huge_pooling(sketch: Sketch, rows: int) -> None:
    x = sketch.tensor("x", (rows, 16, 8, 8))
    sketch.result(resample.add_pooling(sketch, ResampleMode.MAXPOOL, x))


def huge_quantize(sketch: Sketch, rows: int) -> None:
    x = sketch.tensor("x", (rows, 1024))
    block_scale.write_quantized(sketch, block_scale.add_quantize(sketch, x))


def huge_convolution(sketch: Sketch, rows: int) -> None:
    convolution.forward(sketch, (rows, 16, 8, 8), (16, 16, 3, 3))


def huge_matmul(sketch: Sketch, rows: int) -> None:
    sketch.result(matmul.add_linear(sketch, sketch.tensor("x", (rows, 1024)), 16))


def huge_attention(sketch: Sketch, rows: int) -> None:
    operands = {name: sketch.tensor(name, (rows, 1, 16, 64)) for name in "qkv"}
    sketch.result(sketch.add(model.Sdpa, **operands).o, "o")


def cases() -> Iterator[Case]:
    half, quick = DataType.HALF, Size.QUICK
    for draw in (
        batchnorm_of_a_constant,
        layernorm_far_from_zero,
        meaningless_strides,
        fully_masked_row,
        pooling_keeps_nan,
    ):
        yield case(draw, size=quick)
    for draw in (layernorm_tiny_epsilon, rmsnorm_squares_overflow, gradient_is_a_view):
        yield case(draw, io=half, size=quick)
    yield case(misaligned_parameters, io=half, layout="misaligned", size=quick)
    for image in ((9, 9, 3, 1), (9, 1, 3, 1)):
        for filters in ((4, 4, 2, 1), (4, 1, 2, 1)):
            yield case(ambiguous_strides, image, filters, size=quick)
    for layout in LAYOUTS[:2]:
        yield case(batchnorm_of_signs, io=half, layout=layout, size=Size.MEDIUM)
    yield case(huge_layernorm, rows=2**22 + 1, io=half, size=Size.HUGE)
    for huge in (
        huge_layernorm,
        huge_pointwise,
        huge_reduction,
        huge_pooling,
        huge_quantize,
        huge_matmul,
        huge_attention,
    ):
        yield case(huge, rows=2**21 + 1, io=half, size=Size.HUGE)
    yield case(huge_convolution, rows=2**21 + 1, io=half, layout="last", size=Size.HUGE)
