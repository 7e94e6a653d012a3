"""`hipdnn explain`."""

import argparse
from typing import Any

from hipdnn_backend.model import Operation
from hipdnn_frontend.cli import costs
from hipdnn_frontend.cli.drawing import draw_graph
from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import byte_size, counted, say, table, write_file
from hipdnn_frontend.compiled import CompiledGraph


def _show_engines(job: Job, run: CompiledGraph) -> None:
    reasons = job.lowered.decline_reasons().items()
    verdicts = {name: f"declines: {reason}" if reason else "applies" for name, reason in reasons}
    rows = list((verdicts | {run.engine_name: "chosen"}).items())
    rows += [(path, f"rejected: {reason}") for path, reason in job.handle.get_rejected_plugins()]
    table(("Engine", "Verdict"), rows)


def _node_line(node: Operation) -> str:
    return f"{costs.kind_of(node)} {node.name!r}" if node.name else costs.kind_of(node)


def _grid(sizes: list[int]) -> str:
    """Without the second and third axes where they are unused."""
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")


def _show_kernels(job: Job, launches: list[dict[str, Any]]) -> None:
    graph = job.spec
    rows = (
        (
            number,
            "\n".join(_node_line(graph.nodes[position]) for position in launch["nodes"]),
            launch["strategy"] or launch["kernel"],
            _grid(launch["grid"]),
            byte_size(launch["bytes_moved"]),
        )
        for number, launch in enumerate(launches, 1)
    )
    table((">Kernel", "Nodes", "Strategy", ">Grid", ">Moves"), rows)
    say()
    say(
        f"{counted(len(graph.nodes), 'node')} in {counted(len(launches), 'kernel')}, moving "
        f"{byte_size(sum(launch['bytes_moved'] for launch in launches))}. The least possible is "
        f"{byte_size(costs.least_bytes(graph))}; a kernel for each node would move "
        f"{byte_size(costs.unfused_bytes(graph))}."
    )


def _show_knobs(job: Job, run: CompiledGraph) -> None:
    if knobs := job.lowered.knobs(run._plan.engine_id):
        say()
        rows = ((knob.knob_id, knob.default_value, knob.description) for knob in knobs)
        table(("Knob", ">Default", "Meaning"), rows)


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    run = job.compile()
    device = job.device
    say(f"{job.title}: {counted(len(job.spec.nodes), 'node')}, on {device.name} {device.product}")
    say()
    _show_engines(job, run)
    say()
    report = run.report()
    launches = report["launches"] if report else []
    if report:
        _show_kernels(job, launches)
    else:
        say(f"{run.engine_name} does not describe its kernels.")
    say(f"Workspace: {byte_size(run.workspace_size)}.")
    _show_knobs(job, run)
    for number, launch in enumerate(launches if options.source else (), 1):
        say(f"\n# Kernel {number}: {launch['kernel']}", "bold")
        say(launch["source"].expandtabs() or "(the engine gives no source)")
    if options.svg:
        title = f"{job.title} on {device.name} with {run.engine_name}"
        write_file(options.svg, draw_graph(title, job.spec, launches))
    return 0
