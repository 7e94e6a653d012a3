"""The package, errors, handles, tensors and attribute classes."""

import gc
import importlib.metadata
import subprocess
import sys
import types
import warnings

import ml_dtypes
import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_backend import checked, model
from hipdnn_backend.names import hash_name
from hipdnn_frontend import DataType, ErrorCode, Graph, Tensor
from hipdnn_frontend.attributes import stub
from hipdnn_frontend.attributes.classes import class_for
from tests.frontend.helpers import (
    FLOAT,
    REFERENCE,
    bad,
    fixture_handle,
    keep,
    new_graph,
    ok,
    tensor,
    unary,
)


def test_importing_is_light_and_exports_what_it_lists():
    script = """
import sys
from hipdnn_frontend import *
heavy = set("triton llvmlite torch rich hip cuda hipdnn_providers hipdnn_plugin_sdk".split())
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert Graph and ConvFpropAttributes is ConvolutionFpropAttributes
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
    assert hipdnn.__version__ == importlib.metadata.version("pyhipdnn")
    assert hipdnn.hipdnn_frontend_python.Graph is Graph


def test_plugin_paths_change_only_while_no_handle_is_alive():
    script = """
import hipdnn_frontend as hipdnn, pytest
handle = hipdnn.create_handle()
with pytest.raises(RuntimeError):
    hipdnn.set_engine_plugin_paths([], hipdnn.PluginLoadingMode.ABSOLUTE)
hipdnn.destroy_handle(handle)
hipdnn.set_engine_plugin_paths([], hipdnn.PluginLoadingMode.ABSOLUTE)
assert hipdnn.create_handle().get_engines() == []
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_an_error_is_a_writable_value_and_always_truthy():
    error = hipdnn.Error()
    assert error.is_good() and error.get_message() == ""
    error.code, error.err_msg = ErrorCode.INVALID_VALUE, "why"
    assert (
        error and error.is_bad() and (error.get_code(), error.get_message()) == (error.code, "why")
    )
    with pytest.raises(hipdnn.FrontendError, match="why"):
        error.raise_if_bad()


def test_a_bad_error_warns_at_its_call_only_if_nobody_looked():
    with pytest.warns(RuntimeWarning, match="never inspected.*no execution plan") as caught:
        Graph().build_plans()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert Graph().build_plans().is_bad()
        hipdnn.Error(ErrorCode.INVALID_VALUE, "made by the user")
        gc.collect()
    assert not caught


def test_a_handle_keeps_its_stream_and_refuses_everything_once_destroyed():
    handle = hipdnn.create_handle(7, device="cpu")
    assert int(handle) == handle.get() == range(2**63)[handle] != 0
    assert hipdnn.get_stream(handle) == 7
    hipdnn.set_stream(handle, 0)
    assert handle.get_stream() == 0
    hipdnn.destroy_handle(handle)
    hipdnn.destroy_handle(handle)
    assert "destroyed" in repr(handle)
    for call in (handle.get, handle.get_stream, lambda: handle.set_stream(0), handle.get_engines):
        with pytest.raises(RuntimeError, match="Handle has been destroyed"):
            call()


def test_engines_are_named_by_a_handle_or_by_the_built_in_list():
    handle, engine = fixture_handle("hashed_name"), hash_name("TEST_HASHED_NAME_ENGINE")
    info = handle.get_engine_info(engine)
    assert (info.engine_name, info.type) == ("TEST_HASHED_NAME_ENGINE", "HIPDNN_PLUGIN_TYPE_ENGINE")
    with pytest.raises(IndexError, match="Engine ID is not loaded"):
        handle.engine_id_to_name(1)
    assert hipdnn.engine_id_to_name(1563989756945604898) == "MIOPEN_ENGINE"
    assert hipdnn.engine_id_to_name(engine) == ""
    graph, _, _ = unary()
    ok(graph.build(handle))
    assert graph.get_plan_name(handle) == "TEST_HASHED_NAME_ENGINE"
    assert graph.get_plan_name() == "0xD134891277747B22"


def test_the_built_in_list_has_every_shipped_engine(cpu):
    names = [hipdnn.engine_id_to_name(each.engine_id) for each in cpu.get_engines()]
    assert names == [each.engine_name for each in cpu.get_engines()] and REFERENCE in names


def test_any_object_with_get_serves_as_a_handle():
    graph, _, _ = unary()
    with checked.Handle("cpu") as foreign:
        ok(graph.build(types.SimpleNamespace(get=lambda: foreign.address)))
    bad(graph.build(types.SimpleNamespace(get=lambda: 0)), "INVALID_VALUE", "must not be null")
    for wrong in (None, 5, {}):
        with pytest.raises(TypeError, match="expected a Handle"):
            graph.build(wrong)
        with pytest.raises(TypeError, match="expected a Handle"):
            graph.execute(wrong, {})


def test_a_device_buffer_round_trips_exactly_its_size():
    buffer = hipdnn.DeviceBuffer(4)
    buffer.copy_from_host(b"abcd")
    assert (buffer.size(), buffer.copy_to_host()) == (4, b"abcd")
    with pytest.raises(RuntimeError, match="3 bytes"):
        buffer.copy_from_host(b"abc")
    buffer.zeros()
    assert buffer.copy_to_host() == bytes(4)


def test_events_time_in_order_and_refuse_use_after_destruction():
    start, stop = hipdnn.HipEvent(), hipdnn.HipEvent()
    start.record()
    stop.record()
    stop.synchronize()
    assert start.elapsed_time(stop) >= 0 and int(start) == start.ptr()
    stop.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        start.elapsed_time(stop)
    with pytest.raises(RuntimeError, match="cannot stall"):
        hipdnn.HipStallGate(device="cpu")


def test_dtype_sizes():
    given = (np.dtype("float16"), "float64", "<i4", "<u1", np.dtype("int8"))
    assert list(map(hipdnn.get_dtype_size, given)) == [2, 8, 4, 1, 1]
    with pytest.raises(RuntimeError, match="complex64"):
        hipdnn.get_dtype_size("complex64")


def test_a_new_tensor_is_empty_and_setters_chain():
    new = Tensor()
    assert (new.get_dim(), new.get_stride(), new.get_name(), new.get_uid()) == ([], [], "", 0)
    assert new and not (new.has_uid() or new.get_is_virtual() or new.get_is_pass_by_value())
    assert new.set_uid(0).set_output(False).set_dim([2, 3]) is new
    assert new.has_uid() and new.get_is_virtual() and not new.clear_uid().has_uid()
    assert (new.get_volume(), new.get_stride()) == (6, [])
    assert Tensor.create([2, 3, 4], np.float16).get_stride() == [12, 4, 1]
    assert len({Tensor(), Tensor()}) == 2


def test_a_ragged_tensor_holds_its_offsets_and_their_multiplier():
    ragged, offsets = tensor(2, 1, 4, 8), tensor(3, 1, 1, 1, data_type=DataType.INT32)
    assert not ragged.has_ragged_offset() and ragged.get_ragged_offset() is None
    assert ragged.get_ragged_offset_multiplier() == 1
    assert ragged.set_ragged_offset(offsets).set_ragged_offset_multiplier(8) is ragged
    assert ragged.has_ragged_offset() and ragged.get_ragged_offset() is offsets
    ok(ragged.validate())

    graph, loaded = new_graph(), Graph()
    keep(graph.sdpa(ragged, ragged, ragged, hipdnn.SdpaAttributes())[0])
    ok(loaded.from_json(graph.to_json()))
    q = loaded.get_nodes()[0].get_q()
    assert q.get_ragged_offset().get_uid() == offsets.get_uid()
    assert q.get_ragged_offset_multiplier() == 8
    bad(ragged.set_ragged_offset(None).validate(), "INVALID_VALUE", "multiplier")


def test_a_graphs_settings_read_back_and_survive_saving():
    def settings(graph):
        return (
            graph.get_io_data_type(),
            graph.get_intermediate_data_type(),
            graph.get_compute_data_type(),
            graph.get_override_shape_enabled(),
        )

    assert settings(Graph()) == (DataType.NOT_SET, DataType.NOT_SET, DataType.NOT_SET, False)
    graph, loaded = unary()[0], Graph()
    graph.set_io_data_type(np.float16).set_intermediate_data_type(DataType.BFLOAT16)
    ok(loaded.from_binary(graph.set_override_shape_enabled(True).to_binary()))
    assert settings(graph) == settings(loaded) == (DataType.HALF, DataType.BFLOAT16, FLOAT, True)


def test_set_value_resets_the_tensor_to_a_float_constant():
    constant = tensor(2, 3, data_type=DataType.HALF).set_is_pass_by_value(True).set_value(2)
    assert (constant.get_data_type(), constant.get_dim(), constant.get_stride()) == (
        FLOAT,
        [1],
        [1],
    )
    assert constant.set_is_pass_by_value(False).get_is_pass_by_value()
    assert constant.set_as_runtime_parameter().get_value() is None


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (1.5, "FLOAT"),
        (3, "INT64"),
        (True, "BOOLEAN"),
        (np.float64(1), "DOUBLE"),
        (np.int32(1), "INT32"),
        (ml_dtypes.bfloat16(1), "BFLOAT16"),
    ],
)
def test_a_constant_takes_its_type_from_its_value(value, name):
    assert Tensor().set_compile_time_constant(value).get_data_type() is DataType[name]


@pytest.mark.parametrize(
    ("faulty", "code", "fragment"),
    [
        (Tensor().set_dim([1]).set_stride([1]), "ATTRIBUTE_NOT_SET", "no data type"),
        (Tensor().set_data_type(FLOAT), "ATTRIBUTE_NOT_SET", "no dims"),
        (tensor(2, 3).set_stride([1]), "INVALID_VALUE", "strides"),
        (tensor(2, 0), "INVALID_VALUE", "at least 1"),
        (Tensor().set_value(1).set_is_virtual(True), "INVALID_VALUE", "pass-by-value"),
        (Tensor().set_compile_time_constant(300, DataType.INT8), "INVALID_VALUE", "cannot be 300"),
    ],
)
def test_tensor_validation(faulty, code, fragment):
    bad(faulty.validate(), code, fragment)


def test_copies_of_a_tensor():
    original = tensor(2, 3, name="a").set_uid(5)
    same, like = Graph.tensor(original), Graph.tensor_like(original, "b")
    assert same is not original and repr(same) == repr(original)
    assert (like.get_name(), like.has_uid(), like.get_dim()) == ("b", False, [2, 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda: Tensor().set_dim([1.5]),
        lambda: Tensor().set_name(3),
        lambda: Tensor().set_data_type("float"),
        lambda: Tensor().set_value("1"),
        lambda: hipdnn.PointwiseAttributes().set_mode(hipdnn.ReductionMode.ADD),
        lambda: hipdnn.BatchnormAttributes().set_epsilon(1e-5),
        lambda: hipdnn.CustomOpAttributes().set_data(3),
        lambda: Graph().matmul(Tensor(), Tensor(), hipdnn.PointwiseAttributes()),
        lambda: Graph().matmul(Tensor(), None, hipdnn.MatmulAttributes()),
        lambda: Graph().pointwise(Tensor()),
        hipdnn.Knob,
    ],
)
def test_wrong_python_types_raise(call):
    with pytest.raises(TypeError):
        call()


def test_the_stub_of_the_generated_accessors_is_current():
    assert stub.PATH.read_text() == stub.stub_text(), (
        "run python -m hipdnn_frontend.attributes.stub"
    )


def test_every_operation_has_a_public_class():
    classes = {class_for(kind).__name__ for kind in model.OPERATIONS.values()}
    assert len(classes) == 23 and classes <= set(hipdnn.__all__)


_SDPA = "q k v o stats bias attn_scale seq_len_q seq_len_kv seed offset dropout_mask dropout_scale"
TENSOR_FIELDS = {
    "ConvFpropAttributes": "x w y",
    "ConvDgradAttributes": "dy w dx",
    "ConvWgradAttributes": "x dy dw",
    "MatmulAttributes": "a b c",
    "PointwiseAttributes": "input_0 input_1 input_2 output_0",
    "ReductionAttributes": "x y",
    "BatchnormAttributes": "x scale bias epsilon momentum prev_running_mean next_running_variance",
    "LayernormBackwardAttributes": "dy x scale mean inv_variance epsilon dx dscale dbias",
    "RMSNormAttributes": "x scale bias epsilon y inv_rms",
    "ResampleBwdAttributes": "dy index dx",
    "MoeGroupedMatmulAttributes": "token weight first_token_offset token_index token_ks output",
    "SdpaAttributes": f"{_SDPA} block_mask sink_token descale_q scale_o rng_dump amax_s amax_o",
    "SdpaBackwardAttributes": f"{_SDPA} do dropout_scale_inv dq dk dv dbias",
}


@pytest.mark.parametrize("name", TENSOR_FIELDS)
def test_tensor_fields_start_unset_and_hold_the_very_tensor(name):
    attributes = getattr(hipdnn, name)()
    for field in TENSOR_FIELDS[name].split():
        assert getattr(attributes, f"get_{field}")() is None
        held = Tensor()
        assert getattr(attributes, f"set_{field}")(held) is attributes
        assert getattr(attributes, f"get_{field}")() is held


def test_setters_that_are_not_named_after_their_fields():
    first, second = Tensor(), Tensor()
    sdpa = hipdnn.SdpaAttributes().set_attn_scale(0.5).set_dropout(0.1, first, second)
    sdpa.set_diagonal_band_left_bound(3).set_paged_attention_max_seq_len_kv(9).set_unfuse_fma(True)
    sdpa.set_paged_attention_k_table(first).set_logit_max(second).set_causal_mask(True)
    assert (sdpa.attn_scale_value, sdpa.get_attn_scale(), sdpa.dropout_probability) == (
        0.5,
        None,
        0.1,
    )
    assert (sdpa.left_bound, sdpa.right_bound, sdpa.max_seq_len_kv) == (3, None, 9)
    assert sdpa.unfuse_fma_hint and sdpa.causal_mask and not sdpa.alibi_mask
    assert (sdpa.get_seed(), sdpa.get_page_table_k(), sdpa.get_max()) == (first, first, second)
    convolution = hipdnn.ConvFpropAttributes().set_padding([1, 2])
    assert convolution.get_pre_padding() == convolution.get_post_padding() == [1, 2]
    assert convolution.get_convolution_mode() is hipdnn.ConvolutionMode.CROSS_CORRELATION
    assert hipdnn.BlockScaleDequantizeAttributes().set_block_size(32, 1).get_block_size() == [1, 32]
    assert hipdnn.RMSNormBackwardAttributes().has_dbias(True).get_compute_dbias()
    assert hipdnn.CustomOpAttributes().set_data([1, 2]).get_data() == [1, 2]
