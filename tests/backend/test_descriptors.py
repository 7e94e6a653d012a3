"""Set, get and finalize: counts, ownership, and the status and message of each misuse."""

import threading

import ml_dtypes
import numpy as np
import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.checked import Descriptor, check
from hipdnn_backend.descriptors import attach, load_graph, serialize_graph
from hipdnn_backend.formats import wire
from tests.backend.helpers import (
    fixture_handle,
    new,
    open_relu,
    open_tensor,
    put,
    raw_get,
    raw_set,
    read,
    refused,
)

NULL_POINTER = "BAD_PARAM_NULL_POINTER"
NUMBERS = ffi.new("int64_t[8]")
NULLS = ffi.new("void *[1]")


def graph_of(*operations):
    return put(new("OPERATIONGRAPH"), "OPERATIONGRAPH_OPS", "DESC", *operations)


@pytest.mark.parametrize("number", [0, 5, 8, 9, 12, 13, 39, 1000])
def test_reserved_descriptor_types_are_not_supported(number):
    with refused("NOT_SUPPORTED", f"type {number}"):
        Descriptor(number)


@pytest.mark.parametrize(
    ("kind", "name", "element", "count", "array", "status", "message"),
    [
        (
            "TENSOR",
            "ENGINE_GLOBAL_INDEX",
            "INT64",
            1,
            NUMBERS,
            "NOT_SUPPORTED",
            "cannot set HIPDNN_ATTR_ENGINE_GLOBAL_INDEX",
        ),
        ("TENSOR", "TENSOR_IS_BY_VALUE", "BOOLEAN", 1, NUMBERS, "NOT_SUPPORTED", "cannot set"),
        (
            "TENSOR",
            "TENSOR_UNIQUE_ID",
            "INT32",
            9,
            ffi.NULL,
            "BAD_PARAM",
            "must be HIPDNN_TYPE_INT64, not HIPDNN_TYPE_INT32",
        ),
        ("TENSOR", "TENSOR_UNIQUE_ID", "INT64", 2, NUMBERS, "BAD_PARAM", "must be 1, not 2"),
        ("TENSOR", "TENSOR_UNIQUE_ID", "INT64", 2, ffi.NULL, NULL_POINTER, "arrayOfElements"),
        ("TENSOR", "TENSOR_DIMENSIONS", "INT64", 0, NUMBERS, "BAD_PARAM", "at least 1"),
        ("TENSOR", "TENSOR_DIMENSIONS", "INT64", 2**62, NUMBERS, "BAD_PARAM", "limit"),
        ("TENSOR", "TENSOR_NAME_EXT", "CHAR", -1, NUMBERS, "BAD_PARAM", "at least 0"),
        ("TENSOR", "TENSOR_VALUE_EXT", "CHAR", 4, NUMBERS, "BAD_PARAM", "data type first"),
        ("ENGINE", "ENGINE_GLOBAL_INDEX", "INT64", 2, ffi.NULL, "BAD_PARAM", "must be 1"),
        ("ENGINE", "ENGINE_GLOBAL_INDEX", "INT64", 1, ffi.NULL, NULL_POINTER, "arrayOfElements"),
        ("ENGINE", "ENGINE_OPERATION_GRAPH", "DESC", 1, NULLS, NULL_POINTER, "element 0 is null"),
        ("OPERATIONGRAPH", "OPERATIONGRAPH_HANDLE", "HANDLE", 1, NULLS, NULL_POINTER, "is null"),
        (
            "OPERATIONGRAPH",
            "OPERATIONGRAPH_HANDLE",
            "HANDLE",
            2,
            ffi.NULL,
            "BAD_PARAM",
            "must be 1",
        ),
        ("OPERATIONGRAPH", "OPERATIONGRAPH_OPS", "DESC", 1, NULLS, NULL_POINTER, "is null"),
        (
            "OPERATIONGRAPH",
            "OPERATIONGRAPH_OPS",
            "DESC",
            100_001,
            NULLS,
            "BAD_PARAM",
            "limit of 100000",
        ),
        ("OPERATION_MATMUL", "OPERATION_MATMUL_ADESC", "DESC", 1, NULLS, "BAD_PARAM", "is null"),
        (
            "OPERATION_POINTWISE",
            "POINTWISE_MODE",
            "POINTWISE_MODE",
            1,
            NUMBERS,
            "BAD_PARAM",
            "0 is not a hipdnnPointwiseMode_t",
        ),
        ("VARIANT_PACK", "TENSOR_UNIQUE_ID", "INT64", 1, ffi.NULL, NULL_POINTER, "arrayOfElements"),
        ("ENGINECFG", "ENGINECFG_KNOB_CHOICES", "DESC", 1025, NULLS, "BAD_PARAM", "limit of 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isupper() else "",
)
def test_a_bad_set_is_refused(kind, name, element, count, array, status, message):
    with refused(status, message):
        raw_set(new(kind), name, element, count, array)


@pytest.mark.parametrize("number", [-1, 18, 2**31 - 1])
def test_a_value_outside_its_enum_is_refused(number):
    with refused("BAD_PARAM", "not a hipdnnDataType_t"):
        put(new("TENSOR"), "TENSOR_DATA_TYPE", "DATA_TYPE", number)


def test_elements_must_be_finalized_and_of_the_right_kind():
    with refused("BAD_PARAM_NOT_FINALIZED", "'tensor', is not finalized"):
        open_relu(open_tensor())
    with refused("BAD_PARAM", "wrong kind, 'Pointwise operation'"):
        open_relu(open_relu().finalize())
    with refused("NOT_SUPPORTED", "not an operation"):
        graph_of(open_tensor().finalize())


def test_state_is_checked_before_anything_else():
    with refused("NOT_INITIALIZED", "already finalized"):
        raw_set(open_tensor().finalize(), "ENGINE_GLOBAL_INDEX", "CHAR", -1, ffi.NULL)
    with refused("NOT_INITIALIZED", "not finalized"):
        read(open_tensor(), "TENSOR_UNIQUE_ID", "INT64")
    with refused("BAD_PARAM_NOT_FINALIZED", "not finalized"):
        read(new("ENGINEHEUR"), "ENGINEHEUR_RESULTS", "DESC")


def test_every_empty_descriptor_names_what_it_lacks():
    kinds = {getattr(c, name) for name in dir(c) if name.startswith("HIPDNN_BACKEND_")}
    for kind in kinds - {5, 8, 9, 12, 13}:
        with refused("BAD_PARAM", r"HIPDNN_ATTR_\w+ is not set"):
            Descriptor(kind).finalize()


def test_a_failed_finalize_can_be_corrected():
    tensor = put(open_tensor(), "TENSOR_STRIDES", "INT64", 1)
    with refused("BAD_PARAM", "differ in number"):
        tensor.finalize()
    put(tensor, "TENSOR_STRIDES", "INT64", 3, 1).finalize().finalize()
    assert read(tensor, "TENSOR_STRIDES", "INT64") == [3, 1]


def test_counts_of_single_values_vectors_and_strings():
    tensor = put(open_tensor(7, dims=(4, 5, 6)), "TENSOR_NAME_EXT", "CHAR", "abc").finalize()
    numbers, text = ffi.new("int64_t[]", [-1] * 4), ffi.new("char[]", b"#####")
    assert raw_get(tensor, "TENSOR_UNIQUE_ID", "INT64", 4, numbers) == 1
    assert raw_get(tensor, "TENSOR_RAGGED_OFFSET_DESC", "INT64", 1, numbers) == 0
    raw_get(tensor, "TENSOR_RAGGED_OFFSET_DESC", "INT64", 1, numbers, counted=False)
    assert list(numbers) == [7, -1, -1, -1]
    assert raw_get(tensor, "TENSOR_DIMENSIONS", "INT64", 9, ffi.NULL) == 3
    assert raw_get(tensor, "TENSOR_DIMENSIONS", "INT64", 2, numbers) == 2
    assert list(numbers) == [4, 5, -1, -1]
    assert raw_get(tensor, "TENSOR_NAME_EXT", "CHAR", 0, text) == 4
    assert raw_get(tensor, "TENSOR_NAME_EXT", "CHAR", 3, text) == 3
    assert ffi.buffer(text)[:5] == b"ab\0##"
    assert read(tensor, "TENSOR_BYTE_ALIGNMENT", "INT64") == [16]
    with refused(NULL_POINTER, "elementCount"):
        raw_get(tensor, "TENSOR_DIMENSIONS", "INT64", 0, numbers, counted=False)
    with refused("BAD_PARAM", "request is -1"):
        raw_get(tensor, "TENSOR_DIMENSIONS", "INT64", -1, numbers)


def test_counts_of_descriptor_attributes():
    relu = open_relu().finalize()
    slots = ffi.new("hipdnnBackendDescriptor_t[2]")
    assert read(relu, "OPERATION_POINTWISE_IN_1_EXT", "DESC", 1) == []
    with refused(NULL_POINTER, "elementCount"):
        raw_get(relu, "OPERATION_POINTWISE_IN_1_EXT", "DESC", 1, slots, counted=False)
    with refused("BAD_PARAM", "there are 2"):
        raw_get(graph_of(relu, relu), "OPERATIONGRAPH_OPS", "DESC", 1, slots)

    custom = Descriptor(c.HIPDNN_BACKEND_OPERATION_CUSTOM_OP_DESCRIPTOR_EXT)
    put(
        custom,
        "OPERATION_CUSTOM_OP_INPUTS_EXT",
        "DESC",
        *(open_tensor(uid).finalize() for uid in (1, 2)),
    )
    put(custom, "CUSTOM_OP_COMP_TYPE_EXT", "DATA_TYPE", c.HIPDNN_DATA_FLOAT)
    with refused("BAD_PARAM", "ID_EXT is not set"):
        put(custom, "OPERATION_CUSTOM_OP_ID_EXT", "CHAR", "").finalize()
    put(custom, "OPERATION_CUSTOM_OP_ID_EXT", "CHAR", "acme").finalize()
    assert raw_get(custom, "OPERATION_CUSTOM_OP_INPUTS_EXT", "DESC", 1, slots) == 2
    assert not slots[1]
    assert read(Descriptor.adopt(slots[0]), "TENSOR_UNIQUE_ID", "INT64") == [1]


def test_children_outlive_their_descriptors_and_come_back_as_new_ones():
    with open_tensor(41).finalize() as x, open_relu(x).finalize() as relu:
        graph = graph_of(relu)
        (again,) = read(graph, "OPERATIONGRAPH_OPS", "DESC")
        assert again.address != relu.address
    graph.close()
    (tensor,) = read(again, "OPERATION_POINTWISE_IN_0_EXT", "DESC")
    again.close()
    assert read(tensor, "TENSOR_UNIQUE_ID", "INT64") == [41]
    with refused(NULL_POINTER, "descriptor is null"):
        again.finalize()


@pytest.mark.parametrize(
    ("data_type", "value", "member", "stored"),
    [
        ("FLOAT", np.float32(0.1), "Float32Value", float(np.float32(0.1))),
        ("DOUBLE", np.float64(0.1), "Float64Value", 0.1),
        ("HALF", np.float16(-6e-8), "Float16Value", -(2.0**-24)),
        ("BFLOAT16", ml_dtypes.bfloat16(3.5), "BFloat16Value", 3.5),
        ("INT32", np.int32(-5), "Int32Value", -5),
        ("INT64", np.int64(2**53 + 1), "Int64Value", 2**53 + 1),
        ("BOOLEAN", np.True_, "BoolValue", True),
        ("INT8", np.int8(-1), "Float8Value", 255),
        ("FP8_E5M2_FNUZ", np.uint8(0x41), "Float8Value", 0x41),
    ],
)
def test_a_constant_keeps_its_bytes(data_type, value, member, stored):
    raw = np.asarray(value).tobytes()
    with refused("BAD_PARAM", f"has {len(raw)} bytes"):
        put(open_tensor(1, data_type), "TENSOR_VALUE_EXT", "CHAR", raw + b"\0")
    tensor = put(open_tensor(1, data_type), "TENSOR_VALUE_EXT", "CHAR", raw).finalize()
    assert bytes(read(tensor, "TENSOR_VALUE_EXT", "CHAR")) == raw
    assert read(tensor, "TENSOR_IS_BY_VALUE", "BOOLEAN") == [True]
    record = wire.decode("Graph", serialize_graph(graph_of(open_relu(tensor).finalize())))
    assert record["tensors"][0]["value"] == (member, {"value": stored})


@pytest.mark.parametrize(
    ("data_type", "member", "dtype"),
    [("HALF", "Float16Value", np.float16), ("BFLOAT16", "BFloat16Value", ml_dtypes.bfloat16)],
)
def test_a_wide_constant_in_a_file_is_read_back_rounded_as_numpy_rounds(data_type, member, dtype):
    record = wire.decode(
        "Graph",
        serialize_graph(graph_of(open_relu(open_tensor(1, data_type).finalize()).finalize())),
    )
    edges = [
        0,
        -0.0,
        2**-25,
        3 * 2**-25,
        2**-14 - 2**-26,
        1 + 2**-11,
        1 + 3 * 2**-11,
        1 + 2**-8,
        2047.9,
        65519,
        65520,
        -np.inf,
        np.nan,
        3.4e38,
    ]
    for number in np.float32([*edges, *np.random.default_rng(0).lognormal(0, 8, 100)]):
        record["tensors"][0]["value"] = (member, {"value": float(number)})
        (relu,) = read(load_graph(wire.encode("Graph", record)), "OPERATIONGRAPH_OPS", "DESC")
        (x,) = read(relu, "OPERATION_POINTWISE_IN_0_EXT", "DESC")
        with np.errstate(over="ignore"):
            assert (
                bytes(read(x, "TENSOR_VALUE_EXT", "CHAR"))
                == np.asarray(number).astype(dtype).tobytes()
            ), number


def test_tensors_without_constants():
    with refused("BAD_PARAM", "cannot hold a constant"):
        put(open_tensor(1, "INT4"), "TENSOR_VALUE_EXT", "CHAR", b"\0")
    tensor = open_tensor().finalize()
    assert read(tensor, "TENSOR_IS_BY_VALUE", "BOOLEAN") == [False]
    with refused("BAD_PARAM", "holds no constant"):
        read(tensor, "TENSOR_VALUE_EXT", "CHAR")


def test_ragged_offsets_are_a_uid_or_a_tensor_that_is_not_ragged():
    offsets = open_tensor(9, "INT32").finalize()
    ragged = put(open_tensor(), "TENSOR_RAGGED_OFFSET_DESC", "DESC", offsets).finalize()
    assert read(ragged, "TENSOR_RAGGED_OFFSET_DESC", "INT64") == [9]
    record = wire.decode("Graph", serialize_graph(graph_of(open_relu(ragged).finalize())))
    assert [tensor["uid"] for tensor in record["tensors"]] == [1, 9, 2]
    with refused("BAD_PARAM", "themselves ragged"):
        put(open_tensor(3), "TENSOR_RAGGED_OFFSET_DESC", "DESC", ragged).finalize()
    record["tensors"][1]["ragged_offset_tensor_uid"] = 1
    with refused("BAD_PARAM", "themselves ragged"):
        load_graph(wire.encode("Graph", record))


def test_operations_append_and_a_failed_set_adds_none():
    relu = open_relu().finalize()
    graph = put(graph_of(relu), "OPERATIONGRAPH_OPS", "DESC", relu, relu)
    with refused("BAD_PARAM_NOT_FINALIZED", "element 1"):
        put(graph, "OPERATIONGRAPH_OPS", "DESC", relu, open_relu())
    assert len(read(graph, "OPERATIONGRAPH_OPS", "DESC")) == 3


def test_two_tensors_with_one_uid_are_refused_even_if_equal():
    graph = graph_of(open_relu().finalize(), open_relu().finalize())
    with refused("BAD_PARAM", "same uid, 1"):
        attach(graph, fixture_handle())


def test_the_last_error_is_cut_cleared_and_kept_by_thread():
    def last(function, size):
        text = ffi.new("char[]", b"#" * 64)
        function(text, size)
        return ffi.string(text)

    c.hipdnnDestroy(ffi.NULL)
    other = threading.Thread(target=c.hipdnnBackendFinalize, args=[ffi.NULL])
    other.start()
    other.join()
    assert last(c.hipdnnGetLastErrorString, 0) == b"#" * 64
    assert last(c.hipdnnPeekLastErrorString_ext, 64) == b"hipdnnDestroy: handle is null"
    assert last(c.hipdnnGetLastErrorString, 7) == b"hipdnn"
    assert last(c.hipdnnGetLastErrorString, 64) == b""


def test_profiling_times_the_work_between_start_and_stop():
    control = Descriptor(c.HIPDNN_BACKEND_PROFILING_CONTROL_EXT)

    def mark(name):
        return put(control, f"PROFILING_{name}_EXT", "BOOLEAN", False)

    with refused("BAD_PARAM", "needs the handle"):
        mark("START")
    put(control, "PROFILING_HANDLE_EXT", "HANDLE", fixture_handle())
    with refused("BAD_PARAM", "needs the start"):
        mark("STOP")
    mark("START")
    with refused("BAD_PARAM", "only once"):
        mark("START")
    threading.Event().wait(0.01)
    mark("DEVICE_SYNC")
    mark("STOP").finalize()
    assert read(control, "PROFILING_ELAPSED_MS_EXT", "FLOAT")[0] >= 10
    with refused("BAD_PARAM", "already finalized"):
        check(c.hipdnnBackendFinalize(control.pointer))
