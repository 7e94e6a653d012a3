"""From a kernel's text to its code object, with Triton."""

import contextlib
import dataclasses
import hashlib
import json
import linecache
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from hipdnn_backend.devices import Target
from hipdnn_providers.gpu.assembly import edit_stages
from hipdnn_providers.gpu.source import Program, compute_capability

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

    def to_bytes(self) -> bytes:
        return json.dumps(self[1:]).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        about, _, image = data.partition(b"\n")
        return cls(image, *json.loads(about))


@contextlib.contextmanager
def triton_settings(target: Target) -> Iterator[dict[str, str]]:
    """Sets Triton up, and gives the environment variables that do the same in another process."""
    from triton import knobs

    with (
        _TRITON_SETTINGS,
        tempfile.TemporaryDirectory() as folder,
        knobs.cache.scope(),
        knobs.compilation.scope(),
        knobs.nvidia.scope(),
        knobs.runtime.scope(),
    ):
        knobs.runtime.add_stages_inspection_hook = edit_stages
        # Triton insists on a cache of its own, which a damaged entry or a missing home breaks.
        knobs.cache.dir = folder
        # Line tables would treble a code object, for text that is in no file.
        knobs.compilation.disable_line_info = True
        variables = {"TRITON_CACHE_DIR": folder, "TRITON_DISABLE_LINE_INFO": "1"}
        if target.kind == "cuda" and _release(knobs.nvidia.ptxas.version) < _OLDEST_SOUND_PTXAS:
            knobs.nvidia.ptxas = variables["TRITON_PTXAS_PATH"] = knobs.nvidia.ptxas_blackwell.path
        yield variables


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


def _leaves_registers_in_flight(code: str) -> bool:
    """Whether a loop on Hopper goes round while a product may still read its left operand.

    Where that is in registers, the next step then overwrites it: Triton 3.6 waits too little.
    """
    indents = re.findall(r"^( +)\S+ = ttng\.warp_group_dot .* : tensor<", code, re.MULTILINE)
    full_waits = re.findall(r"^( +)\S.*warp_group_dot_wait .*pendings = 0", code, re.MULTILINE)
    return not set(indents) <= set(full_waits)


def _waiting_for_products(program: Program) -> Program:
    """Each product's result goes through an instruction that ptxas drops, but Triton waits for."""
    used = r'\1 = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [\2], \1.dtype, True, 1)'
    return dataclasses.replace(program, text=re.sub(r"(\w+) = (tl\.dot\(.*)", used, program.text))


def compile_binary(program: Program, target: Target) -> Binary:
    compiled = compile_program(program, target)
    if _leaves_registers_in_flight(compiled.asm["ttgir"]):
        compiled = compile_program(_waiting_for_products(program), target)
    about = compiled.metadata
    return Binary(
        compiled.kernel,
        about.num_warps * target.warp_size,
        about.shared,
        getattr(about, "global_scratch_size", 0),
        getattr(about, "global_scratch_align", 1),
        [(m["swizzle"], m["block_size"]) for m in getattr(about, "tensordesc_meta", None) or ()],
    )
