"""Grouped matmul in TRITON_ENGINE: numbers, kernel counts and code."""

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.testing.families.moe import grouped, weight_gradient
from hipdnn_plugin_sdk.testing.sketch import case
from hipdnn_providers.gpu.compiling import compile_program
from tests.gpu import attention_cases as cases
from tests.gpu.attention_cases import (
    BFLOAT16,
    GATHER,
    GROUPED,
    HALF,
    INTERPRETING,
    NONE,
    SCATTER,
    interpreter,
)
from tests.gpu.helpers import AMD_ARCHS, assembly, check_for_amd, drafts, run_interpreted
from tests.hip_double import on_hip_double

LAYER = (8, 8192, 2048, 4096)
HUGE = 2**31 - 1
LAYERS = {
    "none": case(grouped, NONE, LAYER, gated=True, io=BFLOAT16),
    "gather": case(grouped, GATHER, LAYER, gated=True, io=BFLOAT16),
    "scatter": case(grouped, SCATTER, LAYER, gated=True, io=BFLOAT16),
    "weights": case(weight_gradient, LAYER, io=BFLOAT16),
}


@pytest.mark.parametrize("name", GROUPED)
@on_hip_double(environment=INTERPRETING)
def test_schedules_interpreted(double, name):
    cases.check(interpreter("sm_90"), *GROUPED[name])


@pytest.mark.gpu
@pytest.mark.parametrize("name", GROUPED)
def test_schedules_on_device(name):
    cases.check((Handle(), "TRITON_ENGINE"), *GROUPED[name])


def test_named_cases():
    run_interpreted("--families", "moe", "--size=small")


@on_hip_double(environment=INTERPRETING)
def test_offsets_and_sources_out_of_range_are_clamped(double):
    gather = case(grouped, GATHER, (3, 10, 8, 8), io=HALF)
    wild = {"first_token_offset": (-HUGE, 7, HUGE), "token_index": (HUGE, 3, -HUGE)}
    tame = {"first_token_offset": (0, 7, 20), "token_index": (9, 3, 0)}
    found, expected = cases.run_with(interpreter("sm_90"), gather, wild, tame)
    np.testing.assert_equal(found, expected)
    assert expected[0].any()


@on_hip_double(environment=INTERPRETING)
def test_bad_routing_writes_only_the_output(double):
    scatter = case(grouped, SCATTER, (3, 20, 8, 8), io=HALF)
    wild = {"first_token_offset": (9, 2, 5), "token_index": (HUGE, -5, 3), "token_ks": (0, HUGE)}
    ((output,),) = cases.run_with(interpreter("sm_90"), scatter, wild)
    assert output.shape == (1, 20, 8)


@pytest.mark.parametrize(
    "name, count", [("none", 1), ("gather", 1), ("scatter", 2), ("weights", 1)]
)
def test_kernel_counts(name, count):
    assert len(drafts(LAYERS[name].graph())) == count


@pytest.mark.parametrize("name", LAYERS)
def test_factors_do_not_pass_through_registers(name):
    compiled = compile_program(drafts(LAYERS[name].graph())[-1].program, Target.named("sm_90"))
    assert "warp_group_dot" in compiled.asm["ttgir"]
    assert "ttg.local_load" not in compiled.asm["ttgir"]


@pytest.mark.parametrize("arch", AMD_ARCHS)
@pytest.mark.parametrize(
    "name",
    ["scatter", "weights", *(pytest.param(n, marks=pytest.mark.full) for n in ("none", "gather"))],
)
def test_amd_code(name, arch):
    built = LAYERS[name].graph()
    check_for_amd(built, arch)
    code = assembly(drafts(built, arch)[-1], arch)
    assert "v_mfma" in code or "v_wmma" in code
