"""Matmul and grouped matmul as `Product`s: which operand is packed, and what is copied first."""

from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler.index import Index, Lookup, Shape, axes_of, dense_strides, dot
from hipdnn_providers.compiler.ir import Value, where
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.factors import accumulated
from hipdnn_providers.compiler.lowering.matmul import MatrixProduct
from hipdnn_providers.compiler.lowering.moe import GroupedProduct, GroupedWeightGradient
from hipdnn_providers.compiler.tensors import anchor, iota, materialize, reduce, reshape, view
from hipdnn_providers.cpu.inversion import Inversion
from hipdnn_providers.cpu.operations import kind_of
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.products import Contraction, Product
from hipdnn_providers.cpu.tile import choose_tile

# In cycles an element: to copy the left operand, to pack the right, and what transposing adds.
_COPYING, _PACKING, _TRANSPOSING = 1.5, 0.4, 0.4
# A matmul's depth is cut into shares only for a result within this volume and this side.
_SMALL_MATRIX, _SHORT_SIDE = 1 << 16, 512
_MOST_SHARED_ELEMENTS = 1 << 20
_MOST_SHARES = 16
_LEAST_SHARE_DEPTH = 768


def strides_of(value: Value, lowering: Lowering) -> Shape:
    """The strides of a value's data where it lies, or would lie; 0 where a view is not regular."""
    if value.op == "input":
        return tuple(value.attr.strides)
    if value.op == "view":
        offset = dot(value.attr.coordinates, strides_of(value.args[0], lowering))
        return tuple(map(offset.factor, axes_of(value.shape)))
    order = lowering.program.order(value)
    if order is None and value.op in ("cast", "copy"):
        return strides_of(value.args[0], lowering)
    return dense_strides(value.shape, order)


def is_contiguous(value: Value, axis: int, lowering: Lowering) -> bool:
    return value.shape[axis] == 1 or declared(strides_of(value, lowering)[axis]) == 1


def needs_copy(value: Value, axis: int, accumulator: DataType, lowering: Lowering) -> bool:
    """Whether a left operand lacks the accumulator's type, or unit steps along its depth."""
    is_usable = value.data_type is accumulator and value.volume > 1
    return not (is_usable and is_contiguous(value, axis, lowering))


def as_left(value: Value, axis: int, accumulator: DataType, lowering: Lowering) -> Value:
    if not needs_copy(value, axis, accumulator, lowering):
        return value
    order = [other for other in range(value.rank) if other != axis]
    return materialize(accumulated(value, accumulator), [*order, axis])


def contract(spec: Contraction, *operands: Value) -> Value:
    return anchor(spec, operands, [(spec.shape, operands[0].data_type)])[0]


def depth_shares(result: Shape, length: Size, depth: Size, largest: int) -> int:
    """Into how many equal parts to cut an axis of `length`, which is the depth's outermost.

    A result of up to `largest` elements gives the threads too little to share without that.
    """
    if declared(product(result)) > largest or not isinstance(length, int):
        return 1
    most = min(
        _MOST_SHARES,
        declared(depth) // _LEAST_SHARE_DEPTH,
        _MOST_SHARED_ELEMENTS // declared(product(result)),
    )
    return max((count for count in range(1, most + 1) if length % count == 0), default=1)


def summed_shares(shared: Value, shape: Shape, order: Sequence[int]) -> Value:
    """The sum over a result's last axis, which memory holds outside the others in their order."""
    if shared.shape[-1] != 1:
        last = shared.rank - 1
        shared = reduce("add", materialize(shared, [last, *order]), [last])
    return reshape(shared, shape)


@dataclass(frozen=True)
class _Side:
    """An operand of a matmul, with the dims that it keeps and sums."""

    value: Value
    kept: int
    summed: int


def matmul(
    spec: MatrixProduct, operands: Sequence[Value], lowering: Lowering, target: Target
) -> Value | None:
    rank, accumulator = len(spec.shape), spec.accumulator
    depth = operands[0].shape[-1]
    if max(operand.volume for operand in operands) == declared(depth * product(spec.shape)):
        # Each element of the matrix is used once, so a reduction that streams it is best.
        return None
    sides = _Side(operands[0], rank - 2, rank - 1), _Side(operands[1], rank - 1, rank - 2)

    def cycles(pair: tuple[_Side, ...]) -> float:
        left, right = pair
        columns = declared(spec.shape[right.kept])
        batches = right.value.volume // (columns * declared(depth))
        rows = declared(product(spec.shape)) // (columns * batches)
        tile = choose_tile(PROCESSORS[target.arch], kind_of(accumulator), rows, columns)
        is_turned = not is_contiguous(right.value, right.kept, lowering)
        is_copied = needs_copy(left.value, left.summed, accumulator, lowering)
        return (
            tile.cycles(rows, columns) * batches * declared(depth)
            + left.value.volume * _COPYING * is_copied
            + right.value.volume * (_PACKING + _TRANSPOSING * is_turned)
            + rows * columns * batches * _TRANSPOSING * (spec.order[-1] != right.kept)
        )

    left, right = min(sides, sides[::-1], key=cycles)
    is_squat = max(map(declared, spec.shape[-2:])) <= _SHORT_SIDE
    shares = depth_shares(spec.shape, depth, depth, _SMALL_MATRIX if is_squat else 0)
    piece = depth // shares

    def arranged(side: _Side, value: Value) -> Value:
        """As [batch..., kept, share, depth]."""
        batch = [
            1 if own == 1 else size for own, size in zip(value.shape[:-2], spec.shape, strict=False)
        ]

        def pick(i: Sequence[Index]) -> list[Index]:
            pair = [i[-3], i[-2] * piece + i[-1]]
            return [
                *spec.batch_of(value.shape, tuple(i)),
                *(pair if side.kept < side.summed else pair[::-1]),
            ]

        return view(value, (*batch, spec.shape[side.kept], shares, piece), pick)

    labels = tuple((*range(rank - 2), side.kept, rank, rank + 1) for side in (left, right))
    shared = contract(
        Product((*spec.shape, shares), (piece,), labels),
        arranged(left, as_left(left.value, left.summed, accumulator, lowering)),
        arranged(right, accumulated(right.value, accumulator)),
    )
    return summed_shares(shared, spec.shape, spec.order)


def grouped_matmul(
    spec: GroupedProduct, operands: Sequence[Value], lowering: Lowering, _: Target
) -> Value | None:
    token, weight, edges = operands[:3]
    (rows, depth), experts, columns = token.shape, weight.shape[0], weight.shape[2]
    groups = edges.shape[0] - 1
    weights = view(weight, (groups, depth, columns), lambda i: [i[0] % experts, *i[1:]])
    # The first group also takes the rows before it, whose results are then replaced.
    starts = where(iota(edges.shape, lambda i: i[0]).equals(0), 0, edges)
    result = contract(
        Product((rows, columns), (groups, depth), ((0, 3), (2, 3, 1)), "rows"),
        as_left(token, 1, spec.accumulator, lowering),
        accumulated(weights, spec.accumulator),
        starts,
    )
    is_unowned = iota((rows,), lambda i: i[0]) < view(edges, (1,), lambda _: [Index()])
    if not spec.scatters:
        return where(reshape(is_unowned, (rows, 1)), 0, result)
    destinations = where(is_unowned, -1, operands[3])
    (sources,) = anchor(Inversion(), [destinations], [((rows,), destinations.data_type)])
    found = Index.of(Lookup(reshape(sources, (rows, 1))))
    return view(result, result.shape, lambda i: [found, i[1]], fill=0)


def grouped_weight_gradient(
    spec: GroupedWeightGradient, operands: Sequence[Value], lowering: Lowering, _: Target
) -> Value | None:
    token, doutput, edges = operands
    if token.shape[0] == 1:
        return None
    shape = (edges.shape[0] - 1, token.shape[1], doutput.shape[1])
    return contract(
        Product(shape, token.shape[:1], ((3, 1), (3, 2)), "depth"),
        as_left(token, 0, spec.accumulator, lowering),
        accumulated(doutput, spec.accumulator),
        edges,
    )
