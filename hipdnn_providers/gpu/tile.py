"""Values and stores spelled over a tile: a block of points with a few dims."""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler.index import Atom, Axis, Index, Lookup, Quotient
from hipdnn_providers.compiler.ir import Value, const, postorder
from hipdnn_providers.compiler.kernel import Buffer, Store, always
from hipdnn_providers.compiler.numbers import expand_cast, is_code, unwiden
from hipdnn_providers.compiler.tensors import fold_identity, index_type
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Source
from hipdnn_providers.gpu.spelling import (
    WIDEN_BFLOAT16_PAIRS,
    fits_literal,
    literal,
    native_float8,
    pattern,
    register_type,
)


@dataclass(frozen=True)
class Span:
    """Axes that a tile walks as one, in row-major order."""

    axes: tuple[Axis, ...]
    position: str
    """A variable: a scalar, or a tensor that broadcasts against the tile."""
    mask: str | None = None
    """A variable that is true where the position is in range; None if it always is."""
    width: int = 1
    """Positions come in aligned runs of this many, which divides the contiguous axes' size."""
    dim: int | None = None
    """The tile's dim along which the position varies; None for a scalar."""
    start: str | None = None
    lanes: str | None = None
    """If given, the position is the scalar `start` (or 0) plus this, a range from 0."""
    aligns: Index | None = None
    """An offset that `start` brings to a multiple of `width`, though neither is one."""

    @property
    def is_wide(self) -> bool:
        return declared(product(axis.size for axis in self.axes)) > LARGEST_NARROW_SIZE


def arange(length: int, dim: int, rank: int) -> str:
    """0 to `length` along one dim of a tile."""
    subscript = ", ".join(":" if other == dim else "None" for other in range(rank))
    return f"tl.arange(0, {length})" + (f"[{subscript}]" if rank > 1 else "")


def precise_values(stores: Iterable[Store]) -> frozenset[Value]:
    """The values whose last digits show: those that reach more than a 16-bit float."""

    def hides_digits(data_type: DataType) -> bool:
        return is_float(data_type) and TYPES[data_type].bits <= 16

    wide = (store.value for store in stores if not hides_digits(store.value.data_type))
    return frozenset(postorder(wide, stop=lambda value: hides_digits(value.data_type)))


def _is_run(offset: Index, span: Span) -> bool:
    """Whether the offset's own terms walk all of a span's axes as one."""
    pairs = itertools.pairwise(span.axes)
    return all(offset.factor(outer) == offset.factor(inner) * inner.size for outer, inner in pairs)


def _filled_load(value: Value) -> Value | None:
    """The load whose masked lanes a `where` only replaces with a constant, as the load can."""
    if value.op != "where" or value.args[2].op != "const":
        return None
    condition, chosen, fill = value.args
    loaded = unwiden(chosen)
    info = TYPES[loaded.data_type]
    if loaded.op != "load" or loaded.args[0] is not condition or info.bits < 16:
        return None
    return loaded if fill.attr in (0, -1, math.inf, -math.inf) else None


def _is_fixed(value: Value) -> bool:
    """Whether it is a number that its users may spell in their own way, and so is not emitted."""
    return (value.args[0] if value.op == "cast" else value).op in ("const", "size")


def _fixed_reciprocal(value: Value) -> int | None:
    """The size of which a float32 quotient is the reciprocal, if the host can work that out."""
    one, divisor = value.args
    if one is not const(1, DataType.FLOAT) or divisor.op != "cast":
        return None
    size = divisor.args[0]
    return size.attr if size.op == "size" and isinstance(size.attr, int) else None


class Tile:
    """Emits each value once, when it is first asked for.

    A tile made `inside` another sees what that one has emitted, and its own variables end with it,
    as those of a loop's body do. It must not give other positions to axes that the outer one has.
    """

    def __init__(
        self,
        source: Source,
        shape: Sequence[int],
        spans: Sequence[Span],
        precise: frozenset[Value],
        known: Mapping[Hashable, str] | None = None,
    ) -> None:
        self.source = source
        self.shape = list(shape)
        self.spans = [span for span in spans if span.axes]
        self.names: ChainMap[Hashable, str] = ChainMap({}, dict(known or {}))
        """By Value, its variable. A main loop enters its accumulators here."""
        self.repeats_loads = False
        """Each thread loads its own copy of a vector that is broadcast over the outer dims.

        Triton would load it once and pass it around through shared memory, behind barriers.
        """
        self.widens_pairs = False
        """Vectors of bfloat16 widen by NVIDIA instructions of our own choice."""
        self.is_last_use = False
        """What is loaded and stored here is the first that the cache should give up."""
        self.writes_out_constants = False
        """An offset's constant is a literal, and so an instruction's immediate."""
        self._precise = precise

    def inside(self, *spans: Span, shape: Sequence[int] | None = None) -> "Tile":
        tile = Tile(self.source, shape or self.shape, [*self.spans, *spans], self._precise)
        tile.names = self.names.new_child()
        tile.repeats_loads, tile.widens_pairs = self.repeats_loads, self.widens_pairs
        tile.writes_out_constants = self.writes_out_constants
        return tile

    def value(self, value: Value) -> str:
        """The variable that holds a value."""
        for part in self._pending([value]):
            if (part is value or not _is_fixed(part)) and part not in self.names:
                self.names[part] = self._emit(part)
        return self.names[value]

    def _pending(self, values: Iterable[Value]) -> list[Value]:
        """The parts not yet emitted, with a note of each load that is to fill its masked lanes."""
        parts = list(postorder(values, stop=self.names.__contains__))
        for part in parts:
            if (loaded := _filled_load(part)) and loaded not in self.names:
                self.names.setdefault((loaded, "fill"), literal(part.args[2].attr))
        return parts

    def prepare(self, values: Iterable[Value], wanted: Callable[[Value], bool]) -> None:
        """Emit now the wanted parts of `values`, of those that this tile's spans settle."""
        own = {axis for span in self.spans for axis in span.axes}
        waiting: set[Value] = set()
        for part in self._pending(values):
            is_pending = part.op in ("fold", "accumulator") or not own >= part.axes
            if is_pending or not waiting.isdisjoint(part.args):
                waiting.add(part)
            elif not _is_fixed(part) and wanted(part):
                self.value(part)

    def store(self, stores: Sequence[Store], condition: str | None = None) -> None:
        # Every value comes first, since an output may share an input's memory.
        values = [self.value(store.value) for store in stores]
        for store, value in zip(stores, values, strict=True):
            if store.buffer.data_type is DataType.BOOLEAN:
                value = f"{value}.to(tl.uint8)"
            address = self.address(store.buffer, store.offset, is_tensor=True)
            inside = None
            if store.value.op == "placed":
                start, inside = map(self.value, store.value.args[1:])
                address = f"{address} + {start}"
            mask = self.mask(store.axes, condition, inside)
            self.source.line(
                f"tl.store({address}, {value}{f', mask={mask}' if mask else ''}{self._eviction})"
            )

    def mask(self, axes: frozenset[Axis], *conditions: str | None) -> str | None:
        """Where the spans that hold `axes` are in range, and the conditions hold."""
        masks = [span.mask for span in self.spans if not axes.isdisjoint(span.axes)]
        parts = [part for part in dict.fromkeys([*masks, *conditions]) if part]
        if len(parts) < 2:
            return parts[0] if parts else None
        return self._once(tuple(parts), lambda: " & ".join(parts), "mask")

    def term(self, fold: Value) -> str:
        """A fold's body, with its identity where the folded axes are out of range."""
        kind, axes = fold.attr
        body, mask = self.value(fold.args[0]), self.mask(axes)
        identity = literal(fold_identity(kind, fold.data_type))
        return f"tl.where({mask}, {body}, {identity})" if mask else body

    def fold(self, folds: Sequence[Value], terms: Sequence[str] | None = None) -> None:
        """Reduce folds over the same axes together, so that they share their barriers."""
        terms = terms or [self.term(fold) for fold in folds]
        dims = [span.dim for span in self.spans if not folds[0].attr[1].isdisjoint(span.axes)]
        results = self.reduce(folds, terms, sorted(dim for dim in dims if dim is not None))
        self.names.update(zip(folds, results, strict=True))

    def reduce(self, folds: Sequence[Value], terms: Sequence[str], dims: list[int]) -> list[str]:
        """Combine each of `terms` along some dims of the tile, as its fold does."""
        kinds = [(fold.attr[0], fold.data_type) for fold in folds]
        combine = "_".join(["fold", *(f"{op}{'f' * is_float(kind)}" for op, kind in kinds)])
        left, right = ([f"{side}{n}" for n in range(len(folds))] for side in "ab")
        steps = [pattern(*kind).format(a, b) for kind, a, b in zip(kinds, left, right, strict=True)]
        self.source.helper(
            f"def {combine}({', '.join(left + right)}):\n    return {', '.join(steps)}"
        )
        names = [self.source.assign(f"tl.broadcast_to({term}, {self.shape})") for term in terms]
        if not dims:
            return names
        if dims == [0] and len(self.shape) == 2 and self.shape[0] <= 32 and self.shape[1] >= 64:
            return self._reduce_columns(names, combine)
        if len(dims) == len(self.shape) > 1:
            # As one dim, threads exchange values once. Triton 3.6 reduces wrongly over the layout
            # that a reshape which keeps the order leaves, so this one may reorder.
            flat = f"[{math.prod(self.shape)}], can_reorder=True"
            names = [self.source.assign(f"tl.reshape({name}, {flat})") for name in names]
        is_total = len(dims) == len(self.shape)
        for dim in [0] if is_total else dims:
            operands = names[0] if len(names) == 1 else f"({', '.join(names)})"
            names = [self.source.fresh("folded") for _ in names]
            reduction = f"tl.reduce({operands}, {dim}, {combine}, keep_dims={not is_total})"
            self.source.line(f"{', '.join(names)} = {reduction}")
        return names

    def _reduce_columns(self, names: list[str], combine: str) -> list[str]:
        """Halve a wide tile down to one row.

        Triton then moves each column into one thread, through shared memory without the 32-way
        bank conflicts that its own reduction has here.
        """
        source, (rows, columns) = self.source, self.shape
        names = [source.assign(f"tl.trans({name})") for name in names]
        while rows := rows // 2:
            halves = [(source.fresh("half"), source.fresh("half")) for _ in names]
            for name, pair in zip(names, halves, strict=True):
                source.line(
                    f"{', '.join(pair)} = tl.split(tl.reshape({name}, {[columns, rows, 2]}))"
                )
            names = [source.fresh("folded") for _ in names]
            operands = ", ".join(pair[side] for side in (0, 1) for pair in halves)
            source.line(f"{', '.join(names)} = {combine}({operands})")
        return [
            source.assign(f"tl.reshape({name}, [{columns}])[None, :]", "folded") for name in names
        ]

    def _once(self, key: Hashable, expression: Callable[[], str], hint: str) -> str:
        if key not in self.names:
            self.names[key] = self.source.assign(expression(), hint)
        return self.names[key]

    def _emit(self, value: Value) -> str:
        source = self.source
        match value.op:
            case "load":
                fill = self.names.maps[0].get((value, "fill"))
                return self._load(value, f", other={fill}" if fill else "")
            case "where" if self._is_filled(value):
                return self.value(value.args[1])
            case "index":
                return source.assign(self._index(value.attr, value.data_type), "index")
            case "const":
                kind = register_type(value.data_type)
                return source.assign(f"tl.full([], {literal(value.attr)}, {kind})")
            case "lt" if value.args[1].op == "size":
                # The promise lets a mask stay the same across a vector.
                limit = value.args[1]
                name = source.integer(limit.attr, multiple_of=self._width, key=limit)
                return source.assign(f"{self.value(value.args[0])} < {name}")
            case "size":
                name = source.integer(value.attr, key=value)
                return source.assign(f"{name}.to({register_type(value.data_type)})")
            case "scalar":
                return source.assign(self._scalar(value))
            case "div" if (count := _fixed_reciprocal(value)) is not None:
                return source.real(1 / count, "share", key=value)
            case "saved" | "placed":
                return self.value(value.args[0])
            case "fold":
                self.fold([value])
                return self.names[value]
            case "cast":
                return self._cast(value)
            case "bitcast":
                kind = register_type(value.data_type)
                return source.assign(f"{self.value(value.args[0])}.to({kind}, bitcast=True)")
        spelled = pattern(value.op, value.args[-1].data_type, is_rough=value not in self._precise)
        takes_literals = "libdevice" not in spelled and "_rn" not in spelled
        has_variable = any(arg.op != "const" for arg in value.args[value.op == "where" :])
        operands = [
            literal(arg.attr)
            if arg.op == "const" and takes_literals and has_variable and fits_literal(arg)
            else self.value(arg)
            for arg in value.args
        ]
        return source.assign(spelled.format(*operands))

    def _is_filled(self, where: Value) -> bool:
        loaded = _filled_load(where)
        # The note counts only in the scope that emitted the load.
        scope = next((names for names in self.names.maps if loaded in names), {})
        return loaded is not None and scope.get((loaded, "fill")) == literal(where.args[2].attr)

    @property
    def _eviction(self) -> str:
        return ', eviction_policy="evict_first"' if self.is_last_use else ""

    @property
    def _width(self) -> int:
        return max((span.width for span in self.spans), default=1)

    def _scalar(self, value: Value) -> str:
        name = self.source.scalar(value.attr)
        if value.data_type is DataType.BOOLEAN:
            return f"{name} != 0"
        return f"{name}.to({register_type(value.data_type)}, bitcast=True)"

    def _cast(self, value: Value) -> str:
        (operand,) = value.args
        name, result = self.value(operand), register_type(value.data_type)
        if float8 := native_float8(value.data_type, self.source.target):
            return self.source.assign(f"{name}.to({float8}).to(tl.uint8, bitcast=True)")
        if float8 := native_float8(operand.data_type, self.source.target):
            return self.source.assign(f"{name}.to({float8}, bitcast=True).to({result})")
        if is_code(value.data_type) or is_code(operand.data_type):
            return self.value(expand_cast(value))
        if self._is_packed_bfloat16(operand):
            return self.source.assign(WIDEN_BFLOAT16_PAIRS.format(name))
        return self.source.assign(f"{name}.to({result})")

    def _is_packed_bfloat16(self, value: Value) -> bool:
        """Whether it is a vector on NVIDIA, whose elements lie two to a register."""
        vectors = (span for span in self.spans if span.lanes and span.width > 1)
        is_pairable = self.widens_pairs and value.data_type is DataType.BFLOAT16
        return is_pairable and any(span.axes[-1] in value.axes for span in vectors)

    def padded_load(self, value: Value, pointee: str | None = None) -> str:
        """A load that gives 0 where it is masked; as another Triton type, if one is named."""
        return self._load(value, ", other=0.0" if pointee else ", other=0", pointee)

    def _load(self, value: Value, other: str = "", pointee: str | None = None) -> str:
        buffer, offset = value.attr
        guard = None if value.args[0] is always() else self.value(value.args[0])
        mask = self.mask(value.axes, guard)
        dims = {span.dim for span in self.spans if not value.axes.isdisjoint(span.axes)} - {None}
        address = self.address(buffer, offset, is_tensor=bool(mask and (guard or dims)))
        if self.repeats_loads and len(self.shape) - 1 in dims and 0 not in dims:
            address = f"tl.broadcast_to({address}, {self.shape})"
        if pointee:
            pointer = self.source.pointer(buffer)
            address = address.replace(pointer, f"{pointer}.to(tl.pointer_type({pointee}))", 1)
        loaded = f"tl.load({address}{f', mask={mask}{other}' if mask else ''}{self._eviction})"
        return self.source.assign(
            f"{loaded} != 0" if buffer.data_type is DataType.BOOLEAN else loaded, "loaded"
        )

    def offset(self, offset: Index) -> str:
        """An offset's low 32 bits."""

        def number(size: Size) -> str:
            return self.source.integer(size, "stride")

        return self.source.assign(
            " + ".join([*self._terms(offset, number, False), number(offset.constant)])
        )

    def address(self, buffer: Buffer, offset: Index, *, is_tensor: bool) -> str:
        """The offset's factors become parameters, so that the kernel serves other sizes."""
        is_wide = buffer.needs_wide_offsets
        contiguous = [span for span in self.spans if offset.factor(span.axes[-1]) == 1]
        width = max((span.width for span in contiguous), default=1)

        positions = itertools.count()

        def number(size: Size) -> str:
            if size in (1, -1):
                return str(size)
            return self.source.integer(
                size,
                "stride",
                multiple_of=width,
                is_wide=is_wide,
                key=(offset.terms, next(positions)),
            )

        def varying_part() -> str:
            return " + ".join(self._terms(offset, number, is_wide))

        # Lanes that are added to the pointer last become the instructions' immediate offsets.
        run = next((span for span in contiguous if span.lanes and _is_run(offset, span)), None)
        if run:
            offset = Index(tuple(t for t in offset.terms if t[0] not in run.axes), offset.constant)
        parts = (
            [self._once((offset.terms, is_wide, width), varying_part, "offset")]
            if offset.terms
            else []
        )
        last = [str(run.lanes)] if run else []
        if self.writes_out_constants and isinstance(offset.constant, int) and not is_wide:
            last.append(str(offset.constant))
        elif offset.constant != 0:
            parts.append(number(offset.constant))
        if run and run.start:
            parts.append(run.start)
        varying = (span for span in self.spans if span.dim is not None)
        if is_tensor and not run and all(offset.axes.isdisjoint(span.axes) for span in varying):
            parts.append(f"tl.zeros({[1] * len(self.shape)}, tl.int32)")
        if run and run.aligns == offset:
            parts = [f"tl.multiple_of({' + '.join(parts)}, {width})"]
        parts = [f"({' + '.join(parts)})"] if len(parts) > 1 else parts
        return " + ".join([self.source.pointer(buffer), *parts, *last])

    def _index(self, index: Index, data_type: DataType = DataType.INT32) -> str:
        """Coordinates, unlike offsets, have small fixed factors, which are written out."""

        def number(size: Size) -> str:
            return str(size) if isinstance(size, int) else self.source.integer(size)

        is_wide = data_type is DataType.INT64
        parts = self._terms(index, number, is_wide)
        if index.constant != 0 or not parts:
            parts.append(number(index.constant))
        total = " + ".join(parts)
        return total if index.terms else f"{total}.to({register_type(data_type)})"

    def _terms(self, index: Index, number: Callable[[Size], str], is_wide: bool) -> list[str]:
        scaled: list[tuple[str, Size]] = []
        for span in self.spans:
            first = 0
            for end, axis in enumerate(span.axes, 1):
                following = span.axes[end] if end < len(span.axes) else None
                if following and index.factor(axis) == index.factor(following) * following.size:
                    continue
                if index.factor(axis) != 0:
                    scaled.append((self._coordinate(span, first, end), index.factor(axis)))
                first = end
        others = ((atom, factor) for atom, factor in index.terms if not isinstance(atom, Axis))
        scaled += [(self._atom(atom, is_wide), factor) for atom, factor in others]
        widened = ((f"{name}.to(tl.int64)" if is_wide else name, n) for name, n in scaled)
        return [name if factor == 1 else f"{name} * {number(factor)}" for name, factor in widened]

    def _atom(self, atom: Atom, is_wide: bool) -> str:
        if isinstance(atom, Lookup):
            return self.value(atom.value)
        assert isinstance(atom, Quotient)
        is_wide = is_wide or index_type(atom.index) is DataType.INT64

        def quotient() -> str:
            numerator = (
                f"({self._index(atom.index, DataType.INT64 if is_wide else DataType.INT32)})"
            )
            if isinstance(atom.divisor, int):
                return f"{numerator} // {atom.divisor}"
            return self.source.divide(numerator, atom.divisor, is_wide=is_wide)

        return self._once((atom, is_wide), quotient, "quotient")

    def _coordinate(self, span: Span, first: int, end: int) -> str:
        """The position along the axes `first` to `end` of a span, taken as one."""
        if first == 0:
            return self._leading(span, end)

        def remainder() -> str:
            size = product(axis.size for axis in span.axes[first:end])
            width = span.width if end == len(span.axes) else 1
            length = self.source.integer(size, multiple_of=width, key=span.axes[first:end])
            return f"{self._leading(span, end)} - {self._leading(span, first)} * {length}"

        return self._once((span, first, end), remainder, "coordinate")

    def _leading(self, span: Span, end: int) -> str:
        """The position along a span's axes before `end`."""
        if end == len(span.axes):
            return span.position
        if (span, end) not in self.names:
            numerator, divisor = span.position, product(axis.size for axis in span.axes[end:])
            if span.width > 1 and isinstance(divisor, int) and divisor % span.width == 0:
                # Dividing whole runs shows Triton that the quotient is the same across each.
                numerator, divisor = f"{numerator} // {span.width}", divisor // span.width
            self.names[span, end] = self.source.divide(
                numerator, divisor, is_wide=span.is_wide, key=span.axes[end:]
            )
        return self.names[span, end]
