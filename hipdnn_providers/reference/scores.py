"""Attention's masked scores, for one head and a block of queries at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hipdnn_backend.arrays import Array, ragged_rows, spacing
from hipdnn_backend.model import TYPES, Attention, DataType, TensorSpec
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.operations.attention import BLOCK_MASK_TILE
from hipdnn_providers.reference.bounded import SINGLE, Bounded, contract
from hipdnn_providers.reference.dropout import keep_mask
from hipdnn_providers.reference.operands import Operands

_SCORES_A_BLOCK = 2**19


class Block(NamedTuple):
    rows: slice
    columns: slice
    scores: Bounded
    keep: Bounded | None
    """Dropout's mask times its scale."""


def alibi_slope(head: int, heads: int) -> float:
    whole = 1 << (heads.bit_length() - 1)
    exponent = 8 * (head + 1) if head < whole else 4 * (2 * (head - whole) + 1)
    return float(2.0 ** (-exponent / whole))


def _lengths(read: Operands, given: TensorSpec | None, operand: TensorSpec, most: int) -> list[int]:
    if given is not None:
        return list(np.clip(read.array(given).ravel(), 0, most).tolist())
    rows = ragged_rows(read.graph, operand, read.array)
    return [most] * operand.dims[0] if rows is None else rows.lengths


class Head:
    """One query head of one batch entry, with q, k and v cut to their lengths."""

    def __init__(self, node: Attention, read: Operands, entry: int, head: int) -> None:
        self.node = node
        self.read = read
        self.entry = entry
        self.head = head
        self.queries = _lengths(read, node.seq_len_q, node.q, node.q.dims[2])[entry]
        self.keys = _lengths(read, node.seq_len_kv, node.k, node.key_count)[entry]
        self.q = self._operand("q", self.queries)
        self.k = self._operand("k", self.keys)
        self.v = self._operand("v", self.keys)
        self.scale = read.scalar(node.scale) if node.scale else self.q.exact(node.constant_scale)
        self.dropout_scale = self.q.exact(1 / (1 - (node.dropout_probability or 0.0)))
        if node.dropout_scale is not None:
            self.dropout_scale = read.scalar(node.dropout_scale)

    def place(self, dims: tuple[int, ...]) -> tuple[int, int]:
        """This head's entry and head in a tensor that may share or broadcast them."""
        return self.entry % dims[0], self.head // (self.node.q.dims[1] // dims[1])

    def of(self, tensor: TensorSpec, *, trailing: bool = False) -> Bounded:
        held = self.read(tensor).pad_rank(4, trailing=trailing)
        return held[self.place(held.shape)]

    def _operand(self, port: str, length: int) -> Bounded:
        tensor = getattr(self.node, port)
        table = getattr(self.node, f"page_table_{port}", None)
        if table is None:
            rows = self.of(tensor)[:length]
        else:
            pages, slots = np.divmod(np.arange(length), tensor.dims[2])
            pages = self.read.array(table)[self.entry].ravel()[pages]
            require(
                ((pages >= 0) & (pages < tensor.dims[0])).all(),
                f"page_table_{port} names a page outside the {tensor.dims[0]} of {port}",
            )
            rows = self.read(tensor)[pages, self.place(tensor.dims)[1], slots]
        descale = getattr(self.node, f"descale_{port}", None)
        return rows if descale is None else rows * self.of(descale)

    def multiply(self, left: Bounded, right: Bounded) -> Bounded:
        coarseness = self.read.coarseness(self.node.q, self.node.k, self.node.v)
        return contract(np.matmul, left, right, left.shape[-1], coarseness)

    def narrowed(self, weights: Bounded, data_type: DataType | None = None) -> Bounded:
        """Kernels round weights to the operands' 16-bit type, to feed the matrix units."""
        types = {tensor.data_type for tensor in (self.node.q, self.node.k, self.node.v)}
        if data_type is None:
            if self.read.precision is not SINGLE or all(TYPES[each].bits > 16 for each in types):
                return weights
            is_half = types <= {DataType.HALF, DataType.FLOAT}
            data_type = DataType.HALF if is_half else DataType.BFLOAT16
        narrow = data_type
        # A kernel scales by a running maximum, so a weight may lie anywhere in its binade.
        share = 2.0 ** -(TYPES[narrow].mantissa_bits + 1)
        least = spacing(np.zeros(1), narrow)
        return weights.loosened(
            lambda: np.minimum(weights.magnitude, share * weights.magnitude + least)
        )

    def dropout_mask(self, rows: slice) -> Bounded | None:
        """For those queries and every key."""
        node = self.node
        if node.dropout_mask is not None:
            return self._scores_part(node.dropout_mask, rows, slice(None))
        if not (node.has_random_dropout and node.seed and node.offset):
            return None
        _, heads, queries, keys = node.score_dims
        start = ((self.entry * heads + self.head) * queries + rows.start) * keys
        seed, offset = (self.read.array(tensor).item() for tensor in (node.seed, node.offset))
        count = (rows.stop - rows.start) * keys
        mask = keep_mask(start, count, node.dropout_probability or 0.0, seed, offset)
        return self.q.exact(mask.reshape(-1, keys).astype(np.float64))

    def _scores_part(self, tensor: TensorSpec, rows: slice, columns: slice) -> Bounded:
        whole = self.of(tensor).move(lambda array: np.broadcast_to(array, self.node.score_dims[2:]))
        return whole[rows, columns]

    def blocks(self) -> Iterator[Block]:
        """Blocks of queries, each with the keys that its band reaches."""
        band = self.node.band
        shift = self.keys - self.queries if band.bottom_right else 0
        step = max(16, _SCORES_A_BLOCK // self.node.key_count)
        for start in range(0, self.queries, step):
            rows = slice(start, min(start + step, self.queries))
            first = 0 if band.left is None else max(0, start + shift - band.left)
            stop = self.keys if band.right is None else rows.stop + shift + band.right
            columns = slice(first, min(stop, self.keys))
            if columns.start < columns.stop:
                mask = self.dropout_mask(rows)
                keep = mask and mask[:, columns] * self.dropout_scale.rounded()
                yield Block(rows, columns, self._scores(rows, columns, shift), keep)

    def _scores(self, rows: slice, columns: slice, shift: int) -> Bounded:
        node, band = self.node, self.node.band
        scores = self.multiply(self.q[rows], self.k[columns].transposed) * self.scale
        if node.attn_mask is not None:
            scores = scores + self._scores_part(node.attn_mask, rows, columns).rounded(2)
        i, j = np.arange(rows.start, rows.stop)[:, None], np.arange(columns.start, columns.stop)
        if node.alibi_mask:
            slope = alibi_slope(self.head, node.q.dims[1])
            scores = scores + scores.exact((j - i) * slope).rounded(8)
        visible: Array = np.ones((), np.bool_)
        if band.left is not None:
            visible = visible & (j >= i + shift - min(band.left, 2**40))
        if band.right is not None:
            visible = visible & (j <= i + shift + min(band.right, 2**40))
        if (block_mask := getattr(node, "block_mask", None)) is not None:
            tiles = self.read.array(block_mask)[self.entry, self.head]
            column = j // BLOCK_MASK_TILE
            byte = tiles[i // BLOCK_MASK_TILE, column // 8]
            visible = visible & ((byte >> (column % 8)) & 1).astype(np.bool_)
        return scores if visible.all() else scores.where(visible, -np.inf)
