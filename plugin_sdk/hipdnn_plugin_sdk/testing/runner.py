"""Many cases at once, in worker processes, so that a crash or a GPU fault costs only its case."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from hipdnn_backend.checked import Handle, absolute_paths
from hipdnn_plugin_sdk.knobs import Knobs
from hipdnn_plugin_sdk.testing.sketch import Case, Size

FAILURES = ("wrong", "error", "crashed", "hung")
_STATUSES = ("passed", "declined", *FAILURES, "not run")
_MOST_DETAIL = 600
_MOST_LISTED = 40


class Outcome(NamedTuple):
    name: str
    status: str
    """One of: passed, declined, wrong, error, crashed, hung, not run."""
    detail: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Summary:
    engine: str
    device: str
    outcomes: tuple[Outcome, ...]
    seconds: float

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status in FAILURES]

    @property
    def passed(self) -> bool:
        """Whether no case failed, and at least one was checked."""
        return not self.failures and any(each.status == "passed" for each in self.outcomes)

    def __str__(self) -> str:
        lines = []
        for position, failure in enumerate(self.failures):
            lines.append(f"{failure.status.upper()} {failure.name}")
            if position < _MOST_LISTED:
                lines += [f"    {line}" for line in _shortened(failure.detail).splitlines()]
        # A reason starts with its node, which differs from case to case.
        declines = [
            each.detail.split(": ")[-1] for each in self.outcomes if each.status == "declined"
        ]
        lines += [f"declined {count}: {why}" for why, count in Counter(declines).most_common(5)]
        families: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            families.setdefault(outcome.name.partition("/")[0], []).append(outcome)
        lines += [f"{family:12} {_counts(outcomes)}" for family, outcomes in families.items()]
        lines.append(
            f"{self.engine} on {self.device}: {_counts(self.outcomes)} in {self.seconds:.0f} s"
        )
        return "\n".join(lines)


def _shortened(text: str) -> str:
    half = _MOST_DETAIL // 2
    return text if len(text) <= _MOST_DETAIL else f"{text[:half]} [...] {text[-half:]}"


def _counts(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])


class _Worker:
    def __init__(self, settings: str, is_alone: bool) -> None:
        environment = os.environ if is_alone else {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            bufsize=0,
        )

    def ask(self, name: str, patience: float) -> tuple[str, str]:
        process = self._process
        assert process.stdin and process.stdout
        earlier = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{name}\n".encode())
        if not select.select([process.stdout], [], [], patience)[0]:
            return "hung", f"no answer in {patience:.0f} s"
        if answer := process.stdout.readline():
            status, detail = json.loads(answer)
            return status, detail
        code = process.wait()
        said = os.pread(self._log.fileno(), 2**16, earlier).decode(errors="replace")
        said = said.partition("\nExtension modules")[0]
        return "crashed", f"{f'signal {-code}' if code < 0 else f'exit status {code}'}\n{said}"

    def stop(self) -> None:
        with self._process, self._log:
            self._process.kill()


def run_suite(
    cases: Sequence[Case],
    engine: str,
    *,
    device: str | None = None,
    plugins: Iterable[str | os.PathLike[str]] | None = None,
    knobs: Knobs | None = None,
    jobs: int = 1,
    time_limit: float | None = None,
    case_limit: float = 300.0,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> Summary:
    """Run cases from `select_cases`. Those not finished in `time_limit` seconds are "not run".

    Raises HipdnnError if there is no such device or engine.
    """
    paths = None if plugins is None else absolute_paths(plugins)
    with Handle(device, plugins=paths) as handle:
        handle.engine_id(engine)
        device = handle.device_name
    settings = {"engine": engine, "device": device, "plugins": paths, "knobs": dict(knobs or {})}
    started = time.monotonic()
    deadline = started + (float("inf") if time_limit is None else time_limit)
    outcomes = {case.name: Outcome(case.name, "not run") for case in cases}
    waiting = deque(_fair_order([case for case in cases if case.size is not Size.HUGE]))
    # One worker runs all the huge cases, since the device's memory may hold only one.
    huge = deque(case for case in cases if case.size is Size.HUGE)

    def work(queues: Sequence[deque[Case]]) -> None:
        worker = None
        try:
            while (now := time.monotonic()) < deadline and (case := _take(queues)):
                worker = worker or _Worker(json.dumps(settings), jobs == 1)
                status, detail = worker.ask(case.name, min(case_limit, deadline - now))
                if status == "hung" and deadline - now < case_limit:
                    status = "not run"
                outcomes[case.name] = Outcome(case.name, status, detail, time.monotonic() - now)
                if on_outcome is not None:
                    on_outcome(outcomes[case.name])
                # A GPU's context stays broken after a fault.
                if status in ("error", "crashed", "hung"):
                    worker.stop()
                    worker = None
        finally:
            if worker is not None:
                worker.stop()

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(work, [(huge, waiting), *[(waiting,)] * (jobs - 1)]))
        finally:
            waiting.clear()
            huge.clear()
    return Summary(engine, device, tuple(outcomes.values()), time.monotonic() - started)


def _take(queues: Sequence[deque[Case]]) -> Case | None:
    for queue in queues:
        with contextlib.suppress(IndexError):
            return queue.popleft()
    return None


def _fair_order(cases: Sequence[Case]) -> list[Case]:
    """Every family and size advances at the same pace, so that a time limit cuts all alike."""
    groups: dict[tuple[str, Size], list[Case]] = {}
    for case in cases:
        groups.setdefault((case.name.partition("/")[0], case.size), []).append(case)
    progress = {
        case.name: position / len(group)
        for group in groups.values()
        for position, case in enumerate(group)
    }
    return sorted(cases, key=lambda case: progress[case.name])
