"""A workload's graph in NVIDIA's cuDNN frontend."""

from typing import Any

import torch

from hipdnn_backend import model
from hipdnn_backend.model import GraphSpec, Operation, TensorSpec
from hipdnn_backend.model import PointwiseMode as Mode

_POINTWISE = {
    Mode.RELU_FWD: "relu",
    Mode.RELU_BWD: "relu_backward",
    Mode.GELU_FWD: "gelu",
    Mode.SIGMOID_FWD: "sigmoid",
    Mode.SWISH_FWD: "swish",
    Mode.TANH_FWD: "tanh",
}

# For each operation: cuDNN's method, its keyword for each input port, and its outputs in order.
_NORM = {"input": "x", "scale": "scale"}
_SAVED = {"grad": "dy", **_NORM, "mean": "mean", "inv_variance": "inv_variance"}
_QKV = {"q": "q", "k": "k", "v": "v"}
_METHODS: dict[type[Operation], tuple[str, dict[str, str], str]] = {
    model.ConvolutionFwd: ("conv_fprop", {"image": "x", "weight": "w"}, "y"),
    model.ConvolutionBwd: ("conv_dgrad", {"loss": "dy", "filter": "w"}, "dx"),
    model.ConvolutionWrw: ("conv_wgrad", {"image": "x", "loss": "dy"}, "dw"),
    model.Matmul: ("matmul", {"A": "a", "B": "b"}, "c"),
    model.Reduction: ("reduction", {"input": "x"}, "y"),
    model.Batchnorm: (
        "batchnorm",
        {
            **_NORM,
            "bias": "bias",
            "in_running_mean": "prev_running_mean",
            "in_running_var": "prev_running_variance",
            "epsilon": "epsilon",
            "momentum": "momentum",
        },
        "y mean inv_variance next_running_mean next_running_variance",
    ),
    model.BatchnormBackward: ("batchnorm_backward", _SAVED, "dx dscale dbias"),
    model.Layernorm: ("layernorm", {**_NORM, "bias": "bias", "epsilon": "epsilon"}, "y"),
    model.LayernormBackward: ("layernorm_backward", _SAVED, "dx dscale dbias"),
    model.RMSNorm: ("rmsnorm", {**_NORM, "epsilon": "epsilon"}, "y"),
    model.MoeGroupedMatmul: (
        "moe_grouped_matmul",
        {port: port for port in ("token", "weight", "first_token_offset")},
        "output",
    ),
    model.Sdpa: ("sdpa", _QKV, "o"),
    model.SdpaBackward: (
        "sdpa_backward",
        {**_QKV, "o": "o", "dO": "do", "stats": "stats"},
        "dq dk dv",
    ),
}


class NoEquivalent(Exception):
    """cuDNN has no such operation, or no engine for the graph."""


class CudnnGraph:
    """Built up to its list of plans. `api` is the `cudnn` module."""

    def __init__(self, api: Any, handle: int, spec: GraphSpec) -> None:
        self._api = api
        self._is_matrix = any(
            isinstance(node, model.Matmul | model.MoeGroupedMatmul) for node in spec.nodes
        )
        self.graph = api.pygraph(
            io_data_type=self._type(spec.io_data_type),
            intermediate_data_type=api.data_type.FLOAT,
            compute_data_type=api.data_type.FLOAT,
            handle=handle,
        )
        self.tensors: dict[int, Any] = {}
        self.constants: dict[Any, torch.Tensor] = {}
        """cuDNN reads scalars from host memory at each execution."""
        for node in spec.nodes:
            self._add(node)
        try:
            self.graph.validate()
            self.graph.build_operation_graph()
            self.graph.create_execution_plans([api.heur_mode.A, api.heur_mode.FALLBACK])
            self.graph.check_support()
        except api.cudnnGraphNotSupportedError as error:
            raise NoEquivalent(str(error)) from None

    def build_plans(self, count: int) -> list[int]:
        """The positions of the first `count` plans that build."""
        built: list[int] = []
        for index in range(self.graph.get_execution_plan_count()):
            if len(built) < count:
                try:
                    self.graph.build_plan_at_index(index)
                except (self._api.cudnnGraphNotSupportedError, RuntimeError):
                    continue
                built.append(index)
        if not built:
            raise NoEquivalent("none of cuDNN's plans builds")
        return built

    def _type(self, data_type: model.DataType) -> Any:
        return getattr(self._api.data_type, data_type.name)

    def _layout(self, tensor: TensorSpec) -> tuple[list[int], list[int]]:
        """cuDNN wants rank 3 around a matrix product, and rank 4 elsewhere."""
        dims, strides = list(tensor.dims), list(tensor.strides)
        if self._is_matrix:
            missing = 3 - tensor.rank
            return [1] * missing + dims, [tensor.volume] * missing + strides
        missing = 4 - tensor.rank
        return dims + [1] * missing, strides + [dims[-1]] * missing

    def _input(self, tensor: TensorSpec) -> Any:
        if tensor.uid not in self.tensors:
            dims, strides = self._layout(tensor)
            self.tensors[tensor.uid] = self.graph.tensor(
                dim=dims,
                stride=strides,
                data_type=self._type(tensor.data_type),
                is_pass_by_value=tensor.value is not None,
                name=tensor.name or f"constant_{tensor.uid}",
            )
            if tensor.value is not None:
                self.constants[self.tensors[tensor.uid]] = torch.full(dims, tensor.value)
        return self.tensors[tensor.uid]

    def _settings(self, node: Operation) -> dict[str, Any]:
        if isinstance(node, model.Convolution):
            names = ("pre_padding", "post_padding", "stride", "dilation")
            return {name: list(getattr(node, name)) for name in names}
        if isinstance(node, model.Layernorm | model.RMSNorm):
            return {"norm_forward_phase": self._api.norm_forward_phase.INFERENCE}
        if isinstance(node, model.Reduction):
            return {"mode": getattr(self._api.reduction_mode, node.mode.name)}
        if isinstance(node, model.Attention):
            shared = {"attn_scale": node.constant_scale, "use_causal_mask": node.causal_mask}
            return {**shared, "generate_stats": False} if isinstance(node, model.Sdpa) else shared
        return {}

    def _add(self, node: Operation) -> None:
        if isinstance(node, model.Pointwise):
            method = getattr(self.graph, _POINTWISE.get(node.mode, node.mode.name.lower()))
            results, ports = method(*map(self._input, node.input_tensors)), "out_0"
        elif type(node) in _METHODS:
            name, keywords, ports = _METHODS[type(node)]
            operands = {key: self._input(getattr(node, port)) for key, port in keywords.items()}
            results = getattr(self.graph, name)(**operands, **self._settings(node))
        else:
            raise NoEquivalent(f"cuDNN's Python frontend has no {type(node).__name__}")
        listed = results if isinstance(results, list | tuple) else [results]
        for port, result in zip(ports.split(), listed, strict=False):
            tensor = getattr(node, port)
            dims, strides = self._layout(tensor)
            result.set_output(not tensor.virtual).set_dim(dims).set_stride(strides)
            result.set_data_type(self._type(tensor.data_type))
            self.tensors[tensor.uid] = result
