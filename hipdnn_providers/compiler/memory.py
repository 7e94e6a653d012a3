"""Placing buffers in the workspace, so that those never live together share memory."""

import bisect
from collections.abc import Iterable, Sequence

from hipdnn_plugin_sdk.launch import Argument, Pointer, Workspace
from hipdnn_providers.compiler.kernel import Buffer

# A whole number of cache lines on every target.
_GRANULE = 256


class MemoryPlan:
    """Offsets for the workspace buffers that a sequence of launches uses."""

    def __init__(self, launches: Sequence[Iterable[object]]) -> None:
        """Each launch is given by its arguments; those that are no workspace Buffer are ignored."""
        used = [
            [part for part in parts if isinstance(part, Buffer) and part.uid is None]
            for parts in launches
        ]
        last_use = {buffer: step for step, buffers in enumerate(used) for buffer in buffers}
        self.offsets: dict[Buffer, int] = {}
        self.byte_count = 0
        live: list[tuple[int, int, int]] = []
        for step, buffers in enumerate(used):
            live = [entry for entry in live if entry[2] >= step]
            for buffer in sorted(buffers, key=lambda buffer: -buffer.byte_count):
                if buffer not in self.offsets:
                    size = -(-buffer.byte_count // _GRANULE) * _GRANULE
                    start = self.offsets[buffer] = _tightest_gap(live, size)
                    bisect.insort(live, (start, start + size, last_use[buffer]))
                    self.byte_count = max(self.byte_count, start + size)

    def argument(self, part: Buffer | Argument) -> Argument:
        if not isinstance(part, Buffer):
            return part
        return Workspace(self.offsets[part]) if part.uid is None else Pointer(part.uid)


def _tightest_gap(live: list[tuple[int, int, int]], size: int) -> int:
    gaps = []
    end = 0
    for start, stop, _ in live:
        if start - end >= size:
            gaps.append((start - end, end))
        end = stop
    return min(gaps)[1] if gaps else end
