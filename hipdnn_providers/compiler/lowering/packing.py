"""Writing a tensor whose elements are smaller than a byte."""

import math

from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk.sizes import declared
from hipdnn_providers.compiler.index import ZERO, Index
from hipdnn_providers.compiler.inline import as_bytes
from hipdnn_providers.compiler.ir import Value, bitcast, cast, const, make, where
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.tensors import iota, materialize, reshape, view

INT32 = DataType.INT32


def packed_output(value: Value, buffer: Buffer) -> tuple[Value, Value, Buffer]:
    """The elements a byte each, the bytes that they pack into, and the memory for those.

    Each byte gathers the two elements that can overlap it; bits that belong to none are kept.
    """
    bits, memory = TYPES[value.data_type].bits, as_bytes(buffer)
    strides = [declared(stride) for stride in buffer.strides]
    order = sorted(range(value.rank), key=lambda axis: -strides[axis])
    elements = materialize(value, order)
    # An extra axis of size 1 takes what is left of an offset, which is 0 only on an element.
    codes = reshape(cast(bitcast(elements, DataType.UINT8), INT32), (*value.shape, 1))

    def coordinates(offset: Index) -> list[Index]:
        found = [ZERO] * value.rank
        for axis in order:
            if strides[axis]:
                found[axis], offset = offset // strides[axis], offset % strides[axis]
        return [*found, offset]

    def code(slot: int) -> Value:
        return view(codes, memory.shape, lambda i: coordinates(i[0] * 8 // bits + slot), fill=-1)

    pair = owned = const(0, INT32)
    for slot in (0, 1):
        is_element = code(slot) >= 0
        pair |= where(is_element, code(slot), 0) << (slot * bits)
        owned |= where(is_element, const((1 << bits) - 1, INT32), 0) << (slot * bits)
    shift = cast(iota(memory.shape, lambda i: i[0] * 8 % bits), INT32)
    byte = pair >> shift
    if math.prod(map(declared, value.shape)) * bits != memory.extent * 8:
        before = cast(make("input", (), DataType.UINT8, memory.shape, memory), INT32)
        byte |= before & ((owned >> shift) ^ 0xFF)
    return elements, cast(byte & 0xFF, DataType.UINT8), memory
