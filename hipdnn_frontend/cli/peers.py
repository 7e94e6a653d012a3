"""A graph as a PyTorch user would write it, for `hipdnn bench --peers`.

Intermediate results keep their operands' type, as they do in such code.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional, grad

from hipdnn_backend import arrays, model
from hipdnn_backend.arrays import Array
from hipdnn_backend.devices import Device
from hipdnn_backend.model import TYPES, GraphSpec, Operation, ResampleMode, TensorSpec
from hipdnn_frontend.cli.costs import kind_of
from hipdnn_frontend.measuring import median_microseconds, set_count

Step = Callable[..., Any]
"""Takes a node's inputs in slot order, and gives its first output or a tuple of its outputs."""

# This only confirms that the same thing is computed; PyTorch rounds at other places than we do.
_AGREEMENT = 0.05

_SAME_NAME = "abs add ceil div erf exp floor log mul neg reciprocal rsqrt sin sqrt sub tan"
_POINTWISE: dict[str, Step] = {
    **{name.upper(): getattr(torch, name) for name in _SAME_NAME.split()},
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "IDENTITY": torch.clone,
    "SIGMOID_FWD": torch.sigmoid,
    "TANH_FWD": torch.tanh,
    "RELU_FWD": torch.relu,
    "SWISH_FWD": functional.silu,
    "GELU_FWD": functional.gelu,
    "GELU_APPROX_TANH_FWD": lambda x: functional.gelu(x, approximate="tanh"),
    "RELU_BWD": lambda dy, x: torch.ops.aten.threshold_backward(dy, x, 0),
}
_REDUCTIONS: dict[str, Step] = {
    "ADD": torch.sum,
    "AVG": torch.mean,
    "MAX": torch.amax,
    "MIN": torch.amin,
}


def _step(node: Operation) -> Step | None:
    """Options that this leaves out show as a disagreement, and the peer is then not timed."""
    match node:
        case model.Pointwise(relu_upper_clip=float(upper)) if node.in_1 is None:
            return lambda x: x.clamp(node.relu_lower_clip or 0, upper)
        case model.Pointwise():
            return _POINTWISE.get(node.mode.name)
        case model.Reduction() if node.mode.name in _REDUCTIONS:
            reduce, axes = _REDUCTIONS[node.mode.name], node.axes
            return lambda x: reduce(x, axes, keepdim=True)
        case model.Matmul():
            return torch.matmul
        case model.Convolution() if node.pre_padding == node.post_padding:
            return _convolution(node)
        case model.ResampleFwd() if node.pre_padding == node.post_padding and node.index is None:
            return _pooling(node)
        case model.Sdpa() if len(node.input_tensors) == 3 + (node.attn_mask is not None):
            options: dict[str, Any] = {
                "is_causal": node.band.right == 0,
                "scale": node.constant_scale,
                "enable_gqa": node.k.dims[1] != node.q.dims[1],
            }
            return lambda *operands: functional.scaled_dot_product_attention(*operands, **options)
    return _normalisation(node)


def _convolution(node: model.Convolution) -> Step | None:
    geometry = (node.stride, node.pre_padding, node.dilation)
    name = f"conv{len(node.stride)}d"
    match node:
        case model.ConvolutionFwd():
            forward = getattr(functional, name)
            groups = node.x.dims[1] // node.w.dims[1]
            return lambda x, w: forward(x, w, None, *geometry, groups)
        case model.ConvolutionBwd():
            data = getattr(grad, f"{name}_input")
            groups = node.dx.dims[1] // node.w.dims[1]
            return lambda dy, w: data(node.dx.dims, w, dy, *geometry, groups)
        case model.ConvolutionWrw():
            weight = getattr(grad, f"{name}_weight")
            groups = node.x.dims[1] // node.dw.dims[1]
            return lambda x, dy: weight(x, node.dw.dims, dy, *geometry, groups)
    return None


def _pooling(node: model.ResampleFwd) -> Step:
    is_max = node.resample_mode is ResampleMode.MAXPOOL
    pool = getattr(functional, f"{'max' if is_max else 'avg'}_pool{len(node.window)}d")
    counts_padding = node.resample_mode is ResampleMode.AVGPOOL_INCLUDE_PADDING
    options = {} if is_max else {"count_include_pad": counts_padding}
    return lambda x: pool(x, node.window, node.stride, node.pre_padding, **options)


def _normalisation(node: Operation) -> Step | None:
    match node:
        case model.BatchnormInference():
            return lambda x, mean, inverse, scale, bias: functional.batch_norm(
                x, mean.view(-1), inverse.view(-1) ** -2, scale.view(-1), bias.view(-1), eps=1e-30
            )
        case model.BatchnormInferenceVariance():
            return lambda x, mean, variance, scale, bias, epsilon: functional.batch_norm(
                x, mean.view(-1), variance.view(-1), scale.view(-1), bias.view(-1), eps=epsilon
            )
        case model.Batchnorm(momentum=None):
            return lambda x, scale, bias, epsilon: torch.native_batch_norm(
                x, scale.view(-1), bias.view(-1), None, None, True, 0.0, epsilon
            )
        case model.BatchnormBackward(mean=TensorSpec()):
            return lambda dy, x, mean, inverse, scale: torch.ops.aten.native_batch_norm_backward(
                dy,
                x,
                scale.view(-1),
                None,
                None,
                mean.view(-1),
                inverse.view(-1),
                True,
                0.0,
                [True] * 3,
            )
        case model.Layernorm():
            dims = node.x.dims[node.axes[0] :]
            return lambda x, scale, bias, epsilon: torch.native_layer_norm(
                x, dims, scale.view(dims).to(x.dtype), bias.view(dims).to(x.dtype), epsilon
            )
        case model.RMSNorm(bias=None):
            dims = node.x.dims[node.axes[0] :]
            return lambda x, scale, epsilon: functional.rms_norm(
                x, dims, scale.view(dims).to(x.dtype), epsilon
            )
    return None


def _program(graph: GraphSpec) -> Callable[[dict[int, Any]], list[Any]]:
    steps = []
    for node in graph.nodes:
        if (step := _step(node)) is None:
            raise NotImplementedError(f"no PyTorch form of this {kind_of(node)} is written")
        reads, writes = node.input_tensors, node.output_tensors
        steps.append((step, [each.uid for each in reads], [each.uid for each in writes]))
    outputs = [(tensor.uid, _dtype(tensor)) for tensor in graph.outputs]

    def program(inputs: dict[int, Any]) -> list[Any]:
        values = dict(inputs)
        for step, read, written in steps:
            results = step(*[values[uid] for uid in read])
            values.update(
                zip(written, results if isinstance(results, tuple) else (results,), strict=False)
            )
        return [values[uid].to(dtype) for uid, dtype in outputs]

    return program


def _dtype(tensor: TensorSpec) -> Any:
    return getattr(torch, TYPES[tensor.data_type].numpy_name)


def _operands(graph: GraphSpec, inputs: Mapping[int, Array], place: str) -> dict[int, Any]:
    operands: dict[int, Any] = {uid: tensor.value for uid, tensor in graph.tensors.items()}
    for tensor in graph.inputs:
        if tensor.is_host_scalar:
            operands[tensor.uid] = inputs[tensor.uid].item()
        else:
            data = torch.from_numpy(arrays.to_buffer(inputs[tensor.uid], tensor)).to(place)
            operands[tensor.uid] = data.view(_dtype(tensor)).as_strided(tensor.dims, tensor.strides)
    return operands


def _time(
    program: Step, sets: list[dict[int, Any]], expected: list[Array], device: Device, seconds: float
) -> float:
    for result, wanted in zip(program(sets[0]), map(arrays.widen, expected), strict=True):
        error = result.double().cpu().numpy().reshape(wanted.shape) - wanted
        if not np.linalg.norm(error) <= _AGREEMENT * np.linalg.norm(wanted):
            raise ValueError("its PyTorch form gives another result")
    rotation = itertools.cycle(sets)
    return median_microseconds(lambda: program(next(rotation)), device, 0, seconds, launches=16)


def time_peers(
    graph: GraphSpec,
    device: Device,
    inputs: Mapping[int, Array],
    outputs: Mapping[int, Array],
    seconds: float,
) -> tuple[dict[str, float], dict[str, str]]:
    """Each peer's microseconds, and the reasons for those that have none."""
    timings, reasons = {}, {}
    place = "cpu" if device.kind == "cpu" else f"cuda:{device.ordinal}"
    expected = [outputs[tensor.uid] for tensor in graph.outputs]
    wrappers: dict[str, Step] = {
        "PyTorch eager": lambda plain: plain,
        "torch.compile": torch.compile,
    }
    torch.compiler.reset()
    for name, wrap in wrappers.items():
        try:
            program = wrap(_program(graph))
            sets = [_operands(graph, inputs, place) for _ in range(set_count(graph, device))]
            # Our float32 convolutions are true float32, and PyTorch's default is not.
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                timings[name] = _time(program, sets, expected, device, seconds)
        # PyTorch refuses operands with exceptions of many kinds, and none is our failure.
        except Exception as error:
            reasons[name] = str(error).partition("\n")[0]
    return timings, reasons
