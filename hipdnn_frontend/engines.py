"""A graph in the backend, and what its engines say of it."""

from collections.abc import Mapping, Sequence

from hipdnn_backend import descriptors, policies
from hipdnn_backend.checked import HipdnnError
from hipdnn_backend.descriptors import Config, Engine, KnobValue, NoEngineError, Plan
from hipdnn_backend.model import GraphSpec
from hipdnn_frontend.enums import AutotuneCacheWriteOutcome, BehaviorNote
from hipdnn_frontend.errors import FrontendError, GraphNotSupportedError, warn
from hipdnn_frontend.handle import engine_label
from hipdnn_frontend.knobs import Knob, KnobSetting, knob_from_info
from hipdnn_frontend.launcher import Bound

Choices = Mapping[str, KnobValue]


def serialize(spec: GraphSpec, plan: Plan) -> bytes:
    return descriptors.serialize_graph(descriptors.lower(spec), plan)


class Lowered:
    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self._descriptor = descriptors.lower(bound.spec, bound.handle._live)
        self._engines: dict[int, Engine] = {}
        self._knobs: dict[int, list[Knob]] = {}

    def ranked_engines(self) -> list[int]:
        ranked = descriptors.rank_engines(self._descriptor)
        if not ranked:
            error = NoEngineError.explaining(self.bound.handle._live, self._descriptor)
            raise GraphNotSupportedError(str(error))
        self._engines.update((engine.id, engine) for engine in ranked)
        return [engine.id for engine in ranked]

    def default_engine(self) -> int:
        """The preferred engine if it applies, else the best. Warns if that is the last resort."""
        try:
            engine = descriptors.choose_engine(self.bound.handle._live, self._descriptor)
        except NoEngineError as error:
            raise GraphNotSupportedError(str(error)) from None
        self._engines[engine.id] = engine
        return engine.id

    def decline_reasons(self) -> dict[str, str]:
        """By the name of each loaded engine; "" for those that apply."""
        return descriptors.decline_reasons(self.bound.handle._live, self._descriptor)

    def engine_id(self, engine: int | str) -> int:
        """The id of an engine that applies. Raises, with its reason, for one that does not."""
        loaded = self.bound.handle.get_engines()
        for info in loaded:
            if engine in (info.engine_id, info.engine_name):
                return self._engine(info.engine_id).id
        label = repr(engine) if isinstance(engine, str) else f"{engine} ({engine_label(engine)})"
        names = ", ".join(info.engine_name for info in loaded) or "none"
        raise FrontendError(f"engine {label} is not loaded; the loaded ones are {names}")

    def _engine(self, engine_id: int) -> Engine:
        if engine_id not in self._engines:
            try:
                self._engines[engine_id] = Engine.create(self._descriptor, engine_id)
            except HipdnnError as error:
                raise GraphNotSupportedError(str(error)) from None
        return self._engines[engine_id]

    def knobs(self, engine_id: int) -> list[Knob]:
        if engine_id not in self._knobs:
            self._knobs[engine_id] = list(map(knob_from_info, self._engine(engine_id).knobs()))
        return list(self._knobs[engine_id])

    def behavior_notes(self, engine_id: int) -> list[BehaviorNote]:
        known = {note.value: note for note in BehaviorNote}
        return [known[note] for note in self._engine(engine_id).behavior_notes() if note in known]

    def check_knobs(
        self, engine_id: int, choices: Choices, *, skip_unknown: bool = False
    ) -> dict[str, KnobValue]:
        knobs = {knob.knob_id: knob for knob in self.knobs(engine_id)}
        accepted = {}
        for name, value in choices.items():
            if name in knobs:
                accepted[name] = knobs[name]._checked(KnobSetting(name, value).value)
                continue
            listed = ", ".join(knobs) or "none"
            fault = f"{self._engine(engine_id).name} has no knob {name!r}; its knobs are {listed}"
            if not skip_unknown:
                raise FrontendError(fault)
            warn(fault)
        return accepted

    def estimate_workspace(self, engine_id: int, choices: Choices) -> int:
        return Config(self._engine(engine_id), choices).workspace_size

    def build(self, engine_id: int, choices: Choices) -> Plan:
        return Config(self._engine(engine_id), choices).build()

    def load_plan(self, data: bytes) -> Plan:
        return descriptors.load_plan(self.bound.handle._live, data)

    def store_ranking(self, order: Sequence[int]) -> AutotuneCacheWriteOutcome:
        handle = self.bound.handle._live
        if policies.stored_ranking(self.bound.spec, handle.device_name) == list(order):
            return AutotuneCacheWriteOutcome.UNCHANGED
        if descriptors.write_ranking(handle, self._descriptor, order):
            return AutotuneCacheWriteOutcome.WRITTEN
        return AutotuneCacheWriteOutcome.DECLINED_DISABLED
