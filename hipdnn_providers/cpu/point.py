"""A kernel's Values at one point of its axes, or at a vector of neighbouring points."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler.access import Access, Accesses
from hipdnn_providers.compiler.index import Atom, Axis, Index, Lookup, Quotient
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import Buffer, Store, always
from hipdnn_providers.compiler.numbers import expand_cast, is_code
from hipdnn_providers.compiler.tensors import index_type
from hipdnn_providers.cpu import operations, vectors
from hipdnn_providers.cpu.function import CACHE_LINE, Function
from hipdnn_providers.cpu.operations import kind_of, memory_kind
from hipdnn_providers.cpu.register import Register, Term, stored_kind

# Streams that one loop asks for ahead of time.
_MOST_PREFETCHED = 6

type Run = tuple[Axis, ...]
"""Axes that every index walks as one, outermost first. The last stands for them all."""
type Supplier = Callable[[Point], Register]


def length_of(*runs: Run) -> Size:
    return product(axis.size for run in runs for axis in run)


def supplier(register: Register) -> Supplier:
    return lambda _: register


def _both(first: Register | None, second: Register | None) -> Register | None:
    return first & second if first and second else first or second


@dataclass(frozen=True)
class Lanes:
    """A vector whose lanes are consecutive along an axis, from the point's coordinate on."""

    axis: Axis | None
    count: int
    mask: Register | None = None
    is_aligned: bool = False
    """Whether that coordinate is a multiple of `count`."""


@dataclass(frozen=True)
class Point:
    """A value that does not vary along the lanes is a scalar."""

    function: Function
    coordinates: Mapping[Axis, Register] = field(default_factory=dict)
    lanes: Lanes = Lanes(None, 1)
    given: Mapping[Value, Supplier] = field(default_factory=dict)
    """The folds and accumulators, and any other value that was computed beforehand."""
    _known: dict[Value, Register] = field(default_factory=dict, init=False)

    def at(self, run: Run, position: Term) -> "Point":
        zero = self.function.constant(0)
        placed = dict.fromkeys(run, zero) | dict.fromkeys(run[-1:], self.function.integer(position))
        return replace(self, coordinates={**self.coordinates, **placed})

    def along(
        self, run: Run, count: int, mask: Register | None = None, *, is_aligned: bool = False
    ) -> "Point":
        return replace(self, lanes=Lanes(run[-1] if run else None, count, mask, is_aligned))

    def knowing(self, given: Mapping[Value, Supplier]) -> "Point":
        return replace(self, given={**self.given, **given})

    def position(self, run: Run) -> Register:
        return self.coordinates[run[-1]] if run else self.function.constant(0)

    def _is_known(self, value: Value) -> bool:
        return value in self._known and self._known[value].scope.is_open

    def value(self, value: Value) -> Register:
        if not self._is_known(value):
            for part in postorder([value], lambda part: part in self.given or self._is_known(part)):
                self._known[part] = self._emit(part)
            if value in self.given:
                self._known[value] = self.given[value](self)
        return self._known[value]

    def vector(self, value: Value) -> Register:
        return self.value(value).spread(self.lanes.count)

    def store(self, stores: Iterable[Store]) -> None:
        writes = []
        for store in stores:
            value, offset, condition = store.value, store.offset, None
            if value.op == "placed":
                offset += Index.of(Lookup(value.args[1]))
                value, condition = value.args[0], self.value(value.args[2])
            address = self.address(store.buffer, offset)
            writes.append((address, self._step(offset), self.value(value), condition))
        # Every value comes first, since an output may share an input's memory.
        for write in writes:
            self._store(*write)

    def address(self, buffer: Buffer, offset: Index) -> Register:
        """Of the first lane's element, or of each lane's if they are not evenly spaced."""
        address, kind = self.function.pointer(buffer), memory_kind(buffer.data_type)
        for part in self._parts(offset, "i64", self._stride, is_per_lane=False):
            address = address.plus(part, kind)
        return address

    def prefetch(self, accesses: Iterable[Access]) -> None:
        """Ask for the lanes' elements. The point may be out of range."""
        for access in accesses:
            address = self.address(access.buffer, access.offset)
            for first in range(0, self.lanes.count * access.buffer.element_bytes, CACHE_LINE):
                vectors.prefetch(address.plus(first, "i8"))

    def _emit(self, value: Value) -> Register:
        function, kind = self.function, kind_of(value.data_type)
        match value.op:
            case "const":
                return operations.constant(function, value.attr, value.data_type)
            case "size":
                return function.size(value.attr).resize(kind)
            case "scalar":
                scalar = function.scalar(value.attr, memory_kind(value.data_type))
                return scalar.differs(0) if value.data_type is DataType.BOOLEAN else scalar
            case "index":
                return self.index(value.attr, kind)
            case "load":
                return self._load(value)
            case "where" if filled := self._filled_load(value):
                return filled
            case "saved":
                return self.value(value.args[0])
            case "bitcast":
                return self.value(value.args[0]).convert("bitcast", kind)
            case "cast":
                source = value.args[0].data_type
                if is_code(source) or is_code(value.data_type):
                    return self.value(expand_cast(value))
                return operations.cast(self.value(value.args[0]), source, value.data_type)
        return operations.apply(value.op, *map(self.value, value.args))

    def index(self, index: Index, kind: str = "i64") -> Register:
        """Coordinates, unlike offsets, have small fixed factors, which are written out."""

        def number(size: Size) -> Register:
            is_fixed = isinstance(size, int)
            return self.function.constant(declared(size)) if is_fixed else self.function.size(size)

        return sum(self._parts(index, kind, number), self.function.constant(0, kind))

    def _stride(self, size: Size) -> Register:
        is_small = isinstance(size, int) and abs(size) <= 2
        return self.function.constant(declared(size)) if is_small else self.function.size(size)

    def _parts(
        self,
        index: Index,
        kind: str,
        number: Callable[[Size], Register],
        *,
        is_per_lane: bool = True,
    ) -> list[Register]:
        """Terms that add up to the index, with those of outer loops first."""
        parts = [number(index.constant).resize(kind)]
        for atom, factor in index.terms:
            amount = self._atom(atom)
            if amount.number != 0:
                parts.append(amount.resize(kind) * number(factor).resize(kind))
        step = self._step(index)
        if step != 0 and (is_per_lane or any(part.lanes > 1 for part in parts)):
            parts.append(self.function.ramp(self.lanes.count, kind) * number(step).resize(kind))
        return sorted(parts, key=lambda part: (part.lanes, part.scope.depth))

    def _step(self, index: Index) -> Size:
        return index.factor(self.lanes.axis) if self.lanes.axis else 0

    def _atom(self, atom: Atom) -> Register:
        if isinstance(atom, Axis):
            return self.coordinates[atom]
        if isinstance(atom, Lookup):
            return self.value(atom.value)
        source = self._first_lane() if self._is_uniform(atom) else self
        if not isinstance(atom.divisor, int):
            return source.index(atom.index) // self.function.size(atom.divisor)
        # Vectors of 32 bits divide by multiplying, and those of 64 lane by lane.
        return source.index(atom.index, kind_of(index_type(atom.index))) // atom.divisor

    def _is_uniform(self, quotient: Quotient) -> bool:
        """Whether a quotient of the lanes' axis is the same in all of them."""
        index, lanes = quotient.index, self.lanes
        if not lanes.is_aligned or self._step(index) != 1:
            return False
        others = [(atom, factor) for atom, factor in index.terms if atom != lanes.axis]
        sizes = [quotient.divisor, index.constant, *(factor for _, factor in others)]
        return all(isinstance(atom, Axis) for atom, _ in others) and all(
            isinstance(size, int) and size % lanes.count == 0 for size in sizes
        )

    def _first_lane(self) -> "Point":
        return replace(self, lanes=Lanes(None, 1))

    def _repeats(self, offset: Index) -> list[int] | None:
        """Each lane's distance from the first, if the offset only divides the lanes' axis."""
        axis, count = self.lanes.axis, self.lanes.count
        terms = [term for term in offset.terms if axis in Index.of(term[0]).axes]
        if len(terms) != 1 or offset.lookups or not self.lanes.is_aligned:
            return None
        ((atom, factor),) = terms
        if not isinstance(atom, Quotient) or factor != 1 or atom.index.terms != ((axis, 1),):
            return None
        start, divisor = atom.index.constant, atom.divisor
        if not isinstance(start, int) or not isinstance(divisor, int) or start < 0:
            return None
        is_periodic = count % divisor == 0 and divisor < count
        return [(start % divisor + n) // divisor for n in range(count)] if is_periodic else None

    def _spaced(self, address: Register, step: Size, kind: str) -> Register:
        return address.plus(self.function.ramp(self.lanes.count, "i64") * self._stride(step), kind)

    def _filled_load(self, value: Value) -> Register | None:
        """A choice between a load and a constant by the load's own guard, which it can make."""
        guard, chosen, fill = value.args
        loaded = chosen.args[0] if chosen.op == "cast" else chosen
        if fill.op != "const" or loaded.op != "load" or loaded.args[0] is not guard:
            return None
        if repr(fill.attr) in ("0", "0.0") and not is_code(loaded.data_type):
            return self.value(chosen)
        is_plain = chosen is loaded and loaded.data_type is DataType.FLOAT
        if is_plain and self.value(guard).lanes == 1 and self._step(loaded.attr[1]) in (0, 1):
            return self._load(loaded, self.value(fill))
        return None

    def _load(self, value: Value, fill: Register | None = None) -> Register:
        buffer, offset = value.attr
        function, kind, count = self.function, kind_of(buffer.data_type), self.lanes.count
        in_memory = memory_kind(buffer.data_type)
        guard = None if value.args[0] is always() else self.value(value.args[0])
        if vectors.has_masks(function, in_memory) and not fill and (picks := self._repeats(offset)):
            first = self._first_lane().address(buffer, offset)
            return vectors.read_repeated(first, kind, picks, _both(guard, self.lanes.mask))
        address, step = self.address(buffer, offset), self._step(offset)
        if guard is not None and guard.lanes == 1 and (step in (0, 1, 2) or address.lanes > 1):
            fill = fill or function.constant(0, in_memory)
            address, guard = vectors.guarded(address, guard, fill), None
        if step == 0 and address.lanes == 1 and guard is None:
            return vectors.read(address, kind)
        mask = _both(guard, self.lanes.mask)
        if address.lanes > 1:
            return vectors.read(address, kind, count, mask)

        def gathered() -> Register:
            return vectors.read(self._spaced(address, step, in_memory), kind, count, mask)

        def contiguous() -> Register:
            if mask is None or mask is self.lanes.mask or mask.lanes == 1:
                return vectors.read(address, kind, count, mask)
            if vectors.has_masks(function, in_memory):
                return vectors.read(address, kind, count, mask)
            # Without masked loads, a vector that lies wholly inside is worth a branch.
            return function.choose(
                vectors.any_lane(mask ^ True),
                lambda: vectors.read(address, kind, count, mask),
                lambda: vectors.read(address, kind, count),
            )

        if step == 2 and vectors.has_masks(function, in_memory):
            return vectors.read_even(address, kind, count, mask)
        if declared(step) != 1:
            return gathered()
        if step == 1:
            return contiguous()
        return function.choose(function.size(step).equals(1), contiguous, gathered)

    def _store(
        self, address: Register, step: Size, value: Register, condition: Register | None
    ) -> None:
        function, mask = self.function, self.lanes.mask
        if condition is not None and condition.lanes == 1:
            with function.when(condition):
                self._store(address, step, value, None)
            return
        if condition is not None:
            mask = _both(condition, mask)
        elif step == 0 and address.lanes == 1:
            vectors.store(address, value.lane(0))
            return
        value, kind = value.spread(self.lanes.count), stored_kind(value.kind)
        if address.lanes > 1 or step == 1:
            vectors.store(address, value, mask)
        elif declared(step) != 1:
            vectors.store(self._spaced(address, step, kind), value, mask)
        else:
            with function.when(function.size(step).equals(1)):
                vectors.store(address, value, mask)
            with function.when(function.size(step).differs(1)):
                vectors.store(self._spaced(address, step, kind), value, mask)


def streams_along(accesses: Accesses, run: Run) -> list[Access]:
    """Those that are worth a prefetch: plain, contiguous along the run, and not broadcast."""
    plain = (
        each
        for each in accesses.streams
        if run and all(isinstance(atom, Axis) for atom, _ in each.offset.terms)
    )
    found = {(each.buffer, each.offset.terms): each for each in plain if each.step(run[-1]) == 1}
    return list(found.values())[:_MOST_PREFETCHED]
