"""Large work in pieces that fit a cache, on all allowed cores."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hipdnn_backend.arrays import BLOCK
from hipdnn_providers.reference.bounded import Bounded

_PIECE = 4 * BLOCK
_MOST_THREADS = 16


def parallel_map[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], work: int
) -> Iterator[Result]:
    """Results in order. `work` counts the elements of all tasks; small jobs start no thread."""
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS, len(tasks))
    if threads < 2 or work < 8 * _PIECE:
        yield from map(function, tasks)
        return

    def quietly(task: Task) -> Result:
        with np.errstate(all="ignore"):
            return function(task)

    with ThreadPoolExecutor(threads) as pool:
        # In batches, so that finished results do not pile up.
        for start in range(0, len(tasks), 4 * threads):
            yield from pool.map(quietly, tasks[start : start + 4 * threads])


def by_blocks(
    function: Callable[..., Sequence[Bounded]],
    operands: Sequence[Bounded | None],
    axes: Sequence[int],
) -> Sequence[Bounded]:
    """`function(*operands)`, for one that treats each position along `axes` on its own.

    The operands have one rank, and the results span each of `axes` as the largest operand does.
    """
    shapes = [operand.shape for operand in operands if operand is not None]
    dims = [max(sizes) for sizes in zip(*shapes, strict=True)]
    volume = math.prod(dims)
    cuts: list[tuple[slice, ...]] = [()]
    remaining = volume
    for axis, size in enumerate(dims):
        step = max(1, size * _PIECE // remaining) if axis in axes else size
        parts = [slice(start, start + step) for start in range(0, size, step)]
        cuts = [(*cut, part) for cut in cuts for part in (parts if step < size else [slice(None)])]
        remaining = remaining // size * min(step, size)
    if len(cuts) == 1:
        return function(*operands)

    def evaluate(cut: tuple[slice, ...]) -> Sequence[Bounded]:
        return function(*(operand and operand[_fit(cut, operand)] for operand in operands))

    first = evaluate(cuts[0])
    results = [_allocate(piece, dims, cuts[0]) for piece in first]

    def fill(cut: tuple[slice, ...]) -> None:
        for result, piece in zip(results, first if cut is cuts[0] else evaluate(cut), strict=True):
            result[cut] = piece

    for _ in parallel_map(fill, cuts, volume):
        pass
    return results


def _fit(cut: tuple[slice, ...], operand: Bounded) -> Any:
    pairs = zip(cut, operand.shape, strict=True)
    return tuple(part if size > 1 else slice(None) for part, size in pairs)


def _allocate(piece: Bounded, dims: Sequence[int], cut: tuple[slice, ...]) -> Bounded:
    triples = zip(piece.shape, dims, cut, strict=True)
    shape = [own if part.stop is None else whole for own, whole, part in triples]
    error = None if piece.error is None else np.empty(shape)
    return Bounded(np.empty(shape, piece.value.dtype), error, piece.precision)
