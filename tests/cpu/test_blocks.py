"""Sizes that cross the edges of tiles, blocks and tasks, which the kit's small cases do not."""

import mmap

import numpy as np
import pytest

from hipdnn_backend import model
from hipdnn_backend.checking import compare, make_inputs
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import Sketch
from hipdnn_providers.cpu.processors import PROCESSORS
from tests.cpu.helpers import (
    ENGINE,
    attention,
    batchnorm,
    check,
    convolution,
    drafts,
    matmul,
    reduction,
    run,
)
from tests.sdk.helpers import plan_for

MAP_NORESERVE = 0x4000


def strategies(graph):
    return " | ".join(draft.report.strategy for draft in drafts(graph))


@pytest.mark.parametrize(
    "arguments",
    [
        (131, 531, 1301),
        (131, 531, 1301, "reversed"),
        (2101, 35, 19),
        (5, 703, 601, "reversed"),
        (19, 21, 4096),
        (1, 300, 1700),
        (2, 1100, 300),
        (601, 3, 4500),
        (67, 75, 1301, "dense", DataType.BFLOAT16),
        (67, 75, 1301, "reversed", DataType.DOUBLE),
        (33, 70, 50, "dense", DataType.FLOAT, (3, 2)),
    ],
    ids=str,
)
def test_matmul(arguments):
    check(matmul(*arguments))


@pytest.mark.parametrize("layout", ["last", "dense"])
@pytest.mark.parametrize("direction", ["forward", "data", "weights"])
@pytest.mark.parametrize(
    "arguments",
    [
        ((2, 150, 13, 11), 70, 3),
        ((4, 3, 47, 45), 20, 7, 2),
        ((2, 40, 36, 33), 36, 1),
        ((1, 8, 35, 38), 24, 4, 3),
        ((1, 280, 11, 70), 280, 3, 1, 280),
        # The padded width is a whole number of vectors, and a block of it is not.
        ((1, 3, 70, 302), 3, 3, 1, 3),
        ((2, 20, 19, 37), 20, 5, 2, 20),
        ((1, 36, 9, 20), 36, 3, 1, 9),
    ],
    ids=str,
)
def test_convolution(arguments, direction, layout):
    check(convolution(direction, *arguments, layout=layout))


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ((2, 1, 300, 300, 20), {"causal_mask": True}),
        ((1, 1, 70, 290, 33), {"left_bound": 100, "right_bound": 5}),
        ((20, 2, 1, 200, 16), {}),
        # With this many heads the backward pass is one launch.
        ((48, 24, 101, 270, 19), {"causal_mask_bottom_right": True}),
        ((24, 24, 290, 290, 1), {"left_bound": 70, "right_bound": 3}),
        ((6, 6, 1, 40, 70, [(1, 40), (0, 40), (1, 0), (1, 17)]), {}),
        ((12, 6, 104, 272, 16, [(104, 272), (97, 259), (0, 3), (17, 0)]), {"causal_mask": True}),
        # Lengths that end inside a vector, of sequences that would not.
        ((2, 2, 32, 112, 1, [(32, 112), (5, 99), (0, 3), (17, 0)]), {}),
    ],
    ids=str,
)
def test_attention(arguments, fields):
    sketch = attention(*arguments, **fields)
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    compare(graph, inputs, run(graph, inputs)).require()


@pytest.mark.parametrize(
    ("graph", "strategy"),
    [
        (batchnorm((8, 3, 101, 99)), "along rows, split"),
        (batchnorm((8, 37, 33, 31), "last"), "across rows, split"),
        (batchnorm((2, 2100, 5, 5), "last"), "across rows,"),
        (reduction((700, 1100), (0, 1), "MAX"), "along rows, split"),
        (reduction((300, 1500), (0,)), "across rows, split"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_folds(graph, strategy):
    assert strategy in strategies(graph)
    check(graph)


@pytest.mark.parametrize("io", [DataType.FLOAT, DataType.HALF, DataType.DOUBLE, DataType.INT8])
def test_transposes_go_by_tiles(io):
    sketch = Sketch(io)
    x, other = (
        sketch.tensor("x", (2, 301, 13, 21)),
        sketch.tensor("z", (2, 301, 13, 21), layout="last"),
    )
    sketch.result(sketch.apply("MAX", x, other), layout="last")
    assert "transposed tiles" in strategies(sketch.graph())
    check(sketch.graph())


@pytest.mark.parametrize(
    ("dims", "axes"), [((1 << 23,), (0,)), ((16, 1 << 19), (1,)), ((1 << 20, 8), (0,))], ids=str
)
def test_long_sums_stay_accurate(dims, axes):
    """One after another in float32, these would be wrong by a percent."""
    graph, term = reduction(dims, axes), np.float32(0.1)
    (total,) = run(graph, {graph.inputs[0].uid: np.full(dims, term)}).values()
    np.testing.assert_allclose(total, float(term) * dims[axes[0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("graph", "names"),
    [
        (matmul(64, 64, 64), ["product"]),
        (convolution("forward", (2, 32, 9, 9), 32, 1), ["product"]),
        (convolution("forward", (2, 32, 9, 9), 32, 1, layout="dense"), ["product"]),
        (convolution("forward", (2, 32, 9, 9), 32, 3), ["map", "product"]),
        (convolution("data", (2, 32, 9, 9), 32, 3), ["map", "product"]),
        (convolution("forward", (2, 32, 9, 9), 32, 3, groups=32, layout="dense"), ["stencil"]),
        (batchnorm((2, 32, 9, 9)), ["along_rows"]),
    ],
    ids=lambda each: "+".join(each) if isinstance(each, list) else "",
)
def test_launches(graph, names):
    assert [draft.program.name for draft in drafts(graph)] == names


def shuffled(dims, permutation, count):
    sketch = Sketch()
    x = sketch.tensor("x", dims)
    for _ in range(count):
        turned = sketch.add(model.Transpose, x=x, permutation=permutation).y
        x = sketch.add(model.Reshape, x=turned, y=sketch.virtual(dims=dims)).y
    sketch.result(sketch.apply("NEG", x))
    return sketch.graph()


@pytest.mark.parametrize(
    ("dims", "permutation", "launches"),
    [((6, 35), (1, 0), 5), ((2, 3, 5, 7), (2, 0, 3, 1), 5), ((6, 35), (0, 1), 1)],
)
def test_a_chain_of_views_is_cut_where_its_indices_do_not_cancel(dims, permutation, launches):
    graph = shuffled(dims, permutation, 14)
    assert len(drafts(graph)) == launches
    check(graph)


def test_hundreds_of_parts_with_override_shapes_can_be_concatenated():
    sketch = Sketch()
    parts = tuple(sketch.tensor(f"x{number}", (2, 3)) for number in range(600))
    y = sketch.result(sketch.add(model.Concatenate, parts=parts, axis=1).y)
    sketch.resize({parts[5]: (2, 2), y: (2, 1799)})
    assert drafts(sketch.graph().validated())


def test_attention_keeps_no_scores_in_the_workspace():
    sketch = Sketch()
    ports = {port: sketch.tensor(port, (1, 2, 4096, 64)) for port in "qkv"}
    sketch.result(sketch.add(model.Sdpa, **ports).o)
    (draft,) = drafts(sketch.graph())
    assert all(getattr(argument, "uid", 0) is not None for argument in draft.arguments)


def test_small_graphs_are_one_task():
    graphs = (batchnorm((2, 16, 8, 8)), matmul(16, 32, 32), reduction((64, 64), (0, 1)))
    assert {draft.tasks for graph in graphs for draft in drafts(graph, compute_units=16)} == {1}


@pytest.mark.parametrize(
    "make",
    [lambda n: batchnorm((1, 64, 1, n)), lambda n: matmul(n, 256, 256)],
    ids=["bn", "matmul"],
)
def test_lengths_share_kernels(make):
    plans = (drafts(make(n), arch="x86_64_v3", compute_units=4) for n in range(100, 120))
    assert len({draft.program for plan in plans for draft in plan}) <= 4


def test_names_stay_text():
    sketch = Sketch()
    sketch.result(sketch.apply("NEG", sketch.tensor('x"\n; ret void %é', (5,))))
    (draft,) = drafts(sketch.graph())
    assert "_x_ret_void = load ptr" in draft.report.source
    assert "_x_" not in draft.program.text
    check(sketch.graph())


@pytest.mark.parametrize("arch", PROCESSORS)
@pytest.mark.parametrize("io", [DataType.FLOAT, DataType.DOUBLE])
def test_the_largest_blocks_fit_a_threads_scratch(io, arch):
    graphs = (
        attention(1, 1, 4096, 4096, 1024, io=io).graph(),
        attention(32, 32, 70, 4096, 1024, io=io).graph(),
        attention(32, 32, 1800, 4096, 1, io=io).graph(),
        convolution("forward", (1, 512, 999, 999), 512, 3, 2, 512, dilation=31, io=io),
        convolution("forward", (1, 16, 999, 999), 16, 3, 2, 8, "dense", 31, io),
        convolution("forward", (8, 999, 99, 99), 999, 3, layout="dense", io=io),
        matmul(9999, 9999, 9999, io=io),
    )
    for graph in graphs:
        planned = drafts(graph, arch=arch, cache_bytes=64 << 20, compute_units=1)
        assert planned[-1].program.name.startswith(("attention", "stencil", "product"))


def test_offsets_past_32_bits():
    """Rows lie 2^32 elements apart, in memory of which only they are ever touched."""
    rows, width, stride = 3, 100, 1 << 32
    sketch = Sketch()
    x = sketch.tensor("x", (rows, width), strides=(stride, 1))
    w = sketch.tensor("w", (width, width))
    y = sketch.result(sketch.add(model.Matmul, a=x, b=w).c, strides=(stride, 1))
    z = sketch.result(sketch.apply("NEG", x), "z", strides=(stride, 1))
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    try:
        memory = mmap.mmap(-1, 4 * rows * stride, flags)
    except OSError:
        pytest.skip("the system does not grant 48 GiB of untouched address space")
    lines = np.frombuffer(memory, np.float32).reshape(rows, stride)
    arrays = {each.uid: lines[:, 128 * n : 128 * n + width] for n, each in enumerate((x, y, z))}
    arrays[x.uid][:] = np.arange(rows * width).reshape(rows, width)
    arrays[w.uid] = 2 * np.eye(width, dtype=np.float32)
    handle, plan = plan_for(sketch.graph(), "cpu", ENGINE)
    workspace = handle.device.allocate(plan.workspace_size)
    plan.execute(handle, {uid: each.ctypes.data for uid, each in arrays.items()}, workspace.address)
    np.testing.assert_array_equal(arrays[y.uid], 2 * arrays[x.uid])
    np.testing.assert_array_equal(arrays[z.uid], -arrays[x.uid])
