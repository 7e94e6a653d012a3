"""Tiles that a copy engine moves: boxes of a tensor, which it fills with zeros past the edges."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import Size, declared, known_factor
from hipdnn_providers.compiler.index import Axis, Index, coordinates_of, flatten
from hipdnn_providers.compiler.kernel import Buffer, index_value
from hipdnn_providers.gpu.contraction.layouts import Layout
from hipdnn_providers.gpu.contraction.matrix_units import float8_type
from hipdnn_providers.gpu.contraction.sums import Placement
from hipdnn_providers.gpu.contraction.walks import Part, Walk, moving_parts, tile_count
from hipdnn_providers.gpu.source import (
    LARGEST_NARROW_SIZE,
    VECTOR_BYTES,
    Described,
    Source,
    compute_capability,
)
from hipdnn_providers.gpu.tile import Tile

_MOST_DIMS = 5
_LONGEST_SIDE = 256


def has_copy_engine(target: Target) -> bool:
    return compute_capability(target) >= 90


@dataclass(frozen=True)
class _Dim:
    coordinate: Index
    size: Size
    stride: Size
    part: Part | None = None
    """What moves along it within a tile."""

    @property
    def length(self) -> int:
        return self.part.length if self.part else 1


def best_box(runs: Sequence[tuple[Axis, ...]], length: int, *, is_contiguous: bool) -> Walk:
    """The lengths along each run that cover them in the fewest tiles."""
    powers = [1 << power for power in range(length.bit_length())]
    if is_contiguous or not 1 < len(runs) <= _MOST_DIMS:
        return (*map(Part, runs[:-1]), Part(runs[-1], length))
    choices = itertools.product(powers, repeat=len(runs))
    boxes = (tuple(map(Part, runs, each)) for each in choices if math.prod(each) == length)
    # A left operand from a box of several dims goes through registers.
    return min(boxes, key=lambda box: (declared(tile_count(box)), moving_parts(box) > 1))


@dataclass(frozen=True)
class Box:
    """A two-dimensional tile as a box of a tensor."""

    buffer: Buffer
    offset: int
    dims: tuple[_Dim, ...]
    shape: tuple[int, ...]
    """The tile's, as it lies in memory."""
    is_transposed: bool

    def describe(self, source: Source, *, is_factor: bool) -> str:
        sizes, strides = zip(*((dim.size, dim.stride) for dim in self.dims), strict=True)
        element = float8_type(self.buffer.data_type, source.target) if is_factor else None
        tensor = Described(self.buffer, self.offset, sizes, strides)
        return source.descriptor(
            tensor, self._lengths, element and element.replace("tl.float", "fp")
        )

    def load(self, descriptor: str, corner: Tile) -> str:
        loaded = f"{descriptor}.load({self._start(corner)}).reshape({list(self.shape)})"
        return corner.source.assign(loaded + ".T" * self.is_transposed, "factor")

    def store(self, descriptor: str, corner: Tile, value: str) -> None:
        value = f"{value}{'.T' * self.is_transposed}.reshape({self._lengths})"
        corner.source.line(f"{descriptor}.store({self._start(corner)}, {value})")

    @property
    def _lengths(self) -> list[int]:
        return [dim.length for dim in self.dims]

    def _start(self, corner: Tile) -> str:
        return f"[{', '.join(corner.value(index_value(dim.coordinate)) for dim in self.dims)}]"


def _dims(
    layout: Layout, place: Placement, strides: Sequence[Size], parts: Sequence[Part]
) -> tuple[list[_Dim], int] | None:
    """A dim for each coordinate that is checked or divided, and for each other part.

    With them comes the offset that is left.
    """
    dims, rest = [], layout.offset
    for index, size, stride in zip(place.coordinates, place.shape, strides, strict=False):
        is_affine = all(isinstance(atom, Axis) for atom, _ in index.terms)
        if (index, size) in layout.limits or not is_affine:
            moving = [p for p in parts if p.length > 1 and not index.axes.isdisjoint(p.axes)]
            if len(moving) > 1 or any(index.factor(part.axes[-1]) != 1 for part in moving):
                return None
            dims.append(_Dim(index, size, stride if size != 1 else 0, next(iter(moving), None)))
            rest -= index * stride
    for part in parts:
        if not rest.axes.isdisjoint(part.axes):
            position = flatten(coordinates_of(part.axes), [axis.size for axis in part.axes])
            stride = rest.factor(part.axes[-1])
            dims.append(_Dim(position, part.size, stride, part if part.length > 1 else None))
            rest -= position * stride
    return (dims, rest.constant) if not rest.terms and isinstance(rest.constant, int) else None


def find_box(
    layout: Layout,
    place: Placement,
    strides: Sequence[Size],
    walks: Sequence[Walk],
    others: Sequence[Part],
) -> Box | None:
    """The tile whose dims are `walks` as a box, if the copy engine can move it.

    `strides` are those of `place`'s dims, and `others` the parts that are fixed within a tile.
    """
    buffer = layout.buffer
    found = _dims(layout, place, strides, [*others, *walks[0], *walks[1]])
    if found is None or buffer.alignment % VECTOR_BYTES:
        return None
    dims, offset = found
    is_transposed = any(dim.stride == 1 and dim.part in walks[0] for dim in dims)
    walks = walks[::-1] if is_transposed else walks
    moving = [part for walk in walks for part in walk if part.length > 1]
    dims.sort(key=lambda dim: moving.index(dim.part) if dim.part else -1)
    if [dim.part for dim in dims if dim.part] != moving or len(dims) > _MOST_DIMS:
        return None
    steps = (dim.stride for dim in dims[:-1])
    are_aligned = all(declared(n) > 0 and known_factor(n) % layout.full_width == 0 for n in steps)
    do_fit = all(
        declared(d.size) <= LARGEST_NARROW_SIZE and d.length <= _LONGEST_SIDE for d in dims
    )
    if (
        not (are_aligned and do_fit and dims[-1].stride == 1)
        or offset % layout.full_width
        or offset < 0
    ):
        return None
    shape = tuple(math.prod(part.length for part in walk) for walk in walks)
    return Box(buffer, offset, tuple(dims), shape, is_transposed)
