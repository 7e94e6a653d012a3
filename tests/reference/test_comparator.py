"""The comparator passes correct float32 kernels, and fails wrong ones."""

import numpy as np
import pytest
import torch

from hipdnn_backend import arrays
from hipdnn_backend.checking import compare, compare_to, make_inputs, reference_values
from hipdnn_backend.model import DataType, ReductionMode
from hipdnn_plugin_sdk.testing import FAMILIES, Sketch, find_case, random_graph, select_cases
from hipdnn_plugin_sdk.testing.families import (
    attention,
    batchnorm,
    convolution,
    matmul,
    norm,
    pointwise,
    reduction,
)
from hipdnn_plugin_sdk.testing.sketch import FLOATS, case
from tests.reference.torch_graph import TorchGraph

by_type = pytest.mark.parametrize("io", FLOATS, ids=lambda each: each.name)


def kernel(graph, inputs):
    return TorchGraph(graph, inputs, single=True).run()


def named(graph, name):
    return next(tensor.uid for tensor in graph.tensors.values() if tensor.name == name)


@pytest.mark.parametrize("family", FAMILIES)
def test_correct_kernels_pass_the_named_cases(family):
    for each in select_cases([family]):
        sketch = each.sketch()
        graph = sketch.graph()
        inputs = make_inputs(graph, 0, sketch.given)
        report = compare(graph, inputs, kernel(graph, inputs))
        assert report, f"{each.name}: {report}"


@pytest.mark.parametrize(
    ("count", "large"),
    [
        (200, False),
        pytest.param(10_000, False, marks=pytest.mark.full),
        pytest.param(300, True, marks=pytest.mark.full),
    ],
)
def test_correct_kernels_pass_random_graphs(count, large):
    for seed in range(count):
        graph = random_graph(seed, large=large)
        inputs = make_inputs(graph)
        report = compare(graph, inputs, kernel(graph, inputs))
        assert report, f"{graph.name}: {report}"


def test_one_wrong_element_is_caught_in_random_graphs():
    caught = []
    for seed in range(100):
        graph = random_graph(seed)
        inputs = make_inputs(graph)
        outputs, tensor = kernel(graph, inputs), graph.outputs[-1]
        values = arrays.widen(outputs[tensor.uid]).copy()
        if tensor.data_type in FLOATS and values.any() and np.isfinite(values).all():
            values.flat[seed % values.size] += 0.1 * np.abs(values).max()
            caught.append(not compare(graph, inputs, outputs | {tensor.uid: values}))
    # The rest are outputs that cancel to mere rounding noise.
    assert np.mean(caught) > 0.95


@by_type
@pytest.mark.parametrize(
    ("draw", "arguments", "operand", "term"),
    [
        (matmul.product, ((16, 4096), (4096, 16)), "a", np.s_[:, -1]),
        (convolution.forward, ((1, 256, 5, 5), (8, 256, 3, 3)), "w", np.s_[:, -1, -1, -1]),
        (convolution.weight_gradient, ((4, 4, 32, 32), (4, 4, 3, 3)), "dy", np.s_[-1, :, -1, -1]),
        (reduction.reduce, (ReductionMode.ADD, (32, 4096), (1,)), "x", np.s_[:, -1]),
        (attention.forward, ((1, 2, 32, 1024, 32),), "v", np.s_[:, :, -1]),
        (attention.backward, ((1, 1, 128, 128, 32),), "k", np.s_[:, :, -1]),
        (norm.layernorm_backward, ((1024, 16),), "dy", np.s_[-1, -1]),
    ],
)
def test_a_dropped_term_is_caught(io, draw, arguments, operand, term):
    graph = case(draw, *arguments, io=io).graph()
    inputs, uid = make_inputs(graph), named(graph, operand)
    assert compare(graph, inputs, kernel(graph, inputs))
    lacking = inputs[uid].copy()
    lacking[term] = 0
    assert not compare(graph, inputs, kernel(graph, inputs | {uid: lacking}))


@pytest.mark.parametrize(
    "family", ["fusion", "convolution", "attention", "resample", "block_scale"]
)
def test_a_shifted_index_is_caught(family):
    for each in select_cases([family], "quick"):
        graph = each.graph()
        inputs, uid = make_inputs(graph), graph.inputs[0].uid
        shifted = inputs | {uid: np.roll(inputs[uid], 1, -1)}
        assert not compare(graph, inputs, kernel(graph, shifted)), each.name


@pytest.mark.parametrize(
    "each",
    [
        case(matmul.product, (16, 8), (8, 16)),
        case(matmul.product, (16, 16384), (16384, 16)),
        case(matmul.bias_gelu_add, 16, 256, 32),
        case(convolution.then_batchnorm, (2, 32, 6, 6), (8, 32, 3, 3)),
        case(convolution.weight_gradient, (16, 4, 56, 56), (4, 4, 3, 3)),
        case(attention.forward, (1, 2, 64, 256, 64)),
        case(attention.backward, (1, 2, 64, 256, 64)),
    ],
    ids=lambda each: each.name,
)
def test_tf32_is_caught(each):
    graph = each.graph()
    inputs = make_inputs(graph)
    assert compare(graph, inputs, kernel(graph, inputs))
    for operand in graph.nodes[0].input_tensors[:2]:
        bits = inputs[operand.uid].view(np.uint32)
        inputs_in_tf32 = inputs | {operand.uid: ((bits + 2**12) >> 13 << 13).view(np.float32)}
        assert not compare(graph, inputs, kernel(graph, inputs_in_tf32))


def test_a_variance_from_unshifted_squares_is_caught():
    sketch = case(batchnorm.far_from_zero, (8, 3, 5, 5)).sketch()
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    x = torch.from_numpy(inputs[named(graph, "x")])
    variance = (x * x).mean((0, 2, 3), True) - x.mean((0, 2, 3), True) ** 2
    wrong = {named(graph, "inv_variance"): torch.rsqrt(variance + 1e-3).numpy()}
    assert not compare(graph, inputs, kernel(graph, inputs) | wrong)


def test_a_skipped_rounding_is_caught():
    graph = case(pointwise.rounds_virtual, DataType.BFLOAT16).graph()
    (y,) = graph.outputs
    assert not compare(graph, make_inputs(graph), {y.uid: np.zeros(y.dims, np.float32)})


@by_type
def test_a_deep_graph_can_still_fail(io):
    sketch = Sketch(io)
    y = sketch.tensor("x", (2, 16, 6, 6))
    for _ in range(8):
        y = batchnorm.add_training(sketch, convolution.add_convolution(sketch, y, (16, 16, 3, 3))).y
        y = sketch.apply("RELU_FWD", y, out_0=sketch.virtual(io))
    sketch.result(y)
    graph = sketch.graph()
    inputs = make_inputs(graph)
    outputs = kernel(graph, inputs)
    assert compare(graph, inputs, outputs)
    assert not compare(graph, inputs, {y.uid: arrays.widen(outputs[y.uid]) * 1.1})


def test_only_a_value_at_a_step_may_fall_either_way():
    sketch = Sketch()
    x = sketch.tensor("x", (3,), values=[1e-9, 1e-3, -1e-3])
    near_zero = sketch.apply("SUB", sketch.apply("EXP", x), 1)
    y = sketch.result(sketch.apply("RELU_BWD", sketch.constant(5), near_zero))
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    for values, passes in (
        ([0, 5, 0], True),
        ([5, 5, 0], True),
        ([0, 0, 0], False),
        ([0, 5, 5], False),
    ):
        assert compare(graph, inputs, {y.uid: np.float32(values)}).passed == passes


@pytest.mark.parametrize(
    ("data_type", "expected", "got", "passes"),
    [
        ("FLOAT", np.nan, np.nan, True),
        ("FLOAT", np.nan, 0, False),
        ("FLOAT", 0, np.nan, False),
        ("FLOAT", np.inf, 3e38, False),
        ("FLOAT", np.inf, -np.inf, False),
        ("FLOAT", np.inf, np.nan, False),
        ("HALF", 1e5, np.inf, True),
        ("HALF", 1e5, 65504, False),
        ("HALF", 1024, 1026, True),
        ("HALF", 1024, 1027, False),
        ("FP8_E4M3", 1e5, 448, True),
        ("FP8_E4M3", 16.5, 16, True),
        ("FP8_E4M3", 16.5, 18, False),
        ("INT32", 2.5, 3, False),
        ("BOOLEAN", 2.5, 0, False),
    ],
)
def test_single_elements(data_type, expected, got, passes):
    sketch = Sketch()
    x = sketch.tensor("x", (4,), values=[expected, 1, 1, 1])
    y = sketch.result(sketch.apply("IDENTITY", x), "y", DataType[data_type])
    graph = sketch.graph()
    outputs = {y.uid: arrays.convert([got, 1, 1, 1], y.data_type)}
    assert compare(graph, make_inputs(graph, 0, sketch.given), outputs).passed == passes


def test_int64_is_compared_exactly():
    sketch = find_case("reduction/exact_int64-int64").sketch()
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    ((uid, total),) = reference_values(graph, inputs).items()
    assert compare(graph, inputs, {uid: total})
    assert not compare(graph, inputs, {uid: total + 1})
    assert not compare_to(graph, sketch.expected, {uid: total + 1})


def test_a_report_names_the_worst_element():
    graph = case(matmul.product, (3, 4), (4, 5)).graph()
    inputs = make_inputs(graph)
    outputs = kernel(graph, inputs)
    outputs[named(graph, "c")][1, 2:4] += (1, 100)
    with pytest.raises(AssertionError, match=r"'c' .* 2 of 15 elements are wrong; at \[1, 3\] got"):
        compare(graph, inputs, outputs).require()
    with pytest.raises(ValueError, match="no array is given for output 'c'"):
        compare(graph, inputs, {})
    with pytest.raises(ValueError, match=r"'c' .* has dims \[3, 5\], not \[5, 3\]"):
        compare(graph, inputs, {uid: values.T for uid, values in outputs.items()})
