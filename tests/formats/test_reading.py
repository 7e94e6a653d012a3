"""Files as people save them, wrong files, and damaged ones."""

import json
import random
import struct

import flatbuffers
import pytest

import hipdnn_backend
import hipdnn_frontend as hipdnn
from hipdnn_backend.formats import json_form, wire
from hipdnn_backend.formats.records import NEWEST_API_VERSION
from hipdnn_backend.model import GraphError
from tests.formats.test_round_trips import SAVED

TEXT = (SAVED / "version_1.json").read_text()
BINARY = (SAVED / "version_1.bin").read_bytes()
GRAPH = json_form.read_graph(TEXT)
ENUM_KEYS = ("type", "operation", "mode", "_mode", "phase", "diagonal_alignment", "implementation")


def edited(change):
    """The saved graph with `change` applied to each of its objects."""
    return json.dumps(json.loads(TEXT, object_hook=change))


def other_case(entry):
    return {
        key: value.swapcase() if isinstance(value, str) and key.endswith(ENUM_KEYS) else value
        for key, value in entry.items()
    }


def with_nulls(entry):
    optional = ("value", "value_type", "preferred_engine_id", "index_tensor_uid", "axis", "id")
    return dict.fromkeys(optional) | entry


def flattened(entry):
    groups = ("inputs", "outputs", "parameters", "attributes")
    return {key: value for group in groups for key, value in entry.pop(group, {}).items()} | entry


SAME = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "byte-order mark in text": "\ufeff" + TEXT,
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF and tabs": json.dumps(json.loads(TEXT), indent="\t").replace("\n", "\r\n"),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True),
    "unknown keys": edited(lambda entry: entry | {"_comment": {"name": [1]}}),
    "absent for null": edited(lambda entry: {k: v for k, v in entry.items() if v is not None}),
    "null for absent": edited(with_nulls),
    "other letter case": edited(other_case),
    "nothing nested": edited(flattened),
    "whole floats": json.dumps(json.loads(TEXT, parse_int=float)),
}


@pytest.mark.parametrize("name", SAME)
def test_it_is_the_same_graph_however_it_was_saved(name):
    assert SAME[name] != TEXT
    assert json_form.read_graph(SAME[name]) == GRAPH


def changed(path, value):
    document = json.loads(TEXT)
    *parents, last = path
    entry = document
    for step in parents:
        entry = entry[step]
    entry[last] = value
    return json.dumps(document)


NODE = "node 0 ('ConvolutionFprop_0')"


@pytest.mark.parametrize(
    ("path", "value", "fragments"),
    [
        (["nodes"], None, ["'nodes' must be a list"]),
        (["io_data_type"], "flaot", ["'io_data_type'", "bfloat16", "'flaot'"]),
        (["nodes", 0], [], ["node 0", "expected an object"]),
        (["nodes", 0, "type"], "Conv", [NODE, "'type'", "ConvolutionFwdAttributes"]),
        (["nodes", 0, "inputs", "x_tensor_uid"], None, [NODE, "'x_tensor_uid' is missing"]),
        (["nodes", 0, "inputs", "x_tensor_uid"], 999, [NODE, "x_tensor_uid is 999"]),
        (["nodes", 0, "inputs", "x_tensor_uid"], "0", [NODE, "'x_tensor_uid'", "integers"]),
        (["nodes", 0, "inputs", "x_tensor_uid"], True, [NODE, "'x_tensor_uid'"]),
        (["nodes", 0, "x_tensor_uid"], 1, [NODE, "'x_tensor_uid' is given twice"]),
        (["nodes", 0, "attributes"], ["causal_mask"], [NODE, "'attributes' must be an object"]),
        (["min_required_engine_api_version"], "1.0.0", ["_api_version' must be an object"]),
        (["min_required_engine_api_version", "minor"], -1, ["'minor'", "integers"]),
        (["nodes", 0, "parameters", "stride"], 2, [NODE, "'stride' must be a list"]),
        (["nodes", 0, "parameters", "stride"], [1.5], [NODE, "'stride'", "[1.5]"]),
        (["nodes", 0, "parameters", "conv_mode"], 1, [NODE, "'conv_mode'", "CROSS_CORRELATION"]),
        (["tensors", 0, "dims"], [2**63], ["tensors[0] ('ConvolutionFprop_0::X')", "'dims'"]),
        (["tensors", 0, "virtual"], "false", ["tensors[0]", "'virtual' must be true or false"]),
        (["tensors", 0, "data_type"], None, ["tensors[0]", "'data_type' is missing"]),
        (["tensors", 0, "value"], 1.0, ["tensors[0]", "'value_type' is missing"]),
        (["tensors", 0, "value_type"], "Float32Value", ["tensors[0]", "'value' is missing"]),
        (["tensors", 0, "uid"], 1, ["share a uid"]),
        (["tensors", 0, "ragged_offset_tensor_uid"], 0, ["uid 0", "ragged itself"]),
    ],
)
def test_a_wrong_file_gets_its_node_and_key(path, value, fragments):
    with pytest.raises(GraphError) as caught:
        json_form.read_graph(changed(path, value))
    for fragment in fragments:
        assert fragment in str(caught.value)


@pytest.mark.parametrize(
    "text", ["", "{", "[" * 10**6, "1" * 10**5, b"\xff\xfe{", b'{"name": "\xe9"}'], ids=range(6)
)
def test_what_is_not_json_is_refused(text):
    with pytest.raises(GraphError, match="not valid JSON"):
        json_form.read_graph(text)


def test_a_graph_for_a_newer_engine_api_is_refused_in_both_forms():
    assert ".".join(map(str, NEWEST_API_VERSION)) == hipdnn_backend.HIPDNN_ENGINE_API_VERSION
    key, newest = "min_required_engine_api_version", {"major": 1, "minor": 4, "patch": 0}
    record = wire.decode("Graph", json_form.json_to_wire(changed([key], newest).encode()))
    wire.read_graph(wire.encode("Graph", record | {key: newest}))
    newer = newest | {"minor": 5}
    with pytest.raises(GraphError, match=r"needs engine API 1\.5\.0"):
        json_form.read_graph(changed([key], newer))
    with pytest.raises(GraphError, match=r"needs engine API 1\.5\.0"):
        wire.read_graph(wire.encode("Graph", record | {key: newer}))


def test_one_form_given_for_the_other_is_named():
    text = changed(["name"], "graph").encode()
    with pytest.raises(GraphError, match="are JSON"):
        wire.read_graph(text)
    with pytest.raises(GraphError, match="looks like a binary graph"):
        json_form.read_graph(json_form.json_to_wire(text))


def repeated_node(count, name):
    """A Graph whose nodes are all one table."""
    builder = flatbuffers.Builder()
    text = builder.CreateString(name)
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, text, 0)
    node = builder.EndObject()
    builder.StartVector(4, count, 4)
    for _ in range(count):
        builder.PrependUOffsetTRelative(node)
    nodes = builder.EndVector()
    builder.StartObject(6)
    builder.PrependUOffsetTRelativeSlot(5, nodes, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def test_input_past_the_limits_is_refused_before_it_is_read():
    for read in (json_form.read_graph, wire.read_graph):
        with pytest.raises(GraphError, match="64 MiB"):
            read(bytes(64 * 2**20 + 1))
    with pytest.raises(GraphError, match=r"'nodes'.*limit of 100000"):
        json_form.read_graph(changed(["nodes"], [0] * 100_001))
    with pytest.raises(GraphError, match=r"nodes.*limit of 100000"):
        wire.read_graph(repeated_node(100_001, ""))
    with pytest.raises(GraphError, match="shared offsets"):
        wire.read_graph(repeated_node(10_000, "n" * 100_000))


def test_other_tables_round_trip_with_their_defaults_filled_in():
    constraint = ("IntConstraint", {"max_value": 8, "valid_values": [2, 8]})
    knob = {
        "knob_id": "tile",
        "default_value": ("IntValue", {"value": 2}),
        "constraint": constraint,
    }
    (read,) = wire.decode("EngineDetails", wire.encode("EngineDetails", {"knobs": [knob]}))["knobs"]
    assert read["constraint"][1] == {
        "min_value": 0,
        "max_value": 8,
        "step": 1,
        "valid_values": (2, 8),
    }
    container = wire.encode(wire.CONTAINER, {"graph_blob": BINARY, "plan_blob": b"plan"})
    assert wire.split_plan(container) == (BINARY, b"plan") and container.index(BINARY) % 8 == 0
    with pytest.raises(GraphError, match="lacks its default_value"):
        wire.decode("Knob", wire.encode("Knob", {"knob_id": "tile"}))
    with pytest.raises(GraphError, match="identifier"):
        wire.decode("DeviceProperties", container)
    with pytest.raises(GraphError, match=r"EngineConfig\.engine_id is no long"):
        wire.encode("EngineConfig", {"engine_id": 2**63})


ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 7, 2**31, 2**63 - 1, -(2**63), 10**400, 0.5, 1e308, float("nan")),
    *("", "\ud800", "add", "half", "fp4_e2m1", "unset", "maxpool", "Float8Value", "hipdnn.slice"),
    *([], [0], [-1, 1], [1] * 9, [2**62] * 4, [[]], [None], {}, {"inputs": {}}),
]


def single_node_documents():
    document = json.loads(TEXT)
    tensors = {each["uid"]: each for each in document["tensors"]}
    for entry, node in zip(document["nodes"], GRAPH.nodes, strict=True):
        used = {tensor.uid: tensors[tensor.uid] | {"virtual": False} for _, tensor in node.ports()}
        yield json.dumps(document | {"nodes": [entry], "tensors": list(used.values())})


def places(value):
    """Every (container, key) in a document."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def load_or_refuse(load, content):
    """True if the graph loads and is valid; then it must also save and load again."""
    graph = hipdnn.Graph()
    if load(graph, content).is_bad():
        return False
    try:
        text = graph.to_json()
    except hipdnn.FrontendError:
        return False
    for again in (hipdnn.Graph().from_json(text), hipdnn.Graph().from_binary(graph.to_binary())):
        again.raise_if_bad()
    return True


RUNS = [2_000, pytest.param(200_000, marks=pytest.mark.full)]


@pytest.mark.parametrize("runs", RUNS)
def test_fuzzed_json_loads_or_is_refused(runs):
    rng, texts, outcomes = random.Random(runs), list(single_node_documents()), set()
    for _ in range(runs):
        document = json.loads(rng.choice(texts))
        spots = list(places(document))
        for container, key in rng.sample(spots, rng.randint(1, 2)):
            source, other = rng.choice(spots)
            container[key] = rng.choice([*ODD_VALUES, *[json.loads(json.dumps(source[other]))] * 8])
        text = json.dumps(document)
        if rng.random() < 0.1:
            cut = rng.randrange(len(text))
            text = text[:cut] + rng.choice('{}[]",:\\0') + text[cut + rng.randint(0, 9) :]
        outcomes.add(load_or_refuse(hipdnn.Graph.from_json, text))
    assert outcomes == {True, False}


@pytest.mark.parametrize("runs", RUNS)
def test_fuzzed_bytes_load_or_are_refused(runs):
    rng, outcomes = random.Random(runs), set()
    buffers = list(map(json_form.json_to_wire, map(str.encode, single_node_documents())))
    for _ in range(runs):
        data = bytearray(rng.choice(buffers))
        for _ in range(rng.randint(1, 3)):
            word = rng.choice([0, 1, 4, 0xFF, 0x7FFFFFFF, 0xFFFFFFFC, rng.randrange(len(data))])
            patch = struct.pack("<I", word)[: rng.choice([1, 2, 4])]
            start = rng.randrange(len(data) - 4)
            data[start : start + len(patch)] = patch
        length = len(data) if rng.random() < 0.9 else rng.randrange(len(data))
        outcomes.add(load_or_refuse(hipdnn.Graph.from_binary, bytes(data[:length])))
    assert outcomes == {True, False}
