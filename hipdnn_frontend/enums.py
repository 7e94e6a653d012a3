"""The enums that only the Python API has. Those of the graph format are the model's."""

from enum import Enum, auto


class ErrorCode(Enum):
    OK = 0
    INVALID_VALUE = auto()
    HIPDNN_BACKEND_ERROR = auto()
    ATTRIBUTE_NOT_SET = auto()
    GRAPH_NOT_SUPPORTED = auto()
    SHAPE_DEDUCTION_FAILED = auto()
    INVALID_TENSOR_NAME = auto()
    INVALID_VARIANT_PACK = auto()
    GRAPH_EXECUTION_PLAN_CREATION_FAILED = auto()
    GRAPH_EXECUTION_FAILED = auto()
    HEURISTIC_QUERY_FAILED = auto()
    UNSUPPORTED_GRAPH_FORMAT = auto()
    CUDA_API_FAILED = auto()
    CUDNN_BACKEND_API_FAILED = auto()
    INVALID_CUDA_DEVICE = auto()
    HANDLE_ERROR = auto()
    NVRTC_COMPILATION_FAILED = auto()


class HeuristicMode(Enum):
    """There is one ranking, which every mode gives."""

    FALLBACK = 0
    A = auto()
    B = auto()
    OPENSOURCE = auto()


class BuildPlanPolicy(Enum):
    HEURISTICS_CHOICE = 0
    ALL = auto()


class BehaviorNote(Enum):
    """The values are those of the C interface."""

    RUNTIME_COMPILATION = 0
    REQUIRES_LAYOUT_TRANSFORM = 1
    SUPPORTS_GRAPH_CAPTURE = 2
    EXTERNAL_LIBRARY_DEPENDENCY = 3
    SUPPORTS_EXECUTION_PLAN_SERIALIZATION = 4

    # cuDNN's names for its nearest notes.
    REQUIRES_FILTER_INT8x32_REORDER = REQUIRES_LAYOUT_TRANSFORM
    REQUIRES_BIAS_INT8x32_REORDER = REQUIRES_LAYOUT_TRANSFORM
    SUPPORTS_CUDA_GRAPH_NATIVE_API = SUPPORTS_GRAPH_CAPTURE
    CUBLASLT_DEPENDENCY = EXTERNAL_LIBRARY_DEPENDENCY


class ScalarType(Enum):
    RUNTIME_PARAM = 0
    COMPILE_TIME_CONST = auto()


class TensorReordering(Enum):
    """cuDNN's interleaved layouts. Only NONE is supported."""

    NONE = 0
    INT8x32 = auto()
    F16x16 = auto()
    F8_128x4 = auto()


class PluginLoadingMode(Enum):
    ADDITIVE = 0
    ABSOLUTE = auto()


class KnobValueType(Enum):
    NOT_SET = 0
    INT64 = auto()
    FLOAT64 = auto()
    STRING = auto()


class TimingQuality(Enum):
    DEVICE_ONLY = 0
    UNSTALLED = auto()
    INVALID = auto()


class TuneMode(Enum):
    STANDARD = 0
    EXHAUSTIVE = auto()


class AutotuneStrategy(Enum):
    FIXED_AVERAGE = 0
    RUN_UNTIL_STABLE = auto()


class PrimingFailurePolicy(Enum):
    ABORT_ON_PRIMING_FAILURE = 0
    BENCHMARK_UNPRIMED = auto()


class AutotuneCacheWriteOutcome(Enum):
    WRITTEN = 0
    UNCHANGED = auto()
    DECLINED_DISABLED = auto()
    DECLINED_UNKEYABLE = auto()
    NOT_ATTEMPTED_NO_SUCCESSFUL_ENGINE = auto()
    NOT_ATTEMPTED_PARTIAL_SWEEP = auto()
