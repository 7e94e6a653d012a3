"""Graphs of every operation through descriptors, binary and JSON."""

import dataclasses
import json
import math
import warnings
from pathlib import Path

import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_backend import model
from hipdnn_backend.descriptors import load_graph, lower, serialize_graph
from hipdnn_backend.formats import json_form, wire
from hipdnn_backend.model import DataType, GraphBuilder, GraphError, PointwiseMode
from hipdnn_plugin_sdk.testing import random_graph, select_cases
from tests.backend.samples import sample_graph

SAVED = Path(__file__).with_name("saved")


def through_every_form(graph):
    from_descriptors = wire.read_graph(serialize_graph(lower(graph)))
    from_json = json_form.read_graph(json_form.write_graph(from_descriptors))
    return wire.read_graph(serialize_graph(load_graph(wire.write_graph(from_json))))


@pytest.mark.parametrize("table", model.OPERATIONS)
def test_every_field_survives_every_form(table):
    for seed in range(8):
        graph = sample_graph(table, seed)
        assert through_every_form(graph) == graph


def test_valid_graphs_survive_the_frontend_and_save_the_same_again():
    graphs = [case.graph() for case in select_cases(size="quick")]
    graphs += map(random_graph, range(60))
    kinds = {type(node) for graph in graphs for node in graph.nodes}
    assert kinds >= set(model.OPERATIONS.values()) - {model.CustomOp}
    for graph in graphs:
        lifted = hipdnn.Graph.from_spec(graph)
        assert lifted.to_spec().tensors == graph.tensors
        text = lifted.to_json()
        stored = json_form.read_graph(text)
        assert stored == wire.read_graph(lifted.to_binary())
        loaded = hipdnn.Graph()
        loaded.from_binary(wire.write_graph(stored)).raise_if_bad()
        assert loaded.to_json() == text


def with_constant(value, data_type):
    builder = GraphBuilder()
    constant = builder.constant(value, data_type)
    builder.output(builder.pointwise(PointwiseMode.ADD, builder.input("x", (2,)), constant), "y")
    return builder.build()


@pytest.mark.parametrize(
    ("name", "value", "member", "stored"),
    [
        ("FLOAT", 0.5, "Float32Value", 0.5),
        ("FLOAT", -math.inf, "Float32Value", -1e39),
        ("HALF", 1.5, "Float16Value", 1.5),
        ("BFLOAT16", 2.0, "BFloat16Value", 2.0),
        ("DOUBLE", 0.1, "Float64Value", 0.1),
        ("INT64", 2**62 + 1, "Int64Value", 2**62 + 1),
        ("INT32", -7, "Int32Value", -7),
        ("INT8", -3, "Float8Value", 253),
        ("FP8_E4M3", -1.5, "Float8Value", 0xBC),
        ("FP8_E5M2_FNUZ", 1.0, "Float8Value", 0x40),
        ("BOOLEAN", True, "BoolValue", True),
    ],
)
def test_a_constant_is_stored_in_its_types_own_form(name, value, member, stored):
    graph = with_constant(value, DataType[name])
    (tensor,) = (
        each for each in json.loads(json_form.write_graph(graph))["tensors"] if "value" in each
    )
    assert (tensor["value_type"], tensor["value"]) == (member, stored)
    assert through_every_form(graph) == wire.read_graph(wire.write_graph(graph)) == graph


@pytest.mark.parametrize("write", [wire.write_graph, json_form.write_graph])
def test_what_the_format_cannot_hold_is_refused(write):
    with pytest.raises(GraphError, match=r"INT32 cannot hold 0\.5"):
        write(with_constant(0.5, DataType.INT32))
    (node, *_) = sample_graph("ResampleFwdAttributes", 0).nodes
    bilinear = dataclasses.replace(node, resample_mode=model.ResampleMode.BILINEAR)
    with pytest.raises(GraphError, match="BILINEAR has no form"):
        write(model.GraphSpec(nodes=(bilinear,)))


def test_the_id_is_kept():
    graph = dataclasses.replace(with_constant(1, DataType.FLOAT), id=bytes(range(16)))
    assert json_form.read_graph(json_form.wire_to_json(wire.write_graph(graph))).id == graph.id


def written_node(table, is_whole):
    graph = sample_graph(table, 0)
    return json.loads(json_form.write_graph(graph))["nodes"][0 if is_whole else 1]


def test_keys_sit_where_hipdnns_reader_wants_them():
    pointwise = written_node("PointwiseAttributes", is_whole=False)
    assert pointwise["inputs"]["operation"].islower() and pointwise["inputs"]["swish_beta"] is None
    assert list(pointwise["outputs"]) == ["out_0_tensor_uid"]
    assert written_node("ConvolutionWrwAttributes", True)["parameters"]["conv_mode"].isupper()
    assert written_node("BatchnormAttributes", False)["inputs"]["peer_stats_tensor_uid"] == []
    assert written_node("LayernormAttributes", False)["forward_phase"] in (1, 2)
    rmsnorm = written_node("RMSNormAttributes", False)
    assert rmsnorm["forward_phase"].isupper() and "bias_tensor_uid" not in rmsnorm["inputs"]
    assert written_node("SdpaAttributes", False)["attributes"]["left_bound"] is None
    assert written_node("SdpaBackwardAttributes", False)["parameters"]["left_bound"] is None
    assert {"in_tensor_uid", "mode"} <= set(written_node("ReductionAttributes", True))
    assert "index_tensor_uid" not in written_node("ResampleFwdAttributes", False)
    assert len(written_node("CustomOpAttributes", True)["data"]) == 5


def test_we_write_every_key_that_hipdnns_own_files_have(shared):
    for path in (shared / "graphs").glob("*.json"):
        theirs = json.loads(path.read_bytes())
        graph = json_form.read_graph(path.read_bytes())
        ours = json.loads(json_form.write_graph(graph))
        graph.validated()
        for their_node, our_node in zip(theirs["nodes"], ours["nodes"], strict=True):
            for group in set(our_node) & {"inputs", "outputs", "parameters", "attributes"}:
                for key, value in their_node[group].items():
                    if value not in (None, "UNSET"):
                        assert our_node[group][key] == pytest.approx(value), (path.name, key)


def test_graph_files_of_version_1_still_open():
    graph = wire.read_graph((SAVED / "version_1.bin").read_bytes())
    assert graph == json_form.read_graph((SAVED / "version_1.json").read_bytes())
    assert len({node.TABLE for node in graph.nodes}) == 23
    convolution, *_, sliced = graph.validated().nodes
    assert (convolution.w.dims, convolution.y.dims) == ((6, 2, 3, 3), (2, 6, 3, 3))
    assert (convolution.stride, convolution.conv_mode.name) == ((2, 2), "CROSS_CORRELATION")
    assert (sliced.start, sliced.stop, sliced.y.name) == ((1, 0), (3, 2), "sliced")


def test_a_graph_and_plan_file_of_version_1_still_runs():
    graph = hipdnn.Graph()
    with warnings.catch_warnings():
        # On another kind of device its plan is refused, and one is built from its graph.
        warnings.simplefilter("ignore", RuntimeWarning)
        data = (SAVED / "version_1_with_plan.bin").read_bytes()
        graph.from_binary(hipdnn.Handle(), data).raise_if_bad()
    x = np.float32([[-1, 0, 1], [2, -3, 4]])
    assert graph.compile()(x=x).tolist() == [[0, 0, 1], [2, 0, 4]]
