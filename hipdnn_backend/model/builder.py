"""Writing a graph directly in the model, for providers' tests and tools."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from hipdnn_backend.model.enums import DataType, PointwiseMode
from hipdnn_backend.model.graph import GraphSpec
from hipdnn_backend.model.operation import Operation
from hipdnn_backend.model.operations.pointwise import Pointwise
from hipdnn_backend.model.tensor import TensorSpec, dense_strides


class GraphBuilder:
    """Gives out uids and infers each node's outputs as the node is added.

    builder = GraphBuilder(DataType.HALF)
    x = builder.input("x", (8, 16))
    builder.output(builder.pointwise(PointwiseMode.RELU_FWD, x), "y")
    graph = builder.build()
    """

    def __init__(
        self,
        io: DataType = DataType.FLOAT,
        intermediate: DataType = DataType.FLOAT,
        compute: DataType = DataType.FLOAT,
    ) -> None:
        self.io = io
        self.intermediate = intermediate
        self.compute = compute
        self._nodes: list[Operation] = []
        self._outputs: dict[int, TensorSpec] = {}
        self._uids = itertools.count(1)

    def input(
        self,
        name: str,
        dims: Sequence[int],
        data_type: DataType | None = None,
        *,
        order: Sequence[int] | None = None,
        **fields: Any,
    ) -> TensorSpec:
        """A tensor, dense in the axis `order` (outermost first) unless `strides` are given."""
        fields.setdefault("strides", dense_strides(dims, order))
        return TensorSpec(next(self._uids), name, data_type or self.io, tuple(dims), **fields)

    def constant(self, value: float, data_type: DataType = DataType.FLOAT) -> TensorSpec:
        return self.input("", (1,), data_type, value=value)

    def host_scalar(self, name: str, data_type: DataType = DataType.FLOAT) -> TensorSpec:
        return self.input(name, (1,), data_type, is_runtime_pass_by_value=True)

    def virtual(
        self, data_type: DataType | None = None, dims: Sequence[int] = (), **fields: Any
    ) -> TensorSpec:
        """A tensor for `add` to write; its dims and strides are inferred unless given."""
        data_type = data_type or self.intermediate
        return TensorSpec(next(self._uids), "", data_type, tuple(dims), virtual=True, **fields)

    def add[OperationT: Operation](self, kind: type[OperationT], **fields: Any) -> OperationT:
        """Add a node and return it completed. Required outputs not given are made virtual."""
        for port in kind.PORTS:
            if port.role == "output" and port.presence == "required" and port.name not in fields:
                fields[port.name] = self.virtual()
        fields.setdefault("compute_data_type", self.compute)
        fields.setdefault("name", f"{kind.__name__}_{len(self._nodes)}")
        node = kind(**fields).completed(always_infer_strides=True)
        self._nodes.append(node)
        return node

    def pointwise(self, mode: PointwiseMode, *inputs: TensorSpec, **fields: Any) -> TensorSpec:
        ports = {f"in_{position}": tensor for position, tensor in enumerate(inputs)}
        return self.add(Pointwise, mode=mode, **ports, **fields).out_0

    def output(
        self, tensor: TensorSpec, name: str, data_type: DataType | None = None, **fields: Any
    ) -> TensorSpec:
        """Make a written tensor an output, of the io type unless one is given."""
        self._outputs[tensor.uid] = dataclasses.replace(
            tensor, name=name, data_type=data_type or self.io, virtual=False, **fields
        )
        return self._outputs[tensor.uid]

    def build(self, **fields: Any) -> GraphSpec:
        nodes = (
            node.map_tensors(lambda tensor: self._outputs.get(tensor.uid, tensor))
            for node in self._nodes
        )
        return GraphSpec(
            nodes=tuple(nodes),
            io_data_type=self.io,
            intermediate_data_type=self.intermediate,
            compute_data_type=self.compute,
            **fields,
        ).validated()
