"""Axes cut into tiles, and the variables that say where a tile is."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import Size, ceil_div, product
from hipdnn_providers.compiler.index import Axis, volume
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Source

ROWS_TOGETHER = 8
"""Neighbouring blocks cover this many tiles of rows, so that what they load fits the cache."""


@dataclass(frozen=True)
class Part:
    """Axes that are walked as one, `length` positions a tile."""

    axes: tuple[Axis, ...]
    length: int = 1
    gap: int = 0
    """Positions between one tile and the next, which another part covers."""

    @property
    def pitch(self) -> int:
        return self.length + self.gap

    @property
    def size(self) -> Size:
        return product(axis.size for axis in self.axes)

    @property
    def tiles(self) -> Size:
        return ceil_div(self.size, self.pitch)

    @property
    def is_even(self) -> bool:
        return self.length == 1 or (isinstance(self.size, int) and self.size % self.pitch == 0)

    def start(self, source: Source, tile: str) -> str:
        """The first position of the `tile`-th tile."""
        wide = ".to(tl.int64)" if volume(self.axes) > LARGEST_NARROW_SIZE else ""
        return source.assign(f"{tile}{wide} * {self.pitch}", "start") if self.length > 1 else tile


Walk = tuple[Part, ...]
"""A dim of a tile: a box of parts, in row-major order."""


def tile_count(walk: Sequence[Part]) -> Size:
    return product(part.tiles for part in walk)


def moving_parts(walk: Sequence[Part]) -> int:
    return sum(part.length > 1 for part in walk)


def unravel(source: Source, number: str, counts: Sequence["Size | str"]) -> list[str]:
    """The digits of a number in mixed radix. A count that is text names a variable."""
    digits = []
    for count in reversed(counts[1:]):
        if isinstance(count, str):
            quotient = source.assign(f"{number} // {count}", "quotient")
        else:
            quotient, count = source.divide(number, count), source.integer(count)
        digits.append(source.assign(f"{number} - {quotient} * {count}", "digit"))
        number = quotient
    return [number, *reversed(digits)][: len(counts)]


def scalar_spans(walk: Sequence[Part], starts: Sequence[str]) -> list[Span]:
    """Only the tile's first point."""
    return [Span(part.axes, start) for part, start in zip(walk, starts, strict=True)]


def spans(
    source: Source, walk: Walk, starts: Sequence[str], dim: int, width: int, *, masks_all: bool
) -> list[Span]:
    """The points along one dim of a two-dimensional tile.

    With `masks_all`, the code is the same whether or not the tiles come out even.
    """
    found = []
    length = inner = math.prod(part.length for part in walk)
    for part, start in zip(walk, starts, strict=True):
        inner //= part.length
        if part.length == 1 or not part.axes:
            found.append(Span(part.axes, start))
            continue
        within = arange(length, dim, 2)
        if part.length < length:
            within = f"{within} // {inner} % {part.length}"
        position = source.assign(f"{start} + {within}", "position")
        own_width = min(width, part.length) if inner == 1 else 1
        mask = None
        if masks_all or not part.is_even:
            size = source.integer(part.size, multiple_of=own_width)
            mask = source.assign(f"{position} < {size}", "mask")
        found.append(Span(part.axes, position, mask, own_width, dim))
    return found


@contextlib.contextmanager
def loop(source: Source, *arguments: str) -> Iterator[str]:
    """A loop over `tl.range(*arguments)`, giving its variable."""
    step = source.fresh("step")
    with source.block(f"for {step} in tl.range({', '.join(arguments)})"):
        # The interpreter's loop variable is a plain int.
        yield source.assign(f"{step} + tl.zeros([], tl.int32)", "step")


def describe(walk: Walk) -> str:
    lengths = [str(part.pitch) for part in walk if part.pitch > 1]
    return lengths[0] if len(lengths) == 1 else f"({'x'.join(lengths)})"
