"""A contraction as a sum of products, of which each element's place is an index expression."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.index import Atom, Axis, Coordinates, Index, Shape, axes_in
from hipdnn_providers.compiler.ir import Value, make, size_value
from hipdnn_providers.compiler.kernel import (
    Epilogue,
    Operand,
    Store,
    accumulator,
    always,
    both,
    index_value,
    load,
    rewrite,
    substitute,
)

# Above the axes of any tensor, so that those can be substituted away.
_FIRST_AXIS = 64


class Limit(NamedTuple):
    """The condition 0 <= index < size."""

    position: Index
    size: Size

    @property
    def always_holds(self) -> bool:
        if getattr(self.position.atom, "size", None) == self.size:
            return True
        bounds = self.position.bounds
        least_size = self.size if isinstance(self.size, int) else 1
        return bounds is not None and bounds[0] >= 0 and bounds[1] < least_size

    @property
    def never_holds(self) -> bool:
        bounds = self.position.bounds
        return bounds is not None and (bounds[1] < 0 or bounds[0] >= declared(self.size))

    def substitute(self, axes: Mapping[Atom, Index]) -> "Limit":
        return Limit(self.position.substitute(axes), self.size)


def guard_of(limits: Iterable[Limit]) -> Value:
    conditions = []
    for limit in dict.fromkeys(limits):
        if not limit.always_holds:
            index, size = index_value(limit.position), size_value(limit.size)
            if DataType.INT64 in (index.data_type, size.data_type):
                conditions.append((index >= 0) & (index < size))
            else:
                conditions.append(make("below", (index, size), DataType.BOOLEAN))
    return functools.reduce(Value.__and__, conditions) if conditions else always()


@dataclass(frozen=True)
class Placement:
    """Coordinates in a tensor. Outside it, a factor is 0 and a result is dropped."""

    coordinates: Coordinates
    shape: Shape
    further_limits: tuple[Limit, ...] = ()

    @property
    def axes(self) -> frozenset[Axis]:
        return axes_in(self.coordinates)

    @property
    def limits(self) -> list[Limit]:
        every = dict.fromkeys([*map(Limit, self.coordinates, self.shape), *self.further_limits])
        return [limit for limit in every if not limit.always_holds]

    def substitute(self, axes: Mapping[Atom, Index]) -> "Placement":
        return Placement(
            tuple(index.substitute(axes) for index in self.coordinates),
            self.shape,
            tuple(limit.substitute(axes) for limit in self.further_limits),
        )


@dataclass(frozen=True)
class Sum:
    """result = the sum over `depth` of the product of the factors."""

    factors: tuple[Placement, ...]
    result: Placement
    depth: tuple[Axis, ...]
    accumulator: DataType
    limits: tuple[Limit, ...] = ()
    """A term exists only where these hold."""

    @property
    def axes(self) -> list[Axis]:
        """Those that are not summed over."""
        return sorted(self.result.axes, key=lambda axis: axis.number)

    def new_axes(self, *sizes: Size) -> list[Axis]:
        used = self.result.axes.union(self.depth, *(factor.axes for factor in self.factors))
        return make_axes(sizes, max((axis.number + 1 for axis in used), default=_FIRST_AXIS))

    def substitute(self, axes: Mapping[Atom, Index]) -> "Sum":
        """An axis of `depth` gives its place to those of its replacement."""
        replaced = (axes.get(axis, Index.of(axis)).axes for axis in self.depth)
        return Sum(
            tuple(factor.substitute(axes) for factor in self.factors),
            self.result.substitute(axes),
            tuple(axis for new in replaced for axis in sorted(new, key=lambda axis: axis.number)),
            self.accumulator,
            tuple(limit.substitute(axes) for limit in self.limits),
        )

    def lengthened(self, axis: Axis, size: Size) -> "Sum":
        """The same results, with an axis that runs on into the factors' padding."""
        result = self.result
        if axis in result.axes:
            limits = (*result.further_limits, Limit(Index.of(axis), axis.size))
            result = replace(result, further_limits=limits)
        return replace(self, result=result).substitute({axis: Index.of(Axis(axis.number, size))})

    def split(self, axis: Axis, length: int, shift: int = 0) -> tuple["Sum", Axis, Axis]:
        """With `axis` as `outer * length + inner - shift`; and those two."""
        outer, inner = self.new_axes(ceil_div(axis.size + shift, length), length)
        position = Index.of(outer) * length + Index.of(inner) - shift
        return self.substitute({axis: position}), outer, inner

    def with_factor(self, position: int, factor: Placement) -> "Sum":
        return replace(
            self, factors=(*self.factors[:position], factor, *self.factors[position + 1 :])
        )


def make_axes(sizes: Sequence[Size], first: int = _FIRST_AXIS) -> list[Axis]:
    return [Axis(n, 1 if declared(size) == 1 else size) for n, size in enumerate(sizes, first)]


def _guarded(values: list[Value], guard: Value) -> list[Value]:
    def change(value: Value) -> Value:
        if value.op != "load" or not value.axes:
            return value
        (buffer, offset), own = value.attr, value.args[0]
        return load(buffer, offset, both(own, guard))

    return values if guard is always() else rewrite(values, change)


def element(
    operand: Operand, place: Placement, limits: Iterable[Limit] = ()
) -> tuple[Value, Value]:
    """An operand at a place, and where that is inside the limits.

    Outside them nothing is loaded, but for elements that are the same at every place.
    """
    guard = guard_of([*place.limits, *limits])
    value = substitute(operand.value, dict(zip(operand.axes, place.coordinates, strict=True)))
    return _guarded([value], guard)[0], guard


def total(anchor: int, place: Placement, data_type: DataType) -> Value:
    """The accumulator that `placed_stores` read for this place."""
    return accumulator(anchor, 0, place.axes, data_type)


def placed_stores(epilogue: Epilogue, place: Placement) -> tuple[list[Store], Value]:
    """An epilogue in terms of a sum's axes, and the condition under which it stores."""
    axes: dict[Atom, Index] = dict(zip(epilogue.axes, place.coordinates, strict=True))
    guard = guard_of(place.limits)

    def change(value: Value) -> Value:
        return total(value.attr[0], place, value.data_type) if value.op == "accumulator" else value

    values = rewrite([substitute(store.value, axes) for store in epilogue.stores], change)
    pairs = zip(epilogue.stores, _guarded(values, guard), strict=True)
    return [Store(s.buffer, s.offset.substitute(axes), v, place.axes) for s, v in pairs], guard
