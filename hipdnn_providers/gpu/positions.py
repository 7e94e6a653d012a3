"""Where the points of a tile lie: their coordinates, masks and addresses."""

import itertools
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler.access import slope
from hipdnn_providers.compiler.index import Atom, Axis, Index, Lookup, Quotient
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.tensors import index_type
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Source
from hipdnn_providers.gpu.spelling import register_type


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


def _is_run(offset: Index, span: Span) -> bool:
    """Whether the offset's own terms walk all of a span's axes as one."""
    pairs = itertools.pairwise(span.axes)
    return all(offset.factor(outer) == offset.factor(inner) * inner.size for outer, inner in pairs)


def _is_seen(offset: Index, span: Span) -> bool:
    """Whether Triton can tell that the offset is contiguous along a span."""
    return offset.factor(span.axes[-1]) == 1 and (span.width > 1 or _is_run(offset, span))


class Positions(ABC):
    """Spells indices over a tile's spans, each part once."""

    def __init__(
        self,
        source: Source,
        shape: Sequence[int],
        spans: Sequence[Span],
        known: Mapping[Hashable, str] | None = None,
    ) -> None:
        self.source = source
        self.shape = list(shape)
        self.spans = [span for span in spans if span.axes]
        self.names: ChainMap[Hashable, str] = ChainMap({}, dict(known or {}))
        """By Value or part of an index, its variable. A main loop enters its accumulators here."""
        self.writes_out_constants = False
        """An offset's constant is a literal, and so an instruction's immediate."""

    @abstractmethod
    def value(self, value: Value) -> str:
        """The variable that holds a value, such as one that an index looks up."""

    def mask(self, axes: frozenset[Axis], *conditions: str | None) -> str | None:
        """Where the spans that hold `axes` are in range, and the conditions hold."""
        masks = [span.mask for span in self.spans if not axes.isdisjoint(span.axes)]
        parts = [part for part in dict.fromkeys([*masks, *conditions]) if part]
        if len(parts) < 2:
            return parts[0] if parts else None
        return self._once(tuple(parts), lambda: " & ".join(parts), "mask")

    def _once(self, key: Hashable, expression: Callable[[], str], hint: str) -> str:
        if key not in self.names:
            self.names[key] = self.source.assign(expression(), hint)
        return self.names[key]

    def offset(self, offset: Index) -> str:
        """An offset's low 32 bits."""

        def number(size: Size) -> str:
            return self.source.integer(size, "stride")

        return self.source.assign(
            " + ".join([*self._terms(offset, number, False), number(offset.constant)])
        )

    def address(self, buffer: Buffer, offset: Index, *, is_tensor: bool) -> str:
        """The offset's factors become parameters, so that the kernel serves other sizes.

        The terms of a 32-bit offset may wrap around, which is right as long as all are 32 bits.
        """
        is_wide = buffer.needs_wide_offsets
        contiguous = [span for span in self.spans if offset.factor(span.axes[-1]) == 1]
        width = max((span.width for span in contiguous), default=1)

        positions = itertools.count()

        def number(size: Size) -> str:
            if size in (1, -1):
                return str(size)
            key = (offset.terms, next(positions))
            name = self.source.integer(size, "stride", multiple_of=width, is_wide=is_wide, key=key)
            wraps = not is_wide and abs(declared(size)) > LARGEST_NARROW_SIZE
            return f"{name}.to(tl.int32)" if wraps else name

        def varying_part() -> str:
            total = " + ".join(self._terms(offset, number, is_wide))
            return total if run else self._steered(total, offset)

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

    def _steered(self, total: str, offset: Index) -> str:
        """Has neighbouring threads take neighbouring addresses, where Triton sees no contiguity.

        It would then lay them along dim 0. With no alignment, the hint allows no vectors.
        """
        vectors = (span for span in self.spans if span.dim is not None)
        steps = {span: abs(slope(offset, span.axes[-1])) for span in vectors}
        nearest = min((span for span in steps if steps[span]), key=steps.__getitem__, default=None)
        if nearest is None or not nearest.dim or any(_is_seen(offset, span) for span in steps):
            return total
        lengths = [1 + (dim == nearest.dim) for dim in range(len(self.shape))]
        return f"tl.multiple_of(tl.max_contiguous({total}, {lengths}), {[1] * len(lengths)})"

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
            name, data_type = self.value(atom.value), atom.value.data_type
        else:
            assert isinstance(atom, Quotient)
            data_type = DataType.INT64 if is_wide else index_type(atom.index)
            name = self._once(
                (atom, data_type), lambda: self._quotient(atom, data_type), "quotient"
            )
        return f"{name}.to(tl.int32)" if data_type is DataType.INT64 and not is_wide else name

    def _quotient(self, atom: Quotient, data_type: DataType) -> str:
        numerator = f"({self._index(atom.index, data_type)})"
        if isinstance(atom.divisor, int):
            return f"{numerator} // {atom.divisor}"
        return self.source.divide(numerator, atom.divisor, is_wide=data_type is DataType.INT64)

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
