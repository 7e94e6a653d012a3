"""Matrix products."""

import math
from collections.abc import Callable

import torch

import hipdnn_frontend as hipdnn
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.pointwise import result_type
from hipdnn_frontend.pytorch.lowering.registry import lowers
from hipdnn_frontend.pytorch.lowering.views import pad
from hipdnn_frontend.pytorch.value import Number, Value, need, typed, wide_type


def _product(a: Value, b: Value) -> Value:
    builder, is_float = a.builder, a.dtype.is_floating_point
    need(is_float or a.dtype == torch.int8, f"hipDNN multiplies no {a.dtype} matrices")
    builder.note_product("matmul", a)
    if a.rank == 3 and b.stored.shape[0] == 1:
        b = b.narrow(0, 0, 1)
    dtype = wide_type([a]) if is_float else torch.int32
    product = builder.graph.matmul(a.full, b.full, typed(hipdnn.MatmulAttributes(), dtype))
    return builder.result(product, (*a.shape[:-1], b.shape[-1]), dtype)


def _row_by_row(a: Value, compute: Callable[[Value], Value]) -> Value:
    """Applies a function of single rows, taking them in the order in which they lie in memory.

    A linear layer flattens its input's leading axes. Where those are transposed, as in
    `nn.MultiheadAttention`, transposing the result instead saves copying the input.
    """
    origin = a.unreshaped
    counts = range(2, origin.rank) if a.rank == 2 else ()
    count = next((each for each in counts if math.prod(origin.shape[:each]) == a.shape[0]), 0)
    order = [axis for axis in origin.order if axis < count]
    if order == sorted(order):
        return compute(a)
    rows = origin.permute([*order, *range(count, origin.rank)])
    result = a.builder.rounded(compute(rows.reshape(a.shape)), result_type(a.builder))
    unflattened = result.reshape((*rows.shape[:count], result.shape[1]))
    return unflattened.permute([*map(order.index, range(count)), count])


@lowers("mm bmm mm.dtype bmm.dtype _int_mm")
def matmul(builder: Builder, a: Value, b: Value, out_dtype: torch.dtype | None = None) -> Value:
    return _row_by_row(a, lambda rows: _product(rows, b))


@lowers("addmm baddbmm")
def add_matmul(
    builder: Builder, bias: Value, a: Value, b: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    if not a.dtype.is_floating_point:
        beta, alpha = int(beta), int(alpha)

    def compute(rows: Value) -> Value:
        product = _product(rows, b)
        if alpha != 1:
            product = product * alpha
        # With a beta of 0, PyTorch passes on no NaN from the bias.
        return product if beta == 0 else product + (bias if beta == 1 else bias * beta)

    return _row_by_row(a, compute) if bias.rank < 2 else compute(a)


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
    by_row, by_column = (a.shape[0], 1), (1, b.shape[1])
    is_plain = scale_a.shape in {*whole, by_row} and scale_b.shape in {*whole, by_column}
    need(is_plain and scale_a.dtype == torch.float32, "its scales are by block")
    need(scale_result is None, "it scales its result")
    product = _product(a, b) * scale_a * scale_b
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
