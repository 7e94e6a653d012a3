"""The plan format: the files of each version still load, and no bytes can harm the loader."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import load_plan
from hipdnn_backend.model import GraphBuilder, PointwiseMode
from hipdnn_plugin_sdk import (
    Constant,
    Guard,
    HostScalar,
    Integer,
    Kernel,
    Launch,
    LaunchList,
    Pointer,
    Workspace,
)
from hipdnn_plugin_sdk.encoding import encode_program
from hipdnn_plugin_sdk.sizes import OPERATORS, Symbol, apply
from tests.hip_double.code_objects import fake_image
from tests.sdk.helpers import ROOT
from tests.sdk.scripted import with_scripted_engine

SAVED = Path(__file__).with_name("saved")


def every_feature():
    """A graph and a launch list with each kind of value and argument."""
    builder = GraphBuilder()
    x, scale = builder.input("x", (100, 8)), builder.host_scalar("scale")
    y = builder.output(builder.pointwise(PointwiseMode.MUL, x, scale), "y")
    rows, stride = Symbol("dim", x.uid, 0, 100), Symbol("stride", x.uid, 0, 8)
    arguments = (Pointer(y.uid), Workspace(16), Constant(b"abc"), HostScalar(scale.uid, 4))
    arguments += tuple(Integer(apply(operator, rows, stride)) for operator in sorted(OPERATORS))
    kernel = Kernel(fake_image(all=[8, 8, 3, 4] + [4] * len(OPERATORS)), "all", 64, 128)
    launches = (Launch(kernel, (rows, 2, 1), arguments), Launch(kernel, (1, 1, 1), arguments, True))
    guards = (Guard(apply("le", 8, stride), "rows overlap"),)
    return builder.build(is_override_shape_enabled=True), LaunchList(launches, 32, 16, guards)


@with_scripted_engine()
def test_a_plan_file_of_version_1_still_runs(double):
    handle = Handle()
    plan = load_plan(handle, (SAVED / "version_1.plan").read_bytes())
    scale = (ctypes.c_int32 * 1)(77)
    plan.execute(handle, {1: 256, 2: ctypes.addressof(scale), 3: 512}, 1024, {1: ((40, 8), (9, 1))})
    first, second = double.launches
    assert (first.grid, first.block, first.shared_bytes) == ((40, 2, 1), (64, 1, 1), 128)
    passed = [512, 1040, int.from_bytes(b"abc", "little"), 77]
    # add, division_multiplier (as a signed word), division_shift, eq, floordiv, le, max, min, mul
    assert first.integers == second.integers == [*passed, 49, -1717986918, 6, 0, 4, 0, 40, 9, 360]


@pytest.mark.parametrize("runs", [10_000, pytest.param(10_000_000, marks=pytest.mark.full)])
def test_the_loader_survives_fuzzing(tmp_path, runs):
    clang = shutil.which("clang") or pytest.skip("needs clang")
    sources = [ROOT / "csrc/player" / name for name in ("load.c", "execute.c", "modules.c")]
    includes = [f"-I{ROOT / folder}" for folder in ("csrc", "csrc/include", "plugin_sdk/include")]
    flags = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    target = [Path(__file__).with_name("fuzz_plan.c"), "-o", tmp_path / "fuzz"]
    built = subprocess.run(
        [clang, *flags, *includes, *sources, *target], capture_output=True, text=True
    )
    if "libclang_rt" in built.stderr:
        pytest.skip("needs clang's sanitizer runtime")
    assert built.returncode == 0, built.stderr

    corpus = tmp_path / "corpus"
    corpus.mkdir()
    graph, launch_list = every_feature()
    (corpus / "list").write_bytes(encode_program(launch_list, graph).bind(graph, "gfx942"))
    with_recipe = encode_program(LaunchList(()), graph, b"recipe")
    (corpus / "recipe").write_bytes(with_recipe.bind(graph, "gfx942"))
    command = [tmp_path / "fuzz", f"-runs={runs}", "-seed=1", "-malloc_limit_mb=16", corpus]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    assert f"Done {runs} runs" in result.stderr
