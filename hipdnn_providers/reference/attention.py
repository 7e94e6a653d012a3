"""Scaled dot-product attention and its gradients. Memory is linear in the sequence."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from hipdnn_backend.arrays import round_to
from hipdnn_backend.model import TYPES, Attention, DataType, Sdpa, SdpaBackward
from hipdnn_providers.reference.blocks import parallel_map
from hipdnn_providers.reference.bounded import Bounded, apply
from hipdnn_providers.reference.operands import Operands, Results, evaluates
from hipdnn_providers.reference.scores import Block, Head


def _each_head[Result](
    function: Callable[[Head], Result], node: Attention, read: Operands
) -> Iterator[Result]:
    places = list(np.ndindex(node.q.dims[:2]))
    # Loaded before any thread starts, and then shared.
    for tensor in node.input_tensors:
        read(tensor)
    return parallel_map(
        lambda place: function(Head(node, read, *place)), places, math.prod(node.score_dims)
    )


def _quantized(node: Sdpa, head: Head, weights: Bounded) -> Bounded:
    """The FP8 path: weights are scaled, rounded to v's FP8 type, and descaled."""
    info = TYPES[node.v.data_type]
    data_type = node.v.data_type if (info.kind, info.bits) == ("float", 8) else DataType.FP8_E4M3
    if node.scale_s is not None:
        weights = weights * head.read.scalar(node.scale_s)
    # Both the reference and the kernel round, and at different maxima.
    weights = head.narrowed(head.narrowed(weights, data_type), data_type)
    weights = replace(weights, value=round_to(weights.value, data_type))
    return weights * head.read.scalar(node.descale_s) if node.descale_s else weights


def _softmax_block(node: Sdpa, head: Head, block: Block) -> dict[str, Bounded]:
    sink = head.of(node.sink_token, trailing=True) if node.sink_token else None
    peak = block.scores.largest((1,))
    if sink is not None:
        peak = apply(np.maximum, peak, sink)
    # The shift cancels in o and stats, so its own error does not count there.
    shift = np.where(peak.value == -np.inf, 0.0, peak.value)
    weights = (block.scores.rounded(2) - shift).exp()
    total = weights.sum((1,))
    if sink is not None:
        total = total + (sink.rounded(2) - shift).exp()
    rescale = (-peak.where(peak.value != -np.inf, 0.0) + shift).exp()
    results = {
        "max": peak.rounded(4),
        "sum_exp": total * rescale,
        "stats": apply(np.log, total).loosened(lambda: 8 * total.precision.unit).rounded(4) + shift,
    }
    if node.amax_s is not None:
        results["amax_s"] = weights.largest((1,)) * rescale
    is_quantized = node.scale_s is not None or node.descale_s is not None
    if is_quantized:
        weights = _quantized(node, head, weights)
    weights = head.narrowed(weights if block.keep is None else weights * block.keep)
    mixed = head.multiply(weights, head.v[block.columns]) * total**-1
    return results | {"o": mixed.where(total.value != 0, 0.0)}


@evaluates(Sdpa)
def forward(node: Sdpa, read: Operands) -> Results:
    blank, rows = read(node.q).full, (*node.q.dims[:3], 1)
    results = {"o": blank(node.o.dims), "sum_exp": blank(rows), "amax_s": blank(rows)}
    results |= {"max": blank(rows, -np.inf), "stats": blank(rows, -np.inf)}
    if node.rng_dump is not None:
        results["rng_dump"] = blank(node.score_dims, 1.0)

    def attend(head: Head) -> None:
        place = (head.entry, head.head)
        if node.sink_token is not None:
            sink, live = head.of(node.sink_token, trailing=True), (*place, slice(head.queries))
            results["max"][live] = results["stats"][live] = sink.rounded(4)
            results["sum_exp"][live] = sink.exact(1.0).rounded(4)
        for block in head.blocks():
            for port, part in _softmax_block(node, head, block).items():
                results[port][*place, block.rows] = part
        if node.rng_dump and (mask := head.dropout_mask(slice(0, node.q.dims[2]))):
            results["rng_dump"][place] = mask

    for _ in _each_head(attend, node, read):
        pass
    results["amax_s"] = results["amax_s"].largest((0, 1, 2, 3))
    if node.amax_o is not None:
        results["amax_o"] = abs(results["o"]).largest((0, 1, 2, 3))
    if node.scale_o is not None:
        results["o"] = results["o"] * read.scalar(node.scale_o)
    return results


def _add(total: Bounded, index: object, part: Bounded) -> None:
    total[index] = total[index] + part


def _head_gradients(node: SdpaBackward, head: Head) -> tuple[Head, dict[str, Bounded]]:
    do, o, stats = head.of(node.do), head.of(node.o), head.of(node.stats, trailing=True)
    shapes = {port: getattr(node, port).dims[2:] for port in ("dq", "dk", "dv")}
    if node.dbias is not None:
        shapes["dbias"] = (1, *node.dbias.dims)[-2:]
    totals = {port: do.full(shape) for port, shape in shapes.items()}
    for rows, columns, scores, keep in head.blocks():
        weights = (scores.rounded(2) - stats[rows].rounded(2)).exp()
        weights = weights.where(~np.isinf(stats[rows].value), 0.0)
        pull = head.multiply(do[rows], head.v[columns].transposed)
        delta = (do[rows] * o[rows]).sum((1,))
        if keep is not None and node.dropout_scale_inv is not None:
            delta = delta * head.dropout_scale * head.read.scalar(node.dropout_scale_inv)
        kept = head.narrowed(weights if keep is None else weights * keep)
        _add(totals["dv"], columns, head.multiply(kept.transposed, do[rows]))
        dscores = weights * ((pull if keep is None else pull * keep) - delta)
        if node.dbias is not None:
            shared = tuple(axis for axis in (0, 1) if shapes["dbias"][axis] == 1)
            index = [slice(None) if axis in shared else (rows, columns)[axis] for axis in (0, 1)]
            _add(totals["dbias"], tuple(index), dscores.sum(shared))
        dscores = head.narrowed(dscores * head.scale)
        totals["dq"][rows] = head.multiply(dscores, head.k[columns])
        _add(totals["dk"], columns, head.multiply(dscores.transposed, head.q[rows]))
    return head, totals


@evaluates(SdpaBackward)
def backward(node: SdpaBackward, read: Operands) -> Results:
    results = {
        field.name: read(node.q).full(tensor.dims).pad_rank(4)
        for field, tensor in node.ports("output")
    }
    for head, totals in _each_head(functools.partial(_head_gradients, node), node, read):
        for port, part in totals.items():
            _add(results[port], head.place(results[port].shape), part)
    return results
