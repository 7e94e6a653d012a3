"""Float64 values that can carry a bound on how far a correct kernel may stray from them.

The mathematics is written once, on `Bounded`. With no bound asked for it is plain NumPy. With one,
each step also adds its own rounding error to what its operands' errors can do to its result.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hipdnn_backend.arrays import Array


@dataclass(frozen=True)
class Precision:
    """The arithmetic of a kernel."""

    unit: float
    tiny: float
    """Results below this may be flushed to zero."""
    largest: float
    dtype: type[np.floating[Any]]


SINGLE = Precision(2.0**-23, 2.0**-126, float(np.finfo(np.float32).max), np.float32)
# Twice the unit, because the reference itself errs as much as the kernel does.
DOUBLE = Precision(2.0**-51, 2.0**-1022, float(np.finfo(np.float64).max), np.float64)

type Operand = Bounded | Array | float

# Inside products these stand for infinity and zero, so that neither squares nor inf * 0 give NaN.
_VAST = 1e140
_SLIGHT = 1e-40


@dataclass(frozen=True)
class Bounded:
    value: Array
    error: Array | None = None
    """Of the value's shape. Infinity means that any result is right, NaN included."""
    precision: Precision = SINGLE

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.fmax(np.abs(self.value), self.precision.tiny))

    @property
    def is_uncertain(self) -> bool:
        return self.error is not None and bool(self.error.any())

    def exact(self, operand: Operand) -> "Bounded":
        """`operand` with no error, tracked if this is."""
        if isinstance(operand, Bounded):
            return operand
        value = np.asarray(operand)
        error = None if self.error is None else np.broadcast_to(0.0, value.shape)
        return Bounded(value, error, self.precision)

    def full(self, shape: Sequence[int], fill: float = 0.0) -> "Bounded":
        """A writable array, tracked if this is."""
        error = None if self.error is None else np.zeros(shape)
        return Bounded(np.full(shape, fill), error, self.precision)

    def move(self, function: Callable[[Array], Array]) -> "Bounded":
        """Apply a function that only rearranges, repeats or drops elements."""
        error = None if self.error is None else function(self.error)
        return Bounded(function(self.value), error, self.precision)

    def reshape(self, shape: Sequence[int]) -> "Bounded":
        return self.move(lambda array: array.reshape(shape))

    def pad_rank(self, rank: int, *, trailing: bool = False) -> "Bounded":
        """Add (or, if `trailing`, also drop) dims of 1."""
        ones = (1,) * (rank - len(self.shape))
        return self.reshape((self.shape + ones)[:rank] if trailing else ones + self.shape)

    @property
    def transposed(self) -> "Bounded":
        return self.move(lambda array: array.swapaxes(-1, -2))

    def __getitem__(self, index: Any) -> "Bounded":
        return self.move(lambda array: np.asarray(array[index]))

    def __setitem__(self, index: Any, other: "Bounded") -> None:
        self.value[index] = other.value
        if self.error is not None:
            self.error[index] = other.error

    def where(self, keep: Array, otherwise: float) -> "Bounded":
        error = None if self.error is None else np.where(keep, self.error, 0.0)
        return Bounded(np.where(keep, self.value, otherwise), error, self.precision)

    def loosened(self, extra: Callable[[], Array | float]) -> "Bounded":
        """With `extra()` more error on its finite elements; that is called only when tracking."""
        if self.error is None:
            return self
        more = np.where(np.isfinite(self.value), np.fmax(extra(), 0.0), 0.0)
        return Bounded(self.value, self.error + more, self.precision)

    def covering(self, other: "Bounded") -> "Bounded":
        """With enough error to reach all that `other` may be."""
        reach = _deviation(other.value, self.value) + other.error
        return Bounded(self.value, np.maximum(np.asarray(self.error), reach), self.precision)

    def unknown(self, where: Callable[[], Array]) -> "Bounded":
        if self.error is None:
            return self
        return Bounded(self.value, np.where(where(), np.inf, self.error), self.precision)

    def rounded(self, units: Array | float = 1.0) -> "Bounded":
        """After that many roundings in the kernel's arithmetic, which may also overflow."""
        if self.error is None:
            return self
        size, precision = np.abs(self.value), self.precision
        own = size * (units * precision.unit) + np.minimum(size, precision.tiny)
        if not size.max(initial=0.0) < precision.largest / 2:
            own = np.where(size < precision.largest / 2, own, np.where(size < np.inf, np.inf, 0.0))
        return Bounded(self.value, self.error + np.fmax(own, 0.0), precision)

    def __neg__(self) -> "Bounded":
        return Bounded(-self.value, self.error, self.precision)

    def __abs__(self) -> "Bounded":
        return Bounded(np.abs(self.value), self.error, self.precision)

    def __add__(self, operand: Operand) -> "Bounded":
        other = self.exact(operand)
        error = None if self.error is None else self.error + other.error
        return Bounded(self.value + other.value, error, self.precision).rounded()

    def __sub__(self, operand: Operand) -> "Bounded":
        return self + -self.exact(operand)

    def __mul__(self, operand: Operand) -> "Bounded":
        other = self.exact(operand)
        value = self.value * other.value
        if self.error is None or other.error is None:
            return Bounded(value, None, self.precision)
        error = np.zeros(value.shape)
        if self.is_uncertain:
            error += np.fmax(self.error * (other.magnitude + other.error), 0.0)
        if other.is_uncertain:
            error += np.fmax(other.error * self.magnitude, 0.0)
        return Bounded(value, error, self.precision).rounded()

    def __pow__(self, exponent: float) -> "Bounded":
        return apply(lambda base: base**exponent, self).rounded(4)

    def exp(self) -> "Bounded":
        result = apply(np.exp, self)
        return result if self.error is None else result.rounded(4 + 2 * np.abs(self.value))

    def sum(self, axes: tuple[int, ...]) -> "Bounded":
        count = math.prod(self.shape[axis] for axis in axes)
        return accumulate(lambda array: array.sum(axes, keepdims=True), self, count)

    def mean(self, axes: tuple[int, ...]) -> "Bounded":
        return self.sum(axes) * (1 / math.prod(self.shape[axis] for axis in axes))

    def largest(self, axes: tuple[int, ...]) -> "Bounded":
        return monotonic(lambda array: array.max(axes, keepdims=True), self)


def _deviation(probe: Array, value: Array) -> Array:
    gap = np.abs(probe - value).astype(np.float64, copy=False)
    undefined = np.isnan(gap)
    if not undefined.any():
        return np.asarray(gap)
    same = (probe == value) | (np.isnan(probe) & np.isnan(value))
    return np.where(undefined, np.where(same, 0.0, np.inf), gap)


def _ends(operand: Bounded) -> list[Array]:
    if operand.error is None or not operand.is_uncertain:
        return [operand.value]
    error = operand.error
    if operand.value.dtype == np.int64:
        error = np.minimum(np.ceil(error), 2.0**61).astype(np.int64)
    return [operand.value - error, operand.value + error]


def _probes(operand: Bounded) -> list[Array]:
    """The ends of each interval, and zero where it lies inside: poles and bumps sit there."""
    ends = _ends(operand)
    if len(ends) == 2 and ((ends[0] < 0) & (ends[1] > 0)).any():
        ends.append(np.clip(0, ends[0], ends[1]))
    return ends


def apply(function: Callable[..., Array], *operands: Bounded) -> Bounded:
    """An elementwise function, bounded by trying it across its operands' intervals.

    That finds steps and ill conditioning alike. The function's own rounding is not added.
    """
    first = operands[0]
    result = first.exact(np.asarray(function(*(operand.value for operand in operands))))
    uncertain = [operand.error for operand in operands if operand.is_uncertain]
    if not uncertain:
        return result
    error = np.zeros(result.shape)
    for probe in itertools.product(*map(_probes, operands)):
        np.maximum(error, _deviation(np.asarray(function(*probe)), result.value), out=error)
    for given in uncertain:
        np.copyto(error, np.inf, where=np.asarray(given) == np.inf)
    return Bounded(result.value, error, first.precision)


def monotonic(function: Callable[[Array], Array], operand: Bounded) -> Bounded:
    """A maximum over some of the elements, which rounds nothing."""
    result = operand.exact(function(operand.value))
    if operand.error is None or not operand.is_uncertain:
        return result
    error = np.maximum(*(_deviation(function(end), result.value) for end in _ends(operand)))
    unknown = function(operand.error) == np.inf
    return Bounded(result.value, np.where(unknown, np.inf, error), operand.precision)


def _summation_error(result: Bounded, squares: Array, count: int, coarseness: float) -> Bounded:
    """Add the rounding of sums of `count` terms, whose squares sum to `squares`.

    Roundings fall either way, so they grow as the root of the count. The factor puts a plain
    sequential sum, the least accurate order, some ten standard deviations inside the bound. A
    sequence so long that its total swallows whole terms errs one way, and is not excused.
    """
    precision = result.precision
    share = coarseness * precision.unit * (4 + 2 * math.sqrt(count))
    norm = np.sqrt(squares)
    flushed = np.minimum(norm, precision.tiny) * count
    result = result.loosened(lambda: share * (norm + np.abs(result.value)) + flushed)
    return result.unknown(lambda: norm * math.sqrt(count) > precision.largest)


def _finite(values: Array, infinity: float) -> Array:
    values = values.astype(np.float64, copy=False)
    if np.isfinite(values).all():
        return values
    return np.nan_to_num(values, posinf=infinity, neginf=-infinity)


def _finite_squares(values: Array) -> Array:
    return np.square(_finite(values, 0.0))


def accumulate(function: Callable[[Array], Array], terms: Bounded, count: int) -> Bounded:
    """A function of which each output is the sum of up to `count` elements."""
    result = terms.move(function)
    if terms.error is None or terms.value.dtype == np.int64:
        return result
    return _summation_error(result, function(_finite_squares(terms.value)), count, 1.0)


def contract(
    function: Callable[[Array, Array], Array],
    left: Bounded,
    right: Bounded,
    count: int,
    coarseness: float = 1.0,
) -> Bounded:
    """A bilinear function, of which each output sums up to `count` products.

    `coarseness` is how many times worse than its precision the kernel may accumulate.
    """
    result = left.exact(function(left.value, right.value))
    if left.error is None or right.error is None:
        return result
    error = np.zeros(result.shape)
    if left.is_uncertain:
        error += _spread(function, left.error, right.value, right.error)
    if right.is_uncertain:
        error += _spread(lambda one, other: function(other, one), right.error, left.value, 0.0)
    error[error > _VAST * _SLIGHT**2] = np.inf
    result = Bounded(result.value, error, left.precision)
    if result.value.dtype == np.int64:
        return result
    squares = function(_finite_squares(left.value), _finite_squares(right.value))
    return _summation_error(result, squares, count, coarseness)


def _spread(
    function: Callable[[Array, Array], Array], error: Array, weights: Array, slack: Array | float
) -> Array:
    """What `error` in one operand does to the sums.

    The worst case grows as the count, and a few layers of it would excuse anything. So it is capped
    by the errors taken as independent, three times over, plus the errors all leaning one way.
    """
    error = np.minimum(error, _VAST)
    weights = _finite(weights, _VAST)
    sizes = np.clip(np.abs(weights) + slack, _SLIGHT, _VAST)
    independent = np.sqrt(function(error**2, sizes**2))
    likely = 3 * independent + np.abs(function(error, weights))
    return np.asarray(np.fmin(function(error, sizes), likely))
