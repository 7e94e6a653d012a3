"""Batchnorm in its four forms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, TensorSpec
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


def saved_statistics(are_saved: bool) -> list[str]:
    return ["mean", "inv_variance"] if are_saved else []


def channel_dims(x: TensorSpec) -> Dims:
    return (1, x.dims[1]) + (1,) * (x.rank - 2)


def per_channel(sketch: Sketch, x: TensorSpec, *names: str) -> dict[str, TensorSpec]:
    return {name: sketch.parameter(name, channel_dims(x)) for name in names}


def add_inference(sketch: Sketch, x: TensorSpec) -> TensorSpec:
    operands = per_channel(sketch, x, "mean", "inv_variance", "scale", "bias")
    return sketch.add(model.BatchnormInference, x=x, **operands).y


def add_inference_variance(sketch: Sketch, x: TensorSpec, host: bool = False) -> TensorSpec:
    operands = per_channel(sketch, x, "mean", "variance", "scale", "bias")
    epsilon = sketch.host_scalar("epsilon") if host else sketch.constant(1e-3)
    return sketch.add(model.BatchnormInferenceVariance, x=x, epsilon=epsilon, **operands).y


def add_training(
    sketch: Sketch, x: TensorSpec, saved: bool = False, running: bool = False, host: bool = False
) -> model.Batchnorm:
    fields = per_channel(sketch, x, "scale", "bias")
    fields["epsilon"] = sketch.host_scalar("epsilon") if host else sketch.constant(1e-3)
    written = saved_statistics(saved)
    if running:
        fields |= per_channel(sketch, x, "prev_running_mean", "prev_running_variance")
        fields["momentum"] = sketch.host_scalar("momentum") if host else sketch.constant(0.1)
        written += ["next_running_mean", "next_running_variance"]
    node = sketch.add(model.Batchnorm, x=x, **fields, **sketch.virtuals(*written))
    sketch.statistics(node, *written)
    return node


def add_backward(sketch: Sketch, dy: TensorSpec, x: TensorSpec, saved: bool = True) -> TensorSpec:
    operands = per_channel(sketch, x, "scale", *saved_statistics(saved))
    node = sketch.add(model.BatchnormBackward, dy=dy, x=x, **operands)
    sketch.statistics(node, "dscale", "dbias")
    return node.dx


def inference(sketch: Sketch, dims: Dims) -> None:
    sketch.result(add_inference(sketch, sketch.tensor("x", dims)))


def inference_variance(sketch: Sketch, dims: Dims, host: bool = False) -> None:
    sketch.result(add_inference_variance(sketch, sketch.tensor("x", dims), host))


def training(sketch: Sketch, dims: Dims, **options: bool) -> None:
    sketch.result(add_training(sketch, sketch.tensor("x", dims), **options).y)


def backward(sketch: Sketch, dims: Dims, saved: bool = True) -> None:
    dx = add_backward(sketch, sketch.tensor("dy", dims), sketch.tensor("x", dims), saved)
    sketch.result(dx, "dx")


def far_from_zero(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims, values=300 + np.random.default_rng(0).standard_normal(dims))
    sketch.result(add_training(sketch, x, saved=True).y)


def one_nan(sketch: Sketch) -> None:
    x = sketch.tensor("x", (3, 4, 5), values=sprinkled((3, 4, 5), [np.nan], 0))
    sketch.result(add_training(sketch, x, saved=True).y)


def short_statistics(sketch: Sketch) -> None:
    """Parameters and statistics without their trailing 1s."""
    x = sketch.tensor("x", (3, 4, 2, 5))
    fields = {name: sketch.parameter(name, (1, 4)) for name in ("scale", "bias")}
    fields |= {name: sketch.virtual(dims=(1, 4)) for name in ("mean", "inv_variance")}
    node = sketch.add(model.Batchnorm, x=x, epsilon=sketch.constant(1e-5), **fields)
    sketch.statistics(node, "mean", "inv_variance")
    sketch.result(node.y)


def in_place(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims)
    node = add_training(sketch, x, running=True)
    sketch.share(sketch.result(node.y), x)
    for name in ("running_mean", "running_variance"):
        sketch.share(getattr(node, f"next_{name}"), getattr(node, f"prev_{name}"))


def in_place_and_read(sketch: Sketch, dims: Dims) -> None:
    """Every point reads a running mean that is replaced meanwhile."""
    x = sketch.tensor("x", dims)
    node = add_training(sketch, x, running=True)
    assert node.next_running_mean and node.prev_running_mean
    sketch.share(node.next_running_mean, node.prev_running_mean)
    sketch.result(sketch.apply("SUB", node.y, node.next_running_mean))


def override(sketch: Sketch) -> None:
    x = sketch.tensor("x", (6, 4, 5, 9))
    y = sketch.result(add_training(sketch, x, saved=True, running=True).y)
    for dims in ((1, 4, 5, 9), (5, 4, 3, 2)):
        sketch.resize({x: dims, y: dims})


def cases() -> Iterator[Case]:
    everything: dict[str, Any] = {"saved": True, "running": True}
    for draw, options in (
        (inference, {}),
        (inference_variance, {}),
        (training, everything),
        (backward, {}),
    ):
        for layout in (*LAYOUTS, "repeated"):
            yield case(
                draw, (3, 5, 4, 7), layout=layout, size=quick_if(layout in LAYOUTS[:2]), **options
            )
        for io in (*FLOATS[1:], DataType.DOUBLE):
            yield from (
                case(draw, (2, 16, 3, 8), io=io, layout=layout, **options) for layout in LAYOUTS[:2]
            )
        for dims in ((7, 3), (1, 1, 2), (2, 3, 2, 3, 5), (2, 131, 1, 1)):
            yield case(draw, dims, **options)
        for dims in ((32, 3, 67, 61), (16, 200, 7, 7)):
            for layout, io in zip(LAYOUTS[:2], FLOATS[::2], strict=True):
                yield case(draw, dims, layout=layout, io=io, size=Size.MEDIUM, **options)
    yield case(training, (4, 3, 5, 5))
    yield case(training, (4, 3, 5, 5), running=True, host=True, size=Size.QUICK)
    yield case(inference_variance, (4, 3, 5, 5), host=True)
    yield case(backward, (4, 3, 5, 5), saved=False, size=Size.QUICK)
    yield case(backward, (32, 8, 40, 41), saved=False, layout="last", size=Size.MEDIUM)
    yield case(far_from_zero, (8, 3, 5, 5))
    yield from (
        case(far_from_zero, (16, 4, 64, 65), layout=layout, size=Size.MEDIUM)
        for layout in LAYOUTS[:2]
    )
    yield from (case(one_nan), case(short_statistics), case(in_place, (4, 3, 5, 5)))
    yield case(in_place, (32, 8, 40, 41), layout="last", size=Size.MEDIUM)
    yield case(in_place, (64, 2048, 7, 7), io=DataType.BFLOAT16, size=Size.MEDIUM)
    yield case(in_place_and_read, (4, 3, 5, 5))
    for layout in LAYOUTS[:2]:
        yield case(in_place_and_read, (32, 8, 40, 41), layout=layout, size=Size.MEDIUM)
    yield from (case(override, layout=layout) for layout in LAYOUTS[:2])
