"""What a blocking costs: shared memory, registers, and a small model of its time.

The model's constants are microseconds, fitted to timings of bfloat16 kernels on an H200: 1,427 of
87 layers, most of them from the benchmark's group "drawn".
"""

import math

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.gpu.contraction.problem import Blocking, Problem
from hipdnn_providers.gpu.source import REGISTERS_A_UNIT, compute_capability

SPARE_SHARED_BYTES = 2048
"""For barriers, and for passing a row of an epilogue's operand between threads."""
LINE_BYTES = 128

# A step of a 128x128x64 tile, which loads 32 KiB.
_STEP_BYTES = 32768
_MULTIPLYING = 0.14
_LOADING = 0.146
_COPYING = 0.137
_ADDRESSING = (0.167, 0.171, 0.326)
_FILLING_WITH_ZEROS = 0.29
_WAITING = 0.03
# That tile's results.
_STORING = 1.5
_STORING_RESIDENT = 1.155
_STORING_PARTIAL_SUMS = 2.17
_ANY_TILE = 0.1
_LOAD_LATENCY = 1.05
_BLOCK_LATENCY = 1.6
_SECOND_KERNEL = 0.89
_PARTIAL_MEGABYTE = 0.36
_BYTES_A_UNIT = 25500
# Factors.
_STRADDLING = {"pointers": 2.39, "descriptors": 1.64}
_SHORT_LINES = 1.29
_RAGGED_TAPS = 1.69
_PANELS = 1.32
_ONE_WAVE_OF_BOXES = 0.9
# Blocks that start early take whatever room is free, so some units get one more than their share.
_CROWDING = 0.33


def shared_bytes(problem: Problem, blocking: Blocking, target: Target) -> int:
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
    shared = shared_bytes(problem, blocking, target)
    return max(1, min(REGISTERS_A_UNIT // registers, target.shared_bytes // shared))


def is_one_wave(problem: Problem, blocking: Blocking, target: Target) -> bool:
    """Whether each block has a unit to itself, for a long run over 16-bit matrices as they lie."""
    is_plain = not (problem.gathering or problem.has_prologue or problem.is_uneven)
    is_alone = blocking.shares == 1 and blocking.tiles(problem) <= target.compute_units
    return is_plain and is_alone and problem.element_bytes == 2 and problem.depth >= 512


def _multiplying(problem: Problem, blocking: Blocking, target: Target) -> float:
    """A step's time on the arithmetic units."""
    if problem.is_true_float32:
        # Small tiles read shared memory more often for each multiply-add.
        slowdown = 30 * (1 + 32 / blocking.rows + 32 / blocking.columns)
    elif compute_capability(target) < 90:
        slowdown = 1.4 * problem.element_bytes
    else:
        # Narrow tiles read their left operand more often for each product.
        slowdown = problem.element_bytes / 2 * (1 + 21 / blocking.columns)
        if blocking.rows < 64:
            slowdown *= 7
        elif len(blocking.panels) > 1 or (problem.is_paired and blocking.columns <= 128):
            slowdown *= _PANELS
    return _MULTIPLYING * slowdown * blocking.area * blocking.depth / 2**20


def _loaded(problem: Problem, blocking: Blocking) -> float:
    """A step's loads in units of 32 KiB, with those counted dearer that the cache serves slowly."""
    total, feed = 0.0, "descriptors" if blocking.uses_descriptors else "pointers"
    for side, lines in zip((blocking.rows, blocking.columns), problem.lines, strict=True):
        line_bytes = (blocking.depth if lines.are_along_depth else side) * problem.element_bytes
        dearer = _STRADDLING[feed] if lines.straddle_sectors else 1
        dearer *= _SHORT_LINES if line_bytes < LINE_BYTES else 1
        total += dearer * side * blocking.depth * problem.element_bytes
    return total / _STEP_BYTES


def _feeding(problem: Problem, blocking: Blocking, blocks_a_unit: int) -> float:
    """A step's time to work out its addresses, or to have its boxes copied."""
    loaded = _loaded(problem, blocking)
    if problem.gathering and not blocking.uses_descriptors:
        is_ragged = problem.depth % blocking.depth
        return loaded * _ADDRESSING[problem.gathering] * (_RAGGED_TAPS if is_ragged else 1)
    # Each step of a gathered depth works out a box's corner, which small tiles cannot hide.
    copying = _COPYING * (1.7 if problem.gathering == 2 and blocking.area < 16384 else 1)
    moving = loaded * (copying if blocking.uses_descriptors else _ADDRESSING[0])
    outside = max(-problem.rows % blocking.rows, -problem.columns % blocking.columns)
    filled = outside * blocking.depth * problem.element_bytes / _STEP_BYTES
    is_noticed = blocking.uses_descriptors or blocking.area >= 16384
    return moving + is_noticed * filled * _FILLING_WITH_ZEROS / blocks_a_unit


def _soft_maximum(*times: float) -> float:
    return math.pow(sum(time**10 for time in times), 1 / 10)


def microseconds(problem: Problem, blocking: Blocking, target: Target) -> float:
    """An estimate of the time: a soft maximum of what latency, throughput and memory allow."""
    units, blocks = target.compute_units, blocking.tiles(problem) * blocking.shares
    each, at_once = ceil_div(blocks, units), blocks_at_once(problem, blocking, target)
    steps = ceil_div(ceil_div(problem.depth, blocking.depth), blocking.shares)
    loading = _LOADING * _loaded(problem, blocking) * max(blocks / (each * units), 0.5)
    step = max(_multiplying(problem, blocking, target), loading) + 0.007
    step += _feeding(problem, blocking, each)
    # A block that stays for several tiles never drains its pipeline.
    stays, is_split = 0 < blocking.resident < each, blocking.shares > 1
    storing = _STORING_RESIDENT if stays else _STORING_PARTIAL_SUMS if is_split else _STORING
    storing = storing * blocking.area / 16384 + _ANY_TILE

    ahead = max(blocking.stages - 1, 1) + 0.3 * stays
    waiting = _WAITING * (5 if problem.is_float8 else 1)
    alone, rounds = _soft_maximum(step + waiting, _LOAD_LATENCY / ahead), ceil_div(each, at_once)
    if stays:
        latency = _BLOCK_LATENCY + rounds * (steps * alone + storing)
    else:
        # A large tile has no registers to load its streams into while it multiplies.
        late = _LOAD_LATENCY * 2 if problem.has_streams and blocking.area > 8192 else 0
        latency = rounds * (_BLOCK_LATENCY + (steps - 1) * alone + step + storing + late)
    most = each + (_CROWDING if is_split and at_once > each else 0)
    throughput = _BLOCK_LATENCY + most * (steps * step + storing)
    memory = problem.byte_count / _BYTES_A_UNIT / units
    total = 0.9 * _soft_maximum(latency, throughput, memory) + 0.1 * throughput
    if blocking.uses_descriptors and is_one_wave(problem, blocking, target):
        total *= _ONE_WAVE_OF_BOXES
    if is_split:
        partial_bytes = problem.count * problem.rows * problem.columns * blocking.shares * 4
        total += _SECOND_KERNEL + _PARTIAL_MEGABYTE * partial_bytes / 1e6
    return total
