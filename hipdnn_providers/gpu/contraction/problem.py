"""A product as the tile rule sees it, and a way to cut it into tiles."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk.sizes import ceil_div

# Each needs what the one before it does, and more.
Feed = Literal["pointers", "descriptors", "resident"]

PANELS = {192: (128, 64), 320: (256, 64)}
"""Widths that are two of Triton's tiles side by side. They often come out even over the compute
units where no power of two does."""


class Lines(NamedTuple):
    """How an operand's contiguous runs lie."""

    are_along_depth: bool = True
    straddle_sectors: bool = False


@dataclass(frozen=True)
class Problem:
    """Independent products of [rows, depth] by [depth, columns]."""

    count: int
    rows: int
    columns: int
    depth: int
    data_type: DataType
    has_prologue: bool = False
    can_split: bool = True
    allows_tf32: bool = False
    shares: int = 0
    """If they are settled already."""
    best_feed: Feed = "descriptors"
    gathering: int = 0
    """1 if plain loads must check or divide their coordinates, 2 if anew at each step."""
    is_uneven: bool = False
    """Whether some of the products have fewer steps than `depth` says."""
    is_paired: bool = False
    """Whether a tile is really two of half the length."""
    takes_panels: bool = False
    """Whether its columns are one run in memory, of which a tile may take two boxes."""
    has_streams: bool = False
    """Whether the epilogue loads whole tiles."""
    result_bytes: int = 2
    """That the epilogue stores for each sum."""
    runs: tuple[int, int] = (0, 0)
    """Along the rows and the columns, a contiguous run that no box may cross; or 0."""
    lines: tuple[Lines, Lines] = (Lines(), Lines())
    """Of the left and the right operand."""
    overlapping_run: int = 0
    """If neighbouring rows load mostly the same memory, the contiguous elements that each loads."""
    byte_count: int = 0
    """The least traffic to memory."""

    @property
    def is_true_float32(self) -> bool:
        return self.data_type is DataType.FLOAT and not self.allows_tf32

    @property
    def element_bytes(self) -> int:
        return TYPES[self.data_type].bits // 8

    @property
    def is_float8(self) -> bool:
        return self.element_bytes == 1 and self.data_type is not DataType.INT8


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    shares: int = 1
    """How many blocks divide the depth between them."""
    uses_descriptors: bool = False
    resident: int = 0
    """Blocks for each compute unit that loop over all the tiles; 0 for a block a tile."""

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def panels(self) -> tuple[int, ...]:
        """The columns of each accumulator."""
        return PANELS.get(self.columns, (self.columns,))

    def stage_bytes(self, element_bytes: int) -> int:
        return (self.rows + self.columns) * self.depth * element_bytes

    def tiles(self, problem: Problem) -> int:
        across = ceil_div(problem.rows, self.rows) * ceil_div(problem.columns, self.columns)
        return problem.count * across
