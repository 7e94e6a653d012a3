"""Reduction over the axes on which the output has size 1."""

from hipdnn_backend.model.data_types import is_float
from hipdnn_backend.model.enums import ReductionMode
from hipdnn_backend.model.errors import GraphError
from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    broadcasts_to,
    given_dims,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.tensor import Dims, TensorSpec, channels_last_order


@operation(
    "ReductionAttributes",
    tag=18,
    descriptor="REDUCTION_DESCRIPTOR",
    operation_type="REDUCTION_EXT",
    attributes="OPERATION_REDUCTION_{}DESC",
    compute_attribute="REDUCTION_COMP_TYPE",
    json=JsonLayout(nested_ports=False),
)
class Reduction(Operation):
    mode: ReductionMode = setting("=REDUCTION_OPERATOR")
    x: TensorSpec = reads(wire="in_tensor_uid")
    y: TensorSpec = writes(wire="out_tensor_uid")
    is_deterministic: bool = setting("=REDUCTION_IS_DETERMINISTIC", default=False)

    @property
    def axes(self) -> Dims:
        return tuple(axis for axis, size in enumerate(self.x.dims) if size != self.y.dims[axis])

    @property
    def is_exact(self) -> bool:
        """Whether it computes in integers."""
        inexact = (ReductionMode.AVG, ReductionMode.NORM2)
        return not is_float(self.x.data_type) and self.mode not in inexact

    def expected_outputs(self) -> dict[str, Expected]:
        dims = given_dims("y", self.y)
        if len(dims) != self.x.rank or not broadcasts_to(dims, self.x.dims) or not self.axes:
            raise GraphError(
                f"y {self.y.label} with dims {list(dims)} is no reduction of "
                f"x {list(self.x.dims)}: each dim must be x's or 1, and at least one must shrink"
            )
        return {"y": Expected(dims, channels_last_order(len(dims)))}
