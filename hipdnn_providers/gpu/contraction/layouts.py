"""How an operand lies in memory, and the views that repacking it starts from."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk.sizes import Size, declared, known_factor, product
from hipdnn_providers.compiler.access import are_adjacent
from hipdnn_providers.compiler.index import Axis, Coordinates, Index, axes_in, volume
from hipdnn_providers.compiler.ir import Value, bitcast, cast
from hipdnn_providers.compiler.kernel import Buffer, Operand
from hipdnn_providers.compiler.lowering.context import Program
from hipdnn_providers.compiler.numbers import widen
from hipdnn_providers.compiler.tensors import view
from hipdnn_providers.gpu.contraction.sums import Limit, Placement
from hipdnn_providers.gpu.source import VECTOR_BYTES

# From this many elements, a line is worth starting on a cache line of its own.
LONG_LINE = 256


@dataclass(frozen=True)
class Layout:
    """The memory at a sum's axes."""

    buffer: Buffer
    offset: Index
    limits: tuple[Limit, ...] = ()

    @staticmethod
    def of(operand: Operand, place: Placement) -> "Layout | None":
        if operand.strided is None:
            return None
        buffer, offset = operand.value.attr
        placed = offset.substitute(dict(zip(operand.axes, place.coordinates, strict=True)))
        return Layout(buffer, placed, tuple(place.limits))

    @property
    def full_width(self) -> int:
        return VECTOR_BYTES // self.buffer.element_bytes

    @property
    def straddles_sectors(self) -> bool:
        """Whether long lines start midway in 32-byte sectors, which halves the cache's speed."""
        steps = (known_factor(n) for _, n in self.offset.terms if abs(declared(n)) >= LONG_LINE)
        is_long = any(
            n == 1 and volume([a]) >= LONG_LINE for a, n in self.offset.terms if isinstance(a, Axis)
        )
        return is_long and any(step % (2 * self.full_width) for step in steps)

    @property
    def has_unit_steps(self) -> bool:
        """Whether there are checked coordinates, and all move one place at a time."""
        factors = [n for limit in self.limits for _, n in limit.position.terms]
        return bool(factors) and all(n in (1, -1) for n in factors)

    def step(self, axis: Axis) -> int:
        return abs(declared(self.offset.factor(axis)))

    def joins(self, outer: Axis, inner: Axis) -> bool:
        """Whether two axes walk this memory as one would."""
        checked = axes_in(limit.position for limit in self.limits)
        return checked.isdisjoint((outer, inner)) and are_adjacent(self.offset, outer, inner)

    def width(self, axes: Sequence[Axis]) -> int:
        """The elements in an aligned vector along the last of these axes."""
        if not axes or self.offset.factor(axes[-1]) != 1:
            return 1
        run = runs(axes, [self])[-1]
        sizes = [product(axis.size for axis in run), self.offset.constant]
        sizes += [factor for atom, factor in self.offset.terms if atom not in run]
        for index, size in self.limits:
            if axes[-1] in index.axes:
                others = (factor for atom, factor in index.terms if atom != axes[-1])
                sizes += [size, index.constant, *others]
        alignment = max(1, self.buffer.alignment // self.buffer.element_bytes)
        return math.gcd(self.full_width, alignment, *map(known_factor, sizes))


def runs(axes: Sequence[Axis], layouts: Sequence[Layout]) -> list[tuple[Axis, ...]]:
    """Ordered axes, grouped where every layout takes them as one."""
    found: list[tuple[Axis, ...]] = []
    for axis in axes:
        if found and all(layout.joins(found[-1][-1], axis) for layout in layouts):
            found[-1] += (axis,)
        else:
            found.append((axis,))
    return found


def ordered(axes: Iterable[Axis], layout: Layout | None) -> tuple[Axis, ...]:
    """From outermost in. A reversed axis goes outside, since no vector runs along it."""

    def place(axis: Axis) -> tuple[float, int]:
        step = declared(layout.offset.factor(axis)) if layout else 0
        return -(math.inf if step in (0, -1) else abs(step)), axis.number

    return tuple(sorted(axes, key=place))


def expected_layout(program: Program, value: Value, place: Placement) -> Layout | None:
    """What a loop will find, or None if the value is no view of a tensor with a declared order."""
    base = value
    while base.op == "view":
        base = base.args[0]
    is_packed = base.op == "copy" and TYPES[base.data_type].bits < 8
    if is_packed or program.order(base) is None:
        return None
    return Layout.of(program.operand(value, lambda part: part is base), place)


def padded(value: Value, shape: Sequence[Size], margins: Sequence[int] | None = None) -> Value:
    """The value with zeros around it, `margins` of them before."""
    margins = margins or [0] * value.rank
    if tuple(shape) == value.shape and not any(margins):
        return value

    def pick(i: Coordinates) -> list[Index]:
        return [index - margin for index, margin in zip(i, margins, strict=True)]

    if TYPES[value.data_type].bits >= 16:
        return view(value, shape, pick, fill=0)
    # All bits clear is zero in each of the byte-sized types that a loop takes.
    codes = view(widen(bitcast(value, DataType.UINT8)), shape, pick, fill=0)
    return bitcast(cast(codes, DataType.UINT8), value.data_type)


def split_dim(value: Value, dim: int, count: int) -> Value:
    """The value with a dim as two, of which the outer has `count` entries."""
    length = declared(value.shape[dim]) // count
    shape = (*value.shape[:dim], count, length, *value.shape[dim + 1 :])
    return view(value, shape, lambda i: [*i[:dim], i[dim] * length + i[dim + 1], *i[dim + 2 :]])
