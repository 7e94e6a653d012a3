"""Memory-bound work other than the norms: pooling, reductions, quantization, pointwise chains."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads.base import ORDERS, Setup, Tensors, Workload, spell
from hipdnn_backend import model
from hipdnn_backend.model import (
    TYPES,
    DataType,
    Dims,
    GraphBuilder,
    ReductionMode,
    ResampleMode,
    TensorSpec,
    dense_strides,
)
from hipdnn_backend.model import PointwiseMode as Mode

_REDUCTIONS = {
    "sum": (ReductionMode.ADD, torch.sum),
    "mean": (ReductionMode.AVG, torch.mean),
    "max": (ReductionMode.MAX, torch.amax),
}


def _pooling(mode: ResampleMode, size: int, stride: int) -> dict[str, Any]:
    padding = ((size - 1) // 2,) * 2
    is_max = mode is ResampleMode.MAXPOOL
    return {
        "resample_mode": mode,
        "padding_mode": model.PaddingMode.NEG_INF_PAD if is_max else model.PaddingMode.ZERO_PAD,
        "window": (size, size),
        "stride": (stride, stride),
        "pre_padding": padding,
        "post_padding": padding,
    }


def pool(setup: Setup, kind: str, dims: Dims, size: int, stride: int, layout: str) -> Workload:
    mode = ResampleMode.MAXPOOL if kind == "max" else ResampleMode.AVGPOOL_INCLUDE_PADDING
    in_torch: Any = functional.max_pool2d if kind == "max" else functional.avg_pool2d
    builder = setup.builder()
    x = builder.input("x", setup.batched(*dims), order=ORDERS[layout])
    builder.output(builder.add(model.ResampleFwd, x=x, **_pooling(mode, size, stride)).y, "y")

    def function(x: Tensor) -> Tensors:
        return {"y": in_torch(x, size, stride, (size - 1) // 2)}

    name = f"{kind}pool{size}s{stride} {spell(x.dims)} {layout}"
    return Workload(name, builder.build(), function)


def pool_bwd(setup: Setup, kind: str, dims: Dims, size: int, stride: int, layout: str) -> Workload:
    is_max = kind == "max"
    mode = ResampleMode.MAXPOOL if is_max else ResampleMode.AVGPOOL_INCLUDE_PADDING
    dims, order, padding = setup.batched(*dims), ORDERS[layout], (size - 1) // 2
    pooled = (*dims[:2], *((length + 2 * padding - size) // stride + 1 for length in dims[2:]))
    builder = setup.builder()
    node = builder.add(
        model.ResampleBwd,
        dy=builder.input("dy", pooled, order=order),
        index=builder.input("index", pooled, DataType.INT32, order=order) if is_max else None,
        dx=builder.virtual(dims=dims),
        **_pooling(mode, size, stride),
    )
    builder.output(node.dx, "dx")
    geometry = ([size] * 2, [stride] * 2, [padding] * 2)

    def adjust(inputs: Tensors) -> None:
        x = inputs["dy"].new_empty_strided(dims, dense_strides(dims, order))
        inputs["x"] = x.normal_(generator=torch.Generator(x.device).manual_seed(1))
        if is_max:
            inputs["wide_index"] = torch.ops.aten.max_pool2d_with_indices(x, *geometry)[1]
            inputs["index"].copy_(inputs["wide_index"])

    def of_max(dy: Tensor, x: Tensor, index: Tensor, wide_index: Tensor) -> Tensors:
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return {"dx": backward(dy, x, *geometry, [1, 1], False, wide_index)}

    def of_average(dy: Tensor, x: Tensor) -> Tensors:
        return {"dx": torch.ops.aten.avg_pool2d_backward(dy, x, *geometry, False, True, None)}

    name = f"{kind}pool{size}s{stride}_bwd {spell(dims)} {layout}"
    return Workload(name, builder.build(), of_max if is_max else of_average, adjust=adjust)


def _reduce(builder: GraphBuilder, mode: ReductionMode, x: TensorSpec, axes: Dims) -> TensorSpec:
    dims = [1 if axis in axes else size for axis, size in enumerate(x.dims)]
    y = builder.virtual(dims=dims, strides=dense_strides(dims))
    return builder.add(model.Reduction, mode=mode, x=x, y=y).y


def reduction(setup: Setup, kind: str, dims: Dims, axes: Dims, layout: str = "") -> Workload:
    mode, in_torch = _REDUCTIONS[kind]
    builder = setup.builder()
    x = builder.input("x", setup.batched(*dims), order=ORDERS.get(layout))
    builder.output(_reduce(builder, mode, x, axes), "y")

    def function(x: Tensor) -> Tensors:
        return {"y": in_torch(x, axes, keepdim=True)}  # type: ignore[operator]

    name = f"reduce_{kind} {spell(x.dims)} axes{''.join(map(str, axes))} {layout}"
    return Workload(name.strip(), builder.build(), function)


def softmax(setup: Setup, rows: int, width: int) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(rows, width))
    shifted = builder.pointwise(Mode.SUB, x, _reduce(builder, ReductionMode.MAX, x, (1,)))
    weights = builder.pointwise(Mode.EXP, shifted)
    total = _reduce(builder, ReductionMode.ADD, weights, (1,))
    builder.output(builder.pointwise(Mode.DIV, weights, total), "y")
    return Workload(f"softmax {spell(x.dims)}", builder.build(), lambda x: {"y": x.softmax(1)})


def quantize(setup: Setup, rows: int, width: int, block: int) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(rows, width))
    node = builder.add(model.BlockScaleQuantize, x=x, block_size=block)
    builder.output(node.y, "y", DataType.FP8_E4M3)
    builder.output(node.scale, "scale", DataType.FLOAT)
    largest = TYPES[DataType.FP8_E4M3].largest

    def function(x: Tensor) -> Tensors:
        blocks = x.float().view(x.shape[0], -1, block)
        scale = blocks.abs().amax(2, keepdim=True) / largest
        return {"y": (blocks / scale).to(torch.float8_e4m3fn), "scale": scale}

    return Workload(f"quantize_fp8 {spell(x.dims)} block{block}", builder.build(), function)


def relayout(setup: Setup, dims: Dims, source: str, target: str) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(*dims), order=ORDERS[source])
    y = builder.virtual(dims=x.dims, strides=dense_strides(x.dims, ORDERS[target]))
    builder.output(builder.pointwise(Mode.IDENTITY, x, out_0=y), "y")
    memory_format = torch.channels_last if target == "nhwc" else torch.contiguous_format

    def function(x: Tensor) -> Tensors:
        return {"y": x.contiguous(memory_format=memory_format)}

    return Workload(f"relayout {spell(x.dims)} {source} to {target}", builder.build(), function)


def pointwise_chain(setup: Setup, rows: int, width: int) -> Workload:
    """Twelve nodes, with a broadcast and three transcendental functions among them."""
    builder = setup.builder()
    dims = setup.batched(rows, width)
    a, b, bias = builder.input("a", dims), builder.input("b", dims), builder.input("c", (1, width))
    apply = builder.pointwise
    gated = apply(Mode.MUL, apply(Mode.SIGMOID_FWD, apply(Mode.ADD, a, bias)), b)
    mixed = apply(Mode.ADD, apply(Mode.TANH_FWD, gated), apply(Mode.RELU_FWD, a))
    length = apply(Mode.SQRT, apply(Mode.ADD, apply(Mode.ABS, b), builder.constant(1.0)))
    builder.output(
        apply(Mode.MAX, apply(Mode.GELU_FWD, apply(Mode.DIV, mixed, length)), gated), "y"
    )

    def function(a: Tensor, b: Tensor, c: Tensor) -> Tensors:
        gated = (a + c).sigmoid() * b
        mixed = gated.tanh() + a.relu()
        return {"y": torch.maximum(functional.gelu(mixed / (b.abs() + 1).sqrt()), gated)}

    return Workload(f"pointwise_chain {spell(dims)}", builder.build(), function)
