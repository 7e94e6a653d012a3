"""A graph as drafts of its launches. Nothing here imports llvmlite."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hipdnn_backend.devices import Target
from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel, LoopKernel
from hipdnn_providers.compiler.lowering.attention import AttentionBackward, AttentionForward
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.compiler.lowering.matmul import MatrixProduct
from hipdnn_providers.compiler.lowering.moe import GroupedProduct, GroupedWeightGradient
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.schedule import schedule
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.cpu import attention, contraction, convolution, inversion
from hipdnn_providers.cpu.function import Draft
from hipdnn_providers.cpu.products import Product, ProductWriter
from hipdnn_providers.cpu.splitting import LONGEST_ROW_WITH_COLUMNS, emit_loops
from hipdnn_providers.cpu.stencil import Stencil, StencilWriter

Results = Value | tuple[Value, ...] | None

# From the compiler's anchors to the ones that have a writer here, with any copies that those want.
_PLANNERS: dict[type[Anchor], Callable[[Any, Sequence[Value], Lowering, Target], Results]] = {
    MatrixProduct: contraction.matmul,
    GroupedProduct: contraction.grouped_matmul,
    GroupedWeightGradient: contraction.grouped_weight_gradient,
    Correlation: convolution.correlation,
    AttentionForward: attention.plan,
    AttentionBackward: attention.plan,
}
_WRITERS: dict[type[Anchor], Callable[[AnchorKernel, Target], list[Draft]]] = {
    Product: lambda kernel, target: [ProductWriter(kernel, target).draft()],
    Stencil: lambda kernel, target: [StencilWriter(kernel, target).draft()],
    inversion.Inversion: inversion.emit,
    AttentionForward: attention.emit,
    AttentionBackward: attention.emit,
}


@dataclass(frozen=True)
class DraftPlan:
    drafts: tuple[Draft, ...]
    guards: tuple[Guard, ...]


@dataclass(frozen=True)
class _Cpu(Machine):
    target: Target

    longest_row_with_columns = LONGEST_ROW_WITH_COLUMNS

    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        if type(spec) not in _PLANNERS:
            return None
        results = _PLANNERS[type(spec)](spec, operands, lowering, self.target)
        return (results,) if isinstance(results, Value) else results


def draft_plan(graph: GraphSpec, target: Target) -> DraftPlan:
    scheduled = schedule(graph, _Cpu(target))
    drafts = []
    for kernel in scheduled.kernels:
        if isinstance(kernel, LoopKernel):
            drafts += emit_loops(kernel, target)
        else:
            drafts += _WRITERS[type(kernel.spec)](kernel, target)
    return DraftPlan(tuple(drafts), scheduled.guards)
