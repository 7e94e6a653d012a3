"""Graphs, and ways to run them, for LLVM_ENGINE's tests."""

import dataclasses

from hipdnn_backend import model
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import compare, make_inputs, run_graph
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.devices import get_device
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import Sketch
from hipdnn_providers.cpu.emit import draft_plan
from hipdnn_providers.cpu.processors import runnable_on
from tests.sdk.scripted import PLUGIN_FOLDER, reset_script

ENGINE = "LLVM_ENGINE"
HOST = get_device("cpu").target
ARCHS = runnable_on(HOST.arch)
DIRECTIONS = {
    "forward": (model.ConvolutionFwd, ("x", "w"), "y"),
    "data": (model.ConvolutionBwd, ("dy", "w"), "dx"),
    "weights": (model.ConvolutionWrw, ("x", "dy"), "dw"),
}


def run(graph, inputs, arch=HOST.arch, **options):
    knobs = {"llvm.arch": arch}
    return run_graph(graph, inputs, engine=ENGINE, device="cpu", knobs=knobs, **options)


def check(graph, arch=HOST.arch):
    inputs = make_inputs(graph, 0)
    compare(graph, inputs, run(graph, inputs, arch)).require()


def drafts(graph, **changes):
    return draft_plan(graph, dataclasses.replace(HOST, **changes)).drafts


def target_for(arch):
    return dataclasses.replace(HOST, arch=arch)


def scripted_plan(graph, launch_list):
    """A handle, and a plan that plays the list."""
    reset_script(launch_list)
    handle = Handle("cpu", plugins=[PLUGIN_FOLDER])
    return handle, build_plan(handle, lower(graph, handle), "SCRIPTED_ENGINE")


def matmul(rows, columns, depth, b_layout="dense", io=DataType.FLOAT, batch=()):
    sketch = Sketch(io)
    a = sketch.tensor("a", (*batch, rows, depth))
    b = sketch.tensor("b", (*batch, depth, columns), layout=b_layout)
    bias = sketch.tensor("bias", (*[1] * len(batch), 1, columns))
    product = sketch.add(model.Matmul, a=a, b=b).c
    sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", product, bias)))
    return sketch.graph()


def convolution(
    direction,
    image,
    filters,
    size,
    stride=1,
    groups=1,
    layout="last",
    dilation=1,
    io=DataType.FLOAT,
):
    """With "same" padding."""
    sketch, count = Sketch(io, layout), len(image) - 2
    padding = (size // 2 * dilation,) * count
    settings = {
        "pre_padding": padding,
        "post_padding": padding,
        "stride": (stride,) * count,
        "dilation": (dilation,) * count,
        "conv_mode": model.ConvolutionMode.CROSS_CORRELATION,
    }
    span = (size - 1) * dilation + 1
    places = [(length + 2 * padding[0] - span) // stride + 1 for length in image[2:]]
    dims = {
        "x": image,
        "w": (filters, image[1] // groups, *[size] * count),
        "dy": (image[0], filters, *places),
    }
    kind, inputs, output = DIRECTIONS[direction]
    ports = {port: sketch.tensor(port, dims[port]) for port in inputs}
    ports[output] = sketch.virtual(dims=dims.get(output[1:], dims["dy"]))
    sketch.result(sketch.add(kind, **ports, **settings).output_tensors[0])
    return sketch.graph()


def reduction(dims, axes, mode="ADD", layout="dense"):
    sketch = Sketch(layout=layout)
    kept = [1 if axis in axes else size for axis, size in enumerate(dims)]
    x, y = sketch.tensor("x", dims), sketch.virtual(dims=kept)
    sketch.result(sketch.add(model.Reduction, x=x, y=y, mode=model.ReductionMode[mode]).y)
    return sketch.graph()


def batchnorm(dims, layout="dense"):
    sketch = Sketch(layout=layout)
    scale, bias = (sketch.parameter(name, (1, dims[1], 1, 1)) for name in ("scale", "bias"))
    x, epsilon = sketch.tensor("x", dims), sketch.constant(1e-5)
    sketch.result(sketch.add(model.Batchnorm, x=x, scale=scale, bias=bias, epsilon=epsilon).y)
    return sketch.graph()


def attention(heads, key_heads, queries, keys, features, lengths=None, io=DataType.FLOAT, **fields):
    """Forward and backward, with a batch entry for each pair of lengths."""
    sketch, batch = Sketch(io), len(lengths or [None])
    ports = {
        port: sketch.tensor(port, (batch, *sizes, features))
        for port, sizes in zip("qkv", [(heads, queries), *[(key_heads, keys)] * 2], strict=True)
    }
    for port, values in zip(
        ("seq_len_q", "seq_len_kv"), zip(*lengths or (), strict=True), strict=False
    ):
        fields[port] = sketch.tensor(port, (batch, 1, 1, 1), DataType.INT32, values=values)
    fields["padding_mask"] = bool(lengths)
    forward = sketch.add(model.Sdpa, **ports, **fields, stats=sketch.virtual(), generate_stats=True)
    saved = {"o": forward.o, "stats": forward.stats, "do": sketch.tensor("do", forward.o.dims)}
    backward = sketch.add(model.SdpaBackward, **ports, **fields, **saved)
    for tensor in (forward.o, backward.dq, backward.dk, backward.dv):
        sketch.result(tensor, f"result{tensor.uid}")
    return sketch
