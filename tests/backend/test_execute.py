"""Engines, configs, plans, variant packs and execution, against the fixture plugins."""

import ctypes
import dataclasses
import gc
import itertools

import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.checked import check
from hipdnn_backend.descriptors import Config, Engine, build_plan, lower
from tests.backend.helpers import (
    ALIGNED,
    GOOD_ENGINE,
    fixture_handle,
    new,
    put,
    raw_get,
    read,
    recorded,
    refused,
    relu_graph,
    scaled_graph,
)

NULL_POINTER = "BAD_PARAM_NULL_POINTER"


def planned(name, graph=None):
    handle = fixture_handle(name)
    return handle, build_plan(handle, lower(graph or relu_graph(), handle))


def open_pack(uids=(1, 2), pointers=(0x1000, 0x2000), **overrides):
    pack = put(new("VARIANT_PACK"), "VARIANT_PACK_UNIQUE_IDS", "INT64", *uids)
    for name, numbers in overrides.items():
        put(pack, f"VARIANT_PACK_OVERRIDE_{name}_EXT", "INT64", *numbers)
    return put(pack, "VARIANT_PACK_DATA_POINTERS", "VOID_PTR", *pointers)


def execute(*objects):
    check(c.hipdnnBackendExecute(*(each.pointer if each else ffi.NULL for each in objects)))


def test_execute_checks_its_three_arguments():
    handle, plan = planned("good")
    graph = lower(relu_graph(), handle)
    engine = Engine.create(graph, GOOD_ENGINE).descriptor
    plan, pack, empty_pack = plan.descriptor, open_pack().finalize(), new("VARIANT_PACK")
    for arguments, status, message in [
        ((None, plan, empty_pack), NULL_POINTER, "handle is null"),
        ((handle, plan, None), NULL_POINTER, "variantPack is null"),
        ((handle, None, empty_pack), NULL_POINTER, "executionPlan is null"),
        ((handle, new("EXECUTION_PLAN"), empty_pack), "BAD_PARAM", "plan is not finalized"),
        ((handle, plan, empty_pack), "BAD_PARAM", "pack is not finalized"),
        ((handle, engine, empty_pack), "BAD_PARAM", "'execution plan', got 'engine'"),
        ((handle, plan, graph), "BAD_PARAM", "'variant pack', got 'graph'"),
    ]:
        with refused(status, message):
            execute(*arguments)
    # The good plugin asks for a workspace, and runs without one.
    execute(handle, plan, pack)


def test_each_stage_reports_what_it_holds():
    handle = fixture_handle("good")
    config = Config(Engine.create(lower(relu_graph(), handle), GOOD_ENGINE))
    plan = config.build()
    assert (config.engine.name, config.workspace_size) == ("0xFFFFFFFFFFFFFFFE", 1024)
    assert (plan.engine_id, plan.workspace_size, plan.tensor_uids) == (GOOD_ENGINE, 2048, [1, 2])
    assert (plan.is_override_shape_enabled, plan.report()) == (False, None)
    (again,) = read(plan.descriptor, "EXECUTION_PLAN_ENGINE_CONFIG", "DESC", 1)
    (engine,) = read(again, "ENGINECFG_ENGINE", "DESC", 1)
    assert read(engine, "ENGINE_GLOBAL_INDEX", "INT64", 1) == [GOOD_ENGINE]
    for descriptor in (engine, again, plan.descriptor):
        with refused("BAD_PARAM", "already finalized"):
            descriptor.finalize()
    with refused("BAD_PARAM", "request must be 1, not 0"):
        read(engine, "ENGINE_GLOBAL_INDEX", "INT64")
    with refused(NULL_POINTER):
        raw_get(engine, "ENGINE_GLOBAL_INDEX", "INT64", 1, ffi.NULL)


def test_an_engine_must_exist_and_apply():
    graph = lower(relu_graph(), fixture_handle("good", "no_applicable_engines_a"))
    with refused("BAD_PARAM", "no loaded plugin has engine id 77"):
        Engine.create(graph, 77)
    with refused("BAD_PARAM", "does not apply to this graph"):
        Engine.create(graph, -4)


def test_a_plugins_failure_comes_with_its_status_and_message():
    handle, plan = planned("execute_fails")
    with refused("PLUGIN_ERROR", "ExecuteFails.*STATUS_INTERNAL_ERROR.*made to fail"):
        plan.execute(handle, ALIGNED)


def test_a_native_plugin_gets_the_pack_as_given():
    handle, plan = planned("knobs")
    pack = open_pack((9, 2, 2), (0x33, 0, 0x2000))
    execute(
        handle, plan.descriptor, put(pack, "VARIANT_PACK_WORKSPACE", "VOID_PTR", 0x77).finalize()
    )
    record = recorded("knobs")
    assert (record.buffer_count, record.workspace) == (3, 0x77)
    assert [list(buffer) for buffer in record.buffers[:3]] == [[9, 0x33], [2, 0], [2, 0x2000]]
    assert read(pack, "VARIANT_PACK_DATA_POINTERS", "VOID_PTR", 2) == [0x33, 0]
    with refused(NULL_POINTER):
        read(pack, "VARIANT_PACK_DATA_POINTERS", "VOID_PTR")


@pytest.mark.parametrize(
    ("alignment", "good", "bad"),
    [(16, 0x10, 0x18), (2, 0x12, 0x11), (256, 0x100, 0x80), (12, 36, 32)],
)
def test_a_pointer_must_meet_its_tensors_alignment(alignment, good, bad):
    graph = relu_graph()
    node = graph.nodes[0]
    node = dataclasses.replace(node, in_0=dataclasses.replace(node.in_0, alignment=alignment))
    handle, plan = planned("faulty", dataclasses.replace(graph, nodes=(node,)))
    plan.execute(handle, {2: 0x2000, 1: good})
    before = recorded("faulty").executions
    with refused("BAD_PARAM", f"tensor 'x' .uid 1. is at {bad:#x}.* {alignment} bytes"):
        plan.execute(handle, {2: 0x2000, 1: bad})
    assert recorded("faulty").executions == before


def test_a_host_scalar_needs_no_alignment_and_is_read_at_each_call():
    handle, plan = planned("pass_by_value_recorder", scaled_graph())
    factors = (ctypes.c_float * 4)(1.5, 2.5, 3.5, 4.5)
    for place, factor in enumerate(factors):
        plan.execute(handle, {1: 0x1000, 2: ctypes.addressof(factors) + 4 * place, 3: 0x2000})
        assert recorded("pass_by_value_recorder").scalar == factor


def test_a_stream_is_the_handles_or_the_calls_own():
    handle, plan = planned("knobs")
    handle.stream = 0x51
    for stream, wanted in [
        (ffi.new("hipStream_t *", ffi.cast("hipStream_t", 0x52)), 0x52),
        (ffi.NULL, 0x51),
    ]:
        check(
            c.pyhipdnnExecute(
                handle.pointer, plan.descriptor.pointer, ffi.NULL, 0, ffi.NULL, ffi.NULL, stream
            )
        )
        assert (recorded("knobs").stream, handle.stream) == (wanted, 0x51)


def test_a_plan_is_refused_by_a_handle_with_other_plugins():
    _, plan = planned("good")
    with refused("BAD_PARAM", "does not share the plan's plugin"):
        plan.execute(fixture_handle("knobs"), ALIGNED)


def test_overrides_reach_the_plugin_only_when_given():
    handle, plan = planned("override_implementing", relu_graph(override=True))
    record = recorded("override_implementing")
    plan.execute(handle, ALIGNED, overrides={2: ((1, 3), (4, 1)), 1: ((7,), (2,))})
    assert record.overrides[: record.override_size] == [2, 1, 3, 4, 1, 1, 7, 2]
    plan.execute(handle, ALIGNED)
    assert record.override_size == 0


def test_overrides_need_a_plan_that_enabled_them():
    handle, plan = planned("override_implementing")
    with refused("NOT_SUPPORTED", "did not enable them"):
        plan.execute(handle, ALIGNED, overrides={1: ((1,), (1,))})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pointers": [0]}, "2 unique ids and 1 data pointers"),
        ({"UNIQUE_IDS": [1, 1]}, "uid 1 is repeated"),
        ({"UNIQUE_IDS": [1, 5]}, "uid 5 is not among"),
        ({"LENGTHS": [3]}, "2 override uids and 1 override lengths"),
        ({"LENGTHS": [3, 0]}, "length 0 is not a rank"),
        ({"LENGTHS": [2**32, 1]}, "is not a rank"),
        ({"STRIDES": [1, 1]}, "sum to 3, with 3 dims and 2 strides"),
    ],
)
def test_an_inconsistent_pack_is_refused(changes, message):
    sound = {"UNIQUE_IDS": [1, 2], "LENGTHS": [2, 1], "SHAPES": [1, 1, 1], "STRIDES": [1, 1, 1]}
    open_pack(**sound).finalize()
    with refused("BAD_PARAM", message):
        open_pack(**sound | changes).finalize()


def test_any_order_of_destruction_gives_everything_back_to_the_plugin():
    gc.collect()
    record = recorded("pass_by_value")
    before = record.live_objects
    for order in itertools.permutations(range(5)):
        handle = fixture_handle("pass_by_value")
        graph = lower(relu_graph(), handle)
        config = Config(Engine.create(graph, -24))
        plan = config.build()
        objects = [handle, graph, config.engine.descriptor, config.descriptor, plan.descriptor]
        for place in order:
            if plan.descriptor.pointer:
                assert plan.serialize()
                assert record.live_objects == before + 2
            objects[place].close()
        assert record.live_objects == before
