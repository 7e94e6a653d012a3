"""The range from which each float input is drawn, worked back from what its readers need."""

import math
from typing import NamedTuple

from hipdnn_backend import model
from hipdnn_backend.model import GraphSpec, Operation, ReductionMode, TensorSpec
from hipdnn_backend.model import PointwiseMode as Mode


class Domain(NamedTuple):
    """Uniform over [low, high]."""

    low: float
    high: float
    either_sign: bool = False
    with_zeros: bool = False
    whole: bool = False


POSITIVE = Domain(0.5, 2.0)
_NONZERO = Domain(0.5, 2.0, either_sign=True)
_FEW_VALUES = Domain(-1, 2, whole=True)

_BY_PORT = {
    **dict.fromkeys(("variance", "inv_variance", "inv_rms", "prev_running_variance"), POSITIVE),
    **dict.fromkeys(("descale_q", "descale_k", "descale_v"), Domain(0.5, 1.25)),
    **dict.fromkeys(("scale_o", "dropout_scale_inv", "descale_s"), POSITIVE),
    "scale_s": Domain(64, 256),
    "epsilon": Domain(1e-5, 1e-4),
    "momentum": Domain(0.05, 0.3),
    "dropout_scale": Domain(1.1, 1.5),
    "dropout_mask": Domain(1, 1, with_zeros=True),
    "divisor": _NONZERO,
}
_BY_MODE = {
    **{mode: {"in_0": POSITIVE} for mode in (Mode.LOG, Mode.SQRT, Mode.RSQRT)},
    **{
        mode: {"in_0": _FEW_VALUES, "in_1": _FEW_VALUES}
        for mode in Mode
        if mode.name.startswith("LOGICAL") or mode in (Mode.CMP_EQ, Mode.CMP_NEQ)
    },
    Mode.RECIPROCAL: {"in_0": _NONZERO},
    Mode.DIV: {"in_1": _NONZERO},
    Mode.TAN: {"in_0": Domain(-1.4, 1.4)},
    Mode.BINARY_SELECT: {"in_2": _FEW_VALUES},
}
# For a positive result, where positive operands are not enough or not needed.
_FOR_POSITIVE_RESULT = {
    Mode.SUB: {"in_0": Domain(2.0, 3.0), "in_1": Domain(0.5, 1.5)},
    Mode.NEG: {"in_0": Domain(-2.0, -0.5)},
    Mode.LOG: {"in_0": Domain(1.5, 2.0)},
    Mode.FLOOR: {"in_0": Domain(1.0, 4.0)},
    Mode.TAN: {"in_0": Domain(0.5, 1.0)},
    Mode.EXP: {},
    Mode.SIGMOID_FWD: {},
    Mode.SOFTPLUS_FWD: {},
}


def _demands(node: Operation) -> dict[str, Domain]:
    match node:
        case model.Pointwise():
            return _BY_MODE.get(node.mode, {})
        case model.Pow():
            return {"x": POSITIVE}
        case model.Reduction() if node.mode in (ReductionMode.MUL, ReductionMode.MUL_NO_ZEROS):
            width = min(0.5, 8 * node.y.volume / node.x.volume)
            has_zeros = node.mode is ReductionMode.MUL_NO_ZEROS
            return {"x": Domain(1 - width, 1 + width, either_sign=True, with_zeros=has_zeros)}
        case model.BlockScaleDequantize():
            return {"scale": Domain(0.25, 2.0)}
        case model.Attention():
            usual = node.q.dims[3] ** -0.5
            return _BY_PORT | {"scale": Domain(usual / 2, usual)}
    return _BY_PORT


def _positive_demands(node: Operation) -> dict[str, Domain]:
    if isinstance(node, model.Pointwise) and node.mode in _FOR_POSITIVE_RESULT:
        return _FOR_POSITIVE_RESULT[node.mode]
    if hasattr(node, "epsilon") or isinstance(node, model.BatchnormInference):
        return {"scale": Domain(0.1, 0.2), "bias": Domain(1.5, 2.0)}
    return {port.name: POSITIVE for port in node.PORTS if port.name != "in_2"}


def _both(first: Domain, second: Domain) -> Domain:
    """Their overlap. If they have none, the first."""
    low, high = max(first.low, second.low), min(first.high, second.high)
    if low > high:
        return first
    flags = (one and other for one, other in zip(first[2:], second[2:], strict=True))
    return Domain(low, high, *map(bool, flags))


def domains(graph: GraphSpec) -> dict[int, Domain]:
    """By uid, for the tensors that cannot take just any value."""
    found: dict[int, Domain] = {}
    for node in reversed(graph.nodes):
        layers = [_demands(node)]
        wanted = [found[tensor.uid] for tensor in node.output_tensors if tensor.uid in found]
        if wanted and isinstance(node, model.Reshape | model.Transpose | model.Slice):
            layers.append({"x": wanted[0]})
        elif any(domain.low > 0 for domain in wanted):
            layers.append(_positive_demands(node))
        for demands in layers:
            for field, tensor in node.ports("input"):
                if (domain := demands.get(field.name)) is not None:
                    found[tensor.uid] = _both(found.get(tensor.uid, domain), domain)
    return found


def deviations(graph: GraphSpec) -> dict[int, float]:
    """By uid, for weights: scaled by their fan-in, so that deep graphs keep values near 1."""
    found = {}
    for node in graph.nodes:
        weight: TensorSpec
        match node:
            case model.ConvolutionFwd() | model.ConvolutionBwd():
                weight, count = node.w, math.prod(node.w.dims[1:])
            case model.Matmul():
                weight, count = node.b, node.b.dims[-2]
            case model.MoeGroupedMatmul():
                weight, count = node.weight, node.weight.dims[1]
            case _:
                continue
        if model.TYPES[weight.data_type].bits >= 16:
            found[weight.uid] = count**-0.5
    return found
