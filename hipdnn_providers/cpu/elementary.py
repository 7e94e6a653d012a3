"""The elementary functions of float32 vectors, without branches or tables.

Each polynomial is a minimax fit over the range that its reduction leaves, lowest power first, with
each coefficient rounded to float32 before the next was fitted.
"""

import math
from collections.abc import Callable, Sequence

from hipdnn_providers.cpu.register import Register
from hipdnn_providers.cpu.vectors import any_lane, each_lane

# (exp(r) - 1 - r) / r², for |r| up to ln(2) / 2.
_EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696)
# (log(1 + f) - f) / f², for 1 + f from sqrt(1/2) to sqrt(2).
_LOG = (
    *(-0.49999988, 0.33333325, -0.250016, 0.20002002, -0.16608764),
    *(0.14181177, -0.13244627, 0.12908787, -0.076233976),
)
# erf(x) / x - 1 in x², for x up to 1; and log(erfc(x)) in x - 1, for x from 1 to 4.
_ERF_NEAR = (
    *(0.12837917, -0.37612626, 0.11283579, -0.026853347),
    *(0.005187162, -0.0007997853, 7.806903e-05),
)
_ERF_FAR = (
    *(-1.8496056, -2.638963, -0.8431662, -0.041304354),
    *(0.009560485, -0.0015927516, 0.00012930865),
)
# (sin(r) / r - 1) / r² and (cos(r) - 1) / r² in r², for |r| up to pi / 4.
_SIN = (-0.16666655, 0.008332191, -0.000195186)
_COS = (-0.5, 0.041666646, -0.0013887301, 2.4430663e-05)

# The leading parts are short, so that their products with whole numbers are exact.
_LN2_LEADING = 0.693359375
_LN2_REST = math.log(2) - _LN2_LEADING
_HALF_PI_LEADING = 1.5707963267341256
_HALF_PI_REST = 6.077100506506192e-11
_LARGEST_REDUCED_ANGLE = 2.0**20

_FRACTION_BITS = 23
_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3
_LOG_OF_LEAST_NUMBER = -103.98


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.function.constant(coefficients[-1], x.kind)
    for coefficient in coefficients[-2::-1]:
        total = x.times_plus(total, coefficient)
    return total


def _bits(x: Register) -> Register:
    return x.convert("bitcast", "i32")


def _power_of_two(exponent: Register) -> Register:
    return ((exponent + _BIAS) << _FRACTION_BITS).convert("bitcast", "float")


def _exp_parts(x: Register) -> tuple[Register, Register]:
    """(n, e) such that exp(x) is 2**n * (1 + e). Only the low 22 bits of n count."""
    # Adding this leaves the nearest whole number in the sum's lowest bits.
    shifter = 1.5 * 2**_FRACTION_BITS
    shifted = x.times_plus(1 / math.log(2), shifter)
    whole = shifted - shifter
    rest = whole.times_plus(-_LN2_REST, whole.times_plus(-_LN2_LEADING, x))
    return _bits(shifted), (rest * rest).times_plus(_polynomial(rest, _EXP), rest)


def _normal_exp(x: Register) -> Register:
    """For an x whose result is a normal number."""
    exponent, excess = _exp_parts(x)
    scale = _power_of_two(exponent)
    return excess.times_plus(scale, scale)


def exp(x: Register) -> Register:
    # Arithmetic that underflows is a hundred times slower on some processors, and masks use -inf.
    vanishes = x < _LOG_OF_LEAST_NUMBER
    exponent, excess = _exp_parts(vanishes.select(0, x.at_most(89)))
    half = exponent >> 1
    scale = _power_of_two(half)
    return vanishes.select(0, excess.times_plus(scale, scale) * _power_of_two(exponent - half))


def softmax_exp(x: Register) -> Register:
    """For an x of at most 88. A result under 1e-38 may be 0."""
    # From here down the power of two has all bits 0.
    return _normal_exp(x.at_least(-88))


def expm1(x: Register) -> Register:
    exponent, excess = _exp_parts(x.at_least(-20).at_most(89))
    half_scale = _power_of_two(exponent - 1)
    return (abs(x) < 2.0**-24).select(x, excess.times_plus(half_scale, half_scale - 0.5) * 2)


def tanh(x: Register) -> Register:
    exponent, excess = _exp_parts(abs(x).at_most(10) * 2)
    scale = _power_of_two(exponent)
    growth = excess.times_plus(scale, scale - 1)
    return (growth / (growth + 2)).intrinsic("copysign", x)


def _log_plus(x: Register, correction: Register | None) -> Register:
    is_subnormal = x < 2.0 ** (1 - _BIAS)
    bits = _bits(is_subnormal.select(x * 2.0**_FRACTION_BITS, x))
    exponent = (bits - _SQRT_HALF_BITS) >> _FRACTION_BITS
    excess = (bits - (exponent << _FRACTION_BITS)).convert("bitcast", "float") - 1
    whole = is_subnormal.select(exponent - _FRACTION_BITS, exponent).convert("sitofp", "float")
    small = whole * _LN2_REST if correction is None else whole.times_plus(_LN2_REST, correction)
    small = (excess * excess).times_plus(_polynomial(excess, _LOG), small)
    result = (x < math.inf).select(whole.times_plus(_LN2_LEADING, small + excess), x)
    return x.equals(0).select(-math.inf, (x < 0).select(math.nan, result))


def log(x: Register) -> Register:
    return _log_plus(x, None)


def log1p(x: Register) -> Register:
    rounded = x + 1
    return (abs(x) < 2.0**-24).select(x, _log_plus(rounded, (x - (rounded - 1)) / rounded))


def erf(x: Register) -> Register:
    size = abs(x).at_most(4)
    near = size.times_plus(_polynomial(size * size, _ERF_NEAR), size)
    far = 1 - _normal_exp(_polynomial(size - 1, _ERF_FAR))
    return (size < 1).select(near, far).intrinsic("copysign", x)


def _periodic(
    name: str, pick: Callable[[Register, Register, Register], Register]
) -> Callable[[Register], Register]:
    """`pick` takes a number of quarter turns, and the sine and cosine of the rest of the angle."""

    def reduced(x: Register) -> Register:
        wide = x.resize("double")
        shifter = 1.5 * 2**52
        shifted = wide.times_plus(2 / math.pi, shifter)
        turns = shifted - shifter
        wide = turns.times_plus(-_HALF_PI_REST, turns.times_plus(-_HALF_PI_LEADING, wide))
        rest = wide.resize("float")
        square = rest * rest
        sine = (rest * square).times_plus(_polynomial(square, _SIN), rest)
        cosine = square.times_plus(_polynomial(square, _COS), 1)
        quarters = shifted.convert("bitcast", "i64").resize("i32")
        return pick(quarters, sine.intrinsic("copysign", rest), cosine)

    def function(x: Register) -> Register:
        is_far = any_lane(abs(x) > _LARGEST_REDUCED_ANGLE)
        near = reduced(x)
        # A lane's result must not depend on its neighbours.
        return x.function.choose(
            is_far,
            lambda: (abs(x) > _LARGEST_REDUCED_ANGLE).select(each_lane(f"{name}f", x), near),
            lambda: near,
        )

    return function


def _sine(quarters: Register, sine: Register, cosine: Register) -> Register:
    value = (quarters & 1).equals(0).select(sine, cosine)
    return (quarters & 2).equals(0).select(value, -value)


def _tangent(quarters: Register, sine: Register, cosine: Register) -> Register:
    is_even = (quarters & 1).equals(0)
    return is_even.select(sine, -cosine) / is_even.select(cosine, sine)


FUNCTIONS: dict[str, Callable[[Register], Register]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "erf": erf,
    "sin": _periodic("sin", _sine),
    "cos": _periodic("cos", lambda quarters, *rest: _sine(quarters + 1, *rest)),
    "tan": _periodic("tan", _tangent),
}
