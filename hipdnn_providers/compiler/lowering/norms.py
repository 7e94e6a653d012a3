"""Batchnorm, layernorm and RMSNorm: one normalisation over different axes."""

from collections.abc import Sequence

from hipdnn_backend.model import (
    DEFAULT_EPSILON,
    Batchnorm,
    BatchnormBackward,
    BatchnormInference,
    BatchnormInferenceVariance,
    Layernorm,
    LayernormBackward,
    RMSNorm,
    RMSNormBackward,
    TensorSpec,
)
from hipdnn_providers.compiler.ir import Operand, Value, apply
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.tensors import average, count, reduce, reshape


def _batch_axes(x: Value) -> list[int]:
    return [axis for axis in range(x.rank) if axis != 1]


def _statistics(x: Value, axes: Sequence[int], epsilon: Operand) -> tuple[Value, Value]:
    """The mean and the inverse standard deviation."""
    return reduce("mean", x, axes), apply("rsqrt", reduce("variance", x, axes) + epsilon)


def _saved_statistics(
    node: BatchnormBackward | LayernormBackward,
    lowering: Lowering,
    axes: Sequence[int],
    epsilon: TensorSpec | None = None,
) -> tuple[Value, Value]:
    x = lowering.read(node.x)
    if node.mean is None or node.inv_variance is None:
        return _statistics(x, axes, lowering.scalar(epsilon) if epsilon else DEFAULT_EPSILON)
    return lowering.read(node.mean, x.rank), lowering.read(node.inv_variance, x.rank)


def _normalise_channels(
    node: Batchnorm | BatchnormInference | BatchnormInferenceVariance,
    lowering: Lowering,
    mean: Value,
    inv_deviation: Value,
) -> None:
    scale, bias = (lowering.read(tensor, node.x.rank) for tensor in (node.scale, node.bias))
    lowering.write(node.y, (lowering.read(node.x) - mean) * (inv_deviation * scale) + bias)


@lowers(BatchnormInference)
def batchnorm_inference(node: BatchnormInference, lowering: Lowering) -> None:
    mean, inv_deviation = (lowering.read(t, node.x.rank) for t in (node.mean, node.inv_variance))
    _normalise_channels(node, lowering, mean, inv_deviation)


@lowers(BatchnormInferenceVariance)
def batchnorm_inference_variance(node: BatchnormInferenceVariance, lowering: Lowering) -> None:
    mean, variance = (lowering.read(t, node.x.rank) for t in (node.mean, node.variance))
    inv_deviation = apply("rsqrt", variance + lowering.scalar(node.epsilon))
    _normalise_channels(node, lowering, mean, inv_deviation)


@lowers(Batchnorm)
def batchnorm(node: Batchnorm, lowering: Lowering) -> None:
    x = lowering.read(node.x)
    axes = _batch_axes(x)
    mean, inv_deviation = _statistics(x, axes, lowering.scalar(node.epsilon))
    _normalise_channels(node, lowering, mean, inv_deviation)
    lowering.write(node.mean, mean)
    lowering.write(node.inv_variance, inv_deviation)
    if node.momentum and node.prev_running_mean and node.prev_running_variance:
        momentum, samples = lowering.scalar(node.momentum), count(x, axes)
        unbiased = reduce("variance", x, axes) * (samples / apply("max", samples - 1, 1))
        for previous, batch, following in (
            (node.prev_running_mean, mean, node.next_running_mean),
            (node.prev_running_variance, unbiased, node.next_running_variance),
        ):
            kept = (1 - momentum) * lowering.read(previous, x.rank)
            lowering.write(following, kept + momentum * batch)


@lowers(BatchnormBackward)
def batchnorm_backward(node: BatchnormBackward, lowering: Lowering) -> None:
    x, dy = lowering.read(node.x), lowering.read(node.dy)
    axes = _batch_axes(x)
    mean, inv_deviation = _saved_statistics(node, lowering, axes)
    centred, share = x - mean, 1 / count(x, axes)
    dbias = reduce("add", dy, axes)
    dscale = reduce("add", dy * centred, axes) * inv_deviation
    projected = dy - dbias * share - centred * (dscale * inv_deviation * share)
    lowering.write(node.dx, projected * (lowering.read(node.scale, x.rank) * inv_deviation))
    lowering.write(node.dscale, dscale)
    lowering.write(node.dbias, dbias)


@lowers(Layernorm)
def layernorm(node: Layernorm, lowering: Lowering) -> None:
    x = lowering.read(node.x)
    mean, inv_deviation = _statistics(x, node.axes, lowering.scalar(node.epsilon))
    normalised = (x - mean) * inv_deviation
    lowering.write(node.y, normalised * lowering.read(node.scale) + lowering.read(node.bias))
    lowering.write(node.mean, mean)
    lowering.write(node.inv_variance, inv_deviation)


@lowers(RMSNorm)
def rmsnorm(node: RMSNorm, lowering: Lowering) -> None:
    x = lowering.read(node.x)
    inv_rms = apply("rsqrt", average(x * x, node.axes) + lowering.scalar(node.epsilon))
    y = x * inv_rms * lowering.read(node.scale)
    lowering.write(node.y, y + lowering.read(node.bias) if node.bias else y)
    lowering.write(node.inv_rms, inv_rms)


@lowers(LayernormBackward, RMSNormBackward)
def row_norm_backward(node: LayernormBackward | RMSNormBackward, lowering: Lowering) -> None:
    x, dy, scale = (lowering.read(tensor) for tensor in (node.x, node.dy, node.scale))
    scaled = dy * scale
    if isinstance(node, LayernormBackward):
        mean, inv_deviation = _saved_statistics(node, lowering, node.axes, node.epsilon)
        normalised = (x - mean) * inv_deviation
        centred = scaled - average(scaled, node.axes)
    else:
        inv_deviation = lowering.read(node.inv_rms, x.rank)
        normalised, centred = x * inv_deviation, scaled
    along = average(scaled * normalised, node.axes)
    lowering.write(node.dx, (centred - normalised * along) * inv_deviation)
    for gradient, terms in ((node.dscale, dy * normalised), (node.dbias, dy)):
        total = reduce("add", terms, range(node.axes[0]))
        lowering.write(gradient, reshape(total, total.shape[x.rank - scale.rank :]))
