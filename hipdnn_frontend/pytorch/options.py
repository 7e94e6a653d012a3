"""The `options` of `torch.compile`."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from hipdnn_frontend.pytorch.report import Report


@dataclass(frozen=True)
class Options:
    strict: bool = False
    """Raise LeftoverError where an operator would run in PyTorch."""
    freeze: bool = False
    """In inference, take parameters and buffers as constants."""
    cuda_graphs: bool = False
    """Replay a plan as one CUDA or HIP graph whenever its addresses recur."""
    engine: str | None = None
    report: bool | Callable[[Report], object] = False
    """True prints each report to standard error; a function receives them."""

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None, mode: str | None) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        if mode not in (None, "default", "reduce-overhead"):
            raise ValueError(f"the hipdnn backend has no mode {mode!r}; its options are {names}")
        for name, value in (given or {}).items():
            if name not in names:
                raise ValueError(f"the hipdnn backend has no option {name!r}; it has {names}")
            if name == "engine":
                if not isinstance(value, str | None):
                    raise TypeError(f"option 'engine' takes an engine's name, not {value!r}")
            elif not isinstance(value, bool) and not (name == "report" and callable(value)):
                raise TypeError(f"option {name!r} takes True or False, not {value!r}")
        return cls(**{"cuda_graphs": mode == "reduce-overhead", **(given or {})})
