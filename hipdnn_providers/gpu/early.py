"""What a matrix kernel does while the one before it still runs, on NVIDIA from sm_90.

That one may be writing anything, so no tensor is read or written before the wait. A fetch into the
L2 cache is no read: later writes pass through the same lines. Loop kernels gained nothing by this.
"""

from collections.abc import Iterable

from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.gpu.assembly import MOVABLE_WAIT
from hipdnn_providers.gpu.source import Source

_FETCH = """
def fetch(tensor, share, count):
    start = tl.program_id(0) * share
    tl.inline_asm_elementwise(
        "{ .reg .pred p; mov.u32 $0, %tid.x; setp.eq.u32 p, $0, 0; setp.gt.and.s32 p, $2, 0, p;"
        " @p cp.async.bulk.prefetch.L2.global [$1], $2; }",
        "=&r,l,r",
        [tensor.to(tl.pointer_type(tl.int8)) + start, tl.minimum(share, count - start)],
        tl.int32, False, 1,
    )
"""
_GRANULE = 16
_SHARE_STEP = 2048
# The instruction counts granules in 16 bits.
_LARGEST_SHARE = 2**19
# On an H200, more delays the first loads by as much as it saves the later ones.
_MOST_BYTES = 4 << 20
_MOST_TENSORS = 6
# Only the first blocks start early, yet all run the longer opening: a tenth more for small tiles.
_MOST_WAVES = 4


def head_start(source: Source, blocks: Size) -> list[str]:
    """A finished kernel's opening: its first blocks fetch the small inputs, and then all wait."""
    if not source.starts_early or declared(blocks) > _MOST_WAVES * source.target.compute_units:
        return []
    lines, sharers = [], min(declared(blocks), source.target.compute_units)
    if fetched := _fetched_bytes(source.buffers):
        source.helper(_FETCH)
        lines.append(f"if tl.program_id(0) < {source.integer(sharers)}:")
    for buffer, count in fetched.items():
        share = min(ceil_div(count, sharers * _SHARE_STEP) * _SHARE_STEP, _LARGEST_SHARE)
        numbers = f"{source.integer(share)}, {source.integer(count)}"
        lines.append(f"    fetch({source.pointer(buffer)}, {numbers})")
    return [*lines, f'tl.inline_asm_elementwise("{MOVABLE_WAIT} $0", "=r", [], tl.int32, False, 1)']


def _fetched_bytes(buffers: Iterable[Buffer]) -> dict[Buffer, int]:
    """Inputs are fetched whole, smallest first. The rest get 0, so that sizes change no code."""
    found = dict.fromkeys([*filter(_can_fetch, buffers)][:_MOST_TENSORS], 0)
    for buffer in sorted(found, key=lambda buffer: buffer.byte_count):
        if sum(found.values()) + buffer.byte_count <= _MOST_BYTES:
            found[buffer] = buffer.byte_count - buffer.byte_count % _GRANULE
    return found


def _can_fetch(buffer: Buffer) -> bool:
    """What the plan itself writes is in the cache by then, if it is small."""
    is_fixed = all(isinstance(n, int) and n >= 0 for n in (*buffer.shape, *buffer.strides))
    is_aligned = buffer.alignment % _GRANULE == 0
    return buffer.is_input and is_fixed and is_aligned and not buffer.is_ragged
