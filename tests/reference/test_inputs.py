"""Seeded inputs suit their roles."""

import numpy as np
import pytest

from hipdnn_backend import model
from hipdnn_backend.checking import make_inputs, reference_values
from hipdnn_backend.model import ReductionMode
from hipdnn_plugin_sdk.testing import Sketch, random_graph, select_cases
from hipdnn_plugin_sdk.testing.families import batchnorm, matmul, reduction


def is_finite(graph, inputs):
    return all(np.isfinite(values).all() for values in reference_values(graph, inputs).values())


def test_a_seed_fixes_the_inputs():
    graph = random_graph(3)
    first, again, other = (make_inputs(graph, seed) for seed in (1, 1, 2))
    assert list(first) == [tensor.uid for tensor in graph.inputs]
    assert all(first[uid].tobytes() == again[uid].tobytes() for uid in first)
    assert any(first[uid].tobytes() != other[uid].tobytes() for uid in first)


@pytest.mark.parametrize(
    "producer",
    [
        lambda sketch, x: x,
        lambda sketch, x: sketch.apply("MUL", x, sketch.tensor("b", x.dims)),
        lambda sketch, x: sketch.apply("SUB", x, sketch.tensor("b", x.dims)),
        lambda sketch, x: sketch.apply("LOG", x),
        lambda sketch, x: sketch.apply("RELU_FWD", sketch.apply("NEG", x)),
        lambda sketch, x: reduction.add_reduction(sketch, ReductionMode.AVG, x, (0,)),
        lambda sketch, x: matmul.add_linear(sketch, x, 5),
        lambda sketch, x: batchnorm.add_training(sketch, x).y,
        lambda sketch, x: sketch.add(model.Transpose, x=x, permutation=(1, 0)).y,
    ],
)
def test_a_logarithm_gets_positive_values_through_its_producers(producer):
    sketch = Sketch()
    sketch.result(sketch.apply("LOG", producer(sketch, sketch.tensor("x", (20, 30)))))
    graph = sketch.graph()
    assert is_finite(graph, make_inputs(graph))


@pytest.mark.parametrize("family", ["batchnorm", "norm", "reduction", "block_scale", "moe"])
def test_seeded_cases_have_finite_results(family):
    for each in select_cases([family]):
        sketch = each.sketch()
        graph = sketch.graph()
        assert sketch.given or is_finite(graph, make_inputs(graph)), each.name
