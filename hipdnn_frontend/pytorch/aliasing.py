"""Noticing that an argument which a graph mutates shares memory with another.

Dynamo reuses a graph that it traced with separate tensors for views of a single one.
"""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from hipdnn_frontend.pytorch import nodes


class AliasCheck:
    def __init__(self, graph: fx.Graph) -> None:
        placeholders = graph.find_nodes(op="placeholder")
        written = {nodes.parent(node) for node in nodes.calls(graph, nodes.aten.copy_.default)}
        self._dense = [
            position
            for position, node in enumerate(placeholders)
            if getattr(nodes.fake(node), "layout", None) is torch.strided
        ]
        self.written = [position for position in self._dense if placeholders[position] in written]

    def finds_any(self, arguments: Sequence[Any]) -> bool:
        tensors = map(arguments.__getitem__, self._dense)
        storages = list(map(torch.Tensor.untyped_storage, tensors))
        if len(set(storages)) == len(storages):
            return False
        uses = collections.Counter(storages)
        return any(uses[arguments[position].untyped_storage()] > 1 for position in self.written)
