"""Batched matrix products."""

from dataclasses import dataclass

from hipdnn_backend.model import TYPES, DataType, Dims, Matmul, axis_order
from hipdnn_plugin_sdk.sizes import Size, declared
from hipdnn_providers.compiler.index import Coordinates, Index, Shape
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.lowering.factors import accumulated, alike, read_factors
from hipdnn_providers.compiler.numbers import unwiden
from hipdnn_providers.compiler.tensors import Anchor, reduce, reshape, view


@dataclass(frozen=True)
class MatrixProduct(Anchor):
    """Operands a [..., M, K] and b [..., K, N], typed by `factors.alike`; one result."""

    shape: Shape
    """The result's."""
    accumulator: DataType
    order: Dims
    """The axis order in memory that the graph declares for the result, outermost first."""

    def batch_of(self, operand: Shape, coordinates: Coordinates) -> list[Index]:
        """Where in an operand's batch dims the result's `coordinates` lie."""
        triples = zip(coordinates, operand[:-2], self.shape[:-2], strict=False)
        return [Index() if own == 1 else i // (whole // own) for i, own, whole in triples]


def _batch_size(lowering: Lowering, first: Size, second: Size) -> Size:
    if declared(first) == declared(second):
        lowering.require_equal(second, first)
    elif 1 not in (first, second):
        first, second = (lowering.fixed(size, "a repeated batch dim") for size in (first, second))
    return max(first, second, key=declared)


def _without_scale(factor: Value, contracted: int) -> tuple[Value, Value | None]:
    """Quantized data apart from a float32 scale that is the same all along the contracted axis."""
    if factor.op == "mul" and factor.data_type is DataType.FLOAT:
        for data, scale in (factor.args, factor.args[::-1]):
            source = data.args[0] if data.op == "cast" else data
            is_quantized = TYPES[unwiden(source).data_type].bits <= 8 and data.shape == factor.shape
            if is_quantized and (scale.rank < -contracted or scale.shape[contracted] == 1):
                return data, scale
    return factor, None


def _decomposed(spec: MatrixProduct, a: Value, b: Value) -> Value:
    shape = (*spec.shape, a.shape[-1])
    a, b = (accumulated(factor, spec.accumulator) for factor in (a, b))
    left = view(a, shape, lambda i: [*spec.batch_of(a.shape, i), i[-3], i[-1]])
    right = view(b, shape, lambda i: [*spec.batch_of(b.shape, i), i[-1], i[-2]])
    return reshape(reduce("add", left * right, [len(spec.shape)]), spec.shape)


@lowers(Matmul)
def matmul(node: Matmul, lowering: Lowering) -> None:
    (a, b), accumulator = read_factors(lowering, node.a, node.b)
    lowering.require_equal(a.shape[-1], b.shape[-2])
    pairs = list(zip(a.shape[:-2], b.shape[:-2], strict=True))
    batch = [_batch_size(lowering, *pair) for pair in pairs]
    scales = []
    if all(1 in pair or declared(pair[0]) == declared(pair[1]) for pair in pairs):
        (a, row_scale), (b, column_scale) = _without_scale(a, -1), _without_scale(b, -2)
        scales = [scale for scale in (row_scale, column_scale) if scale is not None]
    a, b = alike((a, b), accumulator)
    shape = (*batch, a.shape[-2], b.shape[-1])
    spec = MatrixProduct(shape, accumulator, axis_order(node.c.strides))
    (product,) = lowering.machine.contract(spec, (a, b), lowering) or (_decomposed(spec, a, b),)
    for scale in scales:
        product *= scale
    lowering.write(node.c, product)
