"""Convolutions, matrix products, and the block scaling of their operands."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

from hipdnn_backend.model import (
    ConvolutionMode,
    DataType,
    GraphError,
    MoeGroupedMatmulMode,
    Operation,
    dense_strides,
)
from hipdnn_backend.model.tensor import channels_last_order
from hipdnn_frontend.arguments import integers
from hipdnn_frontend.attributes import classes
from hipdnn_frontend.keywords.calls import NOT_SET, beside, described, relabel
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor

type _AnyConvolution = (
    classes.ConvolutionFpropAttributes
    | classes.ConvolutionDgradAttributes
    | classes.ConvolutionWgradAttributes
)


class Settings(TypedDict, total=False):
    """A convolution's, in the order that they take by position: one padding, or the two."""

    padding: Iterable[int]
    pre_padding: Iterable[int]
    post_padding: Iterable[int]
    stride: Iterable[int]
    dilation: Iterable[int]
    convolution_mode: ConvolutionMode
    compute_data_type: Any
    name: str


def _default_to_channels_last(kind: type[Operation], values: dict[str, Any]) -> None:
    port = next(port.name for port in kind.PORTS if port.role == "output")
    if values[port].strides:
        return
    # A node that is at fault is reported next, when inference completes it.
    with contextlib.suppress(GraphError):
        dims = getattr(kind(**values).completed(), port).dims
        strides = dense_strides(dims, channels_last_order(len(dims)))
        values[port] = dataclasses.replace(values[port], strides=strides)


def _convolution[Convolution: _AnyConvolution](
    kind: type[Convolution],
    padding: Iterable[int] = (),
    stride: Iterable[int] = (),
    dilation: Iterable[int] = (),
    convolution_mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION,
    compute_data_type: Any = NOT_SET,
    name: str = "",
    *,
    pre_padding: Iterable[int] = (),
    post_padding: Iterable[int] = (),
) -> Convolution:
    both, before, after = map(integers, (padding, pre_padding, post_padding))
    if both and (before or after):
        raise TypeError("give padding, or pre_padding and post_padding, not both")
    node = described(kind, compute_data_type, name)
    node.set_pre_padding(both or before).set_post_padding(both or after)
    node.set_stride(stride).set_dilation(dilation).set_convolution_mode(convolution_mode)
    node._amend = functools.partial(_default_to_channels_last, kind.KIND)
    return node


def _convolution_of[Convolution: _AnyConvolution](
    kind: type[Convolution], settings: tuple[Any, ...], named: Mapping[str, Any]
) -> Convolution:
    """Four lists mean that the first two are the paddings before and after."""
    lists = sum(isinstance(each, Iterable) and not isinstance(each, str) for each in settings)
    if lists >= 2 and lists + len(named.keys() & {"stride", "dilation"}) == 4:
        before, after, *rest = settings
        return _convolution(kind, (), *rest, pre_padding=before, post_padding=after, **named)
    return _convolution(kind, *settings, **named)


class ProductCalls(Operations):
    @beside(Operations.conv_fprop)
    def conv_fprop(
        self, image: Tensor, weight: Tensor, *settings: Any, **named: Unpack[Settings]
    ) -> Tensor:
        """The result is channels-last unless the caller sets its strides."""
        node = _convolution_of(classes.ConvolutionFpropAttributes, settings, named)
        return Operations.conv_fprop(self, image, weight, node)

    @beside(Operations.conv_dgrad)
    def conv_dgrad(
        self, loss: Tensor, filter: Tensor, *settings: Any, **named: Unpack[Settings]
    ) -> Tensor:
        """Like `conv_fprop`. The caller sets the result's dims."""
        node = _convolution_of(classes.ConvolutionDgradAttributes, settings, named)
        return Operations.conv_dgrad(self, loss, filter, node)

    @beside(Operations.conv_wgrad)
    def conv_wgrad(
        self, image: Tensor, loss: Tensor, *settings: Any, **named: Unpack[Settings]
    ) -> Tensor:
        """Like `conv_dgrad`. With an attributes object the operands are the other way round."""
        node = _convolution_of(classes.ConvolutionWgradAttributes, settings, named)
        return Operations.conv_wgrad(self, loss, image, node)

    @beside(Operations.matmul)
    def matmul(
        self,
        A: Tensor,
        B: Tensor,
        compute_data_type: Any = NOT_SET,
        padding: float = 0.0,
        name: str = "",
    ) -> Tensor:
        """`padding` has no effect, since every matrix of a batch has its full size."""
        node = described(classes.MatmulAttributes, compute_data_type, name)
        return Operations.matmul(self, A, B, node)

    @beside(Operations.moe_grouped_matmul)
    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        mode: MoeGroupedMatmulMode = MoeGroupedMatmulMode.NONE,
        compute_data_type: Any = DataType.FLOAT,
        top_k: int = 0,
        name: str = "",
    ) -> Tensor:
        node = described(classes.MoeGroupedMatmulAttributes, compute_data_type, name)
        operands = (token, weight, first_token_offset, token_index, token_ks)
        node.set_mode(mode).set_top_k(top_k)
        output = Operations.moe_grouped_matmul(self, *operands, node)
        relabel(output, "Output")
        return output

    @beside(Operations.moe_grouped_matmul_bwd)
    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        compute_data_type: Any = DataType.FLOAT,
        name: str = "",
    ) -> Tensor:
        node = described(classes.MoeGroupedMatmulBwdAttributes, compute_data_type, name)
        dweight = Operations.moe_grouped_matmul_bwd(self, doutput, token, first_token_offset, node)
        relabel(dweight, "DWeight")
        return dweight

    @beside(Operations.block_scale_quantize)
    def block_scale_quantize(
        self,
        input: Tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Returns y and the scales."""
        node = described(classes.BlockScaleQuantizeAttributes, compute_data_type, name)
        node.set_block_size(block_size).set_axis(axis).set_transpose(transpose)
        y, scale = Operations.block_scale_quantize(self, input, node)
        relabel(scale, "scale")
        return [y, scale]

    @beside(Operations.block_scale_dequantize)
    def block_scale_dequantize(
        self,
        input: Tensor,
        descale: Tensor,
        block_size: int | Iterable[int],
        is_negative_scale: bool = False,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        node = described(classes.BlockScaleDequantizeAttributes, compute_data_type, name)
        node.set_block_size(block_size).set_is_negative_scale(is_negative_scale)
        return Operations.block_scale_dequantize(self, input, descale, node)
