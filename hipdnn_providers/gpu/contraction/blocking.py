"""How the matrix loop is cut into tiles: the cheapest way, by a small model of the target.

The model's constants are microseconds, fitted to 533 timings of bfloat16 kernels on an H200.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.descriptors import has_copy_engine
from hipdnn_providers.gpu.source import REGISTERS_A_UNIT, compute_capability
from hipdnn_providers.gpu.tiling import power_of_two

# Each needs what the one before it does, and more.
Feed = Literal["pointers", "descriptors", "resident"]

SHORTEST_SIDE = 16
# Triton's tiles are powers of two. These widths are two such side by side, and often come out
# even over the compute units where no power of two does.
_PANELS = {192: (128, 64), 320: (256, 64)}
_PANEL_ROWS = 128
# Boxes may pad the work by this much before plain loads are better.
MOST_PADDING = 1.15
# For barriers, and for passing a row of an epilogue's operand between threads.
SPARE_SHARED_BYTES = 2048
# Through this much, a whole tile goes from the matrix units' layout to that of memory.
_CONVERSION_BYTES = 32768
_LEAST_DEPTH_TO_SPLIT = 1024

# A step of a 128x128x64 tile, which loads 32 KiB.
_MULTIPLYING = 0.195
_LOADING = 0.17
_COPYING = 0.12
_ADDRESSING = (0.135, 0.17, 0.35)
_WAITING = 0.03
_PANELLED = 1.05
# That tile's results.
_STORING = 1.35
_STORING_RESIDENT = 0.85
_ANY_TILE = 0.1
_LOAD_LATENCY = 1.1
_BLOCK_LATENCY = 1.3
_SECOND_KERNEL = 1.15
_PARTIAL_MEGABYTE = 0.35
_BYTES_A_UNIT = 25500


@dataclass(frozen=True)
class Problem:
    """Independent products of [rows, depth] by [depth, columns]."""

    count: int
    rows: int
    columns: int
    depth: int
    data_type: DataType
    has_prologue: bool = False
    can_split: bool = True
    allows_tf32: bool = False
    shares: int = 0
    """If they are settled already."""
    best_feed: Feed = "descriptors"
    gathering: int = 0
    """1 if plain loads must check or divide their coordinates, 2 if anew at each step."""
    is_uneven: bool = False
    """Whether some of the products have fewer steps than `depth` says."""
    is_paired: bool = False
    """Whether a tile is really two of half the length."""
    takes_panels: bool = False
    """Whether its columns are one run in memory, of which a tile may take two boxes."""
    has_streams: bool = False
    """Whether the epilogue loads whole tiles."""
    result_bytes: int = 2
    """That the epilogue stores for each sum."""
    runs: tuple[int, int] = (0, 0)
    """Along the rows and the columns, a contiguous run that no box may cross; or 0."""
    overlapping_run: int = 0
    """If neighbouring rows load mostly the same memory, the contiguous elements that each loads."""
    byte_count: int = 0
    """The least traffic to memory."""

    @property
    def is_true_float32(self) -> bool:
        return self.data_type is DataType.FLOAT and not self.allows_tf32

    @property
    def element_bytes(self) -> int:
        return TYPES[self.data_type].bits // 8

    @property
    def is_float8(self) -> bool:
        return self.element_bytes == 1 and self.data_type is not DataType.INT8


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    shares: int = 1
    """How many blocks divide the depth between them."""
    uses_descriptors: bool = False
    resident: int = 0
    """Blocks for each compute unit that loop over all the tiles; 0 for a block a tile."""

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def panels(self) -> tuple[int, ...]:
        """The columns of each accumulator."""
        return _PANELS.get(self.columns, (self.columns,))

    def stage_bytes(self, element_bytes: int) -> int:
        return (self.rows + self.columns) * self.depth * element_bytes


class _Given(NamedTuple):
    """What the knobs settle."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    shares: int
    feed: str


def _largest_area(problem: Problem, target: Target) -> int:
    """Of a tile whose sums stay in registers."""
    if problem.has_prologue or problem.is_true_float32:
        return 8192 if target.kind == "cuda" else 4096
    if target.kind == "hip":
        return 256 * target.warp_size
    is_hopper_half = compute_capability(target) >= 90 and problem.element_bytes == 2
    return 32768 if is_hopper_half and not problem.is_uneven else 16384


def _shared_bytes(problem: Problem, blocking: Blocking, target: Target) -> int:
    # AMD's pipeline keeps its newest stage in registers.
    buffers = blocking.stages - (target.kind == "hip")
    loads = buffers * blocking.stage_bytes(problem.element_bytes)
    if blocking.resident:
        return loads + blocking.area * problem.result_bytes + SPARE_SHARED_BYTES
    return loads + SPARE_SHARED_BYTES


def blocks_at_once(problem: Problem, blocking: Blocking, target: Target) -> int:
    """On one compute unit."""
    sums = blocking.area * (2 if problem.is_float8 and target.kind == "cuda" else 1)
    threads = blocking.warps * target.warp_size
    registers = sums + threads * (32 if blocking.uses_descriptors else 48)
    shared = _shared_bytes(problem, blocking, target)
    return max(1, min(REGISTERS_A_UNIT // registers, target.shared_bytes // shared))


def _tiles(problem: Problem, blocking: Blocking) -> int:
    across = ceil_div(problem.rows, blocking.rows) * ceil_div(problem.columns, blocking.columns)
    return problem.count * across


def _multiplying(problem: Problem, blocking: Blocking, target: Target) -> float:
    """A step's time on the arithmetic units."""
    slowdown = problem.element_bytes / 2
    if problem.is_true_float32:
        # Small tiles read shared memory more often for each multiply-add.
        slowdown = 22 * (1 + 32 / blocking.rows + 32 / blocking.columns)
    elif compute_capability(target) < 90:
        slowdown *= 2
    elif blocking.rows < 64:
        slowdown *= 7
    elif problem.is_paired and blocking.columns <= 128:
        slowdown *= 1.3
    elif len(blocking.panels) > 1:
        slowdown *= _PANELLED
    return _MULTIPLYING * slowdown * blocking.area * blocking.depth / 2**20


def _soft_maximum(*times: float) -> float:
    return math.pow(sum(time**10 for time in times), 1 / 10)


def microseconds(problem: Problem, blocking: Blocking, target: Target) -> float:
    """An estimate of the time: a soft maximum of what latency, throughput and memory allow."""
    units, blocks = target.compute_units, _tiles(problem, blocking) * blocking.shares
    each, steps = (
        ceil_div(blocks, units),
        ceil_div(ceil_div(problem.depth, blocking.depth), blocking.shares),
    )
    loaded = blocking.stage_bytes(problem.element_bytes) / 32768
    busy = max(blocks / (each * units), 0.5)
    step = max(_multiplying(problem, blocking, target), _LOADING * loaded * busy) + 0.007
    # Each step of a gathered depth works out a box's corner, which small tiles cannot hide.
    copying = _COPYING * (1.7 if problem.gathering == 2 and blocking.area < 16384 else 1)
    step += loaded * (copying if blocking.uses_descriptors else _ADDRESSING[problem.gathering])
    waiting = _WAITING * (5 if problem.is_float8 else 1)
    # A block that stays for several tiles never drains its pipeline.
    stays = 0 < blocking.resident < each
    ahead = max(blocking.stages - 1, 1) + 0.3 * stays
    alone = _soft_maximum(step + waiting, _LOAD_LATENCY / ahead)
    storing = (_STORING_RESIDENT if stays else _STORING) * blocking.area / 16384 + _ANY_TILE
    rounds = ceil_div(each, blocks_at_once(problem, blocking, target))
    if stays:
        latency = _BLOCK_LATENCY + rounds * (steps * alone + storing)
    else:
        # A large tile has no registers to load its streams into while it multiplies.
        late = _LOAD_LATENCY * 2 if problem.has_streams and blocking.area > 8192 else 0
        latency = rounds * (_BLOCK_LATENCY + (steps - 1) * alone + step + storing + late)
    throughput = _BLOCK_LATENCY + each * (steps * step + storing)
    memory = problem.byte_count / _BYTES_A_UNIT / units
    total = 0.9 * _soft_maximum(latency, throughput, memory) + 0.1 * throughput
    if blocking.shares > 1:
        partial_bytes = problem.count * problem.rows * problem.columns * blocking.shares * 4
        total += _SECOND_KERNEL + _PARTIAL_MEGABYTE * partial_bytes / 1e6
    return total


def _depths(problem: Problem, area: int, target: Target) -> list[int]:
    size = problem.element_bytes
    depth = 16 if problem.is_true_float32 else 128 // size
    if problem.has_prologue and target.kind == "hip":
        # Decoding takes several registers an element, and RDNA's would spill.
        depth = min(depth, 32)
    least = max(SHORTEST_SIDE, 32 // size)
    while depth > least and problem.depth <= depth // 2:
        depth //= 2
    if depth * size == 128 and ceil_div(problem.depth, depth) * depth * 4 > problem.depth * 5:
        # Shorter steps pad less, but the copy engine takes only whole ones.
        return [depth // 2, depth] if problem.depth > depth else [depth]
    # Longer steps pay where little is multiplied in each, or each ends in a wait.
    is_short = area <= 2048 or (problem.is_float8 and target.kind == "cuda")
    is_plain = size <= 2 and not (problem.has_prologue or problem.is_uneven)
    return [depth, depth * 2] if is_short and is_plain and problem.depth >= 8 * depth else [depth]


def _tile_choices(problem: Problem, target: Target, given: _Given) -> Iterator[Blocking]:
    def sides(chosen: int, size: int) -> list[int]:
        longest = max(power_of_two(size), SHORTEST_SIDE)
        longest = min(longest, 64) if problem.has_prologue and target.kind == "hip" else longest
        return [chosen] if chosen else [n for n in (16, 32, 64, 128, 256) if n <= longest]

    largest = _largest_area(problem, target)
    every = itertools.product(
        sides(given.rows, problem.rows), sides(given.columns, problem.columns)
    )
    shapes = list(every)
    fitting = [(m, n) for m, n in shapes if m * n <= largest]
    usual = [(m, n) for m, n in fitting if max(m, n) < 256 or m == 128]
    if problem.is_uneven and problem.columns <= SHORTEST_SIDE and target.kind == "cuda":
        usual = fitting
    for rows, columns in usual or fitting or shapes[:1]:
        area = rows * columns
        warps = given.warps or (8 if area * 2 > largest or area >= 16384 else 4)
        least = 32 // problem.element_bytes
        for depth in [max(given.depth, least)] if given.depth else _depths(problem, area, target):
            yield Blocking(rows, columns, depth, warps, 2)


def _panelled_tiles(problem: Problem, target: Target, given: _Given) -> Iterator[Blocking]:
    is_plain = problem.element_bytes == 2 and not (problem.is_paired or problem.has_prologue)
    is_split = max(problem.shares, given.shares) > 1
    if problem.takes_panels and is_plain and has_copy_engine(target) and not is_split:
        is_large = problem.rows >= _PANEL_ROWS and problem.depth >= 256
        for columns in _PANELS:
            if given.columns == columns or (is_large and not any(given[:2])):
                rows, warps = min(given.rows or _PANEL_ROWS, _PANEL_ROWS), given.warps or 8
                yield Blocking(rows, columns, given.depth or 64, warps, 2)


def _share_counts(problem: Problem, blocking: Blocking, target: Target) -> set[int]:
    steps, tiles = ceil_div(problem.depth, blocking.depth), _tiles(problem, blocking)
    fills = (target.compute_units * waves // tiles for waves in (1, 2, 3, 4))
    may_split = problem.can_split and problem.depth >= _LEAST_DEPTH_TO_SPLIT
    counts = {min(count, steps // 2) for count in fills if may_split}
    return {1} | {ceil_div(steps, ceil_div(steps, count)) for count in counts if count > 1}


def _feeds(problem: Problem, blocking: Blocking, target: Target, given: _Given) -> list[Feed]:
    feeds: list[Feed] = list(get_args(Feed))
    feeds = feeds[: feeds.index(problem.best_feed) + 1 if has_copy_engine(target) else 1]
    # In a resident block, ptxas has each product of two accumulators wait for the one before.
    feeds = feeds[:2] if blocking.shares > 1 or len(blocking.panels) > 1 else feeds
    if given.feed != "auto":
        return [feed for feed in feeds if feed == given.feed] or feeds[-1:]
    # A tensor map's first use has a latency of its own, which small kernels notice.
    steps = _tiles(problem, blocking) * ceil_div(problem.depth, blocking.depth)
    is_large = blocking.rows >= 64 and steps * blocking.area >= target.compute_units * 2**17
    # The copy engine moves short lines slowly.
    is_wide = blocking.depth * problem.element_bytes >= 128 and blocking.columns >= 64
    sides = zip(problem.runs, (blocking.rows, blocking.columns), strict=True)
    is_snug = all(ceil_div(run, side) * side <= run * MOST_PADDING for run, side in sides)
    is_one_step = problem.has_streams and problem.depth <= blocking.depth
    return feeds if is_large and is_wide and is_snug and not is_one_step else feeds[:1]


def _stage_counts(problem: Problem, blocking: Blocking, feed: Feed, target: Target) -> range:
    if target.kind == "hip":
        return range(2, 3)
    if feed == "pointers":
        is_sliver = problem.depth * problem.element_bytes <= 64 and problem.depth <= blocking.depth
        return range(1, 2) if is_sliver else range(2, 6)
    if problem.gathering == 2 and blocking.shares > 1:
        return range(4, 6)
    return range(3 if feed == "resident" else 2, 6)


def _choices(problem: Problem, target: Target, given: _Given) -> list[Blocking]:
    panelled = [
        choice
        for tile in _panelled_tiles(problem, target, given)
        for choice in _pipelines(problem, tile, target, given)
        if choice.uses_descriptors
    ]
    if given.columns in _PANELS:
        if panelled:
            return panelled
        given = given._replace(columns=_PANELS[given.columns][0])
    settled = problem.shares or (given.shares if problem.can_split else 1)
    return panelled + [
        choice
        for tile in _tile_choices(problem, target, given)
        for shares in ([settled] if settled else _share_counts(problem, tile, target))
        for choice in _pipelines(problem, replace(tile, shares=shares), target, given)
    ]


def _pipelines(
    problem: Problem, tile: Blocking, target: Target, given: _Given
) -> Iterator[Blocking]:
    for feed in _feeds(problem, tile, target, given):
        counts = [given.stages] if given.stages else _stage_counts(problem, tile, feed, target)
        for stages in counts:
            choice = replace(tile, stages=stages, uses_descriptors=feed != "pointers")
            if feed == "resident":
                count = blocks_at_once(problem, replace(choice, resident=1), target)
                choice = replace(choice, resident=count)
            yield choice


@functools.lru_cache(maxsize=1024)
def _cheapest(problem: Problem, target: Target, given: _Given) -> Blocking:
    def cost(blocking: Blocking) -> tuple[int, float, int]:
        needed = _shared_bytes(problem, blocking, target) + problem.has_streams * _CONVERSION_BYTES
        excess = max(0, needed - target.shared_bytes)
        # Of near equals the shallower pipeline and the simpler feed are taken.
        estimate = microseconds(problem, blocking, target) * (1 + 0.002 * blocking.stages)
        # The larger operand is read once for each tile along the other's side.
        rereads_less = (blocking.rows > blocking.columns) != (problem.rows > problem.columns)
        return excess, estimate * (1 if rereads_less else 1.001), blocking.shares

    best = min(_choices(problem, target, given), key=cost)
    is_alone = _tiles(problem, best) <= target.compute_units and best.shares == 1
    is_gathered = problem.gathering == 1 and not best.uses_descriptors and not any(given[:-1])
    is_hopper_half = compute_capability(target) >= 90 and problem.element_bytes == 2
    if is_alone and is_gathered and is_hopper_half and (best.rows, best.columns) == (128, 128):
        # Of two half blocks, one multiplies while the other works out addresses: 4-7% faster.
        return replace(best, rows=64, warps=4, stages=4)
    return best


def choose_blocking(problem: Problem, target: Target, knobs: Knobs) -> Blocking:
    sizes = (knob.PRODUCT_ROWS, knob.PRODUCT_COLUMNS, knob.PRODUCT_DEPTH)
    others = (knob.PRODUCT_WARPS, knob.PRODUCT_STAGES, knob.PRODUCT_SHARES)
    numbers = [int(knobs.get(each.name, 0)) for each in (*sizes, *others)]
    feed = str(knobs.get(knob.PRODUCT_FEED.name, "auto"))
    given = _Given._make([*numbers, feed])
    is_large = problem.rows >= 512 * target.compute_units
    if problem.overlapping_run and is_large and compute_capability(target) >= 90:
        # Loads that are not pipelined go through L1, where the overlap hits.
        depth = max(math.gcd(problem.overlapping_run, 64), 32 // problem.element_bytes)
        given = given._replace(
            rows=given.rows or (128 if problem.columns > 32 else 256),
            depth=given.depth or depth,
            stages=given.stages or 1,
            feed="pointers" if feed == "auto" else feed,
        )
    return _cheapest(problem, target, given)
