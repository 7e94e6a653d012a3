"""Linking drafts into a launch list, with their kernels from the cache or newly compiled."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator

from hipdnn_backend import cache
from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import HipdnnPluginException, PluginStatus
from hipdnn_plugin_sdk.launch import (
    NULL,
    Argument,
    Integer,
    Kernel,
    Launch,
    LaunchList,
    Pointer,
    TensorMap,
    Workspace,
)
from hipdnn_plugin_sdk.sizes import declared, product
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.memory import MemoryPlan
from hipdnn_providers.gpu import assembly, compiling
from hipdnn_providers.gpu.compiling import Binary
from hipdnn_providers.gpu.emit import DraftPlan
from hipdnn_providers.gpu.engine import triton_stamp
from hipdnn_providers.gpu.source import Described, Draft, Program
from hipdnn_providers.gpu.workers import compile_programs


def link(plan: DraftPlan, target: Target) -> LaunchList:
    binaries = _binaries(list(dict.fromkeys(draft.program for draft in plan.drafts)), target)
    # Triton's kernels end with pointers to global scratch and to a profiler's scratch.
    arguments = [
        (*draft.arguments, _scratch(draft, binaries[draft.program]), NULL) for draft in plan.drafts
    ]
    memory = MemoryPlan(arguments)
    kernels = {
        program: Kernel(binary.image, program.name, binary.threads, binary.shared_bytes)
        for program, binary in binaries.items()
    }
    launches = tuple(
        Launch(
            kernels[draft.program],
            draft.grid,
            tuple(_placed(parts, memory, binaries[draft.program])),
            draft.starts_early,
            draft.report,
        )
        for draft, parts in zip(plan.drafts, arguments, strict=True)
    )
    alignment = max([16, *(binary.scratch_alignment for binary in binaries.values())])
    return LaunchList(launches, memory.byte_count, alignment, plan.guards)


def _placed(
    parts: Iterable[Buffer | Described | Argument], memory: MemoryPlan, binary: Binary
) -> Iterator[Argument]:
    maps = iter(binary.maps)
    for part in parts:
        if not isinstance(part, Described):
            yield memory.argument(part)
            continue
        base, size = memory.argument(part.buffer), part.buffer.element_bytes
        assert isinstance(base, Pointer | Workspace)
        swizzle, box = next(maps)
        yield TensorMap(
            base, part.offset * size, size, part.sizes, part.strides, tuple(box), swizzle
        )
        # Triton has a descriptor's sizes and strides follow it.
        yield from map(Integer, part.sizes)
        yield from (Integer(stride, 64) for stride in part.strides)


def _scratch(draft: Draft, binary: Binary) -> Buffer | Argument:
    count = binary.scratch_bytes * declared(product(draft.grid))
    return Buffer("scratch", DataType.UINT8, (count,), (1,)) if count else NULL


def _recipe_digest() -> bytes:
    """Of the code that turns a kernel's text into its binary."""
    texts = (inspect.getsource(module).encode() for module in (compiling, assembly))
    return hashlib.sha256(b"".join(texts)).digest()


def _binaries(programs: list[Program], target: Target) -> dict[Program, Binary]:
    versions = (triton_stamp(), _recipe_digest(), target.arch)
    keys = {program: cache.make_key(program, *versions) for program in programs}
    found = {}
    for program, key in keys.items():
        if (entry := cache.get("kernels", key)) is not None:
            found[program] = Binary.from_bytes(entry)
    if missing := [program for program in programs if program not in found]:
        for program, binary in zip(missing, compile_programs(missing, target), strict=True):
            cache.put("kernels", keys[program], binary.to_bytes())
            found[program] = binary
    for program, binary in found.items():
        if binary.shared_bytes > target.shared_bytes:
            raise HipdnnPluginException(
                PluginStatus.BAD_PARAM,
                f"with these knobs, kernel {program.name} needs {binary.shared_bytes} bytes of "
                f"shared memory; {target.arch} has {target.shared_bytes}",
            )
    return found
