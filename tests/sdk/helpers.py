"""Graphs, plans and programs for the tests of the SDK and the player."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import hipdnn_backend
from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.model import DataType, GraphBuilder, PointwiseMode
from tests.sdk.scripted import PLUGIN_FOLDER

ROOT = Path(__file__).resolve().parents[2]
BAD_PARAM = hipdnn_backend.HIPDNN_STATUS_BAD_PARAM
PLUGIN_ERROR = hipdnn_backend.HIPDNN_STATUS_PLUGIN_ERROR

X, Y = 1, 2
"""The uids in `unary_graph`."""


def unary_graph(dims=(4,), mode=PointwiseMode.RELU_FWD, io=DataType.FLOAT, overrides=False, **node):
    builder = GraphBuilder(io)
    builder.output(builder.pointwise(mode, builder.input("x", dims), **node), "y")
    return builder.build(is_override_shape_enabled=overrides)


def plan_for(graph, device=None, engine=None, knobs=None):
    handle = Handle(device)
    return handle, build_plan(handle, lower(graph, handle), engine, knobs)


def refusal(call, *arguments, **keywords):
    """The status and the message of a call that must fail."""
    with pytest.raises(HipdnnError) as caught:
        call(*arguments, **keywords)
    return caught.value.status, str(caught.value)


def start_python(script, **environment):
    """The checkout is last on its path, so that the tests' helpers can be imported."""
    source = f"import sys; sys.path.append({str(ROOT)!r})\n{textwrap.dedent(script)}"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", source],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The output and the error output of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_python(script, **environment):
    return finish(start_python(script, **environment))


def compile_client(source, program, *flags):
    """Builds a C program against the installed library."""
    library = Path(hipdnn_backend.library_path())
    includes = [f"-I{folder}" for folder in hipdnn_backend.include_dirs()]
    command = [os.environ.get("CC", "cc"), "-Wall", "-Wextra", "-Werror", "-pthread", *includes]
    command += [source, "-o", program, library, f"-Wl,-rpath,{library.parent}", *flags]
    subprocess.run(command, check=True)
    return program


def vendor_headers(vendor):
    """Compiler flags for the "amd" or "nvidia" runtime headers that come with Triton."""
    triton = importlib.util.find_spec("triton") or pytest.skip("needs Triton's vendor headers")
    folder = Path(triton.origin).parent / "backends" / vendor / "include"
    return ["-isystem", str(folder), "-D__HIP_PLATFORM_AMD__" if vendor == "amd" else "-DUSE_CUDA"]


def provider_source(name):
    """A provider whose engine takes every graph and launches nothing. Methods can be appended."""
    return f"""
from hipdnn_plugin_sdk import Engine, LaunchList
class Made(Engine):
    name = {name!r}
    def check(self, graph, context): pass
    def build(self, graph, knobs, context): return LaunchList(())
"""


def run_plan_file(folder, plan, x, vendor, libraries, **environment):
    """Runs examples/run_plan.c, where no Python can be started, and gives its output tensor."""
    program = folder / "run_plan"
    compile_client(ROOT / "examples/run_plan.c", program, *vendor_headers(vendor), *libraries)
    (folder / "plan").write_bytes(plan)
    x.tofile(folder / "x")
    tensors = ["--in", X, folder / "x", "--out", Y, x.nbytes, folder / "y"]
    environment |= {"HIPDNN_PYTHON": "/absent/python", "HIPDNN_PLUGIN_DIR": str(PLUGIN_FOLDER)}
    command = [program, folder / "plan", *map(str, tensors)]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=300)
    return np.fromfile(folder / "y", x.dtype)
