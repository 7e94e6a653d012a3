import pytest

from hipdnn_backend.model import DataType, ReductionMode, replaceable_inputs
from hipdnn_plugin_sdk.testing.catalogue import find_case
from hipdnn_plugin_sdk.testing.families import batchnorm, extension, norm, reduction
from hipdnn_plugin_sdk.testing.sketch import Sketch


@pytest.fixture
def sketch():
    return Sketch()


def pairs(sketch):
    graph = sketch.graph().validated()
    return {
        (graph.tensors[source].name, graph.tensors[output].name)
        for output, sources in replaceable_inputs(graph).items()
        for source in sources
    }


def test_a_pointwise_result_may_replace_each_input_of_its_layout(sketch):
    a, b = sketch.tensor("a", (4, 4)), sketch.tensor("b", (4, 4))
    others = [
        sketch.tensor("row", (1, 4)),
        sketch.tensor("half", (4, 4), DataType.HALF),
        sketch.tensor("turned", (4, 4), layout="swapped"),
    ]
    total = sketch.apply("MUL", sketch.apply("ADD", a, b), a)
    for other in others:
        total = sketch.apply("ADD", total, other)
    sketch.result(total)
    assert pairs(sketch) == {("a", "y"), ("b", "y")}


@pytest.mark.parametrize("is_side_first", [False, True])
def test_a_reader_that_leads_elsewhere_keeps_the_input(sketch, is_side_first):
    x = sketch.tensor("x", (4, 4))
    for name in ("side", "y") if is_side_first else ("y", "side"):
        sketch.result(sketch.apply("NEG", x), name)
    assert pairs(sketch) == set()


def test_a_reader_that_leads_nowhere_does_not(sketch):
    x = sketch.tensor("x", (4, 4))
    extension.add_reshape(sketch, x, (16,))
    sketch.result(sketch.apply("NEG", x))
    assert pairs(sketch) == {("x", "y")}


@pytest.mark.parametrize(
    "mix",
    [
        lambda sketch, x: extension.add_transpose(sketch, x, (1, 0)),
        lambda sketch, x: reduction.add_reduction(sketch, ReductionMode.ADD, x, (0,)),
    ],
)
def test_one_path_that_mixes_elements_forbids_it(sketch, mix):
    x = sketch.tensor("x", (4, 4))
    sketch.result(sketch.apply("ADD", x, mix(sketch, x)))
    assert pairs(sketch) == set()


def test_a_norm_carries_its_x_but_not_its_scale(sketch):
    sketch.result(norm.add_layernorm(sketch, sketch.tensor("x", (1, 8)), 1))
    assert pairs(sketch) == {("x", "y")}


def test_a_running_statistic_becomes_only_the_next_one(sketch):
    node = batchnorm.add_training(sketch, sketch.tensor("x", (2, 3, 4)), saved=True, running=True)
    sketch.result(node.y)
    assert pairs(sketch) == {
        ("x", "y"),
        (node.prev_running_mean.name, "next_running_mean"),
        (node.prev_running_variance.name, "next_running_variance"),
    }


def test_a_gradient_replaces_no_statistic(sketch):
    dy, x = sketch.tensor("dy", (2, 3, 4)), sketch.tensor("x", (2, 3, 4))
    sketch.result(batchnorm.add_backward(sketch, dy, x, True), "dx")
    assert pairs(sketch) == {("dy", "dx"), ("x", "dx")}


def test_random_graphs_share_buffers():
    sketches = (find_case(f"random/{seed}").sketch() for seed in range(100))
    assert sum(bool(sketch.in_place) for sketch in sketches) >= 10
