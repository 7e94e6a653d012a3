"""What a compiler needs to know of a device."""

from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Target:
    kind: str
    """"hip", "cuda" or "cpu"."""
    arch: str
    """Such as "gfx942", "sm_90" or "x86_64"."""
    warp_size: int
    compute_units: int
    """As the runtime counts them (on RDNA, work-group processors); on the CPU, allowed cores."""
    shared_bytes: int
    """The most shared memory (LDS) that one block may ask for; on the CPU, the L1 data cache."""
    cache_bytes: int
    """The L2 cache."""
    max_threads: int
    """In one block."""

    @staticmethod
    def named(arch: str) -> "Target":
        """A typical GPU of an architecture. Needs no GPU."""
        if arch not in NAMED_TARGETS:
            raise ValueError(f"unknown target '{arch}'; choose from {', '.join(NAMED_TARGETS)}")
        return NAMED_TARGETS[arch]


NAMED_TARGETS = {
    target.arch: target
    for target in (
        Target("hip", "gfx90a", 64, 104, 64 * KIB, 8 * MIB, 1024),  # MI210
        Target("hip", "gfx942", 64, 304, 64 * KIB, 4 * MIB, 1024),  # MI300X
        Target("hip", "gfx950", 64, 256, 160 * KIB, 4 * MIB, 1024),  # MI355X
        Target("hip", "gfx1100", 32, 48, 64 * KIB, 6 * MIB, 1024),  # RX 7900 XTX
        Target("hip", "gfx1201", 32, 32, 64 * KIB, 8 * MIB, 1024),  # RX 9070 XT
        Target("cuda", "sm_80", 32, 108, 163 * KIB, 40 * MIB, 1024),  # A100
        Target("cuda", "sm_90", 32, 132, 227 * KIB, 50 * MIB, 1024),  # H100 SXM
    )
}
