"""The compiler's one node type.

Lowering builds Values that are whole tensors: inputs, views, reductions, anchors and elementwise
operations. Fusion turns them into Values that are one element, as a function of a kernel's axes:
loads, indices, folds, accumulators and the same elementwise operations.
"""

import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_plugin_sdk.sizes import Size, declared
from hipdnn_providers.compiler.index import Axis, Shape

# Operands are FLOAT or DOUBLE. `div` may be a few ulp off where only 16-bit floats are stored.
FLOAT_FUNCTIONS = frozenset(
    {"exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "tanh", "sin", "cos", "tan"}
    | {"floor", "ceil", "rint", "pow", "exact_div"}
)
# Operands are FLOAT, DOUBLE, INT32 or INT64. Integers wrap; their `div` and `rem` truncate and
# never see a divisor of 0 or -1. `min` and `max` pass NaN on.
ARITHMETIC = frozenset({"add", "sub", "mul", "div", "rem", "min", "max", "neg", "abs"})
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
# Operands are integers, or BOOLEAN for the first three. `shr` keeps the sign.
BITWISE = frozenset({"and", "or", "xor", "shl", "shr"})
# `cast` rounds floats to nearest even and wraps integers. From float to integer it sees only whole
# numbers in range. HALF, BFLOAT16 and the narrow floats are cast only to and from FLOAT.
ELEMENTWISE = FLOAT_FUNCTIONS | ARITHMETIC | COMPARISONS | BITWISE | {"where", "cast", "bitcast"}

type Number = float | int | bool
type Operand = Value | Number

_interned = threading.local()


class Value:
    """Immutable and interned: equal expressions are the same object. Create one with `make`."""

    __slots__ = ("__weakref__", "args", "attr", "axes", "data_type", "op", "shape")

    op: str
    args: tuple["Value", ...]
    attr: Any
    data_type: DataType
    shape: Shape
    """Of a tensor; () inside a kernel."""
    axes: frozenset[Axis]
    """Inside a kernel, the axes that it varies along."""

    def __repr__(self) -> str:
        return f"<{self.op} {self.data_type.name} {[declared(size) for size in self.shape]}>"

    def __add__(self, other: Operand) -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return apply("div", other, self)

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __lt__(self, other: Operand) -> "Value":
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> "Value":
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> "Value":
        return apply("le", other, self)

    def __and__(self, other: Operand) -> "Value":
        return apply("and", self, other)

    def __or__(self, other: Operand) -> "Value":
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> "Value":
        return apply("xor", self, other)

    def __invert__(self) -> "Value":
        return apply("xor", self, True)

    def __lshift__(self, other: Operand) -> "Value":
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> "Value":
        return apply("shr", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Operand) -> "Value":
        return apply("eq", self, other)

    def differs(self, other: Operand) -> "Value":
        return apply("ne", self, other)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def volume(self) -> int:
        """The most elements that the tensor can have."""
        return math.prod(map(declared, self.shape))

    @property
    def byte_count(self) -> int:
        return TYPES[self.data_type].byte_size(self.volume)


def make(
    op: str,
    args: tuple[Value, ...],
    data_type: DataType,
    shape: Iterable[Size] = (),
    attr: Hashable = None,
    axes: frozenset[Axis] | None = None,
) -> Value:
    shape = tuple(1 if declared(size) == 1 else size for size in shape)
    if not hasattr(_interned, "values"):
        _interned.values = weakref.WeakValueDictionary()
    # Spelled out, NaN equals itself and -0.0 differs from 0.0.
    key = (op, args, data_type, shape, repr(attr) if op == "const" else attr, axes)
    value: Value | None = _interned.values.get(key)
    if value is None:
        value = _interned.values[key] = Value()
        value.op, value.args, value.attr = op, args, attr
        value.data_type, value.shape = data_type, shape
        value.axes = frozenset().union(*(arg.axes for arg in args)) if axes is None else axes
    return value


def const(number: Number, data_type: DataType) -> Value:
    kind = {"float": float, "integer": int, "boolean": bool}[TYPES[data_type].kind]
    return make("const", (), data_type, attr=kind(number))


def size_value(size: Size) -> Value:
    """A size as a number. It reaches a kernel as an argument, so other sizes share the code."""
    return make("size", (), DataType.INT32 if declared(size) < 2**31 else DataType.INT64, attr=size)


def broadcast_shape(values: Iterable[Value]) -> Shape:
    """NumPy's rule. Where symbolic sizes meet, the first stands for both."""
    shape: Shape = ()
    for value in values:
        rank = max(len(shape), value.rank)
        left, right = ((1,) * (rank - len(dims)) + dims for dims in (shape, value.shape))
        shape = tuple(other if own == 1 else own for own, other in zip(left, right, strict=True))
    return shape


def _alike(operands: Iterable[Operand]) -> tuple[Value, ...]:
    operands = tuple(operands)
    types = {operand.data_type for operand in operands if isinstance(operand, Value)}
    if types == {DataType.INT32, DataType.INT64}:
        types = {DataType.INT64}
    (data_type,) = types
    return tuple(
        cast(operand, data_type) if isinstance(operand, Value) else const(operand, data_type)
        for operand in operands
    )


def apply(op: str, *operands: Operand) -> Value:
    """An elementwise operation on operands of one type; plain numbers take that type."""
    args = _alike(operands)
    if op == "mul":
        for factor, other in (args, args[::-1]):
            if factor.op == "const" and factor.attr == 1:
                return other
    data_type = DataType.BOOLEAN if op in COMPARISONS else args[0].data_type
    return make(op, args, data_type, broadcast_shape(args))


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    args = (condition, *_alike((chosen, other)))
    return make("where", args, args[1].data_type, broadcast_shape(args))


def clamp(value: Value, low: Operand, high: Operand) -> Value:
    return apply("min", apply("max", value, low), high)


def cast(value: Value, data_type: DataType) -> Value:
    """The machine's conversion. `numbers.convert` is the one with the graph's rounding rules."""
    if value.data_type is data_type:
        return value
    if value.op == "cast" and value.args[0].data_type is data_type:
        narrow, wide = TYPES[data_type], TYPES[value.data_type]
        if narrow.kind == wide.kind and narrow.bits < wide.bits:
            return value.args[0]
    if value.op == "const" and data_type is DataType.DOUBLE and not is_float(value.data_type):
        return const(value.attr, data_type)
    return make("cast", (value,), data_type, value.shape)


def bitcast(value: Value, data_type: DataType) -> Value:
    """The same bits as another type. A type under 8 bits sits in the low bits of a UINT8."""
    if value.op == "bitcast":
        value = value.args[0]
    if value.data_type is data_type:
        return value
    return make("bitcast", (value,), data_type, value.shape)


def postorder(
    values: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False
) -> Iterator[Value]:
    """Each value once, after its arguments. One for which `stop` holds is left out, unopened."""
    seen: set[Value] = set()
    stack = [(value, False) for value in reversed(list(values))]
    while stack:
        value, is_open = stack.pop()
        if is_open:
            yield value
        elif value not in seen and not stop(value):
            seen.add(value)
            stack.append((value, True))
            stack.extend((arg, False) for arg in reversed(value.args))
