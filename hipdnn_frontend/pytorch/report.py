"""What became of a graph: its hipDNN plans, and what was left to PyTorch and why."""

import collections
import re
from dataclasses import dataclass
from typing import Self

from torch import fx

from hipdnn_frontend import CompiledGraph


@dataclass(frozen=True)
class Leftover:
    operator: str
    reason: str
    source: str
    """The file and line of the model that it came from, if PyTorch recorded them."""

    @classmethod
    def of(cls, node: fx.Node, reason: str) -> Self:
        frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
        return cls(str(node.target), reason, ":".join(frames[-1]) if frames else "")

    def __str__(self) -> str:
        return f"{self.operator}{f' at {self.source}' if self.source else ''}: {self.reason}"


def _listed(leftovers: list[Leftover]) -> str:
    counts = collections.Counter(leftovers)
    lines = (f"\n  {each}{f' ({count} times)' * (count > 1)}" for each, count in counts.items())
    return "".join(lines)


class LeftoverError(RuntimeError):
    """In strict mode, a part of a graph would run in PyTorch."""

    @classmethod
    def listing(cls, leftovers: list[Leftover]) -> Self:
        return cls(f"strict mode, but these operators would run in PyTorch:{_listed(leftovers)}")


@dataclass(frozen=True)
class Report:
    """One graph at one set of shapes, after its first run."""

    kind: str
    """"inference", "forward" or "backward"."""
    plans: list[CompiledGraph]
    leftovers: list[Leftover]

    def __str__(self) -> str:
        lines = [f"hipdnn {self.kind} graph: {len(self.plans)} plan(s)"]
        for plan in self.plans:
            details = plan.report() or {}
            lines.append(
                f"  {len(details.get('nodes', ()))} nodes in {len(details.get('launches', ()))} "
                f"kernels on {plan.engine_name}, {plan.workspace_size} bytes of workspace"
            )
        lines.append(f"left to PyTorch:{_listed(self.leftovers) or ' nothing'}")
        return "\n".join(lines)
