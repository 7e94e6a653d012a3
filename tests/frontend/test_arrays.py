"""Arrays in variant packs and in calls of a compiled graph."""

import concurrent.futures
import ctypes
import gc
import sys
import types

import ml_dtypes
import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_frontend import DataType, Graph
from tests.frontend.helpers import (
    PLUGINS,
    REFERENCE,
    TUNABLE,
    apply,
    bad,
    keep,
    new_graph,
    ok,
    tensor,
    tunable_handle,
    unary,
    values,
)
from tests.hip_double import on_hip_double

X = values(2, 3)


class Exported:
    """An array that has nothing but the DLPack protocol, in its first form."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.__dlpack__()


class Described(ctypes.Structure):
    """A DLManagedTensor with any device and type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code_and_bits", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
        ("owner", ctypes.c_void_p * 2),
    )

    def __dlpack__(self):
        signature = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        )
        return signature(("PyCapsule_New", ctypes.pythonapi))(
            ctypes.addressof(self), b"dltensor", None
        )


def described(device=10, code=2, bits=32, lanes=1, address=4096, offset=0, ordinal=0):
    dims = (ctypes.c_int64 * 2)(2, 3)
    return Described(address, (device, ordinal), 2, (code, bits), lanes, dims, None, offset)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def negate(cpu):
    return unary()[0].compile(cpu)


@pytest.fixture(scope="module")
def built(cpu):
    graph, x, y = unary()
    ok(graph.build(cpu))
    return graph, x, y


def test_each_kind_of_value_gives_its_address():
    buffer, index = hipdnn.DeviceBuffer(8), type("Index", (), {"__index__": lambda self: 48})()
    both = types.SimpleNamespace(data_ptr=lambda: 32, __dlpack__=None)
    frozen, lone = np.broadcast_to(X, X.shape), np.array(5)
    given = [16, np.int64(16), buffer, both, described(offset=8), index, Exported(X), frozen, lone]
    expected = [16, 16, buffer.ptr(), 32, 4104, 48, X.ctypes.data, X.ctypes.data, lone.ctypes.data]
    assert list(map(hipdnn._get_data_ptr, given)) == expected


@pytest.mark.parametrize(
    ("value", "error", "fragment"),
    [
        (True, TypeError, "__dlpack__"),
        (1.5, TypeError, "__dlpack__"),
        (None, TypeError, "__dlpack__"),
        (-16, ValueError, "not an address"),
        (described(device=7), ValueError, "device type 7"),
        (types.SimpleNamespace(__dlpack__=lambda: "text"), ValueError, "valid DLPack capsule"),
        (described(), ValueError, "'x'.*must be on the host, but the array is on GPU 0"),
        (X[0], ValueError, "'x'.*spans 24 bytes"),
        (X[::-1], ValueError, "spans 24 bytes"),
        (np.broadcast_to(X[0], (2, 3)), ValueError, "spans 24 bytes"),
        (np.empty((0, 100)), ValueError, "spans 24 bytes"),
        (hipdnn.DeviceBuffer(23, device="cpu"), ValueError, "spans 24 bytes"),
    ],
)
def test_a_bad_value_in_a_pack_raises_and_nothing_is_written(value, error, fragment, built, cpu):
    graph, x, y = built
    result = np.zeros_like(X)
    with pytest.raises(error, match=fragment):
        graph.execute(cpu, {y: result, x: value})
    assert not result.any()


@pytest.mark.parametrize("key", [True, 0.0, "x", None])
def test_a_key_is_a_tensor_or_an_integer(key, built, cpu):
    with pytest.raises(TypeError, match="Tensor or a uid"):
        built[0].execute(cpu, {key: X})


def test_a_pack_that_the_backend_refuses_gets_its_message(built, cpu):
    graph, x, y = built
    result = np.zeros(8, np.float32)
    with pytest.raises(ValueError, match="has no uid"):
        graph.execute(cpu, {tensor(1): X})
    bad(graph.execute(cpu, {y: result}), "HIPDNN_BACKEND_ERROR", "'x'")
    bad(graph.execute(cpu, {x: 0, y: result}), "HIPDNN_BACKEND_ERROR", "'x'")
    bad(graph.execute(cpu, {x: X, 0: X, y: result}), "HIPDNN_BACKEND_ERROR", "'x'")
    bad(graph.execute(cpu, {x: X, y: result[1:]}), "HIPDNN_BACKEND_ERROR", "align")
    assert not result.any()
    ok(graph.execute(cpu, {np.int32(0): Exported(X), y: result.view(np.uint8)}, None))
    np.testing.assert_array_equal(result[:6], -X.ravel())


def test_a_workspace_is_checked_like_an_array():
    handle = tunable_handle()
    graph, x, y = unary()
    ok(graph.build(handle))
    pack = {x: X, y: np.zeros_like(X)}
    with pytest.raises(ValueError, match="the workspace spans 64 bytes"):
        graph.execute(handle, pack, np.zeros(63, np.uint8))
    bad(graph.execute(handle, pack), "HIPDNN_BACKEND_ERROR", "workspace")


def test_tensor_like_reads_type_layout_and_alignment():
    array = np.zeros((4, 6), ml_dtypes.bfloat16).T[1:]
    like = Graph.tensor_like(array, "a")
    assert (like.get_dim(), like.get_stride(), like.get_alignment()) == ([5, 4], [1, 6], 2)
    assert like.get_data_type() is DataType.BFLOAT16 and not like.get_is_pass_by_value()
    like = Graph.tensor_like(described(code=17, bits=4))
    assert (like.get_data_type(), like.get_stride(), like.get_alignment()) == (
        DataType.FP4_E2M1,
        [3, 1],
        16,
    )
    like = Graph.tensor_like(np.array(1.0))
    assert like.get_dim() == [] and like.get_is_pass_by_value()
    for wrong, error, fragment in (
        ([1.0], TypeError, "__dlpack__"),
        (np.zeros(2, np.int16), ValueError, "unsupported DLPack dtype int16"),
        (described(code=5, bits=64), ValueError, "unsupported DLPack dtype"),
        (described(lanes=4), ValueError, "lanes"),
        (np.zeros(4, "i1,f4")["f1"], ValueError, "not whole elements"),
    ):
        with pytest.raises(error, match=fragment):
            Graph.tensor_like(wrong)


def test_arrays_go_by_name_by_position_or_in_a_dict(negate):
    for result in (negate(x=X), negate(X), negate({"x": X}), negate({0: X}), negate(Exported(X))):
        np.testing.assert_array_equal(result, -X)
    calls = (lambda y: negate(X, y), lambda y: negate(x=X, y=y), lambda y: negate({"x": X}, y=y))
    for call in calls:
        given = np.zeros_like(X)
        assert call(given) is given
        np.testing.assert_array_equal(given, -X)


@pytest.mark.parametrize(
    ("positional", "named", "error", "fragment"),
    [
        ((), {}, TypeError, "missing inputs: x"),
        ((X,), {"x": X}, TypeError, "given twice"),
        ((X, X, X), {}, TypeError, "takes 2 arrays"),
        ((), {"z": X}, TypeError, "no input or output 'z'; it has x, y"),
        (({False: X},), {}, TypeError, "no input or output False"),
        ((X.tolist(),), {}, TypeError, "'x'.*needs a NumPy array"),
        ((X.ctypes.data,), {}, TypeError, "needs a NumPy array"),
        ((X.astype(np.float64),), {}, TypeError, "'x'.*float32, but the array has float64"),
        ((X.astype(">f4"),), {}, TypeError, "has >f4"),
        ((Exported(X.view(np.int32)),), {}, TypeError, "INT32"),
        ((X.reshape(3, 2),), {}, ValueError, r"dims \[2, 3\], but the array has \[3, 2\]"),
        ((X.ravel(),), {}, ValueError, "has dims"),
        ((np.asfortranarray(X),), {}, ValueError, r"strides \[3, 1\], but the array has \[1, 2\]"),
        ((X, np.broadcast_to(X, X.shape)), {}, ValueError, "'y'.*read-only"),
        ((values(7)[1:].reshape(2, 3),), {}, hipdnn.FrontendError, "align"),
    ],
)
def test_a_compiled_graph_refuses_what_does_not_fit(positional, named, error, fragment, negate):
    with pytest.raises(error, match=fragment):
        negate(*positional, **named)


def test_dims_of_size_one_are_passed_over(cpu):
    run = unary(x=tensor(1, 3, 1, name="x").set_stride([99, 1, 77]))[0].compile(cpu)
    assert run(X[0]).tolist() == [[[value] for value in -X[0]]]


@pytest.mark.parametrize("array", [X.T, X[::-1, ::-2], X.astype(ml_dtypes.bfloat16), values(7)[1:]])
def test_any_layout_runs_once_the_tensor_is_like_it(array):
    result = unary(x=Graph.tensor_like(array, "x"))[0].compile()(array)
    assert result.dtype == array.dtype
    np.testing.assert_array_equal(result, -array)


def test_several_outputs_come_in_order_and_by_name(cpu):
    graph, x, y = unary()
    keep(apply(graph, "ABS", x), "magnitude")
    keep(apply(graph, "ADD", tensor(2, 3, name="x"), y), "sum")
    run = graph.compile(cpu)
    assert [each.name for each in run.inputs + run.outputs] == ["x", "x", "y", "magnitude", "sum"]
    for results in (run(X, X), run(X, X, *np.zeros((3, 4, 3), np.float32)[:, :2])):
        negated, magnitude, total = results
        assert results["magnitude"] is magnitude and results[y] is negated is results[0]
        assert (magnitude == abs(X)).all() and not total.any()
    with pytest.raises(TypeError, match="several tensors are named 'x'"):
        run(x=X)
    with pytest.raises(KeyError):
        results[x]


def test_types_under_a_byte_go_unpacked_or_as_their_bytes():
    run = unary(x=tensor(4, name="x", data_type=DataType.FP4_E2M1))[0].compile()
    x = np.array([0.5, -1, 6, 2], ml_dtypes.float4_e2m1fn)
    assert run(x).tolist() == [-0.5, 1, -6, -2]
    packed = np.zeros(2, np.uint8)
    run(np.uint8([0xA1, 0x47]), packed)
    assert packed.tolist() == [0x29, 0xCF]
    with pytest.raises(ValueError, match="has dims"):
        run(x[:3])
    with pytest.raises(ValueError, match="spans 2 bytes"):
        run(np.uint8([0]))
    with pytest.raises(ValueError, match=r"'y'.* is written, but the array is read-only"):
        run(x, np.broadcast_to(x, 4))


def test_a_plan_with_hundreds_of_tensors(cpu):
    graph, total = new_graph(), tensor(4)
    for _ in range(299):
        total = apply(graph, "ADD", total, tensor(4))
    keep(total)
    run = graph.compile(cpu, engine=REFERENCE)
    arrays = [np.full(4, number, np.float32) for number in range(301)]
    run.launch(arrays)
    assert arrays[-1].tolist() == [sum(range(300))] * 4
    with pytest.raises(TypeError, match="takes 301 arrays"):
        run.launch(arrays[1:])


def test_torch_tensors_give_torch_tensors(torch):
    handle = hipdnn.Handle()
    place = "cpu" if handle.device.kind == "cpu" else "cuda"
    x = torch.randn(2, 3, 4, 5, device=place).bfloat16().to(memory_format=torch.channels_last)
    run = unary(x=Graph.tensor_like(x, "x"))[0].compile(handle)
    result = run(torch.nn.Parameter(x))
    assert torch.equal(result, -x) and result.stride() == x.stride()
    for wrong, error, fragment in (
        (x.half(), TypeError, "torch.float16"),
        (x.contiguous(), ValueError, "strides"),
        (torch._neg_view(x), ValueError, "resolve_neg"),
    ):
        with pytest.raises(error, match=fragment):
            run(wrong, result)


def test_threads_share_a_compiled_graph_and_each_borrows_a_workspace():
    run = unary()[0].compile(tunable_handle())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda number: run(X * number), range(200)))
    assert all((result == -X * number).all() for number, result in enumerate(results))
    assert 1 <= len(run._idle_workspaces[0]) <= 8


def test_calls_keep_no_reference_to_their_arguments(negate, built, cpu):
    x, y = X.copy(), X.copy()
    foreign = Exported(x)
    before = [sys.getrefcount(each) for each in (x, y, foreign)]
    for given in (x, foreign):
        negate(given, y=y)
        negate.launch([given, y])
        ok(built[0].execute(cpu, {0: given, 1: y}))
        with pytest.raises(ValueError):
            negate(given, y[0])
    del given
    gc.collect()
    assert [sys.getrefcount(each) for each in (x, y, foreign)] == before


def test_a_compiled_graph_outlives_its_graph_but_not_its_handle():
    handle = hipdnn.Handle(device="cpu")
    run = unary()[0].compile(handle)
    gc.collect()
    np.testing.assert_array_equal(run(X), -X)
    hipdnn.destroy_handle(handle)
    with pytest.raises(RuntimeError, match="Handle has been destroyed"):
        run(X)


def test_compile_says_why_an_engine_or_a_knob_will_not_do():
    graph, handle = unary("ABS")[0], tunable_handle()
    with pytest.raises(hipdnn.GraphNotSupportedError, match="it only negates"):
        graph.compile(handle, engine=TUNABLE)
    with pytest.raises(hipdnn.FrontendError, match=f"'NOPE' is not loaded.*{REFERENCE}"):
        graph.compile(handle, engine="NOPE")
    with pytest.raises(hipdnn.FrontendError, match="its knobs are method, tf32"):
        unary()[0].compile(handle, knobs={"tile": 1})
    with pytest.raises(hipdnn.FrontendError, match="hip:99"):
        graph.compile(device="hip:99")


def test_override_shapes_run_smaller_arrays_on_one_plan():
    graph, x, y = unary(x=tensor(8, 3, name="x"))
    run = graph.set_override_shape_enabled(True).compile()
    np.testing.assert_array_equal(run.with_shapes({"x": [2, 3], y: [2, 3]})(X), -X)
    assert run(values(8, 3)).shape == (8, 3)
    with pytest.raises(hipdnn.FrontendError, match="exceeds the declared"):
        run.with_shapes({x: [9, 3]})


@pytest.mark.parametrize(
    ("uids", "shapes", "strides", "fragment"),
    [
        ([0, 1], [[2, 3]] * 2, [[3, 1]] * 2, None),
        ([0, 1], [[2, 3]], [[3, 1]] * 2, "as many"),
        ([0, 0], [[2, 3]] * 2, [[3, 1]] * 2, "repeated"),
        ([7], [[2, 3]], [[3, 1]], "uid 7"),
        ([0], [[6]], [[1]], "rank 2"),
        ([0], [[0, 3]], [[3, 1]], "positive"),
        ([0], [[2, 3]], [[1, 2]], "order"),
        ([1], [[2, 3]], [[2, 1]], "overlap"),
    ],
)
def test_override_shapes_in_execute(uids, shapes, strides, fragment, cpu, built):
    graph, x, y = unary(x=tensor(8, 3, name="x"))
    ok(graph.set_override_shape_enabled(True).build(cpu))
    pack = {x: X, y: np.zeros_like(X)}
    error = graph.execute(cpu, pack, 0, uids, shapes, strides)
    if fragment:
        bad(error, "INVALID_VALUE", fragment)
    else:
        ok(error)
        np.testing.assert_array_equal(pack[y], -X)
        bad(built[0].execute(cpu, pack, 0, uids, shapes, strides), "INVALID_VALUE", "set_override")


beside_double = on_hip_double(devices=2, environment={"HIPDNN_PLUGIN_DIR": str(PLUGINS)})


@beside_double
def test_numpy_arrays_are_copied_to_a_gpu_and_back(double):
    array = values(4, 6)[::-1, ::2]
    graph, _, y = unary(x=Graph.tensor_like(array, "x"))
    y.set_stride([6, 2])
    run, whole = graph.compile(), np.ones((4, 6), np.float32)
    assert run.handle.device.name == "hip:0"
    np.testing.assert_array_equal(run(array), -array)
    allocations = double.live()["allocations"]
    run(array, whole[:, ::2])
    assert (whole[:, ::2] == -array).all() and (whole[:, 1::2] == 1).all()
    assert double.live()["allocations"] == allocations
    with pytest.raises(ValueError, match="has strides"):
        run(array.copy())
    with pytest.raises(ValueError, match="must be on hip:0, but the array is on the host"):
        run.launch([array, whole[:, ::2]])


@beside_double
def test_gpu_arrays_give_an_array_on_the_gpu_and_run_on_the_chosen_stream(double):
    run = unary()[0].compile()
    x, workspace = hipdnn.DeviceBuffer(X.nbytes), hipdnn.DeviceBuffer(64)
    x.copy_from_host(X)
    once = run(described(address=x.ptr()))
    twice = run(types.SimpleNamespace(__cuda_array_interface__=once.__cuda_array_interface__))
    assert (once.numpy() == -X).all() and (twice.numpy() == X).all()
    with pytest.raises(ValueError, match="must be on hip:0, but the array is on GPU 1"):
        run(described(address=x.ptr(), ordinal=1))
    first, second = (run.handle.device.create_stream() for _ in range(2))
    run.handle.set_stream(first)
    for given, used in ((None, first), (second, second), (None, first)):
        run.launch([x, once], workspace, given)
        assert int.from_bytes(workspace.copy_to_host()[:8], "little") == used

    asked, waits = [], double.wait_count
    exported = described(address=x.ptr())
    producer = types.SimpleNamespace(
        __dlpack__=lambda stream: asked.append(stream) or exported.__dlpack__(),
        __dlpack_device__=lambda: (10, 0),
    )
    for theirs in (first, second):
        interface = once.__cuda_array_interface__ | {"stream": theirs}
        run.launch([producer, types.SimpleNamespace(__cuda_array_interface__=interface)], workspace)
    assert asked == [first, first] and double.wait_count == waits + 1


@pytest.mark.gpu
def test_torch_tensors_run_on_torchs_current_stream_and_can_be_captured(torch):
    graph, x = new_graph(), torch.ones(512, 512, device="cuda")
    like = graph.tensor_like(x, "x")
    product = graph.matmul(like, like, hipdnn.MatmulAttributes())
    keep(graph.matmul(product, like, hipdnn.MatmulAttributes()))
    run = graph.compile()
    assert run.workspace_size
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        y = run(x)
    x.fill_(2)
    captured.replay()
    assert (y == 8 * 512 * 512).all()
    with pytest.raises(ValueError, match="on the host"):
        run(x.cpu(), y)


@pytest.mark.gpu
def test_a_timed_execution_stalls_the_stream_unless_the_plan_waits_for_it():
    handle, buffers = hipdnn.Handle(), [hipdnn.DeviceBuffer(24) for _ in range(2)]
    graph, x, y = unary()
    pack = dict(zip((x, y), buffers, strict=True))
    ok(graph.build(handle))
    error, timing = graph.execute_timed_ext(handle, pack)
    assert error.is_good() and timing.quality.name == "DEVICE_ONLY" and timing.elapsed_ms > 0
    ok(graph.set_preferred_engine_id_ext(REFERENCE).build(handle))
    error, timing = graph.execute_timed_ext(handle, pack)
    assert error.is_good() and timing.timed_out and timing.elapsed_ms is None
