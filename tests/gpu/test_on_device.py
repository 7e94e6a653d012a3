"""TRITON_ENGINE on a real GPU."""

import os

import pytest

from hipdnn_frontend.cli import main
from hipdnn_plugin_sdk.testing import Size, find_case, run_suite, select_cases
from tests.gpu.attention_cases import MISASSEMBLED
from tests.reference.shared_graphs import shared_graph_names, shared_graph_texts

pytestmark = pytest.mark.gpu


def require_all(cases, jobs=None):
    summary = run_suite(cases, "TRITON_ENGINE", jobs=jobs or len(os.sched_getaffinity(0)))
    assert {outcome.status for outcome in summary.outcomes} == {"passed"}, str(summary)


def test_named_cases():
    require_all(select_cases(size=Size.MEDIUM))


def test_random_graphs(request):
    count = 2000 if request.config.getoption("--full") else 100
    cases = select_cases(size=Size.MEDIUM, random=count)
    require_all([case for case in cases if case.name.startswith("random/")])


def test_cases_that_an_older_assembler_gets_wrong():
    require_all([find_case(name) for name in MISASSEMBLED])


@pytest.mark.full
def test_offsets_past_32_bits():
    require_all([case for case in select_cases(size=Size.HUGE) if case.size is Size.HUGE], jobs=2)


@pytest.mark.parametrize("name", shared_graph_names())
def test_graphs_written_upstream(name, tmp_path):
    path = tmp_path / "graph.json"
    path.write_bytes(shared_graph_texts()[name])
    assert main(["run", str(path), "--check", "--engine", "TRITON_ENGINE"]) == 0
