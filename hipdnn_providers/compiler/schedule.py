"""From a graph to its kernels: lower, fuse, then write out each step's expressions."""

from dataclasses import dataclass

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_providers.compiler.domain import Domain, folded_axes
from hipdnn_providers.compiler.fusion import Step, fuse
from hipdnn_providers.compiler.index import Coordinates, axes_in, axes_of, coordinates_of, dot
from hipdnn_providers.compiler.inline import Inliner, load_element
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import (
    AnchorKernel,
    Epilogue,
    Kernel,
    LoopKernel,
    Operand,
    Store,
    accumulator,
    fold,
    rewritten,
)
from hipdnn_providers.compiler.lowering import lower
from hipdnn_providers.compiler.lowering.context import Program
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.numbers import rounded_once
from hipdnn_providers.compiler.overwriting import after_copies, read_too_late


@dataclass(frozen=True)
class Schedule:
    kernels: tuple[Kernel, ...]
    guards: tuple[Guard, ...]


def schedule(graph: GraphSpec, machine: Machine) -> Schedule:
    copied: set[int] = set()
    while True:
        program = lower(graph, machine, copied)
        steps = fuse(program, machine)
        if not (endangered := read_too_late(program, steps)):
            break
        copied |= endangered
    loaded = {source for step in steps for source in step.sources}
    written = (_StepWriter(program, step, loaded).kernel() for step in steps)
    kernels = tuple(each for kernel in written for each in after_copies(kernel))
    return Schedule(kernels, program.guards)


class _StepWriter:
    def __init__(self, program: Program, step: Step, loaded: set[Value]) -> None:
        self._program = program
        self._step = step
        self._loaded = loaded
        self._computed: dict[Value, Value] = {}
        self._visited: list[Value] = step.members

    def kernel(self) -> Kernel:
        step = self._step
        if not step.calls:
            (domain,) = step.domains.values()
            stores = self._stores(domain)
            axes = tuple(axis for axis in domain.axes if axis.size != 1)
            return LoopKernel(
                axes, stores, domain.rows, domain.block, domain.columns, self._nodes()
            )
        operands = tuple(tuple(map(self._operand, call.args)) for call in step.calls)
        epilogues = {
            result: Epilogue(domain.axes, self._stores(domain))
            for result, domain in step.domains.items()
        }
        return AnchorKernel(step.calls[0].attr, operands, epilogues, self._nodes())

    def _nodes(self) -> tuple[int, ...]:
        origins = self._program.origins
        return tuple(sorted({origins[value] for value in self._visited if value in origins}))

    def _element(self, value: Value, coordinates: Coordinates, *, opened: bool = False) -> Value:
        def read(source: Value, wanted: Coordinates, guard: Value) -> Value:
            if source in self._computed:
                return self._computed[source]
            return load_element(self._program.buffer(source), wanted, guard)

        def is_root(source: Value) -> bool:
            return source in self._computed or source in self._step.sources

        inliner = Inliner(is_root, read)
        element = inliner.element(value, coordinates, opened=opened)
        self._visited += [part for part, _, _ in inliner.expanded if not is_root(part)]
        return element

    def _operand(self, operand: Value) -> Operand:
        axes = axes_of(operand.shape)
        return Operand(axes, self._element(operand, coordinates_of(axes)))

    def _stores(self, domain: Domain) -> tuple[Store, ...]:
        stores = []
        for member, coordinates in domain.members.items():
            if member.op == "result":
                call = self._step.calls.index(member.args[0])
                value = accumulator(call, member.attr, axes_of(member.shape), member.data_type)
            elif member.op == "reduce":
                body = self._element(member.args[0], coordinates)
                value = fold(member.attr[0], body, folded_axes(member, coordinates))
            else:
                value = self._element(member, coordinates, opened=True)
            self._computed[member] = value
            buffers = self._program.outputs.get(member)
            if buffers is None:
                buffers = [self._program.buffer(member)] if member in self._loaded else []
            position = domain.position(member)
            axes = axes_in(position)
            stores += [Store(each, dot(position, each.strides), value, axes) for each in buffers]
        return rewritten(stores, rounded_once)
