"""`Graph`: the builder, with its stored forms and `compile`."""

import contextlib
import gc
from collections.abc import Iterator, Mapping
from typing import Any, overload

from hipdnn_backend.checked import HipdnnError
from hipdnn_backend.descriptors import KnobValue
from hipdnn_backend.formats import json_form, wire
from hipdnn_backend.model import GraphSpec
from hipdnn_frontend import engines
from hipdnn_frontend.arguments import instance, real
from hipdnn_frontend.autotune import Autotuning
from hipdnn_frontend.compiled import CompiledGraph
from hipdnn_frontend.enums import BehaviorNote
from hipdnn_frontend.errors import Error, action, query, warn
from hipdnn_frontend.handle import Handle, HandleLike
from hipdnn_frontend.keywords import KeywordCalls
from hipdnn_frontend.planning import Candidate

DEFAULT_TUNING_SECONDS = 10.0

Bytes = bytes | bytearray | memoryview


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes only objects that stay, and scanning those took a third of a large load."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _handle_and_content(*given: Any) -> tuple[Any, Any]:
    """Both loaders take an optional handle first."""
    present = [argument for argument in given if argument is not None]
    if not 1 <= len(present) <= 2:
        raise TypeError("expected the graph's content, optionally after a handle")
    return present[0] if len(present) == 2 else None, present[-1]


class Graph(KeywordCalls, Autotuning):
    """Add nodes, and then either `compile`, or `build` and `execute` as hipDNN programs do.

    Actions return an `Error`, and queries raise `FrontendError`.
    """

    @staticmethod
    @query
    def from_spec(spec: GraphSpec) -> "Graph":
        graph = Graph()
        graph._load(spec)
        return graph

    @query
    def to_json(self) -> str:
        return json_form.write_graph(self.to_spec())

    @query
    def to_binary(self) -> bytes:
        """The graph, with its active plan if that is built and its engine can save it."""
        spec = self.to_spec()
        active = self._current_plan(spec)
        if active is not None and active.plan is not None:
            notes = self._need_lowered().behavior_notes(active.engine_id)
            if BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION in notes:
                return engines.serialize(spec, active.plan)
        return wire.write_graph(spec)

    def _current_plan(self, spec: GraphSpec) -> Candidate | None:
        """The active plan, if it is ready to run and the graph has not changed since."""
        is_ready = self._launcher is not None and self._need_lowered().bound.spec == spec
        return self._active if is_ready else None

    @overload
    def from_json(self, json_string: str | bytes) -> Error: ...

    @overload
    def from_json(self, handle: HandleLike, json_string: str | bytes) -> Error: ...

    def from_json(self, handle: Any = None, json_string: Any = None) -> Error:  # type: ignore[misc]
        """Replaces the content. With a handle, the graph is ready for `create_execution_plans`."""
        return self._read_json(*_handle_and_content(handle, json_string))

    @overload
    def from_binary(self, data: Bytes) -> Error: ...

    @overload
    def from_binary(self, handle: HandleLike, data: Bytes) -> Error: ...

    def from_binary(self, handle: Any = None, data: Any = None) -> Error:  # type: ignore[misc]
        """Like `from_json`. With a handle, a saved plan is restored, or rebuilt if it is unfit."""
        return self._read_binary(*_handle_and_content(handle, data))

    @action
    def _read_json(self, handle: HandleLike | None, text: str | bytes) -> None:
        content = text if isinstance(text, bytes) else instance(text, str)
        with self._restored_on_failure(), _collector_paused():
            self._adopt(json_form.read_graph(content), handle)

    @action
    def _read_binary(self, handle: HandleLike | None, data: Bytes) -> None:
        graph, plan = wire.split_plan(data if isinstance(data, bytes) else bytes(memoryview(data)))
        with self._restored_on_failure():
            with _collector_paused():
                self._adopt(wire.read_graph(graph), handle)
            if handle is not None and plan:
                self._adopt_plan(plan)

    @contextlib.contextmanager
    def _restored_on_failure(self) -> Iterator[None]:
        """Loading replaces members and changes none in place, so a shallow copy is enough."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise

    def _adopt(self, spec: GraphSpec, handle: HandleLike | None) -> None:
        self._load(spec)
        self._forget_plans(None if handle is None else self._lower(handle))

    def _adopt_plan(self, data: bytes) -> None:
        try:
            plan = self._need_lowered().load_plan(data)
        except HipdnnError as error:
            warn(f"the saved plan is refused, so one is built from its graph: {error}")
            self._create_plans()
        else:
            self._set_candidates([Candidate(plan.engine_id, plan=plan)])
        self._build_plans()

    @query
    def compile(
        self,
        handle: HandleLike | None = None,
        *,
        device: str | None = None,
        engine: int | str | None = None,
        knobs: Mapping[str, KnobValue] | None = None,
        tune: bool | float = False,
    ) -> CompiledGraph:
        """Builds a plan and returns it as a function of arrays. Raises on failure.

        It uses `handle`, or else makes one on `device`. `engine` is a name or an id. `tune`
        searches the engine's knobs for that many seconds (True for 10), and later builds reuse
        the result. With no choices given, a plan that is already built or loaded is kept.
        """
        if handle is not None and device is not None:
            raise TypeError("give a handle or a device, not both")
        known = None if handle is None else self._resolve(handle)
        knobs = {} if knobs is None else dict(knobs)
        seconds = DEFAULT_TUNING_SECONDS if tune is True else real(tune)
        if not seconds >= 0:
            raise ValueError(f"tune is {tune}; it must be a number of seconds, or a bool")
        has_choices = device or engine is not None or knobs or seconds
        if not has_choices and (kept := self._kept_plan(known)):
            return kept
        lowered = self._lower(known or self._default_handle(device), packs=True)
        engine_id = lowered.default_engine() if engine is None else lowered.engine_id(engine)
        choices = lowered.check_knobs(engine_id, knobs) if knobs else {}
        if seconds:
            # Tuning brings in the comparator and its inputs, which a plain build has no use for.
            from hipdnn_frontend.tuning import search

            return search(lowered, engine_id, choices, seconds).run
        return CompiledGraph(lowered.bound, lowered.build(engine_id, choices))

    def _default_handle(self, device: str | None) -> Handle:
        return Handle(device=device)

    def _kept_plan(self, handle: Handle | None) -> CompiledGraph | None:
        """The plan that is built or loaded, if its handle lives and no other is asked for."""
        if self._launcher is None:
            return None
        bound = self._need_lowered().bound
        if bound.handle._is_destroyed or handle not in (None, bound.handle):
            return None
        active = self._current_plan(self.to_spec())
        return CompiledGraph(bound, active.plan) if active and active.plan else None
