"""Batchnorm + add + ReLU on the best device present, checked against plain NumPy."""

import statistics

import numpy as np

import hipdnn_frontend as hipdnn

BATCH, CHANNELS, SIDE = 32, 128, 28
EPSILON = 1e-5

rng = np.random.default_rng(0)
image, channel = (BATCH, CHANNELS, SIDE, SIDE), (1, CHANNELS, 1, 1)
shapes = {"x": image, "residual": image, "scale": channel, "bias": channel}
arrays = {name: rng.standard_normal(dims, np.float32) for name, dims in shapes.items()}

graph = hipdnn.Graph()
graph.set_io_data_type(hipdnn.DataType.FLOAT)
graph.set_intermediate_data_type(hipdnn.DataType.FLOAT)
graph.set_compute_data_type(hipdnn.DataType.FLOAT)
x, residual, scale, bias = (graph.tensor_like(array, name) for name, array in arrays.items())
training = hipdnn.BatchnormAttributes().set_epsilon(hipdnn.Tensor().set_value(EPSILON))
add = hipdnn.PointwiseAttributes().set_mode(hipdnn.PointwiseMode.ADD)
relu = hipdnn.PointwiseAttributes().set_mode(hipdnn.PointwiseMode.RELU_FWD)
normalised = graph.batchnorm(x, scale, bias, training)[0]
graph.pointwise(graph.pointwise(normalised, residual, add), relu).set_name("y").set_output(True)

run = graph.compile()
y = run(**arrays)

wide = arrays["x"].astype(np.float64)
mean, variance = wide.mean((0, 2, 3), keepdims=True), wide.var((0, 2, 3), keepdims=True)
expected = (wide - mean) / np.sqrt(variance + EPSILON) * arrays["scale"] + arrays["bias"]
expected = np.maximum(expected + arrays["residual"], 0)
np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)

# Timed on buffers that stay on the device, so that no copy is counted.
buffers = {}
for tensor in (*run.inputs, *run.outputs):
    buffers[tensor.uid] = hipdnn.DeviceBuffer(tensor.byte_span)
    buffers[tensor.uid].copy_from_host(arrays.get(tensor.name, y).tobytes())
graph.build(run.handle).raise_if_bad()
workspace = hipdnn.DeviceBuffer(graph.get_workspace_size())
timings = [graph.execute_timed_ext(run.handle, buffers, workspace) for _ in range(20)]
assert all(error.is_good() for error, _ in timings)
microseconds = 1000 * statistics.median(timing.elapsed_ms for _, timing in timings)

print(f"device   {run.handle.device.name}")
print(f"engine   {run.engine_name}")
for launch in run.report()["launches"]:
    print(f"kernel   {launch['kernel']}: {len(launch['nodes'])} nodes, {launch['strategy']}")
print(f"time     {microseconds:.1f} us for {'x'.join(map(str, image))} float32")
print(f"error    {np.abs(y - expected).max():.1e} at most, against NumPy in float64")
