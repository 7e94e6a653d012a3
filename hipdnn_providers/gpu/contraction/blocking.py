"""How the matrix loop is cut into tiles: the cheapest by a small model of the target.

The model's constants are cycles, fitted on an H200 with benchmarks/kernels.py.
"""

import functools
import itertools
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.descriptors import has_copy_engine
from hipdnn_providers.gpu.source import compute_capability
from hipdnn_providers.gpu.tiling import power_of_two

SHORTEST_SIDE = 16
_SIDES = (16, 32, 64, 128, 256)
_CACHE_BYTES_A_CYCLE = 40
_MEMORY_BYTES_A_CYCLE = 16
_LOAD_LATENCY = 1700
_STEP_OVERHEAD = 150
_BLOCK_LATENCY = 2000
_SECOND_KERNEL = 3500
_REGISTERS = 65536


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

    @property
    def is_true_float32(self) -> bool:
        return self.data_type is DataType.FLOAT and not self.allows_tf32

    @property
    def element_bytes(self) -> int:
        return TYPES[self.data_type].bits // 8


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

    def stage_bytes(self, element_bytes: int) -> int:
        return (self.rows + self.columns) * self.depth * element_bytes


def _ceil(count: int, step: int) -> int:
    return -(-count // step)


def _largest_area(problem: Problem, target: Target) -> int:
    """Of a tile whose sums stay in registers."""
    is_hopper = compute_capability(target) >= 90
    if problem.has_prologue or problem.is_true_float32:
        return 8192 if target.kind == "cuda" else 4096
    if target.kind == "hip":
        return 256 * target.warp_size
    return 32768 if is_hopper and problem.element_bytes == 2 else 16384


def _products_a_cycle(problem: Problem, blocking: Blocking, target: Target) -> int:
    if problem.is_true_float32:
        return 96
    has_wide_units = compute_capability(target) >= 90 and blocking.rows >= 64
    return (4096 if has_wide_units else 2048) // problem.element_bytes


def _filled_in(problem: Problem, rows: int, columns: int, depth: int, target: Target) -> Blocking:
    """The usual settings for a tile's size. A depth of 0 is chosen too."""
    size, area = problem.element_bytes, rows * columns
    if not depth:
        is_light = area <= 2048 and problem.depth * size >= 1024 and not problem.has_prologue
        depth = (256 if is_light and size < 4 else 128) // size
        if problem.is_true_float32 or problem.has_prologue:
            depth = min(depth, 16 if problem.is_true_float32 else 64)
        least = max(SHORTEST_SIDE, 32 // size)
        while depth > least and _ceil(problem.depth, depth) * depth * 4 > problem.depth * 5:
            depth //= 2
    warps = 8 if area * 2 > _largest_area(problem, target) or area >= 16384 else 4
    blocking = Blocking(rows, columns, depth, warps, 2)
    if target.kind == "hip":
        return blocking
    room = target.shared_bytes // (1 if area > 16384 else 2) // blocking.stage_bytes(size)
    return replace(blocking, stages=max(2, min(3 if area > 16384 else 4, room)))


def _blocks_at_once(problem: Problem, blocking: Blocking, target: Target) -> int:
    threads = blocking.warps * target.warp_size
    registers = blocking.rows * blocking.columns + 56 * threads
    shared = blocking.stages * blocking.stage_bytes(problem.element_bytes)
    return max(1, min(_REGISTERS // registers, target.shared_bytes // shared))


def _tiles(problem: Problem, blocking: Blocking) -> int:
    across = _ceil(problem.rows, blocking.rows) * _ceil(problem.columns, blocking.columns)
    return problem.count * across


def cycles(problem: Problem, blocking: Blocking, target: Target) -> float:
    """An estimate of the kernel's time."""
    area, units = blocking.rows * blocking.columns, target.compute_units
    each = _ceil(_tiles(problem, blocking) * blocking.shares, units)
    steps = _ceil(_ceil(problem.depth, blocking.depth), blocking.shares)
    loading = blocking.stage_bytes(problem.element_bytes) / _CACHE_BYTES_A_CYCLE
    step = max(area * blocking.depth / _products_a_cycle(problem, blocking, target), loading)
    storing = area * 2 / _CACHE_BYTES_A_CYCLE
    alone = (
        _BLOCK_LATENCY
        + steps * max(step + _STEP_OVERHEAD, _LOAD_LATENCY / (blocking.stages - 1))
        + storing
    )
    rounds = _ceil(each, _blocks_at_once(problem, blocking, target))
    total = max(
        rounds * alone, _BLOCK_LATENCY + each * (steps * (step + _STEP_OVERHEAD / 4) + storing)
    )
    if blocking.shares > 1:
        partial_bytes = problem.count * problem.rows * problem.columns * blocking.shares * 4
        total += _SECOND_KERNEL + 2 * partial_bytes / units / _MEMORY_BYTES_A_CYCLE
    return total


def _share_counts(problem: Problem, blocking: Blocking, target: Target) -> set[int]:
    steps, tiles = _ceil(problem.depth, blocking.depth), _tiles(problem, blocking)
    fills = (target.compute_units * waves // tiles for waves in (1, 2, 3, 4))
    counts = {min(count, steps // 2) for count in fills if problem.can_split}
    return {1} | {_ceil(steps, _ceil(steps, count)) for count in counts if count > 1}


@functools.lru_cache(maxsize=1024)
def _cheapest(problem: Problem, target: Target, rows: int, columns: int, depth: int) -> Blocking:
    def sides(given: int, size: int) -> list[int]:
        longest = max(power_of_two(size), SHORTEST_SIDE)
        return [given] if given else [side for side in _SIDES if side <= longest]

    shapes = list(itertools.product(sides(rows, problem.rows), sides(columns, problem.columns)))
    largest = max(_largest_area(problem, target), shapes[0][0] * shapes[0][1])
    tiles = [_filled_in(problem, m, n, depth, target) for m, n in shapes if m * n <= largest]
    size = problem.element_bytes
    fitting = [b for b in tiles if b.stages * b.stage_bytes(size) <= target.shared_bytes] or tiles
    choices = [
        replace(blocking, shares=shares, stages=stages)
        for blocking in fitting
        for shares in _share_counts(problem, blocking, target)
        for stages in range(2, 3 if target.kind == "hip" else 6)
        if stages == 2 or stages * blocking.stage_bytes(size) < target.shared_bytes - 16384
    ]
    return min(choices, key=lambda b: (cycles(problem, b, target), b.shares, b.stages))


def choose_blocking(problem: Problem, target: Target, knobs: Knobs) -> Blocking:
    def given(each: knob.Knob) -> int:
        return int(knobs.get(each.name, 0))

    sides = map(given, (knob.PRODUCT_ROWS, knob.PRODUCT_COLUMNS, knob.PRODUCT_DEPTH))
    rows, columns, depth = sides
    best = _cheapest(
        problem, target, rows, columns, depth and max(depth, 32 // problem.element_bytes)
    )
    is_large = best.rows * best.columns > 16384
    blocking = replace(
        best,
        warps=given(knob.PRODUCT_WARPS) or best.warps,
        stages=given(knob.PRODUCT_STAGES) or best.stages,
        shares=(given(knob.PRODUCT_SHARES) or best.shares) if problem.can_split else 1,
    )
    feed = knobs.get(knob.PRODUCT_FEED.name, "auto")
    if feed == "auto":
        feed = "resident" if is_large and problem.can_split else "pointers"
    if not has_copy_engine(target) or feed == "pointers":
        return blocking
    resident = _blocks_at_once(problem, blocking, target) if feed == "resident" else 0
    return replace(blocking, uses_descriptors=True, resident=resident)
