"""Integers that are known only at execute: expressions of overridden dims and strides.

Arithmetic on plain ints stays plain, so code written for `Size` serves fixed shapes unchanged.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import overload

from hipdnn_backend import model

type Size = int | Symbol


def _division_shift(divisor: int, _: int = 0) -> int:
    return (divisor - 1).bit_length()


def _division_multiplier(divisor: int, _: int = 0) -> int:
    return (((1 << _division_shift(divisor)) - divisor) << 32) // divisor + 1


# The player evaluates the same table in C. Division rounds down; comparisons give 0 or 1.
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
    "eq": lambda left, right: int(left == right),
    "le": lambda left, right: int(left <= right),
    "division_shift": _division_shift,
    "division_multiplier": _division_multiplier,
}


@dataclass(frozen=True)
class Symbol:
    """`op` is "dim" or "stride" of tensor `left` along axis `right`, or a key of OPERATORS.

    `declared` is the value when nothing is overridden. `==` compares expressions, not values.
    """

    op: str
    left: Size
    right: Size
    declared: int

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, since working it out walks the whole expression."""
        return hash((self.op, self.left, self.right))

    def __add__(self, other: Size) -> Size:
        return apply("add", self, other)

    def __mul__(self, other: Size) -> Size:
        return apply("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return apply("floordiv", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return apply("floordiv", other, self)


def declared(size: Size) -> int:
    """The value of `size` when nothing is overridden; for a dim, also its upper bound."""
    return size if isinstance(size, int) else size.declared


def apply(op: str, left: Size, right: Size = 0) -> Size:
    """One of OPERATORS, folded where the operands allow."""
    value = OPERATORS[op](declared(left), declared(right))
    if isinstance(left, int) and isinstance(right, int):
        return value
    if op in ("add", "mul"):
        if isinstance(left, int):
            left, right = right, left
        if right == (0 if op == "add" else 1):
            return left
        if op == "mul" and right == 0:
            return 0
        assert isinstance(left, Symbol)
        if left.op == op and isinstance(left.right, int) and isinstance(right, int):
            return apply(op, left.left, OPERATORS[op](left.right, right))
    if op == "floordiv" and right == 1:
        return left
    if op in ("floordiv", "eq", "le") and left == right:
        return 1
    return Symbol(op, left, right, value)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def known_factor(size: Size) -> int:
    """A number that divides `size` under every override; 0 for 0."""
    if isinstance(size, int):
        return abs(size)
    if size.op not in ("add", "mul"):
        return 1
    factors = known_factor(size.left), known_factor(size.right)
    return math.gcd(*factors) if size.op == "add" else math.prod(factors)


@overload
def ceil_div(size: int, divisor: int) -> int: ...
@overload
def ceil_div(size: Size, divisor: Size) -> Size: ...
def ceil_div(size: Size, divisor: Size) -> Size:
    """The model's function, typed for symbols too."""
    return model.ceil_div(size, divisor)  # type: ignore[arg-type]


def division_constants(divisor: Size) -> tuple[Size, Size]:
    """(m, s) such that `n // divisor == (((n * m) >> 32) + n) >> s` for 0 <= n < 2**31."""
    return apply("division_multiplier", divisor), apply("division_shift", divisor)
