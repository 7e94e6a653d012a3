"""Faults that users of deep-learning libraries have met, tried on every shipped engine.

These are the ones about pointers, threads, processes and caches. Those about numbers are the
conformance kit's `pitfalls` family, and those of convolutions are in gpu/.
"""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_backend import arrays, model
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import compare, make_inputs
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.devices import DeviceError
from hipdnn_backend.model import DataType, GraphBuilder
from hipdnn_plugin_sdk.testing import Size, Sketch, check_case, find_case, select_cases
from hipdnn_plugin_sdk.testing.families import norm
from tests.gpu.contraction_cases import FLOAT, convolution
from tests.hip_double import on_hip_double, rocm_path
from tests.sdk.helpers import BAD_PARAM, X, Y, plan_for, refusal, run_python, unary_graph

LLVM, TRITON = "LLVM_ENGINE", "TRITON_ENGINE"
ACTIVATION, REFERENCE = "ACTIVATION_ENGINE", "REFERENCE_ENGINE"


def on(cpu=(), gpu=()):
    """The default device stands for the GPU, since the mark skips where that is the CPU."""
    rows = [pytest.param("cpu", name, id=f"cpu-{name}") for name in cpu]
    rows += [pytest.param(None, name, id=f"gpu-{name}", marks=pytest.mark.gpu) for name in gpu]
    return pytest.mark.parametrize(("device", "engine"), rows)


every_engine = on((LLVM, ACTIVATION, REFERENCE), (TRITON, ACTIVATION, REFERENCE))
caching_engines = on((LLVM,), (TRITON, ACTIVATION))


def relu_graph(dims, **fields):
    """In float16, with these fields on both tensors."""
    graph = unary_graph(dims, io=DataType.HALF)
    node = graph.nodes[0].map_tensors(lambda tensor: replace(tensor, **fields))
    return replace(graph, nodes=(node,))


def relu(handle, plan, values, offset=0, repeats=1):
    device, stream = handle.device, handle.stream
    array = np.float16(values)
    x, y = (device.allocate(offset + array.nbytes) for _ in range(2))
    device.copy_to_device(x.address + offset, array, stream)
    for _ in range(repeats):
        plan.execute(handle, {X: x.address + offset, Y: y.address + offset})
    device.copy_to_host(array, y.address + offset, stream)
    return array.tolist()


@every_engine
def test_a_plan_meets_a_pointer_that_is_less_aligned_than_the_last(device, engine):
    signs = [-1, 1] * 1024
    handle, plan = plan_for(relu_graph((2, 1024), alignment=2), device, engine)
    assert relu(handle, plan, signs) == relu(handle, plan, signs, offset=2) == [0, 1] * 1024
    handle, plan = plan_for(relu_graph((2, 1024)), device, engine)
    assert relu(handle, plan, signs) == [0, 1] * 1024
    status, message = refusal(relu, handle, plan, signs, offset=2)
    assert status == BAD_PARAM and "'x'" in message


@on((LLVM, REFERENCE), (TRITON, REFERENCE))
def test_a_norms_plan_meets_parameters_that_are_less_aligned_than_the_last(device, engine):
    sketch = Sketch(DataType.HALF, "misaligned")
    x = sketch.tensor("x", (2, 1024), layout="dense")
    y = sketch.result(norm.add_layernorm(sketch, x), layout="dense")
    graph = sketch.graph()
    (node,) = graph.nodes
    handle, plan = plan_for(graph, device, engine)
    signs = np.resize(np.float16([-1, 1]), x.dims)
    given = {x: signs, node.scale: np.float16([2] * 1024), node.bias: np.float16([1] * 1024)}
    memory = {tensor: handle.device.allocate(tensor.byte_span + 2) for tensor in (*given, y)}
    workspace = handle.device.allocate(plan.workspace_size + 1)
    for offset in (0, 2):
        pack = {tensor.uid: allocation.address for tensor, allocation in memory.items()}
        pack[node.scale.uid] += offset
        pack[node.bias.uid] += offset
        for tensor, values in given.items():
            handle.device.copy_to_device(pack[tensor.uid], values)
        handle.device.memset(pack[y.uid], 0, y.byte_span)
        plan.execute(handle, pack, workspace.address)
        result = np.empty_like(signs)
        handle.device.copy_to_host(result, pack[y.uid])
        np.testing.assert_allclose(result, 2 * signs / np.sqrt(1 + node.epsilon.value) + 1, 2**-9)


@every_engine
@pytest.mark.parametrize("strides", [(4, 4, 2, 1), (4, 1, 2, 1), (0, 2**40, 2, 1)], ids=str)
def test_nan_passes_and_the_stride_of_a_single_element_means_nothing(strides, device, engine):
    handle, plan = plan_for(relu_graph((1, 1, 2, 2), strides=strides), device, engine)
    np.testing.assert_array_equal(relu(handle, plan, [-1, np.nan, 1, 2]), [0, np.nan, 1, 2])


def address_space(handle, size):
    try:
        return handle.device.allocate(size)
    except (MemoryError, DeviceError):
        pytest.skip(f"needs {size >> 30} GiB of address space, of which a few pages are touched")


# On a GPU the reference would copy the whole span to the host.
@on((LLVM, ACTIVATION, REFERENCE), (TRITON, ACTIVATION))
def test_a_row_lies_past_32_bits(device, engine):
    stride = 2**32 + 8
    handle, plan = plan_for(relu_graph((2, 2), strides=(stride, 1)), device, engine)
    memory = address_space(handle, 2 * stride + 64)
    # Each row of y lies in the gap after that of x.
    rows = np.float16([[-1, 1, *[9] * 8], [2, -2, *[9] * 8]])
    starts = [memory.address, memory.address + 2 * stride]
    for start, row in zip(starts, rows, strict=True):
        handle.device.copy_to_device(start, row)
    plan.execute(handle, {X: memory.address, Y: memory.address + 16})
    for start, row in zip(starts, rows, strict=True):
        handle.device.copy_to_host(row, start)
    assert rows[:, 8:].tolist() == [[0, 1], [2, 0]]


HUGE = {case.draw: case for case in select_cases(["pitfalls"], "huge") if case.size is Size.HUGE}


# The kit runs these cases whole on a GPU. Here they have two rows, which lie that far apart.
@pytest.mark.parametrize("engine", [LLVM, REFERENCE])
@pytest.mark.parametrize("stride", [2**31 + 2**16, 2**32 + 2**16])
@pytest.mark.parametrize("case", HUGE.values(), ids=[draw.__name__ for draw in HUGE])
def test_every_kind_of_kernel_reaches_a_row_past_32_bits(case, stride, engine):
    near = case.sketch(rows=2).graph()

    def spread(tensor):
        has_rows = tensor.dims[0] == 2 and not tensor.virtual
        return replace(tensor, strides=(stride, *tensor.strides[1:])) if has_rows else tensor

    far = replace(near, nodes=tuple(node.map_tensors(spread) for node in near.nodes))
    handle, plan = plan_for(far, "cpu", engine)
    tensors = far.inputs + far.outputs
    memory = {tensor.uid: address_space(handle, tensor.byte_span) for tensor in tensors}
    buffers = {uid: arrays.host_memory(each.address, each.size) for uid, each in memory.items()}
    inputs = make_inputs(near)
    for tensor in far.inputs:
        arrays.write_buffer(buffers[tensor.uid], tensor, inputs[tensor.uid])
    workspace = handle.device.allocate(plan.workspace_size)
    plan.execute(handle, {uid: each.address for uid, each in memory.items()}, workspace.address)
    # Copies, since a failure's traceback outlives the memory.
    outputs = {each.uid: arrays.from_buffer(buffers[each.uid], each).copy() for each in far.outputs}
    compare(near, inputs, outputs).require()


@every_engine
def test_threads_start_from_a_cold_cache(device, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))

    def run(number):
        handle, plan = plan_for(relu_graph((2,)), device, engine)
        handle.stream = stream = handle.device.create_stream()
        result = relu(handle, plan, [-number, number], repeats=200)
        handle.device.destroy_stream(stream)
        return result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [[0, number] for number in range(8)]


def relu_script(device, engine):
    return f"""
    import os
    import hipdnn_frontend
    from tests.test_pitfalls import plan_for, relu, relu_graph

    def run():
        print(relu(*plan_for(relu_graph((4,)), {device!r}, {engine!r}), [-1, 0, 1, 2]), flush=True)
    """


RESULT = "[0.0, 0.0, 1.0, 2.0]\n"


@every_engine
def test_a_child_forked_after_the_import_runs(device, engine):
    fork = """
    if os.fork() == 0:
        run()
        os._exit(0)
    assert os.wait()[1] == 0
    """
    assert run_python(relu_script(device, engine) + fork)[0] == RESULT


def check_a_forked_child_is_told(engine):
    handle, plan = plan_for(relu_graph((4,)), None, engine)
    x, y = (handle.device.allocate(8) for _ in range(2))
    pack = {X: x.address, Y: y.address}
    plan.execute(handle, pack)
    if (child := os.fork()) == 0:
        is_told = False
        try:
            signal.alarm(60)
            is_told = "fork" in refusal(plan.execute, handle, pack)[1]
        finally:
            os._exit(0 if is_told else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("engine", [TRITON, REFERENCE])
@on_hip_double()
def test_a_child_forked_after_gpu_work_is_told_of_the_fork(double, engine):
    check_a_forked_child_is_told(engine)


@on_hip_double(hiprtc=True)
def test_a_child_forked_after_a_launch_from_python_is_told_of_the_fork(double):
    check_a_forked_child_is_told(ACTIVATION)


@caching_engines
@pytest.mark.parametrize("fault", ["no home", "read-only"])
def test_an_unwritable_cache_costs_one_warning(fault, device, engine, tmp_path):
    if fault == "no home":
        # Not even root can make a folder under a file.
        (tmp_path / "file").touch()
        home = tmp_path / "file" / "home"
        settings = {"HOME": home, "HIPDNN_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    else:
        tmp_path.chmod(0o500)
        if os.access(tmp_path, os.W_OK):
            pytest.skip("this user may write to a read-only folder")
        settings = {"HIPDNN_CACHE_DIR": tmp_path}
    output, errors = run_python(relu_script(device, engine) + "run(); run()", **settings)
    assert output == 2 * RESULT
    assert errors.count("HIPDNN_CACHE_DIR") == 1 and str(tmp_path) in errors


@caching_engines
def test_cache_entries_cut_short_are_rebuilt(device, engine, tmp_path):
    script = relu_script(device, engine) + "run()"
    assert run_python(script, HIPDNN_CACHE_DIR=tmp_path)[0] == RESULT
    halves = {path: path.stat().st_size // 2 for path in tmp_path.glob("*/*")}
    assert halves
    for path, half in halves.items():
        os.truncate(path, half)
    assert run_python(script, HIPDNN_CACHE_DIR=tmp_path)[0] == RESULT
    assert all(path.stat().st_size > half for path, half in halves.items())


def batchnorm_graph(length, **fields):
    builder = GraphBuilder()
    scale, bias = (builder.input(name, (1, 64, 1, 1)) for name in ("scale", "bias"))
    x, epsilon = builder.input("x", (1, 64, 1, length)), builder.constant(1e-5)
    node = builder.add(model.Batchnorm, x=x, scale=scale, bias=bias, epsilon=epsilon, **fields)
    builder.output(node.y, "y")
    return builder.build()


@pytest.mark.parametrize(("device", "compiler"), [("cpu", "llvmlite"), ("gfx942", "triton")])
def test_twenty_lengths_compile_a_few_times_and_never_again(device, compiler, tmp_path):
    pytest.importorskip(compiler)
    script = f"""
    from tests.test_pitfalls import batchnorm_graph, plan_for
    for length in range(100, 120):
        plan_for(batchnorm_graph(length), {device!r})
    print({compiler!r} in sys.modules)
    """
    assert run_python(script, HIPDNN_CACHE_DIR=tmp_path)[0] == "True\n"
    assert 1 <= len(list(tmp_path.glob("*kernels/*"))) <= 4
    assert run_python(script, HIPDNN_CACHE_DIR=tmp_path)[0] == "False\n"


@on_hip_double(hiprtc=True)
def test_a_hand_written_kernel_serves_every_length_and_is_rebuilt_if_cut_short(double, tmp_path):
    script = f"""
    import ctypes, os
    ctypes.CDLL(os.environ["HIP_DOUBLE_HIPRTC"])
    ctypes.CDLL({str(rocm_path() / "lib" / "libamdhip64.so")!r})
    from tests.test_pitfalls import plan_for, relu, relu_graph
    for length in range(100, 120):
        relu(*plan_for(relu_graph((length,)), None, {ACTIVATION!r}), [0] * length)
    """
    run_python(script, HIPDNN_CACHE_DIR=tmp_path)
    (entry,) = tmp_path.glob("kernels/*")
    first = entry.stat()
    run_python(script, HIPDNN_CACHE_DIR=tmp_path)
    assert entry.stat().st_ino == first.st_ino, "the second process compiled it again"
    os.truncate(entry, first.st_size // 2)
    run_python(script, HIPDNN_CACHE_DIR=tmp_path)
    assert entry.stat().st_size == first.st_size


@pytest.mark.parametrize("layout", ["", "-last"])
def test_a_large_half_precision_batchnorm_has_a_compiled_engine(layout):
    check_case(find_case(f"pitfalls/batchnorm_of_signs-half{layout}"), Handle("cpu"), LLVM)


@pytest.mark.parametrize(("device", "compiler"), [("cpu", LLVM), ("gfx942", TRITON)])
def test_with_no_engine_each_one_names_the_node_and_the_attribute(device, compiler):
    peer = model.TensorSpec(99, "peer", DataType.FLOAT, (2, 64, 1, 1), (64, 1, 1, 1))
    _, message = refusal(plan_for, batchnorm_graph(8, name="shared", peer_stats=(peer,)), device)
    reasons = dict(line.strip().split(": ", 1) for line in message.splitlines()[1:])
    assert "Batchnorm 'shared'" in reasons[ACTIVATION]
    for engine in (compiler, REFERENCE):
        assert "Batchnorm 'shared': peer_stats" in reasons[engine]


def test_a_default_build_on_the_cpu_touches_no_tensor(tmp_path):
    """So it times no candidate: x alone has 494 MiB."""
    script = """
    import re
    from tests.gpu.contraction_cases import convolution
    from tests.sdk.helpers import plan_for
    plan_for(convolution("forward", (1, 256, 1216, 832), 256, 3, last=False), "cpu", "LLVM_ENGINE")
    print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
    """
    assert int(run_python(script, HIPDNN_CACHE_DIR=tmp_path)[0]) < 400 * 1024


def attention_call(handle):
    builder = GraphBuilder(DataType.BFLOAT16)
    operands = {name: builder.input(name, (1, 1, 16, 64)) for name in "qkv"}
    builder.output(builder.add(model.Sdpa, **operands).o, "o")
    graph = builder.build()
    plan = build_plan(handle, lower(graph, handle))
    memory = {tensor.uid: handle.device.allocate(2048) for tensor in graph.inputs + graph.outputs}
    pack = {uid: allocation.address for uid, allocation in memory.items()}
    workspace = handle.device.allocate(plan.workspace_size + 1)
    return lambda alive=memory: plan.execute(handle, pack, workspace.address)


def provider_calls(call):
    """The functions of the SDK, the providers and the graph model that a call enters."""
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals["__name__"]))
    try:
        call()
    finally:
        sys.setprofile(None)
    layers = ("hipdnn_plugin_sdk", "hipdnn_providers", "hipdnn_backend.model")
    return {name for name in modules if name.startswith(layers)}


@on((LLVM,), (TRITON,))
def test_executing_enters_no_provider(device, engine):
    assert not provider_calls(attention_call(Handle(device)))
    handle, plan = plan_for(relu_graph((2,)), device, REFERENCE)
    assert provider_calls(lambda: relu(handle, plan, [1, 2])), "a Python plan goes unseen"


@on_hip_double()
def test_ten_thousand_executions_only_launch(double):
    call = attention_call(Handle())
    double.stop_recording()
    before = double.launch_count
    with double.capturing():
        for _ in range(10_000):
            call()
    assert double.launch_count - before == 10_000


@on_hip_double()
def test_after_tuning_one_graph_the_first_execute_of_another_can_be_captured(double):
    def small_convolution(size):
        return convolution("forward", (1, 4, size, size), 4, 3, padding=(0, 0), data_type=FLOAT)

    hipdnn.Graph.from_spec(small_convolution(9)).compile(tune=1e-9)
    assert double.launches, "tuning timed nothing"
    graph = small_convolution(8)
    handle, plan = plan_for(graph, None, TRITON)
    handle.stream = stream = handle.device.create_stream()
    tensors = graph.inputs + graph.outputs
    memory = {tensor.uid: handle.device.allocate(tensor.byte_span) for tensor in tensors}
    workspace = handle.device.allocate(plan.workspace_size)
    earlier = len(double.launches)
    with double.capturing():
        plan.execute(handle, {uid: each.address for uid, each in memory.items()}, workspace.address)
    assert {launch.stream for launch in double.launches[earlier:]} == {stream}
