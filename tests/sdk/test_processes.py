"""Whole processes: C hosts, plan files with no Python, exit, fork, and a cache that they share."""

import os
import subprocess

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.formats import wire
from hipdnn_plugin_sdk import Kernel, Launch, LaunchList, Pointer
from tests.backend.helpers import needs_libpython
from tests.hip_double import rocm_path
from tests.hip_double.code_objects import fake_image
from tests.sdk.helpers import (
    ROOT,
    X,
    Y,
    compile_client,
    finish,
    provider_source,
    run_plan_file,
    run_python,
    start_python,
    unary_graph,
)
from tests.sdk.scripted import PLUGIN_FOLDER, reset_script


@pytest.fixture(scope="module")
def c_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_host")
    program = compile_client(ROOT / "tests/sdk/c_host.c", folder / "c_host")
    (folder / "relu").write_bytes(wire.write_graph(unary_graph()))

    def run(**environment):
        cache = {"HIPDNN_DEVICE": "cpu", "HIPDNN_CACHE_DIR": str(folder / "cache")}
        command = [program, folder / "relu"]
        return subprocess.run(
            command, env=cache | environment, capture_output=True, text=True, timeout=300
        )

    return run


@needs_libpython
def test_a_c_host_with_an_empty_environment_starts_python_at_first_need(c_host):
    result = c_host()
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@pytest.mark.parametrize(
    "environment", [{"HIPDNN_PYTHON": "/absent/python"}, {"PYTHONHOME": "/absent"}], ids=str
)
def test_a_broken_python_is_an_error_and_not_the_end_of_the_host(c_host, environment):
    result = c_host(**environment)
    assert result.returncode == 1
    assert "hipdnnBackendFinalize(engine)" in result.stderr and "HIPDNN_PYTHON" in result.stderr


def test_a_c_program_runs_a_plan_file_with_no_python(tmp_path):
    kernel = Kernel(fake_image(relu=[8, 8]), "relu", threads=64)
    reset_script(LaunchList((Launch(kernel, (2, 1, 1), (Pointer(X), Pointer(Y))),)))
    handle = Handle("gfx942", plugins=[PLUGIN_FOLDER], absolute=True)
    plan = build_plan(handle, lower(unary_graph(), handle)).serialize()
    double = rocm_path() / "lib" / "libamdhip64.so"
    libraries = [double, f"-Wl,-rpath,{double.parent}"]
    log = {"HIP_DOUBLE_LOG": str(tmp_path / "log"), "HIP_DOUBLE_LOG_POINTERS": "2"}
    run_plan_file(
        tmp_path, plan, np.zeros(4, np.float32), "amd", libraries, HIPDNN_DEVICE="", **log
    )
    assert (tmp_path / "log").read_text() == "relu grid=2,1,1 threads=64 allocation allocation\n"


RELU = """
    import os, signal, threading
    import numpy as np
    from tests.sdk.helpers import plan_for, unary_graph

    def relu():
        handle, plan = plan_for(unary_graph(), "cpu", "ACTIVATION_ENGINE")
        x, y = np.float32([-1, 0, 1, 2]), np.zeros(4, np.float32)
        plan.execute(handle, {1: x.ctypes.data, 2: y.ctypes.data})
        assert y.tolist() == [0, 0, 1, 2]
        return handle, plan
"""


def test_python_forks_and_exits_with_live_plans_and_busy_threads():
    script = """
    def forever():
        while True:
            relu()

    alive = [relu()]
    alive.append(alive)
    for _ in range(2):
        threading.Thread(target=forever, daemon=True).start()
    for _ in range(10):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            relu()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert run_python(RELU + script, **quiet) == ("", "")


CACHING = """
    def cache_version(self, context): return "1"
    def build(self, graph, knobs, context):
        print("built")
        return LaunchList((), workspace_bytes=48)
"""
BUILD = """
    from hipdnn_backend.checked import Handle
    from hipdnn_backend.descriptors import build_plan, lower
    from hipdnn_backend.model import GraphBuilder, PointwiseMode
    handle = Handle("cpu")
    for size in (4, 5):
        builder = GraphBuilder()
        builder.output(builder.pointwise(PointwiseMode.ABS, builder.input("x", [size])), "y")
        assert build_plan(handle, lower(builder.build(), handle)).workspace_size == 48
    print({"flatbuffers", "numpy"} & set(sys.modules))
"""


def test_processes_share_a_cache_and_survive_its_damage(tmp_path):
    (tmp_path / "caching.py").write_text(provider_source("CACHING") + CACHING)
    settings = {"HIPDNN_PLUGIN_DIR": tmp_path, "HIPDNN_CACHE_DIR": tmp_path / "cache"}

    def builds(processes):
        started = [start_python(BUILD, **settings) for _ in range(processes)]
        return sum(finish(process)[0].count("built") for process in started)

    assert builds(8) >= 2
    assert run_python(BUILD, **settings)[0] == "set()\n", "a hit built, or loaded a large package"
    for entry in tmp_path.glob("cache/*/*"):
        os.truncate(entry, entry.stat().st_size // 2)
    assert builds(1) == 2
    assert builds(1) == 0

    settings["HIPDNN_CACHE_DIR"] = tmp_path / "caching.py" / "cache"
    output, errors = run_python(BUILD, **settings)
    assert output.count("built") == 2 and errors.count("HIPDNN_CACHE_DIR") == 1


def test_only_the_types_that_numpy_lacks_load_ml_dtypes():
    script = """
    import numpy as np
    import hipdnn_frontend as hipdnn
    from hipdnn_backend.arrays import numpy_dtype
    from hipdnn_backend.formats import wire
    from hipdnn_backend.model import DataType, GraphBuilder, PointwiseMode

    builder = GraphBuilder()
    operands = builder.input("x", (2,)), builder.constant(3.0)
    builder.output(builder.pointwise(PointwiseMode.MUL, *operands), "y")
    graph = hipdnn.Graph()
    graph.from_binary(wire.write_graph(builder.build())).raise_if_bad()
    print(graph.compile()(x=np.float32([1, 2])).tolist(), "ml_dtypes" in sys.modules)
    print(numpy_dtype(DataType.BFLOAT16), "ml_dtypes" in sys.modules)
    """
    assert run_python(script, HIPDNN_DEVICE="cpu")[0] == "[3.0, 6.0] False\nbfloat16 True\n"
