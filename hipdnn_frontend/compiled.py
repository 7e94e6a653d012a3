"""What `Graph.compile` returns: a plan that is called with arrays."""

import collections
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from hipdnn_backend import arrays as host_arrays
from hipdnn_backend.descriptors import Plan
from hipdnn_backend.devices import Allocation
from hipdnn_backend.model import TensorSpec, axis_order, dense_strides
from hipdnn_frontend import engines
from hipdnn_frontend.allocating import OutputMaker
from hipdnn_frontend.arguments import integers
from hipdnn_frontend.errors import FrontendError, query
from hipdnn_frontend.handle import Handle, engine_label
from hipdnn_frontend.launcher import Bound, Launcher, Shapes, is_packed
from hipdnn_frontend.staging import Copy, PackedCopy
from hipdnn_frontend.tensors import Tensor


class Outputs(tuple[Any, ...]):
    """Several results in the order of `CompiledGraph.outputs`; also indexed by name or `Tensor`."""

    _places: dict[Any, int]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._places[key] if isinstance(key, str | Tensor) else key)


class CompiledGraph(Launcher):
    """`run(x=array, ...)` checks the arrays, executes, and returns the outputs.

    Arrays go by tensor name, in a dict by `Tensor`, uid or name, or by position: inputs and then
    outputs. Outputs that are not given are allocated like the inputs. One output is returned
    bare, and several as `Outputs`. It may be called from several threads at once.
    """

    def __init__(self, bound: Bound, plan: Plan, shapes: Shapes | None = None) -> None:
        super().__init__(bound, plan, shapes)
        # A custom operation with no outputs is there for its effects.
        if not self.outputs and all(node.output_tensors for node in bound.spec.nodes):
            raise FrontendError(
                "the graph has no outputs: every result is virtual; call set_output(True) on "
                "those that are wanted"
            )
        self._is_gpu = self._device.kind != "cpu"
        self._is_buffer = [not tensor.is_host_scalar for tensor in self._tensors]
        self._has_packed = any(map(is_packed, self._tensors))
        self._makers = [OutputMaker(tensor) for tensor in self.outputs]
        first = self._input_count
        self._output_places = {
            key: at - first for key, at in self._positions.items() if at >= first
        }
        # By stream: work on one stream is ordered, so the next call there may reuse the memory.
        self._idle_workspaces: dict[int, list[Allocation]] = {}

    @property
    def inputs(self) -> list[TensorSpec]:
        """What a call needs, in positional order: the order in which nodes first use them."""
        return self._tensors[: self._input_count]

    @property
    def outputs(self) -> list[TensorSpec]:
        return self._tensors[self._input_count :]

    @property
    def handle(self) -> Handle:
        return self._bound.handle

    @property
    def engine_name(self) -> str:
        return engine_label(self._plan.engine_id, self.handle)

    @property
    def workspace_size(self) -> int:
        return self._plan.workspace_size

    @query
    def report(self) -> dict[str, Any] | None:
        """The kernels, as `hipdnn explain` shows them; None if the engine does not say."""
        return self._plan.report()

    @query
    def to_binary(self) -> bytes:
        """The graph with this plan, for `Graph.from_binary` or a C program."""
        return engines.serialize(self._bound.spec, self._plan)

    def launch(
        self, arrays: Sequence[Any], workspace: object = None, stream: int | None = None
    ) -> None:
        """Executes with every array given, inputs and then outputs, all on the device.

        With no `stream` it uses PyTorch's current one for PyTorch tensors, else the handle's.
        With no `workspace` it borrows one if the plan needs it.
        """
        if workspace is not None or not self._plan.workspace_size:
            self._launch(arrays, workspace, stream)
            return
        tensor = self._torch_tensor(arrays) if self._is_gpu else None
        if tensor is not None and stream is None:
            # PyTorch's allocator knows of its streams, and of capture into a graph.
            byte = sys.modules["torch"].uint8
            self._launch(arrays, tensor.new_empty(self._plan.workspace_size, dtype=byte), None)
            return
        if stream is None:
            stream = self.handle.get_stream() if self._is_gpu else 0
        idle = self._idle_workspaces.setdefault(stream, [])
        try:
            borrowed = idle.pop()
        except IndexError:
            borrowed = self._device.allocate(self._plan.workspace_size)
        try:
            self._launch(arrays, borrowed.address, stream)
        finally:
            idle.append(borrowed)

    @query
    def with_shapes(
        self, dims: Mapping[Any, Iterable[int]], strides: Mapping[Any, Iterable[int]] | None = None
    ) -> Self:
        """The same plan for smaller arrays, if the graph enabled override shapes.

        Name each input and output that changes. Strides default to dense, in the declared order.
        """
        given = {self._position(key): integers(steps) for key, steps in (strides or {}).items()}
        shapes = {}
        for key, sizes in dims.items():
            position, sizes = self._position(key), integers(sizes)
            declared = self._bound.spec.tensors[self._tensors[position].uid]
            order = axis_order(declared.strides) if len(sizes) == declared.rank else None
            shapes[declared.uid] = (sizes, given.pop(position, ()) or dense_strides(sizes, order))
        for position, steps in given.items():
            shapes[self._tensors[position].uid] = (self._tensors[position].dims, steps)
        reshaped = self._reshaped(shapes)
        reshaped._idle_workspaces = self._idle_workspaces
        return reshaped

    def __repr__(self) -> str:
        inputs, outputs = (_listed(tensors) for tensors in (self.inputs, self.outputs))
        return f"<CompiledGraph ({inputs}) -> ({outputs}) on {self._device.name}>"

    def _name_positions(self) -> dict[Any, int]:
        uses = collections.Counter(tensor.name for tensor in self._tensors)
        named = ((tensor.name, place) for place, tensor in enumerate(self._tensors))
        unique = {name: place for name, place in named if name and uses[name] == 1}
        return super()._name_positions() | unique

    def _position(self, key: object) -> int:
        if key in self._positions and not isinstance(key, bool | float):
            return self._positions[key]
        if sum(tensor.name == key for tensor in self._tensors) > 1:
            raise TypeError(f"several tensors are named {key!r}; pass a dict by Tensor or uid")
        raise TypeError(
            f"the graph has no input or output {key!r}; it has {_listed(self._tensors)}"
        )

    def _gather(self, positional: tuple[Any, ...], named: dict[str, Any] | None) -> list[Any]:
        entries: list[tuple[Any, Any]] = list(named.items()) if named else []
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            entries += positional[0].items()
            positional = ()
        if len(positional) > len(self._tensors):
            raise TypeError(f"the graph takes {len(self._tensors)} arrays, got {len(positional)}")
        arrays = [*positional, *[None] * (len(self._tensors) - len(positional))]
        for key, array in entries:
            position = self._position(key)
            if arrays[position] is not None:
                raise TypeError(f"tensor {self._tensors[position].label} is given twice")
            arrays[position] = array
        given = zip(self.inputs, arrays, strict=False)
        if missing := [tensor for tensor, array in given if array is None]:
            raise TypeError(f"missing inputs: {_listed(missing)}")
        return arrays

    def _torch_tensor(self, arrays: Sequence[Any]) -> Any:
        """One of the PyTorch tensors that belong on the device, if there is any."""
        if torch := sys.modules.get("torch"):
            for array in itertools.compress(arrays, self._is_buffer):
                # PyTorch's metaclass makes isinstance slow for anything else.
                if type(array) is not np.ndarray and isinstance(array, torch.Tensor):
                    return array
        return None

    def _call(self, positional: tuple[Any, ...], named: dict[str, Any] | None) -> Any:
        return self._complete(self._gather(positional, named))

    def _complete(self, given: Sequence[Any]) -> Any:
        """Allocates the outputs that are None, copies what must be copied, and launches."""
        arrays = list(given)
        like = self._torch_tensor(arrays)
        has_numpy = self._is_gpu and any(
            isinstance(array, np.ndarray) for array in itertools.compress(arrays, self._is_buffer)
        )
        for position, maker in enumerate(self._makers, self._input_count):
            if arrays[position] is not None:
                continue
            if like is not None:
                arrays[position] = maker.like_torch(like)
            elif has_numpy or not self._is_gpu or not any(self._is_buffer[: self._input_count]):
                arrays[position] = maker.numpy()
                has_numpy = self._is_gpu
            else:
                arrays[position] = maker.on_device(self._device.name, self.handle.get_stream())
        if has_numpy or self._has_packed:
            self._launch_staged(arrays, like)
        else:
            self.launch(arrays)
        return self._results(arrays)

    def _results(self, arrays: Sequence[Any]) -> Any:
        if len(arrays) == self._input_count + 1:
            return arrays[-1]
        results = Outputs(arrays[self._input_count :])
        results._places = self._output_places
        return results

    @query
    def _launch_staged(self, arrays: list[Any], like: Any) -> None:
        """Copies the NumPy arrays that the device cannot use as they are, there and back."""
        stream = self.handle.get_stream()
        if like is not None and self._is_gpu:
            stream = sys.modules["torch"].cuda.current_stream(like.device).cuda_stream
        pairs = zip(self._tensors, arrays, strict=True)
        copies = [self._copy_of(tensor, array, stream) for tensor, array in pairs]
        if not any(copies):
            self.launch(arrays)
            return
        for position, (tensor, copy) in enumerate(zip(self._tensors, copies, strict=True)):
            # A ragged output is written only in part.
            if copy and (position < self._input_count or tensor.ragged_offset):
                copy.upload()
        self.launch(
            [copy or array for copy, array in zip(copies, arrays, strict=True)], None, stream
        )
        for copy in filter(None, copies[self._input_count :]):
            copy.download()
        # The copies are freed on return.
        self._device.synchronize(stream)

    def _copy_of(self, tensor: TensorSpec, array: object, stream: int) -> Copy | PackedCopy | None:
        if not isinstance(array, np.ndarray) or tensor.is_host_scalar:
            return None
        if is_packed(tensor) and array.dtype == host_arrays.numpy_dtype(tensor.data_type):
            return PackedCopy(array, tensor, self._device.name, stream)
        return Copy(array, self._device.name, stream) if self._is_gpu else None


def _listed(tensors: Iterable[TensorSpec]) -> str:
    return ", ".join(tensor.name or f"uid {tensor.uid}" for tensor in tensors)
