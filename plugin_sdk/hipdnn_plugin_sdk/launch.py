"""Launch lists: what a plan runs, as data that the C player replays without Python."""

from dataclasses import dataclass

from hipdnn_plugin_sdk.sizes import Size


@dataclass(frozen=True)
class Pointer:
    """The address that the variant pack gives for tensor `uid`."""

    uid: int


@dataclass(frozen=True)
class Workspace:
    """The address `offset` bytes into the workspace."""

    offset: int


@dataclass(frozen=True)
class Constant:
    """A parameter's bytes, passed as they are."""

    data: bytes


@dataclass(frozen=True)
class Integer:
    """An integer parameter of 32 or 64 bits, computed at execute if it is symbolic."""

    value: Size
    bits: int = 32


@dataclass(frozen=True)
class HostScalar:
    """`size` bytes, read at each execute from the host pointer given for tensor `uid`."""

    uid: int
    size: int


@dataclass(frozen=True)
class TensorMap:
    """NVIDIA's tiled CUtensorMap, encoded at each execute. Dims go from the outermost in."""

    base: Pointer | Workspace
    offset_bytes: int
    element_bytes: int
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    """In elements; the last is 1."""
    box: tuple[int, ...]
    swizzle: int
    """As CUtensorMapSwizzle numbers it."""


MAX_TENSOR_MAPS = 16
"""In one launch."""

type Argument = Pointer | Workspace | Constant | Integer | HostScalar | TensorMap

NULL = Constant(bytes(8))


@dataclass(frozen=True)
class Kernel:
    """An entry point in a code object: hsaco on AMD, cubin on NVIDIA, an ELF object on the host."""

    image: bytes
    symbol: str
    threads: int = 1
    shared_bytes: int = 0


@dataclass(frozen=True)
class LaunchReport:
    """What `hipdnn explain` says of a launch. Execution ignores it."""

    nodes: tuple[int, ...] = ()
    """Positions in the graph of the nodes that the kernel computes."""
    strategy: str = ""
    bytes_moved: int = 0
    source: str = ""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[Size, Size, Size]
    """In blocks; on the host, in tasks. A launch with an empty grid is skipped."""
    arguments: tuple[Argument, ...]
    starts_early: bool = False
    """NVIDIA's programmatic dependent launch: the kernel itself waits for the work before it."""
    report: LaunchReport = LaunchReport()


@dataclass(frozen=True)
class Guard:
    """Refuses an execute with override shapes, before any launch, when `condition` is 0."""

    condition: Size
    message: str


@dataclass(frozen=True)
class LaunchList:
    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
    workspace_alignment: int = 16
    guards: tuple[Guard, ...] = ()
