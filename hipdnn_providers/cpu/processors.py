"""The instruction sets that kernels are written for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    triple: str
    llvm_name: str
    lanes: int
    """Of 32 bits, in one vector register."""
    registers: int
    least_masked_bits: int = 128
    """The narrowest element that one instruction loads or stores under a mask."""
    converts_half: bool = True
    has_ieee_maximum: bool = False


_X86 = "x86_64-unknown-linux-gnu"

# By `Target.arch`. Those of one triple are in rising order: each runs the code of those before it.
PROCESSORS = {
    "x86_64": Processor(_X86, "x86-64", 4, 16, converts_half=False),
    "x86_64_v3": Processor(_X86, "x86-64-v3", 8, 16, 32),
    "x86_64_v4": Processor(_X86, "x86-64-v4", 16, 32, 8),
    "aarch64": Processor("aarch64-unknown-linux-gnu", "generic", 4, 32, has_ieee_maximum=True),
}


def runnable_on(arch: str) -> tuple[str, ...]:
    """The architectures whose code a processor of `arch` runs."""
    family = [name for name, each in PROCESSORS.items() if each.triple == PROCESSORS[arch].triple]
    return tuple(family[: family.index(arch) + 1])
