"""Lowering: each operation, once, in terms of Values."""

from collections.abc import Container
from dataclasses import replace

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_plugin_sdk.sizes import Size, Symbol, apply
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
    return replace(lowering.program, guards=tuple(Guard(*guard) for guard in guards.items()))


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
