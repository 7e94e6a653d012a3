"""The built-in heuristic policies: stored rankings, the rule file, and the static order."""

import json

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import lower, rank_engines, write_ranking
from hipdnn_backend.names import hash_name
from hipdnn_backend.policies import write_rule
from tests.sdk.helpers import provider_source, refusal, unary_graph

# The format rounds this slope, and the graph must still be known again.
GRAPH = unary_graph((2, 3), relu_lower_clip_slope=0.1)
OTHER_GRAPH = unary_graph((2, 4))


def handle_for(folder, names, device="cpu"):
    for position, name in enumerate(names):
        (folder / f"provider_{position}.py").write_text(provider_source(name))
    return Handle(device, plugins=[folder], absolute=True)


@pytest.fixture
def handle(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    return handle_for(tmp_path, "ABC")


@pytest.fixture
def rule_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_HEUR_CONFIG_PATH", str(tmp_path / "rules.json"))
    return tmp_path / "rules.json"


def order(handle, graph=GRAPH):
    return "".join(engine.name for engine in rank_engines(lower(graph, handle)))


def store(handle, names):
    return write_ranking(handle, lower(GRAPH, handle), [hash_name(name) for name in names])


def test_a_ranking_serves_its_own_graph_and_device(handle, tmp_path):
    assert order(handle) == "ABC"
    assert store(handle, "CZB")
    renamed = unary_graph((2, 3), name="renamed", relu_lower_clip_slope=0.1)
    assert order(handle) == order(handle, renamed) == "CBA"
    assert order(handle, OTHER_GRAPH) == order(handle_for(tmp_path, "ABC", "gfx942")) == "ABC"


@pytest.mark.parametrize("switch", ["HIPDNN_DISABLE_CACHE", "HIPDNN_DISABLE_EXACT_ENGINE_CACHE"])
def test_rankings_can_be_turned_off(handle, monkeypatch, switch):
    store(handle, "CBA")
    monkeypatch.setenv(switch, "yes")
    assert order(handle) == "ABC"
    assert not store(handle, "BAC")


def test_written_rules_come_before_a_ranking(handle, rule_file):
    store(handle, "CBA")
    write_rule(rule_file, GRAPH, "A")
    write_rule(rule_file, OTHER_GRAPH, "C")
    write_rule(rule_file, GRAPH, "B")
    assert (order(handle), order(handle, OTHER_GRAPH)) == ("BCA", "CAB")
    write_rule(rule_file, GRAPH, "A", replace=True)
    assert (order(handle), order(handle, OTHER_GRAPH)) == ("ACB", "ABC")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_rule_may_match_an_operation_and_shapes(handle, rule_file, encoding):
    rules = [
        {"op": "Matmul", "engine_name": "B"},
        {"op": "Pointwise", "tensors": [{"dim": [-1, 3], "stride": None}], "engine_name": "C"},
    ]
    rule_file.write_text(json.dumps({"engine_overrides": rules}), encoding)
    assert (order(handle), order(handle, OTHER_GRAPH)) == ("CAB", "ABC")


@pytest.mark.parametrize("content", ["{", "[]", '{"engine_overrides": [{}]}'])
def test_a_bad_rule_file_warns_and_is_not_overwritten(handle, rule_file, content):
    rule_file.write_text(content)
    with pytest.warns(RuntimeWarning, match="rules.json"):
        assert order(handle) == "ABC"
    with pytest.raises(ValueError):
        write_rule(rule_file, GRAPH, "A")
    assert rule_file.read_text() == content


def test_the_environment_picks_and_orders_engines(handle, monkeypatch):
    for listed, expected in [
        (" C , absent,,A,C", "CA"),
        (f"{hash_name('B')},0x{hash_name('A') % 2**64:016X}", "BA"),
    ]:
        monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", listed)
        assert order(handle) == expected
    monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", "absent")
    assert "HIPDNN_HEUR_FALLBACK_ENGINE_ORDER" in refusal(order, handle)[1]


def test_miopen_comes_first_and_its_deterministic_engine_last(tmp_path):
    handle = handle_for(tmp_path, ["MIOPEN_ENGINE_DETERMINISTIC", "-", "MIOPEN_ENGINE", "+"])
    assert order(handle) == "MIOPEN_ENGINE-+MIOPEN_ENGINE_DETERMINISTIC"
