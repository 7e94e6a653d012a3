"""The order in which a kernel's folds can run, and sharing one fold among tasks and launches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hipdnn_plugin_sdk.sizes import Size
from hipdnn_providers.compiler.index import Axis, coordinates_of, dense_strides, dot
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import Buffer, LoopKernel, Store, fold


def is_fold_over(value: Value, axes: frozenset[Axis]) -> bool:
    return value.op == "fold" and value.attr[1] == axes


def fold_depths(values: Iterable[Value], axes: frozenset[Axis]) -> dict[Value, int]:
    """For each part of the values, the passes over `axes` that it takes to know it."""
    depths: dict[Value, int] = {}
    for value in postorder(values):
        earlier = max((depths[arg] for arg in value.args), default=0)
        depths[value] = earlier + is_fold_over(value, axes)
    return depths


def fold_stages(values: Iterable[Value], axes: frozenset[Axis]) -> list[list[Value]]:
    """The folds over some axes, grouped so that each needs only those of earlier groups."""
    depths = fold_depths(values, axes)
    stages: list[list[Value]] = [[] for _ in range(max(depths.values(), default=0))]
    for value, depth in depths.items():
        if is_fold_over(value, axes):
            stages[depth - 1].append(value)
    return stages


def share_axis(kernel: LoopKernel, count: Size) -> Axis:
    """A new axis, which numbers the shares of a fold."""
    return Axis(1 + max(axis.number for axis in kernel.axes), count)


def kept(value: Value, axes: Sequence[Axis], *, as_vectors: bool = True) -> Store:
    """The store with which a launch leaves a value in the workspace for a later one."""
    shape = tuple(axis.size for axis in axes) or (1,)
    buffer = Buffer("partial", value.data_type, shape, dense_strides(shape))
    if not as_vectors:
        buffer = replace(buffer, alignment=buffer.element_bytes)
    offset = dot(coordinates_of(axes), buffer.strides[: len(axes)])
    return Store(buffer, offset, value, frozenset(axis for axis in axes if axis.size != 1))


def combined_shares(partials: Mapping[Value, Store], shares: Axis) -> dict[Value, Value]:
    """For each fold, the fold of the shares that were kept of it."""
    if shares.size == 1:
        return {value: store.loaded for value, store in partials.items()}
    over = frozenset([shares])
    return {value: fold(value.attr[0], store.loaded, over) for value, store in partials.items()}
