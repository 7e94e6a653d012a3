"""Launch lists as the bytes that the C player loads (csrc/player/load.c) and that plan files hold.

Everything is a little-endian 64-bit word, a list (a count, then the items), or bytes (a length, the
bytes, and 1 to 8 NULs that fill the last word).

    header   "HDNNPLAN", format version, CRC-32 of all that follows
    binding  architecture; tensors (uid, name, alignment, rank); each one's dims and strides
    program  workspace size and alignment; recipe; values (operator, operands); guards (value,
             message); images; kernels (image, symbol, threads, shared bytes); launches (kernel,
             starts early, three grid values, arguments (kind, operands))
    report   JSON

A program refers to tensors by their place in the binding, so one cached program serves every graph
that differs only in names and uids. A program with a recipe has no launches: Python executes it.
"""

import json
import math
import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hipdnn_backend.model import TYPES, GraphSpec, TensorSpec
from hipdnn_plugin_sdk.launch import (
    Argument,
    Constant,
    HostScalar,
    Integer,
    Kernel,
    Launch,
    LaunchList,
    Pointer,
    TensorMap,
    Workspace,
)
from hipdnn_plugin_sdk.sizes import Size, Symbol, declared

MAGIC = b"HDNNPLAN"
FORMAT_VERSION = 1
MAX_ARGUMENTS = 1024

# Positions are the numbers of csrc/player/program.h.
_OPERATORS = (
    *("constant", "dim", "stride", "add", "mul", "floordiv", "min", "max", "eq", "le"),
    *("division_shift", "division_multiplier"),
)
_ARGUMENTS = (Pointer, Workspace, Constant, Integer, HostScalar, TensorMap)


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _bytes(content: bytes | str) -> bytes:
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    return _words(len(content)) + content + bytes(8 - len(content) % 8)


def _list(items: Iterable[bytes]) -> bytes:
    encoded = list(items)
    return _words(len(encoded)) + b"".join(encoded)


def bound_tensors(graph: GraphSpec) -> list[TensorSpec]:
    """The tensors that a variant pack must supply, in the order of the binding."""
    return [tensor for tensor in graph.tensors.values() if tensor.needs_buffer]


class Program(NamedTuple):
    """The part of a plan that does not depend on names or uids."""

    code: bytes
    launch_reports: bytes

    @property
    def workspace_bytes(self) -> int:
        return int.from_bytes(self.code[:8], "little")

    def to_bytes(self) -> bytes:
        return _words(len(self.code)) + self.code + self.launch_reports

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        end = 8 + int.from_bytes(data[:8], "little")
        return cls(data[8:end], data[end:])

    def bind(self, graph: GraphSpec, arch: str) -> bytes:
        """The whole plan, for the player."""
        tensors = bound_tensors(graph)
        report = b'{"nodes": %s, "workspace_bytes": %d, "launches": %s}' % (
            json.dumps([node.label for node in graph.nodes]).encode(),
            self.workspace_bytes,
            self.launch_reports,
        )
        body = b"".join(
            [
                _bytes(arch),
                _list(map(_encode_tensor, tensors)),
                *(_words(*tensor.dims, *tensor.strides) for tensor in tensors),
                self.code,
                _bytes(report),
            ]
        )
        return MAGIC + _words(FORMAT_VERSION, zlib.crc32(body)) + body


def _encode_tensor(tensor: TensorSpec) -> bytes:
    # Whatever the graph declares, a GPU faults on an element that straddles its natural boundary.
    element_bytes = TYPES[tensor.data_type].byte_size(1)
    alignment = 1 if tensor.is_host_scalar else math.lcm(tensor.alignment, element_bytes)
    return _words(tensor.uid) + _bytes(tensor.name) + _words(min(alignment, 2**62), tensor.rank)


def encode_program(launch_list: LaunchList, graph: GraphSpec, recipe: bytes = b"") -> Program:
    """Raises ValueError if the list refers to what the graph or its own workspace lacks."""
    alignment = launch_list.workspace_alignment
    if launch_list.workspace_bytes < 0 or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError(
            f"a workspace cannot have {launch_list.workspace_bytes} bytes aligned to {alignment}"
        )
    encoder = _Encoder(graph.tensors, bound_tensors(graph), launch_list.workspace_bytes)
    launches = _list(map(encoder.launch, launch_list.launches))
    guards = _list(
        _words(encoder.value(guard.condition)) + _bytes(guard.message)
        for guard in launch_list.guards
    )
    images: dict[bytes, int] = {}
    kernels = _list(
        _words(images.setdefault(kernel.image, len(images)))
        + _bytes(kernel.symbol)
        + _words(kernel.threads, kernel.shared_bytes)
        for kernel in encoder.kernels
    )
    code = [
        _words(launch_list.workspace_bytes, alignment),
        _bytes(recipe),
        _list(encoder.values),
        guards,
        _list(map(_bytes, images)),
        kernels,
        launches,
    ]
    reports = json.dumps([_report(launch) for launch in launch_list.launches])
    return Program(b"".join(code), reports.encode())


def _report(launch: Launch) -> dict[str, object]:
    return {
        "kernel": launch.kernel.symbol,
        "grid": [declared(size) for size in launch.grid],
        "threads": launch.kernel.threads,
        "shared_bytes": launch.kernel.shared_bytes,
        "starts_early": launch.starts_early,
        **vars(launch.report),
    }


class _Encoder:
    """Numbers the kernels and the values in order of first use, each distinct one once."""

    def __init__(
        self, tensors: Mapping[int, TensorSpec], bound: list[TensorSpec], workspace_bytes: int
    ) -> None:
        self.kernels: dict[Kernel, int] = {}
        self.values: dict[bytes, int] = {}
        self._tensors = tensors
        self._places = {tensor.uid: place for place, tensor in enumerate(bound)}
        self._workspace_bytes = workspace_bytes
        # By identity: hashing a symbol walks its whole expression.
        self._symbols: dict[int, int] = {}

    def launch(self, launch: Launch) -> bytes:
        try:
            if len(launch.arguments) > MAX_ARGUMENTS or len(launch.grid) != 3:
                raise ValueError(f"it needs 3 grid sizes and at most {MAX_ARGUMENTS} arguments")
            kernel = self.kernels.setdefault(launch.kernel, len(self.kernels))
            head = _words(kernel, launch.starts_early, *map(self.value, launch.grid))
            return head + _list(map(self._argument, launch.arguments))
        except (ValueError, struct.error) as error:
            raise ValueError(f"the launch of '{launch.kernel.symbol}' is wrong: {error}") from None

    def value(self, size: Size) -> int:
        if not isinstance(size, Symbol):
            return self._number("constant", size)
        # A stack and not recursion, since an expression may be as long as the graph.
        pending = [size]
        while pending:
            symbol = pending[-1]
            operands = (symbol.left, symbol.right)
            missing = [s for s in operands if isinstance(s, Symbol) and id(s) not in self._symbols]
            if missing:
                pending += missing
            else:
                self._symbols[id(pending.pop())] = self._symbol(symbol)
        return self._symbols[id(size)]

    def _symbol(self, symbol: Symbol) -> int:
        left, right = symbol.left, symbol.right
        if symbol.op not in ("dim", "stride"):
            operands = (
                self._symbols[id(size)] if isinstance(size, Symbol) else self.value(size)
                for size in (left, right)
            )
            return self._number(symbol.op, *operands)
        uid, axis = declared(left), declared(right)
        if uid not in self._tensors or not 0 <= axis < self._tensors[uid].rank:
            raise ValueError(f"the graph has no {symbol.op} {axis} of a tensor with uid {uid}")
        if uid not in self._places:
            # Only what is in the variant pack can be overridden.
            return self._number("constant", symbol.declared)
        return self._number(symbol.op, self._places[uid], axis)

    def _number(self, operator: str, *operands: int) -> int:
        encoded = _words(_OPERATORS.index(operator), *operands)
        return self.values.setdefault(encoded, len(self.values))

    def _argument(self, argument: Argument) -> bytes:
        match argument:
            case Pointer(uid):
                operands = _words(self._place(uid, is_host_scalar=False))
            case HostScalar(uid, size) if 1 <= size <= 8:
                operands = _words(self._place(uid, is_host_scalar=True), size)
                if size * 8 > TYPES[self._tensors[uid].data_type].bits:
                    raise ValueError(f"{argument} reads past the end of the scalar")
            case Workspace(offset) if 0 <= offset <= self._workspace_bytes:
                operands = _words(offset)
            case Constant(data):
                operands = _bytes(data)
            case Integer(value, bits) if bits in (32, 64):
                operands = _words(self.value(value), bits)
            case TensorMap(Pointer() | Workspace() as base, offset, size, sizes, strides, box):
                operands = self._argument(base) + _words(offset, size, argument.swizzle, len(box))
                for length, stride, side in reversed(list(zip(sizes, strides, box, strict=True))):
                    operands += _words(self.value(length), self.value(stride * size), side)
            case _:
                raise ValueError(f"{argument!r} is not a possible argument")
        return _words(_ARGUMENTS.index(type(argument))) + operands

    def _place(self, uid: int, *, is_host_scalar: bool) -> int:
        if uid not in self._places or self._tensors[uid].is_host_scalar != is_host_scalar:
            wanted = "host scalar" if is_host_scalar else "device buffer"
            raise ValueError(f"the graph has no {wanted} with uid {uid}")
        return self._places[uid]
