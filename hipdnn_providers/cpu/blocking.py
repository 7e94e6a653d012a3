"""Cutting a matrix product into tiles and tasks, by an estimate of the cycles that each way takes.

The blocks along the depth follow from the shape alone, so the number of threads, which decides the
others, never changes a sum's order.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.register import BITS
from hipdnn_providers.cpu.tile import Tile, tiles_for
from hipdnn_providers.cpu.walks import Cut

# A tile's rows of the left operand stay in the first-level cache while the panels pass. Where each
# step of the depth is a cache line of its own, fewer do.
_DEPTH_BLOCK, _STRIDED_DEPTH_BLOCK = 768, 256
# With few columns the time goes into reading the left operand, which is quickest in long runs.
_FEW_COLUMNS, _STREAMED_DEPTH_BLOCK = 16, 4096
# With few rows the same holds for the right operand, whose block is then shallow and wide.
_FEW_ROWS, _SHALLOW_DEPTH_BLOCK = 48, 64
_MOST_ROWS, _MOST_COLUMNS, _MOST_TOTALS_BYTES = 2048, 512, 1 << 20
_MOST_CUTS_TRIED = 24
# In cycles: to pack an element, to fetch one of the left operand, to start a task, to share out.
_PACKING, _FETCHING, _TASK, _SHARING = 1.0, 0.3, 600, 12000
# The part of a task by which one thread may be late, which smaller tasks make up for.
_STRAGGLING = 0.2


@dataclass(frozen=True)
class Problem:
    count: int
    rows: Size
    columns: Size
    depth: Size
    kind: str
    is_strided: bool
    """Whether the left operand's steps along the depth are a cache line or more."""
    is_packed_by_lines: bool
    """Whether the right operand is contiguous along the columns."""
    freshness: float
    """The share of the left operand's reads that are an element's first; windows overlap."""
    shares_rows: bool
    """Whether the `count` products divide the rows among them, at edges that data gives."""


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    rows: Cut
    columns: Cut
    depth: Cut

    def __str__(self) -> str:
        blocks = "x".join(str(cut.piece) for cut in (self.rows, self.columns, self.depth))
        return f"tiles of {self.tile.rows}x{self.tile.width} in blocks of {blocks}"


def choose_blocking(problem: Problem, target: Target) -> Blocking:
    """The one with which the busiest thread is done soonest."""

    def cycles(blocking: Blocking) -> float:
        height, width = blocking.rows.piece, blocking.columns.piece
        tasks = problem.count * declared(blocking.columns.count)
        if problem.shares_rows:
            height = ceil_div(declared(problem.rows), problem.count)
        else:
            tasks *= declared(blocking.rows.count)
        step = blocking.tile.cycles(height, width) + _PACKING * width
        step += _FETCHING * problem.freshness * height
        each = step * declared(problem.depth) + height * width + _TASK
        if tasks == 1 or target.compute_units == 1:
            return tasks * each
        return (ceil_div(tasks, target.compute_units) + _STRAGGLING) * each + _SHARING

    return min(_candidates(problem, target), key=cycles)


def _candidates(problem: Problem, target: Target) -> Iterator[Blocking]:
    processor, element_bytes = PROCESSORS[target.arch], BITS[problem.kind] // 8
    deepest = _STRIDED_DEPTH_BLOCK if problem.is_strided else _DEPTH_BLOCK
    if not problem.is_strided and declared(problem.columns) <= _FEW_COLUMNS:
        deepest = _STREAMED_DEPTH_BLOCK
    elif problem.is_packed_by_lines and declared(problem.rows) <= _FEW_ROWS:
        deepest = _SHALLOW_DEPTH_BLOCK
    depth = Cut.evenly(problem.depth, deepest, processor.lanes)

    def cuts(length: Size, most: int, multiple: int) -> list[Cut]:
        fewest = ceil_div(declared(length), most)
        counts = range(fewest, fewest + min(2 * target.compute_units, _MOST_CUTS_TRIED))
        for_many_threads = (fewest * target.compute_units // part for part in (4, 2, 1))
        pieces = (
            min(ceil_div(declared(length), count), most)
            for count in (*counts, *filter(None, for_many_threads))
        )
        return list(dict.fromkeys(Cut.evenly(length, piece, multiple) for piece in pieces))

    for tile in tiles_for(processor, problem.kind):
        # The packed block takes half of the second-level cache.
        widest = min(target.cache_bytes // 2 // (depth.piece * element_bytes), _MOST_COLUMNS)
        widest = max(widest // tile.width, 1) * tile.width
        tallest = min(_MOST_TOTALS_BYTES // (widest * element_bytes), _MOST_ROWS)
        heights = cuts(problem.rows, tallest, tile.rows)
        for rows, columns in itertools.product(heights, cuts(problem.columns, widest, tile.width)):
            yield Blocking(tile, rows, columns, depth)
