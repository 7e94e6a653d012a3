"""From a command's options to a graph and its plan."""

import argparse
import contextlib
from pathlib import Path

from hipdnn_backend.descriptors import KnobValue
from hipdnn_backend.formats import json_form, wire
from hipdnn_backend.formats.codec import has_identifier
from hipdnn_backend.model.graph import MAX_GRAPH_BYTES
from hipdnn_frontend.compiled import CompiledGraph
from hipdnn_frontend.engines import Lowered
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.graph import Graph
from hipdnn_frontend.handle import Handle


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_GRAPH_BYTES + 1)
        # The limit is on the graph, and the plan beside it may be larger.
        return content + file.read() if has_identifier(wire.CONTAINER, content) else content


class Job:
    """A graph file on a device, with the engine and the knobs that the options choose."""

    def __init__(self, options: argparse.Namespace, path: Path | None = None) -> None:
        self.path: Path = path or options.graph
        self._options = options
        content = _read(self.path)
        self.handle = Handle(device=options.device)
        # An unknown target is refused here, and not by each engine in turn.
        self.device = self.handle.device
        self._graph = Graph()
        load = self._graph.from_binary if json_form.is_binary(content) else self._graph.from_json
        if (error := load(self.handle, content)).is_bad():
            raise FrontendError(f"{self.path}: {error.get_message()}")
        self.lowered: Lowered = self._graph._need_lowered()
        self.spec = self.lowered.bound.spec

    @property
    def title(self) -> str:
        return self.spec.name or self.path.name

    def engine_id(self) -> int:
        engine = self._options.engine
        if engine is None:
            return self.lowered.default_engine()
        for known in self.handle.get_engines():
            if engine.lower() in (known.engine_name.lower(), str(known.engine_id)):
                engine = known.engine_name
        return self.lowered.engine_id(engine)

    def knobs(self, engine_id: int) -> dict[str, KnobValue]:
        declared = {knob.knob_id: knob for knob in self.lowered.knobs(engine_id)}
        choices: dict[str, KnobValue] = {}
        for name, text in self._options.knob:
            choices[name] = text
            # What does not convert stays text, for the knob's own check to refuse.
            with contextlib.suppress(KeyError, ValueError):
                choices[name] = type(declared[name].default_value)(text)
        return self.lowered.check_knobs(engine_id, choices)

    def compile(self) -> CompiledGraph:
        """The plan in the file, if there is one and the options choose nothing else."""
        is_chosen = self._options.engine is not None or self._options.knob
        if self._graph.get_execution_plan_count() and not is_chosen:
            return self._graph.compile()
        engine_id = self.engine_id()
        return CompiledGraph(
            self.lowered.bound, self.lowered.build(engine_id, self.knobs(engine_id))
        )
