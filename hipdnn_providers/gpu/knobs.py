"""The engine's knobs. Each applies to all kernels of its kind in a plan; 0 means by rule."""

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk import Knob


def _powers_of_two(least: int, greatest: int) -> tuple[int, ...]:
    return (0, *(1 << power for power in range(least.bit_length() - 1, greatest.bit_length())))


TILE_OUTER = Knob(
    "triton.tile_outer", 0, "A tile's length along its slower dim", _powers_of_two(1, 8192)
)
TILE_INNER = Knob(
    "triton.tile_inner", 0, "A tile's length along its contiguous dim", _powers_of_two(1, 65536)
)
THREADS = Knob("triton.threads", 0, "Threads in a block", _powers_of_two(32, 1024))
BLOCKS_PER_UNIT = Knob(
    "triton.blocks_per_unit",
    0,
    "Blocks for each compute unit that a reduction is split into",
    (0, 1, 2, 3, 4, 6, 8, 16),
)
UNROLL = Knob("triton.unroll", 0, "Tiles that a loop loads at a time", (0, 1, 2, 4, 8))
STAGES = Knob("triton.stages", 0, "Depth of a loop's load pipeline", (0, 1, 2, 3, 4))
EARLY_LAUNCH = Knob(
    "triton.early_launch",
    1,
    "Set a kernel up while the one before it ends, on devices that can",
    (0, 1),
)

TILING_KNOBS = (TILE_OUTER, TILE_INNER, THREADS, BLOCKS_PER_UNIT, UNROLL, STAGES)


def knobs_for(graph: GraphSpec) -> list[Knob]:
    return [*TILING_KNOBS, EARLY_LAUNCH]
