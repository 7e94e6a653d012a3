"""The state of lowering a graph, and its result."""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hipdnn_backend.model import (
    TYPES,
    DataType,
    Dims,
    GraphSpec,
    Operation,
    TensorSpec,
    axis_order,
    is_float,
    replaceable_inputs,
)
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_plugin_sdk.sizes import Size, Symbol, apply, declared
from hipdnn_providers.compiler.index import (
    Coordinates,
    Shape,
    axes_of,
    coordinates_of,
    dense_strides,
)
from hipdnn_providers.compiler.inline import Inliner, load_element
from hipdnn_providers.compiler.ir import ELEMENTWISE, Value, const, make, postorder
from hipdnn_providers.compiler.kernel import Buffer, Operand
from hipdnn_providers.compiler.lowering.packing import packed_output
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.compiler.tensors import broadcast_to, copy, materialize, reshape, with_rank

RULES: dict[type[Operation], Callable[[Any, "Lowering"], None]] = {}


def lowers[RuleT: Callable[[Any, "Lowering"], None]](
    *kinds: type[Operation],
) -> Callable[[RuleT], RuleT]:
    """Register how an operation becomes Values."""

    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@dataclass
class Program:
    """A graph as tensor Values."""

    inputs: dict[int, Value] = field(default_factory=dict)
    outputs: dict[Value, list[Buffer]] = field(default_factory=dict)
    tensors: dict[Value, str] = field(default_factory=dict)
    """The values that are tensors of the graph, with their names."""
    orders: dict[Value, Dims] = field(default_factory=dict)
    """The axis order in memory that the graph declares for a value."""
    origins: dict[Value, int] = field(default_factory=dict)
    """The position of the node that made each value."""
    guards: tuple[Guard, ...] = ()
    _workspace: dict[Value, Buffer] = field(default_factory=dict)

    @functools.cached_property
    def overwritable(self) -> dict[Value, list[Value]]:
        """The inputs that the caller may share with an output, and those outputs."""
        pairs: dict[Value, list[Value]] = {}
        for output, buffers in self.outputs.items():
            for uid in (uid for buffer in buffers for uid in sorted(buffer.replaces)):
                if uid in self.inputs:
                    pairs.setdefault(self.inputs[uid], []).append(output)
        return pairs

    def order(self, value: Value) -> Dims | None:
        """The axis order in memory that something asks of a value, outermost first."""
        order: Dims | None = value.attr if value.op == "materialize" else self.orders.get(value)
        return order

    def buffer(self, value: Value) -> Buffer:
        """Where kernels load an input or another kernel's root from."""
        if value.op == "input":
            assert isinstance(value.attr, Buffer)
            return value.attr
        if value in self.outputs:
            return self.outputs[value][0]
        if value not in self._workspace:
            strides = dense_strides(value.shape, self.order(value))
            name = self.tensors.get(value) or "temporary"
            self._workspace[value] = Buffer(name, value.data_type, value.shape, strides)
        return self._workspace[value]

    def operand(self, value: Value, is_root: Callable[[Value], bool]) -> Operand:
        """What a main loop finds of a value, if the inputs and those roots are in memory."""

        def read(source: Value, coordinates: Coordinates, guard: Value) -> Value:
            return load_element(self.buffer(source), coordinates, guard)

        axes = axes_of(value.shape)
        return Operand(axes, Inliner(is_root, read).element(value, coordinates_of(axes)))


class Lowering:
    """What a rule reads its node's inputs from and writes its outputs to.

    With override shapes, sizes are symbols. `known` maps a dim to what it must equal, so that
    sizes which are equal also look it; `equalities` collects the pairs that this pass finds.
    The inputs whose uids are in `copied` are read through a copy.
    """

    def __init__(
        self, graph: GraphSpec, machine: Machine, known: Mapping[Size, Size], copied: Container[int]
    ) -> None:
        self.graph = graph
        self.machine = machine
        self.program = Program()
        self.equalities: list[tuple[Size, Size]] = []
        self.guards: dict[Size, str] = {}
        self._known, self._copied = known, copied
        self._replaceable = replaceable_inputs(graph)
        self._values: dict[int, Value] = {}
        self._position = 0

    def lower_nodes(self) -> None:
        for position, node in enumerate(self.graph.nodes):
            self._position = position
            RULES[type(node)](node, self)

    @property
    def node(self) -> Operation:
        return self.graph.nodes[self._position]

    @property
    def compute_type(self) -> DataType:
        """The float type that the current node computes in."""
        is_double = self.node.compute_data_type is DataType.DOUBLE
        return DataType.DOUBLE if is_double else DataType.FLOAT

    def require(self, condition: Size, message: str) -> None:
        """Refuse the overrides under which `condition` is 0."""
        if not isinstance(condition, int):
            self.guards.setdefault(condition, f"{self.node.label}: {message}")

    def require_equal(self, first: Size, second: Size) -> None:
        if first != second:
            self.equalities.append((first, second))
            self.require(apply("eq", first, second), "the overridden dims do not fit together")

    def require_shape(self, given: Sequence[Size], wanted: Sequence[Size]) -> None:
        for first, second in zip(given, wanted, strict=True):
            self.require_equal(first, second)

    def fixed(self, size: Size, what: str) -> int:
        """A size that the kernel is specialised on, and which overrides must leave alone."""
        if not isinstance(size, int):
            self.equalities.append((size, size.declared))
            self.require(apply("eq", size, size.declared), f"{what} cannot be overridden")
        return declared(size)

    def dims(self, tensor: TensorSpec) -> Shape:
        """A tensor's dims as the caller gives them: symbols if they can be overridden."""
        if tensor.virtual or not self.graph.is_override_shape_enabled:
            return tensor.dims
        symbols = (Symbol("dim", tensor.uid, axis, size) for axis, size in enumerate(tensor.dims))
        return tuple(1 if dim.declared == 1 else self._known.get(dim, dim) for dim in symbols)

    def strides(self, tensor: TensorSpec) -> Shape:
        if tensor.virtual or not self.graph.is_override_shape_enabled:
            return tensor.strides
        return tuple(Symbol("stride", tensor.uid, *pair) for pair in enumerate(tensor.strides))

    def buffer(self, tensor: TensorSpec) -> Buffer:
        """The memory of a tensor that is not virtual."""
        dims, strides = self.dims(tensor), self.strides(tensor)
        # A plan refuses to override a size that it never reads, and kernels need not read all.
        least = functools.reduce(functools.partial(apply, "min"), (*dims, *strides))
        self.require(apply("le", -(2**62), least), "a stride is out of range")
        if TYPES[tensor.data_type].bits < 8:
            what = f"the layout of packed tensor {tensor.label}"
            dims = tuple(self.fixed(size, what) for size in dims)
            strides = tuple(self.fixed(stride, what) for stride in strides)
        steps = tuple(0 if size == 1 else step for size, step in zip(dims, strides, strict=True))
        return Buffer(
            *(tensor.name, tensor.data_type, dims, steps, tensor.uid, tensor.alignment),
            is_input=tensor.uid not in self.graph.producers,
            replaces=self._replaceable.get(tensor.uid, frozenset()),
        )

    def stored(self, tensor: TensorSpec) -> Value:
        """A tensor in its own type."""
        if tensor.uid not in self._values:
            self._values[tensor.uid] = self._source(tensor)
        return self._values[tensor.uid]

    def _source(self, tensor: TensorSpec) -> Value:
        if tensor.value is not None:
            if is_float(tensor.data_type):
                wide = DataType.DOUBLE if tensor.data_type is DataType.DOUBLE else DataType.FLOAT
            else:
                wide = DataType.INT64 if tensor.data_type is DataType.INT64 else DataType.INT32
            return reshape(convert(const(tensor.value, wide), tensor.data_type), tensor.dims)
        if tensor.is_host_scalar:
            return reshape(make("scalar", (), tensor.data_type, attr=tensor), tensor.dims)
        buffer = self.buffer(tensor)
        value = make("input", (), tensor.data_type, buffer.shape, buffer)
        self.program.inputs[tensor.uid] = value
        self.program.orders[value] = axis_order(tensor.strides)
        if tensor.uid in self._copied:
            kept = materialize(value, self.program.orders[value])
            self.program.orders[kept] = self.program.orders[value]
            return kept
        # Main loops read whole elements, so a packed input must be something they can be given.
        return copy(value) if TYPES[tensor.data_type].bits < 8 else value

    def read(self, tensor: TensorSpec, rank: int | None = None) -> Value:
        """A tensor in the compute type; given a rank, with trailing 1s added or dropped."""
        value = convert(self.stored(tensor), self.compute_type)
        return value if rank is None else with_rank(value, rank)

    def scalar(self, tensor: TensorSpec) -> Value:
        return self.read(tensor, rank=0)

    def broadcast(self, value: Value, tensor: TensorSpec) -> Value:
        """`value` stretched to an output's dims."""
        own = (1,) * (tensor.rank - value.rank) + value.shape
        pairs = zip(own, self.dims(tensor), strict=True)
        return broadcast_to(value, [wanted if size == 1 else size for size, wanted in pairs])

    def write(
        self,
        tensor: TensorSpec | None,
        value: Value,
        place: Callable[[Value, Buffer], tuple[Value, Buffer]] | None = None,
    ) -> None:
        """Give an output, if the node has it, its value; that is rounded to the tensor's type.

        `place` may change what is stored, and where; later nodes do not see that.
        """
        if tensor is None:
            return
        program = self.program
        unrounded = with_rank(value, tensor.rank)
        value = convert(unrounded, tensor.data_type)
        if value.op in ("input", "const", "scalar") or value in program.tensors:
            value = copy(value)
        self._record(value)
        self._values[tensor.uid] = value
        program.tensors[value] = tensor.name
        for part in (value, unrounded):
            program.orders.setdefault(part, axis_order(tensor.strides))
        if not tensor.virtual:
            buffer = self.buffer(tensor)
            self.require_shape(buffer.shape, value.shape)
            if TYPES[tensor.data_type].bits < 8:
                self._values[tensor.uid], value, buffer = packed_output(value, buffer)
            elif place is not None:
                value, buffer = place(value, buffer)
            self._record(value)
            program.outputs.setdefault(value, []).append(buffer)

    def _record(self, result: Value) -> None:
        """Credit a result's new parts to this node, and require that their operands broadcast."""
        origins = self.program.origins
        for value in postorder([result], stop=lambda part: not part.args or part in origins):
            origins[value] = self._position
            if value.op in ELEMENTWISE and self.graph.is_override_shape_enabled:
                for arg in value.args:
                    for size, other in zip(arg.shape[::-1], value.shape[::-1], strict=False):
                        if size != 1:
                            self.require_equal(size, other)
