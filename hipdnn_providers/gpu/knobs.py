"""The engine's knobs. Each applies to all kernels of its kind in a plan; 0 means by rule."""

from hipdnn_backend.model import (
    ConvolutionBwd,
    ConvolutionFwd,
    ConvolutionWrw,
    GraphSpec,
    Matmul,
    MoeGroupedMatmul,
    MoeGroupedMatmulBwd,
    Sdpa,
    SdpaBackward,
)
from hipdnn_plugin_sdk import Knob, Knobs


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
EARLY_LAUNCH = Knob(
    "triton.early_launch",
    1,
    "Set a kernel up while the one before it ends, on devices that can",
    (0, 1),
)

TILING_KNOBS = (TILE_OUTER, TILE_INNER, THREADS, BLOCKS_PER_UNIT, UNROLL)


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
ATTENTION_REGISTERS = Knob(
    "attention.registers", 0, "The most registers for a thread, on NVIDIA", (0, 96, 128, 168, 255)
)
_ATTENTION_KNOBS = (*ATTENTION_QUERY_TILES, ATTENTION_DESCRIPTORS, ATTENTION_REGISTERS)

_SIDES = _powers_of_two(16, 256)
PRODUCT_ROWS = Knob("product.rows", 0, "Rows in a matrix tile", _SIDES)
_WIDTHS = (0, 16, 32, 64, 128, 192, 256, 320)
PRODUCT_COLUMNS = Knob("product.columns", 0, "Columns in a matrix tile", _WIDTHS)
PRODUCT_DEPTH = Knob("product.depth", 0, "Terms that a step adds to each sum", _SIDES)
PRODUCT_WARPS = Knob("product.warps", 0, "Warps in a block", _powers_of_two(1, 16))
PRODUCT_STAGES = Knob("product.stages", 0, "Depth of the load pipeline", (0, 1, 2, 3, 4, 5, 6, 8))
PRODUCT_SHARES = Knob("product.shares", 0, "Blocks that share each sum", _powers_of_two(1, 256))
PRODUCT_FEED = Knob(
    "product.feed",
    "auto",
    "Plain loads; or where possible tensor descriptors, with a block a tile or resident blocks",
    ("auto", "pointers", "descriptors", "resident"),
)
PRODUCT_TRANSPOSE = Knob(
    "product.transpose", "auto", "Lay the second operand along the tile's rows", _SWITCH
)
PRODUCT_REPACK = Knob(
    "product.repack", "auto", "Copy an operand that cannot be loaded in vectors", _SWITCH
)
TF32 = Knob(
    "tf32",
    "none",
    "Where float32 operands may be rounded to 10 bits for the matrix units",
    ("none", "convolution", "matmul", "all"),
)
DIRECT = Knob("direct.use", "auto", "Convolve without the matrix units", _SWITCH)
DIRECT_STRIP = Knob("direct.strip", 0, "Rows that a thread takes", (0, 1, 2, 4, 7, 8, 14, 16))
DIRECT_LANES = Knob("direct.lanes", 0, "Channels that a thread takes", _powers_of_two(1, 8))
DIRECT_THREADS = Knob("direct.threads", 0, "Threads in a block", _powers_of_two(64, 512))
DIRECT_UNROLL = Knob("direct.unroll", 0, "The widest filter that is written out", (0, 1, 3, 5, 7))
_PRODUCT_KNOBS = (
    *(PRODUCT_ROWS, PRODUCT_COLUMNS, PRODUCT_DEPTH, PRODUCT_WARPS, PRODUCT_STAGES),
    *(PRODUCT_SHARES, PRODUCT_FEED, PRODUCT_TRANSPOSE, PRODUCT_REPACK, TF32),
)
_GROUPED_KNOBS = (*_PRODUCT_KNOBS[:5], PRODUCT_FEED, TF32)
_DIRECT_KNOBS = (DIRECT, DIRECT_STRIP, DIRECT_LANES, DIRECT_THREADS, DIRECT_UNROLL)

_KNOBS_BY_NODE: dict[type, tuple[Knob, ...]] = {
    Matmul: _PRODUCT_KNOBS,
    **dict.fromkeys((MoeGroupedMatmul, MoeGroupedMatmulBwd), _GROUPED_KNOBS),
    **dict.fromkeys(
        (ConvolutionFwd, ConvolutionBwd, ConvolutionWrw), (*_PRODUCT_KNOBS, *_DIRECT_KNOBS)
    ),
    Sdpa: (*_ATTENTION_KNOBS, ATTENTION_SPLITS),
    SdpaBackward: (*_ATTENTION_KNOBS, *ATTENTION_KEY_TILES),
}


def is_on(switch: Knob, knobs: Knobs, by_rule: bool) -> bool:
    return {"on": True, "off": False, "auto": by_rule}[str(knobs[switch.name])]


def knobs_for(graph: GraphSpec) -> list[Knob]:
    kinds = dict.fromkeys(map(type, graph.nodes))
    own = {knob.name: knob for kind in kinds for knob in _KNOBS_BY_NODE.get(kind, ())}
    return [*TILING_KNOBS, EARLY_LAUNCH, *own.values()]
