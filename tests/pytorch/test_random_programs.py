"""Random programs against eager PyTorch. A failure prints its program."""

import pytest
import torch

from hipdnn_frontend import Graph
from tests.gpu.helpers import drafts
from tests.pytorch.helpers import assert_same, compiled
from tests.pytorch.programs import grow

SEEDS = [*range(24), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(24, 400))]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    program, reports = grow(seed), []
    print(program)
    expected = program.run()
    try:
        traced = program.run(torch.compile(backend="aot_eager", dynamic=False))
        assert_same(traced, expected, strides=False)
    except Exception as error:
        pytest.skip(f"PyTorch's own tracing fails: {type(error).__name__}")
    actual = program.run(lambda f: compiled(f, strict=False, report=reports.append)[0])
    assert_same(actual, expected, strides=False)
    # With no GPU, this is the only check that its engine takes what the backend makes.
    for plan in (plan for report in reports for plan in report.plans):
        graph = Graph()
        graph.from_binary(plan.to_binary()).raise_if_bad()
        assert drafts(graph.to_spec())
