"""Batchnorm, layernorm and RMSNorm, which differ in their axes and in little else."""

from hipdnn_backend.model import (
    DEFAULT_EPSILON,
    Batchnorm,
    BatchnormBackward,
    BatchnormInference,
    BatchnormInferenceVariance,
    Dims,
    Layernorm,
    LayernormBackward,
    RMSNorm,
    RMSNormBackward,
    TensorSpec,
)
from hipdnn_providers.reference.blocks import by_blocks
from hipdnn_providers.reference.bounded import Bounded
from hipdnn_providers.reference.operands import Operands, Results, evaluates


def _aligned(
    read: Operands, x: TensorSpec, *tensors: TensorSpec | None, trailing: bool = True
) -> list[Bounded | None]:
    """Statistics may lack trailing 1s, and the scales of layernorm leading ones."""
    return [
        read(tensor).pad_rank(x.rank, trailing=trailing) if tensor else None for tensor in tensors
    ]


def _batch_axes(x: TensorSpec) -> Dims:
    return (0, *range(2, x.rank))


def _moments(x: Bounded, axes: Dims) -> tuple[Bounded, Bounded]:
    mean = x.mean(axes)
    centred = x - mean
    squares = centred * centred
    # A kernel may take the variance of data shifted by one of its own values, not by the mean.
    return mean, squares.mean(axes).loosened(
        lambda: 16 * x.precision.unit * squares.value.max(axes, keepdims=True)
    )


def _normalise(x: Bounded, mean: Bounded, inverse: Bounded) -> Bounded:
    # A kernel may fold the mean into the bias, which rounds at the mean's magnitude.
    return (x - mean.rounded(4)) * inverse


@evaluates(BatchnormInference, BatchnormInferenceVariance)
def batchnorm_inference(
    node: BatchnormInference | BatchnormInferenceVariance, read: Operands
) -> Results:
    if isinstance(node, BatchnormInference):
        inverse = read(node.inv_variance)
    else:
        inverse = (read(node.variance) + read.scalar(node.epsilon)) ** -0.5

    def block(
        x: Bounded, mean: Bounded, scale: Bounded, bias: Bounded, inverse: Bounded
    ) -> tuple[Bounded]:
        return (_normalise(x, mean, inverse) * scale + bias.rounded(),)

    operands = _aligned(read, node.x, node.x, node.mean, node.scale, node.bias)
    operands.append(inverse.pad_rank(node.x.rank, trailing=True))
    return {"y": by_blocks(block, operands, range(node.x.rank))[0]}


def _standardise(
    operands: list[Bounded | None], epsilon: Bounded, axes: Dims, kept: Dims
) -> dict[str, Bounded]:
    def block(x: Bounded, scale: Bounded, bias: Bounded) -> tuple[Bounded, ...]:
        mean, variance = _moments(x, axes)
        inverse = (variance + epsilon) ** -0.5
        return _normalise(x, mean, inverse) * scale + bias.rounded(), mean, variance, inverse

    names = ("y", "mean", "variance", "inv_variance")
    return dict(zip(names, by_blocks(block, operands, kept), strict=True))


@evaluates(Batchnorm)
def batchnorm(node: Batchnorm, read: Operands) -> Results:
    operands = _aligned(read, node.x, node.x, node.scale, node.bias)
    results = _standardise(operands, read.scalar(node.epsilon), _batch_axes(node.x), (1,))
    if node.momentum is not None:
        momentum, count = read.scalar(node.momentum), node.x.volume // node.x.dims[1]
        current = {"mean": results["mean"], "variance": results["variance"] * (count / (count - 1))}
        for name, value in current.items():
            previous = read(getattr(node, f"prev_running_{name}")).reshape(value.shape).rounded()
            results[f"next_running_{name}"] = previous + (value - previous) * momentum
    return results


@evaluates(Layernorm)
def layernorm(node: Layernorm, read: Operands) -> Results:
    operands = _aligned(read, node.x, node.x, node.scale, node.bias, trailing=False)
    leading = tuple(range(node.axes[0]))
    return _standardise(operands, read.scalar(node.epsilon), node.axes, leading)


@evaluates(RMSNorm)
def rmsnorm(node: RMSNorm, read: Operands) -> Results:
    epsilon, axes = read.scalar(node.epsilon), node.axes

    def block(x: Bounded, scale: Bounded, bias: Bounded | None) -> tuple[Bounded, Bounded]:
        inverse = ((x * x).mean(axes) + epsilon) ** -0.5
        y = x * inverse * scale
        return y if bias is None else y + bias, inverse

    operands = _aligned(read, node.x, node.x, node.scale, node.bias, trailing=False)
    y, inverse = by_blocks(block, operands, range(axes[0]))
    return {"y": y, "inv_rms": inverse}


def _gradients(
    operands: list[Bounded | None], epsilon: Bounded | float, axes: Dims, *, centred: bool = True
) -> tuple[Bounded, Bounded]:
    """dx, and the terms that sum to dscale."""

    def block(
        dy: Bounded, x: Bounded, scale: Bounded, mean: Bounded | None, inverse: Bounded | None
    ) -> tuple[Bounded, Bounded]:
        if inverse is None:
            mean, variance = _moments(x, axes)
            inverse = (variance + epsilon) ** -0.5
        normalised = x * inverse if mean is None else _normalise(x, mean, inverse)
        scaled = dy * scale
        inner = scaled.rounded(2) - normalised * (scaled * normalised).mean(axes)
        if centred:
            inner = inner - scaled.mean(axes)
        return inner * inverse, dy * normalised

    rank = max(len(operand.shape) for operand in operands if operand)
    dx, terms = by_blocks(block, operands, [axis for axis in range(rank) if axis not in axes])
    return dx, terms


@evaluates(BatchnormBackward)
def batchnorm_backward(node: BatchnormBackward, read: Operands) -> Results:
    axes = _batch_axes(node.x)
    operands = _aligned(read, node.x, node.dy, node.x, node.scale, node.mean, node.inv_variance)
    dx, terms = _gradients(operands, DEFAULT_EPSILON, axes)
    return {"dx": dx, "dscale": terms.sum(axes), "dbias": read(node.dy).sum(axes)}


@evaluates(LayernormBackward, RMSNormBackward)
def trailing_norm_backward(node: LayernormBackward | RMSNormBackward, read: Operands) -> Results:
    operands = _aligned(read, node.x, node.dy, node.x, node.scale, trailing=False)
    if isinstance(node, RMSNormBackward):
        operands += _aligned(read, node.x, None, node.inv_rms)
        dx, terms = _gradients(operands, 0.0, node.axes, centred=False)
    else:
        operands += _aligned(read, node.x, node.mean, node.inv_variance)
        epsilon = read.scalar(node.epsilon) if node.epsilon else DEFAULT_EPSILON
        dx, terms = _gradients(operands, epsilon, node.axes)
    leading = tuple(range(node.axes[0]))
    return {"dx": dx, "dscale": terms.sum(leading), "dbias": read(node.dy).sum(leading)}
