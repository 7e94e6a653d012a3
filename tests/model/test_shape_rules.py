"""What each operation infers, and how it words what it refuses."""

import dataclasses
import itertools

import pytest

from hipdnn_backend import model
from hipdnn_backend.model import (
    Band,
    ConvolutionMode,
    DataType,
    DiagonalAlignment,
    GraphBuilder,
    GraphError,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    NotSetError,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
    TensorSpec,
    dense_strides,
)

_uids = itertools.count(1000)
LAST = (0, 2, 3, 1)
INT = DataType.INT32


def t(*dims, order=None, data_type=DataType.FLOAT):
    """An input; with no dims, an output that is left to inference."""
    return TensorSpec(next(_uids), "", data_type, dims, dense_strides(dims, order))


def sized(*dims):
    return dataclasses.replace(t(*dims), strides=())


CONVOLUTION = {
    "pre_padding": (1, 0),
    "post_padding": (2, 0),
    "stride": (2, 1),
    "dilation": (1, 2),
    "conv_mode": ConvolutionMode.CROSS_CORRELATION,
}
POOLING = {
    "pre_padding": (1, 0),
    "post_padding": (0, 0),
    "stride": (2, 2),
    "window": (3, 2),
    "resample_mode": ResampleMode.MAXPOOL,
}
IMAGE, FILTER, FEATURES = t(2, 6, 9, 8, order=LAST), t(4, 3, 3, 3), t(2, 4, 5, 4, order=LAST)
CHANNEL, ONE, ROW = t(1, 6, 1, 1), t(1), t(1, 1, 9, 8)
QKV = {"q": t(2, 4, 5, 8, order=(0, 2, 1, 3)), "k": t(2, 2, 7, 8), "v": t(2, 1, 7, 3)}
LENGTHS = {name: t(2, 1, 1, 1, data_type=INT) for name in ("seq_len_q", "seq_len_kv")}
PAGES = t(2, 1, 3, 1, data_type=INT)
TRAINING = {"x": IMAGE, "epsilon": ONE, "forward_phase": NormFwdPhase.TRAINING}
STATISTICS = {"mean": t(), "inv_variance": t()}
AFFINE = {"x": IMAGE, "scale": CHANNEL, "bias": CHANNEL}
EXPERTS = {"token": t(1, 10, 4), "first_token_offset": t(3, 1, 1, data_type=INT)}

VALID = {
    model.Pointwise: {"mode": PointwiseMode.ADD, "in_0": t(9, 1), "in_1": IMAGE},
    model.ConvolutionFwd: {"x": IMAGE, "w": FILTER, **CONVOLUTION},
    model.ConvolutionBwd: {"dy": FEATURES, "w": FILTER, "dx": sized(2, 6, 9, 8), **CONVOLUTION},
    model.ConvolutionWrw: {"dy": FEATURES, "x": IMAGE, "dw": sized(4, 3, 3, 3), **CONVOLUTION},
    model.Matmul: {"a": t(2, 6, 5, 7, order=LAST), "b": t(4, 3, 7, 2)},
    model.Batchnorm: {"epsilon": ONE, **AFFINE, **STATISTICS},
    model.BatchnormInference: {"mean": t(1, 6), "inv_variance": CHANNEL, **AFFINE},
    model.BatchnormInferenceVariance: {
        "mean": CHANNEL,
        "variance": CHANNEL,
        "epsilon": ONE,
        **AFFINE,
    },
    model.BatchnormBackward: {"dy": t(2, 6, 9, 8), "x": IMAGE, "scale": CHANNEL},
    model.Layernorm: {"scale": ROW, "bias": ROW, **TRAINING, **STATISTICS},
    model.LayernormBackward: {"dy": IMAGE, "x": IMAGE, "scale": t(8)},
    model.RMSNorm: {"scale": ROW, "inv_rms": t(), **TRAINING},
    model.RMSNormBackward: {"dy": IMAGE, "x": IMAGE, "scale": ROW, "inv_rms": t(2, 6)},
    model.Reduction: {"mode": ReductionMode.ADD, "x": IMAGE, "y": t(2, 1, 9, 1)},
    model.ResampleFwd: {"x": IMAGE, "index": t(data_type=INT), **POOLING},
    model.ResampleBwd: {"dy": FEATURES, "index": t(2, 4, 5, 4, data_type=INT), **POOLING},
    model.Sdpa: {"stats": t(), **QKV},
    model.SdpaBackward: {"o": t(2, 4, 5, 3), "do": t(2, 4, 5, 3), "stats": t(2, 4, 5), **QKV},
    model.BlockScaleQuantize: {
        "x": t(2, 64, 32, 32),
        "block_size": 32,
        "axis": 1,
        "transpose": True,
    },
    model.BlockScaleDequantize: {"x": IMAGE, "scale": t(2, 6, 3, 1), "block_size": (4, 8)},
    model.MoeGroupedMatmul: {"weight": t(3, 4, 5), **EXPERTS},
    model.MoeGroupedMatmulBwd: {"doutput": t(1, 10, 5), **EXPERTS},
    model.CustomOp: {"custom_op_id": "acme.spin", "inputs": (IMAGE,), "outputs": (t(3),)},
    model.Reshape: {"x": IMAGE, "y": sized(12, 72)},
    model.Transpose: {"x": t(2, 3, 4), "permutation": (2, 0, 1)},
    model.Slice: {"x": t(5, 9), "start": (1, 0), "stop": (4, 9), "step": (1, 4)},
    model.Concatenate: {"parts": (t(2, 3), t(2, 5)), "axis": 1},
    model.Gather: {"x": t(2, 3, 4), "index": t(5, 6, data_type=INT), "axis": 1},
    model.Cos: {"x": IMAGE},
    model.Pow: {"x": ONE, "exponent": IMAGE},
    model.Mod: {"x": t(3, 1), "divisor": t(4)},
}


def complete(kind, **changes):
    return GraphBuilder().add(kind, name="n", **VALID[kind] | changes)


def name_of(value):
    return value.__name__ if isinstance(value, type) else ""


def test_every_operation_has_a_valid_example():
    assert set(VALID) == {*model.OPERATIONS.values(), *model.EXTENSIONS.values()}
    for kind in VALID:
        node = complete(kind)
        assert node.completed() == node


@pytest.mark.parametrize(
    ("kind", "port", "dims", "strides"),
    [
        (model.Pointwise, "out_0", (2, 6, 9, 8), (432, 1, 48, 6)),
        (model.ConvolutionFwd, "y", (2, 4, 5, 4), (80, 1, 16, 4)),
        (model.ConvolutionBwd, "dx", (2, 6, 9, 8), (432, 1, 48, 6)),
        (model.ConvolutionWrw, "dw", (4, 3, 3, 3), (27, 1, 9, 3)),
        (model.Matmul, "c", (4, 6, 5, 2), (60, 10, 2, 1)),
        (model.Batchnorm, "mean", (1, 6, 1, 1), (6, 1, 6, 6)),
        (model.BatchnormBackward, "dx", (2, 6, 9, 8), (432, 1, 48, 6)),
        (model.Layernorm, "inv_variance", (2, 6, 1, 1), (6, 1, 6, 6)),
        (model.LayernormBackward, "dbias", (8,), (1,)),
        (model.RMSNorm, "inv_rms", (2, 6, 1, 1), (6, 1, 6, 6)),
        (model.RMSNormBackward, "dscale", (1, 1, 9, 8), (72, 72, 8, 1)),
        (model.ResampleFwd, "index", (2, 6, 4, 4), (96, 1, 24, 6)),
        (model.ResampleBwd, "dx", (2, 4, 10, 8), (320, 1, 32, 4)),
        (model.Sdpa, "o", (2, 4, 5, 3), (60, 15, 3, 1)),
        (model.Sdpa, "stats", (2, 4, 5, 1), (20, 5, 1, 1)),
        (model.SdpaBackward, "dk", (2, 2, 7, 8), (112, 56, 8, 1)),
        (model.BlockScaleQuantize, "y", (2, 64, 32, 32), (64, 1, 4096, 128)),
        (model.BlockScaleQuantize, "scale", (2, 2, 32, 32), (2, 1, 128, 4)),
        (model.MoeGroupedMatmul, "output", (1, 10, 5), (50, 5, 1)),
        (model.MoeGroupedMatmulBwd, "dweight", (3, 4, 5), (20, 1, 4)),
        (model.Reshape, "y", (12, 72), (72, 1)),
        (model.Transpose, "y", (4, 2, 3), (1, 12, 4)),
        (model.Slice, "y", (3, 3), (3, 1)),
        (model.Concatenate, "y", (2, 8), (8, 1)),
        (model.Gather, "y", (2, 5, 6, 4), (120, 24, 4, 1)),
        (model.Mod, "y", (3, 4), (4, 1)),
    ],
    ids=name_of,
)
def test_inference(kind, port, dims, strides):
    tensor = getattr(complete(kind), port)
    assert (tensor.dims, tensor.strides) == (dims, strides)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (model.Pointwise, {"in_0": t(7, 1)}, r"\[7, 1\] does not broadcast to out_0"),
        (model.Pointwise, {"in_1": None}, r"ADD takes 2 input"),
        (model.Pointwise, {"mode": PointwiseMode.NOT_SET}, "mode is not set"),
        (model.Pointwise, {"mode": PointwiseMode.GEN_INDEX, "in_1": None}, "needs an axis"),
        (
            model.Pointwise,
            {"mode": PointwiseMode.GEN_INDEX, "in_1": None, "axis": 2},
            "outside rank 2",
        ),
        (model.Pointwise, {"relu_lower_clip": 2.0, "relu_upper_clip": 1.0}, "above its upper clip"),
        (model.ConvolutionFwd, {"w": t(4, 4, 3, 3)}, "no whole groups"),
        (model.ConvolutionFwd, {"w": t(3, 3, 3, 3)}, "groups must divide K"),
        (model.ConvolutionFwd, {"w": t(4, 3, 3)}, "rank must be 4"),
        (model.ConvolutionFwd, {"w": t(4, 3, 3, 5)}, "spanning 9 exceeds the padded length 8"),
        (
            model.ConvolutionFwd,
            {"stride": (0, 1)},
            r"stride \[0, 1\] needs 2 entries of at least 1",
        ),
        (model.ConvolutionFwd, {"dilation": (1,)}, "dilation"),
        (
            model.ConvolutionFwd,
            {"y": t(2, 4, 5, 5)},
            r"has dims \[2, 4, 5, 5\], not \[2, 4, 5, 4\]",
        ),
        (model.ConvolutionBwd, {"dx": t()}, "dims of dx .* cannot be inferred"),
        (model.ConvolutionWrw, {"dy": t(2, 4, 6, 4)}, "dy .* has dims"),
        (model.Matmul, {"b": t(4, 3, 2, 7)}, r"contracted axis \(7 vs 2\)"),
        (model.Matmul, {"b": t(4, 4, 7, 2)}, "neither divides the other"),
        (model.Batchnorm, {"scale": t(6)}, r"scale .* has dims \[6\]"),
        (model.Batchnorm, {"x": t(1, 6, 1, 1)}, "more than one value a channel"),
        (model.Batchnorm, {"mean": None}, "go together, but mean is not set"),
        (model.Batchnorm, {"momentum": ONE}, "prev_running_mean"),
        (model.Batchnorm, {"epsilon": t(2)}, "epsilon .* needs one element"),
        (model.BatchnormInference, {"x": t(6)}, "rank must be 2 or more"),
        (model.BatchnormBackward, {"dy": FEATURES}, "dy .* has dims"),
        (model.Layernorm, {"normalized_dim_count": 1}, r"normalised over \[8\]"),
        (model.Layernorm, {"normalized_dim_count": 5}, "cannot normalise 5 dims"),
        (model.Layernorm, {"bias": t(9, 8)}, "bias .* has dims"),
        (model.Layernorm, {"forward_phase": NormFwdPhase.NOT_SET}, "forward_phase is not set"),
        (model.RMSNorm, {"scale": IMAGE}, r"normalised over \[6, 9, 8\]"),
        (model.RMSNormBackward, {"inv_rms": t(2, 1)}, "inv_rms .* has dims"),
        (model.Reduction, {"y": t(2, 6, 9, 8)}, "at least one must shrink"),
        (model.Reduction, {"y": t(2, 3, 9, 1)}, "each dim must be x's or 1"),
        (model.Reduction, {"y": t()}, "cannot be inferred"),
        (
            model.ResampleFwd,
            {"resample_mode": ResampleMode.AVGPOOL_INCLUDE_PADDING},
            "only MAXPOOL",
        ),
        (
            model.ResampleFwd,
            {"resample_mode": ResampleMode.BILINEAR},
            "no form in the graph format",
        ),
        (
            model.ResampleFwd,
            {"x": t(1, 1, 20, 20), "index": t(data_type=DataType.INT8)},
            "up to 399",
        ),
        (model.ResampleBwd, {"index": None}, "MAXPOOL needs index"),
        (model.Sdpa, {"k": t(2, 3, 7, 8)}, "3 heads, which does not divide q's 4"),
        (model.Sdpa, {"v": t(2, 1, 6, 3)}, "v .* has dims"),
        (model.Sdpa, {"attn_mask": t(7, 5)}, "does not broadcast to the scores"),
        (model.Sdpa, {"scale": ONE, "attn_scale_value": 1.0}, "not both"),
        (model.Sdpa, {"padding_mask": True}, "padding_mask needs"),
        (model.Sdpa, {"seq_len_q": LENGTHS["seq_len_q"]}, "go together"),
        (model.Sdpa, {"left_bound": -2}, "at least -1"),
        (model.Sdpa, {"causal_mask": True, "right_bound": 2}, "contradicts right_bound 2"),
        (model.Sdpa, {"causal_mask": True, "causal_mask_bottom_right": True}, "exclude each other"),
        (model.Sdpa, {"alibi_mask": True}, "needs a top-left causal mask"),
        (model.Sdpa, {"dropout_probability": 0.1}, "needs a seed and an offset"),
        (model.Sdpa, {"dropout_probability": 1.0}, r"outside \[0, 1\)"),
        (model.Sdpa, {"page_table_k": PAGES}, "a paged k needs seq_len_q"),
        (model.Sdpa, {"page_table_k": PAGES, "k": t(9, 2, 2, 8), **LENGTHS}, "cannot hold 7 keys"),
        (model.Sdpa, {"block_mask": t(2, 4, 1, 1)}, "must be UINT8"),
        (model.SdpaBackward, {"dbias": t()}, "dbias needs an attn_mask"),
        (model.BlockScaleQuantize, {"block_size": 0}, "block_size is 0"),
        (model.BlockScaleQuantize, {"axis": 4}, "outside rank 4"),
        (model.BlockScaleQuantize, {"scale": t(data_type=INT)}, "must be a float type"),
        (model.BlockScaleDequantize, {"block_size": (8,)}, r"not \[2, 6, 9, 1\]"),
        (model.MoeGroupedMatmul, {"weight": t(2, 4, 5)}, "3 groups are no multiple of 2 experts"),
        (model.MoeGroupedMatmul, {"mode": MoeGroupedMatmulMode.GATHER}, "GATHER needs token_index"),
        (model.MoeGroupedMatmulBwd, {"first_token_offset": t(3, 1, 1)}, "must be INT32"),
        (model.Reshape, {"y": t(7)}, "cannot reshape"),
        (model.Transpose, {"permutation": (0, 0, 1)}, "no permutation of 3 axes"),
        (model.Slice, {"stop": (6, 9)}, "1:6:1 is no slice of a dim of 5"),
        (model.Concatenate, {"axis": 0}, "part .* has dims"),
        (model.Gather, {"index": t(5)}, "must be integers"),
    ],
    ids=name_of,
)
def test_refusals_name_the_node_and_the_cause(kind, changes, message):
    with pytest.raises(GraphError, match=f"^{kind.__name__} 'n': .*{message}"):
        complete(kind, **changes)


def test_strides_are_not_guessed_where_no_input_has_the_outputs_dims():
    node = model.Mod(y=t(), compute_data_type=DataType.FLOAT, **VALID[model.Mod])
    with pytest.raises(NotSetError, match="set its strides"):
        node.completed()


@pytest.mark.parametrize(
    ("settings", "band"),
    [
        ({"left_bound": -1, "right_bound": -1}, Band(None, None, False)),
        ({"causal_mask": True, "left_bound": 0}, Band(0, 0, False)),
        ({"causal_mask_bottom_right": True}, Band(None, 0, True)),
        (
            {"right_bound": 2, "diagonal_alignment": DiagonalAlignment.BOTTOM_RIGHT},
            Band(None, 2, True),
        ),
    ],
)
def test_flags_and_bounds_combine(settings, band):
    assert complete(model.Sdpa, **settings).band == band


def test_damaged_shapes_raise_only_graph_errors():
    """Every port of every operation, with each of a few dims that are likely not to fit."""
    refused = 0
    for kind, dims in itertools.product(VALID, [(1,), (3, 2), (2, 2, 2), (1,) * 4, (2,) * 5]):
        for port in kind.PORTS:
            for data_type in (DataType.FLOAT, INT):
                tensor = t(*dims, data_type=data_type)
                try:
                    complete(kind, **{port.name: (tensor,) if port.is_list else tensor})
                except GraphError:
                    refused += 1
    assert refused > 1000
