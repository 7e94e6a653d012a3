"""The engine as the SDK sees it."""

import functools
import os
from collections.abc import Sequence

from hipdnn_backend.model import GraphSpec
from hipdnn_plugin_sdk import Context, Knob, Knobs, LaunchList, Unsupported
from hipdnn_plugin_sdk.engine import BehaviorNote
from hipdnn_providers.compiler.engine import CompilingEngine, package_stamp, source_stamp
from hipdnn_providers.gpu.knobs import knobs_for


@functools.cache
def triton_stamp() -> str | None:
    return package_stamp("triton")


class TritonEngine(CompilingEngine):
    name = "TRITON_ENGINE"
    devices = ("hip", "cuda")
    behavior_notes = (*CompilingEngine.behavior_notes, BehaviorNote.SUPPORTS_GRAPH_CAPTURE)

    def check(self, graph: GraphSpec, context: Context) -> None:
        if triton_stamp() is None:
            extra = "amd" if context.target.kind == "hip" else "nvidia"
            raise Unsupported(
                f"Triton is not installed; install pyhipdnn[{extra}], or set HIPDNN_DEVICE=cpu"
            )
        super().check(graph, context)

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        return knobs_for(graph)

    def cache_version(self, context: Context) -> str:
        return f"{triton_stamp()} {source_stamp(os.path.dirname(__file__))}"

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> LaunchList:
        from hipdnn_providers.gpu.emit import draft_plan
        from hipdnn_providers.gpu.toolchain import link

        return link(draft_plan(graph, context.target, knobs), context.target)
