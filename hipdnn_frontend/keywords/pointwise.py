"""A method for each pointwise mode, and reduction."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Concatenate, cast

from hipdnn_backend.model import Pointwise, ReductionMode, dense_strides
from hipdnn_backend.model import PointwiseMode as Mode
from hipdnn_backend.model.tensor import channels_last_order
from hipdnn_frontend.arguments import instance, real
from hipdnn_frontend.attributes.classes import PointwiseAttributes, ReductionAttributes
from hipdnn_frontend.keywords.calls import NOT_SET, beside, described
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.tensors import Tensor

_OF_ONE_ELEMENT = {
    **{ReductionMode[name]: Mode.IDENTITY for name in ("ADD", "AVG", "MAX", "MIN", "MUL")},
    **{ReductionMode[name]: Mode.ABS for name in ("AMAX", "NORM1", "NORM2")},
}


def _node(mode: Mode, compute_data_type: Any, name: str) -> PointwiseAttributes:
    return described(PointwiseAttributes, compute_data_type, name).set_mode(mode)


def _apply(graph: Operations, attributes: PointwiseAttributes, *inputs: Tensor) -> Tensor:
    operands: list[Any] = [instance(tensor, Tensor) for tensor in inputs]
    return graph.pointwise(*operands, attributes=attributes)  # type: ignore[misc]


def _clipped(
    attributes: PointwiseAttributes, slope: float | None, lower: float | None, upper: float | None
) -> PointwiseAttributes:
    attributes.set_relu_lower_clip_slope(slope)
    return attributes.set_relu_lower_clip(lower).set_relu_upper_clip(upper)


def reduction_over_nothing(values: dict[str, Any]) -> Pointwise | None:
    """The format refuses a reduction in which no axis shrinks, as with a batch of 1."""
    x, y, mode = values["x"], values["y"], _OF_ONE_ELEMENT.get(values["mode"])
    if x.dims != y.dims or mode is None:
        return None
    strides = y.strides or dense_strides(y.dims, channels_last_order(y.rank))
    common = {key: values[key] for key in ("name", "compute_data_type")}
    return Pointwise(mode=mode, in_0=x, out_0=dataclasses.replace(y, strides=strides), **common)


# The families of methods differ only in what cuDNN calls their operands.


def _unary(
    graph: Operations, mode: Mode, input: Tensor, compute_data_type: Any = NOT_SET, name: str = ""
) -> Tensor:
    return _apply(graph, _node(mode, compute_data_type, name), input)


def _binary(
    graph: Operations,
    mode: Mode,
    a: Tensor,
    b: Tensor,
    compute_data_type: Any = NOT_SET,
    name: str = "",
) -> Tensor:
    return _apply(graph, _node(mode, compute_data_type, name), a, b)


def _extremum(
    graph: Operations,
    mode: Mode,
    input0: Tensor,
    input1: Tensor,
    compute_data_type: Any = NOT_SET,
    name: str = "",
) -> Tensor:
    return _binary(graph, mode, input0, input1, compute_data_type, name)


def _comparison(
    graph: Operations,
    mode: Mode,
    input: Tensor,
    comparison: Tensor,
    compute_data_type: Any = NOT_SET,
    name: str = "",
) -> Tensor:
    return _binary(graph, mode, input, comparison, compute_data_type, name)


def _gradient(
    graph: Operations,
    mode: Mode,
    loss: Tensor,
    input: Tensor,
    compute_data_type: Any = NOT_SET,
    name: str = "",
) -> Tensor:
    return _binary(graph, mode, loss, input, compute_data_type, name)


def _method[**Parameters](
    family: Callable[Concatenate[Operations, Mode, Parameters], Tensor], mode: Mode
) -> Callable[Concatenate[Operations, Parameters], Tensor]:
    return cast(Callable[..., Tensor], functools.partialmethod(family, mode))


class PointwiseCalls(Operations):
    abs = _method(_unary, Mode.ABS)
    ceil = _method(_unary, Mode.CEIL)
    elu = _method(_unary, Mode.ELU_FWD)
    erf = _method(_unary, Mode.ERF)
    exp = _method(_unary, Mode.EXP)
    floor = _method(_unary, Mode.FLOOR)
    gelu = _method(_unary, Mode.GELU_FWD)
    gelu_approx_tanh = _method(_unary, Mode.GELU_APPROX_TANH_FWD)
    identity = _method(_unary, Mode.IDENTITY)
    log = _method(_unary, Mode.LOG)
    logical_not = _method(_unary, Mode.LOGICAL_NOT)
    neg = _method(_unary, Mode.NEG)
    reciprocal = _method(_unary, Mode.RECIPROCAL)
    rsqrt = _method(_unary, Mode.RSQRT)
    sigmoid = _method(_unary, Mode.SIGMOID_FWD)
    sin = _method(_unary, Mode.SIN)
    softplus = _method(_unary, Mode.SOFTPLUS_FWD)
    sqrt = _method(_unary, Mode.SQRT)
    tan = _method(_unary, Mode.TAN)
    tanh = _method(_unary, Mode.TANH_FWD)

    add = _method(_binary, Mode.ADD)
    add_square = _method(_binary, Mode.ADD_SQUARE)
    div = _method(_binary, Mode.DIV)
    logical_and = _method(_binary, Mode.LOGICAL_AND)
    logical_or = _method(_binary, Mode.LOGICAL_OR)
    mul = _method(_binary, Mode.MUL)
    sub = _method(_binary, Mode.SUB)

    max = _method(_extremum, Mode.MAX)
    min = _method(_extremum, Mode.MIN)

    cmp_eq = _method(_comparison, Mode.CMP_EQ)
    cmp_ge = _method(_comparison, Mode.CMP_GE)
    cmp_gt = _method(_comparison, Mode.CMP_GT)
    cmp_le = _method(_comparison, Mode.CMP_LE)
    cmp_lt = _method(_comparison, Mode.CMP_LT)
    cmp_neq = _method(_comparison, Mode.CMP_NEQ)

    elu_backward = _method(_gradient, Mode.ELU_BWD)
    gelu_approx_tanh_backward = _method(_gradient, Mode.GELU_APPROX_TANH_BWD)
    gelu_backward = _method(_gradient, Mode.GELU_BWD)
    sigmoid_backward = _method(_gradient, Mode.SIGMOID_BWD)
    softplus_backward = _method(_gradient, Mode.SOFTPLUS_BWD)
    tanh_backward = _method(_gradient, Mode.TANH_BWD)

    def bias(
        self, input: Tensor, bias: Tensor, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> Tensor:
        return self.add(input, bias, compute_data_type, name)

    def scale(
        self, input: Tensor, scale: Tensor, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> Tensor:
        return self.mul(input, scale, compute_data_type, name)

    def relu(
        self,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        node = _node(Mode.RELU_FWD, compute_data_type, name)
        return _apply(self, _clipped(node, negative_slope, lower_clip, upper_clip), input)

    def relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        node = _node(Mode.RELU_BWD, compute_data_type, name)
        return _apply(self, _clipped(node, negative_slope, lower_clip, upper_clip), loss, input)

    def leaky_relu(
        self, input: Tensor, negative_slope: float, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> Tensor:
        return self.relu(input, real(negative_slope), None, None, compute_data_type, name)

    def leaky_relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        slope = real(negative_slope)
        return self.relu_backward(loss, input, slope, None, None, compute_data_type, name)

    def swish(
        self,
        input: Tensor,
        swish_beta: float | None = None,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        node = _node(Mode.SWISH_FWD, compute_data_type, name)
        return _apply(self, node.set_swish_beta(swish_beta), input)

    def swish_backward(
        self,
        loss: Tensor,
        input: Tensor,
        compute_data_type: Any = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> Tensor:
        node = _node(Mode.SWISH_BWD, compute_data_type, name)
        return _apply(self, node.set_swish_beta(swish_beta), loss, input)

    def gen_index(
        self, input: Tensor, axis: int, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> Tensor:
        """Each element's position along `axis`."""
        return _apply(self, _node(Mode.GEN_INDEX, compute_data_type, name).set_axis(axis), input)

    def binary_select(
        self,
        input0: Tensor,
        input1: Tensor,
        mask: Tensor,
        compute_data_type: Any = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`input0` where `mask` is true, and elsewhere `input1`."""
        node = _node(Mode.BINARY_SELECT, compute_data_type, name)
        return _apply(self, node, input0, input1, mask)

    @beside(Operations.reduction)
    def reduction(
        self, input: Tensor, mode: ReductionMode, compute_data_type: Any = NOT_SET, name: str = ""
    ) -> Tensor:
        """The caller sets the result's dims, with 1 on the axes to reduce."""
        node = described(ReductionAttributes, compute_data_type, name).set_mode(mode)
        node._amend = reduction_over_nothing
        return Operations.reduction(self, input, node)
