"""Convolution and matmul on a real GPU."""

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import make_inputs, run_graph
from tests.gpu import contraction_checks as checks
from tests.gpu.contraction_cases import CASES, PANELS, activated, convolution, gated, matmul

pytestmark = pytest.mark.gpu

ENGINE = "TRITON_ENGINE"
REPACKED = {"product.feed": "resident", "product.repack": "on", "product.rows": 64}


@pytest.fixture
def handle():
    with Handle() as opened:
        yield opened


@pytest.mark.parametrize("knobs", [{}, REPACKED], ids=["default", "repacked"])
@pytest.mark.parametrize("name", CASES)
def test_each_schedule(handle, name, knobs):
    checks.named(handle, ENGINE, name, knobs)


@pytest.mark.parametrize("knobs", PANELS)
def test_panels(handle, knobs):
    checks.named(handle, ENGINE, "matmul(_wide|_batched|_gelu)?|(forward|weights)_1x1", knobs)


def test_padding_spreads_no_nan(handle):
    pattern = "forward_(stem|small_groups)|data_(strided|dilated|depthwise_strided)"
    checks.one_nan(handle, ENGINE, pattern, REPACKED)


def test_boxes_that_exceed_an_image_spread_no_nan(handle):
    checks.exceeding_boxes(handle, ENGINE)


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_random_problems(handle, first):
    checks.random_problems(handle, ENGINE, (first, first + 20))


@pytest.mark.parametrize("feed", ["descriptors", "resident"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: convolution("forward", (64, 256, 14, 14), 256, 3, epilogue=True),
        lambda: convolution("forward", (16, 3, 224, 224), 64, 7, stride=2),
        lambda: convolution("data", (64, 512, 14, 14), 512, 3, stride=2),
        lambda: activated(5000, 1000, 1792),
        lambda: matmul(12608, 768, 3072, epilogue=True),
        lambda: gated(3000, 2048, 512),
        lambda: matmul(384, 384, 64, batches=((96,), (96,))),
    ],
)
def test_many_tiles_a_block_give_the_bits_of_plain_loads(make, feed):
    """A race between a tile's stores and the next one's loads shows only on a full device."""
    graph = make()
    inputs, knobs = make_inputs(graph, 0), {"product.shares": 1}
    plain, boxed = (
        run_graph(graph, inputs, engine=ENGINE, knobs=knobs | {"product.feed": each})
        for each in ("pointers", feed)
    )
    for uid, wanted in plain.items():
        np.testing.assert_array_equal(boxed[uid].view(np.uint16), wanted.view(np.uint16))
