"""What the engines built on the compiler share. A cached build imports nothing else of it."""

import functools
import importlib.util
import os
from typing import ClassVar

from hipdnn_backend.model import CustomOp, GraphSpec
from hipdnn_plugin_sdk import Context, Engine, Unsupported
from hipdnn_plugin_sdk.engine import BehaviorNote


class CompilingEngine(Engine):
    supports_override_shapes = True
    behavior_notes: ClassVar[tuple[BehaviorNote, ...]] = (BehaviorNote.RUNTIME_COMPILATION,)

    def check(self, graph: GraphSpec, context: Context) -> None:
        for node in graph.nodes:
            if isinstance(node, CustomOp):
                raise Unsupported(f"{node.label}: custom_op_id {node.custom_op_id!r} is unknown")
            if getattr(node, "peer_stats", ()):
                raise Unsupported(f"{node.label}: peer_stats (statistics across GPUs) is not empty")


def package_stamp(name: str) -> str | None:
    """Text that identifies an installed package without importing it; None if there is none."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    about = os.stat(spec.origin)
    return repr((spec.origin, about.st_size, about.st_mtime_ns))


@functools.cache
def source_stamp(*folders: str) -> str:
    """Text that changes when a Python file of the compiler, or under `folders`, does."""
    stamps = []
    pending = [os.path.dirname(__file__), *folders]
    while pending:
        for entry in os.scandir(pending.pop()):
            if entry.name.endswith(".py"):
                about = entry.stat()
                stamps.append((entry.name, about.st_size, about.st_mtime_ns))
            elif entry.is_dir() and entry.name != "__pycache__":
                pending.append(entry.path)
    return repr(sorted(stamps))
