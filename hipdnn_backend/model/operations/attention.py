"""Scaled dot-product attention. Dims are always [batch, heads, sequence, features]."""

from dataclasses import dataclass
from typing import Any

from hipdnn_backend.model.arithmetic import ceil_div
from hipdnn_backend.model.enums import AttentionImplementation, DataType, DiagonalAlignment
from hipdnn_backend.model.errors import GraphError, require
from hipdnn_backend.model.operation import (
    Expected,
    Int32,
    JsonLayout,
    Operation,
    broadcasts_to,
    check_dims,
    check_rank,
    check_scalar,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.tensor import Dims, TensorSpec

BLOCK_MASK_TILE = 128

_KEY_ROWS = ("k", "v", "dk", "dv")
_STATISTICS = ("stats", "max", "sum_exp")
_QUERY_ROWS = ("q", "o", "do", "dq", "attn_mask", "dropout_mask", "dbias", "rng_dump", *_STATISTICS)


def length_port(port: str) -> str:
    """The port that holds the sequence lengths of `port`."""
    return "seq_len_kv" if port in _KEY_ROWS else "seq_len_q"


def block_mask_dims(score_dims: Dims) -> Dims:
    """One bit for each tile of the scores, so eight tiles of keys to a byte."""
    batch, heads, queries, keys = score_dims
    return (batch, heads, ceil_div(queries, BLOCK_MASK_TILE), ceil_div(keys, 8 * BLOCK_MASK_TILE))


@dataclass(frozen=True)
class Band:
    """Query i sees keys from i + offset - left to i + offset + right; None is unbounded.

    The offset is 0, or if `bottom_right` the key count less the query count.
    """

    left: int | None
    right: int | None
    bottom_right: bool


class Attention(Operation):
    """The rules that the forward and backward nodes share; each declares these in its own slots."""

    q: TensorSpec
    k: TensorSpec
    v: TensorSpec
    o: TensorSpec
    attn_mask: TensorSpec | None
    scale: TensorSpec | None
    seq_len_q: TensorSpec | None
    seq_len_kv: TensorSpec | None
    seed: TensorSpec | None
    offset: TensorSpec | None
    dropout_mask: TensorSpec | None
    dropout_scale: TensorSpec | None
    alibi_mask: bool
    padding_mask: bool
    causal_mask: bool
    causal_mask_bottom_right: bool
    dropout_probability: float | None
    attn_scale_value: float | None
    left_bound: int | None
    right_bound: int | None
    diagonal_alignment: DiagonalAlignment

    @property
    def key_count(self) -> int:
        return self.k.dims[2]

    @property
    def score_dims(self) -> Dims:
        return (*self.q.dims[:3], self.key_count)

    @property
    def constant_scale(self) -> float:
        """The scale to use when no `scale` tensor is set."""
        given = self.attn_scale_value
        return float(self.q.dims[3] ** -0.5) if given is None else given

    @property
    def has_random_dropout(self) -> bool:
        return bool(self.dropout_probability) and self.dropout_mask is None

    @property
    def band(self) -> Band:
        """The bounds and the deprecated causal flags, combined."""
        left = None if self.left_bound == -1 else self.left_bound
        right = None if self.right_bound == -1 else self.right_bound
        if self.causal_mask or self.causal_mask_bottom_right:
            return Band(left, 0, self.causal_mask_bottom_right)
        return Band(left, right, self.diagonal_alignment is DiagonalAlignment.BOTTOM_RIGHT)

    def check_operands(self, paged: tuple[str, ...] = ()) -> None:
        for port in "qkv":
            check_rank(port, getattr(self, port), 4, 4)
        batch, heads, _, features = self.q.dims
        for port, width in (("k", features), ("v", self.v.dims[3])):
            tensor = getattr(self, port)
            # A pool has any number of pages, of any size.
            leading = tensor.dims[:3] if port in paged else (batch, tensor.dims[1], self.key_count)
            check_dims(port, tensor, (*leading, width))
            require(
                heads % tensor.dims[1] == 0,
                f"{port} has {tensor.dims[1]} heads, which does not divide q's {heads}",
            )
        for port in ("attn_mask", "dropout_mask"):
            tensor = getattr(self, port)
            if tensor is not None and not broadcasts_to(tensor.dims, self.score_dims):
                raise GraphError(
                    f"{port} {tensor.label} with dims {list(tensor.dims)} does not broadcast to "
                    f"the scores {list(self.score_dims)}"
                )
        for port in ("scale", "seed", "offset", "dropout_scale"):
            check_scalar(port, getattr(self, port))
        require(
            self.scale is None or self.attn_scale_value is None,
            "give the scale as a tensor or as a value, not both",
        )
        self._check_lengths()
        self._check_band()
        self._check_dropout()

    def _check_lengths(self) -> None:
        has_lengths = self.seq_len_q is not None
        require(
            has_lengths == (self.seq_len_kv is not None), "seq_len_q and seq_len_kv go together"
        )
        require(has_lengths or not self.padding_mask, "padding_mask needs seq_len_q and seq_len_kv")
        for port in ("seq_len_q", "seq_len_kv"):
            check_dims(port, getattr(self, port), (self.q.dims[0], 1, 1, 1), loose=True)
            self.check_integer(port)

    def _check_band(self) -> None:
        for name in ("left_bound", "right_bound"):
            bound = getattr(self, name)
            require(bound is None or bound >= -1, f"{name} is {bound}; it must be at least -1")
        flags = self.causal_mask + self.causal_mask_bottom_right
        require(flags < 2, "causal_mask and causal_mask_bottom_right exclude each other")
        require(
            not flags or self.right_bound in (None, -1, 0),
            f"a causal mask has right bound 0, which contradicts right_bound {self.right_bound}",
        )
        require(
            not self.alibi_mask or (self.band.right == 0 and not self.band.bottom_right),
            "alibi_mask needs a top-left causal mask",
        )

    def _check_dropout(self) -> None:
        probability = self.dropout_probability or 0.0
        require(0 <= probability < 1, f"dropout_probability {probability} is outside [0, 1)")
        if self.has_random_dropout:
            require(self.seed and self.offset, "random dropout needs a seed and an offset")
        require(
            (self.dropout_mask is None) == (self.dropout_scale is None),
            "dropout_mask and dropout_scale go together",
        )
        self.check_integer("seed")
        self.check_integer("offset")

    def check_ragged(self) -> None:
        """Only a tensor with a row for each query or key of each batch entry can be ragged."""
        batch, _, queries, keys = self.score_dims
        for field, tensor in self.ports():
            if tensor.ragged_offset is None:
                continue
            where = f"{self.label}: {field.name} {tensor.label}"
            require(field.name in _KEY_ROWS + _QUERY_ROWS, f"{where} cannot be ragged")
            rows = keys if field.name in _KEY_ROWS else queries
            least_rank = 3 if field.name in _STATISTICS else 4
            require(
                tensor.rank >= least_rank and (tensor.dims[0], tensor.dims[2]) == (batch, rows),
                f"{where} is ragged, so it needs dims [{batch}, heads, {rows}, ...], "
                f"not {list(tensor.dims)}",
            )

    def check_integer(self, port: str) -> None:
        tensor = getattr(self, port)
        if tensor is not None and tensor.data_type not in (DataType.INT32, DataType.INT64):
            raise GraphError(
                f"{port} {tensor.label} is {tensor.data_type.name}, not INT32 or INT64"
            )


def _forward(name: str, default: Any = None) -> Any:
    return setting(f"=SDPA_FWD_{name}_EXT", default=default)


@operation(
    "SdpaAttributes",
    tag=12,
    descriptor="SDPA_FWD_DESCRIPTOR",
    operation_type="SDPA_FORWARD_EXT",
    attributes="OPERATION_SDPA_FWD_{}_EXT",
    compute_attribute="SDPA_FWD_COMP_TYPE_EXT",
    json=JsonLayout(settings_key="attributes"),
)
class Sdpa(Attention):
    q: TensorSpec = reads("=OPERATION_SDPA_FWD_QDESC")
    k: TensorSpec = reads("=OPERATION_SDPA_FWD_KDESC")
    v: TensorSpec = reads("=OPERATION_SDPA_FWD_VDESC")
    o: TensorSpec = writes("=OPERATION_SDPA_FWD_ODESC")
    attn_mask: TensorSpec | None = reads(default=None)
    scale: TensorSpec | None = reads("=OPERATION_SDPA_FWD_SCALEDESC", default=None)
    seq_len_q: TensorSpec | None = reads("=OPERATION_SDPA_FWD_SEQ_LEN_QDESC", default=None)
    seq_len_kv: TensorSpec | None = reads("=OPERATION_SDPA_FWD_SEQ_LEN_KVDESC", default=None)
    seed: TensorSpec | None = reads(default=None)
    offset: TensorSpec | None = reads(default=None)
    dropout_mask: TensorSpec | None = reads(default=None)
    dropout_scale: TensorSpec | None = reads(default=None)
    page_table_k: TensorSpec | None = reads("=OPERATION_SDPA_FWD_PAGE_TABLE_KDESC", default=None)
    page_table_v: TensorSpec | None = reads("=OPERATION_SDPA_FWD_PAGE_TABLE_VDESC", default=None)
    block_mask: TensorSpec | None = reads("=OPERATION_SDPA_FWD_BLOCK_MASK_DESC", default=None)
    sink_token: TensorSpec | None = reads(default=None)
    descale_q: TensorSpec | None = reads(default=None)
    descale_k: TensorSpec | None = reads(default=None)
    descale_v: TensorSpec | None = reads(default=None)
    descale_s: TensorSpec | None = reads(default=None)
    scale_s: TensorSpec | None = reads(default=None)
    scale_o: TensorSpec | None = reads(default=None)
    stats: TensorSpec | None = writes("=OPERATION_SDPA_FWD_STATSDESC", default=None)
    max: TensorSpec | None = writes(default=None)
    sum_exp: TensorSpec | None = writes(default=None)
    rng_dump: TensorSpec | None = writes(default=None)
    amax_s: TensorSpec | None = writes(default=None)
    amax_o: TensorSpec | None = writes(default=None)
    generate_stats: bool | None = _forward("GENERATE_STATS", default=None)
    alibi_mask: bool = _forward("ALIBI_MASK", default=False)
    padding_mask: bool = _forward("PADDING_MASK", default=False)
    causal_mask: bool = _forward("CAUSAL_MASK", default=False)
    causal_mask_bottom_right: bool = _forward("CAUSAL_MASK_BOTTOM_RIGHT", default=False)
    dropout_probability: float | None = _forward("DROPOUT_PROBABILITY", default=None)
    attn_scale_value: float | None = _forward("ATTN_SCALE_VALUE", default=None)
    left_bound: int | None = _forward("LEFT_BOUND", default=None)
    right_bound: int | None = _forward("RIGHT_BOUND", default=None)
    max_seq_len_kv: Int32 | None = _forward("MAX_SEQ_LEN_KV", default=None)
    diagonal_alignment: DiagonalAlignment = _forward(
        "DIAGONAL_ALIGNMENT", default=DiagonalAlignment.TOP_LEFT
    )
    mma_core_mode: DataType = _forward("MMA_CORE_MODE", default=DataType.NOT_SET)
    implementation: AttentionImplementation = _forward(
        "IMPLEMENTATION", default=AttentionImplementation.AUTO
    )

    @property
    def _pools(self) -> dict[str, tuple[TensorSpec, TensorSpec]]:
        """The paged operands by port, each with its table."""
        sides = {"k": (self.k, self.page_table_k), "v": (self.v, self.page_table_v)}
        return {port: (pool, table) for port, (pool, table) in sides.items() if table}

    @property
    def key_count(self) -> int:
        pools = self._pools
        if len(pools) < 2:
            return (self.v if "k" in pools else self.k).dims[2]
        if self.max_seq_len_kv is not None:
            return self.max_seq_len_kv
        for scores in (self.attn_mask, self.rng_dump):
            if scores is not None and scores.dims and scores.dims[-1] > 1:
                return scores.dims[-1]
        return min(pool.dims[2] * table.volume // table.dims[0] for pool, table in pools.values())

    def expected_outputs(self) -> dict[str, Expected]:
        self.check_operands(paged=tuple(self._pools))
        self._check_paging()
        batch, heads, queries, _ = self.score_dims
        check_dims("sink_token", self.sink_token, (1, heads, 1, 1), loose=True)
        check_dims("block_mask", self.block_mask, block_mask_dims(self.score_dims))
        if self.block_mask is not None:
            require(self.block_mask.data_type is DataType.UINT8, "block_mask must be UINT8")
        self._check_descales()
        row = Expected((batch, heads, queries, 1), trailing_ones_optional=True)
        return {
            "o": Expected((batch, heads, queries, self.v.dims[3])),
            "rng_dump": Expected(self.score_dims),
            **dict.fromkeys(_STATISTICS, row),
            **dict.fromkeys(("amax_s", "amax_o"), Expected((1,) * 4, trailing_ones_optional=True)),
        }

    def _check_paging(self) -> None:
        require(self.key_count >= 1, f"max_seq_len_kv is {self.key_count}; it must be at least 1")
        for port, (pool, table) in self._pools.items():
            require(self.seq_len_kv, f"a paged {port} needs seq_len_q and seq_len_kv")
            require(pool.ragged_offset is None, f"{port} cannot be both paged and ragged")
            check_rank(f"page_table_{port}", table, 4, 4)
            check_dims(f"page_table_{port}", table, (self.q.dims[0], 1, table.dims[2], 1))
            self.check_integer(f"page_table_{port}")
            require(
                table.dims[2] * pool.dims[2] >= self.key_count,
                f"{table.dims[2]} pages of {pool.dims[2]} cannot hold {self.key_count} keys",
            )

    def _check_descales(self) -> None:
        batch, heads = self.q.dims[:2]
        for port in ("descale_q", "descale_k", "descale_v"):
            tensor = getattr(self, port)
            if tensor is not None and tensor.volume > 1:
                check_rank(port, tensor, 4, 4)
                check_dims(port, tensor, (batch, tensor.dims[1], 1, 1))
                require(heads % tensor.dims[1] == 0, f"the heads of {port} must divide q's {heads}")
        for port in ("descale_s", "scale_s", "scale_o"):
            check_scalar(port, getattr(self, port))


def _backward(name: str, default: Any = None) -> Any:
    return setting(f"=SDPA_BWD_{name}_EXT", default=default)


@operation(
    "SdpaBackwardAttributes",
    tag=15,
    descriptor="SDPA_BWD_DESCRIPTOR_EXT",
    operation_type="SDPA_BACKWARD_EXT",
    attributes="OPERATION_SDPA_BWD_{}_EXT",
    compute_attribute="SDPA_BWD_COMP_TYPE_EXT",
    json=JsonLayout(settings_key="parameters"),
)
class SdpaBackward(Attention):
    q: TensorSpec = reads()
    k: TensorSpec = reads()
    v: TensorSpec = reads()
    o: TensorSpec = reads()
    do: TensorSpec = reads()
    stats: TensorSpec = reads()
    dq: TensorSpec = writes()
    dk: TensorSpec = writes()
    dv: TensorSpec = writes()
    scale: TensorSpec | None = reads(default=None)
    attn_mask: TensorSpec | None = reads(default=None)
    seq_len_q: TensorSpec | None = reads(default=None)
    seq_len_kv: TensorSpec | None = reads(default=None)
    seed: TensorSpec | None = reads(default=None)
    offset: TensorSpec | None = reads(default=None)
    dropout_mask: TensorSpec | None = reads(default=None)
    dropout_scale: TensorSpec | None = reads(default=None)
    dropout_scale_inv: TensorSpec | None = reads(default=None)
    dbias: TensorSpec | None = writes(default=None)
    alibi_mask: bool = _backward("ALIBI_MASK", default=False)
    padding_mask: bool = _backward("PADDING_MASK", default=False)
    causal_mask: bool = _backward("CAUSAL_MASK", default=False)
    causal_mask_bottom_right: bool = _backward("CAUSAL_MASK_BOTTOM_RIGHT", default=False)
    dropout_probability: float | None = _backward("DROPOUT_PROBABILITY", default=None)
    attn_scale_value: float | None = _backward("ATTN_SCALE_VALUE", default=None)
    left_bound: int | None = _backward("LEFT_BOUND", default=None)
    right_bound: int | None = _backward("RIGHT_BOUND", default=None)
    diagonal_alignment: DiagonalAlignment = _backward(
        "DIAGONAL_ALIGNMENT", default=DiagonalAlignment.TOP_LEFT
    )

    def expected_outputs(self) -> dict[str, Expected]:
        self.check_operands()
        rows = self.q.dims[:3]
        check_dims("o", self.o, (*rows, self.v.dims[3]))
        check_dims("do", self.do, self.o.dims)
        check_dims("stats", self.stats, (*rows, 1), loose=True)
        check_scalar("dropout_scale_inv", self.dropout_scale_inv)
        expected = {f"d{port}": Expected(getattr(self, port).dims) for port in "qkv"}
        if self.attn_mask is not None:
            expected["dbias"] = Expected(self.attn_mask.dims)
        require(self.attn_mask or self.dbias is None, "dbias needs an attn_mask")
        return expected
