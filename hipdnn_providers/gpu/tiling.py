"""How a loop kernel is cut into tiles and blocks: rules that read the target's limits.

Tile lengths depend on sizes only through a few wide classes, so that a size that changes seldom
changes the kernel. The constants were tuned on an H100 with benchmarks/kernels.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, product
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, volume
from hipdnn_providers.compiler.kernel import LoopKernel
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.source import VECTOR_BYTES

# Float32 values that one block can keep in registers from one pass to the next.
HELD_VALUES = 32768
LONGEST_ROW_WITH_COLUMNS = 8192
_SHORTEST_OWN_DIM = 32


@dataclass(frozen=True)
class Dim:
    """A dim of the tile, and the axes that it walks."""

    axes: tuple[Axis, ...]
    length: int = 1
    width: int = 1
    """The elements of one vector."""

    @property
    def size(self) -> Size:
        return product(axis.size for axis in self.axes)

    @property
    def extent(self) -> int:
        return volume(self.axes)

    def cut(self, length: int) -> "Dim":
        length = length if self.axes else 1
        return replace(self, length=length, width=min(self.width, length))

    @property
    def tiles(self) -> int:
        return -(-self.extent // self.length)


@dataclass(frozen=True)
class Tiling:
    across: Dim
    """Points that are independent of each other."""
    along: Dim
    """The rows that are folded; with no folds, a second independent dim."""
    block: Dim
    is_along_inner: bool
    threads: int = 128
    blocks: int = 1
    """How many share each row; or, with folds over the columns, all the rows."""
    unroll: int = 1
    stages: int = 1

    @property
    def is_held(self) -> bool:
        return self.along.tiles == 1

    @property
    def points(self) -> int:
        return self.across.length * self.along.length * self.block.length


def power_of_two(count: int) -> int:
    """The least one at or above `count`."""
    return 1 << (max(count, 1) - 1).bit_length()


def _clamp(value: int, least: int, greatest: int) -> int:
    return max(least, min(value, greatest))


def vector_width(axes: Sequence[Axis], accesses: Accesses) -> int:
    """The widest vector that the contiguous accesses along these ordered axes can use."""
    if not axes:
        return 1
    contiguous = [access for access in accesses.all if access.offset.factor(axes[-1]) == 1]
    size = product(axis.size for axis in accesses.runs(axes)[-1])
    if not contiguous or not isinstance(size, int):
        return 1
    widest = VECTOR_BYTES // min(access.buffer.element_bytes for access in contiguous)
    # Vectors of two would gain little, and give every other length a kernel of its own.
    widths = (width for width in (widest, 8, 4) if width <= widest and size % width == 0)
    return next(widths, 1)


def _dim(axes: Sequence[Axis], accesses: Accesses) -> Dim:
    return Dim(tuple(axes), width=vector_width(axes, accesses))


def choose_tiling(kernel: LoopKernel, accesses: Accesses, target: Target, knobs: Knobs) -> Tiling:
    axes = accesses.ordered(kernel.axes)
    if not kernel.rows:
        tiling = _map_tiling(axes, accesses)
    else:
        tiling = Tiling(
            _dim([axis for axis in axes if axis not in kernel.rows], accesses),
            _dim([axis for axis in axes if axis in kernel.rows - kernel.block], accesses),
            _dim([axis for axis in axes if axis in kernel.block], accesses),
            is_along_inner=axes[-1] in kernel.rows,
        )
        tiling = replace(tiling, block=tiling.block.cut(power_of_two(tiling.block.extent)))
        rule = _contiguous_rows if tiling.is_along_inner or kernel.columns else _strided_rows
        tiling = rule(tiling, _held_points(kernel, accesses), bool(kernel.columns), target)
    tiling = _with_knobs(tiling, kernel, knobs)
    blocks_per_unit = int(knobs[knob.BLOCKS_PER_UNIT.name]) or tiling.blocks
    return replace(
        tiling,
        threads=_clamp(tiling.threads, target.warp_size, target.max_threads),
        blocks=_block_count(tiling, kernel, blocks_per_unit * target.compute_units),
    )


def _block_count(tiling: Tiling, kernel: LoopKernel, wanted: int) -> int:
    if kernel.columns:
        return wanted
    return 1 if tiling.is_held or not kernel.rows else max(1, wanted // tiling.across.tiles)


def _with_knobs(tiling: Tiling, kernel: LoopKernel, knobs: Knobs) -> Tiling:
    outer, inner = (int(knobs[each.name]) for each in (knob.TILE_OUTER, knob.TILE_INNER))
    across, along = (outer, inner) if tiling.is_along_inner else (inner, outer)
    return replace(
        tiling,
        across=tiling.across.cut(across) if across else tiling.across,
        along=tiling.along.cut(along) if along and not kernel.columns else tiling.along,
        threads=int(knobs[knob.THREADS.name]) or tiling.threads,
        unroll=int(knobs[knob.UNROLL.name]) or tiling.unroll,
        stages=int(knobs[knob.STAGES.name]) or tiling.stages,
    )


def _held_points(kernel: LoopKernel, accesses: Accesses) -> int:
    loads = sum(not access.is_store for access in accesses.streams)
    is_wide = any(value.data_type in (DataType.DOUBLE, DataType.INT64) for value in kernel.values())
    return HELD_VALUES // power_of_two(_clamp(loads, 1, 2)) // (4 if is_wide else 1)


def _snug_length(extent: int, greatest: int) -> int:
    """The longest tile that pads a dim by at most a third."""
    length = _clamp(power_of_two(extent), 64, greatest)
    while length > 64 and -(-extent // length) * length * 3 > extent * 4:
        length //= 2
    return length


def _map_tiling(axes: list[Axis], accesses: Accesses) -> Tiling:
    runs = accesses.runs(axes)
    inner = runs.pop() if runs else []
    crossing = [run for run in runs if any(a.innermost in run for a in accesses.streams)]
    if crossing:
        # Two layouts meet, so the tile is square and each is contiguous along one of its dims.
        runs.append(runs.pop(runs.index(crossing[-1])))
    while runs and not crossing and volume(inner) < _SHORTEST_OWN_DIM:
        inner = runs.pop() + inner
    across, along = _dim([axis for run in runs for axis in run], accesses), _dim(inner, accesses)
    if crossing:
        length = min(64, power_of_two(along.extent))
        return Tiling(across.cut(4096 // length), along.cut(length), Dim(()), True, threads=256)
    points = 1024 if len(accesses.streams) > 3 else 2048
    length = _snug_length(along.extent, points) if runs else points
    return Tiling(across.cut(points // length), along.cut(length), Dim(()), True)


def _held_length(along: Dim) -> int:
    length = power_of_two(along.extent)
    if len(along.axes) > 1 and length > 256:
        # Such rows span a batch, which varies widely; classes of four keep their kernels few.
        return length if length.bit_length() % 2 else length * 2
    return max(length, 32) if length > 4 else length


def _contiguous_rows(tiling: Tiling, held: int, has_columns: bool, target: Target) -> Tiling:
    across, along, block = tiling.across, tiling.along, tiling.block.length
    length = power_of_two(along.extent) if has_columns or block > 1 else _held_length(along)
    fills_device = across.extent * 2 >= target.compute_units
    if has_columns or length * block <= (held if fills_device else min(held, 16384)):
        rows = max(1, (2048 if has_columns else 1024) // (length * block))
        tiling = replace(tiling, across=across.cut(rows), along=along.cut(length))
        threads = _clamp(tiling.points // 16, 128, 1024)
        return replace(tiling, threads=threads, blocks=2, stages=3 if has_columns else 1)
    length = min(4096, held // 2)
    along = along.cut(max(1, length // block))
    return replace(tiling, along=along, threads=512, blocks=2 - fills_device, unroll=4)


def _strided_rows(tiling: Tiling, held: int, _: bool, target: Target) -> Tiling:
    across, along, block = tiling.across, tiling.along, tiling.block.length
    columns = min(64, power_of_two(across.extent))
    length = _held_length(along)
    if length * block * columns <= min(held, 8192):
        columns = min(power_of_two(across.extent), max(columns, 2048 // (length * block)))
        tiling = replace(tiling, across=across.cut(columns), along=along.cut(length))
        return replace(tiling, threads=_clamp(tiling.points // 16, 128, 512))
    # Narrower tiles, down to one sector of memory, are better than splitting the rows.
    for narrower in (64, 32, 16):
        if -(-across.extent // narrower) * 8 >= target.compute_units * 7:
            columns = narrower
            break
    along = along.cut(max(1, min(4096, held // 2) // (columns * block)))
    return replace(tiling, across=across.cut(columns), along=along, threads=512, unroll=4)
