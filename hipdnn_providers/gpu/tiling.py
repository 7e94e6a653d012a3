"""How a loop kernel is cut into tiles and blocks: rules that read the target's limits.

Tile lengths depend on sizes only through a few wide classes, so that a size that changes seldom
changes the kernel. The constants were tuned on an H200 with benchmarks/kernels.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import HipdnnPluginException, Knobs, PluginStatus
from hipdnn_plugin_sdk.sizes import Size, ceil_div, product
from hipdnn_providers.compiler.access import Accesses, are_adjacent
from hipdnn_providers.compiler.index import Axis, Index, coordinates_of, flatten, volume
from hipdnn_providers.compiler.kernel import LoopKernel
from hipdnn_providers.gpu.knobs import TILING_KNOBS
from hipdnn_providers.gpu.source import VECTOR_BYTES

LONGEST_ROW_WITH_COLUMNS = 8192

# Float32 values that one block can keep in registers from one pass to the next.
_HELD_VALUES = 32768
# Blocks start no faster than about one a nanosecond, so smaller ones cannot keep memory busy.
_BLOCK_BYTES = 16384
# Registers that each thread of a loop keeps loading into: 64 KiB in flight from 512 threads.
_REGISTERS_IN_FLIGHT = 32
_SHORTEST_TILE = 32
# So far apart that batches of 2 to 20 meet at most three, the looped rows counted.
_BATCH_ROW_CLASSES = (256, 4096, 16384)
_SHORTEST_PEELED_ROW = 2048
_SMALL_POINTS = 1 << 20
_CACHED_BYTES = 2 << 20
_LARGE_BYTES = 32 << 20


@dataclass(frozen=True)
class Dim:
    """A dim of the tile, and the axes that it walks."""

    axes: tuple[Axis, ...]
    length: int = 1
    width: int = 1
    """The elements of one vector."""
    segment: int = 0
    """If set, its last axes are part of the rows and span this much; a tile has `width` such."""

    @property
    def size(self) -> Size:
        return product(axis.size for axis in self.axes)

    @property
    def extent(self) -> int:
        return volume(self.axes)

    def cut(self, length: int) -> "Dim":
        length = self.length if self.segment else length if self.axes else 1
        return replace(self, length=length, width=min(self.width, length))

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.step)

    @property
    def step(self) -> int:
        return self.segment * self.width or self.length


@dataclass(frozen=True)
class Tiling:
    across: Dim
    """Points that are independent of each other."""
    along: Dim
    """The rows that are folded; with no folds, a second independent dim."""
    block: Dim
    """The part of the rows that every tile has whole."""
    is_along_inner: bool
    spans_batch: bool = False
    """The rows are a channel's, over a batch and an image, and so vary widely."""
    threads: int = 128
    blocks: int = 0
    """How many share each row; or, with folds over the columns, all the rows.

    The rules give it for each compute unit, and 0 for rows that are not split.
    """
    unroll: int = 1
    resident: int = 1
    """The blocks of a loop that a compute unit should have room for."""
    spares_cache: bool = False
    """The last pass streams past the cache, to leave it to the rows that are read again."""
    full: int = 0
    """How many of a held row's tiles are sure to lie within it."""
    stages: int = 1
    rows_ahead: int = 1
    """With folds over the columns, the tiles of rows that a block loads at a time."""
    combines_apart: bool = False
    """Split rows' shares are combined by a kernel of their own, rather than by every block."""
    row_start: Index | None = None
    """For rows that start between vectors: their offset, which the first few elements round up."""

    @property
    def is_held(self) -> bool:
        """Whether a block has all of its rows at once, in `unroll` tiles."""
        return self.along.tiles <= self.unroll

    @property
    def points(self) -> int:
        return self.across.length * self.along.length * self.block.length


@dataclass(frozen=True)
class _Load:
    """What a kernel asks of the memory and the registers."""

    points: int
    bytes_per_point: int
    streams: int
    """The loads that bring new data at each point."""
    row_parameters: int
    """The other loads."""
    results: int
    element_bytes: int
    """Of the widest stream."""
    words: int
    """The registers that one computed value takes."""
    units: int

    @property
    def block_points(self) -> int:
        """Enough to start few blocks, unless that leaves the device part idle."""
        wanted = _clamp(power_of_two(_BLOCK_BYTES // self.bytes_per_point), 1024, 8192)
        if self.points >= 8 * self.units * wanted:
            return wanted
        return min(wanted, 4096) if self.points >= 3 * _SMALL_POINTS else 1024

    @property
    def held_points(self) -> int:
        return _HELD_VALUES // min(self.streams, 2) // self.words**2

    def unroll(self, per_thread: int, width: int, threads: int = 512) -> int:
        """The tiles to have in flight, given a thread's elements in each and a unit's threads."""
        registers = per_thread * max(self.element_bytes, 1 if width > 1 else 4) // 4
        wanted = _REGISTERS_IN_FLIGHT * (3 if threads < 512 else 2) // 2
        return _clamp(wanted // max(1, registers * self.streams * self.words), 1, 8)


def _measure(kernel: LoopKernel, accesses: Accesses, target: Target) -> _Load:
    points = volume(kernel.axes)
    loads = [access.buffer.element_bytes for access in accesses.streams if not access.is_store]
    wide_types = (DataType.DOUBLE, DataType.INT64)
    return _Load(
        points,
        max(1, round(accesses.byte_count / points)),
        max(1, len(loads)),
        len(accesses.all) - len(accesses.streams),
        len(kernel.stores),
        max(loads, default=4),
        1 + any(value.data_type in wide_types for value in kernel.values()),
        target.compute_units,
    )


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
    run = accesses.runs(axes)[-1]
    size = product(axis.size for axis in run)
    if not contiguous or not isinstance(size, int):
        return 1
    widths = [VECTOR_BYTES // min(access.buffer.element_bytes for access in contiguous)]
    # Each narrower width gives a changing length more kernels, which small tensors do not repay.
    if len(run) > 1 or volume(accesses.streams[0].offset.axes) >= _SMALL_POINTS:
        widths += [width for width in (8, 4) if width < widths[0]]
    return next((width for width in widths if size % width == 0), 1)


def _dim(axes: Sequence[Axis], accesses: Accesses) -> Dim:
    return Dim(tuple(axes), width=vector_width(axes, accesses))


def choose_tiling(kernel: LoopKernel, accesses: Accesses, target: Target, knobs: Knobs) -> Tiling:
    axes, load = accesses.ordered(kernel.axes), _measure(kernel, accesses, target)
    if not kernel.rows:
        tiling = _map(axes, accesses, load)
    else:
        tiling = _row_dims(kernel, axes, accesses)
        if kernel.columns:
            tiling = _rows_with_columns(tiling, load, target.shared_bytes)
        elif bundled := _bundled(tiling, accesses, load):
            tiling = bundled
        elif tiling.is_along_inner:
            tiling = _contiguous_rows(_peeled(tiling, accesses, load), load)
        else:
            tiling = _strided_rows(tiling, load)
    tiling = _with_knobs(tiling, kernel, knobs)
    blocks = tiling.blocks * target.compute_units
    if kernel.columns:
        blocks = max(blocks, 2)
    else:
        blocks = 1 if tiling.is_held else max(1, blocks // tiling.across.tiles)
    threads = _clamp(tiling.threads, target.warp_size, target.max_threads)
    is_fixed = isinstance(tiling.along.size, int) and not tiling.spans_batch
    # Peeling leaves the body short by up to two vectors, which may reach into one more tile.
    uncertain = 1 if tiling.row_start is None else 2
    is_tight = is_fixed and tiling.is_along_inner and tiling.along.tiles == tiling.unroll
    return replace(
        tiling,
        threads=threads,
        blocks=blocks,
        resident=max(tiling.resident, min(tiling.blocks, 1024 // threads)),
        full=tiling.unroll - uncertain if is_tight else 0,
        combines_apart=tiling.combines_apart or blocks * tiling.across.length > 4096,
    )


def _with_knobs(tiling: Tiling, kernel: LoopKernel, knobs: Knobs) -> Tiling:
    outer, inner, threads, blocks, unroll = (int(knobs[each.name]) for each in TILING_KNOBS)
    across, along = (outer, inner) if tiling.is_along_inner else (inner, outer)
    if tiling.row_start is not None:
        across, along, blocks = 1, along and max(along, 2 * tiling.along.width), 0
    if tiling.across.segment:
        blocks = 0
    tiling = replace(
        tiling,
        across=tiling.across.cut(across) if across else tiling.across,
        along=tiling.along.cut(along) if along else tiling.along,
        threads=threads or tiling.threads,
        blocks=blocks or tiling.blocks,
        unroll=unroll or tiling.unroll,
    )
    if kernel.columns:
        tiling = replace(tiling, unroll=tiling.along.tiles, rows_ahead=unroll or 1)
        tiling = replace(tiling, stages=1) if outer or inner or unroll else tiling
    pieces = tiling.unroll * tiling.rows_ahead
    if tiling.points * pieces > 2 * _HELD_VALUES or pieces > 32:
        message = f"these knobs give a block {pieces} tiles of {tiling.points} points, too many"
        raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    return tiling


def _fill(extent: int, length: int) -> float:
    """The share of the tiles' points that lie within a dim."""
    return extent / (ceil_div(extent, length) * length)


def _snug_length(extent: int, greatest: int) -> int:
    """The longest tile that pads a dim by at most a third."""
    length = _clamp(power_of_two(extent), 64, greatest)
    while length > 64 and _fill(extent, length) < 0.75:
        length //= 2
    return length


def _map(axes: list[Axis], accesses: Accesses, load: _Load) -> Tiling:
    runs = accesses.runs(axes)
    inner = runs.pop() if runs else []
    crossing = [run for run in runs if any(a.innermost in run for a in accesses.streams)]
    if crossing:
        # Two layouts meet, so the tile is square and each is contiguous along one of its dims.
        runs.append(runs.pop(runs.index(crossing[-1])))
    while runs and not crossing:
        # A short dim joins the next rather than leave lanes idle.
        if volume(inner) >= (_SHORTEST_TILE if vector_width(inner, accesses) > 1 else 48):
            break
        inner = runs.pop() + inner
    across, along = _dim([axis for run in runs for axis in run], accesses), _dim(inner, accesses)
    if crossing:
        length = min(64, power_of_two(along.extent))
        return Tiling(across.cut(4096 // length), along.cut(length), Dim(()), True, threads=256)
    points = load.block_points
    if along.width == 1 or (runs and load.row_parameters > 1 and volume(inner) <= 1024):
        points = min(points, 2048)
    elif load.streams > 4 and points > 1024:
        # A window's taps meet in the block's cache more often in a larger tile. A second result,
        # such as a maximum's place, keeps them all in registers.
        points = 4096 if load.results == 1 else 1024
    length = _snug_length(along.extent, points if along.width > 1 else 256) if runs else points
    threads = 256 if points > 2048 or (points == 1024 and along.width == 1) else 128
    return Tiling(across.cut(points // length), along.cut(length), Dim(()), True, threads=threads)


def _row_dims(kernel: LoopKernel, axes: list[Axis], accesses: Accesses) -> Tiling:
    along = [axis for axis in axes if axis in kernel.rows - kernel.block]
    block = [axis for axis in axes if axis in kernel.block]
    is_along_inner = axes[-1] in kernel.rows or bool(kernel.columns)
    runs = accesses.runs(along)
    if is_along_inner and len(runs) > 1 and not block and not kernel.columns:
        # With no vectors, finding each element's place in a flattened row costs more than padding.
        extent = volume(runs[-1])
        is_snug = _fill(extent, power_of_two(extent)) > 0.6
        if vector_width(along, accesses) == 1 and is_snug and extent <= 64:
            along, block = along[: -len(runs[-1])], runs[-1]
    return Tiling(
        _dim([axis for axis in axes if axis not in kernel.rows], accesses),
        _dim(along, accesses),
        _dim(block, accesses).cut(power_of_two(volume(block))),
        is_along_inner,
        spans_batch=len(runs) > 1 and not kernel.block,
    )


def _peeled(tiling: Tiling, accesses: Accesses, load: _Load) -> Tiling:
    """Long rows of an odd length have vectors too, once a few elements at either end are apart."""
    along, streams = tiling.along, accesses.streams
    is_plain = along.width == 1 and not tiling.spans_batch and not tiling.block.axes
    is_long = along.extent >= _SHORTEST_PEELED_ROW and isinstance(along.size, int)
    if not is_plain or not is_long or not _fills_device(tiling, load):
        return tiling
    offset = streams[0].offset
    start = offset - flatten(coordinates_of(along.axes), [axis.size for axis in along.axes])
    are_alike = all(a.offset == offset and a.buffer.alignment % VECTOR_BYTES == 0 for a in streams)
    if not are_alike or offset.lookups or not start.axes.isdisjoint(along.axes):
        return tiling
    width = VECTOR_BYTES // min(access.buffer.element_bytes for access in streams)
    return replace(tiling, along=replace(along, width=width), row_start=start)


def _bundled(tiling: Tiling, accesses: Accesses, load: _Load) -> Tiling | None:
    """Small images of an odd size have vectors too, when a block takes a vector's worth of them."""
    across, image, streams = tiling.across, tiling.block, accesses.streams
    if not tiling.spans_batch or not image.axes or not across.axes:
        return None
    width = VECTOR_BYTES // min(access.buffer.element_bytes for access in streams)
    are_dense = all(
        access.offset.factor(image.axes[-1]) == 1
        and are_adjacent(access.offset, across.axes[-1], image.axes[0])
        for access in streams
    )
    channels = across.axes[-1].size
    is_whole = isinstance(channels, int) and isinstance(image.size, int) and channels % width == 0
    if not are_dense or not is_whole or across.extent * 5 < load.units * 3 * width:
        return None
    columns = max(64, power_of_two(image.extent * width))
    return Tiling(
        Dim(across.axes + image.axes, columns, width, segment=image.extent),
        tiling.along.cut(max(1, 256 * width // columns)),
        Dim(()),
        is_along_inner=False,
        spans_batch=True,
        threads=256,
        resident=2,
        unroll=load.unroll(width, width),
    )


def _fills_device(tiling: Tiling, load: _Load) -> bool:
    return tiling.across.extent * 5 >= load.units * 3


def _held(tiling: Tiling, block_points: int, per_thread: int = 40) -> Tiling:
    """Rows in a few tiles each, so that a thread has many elements and pads little."""
    along, block = tiling.along, tiling.block.length
    pieces = _clamp(40 // max(along.width, tiling.block.width), 2, 8)
    length = max(power_of_two(ceil_div(along.extent, pieces)), _SHORTEST_TILE // block, 1)
    unroll = ceil_div(along.extent, length)
    if tiling.spans_batch:
        padded = next(size for size in _BATCH_ROW_CLASSES if along.extent * block <= size)
        length, unroll, block_points = max(1, padded // block // 4), 4, 2048
    elif along.extent * block <= 8:
        length, unroll = max(1, 8 // block), 1
    rows = 1 << max(0, (block_points // (length * unroll * block)).bit_length() - 1)
    across = tiling.across.cut(rows if tiling.row_start is None else 1)
    tiling = replace(tiling, across=across, along=along.cut(length))
    threads = _clamp(power_of_two(ceil_div(tiling.points * unroll, per_thread)), 128, 1024)
    return replace(tiling, threads=threads, unroll=unroll)


def _rows_with_columns(tiling: Tiling, load: _Load, shared_bytes: int) -> Tiling:
    tiling = _held(replace(tiling, spans_batch=False), 4096)
    per_row = tiling.along.length * tiling.unroll
    if per_row * load.words > 768:
        # The totals across rows take registers too, so longer rows get more threads.
        length = min(power_of_two(tiling.along.extent) // 2, 4096)
        tiling = replace(tiling, across=tiling.across.cut(1), along=tiling.along.cut(length))
        tiling = replace(tiling, threads=max(64, length // 8 * load.words))
        blocks = _clamp(512 // tiling.threads, 1, 4)
        # Registers are short here, so two rows ahead wait in shared memory if there is plenty.
        waiting = 2 * blocks * tiling.along.tiles * length * load.streams * load.element_bytes
        return replace(
            tiling, blocks=blocks, stages=3 if shared_bytes >= max(waiting, 1 << 17) else 1
        )
    return replace(tiling, blocks=2)


def _contiguous_rows(tiling: Tiling, load: _Load) -> Tiling:
    row, fills_device = tiling.along.extent * tiling.block.length, _fills_device(tiling, load)
    longest = _HELD_VALUES if fills_device and not tiling.spans_batch else _BATCH_ROW_CLASSES[-1]
    if row <= min(load.held_points, longest):
        return _held(tiling, load.block_points, 40 if load.streams < 3 else 20)
    width = max(tiling.along.width, tiling.block.width)
    per_thread = max(width, 4)
    unroll = load.unroll(per_thread, width)
    if tiling.across.extent >= 4 * load.units:
        # With several blocks on a unit, one's folds overlap the others' loads.
        tiling = replace(tiling, threads=256, resident=3, unroll=max(1, unroll // 2))
    else:
        tiling = replace(tiling, threads=512, blocks=int(not fills_device), unroll=unroll)
    is_large = load.points * load.element_bytes > _LARGE_BYTES
    along = tiling.along.cut(max(1, tiling.threads * per_thread // tiling.block.length))
    return replace(tiling, along=along, spares_cache=is_large and load.streams == 1)


def _strided_rows(tiling: Tiling, load: _Load) -> Tiling:
    across, along, block = tiling.across, tiling.along, tiling.block.length
    if across.extent >= 512 * load.units or along.extent <= 8:
        # There are so many rows that a thread can fold its own, and nothing is exchanged.
        per_thread = _clamp(power_of_two(across.extent // (1024 * load.units)), 2, 8)
        columns = max(128, 128 * per_thread // block)
        tiling = replace(tiling, across=across.cut(columns), along=along.cut(1))
        return replace(tiling, unroll=max(2, 8 // load.streams))
    sector, byte_count = 32 // load.element_bytes, load.points * load.element_bytes
    unroll = 8
    if byte_count <= _CACHED_BYTES and along.extent <= 4096:
        # Too little for a second launch to pay: a block takes all of a sector's rows.
        columns, threads, blocks = sector if along.extent > 128 else 4 * sector, 256, 0
    elif byte_count <= _LARGE_BYTES // 4:
        # Narrow tiles leave each block few shares to combine.
        is_even = across.extent % (4 * sector) == 0
        columns, threads, blocks, unroll = (
            (4 if is_even else 2) * sector,
            256,
            1,
            4 if is_even else 8,
        )
    elif byte_count <= _LARGE_BYTES:
        columns = 2 * sector
        threads, blocks, unroll = (256, 2, 6) if load.streams == 1 else (512, 1, 8)
    else:
        # Memory streams best in long runs, and beside so much data a third launch is cheap.
        columns, threads, blocks = _snug_length(across.extent, 16 * sector), 512, 1
    columns = min(columns, power_of_two(across.extent))
    per_thread = max(across.width, 4)
    return replace(
        tiling,
        across=across.cut(columns),
        along=along.cut(max(1, threads * per_thread // (columns * block))),
        threads=threads,
        blocks=blocks,
        unroll=min(unroll, load.unroll(per_thread, across.width, threads * max(blocks, 1))),
        combines_apart=byte_count > _LARGE_BYTES,
    )
