"""Knobs: the settings of an engine that a user or the tuner may choose."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus

type KnobValue = int | float | str
type Knobs = Mapping[str, KnobValue]


@dataclass(frozen=True)
class Knob:
    """An int, float or string knob, by the type of `default`. Names are dotted: "acme.tile"."""

    name: str
    default: KnobValue
    description: str = ""
    choices: tuple[KnobValue, ...] = ()
    """The only values allowed, for an int or string knob."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest value, for an int or float knob."""
    step: int = 1
    """An int knob's values lie a multiple of this above the lower bound."""
    deprecated: bool = False

    def __post_init__(self) -> None:
        if self.choices and isinstance(self.default, float):
            raise ValueError(f"knob '{self.name}' is a float knob, which cannot have choices")
        if self.bounds and isinstance(self.default, str):
            raise ValueError(f"knob '{self.name}' is a string knob, which cannot have bounds")
        if self.step < 1:
            raise ValueError(f"knob '{self.name}' has step {self.step}; it must be at least 1")
        self.checked(self.default)

    def checked(self, value: KnobValue) -> KnobValue:
        """`value` in this knob's type, or BAD_PARAM if the knob does not allow it."""
        kind = next(kind for kind in (int, float, str) if isinstance(self.default, kind))
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind):
            raise self._refusal(value, f"a value of type {kind.__name__}")
        if self.choices and value not in self.choices:
            raise self._refusal(value, f"one of {list(self.choices)}")
        if self.bounds and not isinstance(value, str):
            least, greatest = self.bounds
            if not least <= value <= greatest:
                raise self._refusal(value, f"a value from {least} to {greatest}")
            if kind is int and (value - least) % self.step:
                raise self._refusal(value, f"{least} plus a multiple of {self.step}")
        return value

    def _refusal(self, value: KnobValue, wanted: str) -> HipdnnPluginException:
        message = f"knob '{self.name}' takes {wanted}, not {value!r}"
        return HipdnnPluginException(PluginStatus.BAD_PARAM, message)


def settle_knobs(declared: Iterable[Knob], chosen: Knobs) -> dict[str, KnobValue]:
    """A checked value for each declared knob: the chosen one, else its default.

    "global.*" knobs are offered to every engine, so one that does not declare them ignores them.
    """
    knobs = {knob.name: knob for knob in declared}
    for name in chosen:
        if name not in knobs and not name.startswith("global."):
            message = f"there is no knob '{name}' for this graph; its knobs are {sorted(knobs)}"
            raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    return {name: knob.checked(chosen.get(name, knob.default)) for name, knob in knobs.items()}
