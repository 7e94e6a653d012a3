"""A graph as drafts of its launches. Nothing here imports Triton."""

from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import LoopKernel
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.schedule import schedule
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.gpu.attention.loop import ATTENTION_ANCHORS, AttentionLoop
from hipdnn_providers.gpu.contraction.loop import CONTRACTION_ANCHORS, ContractionLoop
from hipdnn_providers.gpu.loops import emit_loops
from hipdnn_providers.gpu.main_loop import MainLoop
from hipdnn_providers.gpu.moe import GROUPED_ANCHORS, GroupedLoop
from hipdnn_providers.gpu.source import Draft
from hipdnn_providers.gpu.tiling import LONGEST_ROW_WITH_COLUMNS

MAIN_LOOPS: dict[type[Anchor], type[MainLoop]] = {
    **dict.fromkeys(ATTENTION_ANCHORS, AttentionLoop),
    **dict.fromkeys(CONTRACTION_ANCHORS, ContractionLoop),
    **dict.fromkeys(GROUPED_ANCHORS, GroupedLoop),
}


@dataclass(frozen=True)
class DraftPlan:
    drafts: tuple[Draft, ...]
    guards: tuple[Guard, ...]


@dataclass(frozen=True)
class _Gpu(Machine):
    target: Target
    knobs: Knobs

    longest_row_with_columns = LONGEST_ROW_WITH_COLUMNS

    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        if type(spec) not in MAIN_LOOPS:
            return None
        return MAIN_LOOPS[type(spec)](self.target, self.knobs).contract(spec, operands, lowering)


def draft_plan(graph: GraphSpec, target: Target, knobs: Knobs) -> DraftPlan:
    scheduled = schedule(graph, _Gpu(target, knobs))
    drafts = []
    for kernel in scheduled.kernels:
        if isinstance(kernel, LoopKernel):
            drafts += emit_loops(kernel, target, knobs)
        else:
            drafts += MAIN_LOOPS[type(kernel.spec)](target, knobs).emit(kernel)
    return DraftPlan(tuple(drafts), scheduled.guards)
