"""Values and stores spelled over a tile: a block of points with a few dims."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_providers.compiler.ir import Value, const, postorder
from hipdnn_providers.compiler.kernel import Store, always
from hipdnn_providers.compiler.numbers import expand_cast, is_code, unwiden
from hipdnn_providers.compiler.tensors import fold_identity
from hipdnn_providers.gpu.folding import reduce_tile
from hipdnn_providers.gpu.positions import Positions, Span
from hipdnn_providers.gpu.source import Source
from hipdnn_providers.gpu.spelling import (
    WIDEN_BFLOAT16_PAIRS,
    fits_literal,
    literal,
    native_float8,
    pattern,
    register_type,
)


def precise_values(stores: Iterable[Store]) -> frozenset[Value]:
    """The values whose last digits show: those that reach more than a 16-bit float."""

    def hides_digits(data_type: DataType) -> bool:
        return is_float(data_type) and TYPES[data_type].bits <= 16

    wide = (store.value for store in stores if not hides_digits(store.value.data_type))
    return frozenset(postorder(wide, stop=lambda value: hides_digits(value.data_type)))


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


class Tile(Positions):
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
        super().__init__(source, shape, spans, known)
        self.repeats_loads = False
        """Each thread loads its own copy of a vector that is broadcast over the outer dims.

        Triton would load it once and pass it around through shared memory, behind barriers.
        """
        self.widens_pairs = False
        """Vectors of bfloat16 widen by NVIDIA instructions of our own choice."""
        self.is_last_use = False
        """What is loaded and stored here is the first that the cache should give up."""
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
        return reduce_tile(self.source, self.shape, folds, terms, dims)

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
