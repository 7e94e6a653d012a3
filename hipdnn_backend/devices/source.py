"""Compiling hand-written kernels: hiprtc for AMD, NVRTC for NVIDIA. Neither needs a GPU."""

import importlib
from typing import Any, NamedTuple

from hipdnn_backend import cache
from hipdnn_backend.devices.base import DeviceError
from hipdnn_backend.devices.gpu import require_bindings
from hipdnn_backend.devices.target import Target


class _Compiler(NamedTuple):
    package: str
    name: str
    product: str
    arch_option: str

    def call(self, function: str, *arguments: object) -> list[Any]:
        library = importlib.import_module(f"{self.package}.{self.name}")
        try:
            status, *results = getattr(library, self.name + function)(*arguments)
        except RuntimeError as error:
            raise DeviceError(f"{self.name} cannot be loaded: {error}") from None
        if int(status):
            raise DeviceError(f"{self.name}{function} failed with {status.name}")
        return list(results)

    def fetch(self, program: object, what: str) -> bytes:
        content = bytearray(*self.call(f"Get{what}Size", program))
        if content:
            self.call(f"Get{what}", program, content)
        return bytes(content)

    def compile(self, source: str, arch: str) -> bytes:
        (program,) = self.call("CreateProgram", source.encode(), b"kernel.cpp", 0, [], [])
        try:
            self.call("CompileProgram", program, 1, [f"{self.arch_option}={arch}".encode()])
            return self.fetch(program, self.product)
        except DeviceError as error:
            log = self.fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"{error} for {arch}:\n{log}") from None
        finally:
            self.call("DestroyProgram", program.createRef() if self.name == "hiprtc" else program)


_COMPILERS = {
    "hip": _Compiler("rocm.bindings", "hiprtc", "Code", "--offload-arch"),
    "cuda": _Compiler("cuda.bindings", "nvrtc", "CUBIN", "--gpu-architecture"),
}


def compile_source(source: str, target: Target) -> bytes:
    """The hsaco or cubin of HIP C++ `source`, from the disk cache if it is there.

    Give kernels `extern "C"` linkage. Raises DeviceError with the compiler's log.
    """
    if target.kind not in _COMPILERS:
        raise DeviceError("HIP C++ compiles only for a GPU")
    require_bindings(target.kind)
    compiler = _COMPILERS[target.kind]
    key = cache.make_key(source, target.arch, compiler.call("Version"))
    image = cache.get("kernels", key)
    if image is None:
        image = compiler.compile(source, target.arch)
        cache.put("kernels", key, image)
    return image
