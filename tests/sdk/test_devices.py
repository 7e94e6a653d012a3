"""One set of checks for the CPU, the HIP double and a real GPU."""

import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.devices import DeviceError, Target, device_count, get_device
from tests.hip_double import double_settings, on_hip_double, rocm_path
from tests.sdk.helpers import plan_for, refusal, run_python, unary_graph


def check_memory_and_events(device):
    stream = device.create_stream()
    start, stop = device.create_event(), device.create_event()
    data = np.arange(100).astype(ml_dtypes.bfloat16)
    with device.allocate(200) as first, device.allocate(200) as second, device.allocate(0) as empty:
        assert first.address % 256 == 0 and empty.address
        device.record_event(start, stream)
        device.copy_to_device(first.address, data, stream)
        device.copy(second.address, first.address, 200, stream)
        device.memset(second.address + 100, 0, 100, stream)
        device.record_event(stop, stream)
        back = np.empty_like(data)
        device.copy_to_host(back, second.address, stream)
        device.copy_to_host(bytearray(), empty.address)
        with pytest.raises((BufferError, TypeError)):
            device.copy_to_host(bytes(8), first.address)
        with pytest.raises(ValueError, match="contiguous"):
            device.copy_to_device(first.address, data[::2])
    assert back.tolist() == [*range(50), *[0] * 50]
    assert first.address == 0
    first.free()
    assert device.elapsed_ms(start, stop) > 0
    device.synchronize()
    for event in (start, stop):
        device.destroy_event(event)
    device.destroy_stream(stream)
    with pytest.raises(MemoryError):
        device.allocate(2**60)


def check_from_threads(device):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_memory_and_events, [device] * 4))


def check_stall_gate(device):
    stream = device.create_stream()
    with device.stall_gate(timeout_seconds=600) as gate:
        for _ in range(2):
            gate.arm(stream)
            gate.release()
            device.synchronize(stream)
            assert not gate.timed_out()
    with pytest.raises(RuntimeError, match="closed"):
        gate.arm(stream)
    with device.stall_gate(timeout_seconds=0.05) as gate:
        for _ in range(2):
            gate.arm(stream)
            device.synchronize(stream)
            assert gate.timed_out()
    device.destroy_stream(stream)


def test_the_cpu():
    device = get_device("cpu")
    assert device is Handle("cpu").device
    assert device.target.compute_units >= 1 and device.memory_bytes > 0
    check_from_threads(device)
    assert not device.can_stall()
    with pytest.raises(DeviceError, match="cannot stall"):
        device.stall_gate()


@pytest.mark.gpu
def test_a_real_gpu():
    device = get_device()
    assert device.target.shared_bytes >= 48 << 10 and device_count() >= 1
    check_from_threads(device)
    check_stall_gate(device)


@on_hip_double(devices=2)
def test_hip_through_hip_python(double):
    assert get_device() is get_device("hip") is get_device("hip:0")
    assert device_count() == device_count("hip") == 2
    device = get_device("hip:1")
    assert (device.target, device.product) == (Target.named("gfx942"), 'HIP "double" 1')
    before = double.live()
    check_from_threads(device)
    check_stall_gate(device)
    device.allocate(8)
    gc.collect()
    assert double.live() == before
    assert get_device().name == "hip:0"
    with pytest.raises(DeviceError, match="no device hip:2: the process sees 2"):
        get_device("hip:2")


@on_hip_double(devices=2)
def test_a_new_handle_takes_the_threads_current_gpu(double):
    def name_after_switch():
        double.library.hipSetDevice(ctypes.c_int(1))
        return Handle().device_name

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(name_after_switch).result() == "hip:1"


@on_hip_double(devices=2)
def test_without_its_extra_a_handle_stays_on_the_gpu_and_says_what_to_install(double):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "rocm.bindings", None)
        assert Handle().device_name == "hip:0"
        message = refusal(plan_for, unary_graph())[1]
    assert "'amd' extra" in message and "HIPDNN_DEVICE=cpu" in message


def test_importing_starts_no_runtime_and_a_runtime_with_no_gpu_is_passed_over():
    script = """
        import hipdnn_backend.devices, hipdnn_plugin_sdk.host
        assert "libamdhip64" not in open("/proc/self/maps").read()
        assert not {"rocm", "cuda", "numpy", "triton"} & set(sys.modules)
        assert hipdnn_backend.devices.get_device().kind != "hip"
        assert "libamdhip64" in open("/proc/self/maps").read()
        try:
            hipdnn_backend.devices.get_device("hip")
        except RuntimeError as error:
            print(error)
    """
    output, _ = run_python(script, ROCM_PATH=rocm_path(), **double_settings(devices=0))
    assert "'hip' is not available" in output and "hipErrorNoDevice" in output


@pytest.mark.parametrize("name", ["gpu", "hip:", "hip:-1", "hip:0x", "cpu:1", "CPU ", 'gfx9"42'])
def test_a_wrong_name_is_refused(name, monkeypatch):
    with pytest.raises(DeviceError, match=r"is not cpu, hip|no device cpu:1"):
        get_device(name)
    monkeypatch.setenv("HIPDNN_DEVICE", name)
    assert name in refusal(Handle)[1]


def test_an_offline_device_has_a_target_and_nothing_else():
    device = get_device("sm_90")
    assert (device.is_offline, device.kind, device.target.warp_size) == (True, "cuda", 32)
    with pytest.raises(DeviceError, match="only builds and serializes"):
        device.allocate(4)
    with pytest.raises(DeviceError, match="choose from gfx90a"):
        get_device("gfx999")
