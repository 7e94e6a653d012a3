"""Compiling drafts with Triton, and linking them into a launch list."""

import contextlib
import functools
import hashlib
import json
import linecache
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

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
from hipdnn_providers.compiler.parallel import compile_all
from hipdnn_providers.gpu.emit import DraftPlan
from hipdnn_providers.gpu.engine import triton_stamp
from hipdnn_providers.gpu.source import Described, Draft, Program, compute_capability

_TRITON_SETTINGS = threading.Lock()
# Where two operands of Hopper's matrix units take turns in the same shared memory, 12.8 may work
# out their addresses from registers that it never set. Triton 3.6 ships 12.9 too, for later GPUs.
_OLDEST_SOUND_PTXAS = (12, 9)


class Binary(NamedTuple):
    image: bytes
    threads: int
    shared_bytes: int
    scratch_bytes: int
    """Device memory that each block needs, for tensor descriptors."""
    scratch_alignment: int
    maps: list[tuple[int, list[int]]]
    """For each descriptor parameter, the swizzle and the box that the compiler chose."""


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


def _binaries(programs: list[Program], target: Target) -> dict[Program, Binary]:
    with open(__file__, "rb") as own_source:
        versions = (triton_stamp(), hashlib.sha256(own_source.read()).digest(), target.arch)
    keys = {program: cache.make_key(program, *versions) for program in programs}
    found = {}
    for program, key in keys.items():
        if (entry := cache.get("kernels", key)) is not None:
            about, _, image = entry.partition(b"\n")
            found[program] = Binary(image, *json.loads(about))
    if missing := [program for program in programs if program not in found]:
        for program, binary in zip(missing, _compile_missing(missing, target), strict=True):
            cache.put(
                "kernels", keys[program], json.dumps(binary[1:]).encode() + b"\n" + binary.image
            )
            found[program] = binary
    for program, binary in found.items():
        if binary.shared_bytes > target.shared_bytes:
            raise HipdnnPluginException(
                PluginStatus.BAD_PARAM,
                f"with these knobs, kernel {program.name} needs {binary.shared_bytes} bytes of "
                f"shared memory; {target.arch} has {target.shared_bytes}",
            )
    return found


def _compile_missing(programs: list[Program], target: Target) -> list[Binary]:
    with _triton_settings(target):
        return compile_all(functools.partial(_compile, target=target), programs)


@contextlib.contextmanager
def _triton_settings(target: Target) -> Iterator[None]:
    from triton import knobs

    with (
        _TRITON_SETTINGS,
        tempfile.TemporaryDirectory() as folder,
        knobs.cache.scope(),
        knobs.nvidia.scope(),
    ):
        # Triton insists on a cache of its own, which a damaged entry or a missing home breaks.
        knobs.cache.dir = folder
        if target.kind == "cuda" and _release(knobs.nvidia.ptxas.version) < _OLDEST_SOUND_PTXAS:
            knobs.nvidia.ptxas = knobs.nvidia.ptxas_blackwell.path
        yield


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def load_function(program: Program) -> Any:
    """The program as a Triton function."""
    # Triton reads a function's source back, and finds text with no file only in the line cache.
    name = f"<hipdnn-{hashlib.sha256(program.text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(program.text), None, program.text.splitlines(True), name)
    namespace: dict[str, Any] = {"__name__": "hipdnn_kernel"}
    exec(compile(program.text, name, "exec"), namespace)
    return namespace[program.name]


def compile_program(program: Program, target: Target) -> Any:
    """Triton's compiled kernel, with its assembly and metadata."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    promises = {}
    for position, parameter in enumerate(program.parameters):
        hints = [["tt.divisibility", parameter.multiple_of]] if parameter.multiple_of > 1 else []
        if parameter.is_near and target.kind == "hip":
            hints.append(["tt.pointer_range", 32])
        promises[position,] = hints
    signature = {parameter.name: parameter.type for parameter in program.parameters}
    options = {"num_warps": program.warps, "num_stages": program.stages, "enable_fp_fusion": True}
    if target.kind == "cuda":
        options["enable_reflect_ftz"] = False
    return triton.compile(
        ASTSource(load_function(program), signature, {}, promises),
        target=GPUTarget(target.kind, compute_capability(target) or target.arch, target.warp_size),
        options=options | dict(program.options),
    )


def _compile(program: Program, target: Target) -> Binary:
    compiled = compile_program(program, target)
    about = compiled.metadata
    return Binary(
        compiled.kernel,
        about.num_warps * target.warp_size,
        about.shared,
        getattr(about, "global_scratch_size", 0),
        getattr(about, "global_scratch_align", 1),
        [(m["swizzle"], m["block_size"]) for m in getattr(about, "tensordesc_meta", None) or ()],
    )
