"""Adding nodes, inference and validation."""

import json

import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_backend import model
from hipdnn_frontend import DataType, Graph, NormFwdPhase, Tensor
from tests.frontend.helpers import (
    FLOAT,
    apply,
    bad,
    keep,
    new_graph,
    ok,
    scalar,
    tensor,
    unary,
    values,
)

HALF, INT32 = DataType.HALF, DataType.INT32
IMAGE, CHANNEL, ROWS, HEADS = [2, 4, 6, 6], [1, 4, 1, 1], [2, 5, 8], [2, 4, 5, 8]


def convolution(kind):
    return kind().set_padding([1, 1]).set_stride([2, 2]).set_dilation([1, 1])


def pooling(kind):
    attributes = kind().set_pre_padding([0, 0]).set_post_padding([0, 0]).set_window([2, 2])
    return attributes.set_stride([2, 2]).set_resample_mode(hipdnn.ResampleMode.MAXPOOL)


def channels(count):
    return [tensor(*CHANNEL) for _ in range(count)]


def norm(kind, phase=NormFwdPhase.TRAINING):
    return kind().set_epsilon(scalar()).set_forward_phase(phase)


def with_index(outputs):
    outputs[1].set_data_type(INT32)
    return outputs


def offsets():
    return tensor(2, 1, 1, data_type=INT32)


# For each call: how to make it, the type that holds its outputs, and their names and dims.
CALLS = {
    "conv_fprop": (
        lambda g: g.conv_fprop(
            tensor(*IMAGE), tensor(6, 2, 3, 3), convolution(hipdnn.ConvFpropAttributes)
        ),
        Tensor,
        "ConvolutionFprop",
        {"Y": [2, 6, 3, 3]},
    ),
    "conv_dgrad": (
        lambda g: g.conv_dgrad(
            tensor(2, 6, 3, 3), tensor(6, 4, 3, 3), convolution(hipdnn.ConvDgradAttributes)
        ).set_dim(IMAGE),
        Tensor,
        "ConvolutionDgrad",
        {"DX": IMAGE},
    ),
    "conv_wgrad": (
        lambda g: g.conv_wgrad(
            tensor(2, 6, 3, 3), tensor(*IMAGE), convolution(hipdnn.ConvWgradAttributes)
        ).set_dim([6, 4, 3, 3]),
        Tensor,
        "ConvolutionWgrad",
        {"DW": [6, 4, 3, 3]},
    ),
    "matmul": (
        lambda g: g.matmul(tensor(4, 5, 8), tensor(2, 8, 3), hipdnn.MatmulAttributes()),
        Tensor,
        "Matmul",
        {"C": [4, 5, 3]},
    ),
    "pointwise": (
        lambda g: apply(g, "ADD", tensor(8), tensor(*ROWS)),
        Tensor,
        "Pointwise",
        {"OUT_0": ROWS},
    ),
    "reduction": (
        lambda g: g.reduction(
            tensor(*IMAGE), hipdnn.ReductionAttributes().set_mode(hipdnn.ReductionMode.ADD)
        ).set_dim(CHANNEL),
        Tensor,
        "Reduction",
        {"Y": CHANNEL},
    ),
    "batchnorm": (
        lambda g: g.batchnorm(
            tensor(*IMAGE),
            *channels(2),
            hipdnn.BatchnormAttributes()
            .set_epsilon(scalar())
            .set_previous_running_stats(*channels(2), scalar(0.1)),
        ),
        list,
        "Batchnorm",
        {"Y": IMAGE}
        | dict.fromkeys(
            ["MEAN", "INV_VARIANCE", "NEXT_RUNNING_MEAN", "NEXT_RUNNING_VARIANCE"], CHANNEL
        ),
    ),
    "batchnorm_backward": (
        lambda g: g.batchnorm_backward(
            tensor(*IMAGE),
            tensor(*IMAGE),
            *channels(1),
            hipdnn.BatchnormBackwardAttributes().set_saved_mean_and_inv_variance(*channels(2)),
        ),
        list,
        "BatchnormBackward",
        {"DX": IMAGE, "DSCALE": CHANNEL, "DBIAS": CHANNEL},
    ),
    "batchnorm_inference": (
        lambda g: g.batchnorm_inference(
            tensor(*IMAGE), *channels(4), hipdnn.BatchnormInferenceAttributes()
        ),
        Tensor,
        "BatchnormInference",
        {"Y": IMAGE},
    ),
    "batchnorm_inference_variance_ext": (
        lambda g: g.batchnorm_inference_variance_ext(
            tensor(*IMAGE), *channels(4), scalar(), hipdnn.BatchnormInferenceAttributesVarianceExt()
        ),
        Tensor,
        "BatchnormInferenceVariance",
        {"Y": IMAGE},
    ),
    "layernorm": (
        lambda g: g.layernorm(
            tensor(*ROWS), tensor(8), tensor(8), norm(hipdnn.LayernormAttributes)
        ),
        tuple,
        "Layernorm",
        {"Y": ROWS, "MEAN": [2, 5, 1], "INV_VARIANCE": [2, 5, 1]},
    ),
    "layernorm_backward": (
        lambda g: g.layernorm_backward(
            tensor(*ROWS), tensor(*ROWS), tensor(8), hipdnn.LayernormBackwardAttributes()
        ),
        tuple,
        "LayernormBackward",
        {"DX": ROWS, "DSCALE": [8], "DBIAS": [8]},
    ),
    "rmsnorm": (
        lambda g: g.rmsnorm(tensor(*ROWS), tensor(1, 1, 8), norm(hipdnn.RMSNormAttributes)),
        tuple,
        "RMSNorm",
        {"Y": ROWS, "INV_RMS": [2, 5, 1]},
    ),
    "rmsnorm_backward": (
        lambda g: g.rmsnorm_backward(
            tensor(*ROWS),
            tensor(*ROWS),
            tensor(1, 1, 8),
            tensor(2, 5, 1),
            hipdnn.RMSNormBackwardAttributes().set_compute_dbias(True),
        ),
        tuple,
        "RMSNormBackward",
        {"DX": ROWS, "DSCALE": [1, 1, 8], "DBIAS": [1, 1, 8]},
    ),
    "resample": (
        lambda g: with_index(
            g.resample(
                tensor(*IMAGE), pooling(hipdnn.ResampleFwdAttributes).set_generate_index(True)
            )
        ),
        tuple,
        "ResampleFwd",
        {"Y": [2, 4, 3, 3], "INDEX": [2, 4, 3, 3]},
    ),
    "resample_fwd": (
        lambda g: g.resample_fwd(tensor(*IMAGE), pooling(hipdnn.ResampleFwdAttributes)),
        Tensor,
        "ResampleFwd",
        {"Y": [2, 4, 3, 3]},
    ),
    "resample_bwd": (
        lambda g: g.resample_bwd(
            tensor(2, 4, 3, 3),
            pooling(hipdnn.ResampleBwdAttributes),
            index=tensor(2, 4, 3, 3, data_type=INT32),
        ),
        Tensor,
        "ResampleBwd",
        {"DX": IMAGE},
    ),
    "sdpa": (
        lambda g: g.sdpa(
            tensor(*HEADS),
            tensor(2, 2, 7, 8),
            tensor(2, 2, 7, 3),
            hipdnn.SdpaAttributes().set_generate_stats(True),
        ),
        tuple,
        "SdpaFwd",
        {"O": [2, 4, 5, 3], "STATS": [2, 4, 5, 1]},
    ),
    "sdpa_backward": (
        lambda g: g.sdpa_backward(
            *(tensor(*HEADS) for _ in range(5)), tensor(2, 4, 5, 1), hipdnn.SdpaBackwardAttributes()
        ),
        tuple,
        "SdpaBwd",
        {"DQ": HEADS, "DK": HEADS, "DV": HEADS},
    ),
    "block_scale_quantize": (
        lambda g: g.block_scale_quantize(
            tensor(*ROWS), hipdnn.BlockScaleQuantizeAttributes().set_block_size(4)
        ),
        tuple,
        "BlockScaleQuantize",
        {"Y": ROWS, "SCALE": [2, 5, 2]},
    ),
    "block_scale_dequantize": (
        lambda g: g.block_scale_dequantize(
            tensor(*ROWS),
            tensor(2, 5, 2),
            hipdnn.BlockScaleDequantizeAttributes().set_block_size([4]),
        ),
        Tensor,
        "BlockScaleDequantize",
        {"Y": ROWS},
    ),
    "moe_grouped_matmul": (
        lambda g: g.moe_grouped_matmul(
            tensor(1, 5, 8),
            tensor(2, 8, 3),
            offsets(),
            None,
            None,
            hipdnn.MoeGroupedMatmulAttributes(),
        ),
        Tensor,
        "MoeGroupedMatmul",
        {"OUTPUT": [1, 5, 3]},
    ),
    "moe_grouped_matmul_bwd": (
        lambda g: g.moe_grouped_matmul_bwd(
            tensor(1, 5, 3), tensor(1, 5, 8), offsets(), hipdnn.MoeGroupedMatmulBwdAttributes()
        ),
        Tensor,
        "MoeGroupedMatmulBwd",
        {"DWEIGHT": [2, 8, 3]},
    ),
    "custom_op": (
        lambda g: [
            each.set_dim([3]).set_stride([1])
            for each in g.custom_op(
                [tensor(3)], 2, hipdnn.CustomOpAttributes().set_custom_op_id("acme.op")
            )
        ],
        list,
        "CustomOp",
        {"OUTPUT_0": [3], "OUTPUT_1": [3]},
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_call_makes_named_virtual_outputs_whose_dims_are_inferred(name, cpu):
    call, container, prefix, expected = CALLS[name]
    graph = new_graph()
    returned = call(graph)
    assert type(returned) is container
    outputs = [returned] if container is Tensor else returned
    ok(graph.validate())
    assert [(each.get_name(), each.get_dim()) for each in outputs] == [
        (f"{prefix}_0::{port}", dims) for port, dims in expected.items()
    ]
    assert all(each.get_is_virtual() and not each.has_uid() for each in outputs)
    ok(graph.build_operation_graph(cpu))


def test_outputs_that_were_not_asked_for_are_none():
    graph, x, inference = new_graph(), tensor(*ROWS), NormFwdPhase.INFERENCE
    layer = graph.layernorm(x, tensor(8), tensor(8), norm(hipdnn.LayernormAttributes, inference))
    assert layer[1:] == (None, None)
    assert graph.rmsnorm(x, tensor(1, 1, 8), norm(hipdnn.RMSNormAttributes, inference))[1] is None
    assert graph.sdpa(x, x, x, hipdnn.SdpaAttributes())[1] is None
    assert graph.resample(x, pooling(hipdnn.ResampleFwdAttributes))[1] is None
    assert graph.rmsnorm_backward(x, x, x, x, hipdnn.RMSNormBackwardAttributes())[2] is None


def test_attributes_are_copied_at_the_call():
    graph, attributes = new_graph(), hipdnn.PointwiseAttributes().set_mode(hipdnn.PointwiseMode.NEG)
    first = graph.pointwise(tensor(3), attributes)
    graph.pointwise(first, attributes=attributes.set_mode(hipdnn.PointwiseMode.ABS))
    assert [node.get_mode().name for node in graph.get_nodes()] == ["NEG", "ABS"]
    assert attributes.get_input_0() is None and attributes.get_name() == ""


def test_a_reduction_writes_the_tensor_that_it_is_given():
    graph, y = new_graph(), tensor(1, 3)
    attributes = hipdnn.ReductionAttributes().set_mode(hipdnn.ReductionMode.ADD)
    assert graph.reduction(tensor(2, 3), y, attributes) is y
    ok(graph.validate())
    graph.reduction(graph.get_tensors()[0], y, attributes)
    bad(graph.validate(), "INVALID_VALUE", "written twice")


def test_types_come_from_the_graph_as_it_was_and_never_from_inputs():
    graph = new_graph(HALF)
    x = Tensor().set_dim([3]).set_stride([1])
    inner = apply(graph, "NEG", x)
    graph.set_intermediate_data_type(DataType.DOUBLE)
    later = apply(graph, "NEG", inner)
    y = keep(apply(graph, "CMP_GT", later, x))
    ok(graph.validate())
    assert [each.get_data_type() for each in (x, inner, later, y)] == [
        HALF,
        FLOAT,
        DataType.DOUBLE,
        HALF,
    ]


def test_types_may_be_set_after_the_nodes():
    graph = Graph()
    y = keep(apply(graph, "NEG", tensor(3)))
    bad(graph.validate(), "ATTRIBUTE_NOT_SET", "no data type")
    bad(graph.set_io_data_type(HALF).validate(), "ATTRIBUTE_NOT_SET", "compute data type")
    ok(graph.set_compute_data_type(FLOAT).validate())
    assert y.get_data_type() is HALF


def test_inference_follows_the_layout_and_keeps_what_the_user_set():
    graph, x = new_graph(), tensor(*IMAGE).set_stride([144, 1, 24, 4])
    y = graph.conv_fprop(x, tensor(6, 4, 3, 3), convolution(hipdnn.ConvFpropAttributes))
    z = apply(graph, "NEG", y).set_stride([1, 2, 12, 36])
    ok(graph.validate())
    assert (y.get_stride(), z.get_stride()) == ([54, 1, 18, 6], [1, 2, 12, 36])


@pytest.mark.parametrize(
    ("given", "inferred"), [([8, 1], [8, 1]), ([2, 9], [2, 9]), ([0, 1], None), ([-3, 1], None)]
)
def test_a_pointwise_output_copies_strides_that_it_can_have(given, inferred, cpu):
    def strides(finish):
        graph, _, y = unary(x=tensor(2, 3).set_stride(given))
        finish(graph)
        return y.get_stride()

    packed = strides(lambda graph: graph.compile(cpu))
    assert packed in ([3, 1], [1, 2])
    assert strides(lambda graph: ok(graph.validate())) == (inferred or packed)
    assert strides(lambda graph: ok(graph.build(cpu))) == (inferred or packed)


def test_uids_are_the_lowest_free_ones_and_must_differ():
    graph, x = new_graph(), tensor(3).set_uid(1)
    inner = apply(graph, "ADD", x, scalar())
    y = keep(apply(graph, "NEG", inner))
    graph.to_json()
    assert [each.get_uid() for each in graph.get_tensors()] == [1, 0, 2, 3]
    y.set_uid(1)
    bad(graph.checkNoDuplicateTensorIds(), "INVALID_VALUE", "duplicate", "'y'")
    bad(graph.validate(), "INVALID_VALUE", "duplicate")


def test_nodes_are_sorted_and_a_cycle_is_refused():
    graph, late = new_graph(), tensor(1, 3).set_is_virtual(True)
    adding = hipdnn.ReductionAttributes().set_mode(hipdnn.ReductionMode.ADD)
    y = apply(graph, "NEG", late)
    graph.reduction(tensor(2, 3), late, adding)
    ok(graph.topologicallySortGraph())
    assert [node.get_name() for node in graph.get_nodes()] == ["Reduction_1", "Pointwise_0"]
    graph.get_nodes()[0].set_x(y)
    bad(graph.validate(), "INVALID_VALUE", "cycle")


def two_components(graph):
    keep(apply(graph, "NEG", tensor(3)), "a")
    keep(apply(graph, "NEG", tensor(3)), "b")


def short_block(graph):
    graph.block_scale_quantize(
        tensor(2, 6), hipdnn.BlockScaleQuantizeAttributes().set_block_size(4)
    )


def dequantized_output(graph):
    keep(CALLS["block_scale_dequantize"][0](graph))


def epsilon_in_memory(graph):
    graph.rmsnorm(tensor(2, 8), tensor(1, 8), norm(hipdnn.RMSNormAttributes).set_epsilon(tensor(1)))


def outer_sum(graph):
    keep(apply(graph, "ADD", tensor(2, 1), tensor(1, 3)))


@pytest.mark.parametrize(
    ("draw", "code", "fragment"),
    [
        (two_components, "INVALID_VALUE", "connected component"),
        (short_block, "INVALID_VALUE", "does not divide"),
        (dequantized_output, "INVALID_VALUE", "must be virtual"),
        (epsilon_in_memory, "INVALID_VALUE", "must be pass-by-value"),
        (outer_sum, "ATTRIBUTE_NOT_SET", "set its strides"),
    ],
)
def test_validate_refuses_what_hipdnn_does_though_it_can_be_built(draw, code, fragment, cpu):
    graph = new_graph()
    draw(graph)
    bad(graph.validate(), code, fragment)
    ok(graph.build_operation_graph(cpu))


@pytest.mark.parametrize(
    ("draw", "code", "fragments"),
    [
        (
            lambda g: g.pointwise(tensor(3), hipdnn.PointwiseAttributes()),
            "ATTRIBUTE_NOT_SET",
            ["mode"],
        ),
        (lambda g: apply(g, "ADD", tensor(3), name="sum"), "INVALID_VALUE", ["'sum'", "2 input"]),
        (
            lambda g: apply(g, "ADD", tensor(3, name="a"), tensor(4)),
            "INVALID_VALUE",
            ["'a'", "[3]", "[4]"],
        ),
        (
            lambda g: apply(g, "NEG", tensor(3).set_is_virtual(True)),
            "INVALID_VALUE",
            ["no node writes"],
        ),
        (lambda g: keep(apply(g, "NEG", tensor(3))).set_stride([0]), "INVALID_VALUE", ["overlaps"]),
        (lambda g: apply(g, "NEG", tensor(3)).set_dim([0]), "INVALID_VALUE", ["at least 1"]),
        (lambda g: apply(g, "NEG", tensor(3)).set_stride([1, 1]), "INVALID_VALUE", ["strides"]),
        (
            lambda g: g.conv_fprop(
                tensor(*IMAGE), tensor(6, 4, 3, 3), hipdnn.ConvFpropAttributes()
            ),
            "ATTRIBUTE_NOT_SET",
            ["padding"],
        ),
        (lambda g: CALLS["conv_dgrad"][0](g).set_dim([]), "ATTRIBUTE_NOT_SET", ["dx"]),
        (
            lambda g: g.batchnorm(tensor(*IMAGE), *channels(2), hipdnn.BatchnormAttributes()),
            "ATTRIBUTE_NOT_SET",
            ["epsilon"],
        ),
        (
            lambda g: g.layernorm(
                tensor(8), tensor(2, 8), tensor(2, 8), norm(hipdnn.LayernormAttributes)
            ),
            "INVALID_VALUE",
            ["Layernorm_0"],
        ),
        (lambda g: g.slice(tensor(3), [slice(2, 1)]), "INVALID_VALUE", ["Slice_0", "2:1"]),
    ],
)
def test_a_faulty_graph_gets_a_code_and_its_cause(draw, code, fragments, cpu):
    graph = new_graph()
    draw(graph)
    bad(graph.validate(), code, *fragments)
    bad(graph.build(cpu), code, *fragments)
    for call in (graph.to_json, graph.to_binary, graph.compile):
        with pytest.raises(RuntimeError, match=fragments[0]):
            call()


def test_an_empty_graph_cannot_be_built(cpu):
    bad(Graph().build_operation_graph(cpu), "INVALID_VALUE", "no operations")


def test_layernorm_fills_in_its_parameters_and_its_count():
    graph, scale, bias = new_graph(), Tensor(), Tensor()
    graph.layernorm(tensor(*ROWS), scale, bias, norm(hipdnn.LayernormAttributes))
    assert json.loads(graph.to_json())["nodes"][0]["normalized_dim_count"] == 2
    assert scale.get_dim() == bias.get_dim() == [1, 5, 8]


def test_moe_ignores_the_routing_that_its_mode_does_not_use():
    graph, index = new_graph(), tensor(1, 5, 1, data_type=INT32)
    attributes = hipdnn.MoeGroupedMatmulAttributes().set_top_k(2)
    keep(
        graph.moe_grouped_matmul(
            tensor(1, 5, 8), tensor(2, 8, 3), offsets(), index, index, attributes
        )
    )
    ok(graph.validate())
    (node,) = graph.to_spec().nodes
    assert (node.token_index, node.token_ks, node.top_k) == (None, None, 0)


def test_the_extension_operations_compute_what_numpy_does():
    graph, x = new_graph(), tensor(2, 3, 4, name="x")
    index = tensor(2, name="index", data_type=INT32)
    turned = graph.reshape(graph.transpose(x, [2, 0, 1]), [4, 6])
    part = graph.slice(turned, [slice(1, None), slice(None, -1, 2)])
    joined = graph.concatenate([part, graph.cos(part)], 1)
    keep(graph.mod(graph.pow(graph.gather(joined, index, 0), scalar(2)), scalar(7)))
    data = values(2, 3, 4)
    expected = data.transpose(2, 0, 1).reshape(4, 6)[1:, :-1:2]
    expected = np.concatenate([expected, np.cos(expected)], 1)[[2, 0]] ** 2 % 7
    result = graph.compile()(x=data, index=np.int32([-1, 0]))
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    assert isinstance(graph.to_spec().nodes[0], model.Transpose)


@pytest.mark.parametrize("form", ["json", "binary"])
def test_a_loaded_graph_lists_its_nodes_and_tensors_and_saves_the_same(form, cpu):
    original, _, _ = unary(name="flip")
    original.set_name("saved").set_preferred_engine_id_ext("ABSENT").set_override_shape_enabled(
        True
    )
    content = getattr(original, f"to_{form}")()
    for arguments in ((content,), (cpu, content)):
        graph = Graph()
        ok(getattr(graph, f"from_{form}")(*arguments))
        (node,) = graph.get_nodes()
        assert isinstance(node, hipdnn.PointwiseAttributes) and node.get_name() == "flip"
        assert graph.get_tensors() == [node.get_input_0(), node.get_output_0()]
        assert [each.get_name() for each in graph.get_tensors()] == ["x", "y"]
        assert graph.get_preferred_engine_id_ext() == original.get_preferred_engine_id_ext()
        assert getattr(graph, f"to_{form}")() == content
        assert graph.create_execution_plans().is_good() == (len(arguments) == 2)


def test_a_failed_load_leaves_the_graph_as_it_was(cpu):
    graph, _, _ = unary()
    ok(graph.build(cpu))
    text, data = graph.to_json(), Graph.from_spec(graph.to_spec()).to_binary()
    bad(graph.from_json(text[:-5]), "INVALID_VALUE", "not valid JSON", "column")
    bad(graph.from_binary(data[:40]), "INVALID_VALUE", "no valid binary Graph")
    bad(graph.from_json(cpu, text.replace('"neg"', '"add"')), "INVALID_VALUE", "2 input")
    assert graph.to_json() == text and graph.get_execution_plan_count()
