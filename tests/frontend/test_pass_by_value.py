"""A runtime epsilon, as a hipDNN program gives it, on every engine that serves batchnorm here."""

import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from tests.frontend.helpers import FLOAT, REFERENCE, apply, bad, keep, new_graph, ok, tensor

DIMS, CHANNELS = (2, 8, 4, 4), (1, 8, 1, 1)


def inference(graph, epsilon):
    x = tensor(*DIMS, name="x")
    others = [tensor(*CHANNELS, name=name) for name in ("mean", "variance", "scale", "bias")]
    attributes = hipdnn.BatchnormInferenceAttributesVarianceExt()
    y = keep(graph.batchnorm_inference_variance_ext(x, *others, epsilon, attributes))

    def expected(data, value):
        normalised = (data["x"] - data["mean"]) / np.sqrt(data["variance"] + value)
        return normalised * data["scale"] + data["bias"]

    return y, expected


def training(graph, epsilon):
    operands = (
        tensor(*DIMS, name="x"),
        tensor(*CHANNELS, name="scale"),
        tensor(*CHANNELS, name="bias"),
    )
    y, mean, inverse, *running = graph.batchnorm(
        *operands, hipdnn.BatchnormAttributes().set_epsilon(epsilon)
    )
    assert running == [None, None]
    keep(y)
    keep(mean, "saved_mean")

    def expected(data, value):
        return 1 / np.sqrt(data["x"].var((0, 2, 3), keepdims=True) + value)

    return keep(inverse, "inverse"), expected


def scalar_tensor():
    return hipdnn.Tensor().set_name("epsilon").set_dim([1]).set_stride([1]).set_data_type(FLOAT)


def run(operation, handle, engine, value, is_runtime):
    """The output that epsilon enters, and what it should be."""
    epsilon = scalar_tensor()
    epsilon.set_as_runtime_parameter() if is_runtime else epsilon.set_compile_time_constant(value)
    graph = new_graph().set_preferred_engine_id_ext(engine)
    output, expected = operation(graph, epsilon)
    ok(graph.build(handle))
    assert graph.get_execution_plan_engine_id() == engine
    rng, data, buffers = np.random.default_rng(42), {}, {}
    for each in graph.get_tensors():
        if each is not epsilon:
            low = 0.1 if each.get_name() == "variance" else -1
            data[each.get_name()] = rng.uniform(low, 1, each.get_dim()).astype(np.float32)
            buffers[each] = hipdnn.DeviceBuffer(4 * each.get_volume())
            buffers[each].copy_from_host(data[each.get_name()].tobytes())
    pack = {each.get_uid(): buffer.ptr() for each, buffer in buffers.items()}
    host_value = np.array([value], np.float32)
    if is_runtime:
        pack[epsilon.get_uid()] = host_value.ctypes.data
    workspace = hipdnn.DeviceBuffer(graph.get_workspace_size())
    ok(graph.execute(handle, pack, workspace.ptr()))
    hipdnn.hip_stream_synchronize(handle.get_stream())
    result = np.frombuffer(buffers[output].copy_to_host(), np.float32)
    return result, expected(data, value).ravel()


@pytest.mark.parametrize("operation", [inference, training])
def test_a_runtime_epsilon_equals_the_constant_and_changes_the_output(operation):
    handle = hipdnn.create_handle()
    stream = handle.device.create_stream()
    handle.set_stream(stream)
    probe = new_graph()
    operation(probe, scalar_tensor().set_as_runtime_parameter())
    ok(probe.build_operation_graph(handle))
    engines = probe.get_ranked_engine_ids()
    assert REFERENCE in map(handle.engine_id_to_name, engines)
    for engine in engines:
        constant, _ = run(operation, handle, engine, 1e-3, is_runtime=False)
        same, expected_same = run(operation, handle, engine, 1e-3, is_runtime=True)
        changed, expected_changed = run(operation, handle, engine, 5.0, is_runtime=True)
        np.testing.assert_allclose(same, constant, atol=1e-4, rtol=0)
        np.testing.assert_allclose(same, expected_same, atol=1e-5, rtol=1e-5)
        np.testing.assert_allclose(changed, expected_changed, atol=1e-5, rtol=1e-5)
        assert np.abs(changed - same).max() > 1e-3
    handle.device.destroy_stream(stream)


def scaled(factor):
    graph, x = new_graph(), tensor(3, name="x")
    return graph, x, keep(apply(graph, "MUL", x, factor))


def test_a_stored_default_wins_over_the_variant_pack(cpu):
    factor = hipdnn.Tensor().set_value(2).set_is_pass_by_value(True)
    graph, x, y = scaled(factor)
    ok(graph.build(cpu))
    result = np.zeros(3, np.float32)
    pack = {x: np.ones(3, np.float32), y: result, factor: np.float32([7])}
    ok(graph.execute(cpu, pack, hipdnn.DeviceBuffer(graph.get_workspace_size(), device="cpu")))
    assert result.tolist() == [2, 2, 2]


def test_a_missing_runtime_scalar_is_named(cpu):
    graph, x, y = scaled(scalar_tensor().set_as_runtime_parameter())
    ok(graph.build(cpu))
    pack = {x: np.ones(3, np.float32), y: np.zeros(3, np.float32)}
    bad(graph.execute(cpu, pack), "HIPDNN_BACKEND_ERROR", "epsilon")


@pytest.mark.parametrize(
    "given", [2.5, np.float64(2.5), np.array(2.5, np.float32), np.float32([2.5])]
)
def test_a_compiled_graph_takes_a_scalar_in_any_form(given):
    graph, _, _ = scaled(hipdnn.Graph.tensor_like(np.array(0, np.float32), "factor"))
    assert graph.compile()(x=np.ones(3, np.float32), factor=given).tolist() == [2.5] * 3


def test_an_int64_scalar_stays_exact_and_takes_no_fraction():
    whole = hipdnn.DataType.INT64
    graph = new_graph(whole)
    step = tensor(1, name="step", data_type=whole).set_as_runtime_parameter()
    total = apply(graph, "ADD", tensor(2, name="x", data_type=whole), step).set_data_type(whole)
    keep(apply(graph, "ADD", total, hipdnn.Tensor().set_compile_time_constant(2**60 + 1)))
    run = graph.compile()
    assert run(x=np.int64([0, 1]), step=2**61 + 1).tolist() == [3 * 2**60 + 2, 3 * 2**60 + 3]
    with pytest.raises(ValueError, match=r"'step'.*INT64.*cannot be 0\.5"):
        run(x=np.int64([0, 1]), step=0.5)
