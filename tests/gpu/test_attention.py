"""Attention in TRITON_ENGINE: numbers, kernel counts, memory and code."""

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import find_case
from hipdnn_plugin_sdk.testing.families.attention import backward, forward
from hipdnn_plugin_sdk.testing.sketch import case
from hipdnn_providers.compiler.memory import MemoryPlan
from hipdnn_providers.gpu.knobs import knobs_for
from tests.gpu import attention_cases as cases
from tests.gpu import sass
from tests.gpu.attention_cases import (
    ATTENTION,
    BFLOAT16,
    FP8,
    HALF,
    INTERPRETING,
    MISASSEMBLED,
    interpreter,
)
from tests.gpu.helpers import AMD_ARCHS, assembly, check_for_amd, drafts, run_interpreted
from tests.hip_double import on_hip_double

PREFILL, DECODE = (4, 32, 4096, 4096, 128), (2, 32, 1, 8192, 128)
FULL = pytest.mark.full


def graph(draw, *arguments, io=BFLOAT16, **options):
    return case(draw, *arguments, io=io, **options).graph()


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("arch", ["sm_90", pytest.param("gfx1100", marks=FULL)])
@on_hip_double(environment=INTERPRETING)
def test_schedules_interpreted(double, arch, name):
    cases.check(interpreter(arch), *ATTENTION[name])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ATTENTION)
def test_schedules_on_device(name):
    cases.check((Handle(), "TRITON_ENGINE"), *ATTENTION[name])


@pytest.mark.gpu
@pytest.mark.parametrize("draw", [forward, backward])
def test_float32_keeps_its_digits_over_a_long_sequence(draw):
    knobs = {"attention.splits": 1} if draw is forward else {}
    cases.check((Handle(), "TRITON_ENGINE"), case(draw, (1, 1, 700, 3000, 128)), knobs)


@pytest.mark.gpu
@pytest.mark.parametrize("features", [130, 160, 192])
@pytest.mark.parametrize("draw", [forward, backward])
def test_wide_heads_with_a_narrow_remainder(draw, features):
    cases.check((Handle(), "TRITON_ENGINE"), case(draw, (1, 2, 200, 300, features), io=HALF), {})


def test_quick_cases_and_pitfalls():
    run_interpreted("--families", "attention", "--size=quick")
    pitfalls = "gradient_is_a_view|fully_masked_row|padding_is_not_read|extreme_bias"
    run_interpreted("--families", "attention", "pitfalls", "--size=small", f"--match={pitfalls}")


@FULL
@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_named_cases(arch):
    run_interpreted("--families", "attention", "--size=small", arch=arch)


@on_hip_double(environment=INTERPRETING)
def test_lengths_and_pages_out_of_range_are_clamped(double):
    paged = case(forward, (2, 2, 3, 8, 16), io=HALF, paged="kv", padded=True)
    huge = 2**31 - 1
    wild = {"seq_len_q": huge, "seq_len_kv": (huge, -huge), "page_table_k": (huge, -huge)}
    tame = {"seq_len_q": 3, "seq_len_kv": (8, 0), "page_table_k": (4, 0)}
    found, expected = cases.run_with(interpreter("sm_90"), paged, wild, tame)
    np.testing.assert_equal(found, expected)
    assert expected[0].any()


@pytest.mark.parametrize(
    "built, count",
    [
        (graph(forward, PREFILL, causal_mask=True), 1),
        (graph(forward, PREFILL, sink=True, padded=True, outputs=("stats", "max", "sum_exp")), 1),
        (graph(forward, PREFILL, ragged="tokens", dropout="random"), 1),
        (graph(forward, PREFILL, (8, 4), paged="kv", padded=True), 1),
        (graph(forward, PREFILL, io=FP8, fp8="weights"), 1),
        (graph(cases.gated, PREFILL), 1),
        (graph(forward, DECODE, (8, 8), outputs=()), 2),
        (graph(backward, PREFILL, (8, 8), causal_mask=True, dropout="random"), 2),
        (graph(backward, PREFILL, ragged="tokens"), 2),
    ],
)
def test_kernel_counts(built, count):
    assert len(drafts(built)) == count


@pytest.mark.parametrize("draw", [forward, backward])
def test_workspace_is_linear_in_the_sequence(draw):
    def workspace(length):
        built = graph(draw, (1, 2, length, length, 64), bias=(1, length), dropout="random")
        return MemoryPlan([draft.arguments for draft in drafts(built)]).byte_count

    assert workspace(2**20) <= 64 * 2**20


@pytest.mark.parametrize("draw", [forward, backward])
def test_twenty_lengths_and_batches_compile_at_most_four_times(draw):
    sizes = ((8 + n % 5, 16, n, n, 64) for n in range(500, 520))
    plans = (drafts(graph(draw, each, causal_mask=True)) for each in sizes)
    assert len({tuple(draft.program for draft in plan) for plan in plans}) <= 4


def test_knobs_are_offered_only_where_they_apply():
    def offered(built):
        return {knob.name for knob in knobs_for(built)}

    assert "attention.splits" in offered(graph(forward, DECODE)) - offered(graph(backward, DECODE))
    assert "attention.key_rows" in offered(graph(backward, DECODE)) - offered(
        graph(forward, DECODE)
    )


def test_hopper_matrix_operands_are_addressed_from_registers_that_were_set():
    code = sass.last_kernel(find_case(MISASSEMBLED[0]).graph())
    assert "HGMMA.64x16x16" in code
    assert sass.sums_of_unset_registers(code) == []


def test_hopper_code_is_pipelined_and_uses_the_wide_matrix_units():
    (draft,) = drafts(graph(forward, PREFILL, causal_mask=True))
    code = assembly(draft, "sm_90")
    assert "wgmma.mma_async" in code
    assert "cp.async" in code


def test_float32_is_not_narrowed():
    (draft,) = drafts(graph(forward, (8, 8, 512, 512, 32), io=DataType.FLOAT))
    assert "tf32" not in assembly(draft, "sm_90")
    assert "xf32" not in assembly(
        drafts(graph(forward, PREFILL, io=DataType.FLOAT), "gfx942")[0], "gfx942"
    )


def check_matrix_code(built, arch, is_narrow=True):
    check_for_amd(built, arch)
    for draft in drafts(built, arch):
        if is_narrow and draft.program.name.startswith("attention"):
            code = assembly(draft, arch)
            assert "v_mfma" in code or "v_wmma" in code, draft.report.strategy


@pytest.mark.parametrize("arch", AMD_ARCHS)
def test_amd_code(arch):
    check_matrix_code(graph(forward, (4, 32, 1024, 1024, 64), causal_mask=True), arch)
    check_matrix_code(graph(backward, (4, 32, 1024, 1024, 32), io=HALF, bias=(1024, 1024)), arch)


@FULL
@pytest.mark.parametrize("features", [64, 96, 128, 256])
@pytest.mark.parametrize("io", [BFLOAT16, DataType.FLOAT])
@pytest.mark.parametrize("draw", [forward, backward])
@pytest.mark.parametrize("arch", AMD_ARCHS)
def test_amd_code_at_each_head_size(arch, draw, io, features):
    built = graph(draw, (4, 32, 1024, 1024, features), io=io, causal_mask=True)
    check_matrix_code(built, arch, io is BFLOAT16)


FEATURES = {
    "decoding": graph(forward, DECODE, (8, 8), paged="kv", padded=True, sink=True),
    "bias": graph(forward, PREFILL, bias=(1, 32, 4096, 4096), tiles=True),
    "dropout": graph(forward, PREFILL, ragged="tokens", dropout="random"),
    "fp8": graph(forward, PREFILL, io=FP8, fp8="weights"),
    "backward bias": graph(backward, PREFILL, (8, 8), bias=(1, 32, 4096, 4096), padded=True),
    "backward dropout": graph(backward, PREFILL, ragged="tokens", dropout="random"),
}


@FULL
@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("arch", AMD_ARCHS)
def test_amd_code_with_each_feature(arch, name):
    check_matrix_code(FEATURES[name], arch)
