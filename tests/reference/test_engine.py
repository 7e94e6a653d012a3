"""REFERENCE_ENGINE as an engine: what it declines, refuses and warns of, and its devices."""

import dataclasses

import numpy as np
import pytest

from hipdnn_backend import HIPDNN_STATUS_BAD_PARAM, arrays, model
from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_backend.checking import REFERENCE_ENGINE, make_inputs, run_graph
from hipdnn_backend.model import DataType, GraphSpec, MoeGroupedMatmulMode
from hipdnn_plugin_sdk.testing import Sketch, check_case, find_case
from hipdnn_plugin_sdk.testing.families import attention, batchnorm, block_scale, moe, reduction
from hipdnn_plugin_sdk.testing.sketch import case
from tests.hip_double import on_hip_double


def run(sketch, **options):
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    outputs = run_graph(graph, inputs, engine=REFERENCE_ENGINE, device="cpu", **options)
    return {graph.tensors[uid].name: arrays.widen(values) for uid, values in outputs.items()}


def test_a_foreign_custom_op_is_declined():
    sketch = Sketch()
    x, y = sketch.tensor("x", (4,)), sketch.tensor("y", (4,))
    sketch.add(model.CustomOp, name="spin", custom_op_id="acme.spin", inputs=(x,), outputs=(y,))
    with pytest.raises(HipdnnError, match=r"'spin'.*'acme\.spin' belongs to another plugin"):
        run(sketch)


def test_peer_stats_are_declined():
    sketch = case(batchnorm.training, (2, 3, 4)).sketch()
    peers = (sketch.tensor("peer", (1, 3, 1)),)
    graph = GraphSpec(nodes=(dataclasses.replace(sketch.graph().nodes[0], peer_stats=peers),))
    with pytest.raises(HipdnnError, match="peer_stats"):
        run_graph(graph, make_inputs(graph), engine=REFERENCE_ENGINE, device="cpu")


@pytest.mark.parametrize(
    ("each", "name", "value", "message"),
    [
        (
            case(moe.weight_gradient, (3, 8, 2, 2)),
            "first_token_offset",
            [0, 5, 4],
            "must not decrease",
        ),
        (case(moe.weight_gradient, (3, 8, 2, 2)), "first_token_offset", [0, 5, 9], r"\[0, 8\]"),
        (
            case(moe.grouped, MoeGroupedMatmulMode.GATHER, (2, 8, 2, 2)),
            "token_index",
            8,
            r"\[0, 8\)",
        ),
        (
            case(moe.grouped, MoeGroupedMatmulMode.SCATTER, (2, 8, 2, 2)),
            "token_ks",
            0,
            "distinct rows",
        ),
        (
            case(attention.forward, (1, 1, 2, 8, 4), paged="k", padded=True),
            "page_table_k",
            3,
            "outside",
        ),
    ],
)
def test_indices_out_of_range_are_refused(each, name, value, message):
    sketch = each.sketch()
    tensor = next(tensor for tensor in sketch.graph().inputs if tensor.name == name)
    sketch.given[tensor.uid] = np.resize(value, tensor.dims)
    with pytest.raises(HipdnnError, match=message) as raised:
        run(sketch)
    assert raised.value.status == HIPDNN_STATUS_BAD_PARAM


def test_overrides_must_obey_the_shape_rules():
    sketch = case(reduction.override, model.ReductionMode.AVG).sketch()
    graph = sketch.graph()
    (x,), (y,) = graph.inputs, graph.outputs
    single = {x.uid: ((2, 1), (1, 1)), y.uid: ((2, 1), (1, 1))}
    inputs = {x.uid: np.float32([[3], [4]])}
    outputs = run_graph(graph, inputs, engine=REFERENCE_ENGINE, device="cpu", overrides=single)
    assert outputs[y.uid].tolist() == [[3], [4]]
    with pytest.raises(model.GraphError, match="is no reduction of"):
        run_graph(graph, inputs, engine=REFERENCE_ENGINE, overrides={x.uid: single[x.uid]})


def test_blocks_that_are_zero_or_not_finite():
    sketch = Sketch()
    x = sketch.tensor("x", (4, 2), values=[0, 0, 1, np.nan, -np.inf, 1, 449, -3])
    block_scale.write_quantized(sketch, block_scale.add_quantize(sketch, x, block=2))
    results = run(sketch)
    np.testing.assert_array_equal(results["scale"].ravel(), [2.0**-127, np.nan, 2.0**127, 2])
    expected = [0, 0, np.nan, np.nan, -448, 0, 224, -1.5]
    np.testing.assert_array_equal(results["quantized"].ravel(), expected)


def test_dropout_keeps_its_share():
    each = case(attention.forward, (1, 2, 100, 101, 4), dropout="random", outputs=("rng_dump",))
    assert run(each.sketch())["rng_dump"].mean() == pytest.approx(0.7, abs=0.01)


def test_an_output_in_place_does_not_change_another():
    sketch = Sketch(DataType.DOUBLE)
    x = sketch.tensor("x", (2,), values=[1, 2])
    copy = sketch.apply("IDENTITY", x)
    negated = sketch.result(sketch.apply("NEG", copy), "negated")
    sketch.result(sketch.apply("IDENTITY", copy), "kept")
    results = run(sketch, in_place={negated.uid: x.uid})
    assert (results["negated"].tolist(), results["kept"].tolist()) == ([-1, -2], [1, 2])


@on_hip_double(arch="gfx942")
def test_on_a_gpu_it_copies(double, tmp_path):
    names = (
        "pointwise/scalar-host-float",
        "pointwise/mode-add-2x3x5x8-half-negative",
        "pointwise/mode-add-2x3x5x8-half-padded",
        "attention/forward-2x2x9x13x16-ragged=elements",
    )
    with Handle() as handle:
        assert handle.device_name == "hip:0"
        for name in names:
            check_case(find_case(name), handle, REFERENCE_ENGINE)
