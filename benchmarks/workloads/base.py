"""What a workload is: a graph, the same thing in PyTorch, and the data to run them on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from hipdnn_backend.model import TYPES, DataType, Dims, GraphBuilder, GraphSpec, TensorSpec

Tensors = dict[str, torch.Tensor]

ORDERS: dict[str, Dims] = {"nchw": (0, 1, 2, 3), "nhwc": (0, 2, 3, 1)}
EPSILON = 1e-5


@dataclass(frozen=True)
class Setup:
    """GPUs run bfloat16. The CPU runs float32, on a sixteenth of each batch."""

    is_gpu: bool
    seed: int = 0
    """For the sizes of the group "drawn"."""

    def builder(self) -> GraphBuilder:
        return GraphBuilder(self.pick(DataType.BFLOAT16, DataType.FLOAT))

    def pick[Choice](self, on_gpu: Choice, on_cpu: Choice) -> Choice:
        return on_gpu if self.is_gpu else on_cpu

    def batched(self, *dims: int) -> Dims:
        return (self.pick(dims[0], max(dims[0] // 16, 1)), *dims[1:])


@dataclass(frozen=True)
class Workload:
    name: str
    graph: GraphSpec
    function: Callable[..., Tensors]
    """The graph in PyTorch. It takes and returns tensors by their names in the graph."""
    operations: float = 0
    """Floating-point operations on the matrix units, for the floor."""
    adjust: Callable[[Tensors], object] | None = None
    """Makes random inputs valid, in place, and adds any that only `function` takes."""
    truth: Callable[..., Tensors] | None = None
    """Stands in for `function` where that does not take wider types."""

    @property
    def least_bytes(self) -> int:
        return sum(tensor.byte_span for tensor in self.graph.inputs + self.graph.outputs)

    def make_inputs(self, device: torch.device) -> Tensors:
        """The same random values at every call."""
        generator = torch.Generator(device).manual_seed(0)
        inputs = {}
        for tensor in self.graph.inputs:
            values = torch.randn(tensor.dims, generator=generator, device=device)
            if tensor.name.endswith("variance"):
                values = values.abs() + 0.5
            inputs[tensor.name] = allocate(tensor, device).copy_(values)
        if self.adjust is not None:
            self.adjust(inputs)
        return inputs

    def make_outputs(self, device: torch.device) -> Tensors:
        """Filled with NaN, so that an element left unwritten fails the check."""
        poison = torch.full((), torch.nan, device=device)
        return {
            tensor.name: allocate(tensor, device).copy_(poison) for tensor in self.graph.outputs
        }

    def expected(self, device: torch.device) -> Tensors:
        """The outputs, computed in a type wider than the workload's."""
        wide = torch.float64 if self.graph.io_data_type is DataType.FLOAT else torch.float32
        # Row-major, since PyTorch 2.11's channels-last gradient of average pooling is wrong.
        inputs = {
            name: tensor.to(wide if tensor.is_floating_point() else tensor.dtype).contiguous()
            for name, tensor in self.make_inputs(device).items()
        }
        return (self.truth or self.function)(**inputs)

    @property
    def tolerance(self) -> float:
        """The relative error allowed: float32's fails TF32, and bfloat16's a few roundings more."""
        return 1e-4 if self.graph.io_data_type is DataType.FLOAT else 1.5e-2


def allocate(tensor: TensorSpec, device: torch.device) -> torch.Tensor:
    dtype = getattr(torch, TYPES[tensor.data_type].numpy_name)
    return torch.empty_strided(tensor.dims, tensor.strides, dtype=dtype, device=device)


def shrink(*names: str, fan_in: int) -> Callable[[Tensors], None]:
    """Scales weights as training does. A product would otherwise drown its bias in the check."""

    def adjust(inputs: Tensors) -> None:
        for name in names:
            inputs[name].mul_(fan_in**-0.5)

    return adjust


def spell(dims: Dims) -> str:
    return "x".join(map(str, dims))
