"""Rounding, and the bytes of strided, packed and ragged tensors."""

import numpy as np
import pytest

from hipdnn_backend import arrays
from hipdnn_backend.model import TYPES, DataType, TensorSpec
from hipdnn_plugin_sdk.testing.sketch import LAYOUTS, laid_out

NARROW = [
    data_type
    for data_type, info in TYPES.items()
    if info.kind == "float" and info.bits <= 16 and info.signed
]
INF, NAN = np.inf, np.nan


def magnitudes(data_type):
    """Every finite one, in the order of their bit patterns."""
    dtype = arrays.numpy_dtype(data_type)
    patterns = np.arange(2 ** (TYPES[data_type].bits - 1), dtype=f"u{dtype.itemsize}")
    values = arrays.widen(patterns.view(dtype))
    return values[np.isfinite(values)]


@pytest.mark.parametrize("data_type", NARROW, ids=lambda each: each.name)
@pytest.mark.parametrize("sign", [1, -1])
def test_floats_round_once_to_nearest_even(data_type, sign):
    values = sign * magnitudes(data_type)
    assert abs(values[-1]) == TYPES[data_type].largest
    lower, upper = values[:-1], values[1:]
    middles = (lower + upper) / 2
    even = np.where(np.arange(len(lower)) % 2, upper, lower)
    # These nudges are lost in float32, so a conversion through it would see ties.
    for given, expected in (
        (values, values),
        (middles, even),
        (middles * (1 - 2**-40), lower),
        (middles * (1 + 2**-40), upper),
    ):
        np.testing.assert_array_equal(arrays.widen(arrays.convert(given, data_type)), expected)


@pytest.mark.parametrize(
    ("data_type", "given", "expected"),
    [
        ("HALF", [65519.9, 65520, -1e300, INF, NAN], [65504, INF, -INF, INF, NAN]),
        ("BFLOAT16", [3.4e38, -INF, NAN], [INF, -INF, NAN]),
        ("FLOAT", [1e39, 1e-46], [INF, 0]),
        ("FP8_E4M3", [500, INF, -INF, NAN], [448, 448, -448, NAN]),
        ("FP8_E5M2", [1e6, -INF, NAN], [57344, -57344, NAN]),
        ("FP8_E4M3_FNUZ", [INF, NAN, -1e-9], [240, NAN, 0]),
        ("FP6_E3M2", [INF, NAN], [28, 0]),
        ("FP4_E2M1", [7, -INF, NAN], [6, -6, 0]),
        ("FP8_E8M0", [1, 1.01, -3, 0, INF, NAN], [1, 2, 4, 2.0**-127, 2.0**127, NAN]),
        ("INT8", [0.5, 1.5, -2.5, 200, -INF, NAN], [0, 2, -2, 127, -128, 0]),
        ("UINT8", [-1, 256], [0, 255]),
        ("INT4", [-9, 9], [-8, 7]),
        ("INT32", [2.0**31, -(2.0**32)], [2**31 - 1, -(2**31)]),
        ("INT64", [2.0**63, -INF, INF], [2**63 - 1, -(2**63), 2**63 - 1]),
        ("INT64", [2**62 + 1], [2**62 + 1]),
        ("BOOLEAN", [0, -0.1, NAN], [0, 1, 1]),
    ],
)
def test_limits(data_type, given, expected):
    converted = arrays.convert(given, DataType[data_type])
    assert arrays.data_type_of(converted.dtype) is DataType[data_type]
    np.testing.assert_array_equal(arrays.widen(converted), expected)


@pytest.mark.parametrize("data_type", TYPES, ids=lambda each: each.name)
def test_buffers_round_trip(data_type):
    dims = (2, 3, 5)
    values = arrays.convert(np.random.default_rng(0).standard_normal(dims) * 3, data_type)
    for layout in LAYOUTS:
        tensor = TensorSpec(1, "x", data_type, dims, **laid_out(dims, data_type, layout))
        buffer = arrays.to_buffer(values, tensor)
        assert buffer.size == tensor.byte_span
        assert arrays.from_buffer(buffer, tensor).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("data_type", "strides", "values", "expected"),
    [
        ("FP4_E2M1", (1,), [0.5, -6, 1], [0xF1, 0xF2]),
        ("INT4", (2,), [1, -2], [0xF1, 0xFE]),
        ("FP6_E2M3", (1,), [0.125, 0.25, 0.375, -7.5], [0x81, 0x30, 0xFC]),
        ("INT8", (-2,), [1, 2], [2, 0xFF, 1]),
    ],
)
def test_bytes_are_laid_lowest_bits_first_and_gaps_kept(data_type, strides, values, expected):
    tensor = TensorSpec(1, "x", DataType[data_type], (len(values),), strides)
    buffer = np.full(tensor.byte_span, 0xFF, np.uint8)
    arrays.write_buffer(buffer, tensor, values)
    assert buffer.tolist() == expected
    assert arrays.origin_byte(tensor) == (2 if strides[0] < 0 else 0)


def test_any_nonzero_byte_is_true():
    tensor = TensorSpec(1, "x", DataType.BOOLEAN, (3,), (1,))
    read = arrays.from_buffer(np.array([0, 2, 255], np.uint8), tensor)
    assert read.view(np.uint8).tolist() == [0, 1, 1]


def test_ragged_entries_lie_at_their_offsets():
    tensor = TensorSpec(1, "q", DataType.INT8, (2, 1, 3, 2), (6, 2, 2, 1))
    rows = arrays.RaggedRows(starts=[0, 4], lengths=[1, 2])
    buffer = arrays.to_buffer(np.arange(1, 13), tensor, rows)
    assert buffer.tolist() == [1, 2, 0, 0, 7, 8, 9, 10]
    read = arrays.from_buffer(buffer, tensor, rows)
    assert read.ravel().tolist() == [1, 2, 0, 0, 0, 0, 7, 8, 9, 10, 0, 0]


def test_a_foreign_dtype_is_named():
    with pytest.raises(TypeError, match="complex64"):
        arrays.data_type_of(np.dtype(np.complex64))
