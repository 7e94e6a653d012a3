"""An edit to the PTX of a kernel that starts early, so that it is ready when its wait ends.

Triton's text cannot say this. Its compiler makes a loop's addresses and barriers just before the
loop, after any call, and has no call that fetches a tensor descriptor.
"""

import re
from typing import Any

MOVABLE_WAIT = "griddepcontrol.wait; // movable"
_RELEASE = "griddepcontrol.launch_dependents"
_DESCRIPTOR = re.compile(r"\.param \.align \d+ \.b8 (\w+)\[128\]")
_JUMP = re.compile(r"\b(bra|brx|call|ret|exit|trap)\b|^\s*[$\w]+:")
_OWN_MEMORY = re.compile(r"\bld\.param\b|\.shared\b")

# ptxas lifts a wait to the top of its basic block, so it gets its own: a loop that never repeats.
_WAIT = """{ .reg .pred is_empty; .reg .b32 blocks;
mov.u32 blocks, %nctaid.x; setp.eq.u32 is_empty, blocks, 0;
waiting: griddepcontrol.wait; @is_empty bra.uni waiting; }"""
_FETCH = "{{ .reg .b64 map; mov.b64 map, {}; cvta.param.u64 map, map; prefetch.tensormap [map]; }}"


def with_late_wait(ptx: str) -> str:
    """Descriptors are fetched first, and the wait comes just before the first use of a tensor."""
    before, is_movable, after = ptx.partition(MOVABLE_WAIT)
    if not is_movable:
        return ptx
    lines = after.splitlines()[1:]
    place = next(place for place, line in enumerate(lines) if _must_wait(line))
    # The next kernel is still released only after the wait: sooner, blocks crowd onto few units.
    early = [line for line in lines[:place] if _RELEASE not in line]
    release = [line for line in lines[:place] if _RELEASE in line]
    fetches = map(_FETCH.format, _DESCRIPTOR.findall(before))
    return "\n".join([before, *fetches, *early, _WAIT, *release, *lines[place:], ""])


def _must_wait(line: str) -> bool:
    code = line.partition("//")[0]
    may_be_a_tensor = "[" in code and (".global" in code or not _OWN_MEMORY.search(code))
    return may_be_a_tensor or bool(_JUMP.search(code))


def edit_stages(backend: object = None, stages: Any = None, *_: object) -> tuple[str, str]:
    """Triton's hook. Newer releases also call it with nothing, for a part of their cache's key."""
    if stages and "ptx" in stages:
        make_ptx = stages["ptx"]
        stages["ptx"] = lambda *arguments: with_late_wait(make_ptx(*arguments))
    return __name__, __name__
