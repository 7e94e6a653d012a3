"""The engine heuristic and its policies."""

import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.descriptors import lower, rank_engines, write_ranking
from hipdnn_backend.names import hash_name
from tests.backend.helpers import (
    FIXTURES,
    fixture_handle,
    new,
    put,
    raw_get,
    read,
    refused,
    relu_graph,
)

BY_PATH = [-2, -9, -8]
CONFIG, STATIC = "SelectionHeuristic::Config", "SelectionHeuristic::StaticOrdering"


@pytest.fixture
def handle(monkeypatch, tmp_path):
    monkeypatch.setenv("HIPDNN_HEURISTIC_PLUGIN_DIR", str(FIXTURES / "heuristics"))
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    return fixture_handle("knobs", "good")


def ranked(handle, *policies, **options):
    ids = [hash_name(name) for name in policies]
    return [
        engine.id for engine in rank_engines(lower(relu_graph(), handle), policies=ids, **options)
    ]


def open_heuristic(handle):
    heuristic = put(new("ENGINEHEUR"), "ENGINEHEUR_MODE", "HEUR_MODE", c.HIPDNN_HEUR_MODE_FALLBACK)
    return put(heuristic, "ENGINEHEUR_OPERATION_GRAPH", "DESC", lower(relu_graph(), handle))


def test_the_default_order_is_by_path_and_then_by_id(handle):
    assert ranked(handle) == BY_PATH
    assert ranked(handle, find_first=True) == [-2]
    assert ranked(fixture_handle("no_applicable_engines_a", "knobs"), find_first=True) == [-9, -8]
    assert ranked(fixture_handle("no_applicable_engines_a", "no_applicable_engines_b")) == []


def test_results_fill_the_callers_configs_and_leave_them_open(handle):
    heuristic = open_heuristic(handle).finalize()
    configs = [new("ENGINECFG") for _ in range(4)]

    def fill(*descriptors, **options):
        pointers = ffi.new(
            "hipdnnBackendDescriptor_t[]",
            [each.pointer if each else ffi.NULL for each in descriptors],
        )
        return raw_get(heuristic, "ENGINEHEUR_RESULTS", "DESC", len(pointers), pointers, **options)

    assert (fill(), fill(*configs[:2]), fill(*configs)) == (3, 2, 3)
    (engine,) = read(configs[1].finalize(), "ENGINECFG_ENGINE", "DESC", 1)
    assert read(engine, "ENGINE_GLOBAL_INDEX", "INT64", 1) == [-9]
    for descriptor, status in [
        (None, "BAD_PARAM_NULL_POINTER"),
        (engine, "BAD_PARAM"),
        (configs[1], "NOT_INITIALIZED"),
    ]:
        with refused(status):
            fill(configs[0], descriptor)
    with refused("BAD_PARAM_NULL_POINTER"):
        fill(configs[0], counted=False)


def test_only_the_fallback_mode_exists():
    with refused("NOT_SUPPORTED", "mode 1"):
        put(new("ENGINEHEUR"), "ENGINEHEUR_MODE", "HEUR_MODE", 1)


def test_policies_are_listed(handle):
    policies = {policy.name: policy for policy in handle.policies()}
    assert set(policies) == {
        CONFIG,
        STATIC,
        "Test::Reverse",
        "Test::Decline",
        "Test::Fail",
        "Test::Invent",
    }
    assert all(policy.id == hash_name(name) for name, policy in policies.items())
    assert (policies["Test::Fail"].plugin_name, policies["Test::Fail"].api_version) == (
        "test_HeuristicPlugin",
        "0.0.1",
    )


@pytest.mark.parametrize(
    "useless", ["Absent", "Test::Decline", "Test::Fail", "Test::Invent", CONFIG]
)
def test_the_first_policy_that_applies_decides(handle, useless):
    assert ranked(handle, useless, "Test::Reverse", STATIC) == BY_PATH[::-1]
    assert ranked(handle, useless, STATIC, "Test::Reverse") == BY_PATH
    assert len(handle.rejected_plugins()) == (useless in ("Test::Fail", "Test::Invent"))
    with refused("INTERNAL_ERROR", "none of the 1 heuristic policies"):
        ranked(handle, useless)


def test_the_variable_overrides_the_attribute_which_overrides_the_default(handle, monkeypatch):
    def used(*given):
        heuristic = put(open_heuristic(handle), "ENGINEHEUR_POLICY_ORDER_EXT", "INT64", *given)
        return read(heuristic.finalize(), "ENGINEHEUR_POLICY_ORDER_EXT", "INT64")

    assert used() == [hash_name(CONFIG), hash_name(STATIC)]
    assert used(5, hash_name(STATIC)) == [5, hash_name(STATIC)]
    monkeypatch.setenv("HIPDNN_HEUR_POLICY_ORDER", f" -7 ,, Test::Reverse\t,{hash_name(STATIC)}")
    assert used(5) == [-7, hash_name("Test::Reverse"), hash_name(STATIC)]
    monkeypatch.setenv("HIPDNN_HEUR_POLICY_ORDER", " , ")
    assert used() == [hash_name(CONFIG), hash_name(STATIC)]


def test_a_variable_can_name_the_only_eligible_engines(handle, monkeypatch):
    monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", "-8, 0xFFFFFFFFFFFFFFFE")
    assert ranked(handle) == [-8, -2]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("policy_name", "not the hash of its name"), ("api_version", "heuristic API 7.0.0")],
)
def test_a_faulty_heuristic_plugin_adds_no_policy(fault, reason, monkeypatch, request):
    monkeypatch.setenv("TEST_PLUGIN_FAULT", fault)
    handle = request.getfixturevalue("handle")
    assert [policy.name for policy in handle.policies()] == [CONFIG, STATIC]
    assert reason in handle.rejected_plugins()[0][1]


def test_a_written_ranking_orders_later_heuristics(handle, monkeypatch):
    assert not write_ranking(handle, lower(relu_graph()), [-8])
    graph = lower(relu_graph(), handle)
    assert not write_ranking(handle, graph, [])
    assert write_ranking(handle, graph, [-8, -2, -9])
    assert ranked(handle) == [-8, -2, -9]
    monkeypatch.setenv("HIPDNN_DISABLE_EXACT_ENGINE_CACHE", "On")
    assert not write_ranking(handle, graph, [-9, -2, -8])
    assert ranked(handle) == BY_PATH
