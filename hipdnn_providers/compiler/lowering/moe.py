"""Matrix products grouped by expert.

The matrices come in one type or two FP8 types, as from `factors.alike`. Both anchors take `edges`,
an expression of shape [groups + 1]: group g owns the rows from edges[g] to below edges[g + 1].
Every edge lies in [0, rows]. If bad data makes them decrease, the results may hold anything.
"""

from dataclasses import dataclass

from hipdnn_backend.model import DataType, MoeGroupedMatmul, MoeGroupedMatmulBwd, TensorSpec
from hipdnn_plugin_sdk.sizes import Size
from hipdnn_providers.compiler.index import ZERO, Index, Lookup
from hipdnn_providers.compiler.ir import Value, apply, const, size_value, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.lowering.factors import accumulated, read_alike
from hipdnn_providers.compiler.lowering.ragged import bounded
from hipdnn_providers.compiler.tensors import Anchor, iota, materialize, reduce, reshape, view

INT32 = DataType.INT32


@dataclass(frozen=True)
class GroupedProduct(Anchor):
    """Operands: token [rows, depth], weight [experts, depth, columns], edges, destinations?

    The result is [rows, columns]. Group g uses expert g mod experts, and rows before the first
    group are 0. If it `scatters`, row r goes to row destinations[r], an expression in [0, rows),
    and the rows to which no group's row goes are 0; a machine may decline only that.
    """

    accumulator: DataType
    gathers: bool = False
    """Whether `token` is an expression that looks its rows up."""
    scatters: bool = False

    def inlines(self, operand: int) -> bool:
        return operand >= 2 or (operand == 0 and self.gathers)


@dataclass(frozen=True)
class GroupedWeightGradient(Anchor):
    """Operands: token [rows, depth], doutput [rows, columns], edges.

    The result is [groups, depth, columns]: token.T @ doutput over each group's rows.
    """

    accumulator: DataType

    def inlines(self, operand: int) -> bool:
        return operand == 2


def _matrix(value: Value) -> Value:
    return reshape(value, value.shape[1:])


def _edges(offsets: TensorSpec, rows: Size, lowering: Lowering) -> Value:
    starts = lowering.stored(offsets)
    groups = lowering.fixed(starts.shape[0], "the number of groups")
    padded = view(starts, (groups + 1,), lambda i: [i[0] - i[0] // groups, ZERO, ZERO])
    is_last = iota((groups + 1,), lambda i: i[0]).equals(groups)
    return where(is_last, size_value(rows), bounded(padded, rows))


def _group_of_row(edges: Value, rows: Size) -> Value:
    """As [rows, 1]; -1 before the first group."""
    row = iota((rows, 1), lambda i: i[0])
    return reduce("add", where(edges <= row, const(1, INT32), 0), [1]) - 1


def _decomposed(token: Value, weight: Value, edges: Value, accumulator: DataType) -> Value:
    (rows, depth), (experts, _, columns) = token.shape, weight.shape
    group = _group_of_row(edges, rows)
    expert = apply("rem", apply("max", group, 0), size_value(experts))
    found = Index.of(Lookup(reshape(expert, (rows, 1, 1))))
    shape = (rows, columns, depth)
    left = view(accumulated(token, accumulator), shape, lambda i: [i[0], i[2]])
    right = view(accumulated(weight, accumulator), shape, lambda i: [found, i[2], i[1]])
    return where(group < 0, 0, reshape(reduce("add", left * right, [2]), shape[:2]))


def _scattered(product: Value, destinations: Value, edges: Value) -> Value:
    """As a gather: each row of the result searches for its source."""
    rows = product.shape[0]
    source, target = iota((rows,), lambda i: i[0]), iota((rows, 1), lambda i: i[0])
    is_owned = source >= view(edges, (1,), lambda _: [ZERO])
    match = where(is_owned & destinations.equals(target), source, -1)
    found = Index.of(Lookup(reduce("max", match, [1])))
    return view(product, product.shape, lambda i: [found, i[1]], fill=0)


@lowers(MoeGroupedMatmul)
def grouped_matmul(node: MoeGroupedMatmul, lowering: Lowering) -> None:
    (token, weight), accumulator = read_alike(lowering, node.token, node.weight)
    token = _matrix(token)
    lowering.fixed(weight.shape[0], "the number of experts")
    lowering.require_equal(token.shape[1], weight.shape[1])
    gathers = node.token_index is not None and node.token_ks is None
    if node.token_index is not None and gathers:
        sources = bounded(_matrix(lowering.stored(node.token_index)), token.shape[0] - 1)
        found = Index.of(Lookup(sources))
        token = materialize(token) if node.token.virtual else token
        token = view(token, (sources.shape[0], token.shape[1]), lambda i: [found, i[1]])
    rows = token.shape[0]
    edges = _edges(node.first_token_offset, rows, lowering)
    operands, machine = [token, weight, edges], lowering.machine

    def product() -> Value:
        results = machine.contract(GroupedProduct(accumulator, gathers), operands, lowering)
        return results[0] if results else _decomposed(token, weight, edges, accumulator)

    if node.token_index is not None and node.token_ks is not None:
        tokens, ranks = (
            _matrix(lowering.stored(each)) for each in (node.token_index, node.token_ks)
        )
        for size in (tokens.shape[0], ranks.shape[0]):
            lowering.require_equal(size, rows)
        destinations = reshape(bounded(tokens * node.top_k + ranks, rows - 1), (rows,))
        spec = GroupedProduct(accumulator, scatters=True)
        results = machine.contract(spec, [*operands, destinations], lowering)
        output = results[0] if results else _scattered(product(), destinations, edges)
    else:
        output = product()
    lowering.write(node.output, reshape(output, (1, *output.shape)))


def _decomposed_gradient(
    token: Value, doutput: Value, edges: Value, accumulator: DataType
) -> Value:
    (rows, depth), groups = token.shape, edges.shape[0] - 1
    shape = (groups, depth, doutput.shape[1], rows)
    left = view(accumulated(token, accumulator), shape, lambda i: [i[3], i[1]])
    right = view(accumulated(doutput, accumulator), shape, lambda i: [i[3], i[2]])
    group = reshape(_group_of_row(edges, rows), (rows,))
    is_own = group.equals(iota((groups, 1, 1, 1), lambda i: i[0]))
    return reshape(reduce("add", where(is_own, left * right, 0), [3]), shape[:3])


@lowers(MoeGroupedMatmulBwd)
def grouped_weight_gradient(node: MoeGroupedMatmulBwd, lowering: Lowering) -> None:
    factors, accumulator = read_alike(lowering, node.token, node.doutput)
    token, doutput = map(_matrix, factors)
    rows = token.shape[0]
    lowering.require_equal(doutput.shape[0], rows)
    edges = _edges(node.first_token_offset, rows, lowering)
    operands = token, doutput, edges
    results = lowering.machine.contract(GroupedWeightGradient(accumulator), operands, lowering)
    dweight = results[0] if results else _decomposed_gradient(*operands, accumulator)
    lowering.write(node.dweight, dweight)
