"""The table of ATen operators that become hipDNN nodes."""

from collections.abc import Callable, Iterable
from typing import Any

Lowering = Callable[..., Any]
"""Takes the builder and then the operator's arguments, with a `Value` for each tensor.

It returns a `Value`, which the builder then rounds and reshapes as PyTorch's result is, or a
sequence of them. In a sequence, a function stands for a value that is built only if it is used.
"""

LOWERINGS: dict[str, Lowering] = {}
"""By the overload's full name. Names cost nothing in a PyTorch release that lacks the operator."""


def lowers[LoweringT: Lowering](names: str) -> Callable[[LoweringT], LoweringT]:
    """Registers a function for each name, such as "relu", "add.Tensor" or "prims::iota"."""

    def register(function: LoweringT) -> LoweringT:
        for name in names.split():
            namespace, _, name = name.rpartition("::")
            overload = name if "." in name else f"{name}.default"
            LOWERINGS[f"{namespace or 'aten'}.{overload}"] = function
        return function

    return register


def wrap_axis(axis: int, rank: int) -> int:
    return axis % max(rank, 1)


def wrap_axes(axes: int | Iterable[int] | None, rank: int) -> list[int]:
    """No axes means all of them."""
    listed = [axes] if isinstance(axes, int) else list(axes or range(rank))
    return [wrap_axis(axis, rank) for axis in listed]


def per_axis(values: Iterable[int], count: int) -> list[int]:
    listed = list(values)
    return listed * count if len(listed) == 1 else listed
