"""Convolution and its two gradients. The group count is x's channels over w's."""

from dataclasses import dataclass

from hipdnn_backend.model.enums import ConvolutionMode
from hipdnn_backend.model.errors import GraphError
from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    check_dims,
    check_rank,
    given_dims,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.operations.windows import Window, check_per_axis, slide
from hipdnn_backend.model.tensor import Dims, TensorSpec

_JSON = JsonLayout(settings_key="parameters")


@dataclass(frozen=True, kw_only=True)
class Convolution(Operation):
    """What the three directions share; the gradients carry the forward parameters."""

    pre_padding: Dims = setting("=CONVOLUTION_PRE_PADDINGS")
    post_padding: Dims = setting("=CONVOLUTION_POST_PADDINGS")
    stride: Dims = setting("=CONVOLUTION_FILTER_STRIDES")
    dilation: Dims = setting("=CONVOLUTION_DILATIONS")
    conv_mode: ConvolutionMode = setting("=CONVOLUTION_CONV_MODE")

    def windows(self, filter_dims: Dims) -> list[Window]:
        per_axis = (
            filter_dims[2:],
            self.stride,
            self.dilation,
            self.pre_padding,
            self.post_padding,
        )
        return [Window(*values) for values in zip(*per_axis, strict=True)]

    def forward_dims(self, image: TensorSpec, filters: TensorSpec) -> Dims:
        check_rank("the image", image, 3)
        check_rank("the filter", filters, image.rank, image.rank)
        check_per_axis(self, image.rank - 2, pre_padding=0, post_padding=0, stride=1, dilation=1)
        if min(image.dims + filters.dims) < 1:
            raise GraphError(f"{list(image.dims)} and {list(filters.dims)} must be at least 1")
        groups, remainder = divmod(image.dims[1], filters.dims[1])
        if remainder or filters.dims[0] % groups:
            raise GraphError(
                f"image {image.label} {list(image.dims)} and filter {filters.label} "
                f"{list(filters.dims)} form no whole groups: the filter is [K, C / groups, ...], "
                "and groups must divide K"
            )
        return (image.dims[0], filters.dims[0], *slide(self.windows(filters.dims), image.dims[2:]))


@operation(
    "ConvolutionFwdAttributes",
    tag=5,
    descriptor="CONVOLUTION_FORWARD_DESCRIPTOR",
    operation_type="CONVOLUTION_FORWARD_EXT",
    attributes="OPERATION_CONVOLUTION_FORWARD_{}",
    compute_attribute="CONVOLUTION_COMP_TYPE",
    json=_JSON,
)
class ConvolutionFwd(Convolution):
    x: TensorSpec = reads()
    w: TensorSpec = reads()
    y: TensorSpec = writes()

    def expected_outputs(self) -> dict[str, Expected]:
        return {"y": Expected.like(self.x, self.forward_dims(self.x, self.w))}


@operation(
    "ConvolutionBwdAttributes",
    tag=6,
    descriptor="CONVOLUTION_BACKWARD_DATA_DESCRIPTOR",
    operation_type="CONVOLUTION_BACKWARD_DATA_EXT",
    attributes="OPERATION_CONVOLUTION_BWD_DATA_{}",
    compute_attribute="CONVOLUTION_COMP_TYPE",
    json=_JSON,
)
class ConvolutionBwd(Convolution):
    """The gradient of the data."""

    dy: TensorSpec = reads()
    w: TensorSpec = reads()
    dx: TensorSpec = writes()

    def expected_outputs(self) -> dict[str, Expected]:
        dims = given_dims("dx", self.dx)
        check_dims("dy", self.dy, self.forward_dims(self.dx, self.w))
        return {"dx": Expected.like(self.dy, dims)}


@operation(
    "ConvolutionWrwAttributes",
    tag=7,
    descriptor="CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR",
    operation_type="CONVOLUTION_BACKWARD_WEIGHTS_EXT",
    attributes="OPERATION_CONVOLUTION_BWD_FILTER_{}",
    compute_attribute="CONVOLUTION_COMP_TYPE",
    json=_JSON,
)
class ConvolutionWrw(Convolution):
    """The gradient of the weights."""

    x: TensorSpec = reads()
    dy: TensorSpec = reads()
    dw: TensorSpec = writes()

    def expected_outputs(self) -> dict[str, Expected]:
        dims = given_dims("dw", self.dw)
        check_dims("dy", self.dy, self.forward_dims(self.x, self.dw))
        return {"dw": Expected.like(self.x, dims)}
