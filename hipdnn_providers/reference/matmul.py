"""Batched matrix products, and those grouped by expert."""

import itertools
from collections.abc import Iterator

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import Matmul, MoeGroupedMatmul, MoeGroupedMatmulBwd, MoeGroupedMatmulMode
from hipdnn_backend.model.errors import require
from hipdnn_providers.reference.operands import Operands, Results, evaluates


@evaluates(Matmul)
def matmul(node: Matmul, read: Operands) -> Results:
    def repeated(operand: Array) -> Array:
        for axis, size in enumerate(node.c.dims[:-2]):
            if operand.shape[axis] not in (1, size):
                operand = operand.repeat(size // operand.shape[axis], axis)
        return operand

    def multiply(a: Array, b: Array) -> Array:
        product: Array = repeated(a) @ repeated(b)
        return product

    return {"c": read.product(multiply, node.a, node.b, node.a.dims[-1])}


def _groups(offsets: Array, rows: int) -> Iterator[tuple[int, slice]]:
    edges = [*offsets.ravel().tolist(), rows]
    require(
        edges[0] >= 0 and edges == sorted(edges),
        f"first_token_offset must not decrease, and must lie in [0, {rows}]",
    )
    return enumerate(itertools.starmap(slice, itertools.pairwise(edges)))


@evaluates(MoeGroupedMatmul)
def grouped_matmul(node: MoeGroupedMatmul, read: Operands) -> Results:
    rows, tokens = node.output.dims[1], node.token.dims[1]
    offsets = read.array(node.first_token_offset)
    groups = list(_groups(offsets, rows))
    owned = slice(int(offsets.min()), None)
    sources = targets = np.arange(rows)
    if node.mode is MoeGroupedMatmulMode.GATHER and node.token_index:
        sources = read.array(node.token_index).ravel()
        inside = (sources[owned] >= 0) & (sources[owned] < tokens)
        require(inside.all(), f"token_index must lie in [0, {tokens})")
    elif node.token_index and node.token_ks:
        targets = (read.array(node.token_index) * node.top_k + read.array(node.token_ks)).ravel()
        require(
            np.intersect1d(targets[owned], sources).size == targets[owned].size,
            f"token_index and token_ks must name distinct rows in [0, {rows})",
        )

    def multiply(token: Array, weight: Array) -> Array:
        output = np.zeros(node.output.dims, token.dtype)
        for group, members in groups:
            output[0, targets[members]] = token[0, sources[members]] @ weight[group % len(weight)]
        return output

    return {"output": read.product(multiply, node.token, node.weight, node.token.dims[2])}


@evaluates(MoeGroupedMatmulBwd)
def grouped_weight_gradient(node: MoeGroupedMatmulBwd, read: Operands) -> Results:
    rows = node.token.dims[1]
    groups = list(_groups(read.array(node.first_token_offset), rows))

    def multiply(token: Array, doutput: Array) -> Array:
        return np.stack([token[0, members].T @ doutput[0, members] for _, members in groups])

    return {"dweight": read.product(multiply, node.token, node.doutput, rows)}
