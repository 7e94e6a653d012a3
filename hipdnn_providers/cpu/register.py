"""The values of a kernel's LLVM IR, with operators that write its instructions."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hipdnn_providers.cpu.function import Function

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "ptr": 64}
BITS |= {"half": 16, "float": 32, "double": 64}
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}

type Term = Register | float


@dataclass(eq=False)
class Scope:
    """The body of a function, a loop or a branch. Its registers end with it."""

    depth: int
    lines: list[str] = field(default_factory=list)
    is_open: bool = True


def type_name(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def stored_kind(kind: str) -> str:
    """In memory a boolean takes a byte."""
    return "i8" if kind == "i1" else kind


@dataclass(frozen=True, eq=False)
class Register:
    """A scalar or a vector. Its operators stretch scalars, and give numbers the other's kind."""

    function: "Function"
    text: str
    kind: str
    """LLVM's name for the type of a lane."""
    lanes: int
    scope: Scope
    number: float | None = None
    """Of a constant."""

    @property
    def type(self) -> str:
        return type_name(self.kind, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def binary(self, op: str, other: Term) -> "Register":
        left, right = self.function.alike(self, other)
        if not self.is_float and (folded := _folded(op, left, right)):
            return folded
        name = f"f{op}" if self.is_float else op
        text = f"{name} {left}, {right.text}"
        return self.function.pure(text, left.kind, left.lanes, left, right)

    def compare(self, on_floats: str, on_integers: str, other: Term) -> "Register":
        left, right = self.function.alike(self, other)
        test = f"fcmp {on_floats}" if self.is_float else f"icmp {on_integers}"
        return self.function.pure(f"{test} {left}, {right.text}", "i1", left.lanes, left, right)

    def __add__(self, other: Term) -> "Register":
        return self.binary("add", other)

    def __sub__(self, other: Term) -> "Register":
        return self.binary("sub", other)

    def __rsub__(self, other: float) -> "Register":
        return self.function.constant(other, self.kind) - self

    def __mul__(self, other: Term) -> "Register":
        return self.binary("mul", other)

    def __truediv__(self, other: Term) -> "Register":
        return self.binary("div", other)

    def __rtruediv__(self, other: float) -> "Register":
        return self.function.constant(other, self.kind) / self

    def __floordiv__(self, other: Term) -> "Register":
        """For operands that are not negative."""
        return self.binary("udiv", other)

    def __mod__(self, other: Term) -> "Register":
        return self - self // other * other

    def __and__(self, other: Term) -> "Register":
        return self.binary("and", other)

    def __or__(self, other: Term) -> "Register":
        return self.binary("or", other)

    def __xor__(self, other: Term) -> "Register":
        return self.binary("xor", other)

    def __lshift__(self, other: Term) -> "Register":
        return self.binary("shl", other)

    def __rshift__(self, other: Term) -> "Register":
        return self.binary("ashr", other)

    def __neg__(self) -> "Register":
        if not self.is_float:
            return 0 - self
        return self.function.pure(f"fneg {self}", self.kind, self.lanes, self)

    def __abs__(self) -> "Register":
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Term) -> "Register":
        return self.compare("olt", "slt", other)

    def __le__(self, other: Term) -> "Register":
        return self.compare("ole", "sle", other)

    def __gt__(self, other: Term) -> "Register":
        return self.compare("ogt", "sgt", other)

    def __ge__(self, other: Term) -> "Register":
        return self.compare("oge", "sge", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Term) -> "Register":
        return self.compare("oeq", "eq", other)

    def differs(self, other: Term) -> "Register":
        return self.compare("une", "ne", other)

    def at_most(self, limit: Term) -> "Register":
        """A NaN of its own passes."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Term) -> "Register":
        return (self < limit).select(limit, self)

    def select(self, chosen: Term, other: Term) -> "Register":
        first, second = self.function.alike(chosen, other, lanes=self.lanes)
        # On x86 a scalar condition with vector operands becomes a branch.
        test = self.spread(first.lanes)
        text = f"select {test}, {first}, {second}"
        return self.function.pure(text, first.kind, first.lanes, test, first, second)

    def convert(self, op: str, kind: str) -> "Register":
        if kind == self.kind:
            return self
        text = f"{op} {self} to {type_name(kind, self.lanes)}"
        return self.function.pure(text, kind, self.lanes, self)

    def resize(self, kind: str) -> "Register":
        """A float, or a signed integer, in another width."""
        grow, shrink = ("fpext", "fptrunc") if self.is_float else ("sext", "trunc")
        return self.convert(grow if BITS[kind] > BITS[self.kind] else shrink, kind)

    def intrinsic(self, name: str, *others: Term) -> "Register":
        """An intrinsic whose operands and result have one type."""
        operands = self.function.alike(self, *others)
        first = operands[0]
        return self.function.call(f"llvm.{name}.{first.suffix}", first.kind, first.lanes, *operands)

    def times_plus(self, factor: Term, addend: Term) -> "Register":
        """With one rounding, where the processor can."""
        if self.is_float:
            return self.intrinsic("fmuladd", factor, addend)
        return self * factor + addend

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        lane = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.kind, self.kind)
        return lane if self.lanes == 1 else f"v{self.lanes}{lane}"

    def spread(self, lanes: int) -> "Register":
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.number is not None:
            return self.function.constant(self.number, self.kind, lanes)
        text = f"insertelement {type_name(self.kind, lanes)} poison, {self}, i32 0"
        return self.function.pure(text, self.kind, lanes, self).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Register | None" = None) -> "Register":
        """Lanes of this vector; numbers past its last are those of `other`."""
        other = other or self
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {other}, <{len(picks)} x i32> <{mask}>"
        return self.function.pure(text, self.kind, len(picks), self, other)

    def lane(self, number: int) -> "Register":
        if self.lanes == 1:
            return self
        return self.function.pure(f"extractelement {self}, i32 {number}", self.kind, 1, self)

    def plus(self, count: Term, kind: str) -> "Register":
        """This pointer moved by some elements of a kind."""
        step = count if isinstance(count, Register) else self.function.constant(count)
        if step.number == 0 and step.lanes == 1:
            return self
        text = f"getelementptr {kind}, {self}, {step}"
        return self.function.pure(text, "ptr", max(self.lanes, step.lanes), self, step)


def _folded(op: str, left: Register, right: Register) -> Register | None:
    """An operation on integers, if a constant makes it simpler."""
    if right.number is None:
        return right.binary(op, left) if left.number is not None and op in ("add", "mul") else None
    if left.number is not None and op in _FOLDED:
        return left.function.constant(_FOLDED[op](left.number, right.number), left.kind, left.lanes)
    if right.number == _NEUTRAL.get(op):
        return left
    return right if right.number == 0 and op == "mul" else None
