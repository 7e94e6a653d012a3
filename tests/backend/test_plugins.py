"""Admitting plugins and engines, version gating, and what happens when a plugin misbehaves."""

import dataclasses
import gc
import shutil

import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.checked import Handle, check
from hipdnn_backend.descriptors import (
    Config,
    Engine,
    NoEngineError,
    build_plan,
    decline_reasons,
    lower,
    rank_engines,
    serialize_graph,
)
from hipdnn_backend.formats import wire
from hipdnn_backend.model import DataType, TensorSpec
from hipdnn_backend.names import hash_name
from tests.backend.helpers import (
    FIXTURES,
    GOOD_ENGINE,
    fixture_handle,
    fixture_path,
    recorded,
    refused,
    relu_graph,
    scaled_graph,
)

MIOPEN = 1563989756945604898


def offered(handle, graph=None):
    return [engine.id for engine in rank_engines(lower(graph or relu_graph(), handle))]


def only_rejection(handle):
    ((_, reason),) = handle.rejected_plugins()
    return reason


def test_the_whole_fixture_folder_loads_with_a_reason_for_each_rejection():
    handle = Handle("cpu", plugins=[FIXTURES / "custom", FIXTURES / "default"], absolute=True)
    reasons = {
        path.split("libtest_")[1][:-10]: reason for path, reason in handle.rejected_plugins()
    }
    wanted = {
        "duplicate_id_b": "libtest_duplicate_id_a_plugin.so has the same id",
        "incompatible_version": "written for plugin API 99.0.0",
        "incomplete_api": "does not export hipdnnEnginePluginGetAllEngineIds",
        "malformed_version": "'one.0', is not MAJOR.MINOR.PATCH",
        "mismatched_name": "TEST_MISMATCHED_NAME_ENGINE is dropped",
    }
    assert reasons.keys() == wanted.keys()
    assert all(wanted[name] in reason for name, reason in reasons.items())
    paths = handle.plugin_paths()
    assert paths == sorted(paths)
    assert str(fixture_path("mismatched_name")) in paths
    assert str(fixture_path("incomplete_api")) not in paths

    unnamed = [-2, -4, -5, -7, -8, -9, -10, *range(-15, -11), *range(-28, -16), -100]
    engines = {f"0x{number + 2**64:016X}": number for number in unnamed} | {
        "MIOPEN_ENGINE": MIOPEN,
        "TEST_GOOD_DEFAULT_ENGINE": 6895129033112041900,
        "TEST_EXECUTE_FAILS_ENGINE": 7168617596315917218,
        "TEST_HASHED_NAME_ENGINE": -3371919508587119838,
    }
    assert [(info.name, info.id) for info in handle.engines()] == sorted(engines.items())
    for name, number in engines.items():
        assert (handle.engine_id(name), handle.engine_name(number)) == (number, name)
    for name in ("", "TEST_MISMATCHED_NAME_ENGINE", "TEST_IGNORED_NAME"):
        with refused("NOT_SUPPORTED", "the loaded ones are 0x"):
            handle.engine_id(name)
    assert offered(handle).count(-7) == 1


def test_listings_refuse_small_buffers_and_bad_indices():
    handle = fixture_handle("good")
    (info,) = handle.engines()
    assert (info.plugin_name, info.version) == ("test_GoodPlugin", "1.0.0")
    text, size = ffi.new("char[64]"), ffi.new("size_t *", 18)
    with refused("BAD_PARAM", "18 bytes cannot hold"):
        check(c.hipdnnGetEngineInfo_ext(handle.pointer, 0, ffi.NULL, *[text, size] * 4))
    assert ffi.string(text) == b""
    with refused("BAD_PARAM", "index 1 is past the 1 engines"):
        check(c.hipdnnGetEngineInfo_ext(handle.pointer, 1, ffi.NULL, *[ffi.NULL, size] * 4))
    with refused("BAD_PARAM", "need 1 buffers"):
        check(c.hipdnnGetLoadedEnginePluginPaths_ext(handle.pointer, size, [text], size))


def test_how_a_path_names_plugins(tmp_path):
    (tmp_path / "below").mkdir()
    for name in ("libone.so", "libtwo.so.1", "below/libthree.so", "plain.txt"):
        shutil.copy(fixture_path("good"), tmp_path / name)
    (tmp_path / "link.so").symlink_to("libone.so")

    def load(*names):
        return Handle("cpu", plugins=[tmp_path / name for name in names], absolute=True)

    for names in ([""], ["one"], ["libone.so", "link.so", "below/../one"]):
        assert load(*names).plugin_paths() == [str(tmp_path.resolve() / "libone.so")]
        assert not load(*names).rejected_plugins()
    assert "must end in .so or .py" in only_rejection(load("plain.txt"))
    assert "No such file" in only_rejection(load("absent.so"))
    (tmp_path / "text.so").write_text(
        "not a library, though it is long enough to have a header\n" * 2
    )
    assert "invalid ELF header" in only_rejection(load("text.so"))
    assert "engine plugins have type 1" in only_rejection(fixture_handle("heuristic"))


def _with_x(**fields):
    graph = relu_graph()
    node = graph.nodes[0]
    node = dataclasses.replace(node, in_0=dataclasses.replace(node.in_0, **fields))
    return dataclasses.replace(graph, nodes=(node,))


OFFSETS = TensorSpec(9, "offsets", DataType.INT32, (3,), (1,))


@pytest.mark.parametrize(
    ("graph", "minor", "engines"),
    [
        (relu_graph(), 0, {-12, -13, -14, -15, -24, -100, MIOPEN}),
        (_with_x(value=1.0), 0, {-12, -13, -14, -15, -24, -100, MIOPEN}),
        (relu_graph(override=True), 1, {-12, -15}),
        (scaled_graph(), 2, {-15, -24, -100, MIOPEN}),
        (_with_x(alignment=4), 3, {-15, -100, MIOPEN}),
        (_with_x(ragged_offset=OFFSETS), 3, {-15, -100, MIOPEN}),
        (_with_x(ragged_offset=OFFSETS, ragged_offset_multiplier=2), 4, {-15}),
    ],
)
def test_a_plugin_is_not_asked_about_features_newer_than_its_api(graph, minor, engines):
    handle = fixture_handle(
        "version_zero",
        "override_omitting",
        "version_liar",
        "override_implementing",
        "pass_by_value",
        "faulty",
        "second_override",
    )
    assert set(offered(handle, graph)) == engines
    descriptor = lower(graph, handle)
    stamp = wire.decode("Graph", serialize_graph(descriptor))["min_required_engine_api_version"]
    assert stamp == {"major": 1, "minor": minor, "patch": 0}
    reasons = decline_reasons(handle, descriptor)
    assert {handle.engine_id(name) for name, reason in reasons.items() if not reason} == engines
    assert reasons[handle.engine_name(-17)].endswith(f"needs 1.{minor}.0")
    assert not handle.rejected_plugins()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("null_name", "is null"),
        ("no_engines", "declares 0 ids"),
        ("repeated_id", "declares id -100 twice"),
        ("changing_count", "declares 2 ids, and then gives 1"),
        ("create", "no handle today"),
        ("null_handle", "null handle"),
        ("query", "no answer today"),
        ("too_many_offers", "offers 3 engines"),
        ("repeated_offer", "twice"),
        ("foreign_offer", "engine id -2"),
        ("empty_details", "they are empty"),
        ("cut_details", "damaged or cut short"),
        ("negative_note", "note -1 is negative"),
    ],
)
def test_a_faulty_plugin_is_skipped_and_the_others_go_on(fault, reason, monkeypatch):
    monkeypatch.setenv("TEST_PLUGIN_FAULT", fault)
    handle = fixture_handle("faulty", "good")
    assert offered(handle) == offered(handle) == [GOOD_ENGINE]
    assert reason in only_rejection(handle)
    assert build_plan(handle, lower(relu_graph(), handle)).engine_id == GOOD_ENGINE


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("query", "PLUGIN_ERROR", "no answer today"),
        ("empty_details", "PLUGIN_ERROR", "details of MIOPEN_ENGINE: they are empty"),
        ("negative_note", "BAD_PARAM", "negative"),
        ("config_workspace", "INTERNAL_ERROR", "impossible workspace"),
        ("context", "PLUGIN_ERROR", "no plan today"),
        ("plan_workspace", "INTERNAL_ERROR", "impossible workspace"),
        ("empty_payload", "PLUGIN_ERROR", "as 0 bytes"),
    ],
)
def test_a_fault_in_a_named_engine_is_an_error_that_leaks_nothing(
    fault, status, message, monkeypatch
):
    handle = fixture_handle("faulty")
    graph = lower(relu_graph(), handle)
    assert Engine.create(graph, MIOPEN).behavior_notes() == [2, 1000]
    gc.collect()
    before = recorded("faulty").live_objects
    monkeypatch.setenv("TEST_PLUGIN_FAULT", fault)
    with refused(status, message):
        Config(Engine.create(graph, MIOPEN)).build().serialize()
    gc.collect()
    assert recorded("faulty").live_objects == before


def test_a_refused_stream_leaves_every_plugin_on_the_old_one(monkeypatch):
    monkeypatch.setenv("TEST_PLUGIN_FAULT", "stream")
    handle = fixture_handle("faulty", "knobs")
    with refused("PLUGIN_ERROR", "no stream today"):
        handle.stream = 0x51
    build_plan(handle, lower(relu_graph(), handle), -8).execute(handle, {1: 0})
    assert (handle.stream, recorded("knobs").stream) == (0, 0)


def test_a_plugin_without_devices_is_taken_to_be_for_hip(monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_PLUGIN_FAULT", "no_devices")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(tmp_path))
    paths = [fixture_path("faulty")]
    assert offered(Handle("gfx942", plugins=paths)) == [MIOPEN, -100]
    assert offered(Handle("cpu", plugins=paths, absolute=True)) == [MIOPEN, -100]
    handle = Handle("cpu", plugins=paths)
    graph = lower(relu_graph(), handle)
    with pytest.raises(NoEngineError, match=r"MIOPEN_ENGINE: its plugin declares no devices"):
        build_plan(handle, graph)
    assert build_plan(handle, graph, "MIOPEN_ENGINE").engine_id == MIOPEN


def test_a_plugin_for_other_devices_never_serves(monkeypatch):
    monkeypatch.setenv("TEST_PLUGIN_FAULT", "hip_only")
    handle = fixture_handle("faulty")
    assert offered(handle) == []
    with refused("BAD_PARAM", "does not serve cpu devices"):
        build_plan(handle, lower(relu_graph(), handle), MIOPEN)


def test_added_engines_come_before_the_shipped_ones_and_the_reference_last():
    ranked = offered(Handle("cpu", plugins=[fixture_path("good")]))
    assert (ranked[0], ranked[-1]) == (GOOD_ENGINE, hash_name("REFERENCE_ENGINE"))


def test_the_no_engine_error_lists_every_engine_and_skipped_plugin():
    handle = fixture_handle("no_applicable_engines_b", "incomplete_api", "good")
    with pytest.raises(NoEngineError) as caught:
        build_plan(handle, lower(scaled_graph(), handle))
    head, first, second, plugin = str(caught.value).splitlines()
    assert head == "no engine can run this graph on cpu:"
    assert first.startswith("  0xFFFFFFFFFFFFFFFB: ")
    assert second.endswith("has API 1.0.0, and a runtime pass-by-value tensor needs 1.2.0")
    assert "libtest_incomplete_api_plugin.so: it does not export" in plugin
    with pytest.raises(NoEngineError, match="no engine is loaded"):
        build_plan(empty := fixture_handle(), lower(relu_graph(), empty))


def test_a_preferred_engine_is_used_if_it_applies():
    handle = fixture_handle("good", "knobs")
    for preferred, wanted in [(-8, -8), (77, GOOD_ENGINE)]:
        graph = dataclasses.replace(relu_graph(), preferred_engine_id=preferred)
        assert build_plan(handle, lower(graph, handle)).engine_id == wanted


@pytest.mark.parametrize("name", ["tpu", "hip:99", "cpu\0"])
def test_an_absent_device_is_an_error(name):
    with refused("BAD_PARAM", name[:3]):
        Handle(name)
