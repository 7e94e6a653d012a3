"""A graph as drafts of its launches. Nothing here imports llvmlite."""

from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk.launch import Guard
from hipdnn_providers.compiler.kernel import LoopKernel
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.schedule import schedule
from hipdnn_providers.cpu.function import Draft
from hipdnn_providers.cpu.splitting import LONGEST_ROW_WITH_COLUMNS, emit_loops


@dataclass(frozen=True)
class DraftPlan:
    drafts: tuple[Draft, ...]
    guards: tuple[Guard, ...]


@dataclass(frozen=True)
class _Cpu(Machine):
    target: Target

    longest_row_with_columns = LONGEST_ROW_WITH_COLUMNS


def draft_plan(graph: GraphSpec, target: Target) -> DraftPlan:
    scheduled = schedule(graph, _Cpu(target))
    drafts = []
    for kernel in scheduled.kernels:
        assert isinstance(kernel, LoopKernel)
        drafts += emit_loops(kernel, target)
    return DraftPlan(tuple(drafts), scheduled.guards)
