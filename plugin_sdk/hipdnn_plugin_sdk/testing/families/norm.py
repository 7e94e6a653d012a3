"""Layernorm and RMSNorm, forward and backward."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, NormFwdPhase, TensorSpec
from hipdnn_plugin_sdk.testing.families.batchnorm import saved_statistics
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
    sprinkled,
)


def _scale_dims(x: TensorSpec, count: int) -> Dims:
    return (1,) * (x.rank - count) + x.dims[-count:]


def _phase(training: bool) -> NormFwdPhase:
    return NormFwdPhase.TRAINING if training else NormFwdPhase.INFERENCE


def add_layernorm(
    sketch: Sketch,
    x: TensorSpec,
    count: int = 1,
    training: bool = False,
    short: bool = False,
    host: bool = False,
) -> TensorSpec:
    dims = x.dims[-count:] if short else _scale_dims(x, count)
    node = sketch.add(
        model.Layernorm,
        x=x,
        scale=sketch.tensor("scale", dims),
        bias=sketch.tensor("bias", dims),
        epsilon=sketch.host_scalar("epsilon") if host else sketch.constant(1e-3),
        normalized_dim_count=count,
        forward_phase=_phase(training),
        **sketch.virtuals(*saved_statistics(training)),
    )
    sketch.statistics(node, "mean", "inv_variance")
    return node.y


def add_rmsnorm(
    sketch: Sketch,
    x: TensorSpec,
    count: int = 1,
    training: bool = False,
    bias: bool = False,
    host: bool = False,
) -> TensorSpec:
    node = sketch.add(
        model.RMSNorm,
        x=x,
        scale=sketch.tensor("scale", _scale_dims(x, count)),
        bias=sketch.tensor("bias", _scale_dims(x, count)) if bias else None,
        epsilon=sketch.host_scalar("epsilon") if host else sketch.constant(1e-3),
        forward_phase=_phase(training),
        inv_rms=sketch.virtual() if training else None,
    )
    sketch.statistics(node, "inv_rms")
    return node.y


def add_layernorm_backward(
    sketch: Sketch,
    dy: TensorSpec,
    x: TensorSpec,
    count: int = 1,
    saved: bool = True,
    epsilon: bool = False,
) -> TensorSpec:
    rows = x.dims[:-count] + (1,) * count
    node = sketch.add(
        model.LayernormBackward,
        dy=dy,
        x=x,
        scale=sketch.tensor("scale", _scale_dims(x, count)),
        epsilon=sketch.constant(0.01) if epsilon else None,
        normalized_dim_count=count,
        **{name: sketch.parameter(name, rows) for name in saved_statistics(saved)},
    )
    sketch.statistics(node, "dscale", "dbias")
    return node.dx


def add_rmsnorm_backward(
    sketch: Sketch, dy: TensorSpec, x: TensorSpec, count: int = 1, bias: bool = False
) -> TensorSpec:
    node = sketch.add(
        model.RMSNormBackward,
        dy=dy,
        x=x,
        scale=sketch.tensor("scale", _scale_dims(x, count)),
        inv_rms=sketch.parameter("inv_rms", x.dims[:-count] + (1,) * count),
        dbias=sketch.virtual() if bias else None,
    )
    sketch.statistics(node, "dscale", "dbias")
    return node.dx


def layernorm(sketch: Sketch, dims: Dims, training: bool = True, **options: Any) -> None:
    sketch.result(add_layernorm(sketch, sketch.tensor("x", dims), training=training, **options))


def rmsnorm(sketch: Sketch, dims: Dims, training: bool = True, **options: Any) -> None:
    sketch.result(add_rmsnorm(sketch, sketch.tensor("x", dims), training=training, **options))


def layernorm_backward(sketch: Sketch, dims: Dims, **options: Any) -> None:
    dy, x = sketch.tensor("dy", dims), sketch.tensor("x", dims)
    sketch.result(add_layernorm_backward(sketch, dy, x, **options), "dx")


def rmsnorm_backward(sketch: Sketch, dims: Dims, **options: Any) -> None:
    dy, x = sketch.tensor("dy", dims), sketch.tensor("x", dims)
    sketch.result(add_rmsnorm_backward(sketch, dy, x, **options), "dx")


def far_from_zero(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims, values=300 + np.random.default_rng(0).standard_normal(dims))
    sketch.result(add_layernorm(sketch, x, training=True))


def one_nan(sketch: Sketch) -> None:
    x = sketch.tensor("x", (4, 9), values=sprinkled((4, 9), [np.nan], 0))
    sketch.result(add_layernorm(sketch, x))
    sketch.result(add_rmsnorm(sketch, x), "z")


def in_place(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims)
    sketch.share(sketch.result(add_layernorm(sketch, x)), x)


def in_place_backward(sketch: Sketch, dims: Dims) -> None:
    dy, x = sketch.tensor("dy", dims), sketch.tensor("x", dims)
    sketch.share(sketch.result(add_layernorm_backward(sketch, dy, x), "dx"), dy)


def in_place_backward_of_a_result(sketch: Sketch, dims: Dims) -> None:
    """The parameters' gradients need dy, and also an x that is computed beside dx."""
    x = sketch.result(add_layernorm(sketch, sketch.tensor("x", dims)))
    dy = sketch.tensor("dy", dims)
    sketch.share(sketch.result(add_rmsnorm_backward(sketch, dy, x), "dx"), dy)


def override(sketch: Sketch) -> None:
    x = sketch.tensor("x", (4, 9, 24))
    y = sketch.result(add_rmsnorm(sketch, add_layernorm(sketch, x)))
    for dims in ((1, 9, 24), (3, 2, 24)):
        sketch.resize({x: dims, y: dims})


def cases() -> Iterator[Case]:
    for draw in (layernorm, rmsnorm, layernorm_backward, rmsnorm_backward):
        for layout in (*LAYOUTS, "repeated"):
            yield case(draw, (2, 3, 37), layout=layout, size=quick_if(layout == "dense"))
        yield from (case(draw, (5, 64), io=io) for io in (*FLOATS[1:], DataType.DOUBLE))
        yield from (case(draw, dims) for dims in ((1, 1), (3, 1), (1, 1025), (131, 3)))
        yield case(draw, (2, 3, 4, 5), count=2)
        yield case(draw, (2, 3, 4, 5), count=3, layout="last", io=DataType.HALF, size=Size.QUICK)
        for dims, io in zip(((3, 70_001), (2053, 768), (67, 4097)), FLOATS, strict=True):
            yield case(draw, dims, io=io, size=Size.MEDIUM)
        yield case(draw, (70_001, 6), size=Size.MEDIUM)
    yield case(layernorm, (2, 3, 4, 5), count=2, short=True)
    yield case(layernorm, (3, 5), count=2)
    yield from (case(draw, (3, 17), training=False, host=True) for draw in (layernorm, rmsnorm))
    yield from (case(draw, (3, 17), bias=True) for draw in (rmsnorm, rmsnorm_backward))
    yield case(layernorm_backward, (3, 17), saved=False)
    yield case(layernorm_backward, (3, 17), saved=False, epsilon=True)
    yield from (case(one_nan), case(override))
    yield from (case(in_place_backward_of_a_result, dims) for dims in ((64, 24), (2, 9001)))
    for draw_rows in (far_from_zero, in_place, in_place_backward):
        yield from (case(draw_rows, (5, 33)), case(draw_rows, (40, 20_011), size=Size.MEDIUM))
