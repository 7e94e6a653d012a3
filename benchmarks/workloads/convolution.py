"""Two-dimensional convolution with "same" padding, in its three directions."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads.base import ORDERS, Setup, Tensors, Workload, shrink, spell
from hipdnn_backend import model
from hipdnn_backend.model import Dims, GraphBuilder, TensorSpec, dense_strides
from hipdnn_backend.model import PointwiseMode as Mode


@dataclass(frozen=True)
class Shape:
    image: Dims
    filters: int
    size: int
    stride: int = 1
    groups: int = 1
    layout: str = "nhwc"

    @property
    def dims(self) -> dict[str, Dims]:
        batch, channels, *lengths = self.image
        positions = ((length - 1) // self.stride + 1 for length in lengths)
        return {
            "x": self.image,
            "w": (self.filters, channels // self.groups, self.size, self.size),
            "y": (batch, self.filters, *positions),
        }

    @property
    def fan_in(self) -> int:
        return math.prod(self.dims["w"][1:])

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.dims["y"]) * self.fan_in

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "pre_padding": (self.size // 2,) * 2,
            "post_padding": (self.size // 2,) * 2,
            "stride": (self.stride,) * 2,
            "dilation": (1, 1),
            "conv_mode": model.ConvolutionMode.CROSS_CORRELATION,
        }

    def input(self, builder: GraphBuilder, name: str, like: str) -> TensorSpec:
        return builder.input(name, self.dims[like], order=ORDERS[self.layout])

    def __str__(self) -> str:
        return (
            f"{spell(self.image)} k{self.filters} r{self.size} s{self.stride} g{self.groups} "
            f"{self.layout}"
        )


def forward(setup: Setup, shape: Shape, *epilogue: str) -> Workload:
    """The epilogue names steps among "bias", "add" and "relu"."""
    builder = setup.builder()
    x, w = shape.input(builder, "x", "x"), shape.input(builder, "w", "w")
    y = builder.add(model.ConvolutionFwd, x=x, w=w, **shape.settings).y
    if "bias" in epilogue:
        bias = builder.input("bias", (1, shape.filters, 1, 1), order=ORDERS[shape.layout])
        y = builder.pointwise(Mode.ADD, y, bias)
    if "add" in epilogue:
        y = builder.pointwise(Mode.ADD, y, shape.input(builder, "residual", "y"))
    has_relu = "relu" in epilogue
    builder.output(builder.pointwise(Mode.RELU_FWD, y) if has_relu else y, "y")
    stride, padding, groups = shape.stride, shape.size // 2, shape.groups

    def function(
        x: Tensor, w: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensors:
        flat_bias = None if bias is None else bias.flatten()
        y = functional.conv2d(x, w, flat_bias, stride, padding, 1, groups)
        if residual is not None:
            y = y + residual
        return {"y": y.relu() if has_relu else y}

    name = f"conv_{'_'.join(epilogue) or 'fprop'} {shape}"
    adjust = shrink("w", fan_in=shape.fan_in)
    return Workload(name, builder.build(), function, shape.operations, adjust)


def gradient(setup: Setup, shape: Shape, of: str) -> Workload:
    """The gradient `of` "x" or "w"."""
    is_data = of == "x"
    other, result = ("w", "dx") if is_data else ("x", "dw")
    dims = shape.dims[of]
    strides = dense_strides(dims, ORDERS[shape.layout])
    builder = setup.builder()
    ports = {
        "dy": shape.input(builder, "dy", "y"),
        other: shape.input(builder, other, other),
        result: builder.virtual(dims=dims, strides=strides),
    }
    kind = model.ConvolutionBwd if is_data else model.ConvolutionWrw
    builder.output(builder.add(kind, **ports, **shape.settings).output_tensors[0], result)
    geometry = ([shape.stride] * 2, [shape.size // 2] * 2, [1, 1], False, [0, 0], shape.groups)

    def adjust(inputs: Tensors) -> None:
        # PyTorch takes the gradient's shape and layout from this tensor, and reads none of it.
        inputs[of] = inputs["dy"].new_empty_strided(dims, strides).zero_()

    def function(dy: Tensor, x: Tensor, w: Tensor) -> Tensors:
        wanted = [is_data, not is_data, False]
        gradients = torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)
        return {result: gradients[0 if is_data else 1]}

    name = f"conv_{'dgrad' if is_data else 'wgrad'} {shape}"
    return Workload(name, builder.build(), function, shape.operations, adjust)


def resnet50_shapes(batch: int) -> list[Shape]:
    """Each distinct convolution, with the stride on a block's 3x3 filter."""
    shapes = [Shape((batch, 3, 224, 224), 64, 7, 2)]
    channels, length = 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        reduced = length // stride
        shapes += [
            Shape((batch, channels, length, length), width, 1),
            Shape((batch, width, length, length), width, 3, stride),
            Shape((batch, width, reduced, reduced), 4 * width, 1),
            Shape((batch, channels, length, length), 4 * width, 1, stride),
            Shape((batch, 4 * width, reduced, reduced), width, 1),
            Shape((batch, width, reduced, reduced), width, 3),
        ]
        channels, length = 4 * width, reduced
    return list(dict.fromkeys(shapes))
