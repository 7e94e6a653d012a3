"""Tensors, and the checks on a whole graph."""

from dataclasses import replace

import pytest

from hipdnn_backend import model
from hipdnn_backend.model import (
    DataType,
    GraphBuilder,
    GraphError,
    GraphSpec,
    Pointwise,
    PointwiseMode,
    TensorSpec,
    axis_order,
)
from hipdnn_backend.model.overrides import with_shapes
from hipdnn_plugin_sdk.testing import Sketch
from hipdnn_plugin_sdk.testing.families import fusion, norm, resample

X, Y, Z = (TensorSpec(uid, name, DataType.FLOAT, (2, 3), (3, 1)) for uid, name in enumerate("xyz"))
SCALAR = TensorSpec(7, "s", DataType.FLOAT, (1,), (1,))
OFFSETS = TensorSpec(8, "offsets", DataType.INT32, (3, 1, 1, 1), (1, 1, 1, 1))


def negation(source, target):
    return Pointwise(mode=PointwiseMode.NEG, in_0=source, out_0=target)


def graph_of(*nodes, **fields):
    return GraphSpec(nodes=nodes, compute_data_type=DataType.FLOAT, **fields)


@pytest.mark.parametrize(
    ("strides", "order"),
    [
        ((24, 12, 4, 1), (0, 1, 2, 3)),
        ((24, 1, 8, 2), (0, 2, 3, 1)),
        ((12, 1, 4, 1), (0, 2, 3, 1)),
        ((1, 1, 1, 1), (0, 1, 2, 3)),
        ((1, -5), (1, 0)),
    ],
)
def test_axis_order(strides, order):
    assert axis_order(strides) == order


def test_spans():
    assert replace(X, strides=(-10, 2)).offset_range == (-10, 4)
    assert replace(X, strides=(-10, 2)).byte_span == 60
    assert replace(X, data_type=DataType.FP6_E2M3).byte_span == 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_type": DataType.NOT_SET}, "has no data type"),
        ({"dims": ()}, "has no dims"),
        ({"dims": (2, 0)}, "each must be at least 1"),
        ({"strides": (1,)}, r"but strides \[1\]"),
        ({"dims": (1,) * 9, "strides": (1,) * 9}, "the limit is 8"),
        ({"strides": (2**60, 1)}, r"past 2\^56"),
        ({"dims": (2**40, 2**40), "strides": (0, 0)}, r"past 2\^56"),
        ({"strides": (-3, 1), "data_type": DataType.INT4}, "cannot have negative strides"),
        ({"alignment": 0}, "alignment 0"),
        ({"value": 1.0}, "needs one element"),
        ({"value": 1.0, "virtual": True}, "both virtual and pass-by-value"),
        ({"virtual": True}, "no node writes it"),
        ({"ragged_offset_multiplier": 2}, "no ragged offset tensor"),
        ({"ragged_offset": SCALAR}, "not INT32 or INT64"),
        ({"ragged_offset": replace(OFFSETS, dims=(2, 1, 1, 1))}, r"needs ragged offsets \[3"),
        ({"ragged_offset": OFFSETS}, "only attention takes that"),
    ],
)
def test_a_bad_input_is_named(changes, message):
    with pytest.raises(GraphError, match=rf"'x' \(uid 0\) .*{message}"):
        graph_of(negation(replace(X, **changes), Y)).validated()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ((), "no nodes"),
        ((negation(X, Y), negation(Y, X)), "has a cycle"),
        ((negation(X, X),), "has a cycle"),
        ((negation(X, Y), negation(Z, Y)), "'y' .* is written by both"),
        ((negation(X, replace(Y, uid=0)),), "share a uid"),
        ((negation(X, replace(Y, strides=(2, 1))),), "'y' .* overlaps itself"),
        (
            (negation(replace(SCALAR, uid=9), replace(SCALAR, value=1.0)),),
            "cannot be pass-by-value",
        ),
        ((negation(X, Y),) * 100_001, "more than 100000 nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused(nodes, message):
    with pytest.raises(GraphError, match=message):
        graph_of(*nodes).validated()


def test_validation_sorts_nodes_and_fills_in_types():
    x, z = (replace(tensor, data_type=DataType.NOT_SET) for tensor in (X, Z))
    y = replace(Y, data_type=DataType.NOT_SET, virtual=True)
    defaults = {"io_data_type": DataType.HALF, "intermediate_data_type": DataType.BFLOAT16}
    graph = graph_of(negation(y, z), negation(x, y), **defaults).validated()
    types = [(tensor.name, tensor.data_type.name) for tensor in graph.tensors.values()]
    assert types == [("x", "HALF"), ("y", "BFLOAT16"), ("z", "HALF")]
    assert {node.compute_data_type for node in graph.nodes} == {DataType.FLOAT}
    assert [tensor.name for tensor in graph.inputs + graph.outputs] == ["x", "z"]
    assert graph.validated() == graph


@pytest.mark.parametrize(
    ("changes", "overrides", "minor"),
    [
        ({}, False, 0),
        ({}, True, 1),
        ({"is_runtime_pass_by_value": True}, True, 2),
        ({"alignment": 4}, False, 3),
        ({"ragged_offset": OFFSETS}, False, 3),
        ({"ragged_offset": OFFSETS, "ragged_offset_multiplier": 8}, False, 4),
    ],
)
def test_the_api_floor_follows_the_features(changes, overrides, minor):
    graph = graph_of(negation(replace(X, **changes), Y), is_override_shape_enabled=overrides)
    assert graph.min_required_engine_api_version == (1, minor, 0)


def test_extensions_travel_as_custom_ops():
    builder = GraphBuilder()
    node = builder.add(model.Transpose, x=X, permutation=(1, 0))
    custom = model.to_wire_form(node)
    assert (custom.custom_op_id, custom.data) == ("hipdnn.transpose", b'{"permutation": [1, 0]}')
    assert model.from_wire_form(custom) == node
    for changes, message in (
        ({"data": b"\xff"}, "not a JSON object"),
        ({"data": b'{"permutation": [1.5]}'}, "a list of integers"),
        ({"inputs": (X, X)}, "takes x and one output"),
    ):
        with pytest.raises(GraphError, match=f"hipdnn.transpose.*{message}"):
            model.from_wire_form(replace(custom, **changes))


def test_virtual_tensors_follow_override_shapes():
    def graph(dims):
        sketch = Sketch()
        y = resample.add_pooling(sketch, model.ResampleMode.MAXPOOL, sketch.tensor("x", dims))
        sketch.result(fusion.add_softmax(sketch, norm.add_layernorm(sketch, y, training=True), 1))
        return sketch.graph()

    large, small = graph((4, 6, 9, 8)), graph((1, 3, 4, 8))
    overrides = {each.uid: (each.dims, each.strides) for each in small.inputs + small.outputs}
    resized = with_shapes(large, overrides)
    assert [each.dims for each in resized.tensors.values()] == [
        each.dims for each in small.tensors.values()
    ]
    del overrides[small.outputs[-1].uid]
    with pytest.raises(GraphError, match="'y'"):
        with_shapes(large, overrides)


def attention_with(sketch, **fields):
    operands = {name: sketch.tensor(name, (2, 2, 4, 8)) for name in "qkv"}
    sketch.result(sketch.add(model.Sdpa, **operands | fields).o)
    return sketch.graph()


@pytest.mark.parametrize(
    ("port", "dims", "message"),
    [
        ("scale", (1,), "cannot be ragged"),
        ("sink_token", (1, 2, 1, 1), "cannot be ragged"),
        ("attn_mask", (2, 4, 4), r"needs dims \[2, heads, 4, ...\]"),
        ("attn_mask", (1, 2, 4, 4), r"needs dims \[2, heads, 4, ...\]"),
    ],
)
def test_only_a_tensor_of_rows_may_be_ragged(port, dims, message):
    sketch = Sketch()
    offsets = sketch.tensor("offsets", (dims[0] + 1, 1, 1, 1), DataType.INT32)
    with pytest.raises(GraphError, match=f"{port} 'odd' .*{message}"):
        attention_with(sketch, **{port: sketch.tensor("odd", dims, ragged_offset=offsets)})


def test_computed_ragged_offsets_come_before_their_use():
    sketch = Sketch()
    tokens = sketch.tensor("tokens", OFFSETS.dims, DataType.INT32)
    offsets = sketch.apply("ADD", tokens, tokens, out_0=sketch.virtual(DataType.INT32))
    graph = attention_with(sketch, q=sketch.tensor("q", (2, 2, 4, 8), ragged_offset=offsets))
    assert replace(graph, nodes=graph.nodes[::-1]).validated().nodes == graph.nodes
