"""The one comparator. docs/operations.md states its rules."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hipdnn_backend import arrays, model
from hipdnn_backend.arrays import BLOCK, Array
from hipdnn_backend.checking.oracle import Arrays, error_bounds, ragged_rows, reference_values
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Operation, TensorSpec, is_float

UNITS_IN_LAST_PLACE = 2
_SAMPLES = 2**16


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
    bounds, shares = error_bounds(graph, inputs), rms_shares(graph)

    def retry(tensor: TensorSpec) -> TensorReport:
        uid = tensor.uid
        return _judge(tensor, outputs[uid], truth[uid], shares[uid], bounds[uid])

    return Report(tuple(retry(each.tensor) if each.mismatches else each for each in report.tensors))


def compare_to(graph: GraphSpec, expected: Arrays, outputs: Arrays) -> Report:
    """Judge outputs against known values by the plain tolerance, with no allowance for steps."""
    shares = rms_shares(graph)
    return Report(
        tuple(
            _judge(graph.tensors[uid], outputs[uid], arrays.widen(values), shares[uid], None)
            for uid, values in expected.items()
        )
    )


def _terms(node: Operation, output: TensorSpec) -> int:
    """How many terms are summed on the way to one element."""
    match node:
        case model.Matmul():
            return node.a.dims[-1]
        case model.MoeGroupedMatmul():
            return node.token.dims[2]
        case model.MoeGroupedMatmulBwd():
            return node.token.dims[1]
        case model.ConvolutionFwd():
            return math.prod(node.w.dims[1:])
        case model.ConvolutionBwd():
            return node.w.volume // output.dims[1]
        case model.ConvolutionWrw():
            return node.dy.volume // node.dy.dims[1]
        case model.Attention():
            return sum(node.score_dims[2:]) + node.q.dims[3]
        case model.Resample():
            return math.prod(node.window)
        case model.Batchnorm() | model.BatchnormBackward():
            return node.x.volume // node.x.dims[1]
        case model.Reduction():
            return node.x.volume // output.volume
        case model.Layernorm() | model.RMSNorm():
            return node.scale.volume
        case model.LayernormBackward() | model.RMSNormBackward():
            return max(node.scale.volume, node.x.volume // output.volume)
    return 1


def rms_shares(graph: GraphSpec) -> dict[int, float]:
    """For each written tensor, the share of its RMS by which any element may be off."""

    def storage(tensor: TensorSpec) -> float:
        # Narrower types hold so little that rounding to them is judged as a step.
        if not is_float(tensor.data_type) or tensor.is_pass_by_value:
            return 0.0
        info = TYPES[tensor.data_type]
        return 2.0 ** -(info if info.bits >= 16 else TYPES[DataType.HALF]).mantissa_bits

    narrowest: dict[int, float] = {}
    lengths: dict[int, int] = {}
    arithmetic: dict[int, float] = {}
    for node in graph.nodes:
        sources = node.input_tensors
        unit = 2.0**-51 if node.compute_data_type is DataType.DOUBLE else 2.0**-23
        unit = max([unit, *(arithmetic.get(source.uid, 0.0) for source in sources)])
        stored = max((narrowest.get(each.uid, storage(each)) for each in sources), default=0.0)
        length = max((lengths.get(source.uid, 0) for source in sources), default=0)
        for tensor in node.output_tensors:
            narrowest[tensor.uid] = max(stored, storage(tensor))
            lengths[tensor.uid] = length + _terms(node, tensor)
            arithmetic[tensor.uid] = unit
    return {
        uid: narrowest[uid] + arithmetic[uid] * (4 + 2 * math.sqrt(length))
        for uid, length in lengths.items()
    }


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
    tensor: TensorSpec, result: Array, truth: Array, share: float, bounds: Array | None
) -> TensorReport:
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
                if excess.max() > worst_excess:
                    worst_excess, at = excess.max(), places[excess.argmax()]
                    index = tuple(map(int, np.unravel_index(start + at, tensor.dims)))
                    limit = float(allowed[excess.argmax()])
                    worst = Mismatch(index, got[at].item(), expected[at].item(), limit)
    return TensorReport(tensor, mismatches, worst, largest, excused, unchecked)
