"""What `Graph.autotune` takes and gives."""

import os
from dataclasses import dataclass, field

from hipdnn_backend.descriptors import KnobValue
from hipdnn_frontend.enums import AutotuneStrategy, PrimingFailurePolicy, TuneMode
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.knobs import Knob, KnobSetting


@dataclass(slots=True)
class EngineConfigInfo:
    engine_id: int = -1
    engine_name: str = ""
    knobs: list[Knob] = field(default_factory=list)
    supports_exhaustive: bool = False
    estimated_workspace_size: int = 0


@dataclass(slots=True)
class EngineVariant:
    engine_id: int = -1
    knob_settings: dict[str, KnobValue] = field(default_factory=dict)


@dataclass(slots=True)
class KnobSweepAxis:
    knob_id: str = ""
    values: list[KnobValue] = field(default_factory=list)


@dataclass(slots=True)
class EngineSweepSpec:
    """Every combination of the axes' values, each with the fixed settings."""

    engine_id: int = -1
    axes: list[KnobSweepAxis] = field(default_factory=list)
    fixed_settings: dict[str, KnobValue] = field(default_factory=dict)


@dataclass(slots=True)
class AutotuneConfig:
    mode: TuneMode = TuneMode.STANDARD
    strategy: AutotuneStrategy = AutotuneStrategy.RUN_UNTIL_STABLE
    warmup_iterations: int = 1
    timed_iterations: int = 10
    """For FIXED_AVERAGE."""
    max_iterations: int = 100
    window_size: int = 3
    stability_threshold: float = 0.05
    """On the coefficient of variation of the last `window_size` times."""
    engine_id_filter: list[int] = field(default_factory=list)
    priming_failure_policy: PrimingFailurePolicy = PrimingFailurePolicy.ABORT_ON_PRIMING_FAILURE

    def _check(self) -> None:
        is_fixed = self.strategy is AutotuneStrategy.FIXED_AVERAGE
        # Callers match on hipDNN's C++ names for the fields.
        for name, value, least in (
            ("warmupIterations", self.warmup_iterations, 0),
            ("timedIterations", self.timed_iterations if is_fixed else 1, 1),
            ("maxIterations", self.max_iterations, 1),
            ("windowSize", self.window_size, 2),
        ):
            if value < least:
                raise FrontendError(f"{name} is {value}; it must be at least {least}")
        if not self.stability_threshold > 0:
            raise FrontendError(
                f"stabilityThreshold is {self.stability_threshold}; it must be above 0"
            )


@dataclass(slots=True)
class AutotuneStorageConfig:
    file_path: str | os.PathLike[str] = ""
    """Receives a rule that prefers the winner, for HIPDNN_HEUR_CONFIG_PATH to name."""
    delete_all_existing_file_content: bool = False


@dataclass(frozen=True)
class AutotuneResult:
    engine_id: int = -1
    rank: int = -1
    compiled_plan_index: int = -1
    engine_name: str = ""
    error_message: str = ""
    exhaustive_not_run_reason: str = ""
    knob_settings: list[KnobSetting] = field(default_factory=list)
    min_time_ms: float = 0.0
    avg_time_ms: float = 0.0
    stddev_ms: float = 0.0
    robust_time_ms: float = 0.0
    """The mean without the slowest quarter, by which results are ranked."""
    iterations_run: int = 0
    workspace_size: int = 0
    estimated_workspace_size: int = 0
    succeeded: bool = False
    converged: bool = False
    benchmarked: bool = False
    excluded_by_caller: bool = False
    supports_exhaustive: bool = False
    ran_exhaustive: bool = False
    mode_used: TuneMode = TuneMode.STANDARD
    strategy_used: AutotuneStrategy = AutotuneStrategy.RUN_UNTIL_STABLE
