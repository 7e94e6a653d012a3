"""Instance norm, adaptive layernorm and genstats, made of reductions and pointwise nodes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from hipdnn_backend.model import DataType, Dims, NormFwdPhase, Pointwise, ReductionMode
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.operations.batchnorm import DEFAULT_EPSILON
from hipdnn_frontend.arguments import instance, text
from hipdnn_frontend.attributes.classes import ReductionAttributes
from hipdnn_frontend.data_types import as_data_type
from hipdnn_frontend.keywords.calls import NOT_SET, described
from hipdnn_frontend.keywords.norms import required_epsilon
from hipdnn_frontend.keywords.pointwise import PointwiseCalls, reduction_over_nothing
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor

DimsRule = Callable[[Dims], Dims]
"""A reduction's dims from those of its input, which are known only at validation."""


def _per_instance(dims: Dims) -> Dims:
    return dims[:2] + (1,) * (len(dims) - 2)


def _per_channel(dims: Dims) -> Dims:
    return (1, *_per_instance(dims)[1:])


def _checking(rule: DimsRule, expected: DimsRule, **tensors: Tensor | None) -> DimsRule:
    """Adds a check of operands' dims, which pointwise nodes would only broadcast."""

    def checked(dims: Dims) -> Dims:
        wanted = list(expected(dims))
        for port, tensor in tensors.items():
            given = wanted if tensor is None else tensor.get_dim()
            require(given == wanted, f"{port} has dims {given}, not {wanted}")
        return rule(dims)

    return checked


def _where_constant(scale: Tensor) -> DimsRule:
    """Keeps the batch, and the axes along which `scale` does not vary."""

    def rule(dims: Dims) -> Dims:
        sizes = scale.get_dim()
        require(len(sizes) == len(dims), f"scale has dims {sizes}, but x has rank {len(dims)}")
        pairs = zip(dims[1:], sizes[1:], strict=True)
        return (dims[0], *(size if own == 1 else 1 for size, own in pairs))

    return rule


class _Steps:
    """Adds the nodes of one call. Values between them are wide, whatever the graph's defaults."""

    def __init__(self, graph: PointwiseCalls, kind: str, compute_data_type: Any, name: str) -> None:
        self._graph = graph
        self._first = len(graph._nodes)
        self.name = text(name) or f"{kind}_{self._first}"
        self._compute = as_data_type(compute_data_type)
        is_set = self._compute is not NOT_SET
        is_double = (self._compute if is_set else graph.get_compute_data_type()) is DataType.DOUBLE
        self._wide = DataType.DOUBLE if is_double else DataType.FLOAT

    def _next_name(self) -> str:
        return f"{self.name}/{len(self._graph._nodes) - self._first}"

    def apply(self, method: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        result = method(*inputs, compute_data_type=self._compute, name=self._next_name())
        return result.set_data_type(self._wide)

    def reduce(self, mode: ReductionMode, x: Tensor, rule: DimsRule) -> Tensor:
        def set_dims(values: dict[str, Any]) -> Pointwise | None:
            values["y"] = dataclasses.replace(values["y"], dims=rule(values["x"].dims))
            return reduction_over_nothing(values)

        node = described(ReductionAttributes, self._compute, self._next_name()).set_mode(mode)
        node._amend = set_dims
        return Operations.reduction(self._graph, x, node).set_data_type(self._wide)

    def result(self, value: Tensor, suffix: str) -> Tensor:
        """A copy for the caller, whose choice of its type then rounds nothing else."""
        copy = self._graph.identity(value, self._compute, self._next_name())
        return copy.set_name(self.name + suffix)

    def statistics(self, x: Tensor, epsilon: Tensor, rule: DimsRule) -> tuple[Tensor, Tensor]:
        graph = self._graph
        mean = self.reduce(ReductionMode.AVG, x, rule)
        centered = self.apply(graph.sub, x, mean)
        variance = self.reduce(ReductionMode.AVG, self.apply(graph.mul, centered, centered), rule)
        # Programs give epsilon dims [1, 1, 1, 1], which would raise the rank of a smaller x.
        scalar = self.apply(functools.partial(Operations.reshape, graph, dims=[1]), epsilon)
        return mean, self.apply(graph.rsqrt, self.apply(graph.add, variance, scalar))

    def normalized(self, x: Tensor, mean: Tensor, inv_variance: Tensor) -> Tensor:
        return self.apply(self._graph.mul, self.apply(self._graph.sub, x, mean), inv_variance)

    def forward(
        self,
        phase: NormFwdPhase,
        x: Tensor,
        scale: Tensor,
        bias: Tensor | None,
        epsilon: Tensor,
        rule: DimsRule,
    ) -> list[Any]:
        is_training = instance(phase, NormFwdPhase) is NormFwdPhase.TRAINING
        _check_tensors((x, scale, epsilon), optional=(bias,))
        mean, inv_variance = self.statistics(x, epsilon, rule)
        y = self.apply(self._graph.mul, self.normalized(x, mean, inv_variance), scale)
        y = self.result(self.apply(self._graph.add, y, bias) if bias else y, "::Y")
        if not is_training:
            return [y, None, None]
        return [y, self.result(mean, "::MEAN"), self.result(inv_variance, "::INV_VARIANCE")]

    def backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        mean: Tensor | None,
        inv_variance: Tensor | None,
        rule: DimsRule,
    ) -> list[Tensor]:
        graph = self._graph
        _check_tensors((dy, x, scale), optional=(mean, inv_variance))
        if mean is None or inv_variance is None:
            if mean or inv_variance:
                raise TypeError("give both mean and inv_variance, or neither")
            epsilon = Tensor().set_compile_time_constant(DEFAULT_EPSILON, self._wide)
            mean, inv_variance = self.statistics(x, epsilon, rule)
        rule = _checking(rule, rule, mean=mean, inv_variance=inv_variance)
        rule = _checking(rule, lambda _: x._dims, grad=dy)
        normalized = self.normalized(x, mean, inv_variance)
        scaled = self.apply(graph.mul, dy, scale)
        shift = self.reduce(ReductionMode.AVG, scaled, rule)
        slope = self.reduce(ReductionMode.AVG, self.apply(graph.mul, scaled, normalized), rule)
        fitted = self.apply(graph.add, self.apply(graph.mul, normalized, slope), shift)
        dx = self.apply(graph.mul, self.apply(graph.sub, scaled, fitted), inv_variance)
        dscale, dbias = (
            self.reduce(ReductionMode.ADD, terms, lambda _: tuple(scale.get_dim()))
            for terms in (self.apply(graph.mul, dy, normalized), dy)
        )
        return list(map(self.result, (dx, dscale, dbias), ("::DX", "::DSCALE", "::DBIAS")))


def _check_tensors(required: tuple[Tensor, ...], optional: tuple[Tensor | None, ...]) -> None:
    """Before the first node, so that a refused call leaves none behind."""
    for tensor in (*required, *(each for each in optional if each is not None)):
        instance(tensor, Tensor)


class InstanceNormCalls(PointwiseCalls):
    def genstats(
        self, input: Tensor, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> list[Tensor]:
        """Returns each channel's sum, and its sum of squares."""
        steps = _Steps(self, "Genstats", compute_data_type, name)
        total, squares = (
            steps.reduce(ReductionMode.ADD, terms, _per_channel)
            for terms in (input, steps.apply(self.mul, input, input))
        )
        return [steps.result(total, "_sum_output"), steps.result(squares, "_sq_sum_output")]

    def instancenorm(
        self,
        norm_forward_phase: NormFwdPhase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        epsilon: Tensor,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Returns y, and in the TRAINING phase mean and inv_variance, both [N, C, 1, ...]."""
        steps = _Steps(self, "Instancenorm", compute_data_type, name)
        rule = _checking(_per_instance, _per_channel, scale=scale, bias=bias)
        return steps.forward(norm_forward_phase, input, scale, bias, epsilon, rule)

    def instancenorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None = None,
        inv_variance: Tensor | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Returns dx, dscale and dbias. Absent statistics are recomputed, with epsilon 1e-5."""
        steps = _Steps(self, "InstancenormBackward", compute_data_type, name)
        rule = _checking(_per_instance, _per_channel, scale=scale)
        return steps.backward(grad, input, scale, mean, inv_variance, rule)

    def adalayernorm(
        self,
        norm_forward_phase: NormFwdPhase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Any]:
        """Layernorm with a scale and bias for each batch entry. `epsilon` is required."""
        steps = _Steps(self, "Adalayernorm", compute_data_type, name)
        operands = (input, scale, bias, required_epsilon(epsilon))
        rule = _checking(_where_constant(scale), lambda _: scale._dims, bias=bias)
        return steps.forward(norm_forward_phase, *operands, rule)

    def adalayernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Returns dx, dscale and dbias."""
        steps = _Steps(self, "AdalayernormBackward", compute_data_type, name)
        return steps.backward(grad, input, scale, mean, inv_variance, _where_constant(scale))
