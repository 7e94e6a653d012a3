"""From a graph's content to plans: ranking engines, building, filtering and executing."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from hipdnn_backend.checked import check
from hipdnn_backend.descriptors import KnobValue, Plan
from hipdnn_frontend.arguments import also_named, instance, integer
from hipdnn_frontend.definition import engine_id_of
from hipdnn_frontend.engines import Lowered
from hipdnn_frontend.enums import BehaviorNote, BuildPlanPolicy, ErrorCode, HeuristicMode
from hipdnn_frontend.errors import FAILURES, Error, FrontendError, action, as_error, query, warn
from hipdnn_frontend.handle import Handle, HandleLike, as_handle, engine_label
from hipdnn_frontend.knobs import Knob, KnobSetting, as_choices
from hipdnn_frontend.launcher import Bound, Launcher, shapes_from_lists
from hipdnn_frontend.operations import Operations
from hipdnn_frontend.timing import ExecutionTiming, Stopwatch

Modes = Iterable[HeuristicMode]
VariantPack = dict[Any, Any]

DEFAULT_MODES = (HeuristicMode.FALLBACK,)

_or_index = also_named("index", "plan_index")
# A good `Error` without the call to its `__init__`, which would show in the time of `execute`.
_new_error = functools.partial(object.__new__, Error)


@dataclass(eq=False)
class Candidate:
    """An engine with knob values, and its plan once that is built."""

    engine_id: int
    knobs: dict[str, KnobValue] = field(default_factory=dict)
    plan: Plan | None = None
    launcher: Launcher | None = None


class Planning(Operations):
    def __init__(self) -> None:
        super().__init__()
        self._forget_plans(None)

    def _resolve(self, handle: HandleLike) -> Handle:
        """A subclass may take more forms of handle."""
        return as_handle(handle)

    def _forget_plans(self, lowered: Lowered | None) -> None:
        self._lowered = lowered
        self._specs: list[Candidate] = []
        self._set_candidates([])

    def _set_candidates(self, candidates: list[Candidate]) -> None:
        self._candidates = candidates
        self._barred_engines: set[int] = set()
        self._workspace_limit: int | None = None
        self._activate(candidates[0] if candidates else None)

    def _activate(self, candidate: Candidate | None) -> None:
        self._active = candidate
        # What `execute` runs, kept apart so that the call itself decides nothing.
        self._launcher = candidate.launcher if candidate and not self._bar(candidate) else None

    def _need_lowered(self) -> Lowered:
        if self._lowered is None:
            raise FrontendError("the graph is not built; call build_operation_graph first")
        return self._lowered

    def _need_active(self) -> Candidate:
        if self._active is None:
            raise FrontendError(
                "there is no execution plan, so plan index 0 is out of bounds; call "
                "create_execution_plans first"
            )
        return self._active

    def _candidate_at(self, plan_index: int) -> Candidate:
        if not 0 <= operator.index(plan_index) < len(self._candidates):
            count = len(self._candidates)
            raise FrontendError(
                f"plan index {plan_index} is out of bounds; there are {count} plans"
            )
        return self._candidates[plan_index]

    def _bar(self, candidate: Candidate) -> str | None:
        """Why a filter keeps the candidate out, if one does."""
        if candidate.engine_id in self._barred_engines:
            return "its engine is deselected"
        limit, plan = self._workspace_limit, candidate.plan
        if limit is not None and plan is not None and plan.workspace_size > limit:
            return f"its workspace of {plan.workspace_size} bytes is deselected, being over {limit}"
        return None

    def _check_not_barred(self, candidate: Candidate) -> None:
        if reason := self._bar(candidate):
            raise FrontendError(f"the plan of {self._name_of(candidate)} is barred: {reason}")

    def _label(self, candidate: Candidate, handle: HandleLike | None) -> str:
        return engine_label(candidate.engine_id, None if handle is None else self._resolve(handle))

    def _name_of(self, candidate: Candidate) -> str:
        return self._label(candidate, self._need_lowered().bound.handle)

    def _engine_id(self, engine: int | str) -> int:
        return self._need_lowered().engine_id(
            engine if isinstance(engine, str) else integer(engine)
        )

    def _compile(self, candidate: Candidate) -> Launcher:
        if candidate.launcher is None:
            lowered = self._need_lowered()
            candidate.plan = candidate.plan or lowered.build(candidate.engine_id, candidate.knobs)
            candidate.launcher = Launcher(lowered.bound, candidate.plan)
        return candidate.launcher

    def _built(self, candidate: Candidate | None) -> Launcher:
        if candidate is None or candidate.launcher is None:
            raise FrontendError("the execution plan is not built; call build_plans first")
        self._check_not_barred(candidate)
        return candidate.launcher

    def _lower(self, handle: HandleLike, *, packs: bool = False) -> Lowered:
        known = self._resolve(handle)
        return Lowered(Bound(*self._assign_uids(packs=packs), known))

    @action
    def build_operation_graph(self, handle: HandleLike) -> None:
        """Validates, assigns uids and lowers to the backend. Earlier plans are dropped."""
        self._forget_plans(self._lower(handle))

    @action
    def create_execution_plans(self, modes: Modes = DEFAULT_MODES) -> None:
        """One candidate for each engine that applies; the preferred or the best one is active."""
        self._create_plans(modes)

    def _create_plans(self, modes: Modes = DEFAULT_MODES) -> None:
        ranked = self._ranked(modes)
        self._check_no_specs()
        lowered, preferred = self._need_lowered(), self._preferred_engine_id
        if preferred == lowered.bound.spec.preferred_engine_id:
            chosen = lowered.default_engine()
        else:
            # The backend knows only the preference that the graph had when it was lowered.
            chosen = preferred if preferred in ranked else ranked[0]
        candidates = {engine_id: Candidate(engine_id) for engine_id in (*ranked, chosen)}
        self._set_candidates(list(candidates.values()))
        self._activate(candidates[chosen])

    @action
    def create_execution_plan_ext(
        self, engine_id: int | str, knob_settings: Iterable[KnobSetting] = ()
    ) -> None:
        """Exactly this engine, by id or name. Unknown knobs are skipped with a warning."""
        engine_id, given = self._engine_id(engine_id), as_choices(knob_settings)
        choices = self._need_lowered().check_knobs(engine_id, given, skip_unknown=True)
        self._check_no_specs()
        self._set_candidates([Candidate(engine_id, choices)])

    def _check_no_specs(self) -> None:
        if self._specs:
            raise FrontendError(
                "plans cannot be created after add_engine and its kin; use autotune"
            )

    @action
    def check_support(self) -> None:
        self._need_active()

    @action
    def build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        """Compiles the active plan, or all. If the active one fails, the next takes its place."""
        self._build_plans(policy)

    def _build_plans(self, policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE) -> None:
        instance(policy, BuildPlanPolicy)
        active = self._need_active()
        built: list[Candidate] = []
        failures: list[tuple[str, Exception]] = []
        for candidate in [active, *(each for each in self._candidates if each is not active)]:
            if self._bar(candidate) or (built and policy is not BuildPlanPolicy.ALL):
                continue
            try:
                self._compile(candidate)
            except FAILURES as error:
                failures.append((self._name_of(candidate), error))
                continue
            if not self._bar(candidate):
                built.append(candidate)
        reasons = "; ".join(f"{name}: {error}" for name, error in failures)
        if not built and failures:
            raise FrontendError(
                f"no plan could be built: {reasons}", ErrorCode.HIPDNN_BACKEND_ERROR
            )
        if not built:
            raise FrontendError(
                f"all {len(self._candidates)} plans are barred by deselect_ filters"
            )
        if active.launcher is None and not self._bar(active):
            warn(f"{self._name_of(built[0])} is used, because a better plan failed: {reasons}")
        self._activate(built[0])

    @action
    def build(
        self,
        handle: HandleLike,
        modes: Modes = DEFAULT_MODES,
        policy: BuildPlanPolicy = BuildPlanPolicy.HEURISTICS_CHOICE,
    ) -> None:
        """All the steps from `build_operation_graph` to `build_plans`."""
        self._forget_plans(self._lower(handle))
        self._create_plans(modes)
        self._build_plans(policy)

    @action
    @_or_index
    def build_plan_at_index(self, plan_index: int) -> None:
        """Compiles the plan if need be, and makes it the active one."""
        candidate = self._candidate_at(plan_index)
        self._check_not_barred(candidate)
        self._compile(candidate)
        # Only now is its workspace known.
        self._check_not_barred(candidate)
        self._activate(candidate)

    def deselect_engines(
        self,
        engine_names: Iterable[int | str] = (),
        engine_ids: Iterable[int | str] = (),
    ) -> Self:
        """Bars the plans of these engines, by name or id, until plans are next created."""
        if isinstance(engine_names, str):
            raise TypeError("expected a list of engine names, got one str")
        self._barred_engines.update(map(engine_id_of, (*engine_names, *engine_ids)))
        self._activate(self._active)
        return self

    def deselect_workspace_greater_than(self, workspace: int) -> Self:
        self._workspace_limit = integer(workspace)
        self._activate(self._active)
        return self

    def _ranked(self, modes: Modes) -> list[int]:
        for mode in modes:
            instance(mode, HeuristicMode)
        return self._need_lowered().ranked_engines()

    @query
    def get_ranked_engine_ids(self, modes: Modes = DEFAULT_MODES) -> list[int]:
        return self._ranked(modes)

    @query
    def get_knobs_for_engine(self, engine_id: int | str) -> list[Knob]:
        return self._need_lowered().knobs(self._engine_id(engine_id))

    def get_knob_lookup_for_engine(self, engine_id: int | str) -> dict[str, Knob]:
        return {knob.knob_id: knob for knob in Planning.get_knobs_for_engine(self, engine_id)}

    @query
    def get_behavior_notes_for_engine(self, engine_id: int | str) -> list[BehaviorNote]:
        return self._need_lowered().behavior_notes(self._engine_id(engine_id))

    def get_execution_plan_count(self) -> int:
        return len(self._candidates)

    def get_execution_plan_engine_id(self) -> int:
        return self._need_active().engine_id

    @query
    def get_plan_name(self, handle: HandleLike | None = None) -> str:
        return self._label(self._need_active(), handle)

    @query
    @_or_index
    def get_plan_name_at_index(self, plan_index: int, handle: HandleLike | None = None) -> str:
        return self._label(self._candidate_at(plan_index), handle)

    def _workspace_size(self, candidate: Candidate) -> int:
        """Exact once the plan is built, and the engine's upper bound before."""
        if candidate.plan is not None:
            return candidate.plan.workspace_size
        return self._need_lowered().estimate_workspace(candidate.engine_id, candidate.knobs)

    @query
    def get_workspace_size(self) -> int:
        return self._workspace_size(self._need_active())

    @query
    @_or_index
    def get_workspace_size_plan_at_index(self, plan_index: int) -> int:
        return self._workspace_size(self._candidate_at(plan_index))

    def execute(
        self,
        handle: HandleLike,
        variant_pack: VariantPack,
        workspace: object = 0,
        override_uids: Sequence[object] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> Error:
        """Enqueues the active plan on the handle's stream.

        The pack maps tensors or uids to addresses or arrays. An array on the wrong device, or too
        small for its tensor, raises ValueError; its type, dims and strides are not compared.
        """
        launcher = self._launcher
        try:
            if launcher is None or override_uids or override_shapes or override_strides:
                overrides = (override_uids, override_shapes, override_strides)
                launcher = self._launcher_for(self._active, *overrides)
            if status := launcher._execute(handle.get(), variant_pack, workspace):
                check(status)
        except FAILURES as error:
            return as_error(error)
        except (AttributeError, TypeError):
            # If the handle is at fault, this says so more clearly.
            as_handle(handle)
            raise
        return _new_error()

    def _launcher_for(self, candidate: Candidate | None, *overrides: Any) -> Launcher:
        launcher = self._built(candidate)
        if not any(overrides):
            return launcher
        return launcher._reshaped(shapes_from_lists(*(each or () for each in overrides)))

    @action
    @_or_index
    def execute_plan_at_index(
        self,
        handle: HandleLike,
        variant_pack: VariantPack,
        workspace: object,
        plan_index: int,
        override_uids: Sequence[object] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Runs a built plan without making it the active one."""
        overrides = (override_uids, override_shapes, override_strides)
        launcher = self._launcher_for(self._candidate_at(plan_index), *overrides)
        check(launcher._execute(self._resolve(handle).get(), variant_pack, workspace))

    def execute_timed_ext(
        self, handle: HandleLike, variant_pack: VariantPack, workspace: object = 0
    ) -> tuple[Error, ExecutionTiming]:
        """One run, with no warm-up, for which it waits."""
        try:
            launcher, known = self._built(self._active), self._resolve(handle)
            with Stopwatch(known.device, known.get_stream()) as stopwatch:
                timing = stopwatch.time(
                    lambda: check(launcher._execute(known.get(), variant_pack, workspace))
                )
        except FAILURES as error:
            return as_error(error), ExecutionTiming()
        return Error(), timing
