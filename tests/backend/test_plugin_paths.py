"""The process's plugin paths and unloading modes, through plain ctypes."""

import shutil
from ctypes import byref, c_int64, c_size_t, c_void_p
from pathlib import Path

import pytest

import hipdnn_backend as c
from tests.backend.helpers import FIXTURES, fixture_path, recorded

GOOD, KNOBS = fixture_path("good"), fixture_path("knobs")
DEFAULT_ENGINE = 6895129033112041900


def install(library, name, folder):
    (library.folder / folder).mkdir(parents=True)
    return Path(shutil.copy(fixture_path(name), library.folder / folder))


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def test_additive_paths_accumulate_and_absolute_ones_replace(library):
    install(library, "good_default", "hipdnn_plugins/engines")
    assert library.engine_ids() == {DEFAULT_ENGINE}
    for paths, mode, wanted in [
        ([GOOD], "ADDITIVE", {DEFAULT_ENGINE, -2}),
        ([KNOBS], "ADDITIVE", {DEFAULT_ENGINE, -2, -8, -9}),
        ([GOOD], "ABSOLUTE", {-2}),
        ([], "ADDITIVE", {DEFAULT_ENGINE, -2}),
        ([], "ABSOLUTE", set()),
    ]:
        assert library.set_paths(paths, mode) == 0
        assert library.engine_ids() == wanted


def test_the_variable_replaces_the_default_folder_unless_paths_are_absolute(library, monkeypatch):
    install(library, "knobs", "hipdnn_plugins/engines")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(FIXTURES / "default"))
    assert library.engine_ids() == {DEFAULT_ENGINE}
    library.set_paths([GOOD])
    assert library.engine_ids() == {-2}


def test_a_relative_path_starts_at_the_library_and_never_at_the_working_directory(
    library, monkeypatch
):
    install(library, "good", "mine")
    monkeypatch.chdir(install(library, "knobs", "elsewhere/mine").parents[1])
    library.set_paths(["mine", ""])
    assert library.engine_ids() == {-2}


@pytest.mark.parametrize("name", ["mine", "mine/", "mine.so", "mine.txt"])
def test_an_absent_relative_path_says_where_it_started(name, library):
    library.set_paths([name])
    assert library.engine_ids() == set()
    reason = library.last_error()
    assert f"/{name}: " in reason and "not the working directory" in reason


def test_a_plugin_that_fails_to_load_leaves_its_reason_and_a_working_handle(library):
    library.set_paths([fixture_path("incomplete_api")])
    assert library.engine_ids() == set()
    assert "does not export" in library.last_error()


def test_null_paths_are_refused_and_change_nothing(library):
    library.set_paths([GOOD])
    assert library.set_paths([KNOBS, None]) == c.HIPDNN_STATUS_BAD_PARAM_NULL_POINTER
    status = library.calls.hipdnnSetEnginePluginPaths_ext(c_size_t(1), None, 0)
    assert status == c.HIPDNN_STATUS_BAD_PARAM_NULL_POINTER
    assert library.engine_ids() == {-2}


def test_paths_cannot_change_under_a_handle_or_a_plan(library):
    library.set_paths([GOOD])
    handle = library.create()
    plan = library.plan(handle, -2)
    assert library.set_paths([GOOD, GOOD]) == 0
    assert library.set_paths([GOOD], "ADDITIVE") == c.HIPDNN_STATUS_NOT_SUPPORTED
    assert library.set_paths([FIXTURES], kind="Heuristic") == c.HIPDNN_STATUS_NOT_SUPPORTED
    library.calls.hipdnnDestroy(handle)
    assert library.set_paths([KNOBS]) == c.HIPDNN_STATUS_NOT_SUPPORTED
    assert "while a handle, engine or plan is alive" in library.last_error()
    library.calls.hipdnnBackendDestroyDescriptor(plan)
    assert library.set_paths([KNOBS]) == 0


def test_lazy_unloading_waits_for_new_paths_and_eager_for_the_last_user(library):
    plugin = install(library, "good", "mine")
    set_mode = library.calls.hipdnnSetPluginUnloadMode_ext
    library.set_paths([plugin])
    library.engine_ids()
    assert is_mapped(plugin)
    assert set_mode(2) == c.HIPDNN_STATUS_BAD_PARAM
    assert set_mode(c.HIPDNN_PLUGIN_UNLOAD_EAGER) == 0
    assert not is_mapped(plugin)

    handle = library.create()
    plan = library.plan(handle, -2)
    library.calls.hipdnnDestroy(handle)
    assert is_mapped(plugin)
    library.calls.hipdnnBackendDestroyDescriptor(plan)
    assert not is_mapped(plugin)

    set_mode(c.HIPDNN_PLUGIN_UNLOAD_LAZY)
    library.engine_ids()
    library.set_paths([])
    assert not is_mapped(plugin)


def test_a_plan_runs_on_the_stream_of_the_handle_that_executes_it(library):
    library.set_paths([KNOBS])
    builder, runner = library.create(), library.create()
    plan = library.plan(builder, -8)
    library.calls.hipdnnSetStream(builder, c_void_p(0x61))
    library.calls.hipdnnSetStream(runner, c_void_p(0x62))
    library.calls.hipdnnDestroy(builder)
    pack = library.make(
        "VARIANT_PACK",
        VARIANT_PACK_UNIQUE_IDS=("INT64", c_int64(1)),
        VARIANT_PACK_DATA_POINTERS=("VOID_PTR", c_void_p(0x1000)),
    )
    assert library.calls.hipdnnBackendExecute(runner, plan, pack) == 0
    assert recorded("knobs").stream == 0x62

    elsewhere = c_void_p()
    assert library.calls.pyhipdnnCreateOnDevice(byref(elsewhere), b"gfx942") == 0
    assert library.calls.hipdnnBackendExecute(elsewhere, plan, pack) == c.HIPDNN_STATUS_BAD_PARAM
    assert library.last_error() == "the plan was built for cpu, and the handle is on gfx942"


def test_heuristic_paths_add_policies_to_the_built_in_ones(library):
    count = c_size_t()
    assert library.set_paths([FIXTURES / "heuristics"], kind="Heuristic") == 0
    assert library.calls.hipdnnGetHeuristicPolicyCount_ext(library.create(), byref(count)) == 0
    assert count.value == 6
