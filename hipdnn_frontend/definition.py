"""A graph's content: its settings, nodes and tensors, and their validation."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar, Self, overload

from hipdnn_backend import model
from hipdnn_backend.model import DataType, GraphSpec, TensorSpec
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.graph import MAX_NODES
from hipdnn_backend.names import hash_name
from hipdnn_frontend import inference
from hipdnn_frontend.arguments import flag, instance, integer, text
from hipdnn_frontend.attributes.base import Attributes, accessor_names
from hipdnn_frontend.attributes.classes import class_for
from hipdnn_frontend.data_types import as_data_type
from hipdnn_frontend.enums import ScalarType, TensorReordering
from hipdnn_frontend.errors import action, query
from hipdnn_frontend.inference import Defaults, Inference, Node
from hipdnn_frontend.tensors import Scalar, Tensor, from_spec, tensor_from_fields, tensor_like


def engine_id_of(engine: int | str) -> int:
    return hash_name(engine) if isinstance(engine, str) else integer(engine)


class Definition:
    _FIRST_UID: ClassVar[int] = 0

    def __init__(self) -> None:
        self._name = ""
        self._defaults = Defaults()
        self._preferred_engine_id: int | None = None
        self._is_override_shape_enabled = False
        self._nodes: list[Node] = []

    def get_name(self) -> str:
        return self._name

    def set_name(self, name: str) -> Self:
        self._name = text(name)
        return self

    def get_io_data_type(self) -> DataType:
        return self._defaults.io

    def set_io_data_type(self, data_type: Any) -> Self:
        """The type of tensors that set none and are not virtual."""
        self._defaults = self._defaults._replace(io=as_data_type(data_type))
        return self

    def get_intermediate_data_type(self) -> DataType:
        return self._defaults.intermediate

    def set_intermediate_data_type(self, data_type: Any) -> Self:
        """The type of virtual tensors that set none."""
        self._defaults = self._defaults._replace(intermediate=as_data_type(data_type))
        return self

    def get_compute_data_type(self) -> DataType:
        return self._defaults.compute

    def set_compute_data_type(self, data_type: Any) -> Self:
        """The compute type of nodes that set none."""
        self._defaults = self._defaults._replace(compute=as_data_type(data_type))
        return self

    def get_preferred_engine_id_ext(self) -> int | None:
        return self._preferred_engine_id

    def set_preferred_engine_id_ext(self, engineId: int | str | None = None) -> Self:
        """By id or name. If that engine does not apply, the best one that does is used."""
        self._preferred_engine_id = None if engineId is None else engine_id_of(engineId)
        return self

    def get_override_shape_enabled(self) -> bool:
        return self._is_override_shape_enabled

    def set_override_shape_enabled(self, enabled: bool) -> Self:
        """Makes the declared dims maxima, below which each execution may choose its own."""
        self._is_override_shape_enabled = flag(enabled)
        return self

    @overload
    @staticmethod
    def tensor(tensor: Tensor) -> Tensor: ...

    @overload
    @staticmethod
    def tensor(
        dim: Iterable[int],
        stride: Iterable[int],
        data_type: Any = ...,
        is_virtual: bool = ...,
        is_pass_by_value: bool = ...,
        ragged_offset: Tensor | None = ...,
        reordering_type: TensorReordering = ...,
        name: str = ...,
        uid: int = ...,
    ) -> Tensor: ...

    @staticmethod
    def tensor(*arguments: Any, **named: Any) -> Tensor:
        """A copy of a description, or as in cuDNN a new one from its fields."""
        if len(arguments) + len(named) == 1 and named.keys() <= {"tensor"}:
            (source,) = (*arguments, *named.values())
            return copy.copy(instance(source, Tensor))
        return tensor_from_fields(*arguments, **named)

    @staticmethod
    def tensor_like(tensor: Any = None, name: str = "", *, input: Any = None) -> Tensor:
        """The description of a `Tensor` or an array, with no uid. cuDNN calls that `input`.

        A host array of one element becomes a scalar that is passed by value at each execution.
        """
        if tensor is not None and input is not None:
            raise TypeError("give tensor or input, not both")
        return tensor_like(input if tensor is None else tensor, name)

    @staticmethod
    def tensor_scalar(value: Scalar, scalar_type: ScalarType) -> Tensor:
        """A scalar that holds its value, and so needs no entry in a variant pack."""
        is_runtime = instance(scalar_type, ScalarType) is ScalarType.RUNTIME_PARAM
        return Tensor().set_compile_time_constant(value).set_is_pass_by_value(is_runtime)

    def get_nodes(self) -> list[Attributes]:
        """The graph's own attribute objects, with their operands set."""
        return [node.attributes for node in self._nodes]

    def get_tensors(self) -> list[Tensor]:
        """Every tensor that a node uses, in order of first use."""
        return inference.tensors_of(self._nodes)

    @action
    def checkNoDuplicateTensorIds(self) -> None:
        inference.choose_uids(self.get_tensors())

    @action
    def topologicallySortGraph(self) -> None:
        self._nodes = inference.sorted_nodes(self._nodes)
        inference.check_connected(self._nodes)

    @action
    def validate(self) -> None:
        """Checks the graph by hipDNN's rules, and infers what its tensors lack."""
        if self._nodes:
            self._infer(as_upstream=True)

    @query
    def to_spec(self) -> GraphSpec:
        """The graph as engines see it. Validates it and assigns uids."""
        return self._assign_uids()[0]

    def _assign_uids(self, *, packs: bool = False) -> tuple[GraphSpec, dict[Tensor, int]]:
        spec, uids = self._infer(as_upstream=False, packs=packs)
        for tensor, uid in uids.items():
            tensor._uid = uid
        return spec, uids

    def _infer(
        self, *, as_upstream: bool, packs: bool = False
    ) -> tuple[GraphSpec, dict[Tensor, int]]:
        """With `packs`, inferred strides leave no gaps even where an input's do."""
        require(self._nodes, "the graph has no operations")
        require(len(self._nodes) <= MAX_NODES, f"the graph has more than {MAX_NODES} nodes")
        uids = inference.choose_uids(self.get_tensors(), self._FIRST_UID)
        self._nodes = inference.sorted_nodes(self._nodes)
        if as_upstream:
            inference.check_connected(self._nodes)
        completing = Inference(uids, self._defaults, as_upstream, packs)
        spec = GraphSpec(
            nodes=tuple(map(completing.complete, self._nodes)),
            name=self._name,
            compute_data_type=self._defaults.compute,
            intermediate_data_type=self._defaults.intermediate,
            io_data_type=self._defaults.io,
            preferred_engine_id=self._preferred_engine_id,
            is_override_shape_enabled=self._is_override_shape_enabled,
        )
        return spec.check_roles(), uids

    def _add[AttributesT: Attributes](
        self, kind: type[AttributesT], attributes: AttributesT, **inputs: Any
    ) -> AttributesT:
        """Appends a copy of `attributes` with these inputs, and with its required outputs new."""
        node = kind.__new__(kind)
        vars(node).update(vars(instance(attributes, kind)))
        node.name = node.name or f"{kind.NODE_PREFIX}_{len(self._nodes)}"
        for port in kind.KIND.PORTS:
            if port.name in inputs:
                given = inputs[port.name]
                if port.is_list:
                    setattr(node, port.name, tuple(instance(each, Tensor) for each in given))
                elif given is not None or port.presence == "required":
                    setattr(node, port.name, instance(given, Tensor))
            elif port.role == "output" and port.presence == "required":
                self._new_output(node, port.name)
        for port, tensor in node._ports("input"):
            if not tensor._name:
                label = accessor_names(kind.KIND, port)[1].removeprefix("get_")
                tensor._name = f"{node.name}::{label.replace('input_', 'in_').upper()}"
        self._nodes.append(Node(node, self._defaults))
        return node

    @staticmethod
    def _new_output(node: Attributes, port: str, *, wanted: object = True) -> Any:
        """Sets a port to a new virtual tensor if it is `wanted`, and otherwise to None."""
        tensor = None
        if wanted:
            tensor = Tensor()
            tensor._name = f"{node.name}::{port.upper()}"
            tensor._is_virtual = True
        setattr(node, port, tensor)
        return tensor

    def _load(self, spec: GraphSpec) -> None:
        """Replaces the content, or raises and leaves it as it was."""
        tensors: dict[int, Tensor] = {}

        def lift(used: TensorSpec) -> Tensor:
            if used.uid not in tensors:
                offsets = lift(used.ragged_offset) if used.ragged_offset else None
                tensors[used.uid] = from_spec(used, offsets)
            return tensors[used.uid]

        defaults = Defaults(spec.compute_data_type, spec.intermediate_data_type, spec.io_data_type)
        nodes = []
        for stored in map(model.from_wire_form, spec.nodes):
            node = class_for(type(stored))()
            vars(node).update(vars(stored))
            for port in stored.PORTS:
                if held := getattr(stored, port.name):
                    setattr(node, port.name, tuple(map(lift, held)) if port.is_list else lift(held))
            nodes.append(Node(node, defaults))
        self._name = spec.name
        self._defaults = defaults
        self._preferred_engine_id = spec.preferred_engine_id
        self._is_override_shape_enabled = spec.is_override_shape_enabled
        self._nodes = nodes
