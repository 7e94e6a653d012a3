"""What finalizing an operation checks beyond its required fields.

Rules are data, so that the C backend and the Python model enforce the same ones.
"""

from dataclasses import dataclass
from enum import Enum

from hipdnn_backend.model.enums import DataType

type Condition = tuple[str, Enum]
"""A rule with a condition applies only while that field has that value."""


@dataclass(frozen=True)
class Together:
    """All of the fields are set, or none."""

    fields: tuple[str, ...]

    def fault(self, node: object) -> str | None:
        unset = [name for name in self.fields if getattr(node, name) is None]
        if 0 < len(unset) < len(self.fields):
            return f"{', '.join(self.fields)} go together, but {', '.join(unset)} is not set"
        return None


@dataclass(frozen=True)
class Presence:
    """An optional field is set if `wanted`, and otherwise unset."""

    field: str
    wanted: bool
    when: Condition

    def fault(self, node: object) -> str | None:
        if _holds(self.when, node) and (getattr(node, self.field) is not None) != self.wanted:
            return f"{self.when[1].name} {'needs' if self.wanted else 'takes no'} {self.field}"
        return None


@dataclass(frozen=True)
class InRange:
    """An integer field lies in [low, high]. A str `high` is the first dim of that tensor field."""

    field: str
    low: int
    high: int | str = 2**31 - 1
    when: Condition | None = None

    def fault(self, node: object) -> str | None:
        high = self.high if isinstance(self.high, int) else getattr(node, self.high).dims[0]
        value = getattr(node, self.field)
        if _holds(self.when, node) and not self.low <= value <= high:
            return f"{self.field} is {value}; it must be from {self.low} to {high}"
        return None


@dataclass(frozen=True)
class HasType:
    """A tensor field, if set, has this data type."""

    field: str
    data_type: DataType

    def fault(self, node: object) -> str | None:
        tensor = getattr(node, self.field)
        if tensor is not None and tensor.data_type is not self.data_type:
            return (
                f"{self.field} {tensor.label} is {tensor.data_type.name}; "
                f"it must be {self.data_type.name}"
            )
        return None


type Rule = Together | Presence | InRange | HasType


def _holds(condition: Condition | None, node: object) -> bool:
    return condition is None or getattr(node, condition[0]) is condition[1]
