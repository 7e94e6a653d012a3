"""Batchnorm, layernorm and RMSNorm. Their statistics are float32 or wider."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import hipdnn_frontend as hipdnn
from hipdnn_backend.model import Dims, NormFwdPhase, axis_order
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers
from hipdnn_frontend.pytorch.value import Value, need, typed, wide_type

Results = Sequence[Value | Callable[[], Value] | None]


def _like(tensor: hipdnn.Tensor, x: Value) -> Value:
    return x.builder.result(tensor, x.shape, x.dtype, axis_order(x.full.get_stride()))


def _scalar(x: Value, number: float) -> hipdnn.Tensor:
    return x.builder.constant(number, wide_type([x])).tensor


def _channels(x: Value, vector: Value | None, default: float = 0) -> hipdnn.Tensor:
    vector = vector or x.builder.constant(default, wide_type([x]), x.shape[1:2])
    return x.builder.per_channel(vector, x.rank).full


def _channel_result(tensor: hipdnn.Tensor, x: Value, like: Value | None = None) -> Value:
    shape = (1, x.shape[1]) + (1,) * (x.rank - 2)
    return x.builder.result(tensor, shape, like.dtype if like else wide_type([x]))


@lowers("_native_batch_norm_legit_no_training")
def batchnorm_inference(
    builder: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> Results:
    y = builder.graph.batchnorm_inference_variance_ext(
        x.full,
        _channels(x, mean),
        _channels(x, variance),
        _channels(x, weight, 1),
        _channels(x, bias),
        _scalar(x, eps),
        typed(hipdnn.BatchnormInferenceAttributesVarianceExt(), x.dtype),
    )
    return _like(y, x), mean, lambda: (variance + eps).apply(Mode.RSQRT), mean, variance


@lowers("_native_batch_norm_legit_functional")
def batchnorm(
    builder: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    if not training and mean and variance:
        return batchnorm_inference(builder, x, weight, bias, mean, variance, momentum, eps)
    need(math.prod(x.shape) > x.shape[1], "it has one value a channel")
    attributes = typed(hipdnn.BatchnormAttributes(), x.dtype).set_epsilon(_scalar(x, eps))
    if mean and variance:
        running = (_channels(x, mean), _channels(x, variance), _scalar(x, momentum))
        attributes.set_previous_running_stats(*running)
    y, *statistics = builder.graph.batchnorm(
        x.full, _channels(x, weight, 1), _channels(x, bias), attributes
    )
    pairs = zip(statistics, (None, None, mean, variance), strict=True)
    return _like(y, x), *(tensor and _channel_result(tensor, x, like) for tensor, like in pairs)


@lowers("_native_batch_norm_legit.no_stats")
def batchnorm_untracked(
    builder: Builder, x: Value, weight: Value | None, bias: Value | None, *settings: Any
) -> Results:
    return batchnorm(builder, x, weight, bias, None, None, *settings)


@lowers("native_batch_norm_backward")
def batchnorm_backward(
    builder: Builder,
    gradient: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    mean: Value,
    inv_variance: Value,
    training: bool,
    *_: object,
) -> Results:
    need(training, "it should have been decomposed")
    attributes = typed(hipdnn.BatchnormBackwardAttributes(), x.dtype)
    attributes.set_saved_mean_and_inv_variance(_channels(x, mean), _channels(x, inv_variance))
    dx, *others = builder.graph.batchnorm_backward(
        gradient.full, x.full, _channels(x, weight, 1), attributes
    )
    return _like(dx, x), *(_channel_result(tensor, x, weight) for tensor in others)


def _rows(x: Value, normalized_shape: Sequence[int]) -> Value:
    """With one last axis to normalise, which leaves hipDNN nothing to infer from the scale."""
    outer = x.shape[: x.rank - len(normalized_shape)]
    return x.reshape((*(outer or (1,)), math.prod(normalized_shape)))


def _parameter(rows: Value, parameter: Value | None, default: float = 0) -> hipdnn.Tensor:
    shape = rows.shape[-1:]
    return (parameter or rows.builder.constant(default, rows.dtype, shape)).reshape(shape).full


def _phase(builder: Builder) -> NormFwdPhase:
    has_statistics = any(user.args[1] for user in builder.node.users)
    return NormFwdPhase.TRAINING if has_statistics else NormFwdPhase.INFERENCE


def _results(rows: Value, shape: Dims, tensors: Sequence[Any]) -> Results:
    """A tensor like the rows, and then optional wide ones of `shape`."""
    first, *others = tensors
    result, wide = rows.builder.result, wide_type([rows])
    described = (result(tensor, shape, wide) if tensor else None for tensor in others)
    return result(first, rows.shape, rows.dtype), *described


def _with_statistics(rows: Value, tensors: Sequence[Any]) -> Results:
    return _results(rows, (*rows.shape[:-1], 1), tensors)


def _statistic(rows: Value, statistic: Value) -> hipdnn.Tensor:
    return statistic.reshape((*rows.shape[:-1], 1)).full


@lowers("native_layer_norm")
def layernorm(
    builder: Builder,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Results:
    rows = _rows(x, normalized_shape)
    attributes = typed(hipdnn.LayernormAttributes(), x.dtype).set_epsilon(_scalar(x, eps))
    attributes.set_forward_phase(_phase(builder))
    operands = (rows.full, _parameter(rows, weight, 1), _parameter(rows, bias))
    return _with_statistics(rows, builder.graph.layernorm(*operands, attributes))


@lowers("native_layer_norm_backward")
def layernorm_backward(
    builder: Builder,
    gradient: Value,
    x: Value,
    normalized_shape: Sequence[int],
    mean: Value,
    inv_variance: Value,
    weight: Value | None,
    *_: object,
) -> Results:
    rows = _rows(x, normalized_shape)
    attributes = typed(hipdnn.LayernormBackwardAttributes(), x.dtype)
    attributes.set_mean(_statistic(rows, mean)).set_inv_variance(_statistic(rows, inv_variance))
    operands = (gradient.reshape(rows.shape).full, rows.full, _parameter(rows, weight, 1))
    return _results(rows, rows.shape[-1:], builder.graph.layernorm_backward(*operands, attributes))


@lowers("_fused_rms_norm")
def rmsnorm(
    builder: Builder,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None,
    eps: float | None,
) -> Results:
    rows = _rows(x, normalized_shape)
    eps = torch.finfo(wide_type([x])).eps if eps is None else eps
    attributes = typed(hipdnn.RMSNormAttributes(), x.dtype).set_epsilon(_scalar(x, eps))
    attributes.set_forward_phase(_phase(builder))
    scale = _parameter(rows, weight, 1)
    return _with_statistics(rows, builder.graph.rmsnorm(rows.full, scale, attributes))


@lowers("_fused_rms_norm_backward")
def rmsnorm_backward(
    builder: Builder,
    gradient: Value,
    x: Value,
    normalized_shape: Sequence[int],
    inv_rms: Value,
    weight: Value | None,
    output_mask: Sequence[bool],
) -> Results:
    rows = _rows(x, normalized_shape)
    gradients = builder.graph.rmsnorm_backward(
        gradient.reshape(rows.shape).full,
        rows.full,
        _parameter(rows, weight, 1),
        _statistic(rows, inv_rms),
        typed(hipdnn.RMSNormBackwardAttributes(), x.dtype),
    )
    return _results(rows, rows.shape[-1:], gradients)
