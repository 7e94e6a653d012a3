"""Matrix products. Weights are stored [out, in], as PyTorch's layers keep them."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads.base import Setup, Tensors, Workload, shrink
from hipdnn_backend import model
from hipdnn_backend.model import DataType, GraphBuilder, TensorSpec
from hipdnn_backend.model import PointwiseMode as Mode

_OUT_IN = (1, 0)


def _linear(builder: GraphBuilder, x: TensorSpec, name: str, columns: int) -> TensorSpec:
    weight = builder.input(name, (x.dims[1], columns), x.data_type, order=_OUT_IN)
    return builder.add(model.Matmul, a=x, b=weight).c


def matmul(setup: Setup, m: int, n: int, k: int, batch: int = 1) -> Workload:
    """Both operands are row-major."""
    outer = (batch,) if batch > 1 else ()
    builder = setup.builder()
    a, b = builder.input("a", (*outer, m, k)), builder.input("b", (*outer, k, n))
    builder.output(builder.add(model.Matmul, a=a, b=b).c, "c")
    name = f"matmul {f'b{batch} ' if outer else ''}{m}x{n}x{k}"
    return Workload(name, builder.build(), lambda a, b: {"c": a @ b}, 2 * batch * m * n * k)


def linear(setup: Setup, m: int, n: int, k: int) -> Workload:
    builder = setup.builder()
    builder.output(_linear(builder, builder.input("x", (m, k)), "w", n), "y")
    name = f"linear m{m} n{n} k{k}"
    return Workload(name, builder.build(), lambda x, w: {"y": x @ w}, 2 * m * n * k)


def matmul_bias_gelu(setup: Setup, m: int, n: int, k: int) -> Workload:
    builder = setup.builder()
    product = _linear(builder, builder.input("x", (m, k)), "w", n)
    biased = builder.pointwise(Mode.ADD, product, builder.input("bias", (1, n)))
    builder.output(builder.pointwise(Mode.GELU_FWD, biased), "y")

    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensors:
        return {"y": functional.gelu(functional.linear(x, w.t(), bias[0]))}

    name = f"matmul_bias_gelu m{m} n{n} k{k}"
    return Workload(name, builder.build(), function, 2 * m * n * k, shrink("w", fan_in=k))


def swiglu(setup: Setup, m: int, n: int, k: int) -> Workload:
    builder = setup.builder()
    x = builder.input("x", (m, k))
    gate = builder.pointwise(Mode.SWISH_FWD, _linear(builder, x, "gate", n))
    builder.output(builder.pointwise(Mode.MUL, gate, _linear(builder, x, "up", n)), "y")

    def function(x: Tensor, gate: Tensor, up: Tensor) -> Tensors:
        return {"y": functional.silu(x @ gate) * (x @ up)}

    adjust = shrink("gate", "up", fan_in=k)
    return Workload(f"swiglu m{m} n{n} k{k}", builder.build(), function, 4 * m * n * k, adjust)


def matmul_fp8(setup: Setup, m: int, n: int, k: int) -> Workload:
    builder = setup.builder()
    y = _linear(builder, builder.input("x", (m, k), DataType.FP8_E4M3), "w", n)
    for name in ("x_scale", "w_scale"):
        y = builder.pointwise(Mode.MUL, y, builder.input(name, (1, 1), DataType.FLOAT))
    builder.output(y, "y")
    dtype = setup.pick(torch.bfloat16, torch.float32)

    def function(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensors:
        return {"y": torch._scaled_mm(x, w, x_scale[0, 0], w_scale[0, 0], out_dtype=dtype)}

    def truth(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensors:
        return {"y": x @ w * x_scale * w_scale}

    # FP8 matrix units do twice the operations a second that the floor is measured with.
    return Workload(f"matmul_fp8 m{m} n{n} k{k}", builder.build(), function, m * n * k, truth=truth)


def moe(setup: Setup, experts: int, tokens: int, n: int, k: int) -> Workload:
    """The busiest expert gets about three times the tokens of the idlest."""
    builder = setup.builder()
    node = builder.add(
        model.MoeGroupedMatmul,
        token=builder.input("x", (1, tokens, k)),
        weight=builder.input("w", (experts, k, n), order=(0, 2, 1)),
        first_token_offset=builder.input("starts", (experts, 1, 1), DataType.INT32),
    )
    builder.output(node.output, "y")
    shares = [0, *itertools.accumulate(2 + 3 * expert % 5 for expert in range(experts))]
    bounds = [tokens * share // shares[-1] for share in shares]

    def adjust(inputs: Tensors) -> None:
        inputs["ends"] = inputs["starts"].new_tensor(bounds[1:])
        inputs["starts"][:, 0, 0] = inputs["starts"].new_tensor(bounds[:-1])

    def function(x: Tensor, w: Tensor, starts: Tensor, ends: Tensor) -> Tensors:
        return {"y": torch._grouped_mm(x[0], w, ends)}

    def truth(x: Tensor, w: Tensor, starts: Tensor, ends: Tensor) -> Tensors:
        groups = zip(itertools.pairwise(bounds), w, strict=True)
        return {"y": torch.cat([x[0, start:end] @ weight for (start, end), weight in groups])}

    name = f"moe e{experts} t{tokens} n{n} k{k}"
    return Workload(name, builder.build(), function, 2 * tokens * n * k, adjust, truth)
