"""`DataType` to and from the element types of DLPack, NumPy and PyTorch."""

import numpy as np

from hipdnn_backend.model import TYPES, DataType

_DLPACK_CODES = {
    **dict.fromkeys((DataType.INT4, DataType.INT8, DataType.INT32, DataType.INT64), 0),
    DataType.UINT8: 1,
    **dict.fromkeys((DataType.HALF, DataType.FLOAT, DataType.DOUBLE), 2),
    DataType.BFLOAT16: 4,
    DataType.BOOLEAN: 6,
    DataType.FP8_E4M3: 10,
    DataType.FP8_E4M3_FNUZ: 11,
    DataType.FP8_E5M2: 12,
    DataType.FP8_E5M2_FNUZ: 13,
    DataType.FP8_E8M0: 14,
    DataType.FP6_E2M3: 15,
    DataType.FP6_E3M2: 16,
    DataType.FP4_E2M1: 17,
}

ELEMENTS = {kind: 1 << 16 | code << 8 | TYPES[kind].bits for kind, code in _DLPACK_CODES.items()}
"""DLPack's lanes, code and bits as one number, which is how the C extension compares types."""

BY_ELEMENT = {element: data_type for data_type, element in ELEMENTS.items()}
BY_NAME = {info.numpy_name: data_type for data_type, info in TYPES.items()}

_SIZED = ("float16", "float32", "float64", "int32", "int8", "uint8")


def as_data_type(kind: object) -> DataType:
    """A `DataType`, or the one that matches a NumPy or PyTorch dtype."""
    if isinstance(kind, DataType):
        return kind
    if isinstance(kind, np.dtype) or (isinstance(kind, type) and issubclass(kind, np.generic)):
        name = str(np.dtype(kind))
    elif type(kind).__module__ == "torch":
        name = str(kind).removeprefix("torch.").removesuffix("_x2")
    else:
        raise TypeError(f"expected a DataType or a dtype, got {type(kind).__name__}")
    if name not in BY_NAME:
        raise ValueError(f"no DataType matches the dtype {kind}")
    return BY_NAME[name]


def get_dtype_size(dtype: object) -> int:
    """The bytes in an element of a NumPy dtype, or of one given by name."""
    for known in map(np.dtype, _SIZED):
        if str(dtype) in (known.name, f"<{known.kind}{known.itemsize}"):
            return int(known.itemsize)
    raise RuntimeError(f"unsupported dtype {dtype}; the supported ones are {', '.join(_SIZED)}")
