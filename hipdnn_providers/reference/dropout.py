"""The random stream of attention's dropout, which every engine reproduces."""

import math

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_plugin_sdk.sizes import ceil_div

_WORD = 2**32 - 1
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(counter: Array, offset: int, seed: int) -> Array:
    """Philox4x32-10 of the words (counter, offset) under the key `seed`, low halves first.

    The four results are on a new last axis.
    """
    counter = counter.astype(np.uint64)
    words = [counter & _WORD, counter >> 32]
    words += [np.full_like(counter, half & _WORD) for half in (offset, offset >> 32)]
    keys = [seed & _WORD, (seed >> 32) & _WORD]
    for _ in range(10):
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [
            (second >> 32) ^ words[1] ^ keys[0],
            second & _WORD,
            (first >> 32) ^ words[3] ^ keys[1],
            first & _WORD,
        ]
        keys = [(key + step) & _WORD for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return np.stack(words, axis=-1)


def keep_mask(start: int, count: int, probability: float, seed: int, offset: int) -> Array:
    """Whether each of `count` scores is kept, from row-major position `start` on."""
    words = philox(np.arange(start // 4, ceil_div(start + count, 4)), offset, seed).ravel()
    return words[start % 4 : start % 4 + count] >= math.floor(probability * 2**32)
