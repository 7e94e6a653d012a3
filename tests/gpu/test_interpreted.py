"""The kernels' numbers, under Triton's interpreter."""

import pytest

from tests.gpu.graphs import LOOP_FAMILIES
from tests.gpu.helpers import run_interpreted

FOLDING = ("batchnorm", "norm", "reduction", "fusion")
TINY_TILES = ("triton.tile_outer=2", "triton.tile_inner=4", "triton.unroll=2")


def test_named_cases():
    run_interpreted("--families", *LOOP_FAMILIES, "pitfalls", "--size=small")


def test_random_graphs():
    run_interpreted("--families", *LOOP_FAMILIES, "--size=quick", "--match=^random", "--random=80")


def test_native_float8_conversions():
    run_interpreted(
        "--size=small", "--families", "pointwise", "block_scale", "--match=fp8", arch="sm_90"
    )


@pytest.mark.parametrize("blocks_per_unit, units", [(1, 1), (16, 2)], ids=["looped", "split"])
def test_long_row_strategies(blocks_per_unit, units):
    knobs = [
        f"--knob={knob}" for knob in (*TINY_TILES, f"triton.blocks_per_unit={blocks_per_unit}")
    ]
    run_interpreted("--families", *FOLDING, "--size=quick", *knobs, units=units)
    run_interpreted(
        "--families", *FOLDING, "--size=small", "--match=in_place|override", *knobs, units=units
    )


@pytest.mark.full
def test_medium_sizes():
    run_interpreted("--families", *LOOP_FAMILIES, "--size=medium", "--random=400")
