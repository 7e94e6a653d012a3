"""How attention is cut into blocks. The sm_90 figures were tuned with benchmarks/kernels.py."""

from dataclasses import dataclass, replace
from typing import Literal

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.source import compute_capability
from hipdnn_providers.gpu.tiling import power_of_two

type Role = Literal["forward", "dq", "dkdv", "dbias"]

WIDEST_HEAD = 256
# The least that `tl.dot` takes along any dim.
_LEAST = 16
# Below this many queries, the heads that share keys also share a block.
_MOST_PACKED_QUERIES = 64


def pieces(features: int) -> list[tuple[int, int]]:
    """(start, length) of at most two powers of two that cover a head with little to spare."""
    whole = max(_LEAST, power_of_two(features))
    rest = max(_LEAST, power_of_two(features - whole // 2))
    return [(0, whole)] if rest * 2 >= whole else [(0, whole // 2), (whole // 2, rest)]


@dataclass(frozen=True)
class Problem:
    """Sizes as declared."""

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    features: int
    value_features: int
    product_type: DataType
    score_loads: int
    """Bytes that bias and dropout read for each score; Philox counts for its registers."""
    has_terms: bool
    """Whether the scores take more than a scale and a band."""
    is_banded: bool
    is_paged: bool
    is_plain: bool
    """Whether the matrices are whole, strided and of one type, as tensor descriptors need."""

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    @property
    def packed(self) -> int:
        """How many heads of q share a block."""
        return self.group if self.queries <= _MOST_PACKED_QUERIES else 1

    @property
    def width(self) -> int:
        return max(self.padded)

    @property
    def padded(self) -> tuple[int, int]:
        first, second = (sum(pieces(count)[-1]) for count in (self.features, self.value_features))
        return first, second

    @property
    def element_bytes(self) -> int:
        return TYPES[self.product_type].bits // 8


@dataclass(frozen=True)
class Tiling:
    rows: int
    """Queries that a block owns; for dk and dv, keys."""
    step: int
    """How many of the other side it takes at a time."""
    warps: int
    stages: int
    uses_descriptors: bool = False
    registers: int = 0
    chunk: int = 0
    """If set, scores are summed this many features at a time, and no matrix stays in registers."""


def _short_step(length: int) -> int:
    """64, or 32 where that saves a tenth of the work."""
    return 32 if ceil_div(length, 32) * 11 < ceil_div(length, 64) * 20 else 64


def _hopper_forward(problem: Problem) -> Tiling:
    """Several small blocks to a unit beat one large one: each one's softmax hides the others'."""
    width, is_long = problem.width, problem.keys >= 1024
    if problem.queries * problem.packed <= 32:
        return Tiling(32, 128 if width <= 128 else 64, 4, 3)
    if is_long and problem.is_plain and not problem.has_terms:
        if width > 96:
            return Tiling(64, 128, 4, 1, uses_descriptors=True)
        return Tiling(64, 128 if width <= 64 else 64, 4, 2, uses_descriptors=True)
    # Under a band, much of a tall tile's work is on the edge until the sequence is long.
    is_tall = problem.queries >= (4096 if problem.is_banded and not problem.score_loads else 512)
    if width > 128 or (width > 96 and is_tall):
        return Tiling(128, 64, 8, 3, problem.is_plain)
    step = _short_step(problem.keys)
    return Tiling(64, step, 4, 3 if step == 64 else 4)


def _hopper_backward(problem: Problem, role: Role) -> Tiling:
    width, is_plain = problem.width, problem.is_plain
    step = _short_step(problem.queries if role == "dkdv" else problem.keys)
    if width <= 64:
        return Tiling(64, step, 4, 3)
    if width <= 128:
        is_light = role != "dkdv" or (is_plain and not problem.has_terms)
        return Tiling(64, step if is_light else 32, 4, 2 if is_light else 3, is_plain)
    if role == "dkdv":
        return Tiling(64, 64, 8, 1 if is_plain else 2, is_plain)
    return Tiling(64, 32, 4, 2, is_plain)


def _portable(problem: Problem, role: Role, target: Target) -> Tiling:
    width, stages = problem.width, 2 if target.kind == "cuda" else 1
    is_rdna = target.kind == "hip" and target.warp_size == 32
    if problem.product_type is DataType.FLOAT and target.kind == "cuda":
        # Each factor is held as three bfloat16 parts.
        is_light = width <= (64 if role == "forward" else 32)
        step = 64 if width <= 128 and role != "dkdv" and compute_capability(target) == 90 else 32
        return Tiling(64, step, 4 if width <= 128 else 8, stages, chunk=0 if is_light else 32)
    if problem.product_type is DataType.FLOAT and is_rdna:
        # Without matrix units, a thread holds whole rows of both factors.
        rows = min(64, (8192 if role in ("forward", "dq") else 4096) // power_of_two(width))
        return Tiling(rows, 16, 8, stages, chunk=16)
    if problem.product_type is DataType.FLOAT:
        return Tiling(64 if width <= 128 else 16, 16, 4, stages, chunk=32 if width > 64 else 0)
    if is_rdna:
        # It has 256 registers a lane, and its matrix operands take twice their share.
        is_light = width <= (128 if role == "forward" else 32 if problem.score_loads else 64)
        is_heavy = width > 128 or (role == "dkdv" and problem.score_loads)
        rows = 32 if is_heavy else 64
        step = 32 if role == "forward" and width <= 64 else 16
        return Tiling(rows, step, 4 if is_light else 8, stages, chunk=0 if is_light else 32)
    if role == "forward":
        return Tiling(128 if width <= 128 else 64, 64 if width <= 128 else 32, 4, stages)
    return Tiling(64 if width <= 128 else 32, 32 if width <= 128 else 16, 4, stages)


def _shared_bytes(problem: Problem, role: Role, tiling: Tiling) -> int:
    """About what Triton will ask for."""
    both = sum(problem.padded) * problem.element_bytes
    if tiling.chunk:
        return tiling.stages * tiling.step * (both + tiling.rows * problem.score_loads)
    held = problem.padded[0] * problem.element_bytes if role == "forward" else both
    streamed = tiling.step * (both + tiling.rows * problem.score_loads)
    return tiling.rows * held + tiling.stages * streamed


def _by_rule(problem: Problem, role: Role, target: Target) -> Tiling:
    is_hopper = compute_capability(target) == 90 and problem.product_type is not DataType.FLOAT
    if not is_hopper:
        tiling = _portable(problem, role, target)
    else:
        tiling = _hopper_forward(problem) if role == "forward" else _hopper_backward(problem, role)
    if role == "dbias":
        rows, step = min(tiling.rows, 64), min(tiling.step, 32)
        return Tiling(rows, step, 4, 1, chunk=tiling.chunk)
    if problem.score_loads:
        tiling = replace(tiling, step=max(_LEAST, min(tiling.step, 64 if is_hopper else 32)))
    packed = problem.packed if role == "forward" else 1
    rows = problem.keys if role == "dkdv" else problem.queries * packed
    if rows < tiling.rows:
        rows = max(_LEAST, power_of_two(rows))
        tiling = replace(tiling, rows=rows, warps=tiling.warps if tiling.chunk else 4)
    while _shared_bytes(problem, role, tiling) > target.shared_bytes - 2048:
        if tiling.stages > 2 or tiling.step == _LEAST:
            if tiling.stages == 1:
                break
            tiling = replace(tiling, stages=tiling.stages - 1)
        else:
            tiling = replace(tiling, step=tiling.step // 2)
    if problem.is_paged and target.kind == "cuda":
        # Triton gives half of the stages to the page numbers.
        tiling = replace(tiling, stages=2 * tiling.stages - 1)
    return tiling


def choose_tiling(problem: Problem, role: Role, target: Target, knobs: Knobs) -> Tiling:
    tiling = _by_rule(problem, role, target)
    chosen = knob.ATTENTION_KEY_TILES if role == "dkdv" else knob.ATTENTION_QUERY_TILES
    rows, step, warps, stages = (int(knobs[each.name]) for each in chosen)
    return Tiling(
        rows or tiling.rows,
        step or tiling.step,
        warps or tiling.warps,
        stages or tiling.stages,
        knob.is_on(knob.ATTENTION_DESCRIPTORS, knobs, tiling.uses_descriptors),
        int(knobs[knob.ATTENTION_REGISTERS.name]) or tiling.registers,
        tiling.chunk,
    )


def key_splits(problem: Problem, target: Target, knobs: Knobs) -> int:
    """How many blocks share the keys of one tile of queries, so that few tiles fill the device."""
    if chosen := int(knobs[knob.ATTENTION_SPLITS.name]):
        return chosen
    tiling = choose_tiling(problem, "forward", target, knobs)
    tiles = ceil_div(problem.queries * problem.packed, tiling.rows)
    blocks = problem.batch * problem.heads // problem.packed * tiles
    if blocks * 2 > target.compute_units:
        return 1
    most = min(target.compute_units // blocks, problem.keys // max(256, 4 * tiling.rows))
    # A long run of shares is combined fastest in whole warps.
    return max(1, most if most < 32 else most // 32 * 32)
