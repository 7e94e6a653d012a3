"""`with cudnn.Graph() as g`: operations take arrays, and the built graph is called with arrays."""

import collections
import dataclasses
import functools
import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from hipdnn_frontend.allocating import OutputMaker
from hipdnn_frontend.cudnn.builder import NamedGraph, pygraph
from hipdnn_frontend.cudnn.handles import AnyHandle, resolve
from hipdnn_frontend.definition import Definition
from hipdnn_frontend.enums import HeuristicMode
from hipdnn_frontend.handle import Handle
from hipdnn_frontend.keywords import KeywordCalls
from hipdnn_frontend.tensors import Tensor

_OPERATIONS = frozenset(dir(KeywordCalls)) - frozenset(dir(Definition))
_PASSED_THROUGH = frozenset(
    {
        "deserialize",
        "get_workspace_size",
        "get_workspace_size_plan_at_index",
        "query_tensor_attributes_of_uid",
        "serialize",
        "tensor",
        "tensor_like",
        "tensor_scalar",
    }
)

_shared_handles: dict[int | None, Handle] = {}
"""By PyTorch's current GPU."""


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise RuntimeError("cudnn.Graph needs PyTorch; cudnn.pygraph does not") from None


def _shared_handle(torch: Any) -> Handle:
    """The handle for the current device, set to PyTorch's current stream."""
    gpu = torch.cuda.current_device() if torch.cuda.is_available() else None
    if gpu not in _shared_handles:
        _shared_handles[gpu] = Handle()
    handle = _shared_handles[gpu]
    if gpu is not None and handle.device.kind != "cpu":
        handle.set_stream(torch.cuda.current_stream(handle.device.ordinal).cuda_stream)
    return handle


def _listed(name: str, items: Sequence[Any] | None) -> list[Any]:
    if items is not None and not isinstance(items, list | tuple):
        raise ValueError(f"{name} must be a list or tuple, not {type(items).__name__}")
    return list(items or ())


def _reference(array: object) -> Callable[[], object]:
    """Tells an array from a later one at its address, if possible without keeping its memory."""
    try:
        return weakref.ref(array)
    except TypeError:
        return lambda: array


class Graph:
    """Has the operations of `pygraph` inside the block, and builds on leaving it.

    `handle="auto"` is one shared handle on PyTorch's current stream. Other keywords go to
    `pygraph`. Arrays given to a call must be laid out as those in the block were.
    """

    def __init__(
        self,
        *,
        handle: AnyHandle | Literal["auto"] | None = None,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        heuristics: Sequence[HeuristicMode] | None = None,
        workspace_alloc: bool = True,
        **settings: Any,
    ) -> None:
        self._torch = _torch()
        self._handle = handle
        self._settings = settings
        self._modes = _listed("heuristics", heuristics) or [HeuristicMode.A, HeuristicMode.FALLBACK]
        self._order = (_listed("inputs", inputs), _listed("outputs", outputs))
        self._allocates_workspace = workspace_alloc
        self._workspace: Any = None
        self._graph: pygraph | None = None
        self._is_built = False
        self._counts: collections.Counter[str] = collections.Counter()
        self._node_names: set[str] = set()
        self._ports: dict[str, Tensor] = {}
        self._arrays: dict[int, tuple[Callable[[], object], Tensor]] = {}

    def _own_handle(self) -> Handle | None:
        if self._handle == "auto":
            return _shared_handle(self._torch)
        return None if self._handle is None else resolve(self._handle)

    def _need_graph(self) -> pygraph:
        if self._graph is None:
            raise RuntimeError("the graph does not exist; describe it inside a with block")
        return self._graph

    def __enter__(self) -> Self:
        if self._graph is not None:
            raise RuntimeError("the graph is already created")
        self._graph = NamedGraph(handle=self._own_handle(), **self._settings)
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is not None:
            return
        graph = self._need_graph()
        graph.build(self._modes)
        spec, uids, handle = graph._need_lowered().bound
        tensors = {uid: tensor for tensor, uid in uids.items()}
        self._needed = [tensors[each.uid] for each in spec.inputs + spec.outputs]
        self._makers = {
            # With room for the longest sequences, a ragged output fits whatever its offsets.
            tensors[each.uid]: OutputMaker(dataclasses.replace(each, ragged_offset=None))
            for each in spec.outputs
        }
        self._aliases: dict[Any, Tensor] = {tensor.get_name(): tensor for tensor in uids}
        self._aliases.update(self._ports)
        self._aliases.update(tensors)
        place = "cpu" if handle.device.kind == "cpu" else f"cuda:{handle.device.ordinal}"
        self._like = self._torch.empty(0, dtype=self._torch.uint8, device=place)
        if self._allocates_workspace:
            self._workspace = self._like.new_empty(graph.get_workspace_size())
        self._is_built = True
        order, self._order = self._order, ([], [])
        if any(order):
            self.set_io_tuples(*order)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(pygraph, name):
            raise AttributeError(f"cudnn.Graph has no attribute {name!r}")
        if name in _PASSED_THROUGH:
            return getattr(self._need_graph(), name)
        if name not in _OPERATIONS:
            raise RuntimeError(f"{name} is not allowed on cudnn.Graph; use cudnn.pygraph")
        return functools.partial(self._add_node, name)

    def _add_node(self, operation: str, /, *arguments: Any, **named: Any) -> Any:
        graph = self._need_graph()
        if self._is_built:
            raise RuntimeError(f"the graph is built, so {operation} cannot be added")
        node = named.pop("name", f"{operation}.{self._counts[operation]}")
        if node in self._node_names:
            raise ValueError(f"node name {node!r} is already used")
        results = getattr(graph, operation)(
            *(self._operand(f"{node}::{place}", value) for place, value in enumerate(arguments)),
            **{key: self._operand(f"{node}::{key}", value) for key, value in named.items()},
            name=node,
        )
        self._counts[operation] += 1
        self._node_names.add(node)
        # An output stays known by this name, even if the caller gives it another.
        listed = results if isinstance(results, list) else [results]
        self._ports.update((tensor.get_name(), tensor) for tensor in listed if tensor)
        return results

    def _operand(self, port: str, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._operand(f"{port}::{place}", each) for place, each in enumerate(value)]
        if hasattr(value, "__dlpack__"):
            if self._tensor_of(value) is None:
                self._arrays[id(value)] = (_reference(value), pygraph.tensor_like(value, port))
            value = self._tensor_of(value)
        if isinstance(value, Tensor):
            self._ports[port] = value
        return value

    def _tensor_of(self, array: object) -> Tensor | None:
        known = self._arrays.get(id(array))
        return known[1] if known and known[0]() is array else None

    def _find(self, key: Any) -> Tensor | None:
        if isinstance(key, Tensor):
            return key
        return self._aliases.get(key) if isinstance(key, str | int) else self._tensor_of(key)

    def _label(self, tensor: Tensor) -> str:
        ports = (port for port, held in self._ports.items() if held is tensor)
        return next(ports, tensor.get_name())

    def set_io_tuples(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Fixes the order of a call's arrays and results. Together they name each buffer once."""
        order = (_listed("inputs", inputs), _listed("outputs", outputs))
        if not self._is_built:
            self._order = order
            return
        found: list[Tensor] = []
        for side, keys in zip(("input", "output"), order, strict=True):
            for place, key in enumerate(keys):
                tensor = self._find(key)
                where = f"{side} {place}" + (f" ({key!r})" if isinstance(key, str | int) else "")
                allowed = self._needed if side == "input" else self._makers
                if tensor is None or tensor not in allowed:
                    raise ValueError(f"{where} is not a non-virtual {side} of the graph")
                if tensor in found:
                    raise ValueError(f"{where} is a duplicate")
                found.append(tensor)
        if missing := [self._label(tensor) for tensor in self._needed if tensor not in found]:
            raise ValueError(f"these tensors are among neither inputs nor outputs: {missing}")
        self._order = (found[: len(order[0])], found[len(order[0]) :])

    def __call__(
        self, *arrays: Any, handle: AnyHandle | None = None, workspace: Any = None, **overrides: Any
    ) -> Any:
        """Arrays in the order of `inputs` give the outputs. A dict is returned with them added."""
        graph = self._need_graph()
        if not self._is_built:
            raise RuntimeError("the graph is built only when its with block ends")
        handle = self._own_handle() if handle is None else handle
        if handle is None:
            raise RuntimeError('executing needs a handle: pass one, or make it with handle="auto"')
        workspace = self._workspace if workspace is None else workspace
        if workspace is None:
            raise RuntimeError("executing needs a workspace, since workspace_alloc is False")
        is_named = len(arrays) == 1 and isinstance(arrays[0], dict)
        pack = self._pack_by_name(arrays[0]) if is_named else self._pack_by_position(arrays)
        made = {
            tensor: maker.like_torch(self._like)
            for tensor, maker in self._makers.items()
            if tensor not in pack
        }
        graph.execute(pack | made, workspace, handle, **overrides)
        if is_named:
            arrays[0].update((self._label(tensor), array) for tensor, array in made.items())
            return arrays[0]
        results = [made[tensor] for tensor in self._order[1]]
        return results[0] if len(results) == 1 else results

    def _pack_by_position(self, arrays: Sequence[Any]) -> dict[Tensor, Any]:
        if not any(self._order):
            raise ValueError("a call by position needs inputs and outputs, or set_io_tuples")
        if len(arrays) != len(self._order[0]):
            raise ValueError(f"the graph has {len(self._order[0])} inputs, but got {len(arrays)}")
        return dict(zip(self._order[0], arrays, strict=True))

    def _pack_by_name(self, given: dict[Any, Any]) -> dict[Tensor, Any]:
        found = {self._find(key): array for key, array in given.items() if array is not None}
        pack = {tensor: found[tensor] for tensor in self._needed if tensor in found}
        absent = (each for each in self._needed if each not in pack and each not in self._makers)
        if missing := list(map(self._label, absent)):
            raise RuntimeError(f"these inputs are missing: {missing}")
        return pack
