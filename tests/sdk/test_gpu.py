"""The player on a real GPU, with kernels from hiprtc or NVRTC."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, load_plan, lower
from hipdnn_backend.devices import get_device
from hipdnn_plugin_sdk import (
    Integer,
    Kernel,
    Launch,
    LaunchList,
    Pointer,
    Workspace,
    compile_source,
)
from hipdnn_plugin_sdk.sizes import Symbol, ceil_div
from tests.sdk.helpers import X, Y, refusal, run_plan_file, unary_graph
from tests.sdk.scripted import PLUGIN_FOLDER, reset_script

pytestmark = pytest.mark.gpu

COUNT = 100_000
THREADS = 128
SOURCE = r"""
extern "C" __global__ void increment(const float *x, float *y, int count, int shared_floats)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    extern __shared__ float staged[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    volatile float *slot = staged + shared_floats - 1 - threadIdx.x;
    if (i < count) {
        *slot = x[i];
        y[i] = *slot + 1;
    }
}
"""


def scripted_handle():
    return Handle(plugins=[PLUGIN_FOLDER], absolute=True)


@pytest.fixture
def saved_plan():
    """y = x + 2, through the workspace. The second launch takes all the shared memory there is."""
    target = get_device().target
    image = compile_source(SOURCE, target)
    count = Symbol("dim", X, 0, COUNT)

    def increment(source, destination, shared_bytes, starts_early):
        kernel = Kernel(image, "increment", THREADS, shared_bytes)
        arguments = (source, destination, Integer(count), Integer(shared_bytes // 4))
        return Launch(kernel, (ceil_div(count, THREADS), 1, 1), arguments, starts_early)

    first = increment(Pointer(X), Workspace(256), 4 * THREADS, False)
    second = increment(Workspace(256), Pointer(Y), target.shared_bytes, target.arch == "sm_90")
    reset_script(LaunchList((first, second), workspace_bytes=256 + 4 * COUNT))
    handle = scripted_handle()
    return build_plan(handle, lower(unary_graph((COUNT,), overrides=True), handle)).serialize()


def test_threads_load_and_run_plans_on_their_own_streams(saved_plan):
    def run(number):
        handle = scripted_handle()
        plan = load_plan(handle, saved_plan)
        device = handle.device
        handle.stream = stream = device.create_stream()
        x, y, workspace = (device.allocate(plan.workspace_size) for _ in range(3))
        values, count = np.full(COUNT, number, np.float32), COUNT - 1000 * number
        device.copy_to_device(x.address, values, stream)
        device.memset(y.address, 0, y.size, stream)
        for _ in range(50):
            pack = {X: x.address, Y: y.address}
            plan.execute(handle, pack, workspace.address, {X: ((count,), (1,))})
        device.copy_to_host(values, y.address, stream)
        device.destroy_stream(stream)
        assert (values[:count] == number + 2).all() and not values[count:].any()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(8)))


@pytest.mark.parametrize("engine", ["SCRIPTED_ENGINE", "ACTIVATION_ENGINE"])
def test_the_first_execute_can_be_captured_by_pytorch(saved_plan, engine):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    handle = Handle(plugins=[PLUGIN_FOLDER])
    if engine == "SCRIPTED_ENGINE":
        plan, expected = load_plan(handle, saved_plan), 7
    else:
        plan, expected = build_plan(handle, lower(unary_graph((COUNT,)), handle), engine), 5
    x, y, workspace = (torch.zeros(2 * COUNT, device="cuda") for _ in range(3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        handle.stream = torch.cuda.current_stream().cuda_stream
        plan.execute(handle, {X: x.data_ptr(), Y: y.data_ptr()}, workspace.data_ptr())
    x.fill_(5)
    graph.replay()
    assert (y[:COUNT] == expected).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_of_the_fork(saved_plan):
    handle = scripted_handle()
    plan = load_plan(handle, saved_plan)
    if (child := os.fork()) == 0:
        try:
            os._exit("fork" not in refusal(plan.execute, handle, {X: 256, Y: 512}, 1024)[1])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_c_program_runs_a_plan_file_with_no_python(saved_plan, tmp_path):
    device = get_device()
    vendor = "amd" if device.kind == "hip" else "nvidia"
    libraries = [device.library, f"-Wl,-rpath,{os.path.dirname(device.library)}"]
    x = np.arange(COUNT, dtype=np.float32)
    np.testing.assert_array_equal(run_plan_file(tmp_path, saved_plan, x, vendor, libraries), x + 2)
