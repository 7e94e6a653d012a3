"""The enums of the graph format. A member's value is its number on the wire.

A negative value marks a member that only the Python API has.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal


class DataType(Enum):
    NOT_SET = 0
    FLOAT = 1
    HALF = 2
    BFLOAT16 = 3
    DOUBLE = 4
    UINT8 = 5
    INT32 = 6
    INT8 = 7
    FP8_E4M3 = 8
    FP8_E5M2 = 9
    FP8_E8M0 = 10
    FP4_E2M1 = 11
    FP6_E2M3 = 12
    FP6_E3M2 = 13
    INT4 = 14
    INT64 = 15
    BOOLEAN = 16
    FP8_E4M3_FNUZ = 17
    FP8_E5M2_FNUZ = 18


class PointwiseMode(Enum):
    NOT_SET = 0
    ABS = 1
    ADD = 2
    ADD_SQUARE = 3
    BINARY_SELECT = 4
    CEIL = 5
    CMP_EQ = 6
    CMP_GE = 7
    CMP_GT = 8
    CMP_LE = 9
    CMP_LT = 10
    CMP_NEQ = 11
    DIV = 12
    ELU_BWD = 13
    ELU_FWD = 14
    ERF = 15
    EXP = 16
    FLOOR = 17
    GELU_APPROX_TANH_BWD = 18
    GELU_APPROX_TANH_FWD = 19
    GELU_BWD = 20
    GELU_FWD = 21
    GEN_INDEX = 22
    IDENTITY = 23
    LOG = 24
    LOGICAL_AND = 25
    LOGICAL_NOT = 26
    LOGICAL_OR = 27
    MAX = 28
    MIN = 29
    MUL = 30
    NEG = 31
    RECIPROCAL = 32
    RELU_BWD = 33
    RELU_FWD = 34
    RSQRT = 35
    SIGMOID_BWD = 36
    SIGMOID_FWD = 37
    SIN = 38
    SOFTPLUS_BWD = 39
    SOFTPLUS_FWD = 40
    SQRT = 41
    SUB = 42
    SWISH_BWD = 43
    SWISH_FWD = 44
    TAN = 45
    TANH_BWD = 46
    TANH_FWD = 47


class ConvolutionMode(Enum):
    NOT_SET = 0
    CONVOLUTION = 1
    CROSS_CORRELATION = 2


class NormFwdPhase(Enum):
    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


class DiagonalAlignment(Enum):
    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class AttentionImplementation(Enum):
    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


class ReductionMode(Enum):
    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


class ResampleMode(Enum):
    NOT_SET = 0
    MAXPOOL = 1
    AVGPOOL_EXCLUDE_PADDING = 2
    AVGPOOL_INCLUDE_PADDING = 3
    BILINEAR = -1
    NEAREST = -2


class PaddingMode(Enum):
    NOT_SET = 0
    NEG_INF_PAD = 1
    ZERO_PAD = 2
    EDGE_VAL_PAD = -1


class MoeGroupedMatmulMode(Enum):
    NOT_SET = -1
    NONE = 0
    GATHER = 1
    SCATTER = 2


@dataclass(frozen=True)
class Spelling:
    """How an enum and its members are named in the schema, in C and in JSON."""

    wire_name: str
    c_type: str
    attribute_type: str
    c_pattern: str
    json_case: Literal["lower", "upper"]
    wire_members: Mapping[str, str] = field(default_factory=dict)
    c_members: Mapping[str, str | None] = field(default_factory=lambda: {"NOT_SET": None})
    json_members: Mapping[str, str] = field(default_factory=dict)

    def wire(self, member: Enum) -> str:
        return self.wire_members.get(member.name, member.name)

    def c(self, member: Enum) -> str | None:
        """The C enumerator, or None for a member that C cannot name."""
        name = self.c_members.get(member.name, member.name)
        return None if name is None or member.value < 0 else self.c_pattern.format(name)

    def json(self, member: Enum) -> str:
        name = self.json_members.get(member.name, self.wire(member))
        return name.lower() if self.json_case == "lower" else name


_MIN_MAX = {"MIN": "MIN_OP", "MAX": "MAX_OP"}

SPELLINGS: dict[type[Enum], Spelling] = {
    DataType: Spelling(
        "DataType",
        "hipdnnDataType_t",
        "HIPDNN_TYPE_DATA_TYPE",
        "HIPDNN_DATA_{}",
        "lower",
        wire_members={"NOT_SET": "UNSET"},
        c_members={"NOT_SET": None, "FP6_E2M3": "FP6_E2M3_EXT", "FP6_E3M2": "FP6_E3M2_EXT"},
    ),
    PointwiseMode: Spelling(
        "PointwiseMode",
        "hipdnnPointwiseMode_t",
        "HIPDNN_TYPE_POINTWISE_MODE",
        "HIPDNN_POINTWISE_{}",
        "lower",
        wire_members={"NOT_SET": "UNSET", **_MIN_MAX},
    ),
    ConvolutionMode: Spelling(
        "ConvMode",
        "hipdnnConvolutionMode_t",
        "HIPDNN_TYPE_CONVOLUTION_MODE",
        "HIPDNN_{}",
        "upper",
        wire_members={"NOT_SET": "UNSET"},
    ),
    NormFwdPhase: Spelling(
        "NormFwdPhase",
        "hipdnnNormFwdPhase_t",
        "HIPDNN_TYPE_NORM_FWD_PHASE",
        "HIPDNN_NORM_FWD_{}",
        "upper",
    ),
    DiagonalAlignment: Spelling(
        "DiagonalAlignment",
        "hipdnnDiagonalAlignment_t",
        "HIPDNN_TYPE_DIAGONAL_ALIGNMENT_EXT",
        "HIPDNN_DIAGONAL_ALIGNMENT_{}_EXT",
        "upper",
    ),
    AttentionImplementation: Spelling(
        "AttentionImplementation",
        "hipdnnAttentionImplementation_t",
        "HIPDNN_TYPE_ATTENTION_IMPLEMENTATION_EXT",
        "HIPDNN_ATTENTION_IMPLEMENTATION_{}_EXT",
        "upper",
    ),
    ReductionMode: Spelling(
        "ReductionMode",
        "hipdnnReduceTensorOp_t",
        "HIPDNN_TYPE_REDUCTION_OPERATOR_TYPE",
        "HIPDNN_REDUCE_TENSOR_{}",
        "lower",
        wire_members=_MIN_MAX,
        json_members={"MIN": "min", "MAX": "max"},
    ),
    ResampleMode: Spelling(
        "ResampleMode",
        "hipdnnResampleMode_t",
        "HIPDNN_TYPE_RESAMPLE_MODE",
        "HIPDNN_RESAMPLE_{}",
        "lower",
    ),
    PaddingMode: Spelling(
        "PaddingMode",
        "hipdnnPaddingMode_t",
        "HIPDNN_TYPE_PADDING_MODE",
        "HIPDNN_PADDING_{}",
        "lower",
        wire_members={"NOT_SET": "PADDING_NOT_SET"},
        c_members={},
    ),
    MoeGroupedMatmulMode: Spelling(
        "MoeGroupedMatmulMode",
        "hipdnnMoeGroupedMatmulMode_t",
        "HIPDNN_TYPE_MOE_GROUPED_MATMUL_MODE",
        "HIPDNN_MOE_GROUPED_MATMUL_MODE_{}",
        "lower",
    ),
}
