"""cuDNN's terms for choosing among plans: numerical notes and integer knobs."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from hipdnn_backend.descriptors import KnobValue
from hipdnn_frontend.knobs import Knob


class numerical_note(Enum):
    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = auto()
    REDUCED_PRECISION_REDUCTION = auto()
    FFT = auto()
    NONDETERMINISTIC = auto()
    WINOGRAD = auto()
    WINOGRAD_TILE_4x4 = auto()
    WINOGRAD_TILE_6x6 = auto()
    WINOGRAD_TILE_13x13 = auto()
    STRICT_NAN_PROP = auto()


def numerical_notes(device_kind: str) -> set[numerical_note]:
    """hipDNN's engines report none, so every plan is taken to have these."""
    matrix_units = set() if device_kind == "cpu" else {numerical_note.TENSOR_CORE}
    return {numerical_note.STRICT_NAN_PROP, *matrix_units}


knob_type = Enum(
    "knob_type",
    "NOT_SET SWIZZLE TILE_SIZE EDGE MULTIPLY SPLIT_K_BUF TILEK STAGES REDUCTION_MODE SPLIT_K_SLC "
    "IDX_MODE SPECFILT KERNEL_CFG WORKSPACE TILE_CGA_M TILE_CGA_N BLOCK_SIZE OCCUPANCY "
    "ARRAY_SIZE_PER_THREAD SPLIT_COLS TILE_ROWS TILE_COLS LOAD_SIZE CTA_COUNT STREAM_K SPLIT_P_SLC "
    "TILE_M TILE_N WARP_SPEC_CFG",
    start=0,
)


@dataclass(frozen=True)
class knob:
    """A value from `min_value` to `max_value` picks that entry of `values`."""

    type: knob_type | str
    """The engine's own name, for a knob that has no namesake in cuDNN."""
    knob_id: str
    values: tuple[KnobValue, ...]
    min_value = 0
    stride = 1

    @property
    def max_value(self) -> int:
        return len(self.values) - 1


def numbered(knobs: Iterable[Knob]) -> list[knob]:
    """Those that a tuning loop may set blindly; one that gives up precision is not among them."""
    # Tuning brings in the comparator and its inputs, which importing the package must not.
    from hipdnn_frontend.tuning import tunable_values

    return [
        knob(knob_type.__members__.get(each.knob_id.upper(), each.knob_id), each.knob_id, values)
        for each in knobs
        if (values := tuple(tunable_values(each)))
    ]
