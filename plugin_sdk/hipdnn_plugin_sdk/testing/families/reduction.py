"""Every reduction mode, over every kind of axis."""

from collections.abc import Iterator

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, ReductionMode, TensorSpec
from hipdnn_plugin_sdk.testing.sketch import LAYOUTS, Case, Size, Sketch, case, quick_if

MODES = [mode for mode in ReductionMode if mode is not ReductionMode.NOT_SET]


def add_reduction(
    sketch: Sketch,
    mode: ReductionMode,
    x: TensorSpec,
    axes: Dims,
    data_type: DataType | None = None,
) -> TensorSpec:
    dims = [1 if axis in axes else size for axis, size in enumerate(x.dims)]
    return sketch.add(model.Reduction, mode=mode, x=x, y=sketch.virtual(data_type, dims)).y


def reduce(sketch: Sketch, mode: ReductionMode, dims: Dims, axes: Dims) -> None:
    sketch.result(add_reduction(sketch, mode, sketch.tensor("x", dims), axes))


def non_finite(sketch: Sketch, mode: ReductionMode) -> None:
    values = np.full((6, 5), -1.5)
    values[0, 0], values[1, 4], values[2, 2], values[3, 1] = np.nan, np.nan, np.inf, -np.inf
    values[4] = -np.inf
    sketch.result(add_reduction(sketch, mode, sketch.tensor("x", (6, 5), values=values), (1,)))


def integers(sketch: Sketch, mode: ReductionMode, source: DataType) -> None:
    x = sketch.tensor("x", (5, 19), source)
    sketch.result(add_reduction(sketch, mode, x, (1,)), "y", DataType.INT64)


def exact_int64(sketch: Sketch) -> None:
    x = sketch.tensor("x", (1, 3), values=[2**60, 1, 2**54])
    sketch.result(add_reduction(sketch, ReductionMode.ADD, x, (1,)), expected=2**60 + 2**54 + 1)


def override(sketch: Sketch, mode: ReductionMode) -> None:
    x = sketch.tensor("x", (6, 40))
    y = sketch.result(add_reduction(sketch, mode, x, (1,)))
    for rows, length in ((6, 17), (1, 40), (3, 2)):
        sketch.resize({x: (rows, length), y: (rows, 1)})


def cases() -> Iterator[Case]:
    for mode in MODES:
        yield case(reduce, mode, (3, 5, 7), (2,), size=Size.QUICK)
        yield case(reduce, mode, (3, 5, 7), (0, 2), io=DataType.HALF)
        yield case(reduce, mode, (9, 33), (0,), io=DataType.BFLOAT16)
        yield case(reduce, mode, (3, 5, 7), (0, 1, 2), io=DataType.DOUBLE)
        yield case(non_finite, mode, size=quick_if(mode is ReductionMode.MAX))
        yield case(integers, mode, DataType.INT32)
        yield case(reduce, mode, (2, 100_003), (1,), size=Size.MEDIUM)
        yield case(reduce, mode, (20_011, 24), (0,), size=Size.MEDIUM)
    for source in (DataType.INT8, DataType.UINT8, DataType.BOOLEAN):
        yield from (case(integers, mode, source) for mode in (ReductionMode.ADD, ReductionMode.MIN))
    for layout in (*LAYOUTS[1:], "repeated"):
        for axes in ((1,), (0, 2, 3)):
            yield case(
                reduce,
                ReductionMode.ADD,
                (2, 5, 3, 8),
                axes,
                layout=layout,
                size=quick_if(layout == "last"),
            )
    yield case(reduce, ReductionMode.AVG, (2, 3, 1, 2, 3, 2, 2, 3), (0, 3, 5, 7))
    yield case(reduce, ReductionMode.ADD, (1009, 1013), (0, 1), size=Size.MEDIUM)
    yield case(reduce, ReductionMode.MAX, (70_001, 5), (1,), io=DataType.HALF, size=Size.MEDIUM)
    yield case(reduce, ReductionMode.AVG, (8, 300, 7, 7), (2, 3), layout="last", size=Size.MEDIUM)
    yield case(exact_int64, io=DataType.INT64)
    yield from (case(override, mode) for mode in (ReductionMode.AVG, ReductionMode.MAX))
