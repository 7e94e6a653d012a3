"""The engine's knobs. Each applies to all kernels of its kind in a plan; 0 means by rule."""

from hipdnn_backend.model import GraphSpec, Sdpa, SdpaBackward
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
UNROLL = Knob(
    "triton.unroll", 0, "Tiles of a row that a block loads at a time", (0, 1, 2, 3, 4, 6, 8, 16)
)
STAGES = Knob("triton.stages", 0, "Depth of a loop's load pipeline", (0, 1, 2, 3, 4))
EARLY_LAUNCH = Knob(
    "triton.early_launch",
    1,
    "Set a kernel up while the one before it ends, on devices that can",
    (0, 1),
)

TILING_KNOBS = (TILE_OUTER, TILE_INNER, THREADS, BLOCKS_PER_UNIT, UNROLL, STAGES)


def _attention_tiles(prefix: str, own: str, other: str) -> tuple[Knob, ...]:
    lengths = _powers_of_two(16, 256)
    return (
        Knob(f"{prefix}rows", 0, f"The {own} that a block owns", lengths),
        Knob(f"{prefix}step", 0, f"The {other} that such a block takes at a time", lengths),
        Knob(f"{prefix}warps", 0, "Warps in such a block", _powers_of_two(1, 16)),
        Knob(f"{prefix}stages", 0, "Depth of its load pipeline", (0, 1, 2, 3, 4, 5, 6)),
    )


_SWITCH = ("auto", "on", "off")
ATTENTION_QUERY_TILES = _attention_tiles("attention.", "queries", "keys")
ATTENTION_KEY_TILES = _attention_tiles("attention.key_", "keys, for dk and dv,", "queries")
ATTENTION_SPLITS = Knob(
    "attention.splits", 0, "Blocks that share a query's keys", (0, 1, 2, 3, 4, 6, 8, 16, 32, 64)
)
ATTENTION_DESCRIPTORS = Knob(
    "attention.descriptors", "auto", "Load through tensor descriptors, where possible", _SWITCH
)
ATTENTION_OVERLAP = Knob(
    "attention.overlap", "auto", "Run a step's softmax beside the last step's product", _SWITCH
)
ATTENTION_REGISTERS = Knob(
    "attention.registers", 0, "The most registers for a thread, on NVIDIA", (0, 96, 128, 168, 255)
)
_ATTENTION_KNOBS = (*ATTENTION_QUERY_TILES, ATTENTION_DESCRIPTORS, ATTENTION_REGISTERS)

_KNOBS_BY_NODE: dict[type, tuple[Knob, ...]] = {
    Sdpa: (*_ATTENTION_KNOBS, ATTENTION_SPLITS, ATTENTION_OVERLAP),
    SdpaBackward: (*_ATTENTION_KNOBS, *ATTENTION_KEY_TILES),
}


def knobs_for(graph: GraphSpec) -> list[Knob]:
    kinds = dict.fromkeys(map(type, graph.nodes))
    own = {knob.name: knob for kind in kinds for knob in _KNOBS_BY_NODE.get(kind, ())}
    return [*TILING_KNOBS, EARLY_LAUNCH, *own.values()]
