"""Plan lists, filters, knobs and autotuning, against the C fixture plugins."""

import json
import types

import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_frontend import AutotuneCacheWriteOutcome as Outcome
from hipdnn_frontend import AutotuneConfig, BuildPlanPolicy, Graph, KnobSetting
from tests.frontend.helpers import (
    REFERENCE,
    TUNABLE,
    bad,
    fixture_handle,
    ok,
    tunable_handle,
    unary,
    values,
)

PRIMED, ALSO_PRIMED, PLAIN, FAILING, FAILS_IN_PRIMING, GROWING = range(-18, -24, -1)
LARGE = 1 << 20


def lowered(handle, **options):
    """A graph that is ready for plans, and a variant pack for it."""
    graph, x, y = unary(**options)
    ok(graph.build_operation_graph(handle))
    return graph, {x: values(2, 3), y: np.zeros((2, 3), np.float32)}


def workspace(size=LARGE):
    return np.zeros(size, np.uint8)


def test_the_steps_in_order_and_out_of_order():
    handle = fixture_handle("good")
    graph, x, y = unary()
    bad(graph.create_execution_plans(), "INVALID_VALUE", "build_operation_graph")
    ok(graph.build_operation_graph(handle))
    assert graph.get_execution_plan_count() == 0
    bad(graph.check_support(), "INVALID_VALUE", "create_execution_plans")
    with pytest.raises(RuntimeError, match="out of bounds"):
        graph.get_plan_name()
    ok(graph.create_execution_plans([hipdnn.HeuristicMode.FALLBACK]))
    ok(graph.check_support())
    assert graph.get_workspace_size() == 1024
    bad(graph.execute(handle, {}), "INVALID_VALUE", "build_plans")
    ok(graph.build_plans())
    assert (graph.get_workspace_size(), graph.get_execution_plan_engine_id()) == (2048, -2)
    ok(graph.execute(handle, {x.get_uid(): 256, y.get_uid(): 512, 99: 16}, 0))
    bad(
        graph.execute(types.SimpleNamespace(get=lambda: 0), {x: 256}),
        "HIPDNN_BACKEND_ERROR",
        "null",
    )


def test_no_engine_shows_at_plan_creation_with_each_reason():
    graph, _ = lowered(fixture_handle("no_applicable_engines_a", "no_applicable_engines_b"))
    bad(graph.create_execution_plans(), "GRAPH_NOT_SUPPORTED", "FFFC", "FFFB")
    with pytest.raises(hipdnn.GraphNotSupportedError):
        graph.get_ranked_engine_ids()


def test_a_failing_execution_is_a_bad_error():
    handle = fixture_handle("execute_fails")
    graph, x, y = unary()
    ok(graph.build(handle))
    bad(graph.execute(handle, {x: 256, y: 512}), "HIPDNN_BACKEND_ERROR")
    error, timing = graph.execute_timed_ext(handle, {x: 256, y: 512})
    assert error.is_bad() and timing.elapsed_ms is None and timing.quality.name == "INVALID"


def test_a_timed_execution_runs_once_and_gives_its_time():
    handle = tunable_handle()
    graph, pack = lowered(handle, name="timed")
    ok(graph.build(handle))
    error, timing = graph.execute_timed_ext(handle, pack, workspace())
    assert error.is_good() and timing.elapsed_ms >= 60 and timing.quality.name == "UNSTALLED"
    np.testing.assert_array_equal(*np.array(list(pack.values())) * [[[1]], [[-1]]])


def test_a_preferred_engine_is_soft():
    graph, _ = lowered(fixture_handle("autotune"))
    for preferred, expected in ((PLAIN, PLAIN), ("ABSENT", graph.get_ranked_engine_ids()[0])):
        ok(graph.set_preferred_engine_id_ext(preferred).create_execution_plans())
        assert graph.get_execution_plan_engine_id() == expected
    assert graph.set_preferred_engine_id_ext().get_preferred_engine_id_ext() is None


def test_a_preference_may_be_withdrawn_after_the_graph_is_lowered():
    graph, handle = unary()[0], fixture_handle("autotune")
    ok(graph.set_preferred_engine_id_ext(PLAIN).build(handle))
    assert graph.get_execution_plan_engine_id() == PLAIN
    for preferred in (None, "ABSENT"):
        ok(graph.set_preferred_engine_id_ext(preferred).create_execution_plans())
        assert graph.get_execution_plan_engine_id() == graph.get_ranked_engine_ids()[0] != PLAIN


def test_plans_by_index_and_filters():
    handle = fixture_handle("autotune")
    graph, pack = lowered(handle)
    ok(graph.create_execution_plans())
    engines = graph.get_ranked_engine_ids()
    plain, growing = engines.index(PLAIN), engines.index(GROWING)
    assert graph.get_execution_plan_count() == 6 and graph.get_autotune_workspace_size() == 0
    bad(graph.execute_plan_at_index(handle, pack, 0, plain), "INVALID_VALUE", "not built")
    bad(graph.execute_plan_at_index(None, pack, 0, 6), "INVALID_VALUE", "out of bounds")
    bad(graph.build_plan_at_index(-1), "INVALID_VALUE", "out of bounds")
    ok(graph.build_plans(BuildPlanPolicy.ALL))
    assert (
        graph.get_workspace_size_plan_at_index(growing)
        == graph.get_autotune_workspace_size()
        == LARGE
    )
    ok(graph.build_plan_at_index(growing))
    ok(graph.execute_plan_at_index(handle, pack, 0, plain))
    assert graph.get_plan_name() == graph.get_plan_name_at_index(growing)

    assert graph.deselect_workspace_greater_than(4096).deselect_engines([PLAIN]) is graph
    bad(graph.execute(handle, pack), "INVALID_VALUE", "barred", "workspace")
    bad(graph.execute_plan_at_index(handle, pack, 0, plain), "INVALID_VALUE", "deselected")
    ok(graph.build_plans())
    assert graph.get_execution_plan_engine_id() not in (PLAIN, GROWING)
    assert graph.get_autotune_workspace_size() == 2048
    bad(graph.deselect_engines(engine_ids=engines).build_plans(), "INVALID_VALUE", "barred")
    ok(graph.create_execution_plans())
    ok(graph.build_plans())


def test_a_plan_that_fails_to_build_says_why():
    graph, _ = lowered(tunable_handle())
    ok(graph.create_execution_plan_ext(TUNABLE, [KnobSetting("method", "broken")]))
    bad(graph.build_plans(), "HIPDNN_BACKEND_ERROR", TUNABLE, "does not compile")


def test_knobs_describe_and_check_themselves():
    graph, _ = lowered(fixture_handle("knobs"))
    knobs = graph.get_knob_lookup_for_engine(-8)
    whole, real, text = (knobs[f"test.{kind}_knob"] for kind in ("int", "float", "string"))
    assert (whole.default_value, whole.value_type.name) == (50, "INT64")
    assert whole.constraint == hipdnn.IntConstraint(0, 100, 10)
    assert real.constraint == hipdnn.FloatConstraint(0.0, 1.0)
    assert text.constraint.valid_values == {"fast", "accurate", "balanced"}
    assert knobs["test.deprecated_knob"].is_deprecated and not whole.is_deprecated
    ok(whole.validate(KnobSetting(whole.knob_id, np.int64(70))))
    for knob, value, fragment in (
        (whole, 55, "step"),
        (whole, 110, "range"),
        (whole, 50.0, "INT64"),
        (real, float("nan"), "range"),
        (text, "quick", "valid values"),
    ):
        bad(
            knob.validate(KnobSetting(knob.knob_id, value)), "INVALID_VALUE", knob.knob_id, fragment
        )


def test_unknown_knobs_warn_in_a_plan_and_are_refused_in_a_spec():
    graph, _ = lowered(fixture_handle("knobs"))
    unknown, illegal = [KnobSetting("nope", 1)], [KnobSetting("test.engine_b.block_size", 7)]
    bad(graph.add_engine(-9, unknown), "INVALID_VALUE", "'nope'")
    bad(graph.add_engine(12345), "INVALID_VALUE", "12345")
    bad(graph.add_engine_configs([]), "INVALID_VALUE", "empty")
    bad(graph.create_execution_plan_ext(-9, illegal), "INVALID_VALUE", "valid values")
    with pytest.warns(RuntimeWarning, match="no knob 'nope'"):
        ok(graph.create_execution_plan_ext(-9, unknown))
    ok(graph.build_plans())
    bad(Graph().add_engine(-9), "INVALID_VALUE", "build_operation_graph")


def test_the_spec_route_ranks_and_activates_the_fastest(tmp_path):
    handle = tunable_handle()
    graph, pack = lowered(handle, name="timed")
    ok(graph.add_all_engines())
    axis = hipdnn.KnobSweepAxis("method", ["fair", "broken"])
    engine = graph.get_engine_configs(handle=handle)[0]
    assert (engine.engine_name, engine.estimated_workspace_size) == (TUNABLE, 64)
    ok(graph.add_engine_sweep([hipdnn.EngineSweepSpec(engine.engine_id, [axis])]))
    bad(graph.create_execution_plans(), "INVALID_VALUE", "add_engine")
    config = AutotuneConfig(strategy=hipdnn.AutotuneStrategy.FIXED_AVERAGE, timed_iterations=2)
    config.engine_id_filter = [engine.engine_id]
    storage = hipdnn.AutotuneStorageConfig(tmp_path / "rules.json")
    fair, slow, *others = graph.autotune(handle, pack, workspace(), LARGE, config, storage)
    assert (fair.rank, fair.knob_settings, fair.iterations_run) == (
        0,
        [KnobSetting("method", "fair")],
        2,
    )
    assert 30 <= fair.min_time_ms <= fair.robust_time_ms < slow.robust_time_ms and slow.rank == 1
    assert {each.rank for each in others} == {-1} and "does not compile" in others[-1].error_message
    assert graph._active.knobs == {"method": "fair"}
    ok(graph.execute_plan_at_index(handle, pack, workspace(), fair.compiled_plan_index))
    assert TUNABLE in json.dumps(json.loads(storage.file_path.read_text()))


def test_the_compiled_route_skips_the_reference_when_another_engine_applies():
    handle = tunable_handle()
    graph, pack = lowered(handle)
    ok(graph.create_execution_plans())
    ok(graph.build_plans(BuildPlanPolicy.ALL))
    bad(graph.add_all_engines(), "INVALID_VALUE", "create_execution_plans")
    storage = hipdnn.AutotuneStorageConfig("/absent/folder/rules.json")
    with pytest.warns(RuntimeWarning, match="rule file"):
        results = graph.autotune(handle, pack, workspace(), storage_config=storage)
    assert [each.engine_name for each in results if not each.benchmarked] == [REFERENCE]
    with pytest.raises(RuntimeError, match="EXHAUSTIVE"):
        graph.autotune(handle, pack, workspace(), config=AutotuneConfig(hipdnn.TuneMode.EXHAUSTIVE))


@pytest.mark.parametrize(
    ("fields", "fragment"),
    [
        ({"warmup_iterations": -1}, "warmupIterations"),
        (
            {"timed_iterations": 0, "strategy": hipdnn.AutotuneStrategy.FIXED_AVERAGE},
            "timedIterations",
        ),
        ({"max_iterations": 0}, "maxIterations"),
        ({"window_size": 1}, "windowSize"),
        ({"stability_threshold": 0}, "stabilityThreshold"),
        ({}, "handle must not be null"),
    ],
)
def test_the_config_is_checked_first(fields, fragment):
    with pytest.raises(RuntimeError, match=fragment):
        Graph().autotune(types.SimpleNamespace(get=lambda: 0), {}, config=AutotuneConfig(**fields))


def test_autotuning_says_why_it_cannot_start_or_finish():
    handle = fixture_handle("autotune")
    graph, pack = lowered(handle)

    def refused(fragment, given=pack, memory=None, engines=()):
        config = AutotuneConfig(engine_id_filter=list(engines))
        with pytest.raises(RuntimeError, match=fragment):
            graph.autotune(handle, given, memory, LARGE, config)

    refused("no autotune candidates")
    ok(graph.add_engines([FAILING, PLAIN]))
    assert graph.get_estimated_max_workspace_size() == 1024
    refused(r"missing required non-virtual tensor UIDs \[1\]", {0: 256})
    refused("workspace is null")
    refused("every autotune candidate failed", memory=workspace(), engines=[FAILING])
    graph.deselect_engines([FAILING])
    refused("1 deselected, 1 excluded by engineIdFilter", engines=[FAILING])


def test_exhaustive_mode_primes_by_policy():
    handle = fixture_handle("autotune")
    graph, pack = lowered(handle)
    ok(
        graph.add_engine_variants(
            [hipdnn.EngineVariant(each) for each in (PRIMED, PLAIN, FAILS_IN_PRIMING)]
        )
    )
    config = AutotuneConfig(hipdnn.TuneMode.EXHAUSTIVE)
    with pytest.raises(RuntimeError, match="priming"):
        graph.autotune(handle, pack, workspace(), LARGE, config)
    config.priming_failure_policy = hipdnn.PrimingFailurePolicy.BENCHMARK_UNPRIMED
    results = graph.autotune(handle, pack, workspace(), LARGE, config)
    found = {
        each.engine_id: (each.succeeded, each.supports_exhaustive, each.ran_exhaustive)
        for each in results
    }
    assert found == {PRIMED: (1, 1, 1), PLAIN: (1, 0, 0), FAILS_IN_PRIMING: (1, 1, 0)}


def test_an_exhaustive_sweep_stores_an_order_that_heuristics_follow(own_cache, monkeypatch):
    handle = fixture_handle("autotune")

    def sweep(engines, size=LARGE):
        graph, pack = lowered(handle)
        ok(graph.add_engines(engines))
        return graph.autotune_exhaustive_sweep(handle, pack, workspace(), size)[1]

    assert lowered(handle)[0].get_ranked_engine_ids()[0] != ALSO_PRIMED
    assert sweep([ALSO_PRIMED, GROWING], 4096) is Outcome.NOT_ATTEMPTED_PARTIAL_SWEEP
    assert sweep([FAILING, ALSO_PRIMED]) is Outcome.WRITTEN
    assert sweep([FAILING, ALSO_PRIMED]) is Outcome.UNCHANGED
    assert lowered(handle)[0].get_ranked_engine_ids()[0] == ALSO_PRIMED
    monkeypatch.setenv("HIPDNN_DISABLE_EXACT_ENGINE_CACHE", "1")
    assert sweep([PLAIN]) is Outcome.DECLINED_DISABLED


def test_a_saved_plan_is_restored_with_a_handle_and_dropped_without():
    handle, x = tunable_handle(), values(2, 3)
    graph, _ = lowered(handle)
    ok(graph.create_execution_plan_ext(TUNABLE, [KnobSetting("method", "wrong")]))
    ok(graph.build_plans())
    data = graph.to_binary()
    assert data[4:8] == b"HDGP"
    loaded = Graph()
    ok(loaded.from_binary(handle, data))
    np.testing.assert_array_equal(loaded.compile()(x), -x * np.float32(1.001))
    ok(loaded.from_binary(data))
    assert loaded.get_execution_plan_count() == 0


def test_a_plan_that_is_refused_is_rebuilt_from_its_graph(cpu):
    data = unary()[0].compile(tunable_handle(), engine=TUNABLE).to_binary()
    graph = Graph()
    with pytest.warns(RuntimeWarning, match="saved plan is refused") as caught:
        ok(graph.from_binary(cpu, data))
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(graph.compile()(values(2, 3)), -values(2, 3))


def test_a_load_whose_plan_cannot_be_rebuilt_leaves_the_graph_and_its_plan(cpu):
    data = unary()[0].compile(tunable_handle(), engine=TUNABLE).to_binary()
    graph, x, y = unary("ABS")
    ok(graph.build(cpu))
    with pytest.warns(RuntimeWarning, match="saved plan is refused"):
        error = graph.from_binary(fixture_handle("no_applicable_engines_a"), data)
    bad(error, "GRAPH_NOT_SUPPORTED")
    pack = {x: values(2, 3), y: np.zeros((2, 3), np.float32)}
    ok(graph.execute(cpu, pack))
    np.testing.assert_array_equal(pack[y], np.abs(pack[x]))
    assert graph.get_tensors() == [x, y]


def test_compile_builds_anew_once_the_handle_of_the_built_plan_is_destroyed():
    graph = unary()[0]
    with hipdnn.Handle(device="cpu") as handle:
        ok(graph.build(handle))
        assert graph.compile().handle is handle
    np.testing.assert_array_equal(graph.compile()(values(2, 3)), -values(2, 3))


def test_a_device_that_only_builds_fails_as_any_backend_call_does():
    pytest.importorskip("triton")
    graph, handle = unary()[0], hipdnn.Handle(device="gfx942")
    ok(graph.build(handle))
    bad(graph.execute_timed_ext(handle, {})[0], "HIPDNN_BACKEND_ERROR", "only builds")
    for call in (lambda: graph.compile()(values(2, 3)), lambda: graph.compile(handle, tune=1)):
        with pytest.raises(hipdnn.FrontendError, match="only builds"):
            call()


def test_a_plan_is_not_saved_with_a_graph_that_has_changed_since():
    graph, x, _ = unary()
    ok(graph.build(tunable_handle()))
    x.set_stride([1, 2])
    assert graph.to_binary()[4:8] != b"HDGP"
