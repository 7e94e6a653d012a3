"""Pooling. An index is the winner's row-major position in the unpadded spatial dims."""

import math
from dataclasses import dataclass

from hipdnn_backend.model.data_types import TYPES
from hipdnn_backend.model.enums import PaddingMode, ResampleMode
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    check_dims,
    check_rank,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.operations.windows import Window, check_per_axis, slide
from hipdnn_backend.model.rules import Presence
from hipdnn_backend.model.tensor import Dims, TensorSpec

_JSON = JsonLayout(nested_ports=False, writes_null=False)


@dataclass(frozen=True, kw_only=True)
class Resample(Operation):
    pre_padding: Dims = setting("=RESAMPLE_PRE_PADDINGS")
    post_padding: Dims = setting("=RESAMPLE_POST_PADDINGS")
    stride: Dims = setting("=RESAMPLE_STRIDES")
    window: Dims = setting("=RESAMPLE_WINDOW_DIMS")
    resample_mode: ResampleMode = setting("=RESAMPLE_MODE")
    padding_mode: PaddingMode = setting("=RESAMPLE_PADDING_MODE", default=PaddingMode.NOT_SET)

    @property
    def windows(self) -> list[Window]:
        per_axis = zip(self.window, self.stride, self.pre_padding, self.post_padding, strict=True)
        return [Window(size, stride, 1, pre, post) for size, stride, pre, post in per_axis]

    def check_geometry(self, port: str, tensor: TensorSpec) -> None:
        check_rank(port, tensor, 3)
        check_per_axis(self, tensor.rank - 2, pre_padding=0, post_padding=0, stride=1, window=1)

    def check_index(self, index: TensorSpec | None, image_dims: Dims) -> None:
        if index is None:
            return
        require(self.resample_mode is ResampleMode.MAXPOOL, "only MAXPOOL has an index")
        info, last = TYPES[index.data_type], math.prod(image_dims[2:]) - 1
        require(
            info.kind == "integer" and info.signed and last <= info.largest,
            f"index {index.label} is {index.data_type.name}; "
            f"it needs a signed integer type that holds positions up to {last}",
        )


@operation(
    "ResampleFwdAttributes",
    tag=19,
    descriptor="RESAMPLE_FWD_DESCRIPTOR",
    operation_type="RESAMPLE_FWD",
    attributes="OPERATION_RESAMPLE_FWD_{}DESC",
    compute_attribute="RESAMPLE_COMP_TYPE",
    json=_JSON,
)
class ResampleFwd(Resample):
    x: TensorSpec = reads()
    y: TensorSpec = writes()
    index: TensorSpec | None = writes("IDX", default=None)
    generate_index: bool | None = setting(
        "=RESAMPLE_GENERATE_INDEX_EXT", default=None, trailing=True
    )

    def expected_outputs(self) -> dict[str, Expected]:
        self.check_geometry("x", self.x)
        self.check_index(self.index, self.x.dims)
        pooled = Expected.like(self.x, self.x.dims[:2] + slide(self.windows, self.x.dims[2:]))
        return {"y": pooled, "index": pooled}


@operation(
    "ResampleBwdAttributes",
    tag=21,
    descriptor="RESAMPLE_BWD_DESCRIPTOR",
    operation_type="RESAMPLE_BWD_EXT",
    attributes="OPERATION_RESAMPLE_BWD_{}DESC",
    compute_attribute="RESAMPLE_COMP_TYPE",
    json=_JSON,
)
class ResampleBwd(Resample):
    dy: TensorSpec = reads()
    dx: TensorSpec = writes()
    index: TensorSpec | None = reads("IDX", default=None)

    RULES = (Presence("index", True, when=("resample_mode", ResampleMode.MAXPOOL)),)

    def expected_outputs(self) -> dict[str, Expected]:
        self.check_geometry("dy", self.dy)
        pairs = zip(self.windows, self.dy.dims[2:], strict=True)
        shortest = tuple(window.shortest_length(positions) for window, positions in pairs)
        if self.dx.dims:
            check_rank("dx", self.dx, self.dy.rank, self.dy.rank)
        dims = self.dx.dims or self.dy.dims[:2] + shortest
        check_dims("dy", self.dy, dims[:2] + slide(self.windows, dims[2:]))
        check_dims("index", self.index, self.dy.dims)
        self.check_index(self.index, dims)
        return {"dx": Expected.like(self.dy, dims)}
