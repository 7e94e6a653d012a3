"""The calls that add a node. Each returns new virtual tensors; `set_output(True)` keeps one."""

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from hipdnn_backend.model import DataType, NormFwdPhase
from hipdnn_frontend.arguments import instance, integer
from hipdnn_frontend.attributes import classes, declared
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.definition import Definition
from hipdnn_frontend.tensors import Tensor

Three = tuple[Tensor, Tensor, Tensor]


def _output(node: Attributes, port: str = "y") -> Tensor:
    return instance(getattr(node, port), Tensor)


def _three_outputs(node: Attributes, *ports: str) -> Three:
    first, second, third = (_output(node, port) for port in ports)
    return first, second, third


def _split(operands: Sequence[Any], attributes: Any) -> tuple[list[Any], Any]:
    """Separates the attributes, which come last, from a varying number of operands."""
    given = [operand for operand in (*operands, attributes) if operand is not None]
    return given[:-1], given[-1] if given else None


class Operations(Definition):
    def conv_fprop(
        self, x: Tensor, w: Tensor, attributes: classes.ConvolutionFpropAttributes
    ) -> Tensor:
        return _output(self._add(classes.ConvolutionFpropAttributes, attributes, x=x, w=w))

    def conv_dgrad(
        self, dy: Tensor, w: Tensor, attributes: classes.ConvolutionDgradAttributes
    ) -> Tensor:
        """Returns dx, whose dims the caller sets."""
        node = self._add(classes.ConvolutionDgradAttributes, attributes, dy=dy, w=w)
        return _output(node, "dx")

    def conv_wgrad(
        self, dy: Tensor, x: Tensor, attributes: classes.ConvolutionWgradAttributes
    ) -> Tensor:
        """Returns dw, whose dims the caller sets."""
        node = self._add(classes.ConvolutionWgradAttributes, attributes, dy=dy, x=x)
        return _output(node, "dw")

    def matmul(self, a: Tensor, b: Tensor, attributes: classes.MatmulAttributes) -> Tensor:
        return _output(self._add(classes.MatmulAttributes, attributes, a=a, b=b), "c")

    def pointwise(
        self,
        in0: Tensor,
        in1: Tensor | classes.PointwiseAttributes | None = None,
        in2: Tensor | classes.PointwiseAttributes | None = None,
        attributes: classes.PointwiseAttributes | None = None,
    ) -> Tensor:
        """Takes one to three inputs, and then the attributes."""
        others, last = _split((in1, in2), attributes)
        ports = dict(zip(("in_1", "in_2"), others, strict=False))
        node = self._add(classes.PointwiseAttributes, last, in_0=in0, **ports)
        return _output(node, "out_0")

    def reduction(
        self,
        x: Tensor,
        y: Tensor | classes.ReductionAttributes | None = None,
        attributes: classes.ReductionAttributes | None = None,
    ) -> Tensor:
        """Returns y, whose dims say which axes are reduced. It is new unless one is given."""
        given, last = _split((y,), attributes)
        ports = {"y": given[0]} if given else {}
        return _output(self._add(classes.ReductionAttributes, last, x=x, **ports))

    def batchnorm(
        self, x: Tensor, scale: Tensor, bias: Tensor, attributes: classes.BatchnormAttributes
    ) -> list[Any]:
        """Returns y, mean, inv_variance, next_running_mean and next_running_variance.

        The last two are None unless both previous statistics and the momentum are set.
        """
        node = self._add(classes.BatchnormAttributes, attributes, x=x, scale=scale, bias=bias)
        is_running = node.prev_running_mean and node.prev_running_variance and node.momentum
        return [
            node.y,
            self._new_output(node, "mean"),
            self._new_output(node, "inv_variance"),
            self._new_output(node, "next_running_mean", wanted=is_running),
            self._new_output(node, "next_running_variance", wanted=is_running),
        ]

    def batchnorm_backward(
        self, dy: Tensor, x: Tensor, scale: Tensor, attributes: classes.BatchnormBackwardAttributes
    ) -> list[Tensor]:
        """Returns dx, dscale and dbias."""
        node = self._add(classes.BatchnormBackwardAttributes, attributes, dy=dy, x=x, scale=scale)
        return node.get_output_tensors()

    def batchnorm_inference(
        self,
        x: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        attributes: classes.BatchnormInferenceAttributes,
    ) -> Tensor:
        ports = {"x": x, "mean": mean, "inv_variance": inv_variance, "scale": scale, "bias": bias}
        return _output(self._add(classes.BatchnormInferenceAttributes, attributes, **ports))

    def batchnorm_inference_variance_ext(
        self,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        epsilon: Tensor,
        attributes: classes.BatchnormInferenceAttributesVarianceExt,
    ) -> Tensor:
        kind = classes.BatchnormInferenceAttributesVarianceExt
        ports = {"x": x, "mean": mean, "variance": variance, "scale": scale, "bias": bias}
        return _output(self._add(kind, attributes, **ports, epsilon=epsilon))

    def layernorm(
        self, x: Tensor, scale: Tensor, bias: Tensor, attributes: classes.LayernormAttributes
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns y, mean and inv_variance. The statistics are None in the INFERENCE phase."""
        node = self._add(classes.LayernormAttributes, attributes, x=x, scale=scale, bias=bias)
        is_training = node.forward_phase is not NormFwdPhase.INFERENCE
        return (
            _output(node),
            self._new_output(node, "mean", wanted=is_training),
            self._new_output(node, "inv_variance", wanted=is_training),
        )

    def layernorm_backward(
        self, dy: Tensor, x: Tensor, scale: Tensor, attributes: classes.LayernormBackwardAttributes
    ) -> Three:
        """Returns dx, dscale and dbias."""
        node = self._add(classes.LayernormBackwardAttributes, attributes, dy=dy, x=x, scale=scale)
        return _three_outputs(node, "dx", "dscale", "dbias")

    def rmsnorm(
        self, x: Tensor, scale: Tensor, attributes: classes.RMSNormAttributes
    ) -> tuple[Tensor, Tensor | None]:
        """Returns y, and inv_rms in the TRAINING phase."""
        node = self._add(classes.RMSNormAttributes, attributes, x=x, scale=scale)
        is_training = node.forward_phase is NormFwdPhase.TRAINING
        return _output(node), self._new_output(node, "inv_rms", wanted=is_training)

    def rmsnorm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        inv_rms: Tensor,
        attributes: classes.RMSNormBackwardAttributes,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns dx, dscale, and dbias if `compute_dbias` is set."""
        ports = {"dy": dy, "x": x, "scale": scale, "inv_rms": inv_rms}
        node = self._add(classes.RMSNormBackwardAttributes, attributes, **ports)
        dbias = self._new_output(node, "dbias", wanted=node.get_compute_dbias())
        return _output(node, "dx"), _output(node, "dscale"), dbias

    def resample(
        self, x: Tensor, attributes: classes.ResampleFwdAttributes
    ) -> tuple[Tensor, Tensor | None]:
        """Returns y, and the index if `generate_index` is set. The caller sets its type."""
        node = self._add(classes.ResampleFwdAttributes, attributes, x=x)
        return _output(node), self._new_output(node, "index", wanted=node.generate_index)

    def resample_fwd(self, x: Tensor, attributes: classes.ResampleFwdAttributes) -> Tensor:
        return _output(self._add(classes.ResampleFwdAttributes, attributes, x=x))

    def resample_bwd(
        self, dy: Tensor, attributes: classes.ResampleBwdAttributes, index: Tensor | None = None
    ) -> Tensor:
        node = self._add(classes.ResampleBwdAttributes, attributes, dy=dy, index=index)
        return _output(node, "dx")

    def sdpa(
        self, q: Tensor, k: Tensor, v: Tensor, attributes: classes.SdpaAttributes
    ) -> tuple[Tensor, Tensor | None]:
        """Returns o, and each row's log-sum-exp if `generate_stats` is set."""
        node = self._add(classes.SdpaAttributes, attributes, q=q, k=k, v=v)
        return _output(node, "o"), self._new_output(node, "stats", wanted=node.generate_stats)

    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        attributes: classes.SdpaBackwardAttributes,
    ) -> Three:
        """Returns dq, dk and dv."""
        ports = {"q": q, "k": k, "v": v, "o": o, "do": dO, "stats": stats}
        node = self._add(classes.SdpaBackwardAttributes, attributes, **ports)
        return _three_outputs(node, "dq", "dk", "dv")

    def block_scale_quantize(
        self, x: Tensor, attributes: classes.BlockScaleQuantizeAttributes
    ) -> tuple[Tensor, Tensor]:
        """Returns y and the scales."""
        node = self._add(classes.BlockScaleQuantizeAttributes, attributes, x=x)
        return _output(node), _output(node, "scale")

    def block_scale_dequantize(
        self, x: Tensor, scale: Tensor, attributes: classes.BlockScaleDequantizeAttributes
    ) -> Tensor:
        node = self._add(classes.BlockScaleDequantizeAttributes, attributes, x=x, scale=scale)
        return _output(node)

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None,
        token_ks: Tensor | None,
        attributes: classes.MoeGroupedMatmulAttributes,
    ) -> Tensor:
        ports = {"token": token, "weight": weight, "first_token_offset": first_token_offset}
        routing = {"token_index": token_index, "token_ks": token_ks}
        node = self._add(classes.MoeGroupedMatmulAttributes, attributes, **ports, **routing)
        return _output(node, "output")

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        attributes: classes.MoeGroupedMatmulBwdAttributes,
    ) -> Tensor:
        """Returns the gradient of the weights."""
        ports = {"doutput": doutput, "token": token, "first_token_offset": first_token_offset}
        node = self._add(classes.MoeGroupedMatmulBwdAttributes, attributes, **ports)
        return _output(node, "dweight")

    def custom_op(
        self, inputs: Iterable[Tensor], num_outputs: int, attributes: classes.CustomOpAttributes
    ) -> list[Tensor]:
        """Returns the outputs, whose dims and strides the caller sets."""
        outputs = [Tensor().set_is_virtual(True) for _ in range(integer(num_outputs, bits=16))]
        node = self._add(classes.CustomOpAttributes, attributes, inputs=inputs, outputs=outputs)
        for position, tensor in enumerate(outputs):
            tensor.set_name(f"{node.name}::OUTPUT_{position}")
        return outputs

    def _extend(
        self, attributes: Attributes, compute_data_type: Any, name: str, **inputs: Any
    ) -> Tensor:
        attributes.set_compute_data_type(compute_data_type).set_name(name)
        return _output(self._add(type(attributes), attributes, **inputs))

    def reshape(
        self,
        input: Tensor,
        dims: Iterable[int] = (),
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        """The same elements in row-major logical order, under `dims` or those set later."""
        return self._extend(declared.Reshape(), compute_data_type, name, x=input).set_dim(dims)

    def transpose(
        self,
        input: Tensor,
        permutation: Iterable[int],
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Axis i of the result is axis `permutation[i]` of the input."""
        attributes = declared.Transpose().set_permutation(permutation)
        return self._extend(attributes, compute_data_type, name, x=input)

    def slice(
        self,
        input: Tensor,
        slices: Iterable[builtins.slice] = (),
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`input[slices]`, with positive steps. Axes past the last slice are kept whole."""
        attributes = classes.SliceAttributes()
        attributes.slices = tuple(instance(each, builtins.slice) for each in slices)
        return self._extend(attributes, compute_data_type, name, x=input)

    def concatenate(
        self,
        inputs: Iterable[Tensor],
        axis: int,
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        attributes = declared.Concatenate().set_axis(axis)
        return self._extend(attributes, compute_data_type, name, parts=inputs)

    def gather(
        self,
        input: Tensor,
        index: Tensor,
        axis: int = 0,
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`numpy.take`. A negative index counts from the end, and one out of range gives 0."""
        attributes = declared.Gather().set_axis(axis)
        return self._extend(attributes, compute_data_type, name, x=input, index=index)

    def cos(
        self, input: Tensor, compute_data_type: Any = DataType.NOT_SET, name: str = ""
    ) -> Tensor:
        return self._extend(declared.Cos(), compute_data_type, name, x=input)

    def pow(
        self,
        input0: Tensor,
        input1: Tensor,
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._extend(declared.Pow(), compute_data_type, name, x=input0, exponent=input1)

    def mod(
        self,
        input0: Tensor,
        input1: Tensor,
        compute_data_type: Any = DataType.NOT_SET,
        name: str = "",
    ) -> Tensor:
        """C's `fmod`: the result has the sign of `input0`."""
        return self._extend(declared.Mod(), compute_data_type, name, x=input0, divisor=input1)
