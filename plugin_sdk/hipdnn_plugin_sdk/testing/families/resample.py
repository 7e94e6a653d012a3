"""Pooling, forward and backward."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, PaddingMode, ResampleMode, TensorSpec
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    NON_FINITE,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
    sprinkled,
)

MODES = [mode for mode in ResampleMode if mode.value > 0]
_MAX = ResampleMode.MAXPOOL


def per_axis(rank: int, **settings: int | Dims) -> dict[str, Dims]:
    """Each setting for every spatial axis, where one number may stand for all."""
    return {
        name: (value,) * (rank - 2) if isinstance(value, int) else value
        for name, value in settings.items()
    }


def _geometry(
    rank: int,
    window: int | Dims = 3,
    stride: int | Dims = 2,
    pre: int | Dims = 1,
    post: int | Dims = 1,
) -> dict[str, Dims]:
    return per_axis(rank, window=window, stride=stride, pre_padding=pre, post_padding=post)


def add_pooling(
    sketch: Sketch,
    mode: ResampleMode,
    x: TensorSpec,
    index: DataType | None = None,
    padding: PaddingMode = PaddingMode.NEG_INF_PAD,
    **geometry: Any,
) -> TensorSpec:
    node = sketch.add(
        model.ResampleFwd,
        x=x,
        index=index and sketch.virtual(index),
        generate_index=index is not None,
        resample_mode=mode,
        padding_mode=padding,
        **_geometry(x.rank, **geometry),
    )
    if node.index is not None:
        sketch.result(node.index, "index", index)
    return node.y


def add_pooling_backward(
    sketch: Sketch, mode: ResampleMode, dy: TensorSpec, image: Dims, **geometry: Any
) -> TensorSpec:
    return sketch.add(
        model.ResampleBwd,
        dy=dy,
        dx=sketch.virtual(dims=image),
        index=sketch.tensor("index", dy.dims, DataType.INT32, "dense") if mode is _MAX else None,
        resample_mode=mode,
        **_geometry(dy.rank, **geometry),
    ).dx


def forward(sketch: Sketch, mode: ResampleMode, dims: Dims, **options: Any) -> None:
    sketch.result(add_pooling(sketch, mode, sketch.tensor("x", dims), **options))


def backward(sketch: Sketch, mode: ResampleMode, dims: Dims, **geometry: Any) -> None:
    scratch = Sketch()
    pooled = add_pooling(scratch, mode, scratch.tensor("x", dims), **geometry).dims
    dx = add_pooling_backward(sketch, mode, sketch.tensor("dy", pooled), dims, **geometry)
    sketch.result(dx, "dx")


def ties(sketch: Sketch, padding: PaddingMode) -> None:
    x = sketch.tensor("x", (1, 2, 7, 8), values=np.rint(sprinkled((1, 2, 7, 8), [0]) - 1))
    sketch.result(add_pooling(sketch, _MAX, x, DataType.INT32, padding))


def non_finite(sketch: Sketch, mode: ResampleMode) -> None:
    values = sprinkled((1, 3, 8, 9), NON_FINITE, 0.15)
    values[0, 2] = -np.inf
    x = sketch.tensor("x", values.shape, values=values)
    sketch.result(add_pooling(sketch, mode, x, DataType.INT32 if mode is _MAX else None))


def override(sketch: Sketch, mode: ResampleMode) -> None:
    x = sketch.tensor("x", (4, 3, 9, 10))
    y = sketch.result(sketch.apply("NEG", add_pooling(sketch, mode, x)))
    sketch.resize({x: (1, 3, 9, 10), y: (1, 3, 5, 5)})
    sketch.resize({x: (3, 3, 4, 7), y: (3, 3, 2, 4)})


_GEOMETRIES: list[tuple[Dims, dict[str, Any]]] = [
    ((2, 3, 17), {}),
    ((1, 2, 5, 6, 7), {}),
    ((2, 3, 8, 9), {"window": 2, "pre": 0, "post": 0}),
    ((2, 3, 8, 9), {"window": (2, 3), "stride": (1, 4), "pre": (0, 2), "post": (1, 0)}),
    ((2, 3, 7, 7), {"window": 7, "stride": 1, "pre": 0, "post": 0}),
    ((1, 2, 3, 4), {"window": 2, "stride": 1, "pre": 3, "post": 2}),
]


def cases() -> Iterator[Case]:
    for mode in MODES:
        for draw in (forward, backward):
            for layout in LAYOUTS:
                yield case(
                    draw, mode, (2, 3, 7, 8), layout=layout, size=quick_if(layout == "dense")
                )
            yield from (
                case(draw, mode, (1, 16, 6, 5), io=io, layout="last")
                for io in (*FLOATS[1:], DataType.DOUBLE)
            )
            yield from (case(draw, mode, dims, **geometry) for dims, geometry in _GEOMETRIES)
            for layout in LAYOUTS[:2]:
                yield case(
                    draw, mode, (4, 24, 57, 55), io=DataType.HALF, layout=layout, size=Size.MEDIUM
                )
        yield from (case(non_finite, mode), case(override, mode))
    for padding in (PaddingMode.NEG_INF_PAD, PaddingMode.ZERO_PAD, PaddingMode.NOT_SET):
        yield case(ties, padding, size=quick_if(padding.value))
    for dims, geometry in _GEOMETRIES:
        yield case(forward, _MAX, dims, index=DataType.INT32, layout="last", **geometry)
    yield case(forward, _MAX, (2, 3, 7, 8), index=DataType.INT8, io=DataType.INT8)
