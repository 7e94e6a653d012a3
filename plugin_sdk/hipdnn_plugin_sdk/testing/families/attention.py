"""Attention with each of its options, forward and backward."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.model import DataType, DiagonalAlignment, Dims, TensorSpec, ceil_div
from hipdnn_backend.model.operations.attention import block_mask_dims
from hipdnn_plugin_sdk.testing.families import extension, matmul
from hipdnn_plugin_sdk.testing.sketch import FLOATS, LAYOUTS, Case, Size, Sketch, case, quick_if

_INT = DataType.INT32
_RIGHT = DiagonalAlignment.BOTTOM_RIGHT
_PAGE = 4


def _operands(
    sketch: Sketch, sizes: Dims, kv_heads: Dims, width: int | None, ragged: str = ""
) -> dict[str, TensorSpec]:
    """`sizes` is (batch, heads, queries, keys, features)."""
    batch, heads, queries, keys, features = sizes
    key_heads, value_heads = kv_heads or (heads, heads)
    shapes = {
        "q": (batch, heads, queries, features),
        "k": (batch, key_heads, keys, features),
        "v": (batch, value_heads, keys, width or features),
    }
    return {
        name: sketch.tensor(name, dims, **_raggedness(sketch, dims, ragged))
        for name, dims in shapes.items()
    }


def _raggedness(sketch: Sketch, dims: Dims, unit: str) -> dict[str, Any]:
    """The fields of a tensor whose offsets count "elements" or "tokens"; none for no unit."""
    if not unit:
        return {}
    data_type = _INT if unit == "elements" else DataType.INT64
    return {
        "layout": "bshd",
        "ragged_offset": sketch.tensor("offsets", (dims[0] + 1, 1, 1, 1), data_type, "dense"),
        "ragged_offset_multiplier": 1 if unit == "elements" else dims[1] * dims[3],
    }


def features(
    sketch: Sketch,
    scores: Dims,
    bias: Dims | None = None,
    padded: bool | Dims = False,
    dropout: str = "",
    scale: str = "",
    **settings: Any,
) -> dict[str, Any]:
    """The fields that both directions share. `padded` may list the query, then the key, lengths."""
    batch = scores[0]
    if bias is not None:
        settings["attn_mask"] = sketch.tensor("bias", bias, layout="dense")
    if padded:
        lengths = (None, None) if padded is True else (padded[:batch], padded[batch:])
        for name, values in zip(("seq_len_q", "seq_len_kv"), lengths, strict=True):
            settings[name] = sketch.tensor(name, (batch, 1, 1, 1), _INT, "dense", values)
        settings["padding_mask"] = True
    if dropout == "random":
        for name in ("seed", "offset"):
            settings[name] = sketch.tensor(name, (1, 1, 1, 1), DataType.INT64, "dense")
        settings["dropout_probability"] = 0.3
    elif dropout:
        settings["dropout_mask"] = sketch.parameter("dropout_mask", (1, *scores[1:]))
        settings["dropout_scale"] = sketch.parameter("dropout_scale", (1,))
    if scale:
        settings["scale"] = (
            sketch.host_scalar("scale") if scale == "host" else sketch.parameter("scale", (1,))
        )
    return settings


def _paged(sketch: Sketch, port: str, tensor: TensorSpec) -> dict[str, Any]:
    batch, heads, keys, width = tensor.dims
    pages = ceil_div(keys, _PAGE)
    return {
        port: sketch.tensor(port, (batch * pages + 1, heads, _PAGE, width)),
        f"page_table_{port}": sketch.tensor(
            f"page_table_{port}", (batch, 1, pages, 1), _INT, "dense"
        ),
        "max_seq_len_kv": keys,
    }


def forward(
    sketch: Sketch,
    sizes: Dims,
    kv_heads: Dims = (),
    width: int | None = None,
    ragged: str = "",
    paged: str = "",
    sink: bool = False,
    tiles: bool = False,
    fp8: str = "",
    outputs: tuple[str, ...] = ("stats",),
    **options: Any,
) -> None:
    batch, heads = sizes[:2]
    fields: dict[str, Any] = _operands(sketch, sizes, kv_heads, width, ragged)
    for port in paged:
        fields |= _paged(sketch, port, fields[port])
    fields |= features(sketch, sizes[:4], **options)
    if sink:
        fields["sink_token"] = sketch.parameter("sink", (1, heads, 1, 1))
    if tiles:
        dims = block_mask_dims(sizes[:4])
        fields["block_mask"] = sketch.tensor("block_mask", dims, DataType.UINT8, "dense")
    if fp8:
        dims = (batch, fields["k"].dims[1], 1, 1) if fp8 == "heads" else (1, 1, 1, 1)
        fields |= {f"descale_{port}": sketch.parameter(f"descale_{port}", dims) for port in "qkv"}
    if fp8 == "weights":
        for name, value in (("scale_s", 256), ("descale_s", 1 / 256), ("scale_o", 2)):
            fields[name] = sketch.parameter(name, (1, 1, 1, 1), value)
    node = sketch.add(
        model.Sdpa, generate_stats="stats" in outputs, **fields, **sketch.virtuals(*outputs)
    )
    sketch.statistics(node, *outputs)
    data_type = DataType.BFLOAT16 if fp8 in ("heads", "scalars") else None
    sketch.result(node.o, "o", data_type, **_raggedness(sketch, node.o.dims, ragged))


def add_backward(sketch: Sketch, ragged: str = "", **fields: Any) -> model.SdpaBackward:
    rows = fields["q"].dims[:3]
    dims = (*rows, fields["v"].dims[3])
    for name in ("o", "do"):
        fields[name] = sketch.tensor(name, dims, **_raggedness(sketch, dims, ragged))
    if "attn_mask" in fields:
        fields["dbias"] = sketch.virtual()
    if "dropout_mask" in fields:
        fields["dropout_scale_inv"] = sketch.parameter("dropout_scale_inv", (1,))
    return sketch.add(model.SdpaBackward, stats=sketch.parameter("stats", (*rows, 1)), **fields)


def backward(
    sketch: Sketch,
    sizes: Dims,
    kv_heads: Dims = (),
    width: int | None = None,
    ragged: str = "",
    **options: Any,
) -> None:
    operands = _operands(sketch, sizes, kv_heads, width, ragged)
    node = add_backward(sketch, ragged, **operands, **features(sketch, sizes[:4], **options))
    for port in ("dq", "dk", "dv"):
        gradient = getattr(node, port)
        sketch.result(gradient, port, **_raggedness(sketch, gradient.dims, ragged))
    if node.dbias is not None:
        sketch.result(node.dbias, "dbias", layout="dense")


def padding_is_not_read(sketch: Sketch) -> None:
    values = np.random.default_rng(0).standard_normal((2, 1, 12, 16))
    values[0, :, 5:] = np.nan
    operands = {name: sketch.tensor(name, values.shape, values=values) for name in "qkv"}
    fields = features(sketch, (2, 1, 12, 12), padded=(5, 12, 5, 12))
    sketch.result(sketch.add(model.Sdpa, **operands, **fields).o, "o")


def extreme_bias(sketch: Sketch) -> None:
    """Whole blocks of keys at -inf before a row's first live key, and scores that overflow exp."""
    bias = np.zeros((4, 150))
    bias[0, :140], bias[1], bias[2], bias[3, 75] = -np.inf, -np.inf, -200, 200
    operands = _operands(sketch, (1, 1, 4, 150, 16), (), None)
    mask = sketch.parameter("bias", bias.shape, bias)
    node = sketch.add(model.Sdpa, attn_mask=mask, stats=sketch.virtual(), **operands)
    sketch.statistics(node, "stats")
    sketch.result(node.o, "o")


def training_step(sketch: Sketch) -> None:
    """Both directions in one graph, which must drop the same weights."""
    sizes = (1, 2, 9, 9, 16)
    fields = _operands(sketch, sizes, (), None) | features(sketch, sizes[:4], dropout="random")
    first = sketch.add(model.Sdpa, stats=sketch.virtual(), o=sketch.virtual(sketch.io), **fields)
    do = sketch.tensor("do", first.o.dims)
    node = sketch.add(model.SdpaBackward, o=first.o, stats=first.stats, do=do, **fields)
    for port in ("dq", "dk", "dv"):
        sketch.result(getattr(node, port), port)


def transformer_layer(sketch: Sketch) -> None:
    x = sketch.tensor("x", (2, 9, 32))
    packed = sketch.apply(
        "IDENTITY", matmul.add_linear(sketch, x, 96), out_0=sketch.virtual(sketch.io)
    )
    heads = extension.add_transpose(
        sketch, extension.add_reshape(sketch, packed, (2, 9, 6, 16)), (0, 2, 1, 3)
    )
    operands = {
        name: extension.add_slice(sketch, heads, slice(None), slice(2 * at, 2 * at + 2))
        for at, name in enumerate("qkv")
    }
    o = sketch.add(model.Sdpa, causal_mask=True, **operands).o
    merged = extension.add_reshape(sketch, extension.add_transpose(sketch, o, (0, 2, 1, 3)), x.dims)
    sketch.result(sketch.apply("ADD", merged, x))


def override(sketch: Sketch) -> None:
    q, k, v = _operands(sketch, (2, 2, 20, 40, 16), (), None).values()
    o = sketch.result(sketch.add(model.Sdpa, q=q, k=k, v=v, causal_mask_bottom_right=True).o, "o")
    for batch, queries, keys in ((1, 1, 33), (2, 7, 7)):
        rows, columns = (batch, 2, queries, 16), (batch, 2, keys, 16)
        sketch.resize({q: rows, o: rows, k: columns, v: columns})


_TINY = (2, 2, 9, 13, 16)
_QUICK: list[dict[str, Any]] = [
    {},
    {"causal_mask": True, "kv_heads": (1, 1)},
    {"bias": (1, 2, 9, 13), "padded": True},
    {"dropout": "random"},
]
_SMALL: list[dict[str, Any]] = [
    {"causal_mask_bottom_right": True},
    {"causal_mask": True, "left_bound": 3},
    {"left_bound": 0, "right_bound": 0},
    {"left_bound": 2, "right_bound": 3, "diagonal_alignment": _RIGHT},
    {"left_bound": 4},
    {"causal_mask": True, "alibi_mask": True},
    {"bias": (2, 2, 9, 13)},
    {"bias": (2, 1, 1, 13)},
    {"bias": (9, 13)},
    {"padded": (0, 9, 4, 0)},
    {"padded": (9, 3, 4, 13), "causal_mask_bottom_right": True},
    {"ragged": "elements"},
    {"ragged": "tokens", "padded": True, "causal_mask": True},
    {"dropout": "mask"},
    {"scale": "host"},
    {"scale": "device"},
    {"attn_scale_value": -0.7},
    {"kv_heads": (1, 2), "width": 24},
]
_FORWARD_ONLY: list[dict[str, Any]] = [
    {"outputs": ()},
    {"outputs": ("max", "sum_exp"), "padded": True},
    {"outputs": ("rng_dump",), "dropout": "random", "causal_mask": True},
    {"sink": True, "outputs": ("stats", "max", "sum_exp")},
    {"sink": True, "padded": (9, 3, 4, 0), "causal_mask_bottom_right": True},
    {"paged": "kv", "padded": True, "kv_heads": (1, 1)},
    {"paged": "k", "padded": True},
    {"paged": "v", "padded": True, "layout": "bshd"},
    {"paged": "kv", "padded": True, "ragged": "tokens"},
]
_MEDIUM: list[tuple[Dims, dict[str, Any]]] = [
    ((2, 4, 197, 197, 64), {"layout": "bshd"}),
    ((1, 4, 515, 515, 128), {"causal_mask": True, "kv_heads": (2, 2)}),
    ((2, 2, 300, 420, 80), {"left_bound": 100, "causal_mask_bottom_right": True, "padded": True}),
    ((3, 2, 200, 200, 32), {"ragged": "tokens", "dropout": "random"}),
    ((1, 2, 150, 260, 256), {"bias": (1, 1, 150, 260)}),
    ((2, 8, 1, 3001, 128), {"kv_heads": (2, 2), "padded": True}),
]


def cases() -> Iterator[Case]:
    half, bfloat = DataType.HALF, DataType.BFLOAT16
    for draw in (forward, backward):
        for options in _QUICK + _SMALL:
            yield case(draw, _TINY, **options)
            yield case(draw, _TINY, io=half, size=quick_if(options in _QUICK), **options)
        yield from (case(draw, _TINY, io=io) for io in (bfloat, DataType.DOUBLE))
        yield from (
            case(draw, _TINY, io=half, layout=layout)
            for layout in (*LAYOUTS[1:], "bshd", "repeated")
        )
        for sizes in ((1, 1, 1, 1, 1), (1, 3, 5, 70, 7), (1, 1, 70, 3, 40), (1, 1, 5, 6, 200)):
            yield case(draw, sizes, io=bfloat, causal_mask_bottom_right=True)
        yield case(draw, (7, 1, 16, 4, 8), padded=True)
        yield case(draw, (1, 6, 9, 9, 8), causal_mask=True, alibi_mask=True, kv_heads=(3, 2))
        yield case(draw, (1, 2, 200, 200, 64), causal_mask=True, size=Size.MEDIUM)
        for at, (large, options) in enumerate(_MEDIUM):
            yield case(draw, large, io=(half, bfloat)[at % 2], size=Size.MEDIUM, **options)
    for options in _FORWARD_ONLY:
        yield from (case(forward, _TINY, io=io, **options) for io in FLOATS[:2])
    fp8 = DataType.FP8_E4M3
    yield from (case(forward, (2, 2, 9, 40, 32), io=fp8, fp8=kind) for kind in ("scalars", "heads"))
    yield case(forward, (2, 2, 9, 40, 32), io=fp8, fp8="weights", outputs=("amax_s", "amax_o"))
    yield case(forward, (2, 2, 300, 1100, 32), io=half, tiles=True, size=Size.MEDIUM)
    yield case(
        forward, (2, 8, 1, 2050, 64), io=half, paged="kv", padded=True, sink=True, size=Size.MEDIUM
    )
    for draw_fixed in (
        padding_is_not_read,
        extreme_bias,
        training_step,
        transformer_layer,
        override,
    ):
        yield from (case(draw_fixed, io=io) for io in FLOATS[:2])
