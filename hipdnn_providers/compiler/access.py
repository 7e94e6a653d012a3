"""How a kernel walks memory, from which an emitter picks its loop order and vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import declared
from hipdnn_providers.compiler.index import Axis, Index, Quotient, volume
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import Buffer, Store, values_of


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    offset: Index
    is_store: bool

    @property
    def byte_count(self) -> int:
        return min(volume(self.offset.axes) * self.buffer.element_bytes, self.buffer.byte_count)

    def step(self, axis: Axis) -> float:
        """The mean distance in elements between neighbours along an axis."""
        return abs(slope(self.offset, axis))

    @property
    def innermost(self) -> Axis | None:
        ordered = sorted(self.offset.axes, key=lambda axis: -axis.number)
        return min(ordered, key=self.step, default=None)


def slope(index: Index, axis: Axis) -> float:
    """Between neighbours a quotient mostly stays put, so it counts only where it stands alone."""
    if factor := declared(index.factor(axis)):
        return factor
    return sum(
        declared(factor) * slope(atom.index, axis) / declared(atom.divisor)
        for atom, factor in index.terms
        if isinstance(atom, Quotient)
    )


class Accesses:
    """The loads and stores behind some stores and other values."""

    def __init__(self, stores: Sequence[Store], others: Sequence[Value] = ()) -> None:
        values = list(postorder([*values_of(stores), *others]))
        loads = dict.fromkeys(value.attr for value in values if value.op == "load")
        self.all = [Access(store.buffer, store.offset, True) for store in stores]
        self.all += [Access(buffer, offset, False) for buffer, offset in loads]
        self._indices = [access.offset for access in self.all]
        self._indices += [value.attr for value in values if value.op == "index"]
        largest = max((volume(access.offset.axes) for access in self.all), default=1)
        self.streams = [access for access in self.all if volume(access.offset.axes) == largest]
        """Those that touch memory at every point, rather than broadcast."""

    @property
    def byte_count(self) -> int:
        """The least traffic: each buffer read once and written once."""
        totals: dict[tuple[Buffer, bool], int] = {}
        for access in self.all:
            key = (access.buffer, access.is_store)
            totals[key] = min(totals.get(key, 0) + access.byte_count, access.buffer.byte_count)
        return sum(totals.values())

    def ordered(self, axes: Iterable[Axis]) -> list[Axis]:
        """From outermost in, as in the layout through which most bytes move."""
        weights: dict[Axis | None, int] = {}
        for access in self.streams:
            weights[access.innermost] = weights.get(access.innermost, 0) + access.byte_count
        ordered = sorted(axes, key=lambda axis: axis.number)
        if self.streams:
            main = max(self.streams, key=lambda access: weights[access.innermost])
            ordered.sort(key=lambda axis: -(main.step(axis) or float("inf")))
        return ordered

    def runs(self, axes: Sequence[Axis]) -> list[list[Axis]]:
        """Ordered axes, grouped where every access walks neighbours as it would one axis."""
        runs: list[list[Axis]] = []
        for axis in axes:
            if runs and all(are_adjacent(index, runs[-1][-1], axis) for index in self._indices):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs


def are_adjacent(index: Index, outer: Axis, inner: Axis) -> bool:
    """Whether a step along `outer` is a whole pass along `inner`."""
    nested = (atom.index for atom, _ in index.terms if isinstance(atom, Quotient))
    is_dense = index.factor(outer) == index.factor(inner) * inner.size
    return is_dense and all(are_adjacent(part, outer, inner) for part in nested)
