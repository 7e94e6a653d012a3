"""One kernel's LLVM IR and arguments, built instruction by instruction.

A pure instruction is written once, in the outermost loop that has its operands, so emitters state
each expression where it is used and LLVM needs none of its slow passes. Sizes and strides are read
from a table, and the text holds no user's name, so graphs that differ in those share a kernel.
"""

import contextlib
import re
import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, TensorSpec
from hipdnn_plugin_sdk.launch import Argument, Constant, HostScalar, Integer, LaunchReport
from hipdnn_plugin_sdk.sizes import Size, ceil_div
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.register import BITS, Register, Scope, Term, type_name

# csrc/player/cpu_pool.h has the same number.
SCRATCH_BYTES = 8 << 20
CACHE_LINE = 64
# After each array in scratch: room for the widest vector, 64 lanes of 64 bits.
_SPARE_LINES = 8


class Variable:
    """A register that loops and branches may assign."""

    def __init__(self, initial: Register) -> None:
        self._like = initial
        self._slot = initial.function.slot(initial.type)
        self.set(initial)

    def get(self) -> Register:
        like = self._like
        return like.function.effect(f"load {like.type}, {self._slot}", like.kind, like.lanes)

    def set(self, value: Register) -> None:
        value.function.line(f"store {value.spread(self._like.lanes)}, {self._slot}")


@dataclass(frozen=True)
class Program:
    """All that decides a compiled kernel."""

    name: str
    text: str
    arch: str


@dataclass(frozen=True)
class Draft:
    """A launch whose kernel is not yet compiled, nor its workspace placed."""

    program: Program
    arguments: tuple[Buffer | Argument, ...]
    tasks: Size
    report: LaunchReport


class Function:
    """`void name(void **parameters, int64_t task, void *scratch)`."""

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self.processor = PROCESSORS[target.arch]
        self._root = Scope(0)
        self._scopes = [self._root]
        self._floor = self._root
        """Nothing moves out of the innermost branch, whose condition may be what makes it safe."""
        self._known: dict[str, Register] = {}
        self._count = 0
        self._slots: list[str] = []
        self._globals: dict[str, None] = {}
        self._named: dict[Hashable, Register] = {}
        self._labels: dict[str, str] = {}
        self._arguments: list[Buffer | Argument] = []
        self._sizes: list[int] = []
        self._scratch_used = 0
        self.task = Register(self, "%task", "i64", 1, self._root)

    def _fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(f"  {text}")

    def _assign(self, text: str, kind: str, lanes: int, scope: Scope, hint: str = "v") -> Register:
        register = Register(self, f"%{self._fresh(hint)}", kind, lanes, scope)
        scope.lines.append(f"  {register.text} = {text}")
        return register

    def effect(self, text: str, kind: str, lanes: int) -> Register:
        """An instruction that stays where it is written."""
        return self._assign(text, kind, lanes, self._scopes[-1])

    def pure(self, text: str, kind: str, lanes: int, *operands: Register) -> Register:
        """An instruction that is written once, as far out as its operands allow."""
        known = self._known.get(text)
        if known is None or not known.scope.is_open:
            scope = self._floor
            for operand in operands:
                assert operand.scope.is_open, text
                if operand.scope.depth > scope.depth:
                    scope = operand.scope
            known = self._known[text] = self._assign(text, kind, lanes, scope)
        return known

    def define(self, text: str) -> None:
        """Add a declaration or definition to the module, once however often it is given."""
        self._globals[text] = None

    def callee(self, name: str, result: str, *operands: Register) -> str:
        """The text of a call to an intrinsic or a library's function."""
        self.define(f"declare {result} @{name}({', '.join(each.type for each in operands)})")
        return f"call {result} @{name}({', '.join(map(str, operands))})"

    def call(self, name: str, kind: str, lanes: int, *operands: Register) -> Register:
        text = self.callee(name, type_name(kind, lanes), *operands)
        return self.pure(text, kind, lanes, *operands)

    def literal(self, text: str, kind: str, lanes: int = 1) -> Register:
        return Register(self, text, kind, lanes, self._root)

    def constant(self, number: float, kind: str = "i64", lanes: int = 1) -> Register:
        if kind in ("float", "double"):
            with np.errstate(over="ignore"):
                number = float(np.float32(number) if kind == "float" else number)
            text = "0x" + struct.pack(">d", number).hex()
        else:
            half = 1 << (BITS[kind] - 1)
            number = (int(number) + half) % (2 * half) - half
            text = str(number)
        text = text if lanes == 1 else f"splat ({kind} {text})"
        return Register(self, text, kind, lanes, self._root, number)

    def ramp(self, lanes: int, kind: str = "i32") -> Register:
        """0, 1, 2 and so on."""
        return self.literal(f"<{', '.join(f'{kind} {n}' for n in range(lanes))}>", kind, lanes)

    def alike(self, *terms: Term, lanes: int = 1) -> list[Register]:
        """The terms as registers of one type."""
        registers = [term for term in terms if isinstance(term, Register)]
        kind = registers[0].kind
        assert all(each.kind == kind for each in registers), [str(each) for each in registers]
        lanes = max(lanes, *(each.lanes for each in registers))
        return [
            term.spread(lanes) if isinstance(term, Register) else self.constant(term, kind, lanes)
            for term in terms
        ]

    def integer(self, term: Term) -> Register:
        return term if isinstance(term, Register) else self.constant(term)

    def slot(self, type_text: str) -> Register:
        name = f"%{self._fresh('slot')}"
        self._slots.append(f"  {name} = alloca {type_text}")
        return self.literal(name, "ptr")

    def scratch(self, count: int, kind: str) -> Register:
        """Memory of this thread's for `count` elements, with room for a vector past them."""
        start = self._scratch_used
        # The odd number of lines keeps arrays of equal sizes out of each other's cache sets.
        lines = (ceil_div(count * max(1, BITS[kind] // 8), CACHE_LINE) + _SPARE_LINES) | 1
        self._scratch_used += lines * CACHE_LINE
        assert self._scratch_used <= SCRATCH_BYTES
        return self._assign(f"getelementptr i8, ptr %scratch, i64 {start}", "ptr", 1, self._root)

    def _read(self, array: str, place: int, kind: str, hint: str = "v") -> Register:
        """Every word of the arrays that kernels are given has 64 bits."""
        word = self._assign(f"getelementptr i64, ptr {array}, i64 {place}", "ptr", 1, self._root)
        return self._assign(f"load {kind}, {word}", kind, 1, self._root, hint)

    def _parameter(self, argument: Buffer | Argument, kind: str, hint: str) -> Register:
        if argument not in self._named:
            self._arguments.append(argument)
            address = self._read("%parameters", len(self._arguments), "ptr")
            self._named[argument] = self._read(address.text, 0, kind, hint)
        return self._named[argument]

    def pointer(self, buffer: Buffer) -> Register:
        register = self._parameter(buffer, "ptr", "tensor")
        self._labels[register.text] = buffer.name
        return register

    def scalar(self, tensor: TensorSpec, kind: str) -> Register:
        byte_count = TYPES[tensor.data_type].byte_size(1)
        register = self._parameter(HostScalar(tensor.uid, byte_count), kind, "scalar")
        self._labels[register.text] = tensor.name
        return register

    def size(self, size: Size) -> Register:
        """A number that the kernel is not specialised on, unless it is 0 or 1."""
        if not isinstance(size, int):
            return self._parameter(Integer(size, 64), "i64", "size")
        if size in (0, 1):
            return self.constant(size)
        if size not in self._named:
            self._named[size] = self._read("%sizes", len(self._sizes), "i64", "size")
            self._sizes.append(size)
        return self._named[size]

    @contextlib.contextmanager
    def _block(self, condition: Register, again: Callable[[], Register] | None) -> Iterator[None]:
        body, after = self._fresh("body"), self._fresh("after")
        labels = f"label %{body}, label %{after}"
        scope = Scope(len(self._scopes))
        self._scopes.append(scope)
        yield
        self.line(f"br {again()}, {labels}" if again else f"br label %{after}")
        self._scopes.pop().is_open = False
        self._scopes[-1].lines += [
            f"  br {condition}, {labels}",
            f"{body}:",
            *scope.lines,
            f"{after}:",
        ]

    @contextlib.contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        floor = self._floor
        with self._block(condition, None):
            self._floor = self._scopes[-1]
            yield
        self._floor = floor

    @contextlib.contextmanager
    def repeat(self, position: Variable, stop: Term) -> Iterator[Register]:
        """A loop that runs while `position`, which its body must advance, is below `stop`."""
        with self._block(position.get() < stop, lambda: position.get() < stop):
            yield position.get()

    @contextlib.contextmanager
    def loop(self, start: Term, stop: Term, step: Term = 1) -> Iterator[Register]:
        counter = Variable(self.integer(start))
        with self.repeat(counter, stop) as position:
            yield position
            counter.set(position + step)

    def blocks(self, start: Term, stop: Term, length: Term) -> Iterator[tuple[Register, Register]]:
        """Yields once, inside a loop over pieces of a range: where the piece starts and stops."""
        with self.loop(start, stop, length) as first:
            yield first, (first + length).at_most(stop)

    def choose(
        self, condition: Register, chosen: Callable[[], Register], other: Callable[[], Register]
    ) -> Register:
        """One of two results, with only that one computed."""
        with self.when(condition):
            result = Variable(chosen())
        with self.when(condition ^ True):
            result.set(other())
        return result.get()

    def draft(self, tasks: Size, nodes: tuple[int, ...], strategy: str, bytes_moved: int) -> Draft:
        lines = [
            *self._globals,
            f"define void @{self.name}(ptr %parameters, i64 %task, ptr noalias %scratch) #0 {{",
            *self._slots,
            "  %sizes = load ptr, ptr %parameters",
            *self._root.lines,
            "  ret void",
            "}",
            'attributes #0 = { nounwind "min-legal-vector-width"="512" "no-builtins" }',
            "",
        ]
        text = "\n".join(lines)
        table = Constant(struct.pack(f"<{len(self._sizes)}q", *self._sizes))
        return Draft(
            Program(self.name, text, self.target.arch),
            (table, *self._arguments),
            tasks,
            LaunchReport(nodes, strategy, bytes_moved, self._labelled(text)),
        )

    def _labelled(self, text: str) -> str:
        """The text for people to read, with what is plain of each tensor's name."""

        def label(match: re.Match[str]) -> str:
            words = re.findall("[A-Za-z0-9]+", self._labels[match[0]])
            return "_".join([match[0], *words])[:50]

        return re.sub(r"%(tensor|scalar)\d+\b", label, text)
