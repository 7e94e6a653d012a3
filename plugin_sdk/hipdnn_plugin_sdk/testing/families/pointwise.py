"""Every pointwise mode, type and layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend.model import TYPES, DataType, Dims, PointwiseMode, TensorSpec
from hipdnn_backend.model.operations.pointwise import input_count
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    NON_FINITE,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
)

_MODES = [each for each in PointwiseMode if each is not PointwiseMode.NOT_SET]
_PREDICATES = [each for each in _MODES if each.name.startswith(("CMP", "LOGICAL"))]
_INTEGER_MODES = "ADD SUB MUL ADD_SQUARE DIV MIN MAX ABS NEG CMP_LT LOGICAL_OR RELU_FWD"
_WITH_LIMITS = (
    "ADD SUB MUL DIV MIN MAX ABS NEG IDENTITY CEIL FLOOR EXP LOG SQRT RSQRT RECIPROCAL ERF "
    "RELU_FWD RELU_BWD SIGMOID_FWD TANH_FWD ELU_FWD SOFTPLUS_FWD BINARY_SELECT "
    "CMP_EQ CMP_NEQ CMP_GT CMP_GE CMP_LT CMP_LE LOGICAL_AND LOGICAL_NOT"
)
_PARAMETERS: list[tuple[str, dict[str, Any]]] = [
    ("RELU", {"relu_upper_clip": 0.5}),
    ("RELU", {"relu_lower_clip_slope": 0.1}),
    ("RELU", {"relu_lower_clip": -0.5, "relu_upper_clip": 1.0, "relu_lower_clip_slope": 0.2}),
    ("RELU", {"relu_lower_clip": 0.25}),
    ("ELU", {"elu_alpha": 1.7}),
    ("SWISH", {"swish_beta": 1.702}),
    ("SOFTPLUS", {"softplus_beta": 12.0}),
]


def _finish(sketch: Sketch, kind: PointwiseMode, inputs: list[TensorSpec], **fields: Any) -> None:
    if kind is PointwiseMode.GEN_INDEX:
        fields.setdefault("axis", 1)
    is_predicate = kind in _PREDICATES
    sketch.result(
        sketch.pointwise(kind, *inputs, **fields), "y", DataType.BOOLEAN if is_predicate else None
    )


def mode(sketch: Sketch, kind: PointwiseMode, dims: Dims = (3, 5, 7), **fields: Any) -> None:
    types = [sketch.io, sketch.io, DataType.BOOLEAN][: input_count(kind)]
    inputs = [sketch.tensor(name, dims, each) for name, each in zip("abc", types, strict=False)]
    _finish(sketch, kind, inputs, **fields)


def non_finite(sketch: Sketch, kind: PointwiseMode) -> None:
    """Every pair of special values."""
    values = np.array([*NON_FINITE, 0.0, -1.5, 2.0, 100.0, -100.0])
    grids = [values[:, None], values, np.roll(values, 1)][: input_count(kind)]
    inputs = [sketch.tensor("abc"[at], (8, 8), values=grid) for at, grid in enumerate(grids)]
    _finish(sketch, kind, inputs)


def wide_range(sketch: Sketch, kind: PointwiseMode) -> None:
    """Arguments at which a careless formula overflows."""
    values = np.concatenate([sign * np.geomspace(1e-6, 3e3, 40) for sign in (1, -1)])
    inputs = [sketch.tensor("dy", (80,))] * (input_count(kind) - 1)
    _finish(sketch, kind, [*inputs, sketch.tensor("x", (80,), values=values)])


def at_the_clips(sketch: Sketch, kind: PointwiseMode) -> None:
    x = sketch.tensor("x", (5,), values=[-1, -0.5, 0, 1, 2])
    inputs = [sketch.tensor("dy", (5,))] * (input_count(kind) - 1)
    _finish(sketch, kind, [*inputs, x], relu_lower_clip=-0.5, relu_upper_clip=1.0)


def broadcast(sketch: Sketch, first: Dims, second: Dims, declared: Dims = ()) -> None:
    operands = sketch.tensor("a", first), sketch.tensor("b", second)
    sketch.result(sketch.apply("SUB", *operands, out_0=sketch.virtual(dims=declared)))


def relayout(sketch: Sketch, dims: Dims, target: str) -> None:
    sketch.result(sketch.apply("NEG", sketch.tensor("x", dims)), layout=target)


def store(sketch: Sketch, target: DataType) -> None:
    """Ties, subnormals, overflow and non-finite values."""
    powers = np.array([1, 1.25, 1.5, 1.75, 1.0625, 1.1875, 1 + 2**-8, 1 + 2**-11])[:, None]
    positive = [*(powers * 2.0 ** np.arange(-11, 18, 2)).ravel(), 0.5, 1.5, 3.5, 5, 3e9, 1e19]
    values = [*positive, *(-value for value in positive), *NON_FINITE, 0]
    x = sketch.tensor("x", (4, len(values) // 4), values=values)
    sketch.result(sketch.apply("IDENTITY", x), "y", target)


def load(sketch: Sketch, source: DataType) -> None:
    sketch.result(sketch.apply("MUL", sketch.tensor("x", (5, 13), source), 0.5))


def rounds_virtual(sketch: Sketch, narrow: DataType) -> None:
    """What is left is the rounding itself, so that it cannot be skipped by fusing."""
    x = sketch.tensor("x", (7, 11))
    sketch.result(sketch.apply("SUB", sketch.apply("IDENTITY", x, out_0=sketch.virtual(narrow)), x))


def integer_division(sketch: Sketch) -> None:
    a = sketch.tensor("a", (6,), values=[7, -7, 7, -7, 5, 0])
    b = sketch.tensor("b", (6,), values=[2, 2, -2, -2, 0, 0])
    quotient = sketch.apply("DIV", a, b, compute_data_type=DataType.INT32)
    sketch.result(quotient, expected=[3, -3, -3, 3, 0, 0])


def exact_int64(sketch: Sketch) -> None:
    x = sketch.tensor("x", (3,), values=[2**62 + 1, -(2**53) - 1, 5])
    step = sketch.input("step", (1,), value=2**55 + 1)
    sketch.result(sketch.apply("ADD", x, step))


def scalar(sketch: Sketch, state: str, data_type: DataType) -> None:
    fields: dict[str, Any] = {"is_runtime_pass_by_value": state in ("host", "default")}
    if state in ("constant", "default"):
        fields["value"] = {"float": 0.3, "integer": 3, "boolean": True}[TYPES[data_type].kind]
    factor = sketch.input("factor", (1,), data_type, **fields)
    sketch.result(sketch.apply("MUL", sketch.tensor("x", (4, 9)), factor))


def in_place(sketch: Sketch, dims: Dims) -> None:
    x = sketch.tensor("x", dims)
    sketch.share(sketch.result(sketch.apply("ADD", sketch.apply("TANH_FWD", x), x)), x)


def in_place_and_widened(sketch: Sketch) -> None:
    """A larger tensor needs what lies between the input and the output that replaces it."""
    x = sketch.tensor("x", (5, 13))
    between = sketch.apply("TANH_FWD", x)
    y = sketch.result(sketch.apply("NEG", between))
    sketch.share(y, x)
    stack = sketch.apply("ADD", y, sketch.tensor("stack", (3, 5, 13)))
    sketch.result(sketch.apply("MUL", stack, between), "z")


def just_past_a_tie(sketch: Sketch, narrow: DataType) -> None:
    """Rounded to FLOAT first, these would be ties."""
    step = 2.0 ** -TYPES[narrow].mantissa_bits
    ties, nudge = np.array([1 + step / 2, 1 + 3 * step / 2]), np.array([1, -1]) * 2.0**-40
    x = sketch.tensor("x", (2, 2), values=[ties + nudge, -ties - nudge])
    rounded = sketch.apply("IDENTITY", x, out_0=sketch.virtual(narrow))
    sketch.result(sketch.apply("SUB", sketch.apply("ABS", rounded), 1 + step), expected=0)


def override(sketch: Sketch) -> None:
    x, bias = sketch.tensor("x", (6, 8, 33)), sketch.tensor("bias", (1, 8, 1))
    y = sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", x, bias)))
    for dims in ((1, 8, 33), (5, 8, 16), (3, 7, 1)):
        sketch.resize({x: dims, y: dims, bias: (1, dims[1], 1)})


def cases() -> Iterator[Case]:
    for kind in _MODES:
        yield case(mode, kind, size=Size.QUICK)
        yield from (case(mode, kind, io=io) for io in (*FLOATS[1:], DataType.DOUBLE))
        if kind.name.endswith(("_FWD", "_BWD")) or kind is PointwiseMode.ERF:
            yield case(wide_range, kind)
    for name in _WITH_LIMITS.split():
        yield case(non_finite, PointwiseMode[name], size=quick_if(name in ("RELU_FWD", "MAX")))
    for name in _INTEGER_MODES.split():
        yield from (
            case(mode, PointwiseMode[name], io=io) for io in (DataType.INT8, DataType.INT32)
        )
    for direction in ("FWD", "BWD"):
        yield case(at_the_clips, PointwiseMode[f"RELU_{direction}"])
        for name, fields in _PARAMETERS:
            yield case(mode, PointwiseMode[f"{name}_{direction}"], **fields)
    yield from (
        case(mode, PointwiseMode.GEN_INDEX, axis=axis, io=DataType.INT32) for axis in (0, -1)
    )
    for layout in (*LAYOUTS[1:], "repeated"):
        yield case(
            mode, PointwiseMode.ADD, (2, 3, 5, 8), io=DataType.HALF, layout=layout, size=Size.QUICK
        )
        yield case(mode, PointwiseMode.RELU_FWD, (2, 16, 3, 32), layout=layout)
    for dims in ((1,), (1, 1, 1), (1025,), (2, 1, 3, 1, 2, 2, 1, 3)):
        yield case(mode, PointwiseMode.RELU_FWD, dims)
    yield case(broadcast, (2, 3, 4, 5), (1, 3, 1, 1), size=Size.QUICK)
    yield case(broadcast, (5, 1), (3, 1, 7))
    yield case(broadcast, (1, 3), (1,), (4, 5, 3))
    yield case(broadcast, (2, 1, 4, 1, 3), (1, 3, 1, 2, 3), layout="last")
    yield case(relayout, (2, 5, 3, 7), "last", size=Size.QUICK)
    yield case(
        relayout, (3, 67, 19, 23), "dense", layout="last", io=DataType.HALF, size=Size.MEDIUM
    )
    yield case(relayout, (1000, 777), "reversed", size=Size.MEDIUM)
    for data_type, info in TYPES.items():
        yield case(store, data_type, size=quick_if(info.bits == 16))
        yield case(load, data_type)
        if info.bits < 32:
            yield case(rounds_virtual, data_type, size=quick_if(data_type is DataType.BFLOAT16))
        if info.bits < 8:
            yield case(load, data_type, layout="reversed")
            yield case(store, data_type, layout="reversed")
        if (info.value_struct and info.bits > 8) or data_type is DataType.BOOLEAN:
            yield case(scalar, "host", data_type, size=quick_if(data_type is DataType.FLOAT))
            yield case(scalar, "constant", data_type)
    yield from (case(scalar, state, DataType.FLOAT) for state in ("default", "device"))
    yield case(integer_division, io=DataType.INT32)
    yield case(exact_int64, io=DataType.INT64)
    yield case(in_place, (5, 13), size=Size.QUICK)
    yield case(in_place_and_widened)
    for narrow in (*FLOATS[1:], DataType.FP8_E4M3):
        yield case(just_past_a_tie, narrow, io=DataType.DOUBLE)
    yield case(in_place, (517, 1031), io=DataType.HALF, size=Size.MEDIUM)
    yield from (
        case(override, layout=layout, size=quick_if(layout == "dense")) for layout in LAYOUTS[:2]
    )
    yield case(mode, PointwiseMode.GELU_FWD, (1_000_003,), io=DataType.BFLOAT16, size=Size.MEDIUM)
    yield case(broadcast, (70_000, 3, 2), (70_000, 1, 1), size=Size.MEDIUM)
