"""What tuning leaves behind: engine rankings, knob values, and the rule file.

The built-in policy SelectionHeuristic::Config reads the rankings and the rule file that
HIPDNN_HEUR_CONFIG_PATH names; docs/providers.md describes its form.
"""

import json
import os
import warnings
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hipdnn_backend import cache
from hipdnn_backend.canonical import graph_key
from hipdnn_backend.devices import Target, get_device
from hipdnn_backend.formats import wire
from hipdnn_backend.model import GraphError, GraphSpec
from hipdnn_backend.names import hash_name

_RULES = "engine_overrides"
_ANY_SIZE = -1


def store_knobs(
    graph: GraphSpec, target: Target, engine: str, knobs: Mapping[str, int | float | str]
) -> bool:
    """Keeps `knobs` for later builds of this graph that choose none. False if caching is off."""
    key = cache.make_key(graph_key(graph.validated()), target, engine)
    return cache.put("knobs", key, json.dumps(dict(knobs)).encode())


def stored_knobs(key_of_graph: str, target: Target, engine: str) -> dict[str, int | float | str]:
    stored = cache.get("knobs", cache.make_key(key_of_graph, target, engine))
    return dict(json.loads(stored)) if stored else {}


def write_rule(
    path: str | os.PathLike[str], graph: GraphSpec, engine: str, replace: bool = False
) -> None:
    """Makes a rule file prefer `engine` for `graph`, keeping its other rules unless `replace`.

    Raises ValueError, and leaves the file alone, if it holds something else.
    """
    file = Path(path).resolve()
    is_new = replace or not file.exists() or not file.stat().st_size
    content: dict[str, Any] = {_RULES: []} if is_new else _read_rules(file)
    key = graph_key(_best_form(graph))
    rule = {"graph": key, "graph_name": graph.name, "engine_name": engine}
    content[_RULES] = [rule, *(other for other in content[_RULES] if other.get("graph") != key)]
    partial = file.with_name(f"{file.name}.{os.urandom(4).hex()}.partial")
    try:
        partial.write_text(json.dumps(content, indent=2) + "\n")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def store_ranking(device: bytes, graph: bytes, engine_ids: bytes) -> bytes:
    """Called from C. The answer is empty if nothing was stored."""
    if cache.is_set("HIPDNN_DISABLE_EXACT_ENGINE_CACHE"):
        return b""
    key = _ranking_key(device.decode(), _best_form(wire.read_graph(graph)))
    return b"stored" if cache.put("rankings", key, engine_ids) else b""


def stored_ranking(graph: GraphSpec, device: str) -> list[int]:
    if cache.is_set("HIPDNN_DISABLE_EXACT_ENGINE_CACHE"):
        return []
    return list(array("q", cache.get("rankings", _ranking_key(device, graph)) or b""))


def configured_order(device: bytes, serialized_graph: bytes, engine_ids: bytes) -> bytes:
    """Called from C: the candidates, with a rule's engine first and then the ranked ones.

    The answer is empty if neither speaks of any candidate.
    """
    graph = _best_form(wire.read_graph(serialized_graph))
    preferred = _engines_by_rule(graph) + stored_ranking(graph, device.decode())
    candidates = array("q", engine_ids)
    first = [engine for engine in preferred if engine in candidates]
    return array("q", dict.fromkeys([*first, *candidates])).tobytes() if first else b""


def _best_form(graph: GraphSpec) -> GraphSpec:
    """Native plugins may take graphs that our shape rules refuse."""
    try:
        return graph.validated()
    except GraphError:
        return graph


def _ranking_key(device: str, graph: GraphSpec) -> str:
    return cache.make_key(graph_key(graph), get_device(device).target)


def _read_rules(file: Path) -> dict[str, Any]:
    content = json.loads(file.read_bytes())
    rules = content.get(_RULES) if isinstance(content, dict) else None
    if not isinstance(rules, list):
        raise ValueError(f'it is no object with a list "{_RULES}"')
    for number, rule in enumerate(rules, 1):
        if not isinstance(rule, dict) or not isinstance(rule.get("engine_name"), str):
            raise ValueError(f'rule {number} has no "engine_name"')
    return dict(content)


def _engines_by_rule(graph: GraphSpec) -> list[int]:
    path = os.environ.get("HIPDNN_HEUR_CONFIG_PATH")
    if not path:
        return []
    key = graph_key(graph)
    try:
        rules = _read_rules(Path(path))[_RULES]
        return [hash_name(rule["engine_name"]) for rule in rules if _matches(rule, graph, key)]
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        message = f"the rule file {path} (HIPDNN_HEUR_CONFIG_PATH) is ignored: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return []


def _matches(rule: Mapping[str, Any], graph: GraphSpec, key: str) -> bool:
    if rule.get("graph") not in (None, key):
        return False
    patterns = rule.get("tensors") or []
    return any(
        rule.get("op") in (None, type(node).__name__)
        and len(patterns) <= len(node.input_tensors)
        and all(
            _fits(pattern.get("dim"), tensor.dims) and _fits(pattern.get("stride"), tensor.strides)
            for pattern, tensor in zip(patterns, node.input_tensors, strict=False)
        )
        for node in graph.nodes
    )


def _fits(pattern: Sequence[int] | None, sizes: Sequence[int]) -> bool:
    if pattern is None:
        return True
    pairs = zip(pattern, sizes, strict=False)
    return len(pattern) == len(sizes) and all(wanted in (_ANY_SIZE, size) for wanted, size in pairs)
