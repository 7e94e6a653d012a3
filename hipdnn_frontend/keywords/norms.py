"""Batchnorm, layernorm and RMSNorm. An output that a call does not have is None in its list."""

from collections.abc import Iterable
from typing import Any

from hipdnn_backend.model import NormFwdPhase
from hipdnn_frontend.arguments import instance
from hipdnn_frontend.attributes import classes
from hipdnn_frontend.keywords.calls import NOT_SET, beside, described, relabel
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor


class NormCalls(Operations):
    @beside(Operations.batchnorm)
    def batchnorm(
        self,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        in_running_mean: Tensor | None,
        in_running_var: Tensor | None,
        epsilon: Tensor,
        momentum: Tensor | None,
        peer_stats: Iterable[Tensor] = (),
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Returns y, mean, inv_variance, and the next running mean and variance."""
        node = described(classes.BatchnormAttributes, compute_data_type, name)
        node.set_epsilon(epsilon).set_peer_stats(peer_stats)
        if in_running_mean or in_running_var:
            node.set_prev_running_mean(in_running_mean).set_prev_running_variance(in_running_var)
            node.set_momentum(momentum)
        outputs = Operations.batchnorm(self, input, scale, bias, node)
        relabel(outputs[4], "NEXT_RUNNING_VAR")
        return outputs

    @beside(Operations.batchnorm_inference)
    def batchnorm_inference(
        self,
        input: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        node = described(classes.BatchnormInferenceAttributes, compute_data_type, name)
        return Operations.batchnorm_inference(self, input, mean, inv_variance, scale, bias, node)

    @beside(Operations.batchnorm_backward)
    def batchnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None,
        inv_variance: Tensor | None,
        peer_stats: Iterable[Tensor] = (),
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Returns dx, dscale and dbias."""
        node = described(classes.BatchnormBackwardAttributes, compute_data_type, name)
        node.set_mean(mean).set_inv_variance(inv_variance).set_peer_stats(peer_stats)
        return Operations.batchnorm_backward(self, grad, input, scale, node)

    @beside(Operations.layernorm)
    def layernorm(
        self,
        norm_forward_phase: NormFwdPhase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        epsilon: Tensor,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Returns y, and in the TRAINING phase mean and inv_variance."""
        node = described(classes.LayernormAttributes, compute_data_type, name)
        node.set_forward_phase(norm_forward_phase).set_epsilon(epsilon)
        return list(Operations.layernorm(self, input, scale, bias, node))

    @beside(Operations.layernorm_backward)
    def layernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None,
        inv_variance: Tensor | None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Returns dx, dscale and dbias."""
        node = described(classes.LayernormBackwardAttributes, compute_data_type, name)
        node.set_mean(mean).set_inv_variance(inv_variance)
        return list(Operations.layernorm_backward(self, grad, input, scale, node))

    @beside(Operations.rmsnorm)
    def rmsnorm(
        self,
        norm_forward_phase: NormFwdPhase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Returns y, and in the TRAINING phase the inverse RMS. `epsilon` is required."""
        node = described(classes.RMSNormAttributes, compute_data_type, name)
        node.set_forward_phase(norm_forward_phase).set_bias(bias)
        node.set_epsilon(required_epsilon(epsilon))
        y, inv_rms = Operations.rmsnorm(self, input, scale, node)
        relabel(inv_rms, "INV_VARIANCE")
        return [y, inv_rms]

    @beside(Operations.rmsnorm_backward)
    def rmsnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        inv_variance: Tensor,
        has_dbias: bool,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Returns dx, dscale, and dbias if `has_dbias`."""
        node = described(classes.RMSNormBackwardAttributes, compute_data_type, name)
        node.set_compute_dbias(has_dbias)
        dx, dscale, dbias = Operations.rmsnorm_backward(
            self, grad, input, scale, inv_variance, node
        )
        relabel(dscale, "Dscale")
        relabel(dbias, "Dbias")
        return [dx, dscale, dbias]


def required_epsilon(epsilon: Tensor | None) -> Tensor:
    """It follows an optional bias, so a Python signature cannot require it."""
    if epsilon is None:
        raise TypeError("missing the required argument 'epsilon'")
    return instance(epsilon, Tensor)
