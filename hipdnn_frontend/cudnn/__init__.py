"""`import hipdnn_frontend.cudnn as cudnn` stands in for NVIDIA's `import cudnn`."""

from hipdnn_backend.model import AttentionImplementation as attention_implementation
from hipdnn_backend.model import ConvolutionMode as convolution_mode
from hipdnn_backend.model import DataType as data_type
from hipdnn_backend.model import DiagonalAlignment as diagonal_alignment
from hipdnn_backend.model import MoeGroupedMatmulMode as moe_grouped_matmul_mode
from hipdnn_backend.model import NormFwdPhase as norm_forward_phase
from hipdnn_backend.model import ReductionMode as reduction_mode
from hipdnn_frontend.cudnn.builder import NamedGraph as pygraph
from hipdnn_frontend.cudnn.choices import knob, knob_type, numerical_note
from hipdnn_frontend.cudnn.decorators import graph, graph_cache, jit
from hipdnn_frontend.cudnn.failures import get_last_error_string
from hipdnn_frontend.cudnn.handles import (
    backend_version,
    backend_version_string,
    create_device_properties,
    create_handle,
    create_kernel_cache,
    destroy_handle,
    get_stream,
    set_stream,
)
from hipdnn_frontend.cudnn.wrapper import Graph
from hipdnn_frontend.enums import BehaviorNote as behavior_note
from hipdnn_frontend.enums import BuildPlanPolicy as build_plan_policy
from hipdnn_frontend.enums import HeuristicMode as heur_mode
from hipdnn_frontend.enums import ScalarType as scalar_type
from hipdnn_frontend.enums import TensorReordering as tensor_reordering
from hipdnn_frontend.errors import GraphNotSupportedError as cudnnGraphNotSupportedError
from hipdnn_frontend.tensors import Tensor as tensor

__version__ = "1.23.0"
"""The release of cuDNN's frontend whose interface this follows."""

__all__ = [
    "Graph",
    "attention_implementation",
    "backend_version",
    "backend_version_string",
    "behavior_note",
    "build_plan_policy",
    "convolution_mode",
    "create_device_properties",
    "create_handle",
    "create_kernel_cache",
    "cudnnGraphNotSupportedError",
    "data_type",
    "destroy_handle",
    "diagonal_alignment",
    "get_last_error_string",
    "get_stream",
    "graph",
    "graph_cache",
    "heur_mode",
    "jit",
    "knob",
    "knob_type",
    "moe_grouped_matmul_mode",
    "norm_forward_phase",
    "numerical_note",
    "pygraph",
    "reduction_mode",
    "scalar_type",
    "set_stream",
    "tensor",
    "tensor_reordering",
]
