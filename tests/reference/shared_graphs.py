"""hipDNN's own sample graphs and sweep cases, for any engine's tests.

@pytest.mark.parametrize("name", shared_graph_names())
def test_samples(name):
    graph = load_shared_graph(name)
"""

import functools
import json
import re
from pathlib import Path

import pytest

from hipdnn_backend.formats import json_form

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "graphs"
# 2 x 32 heads of 4,096 keys: minutes on a CPU.
HEAVY = {"sdpa_causal_gqa4_fp16"}


def _filled(template, values, tensors):
    """The template with each "${case.a.b}" looked up in the case, or inside a tensor in its own."""
    if isinstance(template, dict):
        values = tensors.get(template.get("uid"), values)
        return {key: _filled(held, values, tensors) for key, held in template.items()}
    if isinstance(template, list):
        return [_filled(held, values, tensors) for held in template]
    if isinstance(template, str) and (match := re.fullmatch(r"\$\{case\.(.+)\}", template)):
        return functools.reduce(dict.__getitem__, match[1].split("."), values)
    return template


@functools.cache
def shared_graph_texts():
    """The JSON of each graph, by name."""
    texts = {path.stem: path.read_bytes() for path in sorted(FOLDER.glob("*.json"))}
    for sweep in sorted(FOLDER.glob("*/sweep.json")):
        template = json.loads((sweep.parent / "graph.template.json").read_bytes())
        for position, case in enumerate(json.loads(sweep.read_bytes())["cases"]):
            tensors = {tensor["uid"]: tensor for tensor in case["values"]["tensors"]}
            graph = _filled(template, case["values"], tensors)
            texts[f"{sweep.parent.name}-{position}"] = json.dumps(graph).encode()
    return texts


def shared_graph_names():
    """As pytest parameters: the heavy one marked `full`, or one skip if the folder is absent."""
    if not FOLDER.is_dir():
        return [pytest.param("", marks=pytest.mark.skip(f"the folder {FOLDER} is absent"))]
    return [
        pytest.param(name, marks=[pytest.mark.full] * (name in HEAVY))
        for name in shared_graph_texts()
    ]


def load_shared_graph(name):
    return json_form.read_graph(shared_graph_texts()[name]).validated()
