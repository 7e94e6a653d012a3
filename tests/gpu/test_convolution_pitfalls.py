"""Faults that convolution libraries have had, on whichever device and engine are the default."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import run_graph
from hipdnn_backend.descriptors import build_plan, lower
from tests.gpu.contraction_cases import FLOAT, convolution
from tests.hip_double import on_hip_double


def unpadded(image, filters):
    return convolution("forward", image, filters, 3, padding=(0, 0), data_type=FLOAT, last=False)


def convolve_ones(_):
    graph = unpadded((20, 2, 50, 50), 28)
    inputs = {tensor.uid: np.ones(tensor.dims, np.float32) for tensor in graph.inputs}
    (y,) = run_graph(graph, inputs).values()
    return np.unique(y).tolist()


def test_processes_share_a_cache_and_rebuild_what_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))

    def run(count):
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            assert list(pool.map(convolve_ones, range(count))) == [[18]] * count

    run(8)
    entries = {path: path.stat().st_size // 2 for path in tmp_path.rglob("*") if path.is_file()}
    assert any(entries.values())
    for path, half in entries.items():
        path.write_bytes(path.read_bytes()[:half])
    run(1)
    assert all(path.stat().st_size > half for path, half in entries.items() if half)


def test_threads_build_and_run_from_a_cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    graph = unpadded((1, 4, 8, 8), 4)

    def run(number):
        with Handle() as handle:
            device = handle.device
            handle.stream = stream = device.create_stream()
            plan = build_plan(handle, lower(graph, handle))
            tensors = zip(graph.inputs + graph.outputs, (number, 1, np.nan), strict=True)
            arrays = {each.uid: np.full(each.dims, fill, np.float32) for each, fill in tensors}
            memory = {uid: device.allocate(array.nbytes) for uid, array in arrays.items()}
            pack = {uid: allocation.address for uid, allocation in memory.items()}
            workspace = device.allocate(plan.workspace_size + 1)
            for uid, array in arrays.items():
                device.copy_to_device(pack[uid], array, stream)
            for _ in range(1000):
                plan.execute(handle, pack, workspace.address)
            y = graph.outputs[0].uid
            device.copy_to_host(arrays[y], pack[y], stream)
            device.destroy_stream(stream)
            return np.unique(arrays[y]).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [[36 * number] for number in range(8)]


@on_hip_double()
def test_a_default_build_times_nothing(double):
    graph = convolution("forward", (1, 256, 1216, 832), 256, 3, last=False)
    with Handle() as handle:
        plan = build_plan(handle, lower(graph, handle))
        assert handle.engine_name(plan.engine_id) == "TRITON_ENGINE"
    assert not double.launches


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "knobs"), [(4, {}), (64, {"product.feed": "descriptors"})])
def test_the_first_execute_can_be_captured(channels, knobs):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU build of PyTorch")
    graph = convolution(
        "forward", (1, channels, 10, 10), channels, 3, padding=(0, 0), data_type=FLOAT
    )
    tensors = graph.inputs + graph.outputs
    x, w, y = (torch.ones(tensor.volume, device="cuda") for tensor in tensors)
    with Handle() as handle:
        plan = build_plan(handle, lower(graph, handle), "TRITON_ENGINE", knobs)
        workspace = torch.empty(plan.workspace_size + 1, dtype=torch.uint8, device="cuda")
        pack = {
            tensor.uid: each.data_ptr() for tensor, each in zip(tensors, (x, w, y), strict=True)
        }
        recording = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recording):
            handle.stream = torch.cuda.current_stream().cuda_stream
            plan.execute(handle, pack, workspace.data_ptr())
        x.fill_(2)
        recording.replay()
        assert (y == 18 * channels).all()
