"""cuDNN's reshape, which reads the same memory through other dims and strides."""

import dataclasses
from typing import Any

from hipdnn_backend.model import DataType, Dims, TensorSpec, axis_order, dense_strides
from hipdnn_backend.model.errors import NotSetError, require
from hipdnn_backend.model.tensor import channels_last_order
from hipdnn_frontend.attributes import declared
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor


def _long_axes(order: Dims, dims: Dims) -> list[int]:
    return [axis for axis in order if dims[axis] > 1]


def _is_channels_last(x: Tensor) -> bool:
    """And not row-major as well."""
    axes = _long_axes(axis_order(x._strides), x._dims)
    return axes != sorted(axes) and axes == _long_axes(channels_last_order(len(x._dims)), x._dims)


def _order_of(y: Tensor, x: Tensor) -> Dims:
    rank = len(y._dims)
    if not rank:
        raise NotSetError(f"the dims of {y.get_name()!r} cannot be inferred; set them")
    if not y._strides:
        return channels_last_order(rank) if _is_channels_last(x) else tuple(range(rank))
    require(len(y._strides) == rank, f"{y.get_name()!r} needs a stride for each of its {rank} dims")
    return axis_order(y._strides)


def _packed(values: dict[str, Any], dims: Dims) -> TensorSpec:
    """The node's output as row-major `dims`, in its input's type."""
    changes = {"dims": dims, "strides": dense_strides(dims), "data_type": values["x"].data_type}
    between: TensorSpec = dataclasses.replace(values["y"], **changes)
    return between


def reinterpret(graph: Operations, x: Tensor, name: str) -> Tensor:
    """A transpose into x's order in memory, a reshape, and a transpose out of the result's order.

    The caller sets the result's dims and strides later, so all three are settled at validation.
    """

    def into_memory_order(values: dict[str, Any]) -> None:
        values["permutation"] = order = axis_order(x._strides)
        values["y"] = _packed(values, tuple(x._dims[axis] for axis in order))

    def regroup(values: dict[str, Any]) -> None:
        values["y"] = _packed(values, tuple(y._dims[axis] for axis in _order_of(y, x)))

    def out_of_memory_order(values: dict[str, Any]) -> None:
        order = _order_of(y, x)
        values["permutation"] = tuple(map(order.index, range(len(order))))
        strides = y._strides or dense_strides(y._dims, order)
        values["y"] = dataclasses.replace(values["y"], strides=strides)

    name = name or f"Reshape_{len(graph._nodes)}"
    first, second, last = declared.Transpose(), declared.Reshape(), declared.Transpose()
    first._amend, second._amend, last._amend = into_memory_order, regroup, out_of_memory_order
    # The compute type of a view is never used, and cuDNN's reshape needs none.
    unused = DataType.FLOAT
    flat = graph._extend(first, unused, f"{name}/0", x=x).set_data_type(unused)
    grouped = graph._extend(second, unused, f"{name}/1", x=flat).set_data_type(unused)
    y = graph._extend(last, unused, name, x=grouped)
    return y
