"""The steps from a graph to a running plan, each one a backend descriptor."""

import contextlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral, Real
from typing import Any, Self

from hipdnn_backend._bindings import ffi, lib
from hipdnn_backend.checked import (
    Descriptor,
    Handle,
    HipdnnError,
    check,
    decode_text,
    fetch,
    fetch_bytes,
)
from hipdnn_backend.lowering import attach, lower

__all__ = [
    "LAST_RESORT",
    "Config",
    "Engine",
    "KnobInfo",
    "NoEngineError",
    "Plan",
    "attach",
    "build_plan",
    "choose_engine",
    "decline_reasons",
    "load_graph",
    "load_plan",
    "lower",
    "rank_engines",
    "serialize_graph",
    "write_ranking",
]

type KnobValue = int | float | str
type Overrides = Mapping[int, tuple[Sequence[int], Sequence[int]]]
"""The dims and the strides to run with, by uid."""

_CHAR = lib.HIPDNN_TYPE_CHAR
_DESCRIPTOR = lib.HIPDNN_TYPE_BACKEND_DESCRIPTOR
_INT64 = lib.HIPDNN_TYPE_INT64
_POINTER = "hipdnnBackendDescriptor_t"
LAST_RESORT = "REFERENCE_ENGINE"


def load_graph(data: bytes, handle: Handle | None = None) -> Descriptor:
    """The descriptor of a binary graph or container, finalized if there is a handle."""
    made = ffi.new("hipdnnBackendDescriptor_t *")
    check(lib.hipdnnBackendCreateAndDeserializeGraph_ext(made, data, len(data)))
    graph = Descriptor.adopt(made[0])
    return graph if handle is None else attach(graph, handle)


def serialize_graph(graph: Descriptor, plan: "Plan | None" = None) -> bytes:
    """A binary graph, or with a plan a container of both."""
    if plan is None:
        return fetch_bytes(lib.hipdnnBackendGetSerializedBinaryGraph_ext, graph.pointer)
    return fetch_bytes(
        lib.hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, graph.pointer, plan.descriptor.pointer
    )


@dataclass(frozen=True)
class KnobInfo:
    """A knob and its constraints; None or () where there is none."""

    id: str
    description: str
    default: KnobValue
    deprecated: bool
    minimum: int | float | None
    maximum: int | float | None
    stride: int | None
    valid_values: tuple[int, ...] | tuple[str, ...]
    max_length: int | None

    @classmethod
    def read(cls, info: Descriptor) -> Self:
        kind = info.get_one(lib.HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE_TYPE, _INT64)
        number = _INT64 if kind == _CHAR else kind
        default = lib.HIPDNN_ATTR_KNOB_INFO_DEFAULT_VALUE
        strings = bytes(info.get(lib.HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_STRING, _CHAR))
        return cls(
            id=info.get_text(lib.HIPDNN_ATTR_KNOB_INFO_TYPE),
            description=info.get_text(lib.HIPDNN_ATTR_KNOB_INFO_DESCRIPTION),
            default=info.get_text(default) if kind == _CHAR else info.get_one(default, kind),
            deprecated=info.get_one(lib.HIPDNN_ATTR_KNOB_INFO_DEPRECATED, lib.HIPDNN_TYPE_BOOLEAN),
            minimum=info.get_one(lib.HIPDNN_ATTR_KNOB_INFO_MINIMUM_VALUE, number),
            maximum=info.get_one(lib.HIPDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE, number),
            stride=info.get_one(lib.HIPDNN_ATTR_KNOB_INFO_STRIDE, _INT64),
            valid_values=tuple(info.get(lib.HIPDNN_ATTR_KNOB_INFO_VALID_VALUES_INT, _INT64))
            or tuple(strings.decode(errors="replace").split("\0")[:-1]),
            max_length=info.get_one(
                lib.HIPDNN_ATTR_KNOB_INFO_STRING_MAX_LENGTH, lib.HIPDNN_TYPE_INT32
            ),
        )


class Engine:
    """An engine that applies to a graph."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.id: int = descriptor.get_one(lib.HIPDNN_ATTR_ENGINE_GLOBAL_INDEX, _INT64)
        self.name = descriptor.get_text(lib.HIPDNN_ATTR_ENGINE_NAME_EXT)

    @classmethod
    def create(cls, graph: Descriptor, engine_id: int) -> Self:
        """Raises HipdnnError, with the engine's reason, if it does not apply."""
        engine = Descriptor(lib.HIPDNN_BACKEND_ENGINE_DESCRIPTOR)
        engine.set(lib.HIPDNN_ATTR_ENGINE_OPERATION_GRAPH, _DESCRIPTOR, graph)
        engine.set(lib.HIPDNN_ATTR_ENGINE_GLOBAL_INDEX, _INT64, engine_id)
        return cls(engine.finalize())

    def knobs(self) -> list[KnobInfo]:
        infos = self.descriptor.get(lib.HIPDNN_ATTR_ENGINE_KNOB_INFO, _DESCRIPTOR)
        return [KnobInfo.read(info) for info in infos]

    def behavior_notes(self) -> list[int]:
        return self.descriptor.get(
            lib.HIPDNN_ATTR_ENGINE_BEHAVIOR_NOTE, lib.HIPDNN_TYPE_BEHAVIOR_NOTE
        )


def _knob_choice(name: str, value: KnobValue) -> Descriptor:
    choice = Descriptor(lib.HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
    choice.set(lib.HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, _CHAR, name)
    attribute = lib.HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE
    if isinstance(value, str):
        choice.set(attribute, _CHAR, value)
    elif isinstance(value, Integral):
        choice.set(attribute, _INT64, int(value))
    elif isinstance(value, Real):
        choice.set(attribute, lib.HIPDNN_TYPE_DOUBLE, float(value))
    else:
        raise TypeError(f"knob {name!r} takes a number or a string, not {value!r}")
    return choice.finalize()


class Config:
    """An engine with its knobs set. Making one compiles nothing."""

    def __init__(self, engine: Engine, knobs: Mapping[str, KnobValue] | None = None) -> None:
        self.engine = engine
        config = Descriptor(lib.HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        config.set(lib.HIPDNN_ATTR_ENGINECFG_ENGINE, _DESCRIPTOR, engine.descriptor)
        for name, value in (knobs or {}).items():
            choice = _knob_choice(name, value)
            config.set(lib.HIPDNN_ATTR_ENGINECFG_KNOB_CHOICES, _DESCRIPTOR, choice)
        self.descriptor = config.finalize()
        self.workspace_size: int = config.get_one(lib.HIPDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, _INT64)

    def build(self) -> "Plan":
        plan = Descriptor(lib.HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        plan.set(lib.HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, _DESCRIPTOR, self.descriptor)
        return Plan(plan.finalize())


class Plan:
    """A finalized execution plan."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.engine_id: int = descriptor.get_one(
            lib.HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT, _INT64
        )
        self.workspace_size: int = descriptor.get_one(
            lib.HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, _INT64
        )

    @property
    def tensor_uids(self) -> list[int]:
        """Every tensor of the graph, virtual ones too."""
        return self.descriptor.get(lib.HIPDNN_ATTR_EXECUTION_PLAN_TENSOR_UIDS_EXT, _INT64)

    @property
    def is_override_shape_enabled(self) -> bool:
        attribute = lib.HIPDNN_ATTR_EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT
        return bool(self.descriptor.get_one(attribute, lib.HIPDNN_TYPE_BOOLEAN))

    def execute(
        self,
        handle: Handle,
        pointers: Mapping[int, int],
        workspace: int | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        """Queue the plan on the handle's stream, with an address for each uid."""
        with variant_pack(pointers, workspace or 0, overrides or {}) as pack:
            check(lib.hipdnnBackendExecute(handle.pointer, self.descriptor.pointer, pack.pointer))

    def serialize(self) -> bytes:
        return fetch_bytes(lib.hipdnnBackendGetSerializedExecutionPlan_ext, self.descriptor.pointer)

    def report(self) -> dict[str, Any] | None:
        """The engine's description of the plan's kernels, if it gives one."""
        try:
            text = fetch(lib.pyhipdnnGetPlanReport, "const char *", self.descriptor.pointer)
        except HipdnnError as error:
            if error.status == lib.HIPDNN_STATUS_NOT_SUPPORTED:
                return None
            raise
        return dict(json.loads(decode_text(text)))


def variant_pack(pointers: Mapping[int, int], workspace: int, overrides: Overrides) -> Descriptor:
    pack = Descriptor(lib.HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
    pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, _INT64, *pointers)
    pack.set(
        lib.HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, lib.HIPDNN_TYPE_VOID_PTR, *pointers.values()
    )
    pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, lib.HIPDNN_TYPE_VOID_PTR, workspace)
    for uid, (dims, steps) in overrides.items():
        if len(dims) != len(steps):
            message = f"the override of uid {uid} has {len(dims)} dims and {len(steps)} strides"
            raise HipdnnError(lib.HIPDNN_STATUS_BAD_PARAM, message)
    if overrides:
        shapes, strides = zip(*overrides.values(), strict=True)
        pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, _INT64, *overrides)
        pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_LENGTHS_EXT, _INT64, *map(len, shapes))
        pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES_EXT, _INT64, *chain(*shapes))
        pack.set(lib.HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES_EXT, _INT64, *chain(*strides))
    return pack.finalize()


def load_plan(handle: Handle, data: bytes) -> Plan:
    """The plan in a plan file or a container."""
    made = ffi.new("hipdnnBackendDescriptor_t *")
    check(
        lib.hipdnnBackendCreateAndDeserializeExecutionPlan_ext(
            handle.pointer, made, data, len(data)
        )
    )
    return Plan(Descriptor.adopt(made[0]))


def rank_engines(
    graph: Descriptor,
    limit: int | None = None,
    *,
    policies: Sequence[int] = (),
    find_first: bool = False,
) -> list[Engine]:
    """The engines that apply to a finalized graph, best first; at most `limit` of them."""
    heuristic = Descriptor(lib.HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    heuristic.set(lib.HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, _DESCRIPTOR, graph)
    heuristic.set(
        lib.HIPDNN_ATTR_ENGINEHEUR_MODE, lib.HIPDNN_TYPE_HEUR_MODE, lib.HIPDNN_HEUR_MODE_FALLBACK
    )
    heuristic.set(lib.HIPDNN_ATTR_ENGINEHEUR_FIND_FIRST_EXT, lib.HIPDNN_TYPE_BOOLEAN, find_first)
    heuristic.set(lib.HIPDNN_ATTR_ENGINEHEUR_POLICY_ORDER_EXT, _INT64, *policies)
    results = lib.HIPDNN_ATTR_ENGINEHEUR_RESULTS
    available = heuristic.finalize().count(results, _DESCRIPTOR)
    wanted = available if limit is None else min(limit, available)
    if not wanted:
        return []
    configs = [Descriptor(lib.HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR) for _ in range(wanted)]
    pointers = ffi.new("hipdnnBackendDescriptor_t[]", [config.pointer for config in configs])
    count = ffi.new("int64_t *")
    check(
        lib.hipdnnBackendGetAttribute(
            heuristic.pointer, results, _DESCRIPTOR, wanted, count, pointers
        )
    )
    return [
        Engine(Descriptor.adopt(fetch(lib.pyhipdnnGetConfigEngine, _POINTER, config.pointer)))
        for config in configs[: count[0]]
    ]


def write_ranking(handle: Handle, graph: Descriptor, engine_ids: Sequence[int]) -> bool:
    """Store a measured order of engines for later heuristics. False if it was not stored."""
    outcome = fetch(
        lib.hipdnnBackendWriteEngineRankingResults_ext,
        "hipdnnAutotuneCacheWriteOutcome_ext_t",
        handle.pointer,
        graph.pointer,
        list(engine_ids),
        len(engine_ids),
    )
    return bool(outcome == lib.HIPDNN_AUTOTUNE_CACHE_WRITE_WRITTEN)


def decline_reasons(handle: Handle, graph: Descriptor) -> dict[str, str]:
    """For each loaded engine, by name, why it is not offered for the graph; "" if it is."""
    text = ffi.new("char[]", lib.HIPDNN_ERROR_STRING_MAX_LENGTH)
    reasons = {}
    for engine in handle.engines():
        check(lib.pyhipdnnGetDeclineReason(graph.pointer, engine.id, text, len(text)))
        reasons[engine.name] = decode_text(text)
    return reasons


class NoEngineError(HipdnnError):
    """No engine applies to a graph."""

    @classmethod
    def explaining(cls, handle: Handle, graph: Descriptor) -> Self:
        """The error that lists each engine's reason, and each plugin that was skipped."""
        reasons = decline_reasons(handle, graph)
        lines = [f"no engine can run this graph on {handle.device_name}:"]
        for name, reason in reasons.items():
            lines.append(f"  {name}: {reason or 'it applies, but the heuristic left it out'}")
        for path, reason in handle.rejected_plugins():
            if reason not in reasons.values():
                lines.append(f"  plugin {path}: {reason}")
        if not reasons:
            lines.append("  no engine is loaded; check the plugin paths and HIPDNN_PLUGIN_DIR")
        elif os.environ.get("HIPDNN_PLUGIN_DIR") and LAST_RESORT not in reasons:
            lines.append("  HIPDNN_PLUGIN_DIR is set, and replaces the shipped engines' folder")
        return cls(lib.HIPDNN_STATUS_NOT_SUPPORTED, "\n".join(lines))


def choose_engine(handle: Handle, graph: Descriptor) -> Engine:
    """The graph's preferred engine if that applies, else the best one."""
    preferred = graph.get_one(lib.HIPDNN_ATTR_OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT, _INT64)
    if preferred is not None:
        # A preference is only that: the graph may have been saved where other engines exist.
        with contextlib.suppress(HipdnnError):
            return Engine.create(graph, preferred)
    ranked = rank_engines(graph, 1)
    if not ranked:
        raise NoEngineError.explaining(handle, graph)
    if ranked[0].name == LAST_RESORT:
        reasons = decline_reasons(handle, graph).items()
        if declined := "".join(f"\n  {name}: {reason}" for name, reason in reasons if reason):
            warnings.warn(f"using the slow {LAST_RESORT}, because:{declined}", stacklevel=3)
    return ranked[0]


def build_plan(
    handle: Handle,
    graph: Descriptor,
    engine: int | str | None = None,
    knobs: Mapping[str, KnobValue] | None = None,
) -> Plan:
    """Build on the given engine, else the graph's preferred one, else the best that applies.

    The graph has been finalized with this handle.
    """
    if engine is None:
        return Config(choose_engine(handle, graph), knobs).build()
    return Config(Engine.create(graph, handle.engine_id(engine)), knobs).build()
