"""A graph's identity for caches: what it computes, without its names or its numbering of uids."""

import ctypes
import dataclasses
import functools
from collections.abc import Mapping
from enum import Enum

from hipdnn_backend.cache import make_key
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Operation, TensorSpec, is_float

_LABELS = ("name", "uid")


def graph_key(graph: GraphSpec) -> str:
    """Validated graphs with one key differ only in names and uids, and list their `tensors` in
    matching order.

    Numbers count as the format stores them, so a graph has the key of what an engine is shown.
    """
    places = {uid: place for place, uid in enumerate(graph.tensors)}
    return make_key(
        graph.is_override_shape_enabled,
        [_contents(_with_stored_value(tensor), places) for tensor in graph.tensors.values()],
        [_contents(node, places) for node in graph.nodes],
    )


def _with_stored_value(tensor: TensorSpec) -> TensorSpec:
    value, data_type = tensor.value, tensor.data_type
    if value is None or data_type not in TYPES:
        return tensor
    if data_type is DataType.FLOAT:
        value = ctypes.c_float(value).value
    elif data_type is DataType.DOUBLE:
        value = float(value)
    elif data_type is DataType.BOOLEAN:
        value = bool(value)
    elif is_float(data_type) or type(value) is not int:
        # Imported here, so that a cached build with only the usual constants does not load NumPy.
        from hipdnn_backend.arrays import round_to

        value = round_to(value, data_type).item()
    return dataclasses.replace(tensor, value=value)


@functools.cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in _LABELS]


def _contents(record: TensorSpec | Operation, places: Mapping[int, int]) -> list[object]:
    kind: type = type(record)
    values = {name: getattr(record, name) for name in _field_names(kind)}
    if isinstance(record, Operation):
        for field in record.FIELDS:
            if field.element is float and values[field.name] is not None:
                values[field.name] = ctypes.c_float(values[field.name]).value
    return [kind.__name__, *(_plain(value, places) for value in values.values())]


def _plain(value: object, places: Mapping[int, int]) -> object:
    if isinstance(value, TensorSpec):
        return [places[value.uid]]
    if isinstance(value, tuple) and value and not isinstance(value[0], int):
        return tuple(_plain(item, places) for item in value)
    return value.name if isinstance(value, Enum) else value
