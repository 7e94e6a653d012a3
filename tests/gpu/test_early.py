"""What a matrix kernel may do before the one ahead of it has ended."""

import contextlib
import re

import numpy as np
import pytest

from hipdnn_backend import arrays
from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.launch import Integer
from hipdnn_providers.gpu.assembly import MOVABLE_WAIT, with_late_wait
from tests.gpu import sass
from tests.gpu.contraction_cases import activated, convolution, matmul
from tests.gpu.helpers import drafts


@pytest.mark.parametrize(
    "graph, has_descriptors",
    [
        (matmul(600, 768, 1024), True),
        (activated(8192, 3072, 768), True),
        (matmul(150, 136, 200, epilogue=True), False),
        (convolution("forward", (8, 64, 14, 14), 64, 3, epilogue=True), False),
    ],
)
def test_only_fetches_precede_the_wait(graph, has_descriptors):
    before, after = sass.last_kernel(graph).split("ACQBULK")
    assert "UBLKPF" in before and ("UTMACCTL.PF" in before) == has_descriptors
    assert not re.search(r"\b(LDG|STG|UTMALDG|UTMASTG|PREEXIT)", before)
    assert re.search(r"\b(LDG|UTMALDG)", after)


@pytest.mark.parametrize(
    "stop",
    [
        "ld.global.b32 %r2, [%rd1];",
        "ld.b32 %r2, [%rd1];",
        "cp.async.cg.shared.global [%r1], [%rd1], 16;",
        "@%p1 bra $L__BB0_2;",
        "$L__BB0_1:",
    ],
)
@pytest.mark.parametrize(
    "release", [f"griddepcontrol.launch_dependents{gap};" for gap in ("", " ")]
)
def test_the_wait_passes_nothing_that_may_reach_a_tensor(stop, release):
    passed = ["ld.param.b32 %r1, [product_param_0];", "mbarrier.init.shared::cta.b64 [%r1], 1;"]
    edited = with_late_wait("\n".join([MOVABLE_WAIT, release, *passed, stop, "ret;"]))
    places = [edited.index(part) for part in (*passed, "griddepcontrol.wait", release, stop)]
    assert places == sorted(places)


def test_other_kernels_are_left_alone():
    ptx = "griddepcontrol.wait;\nmov.b32 %r1, 0;\nret;"
    assert with_late_wait(ptx) == ptx


def fetched_bytes(graph, **settings):
    (draft,) = drafts(graph, **settings)
    given = dict(zip((p.name for p in draft.program.parameters), draft.arguments, strict=True))
    calls = re.findall(r"fetch\(tensor_\d+, \w+, (\w+)\)", draft.program.text)
    return [given[count] for count in calls]


def test_only_small_inputs_are_fetched():
    assert fetched_bytes(matmul(8192, 256, 512)) == [Integer(0), Integer(256 * 512 * 2)]
    assert fetched_bytes(matmul(2**20, 32, 32)) == []
    assert fetched_bytes(matmul(8192, 256, 512), arch="sm_80") == []
    assert fetched_bytes(matmul(8192, 256, 512), knobs={"triton.early_launch": 0}) == []


@pytest.mark.gpu
@pytest.mark.parametrize("rows, side", [(72, 64), (600, 768), (2000, 1024)])
def test_each_product_sees_what_the_one_before_wrote(rows, side):
    graph, steps = matmul(rows, side, side).validated(), 200
    (a, b), (c,) = graph.inputs, graph.outputs
    start = arrays.round_to(np.random.default_rng(0).normal(size=a.dims), DataType.BFLOAT16)
    with Handle() as handle, contextlib.ExitStack() as stack:
        device, plan = handle.device, build_plan(handle, lower(graph, handle))
        sizes = (a.byte_span, c.byte_span, b.byte_span, max(plan.workspace_size, 1))
        old, new, shift, workspace = (stack.enter_context(device.allocate(n)) for n in sizes)
        device.copy_to_device(old.address, arrays.to_buffer(start, a))
        device.copy_to_device(shift.address, arrays.to_buffer(np.roll(np.eye(side), 1, 1), b))
        for _ in range(steps):
            addresses = {a.uid: old.address, b.uid: shift.address, c.uid: new.address}
            plan.execute(handle, addresses, workspace.address)
            old, new = new, old
        device.synchronize()
        result = np.empty(c.byte_span, np.uint8)
        device.copy_to_host(result, old.address)
    np.testing.assert_array_equal(
        arrays.widen(arrays.from_buffer(result, c)), np.roll(start, steps, 1)
    )
