"""A kernel's loop axes, and where on them each of its roots is computed."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hipdnn_plugin_sdk.sizes import declared, product
from hipdnn_providers.compiler.index import (
    ZERO,
    Atom,
    Axis,
    Coordinates,
    Index,
    Quotient,
    Shape,
    axes_in,
    axes_of,
    coordinates_of,
    flatten,
    unflatten,
    volume,
)
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.tensors import aligned

_LARGEST_BLOCK = 256
_LEAST_TAPS_OF_A_WINDOW = 4

Read = tuple[Value, Coordinates]


def loop_shape(root: Value) -> Shape:
    """The points that computing a root visits."""
    return root.args[0].shape if root.op == "reduce" else root.shape


def folded_axes(root: Value, coordinates: Coordinates) -> frozenset[Axis]:
    return axes_in(coordinates[axis] for axis in root.attr[1])


def covered_axes(coordinates: Coordinates, shape: Shape) -> frozenset[Axis] | None:
    """The axes whose points map one to one onto a tensor's elements, if some do."""
    pairs = [(index, size) for index, size in zip(coordinates, shape, strict=True) if size != 1]
    axes = axes_in(index for index, size in pairs if index.is_axis_of(size))
    if len(axes) == len(pairs):
        return axes
    position = flatten(coordinates, shape)
    reach = 1
    for atom, factor in sorted(position.terms, key=lambda term: declared(term[1])):
        if not isinstance(atom, Axis) or not isinstance(atom.size, int) or factor != reach:
            return None
        reach *= atom.size
    return position.axes if position.constant == 0 and reach == product(shape) else None


def _has_windows(reads: list[Read]) -> bool:
    taps = collections.Counter(source for source, _ in set(reads))
    return max(taps.values(), default=0) >= _LEAST_TAPS_OF_A_WINDOW


@dataclass
class Domain:
    """See `LoopKernel` for `rows`, `block` and `columns`."""

    axes: tuple[Axis, ...]
    members: dict[Value, Coordinates] = field(default_factory=dict)
    """Each root's coordinates in its `loop_shape`."""
    reads: dict[Value, Coordinates] = field(default_factory=dict)
    """Tensors from outside of which each point reads an element of its own."""
    rows: frozenset[Axis] = frozenset()
    block: frozenset[Axis] = frozenset()
    columns: frozenset[Axis] = frozenset()
    after_columns: frozenset[Value] = frozenset()
    """The members that depend on a fold over the columns."""
    has_windows: bool = False
    """Whether a member that is no fold reads one tensor at many places, as pooling does."""

    @property
    def varying(self) -> frozenset[Axis]:
        return frozenset(axis for axis in self.axes if axis.size != 1)

    def position(self, member: Value) -> Coordinates:
        """The element of a member that each point holds."""
        return aligned(self.members[member], member.shape)

    def proposals(self, shape: Shape, reads: list[Read]) -> Iterator[Coordinates]:
        """Coordinates for a root that reads `reads` at `axes_of(shape)`, likeliest first."""
        known = [read for read in reads if read[0] in self.members or read[0] in self.reads]
        known.sort(key=lambda read: (read[0] not in self.members, -read[0].volume))
        for source, wanted in known[:2]:
            held = self.position(source) if source in self.members else self.reads[source]
            bound = {
                index.atom: own for index, own in zip(wanted, held, strict=True) if index.terms
            }
            if not all(isinstance(atom, Axis) for atom in bound):
                bound = {}
            for candidates in (axes_in(held), self.varying):
                yield from self._completed(shape, bound, candidates)
        yield from self._completed(shape, {}, self.varying)

    def _completed(
        self, shape: Shape, bound: dict[Atom | None, Index], candidates: frozenset[Axis]
    ) -> Iterator[Coordinates]:
        """Lay the axes that are not bound over the unused candidates, in row-major order."""
        taken = axes_in(bound.values())
        spare = [axis for axis in self.axes if axis in candidates - taken]
        free = [axis for axis in axes_of(shape) if axis.size != 1 and axis not in bound]
        sizes, spare_sizes = [axis.size for axis in free], [axis.size for axis in spare]
        if sizes == spare_sizes:
            rest = coordinates_of(spare)
        elif volume(free) == volume(spare):
            rest = unflatten(flatten(coordinates_of(spare), spare_sizes), sizes)
        else:
            return
        placed = dict(bound)
        placed.update(zip(free, rest, strict=True))
        yield tuple(placed.get(axis, ZERO) for axis in axes_of(shape))

    def refined_for(self, coordinates: Coordinates) -> tuple["Domain", Coordinates]:
        """This domain with an axis split in two, if the coordinates divide one evenly."""
        for atom in (atom for index in coordinates for atom in index.atoms()):
            if isinstance(atom, Quotient) and isinstance(axis := atom.index.atom, Axis):
                size, divisor = axis.size, atom.divisor
                if isinstance(size, int) and isinstance(divisor, int) and size % divisor == 0:
                    return self._split(axis, divisor, coordinates)
        return self, coordinates

    def _split(
        self, axis: Axis, divisor: int, coordinates: Coordinates
    ) -> tuple["Domain", Coordinates]:
        first = max(other.number for other in self.axes) + 1
        parts = axes_of((axis.size // divisor, divisor), first)
        joined: dict[Atom, Index] = {axis: Index.of(parts[0]) * divisor + Index.of(parts[1])}

        def moved(old: Coordinates) -> Coordinates:
            return tuple(index.substitute(joined) for index in old)

        def grown(axes: frozenset[Axis]) -> frozenset[Axis]:
            return (axes - {axis}).union(parts) if axis in axes else axes

        place = self.axes.index(axis)
        refined = Domain(
            (*self.axes[:place], *parts, *self.axes[place + 1 :]),
            {member: moved(old) for member, old in self.members.items()},
            {source: moved(old) for source, old in self.reads.items()},
            grown(self.rows),
            grown(self.block),
            grown(self.columns),
            self.after_columns,
            self.has_windows,
        )
        return refined, moved(coordinates)

    def with_root(
        self, root: Value, coordinates: Coordinates, reads: list[Read], longest_row: int
    ) -> "Domain | None":
        """This domain computing `root` too, or None if it cannot at these coordinates."""
        inside = [(source, wanted) for source, wanted in reads if source in self.members]
        if any(wanted != self.position(source) for source, wanted in inside):
            return None
        level = covered_axes(coordinates, loop_shape(root))
        is_after_columns = any(source in self.after_columns for source, _ in inside)
        grown: Domain | None = self
        if root.op == "reduce":
            is_whole = level == self.varying and not is_after_columns
            grown = self._with_fold(root, coordinates, longest_row) if is_whole else None
            is_after_columns = bool(grown and grown.columns == folded_axes(root, coordinates))
        elif is_after_columns:
            is_apart = all(source in self.after_columns for source, _ in inside)
            grown = self if is_apart and level == self.rows else None
        elif level not in (self.varying, self.varying - self.rows, self.varying - self.block):
            grown = None
        elif self.has_windows and level == self.varying and volume(self.rows) > longest_row:
            # A second pass over long rows would go through the windows again.
            grown = None if any(source.volume < root.volume for source, _ in inside) else self
        if grown is None:
            return None
        streams = {
            source: wanted
            for source, wanted in reads
            if source not in self.members and covered_axes(wanted, source.shape) == self.varying
        }
        return replace(
            grown,
            members={**self.members, root: coordinates},
            reads={**streams, **self.reads},
            after_columns=self.after_columns | {root} if is_after_columns else self.after_columns,
            has_windows=self.has_windows or (root.op != "reduce" and _has_windows(reads)),
        )

    def _with_fold(self, root: Value, coordinates: Coordinates, longest: int) -> "Domain | None":
        """This domain with the fold's axes as its rows, block or columns, if they can be."""
        axes = folded_axes(root, coordinates)
        if any(index.axes & axes for index in aligned(coordinates, root.shape)):
            return None
        if not self.rows:
            return replace(self, rows=axes)
        if axes == self.rows:
            return self
        if root.attr[0] in ("mean", "variance"):
            return None
        if axes in (self.block, self.columns):
            return self
        if self.block or self.columns:
            return None
        is_fixed = all(isinstance(axis.size, int) for axis in axes)
        if axes < self.rows and is_fixed and volume(axes) <= _LARGEST_BLOCK:
            return replace(self, block=axes)
        are_rows_last = [axis for axis in self.axes if axis.size != 1][-1] in self.rows
        if axes == self.varying - self.rows and are_rows_last and volume(self.rows) <= longest:
            return replace(self, columns=axes)
        return None
