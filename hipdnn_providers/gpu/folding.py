"""Folds across the threads of a block."""

import math
from collections.abc import Sequence

from hipdnn_backend.model import is_float
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.gpu.source import Source
from hipdnn_providers.gpu.spelling import pattern


def reduce_tile(
    source: Source, shape: list[int], folds: Sequence[Value], terms: Sequence[str], dims: list[int]
) -> list[str]:
    """Variables for the terms folded along `dims`, which stay with length 1 unless they are all."""
    kinds = [(fold.attr[0], fold.data_type) for fold in folds]
    combine = "_".join(["fold", *(f"{op}{'f' * is_float(kind)}" for op, kind in kinds)])
    left, right = ([f"{side}{n}" for n in range(len(folds))] for side in "ab")
    steps = [pattern(*kind).format(a, b) for kind, a, b in zip(kinds, left, right, strict=True)]
    source.helper(f"def {combine}({', '.join(left + right)}):\n    return {', '.join(steps)}")
    names = [source.assign(f"tl.broadcast_to({term}, {shape})") for term in terms]
    if not dims:
        return names
    if dims == [0] and len(shape) == 2 and shape[0] <= 32 and shape[1] >= 64:
        return _reduce_columns(source, shape, names, combine)
    if len(dims) == len(shape) > 1:
        # As one dim, threads exchange values once. Triton 3.6 reduces wrongly over the layout
        # that a reshape which keeps the order leaves, so this one may reorder.
        flat = f"[{math.prod(shape)}], can_reorder=True"
        names = [source.assign(f"tl.reshape({name}, {flat})") for name in names]
    is_total = len(dims) == len(shape)
    for dim in [0] if is_total else dims:
        operands = names[0] if len(names) == 1 else f"({', '.join(names)})"
        names = [source.fresh("folded") for _ in names]
        reduction = f"tl.reduce({operands}, {dim}, {combine}, keep_dims={not is_total})"
        source.line(f"{', '.join(names)} = {reduction}")
    return names


def _reduce_columns(source: Source, shape: list[int], names: list[str], combine: str) -> list[str]:
    """Halve a wide tile down to one row.

    Triton then moves each column into one thread, through shared memory without the 32-way
    bank conflicts that its own reduction has here.
    """
    rows, columns = shape
    names = [source.assign(f"tl.trans({name})") for name in names]
    while rows := rows // 2:
        halves = [(source.fresh("half"), source.fresh("half")) for _ in names]
        for name, pair in zip(names, halves, strict=True):
            source.line(f"{', '.join(pair)} = tl.split(tl.reshape({name}, {[columns, rows, 2]}))")
        names = [source.fresh("folded") for _ in names]
        operands = ", ".join(pair[side] for side in (0, 1) for pair in halves)
        source.line(f"{', '.join(names)} = {combine}({operands})")
    return [source.assign(f"tl.reshape({name}, [{columns}])[None, :]", "folded") for name in names]
