"""The ids of engines and policies."""

import functools


@functools.lru_cache(maxsize=256)
def hash_name(name: str) -> int:
    """The 64-bit FNV-1a hash of `name`, read as signed."""
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value - 2**64 if value >= 2**63 else value
