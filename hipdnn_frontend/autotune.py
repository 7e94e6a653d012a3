"""hipDNN's autotuning: timing candidates that the caller lists, on the caller's buffers."""

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hipdnn_backend import policies
from hipdnn_backend.checked import check
from hipdnn_backend.descriptors import LAST_RESORT, KnobValue
from hipdnn_backend.names import hash_name
from hipdnn_frontend.arguments import instance, integer
from hipdnn_frontend.autotune_types import (
    AutotuneConfig,
    AutotuneResult,
    AutotuneStorageConfig,
    EngineConfigInfo,
    EngineSweepSpec,
    EngineVariant,
)
from hipdnn_frontend.enums import (
    AutotuneCacheWriteOutcome,
    AutotuneStrategy,
    ErrorCode,
    PrimingFailurePolicy,
    TuneMode,
)
from hipdnn_frontend.errors import FAILURES, FrontendError, action, query, warn
from hipdnn_frontend.handle import Handle, HandleLike
from hipdnn_frontend.knobs import KnobSetting, as_choices
from hipdnn_frontend.launcher import Launcher, _get_data_ptr, uid_of
from hipdnn_frontend.planning import DEFAULT_MODES, Candidate, Modes, Planning, VariantPack
from hipdnn_frontend.timing import Stopwatch

MAX_SWEEP = 10_000

_BENCHMARKING = "global.benchmarking"
_DESELECTED = "deselected"
_FILTERED = "excluded by engineIdFilter"
_TOO_LARGE = "over the workspace size"
_UNBUILT = "not compiled"
_TOO_SLOW = "skipped as the last resort, which engine_id_filter may name"


@dataclasses.dataclass
class _Trial:
    """The arguments of one `autotune` call."""

    handle: Handle
    variant_pack: VariantPack
    workspace: object
    workspace_size: int | None
    config: AutotuneConfig
    skips_last_resort: bool = False

    def run(self, launcher: Launcher) -> None:
        check(launcher._execute(self.handle.get(), self.variant_pack, self.workspace))

    def measure(self, launcher: Launcher) -> dict[str, Any]:
        config = self.config
        is_fixed = config.strategy is AutotuneStrategy.FIXED_AVERAGE
        for _ in range(config.warmup_iterations):
            self.run(launcher)
        times: list[float] = []
        is_stable = False
        limit = config.timed_iterations if is_fixed else config.max_iterations
        with Stopwatch(self.handle.device, self.handle.get_stream()) as stopwatch:
            while len(times) < limit and not is_stable:
                times.append(stopwatch.milliseconds(lambda: self.run(launcher)))
                window = times[-config.window_size :]
                if not is_fixed and len(window) == config.window_size:
                    allowed = config.stability_threshold * statistics.fmean(window)
                    is_stable = statistics.pstdev(window) <= allowed
        return {
            "min_time_ms": min(times),
            "avg_time_ms": statistics.fmean(times),
            "stddev_ms": statistics.pstdev(times),
            "robust_time_ms": statistics.fmean(sorted(times)[: math.ceil(0.75 * len(times))]),
            "iterations_run": len(times),
            "converged": is_fixed or is_stable,
            "succeeded": True,
        }


class Autotuning(Planning):
    """There are two routes, which exclude each other on one graph.

    Specs: the `add_` calls, and then `autotune` with a `workspace_size`. Compiled plans:
    `build_plans(BuildPlanPolicy.ALL)`, and then `autotune` without one.
    """

    @query
    def get_engine_configs(
        self, modes: Modes = DEFAULT_MODES, handle: HandleLike | None = None
    ) -> list[EngineConfigInfo]:
        return [
            EngineConfigInfo(
                candidate.engine_id,
                self._label(candidate, handle),
                self._need_lowered().knobs(candidate.engine_id),
                self._supports_exhaustive(candidate),
                self._workspace_size(candidate),
            )
            for candidate in map(Candidate, self._ranked(modes))
        ]

    def _supports_exhaustive(self, candidate: Candidate) -> bool:
        knobs = self._need_lowered().knobs(candidate.engine_id)
        return any(knob.knob_id == _BENCHMARKING for knob in knobs)

    def _add_specs(self, specs: Iterable[tuple[int | str, Mapping[str, KnobValue]]]) -> None:
        """Adds all or none. Repeats are dropped."""
        lowered = self._need_lowered()
        if self._candidates and not self._specs:
            raise FrontendError("engines cannot be added after create_execution_plans")
        distinct = {(spec.engine_id, *sorted(spec.knobs.items())): spec for spec in self._specs}
        for engine, knobs in specs:
            engine_id = self._engine_id(engine)
            choices = lowered.check_knobs(engine_id, knobs)
            key = (engine_id, *sorted(choices.items()))
            distinct.setdefault(key, Candidate(engine_id, choices))
        self._specs = list(distinct.values())

    @action
    def add_engine(self, engine_id: int | str, knob_settings: Iterable[KnobSetting] = ()) -> None:
        self._add_specs([(engine_id, as_choices(knob_settings))])

    @action
    def add_engines(self, engine_ids: Iterable[int | str]) -> None:
        self._add_specs(_some("engine_ids", [(engine_id, {}) for engine_id in engine_ids]))

    @action
    def add_engine_configs(self, configs: Iterable[EngineConfigInfo]) -> None:
        ids = [instance(config, EngineConfigInfo).engine_id for config in configs]
        self._add_specs(_some("configs", [(engine_id, {}) for engine_id in ids]))

    @action
    def add_engine_variants(self, variants: Iterable[EngineVariant]) -> None:
        specs = [(instance(each, EngineVariant).engine_id, each.knob_settings) for each in variants]
        self._add_specs(_some("variants", specs))

    @action
    def add_engine_sweep(self, specs: Iterable[EngineSweepSpec]) -> None:
        expanded = []
        for spec in specs:
            axes = instance(spec, EngineSweepSpec).axes
            count = math.prod(len(axis.values) for axis in axes)
            if not 0 < count <= MAX_SWEEP:
                raise FrontendError(f"a sweep has {count} combinations; it needs 1 to {MAX_SWEEP}")
            for values in itertools.product(*(axis.values for axis in axes)):
                swept = {axis.knob_id: value for axis, value in zip(axes, values, strict=True)}
                expanded.append((spec.engine_id, spec.fixed_settings | swept))
        self._add_specs(_some("specs", expanded))

    @action
    def add_all_engines(self, modes: Modes = DEFAULT_MODES) -> None:
        self._add_specs([(engine_id, {}) for engine_id in self._ranked(modes)])

    @query
    def get_estimated_max_workspace_size(self) -> int:
        if not self._specs:
            raise FrontendError("there are no plan specs; call add_engine or its kin first")
        return max(map(self._workspace_size, self._specs))

    def get_autotune_workspace_size(self) -> int:
        usable = (each for each in self._candidates if each.launcher and not self._bar(each))
        return max(map(self._workspace_size, usable), default=0)

    @query
    def autotune(
        self,
        handle: HandleLike,
        variant_pack: VariantPack,
        workspace: object = 0,
        workspace_size: int | None = None,
        config: AutotuneConfig | None = None,
        storage_config: AutotuneStorageConfig | None = None,
    ) -> list[AutotuneResult]:
        """Times each candidate and activates the fastest. Successes come first, in rank order."""
        config = instance(config or AutotuneConfig(), AutotuneConfig)
        storage = instance(storage_config or AutotuneStorageConfig(), AutotuneStorageConfig)
        config._check()
        size = None if workspace_size is None else integer(workspace_size)
        trial = _Trial(self._resolve(handle), variant_pack, workspace, size, config)
        candidates = self._route(trial)
        usable = {each.engine_id for each in candidates if not self._exclusion(trial, each)}
        trial.skips_last_resort = len(usable) > 1 and not config.engine_id_filter
        self._check_trial(trial, candidates)
        results = [self._try(trial, *numbered) for numbered in enumerate(candidates)]
        winners = [result for result in results if result.succeeded]
        if not winners:
            reasons = "; ".join(f"{each.engine_name}: {each.error_message}" for each in results)
            message = f"every autotune candidate failed: {reasons}"
            raise FrontendError(message, ErrorCode.HIPDNN_BACKEND_ERROR)
        winners.sort(key=lambda result: result.robust_time_ms)
        self._candidates = list(candidates)
        self._activate(candidates[winners[0].compiled_plan_index])
        self._store_rule(storage, winners[0])
        ranked = [dataclasses.replace(result, rank=rank) for rank, result in enumerate(winners)]
        return ranked + [result for result in results if not result.succeeded]

    @query
    def autotune_exhaustive_sweep(
        self,
        handle: HandleLike,
        variant_pack: VariantPack,
        workspace: object,
        workspace_size: int,
        config: AutotuneConfig | None = None,
        storage_config: AutotuneStorageConfig | None = None,
    ) -> tuple[list[AutotuneResult], AutotuneCacheWriteOutcome]:
        """`autotune` with priming, after which heuristics for this graph follow its order."""
        forced = dataclasses.replace(
            config or AutotuneConfig(),
            mode=TuneMode.EXHAUSTIVE,
            priming_failure_policy=PrimingFailurePolicy.BENCHMARK_UNPRIMED,
        )
        size = integer(workspace_size)
        results = self.autotune(handle, variant_pack, workspace, size, forced, storage_config)
        if any(result.excluded_by_caller for result in results):
            return results, AutotuneCacheWriteOutcome.NOT_ATTEMPTED_PARTIAL_SWEEP
        order = list(dict.fromkeys(result.engine_id for result in results if result.succeeded))
        return results, self._need_lowered().store_ranking(order)

    def _route(self, trial: _Trial) -> list[Candidate]:
        if trial.workspace_size is not None:
            if not self._specs:
                raise FrontendError(
                    "there are no autotune candidates: with a workspace_size, add plan specs with "
                    "add_engine or its kin first"
                )
            return self._specs
        if self._specs:
            raise FrontendError("autotuning plan specs needs a workspace_size")
        if not any(candidate.launcher for candidate in self._candidates):
            raise FrontendError(
                "there are no autotune candidates: compile plans with "
                "build_plans(BuildPlanPolicy.ALL), or add plan specs with add_engine"
            )
        if trial.config.mode is TuneMode.EXHAUSTIVE:
            raise FrontendError(
                "EXHAUSTIVE mode needs plan specs from add_engine, not compiled plans"
            )
        return self._candidates

    def _check_trial(self, trial: _Trial, candidates: list[Candidate]) -> None:
        given = {uid_of(key): _get_data_ptr(value) for key, value in trial.variant_pack.items()}
        tensors = self._need_lowered().bound.spec.tensors
        missing = [uid for uid, each in tensors.items() if each.needs_buffer and uid not in given]
        if missing:
            raise FrontendError(
                f"the variant pack is missing required non-virtual tensor UIDs {missing}",
                ErrorCode.INVALID_VARIANT_PACK,
            )
        exclusions = [self._exclusion(trial, candidate) for candidate in candidates]
        if all(exclusions):
            counts = collections.Counter(exclusions).items()
            summary = ", ".join(f"{count} {reason}" for reason, count in counts)
            raise FrontendError(f"no autotune candidate is left to time: {summary}")
        if trial.workspace is None or not _get_data_ptr(trial.workspace):
            pairs = zip(candidates, exclusions, strict=True)
            if needed := max(self._estimate(each) for each, reason in pairs if not reason):
                raise FrontendError(f"the workspace is null, but a candidate needs {needed} bytes")

    def _estimate(self, candidate: Candidate) -> int:
        try:
            return self._workspace_size(candidate)
        except FAILURES:
            # Building fails in the same way, and that is reported with the candidate's result.
            return 0

    def _exclusion(self, trial: _Trial, candidate: Candidate) -> str | None:
        allowed = trial.config.engine_id_filter
        if self._bar(candidate):
            return _DESELECTED
        if allowed and candidate.engine_id not in allowed:
            return _FILTERED
        if trial.skips_last_resort and candidate.engine_id == hash_name(LAST_RESORT):
            return _TOO_SLOW
        if trial.workspace_size is None:
            return None if candidate.launcher else _UNBUILT
        return _TOO_LARGE if self._estimate(candidate) > trial.workspace_size else None

    def _try(self, trial: _Trial, index: int, candidate: Candidate) -> AutotuneResult:
        fields: dict[str, Any] = {
            "engine_id": candidate.engine_id,
            "engine_name": self._name_of(candidate),
            "knob_settings": [KnobSetting(*choice) for choice in candidate.knobs.items()],
            "supports_exhaustive": self._supports_exhaustive(candidate),
            "mode_used": trial.config.mode,
            "strategy_used": trial.config.strategy,
        }
        reason = self._exclusion(trial, candidate)
        if not reason and trial.config.mode is TuneMode.EXHAUSTIVE:
            unprimed = self._prime(trial, candidate)
            fields |= {"ran_exhaustive": not unprimed, "exhaustive_not_run_reason": unprimed}
        try:
            if not reason:
                fields["estimated_workspace_size"] = self._workspace_size(candidate)
                launcher = self._compile(candidate)
                fields["compiled_plan_index"] = index
                fields["workspace_size"] = self._workspace_size(candidate)
                # A built plan may need more workspace than its engine estimated.
                reason = self._exclusion(trial, candidate)
            if not reason:
                fields["benchmarked"] = True
                fields |= trial.measure(launcher)
        except FAILURES as error:
            fields["error_message"] = str(error)
        if reason:
            fields["error_message"] = reason
            fields["excluded_by_caller"] = reason not in (_UNBUILT, _TOO_SLOW)
        return AutotuneResult(**fields)

    def _prime(self, trial: _Trial, candidate: Candidate) -> str:
        """Runs the engine once with its own benchmarking on. Returns why it did not, or ""."""
        if not self._supports_exhaustive(candidate):
            return f"the engine has no knob {_BENCHMARKING}"
        primer = Candidate(candidate.engine_id, candidate.knobs | {_BENCHMARKING: 1})
        try:
            launcher = self._compile(primer)
            if self._exclusion(trial, primer):
                return f"priming needs a workspace of {self._workspace_size(primer)} bytes"
            trial.run(launcher)
        except FAILURES as error:
            message = f"priming {self._name_of(candidate)} failed: {error}"
            if trial.config.priming_failure_policy is PrimingFailurePolicy.BENCHMARK_UNPRIMED:
                return message
            raise FrontendError(message, ErrorCode.HIPDNN_BACKEND_ERROR) from None
        return ""

    def _store_rule(self, storage: AutotuneStorageConfig, winner: AutotuneResult) -> None:
        if Path(storage.file_path) == Path():
            return
        spec = self._need_lowered().bound.spec
        replace = storage.delete_all_existing_file_content
        try:
            policies.write_rule(storage.file_path, spec, winner.engine_name, replace)
        except (OSError, ValueError) as error:
            warn(f"the rule file {storage.file_path} was not written: {error}")


def _some(name: str, specs: list[Any]) -> list[Any]:
    if not specs:
        raise FrontendError(f"{name} is empty")
    return specs
