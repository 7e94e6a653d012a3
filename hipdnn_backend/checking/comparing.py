"""The one comparator. docs/operations.md states its rules."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.arrays import BLOCK, Array
from hipdnn_backend.checking.oracle import (
    Arrays,
    error_bounds,
    noisy_values,
    ragged_rows,
    reference_values,
)
from hipdnn_backend.checking.paths import paths
from hipdnn_backend.model import TYPES, DataType, GraphSpec, TensorSpec, is_float

UNITS_IN_LAST_PLACE = 2
_SAMPLES = 2**16
# From this many sums in a row, all but that share of elements must be near simulated errors.
_DEEP = 4
_OUTLIERS = 0.05


class Mismatch(NamedTuple):
    place: tuple[int, ...]
    got: float
    expected: float
    allowed: float


@dataclass(frozen=True)
class TensorReport:
    tensor: TensorSpec
    mismatches: int
    worst: Mismatch | None
    """The mismatch that is furthest past its allowance."""
    largest_error: float
    """Over the finite elements."""
    excused: int = 0
    """Elements past the plain tolerance, which steps or ill conditioning account for."""
    unchecked: int = 0
    """Of those, the elements that are so ill-conditioned that no bound holds."""

    def __str__(self) -> str:
        head = f"{self.tensor.label} {self.tensor.data_type.name}{list(self.tensor.dims)}"
        if self.worst is not None:
            place, got, expected, allowed = self.worst
            return (
                f"{head}: {self.mismatches} of {self.tensor.volume} elements are wrong; "
                f"at {list(place)} got {got:.9g}, expected {expected:.9g} within {allowed:.3g}"
            )
        text = f"{head}: matches, largest error {self.largest_error:.3g}"
        if self.excused:
            text += f"; {self.excused} near a step or ill-conditioned"
        return text + (f", {self.unchecked} of them too much so to check" if self.unchecked else "")


@dataclass(frozen=True)
class Report:
    tensors: tuple[TensorReport, ...]

    @property
    def passed(self) -> bool:
        return not any(tensor.mismatches for tensor in self.tensors)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(str, self.tensors))

    def require(self) -> None:
        """Raise AssertionError, describing each wrong output, unless all match."""
        if not self.passed:
            raise AssertionError("\n".join(str(each) for each in self.tensors if each.mismatches))


def compare(graph: GraphSpec, inputs: Arrays, outputs: Arrays) -> Report:
    """Judge an engine's `outputs` for `inputs` against REFERENCE_ENGINE."""
    graph = graph.validated()
    for tensor in graph.outputs:
        if tensor.uid not in outputs:
            raise ValueError(f"no array is given for output {tensor.label}")
    truth = reference_values(graph, inputs)
    for tensor in graph.outputs:
        # A ragged tensor has no rows past each entry's length, whatever the arrays hold there.
        rows = ragged_rows(graph, inputs, tensor)
        for entry, length in enumerate(rows.lengths if rows else ()):
            absent = np.s_[entry, :, length:]
            truth[tensor.uid][absent] = arrays.widen(outputs[tensor.uid][absent])
    report = compare_to(graph, truth, outputs)
    if report.passed:
        return report
    # Bounding every element's error costs several evaluations, so it is done only on demand.
    bounds, routes = error_bounds(graph, inputs), paths(graph)
    noisy = functools.cache(lambda seed: noisy_values(graph, inputs, seed))

    def retry(tensor: TensorSpec) -> TensorReport:
        uid = tensor.uid
        judge = functools.partial(_judge, tensor, outputs[uid], truth[uid], routes[uid].rms_share)
        lenient = judge(bounds[uid])
        few = _OUTLIERS * tensor.volume
        if lenient.mismatches or lenient.excused <= few or routes[uid].sums < _DEEP:
            return lenient
        # Bounds compound, and after a few layers would excuse anything. Simulated errors do not.
        samples = [noisy(seed)[uid] for seed in range(1 if tensor.volume >= 1024 else 4)]
        strict = judge(np.minimum(bounds[uid], _likely_error(truth[uid], samples)))
        return strict if strict.mismatches > few else lenient

    return Report(tuple(retry(each.tensor) if each.mismatches else each for each in report.tensors))


def _likely_error(truth: Array, samples: list[Array]) -> Array:
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(np.subtract(samples, truth, dtype=np.float64)).max(axis=0))
        return np.asarray(4 * (gaps + _typical_size(gaps)))


def compare_to(graph: GraphSpec, expected: Arrays, outputs: Arrays) -> Report:
    """Judge outputs against known values by the plain tolerance, with no allowance for steps."""
    routes = paths(graph)
    return Report(
        tuple(
            _judge(graph.tensors[uid], outputs[uid], arrays.widen(values), routes[uid].rms_share)
            for uid, values in expected.items()
        )
    )


def _typical_size(truth: Array) -> float:
    """The RMS, but held near the median, so that a few huge values excuse no others."""
    flat = truth.ravel()
    if flat.size > _SAMPLES:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLES)]
    sizes = np.abs(flat[np.isfinite(flat)])
    if not sizes.any():
        return 0.0
    peak = sizes.max()
    rms = peak * math.sqrt(np.mean((sizes / peak) ** 2))
    return float(min(rms, 4 * np.median(sizes[sizes > 0])))


def _outside(
    got: Array, truth: Array, allowed: Array | float, data_type: DataType
) -> tuple[Array, Array]:
    """The positions of the elements that no value within the allowance explains; the allowance."""
    info = TYPES[data_type]
    if info.kind == "float" and info.bits >= 16:
        allowed = allowed + UNITS_IN_LAST_PLACE * arrays.spacing(truth, data_type)
    allowed = np.broadcast_to(allowed, truth.shape)
    if info.kind != "float":
        gaps = np.maximum(np.abs(got.astype(np.float64) - truth), 1.0)
        return np.flatnonzero((got != truth) & ~(gaps <= allowed)), allowed
    suspects = np.flatnonzero(~(np.abs(got - truth) <= allowed))
    got, truth, reach = got[suspects], truth[suspects], allowed[suspects]
    # What remains may be non-finite, or have overflowed, saturated or been coarsely rounded.
    ends = [arrays.round_to(truth + side * reach, data_type) for side in (-1, 1)]
    between = (np.minimum(*ends) <= got) & (got <= np.maximum(*ends))
    fits = between & (np.isinf(got) | (info.bits < 16))
    fits |= (got == arrays.round_to(truth, data_type)) | (np.isnan(got) & np.isnan(truth))
    fits |= reach == np.inf
    return suspects[~fits], allowed


def _judge(
    tensor: TensorSpec, result: Array, truth: Array, share: float, bounds: Array | None = None
) -> TensorReport:
    """By the plain tolerance, and then for the elements that fail it, by that plus `bounds`."""
    if np.shape(result) != tensor.dims:
        raise ValueError(
            f"{tensor.label} has dims {list(tensor.dims)}, not {list(np.shape(result))}"
        )
    results, truths = np.ravel(result), np.broadcast_to(truth, tensor.dims).ravel()
    if is_float(tensor.data_type):
        truths = truths.astype(np.float64, copy=False)
    mismatches, excused, unchecked, largest = 0, 0, 0, 0.0
    worst, worst_excess = None, -1.0
    with np.errstate(all="ignore"):
        plain = share * _typical_size(truth) if is_float(tensor.data_type) else 0.0
        for start in range(0, truths.size, BLOCK):
            got = arrays.widen(results[start : start + BLOCK])
            expected = truths[start : start + BLOCK]
            gaps = np.abs(got - expected)
            largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
            places, allowed = _outside(got, expected, plain, tensor.data_type)
            allowed = allowed[places]
            if bounds is not None and places.size:
                bound = bounds.ravel()[start + places]
                still, allowed = _outside(
                    got[places], expected[places], plain + bound, tensor.data_type
                )
                excused += places.size - still.size
                unchecked += int(np.count_nonzero(bound == np.inf))
                places, allowed = places[still], allowed[still]
            if places.size:
                mismatches += places.size
                excess = np.nan_to_num(gaps[places] / allowed, nan=np.inf)
                furthest = excess.argmax()
                if excess[furthest] > worst_excess:
                    worst_excess, at = excess[furthest], places[furthest]
                    index = tuple(map(int, np.unravel_index(start + at, tensor.dims)))
                    limit = float(allowed[furthest])
                    worst = Mismatch(index, got[at].item(), expected[at].item(), limit)
    return TensorReport(tensor, mismatches, worst, largest, excused, unchecked)
