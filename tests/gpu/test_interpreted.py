"""The kernels' numbers, under Triton's interpreter."""

import pytest

from tests.gpu.graphs import LOOP_FAMILIES
from tests.gpu.helpers import run_interpreted

FOLDING = ("batchnorm", "norm", "reduction", "fusion")
TINY_TILES = ("triton.tile_outer=8", "triton.tile_inner=8", "triton.unroll=2")
MANY_TILES = (
    "4x7-saved-running(-last)?$|batchnorm/backward-3x5x4x7-last|norm/.*-2x3x37$|fusion/(softmax|add_norm).*96$"
    "|reduce-max-3x5x7-2$|in_place|override"
)


def test_named_cases():
    run_interpreted("--families", *LOOP_FAMILIES, "pitfalls", "--size=small")


def test_random_graphs():
    run_interpreted("--families", *LOOP_FAMILIES, "--size=quick", "--match=^random", "--random=80")


def test_native_float8_conversions():
    run_interpreted(
        "--size=small", "--families", "pointwise", "block_scale", "--match=fp8", arch="sm_90"
    )


@pytest.mark.parametrize(
    "blocks_per_unit, units",
    [(1, 1), (16, 2), (16, 4096)],
    ids=["looped", "split", "combined apart"],
)
def test_long_row_strategies(blocks_per_unit, units):
    knobs = [
        f"--knob={knob}" for knob in (*TINY_TILES, f"triton.blocks_per_unit={blocks_per_unit}")
    ]
    run_interpreted(
        "--families", *FOLDING, "--size=small", f"--match={MANY_TILES}", *knobs, units=units
    )


@pytest.mark.parametrize("unroll", [0, 1], ids=["held", "looped"])
def test_rows_that_start_between_vectors(unroll):
    knobs = [f"--knob=triton.unroll={unroll}", f"--knob=triton.tile_inner={unroll * 512}"]
    run_interpreted("--families", *FOLDING, "--size=medium", "--match=odd_rows-9x", *knobs, units=2)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_bundled_channels(arch):
    run_interpreted("--families", "fusion", "--match=5x24x7x7|70x16x5x5", arch=arch, units=2)


def test_rows_with_columns_in_a_whole_block():
    knobs = ["--knob=triton.tile_outer=1", "--knob=triton.unroll=2"]
    run_interpreted("--families", "norm", "--size=quick", "--match=backward", *knobs, units=2)


@pytest.mark.full
def test_medium_sizes():
    run_interpreted("--families", *LOOP_FAMILIES, "--size=medium", "--random=400")
