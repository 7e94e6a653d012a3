"""Attention: the anchors for an engine's block loops, and everything around them.

An anchor's operands are named by its `ports`. The matrices come in their own types: q and do as
[batch, heads, queries, features], k and v as [batch, key heads, keys, features], with one count of
key heads that divides q's. Every other operand broadcasts to the scores [batch, heads, queries,
keys] and is an expression, which a loop evaluates where it needs it. Ports marked ? may be absent.

    query_count?, key_count?    a batch entry's rows; those past it must not be read, and what a
                                result holds for them is ignored
    first_key?, stop_key        the keys that a query sees; neither decreases along the queries
    first_query?, stop_query    the same, turned round; both ranges stay within the counts
    scale, bias?, visible?      score = scale * dot(q, k) + bias, or -inf outside the range or
                                where not visible
    keep?                       dropout's factor for each weight
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hipdnn_backend.model import TYPES, DataType, Sdpa, SdpaBackward, is_float
from hipdnn_providers.compiler.index import ZERO, Shape
from hipdnn_providers.compiler.ir import Value, apply, const, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.lowering.ragged import position, write_rows
from hipdnn_providers.compiler.lowering.scores import Scores
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.compiler.tensors import (
    Anchor,
    broadcast_to,
    reduce,
    reshape,
    transpose,
    view,
    with_rank,
)

MATRICES = ("q", "k", "v", "do")


@dataclass(frozen=True)
class AttentionAnchor(Anchor):
    ports: tuple[str, ...]
    strided: frozenset[str]
    """The matrices that lie in memory as they are: neither ragged, paged nor repeated."""
    product_type: DataType
    """HALF, BFLOAT16, FLOAT or DOUBLE: it holds every matrix, and weights may be rounded to it."""
    is_paged: bool = field(default=False, kw_only=True)

    def named[Item](self, operands: Sequence[Item]) -> dict[str, Item]:
        return dict(zip(self.ports, operands, strict=True))

    def inlines(self, operand: int) -> bool:
        return self.ports[operand] not in self.strided


@dataclass(frozen=True)
class AttentionForward(AttentionAnchor):
    """Results, which share one epilogue, with weights = exp(scores - peak):

    0  mixed  [batch, heads, queries, v's features]  (quantized(weights) * keep) @ v
    1  peak   [batch, heads, queries, 1]             the largest score, or -inf
    2  total  [batch, heads, queries, 1]             the sum of the weights

    `Machine.contract` may also give the last two repeated along the features.
    """

    weight_type: DataType | None = None
    """With port `weight_scale`, the FP8 type to which `quantized` rounds the scaled weights."""

    def row_shape(self, operands: Sequence[Value]) -> Shape:
        named = self.named(operands)
        return (*named["q"].shape[:3], named["v"].shape[3])

    def quantized(self, weights: Value, terms: Mapping[str, Value]) -> Value:
        return _quantized(weights, terms, self.weight_type)


@dataclass(frozen=True)
class AttentionBackward(AttentionAnchor):
    """Also reads do, and `stats` (never -inf) and `delta`, each [batch, heads, queries, 1].

    With weights = exp(scores - stats) and dscores = weights * (keep * (do @ v.T) - delta), the
    results are shaped like q, k and v, and the last two sum over the heads that share them:

    0  dscores @ k      1  dscores.T @ q      2  (weights * keep).T @ do
    """


@dataclass(frozen=True)
class BiasGradient(AttentionAnchor):
    """From `AttentionBackward`'s operands, one result: dscores, summed over some axes."""

    summed: tuple[int, ...] = ()


def _quantized(weights: Value, terms: Mapping[str, Value], weight_type: DataType | None) -> Value:
    """For tensors or for elements."""
    if weight_type is None:
        return weights
    return convert(convert(weights * terms["weight_scale"], weight_type), weights.data_type)


def _product_type(matrices: Iterable[Value], lowering: Lowering) -> DataType:
    in_half = (DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.FP8_E4M3_FNUZ, DataType.FP8_E5M2_FNUZ)
    types = {matrix.data_type for matrix in matrices}.difference(in_half)
    for narrow in (DataType.HALF, DataType.BFLOAT16):
        if types <= {narrow} and lowering.compute_type is DataType.FLOAT:
            return narrow
    return lowering.compute_type


def _contract(
    kind: type[AttentionAnchor],
    scores: Scores,
    terms: Mapping[str, Value],
    lowering: Lowering,
    **settings: Any,
) -> tuple[Value, ...] | None:
    ports = [port for port in MATRICES if hasattr(lowering.node, port)]
    operands = {port: scores.operand(port) for port in ports}
    product_type = _product_type(operands.values(), lowering)
    operands |= terms
    strided = frozenset(ports) - scores.computed
    spec = kind(tuple(operands), strided, product_type, is_paged=bool(scores.tables), **settings)
    return lowering.machine.contract(spec, list(operands.values()), lowering)


def _product(left: Value, right: Value) -> Value:
    """The matrix product in the last two of four dims, as a reduction."""
    shape = (*left.shape[:3], right.shape[3], left.shape[3])
    rows = view(left, shape, lambda i: [*i[:3], i[4]])
    columns = view(right, shape, lambda i: [*i[:2], i[4], i[3]])
    return with_rank(reduce("add", rows * columns, [4]), 4)


def _turned(matrix: Value) -> Value:
    return transpose(matrix, (0, 1, 3, 2))


def _masked(value: Value, scores: Scores, terms: Mapping[str, Value], fill: float) -> Value:
    key = position(scores.keys, 3)
    seen = key < terms["stop_key"]
    if "first_key" in terms:
        seen &= key >= terms["first_key"]
    if "visible" in terms:
        seen &= terms["visible"]
    return scores.live(where(seen, value, fill), fill=fill)


def _all_scores(scores: Scores, terms: Mapping[str, Value]) -> Value:
    value = _product(scores.rows("q"), _turned(scores.rows("k"))) * terms["scale"]
    return _masked(value + terms["bias"] if "bias" in terms else value, scores, terms, -math.inf)


def shift_for(peak: Value) -> Value:
    """What to subtract from scores before exp. A row with none must not make NaN."""
    return where(peak.equals(-math.inf), 0, peak)


def _decomposed_forward(
    scores: Scores, terms: Mapping[str, Value], weight_type: DataType | None
) -> tuple[Value, ...]:
    value = _all_scores(scores, terms)
    peak = reduce("max", value, [3])
    weights = apply("exp", value - shift_for(peak))
    mixing = _quantized(weights, terms, weight_type)
    mixing = mixing * terms["keep"] if "keep" in terms else mixing
    return _product(mixing, scores.rows("v")), peak, reduce("add", weights, [3])


def _first_column(value: Value) -> Value:
    return view(value, (*value.shape[:3], 1), lambda i: [*i[:3], ZERO])


@lowers(Sdpa)
def forward(node: Sdpa, lowering: Lowering) -> None:
    scores, one = Scores(node, lowering), const(1, lowering.compute_type)
    terms = {port: value for port, value in scores.terms().items() if not port.endswith("_query")}
    weight_type = None
    if node.scale_s or node.descale_s:
        is_fp8 = is_float(node.v.data_type) and TYPES[node.v.data_type].bits == 8
        weight_type = node.v.data_type if is_fp8 else DataType.FP8_E4M3
        terms["weight_scale"] = lowering.scalar(node.scale_s) if node.scale_s else one
    results = _contract(AttentionForward, scores, terms, lowering, weight_type=weight_type)
    mixed, peak, total = results or _decomposed_forward(scores, terms, weight_type)

    factor = one
    # The peak's own weight is 1, unless the row is empty or a score is not finite.
    largest_weight = where(total.equals(0), 0, total - total + 1)
    if node.sink_token is not None:
        sink = lowering.read(node.sink_token, rank=4)
        own_peak, peak = peak, apply("max", peak, sink)
        factor = apply("exp", own_peak - shift_for(peak))
        total = total * factor + apply("exp", sink - shift_for(peak))
        largest_weight *= factor
    factor = where(total.equals(0), 0, factor / total)
    for descale in filter(None, map(scores.descale, "vs")):
        factor *= descale
    o = scores.live(mixed * factor)

    length = scores.given_lengths[0]
    write_rows(node.o, o * lowering.scalar(node.scale_o) if node.scale_o else o, length, lowering)
    for tensor, value, fill in (
        (node.stats, peak + apply("log", total), -math.inf),
        # A loop's running maximum may skip NaN, which its sum does not.
        (node.max, where(total.differs(total) & (peak < math.inf), math.nan, peak), -math.inf),
        (node.sum_exp, total, 0.0),
    ):
        write_rows(tensor, scores.live(_first_column(value), fill=fill), length, lowering)
    if node.rng_dump is not None:
        dump = broadcast_to(scores.dropout_mask or one, scores.shape)
        write_rows(node.rng_dump, dump, length, lowering)
    lowering.write(node.amax_s, reduce("max", scores.live(largest_weight), range(4)))
    lowering.write(node.amax_o, reduce("max", abs(o), range(4)))


def _sum_heads(value: Value, heads: int) -> Value:
    batch, own, *rest = value.shape
    grouped = view(
        value,
        (batch, heads, own // heads, *rest),
        lambda i: [i[0], i[1] * (own // heads) + i[2], *i[3:]],
    )
    summed = reduce("add", grouped, [2])
    return view(summed, (batch, heads, *rest), lambda i: [*i[:2], ZERO, *i[2:]])


def _decomposed_backward(scores: Scores, terms: Mapping[str, Value]) -> tuple[Value, ...]:
    """`AttentionBackward`'s results with all of q's heads, then dscores."""
    stats, delta = scores.rows("stats"), terms["delta"]
    weights = apply("exp", _all_scores(scores, terms) - _backward_shift(stats))
    do, keep = scores.rows("do"), terms.get("keep", 1)
    pull = _product(do, _turned(scores.rows("v")))
    dscores = _masked(weights * (pull * keep - delta), scores, terms, 0.0)
    return (
        _product(dscores, scores.rows("k")),
        _product(_turned(dscores), scores.rows("q")),
        _product(_turned(weights * keep), do),
        dscores,
    )


def _backward_shift(stats: Value) -> Value:
    """A row with no keys has -inf; with +inf in its place, its weights come out as 0."""
    return where(stats.equals(-math.inf), math.inf, stats)


@lowers(SdpaBackward)
def backward(node: SdpaBackward, lowering: Lowering) -> None:
    scores = Scores(node, lowering)
    terms = scores.terms()
    terms["stats"] = _backward_shift(convert(scores.operand("stats"), lowering.compute_type))
    parts = scores.rows("do") * scores.rows("o")
    if "keep" in terms and node.dropout_scale_inv is not None:
        parts *= scores.dropout_scale * lowering.scalar(node.dropout_scale_inv)
    terms["delta"] = reduce("add", parts, [3])

    results = _contract(AttentionBackward, scores, terms, lowering)
    dq, dk, dv = results or _decomposed_backward(scores, terms)[:3]
    write_rows(node.dq, scores.live(dq * terms["scale"]), scores.given_lengths[0], lowering)
    for tensor, value in ((node.dk, dk * terms["scale"]), (node.dv, dv)):
        if value.shape[1] != tensor.dims[1]:
            value = _sum_heads(value, tensor.dims[1])
        write_rows(tensor, scores.live(value, is_key=True), scores.given_lengths[1], lowering)

    if node.dbias is not None:
        dims = (1, 1, 1, *node.dbias.dims)[-4:]
        summed = tuple(axis for axis in range(4) if dims[axis] == 1)
        results = _contract(BiasGradient, scores, terms, lowering, summed=summed)
        (dbias,) = results or [reduce("add", _decomposed_backward(scores, terms)[3], summed)]
        lowering.write(node.dbias, reshape(dbias, dbias.shape[4 - node.dbias.rank :]))
