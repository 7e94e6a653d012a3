"""Ragged tensors, whose batch entries start at offsets and end at lengths that come from data."""

from dataclasses import replace

from hipdnn_backend.model import TYPES, DataType, TensorSpec
from hipdnn_plugin_sdk import Unsupported
from hipdnn_plugin_sdk.sizes import Size, apply
from hipdnn_providers.compiler import ir
from hipdnn_providers.compiler.index import Index, Lookup
from hipdnn_providers.compiler.ir import Value, cast, make, size_value, where
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.numbers import is_code, widen
from hipdnn_providers.compiler.tensors import iota, reshape, view, with_rank

INT64 = DataType.INT64
# Nothing says where a ragged buffer ends; this only stands for "far".
_OFFSET_LIMIT = 2**48


def position(size: Size, axis: int) -> Value:
    """0 to `size` along one axis of four."""
    return iota([size if other == axis else 1 for other in range(4)], lambda i: i[axis])


def bounded(length: Value, most: Size) -> Value:
    limit = size_value(most)
    return cast(ir.clamp(length, 0, limit), limit.data_type)


def is_ragged_input(tensor: TensorSpec, lowering: Lowering) -> bool:
    return tensor.ragged_offset is not None and tensor.uid not in lowering.graph.producers


def _offset(tensor: TensorSpec, lowering: Lowering, ahead: int = 0) -> Value:
    assert tensor.ragged_offset is not None
    offsets = with_rank(lowering.stored(tensor.ragged_offset), 1)
    batch = lowering.dims(tensor)[0]
    lowering.require_equal(offsets.shape[0], batch + 1)
    taken = view(offsets, (batch, 1, 1, 1), lambda i: [i[0] + ahead])
    return ir.apply("max", cast(taken, INT64), 0)


def gap_length(tensor: TensorSpec, lowering: Lowering) -> Value:
    """The rows that fit between each offset and the next, as [batch, 1, 1, 1]."""
    stride = apply("max", lowering.strides(tensor)[2], 1)
    gap = _offset(tensor, lowering, 1) - _offset(tensor, lowering)
    divisor = ir.const(stride, INT64) if isinstance(stride, int) else size_value(stride)
    return bounded(gap * tensor.ragged_offset_multiplier / divisor, lowering.dims(tensor)[2])


def _memory(buffer: Buffer, step: int) -> Buffer:
    return replace(buffer, strides=(step, *buffer.strides[1:]), is_ragged=True)


def read_ragged(tensor: TensorSpec, lowering: Lowering, length: Value | None = None) -> Value:
    """The tensor with four dims. Rows from `length` on are 0; with none they must not be read."""
    buffer = _memory(lowering.buffer(tensor), tensor.ragged_offset_multiplier)
    shape = (*buffer.shape, 1)[:4]
    buffer = replace(buffer, shape=(_OFFSET_LIMIT, *buffer.shape[1:]))
    memory = make("input", (), tensor.data_type, buffer.shape, buffer)
    entry = Index.of(Lookup(_offset(tensor, lowering)))
    whole = view(memory, shape, lambda i: [entry, *i[1:]][: tensor.rank])
    if length is None:
        return whole
    row = position(shape[2], 2)
    found = Index.of(Lookup(where(row < length, row, -1)))
    whole = widen(whole) if is_code(tensor.data_type) else whole
    return view(whole, shape, lambda i: [*i[:2], found, i[3]], fill=0)


def write_rows(
    tensor: TensorSpec | None, value: Value, length: Value | None, lowering: Lowering
) -> None:
    """As `Lowering.write`. Of a ragged tensor, only the rows below `length` reach memory."""
    if tensor is None or tensor.ragged_offset is None:
        lowering.write(tensor, value)
        return
    if TYPES[tensor.data_type].bits < 8:
        raise Unsupported(f"{lowering.node.label}: {tensor.label} is both ragged and packed")
    length = gap_length(tensor, lowering) if length is None else length
    start = _offset(tensor, lowering) * tensor.ragged_offset_multiplier
    inside = position(value.shape[2], 2) < length

    def place(stored: Value, buffer: Buffer) -> tuple[Value, Buffer]:
        args = (stored, *(reshape(part, part.shape[: stored.rank]) for part in (start, inside)))
        placed = make("placed", args, stored.data_type, stored.shape)
        return placed, _memory(buffer, 0)

    lowering.write(tensor, value, place)
