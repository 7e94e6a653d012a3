"""Attention's random dropout: Philox4x32-10, counted by a score's row-major position."""

import math

from hipdnn_backend.model import DataType
from hipdnn_providers.compiler.index import Shape, flatten
from hipdnn_providers.compiler.ir import Value, cast, const, where
from hipdnn_providers.compiler.tensors import iota, view

INT32, INT64 = DataType.INT32, DataType.INT64

DRAW_WORDS = 4
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_SIGN = 2**31


def _halves(number: Value) -> tuple[Value, Value]:
    """The low and the high word."""
    wide = cast(number, INT64)
    return cast(wide, INT32), cast(wide >> 32, INT32)


def _philox(counter: Value, offset: Value, seed: Value) -> tuple[Value, ...]:
    words, keys = (*_halves(counter), *_halves(offset)), _halves(seed)
    for _ in range(_ROUNDS):
        (low_0, high_0), (low_1, high_1) = (
            _halves((cast(word, INT64) & 0xFFFFFFFF) * multiplier)
            for word, multiplier in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = (high_1 ^ words[1] ^ keys[0], low_1, high_0 ^ words[3] ^ keys[1], low_0)
        keys = (keys[0] + (_KEY_STEPS[0] - 2**32), keys[1] + (_KEY_STEPS[1] - 2**32))
    return words


def is_kept(shape: Shape, probability: float, seed: Value, offset: Value) -> Value:
    *rows, keys = shape
    place = iota(shape, lambda i: flatten(i, shape))
    # Where rows hold whole draws, an emitter can see that neighbouring keys share one.
    is_whole = isinstance(keys, int) and keys % DRAW_WORDS == 0
    draws = (*rows, keys // DRAW_WORDS)
    counter = iota(draws, lambda i: flatten(i, draws)) if is_whole else place >> 2
    # Flipping the sign bit turns the unsigned comparison into a signed one.
    least = min(math.floor(probability * 2**32), 2**32 - 1) - _SIGN
    bits = const(0, INT32)
    for position, word in enumerate(_philox(counter, offset, seed)):
        bits |= where((word ^ -_SIGN) >= least, const(1 << position, INT32), 0)
    if is_whole:
        bits = view(bits, shape, lambda i: [*i[:-1], i[-1] // DRAW_WORDS])
        place = iota((keys,), lambda i: i[0])
    return (bits & (const(1, INT32) << (cast(place, INT32) & (DRAW_WORDS - 1)))).differs(0)
