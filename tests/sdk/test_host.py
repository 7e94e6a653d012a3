"""The SDK's side of a build: what engines are shown, what is kept, and how failures come out."""

import ctypes
import dataclasses
import gc
import os
import signal
import sys
import weakref

import pytest

from hipdnn_backend import policies
from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, load_plan, lower
from hipdnn_backend.model import GraphBuilder, GraphSpec, PointwiseMode
from hipdnn_plugin_sdk import (
    Engine,
    EngineManager,
    HipdnnPluginException,
    Kernel,
    Knob,
    Launch,
    LaunchList,
    Plan,
    PluginStatus,
    Pointer,
    Shape,
    Unsupported,
)
from tests.hip_double.code_objects import fake_image
from tests.sdk.helpers import BAD_PARAM, PLUGIN_ERROR, X, Y, plan_for, refusal, unary_graph
from tests.sdk.scripted import reset_script, script, with_scripted_engine

PACK = {X: 0x1000, Y: 0x2000}
KNOBS = (
    Knob("test.tile", 64, "Rows a block", bounds=(16, 256), step=16),
    Knob("test.scale", 0.5, bounds=(0, 1)),
    Knob("test.order", "rows", choices=("rows", "columns")),
    Knob("global.benchmarking", 0, choices=(0, 1)),
)
DEFAULTS = {knob.name: knob.default for knob in KNOBS}


class RecordingPlan(Plan):
    workspace_bytes = 32

    def __init__(self, effect=lambda: None):
        self.executions = []
        self.effect = effect

    def execute(self, execution):
        self.executions.append(execution)
        self.effect()


def first_input_list(graph):
    kernel = Kernel(fake_image(kernel=[8]), "kernel")
    return LaunchList((Launch(kernel, (1, 1, 1), (Pointer(graph.inputs[0].uid),)),))


def raising(error):
    def fail(*_):
        raise error

    return fail


@with_scripted_engine()
def test_one_build_checks_and_compiles_once(double):
    reset_script(first_input_list)
    plan_for(unary_graph())
    ((graph, _),) = script.built
    (checked,) = script.checked
    assert checked is graph and graph == unary_graph()


@with_scripted_engine()
def test_a_graph_that_breaks_the_shape_rules_reaches_no_engine(double):
    reset_script()
    (node,) = unary_graph().nodes
    wrong = dataclasses.replace(node, out_0=dataclasses.replace(node.out_0, dims=(5,)))
    assert "does not broadcast" in refusal(plan_for, GraphSpec(nodes=(wrong,)))[1]
    assert not script.checked


@with_scripted_engine()
def test_a_python_plan_gets_checked_arguments_and_goes_with_its_descriptor(double):
    reset_script(lambda graph: RecordingPlan())
    handle, plan = plan_for(unary_graph((6, 4), overrides=True))
    reset_script(RecordingPlan())
    recording = weakref.ref(script.build(None))
    plan = load_plan(handle, plan.serialize())
    reset_script()
    handle.stream = stream = handle.device.create_stream()

    assert refusal(plan.execute, handle, {X: 0x1000}, 0x100)[0] == BAD_PARAM
    assert refusal(plan.execute, handle, PACK, 0)[0] == BAD_PARAM
    plan.execute(handle, {**PACK, 99: 16}, 0x100)
    plan.execute(handle, PACK, 0x100, {Y: ((3, 2), (8, 2))})
    assert recording().executions == [
        (PACK, 0x100, stream, {}),
        (PACK, 0x100, stream, {Y: Shape((3, 2), (8, 2))}),
    ]
    plan.descriptor.close()
    assert recording() is None


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


@with_scripted_engine()
def test_any_exception_becomes_a_status_and_a_message(double):
    for error, expected in [
        (ZeroDivisionError("by zero"), "ZeroDivisionError: by zero (test_host.py:"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (MemoryError(), "MemoryError"),
        (RuntimeError("\udcff %s%n é"), "\\udcff %s%n é"),
        (RuntimeError("long" * 9999), "longlong"),
        (UnprintableError(), "UnprintableError"),
        (HipdnnPluginException(PluginStatus.INVALID_VALUE, "my words"), "my words"),
        (HipdnnPluginException(PluginStatus.SUCCESS, "no success"), "no success"),
    ]:
        reset_script(check=raising(error))
        assert expected in refusal(plan_for, unary_graph())[1]
        reset_script(raising(error))
        assert expected in refusal(plan_for, unary_graph())[1]
        reset_script(RecordingPlan(raising(error)))
        handle, plan = plan_for(unary_graph())
        status, message = refusal(plan.execute, handle, PACK, 0x100)
        assert status == PLUGIN_ERROR and expected in message
    reset_script("a plan")
    assert "not a LaunchList or a Plan" in refusal(plan_for, unary_graph())[1]
    reset_script(check=raising(Unsupported("the moon is full")))
    message = refusal(plan_for, unary_graph())[1]
    assert "SCRIPTED_ENGINE" in message and "the moon is full" in message


@with_scripted_engine()
def test_ctrl_c_in_a_build_reaches_the_caller(double):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reset_script(lambda graph: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        plan_for(unary_graph())


@with_scripted_engine()
def test_knobs_are_checked_and_filled_in(double):
    reset_script(first_input_list, knobs=KNOBS)
    chosen = {"test.tile": 32, "test.scale": 1, "test.order": "columns"}
    plan_for(unary_graph(), knobs=chosen | {"global.workspace_size_limit": 0})
    os.environ["HIPDNN_FORCE_BENCHMARKING"] = "1"
    plan_for(unary_graph())
    del os.environ["HIPDNN_FORCE_BENCHMARKING"]
    assert [knobs for _, knobs in script.built] == [
        DEFAULTS | chosen,
        DEFAULTS | {"global.benchmarking": 1},
    ]
    for wrong, expected in [
        ({"test.tile": 512}, "from 16 to 256"),
        ({"test.tile": 20}, "a multiple of 16"),
        ({"test.tile": 32.0}, "type int"),
        ({"test.scale": float("nan")}, "from 0 to 1"),
        ({"test.order": "diagonal"}, "['rows', 'columns']"),
        ({"test.tyle": 32}, "no knob 'test.tyle'"),
    ]:
        assert expected in refusal(plan_for, unary_graph(), knobs=wrong)[1]


@with_scripted_engine()
def test_tuned_knobs_serve_builds_that_choose_none(double):
    graph = unary_graph((17,), relu_lower_clip_slope=0.1)
    reset_script(first_input_list, knobs=KNOBS)
    target = Handle().device.target
    assert policies.store_knobs(graph, target, "SCRIPTED_ENGINE", {"test.tile": 128})
    plan_for(graph)
    plan_for(graph, knobs={"test.order": "columns"})
    plan_for(unary_graph((18,)))
    policies.store_knobs(graph, target, "SCRIPTED_ENGINE", {"test.retired": 1})
    plan_for(graph)
    assert [knobs["test.tile"] for _, knobs in script.built] == [128, 64, 64, 64]


@with_scripted_engine()
def test_a_cached_list_serves_an_equal_graph_with_other_names_and_uids(double, tmp_path):
    builder = GraphBuilder()
    builder.virtual()
    renamed = builder.input("renamed", (4,))
    builder.output(builder.pointwise(PointwiseMode.RELU_FWD, renamed), "result")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
        reset_script(first_input_list, version="1", knobs=KNOBS)
        plan_for(unary_graph())
        handle, plan = plan_for(builder.build())
        assert len(script.built) == 1
        plan.execute(handle, {2: 0x5000, 3: 0x6000}, 0)
        assert double.launches[0].integers == [0x5000]
        assert "'result' (uid 3)" in refusal(plan.execute, handle, {2: 0x5000}, 0)[1]

        plan_for(unary_graph((5,)))
        plan_for(unary_graph(), knobs={"test.tile": 32})
        plan_for(unary_graph(), device="gfx950")
        script.version = "2"
        plan_for(unary_graph())
        assert len(script.built) == 5

        for entry in tmp_path.glob("plans/*"):
            os.truncate(entry, entry.stat().st_size // 2)
        plan_for(unary_graph())
        plan_for(unary_graph())
        assert len(script.built) == 6


@pytest.mark.parametrize("cycles", [300, pytest.param(100_000, marks=pytest.mark.full)])
@with_scripted_engine()
def test_memory_stays_flat_over_many_cycles(double, cycles):
    graph = unary_graph()
    double.stop_recording()

    def use(count):
        for number in range(count):
            reset_script(first_input_list if number % 2 else lambda graph: RecordingPlan())
            with Handle() as handle, handle.device.allocate(32) as memory:
                plan = build_plan(handle, lower(graph, handle))
                plan.execute(handle, dict.fromkeys(PACK, memory.address), memory.address)
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks(), heap_bytes(), double.live()

    blocks, heap, on_device = use(100)
    later_blocks, later_heap, later_on_device = use(cycles)
    assert later_on_device == on_device
    # Less than one object, and than the smallest C allocation, for each cycle.
    assert later_blocks - blocks < cycles / 2, (blocks, later_blocks)
    assert later_heap - heap < cycles * 24, (heap, later_heap)


def heap_bytes():
    class Statistics(ctypes.Structure):
        _fields_ = (
            ("before", ctypes.c_size_t * 7),
            ("in_use", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        )

    query = ctypes.CDLL(None).mallinfo2
    query.restype = Statistics
    return query().in_use


def test_a_manager_keeps_the_first_engine_of_a_name_and_refuses_unknown_ids():
    class Named(Engine):
        name = "TEST_HASHED_NAME_ENGINE"

    first = Named()
    manager = EngineManager([first, Named()])
    assert list(manager) == [first]
    assert manager[-3371919508587119838] is first
    with pytest.raises(HipdnnPluginException) as caught:
        manager[5]
    assert caught.value.plugin_status is PluginStatus.INVALID_VALUE


def test_a_knob_must_allow_its_own_default():
    with pytest.raises(HipdnnPluginException, match="one of"):
        Knob("test.tile", 3, choices=(1, 2))
    with pytest.raises(ValueError, match="step 0"):
        Knob("test.tile", 3, bounds=(1, 8), step=0)
