"""Matrix products: batched, and grouped by expert."""

from hipdnn_backend.model.enums import DataType, MoeGroupedMatmulMode
from hipdnn_backend.model.errors import GraphError, require
from hipdnn_backend.model.operation import (
    Expected,
    Int32,
    JsonLayout,
    Operation,
    check_dims,
    check_rank,
    operation,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.rules import HasType, InRange, Presence
from hipdnn_backend.model.tensor import TensorSpec


@operation(
    "MatmulAttributes",
    tag=9,
    descriptor="MATMUL_DESCRIPTOR",
    operation_type="MATMUL_EXT",
    attributes="OPERATION_MATMUL_{}DESC",
    compute_attribute="MATMUL_COMP_TYPE",
)
class Matmul(Operation):
    """Batch dims broadcast by divisibility: each entry of the smaller repeats consecutively."""

    a: TensorSpec = reads()
    b: TensorSpec = reads()
    c: TensorSpec = writes()

    def expected_outputs(self) -> dict[str, Expected]:
        a, b = self.a, self.b
        check_rank("a", a, 2)
        check_rank("b", b, a.rank, a.rank)
        operands = f"{a.label} {list(a.dims)} and {b.label} {list(b.dims)}"
        if a.dims[-1] != b.dims[-2]:
            raise GraphError(
                f"{operands} differ on the contracted axis ({a.dims[-1]} vs {b.dims[-2]}). "
                "A transposed operand keeps dims [K, N] and says so in its strides"
            )
        pairs = list(zip(a.dims[:-2], b.dims[:-2], strict=True))
        if any(max(pair) % min(pair) for pair in pairs):
            raise GraphError(f"{operands} have batch dims of which neither divides the other")
        return {"c": Expected((*map(max, pairs), a.dims[-2], b.dims[-1]))}


_NONE = ("mode", MoeGroupedMatmulMode.NONE)
_GATHER = ("mode", MoeGroupedMatmulMode.GATHER)
_SCATTER = ("mode", MoeGroupedMatmulMode.SCATTER)


@operation(
    "MoeGroupedMatmulAttributes",
    tag=22,
    descriptor="MOE_GROUPED_MATMUL_DESCRIPTOR",
    operation_type="MOE_GROUPED_MATMUL_EXT",
    attributes="OPERATION_MOE_GROUPED_MATMUL_{}_DESC",
    compute_attribute="OPERATION_MOE_GROUPED_MATMUL_MATH_PREC",
    json=JsonLayout(writes_null=False),
)
class MoeGroupedMatmul(Operation):
    """Group g starts at row `first_token_offset[g]` and uses expert g mod E."""

    token: TensorSpec = reads()
    weight: TensorSpec = reads()
    first_token_offset: TensorSpec = reads()
    token_index: TensorSpec | None = reads(default=None)
    token_ks: TensorSpec | None = reads(default=None)
    output: TensorSpec = writes()
    mode: MoeGroupedMatmulMode = setting(
        "=OPERATION_MOE_GROUPED_MATMUL_MODE", default=MoeGroupedMatmulMode.NONE
    )
    top_k: Int32 = setting("=OPERATION_MOE_GROUPED_MATMUL_TOP_K", default=0)

    RULES = (
        HasType("first_token_offset", DataType.INT32),
        HasType("token_index", DataType.INT32),
        HasType("token_ks", DataType.INT32),
        Presence("token_index", False, when=_NONE),
        Presence("token_ks", False, when=_NONE),
        InRange("top_k", 0, 0, when=_NONE),
        Presence("token_index", True, when=_GATHER),
        Presence("token_ks", False, when=_GATHER),
        InRange("top_k", 0, 0, when=_GATHER),
        Presence("token_index", True, when=_SCATTER),
        Presence("token_ks", True, when=_SCATTER),
        InRange("top_k", 1, "weight", when=_SCATTER),
    )

    def expected_outputs(self) -> dict[str, Expected]:
        check_rank("token", self.token, 3, 3)
        check_rank("weight", self.weight, 3, 3)
        experts, depth, columns = self.weight.dims
        rows = self.token.dims[1]
        check_dims("token", self.token, (1, rows, depth))
        groups = self.first_token_offset.dims[0]
        check_dims("first_token_offset", self.first_token_offset, (groups, 1, 1))
        require(groups % experts == 0, f"{groups} groups are no multiple of {experts} experts")
        if self.mode is MoeGroupedMatmulMode.GATHER and self.token_index is not None:
            rows = self.token_index.volume
        check_dims("token_index", self.token_index, (1, rows, 1))
        check_dims("token_ks", self.token_ks, (1, rows, 1))
        return {"output": Expected((1, rows, columns))}


@operation(
    "MoeGroupedMatmulBwdAttributes",
    tag=23,
    descriptor="MOE_GROUPED_MATMUL_BWD_DESCRIPTOR",
    operation_type="MOE_GROUPED_MATMUL_BWD_EXT",
    attributes="OPERATION_MOE_GROUPED_MATMUL_BWD_{}_DESC",
    compute_attribute="OPERATION_MOE_GROUPED_MATMUL_BWD_MATH_PREC",
)
class MoeGroupedMatmulBwd(Operation):
    """The gradient of the experts' weights."""

    doutput: TensorSpec = reads()
    token: TensorSpec = reads()
    first_token_offset: TensorSpec = reads()
    dweight: TensorSpec = writes()

    RULES = (HasType("first_token_offset", DataType.INT32),)

    def expected_outputs(self) -> dict[str, Expected]:
        check_rank("token", self.token, 3, 3)
        _, rows, depth = self.token.dims
        experts, columns = self.first_token_offset.dims[0], self.doutput.dims[-1]
        check_dims("token", self.token, (1, rows, depth))
        check_dims("doutput", self.doutput, (1, rows, columns))
        check_dims("first_token_offset", self.first_token_offset, (experts, 1, 1))
        return {"dweight": Expected((experts, depth, columns), order=(0, 2, 1))}
