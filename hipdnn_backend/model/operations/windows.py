"""The geometry that convolution and pooling share."""

from dataclasses import dataclass

from hipdnn_backend.model.errors import GraphError
from hipdnn_backend.model.tensor import Dims


def check_per_axis(node: object, count: int, **least: int) -> None:
    """Check that each named setting has one entry a spatial dim, none below its least value."""
    for name, low in least.items():
        values = getattr(node, name)
        if len(values) != count or min(values) < low:
            raise GraphError(f"{name} {list(values)} needs {count} entries of at least {low}")


@dataclass(frozen=True)
class Window:
    """A window sliding along one axis."""

    size: int
    stride: int
    dilation: int
    pre: int
    post: int

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def positions(self, length: int) -> int:
        padded = length + self.pre + self.post
        if padded < self.span:
            raise GraphError(f"a window spanning {self.span} exceeds the padded length {padded}")
        return (padded - self.span) // self.stride + 1

    def shortest_length(self, positions: int) -> int:
        return self.stride * (positions - 1) + self.span - self.pre - self.post


def slide(windows: list[Window], lengths: Dims) -> Dims:
    return tuple(window.positions(length) for window, length in zip(windows, lengths, strict=True))
