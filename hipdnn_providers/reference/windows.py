"""Sliding windows, one tap at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hipdnn_backend.model import Window
from hipdnn_plugin_sdk.sizes import ceil_div


class Tap(NamedTuple):
    position: tuple[int, ...]
    """Within the window."""
    outputs: Any
    """Slices of the windows in which this tap lies inside the image."""
    inputs: Any
    """Slices of what it reads in those."""


def taps(windows: Sequence[Window], image: Sequence[int]) -> Iterator[Tap]:
    """Row-major. The slices of a tap that lies wholly in the padding are empty."""
    per_axis = [_along(window, length) for window, length in zip(windows, image, strict=True)]
    for combination in itertools.product(*per_axis):
        yield Tap(*zip(*combination, strict=True))


def _along(window: Window, length: int) -> list[tuple[int, slice, slice]]:
    found = []
    for tap in range(window.size):
        shift = tap * window.dilation - window.pre
        first = max(0, ceil_div(-shift, window.stride))
        stop = min(window.positions(length), (length - 1 - shift) // window.stride + 1)
        count, start = max(0, stop - first), first * window.stride + shift
        reads = slice(start, start + count * window.stride, window.stride)
        found.append((tap, slice(first, first + count), reads))
    return found
