"""From a kernel's text to its code object, with Triton."""

import contextlib
import hashlib
import json
import linecache
import tempfile
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from hipdnn_backend.devices import Target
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
    ):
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


def compile_binary(program: Program, target: Target) -> Binary:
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
