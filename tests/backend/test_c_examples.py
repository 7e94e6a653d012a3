"""The C examples, the code in the C manual, and the CMake package."""

import re
import shutil
import sys

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import NoEngineError, build_plan, lower
from hipdnn_backend.formats import json_form
from hipdnn_backend.model import GraphBuilder, PointwiseMode
from tests.backend.helpers import (
    LIBRARY_FOLDER,
    ROOT,
    compile_c,
    needs_libpython,
    program,
    relu_graph,
    run,
)

EXAMPLES = ROOT / "examples"
MANUAL = (ROOT / "docs" / "c-api.md").read_text()
NO_PYTHON = {"HIPDNN_PYTHON": "/nonexistent"}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Both examples, built by the manual's CMake project."""
    folder = tmp_path_factory.mktemp("cmake")
    (project,) = blocks("cmake")
    (folder / "CMakeLists.txt").write_text(project)
    for name in ("c_client.c", "native_plugin.c"):
        shutil.copy(EXAMPLES / name, folder)
    cmake = program("cmake")
    flags = "-DCMAKE_C_FLAGS=-std=c11 -Wall -Wextra -Werror"
    run(
        cmake,
        "-S",
        folder,
        "-B",
        folder / "build",
        flags,
        f"-DCMAKE_PREFIX_PATH={LIBRARY_FOLDER.parent}",
    )
    run(cmake, "--build", folder / "build")
    return folder / "build"


def test_the_client_runs_the_native_plugin_with_no_python(built):
    output = run(built / "c_client", built / "libexample_add.so", env=NO_PYTHON)
    assert output == "EXAMPLE_ADD_ENGINE: 11 22 33 44\n"


@needs_libpython
def test_the_client_runs_a_shipped_engine_from_an_empty_environment(built, tmp_path):
    output = run(built / "c_client", env={"HIPDNN_CACHE_DIR": str(tmp_path)}, cwd=tmp_path)
    assert re.fullmatch(r"(LLVM|REFERENCE)_ENGINE: 11 22 33 44\n", output)


def sum_graph(right_dims):
    builder = GraphBuilder()
    operands = builder.input("a", (5, 1, 7)), builder.input("b", right_dims)
    builder.output(builder.pointwise(PointwiseMode.ADD, *operands), "c")
    return builder.build()


def test_the_native_plugin_computes_and_says_why_it_declines(built):
    handle = Handle("cpu", plugins=[built / "libexample_add.so"], absolute=True)
    arrays = [np.random.default_rng(seed).random((5, 1, 7), np.float32) for seed in range(3)]
    plan = build_plan(handle, lower(sum_graph((5, 1, 7)), handle))
    plan.execute(handle, {uid: array.ctypes.data for uid, array in enumerate(arrays, 1)})
    np.testing.assert_array_equal(arrays[2], arrays[0] + arrays[1])
    for graph, reason in [(relu_graph(), "one pointwise ADD"), (sum_graph((1, 1, 7)), "same dims")]:
        with pytest.raises(NoEngineError, match=f"EXAMPLE_ADD_ENGINE: .*{reason}"):
            build_plan(handle, lower(graph, handle))


@needs_libpython
def test_the_manuals_c_program(tmp_path):
    (source,) = blocks("c")
    (tmp_path / "main.c").write_text(source)
    (tmp_path / "graph.json").write_text(json_form.write_graph(relu_graph()))
    built = compile_c(tmp_path / "main", "-std=c11", tmp_path / "main.c")
    with (tmp_path / "graph.json").open() as graph:
        assert run(built, stdin=graph, env={}) == blocks("text")[0]


def test_the_manuals_python(tmp_path):
    (source,) = blocks("python")
    assert run(sys.executable, "-c", source, cwd=tmp_path) == "[0. 0. 1. 2.]\n"
