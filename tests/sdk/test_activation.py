"""ACTIVATION_ENGINE: what it takes, and what it computes on each kind of device."""

import dataclasses
import struct

import numpy as np
import pytest

from hipdnn_backend import arrays
from hipdnn_backend.descriptors import load_plan
from hipdnn_backend.devices import DeviceError, Target, compile_source, get_device
from hipdnn_backend.model import (
    DataType,
    GraphBuilder,
    GraphSpec,
    Matmul,
    PointwiseMode,
    dense_strides,
)
from hipdnn_plugin_sdk import Context
from hipdnn_providers.activation import ActivationEngine
from tests.hip_double import on_hip_double
from tests.hip_double.code_objects import explicit_parameters, metadata
from tests.sdk.helpers import X, Y, plan_for, refusal, unary_graph

ENGINE = "ACTIVATION_ENGINE"
DIMS = (1, 3, 4, 4)


def relu(x=None, y=None, dims=DIMS, **node):
    """A graph that is not validated, with changes to its two tensors and its node."""
    (valid,) = unary_graph(dims).nodes
    tensors = {
        "in_0": dataclasses.replace(valid.in_0, **(x or {})),
        "out_0": dataclasses.replace(valid.out_0, **(y or {})),
    }
    return GraphSpec(nodes=(dataclasses.replace(valid, **tensors, **node),))


def built_with(add_nodes):
    builder = GraphBuilder()
    builder.output(add_nodes(builder, builder.input("x", (4, 4))), "y")
    return builder.build()


def shaped(dims):
    return {"dims": dims, "strides": dense_strides(dims)}


ACCEPTED = {
    "float": relu(),
    "half": unary_graph(DIMS, io=DataType.HALF),
    "rank 1": relu(dims=(16,)),
    "upper clip": relu(relu_upper_clip=1.0),
    "slope": relu(relu_lower_clip_slope=0.1),
    "both clips": relu(relu_lower_clip=-1.0, relu_upper_clip=1.0),
    "zero lower clip": relu(relu_lower_clip=0.0),
    "everything": relu(relu_lower_clip=-1.0, relu_upper_clip=1.0, relu_lower_clip_slope=0.25),
    "half to float": relu(x={"data_type": DataType.HALF}),
    "float to half": relu(y={"data_type": DataType.HALF}),
    "lower rank in": relu(x=shaped((3, 4, 4))),
    "layout change": relu(dims=(2, 3, 5, 7), y={"strides": (105, 1, 21, 3)}),
    "gaps": relu(dims=(3, 50, 9), x={"strides": (1000, 20, 2)}, y={"strides": (600, 11, 1)}),
    "backwards and repeated": relu(dims=(5, 7), x={"strides": (0, -1)}, y={"strides": (-7, 1)}),
}
DECLINED = {
    "has 2": built_with(
        lambda b, x: b.pointwise(PointwiseMode.RELU_FWD, b.pointwise(PointwiseMode.NEG, x))
    ),
    "not a pointwise node": built_with(lambda b, x: b.add(Matmul, a=x, b=x).c),
    "mode ADD": built_with(lambda b, x: b.pointwise(PointwiseMode.ADD, x, x)),
    "override shapes": unary_graph(overrides=True),
    "computes in HALF": relu(compute_data_type=DataType.HALF),
    "virtual, but no node writes it": relu(x={"virtual": True}),
    "is virtual": relu(y={"virtual": True}),
    "is BFLOAT16": unary_graph(io=DataType.BFLOAT16),
    "has rank 5": relu(dims=(1, 2, 3, 4, 5)),
    "does not broadcast": relu(y=shaped((1, 3, 4, 8))),
    "broadcasts its input": relu(y=shaped((2, 3, 4, 4))),
    "nonzero relu_lower_clip": relu(relu_lower_clip=0.5),
    "passed by value": relu(dims=(1,), x={"value": 1.0}),
}


def expected_relu(x, lower, upper, slope):
    """In float64, an element at a time."""

    def one(value):
        if value <= lower:
            return lower + slope * (value - lower) if slope else lower
        return upper if value >= upper else value

    return np.array([one(float(value)) for value in x.flat]).reshape(x.shape)


def check_numbers(graph, device):
    (node,) = graph.nodes
    x, y = node.in_0, node.out_0
    values = np.random.default_rng(0).normal(0, 2, x.volume)
    values[-4:] = [np.nan, np.inf, -np.inf, 0]
    source = arrays.to_buffer(values.reshape(x.dims), x)
    result = np.full(y.byte_span, 0xAB, np.uint8)
    expected_bytes = result.copy()

    handle, plan = plan_for(graph, device, ENGINE)
    plan = load_plan(handle, plan.serialize())
    device = handle.device
    handle.stream = stream = device.create_stream()
    pack, held = {}, []
    for tensor, buffer in ((x, source), (y, result)):
        padding = -arrays.origin_byte(tensor) % 16
        held.append(device.allocate(buffer.size + padding))
        device.copy_to_device(held[-1].address + padding, buffer)
        pack[tensor.uid] = held[-1].address + padding + arrays.origin_byte(tensor)
    plan.execute(handle, pack, 0)
    device.copy_to_host(result, held[-1].address + padding, stream)

    upper = np.inf if node.relu_upper_clip is None else node.relu_upper_clip
    clips = (node.relu_lower_clip or 0, upper, node.relu_lower_clip_slope or 0)
    computed = arrays.from_buffer(result, y)
    expected = expected_relu(arrays.from_buffer(source, x), *clips).reshape(y.dims)
    np.testing.assert_allclose(computed, expected, rtol=2 * np.finfo(computed.dtype).eps)
    arrays.write_buffer(expected_bytes, y, computed)
    np.testing.assert_array_equal(result, expected_bytes, "the gaps were written")
    return stream


@pytest.mark.parametrize("device", ["cpu", pytest.param(None, marks=pytest.mark.gpu, id="gpu")])
@pytest.mark.parametrize("case", ACCEPTED)
def test_it_computes_what_it_accepts(case, device):
    check_numbers(ACCEPTED[case], device)


@pytest.mark.gpu
def test_threads_of_a_large_launch_loop():
    check_numbers(relu(dims=(3, 500_001)), None)


@pytest.mark.parametrize("reason", DECLINED)
def test_it_declines_with_a_reason(reason):
    assert reason in refusal(plan_for, DECLINED[reason], "cpu", ENGINE)[1]


def test_it_has_no_knobs_and_needs_no_workspace():
    engine, graph, context = ActivationEngine(), unary_graph(), Context(get_device("cpu"))
    assert engine.knobs(graph, context) == ()
    assert engine.max_workspace_bytes(graph, {}, context) == 0
    assert plan_for(graph, "cpu", ENGINE)[1].workspace_size == 0


def emulate_kernel(launch):
    """Reads the arguments as relu.hip does."""
    x_type, y_type = map(np.dtype, launch.symbol.split("_")[1:])
    x_address, y_address = launch.integers[:2]
    count, *axes = struct.unpack("13q", launch.arguments[2])
    places = np.unravel_index(np.arange(count), axes[0::3], order="F")
    x_offsets, y_offsets = np.dot(axes[1::3], places), np.dot(axes[2::3], places)
    for x_offset, y_offset in zip(x_offsets.tolist(), y_offsets.tolist(), strict=True):
        x = arrays.host_memory(x_address + x_offset * x_type.itemsize, x_type.itemsize)
        y = arrays.host_memory(y_address + y_offset * y_type.itemsize, y_type.itemsize)
        y.view(y_type)[:] = expected_relu(x.view(x_type), *struct.unpack("3f", launch.arguments[3]))


@on_hip_double(hiprtc=True)
def test_hiprtc_compiles_it_for_gfx942_and_hip_python_launches_it(double):
    double.on_launch = emulate_kernel
    for graph in ACCEPTED.values():
        stream = check_numbers(graph, None)
        assert double.launches[-1].stream == stream
    assert len(double.launches) == len(ACCEPTED)
    first = double.launches[0]
    assert (first.symbol, first.grid, first.block) == (
        "relu_float32_float32",
        (1, 1, 1),
        (256, 1, 1),
    )
    assert metadata(first.image)["amdhsa.target"].endswith("gfx942")
    assert [p[".size"] for p in explicit_parameters(first.image, first.symbol)] == [8, 8, 104, 12]


@on_hip_double(hiprtc=True)
def test_its_first_execute_can_be_captured(double):
    handle, plan = plan_for(unary_graph(io=DataType.HALF), engine=ENGINE)
    with double.capturing():
        plan.execute(handle, {X: 0x1000, Y: 0x2000}, 0)
    assert double.launches[0].integers[:2] == [0x1000, 0x2000]


@on_hip_double(hiprtc=True)
def test_a_compile_error_carries_the_log(double):
    with pytest.raises(DeviceError, match="undeclared identifier 'missing'"):
        compile_source('extern "C" __global__ void f() { missing(); }', Target.named("gfx942"))
