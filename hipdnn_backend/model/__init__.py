"""Graphs as immutable Python objects: the declarations from which every other form follows."""

from hipdnn_backend.model.arithmetic import ceil_div
from hipdnn_backend.model.builder import GraphBuilder
from hipdnn_backend.model.data_types import TYPES, TypeInfo, is_float
from hipdnn_backend.model.enums import (
    SPELLINGS,
    AttentionImplementation,
    ConvolutionMode,
    DataType,
    DiagonalAlignment,
    MoeGroupedMatmulMode,
    NormFwdPhase,
    PaddingMode,
    PointwiseMode,
    ReductionMode,
    ResampleMode,
)
from hipdnn_backend.model.errors import GraphError, NotSetError
from hipdnn_backend.model.graph import GraphSpec
from hipdnn_backend.model.operation import OPERATIONS, Field, Operation
from hipdnn_backend.model.operations.attention import Attention, Band, Sdpa, SdpaBackward
from hipdnn_backend.model.operations.batchnorm import (
    DEFAULT_EPSILON,
    Batchnorm,
    BatchnormBackward,
    BatchnormInference,
    BatchnormInferenceVariance,
)
from hipdnn_backend.model.operations.block_scale import BlockScaleDequantize, BlockScaleQuantize
from hipdnn_backend.model.operations.convolution import (
    Convolution,
    ConvolutionBwd,
    ConvolutionFwd,
    ConvolutionWrw,
)
from hipdnn_backend.model.operations.custom import CustomOp
from hipdnn_backend.model.operations.extensions import (
    EXTENSIONS,
    Concatenate,
    Cos,
    Extension,
    Gather,
    Mod,
    Pow,
    Reshape,
    Slice,
    Transpose,
    from_wire_form,
    to_wire_form,
)
from hipdnn_backend.model.operations.matmul import Matmul, MoeGroupedMatmul, MoeGroupedMatmulBwd
from hipdnn_backend.model.operations.norms import (
    Layernorm,
    LayernormBackward,
    RMSNorm,
    RMSNormBackward,
)
from hipdnn_backend.model.operations.pointwise import Pointwise
from hipdnn_backend.model.operations.reduction import Reduction
from hipdnn_backend.model.operations.resample import Resample, ResampleBwd, ResampleFwd
from hipdnn_backend.model.operations.windows import Window
from hipdnn_backend.model.sharing import live_nodes, replaceable_inputs
from hipdnn_backend.model.tensor import (
    Dims,
    TensorSpec,
    axis_order,
    channels_last_order,
    dense_strides,
)

__all__ = [
    "DEFAULT_EPSILON",
    "EXTENSIONS",
    "OPERATIONS",
    "SPELLINGS",
    "TYPES",
    "Attention",
    "AttentionImplementation",
    "Band",
    "Batchnorm",
    "BatchnormBackward",
    "BatchnormInference",
    "BatchnormInferenceVariance",
    "BlockScaleDequantize",
    "BlockScaleQuantize",
    "Concatenate",
    "Convolution",
    "ConvolutionBwd",
    "ConvolutionFwd",
    "ConvolutionMode",
    "ConvolutionWrw",
    "Cos",
    "CustomOp",
    "DataType",
    "DiagonalAlignment",
    "Dims",
    "Extension",
    "Field",
    "Gather",
    "GraphBuilder",
    "GraphError",
    "GraphSpec",
    "Layernorm",
    "LayernormBackward",
    "Matmul",
    "Mod",
    "MoeGroupedMatmul",
    "MoeGroupedMatmulBwd",
    "MoeGroupedMatmulMode",
    "NormFwdPhase",
    "NotSetError",
    "Operation",
    "PaddingMode",
    "Pointwise",
    "PointwiseMode",
    "Pow",
    "RMSNorm",
    "RMSNormBackward",
    "Reduction",
    "ReductionMode",
    "Resample",
    "ResampleBwd",
    "ResampleFwd",
    "ResampleMode",
    "Reshape",
    "Sdpa",
    "SdpaBackward",
    "Slice",
    "TensorSpec",
    "Transpose",
    "TypeInfo",
    "Window",
    "axis_order",
    "ceil_div",
    "channels_last_order",
    "dense_strides",
    "from_wire_form",
    "is_float",
    "live_nodes",
    "replaceable_inputs",
    "to_wire_form",
]
