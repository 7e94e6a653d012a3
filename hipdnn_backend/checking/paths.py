"""What lies on the way from a graph's inputs to each tensor, as far as accuracy goes."""

import math
from typing import NamedTuple

from hipdnn_backend import model
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Operation, TensorSpec, is_float


class Path(NamedTuple):
    """Each field is the worst over all ways to the tensor."""

    storage_unit: float
    """The relative spacing of the narrowest type."""
    arithmetic_unit: float = 0.0
    terms: int = 0
    """The lengths of all sums, added up."""
    sums: int = 0

    @property
    def rms_share(self) -> float:
        """The share of the tensor's RMS by which any element may be off."""
        return self.storage_unit + self.arithmetic_unit * (4 + 2 * math.sqrt(self.terms))


def paths(graph: GraphSpec) -> dict[int, Path]:
    """By uid, for each written tensor."""
    found: dict[int, Path] = {}
    for node in graph.nodes:
        sources = [found.get(each.uid, Path(_storage_unit(each))) for each in node.input_tensors]
        unit = 2.0**-51 if node.compute_data_type is DataType.DOUBLE else 2.0**-23
        worst = Path(*map(max, Path(0.0, unit), *sources))
        for tensor in node.output_tensors:
            terms = _terms(node, tensor)
            found[tensor.uid] = worst._replace(
                storage_unit=max(worst.storage_unit, _storage_unit(tensor)),
                terms=worst.terms + terms,
                sums=worst.sums + (terms > 1),
            )
    return found


def _storage_unit(tensor: TensorSpec) -> float:
    if not is_float(tensor.data_type) or tensor.is_pass_by_value:
        return 0.0
    # Narrower types are computed on as half precision, and rounding to them is judged as a step.
    info = TYPES[tensor.data_type]
    return 2.0 ** -(info if info.bits >= 16 else TYPES[DataType.HALF]).mantissa_bits


def _terms(node: Operation, output: TensorSpec) -> int:
    """How many terms are summed on the way to one element."""
    match node:
        case model.Matmul():
            return node.a.dims[-1]
        case model.MoeGroupedMatmul():
            return node.token.dims[2]
        case model.MoeGroupedMatmulBwd():
            return node.token.dims[1]
        case model.ConvolutionFwd():
            return math.prod(node.w.dims[1:])
        case model.ConvolutionBwd():
            return node.w.volume // output.dims[1]
        case model.ConvolutionWrw():
            return node.dy.volume // node.dy.dims[1]
        case model.Attention():
            return sum(node.score_dims[2:]) + node.q.dims[3]
        case model.Resample():
            return math.prod(node.window)
        case model.Batchnorm() | model.BatchnormBackward():
            return node.x.volume // node.x.dims[1]
        case model.Reduction():
            return node.x.volume // output.volume
        case model.Layernorm() | model.RMSNorm():
            return node.scale.volume
        case model.LayernormBackward() | model.RMSNormBackward():
            return max(node.scale.volume, node.x.volume // output.volume)
    return 1
