"""A graph's identity for caches: what it computes, without its names or its numbering of uids."""

import dataclasses
from enum import Enum

from hipdnn_backend.cache import make_key
from hipdnn_backend.model import GraphSpec, Operation, TensorSpec

_LABELS = ("name", "uid")


def graph_key(graph: GraphSpec) -> str:
    """Validated graphs with one key differ only in names and uids, and list their `tensors` in
    matching order."""
    places = {uid: place for place, uid in enumerate(graph.tensors)}
    field_names: dict[type, list[str]] = {}

    def plain(value: object) -> object:
        if isinstance(value, TensorSpec):
            return [places[value.uid]]
        if isinstance(value, tuple) and value and not isinstance(value[0], int):
            return tuple(map(plain, value))
        return value.name if isinstance(value, Enum) else value

    def contents(record: TensorSpec | Operation) -> list[object]:
        kind = type(record)
        if kind not in field_names:
            fields = dataclasses.fields(record)
            field_names[kind] = [field.name for field in fields if field.name not in _LABELS]
        return [kind.__name__, *(plain(getattr(record, name)) for name in field_names[kind])]

    return make_key(
        graph.is_override_shape_enabled,
        [contents(tensor) for tensor in graph.tensors.values()],
        [contents(node) for node in graph.nodes],
    )
