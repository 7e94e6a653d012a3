"""Tensors in host memory as NumPy arrays. Apart from the package, which imports no NumPy."""

from dataclasses import replace

from hipdnn_backend import arrays
from hipdnn_backend.model import TYPES, DataType, TensorSpec


def host_array(tensor: TensorSpec, address: int) -> arrays.Array:
    """A writable view of `tensor`, whose first element is at a host address."""
    if TYPES[tensor.data_type].bits < 8 or tensor.ragged_offset is not None:
        raise ValueError(f"tensor {tensor.label} is packed or ragged, and has no NumPy view")
    memory = arrays.host_memory(address - arrays.origin_byte(tensor), tensor.byte_span)
    if TYPES[tensor.data_type].kind == "boolean":
        # As booleans they would be a copy.
        return arrays.from_buffer(memory, replace(tensor, data_type=DataType.UINT8)).view(bool)
    return arrays.from_buffer(memory, tensor)
