"""Batch normalisation. Statistics run over every axis but 1."""

from hipdnn_backend.model.errors import require
from hipdnn_backend.model.operation import (
    Expected,
    Operation,
    check_dims,
    check_rank,
    check_scalar,
    operation,
    reads,
    writes,
)
from hipdnn_backend.model.rules import Together
from hipdnn_backend.model.tensor import TensorSpec

SAVED_STATISTICS = Together(("mean", "inv_variance"))
DEFAULT_EPSILON = 1e-5
_PEER_STATS = "peer_stats_tensor_uid"


def _per_channel(node: Operation, x: TensorSpec, *ports: str) -> Expected:
    """Check that the input `ports` hold a value a channel, and describe such an output."""
    check_rank("x", x, 2)
    dims = (1, x.dims[1]) + (1,) * (x.rank - 2)
    for port in ports:
        check_dims(port, getattr(node, port), dims, loose=True)
    return Expected(dims, Expected.like(x).order, trailing_ones_optional=True)


@operation(
    "BatchnormInferenceAttributes",
    tag=1,
    descriptor="BATCHNORM_INFERENCE_DESCRIPTOR_EXT",
    operation_type="BATCHNORM_INFERENCE_EXT",
    attributes="OPERATION_BATCHNORM_INFERENCE_{}_EXT",
    compute_attribute="BATCHNORM_INF_COMP_TYPE_EXT",
)
class BatchnormInference(Operation):
    x: TensorSpec = reads(becomes="y")
    mean: TensorSpec = reads()
    inv_variance: TensorSpec = reads()
    scale: TensorSpec = reads()
    bias: TensorSpec = reads()
    y: TensorSpec = writes()

    def expected_outputs(self) -> dict[str, Expected]:
        _per_channel(self, self.x, "mean", "inv_variance", "scale", "bias")
        return {"y": Expected.like(self.x)}


@operation(
    "BatchnormInferenceAttributesVarianceExt",
    tag=8,
    descriptor="BATCHNORM_INFERENCE_VARIANCE_DESCRIPTOR_EXT",
    operation_type="BATCHNORM_INFERENCE_VARIANCE_EXT",
    attributes="OPERATION_BATCHNORM_INFERENCE_VARIANCE_{}_EXT",
    compute_attribute="BATCHNORM_INF_VAR_COMP_TYPE_EXT",
)
class BatchnormInferenceVariance(Operation):
    x: TensorSpec = reads(becomes="y")
    mean: TensorSpec = reads()
    variance: TensorSpec = reads()
    scale: TensorSpec = reads()
    bias: TensorSpec = reads()
    y: TensorSpec = writes()
    epsilon: TensorSpec = reads()

    def expected_outputs(self) -> dict[str, Expected]:
        _per_channel(self, self.x, "mean", "variance", "scale", "bias")
        check_scalar("epsilon", self.epsilon)
        return {"y": Expected.like(self.x)}


@operation(
    "BatchnormAttributes",
    tag=4,
    descriptor="BATCHNORM_DESCRIPTOR_EXT",
    operation_type="BATCHNORM_EXT",
    attributes="OPERATION_BATCHNORM_{}_EXT",
    compute_attribute="BATCHNORM_COMP_TYPE_EXT",
)
class Batchnorm(Operation):
    """Training: normalises by the batch's own statistics."""

    x: TensorSpec = reads(becomes="y")
    scale: TensorSpec = reads()
    bias: TensorSpec = reads()
    epsilon: TensorSpec = reads()
    peer_stats: tuple[TensorSpec, ...] = reads(wire=_PEER_STATS, default=())
    prev_running_mean: TensorSpec | None = reads(default=None, becomes="next_running_mean")
    prev_running_variance: TensorSpec | None = reads(default=None, becomes="next_running_variance")
    momentum: TensorSpec | None = reads(default=None)
    y: TensorSpec = writes()
    mean: TensorSpec | None = writes(default=None)
    inv_variance: TensorSpec | None = writes(default=None)
    next_running_mean: TensorSpec | None = writes(default=None)
    next_running_variance: TensorSpec | None = writes(default=None)

    RULES = (
        SAVED_STATISTICS,
        Together(
            (
                "momentum",
                "prev_running_mean",
                "prev_running_variance",
                "next_running_mean",
                "next_running_variance",
            )
        ),
    )

    def expected_outputs(self) -> dict[str, Expected]:
        channel = _per_channel(
            self, self.x, "scale", "bias", "prev_running_mean", "prev_running_variance"
        )
        check_scalar("epsilon", self.epsilon)
        check_scalar("momentum", self.momentum)
        require(
            self.x.volume > self.x.dims[1],
            f"training needs more than one value a channel; x has dims {list(self.x.dims)}",
        )
        statistics = ("mean", "inv_variance", "next_running_mean", "next_running_variance")
        return {"y": Expected.like(self.x), **dict.fromkeys(statistics, channel)}


@operation(
    "BatchnormBackwardAttributes",
    tag=3,
    descriptor="BATCHNORM_BACKWARD_DESCRIPTOR_EXT",
    operation_type="BATCHNORM_BACKWARD_EXT",
    attributes="OPERATION_BATCHNORM_BACKWARD_{}_EXT",
    compute_attribute="BATCHNORM_BACKWARD_COMP_TYPE_EXT",
)
class BatchnormBackward(Operation):
    """Without saved statistics it recomputes them, with DEFAULT_EPSILON."""

    dy: TensorSpec = reads(becomes="dx")
    x: TensorSpec = reads(becomes="dx")
    mean: TensorSpec | None = reads(default=None)
    inv_variance: TensorSpec | None = reads(default=None)
    scale: TensorSpec = reads()
    peer_stats: tuple[TensorSpec, ...] = reads(wire=_PEER_STATS, default=())
    dx: TensorSpec = writes()
    dscale: TensorSpec = writes()
    dbias: TensorSpec = writes()

    RULES = (SAVED_STATISTICS,)

    def expected_outputs(self) -> dict[str, Expected]:
        channel = _per_channel(self, self.x, "scale", "mean", "inv_variance")
        check_dims("dy", self.dy, self.x.dims)
        return {"dx": Expected.like(self.x), "dscale": channel, "dbias": channel}
