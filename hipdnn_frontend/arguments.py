"""Checks of Python types at the API's edge. What the values mean is checked by `validate`."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat, SupportsIndex, cast


def instance[Kind](value: object, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def integer(value: SupportsIndex, bits: int = 64) -> int:
    number = operator.index(value)
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise ValueError(f"{number} does not fit in {bits} bits")
    return number


def integers(values: Iterable[SupportsIndex]) -> tuple[int, ...]:
    return tuple(map(integer, values))


def real(value: SupportsFloat) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"expected a number, got {type(value).__name__}")
    return float(value)


def flag(value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"expected a bool, got {type(value).__name__}")
    return bool(value)


def text(value: object) -> str:
    string = instance(value, str)
    if not string.isascii():
        # Raises a ValueError for half of a surrogate pair, which no graph file can hold.
        string.encode()
    return string


def also_named[Function: Callable[..., Any]](
    other: str, name: str
) -> Callable[[Function], Function]:
    """Lets callers spell the parameter `name` as `other`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def renaming(*arguments: Any, **named: Any) -> Any:
            if other in named and name not in named:
                named[name] = named.pop(other)
            return function(*arguments, **named)

        return cast(Function, renaming)

    return decorate


def refuse_unsupported(**parameters: object) -> None:
    """For cuDNN's parameters that have no counterpart, and so take only their default of None."""
    if given := [name for name, value in parameters.items() if value is not None]:
        raise NotImplementedError(f"cuDNN's {', '.join(given)} is not supported")


def address(value: SupportsIndex) -> int:
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise ValueError(f"{number} is not an address")
    return number
