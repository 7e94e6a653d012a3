"""Tensors as NumPy arrays: their dtypes, their rounding, and their bytes in a buffer.

An array has the tensor's logical dims and one element an item, whatever the strides and however
tightly the type packs. A buffer is a flat uint8 array that starts at the tensor's lowest element.
"""

import ctypes
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hipdnn_backend.model import (
    TYPES,
    Attention,
    DataType,
    GraphError,
    GraphSpec,
    TensorSpec,
    TypeInfo,
    ceil_div,
)
from hipdnn_backend.model.operations.attention import length_port

type Array = NDArray[Any]
type Buffer = NDArray[np.uint8]

_EXPONENT_BITS = np.uint64(0x7FF << 52)
# Temporaries of this many elements stay in a core's cache.
BLOCK = 2**15


@functools.cache
def numpy_dtype(data_type: DataType) -> np.dtype[Any]:
    name = TYPES[data_type].numpy_name
    if name in np.sctypeDict:
        return np.dtype(name)
    # Only the types that NumPy lacks pay for this import, which takes 0.7 s in version 0.7.
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def data_type_of(dtype: np.dtype[Any]) -> DataType:
    for data_type, info in TYPES.items():
        if info.numpy_name == str(dtype):
            return data_type
    raise TypeError(f"hipDNN has no data type for {dtype}")


def widen(values: ArrayLike) -> Array:
    """Row-major int64 for integers and booleans, and float64 for the rest."""
    array = np.asarray(values)
    is_integer = array.dtype.kind in "biu" or array.dtype.type.__name__ == "int4"
    with np.errstate(invalid="ignore"):
        return array.astype(np.int64 if is_integer else np.float64, order="C", copy=False)


def round_to(values: ArrayLike, data_type: DataType) -> Array:
    """What a store to `data_type` keeps of each value, widened again.

    Rounding is to nearest even, and happens once. Types under 16 bits and integers saturate, and
    those without NaN store 0 for it. FP8_E8M0 rounds the magnitude up.
    """
    wide, info = widen(values), TYPES[data_type]
    if data_type is DataType.DOUBLE:
        return wide.astype(np.float64, copy=False)
    rounded = np.empty(wide.shape, np.float64 if info.kind == "float" else np.int64)
    source, target = wide.reshape(-1), rounded.reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, wide.size, BLOCK):
            target[start : start + BLOCK] = _round_block(source[start : start + BLOCK], data_type)
    return rounded


def convert(values: ArrayLike, data_type: DataType) -> Array:
    """An array of the type's dtype, rounded as `round_to` does."""
    array, dtype = np.asarray(values), numpy_dtype(data_type)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        if array.dtype == np.float32 and TYPES[data_type].bits == 16:
            return array.astype(dtype)
        return round_to(array, data_type).astype(dtype, copy=False)


def spacing(values: Array, data_type: DataType) -> Array:
    """One unit in the last place of a float type, at each of the float64 `values`."""
    info = TYPES[data_type]
    powers = (values.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    steps: Array = np.clip(powers, 2.0 ** (1 - info.exponent_bias), 2.0 ** _top_exponent(info))
    return steps * 2.0**-info.mantissa_bits


def _top_exponent(info: TypeInfo) -> int:
    return int(info.largest).bit_length() - 1


def _round_block(values: Array, data_type: DataType) -> Array:
    info = TYPES[data_type]
    if info.kind == "boolean":
        return np.asarray(values != 0)
    if info.kind == "integer":
        return _round_integers(values, info)
    if data_type is DataType.FLOAT:
        return values.astype(np.float32)
    values = values.astype(np.float64, copy=False)
    if data_type is DataType.FP8_E8M0:
        fraction, exponent = np.frexp(np.clip(np.abs(values), 2.0**-127, info.largest))
        return np.asarray(np.ldexp(np.ceil(2 * fraction), exponent - 1))
    # The casts of ml_dtypes pass through float32, and so would round twice.
    step = spacing(values, data_type)
    rounded: Array = np.rint(values / step) * step
    if info.bits == 16:
        return np.where(np.abs(rounded) > info.largest, rounded * np.inf, rounded)
    rounded = np.clip(rounded, -info.largest, info.largest)
    return rounded if info.bits == 8 else np.where(np.isnan(rounded), 0.0, rounded)


def _round_integers(values: Array, info: TypeInfo) -> Array:
    if values.dtype == np.int64:
        return np.asarray(np.clip(values, info.lowest, info.largest))
    whole = np.clip(np.rint(np.nan_to_num(values)), info.lowest, None)
    # The largest int64 is no float64, so the top is not clipped as one.
    return np.where(whole >= float(info.largest), info.largest, whole.astype(np.int64))


class RaggedRows(NamedTuple):
    """For each batch entry of a ragged tensor, its first element's offset and its length."""

    starts: list[int]
    lengths: list[int]


def ragged_rows(
    graph: GraphSpec, tensor: TensorSpec, read: Callable[[TensorSpec], Array]
) -> RaggedRows | None:
    """Where the entries of `tensor` lie, or None unless it is ragged. `read` gives any input."""
    if tensor.ragged_offset is None:
        return None
    offsets = widen(read(tensor.ragged_offset)).ravel() * tensor.ragged_offset_multiplier
    lengths = np.diff(offsets) // max(tensor.strides[2], 1)
    for node in graph.nodes:
        for field, used in node.ports() if isinstance(node, Attention) else ():
            if used.uid == tensor.uid and (given := getattr(node, length_port(field.name))):
                lengths = widen(read(given)).ravel()
    if offsets.min() < 0:
        raise GraphError(f"the ragged offsets {tensor.ragged_offset.label} must not be negative")
    return RaggedRows(offsets[:-1].tolist(), np.clip(lengths, 0, tensor.dims[2]).tolist())


def origin_byte(tensor: TensorSpec) -> int:
    """Where in its buffer a tensor's pointer points: 0 unless a stride is negative."""
    return -tensor.offset_range[0] * TYPES[tensor.data_type].bits // 8


def buffer_size(tensor: TensorSpec, rows: RaggedRows | None = None) -> int:
    ends = (start + piece.offset_range[1] + 1 for _, start, piece in _pieces(tensor, rows))
    return TYPES[tensor.data_type].byte_size(max(ends, default=0))


def host_memory(address: int, size: int) -> Buffer:
    """The bytes at a host address, not copied."""
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(address)), np.uint8)


def from_buffer(buffer: Buffer, tensor: TensorSpec, rows: RaggedRows | None = None) -> Array:
    """The tensor's elements, as a view where possible. Rows past a ragged length are zero bits."""
    items = _unpack(buffer, TYPES[tensor.data_type].bits)
    if rows is None:
        array = _view(items, -tensor.offset_range[0], tensor)
    else:
        array = np.zeros(tensor.dims, _bits_dtype(tensor))
        for index, start, piece in _pieces(tensor, rows):
            array[index] = _view(items, start, piece)
    if tensor.data_type is DataType.BOOLEAN:
        return np.asarray(array != 0)
    return array.view(numpy_dtype(tensor.data_type))


def write_buffer(
    buffer: Buffer, tensor: TensorSpec, values: ArrayLike, rows: RaggedRows | None = None
) -> None:
    """Store `values`, rounded to the tensor's type. Every other bit of the buffer is kept."""
    bits = TYPES[tensor.data_type].bits
    array = convert(values, tensor.data_type).reshape(tensor.dims).view(_bits_dtype(tensor))
    items = _unpack(buffer, bits)
    for index, start, piece in _pieces(tensor, rows):
        _view(items, start, piece)[...] = array[index]
    if bits < 8:
        _pack(items, bits, buffer)


def to_buffer(values: ArrayLike, tensor: TensorSpec, rows: RaggedRows | None = None) -> Buffer:
    """A new buffer that holds `values`, with zeros in the gaps."""
    buffer = np.zeros(buffer_size(tensor, rows), np.uint8)
    write_buffer(buffer, tensor, values, rows)
    return buffer


def _pieces(tensor: TensorSpec, rows: RaggedRows | None) -> Iterator[tuple[Any, int, TensorSpec]]:
    """Each strided part: its index in the array, its first element's place, and its shape."""
    origin = -tensor.offset_range[0]
    if rows is None:
        yield ..., origin, tensor
        return
    for entry, (start, length) in enumerate(zip(*rows, strict=True)):
        if length:
            piece = dataclasses.replace(tensor, dims=(1, tensor.dims[1], length, *tensor.dims[3:]))
            yield np.s_[entry : entry + 1, :, :length], origin + start, piece


def _bits_dtype(tensor: TensorSpec) -> np.dtype[Any]:
    return np.dtype(f"u{TYPES[tensor.data_type].byte_size(1)}")


def _view(items: Buffer, start: int, tensor: TensorSpec) -> Array:
    dtype = _bits_dtype(tensor)
    pairs = zip(tensor.dims, tensor.strides, strict=True)
    strides = [stride * dtype.itemsize if size > 1 else 0 for size, stride in pairs]
    return np.ndarray(tensor.dims, dtype, items.data, start * dtype.itemsize, strides)


def _unpack(buffer: Buffer, bits: int) -> Buffer:
    """A byte for each packed element; wider types stay as they are."""
    if bits >= 8:
        return buffer
    stream = np.unpackbits(buffer, count=ceil_div(8 * buffer.size, bits) * bits, bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").ravel()


def _pack(items: Buffer, bits: int, buffer: Buffer) -> None:
    stream = np.unpackbits(items[:, None], axis=1, count=bits, bitorder="little")
    buffer[...] = np.packbits(stream.ravel(), bitorder="little")[: buffer.size]
