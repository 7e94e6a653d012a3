"""Finding cases: by family and size, or by name."""

import functools
import importlib
from collections.abc import Iterable
from dataclasses import replace

from hipdnn_plugin_sdk.testing.random_graphs import STEPS, draw_random
from hipdnn_plugin_sdk.testing.sketch import Case, Size

FAMILIES = (
    "pointwise",
    "batchnorm",
    "norm",
    "reduction",
    "resample",
    "block_scale",
    "extension",
    "fusion",
    "convolution",
    "matmul",
    "moe",
    "attention",
    "pitfalls",
)
_LARGE_EVERY = 8


@functools.cache
def _family(name: str) -> dict[str, Case]:
    if name not in FAMILIES:
        raise ValueError(f"there is no family {name!r}; there are {', '.join(FAMILIES)}")
    found: dict[str, Case] = {}
    for case in importlib.import_module(f"{__package__}.families.{name}").cases():
        found.setdefault(f"{name}/{case.name}", replace(case, name=f"{name}/{case.name}"))
    return found


def _random_case(seed: int, families: Iterable[str], large: bool) -> Case:
    """Its name holds all that the graph depends on."""
    used = tuple(family for family in STEPS if family in families)
    words = [str(seed), "large"] if large else [str(seed)]
    if len(used) < len(STEPS):
        words += used
    size = Size.MEDIUM if large else Size.QUICK
    return Case(f"random/{'-'.join(words)}", size, draw_random, (seed, used, large))


def _size_named(name: str) -> Size:
    if name.upper() not in Size.__members__:
        known = ", ".join(size.name.lower() for size in Size)
        raise ValueError(f"there is no size {name!r}; there are {known}")
    return Size[name.upper()]


def select_cases(
    families: Iterable[str] | None = None,
    size: Size | str = Size.SMALL,
    random: int = 0,
    first_seed: int = 0,
) -> list[Case]:
    """The families' named cases up to `size`, then `random` graphs of their operations."""
    families = FAMILIES if families is None else tuple(families)
    size = _size_named(size) if isinstance(size, str) else size
    if first_seed < 0:
        raise ValueError(f"a seed cannot be negative, got {first_seed}")
    cases = [case for family in families for case in _family(family).values() if case.size <= size]
    if not any(family in STEPS for family in families):
        families = FAMILIES
    for seed in range(first_seed, first_seed + random):
        large = size >= Size.MEDIUM and seed % _LARGE_EVERY == _LARGE_EVERY - 1
        cases.append(_random_case(seed, families, large))
    return cases


def find_case(name: str) -> Case:
    family, _, rest = name.partition("/")
    if family == "random":
        seed, *words = rest.split("-")
        if seed.isdecimal() and set(words) <= {"large", *STEPS}:
            return _random_case(int(seed), set(words) - {"large"} or STEPS, "large" in words)
    elif name in _family(family):
        return _family(family)[name]
    raise ValueError(f"there is no case {name!r}")
