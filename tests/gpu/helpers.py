"""Judging TRITON_ENGINE's kernels with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

from hipdnn_backend.devices import Target
from hipdnn_backend.formats import wire
from hipdnn_plugin_sdk.knobs import settle_knobs
from hipdnn_plugin_sdk.launch import Constant, HostScalar, Integer
from hipdnn_providers.gpu.compiling import compile_program
from hipdnn_providers.gpu.emit import draft_plan
from hipdnn_providers.gpu.knobs import knobs_for
from hipdnn_providers.gpu.toolchain import link
from tests.hip_double.code_objects import explicit_parameters, kernel_metadata, metadata

AMD_ARCHS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
INTERPRETER = Path(__file__).with_name("plugins") / "interpreted.py"


def plan_of(graph, arch="sm_90", knobs=None):
    # A provider gets the graph from its bytes, in which a float32 constant has been rounded.
    graph = wire.read_graph(wire.write_graph(graph)).validated()
    return draft_plan(graph, Target.named(arch), settle_knobs(knobs_for(graph), knobs or {}))


def drafts(graph, arch="sm_90", knobs=None):
    return plan_of(graph, arch, knobs).drafts


def kernel_count(graph, arch="sm_90"):
    return len(drafts(graph, arch))


def assembly(draft, arch):
    """The kernel's AMDGCN, or on NVIDIA its PTX."""
    listings = compile_program(draft.program, Target.named(arch)).asm
    return listings["amdgcn" if arch.startswith("gfx") else "ptx"]


def argument_size(argument):
    match argument:
        case Constant(data):
            return len(data)
        case Integer(_, bits):
            return bits // 8
        case HostScalar(_, size):
            return size
    return 8


def check_for_amd(graph, arch, knobs=None):
    """Compile for an AMD GPU, and check each code object against the launch that would run it."""
    target = Target.named(arch)
    launches = link(plan_of(graph, arch, knobs), target).launches
    assert launches
    for launch in launches:
        kernel = launch.kernel
        about = kernel_metadata(kernel.image, kernel.symbol)
        where = f"{kernel.symbol} ({launch.report.strategy})"
        assert arch in metadata(kernel.image)["amdhsa.target"], where
        sizes = [each[".size"] for each in explicit_parameters(kernel.image, kernel.symbol)]
        assert sizes == [argument_size(argument) for argument in launch.arguments], where
        assert about[".wavefront_size"] == target.warp_size, where
        assert kernel.threads == about[".max_flat_workgroup_size"] <= target.max_threads, where
        shared_bytes = about[".group_segment_fixed_size"] + kernel.shared_bytes
        assert shared_bytes <= target.shared_bytes, where
        assert about[".vgpr_spill_count"] == about[".private_segment_fixed_size"] == 0, where
    return launches


def run_interpreted(*arguments, arch="gfx942", units=None):
    """Run the conformance kit's command line on Triton's interpreter; every case must pass.

    `units` shrinks the GPU, which changes the strategies that small tensors get.
    """
    settings = {"TRITON_INTERPRET": "1", "INTERPRETED_TARGET": arch}
    settings |= {"INTERPRETED_UNITS": str(units)} if units else {}
    engine = ["--engine", "INTERPRETED_TRITON", "--device", "cpu", "--plugin", INTERPRETER]
    finished = subprocess.run(
        [sys.executable, "-P", "-m", "hipdnn_plugin_sdk.testing", *engine, "--jobs=1", *arguments],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "declined" not in finished.stdout, finished.stdout
