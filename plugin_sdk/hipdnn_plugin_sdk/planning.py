"""One graph's way through one engine: the verdict, the knobs, the disk cache, the build.

The backend asks several questions about a graph in turn, each time with its bytes. What was learned
is kept for the latest few graphs, so that each is decoded, validated and compiled once.
"""

import contextlib
import functools
import os
from typing import Any

from hipdnn_backend import cache
from hipdnn_backend.bridge import describe_exception
from hipdnn_backend.canonical import graph_key
from hipdnn_backend.devices import Device, DeviceError
from hipdnn_backend.formats import wire
from hipdnn_backend.model import GraphError, GraphSpec
from hipdnn_backend.policies import stored_knobs
from hipdnn_plugin_sdk.encoding import FORMAT_VERSION, Program, encode_program
from hipdnn_plugin_sdk.engine import BehaviorNote, Context, Engine, Plan
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus, Unsupported
from hipdnn_plugin_sdk.knobs import Knob, Knobs, KnobValue, settle_knobs
from hipdnn_plugin_sdk.launch import LaunchList

_RECENT_GRAPHS = 16
_BENCHMARKING = "global.benchmarking"


class Subject:
    """A graph that the backend has asked about."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.fault = ""
        self._requests: dict[tuple[str, Device], Request] = {}
        try:
            self.graph = wire.read_graph(serialized).validated()
        except GraphError as error:
            self.fault = f"the graph is invalid: {error}"

    @staticmethod
    @functools.lru_cache(maxsize=_RECENT_GRAPHS)
    def of(serialized: bytes) -> "Subject":
        return Subject(serialized)

    @functools.cached_property
    def key(self) -> str:
        return graph_key(self.graph)

    def request(self, engine: Engine, device: Device) -> "Request":
        known = self._requests.get((engine.name, device))
        # A provider that is loaded again makes new engines under the old names.
        if known is None or known.engine is not engine:
            known = self._requests[engine.name, device] = Request(self, engine, Context(device))
        return known


class Request:
    """A graph, an engine and a device."""

    def __init__(self, subject: Subject, engine: Engine, context: Context) -> None:
        self.subject = subject
        self.engine = engine
        self.context = context
        self.reason = self._decline_reason()
        """Why the engine declines the graph; empty if it accepts."""
        self._ready: dict[str, Program | Plan] = {}

    def _decline_reason(self) -> str:
        engine, device = self.engine, self.context.device
        if self.subject.fault:
            return self.subject.fault
        if device.kind not in engine.devices:
            return f"it runs on {' and '.join(engine.devices)}, not on {device.name}"
        graph: GraphSpec = self.subject.graph
        if graph.is_override_shape_enabled and not engine.supports_override_shapes:
            return "it does not take graphs with override shapes"
        try:
            device.check_usable()
            verdict: object = engine.check(graph, self.context)  # type: ignore[func-returns-value]
        except (Unsupported, DeviceError) as declined:
            return str(declined) or "it gives no reason"
        except (Exception, SystemExit) as error:
            return f"its check failed: {describe_exception(error)}"
        # An author who returns a reason in place of raising it does not mean to accept.
        if isinstance(verdict, str | Unsupported):
            return str(verdict)
        return "its check returned False" if verdict is False else ""

    @functools.cached_property
    def _knobs(self) -> tuple[Knob, ...]:
        if self.reason:
            raise Unsupported(f"{self.engine.name} declines the graph: {self.reason}")
        return tuple(self.engine.knobs(self.subject.graph, self.context))

    @functools.cached_property
    def _version(self) -> str | None:
        return self.engine.cache_version(self.context)

    def details(self) -> bytes:
        """The EngineDetails buffer."""
        engine = self.engine
        notes = {*engine.behavior_notes, BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION}
        details = {
            "engine_id": engine.id,
            "knobs": [_knob_record(knob) for knob in self._knobs],
            "behavior_notes": sorted(map(int, notes)),
            "name": engine.name,
        }
        if self._version is None:
            return wire.encode("EngineDetails", details)
        # Loading and running the FlatBuffers writer would be a third of a cached build.
        key = cache.make_key(details)
        encoded = cache.get("details", key)
        if encoded is None:
            encoded = wire.encode("EngineDetails", details)
            cache.put("details", key, encoded)
        return encoded

    def settle(self, chosen: Knobs) -> dict[str, KnobValue]:
        """All the knobs' values: as chosen; if none was, as tuned; otherwise their defaults."""
        declared = self._knobs
        knobs = settle_knobs(declared, chosen)
        if declared and not any(name in knobs for name in chosen):
            tuned = stored_knobs(self.subject.key, self.context.target, self.engine.name)
            # Values tuned under another release may no longer be allowed.
            with contextlib.suppress(HipdnnPluginException):
                knobs = settle_knobs(declared, tuned)
        if _BENCHMARKING in knobs and os.environ.get("HIPDNN_FORCE_BENCHMARKING"):
            knobs[_BENCHMARKING] = int(cache.is_set("HIPDNN_FORCE_BENCHMARKING"))
        return knobs

    def workspace_bytes(self, knobs: Knobs) -> int:
        """An upper bound. Whatever had to be loaded or built to learn it is kept for `take`."""
        ready = self._ready.get(repr(knobs)) or self._load(knobs)
        if ready is None:
            bound = self.engine.max_workspace_bytes(self.subject.graph, knobs, self.context)
            if bound is not None:
                return bound
            ready = self._build(knobs)
        self._ready[repr(knobs)] = ready
        return ready.workspace_bytes

    def take(self, knobs: Knobs) -> Program | Plan:
        return self._ready.pop(repr(knobs), None) or self._load(knobs) or self._build(knobs)

    def _cache_key(self, knobs: Knobs) -> str | None:
        if self._version is None:
            return None
        about = (FORMAT_VERSION, self.engine.name, self._version, self.context.target)
        return cache.make_key(*about, self.subject.key, sorted(knobs.items()))

    def _load(self, knobs: Knobs) -> Program | None:
        key = self._cache_key(knobs)
        stored = cache.get("plans", key) if key else None
        return Program.from_bytes(stored) if stored else None

    def _build(self, knobs: Knobs) -> Program | Plan:
        built: object = self.engine.build(self.subject.graph, knobs, self.context)
        if isinstance(built, Plan):
            return built
        if not isinstance(built, LaunchList):
            message = f"{self.engine.name}.build gave {built!r:.80}, not a LaunchList or a Plan"
            raise HipdnnPluginException(PluginStatus.INTERNAL_ERROR, message)
        program = encode_program(built, self.subject.graph)
        if key := self._cache_key(knobs):
            cache.put("plans", key, program.to_bytes())
        return program


def _knob_record(knob: Knob) -> dict[str, Any]:
    least, greatest = knob.bounds or (0, 0)
    constraint: dict[str, Any]
    if isinstance(knob.default, str):
        kind, constraint = "String", {"valid_values": knob.choices}
    elif isinstance(knob.default, float):
        kind, constraint = "Float", {"min_value": least, "max_value": greatest}
    else:
        kind, constraint = "Int", {"min_value": int(least), "max_value": int(greatest)}
        constraint |= {"step": knob.step, "valid_values": knob.choices}
    return {
        "knob_id": knob.name,
        "description": knob.description,
        "default_value": (f"{kind}Value", {"value": knob.default}),
        "constraint": (f"{kind}Constraint", constraint) if knob.bounds or knob.choices else None,
        "deprecated": knob.deprecated,
    }
