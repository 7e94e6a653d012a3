"""What a provider implements: an `Engine`, perhaps of `PlanBuilder`s, and perhaps a `Plan`."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from hipdnn_backend.devices import Device, Target
from hipdnn_backend.model import GraphSpec
from hipdnn_backend.names import hash_name
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus, Unsupported
from hipdnn_plugin_sdk.knobs import Knob, Knobs
from hipdnn_plugin_sdk.launch import LaunchList


class BehaviorNote(enum.IntEnum):
    """`hipdnnBackendBehaviorNote_t`."""

    RUNTIME_COMPILATION = 0
    REQUIRES_LAYOUT_TRANSFORM = 1
    SUPPORTS_GRAPH_CAPTURE = 2
    EXTERNAL_LIBRARY_DEPENDENCY = 3
    SUPPORTS_EXECUTION_PLAN_SERIALIZATION = 4


class Context(NamedTuple):
    """Where a plan is to run. An offline device has a target and nothing else."""

    device: Device

    @property
    def target(self) -> Target:
        return self.device.target


class Shape(NamedTuple):
    dims: tuple[int, ...]
    strides: tuple[int, ...]


class Execution(NamedTuple):
    """The arguments of one execute, already checked. They are valid until it returns."""

    pointers: Mapping[int, int]
    """The address of each tensor that the caller must supply, by uid."""
    workspace: int
    stream: int
    overrides: Mapping[int, Shape]
    """The tensors whose shape differs from the graph's in this call, by uid."""


class Plan(ABC):
    """A plan that runs Python at each execute. It may be executed by several threads at once.

    Its serialized form is its graph and knobs, from which loading builds it again.
    """

    workspace_bytes: int = 0

    @abstractmethod
    def execute(self, execution: Execution) -> None:
        """Computes the graph, in order with the other work of `execution.stream`."""


class PlanBuilder(ABC):
    """Takes one family of graphs. Graphs have passed the shape rules. Must be thread-safe."""

    @abstractmethod
    def check(self, graph: GraphSpec, context: Context) -> None:
        """Raises `Unsupported` unless `build` will take the whole graph. Compiles nothing."""

    @abstractmethod
    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> LaunchList | Plan:
        """`knobs` has a checked value for each knob that `self.knobs` declares."""

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        return ()

    def max_workspace_bytes(self, graph: GraphSpec, knobs: Knobs, context: Context) -> int | None:
        """A bound on the workspace, without compiling. With None the plan is built to learn it."""
        return None


class Engine(PlanBuilder):
    """A named plan builder. Override `check` and `build`, or list `builders`."""

    name: ClassVar[str]
    devices: ClassVar[tuple[str, ...]] = ("cpu", "hip", "cuda")
    behavior_notes: ClassVar[tuple[BehaviorNote, ...]] = ()
    supports_override_shapes: ClassVar[bool] = False
    """Unless this is set, graphs with override shapes are declined before `check`."""
    builders: ClassVar[Sequence[PlanBuilder]] = ()
    """The first that accepts a graph serves it."""

    @property
    def id(self) -> int:
        return hash_name(self.name)

    def cache_version(self, context: Context) -> str | None:
        """Text that changes whenever `build` might give another launch list, or None.

        With text, launch lists are kept on disk under it, the graph, the knobs and the target, and
        `build` is skipped on a hit. Tensor names and uid numbering are no part of that key.
        """
        return None

    def check(self, graph: GraphSpec, context: Context) -> None:
        self._builder(graph, context)

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> LaunchList | Plan:
        return self._builder(graph, context).build(graph, knobs, context)

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        if not self.builders:
            return ()
        return self._builder(graph, context).knobs(graph, context)

    def max_workspace_bytes(self, graph: GraphSpec, knobs: Knobs, context: Context) -> int | None:
        if not self.builders:
            return None
        return self._builder(graph, context).max_workspace_bytes(graph, knobs, context)

    def _builder(self, graph: GraphSpec, context: Context) -> PlanBuilder:
        if not self.builders:
            raise NotImplementedError(f"{self.name} must define check and build, or list builders")
        reasons = []
        for builder in self.builders:
            try:
                builder.check(graph, context)
            except Unsupported as declined:
                reasons.append(declined.reason)
            else:
                return builder
        raise Unsupported("; ".join(dict.fromkeys(reasons)))


class EngineManager:
    """The engines of one provider, by id."""

    def __init__(self, engines: Iterable[Engine] = ()) -> None:
        self._engines: dict[int, Engine] = {}
        for engine in engines:
            self.add_engine(engine)

    def add_engine(self, engine: Engine) -> None:
        """The first engine of a name stays."""
        self._engines.setdefault(engine.id, engine)

    def __iter__(self) -> Iterator[Engine]:
        return iter(self._engines.values())

    def __getitem__(self, engine_id: int) -> Engine:
        if engine_id not in self._engines:
            names = ", ".join(engine.name for engine in self)
            message = f"no engine has the id {engine_id}; this provider has {names}"
            raise HipdnnPluginException(PluginStatus.INVALID_VALUE, message)
        return self._engines[engine_id]
