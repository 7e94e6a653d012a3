"""How the matrix loop is cut into tiles: the cheapest of the ways that the target allows."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.costs import (
    LINE_BYTES,
    blocks_at_once,
    is_one_wave,
    microseconds,
    shared_bytes,
)
from hipdnn_providers.gpu.contraction.descriptors import has_copy_engine
from hipdnn_providers.gpu.contraction.problem import PANELS, Blocking, Feed, Problem
from hipdnn_providers.gpu.source import compute_capability
from hipdnn_providers.gpu.tiling import power_of_two

SHORTEST_SIDE = 16
_PANEL_ROWS = 128
# Boxes may pad the work by this much before plain loads are better.
MOST_PADDING = 1.15
# Through this much, a whole tile goes from the matrix units' layout to that of memory.
_CONVERSION_BYTES = 32768
_LEAST_DEPTH_TO_SPLIT = 1024
_MOST_DEPTH_FOR_LONG_STEPS = 2048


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


def _boxed_tiles(problem: Problem, target: Target, given: _Given) -> Iterator[Blocking]:
    """The tiles that are worth having only with descriptors, and with the depth in one share."""
    is_plain = problem.element_bytes == 2 and not (problem.is_paired or problem.has_prologue)
    if not (is_plain and has_copy_engine(target)) or max(problem.shares, given.shares) > 1:
        return
    # A lone block waits about 0.2 µs at each step, however little that multiplies.
    long_steps = Blocking(64, 64, 128, 4, 2)
    fits = min(problem.rows, problem.columns) >= 64 and problem.depth <= _MOST_DEPTH_FOR_LONG_STEPS
    if fits and not any(given[:4]) and is_one_wave(problem, long_steps, target):
        yield long_steps
    is_large = problem.rows >= _PANEL_ROWS and problem.depth >= 256
    for columns in PANELS if problem.takes_panels else ():
        if given.columns == columns or (is_large and not any(given[:2])):
            rows, warps = min(given.rows or _PANEL_ROWS, _PANEL_ROWS), given.warps or 8
            yield Blocking(rows, columns, given.depth or 64, warps, 2)


def _share_counts(problem: Problem, blocking: Blocking, target: Target) -> set[int]:
    steps, tiles = ceil_div(problem.depth, blocking.depth), blocking.tiles(problem)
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
    # Setting boxes up has a cost of its own, which a few small steps do not repay.
    steps = blocking.tiles(problem) * ceil_div(problem.depth, blocking.depth)
    is_large = steps * blocking.area >= target.compute_units * 2**17
    straddles = any(each.straddle_sectors for each in problem.lines)
    pays = blocking.rows >= 64 and (is_large or straddles or is_one_wave(problem, blocking, target))
    # The copy engine moves short lines slowly.
    line_bytes = min(blocking.depth, problem.depth) * problem.element_bytes
    is_wide = line_bytes >= LINE_BYTES and blocking.columns >= 64
    sides = zip(problem.runs, (blocking.rows, blocking.columns), strict=True)
    is_snug = all(ceil_div(run, side) * side <= run * MOST_PADDING for run, side in sides)
    is_one_step = problem.has_streams and problem.depth <= blocking.depth
    return feeds if pays and is_wide and is_snug and not is_one_step else feeds[:1]


def _shares_ragged_strip(problem: Problem, blocking: Blocking, target: Target) -> bool:
    """Whether many blocks load one small operand in part sectors, which L1 serves far better."""
    line_bytes = problem.columns * problem.element_bytes
    is_ragged = line_bytes % 32 == 16 and not problem.lines[1].are_along_depth
    is_small = problem.columns <= 32 and problem.depth <= 256 and not problem.gathering
    return is_ragged and is_small and blocking.tiles(problem) >= 2 * target.compute_units


def _stage_counts(problem: Problem, blocking: Blocking, feed: Feed, target: Target) -> range:
    if target.kind == "hip":
        return range(2, 3)
    if feed == "pointers":
        is_sliver = problem.depth * problem.element_bytes <= 64 and problem.depth <= blocking.depth
        is_unpipelined = is_sliver or _shares_ragged_strip(problem, blocking, target)
        return range(1, 2) if is_unpipelined else range(2, 6)
    if problem.gathering == 2 and blocking.shares > 1:
        return range(4, 6)
    return range(3 if feed == "resident" or len(blocking.panels) > 1 else 2, 6)


def _choices(problem: Problem, target: Target, given: _Given) -> list[Blocking]:
    boxed = [
        choice
        for tile in _boxed_tiles(problem, target, given)
        for choice in _pipelines(problem, tile, target, given)
        if choice.uses_descriptors
    ]
    if given.columns in PANELS:
        if boxed:
            return boxed
        given = given._replace(columns=PANELS[given.columns][0])
    settled = problem.shares or (given.shares if problem.can_split else 1)
    return boxed + [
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
        needed = shared_bytes(problem, blocking, target) + problem.has_streams * _CONVERSION_BYTES
        excess = max(0, needed - target.shared_bytes)
        # Of near equals the shallower pipeline and the simpler feed are taken.
        estimate = microseconds(problem, blocking, target) * (1 + 0.002 * blocking.stages)
        # The larger operand is read once for each tile along the other's side.
        rereads_less = (blocking.rows > blocking.columns) != (problem.rows > problem.columns)
        return excess, estimate * (1 if rereads_less else 1.001), blocking.shares

    best = min(_choices(problem, target, given), key=cost)
    is_alone = best.tiles(problem) <= target.compute_units and best.shares == 1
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
