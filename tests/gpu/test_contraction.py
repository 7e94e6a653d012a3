"""Convolution and matmul with no GPU: which kernels they become, their code, and their numbers."""

import json
import os
import re
import subprocess
import sys

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType, GraphBuilder, Matmul, PointwiseMode
from hipdnn_plugin_sdk import TensorMap
from hipdnn_providers.gpu.toolchain import link
from tests.conftest import ROOT
from tests.gpu import sass
from tests.gpu.contraction_cases import (
    BF16,
    CASES,
    E4M3,
    FLOAT,
    INT8,
    PANELS,
    activated,
    block_scaled,
    convolution,
    gated,
    matmul,
    scaled_by_row,
)
from tests.gpu.helpers import AMD_ARCHS, assembly, check_for_amd, drafts, plan_of

LAYER = ((64, 128, 28, 28), 128, 3)
LARGE = {
    "forward": lambda: convolution("forward", *LAYER, epilogue=True),
    "strided_data": lambda: convolution("data", *LAYER, stride=2),
    "weights": lambda: convolution("weights", *LAYER),
    "stem": lambda: convolution("forward", (64, 3, 224, 224), 64, 7, stride=2),
    "gelu": lambda: activated(8192, 3072, 768),
    "gated": lambda: gated(4096, 4096, 2048),
    "skinny": lambda: matmul(1, 1024, 16384),
    "int8": lambda: matmul(2048, 2048, 2048, types=(INT8, INT8)),
    "fp8": lambda: matmul(2048, 2048, 2048, types=(E4M3, E4M3)),
    "mxfp4": lambda: block_scaled(16, 4096, 4096, DataType.FP4_E2M1),
    "float32": lambda: matmul(2048, 2048, 2048, types=(FLOAT, FLOAT)),
    "depthwise": lambda: convolution("forward", (64, 96, 56, 56), 96, 3, groups=96, epilogue=True),
    "depthwise_weights": lambda: convolution("weights", (64, 96, 56, 56), 96, 5, groups=96),
    "tall_filter": lambda: convolution("forward", (32, 128, 56, 56), 128, 31, groups=128),
    "small_groups": lambda: convolution("forward", (64, 128, 56, 56), 128, 3, groups=32),
}
WITHOUT_MATRIX_UNITS = ("float32", "depthwise", "depthwise_weights", "tall_filter", "small_groups")

# The root goes last on the path, where its sources cannot shadow an installed package.
_RUN_CHECK = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from tests.gpu.contraction_checks import interpreted; interpreted(*sys.argv[2:])"
)


def kernels(graph, arch="sm_90", knobs=None):
    return [draft.program.name for draft in drafts(graph, arch, knobs)]


def main_draft(graph, arch="sm_90", knobs=None):
    return next(d for d in drafts(graph, arch, knobs) if d.program.name != "map")


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
@pytest.mark.parametrize(
    "graph",
    [
        LARGE["forward"],
        LARGE["gelu"],
        LARGE["gated"],
        lambda: convolution("forward", (64, 64, 56, 56), 256, 1, last=False, epilogue=True),
        lambda: convolution("forward", (64, 3, 224, 224), 768, 16, 16, padding=(0, 0)),
        lambda: convolution("data", (64, 128, 35, 35), 128, 3, stride=2, epilogue=True),
        lambda: convolution("forward", (1, 144, 56, 56), 144, 3, groups=144, epilogue=True),
        lambda: block_scaled(16, 16384, 256, E4M3),
        lambda: scaled_by_row(128, 32768, 256),
    ],
)
def test_prologues_and_epilogues_cost_no_kernel(graph, arch):
    assert len(kernels(graph(), arch)) == 1


def test_a_split_sum_has_its_epilogue_in_the_second_kernel():
    first, second = drafts(matmul(16, 64, 65536, epilogue=True))
    assert "shares" in first.report.strategy
    assert second.report.nodes[-1] == 3
    assert "atomic" not in first.program.text + second.program.text


def test_only_operands_that_lie_badly_are_repacked():
    assert kernels(convolution("forward", *LAYER, last=False)) == ["map", "map", "product"]
    assert kernels(matmul(3001, 1024, 777, transposed="")) == ["map", "product"]
    assert kernels(matmul(31, 17, 77)) == ["product"]
    assert kernels(matmul(512, 4096, 1000)) == ["map", "product"]
    assert kernels(matmul(512, 4096, 1000, transposed="")) == ["product"]


def test_the_batch_is_an_argument():
    knobs = {"product.rows": 128, "product.columns": 128, "product.stages": 3}
    knobs |= {"product.shares": 1, "product.feed": "pointers"}
    graphs = (convolution("forward", (n, 128, 28, 28), 128, 3) for n in (3, 8, 31, 64))
    assert len({main_draft(graph, knobs=knobs).program for graph in graphs}) == 1


def test_only_large_tensors_get_wide_offsets():
    knobs = {"product.feed": "pointers"}
    for batch, is_wide in ((64, False), (2**14, True)):
        draft = main_draft(convolution("forward", (batch, 128, 28, 28), 128, 3), knobs=knobs)
        assert ("tl.int64" in draft.program.text) == is_wide


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
@pytest.mark.parametrize(("setting", "rounds"), [("none", 0), ("convolution", 0), ("matmul", 1)])
def test_tf32_is_used_only_on_request(arch, setting, rounds):
    draft = main_draft(matmul(128, 128, 128, types=(FLOAT, FLOAT)), arch, {"tf32": setting})
    assert bool(re.search(r"mf?ma\S*[tx]f32", assembly(draft, arch))) == rounds


@pytest.mark.parametrize("name", ["forward", "strided_data", "weights", "gelu", "gated", "fp8"])
def test_hopper_code_multiplies_from_pipelined_copies(name):
    code = assembly(main_draft(LARGE[name]()), "sm_90")
    assert "wgmma.mma_async" in code
    assert re.search(r"cp\.async\.(cg|bulk\.tensor)", code)


@pytest.mark.parametrize(
    ("graph", "knobs"),
    [
        (LARGE["forward"], {"product.feed": "descriptors", "product.transpose": "off"}),
        (lambda: matmul(128, 8192, 4096, types=(INT8, BF16)), {"product.shares": 1}),
    ],
)
def test_hopper_loops_wait_before_they_overwrite_an_operand_in_registers(graph, knobs):
    code = sass.last_kernel(graph(), knobs)
    assert sass.PRODUCT_FROM_REGISTERS.search(code)
    assert sass.products_in_flight_at_loop_ends(code) == []


@pytest.mark.parametrize("sizes", [(4096, 768, 3072), (5000, 1000, 1792), (1000, 5000, 1792)])
def test_tiles_that_are_no_power_of_two_fill_the_device_once(sizes):
    draft = main_draft(matmul(*sizes))
    assert re.search("x(192|320)x", draft.report.strategy)
    assert 120 <= draft.grid[0] <= 132


def test_a_residual_leaves_room_in_shared_memory():
    for depth in (64, 768, 3072):
        graph = matmul(12608, 768, depth, epilogue=True)
        (launch,) = link(plan_of(graph), Target.named("sm_90")).launches
        assert launch.kernel.shared_bytes <= Target.named("sm_90").shared_bytes


@pytest.mark.parametrize("sizes", [(8192, 4096, 8192), (4096, 768, 3072), (5000, 1000, 1792)])
def test_several_outputs_leave_room_in_shared_memory(sizes):
    builder, (m, n, k) = GraphBuilder(DataType.BFLOAT16), sizes
    a, b = builder.input("a", (m, k)), builder.input("b", (k, n))
    c = builder.add(Matmul, a=a, b=b).c
    builder.output(c, "c", FLOAT)
    builder.output(builder.pointwise(PointwiseMode.RELU_FWD, c), "rectified")
    *_, launch = link(plan_of(builder.build()), Target.named("sm_90")).launches
    assert launch.kernel.shared_bytes <= Target.named("sm_90").shared_bytes


def test_tensor_maps_fill_the_kernels_parameters_and_reach_the_player():
    graph = matmul(4096, 2048, 1024, transposed="")
    (launch,) = link(plan_of(graph), Target.named("sm_90")).launches
    maps = [argument for argument in launch.arguments if isinstance(argument, TensorMap)]
    assert [each.sizes for each in maps] == [(4096, 1024), (1024, 2048), (4096, 2048)]
    parameters = re.findall(
        r"\.param .* product_param_\d+(\[128\])?", assembly(main_draft(graph), "sm_90")
    )
    assert [bool(p) for p in parameters] == [argument in maps for argument in launch.arguments]
    with Handle("sm_90") as handle:
        assert build_plan(handle, lower(graph, handle), "TRITON_ENGINE").workspace_size == 0


def amd_cases():
    """Every schedule for one GPU and each main loop for all; the rest with --full."""
    for arch in AMD_ARCHS:
        for name in LARGE:
            is_usual = name in ("forward", "depthwise_weights")
            is_usual |= arch == "gfx942" and name != "tall_filter"
            is_usual |= arch == "gfx1100" and name in ("weights", "gated", "stem")
            yield pytest.param(arch, name, marks=() if is_usual else pytest.mark.full)


@pytest.mark.parametrize(("arch", "name"), list(amd_cases()))
def test_amd_code_objects(arch, name):
    graph = LARGE[name]()
    check_for_amd(graph, arch)
    if name not in WITHOUT_MATRIX_UNITS:
        assert re.search("v_(mfma|wmma)", assembly(main_draft(graph, arch), arch))


def interpret(check, *arguments, arch="sm_90"):
    settings = {"TRITON_INTERPRET": "1", "INTERPRETED_TARGET": arch, "INTERPRETED_UNITS": "1"}
    finished = subprocess.run(
        [sys.executable, "-P", "-c", _RUN_CHECK, ROOT, check, json.dumps(arguments)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr


def test_each_schedule_under_the_interpreter():
    pattern = r"matmul\w*|(forward|data|weights)_(3x3|strided|1x1_strided|depthwise_strided)"
    interpret("named", pattern, {}, arch="gfx942")


def test_descriptors_and_repacking_under_the_interpreter():
    knobs = {"product.feed": "resident", "product.repack": "on", "product.rows": 64}
    interpret("named", r"(forward|weights)_(3x3_first|stem|1x1)|matmul(_gated|_fp8|_odd)?", knobs)


@pytest.mark.parametrize("knobs", PANELS)
def test_panels_under_the_interpreter(knobs):
    assert (
        f"x{knobs['product.columns']}x"
        in main_draft(CASES["matmul_wide"](), knobs=knobs).report.strategy
    )
    interpret("named", "matmul(_wide|_batched|_gelu|_gated|_fp8)?|(forward|weights)_1x1", knobs)


def test_padding_spreads_no_nan_under_the_interpreter():
    pattern = "forward_(stem|small_groups)|data_(strided|dilated|depthwise_strided)|matmul_odd"
    interpret("one_nan", pattern, {"product.repack": "on"})


def test_boxes_that_exceed_an_image_spread_no_nan_under_the_interpreter():
    interpret("exceeding_boxes")


def test_random_problems_under_the_interpreter():
    interpret("random_problems", (0, 30))


@pytest.mark.full
@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_every_case_under_the_interpreter(arch):
    interpret("named", "|".join(CASES), {}, arch=arch)
    interpret("random_problems", (30, 400), arch=arch)
