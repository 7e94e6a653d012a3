"""What fusion hands an emitter: kernels whose stores are expressions of their axes.

Beside the elementwise operations, an element's Value is one of:

    const        attr: the number
    size         attr: a Size, to be passed as an argument
    scalar       attr: the TensorSpec of a host scalar
    index        attr: an Index; args: its lookups
    load         attr: (Buffer, offset Index); args: a BOOLEAN guard, then the offset's lookups
    fold         attr: (kind, axes); args: the body
    saved        args: a value that must be computed once, before any store of the kernel
    accumulator  attr: (anchor, result), positions in `AnchorKernel.operands` and `.epilogues`
    placed       only as a Store's value, in a ragged buffer; args: the value, an INT64 to add to
                 the store's offset, and a BOOLEAN without which nothing is stored

Where its guard is false a load must not touch memory, and its result is not used.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk.sizes import Size, declared
from hipdnn_providers.compiler.index import Atom, Axis, Index, Lookup, Shape
from hipdnn_providers.compiler.ir import Value, const, make, postorder
from hipdnn_providers.compiler.tensors import Anchor, index_type

WORKSPACE_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Buffer:
    """A graph tensor's memory, or with no uid a part of the workspace.

    In the workspace, types under 8 bits take a byte an element. A graph tensor of such a type is
    packed, and kernels see it as UINT8.
    """

    name: str
    data_type: DataType
    shape: Shape
    strides: Shape
    uid: int | None = None
    alignment: int = WORKSPACE_ALIGNMENT
    is_ragged: bool = False
    is_input: bool = False
    replaces: frozenset[int] = frozenset()
    """The uids of the inputs whose memory this output may share."""

    @property
    def element_bytes(self) -> int:
        return max(1, TYPES[self.data_type].bits // 8)

    @property
    def extent(self) -> int:
        """Elements from the lowest through the highest, when nothing is overridden."""
        pairs = zip(self.shape, self.strides, strict=True)
        return 1 + sum((declared(size) - 1) * abs(declared(step)) for size, step in pairs)

    @property
    def byte_count(self) -> int:
        return self.extent * self.element_bytes

    @property
    def needs_wide_offsets(self) -> bool:
        """Whether a byte offset may not fit 32 bits. Overridden strides have no bound."""
        is_open = self.uid is not None and not all(isinstance(n, int) for n in self.strides)
        return is_open or self.is_ragged or self.byte_count >= 2**31


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    offset: Index
    value: Value
    axes: frozenset[Axis]
    """The axes whose points each write one element."""

    @property
    def loaded(self) -> Value:
        """The value as a later launch reads it back."""
        return load(self.buffer, self.offset)


@dataclass(frozen=True)
class LoopKernel:
    """Stores over a set of axes, with folds over up to two subsets of them.

    A fold over `rows` may feed other folds and any store. `block` is a small part of `rows` that
    some folds run over alone. `columns` is every axis outside `rows`; a fold over those feeds only
    stores that do not vary along them. An output may share an input's memory, so an element is
    stored only after its last load.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    rows: frozenset[Axis] = frozenset()
    block: frozenset[Axis] = frozenset()
    columns: frozenset[Axis] = frozenset()
    nodes: tuple[int, ...] = ()

    def values(self) -> list[Value]:
        return list(postorder(values_of(self.stores)))

    def rewritten(self, change: Callable[[Value], Value]) -> "LoopKernel":
        return replace(self, stores=rewritten(self.stores, change))


@dataclass(frozen=True)
class Strided:
    """An operand that lies in memory as it is."""

    buffer: Buffer
    offset: Size
    strides: Shape
    """0 along an axis of size 1."""


@dataclass(frozen=True)
class Operand:
    """An anchor's input: element `axes` of it is `value`."""

    axes: tuple[Axis, ...]
    value: Value

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def strided(self) -> Strided | None:
        """None only for a prologue that the anchor takes, or a constant or host scalar."""
        if self.value.op != "load" or self.value.args != (always(),):
            return None
        buffer, offset = self.value.attr
        if not all(isinstance(atom, Axis) for atom, _ in offset.terms):
            return None
        return Strided(buffer, offset.constant, tuple(map(offset.factor, self.axes)))


@dataclass(frozen=True)
class Epilogue:
    """What becomes of an anchor's result: an axis a dim, and no stores if nothing uses it."""

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]


@dataclass(frozen=True)
class AnchorKernel:
    spec: Anchor
    operands: tuple[tuple[Operand, ...], ...]
    """For the anchor, and for a second one if it was paired."""
    epilogues: Mapping[int, Epilogue]
    """By the result's position. A result that nothing reads has none."""
    nodes: tuple[int, ...] = ()


Kernel = LoopKernel | AnchorKernel


def always() -> Value:
    return const(True, DataType.BOOLEAN)


def both(first: Value, second: Value) -> Value:
    """Two guards as one."""
    if first is always():
        return second
    return first if second is always() else first & second


def index_value(index: Index) -> Value:
    if not index.terms and isinstance(index.constant, int):
        return const(index.constant, index_type(index))
    return make("index", index.lookups, index_type(index), attr=index, axes=_axes(index))


def load(buffer: Buffer, offset: Index, guard: Value | None = None) -> Value:
    guard = guard or always()
    args, axes = (guard, *offset.lookups), _axes(offset) | guard.axes
    return make("load", args, buffer.data_type, attr=(buffer, offset), axes=axes)


def fold(kind: str, body: Value, axes: frozenset[Axis]) -> Value:
    return make("fold", (body,), body.data_type, attr=(kind, axes), axes=body.axes - axes)


def accumulator(anchor: int, result: int, axes: Iterable[Axis], data_type: DataType) -> Value:
    varying = frozenset(axis for axis in axes if axis.size != 1)
    return make("accumulator", (), data_type, attr=(anchor, result), axes=varying)


def _axes(index: Index) -> frozenset[Axis]:
    return index.axes.union(*(value.axes for value in index.lookups))


def _rebuilt(value: Value, new: Mapping[Value, Value], axes: Mapping[Atom, Index]) -> Value:
    args = tuple(new.get(arg, arg) for arg in value.args)
    if value.op in ("load", "index"):
        index: Index = value.attr[1] if value.op == "load" else value.attr
        lookups: dict[Atom, Index] = {
            Lookup(old): Index.of(Lookup(new.get(old, old))) for old in index.lookups
        }
        index = index.substitute({**axes, **lookups}) if axes or lookups else index
        return load(value.attr[0], index, args[0]) if value.op == "load" else index_value(index)
    if args == value.args:
        return value
    if value.op == "fold":
        return fold(value.attr[0], args[0], value.attr[1])
    return make(value.op, args, value.data_type, attr=value.attr)


def rewrite(values: list[Value], change: Callable[[Value], Value]) -> list[Value]:
    """Apply `change` to every value, from the leaves up."""
    new: dict[Value, Value] = {}
    for value in postorder(values):
        new[value] = change(_rebuilt(value, new, {}))
    return [new[value] for value in values]


def replaced(values: list[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """The values with others in place of some of their parts."""
    new = dict(replacements)
    for value in postorder(values, stop=replacements.__contains__):
        new[value] = _rebuilt(value, new, {})
    return [new[value] for value in values]


def substitute(value: Value, axes: Mapping[Atom, Index]) -> Value:
    """The value with indices in place of some axes, none of which a varying fold runs over."""
    new: dict[Value, Value] = {}
    for part in postorder([value], stop=lambda part: part.axes.isdisjoint(axes)):
        new[part] = _rebuilt(part, new, axes)
    return new.get(value, value)


def values_of(stores: Iterable[Store]) -> list[Value]:
    return [store.value for store in stores]


def _storing(stores: Sequence[Store], values: Sequence[Value]) -> tuple[Store, ...]:
    return tuple(replace(store, value=value) for store, value in zip(stores, values, strict=True))


def rewritten(stores: Sequence[Store], change: Callable[[Value], Value]) -> tuple[Store, ...]:
    return _storing(stores, rewrite(values_of(stores), change))


def with_values(stores: Sequence[Store], replacements: Mapping[Value, Value]) -> tuple[Store, ...]:
    """The stores with others in place of some parts of their values."""
    return _storing(stores, replaced(values_of(stores), replacements))
