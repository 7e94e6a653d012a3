"""Attention, forward and backward, on [batch, heads, sequence, features] tensors."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.workloads.base import Setup, Tensors, Workload
from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims


def _operations(dims: Dims, keys: int, is_causal: bool) -> float:
    batch, heads, queries, features = dims
    return (2 if is_causal else 4) * batch * heads * queries * keys * features


def _spell(kind: str, dims: Dims, is_causal: bool) -> str:
    return "{}{} b{} h{} s{} d{}".format(kind, "_causal" if is_causal else "", *dims)


def _forward(setup: Setup, name: str, dims: Dims, key_dims: Dims, is_causal: bool) -> Workload:
    builder = setup.builder()
    node = builder.add(
        model.Sdpa,
        q=builder.input("q", dims),
        k=builder.input("k", key_dims),
        v=builder.input("v", key_dims),
        causal_mask=is_causal,
    )
    builder.output(node.o, "o")
    is_grouped = key_dims[1] != dims[1]

    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensors:
        o = scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=is_grouped)
        return {"o": o}

    return Workload(name, builder.build(), function, _operations(dims, key_dims[2], is_causal))


def sdpa(setup: Setup, dims: Dims, *, is_causal: bool = False) -> Workload:
    return _forward(setup, _spell("sdpa", dims, is_causal), dims, dims, is_causal)


def sdpa_decode(setup: Setup, heads: int, key_dims: Dims) -> Workload:
    batch, key_heads, keys, features = key_dims
    name = f"sdpa_decode b{batch} h{heads} hkv{key_heads} skv{keys} d{features}"
    return _forward(setup, name, (batch, heads, 1, features), key_dims, False)


def sdpa_bwd(setup: Setup, dims: Dims, *, is_causal: bool = False) -> Workload:
    builder = setup.builder()
    node = builder.add(
        model.SdpaBackward,
        **{name: builder.input(name, dims) for name in ("q", "k", "v", "o", "do")},
        stats=builder.input("stats", (*dims[:3], 1), DataType.FLOAT),
        causal_mask=is_causal,
    )
    for name in ("dq", "dk", "dv"):
        builder.output(getattr(node, name), name)
    length = dims[2]

    def adjust(inputs: Tensors) -> None:
        q, k, v, o, stats = (inputs[name] for name in ("q", "k", "v", "o", "stats"))
        hidden = q.new_ones((length, length), dtype=torch.bool).triu(1 if is_causal else length)
        for entry in range(dims[0]):
            scores = q[entry].float() @ k[entry].float().mT * dims[3] ** -0.5
            stats[entry] = scores.masked_fill_(hidden, -torch.inf).logsumexp(2, keepdim=True)
            o[entry] = scores.sub_(stats[entry]).exp_() @ v[entry].float()
        inputs["random_state"] = q.new_zeros(2, dtype=torch.int64)

    def function(
        q: Tensor, k: Tensor, v: Tensor, o: Tensor, do: Tensor, stats: Tensor, random_state: Tensor
    ) -> Tensors:
        operands = (do, q, k, v, o, stats[..., 0])
        if q.is_cuda:
            dq, dk, dv = torch.ops.aten._scaled_dot_product_flash_attention_backward(
                *operands, None, None, length, length, 0.0, is_causal, random_state, random_state
            )
        else:
            dq, dk, dv = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                *operands, 0.0, is_causal
            )
        return {"dq": dq, "dk": dk, "dv": dv}

    def truth(q: Tensor, k: Tensor, v: Tensor, do: Tensor, **unused: Tensor) -> Tensors:
        with torch.enable_grad():
            q, k, v = (tensor.detach().requires_grad_() for tensor in (q, k, v))
            o = scaled_dot_product_attention(q, k, v, is_causal=is_causal)
            dq, dk, dv = torch.autograd.grad(o, (q, k, v), do)
        return {"dq": dq, "dk": dk, "dv": dv}

    operations = 2.5 * _operations(dims, length, is_causal)
    name = _spell("sdpa_bwd", dims, is_causal)
    return Workload(name, builder.build(), function, operations, adjust, truth)
