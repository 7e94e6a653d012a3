"""Means and variances as sums of shifted data, which cancellation cannot ruin."""

import math

from hipdnn_plugin_sdk.sizes import product
from hipdnn_providers.compiler.index import Atom, Axis, Index
from hipdnn_providers.compiler.ir import Value, apply, cast, make, size_value, where
from hipdnn_providers.compiler.kernel import LoopKernel, fold, substitute

# Spread out, and away from the corners and edges where padding and outliers gather.
_SAMPLE_POSITIONS = ((2, 7), (1, 2), (9, 11))


def expand_moments(kernel: LoopKernel, *, two_passes: bool) -> LoopKernel:
    """Replace the "mean" and "variance" folds.

    With `two_passes`, for rows that are cheap to read again, the shift is a first mean. Otherwise
    it is the median of three elements, and one pass is enough.
    """

    def expand(value: Value) -> Value:
        if value.op != "fold" or value.attr[0] not in ("mean", "variance"):
            return value
        (body,), (kind, axes) = value.args, value.attr
        ordered = sorted(axes, key=lambda axis: axis.number)
        share = 1 / cast(size_value(product(axis.size for axis in ordered)), body.data_type)
        shift = fold("add", body, axes) * share if two_passes else _median_of_three(body, ordered)
        shift = where(abs(shift) < math.inf, shift, 0)
        if not two_passes:
            shift = make("saved", (shift,), shift.data_type)
        deviation = body - shift
        drift = fold("add", deviation, axes) * share
        if kind == "mean":
            return shift + drift
        return apply("max", fold("add", deviation * deviation, axes) * share - drift * drift, 0)

    return kernel.rewritten(expand)


def _median_of_three(body: Value, axes: list[Axis]) -> Value:
    samples = []
    for numerator, denominator in _SAMPLE_POSITIONS:
        point: dict[Atom, Index] = {
            axis: Index.of(axis.size * numerator // denominator) for axis in axes
        }
        samples.append(substitute(body, point))
    low, high = (apply(op, samples[0], samples[1]) for op in ("min", "max"))
    return apply("max", low, apply("min", high, samples[2]))
