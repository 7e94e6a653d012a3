"""What the keyword calls share."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, Protocol, overload

from hipdnn_backend.model import DataType
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.tensors import Tensor

NOT_SET = DataType.NOT_SET


class Either[**First, FirstResult, **Second, SecondResult](Protocol):
    """A bound method with two signatures, as editors and type checkers see it."""

    @overload
    def __call__(self, *arguments: First.args, **named: First.kwargs) -> FirstResult: ...

    @overload
    def __call__(self, *arguments: Second.args, **named: Second.kwargs) -> SecondResult: ...


def _has_attributes(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return "attributes" in named or any(isinstance(each, Attributes) for each in arguments)


def beside[**First, FirstResult, **Second, SecondResult](
    original: Callable[Concatenate[Any, First], FirstResult],
    when: Callable[[tuple[Any, ...], dict[str, Any]], bool] = _has_attributes,
) -> Callable[
    [Callable[Concatenate[Any, Second], SecondResult]],
    Either[First, FirstResult, Second, SecondResult],
]:
    """Overloads a method of hipDNN's, which still gets the calls whose arguments pass `when`."""

    def decorate(with_keywords: Callable[..., Any]) -> Any:
        @functools.wraps(with_keywords)
        def dispatch(self: object, /, *arguments: Any, **named: Any) -> Any:
            chosen: Callable[..., Any] = original if when(arguments, named) else with_keywords
            return chosen(self, *arguments, **named)

        return dispatch

    return decorate


def described[AttributesT: Attributes](
    kind: type[AttributesT], compute_data_type: Any, name: str
) -> AttributesT:
    return kind().set_compute_data_type(compute_data_type).set_name(name)


def relabel(output: Tensor | None, port: str) -> None:
    """Gives an output the name that cuDNN has for its port."""
    if output is not None:
        output.set_name(f"{output.get_name().rpartition('::')[0]}::{port}")
