"""Attention and grouped matmul over several tiles, with the knobs that reach each schedule."""

import os

import numpy as np

from hipdnn_backend import model
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import make_inputs, run_plan
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.model import DataType, DiagonalAlignment, MoeGroupedMatmulMode
from hipdnn_plugin_sdk.testing import check_case
from hipdnn_plugin_sdk.testing.families import attention, moe
from hipdnn_plugin_sdk.testing.families.attention import backward, forward
from hipdnn_plugin_sdk.testing.sketch import case
from tests.gpu.helpers import INTERPRETER

HALF, BFLOAT16, FP8 = DataType.HALF, DataType.BFLOAT16, DataType.FP8_E4M3
NONE, GATHER, SCATTER = (MoeGroupedMatmulMode[name] for name in ("NONE", "GATHER", "SCATTER"))
INTERPRETING = {"TRITON_INTERPRET": "1"}
MISASSEMBLED = ("random/815-large", "random/671-large", "random/231-large")
"""Float32 attention that faults or gives NaN on sm_90 if ptxas 12.8 assembles it."""


def interpreter(arch):
    """A handle and its engine, in a process that was started with `INTERPRETING`."""
    os.environ["INTERPRETED_TARGET"] = arch
    return Handle("cpu", plugins=[INTERPRETER]), "INTERPRETED_TRITON"


def check(where, chosen, knobs):
    handle, engine = where
    with handle:
        check_case(chosen, handle, engine, knobs)


def run_with(where, chosen, *variants):
    """The outputs of one plan for each set of changed inputs, by name. A stray write raises."""
    (handle, engine), graph = where, chosen.graph().validated()
    by_name = {tensor.name: tensor for tensor in graph.inputs}
    with handle, lower(graph, handle) as descriptor:
        plan, results = build_plan(handle, descriptor, engine), []
        for variant in variants:
            inputs = make_inputs(graph)
            for name, values in variant.items():
                uid = by_name[name].uid
                inputs[uid] = np.resize(np.array(values, inputs[uid].dtype), inputs[uid].shape)
            results.append(list(run_plan(handle, plan, graph, inputs).values()))
        return results


def gated(sketch, sizes):
    """Pointwise nodes before the bias and after the output."""
    batch, heads, queries, keys, features = sizes
    q = sketch.tensor("q", (batch, heads, queries, features))
    k, v = (sketch.tensor(name, (batch, heads, keys, features)) for name in "kv")
    bias = sketch.apply("TANH_FWD", sketch.tensor("bias", (1, heads, queries, keys)))
    o = sketch.add(model.Sdpa, q=q, k=k, v=v, attn_mask=bias).o
    sketch.result(
        sketch.apply("MUL", o, sketch.apply("SIGMOID_FWD", sketch.tensor("gate", o.dims)))
    )


def lowest_bias(sketch):
    """Frameworks mask with the lowest float, under which a whole row is uniform, not empty."""
    bias = np.zeros((3, 20))
    bias[0, 2:], bias[1] = (np.finfo(np.float32).min,) * 2
    q, k = (sketch.tensor(name, (1, 1, n, 16), values=0) for name, n in (("q", 3), ("k", 20)))
    rows = np.arange(20.0)[:, None] + np.zeros(16)
    v = sketch.tensor("v", (1, 1, 20, 16), values=rows)
    o = sketch.add(model.Sdpa, q=q, k=k, v=v, attn_mask=sketch.parameter("bias", (3, 20), bias)).o
    sketch.result(o, expected=np.array([0.5, 9.5, 9.5])[:, None] + np.zeros(o.dims))


def narrow_cache(sketch):
    q = sketch.tensor("q", (1, 4, 2, 32))
    k, v = (sketch.tensor(name, (1, 2, 40, 32), FP8) for name in "kv")
    descale = sketch.parameter("descale", (1, 2, 1, 1))
    sketch.result(sketch.add(model.Sdpa, q=q, k=k, v=v, descale_k=descale, descale_v=descale).o)


def odd_offsets(sketch):
    """The second entry starts where no vector can be loaded, and the first where one can."""
    dims = (2, 1, 20, 16)
    offsets = sketch.tensor(
        "offsets", (3, 1, 1, 1), DataType.INT32, values=np.reshape((0, 323, 643), (3, 1, 1, 1))
    )
    fields = {name: sketch.tensor(name, dims, ragged_offset=offsets) for name in "qkv"}
    sketch.result(sketch.add(model.Sdpa, **fields).o, ragged_offset=offsets)


def resized_training(sketch):
    sizes = (3, 2, 40, 40, 16)
    fields = {name: sketch.tensor(name, (3, 2, 40, 16)) for name in "qkv"}
    fields |= attention.features(sketch, sizes[:4], bias=(3, 1, 40, 40), dropout="random")
    node = attention.add_backward(sketch, causal_mask=True, **fields)
    dq, dk, dv, dbias = (sketch.result(getattr(node, p), p) for p in ("dq", "dk", "dv", "dbias"))
    for batch, queries, keys in ((2, 17, 33), (1, 1, 1)):
        dims = dict.fromkeys((node.q, node.o, node.do, dq), (batch, 2, queries, 16))
        dims |= dict.fromkeys((node.k, node.v, dk, dv), (batch, 2, keys, 16))
        dims |= dict.fromkeys((node.attn_mask, dbias), (batch, 1, queries, keys))
        sketch.resize(dims | {node.stats: (batch, 2, queries, 1)})


def resized_routing(sketch):
    token = sketch.tensor("token", (1, 50, 24))
    y = sketch.result(moe.add_grouped(sketch, NONE, token, 3, 20))
    for rows in (1, 33):
        sketch.resize({token: (1, rows, 24), y: (1, rows, 20)})


_QUERY_TILES = {"attention.rows": 16, "attention.step": 16}
_ALL_TILES = {**_QUERY_TILES, "attention.key_rows": 16, "attention.key_step": 16}
_DESCRIPTORS = {"attention.descriptors": "on"}
_SPLIT = {"attention.splits": 3}
_SIZES = (2, 2, 37, 53, 16)
_WINDOW = {
    "left_bound": 20,
    "right_bound": 17,
    "diagonal_alignment": DiagonalAlignment.BOTTOM_RIGHT,
}
_LENGTHS = (37, 18, 5, 53)

ATTENTION = {
    "window": (case(forward, _SIZES, io=HALF, **_WINDOW), _QUERY_TILES | _DESCRIPTORS),
    "padded": (
        case(forward, _SIZES, io=HALF, padded=_LENGTHS, causal_mask_bottom_right=True),
        _QUERY_TILES,
    ),
    "split": (case(forward, _SIZES, padded=_LENGTHS, sink=True, **_WINDOW), _QUERY_TILES | _SPLIT),
    "packed heads": (
        case(forward, (2, 6, 7, 53, 80), (2, 2), io=BFLOAT16, causal_mask=True, alibi_mask=True),
        _QUERY_TILES | _DESCRIPTORS,
    ),
    "paged decoding": (
        case(forward, (2, 4, 1, 70, 16), (1, 1), io=HALF, paged="kv", padded=True),
        _QUERY_TILES | _SPLIT,
    ),
    "ragged": (case(forward, _SIZES, io=HALF, ragged="elements", dropout="random"), _QUERY_TILES),
    "odd offsets": (case(odd_offsets, io=HALF), _QUERY_TILES),
    "shared draws": (case(forward, (2, 4, 5, 36, 16), (2, 2), dropout="random"), _QUERY_TILES),
    "backward shared draws": (
        case(backward, (2, 1, 20, 36, 16), io=HALF, ragged="elements", dropout="random"),
        _ALL_TILES,
    ),
    "ragged decoding": (
        case(forward, (2, 1, 1, 1, 16), io=HALF, ragged="tokens", padded=(1, 0, 1, 0)),
        {},
    ),
    "fp8": (case(forward, (1, 2, 20, 40, 32), io=FP8, fp8="weights"), _QUERY_TILES | _SPLIT),
    "fp8 cache": (case(narrow_cache, io=BFLOAT16), _QUERY_TILES),
    "gated": (case(gated, (1, 2, 20, 40, 16), io=HALF), _QUERY_TILES),
    "lowest bias": (case(lowest_bias, io=HALF), _QUERY_TILES),
    "too wide": (case(forward, (1, 1, 3, 5, 300), io=HALF, causal_mask=True), {}),
    "backward window": (
        case(backward, (1, 4, 37, 53, 16), (2, 2), 48, io=HALF, **_WINDOW),
        _ALL_TILES | _DESCRIPTORS,
    ),
    "backward ragged": (
        case(backward, _SIZES, ragged="tokens", padded=_LENGTHS, causal_mask=True),
        _ALL_TILES,
    ),
    "backward bias": (
        case(backward, _SIZES, io=HALF, bias=(2, 1, 53), padded=_LENGTHS),
        _ALL_TILES,
    ),
    "backward resized": (case(resized_training, io=HALF), _ALL_TILES),
}

_MATRIX_TILES = {"product.rows": 16, "product.columns": 16, "product.depth": 16}
_BOXES = _MATRIX_TILES | {"product.feed": "descriptors"}
_ROUTED = (3, 180, 24, 24)

GROUPED = {
    "long group": (case(moe.grouped, NONE, _ROUTED, io=HALF, starts=(0, 0, 170)), _BOXES),
    "gather": (case(moe.grouped, GATHER, (3, 30, 24, 24), io=HALF, repeats=2), _BOXES),
    "scatter with unowned rows": (
        case(moe.grouped, SCATTER, (2, 1100, 8, 8), gated=True, io=HALF, starts=(1050, 1070)),
        {"product.rows": 256},
    ),
    "fp8": (case(moe.grouped, NONE, (2, 20, 32, 16), io=FP8), {}),
    "weights": (case(moe.weight_gradient, (3, 70, 24, 40), starts=(0, 33, 33)), _MATRIX_TILES),
    "resized": (case(resized_routing, io=HALF), _MATRIX_TILES),
}
