"""Reductions. NaN passes through all of them."""

import math

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import Reduction, ReductionMode
from hipdnn_providers.reference.bounded import Bounded, apply
from hipdnn_providers.reference.operands import Operands, Results, evaluates


@evaluates(Reduction)
def reduction(node: Reduction, read: Operands) -> Results:
    x, axes = read.raw(node.x) if node.is_exact else read(node.x), node.axes
    match node.mode:
        case ReductionMode.ADD:
            y = x.sum(axes)
        case ReductionMode.AVG:
            y = x.mean(axes)
        case ReductionMode.NORM1:
            y = abs(x).sum(axes)
        case ReductionMode.NORM2:
            y = (x * x).sum(axes) ** 0.5
        case ReductionMode.MAX:
            y = x.largest(axes)
        case ReductionMode.AMAX:
            y = abs(x).largest(axes)
        case ReductionMode.MIN:
            y = apply(_reverse, apply(_reverse, x).largest(axes))
        case ReductionMode.MUL:
            y = _product(x, axes)
        case _:
            y = _product(apply(lambda value: np.where(value == 0, 1, value), x), axes)
    return {"y": y}


def _reverse(values: Array) -> Array:
    """Reverses the order of values, also of the lowest integer, which has no negative."""
    return ~values if values.dtype == np.int64 else -values


def _product(x: Bounded, axes: tuple[int, ...]) -> Bounded:
    value = x.value.prod(axes, keepdims=True)
    if x.error is None:
        return x.exact(value)
    sizes = np.abs(x.value).astype(np.float64)
    reach = (sizes + x.error).prod(axes, keepdims=True) - sizes.prod(axes, keepdims=True)
    error = np.where((x.error > 0).any(axes, keepdims=True), np.nan_to_num(reach, nan=np.inf), 0.0)
    result = Bounded(value, error, x.precision)
    if value.dtype == np.int64:
        return result
    # In some order of the factors, a partial product is that of all the large or all the small.
    logs = np.nan_to_num(np.log2(sizes), posinf=0, neginf=0)
    extreme = np.maximum(*(np.fmax(side, 0).sum(axes, keepdims=True) for side in (logs, -logs)))
    count = math.prod(x.shape[axis] for axis in axes)
    return result.rounded(count).unknown(lambda: extreme > -math.log2(x.precision.tiny))
