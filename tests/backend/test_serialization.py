"""Graphs, plans and containers as bytes and JSON, sound and damaged."""

import json
import struct
import sys
import uuid
from pathlib import Path

import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.checked import Descriptor, check, fetch, fetch_bytes
from hipdnn_backend.descriptors import (
    attach,
    build_plan,
    load_graph,
    load_plan,
    lower,
    serialize_graph,
)
from hipdnn_backend.formats import wire
from hipdnn_backend.model import CustomOp, DataType, GraphSpec
from tests.backend.helpers import (
    ALIGNED,
    fixture_handle,
    new,
    open_relu,
    put,
    read,
    refused,
    relu_graph,
    run,
    scaled_graph,
)

PLAN, CONTAINER = "SerializedExecutionPlan", "SerializedGraphAndPlan"


@pytest.fixture
def handle():
    return fixture_handle("good")


@pytest.fixture
def graph(handle):
    return lower(relu_graph(), handle)


@pytest.fixture
def plan(handle, graph):
    return build_plan(handle, graph)


def record_of(graph):
    return wire.decode("Graph", serialize_graph(graph))


def contents(data):
    return fetch(c.hipdnnBackendGetSerializedBinaryContents_ext, "int", data, len(data))


def load_json(text):
    made = ffi.new("hipdnnBackendDescriptor_t *")
    check(c.hipdnnBackendCreateAndDeserializeJsonGraph_ext(made, text, len(text)))
    return Descriptor.adopt(made[0])


def test_a_graph_gets_an_id_at_finalize_and_keeps_it_until_it_changes(handle, graph):
    assert record_of(lower(relu_graph()))["id"] is None
    first = record_of(graph)["id"]
    assert uuid.UUID(bytes=bytes(first["bytes"])).version == 4
    assert record_of(lower(relu_graph(), handle))["id"] != first
    assert record_of(load_graph(serialize_graph(graph), handle))["id"] == first
    renamed = put(load_graph(serialize_graph(graph)), "OPERATIONGRAPH_NAME_EXT", "CHAR", "other")
    assert record_of(attach(renamed, handle))["id"] not in (first, None)


def test_a_loaded_graph_needs_a_handle_before_it_finalizes(graph):
    with refused("BAD_PARAM", "OPERATIONGRAPH_HANDLE is not set"):
        load_graph(serialize_graph(graph)).finalize()


def test_a_short_buffer_is_refused_untouched_with_the_size_needed(graph, plan):
    for function, *arguments in [
        (c.hipdnnBackendGetSerializedBinaryGraph_ext, graph.pointer),
        (c.hipdnnBackendGetSerializedJsonGraph_ext, graph.pointer),
        (c.hipdnnBackendGetSerializedExecutionPlan_ext, plan.descriptor.pointer),
        (c.hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, graph.pointer, ffi.NULL),
    ]:
        needed = len(fetch_bytes(function, *arguments))
        size, buffer = ffi.new("size_t *"), ffi.new("char[]", needed)
        with refused("BAD_PARAM_SIZE_INSUFFICIENT", f"{needed} are needed"):
            check(function(*arguments, needed - 1, size, ffi.cast("void *", buffer)))
        assert (size[0], ffi.buffer(buffer)[:]) == (needed, bytes(needed))


def test_unset_types_in_a_file_take_the_graphs_defaults(graph):
    record = record_of(graph) | {
        "io_data_type": DataType.HALF,
        "intermediate_data_type": DataType.BFLOAT16,
        "compute_data_type": DataType.DOUBLE,
    }
    for item in record["tensors"]:
        item |= {"data_type": DataType.NOT_SET, "virtual": item["uid"] == 2}
    record["nodes"][0]["compute_data_type"] = DataType.NOT_SET
    (node,) = wire.read_graph(serialize_graph(load_graph(wire.encode("Graph", record)))).nodes
    assert (node.in_0.data_type, node.out_0.data_type, node.compute_data_type) == (
        DataType.HALF,
        DataType.BFLOAT16,
        DataType.DOUBLE,
    )


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (
            lambda r: r["tensors"][1].update(uid=7),
            "INTERNAL_ERROR",
            r"node 0 \('Pointwise_0'\).* no tensor with uid 2",
        ),
        (lambda r: r["tensors"][1].update(uid=1), "BAD_PARAM", "two tensors have uid 1"),
        (
            lambda r: r["tensors"][0].update(dims=()),
            "BAD_PARAM",
            r"tensor 'x' \(uid 1\).*DIMENSIONS is not set",
        ),
        (lambda r: r["tensors"][0].update(alignment=0), "BAD_PARAM", "alignment is not positive"),
        (lambda r: r["nodes"][0].update(attributes=None), "BAD_PARAM", "attributes are missing"),
        (
            lambda r: r["min_required_engine_api_version"].update(minor=5),
            "NOT_SUPPORTED",
            "needs engine API 1.5.0",
        ),
    ],
)
def test_a_wrong_graph_is_refused_with_its_node_and_tensor(graph, change, status, message):
    record = record_of(graph)
    change(record)
    with refused(status, message):
        load_graph(wire.encode("Graph", record))


def test_bytes_cut_anywhere_are_refused_and_bytes_at_any_address_load(handle, graph, plan):
    for data, load in [
        (serialize_graph(graph), load_graph),
        (serialize_graph(graph, plan), load_graph),
        (plan.serialize(), lambda data: load_plan(handle, data)),
    ]:
        assert load(ffi.from_buffer("uint8_t[]", memoryview(b"\0" + data)[1:]))
        # Up to seven bytes at the end are padding.
        for size in range(len(data) - 7):
            with refused("BAD_PARAM", "cut short|cannot have 0 bytes"):
                load(data[:size])


def test_json_round_trips_with_or_without_its_nul_however_it_was_saved(graph):
    text = fetch_bytes(c.hipdnnBackendGetSerializedJsonGraph_ext, graph.pointer)
    assert text.endswith(b"\0")
    assert json.loads(text[:-1])["nodes"][0]["type"] == "PointwiseAttributes"
    pretty = json.dumps(json.loads(text[:-1]), indent=1).replace("\n", "\r\n")
    for form in (
        text,
        text[:-1],
        pretty.encode("utf-8-sig"),
        pretty.encode("utf-16"),
        pretty.encode("utf-16") + b"\0",
    ):
        assert serialize_graph(load_json(form)) == serialize_graph(graph)


@pytest.mark.parametrize("text", [b"", b"\0", b"{", b"[]", b'{"nodes": 3}', b"\xff\xff\xff"])
def test_bad_json_is_refused(text):
    with refused("BAD_PARAM", "."):
        load_json(text)


def test_json_from_a_later_release_is_not_supported_as_its_bytes_are_not(graph):
    document = json.loads(
        fetch_bytes(c.hipdnnBackendGetSerializedJsonGraph_ext, graph.pointer)[:-1]
    )
    document["min_required_engine_api_version"] = {"major": 1, "minor": 5, "patch": 0}
    with refused("NOT_SUPPORTED", "needs engine API 1.5.0"):
        load_json(json.dumps(document).encode())


def test_finalized_graphs_are_logged_as_json_when_asked(handle, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", "new/folder")
    graph = lower(relu_graph(), handle)
    name = f"graph_{uuid.UUID(bytes=bytes(record_of(graph)['id']['bytes']))}.json"
    assert record_of(load_json((tmp_path / "new/folder" / name).read_bytes())) == record_of(graph)
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", f"new/folder/{name}/not_a_folder")
    assert lower(relu_graph(), handle)


def test_a_loaded_plan_runs_and_has_no_config(handle, plan):
    data = plan.serialize()
    record = wire.decode(PLAN, data)
    assert (record["version"], record["tensor_uids"], record["tensor_alignments"]) == (
        2,
        (1, 2),
        (16, 16),
    )
    loaded = load_plan(handle, data)
    assert (loaded.engine_id, loaded.workspace_size, loaded.serialize()) == (-2, 2048, data)
    loaded.execute(handle, ALIGNED)
    with refused("BAD_PARAM", "uid 2.*alignment"):
        loaded.execute(handle, {2: 8})
    with refused("BAD_PARAM_NULL_POINTER"):
        read(loaded.descriptor, "EXECUTION_PLAN_ENGINE_CONFIG", "DESC", 1)


def test_a_version_1_plan_has_no_alignments(handle, plan):
    record = wire.decode(PLAN, plan.serialize()) | {"version": 1, "tensor_alignments": ()}
    loaded = load_plan(handle, wire.encode(PLAN, record))
    loaded.execute(handle, {2: 8})
    assert wire.decode(PLAN, loaded.serialize()) == record


def test_a_stored_workspace_size_cannot_undercut_the_plugins(handle, plan):
    record = wire.decode(PLAN, plan.serialize()) | {"workspace_size": 1}
    assert load_plan(handle, wire.encode(PLAN, record)).workspace_size == 2048


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"version": 3}, "NOT_SUPPORTED", "format version 3"),
        ({"plugin_payload": b""}, "BAD_PARAM", "no payload"),
        ({"tensor_uids": ()}, "BAD_PARAM", "no tensors"),
        ({"workspace_size": -1}, "BAD_PARAM", "negative"),
        ({"tensor_alignments": (16,)}, "BAD_PARAM", "one alignment for each"),
        ({"engine_id": 77}, "INTERNAL_ERROR", "engine id 77"),
        ({"plugin_payload": b"other"}, "PLUGIN_ERROR", "not one of my plans"),
    ],
)
def test_a_wrong_plan_is_refused(handle, plan, change, status, message):
    with refused(status, message):
        load_plan(handle, wire.encode(PLAN, wire.decode(PLAN, plan.serialize()) | change))


def test_bytes_of_another_form_are_named(handle, graph):
    text = fetch_bytes(c.hipdnnBackendGetSerializedJsonGraph_ext, graph.pointer)
    with refused("BAD_PARAM", "are a graph, and hold no plan"):
        load_plan(handle, serialize_graph(graph))
    with refused("BAD_PARAM", "are JSON"):
        load_plan(handle, text)
    with refused("BAD_PARAM", "are JSON"):
        load_graph(text)


def test_plans_that_cannot_be_saved():
    with refused("NOT_INITIALIZED"), new("EXECUTION_PLAN") as unfinalized:
        fetch_bytes(c.hipdnnBackendGetSerializedExecutionPlan_ext, unfinalized.pointer)
    handle = fixture_handle("override_omitting")
    with refused("NOT_SUPPORTED", "cannot save"):
        build_plan(handle, lower(relu_graph(), handle)).serialize()


def test_a_container_holds_a_graph_and_perhaps_a_plan(handle, graph, plan):
    both = serialize_graph(graph, plan)
    parts = serialize_graph(graph), plan.serialize()
    assert (both[4:8], wire.split_plan(both)) == (b"HDGP", parts)
    assert [both.index(part) % 8 for part in parts] == [0, 0]
    assert (serialize_graph(load_graph(both)), load_plan(handle, both).serialize()) == parts

    alone = fetch_bytes(c.hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, graph.pointer, ffi.NULL)
    assert [contents(data) for data in (both, alone, *parts, b"junk")] == [3, 1, 1, 1, 1]
    with refused("BAD_PARAM", "holds no plan"):
        load_plan(handle, alone)
    with refused("BAD_PARAM", "holds no graph"):
        load_graph(wire.encode(CONTAINER, {"plan_blob": parts[1]}))
    with refused("BAD_PARAM", "cut short"):
        contents(both[:40])


def test_files_of_every_earlier_format_still_open():
    """These files are never written again; a new format version adds one."""
    saved = {path.name: path.read_bytes() for path in Path(__file__).with_name("saved").iterdir()}
    handle = fixture_handle("pass_by_value")
    graphs = [load_graph(saved[name]) for name in ("graph.bin", "graph_and_plan_2.bin")]
    for graph in [*graphs, load_json(saved["graph.json"])]:
        assert wire.read_graph(serialize_graph(graph)) == scaled_graph()
    for name in ("plan_1.bin", "graph_and_plan_2.bin"):
        plan = load_plan(handle, saved[name])
        assert (plan.engine_id, plan.tensor_uids) == (-24, [1, 2, 3])
        plan.execute(handle, ALIGNED)


def test_the_node_limit_is_exact(handle):
    relu = open_relu().finalize()
    graph = put(
        new("OPERATIONGRAPH"), "OPERATIONGRAPH_OPS", "DESC", *[relu] * c.PYHIPDNN_MAX_GRAPH_NODES
    )
    with refused("BAD_PARAM", "limit of 100000"):
        put(graph, "OPERATIONGRAPH_OPS", "DESC", relu)
    data = serialize_graph(attach(graph, handle))
    assert serialize_graph(load_graph(data)) == data
    with refused("BAD_PARAM", "100001 nodes, and the limit is 100000"):
        load_graph(data.replace(struct.pack("<I", 100_000), struct.pack("<I", 100_001), 1))


def test_a_graph_past_the_size_limit_is_not_written():
    node = CustomOp(custom_op_id="big", data=bytes(33 * 2**20), compute_data_type=DataType.FLOAT)
    with refused("BAD_PARAM", "limit of 67108864 bytes"):
        serialize_graph(lower(GraphSpec(nodes=(node, node))))


UNDER_A_CAP = """
import mmap, resource, flatbuffers
from hipdnn_backend.checked import HipdnnError
from hipdnn_backend.descriptors import ffi, load_graph

# 50,000 references to one tensor with a name of a megabyte: 50 GB if each were copied.
builder = flatbuffers.Builder()
name = builder.CreateString("n" * 2**20)
builder.StartObject(2)
builder.PrependUOffsetTRelativeSlot(1, name, 0)
tensor = builder.EndObject()
builder.StartVector(4, 50_000, 4)
for _ in range(50_000):
    builder.PrependUOffsetTRelative(tensor)
tensors = builder.EndVector()
builder.StartObject(5)
builder.PrependUOffsetTRelativeSlot(4, tensors, 0)
builder.Finish(builder.EndObject())
inputs = [builder.Output(), mmap.mmap(-1, 64 * 2**20 + 1)]

used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, used + 2**25))
for data in inputs:
    try:
        load_graph(ffi.from_buffer("uint8_t[]", data))
    except HipdnnError as error:
        print(error)
"""


def test_oversized_input_is_refused_under_a_cap_on_memory():
    shared, large = run(sys.executable, "-c", UNDER_A_CAP).splitlines()
    assert shared.endswith("the same parts are referred to too often")
    assert large == "the graph has 67108865 bytes, and the limit is 67108864"
