"""Matrix products grouped by expert."""

from collections.abc import Iterator
from typing import Any

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Dims, MoeGroupedMatmulMode, TensorSpec
from hipdnn_plugin_sdk.testing.sketch import FLOATS, Case, Size, Sketch, case, quick_if

MODES = [mode for mode in MoeGroupedMatmulMode if mode.value >= 0]
_TOP_K = 2


def _offsets(sketch: Sketch, groups: int, starts: Dims | None) -> TensorSpec:
    return sketch.tensor("first_token_offset", (groups, 1, 1), DataType.INT32, "dense", starts)


def add_grouped(
    sketch: Sketch,
    mode: MoeGroupedMatmulMode,
    token: TensorSpec,
    experts: int,
    width: int,
    repeats: int = 1,
    starts: Dims | None = None,
) -> TensorSpec:
    rows = token.dims[1]
    routing: dict[str, Any] = {}
    if mode is MoeGroupedMatmulMode.GATHER:
        routing["token_index"] = sketch.tensor("token_index", (1, _TOP_K * rows, 1), DataType.INT32)
    elif mode is MoeGroupedMatmulMode.SCATTER:
        for name in ("token_index", "token_ks"):
            routing[name] = sketch.tensor(name, (1, rows, 1), DataType.INT32)
        routing["top_k"] = min(_TOP_K, experts)
    return sketch.add(
        model.MoeGroupedMatmul,
        mode=mode,
        token=token,
        weight=sketch.tensor("weight", (experts, token.dims[2], width)),
        first_token_offset=_offsets(sketch, repeats * experts, starts),
        **routing,
    ).output


def add_weight_gradient(
    sketch: Sketch, token: TensorSpec, experts: int, width: int, starts: Dims | None = None
) -> TensorSpec:
    doutput = sketch.tensor("doutput", (1, token.dims[1], width))
    offsets = _offsets(sketch, experts, starts)
    return sketch.add(
        model.MoeGroupedMatmulBwd, doutput=doutput, token=token, first_token_offset=offsets
    ).dweight


def grouped(
    sketch: Sketch, mode: MoeGroupedMatmulMode, sizes: Dims, gated: bool = False, **options: Any
) -> None:
    """`sizes` is (experts, rows, depth, width)."""
    experts, rows, depth, width = sizes
    y = add_grouped(
        sketch, mode, sketch.tensor("token", (1, rows, depth)), experts, width, **options
    )
    if gated:
        y = sketch.apply(
            "MUL", sketch.apply("SIGMOID_FWD", y), sketch.tensor("gate", (1, y.dims[1], 1))
        )
    sketch.result(y)


def weight_gradient(sketch: Sketch, sizes: Dims, **options: Any) -> None:
    experts, rows, depth, width = sizes
    token = sketch.tensor("token", (1, rows, depth))
    sketch.result(add_weight_gradient(sketch, token, experts, width, **options), "dweight")


def cases() -> Iterator[Case]:
    small, medium = (3, 22, 19, 12), (8, 1030, 256, 200)
    for mode in MODES:
        yield from (
            case(grouped, mode, small, io=io, size=quick_if(io is DataType.HALF)) for io in FLOATS
        )
        yield from (
            case(grouped, mode, small, layout=layout)
            for layout in ("swapped", "padded", "misaligned")
        )
        yield case(grouped, mode, small, repeats=2)
        # The rows before the first group belong to no expert, and one expert has no rows.
        yield case(grouped, mode, small, starts=(4, 9, 9))
        yield case(grouped, mode, small, starts=(4, 9, 22), gated=True)
        yield case(grouped, mode, medium, io=DataType.BFLOAT16, size=Size.MEDIUM)
    yield case(grouped, MODES[0], (1, 1, 1, 1))
    yield case(grouped, MODES[0], (64, 100, 32, 32), io=DataType.HALF, size=Size.MEDIUM)
    yield from (
        case(weight_gradient, small, io=io, size=quick_if(io is DataType.HALF)) for io in FLOATS
    )
    yield case(weight_gradient, small, starts=(0, 0, 22), layout="swapped")
    yield case(weight_gradient, medium, io=DataType.BFLOAT16, size=Size.MEDIUM)
