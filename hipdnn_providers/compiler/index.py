"""Integer expressions of loop axes, kept as sums of terms so that views of views cancel.

There is no remainder: `i % n` is `i - n * (i // n)`, which lets a reshape of dense data fold away.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hipdnn_plugin_sdk.sizes import Size, declared, product

if TYPE_CHECKING:
    from hipdnn_providers.compiler.ir import Value

type Shape = tuple[Size, ...]


@dataclass(frozen=True)
class Axis:
    """A variable that runs from 0 to below `size`."""

    number: int
    size: Size

    def __repr__(self) -> str:
        return f"i{self.number}"


@dataclass(frozen=True)
class Quotient:
    """`index // divisor`. The index is not negative wherever the result is used."""

    index: "Index"
    divisor: Size

    def __repr__(self) -> str:
        return f"({self.index}) // {declared(self.divisor)}"


@dataclass(frozen=True)
class Lookup:
    """An integer that comes from data."""

    value: "Value"

    def __repr__(self) -> str:
        return "lookup"


type Atom = Axis | Quotient | Lookup


@dataclass(frozen=True)
class Index:
    terms: tuple[tuple[Atom, Size], ...] = ()
    constant: Size = 0

    @staticmethod
    def of(part: "Index | Atom | Size") -> "Index":
        if isinstance(part, Index):
            return part
        if isinstance(part, Axis) and part.size == 1:
            return ZERO
        if isinstance(part, Axis | Quotient | Lookup):
            return Index(((part, 1),))
        return Index((), part)

    def __repr__(self) -> str:
        parts = [f"{atom} * {declared(factor)}" for atom, factor in self.terms]
        return " + ".join([*parts, str(declared(self.constant))])

    def __add__(self, other: "Index | Size") -> "Index":
        other = Index.of(other)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        terms = sorted(((atom, n) for atom, n in factors.items() if n != 0), key=_term_order)
        return Index(tuple(terms), self.constant + other.constant)

    def __mul__(self, scale: Size) -> "Index":
        if scale == 0:
            return ZERO
        return Index(tuple((atom, n * scale) for atom, n in self.terms), self.constant * scale)

    def __sub__(self, other: "Index | Size") -> "Index":
        return self + Index.of(other) * -1

    def __mod__(self, divisor: Size) -> "Index":
        return self - self // divisor * divisor

    def __floordiv__(self, divisor: Size) -> "Index":
        if divisor == 1:
            return self
        if not self.terms:
            return Index.of(self.constant // divisor)
        if not isinstance(divisor, int):
            return Index.of(Quotient(self, divisor))
        whole, rest = self._split(divisor)
        if rest._is_below(divisor):
            return whole
        if rest.bounds is None or rest.bounds[0] < 0:
            return Index.of(Quotient(self, divisor))
        for _, factor in rest.terms:
            common = math.gcd(declared(factor), divisor)
            coarse, fine = rest._split(common)
            if common > 1 and fine._is_below(common):
                return whole + coarse // (divisor // common)
        if isinstance(inner := rest.atom, Quotient):
            return whole + inner.index // (inner.divisor * divisor)
        return whole + Index.of(Quotient(rest, divisor))

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """(whole, rest) such that this is `whole * divisor + rest`."""
        exact = {atom: n for atom, n in self.terms if isinstance(n, int) and n % divisor == 0}
        carried = self.constant // divisor if isinstance(self.constant, int) else 0
        rest = tuple(term for term in self.terms if term[0] not in exact)
        return (
            Index(tuple((atom, n // divisor) for atom, n in exact.items()), carried),
            Index(rest, self.constant - carried * divisor),
        )

    def _is_below(self, limit: int) -> bool:
        return self.bounds is not None and self.bounds[0] >= 0 and self.bounds[1] < limit

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is nothing more."""
        is_bare = len(self.terms) == 1 and self.terms[0][1] == 1 and self.constant == 0
        return self.terms[0][0] if is_bare else None

    def is_axis_of(self, size: Size) -> bool:
        """Whether this is nothing but an axis of that size."""
        return isinstance(self.atom, Axis) and self.atom.size == size

    @cached_property
    def bounds(self) -> tuple[int, int] | None:
        """The least and greatest value under any override, or None if they are unknown."""
        if not isinstance(self.constant, int):
            return None
        low = high = self.constant
        for atom, factor in self.terms:
            ends = _atom_bounds(atom)
            if ends is None or not isinstance(factor, int):
                return None
            low += min(end * factor for end in ends)
            high += max(end * factor for end in ends)
        return low, high

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones too."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Quotient):
                yield from atom.index.atoms()

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The axes it names itself, not those that its lookups depend on."""
        return frozenset(atom for atom in self.atoms() if isinstance(atom, Axis))

    @property
    def nesting(self) -> int:
        """How many quotients lie within one another."""
        inner = (atom.index.nesting for atom, _ in self.terms if isinstance(atom, Quotient))
        return 1 + max(inner, default=-1)

    @property
    def lookups(self) -> tuple["Value", ...]:
        return tuple(dict.fromkeys(atom.value for atom in self.atoms() if isinstance(atom, Lookup)))

    def factor(self, axis: Axis) -> Size:
        return next((factor for atom, factor in self.terms if atom == axis), 0)

    def substitute(self, replacements: Mapping[Atom, "Index"]) -> "Index":
        result = Index.of(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Quotient):
                replaced = atom.index.substitute(replacements) // atom.divisor
            else:
                replaced = replacements.get(atom, Index.of(atom))
            result += replaced * factor
        return result


ZERO = Index()

type Coordinates = tuple[Index, ...]


def _term_order(term: tuple[Atom, Size]) -> tuple[int, str]:
    """Axes by their numbers, then the other atoms, so that equal sums are equal tuples."""
    atom = term[0]
    return (atom.number, "") if isinstance(atom, Axis) else (2**62, repr(atom))


def _atom_bounds(atom: Atom) -> tuple[int, int] | None:
    if isinstance(atom, Axis):
        return 0, declared(atom.size) - 1
    if isinstance(atom, Quotient) and isinstance(atom.divisor, int) and atom.index.bounds:
        return atom.index.bounds[0] // atom.divisor, atom.index.bounds[1] // atom.divisor
    return None


def axes_of(shape: Sequence[Size], first: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(first + position, size) for position, size in enumerate(shape))


def axes_in(indices: Iterable[Index]) -> frozenset[Axis]:
    return frozenset().union(*(index.axes for index in indices))


def coordinates_of(axes: Sequence[Axis]) -> Coordinates:
    return tuple(map(Index.of, axes))


def volume(axes: Sequence[Axis] | frozenset[Axis]) -> int:
    """The most points that the axes can span."""
    return math.prod(declared(axis.size) for axis in axes)


def dot(coordinates: Sequence[Index], strides: Sequence[Size]) -> Index:
    return sum((index * stride for index, stride in zip(coordinates, strides, strict=True)), ZERO)


def dense_strides(shape: Sequence[Size], order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps; `order` lists the axes from outermost in."""
    order = range(len(shape)) if order is None else order
    inner = [order[order.index(axis) + 1 :] for axis in range(len(shape))]
    return tuple(product(shape[axis] for axis in axes) for axes in inner)


def flatten(coordinates: Sequence[Index], shape: Sequence[Size]) -> Index:
    """The row-major position."""
    return dot(coordinates, dense_strides(shape))


def unflatten(position: Index, shape: Sequence[Size]) -> Coordinates:
    coordinates = []
    outer = ZERO
    for size, stride in zip(shape, dense_strides(shape), strict=True):
        quotient = outer if size == 1 else position // stride
        coordinates.append(quotient - outer * size)
        outer = quotient
    return tuple(coordinates)
