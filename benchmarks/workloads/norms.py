"""Batchnorm, layernorm and RMSNorm."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads.base import EPSILON, ORDERS, Setup, Tensors, Workload, spell
from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, GraphBuilder, NormFwdPhase, TensorSpec
from hipdnn_backend.model import PointwiseMode as Mode

MOMENTUM = 0.1


def _per_channel(builder: GraphBuilder, x: TensorSpec, *names: str) -> dict[str, TensorSpec]:
    return {name: builder.input(name, (1, x.dims[1], 1, 1), DataType.FLOAT) for name in names}


def _flat(*tensors: Tensor) -> list[Tensor]:
    return [tensor.flatten() for tensor in tensors]


def bn_infer_relu(setup: Setup, dims: Dims, layout: str) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(*dims), order=ORDERS[layout])
    node = builder.add(
        model.BatchnormInferenceVariance,
        x=x,
        epsilon=builder.constant(EPSILON),
        **_per_channel(builder, x, "mean", "variance", "scale", "bias"),
    )
    builder.output(builder.pointwise(Mode.RELU_FWD, node.y), "y")

    def function(x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, bias: Tensor) -> Tensors:
        mean, variance, scale, bias = _flat(mean, variance, scale, bias)
        return {"y": functional.batch_norm(x, mean, variance, scale, bias, eps=EPSILON).relu()}

    return Workload(f"bn_infer_relu {spell(x.dims)} {layout}", builder.build(), function)


def bn_train_relu(setup: Setup, dims: Dims, layout: str) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(*dims), order=ORDERS[layout])
    statistics = ("mean", "inv_variance", "next_running_mean", "next_running_variance")
    node = builder.add(
        model.Batchnorm,
        x=x,
        epsilon=builder.constant(EPSILON),
        momentum=builder.constant(MOMENTUM),
        **_per_channel(builder, x, "scale", "bias", "prev_running_mean", "prev_running_variance"),
        **{name: builder.virtual() for name in statistics},
    )
    builder.output(builder.pointwise(Mode.RELU_FWD, node.y), "y")
    for name in statistics:
        builder.output(getattr(node, name), name, DataType.FLOAT)

    def function(
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        prev_running_mean: Tensor,
        prev_running_variance: Tensor,
    ) -> Tensors:
        scale, bias, mean, variance = _flat(scale, bias, prev_running_mean, prev_running_variance)
        y, batch_mean, inv_variance = torch.ops.aten._native_batch_norm_legit(
            x, scale, bias, mean, variance, True, MOMENTUM, EPSILON
        )
        return {
            "y": y.relu(),
            "mean": batch_mean,
            "inv_variance": inv_variance,
            "next_running_mean": prev_running_mean,
            "next_running_variance": prev_running_variance,
        }

    return Workload(f"bn_train_relu {spell(x.dims)} {layout}", builder.build(), function)


def drelu_bn_bwd(setup: Setup, dims: Dims, layout: str) -> Workload:
    builder = setup.builder()
    dy, y, x = (
        builder.input(name, setup.batched(*dims), order=ORDERS[layout]) for name in ("dy", "y", "x")
    )
    node = builder.add(
        model.BatchnormBackward,
        dy=builder.pointwise(Mode.RELU_BWD, dy, y),
        x=x,
        **_per_channel(builder, x, "scale", "mean", "inv_variance"),
    )
    builder.output(node.dx, "dx")
    builder.output(node.dscale, "dscale", DataType.FLOAT)
    builder.output(node.dbias, "dbias", DataType.FLOAT)

    def function(
        dy: Tensor, y: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor
    ) -> Tensors:
        scale, mean, inv_variance = _flat(scale, mean, inv_variance)
        masked = torch.ops.aten.threshold_backward(dy, y, 0)
        dx, dscale, dbias = torch.ops.aten.native_batch_norm_backward(
            masked, x, scale, None, None, mean, inv_variance, True, EPSILON, [True, True, True]
        )
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    name = f"drelu_bn_bwd {spell(x.dims)} {layout}"
    return Workload(name, builder.build(), function, adjust=lambda inputs: inputs["y"].relu_())


def layernorm(setup: Setup, rows: int, width: int) -> Workload:
    builder = setup.builder()
    x = builder.input("x", setup.batched(rows, width))
    node = builder.add(
        model.Layernorm,
        x=x,
        scale=builder.input("scale", (1, width)),
        bias=builder.input("bias", (1, width)),
        epsilon=builder.constant(EPSILON),
        forward_phase=NormFwdPhase.INFERENCE,
    )
    builder.output(node.y, "y")

    def function(x: Tensor, scale: Tensor, bias: Tensor) -> Tensors:
        return {"y": functional.layer_norm(x, (width,), scale[0], bias[0], EPSILON)}

    return Workload(f"layernorm {spell(x.dims)}", builder.build(), function)


def layernorm_bwd(setup: Setup, rows: int, width: int) -> Workload:
    builder = setup.builder()
    dims = setup.batched(rows, width)
    node = builder.add(
        model.LayernormBackward,
        dy=builder.input("dy", dims),
        x=builder.input("x", dims),
        scale=builder.input("scale", (1, width)),
        mean=builder.input("mean", (dims[0], 1), DataType.FLOAT),
        inv_variance=builder.input("inv_variance", (dims[0], 1), DataType.FLOAT),
    )
    for name in ("dx", "dscale", "dbias"):
        builder.output(getattr(node, name), name)

    def function(
        dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor
    ) -> Tensors:
        # Of the bias, only the type and shape matter.
        dx, dscale, dbias = torch.ops.aten.native_layer_norm_backward(
            dy, x, [width], mean, inv_variance, scale[0], scale[0], [True, True, True]
        )
        return {"dx": dx, "dscale": dscale, "dbias": dbias}

    return Workload(f"layernorm_bwd {spell(dims)}", builder.build(), function)


def add_rmsnorm(setup: Setup, rows: int, width: int) -> Workload:
    builder = setup.builder()
    dims = setup.batched(rows, width)
    total = builder.pointwise(Mode.ADD, builder.input("x", dims), builder.input("residual", dims))
    node = builder.add(
        model.RMSNorm,
        x=total,
        scale=builder.input("scale", (1, width)),
        epsilon=builder.constant(EPSILON),
        forward_phase=NormFwdPhase.INFERENCE,
    )
    builder.output(total, "total")
    builder.output(node.y, "y")

    def function(x: Tensor, residual: Tensor, scale: Tensor) -> Tensors:
        total = x + residual
        return {"total": total, "y": functional.rms_norm(total, (width,), scale[0], EPSILON)}

    return Workload(f"add_rmsnorm {spell(dims)}", builder.build(), function)
