"""Lowering: each operation, once, in terms of Values."""

from collections.abc import Container
from dataclasses import replace

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_plugin_sdk.sizes import Size, Symbol, apply, declared
from hipdnn_providers.compiler.ir import ELEMENTWISE, Value, postorder
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.lowering import (  # noqa: F401 (they register their rules)
    attention,
    block_scale,
    convolution,
    extensions,
    matmul,
    moe,
    norms,
    pointwise,
    reduction,
    resample,
)
from hipdnn_providers.compiler.lowering.context import Lowering, Program
from hipdnn_providers.compiler.machine import Machine


def lower(graph: GraphSpec, machine: Machine, copied: Container[int] = ()) -> Program:
    lowering = Lowering(graph, machine, {}, copied)
    lowering.lower_nodes()
    guards = lowering.guards
    if lowering.equalities:
        # The first pass's guards stay: they are what makes the second one's sizes right.
        lowering = Lowering(graph, machine, _solve(lowering.equalities), copied)
        lowering.lower_nodes()
        guards = lowering.guards | guards
    return replace(
        lowering.program,
        overwritable=_overwritable(lowering.program),
        guards=tuple(Guard(*guard) for guard in guards.items()),
    )


def _solve(equalities: list[tuple[Size, Size]]) -> dict[Size, Size]:
    """For as many dims as the equalities allow, what each is in terms of the others."""
    known: dict[Size, Size] = {}

    def resolved(size: Size) -> Size:
        if isinstance(size, int) or size.op == "stride":
            return size
        if size.op == "dim":
            return resolved(known[size]) if size in known else size
        return apply(size.op, resolved(size.left), resolved(size.right))

    def mentions(size: Size, dim: Symbol) -> bool:
        if isinstance(size, int):
            return False
        return size == dim or mentions(size.left, dim) or mentions(size.right, dim)

    for equality in equalities:
        pair = tuple(map(resolved, equality))
        for dim, other in (pair, pair[::-1]):
            if isinstance(dim, Symbol) and dim.op == "dim" and not mentions(other, dim):
                known[dim] = other
                break
    return {dim: resolved(dim) for dim in known}


def _overwritable(program: Program) -> dict[Value, list[Value]]:
    """Each input that reaches an output of its own layout element by element."""

    def layout(buffer: Buffer) -> object:
        return buffer.data_type, *map(declared, buffer.shape + buffer.strides)

    written = {layout(buffer) for buffers in program.outputs.values() for buffer in buffers}
    reached: dict[Value, frozenset[Value]] = {}
    for value in postorder(program.outputs):
        if value.op == "input" and layout(value.attr) in written:
            reached[value] = frozenset([value])
        elif value.op in ELEMENTWISE or value.op == "copy":
            parts = [reached[arg] for arg in value.args if arg in reached]
            if parts:
                reached[value] = parts[0].union(*parts[1:]) if len(parts) > 1 else parts[0]
    pairs: dict[Value, list[Value]] = {}
    for output, buffers in program.outputs.items():
        for source in reached.get(output, ()):
            if layout(source.attr) in map(layout, buffers):
                pairs.setdefault(source, []).append(output)
    return pairs
