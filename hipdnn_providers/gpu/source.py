"""A Triton kernel's text and parameters, built line by line.

The text holds no user's name and, but for what an emitter writes out, no size. Graphs that differ
only in those share one compiled kernel.
"""

import contextlib
import re
import struct
import textwrap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType, TensorSpec
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.launch import Argument, Constant, HostScalar, Integer, LaunchReport
from hipdnn_plugin_sdk.sizes import Size, declared, division_constants, known_factor
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.gpu.knobs import EARLY_LAUNCH

VECTOR_BYTES = 16
REGISTERS_A_UNIT = 65536
"""Of one NVIDIA multiprocessor."""
# A flat position may pass a size by most of a tile before its mask is applied.
LARGEST_NARROW_SIZE = 2**31 - 2**20

_IMPORTS = (
    "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
)
_SIGNATURE_TYPES = {
    DataType.DOUBLE: "fp64",
    DataType.FLOAT: "fp32",
    DataType.HALF: "fp16",
    DataType.BFLOAT16: "bf16",
    DataType.INT64: "i64",
    DataType.INT32: "i32",
    DataType.INT8: "i8",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """As a Triton signature spells it."""
    multiple_of: int = 1
    """A promise: of a pointer's bytes, or of an integer's value."""
    is_near: bool = False
    """A promise that the pointer's offsets are within 2 GiB and not negative."""


@dataclass(frozen=True)
class Program:
    """All that decides a compiled kernel, given the target."""

    name: str
    text: str
    parameters: tuple[Parameter, ...]
    warps: int
    stages: int
    options: tuple[tuple[str, int], ...] = ()
    """Further options of Triton's compiler, which the target must have."""


@dataclass(frozen=True)
class Described:
    """The argument for a tensor descriptor. Its offset and strides count elements."""

    buffer: Buffer
    offset: int
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]


@dataclass(frozen=True)
class Draft:
    """A launch whose kernel is not yet compiled, nor its workspace placed."""

    program: Program
    arguments: tuple[Buffer | Described | Argument, ...]
    grid: tuple[Size, Size, Size]
    starts_early: bool
    report: LaunchReport


def compute_capability(target: Target) -> int:
    """NVIDIA's number for the architecture, such as 90; 0 for another vendor's."""
    return int(target.arch.removeprefix("sm_")) if target.kind == "cuda" else 0


@dataclass
class Source:
    name: str
    target: Target
    knobs: Knobs
    _lines: list[str] = field(default_factory=list)
    _depth: int = 1
    _counts: dict[str, int] = field(default_factory=dict)
    _named: dict[Hashable, str] = field(default_factory=dict)
    _parameters: list[tuple[Parameter, Buffer | Described | Argument]] = field(default_factory=list)
    _helpers: dict[str, None] = field(default_factory=dict)
    _labels: dict[str, str] = field(default_factory=dict)

    @property
    def starts_early(self) -> bool:
        return bool(self.knobs[EARLY_LAUNCH.name]) and compute_capability(self.target) >= 90

    @property
    def buffers(self) -> list[Buffer]:
        return [argument for _, argument in self._parameters if isinstance(argument, Buffer)]

    def fresh(self, hint: str) -> str:
        self._counts[hint] = self._counts.get(hint, -1) + 1
        return f"{hint}_{self._counts[hint]}"

    def line(self, text: str) -> None:
        """Add statements. Text of several lines may be indented as a whole."""
        lines = textwrap.dedent(text).strip("\n").splitlines()
        self._lines += ["    " * self._depth + line for line in lines]

    def assign(self, expression: str, hint: str = "v") -> str:
        name = self.fresh(hint)
        self.line(f"{name} = {expression}")
        return name

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """The body of a `for` or `if`."""
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def helper(self, definition: str) -> None:
        """Add a function for the kernel to call, once however often it is given."""
        self._helpers[f"@triton.jit\n{textwrap.dedent(definition).strip()}\n"] = None

    def _parameter(self, parameter: Parameter, argument: Buffer | Described | Argument) -> str:
        self._parameters.append((parameter, argument))
        return parameter.name

    def pointer(self, buffer: Buffer) -> str:
        """The parameter for a buffer. Booleans and the narrow floats arrive as uint8."""
        if buffer not in self._named:
            name = self._named[buffer] = self.fresh("tensor")
            self._labels[name] = buffer.name
            kind = "*" + _SIGNATURE_TYPES.get(buffer.data_type, "u8")
            alignment = min(buffer.alignment & -buffer.alignment, VECTOR_BYTES)
            is_forward = all(declared(stride) >= 0 for stride in buffer.strides)
            is_near = is_forward and not buffer.needs_wide_offsets
            self._parameter(Parameter(name, kind, alignment, is_near), buffer)
        return self._named[buffer]

    def descriptor(self, tensor: Described, box: Sequence[int], element: str | None = None) -> str:
        """A descriptor that the host encodes; only on NVIDIA from sm_90.

        `element` is as a signature spells it, for memory that `pointer` would give as bytes.
        """
        # The pointer goes unused, but shows the memory plan that the buffer is live.
        self.pointer(tensor.buffer)
        element = element or _SIGNATURE_TYPES.get(tensor.buffer.data_type, "u8")
        kind = f"tensordesc<{element}{list(box)}>"
        return self._parameter(Parameter(self.fresh("descriptor"), kind), tensor)

    def scalar(self, tensor: TensorSpec) -> str:
        """The parameter for a host scalar. A type under 32 bits arrives as an integer's bits."""
        if tensor not in self._named:
            name = self._named[tensor] = self.fresh("scalar")
            self._labels[name] = tensor.name
            bits = TYPES[tensor.data_type].bits
            kind = _SIGNATURE_TYPES[tensor.data_type] if bits >= 32 else f"u{bits}"
            self._parameter(Parameter(name, kind), HostScalar(tensor.uid, bits // 8))
        return self._named[tensor]

    def integer(
        self,
        size: Size,
        hint: str = "size",
        *,
        multiple_of: int = 1,
        is_wide: bool = False,
        key: Hashable = None,
    ) -> str:
        """An integer parameter. The compiler is told of `multiple_of` only where that holds.

        Equal sizes share a parameter only if they have a `key`, and the same one. Were they
        merged by value, sizes that happen to agree would change the kernel.
        """
        bits = 64 if is_wide or abs(declared(size)) > LARGEST_NARROW_SIZE else 32
        promise = multiple_of if known_factor(size) % multiple_of == 0 else 1
        return self._number(hint, f"i{bits}", Integer(size, bits), key, promise)

    def real(self, number: float, hint: str, key: Hashable = None) -> str:
        """A float32 parameter."""
        return self._number(hint, "fp32", Constant(struct.pack("f", number)), key)

    def _number(
        self, hint: str, kind: str, argument: Argument, key: Hashable, multiple_of: int = 1
    ) -> str:
        key = (key, hint, kind, argument, multiple_of) if key else object()
        if key not in self._named:
            parameter = Parameter(self.fresh(hint), kind, multiple_of)
            self._named[key] = self._parameter(parameter, argument)
        return self._named[key]

    def divide(
        self, numerator: str, divisor: Size, *, is_wide: bool = False, key: Hashable = None
    ) -> str:
        """`numerator // divisor` for a numerator that is not negative, without a division.

        The divisor becomes parameters; write `//` for one that the kernel is specialised on.
        """
        if is_wide or declared(divisor) > LARGEST_NARROW_SIZE:
            return self.assign(f"{numerator} // {self.integer(divisor, is_wide=True)}", "quotient")
        multiplier, shift = division_constants(divisor)
        magic = self._number("magic", "u32", Integer(multiplier), key)
        unsigned = f"({numerator}).to(tl.uint32)"
        high = f"(({unsigned}.to(tl.uint64) * {magic}.to(tl.uint64)) >> 32).to(tl.uint32)"
        bits = self._number("shift", "u32", Integer(shift), key)
        return self.assign(f"(({high} + {unsigned}) >> {bits}).to(tl.int32)", "quotient")

    def draft(
        self,
        grid: Sequence[Size],
        warps: int,
        *,
        stages: int = 1,
        nodes: tuple[int, ...],
        strategy: str,
        bytes_moved: int,
        opening: Sequence[str] = (),
        releases_early: bool = True,
        options: Mapping[str, int] | None = None,
    ) -> Draft:
        """If it `releases_early`, the next kernel's blocks may take their places at once.

        An `opening` ends with the wait for the kernel before, and replaces the plain one.
        """
        first = [*(opening or ["tl.extra.cuda.gdc_wait()"])]
        first += ["tl.extra.cuda.gdc_launch_dependents()"] if releases_early else []
        parameters = tuple(parameter for parameter, _ in self._parameters)
        names = textwrap.wrap(", ".join(parameter.name for parameter in parameters), 96)
        head = ["@triton.jit", f"def {self.name}(", *(f"    {part}" for part in names), "):"]
        body = [*(f"    {line}" for line in first if self.starts_early), *self._lines, ""]
        text = "\n\n".join([_IMPORTS, *self._helpers, "\n".join(head + body)])
        x, y, z = (*grid, 1, 1)[:3]
        return Draft(
            Program(self.name, text, parameters, warps, stages, tuple((options or {}).items())),
            tuple(argument for _, argument in self._parameters),
            (x, y, z),
            self.starts_early,
            LaunchReport(nodes, strategy, bytes_moved, self._labelled(text)),
        )

    def _labelled(self, text: str) -> str:
        """The text for people to read, with what is plain of each tensor's name."""

        def label(match: re.Match[str]) -> str:
            plain = "_".join(re.findall("[A-Za-z0-9]+", self._labels.get(match[0], "")))[:40]
            return f"{match[0]}_{plain}" if plain else match[0]

        return re.sub(r"\b(tensor|scalar)_\d+\b", label, text)
