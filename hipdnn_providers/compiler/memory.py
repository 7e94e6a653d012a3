"""Placing buffers in the workspace, so that those never live together share memory."""

from collections.abc import Iterable, Sequence

from hipdnn_plugin_sdk.launch import Argument, Pointer, Workspace
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.compiler.kernel import Buffer

# A whole number of cache lines on every target.
_GRANULE = 256


class MemoryPlan:
    """Offsets for the workspace buffers that a sequence of launches uses."""

    def __init__(self, launches: Sequence[Iterable[object]]) -> None:
        """Each launch is given by its arguments; those that are no workspace Buffer are ignored."""
        lives: dict[Buffer, range] = {}
        for step, parts in enumerate(launches):
            for part in parts:
                if isinstance(part, Buffer) and part.uid is None:
                    lives[part] = range(lives[part].start if part in lives else step, step + 1)
        self.offsets: dict[Buffer, int] = {}
        self.byte_count = 0
        taken: list[list[tuple[int, int]]] = [[] for _ in launches]
        # The largest go first, so that small ones fill gaps rather than make them.
        for buffer in sorted(lives, key=lambda buffer: -buffer.byte_count):
            size = ceil_div(buffer.byte_count, _GRANULE) * _GRANULE
            neighbours = {extent for step in lives[buffer] for extent in taken[step]}
            start = self.offsets[buffer] = _first_gap(sorted(neighbours), size)
            for step in lives[buffer]:
                taken[step].append((start, start + size))
            self.byte_count = max(self.byte_count, start + size)

    def argument(self, part: Buffer | Argument) -> Argument:
        if not isinstance(part, Buffer):
            return part
        return Workspace(self.offsets[part]) if part.uid is None else Pointer(part.uid)


def _first_gap(extents: list[tuple[int, int]], size: int) -> int:
    end = 0
    for start, stop in extents:
        if start - end >= size:
            break
        end = max(end, stop)
    return end
