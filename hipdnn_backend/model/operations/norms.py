"""Layernorm and RMSNorm, which normalise trailing logical dims."""

from hipdnn_backend.model.enums import NormFwdPhase
from hipdnn_backend.model.errors import GraphError, require
from hipdnn_backend.model.operation import (
    Expected,
    JsonLayout,
    Operation,
    check_dims,
    check_rank,
    check_scalar,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.operations.batchnorm import SAVED_STATISTICS
from hipdnn_backend.model.tensor import Dims, TensorSpec


def _layernorm_axes(x: TensorSpec, scale: TensorSpec, count: int) -> Dims:
    if count <= 0:
        count = scale.rank
        if scale.rank == x.rank:
            while count > 1 and scale.dims[-count] == 1:
                count -= 1
    require(count <= x.rank, f"cannot normalise {count} dims of x with dims {list(x.dims)}")
    return tuple(range(x.rank - count, x.rank))


def _rmsnorm_axes(x: TensorSpec, scale: TensorSpec) -> Dims:
    check_rank("x", x, 2)
    count = 1
    while count < min(x.rank - 1, scale.rank) and scale.dims[-count - 1] == x.dims[-count - 1]:
        count += 1
    return tuple(range(x.rank - count, x.rank))


def _statistics(x: TensorSpec, scale: TensorSpec, axes: Dims) -> Expected:
    """Check that `scale` spans exactly the normalised axes, and describe a statistic."""
    normalised = x.dims[axes[0] :]
    if (1,) * (x.rank - scale.rank) + scale.dims != (1,) * axes[0] + normalised:
        raise GraphError(
            f"scale {scale.label} has dims {list(scale.dims)}, but x {list(x.dims)} is normalised "
            f"over {list(normalised)}; give it those, with or without leading 1s"
        )
    dims = x.dims[: axes[0]] + (1,) * len(axes)
    return Expected(dims, Expected.like(x).order, trailing_ones_optional=True)


@operation(
    "LayernormAttributes",
    tag=11,
    descriptor="LAYERNORM_DESCRIPTOR_EXT",
    operation_type="LAYERNORM_EXT",
    attributes="OPERATION_LAYERNORM_{}_EXT",
    compute_attribute="LAYERNORM_COMP_TYPE_EXT",
    json=JsonLayout(integer_enums=True),
)
class Layernorm(Operation):
    x: TensorSpec = reads(becomes="y")
    scale: TensorSpec = reads()
    bias: TensorSpec = reads()
    epsilon: TensorSpec = reads()
    y: TensorSpec = writes()
    normalized_dim_count: int = setting(default=0)
    mean: TensorSpec | None = writes(default=None)
    inv_variance: TensorSpec | None = writes(default=None)
    forward_phase: NormFwdPhase = setting("FWD_PHASE")

    RULES = (SAVED_STATISTICS,)

    @property
    def axes(self) -> Dims:
        """The normalised axes. A count of 0 or less follows from the scale's dims."""
        return _layernorm_axes(self.x, self.scale, self.normalized_dim_count)

    def expected_outputs(self) -> dict[str, Expected]:
        statistic = _statistics(self.x, self.scale, self.axes)
        check_dims("bias", self.bias, self.scale.dims)
        check_scalar("epsilon", self.epsilon)
        return {"y": Expected.like(self.x), "mean": statistic, "inv_variance": statistic}


@operation(
    "LayernormBackwardAttributes",
    tag=20,
    descriptor="LAYERNORM_BACKWARD_DESCRIPTOR_EXT",
    operation_type="LAYERNORM_BACKWARD_EXT",
    attributes="OPERATION_LAYERNORM_BACKWARD_{}_EXT",
    compute_attribute="LAYERNORM_BACKWARD_COMP_TYPE_EXT",
)
class LayernormBackward(Operation):
    """Without saved statistics it recomputes them, with `epsilon` or DEFAULT_EPSILON."""

    dy: TensorSpec = reads(becomes="dx")
    x: TensorSpec = reads(becomes="dx")
    scale: TensorSpec = reads()
    mean: TensorSpec | None = reads(default=None)
    inv_variance: TensorSpec | None = reads(default=None)
    epsilon: TensorSpec | None = reads(default=None)
    dx: TensorSpec = writes()
    dscale: TensorSpec = writes()
    dbias: TensorSpec = writes()
    normalized_dim_count: int = setting("=LAYERNORM_BACKWARD_NORMALIZED_DIM_COUNT_EXT", default=0)

    RULES = (SAVED_STATISTICS,)

    @property
    def axes(self) -> Dims:
        return _layernorm_axes(self.x, self.scale, self.normalized_dim_count)

    def expected_outputs(self) -> dict[str, Expected]:
        statistic = _statistics(self.x, self.scale, self.axes)
        check_dims("dy", self.dy, self.x.dims)
        check_dims("mean", self.mean, statistic.dims, loose=True)
        check_dims("inv_variance", self.inv_variance, statistic.dims, loose=True)
        check_scalar("epsilon", self.epsilon)
        parameter = Expected.like(self.scale)
        return {"dx": Expected.like(self.x), "dscale": parameter, "dbias": parameter}


@operation(
    "RMSNormAttributes",
    tag=10,
    descriptor="RMSNORM_DESCRIPTOR_EXT",
    operation_type="RMSNORM_EXT",
    attributes="OPERATION_RMSNORM_{}_EXT",
    compute_attribute="RMSNORM_COMP_TYPE_EXT",
    json=JsonLayout(writes_null=False),
)
class RMSNorm(Operation):
    x: TensorSpec = reads(becomes="y")
    scale: TensorSpec = reads()
    epsilon: TensorSpec = reads()
    y: TensorSpec = writes()
    bias: TensorSpec | None = reads(default=None)
    inv_rms: TensorSpec | None = writes(default=None)
    forward_phase: NormFwdPhase = setting("FWD_PHASE")

    @property
    def axes(self) -> Dims:
        """The longest trailing run on which the scale's dims equal x's; never axis 0."""
        return _rmsnorm_axes(self.x, self.scale)

    def expected_outputs(self) -> dict[str, Expected]:
        statistic = _statistics(self.x, self.scale, self.axes)
        check_dims("bias", self.bias, self.scale.dims)
        check_scalar("epsilon", self.epsilon)
        return {"y": Expected.like(self.x), "inv_rms": statistic}


@operation(
    "RMSNormBackwardAttributes",
    tag=17,
    descriptor="RMSNORM_BACKWARD_DESCRIPTOR_EXT",
    operation_type="RMSNORM_BACKWARD_EXT",
    attributes="OPERATION_RMSNORM_BACKWARD_{}_EXT",
    compute_attribute="RMSNORM_BACKWARD_COMP_TYPE_EXT",
    json=JsonLayout(writes_null=False),
)
class RMSNormBackward(Operation):
    dy: TensorSpec = reads(becomes="dx")
    x: TensorSpec = reads(becomes="dx")
    scale: TensorSpec = reads()
    inv_rms: TensorSpec = reads()
    dx: TensorSpec = writes()
    dscale: TensorSpec = writes()
    dbias: TensorSpec | None = writes(default=None)

    @property
    def axes(self) -> Dims:
        return _rmsnorm_axes(self.x, self.scale)

    def expected_outputs(self) -> dict[str, Expected]:
        statistic = _statistics(self.x, self.scale, self.axes)
        check_dims("dy", self.dy, self.x.dims)
        check_dims("inv_rms", self.inv_rms, statistic.dims, loose=True)
        parameter = Expected.like(self.scale)
        return {"dx": Expected.like(self.dy), "dscale": parameter, "dbias": parameter}
