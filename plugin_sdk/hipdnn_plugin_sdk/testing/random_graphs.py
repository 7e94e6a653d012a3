"""Seeded random graphs: mixed operations, types and strides, shared values and several outputs.

A seed names a graph, so the draws of each step must keep their order.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hipdnn_backend import model
from hipdnn_backend.model import (
    DataType,
    GraphSpec,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
    TensorSpec,
)
from hipdnn_backend.model.operations.pointwise import input_count
from hipdnn_plugin_sdk.testing.families import (
    attention,
    batchnorm,
    block_scale,
    convolution,
    extension,
    fusion,
    matmul,
    moe,
    norm,
    reduction,
    resample,
)
from hipdnn_plugin_sdk.testing.grower import LARGE_SIZES, SIZES, TAME, Grower
from hipdnn_plugin_sdk.testing.sketch import FLOATS, Sketch

_BOUNDED = "SIGMOID_FWD TANH_FWD ERF SIN"
_GENTLE = (
    "ABS NEG IDENTITY CEIL FLOOR RELU_FWD RELU_FWD ELU_FWD GELU_FWD GELU_APPROX_TANH_FWD SWISH_FWD "
    "SOFTPLUS_FWD ADD ADD ADD SUB SUB MIN MAX RELU_BWD RELU_BWD ELU_BWD GELU_BWD SWISH_BWD "
    "TANH_BWD GELU_APPROX_TANH_BWD SIGMOID_BWD SOFTPLUS_BWD"
)
_SINGULAR = "LOG SQRT RSQRT RECIPROCAL DIV"

_ANY_RANK = (1, 2, 2, 3, 3, 4, 4, 4, 5)


def _pointwise(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(*_ANY_RANK)
    other, other_size = grow.partner(x.dims)
    kind = grow.pick(
        ("gentle",) * 5 + ("bounded", "product", "product", "singular", "step", "narrow")
    )
    if kind in ("gentle", "bounded"):
        name = grow.pick((_GENTLE if kind == "gentle" else _BOUNDED).split())
        settings: dict[str, Any] = {}
        if name.startswith("RELU") and grow.chance(0.4):
            settings = {grow.pick(("relu_upper_clip", "relu_lower_clip_slope")): 0.75}
        operands = (x, other)[: input_count(PointwiseMode[name])]
        grow.keep(
            sketch.apply(name, *operands, **settings), size + other_size if kind == "gentle" else 1
        )
    elif kind == "product":
        name = grow.pick(("MUL", "MUL", "ADD_SQUARE"))
        grow.keep(sketch.apply(name, x, other), 2 * max(size, other_size) * other_size)
    elif kind == "singular":
        _singular(grow, x, other, other_size)
    elif kind == "step":
        _step(grow, x, other, size + other_size)
    else:
        narrow = grow.pick(
            (*FLOATS[1:], DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.INT8, DataType.INT32)
        )
        rounded = sketch.apply("IDENTITY", x, out_0=sketch.virtual(narrow))
        grow.keep(sketch.apply("MUL", rounded, 0.75), size)


def _singular(grow: Grower, x: TensorSpec, other: TensorSpec, other_size: float) -> None:
    sketch, name = grow.sketch, grow.pick([*_SINGULAR.split(), "EXP", "TAN"])
    numerator = [other] if name == "DIV" else []
    if grow.chance(0.3):
        # Ill-conditioned and perhaps not finite, so nothing else reads it.
        grow.finals.append(sketch.apply(name, *numerator, x))
    elif name in ("EXP", "TAN"):
        grow.keep(sketch.apply(name, sketch.apply("TANH_FWD", x)), 2)
    else:
        positive = sketch.apply("ADD", sketch.apply("ABS", x), 0.25)
        grow.keep(sketch.apply(name, *numerator, positive), 4 * other_size)


def _step(grow: Grower, x: TensorSpec, other: TensorSpec, size: float) -> None:
    sketch = grow.sketch

    def truth(name: str, *operands: TensorSpec | float) -> TensorSpec:
        return sketch.apply(name, *operands, out_0=sketch.virtual(DataType.BOOLEAN))

    mask = truth(grow.pick(("CMP_GT", "CMP_GE", "CMP_LT", "CMP_LE", "CMP_EQ", "CMP_NEQ")), x, other)
    if grow.chance(0.3):
        axis = grow.rng.randrange(x.rank)
        index = sketch.apply("GEN_INDEX", x, axis=axis, out_0=sketch.virtual(DataType.INT32))
        early = truth("CMP_LT", index, x.dims[axis] / 2)
        mask = truth(grow.pick(("LOGICAL_AND", "LOGICAL_OR")), truth("LOGICAL_NOT", mask), early)
    if grow.chance(0.2):
        grow.finals.append(mask)
    otherwise: tuple[TensorSpec | float, ...] = (other, 0.0)
    grow.keep(sketch.apply("BINARY_SELECT", x, grow.pick(otherwise), mask), size)


def _batchnorm(grow: Grower) -> None:
    sketch = grow.sketch
    x, size = grow.operand(2, 3, 4, 4, 4, 5, fits=lambda dims: math.prod(dims) > dims[1])
    kind = grow.pick(("inference", "variance", "training", "training", "backward"))
    if kind == "inference":
        grow.keep(batchnorm.add_inference(sketch, x), 2 * size)
    elif kind == "variance":
        grow.keep(batchnorm.add_inference_variance(sketch, x, grow.chance(0.3)), 2 * size)
    elif kind == "training":
        grow.keep(batchnorm.add_training(sketch, x, *(grow.chance(0.4) for _ in range(3))).y, 2)
    else:
        dy, dy_size = grow.partner(x.dims, broadcast=False)
        saved = size < 4 and grow.chance(0.7)
        grow.keep(batchnorm.add_backward(sketch, dy, x, saved), 16 * dy_size)


def _norm(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(2, 2, 3, 3, 4)
    count = grow.pick((1, 1, x.rank - 1))
    if size > 4 or grow.chance(0.65):
        forward = grow.pick((norm.add_layernorm, norm.add_rmsnorm))
        grow.keep(forward(sketch, x, count, grow.chance(0.4), grow.chance(0.3)), 2)
    else:
        dy, dy_size = grow.partner(x.dims, broadcast=False)
        backwards: tuple[Callable[..., TensorSpec], ...]
        backwards = (norm.add_layernorm_backward, norm.add_rmsnorm_backward)
        grow.keep(grow.pick(backwards)(sketch, dy, x, count, grow.chance(0.6)), 16 * dy_size)


def _reduction(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(*_ANY_RANK, fits=lambda dims: max(dims) > 1)
    long = [axis for axis, length in enumerate(x.dims) if length > 1]
    axes = tuple(grow.rng.sample(long, grow.rng.randint(1, len(long))))
    count = math.prod(x.dims[axis] for axis in axes)
    mode = grow.pick([*reduction.MODES, ReductionMode.ADD, ReductionMode.AVG])
    if grow.chance(0.15):
        grow.keep(fusion.add_softmax(sketch, x, axes[0]))
        return
    if mode.name.startswith("MUL"):
        near_one = sketch.apply(
            "MUL", x, 0.5 / (size * count), out_0=sketch.virtual(sketch.compute)
        )
        x = sketch.apply("EXP", near_one, out_0=sketch.virtual(sketch.compute))
    adds = mode in (ReductionMode.ADD, ReductionMode.NORM1, ReductionMode.NORM2)
    size *= count if adds else 2
    y = reduction.add_reduction(sketch, mode, x, axes, sketch.compute if size > TAME else None)
    grow.keep(y, size)


def _resample(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(3, 4, 4, 4, 5)
    mode = grow.pick((*resample.MODES, ResampleMode.MAXPOOL))
    window = tuple(grow.rng.randint(1, min(3, length + 1)) for length in x.dims[2:])
    geometry = {
        "window": window,
        "stride": tuple(grow.rng.randint(1, 3) for _ in window),
        "pre": tuple(length // 2 for length in window),
        "post": tuple(grow.rng.randrange(length) for length in window),
    }
    index = DataType.INT32 if mode is ResampleMode.MAXPOOL and grow.chance(0.4) else None
    padding = grow.pick((PaddingMode.NEG_INF_PAD, PaddingMode.ZERO_PAD))
    y = resample.add_pooling(sketch, mode, x, index, padding, **geometry)
    if grow.chance(0.35):
        y, size = resample.add_pooling_backward(sketch, mode, y, x.dims, **geometry), 3 * size
    grow.keep(y, size)


def _block_scale(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(2, 3, 4)
    axis, block = grow.pick((x.rank - 1, grow.rng.randrange(x.rank))), grow.pick((4, 8, 32))
    types = grow.pick(block_scale.NARROW), grow.pick(block_scale.SCALES[:2])
    node = block_scale.add_quantize(sketch, x, *types, block, axis=axis)
    if grow.chance(0.5):
        block_scale.write_quantized(sketch, node)
    else:
        fields: dict[str, Any] = {
            "x": node.y,
            "scale": node.scale,
            "block_size": node.blocks[axis:],
        }
        grow.keep(sketch.add(model.BlockScaleDequantize, **fields).y, size)


def _extension(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(*_ANY_RANK)
    axis = grow.rng.randrange(x.rank)
    shuffled = tuple(grow.rng.sample(range(x.rank), x.rank))
    match grow.pick(("reshape", "transpose", "slice", "concatenate", "gather", "math")):
        case "reshape":
            dims = [x.dims[each] for each in shuffled]
            cut = grow.rng.randrange(x.rank) + 1
            y = extension.add_reshape(sketch, x, (math.prod(dims[:cut]), *dims[cut:]))
        case "transpose":
            y = extension.add_transpose(sketch, x, shuffled)
        case "slice":
            ranges = (
                slice(grow.rng.randint(0, (n - 1) // 2), n, grow.pick((1, 1, 2))) for n in x.dims
            )
            y = extension.add_slice(sketch, x, *ranges)
        case "concatenate":
            other, other_size = grow.partner(x.dims, broadcast=False)
            y = sketch.add(model.Concatenate, parts=(x, other), axis=axis).y
            size += other_size
        case "gather":
            count = grow.rng.randint(1, 2 * x.dims[axis])
            index = sketch.tensor("index", (count,), grow.pick((DataType.INT32, DataType.INT64)))
            y = sketch.add(model.Gather, x=x, index=index, axis=axis).y
        case _:
            y = sketch.add(model.Cos, x=x).y
            if grow.chance(0.5):
                y = sketch.add(model.Pow, x=sketch.apply("ABS", y), exponent=sketch.constant(1.5)).y
            elif grow.chance(0.5):
                y = sketch.add(model.Mod, x=x, divisor=sketch.constant(0.75)).y
    grow.keep(y, size)


def _convolution(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(3, 4, 4, 4, 5, fits=lambda dims: dims[1] <= 256)
    channels, lengths = x.dims[1], x.dims[2:]
    groups = grow.pick([1, 1, 1, channels, *(each for each in (2, 4) if channels % each == 0)])
    width = grow.pick((1, 2) if groups > 4 else (1, 3, 8, 16))
    window = tuple(grow.pick((1, 2, 3, 3)) for _ in lengths)
    dilation = tuple(grow.pick((1, 1, 1, 2)) for _ in lengths)
    spans = [step * (taps - 1) for step, taps in zip(dilation, window, strict=True)]
    geometry: dict[str, Any] = {
        "stride": tuple(grow.pick((1, 1, 2)) for _ in lengths),
        "dilation": dilation,
        "pre": tuple(span // 2 for span in spans),
        "post": tuple(span - span // 2 + grow.pick((0, 0, 1)) for span in spans),
        "flip": grow.chance(0.15),
    }
    filters = (groups * width, channels // groups, *window)
    fields = convolution.settings(x.rank, **geometry)
    w = sketch.tensor("w", filters)
    y = sketch.add(model.ConvolutionFwd, x=x, w=w, **fields).y
    grow.keep(y, 2 * size)
    if grow.chance(0.3):
        dx = sketch.add(
            model.ConvolutionBwd, dy=y, w=w, dx=sketch.virtual(dims=x.dims), **fields
        ).dx
        grow.keep(dx, 8 * size)
    if grow.chance(0.3):
        dy, dy_size = grow.partner(y.dims, broadcast=False)
        written = sketch.virtual(sketch.compute, filters)
        dw = sketch.add(model.ConvolutionWrw, dy=dy, x=x, dw=written, **fields).dw
        grow.keep(dw, size * dy_size * y.volume / y.dims[1])


def _matmul(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(2, 2, 3, 4)
    if x.dims[-2] <= 64 and grow.chance(0.25):
        other, other_size = grow.partner(x.dims, broadcast=False)
        swapped = extension.add_transpose(
            sketch, other, (*range(x.rank - 2), x.rank - 1, x.rank - 2)
        )
        y = sketch.add(model.Matmul, a=x, b=swapped, c=sketch.virtual(sketch.compute)).c
        grow.keep(y, size * other_size * x.dims[-1])
        return
    batch = [grow.pick((1, length)) for length in x.dims[:-2]]
    widths = SIZES[:4] if x.dims[-1] < 4 else SIZES
    dims = (*batch, x.dims[-1], grow.pick(widths))
    weight = sketch.tensor("weight", dims, layout=grow.pick((None, "swapped")))
    grow.keep(matmul.add_matmul(sketch, x, weight), 2 * size)


def _moe(grow: Grower) -> None:
    sketch, (x, size) = grow.sketch, grow.operand(2, 3, fits=lambda dims: dims[-1] >= 4)
    token = extension.add_reshape(sketch, x, (1, x.volume // x.dims[-1], x.dims[-1]))
    experts, width = grow.rng.randint(1, 4), grow.pick(SIZES)
    if grow.chance(0.25):
        sketch.intermediate = sketch.compute
        grow.keep(moe.add_weight_gradient(sketch, token, experts, width), size * token.dims[1])
    else:
        mode = grow.pick(moe.MODES)
        grow.keep(moe.add_grouped(sketch, mode, token, experts, width), 2 * size)


def _attention(grow: Grower) -> None:
    sketch = grow.sketch
    q, size = grow.operand(4, fits=lambda dims: dims[3] <= 256 and dims[0] * dims[1] <= 64)
    batch, heads, queries, depth = q.dims
    if size > 2 or q.data_type is not sketch.io:
        q = sketch.apply("MUL", q, 1 / size, out_0=sketch.virtual(sketch.io))
    keys = grow.pick(LARGE_SIZES[:-2] if grow.large else SIZES)
    shared = (batch, grow.pick((1, heads)), keys)
    k = sketch.tensor("k", (*shared, depth))
    v = sketch.tensor("v", (*shared, grow.pick((depth, 8))))
    scores = (batch, heads, queries, keys)
    options: dict[str, Any] = grow.pick(
        (
            {},
            {"causal_mask": True, "alibi_mask": grow.chance(0.3)},
            {"causal_mask_bottom_right": True},
            {"left_bound": grow.rng.randrange(5), "right_bound": grow.rng.randrange(3)},
        )
    )
    fields = {"q": q, "k": k, "v": v} | attention.features(
        sketch,
        scores,
        bias=tuple(grow.pick((1, length)) for length in scores) if grow.chance(0.3) else None,
        padded=grow.chance(0.25),
        dropout="random" if grow.chance(0.15) else "",
        **options,
    )
    if grow.chance(0.7):
        grow.keep(sketch.add(model.Sdpa, **fields).o, 2)
        return
    first = sketch.add(model.Sdpa, stats=sketch.virtual(sketch.compute), **fields)
    do = sketch.tensor("do", first.o.dims)
    node = sketch.add(model.SdpaBackward, o=first.o, stats=first.stats, do=do, **fields)
    grow.keep(node.dq, 4)
    for gradient in (node.dk, node.dv):
        grow.keep(gradient, 4 * math.sqrt(heads * queries))


STEPS: dict[str, Callable[[Grower], None]] = {
    "pointwise": _pointwise,
    "batchnorm": _batchnorm,
    "norm": _norm,
    "reduction": _reduction,
    "resample": _resample,
    "block_scale": _block_scale,
    "extension": _extension,
    "convolution": _convolution,
    "matmul": _matmul,
    "moe": _moe,
    "attention": _attention,
}


def draw_random(sketch: Sketch, seed: int, families: Sequence[str], large: bool) -> None:
    grow = Grower(sketch, seed, large)
    for _ in range(grow.rng.randint(2, 7)):
        is_glue = "pointwise" in families and grow.chance(0.4)
        STEPS["pointwise" if is_glue else grow.pick(families)](grow)
        grow.vary()
    grow.finish()


def random_graph(
    seed: int, families: Iterable[str] | None = None, *, large: bool = False
) -> GraphSpec:
    """A valid graph of those families' operations, with pointwise nodes and views between them.

    Its tensors have about two thousand elements, or if `large` half a million.
    """
    wanted = set(STEPS if families is None else families)
    used = [family for family in STEPS if family in wanted]
    if not used:
        raise ValueError(f"random graphs need at least one of the families {', '.join(STEPS)}")
    sketch = Sketch()
    draw_random(sketch, seed, used, large)
    return sketch.graph(f"random/{seed}")
