"""Matrix products."""

import torch

import hipdnn_frontend as hipdnn
from hipdnn_frontend.pytorch.builder import Builder, Number, Value, need, typed, wide_type
from hipdnn_frontend.pytorch.lowering.registry import lowers
from hipdnn_frontend.pytorch.lowering.views import pad


@lowers("mm bmm mm.dtype bmm.dtype _int_mm")
def matmul(builder: Builder, a: Value, b: Value, out_dtype: torch.dtype | None = None) -> Value:
    is_float = a.dtype.is_floating_point
    need(is_float or a.dtype == torch.int8, f"hipDNN multiplies no {a.dtype} matrices")
    builder.note_product("matmul", a)
    if a.rank == 3 and b.stored.shape[0] == 1:
        b = b.narrow(0, 0, 1)
    dtype = wide_type([a]) if is_float else torch.int32
    product = builder.graph.matmul(a.full, b.full, typed(hipdnn.MatmulAttributes(), dtype))
    return builder.result(product, (*a.shape[:-1], b.shape[-1]), dtype)


@lowers("addmm baddbmm")
def add_matmul(
    builder: Builder, bias: Value, a: Value, b: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    product = matmul(builder, a, b)
    if alpha != 1:
        product = product * alpha
    # With a beta of 0, PyTorch passes on no NaN from the bias.
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@lowers("_scaled_mm")
def scaled_matmul(
    builder: Builder,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None = None,
    scale_result: Value | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Value:
    whole = {(), (1,), (1, 1)}
    is_plain = scale_a.shape in {*whole, (a.shape[0], 1)} and scale_b.shape in {
        *whole,
        (1, b.shape[1]),
    }
    need(is_plain and scale_a.dtype == torch.float32, "its scales are by block")
    need(scale_result is None, "it scales its result")
    product = matmul(builder, a, b) * scale_a * scale_b
    return product if bias is None else product + bias


@lowers("_grouped_mm")
def grouped_matmul(
    builder: Builder,
    tokens: Value,
    weights: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: torch.dtype | None = None,
) -> Value:
    need((tokens.rank, weights.rank) == (2, 3) and bias is None, "it does not group rows by expert")
    assert offs is not None
    builder.note_product("matmul", tokens)
    experts = offs.shape[0]
    # PyTorch gives where each group ends, and hipDNN takes where it starts.
    starts = pad(offs, 0, 1, 0).narrow(0, 0, experts).reshape((experts, 1, 1))
    attributes = typed(hipdnn.MoeGroupedMatmulAttributes(), tokens.dtype)
    product = builder.graph.moe_grouped_matmul(
        tokens.reshape((1, *tokens.shape)).full, weights.full, starts.full, None, None, attributes
    )
    return builder.result(product, (1, tokens.shape[0], weights.shape[2]), wide_type([tokens]))
