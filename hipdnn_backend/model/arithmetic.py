"""Integer arithmetic that Python has no operator for."""


def ceil_div(size: int, divisor: int) -> int:
    return (size + (divisor - 1)) // divisor
