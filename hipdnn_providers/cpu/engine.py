"""The engine as the SDK sees it."""

import dataclasses
import os
from collections.abc import Sequence

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk import Context, Knob, Knobs, LaunchList, Unsupported
from hipdnn_providers.compiler.engine import CompilingEngine, package_stamp, source_stamp
from hipdnn_providers.cpu.processors import PROCESSORS, runnable_on

ARCH_KNOB = "llvm.arch"


def toolchain_stamp() -> str:
    """Text that changes with LLVM or with this engine's source."""
    return f"{package_stamp('llvmlite')} {source_stamp(os.path.dirname(__file__))}"


class LlvmEngine(CompilingEngine):
    name = "LLVM_ENGINE"
    devices = ("cpu",)

    def check(self, graph: GraphSpec, context: Context) -> None:
        if context.target.arch not in PROCESSORS:
            raise Unsupported(f"it writes code for x86-64 and AArch64, not {context.target.arch}")
        super().check(graph, context)

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        arch = context.target.arch
        return [Knob(ARCH_KNOB, arch, "The instruction set to use", choices=runnable_on(arch))]

    def cache_version(self, context: Context) -> str:
        return toolchain_stamp()

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> LaunchList:
        from hipdnn_providers.cpu.emit import draft_plan
        from hipdnn_providers.cpu.toolchain import link

        target = dataclasses.replace(context.target, arch=str(knobs[ARCH_KNOB]))
        return link(draft_plan(graph, target))
