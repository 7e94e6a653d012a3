"""Graphs that an engine is likely to fuse, and shapes of graph that trip a scheduler."""

from collections.abc import Iterator

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, ReductionMode, ResampleMode, TensorSpec, ceil_div
from hipdnn_plugin_sdk.testing.families import batchnorm, block_scale, norm, resample
from hipdnn_plugin_sdk.testing.families.reduction import add_reduction
from hipdnn_plugin_sdk.testing.sketch import FLOATS, LAYOUTS, Case, Size, Sketch, case, quick_if


def add_softmax(sketch: Sketch, x: TensorSpec, axis: int) -> TensorSpec:
    peak = add_reduction(sketch, ReductionMode.MAX, x, (axis,))
    weights = sketch.apply("EXP", sketch.apply("SUB", x, peak))
    return sketch.apply("DIV", weights, add_reduction(sketch, ReductionMode.ADD, weights, (axis,)))


def batchnorm_add_relu(sketch: Sketch, dims: Dims) -> None:
    y = batchnorm.add_training(sketch, sketch.tensor("x", dims), saved=True, running=True).y
    sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", y, sketch.tensor("skip", dims))))


def batchnorm_relu_backward(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims)
    dy = sketch.apply("RELU_BWD", sketch.tensor("dy", dims), batchnorm.add_inference(sketch, x))
    sketch.result(batchnorm.add_backward(sketch, dy, x), "dx")


def batchnorm_relu_pool(sketch: Sketch, dims: Dims) -> None:
    y = sketch.apply("RELU_FWD", batchnorm.add_inference(sketch, sketch.tensor("x", dims)))
    sketch.result(resample.add_pooling(sketch, ResampleMode.MAXPOOL, y, DataType.INT32))


def pool_batchnorm_backward(sketch: Sketch, dims: Dims) -> None:
    pooled = sketch.tensor("dy", (*dims[:2], *(ceil_div(size, 2) for size in dims[2:])))
    dy = resample.add_pooling_backward(sketch, ResampleMode.MAXPOOL, pooled, dims)
    sketch.result(batchnorm.add_backward(sketch, dy, sketch.tensor("x", dims)), "dx")


def shuffles(sketch: Sketch, dims: Dims, count: int) -> None:
    """Each transpose and reshape multiplies the factors of the index, here to past 32 bits."""
    x = sketch.tensor("x", dims)
    for _ in range(count):
        turned = sketch.add(model.Transpose, x=x, permutation=(1, 0)).y
        x = sketch.add(model.Reshape, x=turned, y=sketch.virtual(dims=dims)).y
    sketch.result(sketch.apply("NEG", x))


def squeeze_and_excite(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims)
    gate = sketch.apply("SIGMOID_FWD", add_reduction(sketch, ReductionMode.AVG, x, (2, 3)))
    sketch.result(sketch.apply("MUL", x, gate))


def add_norm_activation_quantize(sketch: Sketch, dims: Dims) -> None:
    total = sketch.apply("ADD", sketch.tensor("x", dims), sketch.tensor("skip", dims))
    y = sketch.apply("SWISH_FWD", norm.add_rmsnorm(sketch, sketch.result(total, "total")))
    block_scale.write_quantized(sketch, block_scale.add_quantize(sketch, y))


def softmax(sketch: Sketch, dims: Dims, axis: int = 1) -> None:
    sketch.result(add_softmax(sketch, sketch.apply("MUL", sketch.tensor("x", dims), 4), axis))


def rows_and_columns(sketch: Sketch, dims: Dims) -> None:
    """One intermediate, reduced along each axis, and both results broadcast back."""
    x = sketch.apply("TANH_FWD", sketch.tensor("x", dims))
    rows, columns = (add_reduction(sketch, ReductionMode.AVG, x, (axis,)) for axis in (1, 0))
    y = sketch.result(sketch.apply("SUB", sketch.apply("SUB", x, rows), columns))
    sketch.result(add_reduction(sketch, ReductionMode.NORM2, y, (0, 1)), "size")


def two_norms(sketch: Sketch, dims: Dims) -> None:
    y = batchnorm.add_training(sketch, norm.add_layernorm(sketch, sketch.tensor("x", dims))).y
    sketch.result(norm.add_rmsnorm(sketch, y))


def chain(sketch: Sketch, length: int) -> None:
    """Each step reads the two before it, so that inlining without sharing never ends."""
    before, last = sketch.tensor("a", (5, 13)), sketch.tensor("b", (5, 13))
    for step in range(length):
        mixed = sketch.apply(("ADD", "MAX", "SUB")[step % 3], before, last)
        before, last = last, sketch.apply("MUL", mixed, 0.5 + 0.2 * (step % 3))
    sketch.result(last)


def causal_select(sketch: Sketch) -> None:
    x = sketch.tensor("x", (2, 9, 9))
    rows, columns = (
        sketch.apply("GEN_INDEX", x, axis=axis, out_0=sketch.virtual(DataType.INT32))
        for axis in (1, 2)
    )
    visible = sketch.apply("CMP_GE", rows, columns, out_0=sketch.virtual(DataType.BOOLEAN))
    sketch.result(add_softmax(sketch, sketch.apply("BINARY_SELECT", x, -np.inf, visible), 2))


def components(sketch: Sketch) -> None:
    """Parts that share nothing, outputs of different shapes, and a node that feeds none."""
    x, bias = sketch.tensor("x", (4, 6)), sketch.tensor("bias", (6,))
    small = sketch.result(sketch.apply("EXP", bias), "small")
    sketch.result(sketch.apply("MUL", x, small), "large", layout="reversed")
    sketch.result(sketch.apply("NEG", sketch.tensor("other", (3, 5, 2))), "apart")
    sketch.apply("SIN", x)


def override_softmax(sketch: Sketch) -> None:
    x = sketch.tensor("x", (6, 70))
    y = sketch.result(add_softmax(sketch, x, 1))
    for dims in ((6, 33), (1, 70), (4, 2)):
        sketch.resize({x: dims, y: dims})


def odd_rows(sketch: Sketch, dims: Dims, in_place: bool = False) -> None:
    """Long rows that start at every distance from a vector's boundary."""
    x = sketch.tensor("x", dims)
    y = sketch.result(norm.add_layernorm(sketch, x, training=True))
    if in_place:
        sketch.share(y, x)
    else:
        sketch.result(add_softmax(sketch, x, 1), "probabilities")


def cases() -> Iterator[Case]:
    for draw in (
        batchnorm_add_relu,
        batchnorm_relu_backward,
        batchnorm_relu_pool,
        squeeze_and_excite,
    ):
        for layout in LAYOUTS[:2]:
            yield case(draw, (3, 5, 4, 7), layout=layout, size=quick_if(layout == "dense"))
            yield case(draw, (2, 16, 6, 4), layout=layout, io=DataType.BFLOAT16)
            yield case(draw, (16, 24, 30, 31), layout=layout, io=DataType.HALF, size=Size.MEDIUM)
    for draw in (batchnorm_add_relu, batchnorm_relu_backward):
        # Small odd images, whose channels start between vectors.
        for dims in ((5, 24, 7, 7), (70, 16, 5, 5), (19, 1032, 7, 7), (70, 640, 3, 15)):
            yield from (case(draw, dims, io=io, size=Size.MEDIUM) for io in FLOATS[::2])
    for draw_rows in (add_norm_activation_quantize, softmax, rows_and_columns, two_norms):
        yield case(draw_rows, (5, 96), size=Size.QUICK)
        yield case(draw_rows, (7, 37), io=DataType.HALF, layout="padded")
        yield case(draw_rows, (517, 1024), io=DataType.BFLOAT16, size=Size.MEDIUM)
        yield case(draw_rows, (3, 70_016), size=Size.MEDIUM)
    for io in (DataType.FLOAT, DataType.BFLOAT16):
        yield case(odd_rows, (9, 2049), io=io, size=Size.MEDIUM)
        yield case(odd_rows, (9, 4099), in_place=True, io=io, size=Size.MEDIUM)
        for width in (2051, 40_003):
            yield case(
                odd_rows, (201, width), in_place=io is DataType.FLOAT, io=io, size=Size.MEDIUM
            )
    yield from (case(softmax, (4, 9, 5), axis) for axis in (0, 1))
    yield from (case(chain, 6, size=Size.QUICK), case(chain, 60))
    yield from (case(draw_fixed, size=Size.QUICK) for draw_fixed in (causal_select, components))
    yield case(override_softmax)
    yield from (case(shuffles, (3, 30_001), 2), case(shuffles, (3, 5003), 3))
    yield case(pool_batchnorm_backward, (3, 4, 60, 62), layout="last", size=Size.MEDIUM)
