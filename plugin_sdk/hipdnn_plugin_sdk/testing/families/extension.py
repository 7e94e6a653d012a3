"""The hipdnn.* extensions, alone and around other nodes."""

from collections.abc import Iterator

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, ReductionMode, TensorSpec
from hipdnn_plugin_sdk.testing.families.reduction import add_reduction
from hipdnn_plugin_sdk.testing.sketch import FLOATS, LAYOUTS, Case, Size, Sketch, case, quick_if


def add_reshape(sketch: Sketch, x: TensorSpec, dims: Dims) -> TensorSpec:
    return sketch.add(model.Reshape, x=x, y=sketch.virtual(x.data_type, dims)).y


def add_transpose(sketch: Sketch, x: TensorSpec, permutation: Dims) -> TensorSpec:
    return sketch.add(
        model.Transpose, x=x, permutation=permutation, y=sketch.virtual(x.data_type)
    ).y


def add_slice(sketch: Sketch, x: TensorSpec, *ranges: slice) -> TensorSpec:
    whole = (*ranges, *[slice(None)] * (x.rank - len(ranges)))
    start, stop, step = zip(*map(slice.indices, whole, x.dims), strict=True)
    return sketch.add(
        model.Slice, x=x, start=start, stop=stop, step=step, y=sketch.virtual(x.data_type)
    ).y


def reshape(sketch: Sketch, dims: Dims, target: Dims) -> None:
    sketch.result(add_reshape(sketch, sketch.tensor("x", dims), target))


def transpose(sketch: Sketch, dims: Dims = (3, 4, 5), permutation: Dims = (2, 0, 1)) -> None:
    sketch.result(add_transpose(sketch, sketch.tensor("x", dims), permutation))


def sliced(sketch: Sketch) -> None:
    x = sketch.tensor("x", (4, 9, 16))
    sketch.result(add_slice(sketch, x, slice(1, 2), slice(2, 9, 3), slice(3, 14)))


def concatenate(sketch: Sketch, axis: int = 1, dims: Dims = (2, 3, 4)) -> None:
    parts = [
        sketch.tensor(f"part_{length}", (*dims[:axis], length, *dims[axis + 1 :]))
        for length in (dims[axis], 1, 5)
    ]
    joined = sketch.add(
        model.Concatenate, parts=tuple(parts), axis=axis, y=sketch.virtual(sketch.io)
    )
    sketch.result(joined.y)


def gather(
    sketch: Sketch,
    axis: int = 0,
    dims: Dims = (7, 5, 6),
    index: Dims = (2, 3),
    index_type: DataType = DataType.INT64,
) -> None:
    x, places = sketch.tensor("x", dims), sketch.tensor("index", index, index_type)
    sketch.result(sketch.add(model.Gather, x=x, index=places, axis=axis).y)


def gather_outside(sketch: Sketch) -> None:
    x = sketch.tensor("x", (3,), values=[1, 2, 3])
    index = sketch.tensor("index", (6,), DataType.INT64, values=[3, -4, -3, 2, 2**32, -(2**40)])
    sketch.result(sketch.add(model.Gather, x=x, index=index, axis=0).y, expected=[0, 0, 1, 3, 0, 0])


def cos(sketch: Sketch) -> None:
    sketch.result(sketch.add(model.Cos, x=sketch.apply("MUL", sketch.tensor("x", (5, 7)), 20)).y)


def power(sketch: Sketch) -> None:
    x, exponent = sketch.tensor("x", (5, 7)), sketch.tensor("exponent", (7,))
    sketch.result(sketch.add(model.Pow, x=x, exponent=exponent).y)


def power_edges(sketch: Sketch) -> None:
    x = sketch.tensor("x", (7, 1), values=[-2, -1, 0, 1, 1.5, np.inf, np.nan])
    exponent = sketch.tensor("exponent", (7,), values=[-1, 0, 0.5, 1, 2, 3, np.nan])
    sketch.result(sketch.add(model.Pow, x=x, exponent=exponent).y)


def mod(sketch: Sketch) -> None:
    x = sketch.tensor("x", (8, 1), values=[-17.25, -6, -1, 0, 2.5, 6, 7, 100])
    divisor = sketch.tensor("divisor", (5,), values=[-3, 0, 1.5, 3, 7])
    sketch.result(sketch.add(model.Mod, x=x, divisor=divisor).y)


def rotary(sketch: Sketch) -> None:
    x, angle = sketch.tensor("x", (2, 5, 8)), sketch.parameter("angle", (5, 8))
    low, high = (
        add_slice(sketch, x, slice(None), slice(None), half) for half in (slice(4), slice(4, 8))
    )
    turned = sketch.add(model.Concatenate, parts=(sketch.apply("NEG", high), low), axis=2).y
    straight = sketch.apply("MUL", x, sketch.add(model.Cos, x=angle).y)
    sketch.result(
        sketch.apply("ADD", straight, sketch.apply("MUL", turned, sketch.apply("SIN", angle)))
    )


def views_between(sketch: Sketch) -> None:
    x = add_reshape(sketch, sketch.apply("TANH_FWD", sketch.tensor("x", (2, 6, 10))), (4, 5, 6))
    moved = add_transpose(sketch, x, (1, 2, 0))
    sketch.result(
        add_reduction(sketch, ReductionMode.ADD, add_reshape(sketch, moved, (15, 8)), (1,))
    )
    sketch.result(add_slice(sketch, moved, slice(1, 4)), "part")


def cases() -> Iterator[Case]:
    for layout in (*LAYOUTS, "repeated"):
        size = quick_if(layout == "last")
        yield case(reshape, (2, 6, 10), (4, 5, 3, 2), layout=layout, size=size)
        yield from (
            case(draw, layout=layout, size=size)
            for draw in (transpose, sliced, concatenate, gather)
        )
    for io in (
        DataType.BFLOAT16,
        DataType.DOUBLE,
        DataType.INT64,
        DataType.FP8_E4M3,
        DataType.BOOLEAN,
    ):
        yield from (case(draw, io=io) for draw in (transpose, sliced, concatenate, gather))
    yield from (case(concatenate, axis) for axis in (0, 2))
    yield from (case(gather, axis, index_type=DataType.INT32) for axis in (1, 2))
    for io in (*FLOATS, DataType.DOUBLE):
        yield from (
            case(draw, io=io, size=quick_if(io is DataType.FLOAT))
            for draw in (cos, power, mod, rotary, views_between)
        )
    yield from (case(gather_outside), case(power_edges), case(mod, io=DataType.INT32))
    yield case(transpose, (8, 197, 12, 64), (0, 2, 1, 3), io=DataType.HALF, size=Size.MEDIUM)
    yield case(concatenate, 1, (4, 67, 2000), size=Size.MEDIUM)
    yield case(gather, 0, (1000, 384), (8, 77), size=Size.MEDIUM)
