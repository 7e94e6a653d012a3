"""Compiling hand-written kernels: hiprtc for AMD, NVRTC for NVIDIA. Neither needs a GPU."""

from typing import Any

from hipdnn_backend import cache
from hipdnn_backend.devices.base import DeviceError
from hipdnn_backend.devices.gpu import require_bindings
from hipdnn_backend.devices.target import Target


def compile_source(source: str, target: Target) -> bytes:
    """The hsaco or cubin of HIP C++ `source`, from the disk cache if it is there.

    Give kernels `extern "C"` linkage. Raises DeviceError with the compiler's log.
    """
    if target.kind == "cpu":
        raise DeviceError("HIP C++ compiles only for a GPU")
    key = cache.make_key(source, target.arch)
    image = cache.get("kernels", key)
    if image is None:
        require_bindings(target.kind)
        image = _compile(source, target)
        cache.put("kernels", key, image)
    return image


def _compile(source: str, target: Target) -> bytes:
    if target.kind == "hip":
        from rocm.bindings import hiprtc as library

        prefix, product, arch_option = "hiprtc", "Code", "--offload-arch"
    else:
        from cuda.bindings import nvrtc as library

        prefix, product, arch_option = "nvrtc", "CUBIN", "--gpu-architecture"

    def call(name: str, *arguments: object) -> Any:
        try:
            status, *results = getattr(library, prefix + name)(*arguments)
        except RuntimeError as error:
            raise DeviceError(f"{prefix} cannot be loaded: {error}") from None
        if int(status):
            raise DeviceError(f"{prefix}{name} failed for {target.arch} with {status.name}")
        return results[0] if results else None

    def fetch(what: str) -> bytes:
        content = bytearray(call(f"Get{what}Size", program))
        if content:
            call(f"Get{what}", program, content)
        return bytes(content)

    program = call("CreateProgram", source.encode(), b"kernel.cpp", 0, [], [])
    try:
        try:
            call("CompileProgram", program, 1, [f"{arch_option}={target.arch}".encode()])
        except DeviceError as error:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"{error}:\n{log}") from None
        return fetch(product)
    finally:
        call("DestroyProgram", program.createRef() if target.kind == "hip" else program)
