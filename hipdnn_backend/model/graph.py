"""A whole graph, and the checks that it passes before any shipped engine sees it."""

import dataclasses
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hipdnn_backend.model.enums import DataType
from hipdnn_backend.model.errors import GraphError, require
from hipdnn_backend.model.operation import Operation
from hipdnn_backend.model.operations.attention import Attention
from hipdnn_backend.model.operations.custom import CustomOp
from hipdnn_backend.model.operations.extensions import from_wire_form
from hipdnn_backend.model.tensor import DEFAULT_ALIGNMENT, TensorSpec, overlaps_itself

MAX_NODES = 100_000
MAX_GRAPH_BYTES = 64 * 2**20


def topological_order[Key](
    inputs: Sequence[Iterable[Key]], outputs: Sequence[Iterable[Key]]
) -> list[int]:
    """Positions of nodes, producers first and otherwise as given. Nodes in a cycle are left out."""
    producers = {key: position for position, keys in enumerate(outputs) for key in keys}
    consumers: list[list[int]] = [[] for _ in inputs]
    waiting = [0] * len(inputs)
    for position, keys in enumerate(inputs):
        for key in keys:
            if key in producers:
                consumers[producers[key]].append(position)
                waiting[position] += 1
    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for consumer in consumers[order[-1]]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    return order


@dataclass(frozen=True, kw_only=True)
class GraphSpec:
    """The three data types are defaults for the nodes and tensors that set none."""

    nodes: tuple[Operation, ...]
    name: str = ""
    compute_data_type: DataType = DataType.NOT_SET
    intermediate_data_type: DataType = DataType.NOT_SET
    io_data_type: DataType = DataType.NOT_SET
    preferred_engine_id: int | None = None
    is_override_shape_enabled: bool = False
    id: bytes | None = dataclasses.field(default=None, compare=False)

    @cached_property
    def tensors(self) -> dict[int, TensorSpec]:
        """By uid, in order of first use. Ragged offsets follow the first tensor that has them."""
        found: dict[int, TensorSpec] = {}
        for node in self.nodes:
            for _, used in node.ports():
                for tensor in (used,) if used.ragged_offset is None else (used, used.ragged_offset):
                    first = found.setdefault(tensor.uid, tensor)
                    if first is not tensor and first != tensor:
                        raise GraphError(f"tensors {first.label} and {tensor.label} share a uid")
        return found

    @cached_property
    def producers(self) -> dict[int, Operation]:
        """The node that writes each uid."""
        found: dict[int, Operation] = {}
        for node in self.nodes:
            for tensor in node.output_tensors:
                if tensor.uid in found:
                    raise GraphError(
                        f"tensor {tensor.label} is written by both {found[tensor.uid].label} "
                        f"and {node.label}"
                    )
                found[tensor.uid] = node
        return found

    @property
    def inputs(self) -> list[TensorSpec]:
        """What the caller supplies: buffers and host scalars, but no stored constants."""
        supplied = (tensor for tensor in self.tensors.values() if tensor.needs_buffer)
        return [tensor for tensor in supplied if tensor.uid not in self.producers]

    @property
    def outputs(self) -> list[TensorSpec]:
        """The written tensors that are not virtual."""
        written = (self.tensors[uid] for uid in self.producers)
        return [tensor for tensor in written if not tensor.virtual]

    @property
    def min_required_engine_api_version(self) -> tuple[int, int, int]:
        minor = int(self.is_override_shape_enabled)
        for tensor in self.tensors.values():
            if tensor.ragged_offset_multiplier != 1:
                minor = 4
            elif tensor.ragged_offset is not None or tensor.alignment != DEFAULT_ALIGNMENT:
                minor = max(minor, 3)
            elif tensor.is_runtime_pass_by_value:
                minor = max(minor, 2)
        return (1, minor, 0)

    def typed(self, tensor: TensorSpec) -> TensorSpec:
        """`tensor` with this graph's default type if it has none."""
        if tensor.data_type is not DataType.NOT_SET:
            return tensor
        default = self.intermediate_data_type if tensor.virtual else self.io_data_type
        return dataclasses.replace(tensor, data_type=default)

    def compute_type_of(self, node: Operation) -> DataType:
        own = node.compute_data_type
        return self.compute_data_type if own is DataType.NOT_SET else own

    def validated(self) -> "GraphSpec":
        """This graph as engines see it: checked, fully typed, sorted, its extensions typed.

        Raises GraphError, naming the node or tensor, for any graph that cannot run.
        """
        require(self.nodes, "the graph has no nodes")
        require(len(self.nodes) <= MAX_NODES, f"the graph has more than {MAX_NODES} nodes")
        tensors = {uid: self.typed(tensor) for uid, tensor in self.tensors.items()}
        for tensor in tensors.values():
            tensor.check()
        nodes = []
        for node in self._sorted_nodes():
            node = node.map_tensors(lambda tensor: tensors[tensor.uid])
            if (compute_type := self.compute_type_of(node)) is not node.compute_data_type:
                node = dataclasses.replace(node, compute_data_type=compute_type)
            nodes.append(from_wire_form(node).completed())
        return dataclasses.replace(self, nodes=tuple(nodes)).check_roles()

    def check_roles(self) -> "GraphSpec":
        """What `validated` checks beyond each tensor and each node alone. Returns this graph."""
        for tensor in self.tensors.values():
            self._check_role(tensor)
        for node in self.nodes:
            _check_ragged(node)
        return self

    def _check_role(self, tensor: TensorSpec) -> None:
        if tensor.uid not in self.producers:
            if tensor.virtual:
                raise GraphError(f"tensor {tensor.label} is virtual, but no node writes it")
        elif tensor.is_pass_by_value:
            raise GraphError(f"tensor {tensor.label} is an output, so it cannot be pass-by-value")
        elif not tensor.virtual:
            # A ragged tensor's offsets place its entries, so its first stride means nothing.
            first = 0 if tensor.ragged_offset is None else 1
            if overlaps_itself(tensor.dims[first:], tensor.strides[first:]):
                raise GraphError(
                    f"output {tensor.label} overlaps itself: dims {list(tensor.dims)}, "
                    f"strides {list(tensor.strides)}"
                )

    def _sorted_nodes(self) -> list[Operation]:
        order = topological_order(
            [_needed_uids(node) for node in self.nodes],
            [[tensor.uid for tensor in node.output_tensors] for node in self.nodes],
        )
        if len(order) < len(self.nodes):
            stuck = min(set(range(len(self.nodes))) - set(order))
            raise GraphError(f"the graph has a cycle, on which {self.nodes[stuck].label} depends")
        return [self.nodes[position] for position in order]


def _needed_uids(node: Operation) -> list[int]:
    offsets = (tensor.ragged_offset for _, tensor in node.ports() if tensor.ragged_offset)
    return [tensor.uid for tensor in (*node.input_tensors, *offsets)]


def _check_ragged(node: Operation) -> None:
    if isinstance(node, Attention):
        node.check_ragged()
    elif not isinstance(node, CustomOp):
        for _, tensor in node.ports():
            if tensor.ragged_offset is not None:
                raise GraphError(
                    f"{node.label}: {tensor.label} is ragged; only attention takes that"
                )
