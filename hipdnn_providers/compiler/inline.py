"""Turning a tensor's Value into the expression of one of its elements."""

from collections.abc import Callable, Generator
from dataclasses import replace

from hipdnn_backend.model import TYPES, DataType
from hipdnn_providers.compiler.index import (
    Atom,
    Coordinates,
    Index,
    Lookup,
    Shape,
    axes_of,
    dot,
)
from hipdnn_providers.compiler.ir import Value, bitcast, cast, make, size_value, where
from hipdnn_providers.compiler.kernel import Buffer, always, both, index_value, load
from hipdnn_providers.compiler.tensors import View, aligned

type Request = tuple[Value, Coordinates, Value]
"""A tensor, where to read it, and the guard under which the coordinates are in range."""
type Expansion = Generator[Request, Value, Value]


class Inliner:
    """Expands views and elementwise operations down to inputs and roots, which `read` supplies."""

    def __init__(
        self, is_root: Callable[[Value], bool], read: Callable[[Value, Coordinates, Value], Value]
    ) -> None:
        self._is_root = is_root
        self._read = read
        self.expanded: dict[Request, Value] = {}

    def element(self, value: Value, coordinates: Coordinates, *, opened: bool = False) -> Value:
        """One element of `value`. If `opened`, it is computed even if it is a root."""
        # Generators on a stack of our own, since a chain may be deeper than Python's.
        request = (value, coordinates, always())
        stack = [(request, self._expand(*request) if opened else self._forward(request))]
        result: Value | None = None
        while stack:
            try:
                request = next(stack[-1][1]) if result is None else stack[-1][1].send(result)
            except StopIteration as finished:
                result = self.expanded[stack.pop()[0]] = finished.value
                continue
            result = self.expanded.get(request)
            if result is None and (request[0].op == "input" or self._is_root(request[0])):
                result = self.expanded[request] = self._read(*request)
            elif result is None:
                stack.append((request, self._expand(*request)))
        assert result is not None
        return result

    def _forward(self, request: Request) -> Expansion:
        return (yield request)

    def _expand(self, value: Value, coordinates: Coordinates, guard: Value) -> Expansion:
        if value.op == "view":
            return (yield from self._expand_view(value, coordinates, guard))
        if value.op == "iota":
            index = value.attr.substitute(_positions(value, coordinates))
            return cast(index_value(index), value.data_type)
        args = []
        for arg in value.args:
            args.append((yield arg, aligned(coordinates, arg.shape), guard))
        if value.op in ("copy", "materialize"):
            return args[0]
        return make(value.op, tuple(args), value.data_type, attr=value.attr)

    def _expand_view(self, value: Value, coordinates: Coordinates, guard: Value) -> Expansion:
        source, *lookups = value.args
        spec: View = value.attr
        replacements = _positions(value, coordinates)
        for lookup in lookups:
            found = yield lookup, aligned(coordinates, lookup.shape), guard
            replacements[Lookup(lookup)] = Index.of(Lookup(found))
        picked = tuple(index.substitute(replacements) for index in spec.coordinates)
        inside = always()
        if spec.fill is not None:
            for condition in _range_checks(spec.coordinates, picked, source.shape):
                inside = both(inside, condition)
        element = yield source, aligned(picked, source.shape), both(guard, inside)
        if spec.fill is None or inside is always():
            return element
        return where(inside, element, spec.fill)


def _positions(value: Value, coordinates: Coordinates) -> dict[Atom, Index]:
    return dict(zip(axes_of(value.shape), coordinates, strict=True))


def _range_checks(general: Coordinates, picked: Coordinates, shape: Shape) -> list[Value]:
    checks = []
    for pattern, index, size in zip(general, picked, shape, strict=True):
        if pattern.is_axis_of(size):
            continue
        bounds = pattern.bounds
        if bounds is None or bounds[0] < 0:
            checks.append(index_value(index) >= 0)
        if bounds is None or not isinstance(size, int) or bounds[1] >= size:
            checks.append(index_value(index) < size_value(size))
    return checks


def as_bytes(buffer: Buffer) -> Buffer:
    """The memory of a packed tensor."""
    count = TYPES[buffer.data_type].byte_size(buffer.extent)
    return replace(buffer, data_type=DataType.UINT8, shape=(count,), strides=(1,))


def load_element(buffer: Buffer, coordinates: Coordinates, guard: Value) -> Value:
    offset = dot(coordinates, buffer.strides)
    bits = TYPES[buffer.data_type].bits
    if bits >= 8 or buffer.uid is None:
        return load(buffer, offset, guard)
    memory, first_bit = as_bytes(buffer), offset * bits
    shift = cast(index_value(first_bit % 8), DataType.INT32)
    word = cast(load(memory, first_bit // 8, guard), DataType.INT32)
    if 8 % bits:
        spills = both(guard, shift > 8 - bits)
        word |= cast(load(memory, first_bit // 8 + 1, spills), DataType.INT32) << 8
    return bitcast(cast((word >> shift) & ((1 << bits) - 1), DataType.UINT8), buffer.data_type)
