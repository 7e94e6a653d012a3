"""Any graph in PyTorch, with gradients through autograd.

In float64 it checks the reference. In float32 it stands for a correct kernel, to check the
comparator.
"""

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F

from hipdnn_backend import arrays, model
from hipdnn_backend.checking.oracle import input_array
from hipdnn_backend.formats import wire
from hipdnn_backend.model import TYPES, DataType, PaddingMode, ResampleMode, is_float
from tests.reference import torch_attention

_FUNCTIONS = {
    "IDENTITY": lambda a: a,
    "ADD_SQUARE": lambda a, b: a + b * b,
    "BINARY_SELECT": lambda a, b, mask: torch.where(mask != 0, a, b),
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    **{f"CMP_{name.upper()}": getattr(torch, name) for name in ("eq", "gt", "ge", "lt", "le")},
    "CMP_NEQ": torch.ne,
}
_APPROXIMATE = {"EXP", "LOG", "DIV", "RECIPROCAL", "SQRT", "RSQRT", "SIN", "TAN", "ERF"}


def gradient(function, dy, *operands):
    operands = [operand.detach().clone().requires_grad_() for operand in operands]
    return torch.autograd.grad(function(*operands), operands, dy)


def _activation(node, name):
    def given(value):
        return 1.0 if value is None else value

    low, high = node.relu_lower_clip or 0.0, node.relu_upper_clip
    slope = node.relu_lower_clip_slope

    def relu(x):
        if not slope and not low:
            y = F.relu(x)
        else:
            y = torch.where(x <= low, low + slope * (x - low) if slope else low, x)
        return y if high is None else torch.where(x > high, high, y)

    return {
        "RELU": relu,
        "SIGMOID": torch.sigmoid,
        "TANH": torch.tanh,
        "GELU": F.gelu,
        "GELU_APPROX_TANH": functools.partial(F.gelu, approximate="tanh"),
        "ELU": functools.partial(F.elu, alpha=given(node.elu_alpha)),
        "SWISH": lambda x: x * torch.sigmoid(given(node.swish_beta) * x),
        "SOFTPLUS": functools.partial(F.softplus, beta=given(node.softplus_beta)),
    }[name]


def _as_if_computed(computed, given):
    """The `given` value, with the gradient of the `computed` one."""
    return computed if given is None else given + (computed - computed.detach())


def _pad(x, node, value=0.0):
    pairs = zip(node.pre_padding[::-1], node.post_padding[::-1], strict=True)
    return F.pad(x, [amount for pair in pairs for amount in pair], value=value)


class TorchGraph:
    def __init__(self, graph, inputs, single=False):
        # Settings are float32 on the wire.
        self.graph = wire.read_graph(wire.write_graph(graph)).validated()
        self.inputs = inputs
        self.single = single
        self.held = {}
        self.generator = torch.Generator().manual_seed(0)

    def run(self):
        """The outputs by uid: in float32 as stored, in float64 before their last rounding."""
        outputs = {}
        for node in self.graph.nodes:
            is_double = not self.single or node.compute_data_type is DataType.DOUBLE
            self.dtype = torch.float64 if is_double else torch.float32
            results = self.evaluate(node)
            results = results if isinstance(results, dict) else {node_output(node): results}
            for field, tensor in node.ports("output"):
                raw = results[field.name].detach().reshape(tensor.dims).numpy()
                rounded = arrays.round_to(raw, tensor.data_type)
                self.held[tensor.uid] = torch.from_numpy(rounded.copy())
                if self.single:
                    outputs[tensor.uid] = arrays.convert(rounded, tensor.data_type)
                else:
                    keeps = (
                        is_float(tensor.data_type) and type(node) is not model.BlockScaleQuantize
                    )
                    outputs[tensor.uid] = raw if keeps else rounded
        return {tensor.uid: outputs[tensor.uid] for tensor in self.graph.outputs}

    def raw(self, tensor):
        if tensor.uid not in self.held:
            values = arrays.widen(input_array(self.inputs, tensor))
            self.held[tensor.uid] = torch.from_numpy(values.copy())
        return self.held[tensor.uid]

    def __call__(self, tensor, shape=None):
        if tensor is None:
            return None
        values = self.raw(tensor).to(self.dtype)
        return values if shape is None else values.reshape(shape)

    def roughly(self, values):
        """As a GPU's fast functions give them: off by up to two units in the last place."""
        if self.dtype is torch.float64:
            return values
        noise = torch.rand(values.shape, generator=self.generator, dtype=torch.float64) * 2 - 1
        return (values * (1 + noise * 2**-22)).float()

    def operands(self, *tensors):
        """Those of a product."""
        exact = not any(is_float(tensor.data_type) for tensor in tensors)
        return [self.raw(tensor).double() if exact else self(tensor) for tensor in tensors]

    def evaluate(self, node):
        for kind in type(node).__mro__:
            if method := getattr(self, kind.__name__, None):
                return method(node)
        raise NotImplementedError(node.label)

    def Pointwise(self, node):
        name, dims = node.mode.name, node.out_0.dims
        if name == "GEN_INDEX":
            return torch.meshgrid(*map(torch.arange, dims), indexing="ij")[node.axis]
        read = self.raw if node.is_exact else self
        operands = [read(tensor).expand(dims) for tensor in node.input_tensors]
        if name.endswith("_FWD"):
            result = _activation(node, name[:-4])(*operands)
            return result if name == "RELU_FWD" else self.roughly(result)
        if name.endswith("_BWD"):
            return gradient(_activation(node, name[:-4]), *operands)[0]
        if name == "DIV" and node.is_exact:
            a, b = operands
            return torch.div(a, b + (b == 0), rounding_mode="trunc") * (b != 0)
        result = (_FUNCTIONS.get(name) or getattr(torch, name.lower()))(*operands)
        return self.roughly(result) if name in _APPROXIMATE else result

    def Reduction(self, node):
        x, axes = self.raw(node.x) if node.is_exact else self(node.x), node.axes
        rows = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
        return {
            "ADD": lambda: self.total(rows),
            "AVG": lambda: self.total(rows) / rows.shape[-1],
            "MUL": lambda: rows.prod(-1),
            "MUL_NO_ZEROS": lambda: (rows + (rows == 0)).prod(-1),
            "MIN": lambda: rows.amin(-1),
            "MAX": lambda: rows.amax(-1),
            "AMAX": lambda: rows.abs().amax(-1),
            "NORM1": lambda: self.total(rows.abs()),
            "NORM2": lambda: self.total(rows * rows).sqrt(),
        }[node.mode.name]()

    def total(self, rows):
        """Summed in sequence, the least accurate order, for as long as any kernel would."""
        with np.errstate(all="ignore"):
            runs = [np.cumsum(run.numpy(), axis=-1)[..., -1] for run in rows.split(8192, -1)]
            return torch.as_tensor(sum(runs))

    def BatchnormInference(self, node):
        shape = (-1,) + (1,) * (node.x.rank - 2)
        if isinstance(node, model.BatchnormInference):
            inverse = self(node.inv_variance, shape)
        else:
            inverse = torch.rsqrt(self(node.variance, shape) + self(node.epsilon, ()))
        factor = self(node.scale, shape) * inverse
        return self(node.x) * factor + (self(node.bias, shape) - self(node.mean, shape) * factor)

    BatchnormInferenceVariance = BatchnormInference

    def Batchnorm(self, node):
        running = [self(each, -1) for each in (node.prev_running_mean, node.prev_running_variance)]
        running = [None if each is None else each.clone() for each in running]
        y, mean, inverse = torch.native_batch_norm(
            self(node.x).contiguous(),
            self(node.scale, -1),
            self(node.bias, -1),
            *running,
            True,
            self(node.momentum).item() if node.momentum else 0.0,
            self(node.epsilon).item(),
        )
        names = ("y", "mean", "inv_variance", "next_running_mean", "next_running_variance")
        return dict(zip(names, (y, mean, inverse, *running), strict=True))

    def Layernorm(self, node):
        shape = node.x.dims[node.axes[0] :]
        parameters = self(node.scale, shape), self(node.bias, shape), self(node.epsilon).item()
        results = torch.native_layer_norm(self(node.x), shape, *parameters)
        return dict(zip(("y", "mean", "inv_variance"), results, strict=True))

    def RMSNorm(self, node):
        x, shape, epsilon = self(node.x), node.x.dims[node.axes[0] :], self(node.epsilon).item()
        y = F.rms_norm(x, shape, self(node.scale, shape), epsilon)
        return {
            "y": y + self(node.bias) if node.bias else y,
            "inv_rms": torch.rsqrt(x.square().mean(node.axes) + epsilon),
        }

    def BatchnormBackward(self, node):
        dims = node.x.dims
        is_batchnorm = isinstance(node, model.BatchnormBackward)
        is_rms = isinstance(node, model.RMSNormBackward)
        axes = (0, *range(2, len(dims))) if is_batchnorm else node.axes
        rows = [1 if axis in axes else size for axis, size in enumerate(dims)]
        saved_mean = None if is_rms else self(node.mean, rows)
        saved_inverse = self(node.inv_rms if is_rms else node.inv_variance, rows)
        given = getattr(node, "epsilon", None)
        epsilon = self(given).item() if given else 1e-5

        def normalise(x, scale, bias):
            mean = torch.zeros(()) if is_rms else _as_if_computed(x.mean(axes, True), saved_mean)
            variance = (x - mean.detach()).square().mean(axes, True) + epsilon
            variance = _as_if_computed(
                variance, None if saved_inverse is None else saved_inverse**-2
            )
            return (x - mean) * torch.rsqrt(variance) * scale + bias

        scale = self(node.scale, rows if is_batchnorm else None)
        results = gradient(normalise, self(node.dy), self(node.x), scale, scale)
        return dict(zip(("dx", "dscale", "dbias"), results, strict=True))

    LayernormBackward = RMSNormBackward = BatchnormBackward

    def convolve(self, node, x, w):
        if node.conv_mode is model.ConvolutionMode.CONVOLUTION:
            w = w.flip(tuple(range(2, w.dim())))
        function = getattr(F, f"conv{x.dim() - 2}d")
        groups = x.shape[1] // w.shape[1]
        return function(_pad(x, node), w, None, node.stride, 0, node.dilation, groups)

    def ConvolutionFwd(self, node):
        return self.convolve(node, *self.operands(node.x, node.w))

    def ConvolutionBwd(self, node):
        dy, w = self.operands(node.dy, node.w)
        return gradient(lambda x: self.convolve(node, x, w), dy, dy.new_zeros(node.dx.dims))[0]

    def ConvolutionWrw(self, node):
        dy, x = self.operands(node.dy, node.x)
        return gradient(lambda w: self.convolve(node, x, w), dy, dy.new_zeros(node.dw.dims))[0]

    def Matmul(self, node):
        a, b = self.operands(node.a, node.b)
        for axis, size in enumerate(node.c.dims[:-2]):
            a, b = (each.repeat_interleave(size // each.shape[axis], axis) for each in (a, b))
        return a @ b

    def grouped(self, node, token, weight):
        starts = self.raw(node.first_token_offset).flatten()
        mode = getattr(node, "mode", None)
        if mode is model.MoeGroupedMatmulMode.GATHER:
            token = token[:, self.raw(node.token_index).flatten()]
        groups = torch.bucketize(torch.arange(token.shape[1]), starts, right=True) - 1
        everything = token @ weight
        rows = everything[groups % len(weight), torch.arange(len(groups))] * (groups >= 0)[:, None]
        if mode is model.MoeGroupedMatmulMode.SCATTER:
            targets = (self.raw(node.token_index) * node.top_k + self.raw(node.token_ks)).flatten()
            rows = torch.zeros_like(rows).index_copy(0, targets, rows)
        return rows[None]

    def MoeGroupedMatmul(self, node):
        return self.grouped(node, self(node.token), self(node.weight))

    def MoeGroupedMatmulBwd(self, node):
        token, doutput = self(node.token), self(node.doutput)
        weight = token.new_zeros(node.dweight.dims)
        return gradient(lambda weight: self.grouped(node, token, weight), doutput, weight)[0]

    def pool(self, function, node, x, **options):
        """In three dims, whatever the node has."""
        ones = (1,) * (5 - x.dim())
        x = x.reshape(*x.shape[:2], *ones, *x.shape[2:])
        return function(x, ones + node.window, ones + node.stride, **options)

    def average(self, node, x):
        def sums(values):
            return self.pool(F.avg_pool3d, node, _pad(values, node), divisor_override=1)

        if node.resample_mode is ResampleMode.AVGPOOL_INCLUDE_PADDING:
            return sums(x) / math.prod(node.window)
        return sums(x) / sums(torch.ones_like(x)).clamp(min=1)

    def ResampleFwd(self, node):
        x = self(node.x)
        if node.resample_mode is not ResampleMode.MAXPOOL:
            return {"y": self.average(node, x)}
        places = torch.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
        places = _pad(places, node, -1)
        if node.padding_mode is not PaddingMode.NEG_INF_PAD:
            y, index = self.pool(F.max_pool3d, node, _pad(x, node), return_indices=True)
            return {"y": y, "index": places.flatten()[index]}
        # Padding must lose even to -inf, which stands here as the lowest finite value.
        lowest = torch.finfo(x.dtype).min
        padded = _pad(x.clamp(min=lowest), node, -math.inf)
        y, index = self.pool(F.max_pool3d, node, padded, return_indices=True)
        index = places.flatten()[index]
        y = torch.where(y == lowest, -math.inf, y)
        return {"y": torch.where(index < 0, TYPES[node.x.data_type].lowest, y), "index": index}

    def ResampleBwd(self, node):
        dy = self(node.dy)

        def pooled(x):
            if node.index is None:
                return self.average(node, x).reshape(dy.shape)
            index = self.raw(node.index).flatten(2)
            return (x.flatten(2).gather(2, index.clamp(min=0)) * (index >= 0)).reshape(dy.shape)

        return gradient(pooled, dy, dy.new_zeros(node.dx.dims))[0]

    def spread(self, scale, node):
        for axis, (block, size) in enumerate(zip(node.blocks, node.x.dims, strict=True)):
            scale = scale.repeat_interleave(block, axis).narrow(axis, 0, size)
        return scale

    def BlockScaleQuantize(self, node):
        x, axis, info = self(node.x), node.block_axis, TYPES[node.y.data_type]
        peaks = [part.abs().amax(axis, True) for part in x.split(node.block_size, axis)]
        ratio = (torch.cat(peaks, axis) / info.largest).clamp(
            max=TYPES[node.scale.data_type].largest
        )
        stored = arrays.convert(ratio.numpy(), node.scale.data_type).copy()
        # The next value up is the next bit pattern.
        stored.view(f"u{stored.itemsize}")[arrays.widen(stored) < ratio.numpy()] += 1
        scale = torch.from_numpy(arrays.widen(stored)).to(self.dtype)
        divisor = self.spread(scale, node)
        y = torch.where(divisor == 0, 0, (x / divisor).clamp(info.lowest, info.largest))
        return {"y": y, "scale": scale}

    def BlockScaleDequantize(self, node):
        scale = self.spread(self(node.scale), node)
        return self(node.x) * (torch.exp2(-scale) if node.is_negative_scale else scale)

    def Reshape(self, node):
        return self.raw(node.x)

    def Transpose(self, node):
        return self.raw(node.x).permute(node.permutation)

    def Slice(self, node):
        return self.raw(node.x)[tuple(map(slice, node.start, node.stop, node.step))]

    def Concatenate(self, node):
        return torch.cat([self.raw(part) for part in node.parts], node.axis)

    def Gather(self, node):
        x, index = self.raw(node.x), self.raw(node.index).flatten()
        size = x.shape[node.axis]
        x = torch.cat((x, torch.zeros_like(x)), node.axis)
        inside = (index >= -size) & (index < size)
        return x.index_select(node.axis, torch.where(inside, index + size * (index < 0), size))

    def Cos(self, node):
        return self.roughly(self(node.x).cos())

    def Pow(self, node):
        return self.roughly(self(node.x).pow(self(node.exponent)))

    def Mod(self, node):
        x, divisor = self(node.x), self(node.divisor)
        result = torch.fmod(x, divisor)
        return result if is_float(node.x.data_type) else result.nan_to_num(0)

    Sdpa = torch_attention.forward
    SdpaBackward = torch_attention.backward


def node_output(node):
    return next(node.ports("output"))[0].name
