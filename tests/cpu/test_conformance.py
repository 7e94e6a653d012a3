"""The kit, the random graphs and hipDNN's samples."""

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import lower, rank_engines
from hipdnn_plugin_sdk.testing import conformance_tests
from tests.cpu.helpers import ARCHS, ENGINE, check, matmul
from tests.reference.shared_graphs import load_shared_graph, shared_graph_names


def suite(**options):
    return conformance_tests(ENGINE, device="cpu", must_accept=True, **options)


test_kit = suite(size="small", random=60)
test_whole_kit = pytest.mark.full(suite(size="medium", random=1000))
# The plainest instruction set has no masks, no fused multiply-add and no half conversions.
test_kit_on_the_baseline = suite(size="quick", knobs={"llvm.arch": ARCHS[0]})


@pytest.mark.parametrize("name", shared_graph_names())
def test_samples(name):
    check(load_shared_graph(name))


def test_it_is_the_default_on_the_cpu():
    with Handle("cpu") as handle, lower(matmul(4, 4, 4), handle) as descriptor:
        assert rank_engines(descriptor)[0].name == ENGINE
