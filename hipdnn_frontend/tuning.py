"""A time-limited search over an engine's knobs, whose result later builds reuse."""

import hashlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from hipdnn_backend import checking, policies
from hipdnn_backend.arrays import Array
from hipdnn_backend.canonical import graph_key
from hipdnn_backend.checked import HipdnnError
from hipdnn_backend.descriptors import KnobValue
from hipdnn_frontend.compiled import CompiledGraph
from hipdnn_frontend.engines import Lowered
from hipdnn_frontend.errors import FAILURES
from hipdnn_frontend.knobs import IntConstraint, Knob, StringConstraint
from hipdnn_frontend.measuring import Scratch

Choices = dict[str, KnobValue]

# A smaller gain than this is within the noise of a short timing.
_MIN_GAIN = 0.02
_TIMING_SECONDS = 0.03
_MAX_RANGE_VALUES = 9
# Giving up precision is the user's choice alone.
_PRECISION_WORDS = ("tf32", "precision")


@dataclass(frozen=True)
class Trial:
    knobs: Choices
    microseconds: float | None = None
    fault: str = ""
    """Why it could not be built, or why its result was refused."""


@dataclass
class Tuning:
    run: CompiledGraph
    """The best plan found."""
    default: Trial | None = None
    """None if the engine has nothing to search."""
    best: Trial | None = None
    trials: list[Trial] = field(default_factory=list)
    is_complete: bool = True
    """Whether the search ended before its time did."""
    is_stored: bool = False


def tunable_values(knob: Knob) -> list[KnobValue]:
    """What the search may try: a listed set, or up to nine even steps through a range."""
    name, constraint = knob.knob_id.lower(), knob.constraint
    if knob.is_deprecated or name.startswith("global."):
        return []
    if any(word in name for word in _PRECISION_WORDS):
        return []
    if isinstance(constraint, IntConstraint | StringConstraint) and constraint.valid_values:
        return sorted(constraint.valid_values)
    if not isinstance(constraint, IntConstraint):
        return []
    step = max(constraint.step, 1)
    steps = (constraint.max_value - constraint.min_value) // step
    places = {steps * part // (_MAX_RANGE_VALUES - 1) for part in range(_MAX_RANGE_VALUES)}
    return [constraint.min_value + step * place for place in sorted(places)] if steps > 0 else []


def _moves(axes: Mapping[str, list[KnobValue]]) -> list[tuple[str, KnobValue]]:
    """The knobs take turns, each from its middle value outward, so a short search tries all."""

    def outward(name: str, values: list[KnobValue]) -> list[tuple[str, KnobValue]]:
        places = sorted(range(len(values)), key=lambda place: abs(place - len(values) / 2))
        return [(name, values[place]) for place in places]

    turns = itertools.zip_longest(*itertools.starmap(outward, axes.items()))
    return [move for turn in turns for move in turn if move]


def _neighbours(axes: Mapping[str, list[KnobValue]], tuning: Tuning) -> Iterator[Choices]:
    """Changes one knob of the best choice at a time, until a whole round finds nothing new."""
    seen = [trial.knobs for trial in tuning.trials]
    count = 0
    while count < len(seen):
        count = len(seen)
        for name, value in _moves(axes):
            assert tuning.best is not None
            if (knobs := tuning.best.knobs | {name: value}) not in seen:
                seen.append(knobs)
                yield knobs


class _Search:
    def __init__(self, lowered: Lowered, engine_id: int, defaults: Choices) -> None:
        self._lowered = lowered
        self._engine_id = engine_id
        self._graph = lowered.bound.spec
        self._inputs = checking.make_inputs(self._graph)
        self._scratch = Scratch(self._graph, lowered.bound.handle.device, self._inputs)
        self._default_run = self._build(defaults)
        self._digests: set[bytes] = set()
        self._is_new(self._default_run)
        self._expected: dict[int, Array] | None = None
        default = Trial(defaults, self._time(self._default_run))
        self.tuning = Tuning(self._default_run, default, default, [default])

    def _build(self, knobs: Choices) -> CompiledGraph:
        return CompiledGraph(self._lowered.bound, self._lowered.build(self._engine_id, knobs))

    def _is_new(self, run: CompiledGraph) -> bool:
        """Most knobs mean nothing to a given graph, and leave its plan as it was."""
        try:
            digest = hashlib.sha256(run._plan.serialize()).digest()
        except HipdnnError:
            return True
        is_new = digest not in self._digests
        self._digests.add(digest)
        return is_new

    def _time(self, run: CompiledGraph) -> float:
        return self._scratch.microseconds(run, _TIMING_SECONDS)

    def _beats_the_leader(self, microseconds: float) -> bool:
        best = self.tuning.best
        assert best is not None and best.microseconds is not None
        if microseconds >= best.microseconds:
            return False
        # The leader is timed again, since the device's clock drifts as it warms up.
        return microseconds < (1 - _MIN_GAIN) * self._time(self.tuning.run)

    def _outputs(self, run: CompiledGraph) -> dict[int, Array]:
        return checking.run_plan(run.handle._checked, run._plan, self._graph, self._inputs)

    def attempt(self, knobs: Choices) -> Trial | None:
        """Times these knobs, and adopts them if they are faster and agree with the default plan.

        None if they give a plan that was already tried.
        """
        try:
            run = self._build(knobs)
            if not self._is_new(run):
                return None
            elapsed = self._time(run)
            trial = Trial(knobs, elapsed)
            if self._beats_the_leader(elapsed):
                self._expected = self._expected or self._outputs(self._default_run)
                report = checking.compare_to(self._graph, self._expected, self._outputs(run))
                if not report.passed:
                    return Trial(knobs, elapsed, f"it differs from the default plan: {report}")
                self.tuning.run, self.tuning.best = run, trial
        except (*FAILURES, checking.MemoryFault, MemoryError) as error:
            return Trial(knobs, fault=str(error))
        return trial


def search(
    lowered: Lowered,
    engine_id: int,
    fixed: Choices,
    seconds: float,
    on_trial: Callable[[Trial], object] = lambda trial: None,
) -> Tuning:
    """Searches the knobs that are not `fixed`. No trial starts after `seconds`."""
    deadline = time.monotonic() + seconds
    knobs = [knob for knob in lowered.knobs(engine_id) if knob.knob_id not in fixed]
    axes = {knob.knob_id: values for knob in knobs if len(values := tunable_values(knob)) > 1}
    if not axes:
        return Tuning(CompiledGraph(lowered.bound, lowered.build(engine_id, fixed)))
    # Naming every value keeps an earlier search's result from standing in for the default.
    defaults = {knob.knob_id: knob.default_value for knob in knobs if knob.knob_id in axes}
    state = _Search(lowered, engine_id, defaults | fixed)
    tuning = state.tuning
    on_trial(tuning.trials[0])
    graph, target = lowered.bound.spec, lowered.bound.handle.device.target
    name = tuning.run.engine_name
    # The last winner is tried whatever the time, so that a short search cannot undo a long one.
    earlier = {} if fixed else policies.stored_knobs(graph_key(graph), target, name)

    def attempt(choices: Choices) -> None:
        if trial := state.attempt(choices):
            tuning.trials.append(trial)
            on_trial(trial)

    if earlier and earlier != defaults:
        attempt(defaults | earlier)
    for choices in _neighbours(axes, tuning):
        if time.monotonic() >= deadline:
            tuning.is_complete = False
            break
        attempt(choices)
    # Stored knobs serve builds that choose none, so they must not carry this caller's choices.
    if tuning.best is not None and not fixed and len(tuning.trials) > 1:
        tuning.is_stored = policies.store_knobs(graph, target, name, tuning.best.knobs)
    return tuning
