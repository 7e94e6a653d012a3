"""What attention's forward and backward passes share: operands, lengths, masks and dropout."""

import functools
import math

from hipdnn_backend.model import Attention, DataType, TensorSpec
from hipdnn_backend.model.operations.attention import BLOCK_MASK_TILE
from hipdnn_plugin_sdk import sizes
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.index import ZERO, Index, Lookup
from hipdnn_providers.compiler.ir import Value, apply, cast, clamp, const, size_value, where
from hipdnn_providers.compiler.lowering import ragged
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.dropout import is_kept
from hipdnn_providers.compiler.lowering.ragged import bounded, position
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.compiler.tensors import materialize, reshape, view, with_rank


def with_heads(value: Value, heads: int) -> Value:
    """The tensor with each of its heads repeated, to make up that many."""
    group = heads // declared(value.shape[1])
    if group == 1:
        return value
    shape = (value.shape[0], heads, *value.shape[2:])
    return view(value, shape, lambda i: [i[0], i[1] // group, *i[2:]])


class Scores:
    """A node's parts as tensors of four dims; those about scores broadcast to `shape`."""

    def __init__(self, node: Attention, lowering: Lowering) -> None:
        self._node, self._lowering = node, lowering
        self.tables: dict[str, TensorSpec] = {
            port: table for port in "kv" if (table := getattr(node, f"page_table_{port}", None))
        }
        self.heads = node.q.dims[1]
        self.key_heads = math.lcm(node.k.dims[1], node.v.dims[1])
        self.batch, _, self.queries, _ = self._shape(node.q)
        self.keys = self._key_axis()
        self.shape = (self.batch, self.heads, self.queries, self.keys)
        self.given_lengths = (
            self._given(node.seq_len_q, self.queries),
            self._given(node.seq_len_kv, self.keys),
        )
        self.query_count = self._count(self.given_lengths[0], ("q", "o", "do", "stats"))
        self.key_count = self._count(self.given_lengths[1], ("k", "v"))
        self.computed: set[str] = set()
        """The ports that `operand` has given as more than a strided view."""

    def _shape(self, tensor: TensorSpec) -> tuple[Size, ...]:
        """A matrix's four dims, of which the heads and the features are thereby fixed."""
        shape = (*self._lowering.stored(tensor).shape, 1)[:4]
        heads, features = (
            self._lowering.fixed(size, "attention's heads and head size") for size in shape[1::2]
        )
        return shape[0], heads, shape[2], features

    def _key_axis(self) -> Size:
        node, lowering = self._node, self._lowering
        plain = [self._shape(getattr(node, port))[2] for port in "kv" if port not in self.tables]
        keys = plain[0] if plain else node.key_count
        for port, table in self.tables.items():
            page = lowering.fixed(self._shape(getattr(node, port))[2], "the page size")
            capacity = lowering.stored(table).shape[2] * page
            if plain:
                lowering.require(sizes.apply("le", keys, capacity), "the page table is too short")
            else:
                keys = sizes.apply("min", keys, capacity)
        return keys

    def _given(self, lengths: TensorSpec | None, most: Size) -> Value | None:
        if lengths is None:
            return None
        return bounded(self._fitted(with_rank(self._lowering.stored(lengths), 4)), most)

    def _count(self, given: Value | None, ports: tuple[str, ...]) -> Value | None:
        """How many rows each batch entry has, or None if all are whole."""
        read = (tensor for field, tensor in self._node.ports("input") if field.name in ports)
        gaps = [ragged.gap_length(each, self._lowering) for each in read if each.ragged_offset]
        if given is not None or not gaps:
            return given
        return functools.reduce(functools.partial(apply, "min"), gaps)

    def _fitted(self, value: Value) -> Value:
        """The tensor with four dims, which must broadcast to the scores."""
        value = reshape(value, (1,) * (4 - value.rank) + value.shape)
        for size, wanted in zip(value.shape, self.shape, strict=True):
            if size != 1:
                self._lowering.require_equal(size, wanted)
        return value

    def operand(self, port: str, *, is_guarded: bool = False) -> Value:
        """q, k, v, o, do or stats in its own type, k and v with `key_heads` heads.

        Rows past the length may be read only if `is_guarded`, and then hold anything.
        """
        tensor, lowering, is_key = getattr(self._node, port), self._lowering, port in ("k", "v")
        self._shape(tensor)
        value = plain = with_rank(lowering.stored(tensor), 4)
        if port in self.tables:
            value = self._paged(_in_memory(value), self.tables[port])
        elif ragged.is_ragged_input(tensor, lowering):
            count = self.key_count if is_key else self.query_count
            value = ragged.read_ragged(tensor, lowering, count if is_guarded else None)
        lowering.require_equal(value.shape[0], self.batch)
        lowering.require_equal(value.shape[2], self.keys if is_key else self.queries)
        if is_key and tensor.dims[1] != self.key_heads:
            value = with_heads(_in_memory(value) if value is plain else value, self.key_heads)
        if value is not plain:
            self.computed.add(port)
        return value

    def _paged(self, pool: Value, table: TensorSpec) -> Value:
        entries, page = self._lowering.stored(table), declared(pool.shape[2])
        self._lowering.require_equal(entries.shape[0], self.batch)
        pages = view(
            entries, (self.batch, 1, self.keys, 1), lambda i: [i[0], ZERO, i[2] // page, ZERO]
        )
        # Whatever a table holds, it leads to a page of the pool.
        found = Index.of(Lookup(bounded(pages, pool.shape[0] - 1)))
        shape = (self.batch, pool.shape[1], self.keys, pool.shape[3])
        return view(pool, shape, lambda i: [found, i[1], i[2] % page, i[3]])

    def descale(self, port: str) -> Value | None:
        tensor = getattr(self._node, f"descale_{port}", None)
        if tensor is None:
            return None
        if tensor.volume == 1:
            return self._lowering.scalar(tensor)
        value = self._lowering.read(tensor)
        self._lowering.fixed(value.shape[1], "attention's heads and head size")
        return self._fitted(with_heads(value, self.heads))

    @property
    def scale(self) -> Value:
        node, lowering = self._node, self._lowering
        scale = const(node.constant_scale, lowering.compute_type)
        scale = scale if node.scale is None else lowering.scalar(node.scale)
        for descale in filter(None, map(self.descale, "qk")):
            scale = scale * descale
        return scale

    @property
    def counts(self) -> tuple[Value, Value]:
        return (
            self.query_count or size_value(self.queries),
            self.key_count or size_value(self.keys),
        )

    def ranges(self) -> dict[str, Value]:
        """The keys that each query sees, and the queries that see each key."""
        band, (queries, keys) = self._node.band, self.counts
        # A bound past every key is none, and would overflow.
        reach = declared(self.queries) + declared(self.keys)
        left, right = (None if n is None or n >= reach else n for n in (band.left, band.right))
        query, key = position(self.queries, 2), position(self.keys, 3)
        if band.bottom_right:
            query, key = query + (keys - queries), key - (keys - queries)
        ranges = {"stop_key": keys, "stop_query": queries}
        if left is not None:
            ranges["first_key"] = clamp(query - left, 0, keys)
            ranges["stop_query"] = clamp(key + (left + 1), 0, queries)
        if right is not None:
            ranges["stop_key"] = clamp(query + (right + 1), 0, keys)
            ranges["first_query"] = clamp(key - right, 0, queries)
        return ranges

    @property
    def bias(self) -> Value | None:
        node, lowering = self._node, self._lowering
        bias = None if node.attn_mask is None else self._fitted(lowering.read(node.attn_mask))
        if not node.alibi_mask:
            return bias
        whole, head = 1 << (self.heads.bit_length() - 1), position(self.heads, 1)
        steps = where(head < whole, head * 8 + 8, (head - whole) * 8 + 4)
        slope = apply("pow", 2, cast(steps, lowering.compute_type) * (-1 / whole))
        distance = position(self.keys, 3) - position(self.queries, 2)
        alibi = cast(distance, lowering.compute_type) * slope
        return alibi if bias is None else bias + alibi

    @property
    def visible(self) -> Value | None:
        tensor = getattr(self._node, "block_mask", None)
        if tensor is None:
            return None
        tiles, tile = self._lowering.stored(tensor), BLOCK_MASK_TILE
        wanted = (*self.shape[:2], ceil_div(self.queries, tile), ceil_div(self.keys, 8 * tile))
        self._lowering.require_shape(tiles.shape, wanted)
        byte = view(tiles, self.shape, lambda i: [*i[:2], i[2] // tile, i[3] // (8 * tile)])
        bit = (position(self.keys, 3) >> (tile.bit_length() - 1)) & 7
        return ((cast(byte, DataType.INT32) >> bit) & 1).differs(0)

    @property
    def dropout_mask(self) -> Value | None:
        node, lowering = self._node, self._lowering
        if node.dropout_mask is not None:
            return self._fitted(lowering.read(node.dropout_mask))
        if not (node.has_random_dropout and node.seed and node.offset):
            return None
        seed, offset = (with_rank(lowering.stored(each), 0) for each in (node.seed, node.offset))
        kept = is_kept(self.shape, node.dropout_probability or 0.0, seed, offset)
        return where(kept, const(1, lowering.compute_type), 0)

    @property
    def dropout_scale(self) -> Value:
        node, lowering = self._node, self._lowering
        if node.dropout_scale is not None:
            return lowering.scalar(node.dropout_scale)
        return const(1 / (1 - (node.dropout_probability or 0.0)), lowering.compute_type)

    def terms(self) -> dict[str, Value]:
        """The operands of every attention anchor, but for the matrices."""
        mask = self.dropout_mask
        terms = {
            "scale": self.scale,
            "query_count": self.query_count,
            "key_count": self.key_count,
            **self.ranges(),
            "bias": self.bias,
            "visible": self.visible,
            "keep": mask and mask * self.dropout_scale,
        }
        return {port: value for port, value in terms.items() if value is not None}

    def live(self, value: Value, *, is_key: bool = False, fill: float = 0.0) -> Value:
        """A float tensor with `fill` in the rows past the length."""
        count = self.key_count if is_key else self.query_count
        return value if count is None else where(position(value.shape[2], 2) < count, value, fill)

    def rows(self, port: str) -> Value:
        """An operand in the compute type, with all of q's heads and 0 past the length."""
        value = convert(self.operand(port, is_guarded=True), self._lowering.compute_type)
        return with_heads(self.live(value, is_key=port in ("k", "v")), self.heads)


def _in_memory(value: Value) -> Value:
    return value if value.op == "input" else materialize(value)
