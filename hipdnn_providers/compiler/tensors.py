"""Operations on whole tensors beyond the elementwise ones: views, reductions and anchors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler.index import (
    ZERO,
    Axis,
    Coordinates,
    Index,
    Quotient,
    Shape,
    axes_of,
    coordinates_of,
    flatten,
    unflatten,
)
from hipdnn_providers.compiler.ir import Number, Value, cast, const, make, size_value, where

# A variance is biased. Emitters see neither it nor "mean", which `moments` turns into sums.
type FoldKind = Literal["add", "mul", "min", "max", "mean", "variance"]


@dataclass(frozen=True)
class View:
    """Where each element comes from, in terms of `axes_of` the view's own shape."""

    coordinates: Coordinates
    fill: Number | None = None
    """The value where a coordinate is outside the source; None if none ever is."""


def view(
    source: Value,
    shape: Sequence[Size],
    pick: Callable[[Coordinates], Sequence[Index]],
    fill: Number | None = None,
) -> Value:
    """Element `i` is `source[pick(i)]`. A `Lookup` there holds a tensor that broadcasts to it.

    With a fill, the source must have a type that arithmetic takes, or HALF or BFLOAT16.
    """
    shape = tuple(1 if declared(size) == 1 else size for size in shape)
    own = coordinates_of(axes_of(shape))
    coordinates = tuple(pick(own))
    if coordinates == own and shape == source.shape:
        return source
    lookups = dict.fromkeys(value for index in coordinates for value in index.lookups)
    return make("view", (source, *lookups), source.data_type, shape, View(coordinates, fill))


def iota(shape: Sequence[Size], pick: Callable[[Coordinates], Index]) -> Value:
    """Element `i` is the integer `pick(i)`."""
    index = pick(coordinates_of(axes_of(shape)))
    return make("iota", (), index_type(index), shape, index)


def _reach(index: Index) -> int:
    """A bound on its magnitude at the declared sizes, lookups aside."""
    reach = abs(declared(index.constant))
    for atom, factor in index.terms:
        if isinstance(atom, Axis):
            reach += declared(atom.size) * abs(declared(factor))
        elif isinstance(atom, Quotient):
            reach += _reach(atom.index) // declared(atom.divisor) * abs(declared(factor))
    return reach


def index_type(index: Index) -> DataType:
    has_long_axis = any(declared(axis.size) >= 2**31 for axis in index.axes)
    has_wide_lookup = any(value.data_type is DataType.INT64 for value in index.lookups)
    is_wide = has_long_axis or has_wide_lookup or _reach(index) >= 2**31
    return DataType.INT64 if is_wide else DataType.INT32


def aligned(coordinates: Coordinates, shape: Shape) -> Coordinates:
    """The coordinates in a tensor of `shape` that broadcasting reads."""
    trailing = coordinates[len(coordinates) - len(shape) :]
    return tuple(ZERO if size == 1 else i for i, size in zip(trailing, shape, strict=True))


def broadcast_to(source: Value, shape: Sequence[Size]) -> Value:
    return view(source, shape, lambda i: aligned(i, source.shape))


def reshape(source: Value, shape: Sequence[Size]) -> Value:
    def pick(coordinates: Coordinates) -> list[Index]:
        # Runs of axes with equal volumes map on their own, which keeps symbolic sizes apart.
        picked: list[Index] = []
        start = stop = 0
        for end in range(1, source.rank + 1):
            run = source.shape[len(picked) : end]
            wanted = declared(product(run))
            while stop < len(shape) and declared(product(shape[start:stop])) < wanted:
                stop += 1
            if declared(product(shape[start:stop])) == wanted:
                picked += unflatten(flatten(coordinates[start:stop], shape[start:stop]), run)
                start = stop
        return picked

    return view(source, shape, pick)


def with_rank(source: Value, rank: int) -> Value:
    """The tensor with trailing 1s added or dropped."""
    return reshape(source, (source.shape + (1,) * rank)[:rank])


def transpose(source: Value, permutation: Sequence[int]) -> Value:
    shape = [source.shape[axis] for axis in permutation]
    return view(source, shape, lambda i: [i[permutation.index(n)] for n in range(source.rank)])


def reduce(kind: FoldKind, source: Value, axes: Sequence[int]) -> Value:
    """The reduced axes stay, with size 1."""
    axes = tuple(axis for axis in axes if source.shape[axis] != 1)
    if not axes:
        if kind != "variance":
            return source
        # Not `source - source`, which a fused multiply-add can leave below zero.
        return where(abs(source) < math.inf, const(0, source.data_type), math.nan)
    shape = (1 if axis in axes else size for axis, size in enumerate(source.shape))
    return make("reduce", (source,), source.data_type, shape, (kind, axes))


def count(source: Value, axes: Sequence[int]) -> Value:
    """How many elements a reduction over `axes` takes in, in the source's type."""
    return cast(size_value(product(source.shape[axis] for axis in axes)), source.data_type)


def average(source: Value, axes: Sequence[int]) -> Value:
    return reduce("add", source, axes) * (1 / count(source, axes))


def fold_identity(kind: str, data_type: DataType) -> Number:
    if kind in ("add", "mul"):
        return int(kind == "mul")
    info = TYPES[data_type]
    if is_float(data_type):
        return math.inf if kind == "min" else -math.inf
    return info.largest if kind == "min" else info.lowest


def copy(source: Value) -> Value:
    """The same elements as a distinct value. It costs nothing unless something stores it."""
    return make("copy", (source,), source.data_type, source.shape)


def materialize(source: Value, order: Sequence[int] | None = None) -> Value:
    """A value that is computed once. In memory it is dense in this axis order, outermost first."""
    order = tuple(range(source.rank) if order is None else order)
    return make("materialize", (source,), source.data_type, source.shape, order)


@dataclass(frozen=True)
class Anchor:
    """The settings of an operation that has a main loop of its own. Subclass it for each."""

    def takes_prologue(self, operand: int) -> bool:
        """Whether the loop can compute this operand from narrower data as it loads it."""
        return False

    def inlines(self, operand: int) -> bool:
        """Whether the loop takes this operand as any expression, rather than from memory."""
        return False

    def row_shape(self, operands: Sequence[Value]) -> Shape | None:
        """Result 0's shape, if the others hold a value for each of its rows.

        Such results share its epilogue, in which they can be combined.
        """
        return None

    def pairs_up(self) -> bool:
        """Whether two equal anchors with the same first operand can share one kernel."""
        return False


def anchor(
    spec: Anchor, operands: Sequence[Value], results: Sequence[tuple[Sequence[Size], DataType]]
) -> tuple[Value, ...]:
    """Run a main loop. Each result has the given shape and its accumulator's type."""
    call = make("anchor", tuple(operands), results[0][1], attr=spec)
    return tuple(
        make("result", (call,), data_type, shape, position)
        for position, (shape, data_type) in enumerate(results)
    )
