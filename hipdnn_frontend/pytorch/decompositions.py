"""Operators that AOTAutograd rewrites into those we lower. The fused ones are kept whole."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

aten = torch.ops.aten

_PYTORCHS_OWN = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _log_softmax_backward_data _prelu_kernel
    _prelu_kernel_backward _softmax_backward_data _upsample_nearest_exact2d _weight_norm_interface
    addcdiv addcmul addmv addr alias_copy aminmax batch_norm_backward binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits celu channel_shuffle
    count_nonzero cudnn_batch_norm cudnn_batch_norm_backward dot elu_backward expand_copy eye
    fill frac glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh_backward huber_loss huber_loss_backward isneginf isposinf
    leaky_relu leaky_relu_backward lerp linalg_vector_norm log_sigmoid_backward
    log_sigmoid_forward logaddexp logit logsumexp miopen_batch_norm_backward mish mish_backward
    mse_loss mse_loss_backward mv nan_to_num native_dropout_backward native_group_norm
    native_group_norm_backward nll_loss2d_backward nll_loss2d_forward nll_loss_backward
    nll_loss_forward norm permute_copy pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d replication_pad1d replication_pad2d roll select_backward sigmoid_backward
    slice_backward smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward stack std
    std_mean t_copy tanh_backward threshold transpose_copy tril triu unsqueeze_copy
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d view_copy xlogy
"""

Decomposition = Callable[..., Any]


def _batchnorm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    mean: Tensor | None,
    inv_variance: Tensor | None,
    training: bool,
    *settings: Any,
) -> Any:
    operator = aten.native_batch_norm_backward.default
    saved = (mean, inv_variance, training, *settings)
    if not training:
        decomposition = get_decompositions([operator])[operator]
        return decomposition(gradient, x, weight, running_mean, running_variance, *saved)
    if running_mean is None and running_variance is None:
        return NotImplemented
    # Unread here. Were they passed, they would be saved, and so could not be updated in place.
    return operator(gradient, x, weight, None, None, *saved)


def _linspace(*arguments: Any, dtype: torch.dtype | None = None, **keywords: Any) -> Any:
    # For integers, PyTorch's decomposition does not truncate the ends as its kernels do.
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    return torch._refs.linspace(*arguments, dtype=dtype, **keywords)


def _miopen_batchnorm(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inv_variance = aten.native_batch_norm(*arguments)
    weight, is_training = arguments[1], arguments[5]
    return (y, mean, inv_variance) if is_training else (y, weight.new_zeros(0), weight.new_zeros(0))


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """The inference path of `nn.MultiheadAttention`. A nonzero mask entry hides a key."""
    if query is key is value:
        projected = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        operands = ((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
        projected = tuple(map(functional.linear, *operands))
    q, k, v = (torch.unflatten(each, -1, (heads, -1)).transpose(1, 2) for each in projected)
    bias = None
    if mask is not None:
        is_hidden = mask.bool()[:, None, None] if mask_type == 1 else mask.bool()
        bias = q.new_zeros(is_hidden.shape).masked_fill(is_hidden, -torch.inf)
    weights = None
    if need_weights:
        scores = q @ k.mT * (width // heads) ** -0.5
        weights = (scores if bias is None else scores + bias).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, bias)
    y = functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, y.new_empty(0) if weights is None else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    is_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The inference path of `nn.TransformerEncoderLayer`."""

    def attend(x: Tensor) -> Any:
        weights = (qkv_weight, qkv_bias, out_weight, out_bias)
        return _multi_head_attention(
            x, x, x, width, heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Tensor) -> Any:
        hidden = functional.linear(x, up_weight, up_bias)
        hidden = functional.gelu(hidden) if is_gelu else hidden.relu()
        return functional.linear(hidden, down_weight, down_bias)

    blocks = ((attend, first_scale, first_shift), (feed_forward, second_scale, second_shift))
    for block, scale, shift in blocks:
        if is_norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


@functools.cache
def decompositions() -> dict[Any, Decomposition]:
    known = [getattr(aten, name) for name in _PYTORCHS_OWN.split() if hasattr(aten, name)]
    return {
        **get_decompositions(known),
        aten.native_batch_norm_backward.default: _batchnorm_backward,
        aten.linspace.default: _linspace,
        aten.miopen_batch_norm.default: _miopen_batchnorm,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
