"""An ATen graph at fixed shapes, as a Python function that calls its regions."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from hipdnn_frontend.pytorch import freezing, nodes, releasing, rewrites
from hipdnn_frontend.pytorch.options import Options
from hipdnn_frontend.pytorch.partition import Part, Partition
from hipdnn_frontend.pytorch.region import Region
from hipdnn_frontend.pytorch.report import LeftoverError, Report


class Program:
    """`graph` is rewritten. `module` holds the attributes that it names."""

    def __init__(
        self,
        module: fx.GraphModule,
        graph: fx.Graph,
        arguments: Sequence[Any],
        options: Options,
        *,
        is_dynamic: bool,
        is_backward: bool,
        has_aliases: bool,
        frozen: Sequence[int],
    ) -> None:
        if is_dynamic:
            rewrites.specialise(module, graph, arguments)
        rewrites.remove_unused(graph)
        rewrites.draw_masks_apart(graph)
        rewrites.drop_attention_state(graph)
        placeholders = graph.find_nodes(op="placeholder")
        stored = {
            node: operator.attrgetter(node.target)(module)
            for node in graph.find_nodes(op="get_attr")
        }
        if frozen:
            weights = {
                node: value for node, value in stored.items() if isinstance(value, torch.Tensor)
            }
            weights |= {placeholders[position]: arguments[position] for position in frozen}
            stored |= freezing.freeze(graph, weights)
        rewrites.remove_unused(graph)
        borders = releasing.borders(graph) if is_backward else ()
        partition = Partition(graph, borders, joins_updates=not has_aliases)
        self._leftovers = partition.leftovers
        if options.strict and self._leftovers:
            raise LeftoverError.listing(self._leftovers)
        writer = _Writer(placeholders, stored)
        self._regions = []
        for step in partition.steps:
            if isinstance(step, Part):
                self._regions.append(Region(step, stored, options))
                writer.call_region(step, self._regions[-1])
            elif step.op in ("call_function", "output"):
                writer.resolve(step)
        self.run = writer.function()
        """Empties the list of the graph's arguments, so that each is freed after its last use."""
        self.watchers: list[object] = []
        """Weak references to the frozen weights, whose callbacks last as long as the program."""

    def report(self, kind: str) -> Report:
        plans = [plan for region in self._regions for plan in region.compiled]
        return Report(kind, plans, self._leftovers)


class _Writer:
    """Writes the FX graph of what PyTorch runs. It touches only the arguments that are needed."""

    def __init__(self, placeholders: Sequence[fx.Node], stored: Mapping[fx.Node, Any]) -> None:
        self._graph = fx.Graph()
        self._arguments = self._graph.placeholder("arguments")
        self._emptying = self._graph.call_method("clear", (self._arguments,))
        self._positions = {node: position for position, node in enumerate(placeholders)}
        self._stored = stored
        self._attributes: dict[str, Any] = {}
        self._copies: dict[fx.Node, fx.Node] = {}

    def resolve(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            if node in self._stored:
                copy = self._attribute(self._stored[node])
            elif node in self._positions:
                with self._graph.inserting_before(self._emptying):
                    copy = self._item(self._arguments, self._positions[node])
            else:
                copy = self._graph.node_copy(node, self.resolve)
            self._copies[node] = copy
        return self._copies[node]

    def call_region(self, part: Part, region: Region) -> None:
        arguments = (self._attribute(region), *map(self.resolve, region.arguments))
        results = self._graph.call_method("__call__", arguments)
        for position, node in enumerate(part.outputs):
            self._copies[node] = self._item(results, position)
        for node in part.updates:
            self._copies[node] = self.resolve(nodes.parent(node))

    def function(self) -> Callable[[list[Any]], Any]:
        for node in self._graph.nodes:
            # Fake results would be kept alive, and the types that they imply are not needed.
            node.meta.clear()
            node.type = None
        return fx.GraphModule(self._attributes, self._graph).forward

    def _item(self, sequence: fx.Node, position: int) -> fx.Node:
        return self._graph.call_function(operator.getitem, (sequence, position))

    def _attribute(self, value: object) -> fx.Node:
        name = f"held_{len(self._attributes)}"
        self._attributes[name] = value
        return self._graph.get_attr(name)
