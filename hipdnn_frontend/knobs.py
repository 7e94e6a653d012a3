"""Knobs: the settings that an engine offers for a graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hipdnn_backend.descriptors import KnobInfo, KnobValue
from hipdnn_frontend.arguments import instance, integer, real, text
from hipdnn_frontend.enums import KnobValueType
from hipdnn_frontend.errors import FrontendError, action

_VALUE_TYPES = {int: KnobValueType.INT64, float: KnobValueType.FLOAT64, str: KnobValueType.STRING}


def _as_knob_value(value: Any) -> KnobValue:
    if isinstance(value, str):
        return text(value)
    return integer(value) if hasattr(value, "__index__") else real(value)


@dataclass(frozen=True)
class KnobSetting:
    knob_id: str
    value: KnobValue

    def __post_init__(self) -> None:
        text(self.knob_id)
        object.__setattr__(self, "value", _as_knob_value(self.value))


@dataclass(frozen=True)
class IntConstraint:
    """A range of 0 to 0 means none. If `valid_values` has any, only those count."""

    min_value: int = 0
    max_value: int = 0
    step: int = 1
    valid_values: set[int] = field(default_factory=set)

    def _fault(self, value: Any) -> str | None:
        if self.valid_values:
            return _membership_fault(value, self.valid_values)
        if fault := _range_fault(value, self.min_value, self.max_value):
            return fault
        if self.step > 1 and (value - self.min_value) % self.step:
            return f"is not {self.min_value} plus a multiple of the step {self.step}"
        return None


@dataclass(frozen=True)
class FloatConstraint:
    min_value: float = 0.0
    max_value: float = 0.0

    def _fault(self, value: Any) -> str | None:
        return _range_fault(value, self.min_value, self.max_value)


@dataclass(frozen=True)
class StringConstraint:
    max_length: int = 0
    valid_values: set[str] = field(default_factory=set)

    def _fault(self, value: Any) -> str | None:
        if self.valid_values:
            return _membership_fault(value, self.valid_values)
        if 0 < self.max_length < len(value.encode()):
            return f"is longer than {self.max_length} bytes"
        return None


type Constraint = IntConstraint | FloatConstraint | StringConstraint


def _membership_fault(value: object, allowed: set[Any]) -> str | None:
    return None if value in allowed else f"is not among the valid values {sorted(allowed)}"


def _range_fault(value: float, least: float, greatest: float) -> str | None:
    if least == greatest == 0 or least <= value <= greatest:
        return None
    return f"is out of range [{least}, {greatest}]"


@dataclass(frozen=True, init=False)
class Knob:
    """Only an engine makes these: see `Graph.get_knobs_for_engine`."""

    knob_id: str
    description: str
    is_deprecated: bool
    value_type: KnobValueType
    default_value: KnobValue
    constraint: Constraint | None

    def __init__(self) -> None:
        raise TypeError("a Knob cannot be constructed; get one from Graph.get_knobs_for_engine")

    @action
    def validate(self, setting: KnobSetting) -> None:
        self._checked(instance(setting, KnobSetting).value)

    def _checked(self, value: KnobValue) -> KnobValue:
        """`value`, which for a float knob may have been written as an integer."""
        if self.value_type is KnobValueType.FLOAT64 and isinstance(value, int):
            value = float(value)
        fault: str | None = f"is not of type {self.value_type.name}"
        if _VALUE_TYPES[type(value)] is self.value_type:
            fault = self.constraint._fault(value) if self.constraint else None
        if fault:
            raise FrontendError(f"knob {self.knob_id!r}: {value!r} {fault}")
        return value


def _constraint(info: Any) -> Constraint | None:
    if info.minimum is None and not info.valid_values and info.max_length is None:
        return None
    if isinstance(info.default, str):
        return StringConstraint(info.max_length or 0, set(info.valid_values))
    if isinstance(info.default, float):
        return FloatConstraint(info.minimum, info.maximum)
    bounds = (info.minimum or 0, info.maximum or 0)
    return IntConstraint(*bounds, info.stride or 1, set(info.valid_values))


def knob_from_info(info: KnobInfo) -> Knob:
    knob = object.__new__(Knob)
    vars(knob).update(
        knob_id=info.id,
        description=info.description,
        is_deprecated=info.deprecated,
        value_type=_VALUE_TYPES[type(info.default)],
        default_value=info.default,
        constraint=_constraint(info),
    )
    return knob


def as_choices(settings: Iterable[KnobSetting]) -> dict[str, KnobValue]:
    return {instance(setting, KnobSetting).knob_id: setting.value for setting in settings}
