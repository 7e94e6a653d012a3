"""Dividing an ATen graph into the fewest regions, and the nodes that PyTorch runs between them.

Each node gets the earliest stage that its inputs allow. In a stage PyTorch's nodes run first, and
then one region for each device. A view belongs to no stage: it is repeated wherever it is read, so
that the tensors which cross a region's border own their memory and aliasing is as in eager mode.
"""

import collections
import operator
from collections.abc import Container
from dataclasses import dataclass, field

import torch
from torch import fx

from hipdnn_frontend.pytorch import nodes, support
from hipdnn_frontend.pytorch.nodes import aten, fake
from hipdnn_frontend.pytorch.report import Leftover


@dataclass
class Part:
    """The nodes of one region, in the graph's order."""

    device: torch.device
    body: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)
    updates: list[fx.Node] = field(default_factory=list)
    """The `copy_` nodes by which the graph mutates its inputs."""


class Partition:
    """Each of `borders` starts a new stage. Only if it `joins_updates` do regions write inputs."""

    def __init__(
        self, graph: fx.Graph, borders: Container[fx.Node], *, joins_updates: bool
    ) -> None:
        self._borders = borders
        self._joins_updates = joins_updates
        self.leftovers: list[Leftover] = []
        self._order = {node: position for position, node in enumerate(graph.nodes)}
        self._views: set[fx.Node] = set()
        self._devices: dict[fx.Node, torch.device] = {}
        """For each node that a region computes."""
        self._stages: dict[fx.Node, int] = {}
        self._classify()
        self._schedule()
        self.steps = self._group()
        """What to run, in order. Views are left for the caller to add where they are needed."""

    def _classify(self) -> None:
        judge = support.Judge()
        for node in self._order:
            if node.op != "call_function" or node.target is aten.copy_.default:
                continue
            if node.target is operator.getitem:
                is_lowered = (
                    nodes.parent(node) in self._views or nodes.parent(node) in self._devices
                )
            elif support.does_no_work(node):
                is_lowered = False
            else:
                objection = judge.objection(node)
                is_lowered = objection is None
                if objection is not None:
                    self.leftovers.append(Leftover.of(node, objection))
            if is_lowered and nodes.is_view(node):
                self._views.add(node)
            elif is_lowered:
                self._devices[node] = support.device_of(node)

    def _root(self, node: fx.Node) -> fx.Node:
        while node in self._views:
            node = nodes.parent(node)
        return node

    def _sources(self, node: fx.Node) -> list[fx.Node]:
        direct = support.operands(node) if node in self._devices else node.all_input_nodes
        return [self._root(source) for source in direct]

    def _readers(self, node: fx.Node) -> list[fx.Node]:
        found, pending = [], list(node.users)
        while pending:
            user = pending.pop()
            if user in self._views:
                pending += user.users
            else:
                found.append(user)
        return found

    def _schedule(self) -> None:
        floor = last = last_effect = 0
        barriers = []
        for node in self._order:
            if node in self._views:
                continue
            if node in self._borders:
                floor = last + 1
            device, stage = self._devices.get(node), floor if node.op == "call_function" else 0
            for source in self._sources(node):
                is_later = source in self._devices and self._devices[source] != device
                stage = max(stage, self._stages[source] + is_later)
            if self._joins_updates and self._joins_region(node):
                source = self._sources(node)[1]
                self._devices[node], stage = self._devices[source], self._stages[source]
            elif nodes.is_mutating(node) or node.op == "output":
                stage = floor = last + 1
                barriers.append(stage)
            elif device is None and node.op == "call_function" and node.is_impure():
                stage = last_effect = max(stage, last_effect)
            self._stages[node] = stage
            last = max(last, stage)
        self._sink(barriers[0])

    def _joins_region(self, node: fx.Node) -> bool:
        """Whether it writes a region's result to an input that nothing reads afterwards."""
        if node.target is not aten.copy_.default or nodes.parent(node).op != "placeholder":
            return False
        target, source = nodes.parent(node), self._root(node.args[1])  # type: ignore[arg-type]
        old, new = fake(target), fake(node.args[1])  # type: ignore[arg-type]
        device = self._devices.get(source)
        if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, device):
            return False
        return all(
            reader is node
            or reader.op == "output"
            or (
                self._stages.get(reader, len(self._order)) <= self._stages[source]
                and self._devices.get(reader, device) == device
                and not nodes.is_view(reader)
            )
            for reader in self._readers(target)
        )

    def _sink(self, first_barrier: int) -> None:
        """Moves casts of weights, fills and the like to the first region that reads them."""
        floating: set[fx.Node] = set()
        for node in self._devices:
            sources = self._sources(node)
            is_cheap = not sources or node.target is aten._to_copy.default
            is_cheap |= torch.Tag.pointwise in getattr(node.target, "tags", ())
            if is_cheap and all(each.op != "call_function" or each in floating for each in sources):
                floating.add(node)
        updated = {nodes.parent(node) for node in self._devices if nodes.is_mutating(node)}
        for node in sorted(floating, key=self._order.__getitem__, reverse=True):
            readers = self._readers(node)
            is_inside = all(self._devices.get(each) == self._devices[node] for each in readers)
            if readers and is_inside and updated.isdisjoint(self._sources(node)):
                stage = min(self._stages[reader] for reader in readers)
                if stage < first_barrier:
                    self._stages[node] = stage

    def _group(self) -> list[fx.Node | Part]:
        in_torch = collections.defaultdict(list)
        parts: dict[int, dict[torch.device, Part]] = collections.defaultdict(dict)
        owners: dict[fx.Node, Part] = {}
        for node, stage in self._stages.items():
            if device := self._devices.get(node):
                owners[node] = parts[stage].setdefault(device, Part(device))
                (owners[node].updates if nodes.is_mutating(node) else owners[node].body).append(
                    node
                )
            else:
                in_torch[stage].append(node)
        exported = {
            source
            for node in self._stages
            for source in self._sources(node)
            if source in owners and owners[source] is not owners.get(node)
        }
        steps: list[fx.Node | Part] = []
        for stage in sorted({*in_torch, *parts}):
            steps += in_torch[stage]
            for part in parts[stage].values():
                part.outputs = [node for node in part.body if node in exported]
                self._close(part)
                if part.outputs or part.updates:
                    steps.append(part)
        return steps

    def _close(self, part: Part) -> None:
        """Adds the views that the part reads, and finds its inputs."""
        members, inputs = set(part.body), set()
        pending = [*part.body, *part.updates]
        while pending:
            for source in support.operands(pending.pop()):
                if source not in members:
                    if source in self._views and support.device_of(source) == part.device:
                        members.add(source)
                        pending.append(source)
                    else:
                        inputs.add(source)
        part.body = sorted(members, key=self._order.__getitem__)
        part.inputs = sorted(inputs, key=self._order.__getitem__)
