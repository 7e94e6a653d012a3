"""Checks of convolution and matmul that run on a GPU or under Triton's interpreter."""

import json
import random
import re

import numpy as np

from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import compare, make_inputs, run_plan
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.model import GraphError
from tests.gpu.contraction_cases import BF16, CASES, E4M3, FLOAT, HALF, INT8, convolution, matmul
from tests.gpu.helpers import INTERPRETER, drafts


def check(handle, engine, graph, knobs, label, actual=None, spoil=None):
    """`actual` is the graph with the shapes that override `graph`'s."""
    overrides = actual and {
        tensor.uid: (tensor.dims, tensor.strides) for tensor in actual.inputs + actual.outputs
    }
    inputs = make_inputs(actual or graph, 0)
    if spoil:
        spoil(inputs[graph.inputs[0].uid])
    plan = build_plan(handle, lower(graph, handle), engine, knobs)
    outputs = run_plan(handle, plan, graph, inputs, overrides=overrides)
    report = compare(actual or graph, inputs, outputs)
    assert report.passed, f"{label} with {knobs}: {report}"


def named(handle, engine, pattern, knobs, spoil=None):
    names = [name for name in CASES if re.fullmatch(pattern, name)]
    assert names
    for name in names:
        check(handle, engine, CASES[name](), knobs, name, spoil=spoil)


def one_nan(handle, engine, pattern, knobs):
    """It must reach the results whose windows hold it, and none that only padding touches."""

    def spoil(first):
        first[tuple(size // 2 for size in first.shape)] = np.nan
        first[(0,) * (first.ndim - 2) + (1, 4)] = np.nan

    named(handle, engine, pattern, knobs, spoil)


def exceeding_boxes(handle, engine):
    """In a weight gradient, the first and last pixels meet only some of the taps."""
    knobs = {"product.feed": "descriptors", "product.rows": 64, "product.columns": 64}

    def spoil(x):
        x[0, 0, 0, 0] = x[-1, -1, -1, -1] = np.nan

    for size, more in ((3, {}), (5, {}), (3, {"dilation": 2}), (4, {"padding": (1, 1)})):
        graph = convolution("weights", (1, 64, 15, 31), 64, size, **more)
        assert "descriptors" in drafts(graph, knobs=knobs)[0].report.strategy
        check(handle, engine, graph, knobs, f"{size} taps, {more}", spoil=spoil)


def _random_convolution(pick, draw):
    count, groups = pick([1, 2, 2, 2, 3]), pick([1, 1, 1, 2, 3])
    lengths = [draw(1, (13, 8, 5)[count - 1]) for _ in range(count)]
    settings = {
        "direction": pick(["forward", "data", "weights"]),
        "image": (pick([1, 2, 4]), groups * pick([1, 2, 3, 4, 8, 12, 16]), *lengths),
        "filters": groups * pick([1, 2, 4, 5, 8, 16]),
        "size": tuple(draw(1, 5 - count) for _ in lengths),
        "stride": tuple(pick([1, 1, 2, 3]) for _ in lengths),
        "dilation": pick([1, 1, 2]),
        "groups": groups,
        "padding": pick([None, (0, 0), (2, 1), (0, 3)]),
        "data_type": pick([BF16, BF16, HALF, FLOAT, E4M3, INT8]),
        "last": pick([True, False]),
        "flip": pick([False, False, True]),
    }
    # A virtual dx keeps its declared dims, so only an output can follow overrides.
    settings["epilogue"] = settings["direction"] != "data" and pick([True, False])
    batch, channels = settings["image"][:2]
    smaller = (draw(1, batch), channels, *(draw(max(1, n - 3), n) for n in lengths))
    return convolution, settings, {"image": smaller}


def _random_matmul(pick, draw):
    sizes = {"m": pick([1, 5, 32, 70]), "n": pick([1, 7, 16, 48]), "k": pick([2, 24, 33, 64, 130])}
    kinds = [(BF16, BF16), (HALF, HALF), (FLOAT, FLOAT), (E4M3, E4M3), (INT8, INT8), (BF16, E4M3)]
    settings = {
        "batches": pick([((), ()), ((3,), (3,)), ((4,), (2,)), ((1,), (3,)), ((2, 1), (1, 3))]),
        "types": pick(kinds),
        "transposed": pick(["", "a", "b", "ab"]),
        "epilogue": pick([True, False]),
    }
    return matmul, sizes | settings, {name: draw(1, size) for name, size in sizes.items()}


def random_problems(handle, engine, seeds):
    """Random geometry, types and knobs; a quarter of them with overridden shapes."""
    checked = 0
    for seed in range(*seeds):
        generator = random.Random(seed)
        pick = generator.choice
        invent = pick([_random_convolution] * 3 + [_random_matmul])
        make, settings, smaller = invent(pick, generator.randint)
        knobs = {
            "product.repack": pick(["on", "on", "off"]),
            "product.feed": pick(["pointers", "descriptors", "resident"]),
            "product.transpose": pick(["auto", "on", "off"]),
            "product.shares": pick([1, 1, 2, 4]),
            "product.rows": pick([32, 64]),
            "product.columns": pick([16, 32, 64]),
            "product.depth": pick([16, 32, 64]),
        }
        if make is convolution:
            knobs |= {"direct.strip": pick([0, 2, 4]), "direct.threads": 512}
        is_overridden = generator.random() < 0.25
        try:
            graph = make(**settings, is_override_shape_enabled=is_overridden)
            actual = make(**settings | smaller) if is_overridden else None
        except GraphError:
            continue
        check(handle, engine, graph, knobs, f"seed {seed}: {settings}", actual)
        checked += 1
    assert checked > len(range(*seeds)) // 2


def interpreted(name, arguments):
    """Run a check, given its arguments as JSON, in a process that has TRITON_INTERPRET set."""
    checks = (named, one_nan, exceeding_boxes, random_problems)
    chosen = {each.__name__: each for each in checks}[name]
    with Handle("cpu", plugins=[INTERPRETER]) as handle:
        chosen(handle, "INTERPRETED_TRITON", *json.loads(arguments))
