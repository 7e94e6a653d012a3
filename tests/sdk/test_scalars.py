"""Scalar operands: constants, run-time values with a default, and values behind a host pointer."""

import ml_dtypes
import numpy as np
import pytest

from hipdnn_backend.model import DataType, TensorSpec
from hipdnn_plugin_sdk import (
    Constant,
    HipdnnPluginException,
    HostScalar,
    PluginStatus,
    ScalarOperand,
    make_scalar_operand,
    to_double,
)

PAST_DOUBLE = 2**53 + 1

VALUES = [
    (DataType.FLOAT, np.float32, 5.0),
    (DataType.DOUBLE, np.float64, 2.5),
    (DataType.HALF, np.float16, 0.5),
    (DataType.BFLOAT16, ml_dtypes.bfloat16, 0.25),
    (DataType.INT32, np.int32, -42),
    (DataType.INT64, np.int64, 1234567890123),
    (DataType.INT64, np.int64, PAST_DOUBLE),
    (DataType.BOOLEAN, np.bool_, True),
]


def operand(data_type, value=None, at_run_time=False):
    tensor = TensorSpec(7, "scalar", data_type, (1,), (1,), False, value, at_run_time)
    return make_scalar_operand({7: tensor}, 7, "epsilon")


def refusal(call, *arguments):
    with pytest.raises(HipdnnPluginException) as caught:
        call(*arguments)
    return caught.value.plugin_status, str(caught.value)


@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize(("data_type", "dtype", "value"), VALUES)
def test_a_stored_value_wins_over_a_pointer(data_type, dtype, value, at_run_time):
    stored = operand(data_type, value, at_run_time)
    other = np.zeros(1, dtype)
    assert (stored.uid, stored.is_runtime_user_supplied) == (7, False)
    assert stored.resolve({7: other.ctypes.data}) == stored.resolve({}) == value
    assert stored.argument() == Constant(np.array(value, dtype).tobytes())


@pytest.mark.parametrize(("data_type", "dtype", "value"), VALUES)
def test_a_supplied_value_is_read_at_each_execute(data_type, dtype, value):
    supplied = operand(data_type, at_run_time=True)
    assert (supplied.data_type, supplied.is_runtime_user_supplied) == (data_type, True)
    assert supplied.argument() == HostScalar(7, np.dtype(dtype).itemsize)
    host = np.zeros(1, dtype)
    assert supplied.resolve({7: host.ctypes.data}) == 0
    host[0] = value
    read = supplied.resolve({7: host.ctypes.data})
    assert (type(read), read) == (type(value), value)


@pytest.mark.parametrize("data_type", [DataType.NOT_SET, DataType.FP8_E4M3])
def test_an_unusable_type_is_refused_at_build_and_at_execute(data_type):
    status, message = refusal(operand, data_type)
    assert status is PluginStatus.BAD_PARAM
    assert "epsilon" in message and data_type.name in message
    host = np.zeros(8, np.uint8)
    resolve = ScalarOperand(7, data_type, None).resolve
    assert refusal(resolve, {7: host.ctypes.data})[0] is PluginStatus.BAD_PARAM


def test_an_unknown_uid_and_a_device_tensor_are_refused():
    assert refusal(make_scalar_operand, {}, 999, "epsilon")[0] is PluginStatus.BAD_PARAM
    status, message = refusal(operand, DataType.FLOAT)
    assert status is PluginStatus.BAD_PARAM and "device memory" in message


@pytest.mark.parametrize("pointers", [{}, {7: 0}])
def test_a_missing_or_null_pointer_is_an_invalid_value(pointers):
    resolve = operand(DataType.FLOAT, at_run_time=True).resolve
    assert refusal(resolve, pointers)[0] is PluginStatus.INVALID_VALUE


def test_to_double_widens_only_what_it_can_hold():
    values = [1.5, 42, True, 1234567890123, 2**31 - 1]
    assert [to_double(value) for value in values] == [1.5, 42.0, 1.0, 1234567890123.0, 2147483647.0]
    for inexact in (PAST_DOUBLE, 2**63 - 1):
        assert refusal(to_double, inexact)[0] is PluginStatus.INTERNAL_ERROR
