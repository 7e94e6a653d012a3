"""What hipDNN's attribute classes have beyond the accessors that their declarations imply."""

import builtins
from collections.abc import Iterable
from typing import Any, Self, SupportsFloat

from hipdnn_backend import model
from hipdnn_backend.model import ConvolutionMode, MoeGroupedMatmulMode, Operation, TensorSpec
from hipdnn_backend.model.errors import require
from hipdnn_frontend.arguments import flag, instance, integer, integers, real
from hipdnn_frontend.attributes import declared
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.tensors import Tensor


def _check_by_value(port: str, tensor: TensorSpec | None) -> None:
    if tensor is not None:
        require(
            tensor.is_pass_by_value,
            f"{port} {tensor.label} must be pass-by-value; use set_value or "
            "set_as_runtime_parameter",
        )


class _TakesEpsilon(Attributes):
    def _check_as_upstream(self, node: Any) -> None:
        _check_by_value("epsilon", node.epsilon)


class _TakesStatistics(Attributes):
    mean: Tensor | None
    inv_variance: Tensor | None

    def set_saved_mean_and_inv_variance(self, mean: Tensor, inv_variance: Tensor) -> Self:
        self.mean = instance(mean, Tensor)
        self.inv_variance = instance(inv_variance, Tensor)
        return self


class _Convolution(Attributes):
    conv_mode = ConvolutionMode.CROSS_CORRELATION
    pre_padding: tuple[int, ...]
    post_padding: tuple[int, ...]

    def set_padding(self, padding: Iterable[int]) -> Self:
        """Sets both sides."""
        self.pre_padding = self.post_padding = integers(padding)
        return self


class ConvolutionFpropAttributes(_Convolution, declared.ConvolutionFwd):
    NODE_PREFIX = "ConvolutionFprop"


class ConvolutionDgradAttributes(_Convolution, declared.ConvolutionBwd):
    NODE_PREFIX = "ConvolutionDgrad"


class ConvolutionWgradAttributes(_Convolution, declared.ConvolutionWrw):
    NODE_PREFIX = "ConvolutionWgrad"


class MatmulAttributes(declared.Matmul):
    pass


class PointwiseAttributes(declared.Pointwise):
    pass


class ReductionAttributes(declared.Reduction):
    pass


class BatchnormAttributes(_TakesEpsilon, declared.Batchnorm):
    def set_previous_running_stats(self, mean: Tensor, variance: Tensor, momentum: Tensor) -> Self:
        return (
            self.set_prev_running_mean(mean)
            .set_prev_running_variance(variance)
            .set_momentum(momentum)
        )


class BatchnormBackwardAttributes(_TakesStatistics, declared.BatchnormBackward):
    pass


class BatchnormInferenceAttributes(declared.BatchnormInference):
    pass


class BatchnormInferenceAttributesVarianceExt(_TakesEpsilon, declared.BatchnormInferenceVariance):
    pass


def _count_normalised_dims(kind: Any, values: dict[str, Any]) -> None:
    """Plugins written for hipDNN expect the count, which the model would only imply."""
    if all(values[port] is not None and values[port].dims for port in ("x", "scale")):
        values["normalized_dim_count"] = len(kind(**values).axes)


class LayernormAttributes(_TakesEpsilon, declared.Layernorm):
    def _settle(self, values: dict[str, Any]) -> None:
        _count_normalised_dims(self.KIND, values)


class LayernormBackwardAttributes(_TakesStatistics, _TakesEpsilon, declared.LayernormBackward):
    def _settle(self, values: dict[str, Any]) -> None:
        _count_normalised_dims(self.KIND, values)


class RMSNormAttributes(_TakesEpsilon, declared.RMSNorm):
    pass


class RMSNormBackwardAttributes(declared.RMSNormBackward):
    compute_dbias = False

    def get_compute_dbias(self) -> bool:
        return self.compute_dbias or self.dbias is not None

    def set_compute_dbias(self, value: bool) -> Self:
        self.compute_dbias = flag(value)
        return self

    def has_dbias(self, value: bool) -> Self:
        """A setter, despite its name."""
        return self.set_compute_dbias(value)


class ResampleFwdAttributes(declared.ResampleFwd):
    pass


class ResampleBwdAttributes(declared.ResampleBwd):
    pass


class BlockScaleQuantizeAttributes(declared.BlockScaleQuantize):
    def _check_as_upstream(self, node: model.BlockScaleQuantize) -> None:
        length = node.x.dims[node.block_axis]
        require(
            length % node.block_size == 0,
            f"block_size {node.block_size} does not divide the axis of {length}",
        )


class BlockScaleDequantizeAttributes(declared.BlockScaleDequantize):
    def set_block_size(self, value: int | Iterable[int], idx: int = 0) -> Self:
        """Sets the whole list, or its entry `idx`; entries that this skips become 1."""
        if isinstance(value, Iterable):
            return super().set_block_size(value)
        if not 0 <= integer(idx) < model.tensor.MAX_RANK:
            raise ValueError(f"idx is {idx}; it must be from 0 to {model.tensor.MAX_RANK - 1}")
        sizes = [*self.block_size, *[1] * (idx + 1 - len(self.block_size))]
        sizes[idx] = value
        return super().set_block_size(sizes)

    def _check_as_upstream(self, node: model.BlockScaleDequantize) -> None:
        require(node.y.virtual, f"y {node.y.label} must be virtual")


class MoeGroupedMatmulAttributes(declared.MoeGroupedMatmul):
    def _settle(self, values: dict[str, Any]) -> None:
        """A mode ignores the routing that it has no use for."""
        if self.mode is not MoeGroupedMatmulMode.SCATTER:
            values.update(token_ks=None, top_k=0)
        if self.mode is MoeGroupedMatmulMode.NONE:
            values.update(token_index=None)


class MoeGroupedMatmulBwdAttributes(declared.MoeGroupedMatmulBwd):
    pass


class CustomOpAttributes(declared.CustomOp):
    pass


class _Attention(Attributes):
    scale: Tensor | None
    seed: Tensor | None
    offset: Tensor | None
    attn_scale_value: float | None
    dropout_probability: float | None

    def set_attn_scale(self, value: Tensor | SupportsFloat | None) -> Self:
        """A number goes to `attn_scale_value`, and a tensor to `get_attn_scale()`."""
        if value is None or isinstance(value, Tensor):
            self.scale = value
        else:
            self.attn_scale_value = real(value)
        return self

    def set_dropout(self, probability: float, seed: Tensor, offset: Tensor) -> Self:
        self.dropout_probability = real(probability)
        self.seed = instance(seed, Tensor)
        self.offset = instance(offset, Tensor)
        return self

    def _check_as_upstream(self, node: Any) -> None:
        _check_by_value("attn_scale", node.scale)


class SdpaAttributes(_Attention, declared.Sdpa):
    NODE_PREFIX = "SdpaFwd"

    unfuse_fma_hint = False

    def set_unfuse_fma(self, value: bool) -> Self:
        """Has no effect."""
        self.unfuse_fma_hint = flag(value)
        return self


class SdpaBackwardAttributes(_Attention, declared.SdpaBackward):
    NODE_PREFIX = "SdpaBwd"


class SliceAttributes(declared.Slice):
    slices: tuple[builtins.slice, ...] | None = None
    """Python's form, which becomes start, stop and step once the dims of x are known."""

    def _settle(self, values: dict[str, Any]) -> None:
        if self.slices is None:
            return
        dims = values["x"].dims
        require(len(self.slices) <= len(dims), f"{len(self.slices)} slices exceed x's {list(dims)}")
        require(all(each.step != 0 for each in self.slices), "a slice's step must not be 0")
        padded = self.slices + (slice(None),) * (len(dims) - len(self.slices))
        bounds = (each.indices(size) for each, size in zip(padded, dims, strict=True))
        values["start"], values["stop"], values["step"] = zip(*bounds, strict=True)


def class_for(kind: type[Operation]) -> type[Attributes]:
    """The public class of an operation; for an extension that adds nothing, the declared one."""
    base: type[Attributes] = getattr(declared, kind.__name__)
    return next(iter(base.__subclasses__()), base)
