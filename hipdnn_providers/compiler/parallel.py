"""Compiling a plan's kernels side by side."""

import concurrent.futures
import os
import sys
from collections.abc import Callable, Sequence

_QUIET_SECONDS = 2


def core_count() -> int:
    """The cores that compiling may use."""
    cores, limit = len(os.sched_getaffinity(0)), os.environ.get("HIPDNN_COMPILE_JOBS", "").strip()
    if limit and not (limit.isdecimal() and int(limit) > 0):
        raise ValueError(f"HIPDNN_COMPILE_JOBS is {limit!r}, not a whole number from 1 up")
    return min(cores, int(limit or cores))


def compile_all[Job, Result](
    compile_one: Callable[[Job], Result], jobs: Sequence[Job], threads: int | None = None
) -> list[Result]:
    """The results in order. On a terminal, a long wait shows a progress bar."""
    with concurrent.futures.ThreadPoolExecutor(threads or core_count()) as pool:
        futures = [pool.submit(compile_one, job) for job in jobs]
        try:
            _, pending = concurrent.futures.wait(futures, _QUIET_SECONDS)
            if pending and sys.stderr is not None and sys.stderr.isatty():
                _show_progress(futures)
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)


def _show_progress[Result](futures: Sequence[concurrent.futures.Future[Result]]) -> None:
    from rich.console import Console
    from rich.progress import track

    finished = concurrent.futures.as_completed(futures)
    console = Console(stderr=True)
    for _ in track(finished, "Compiling kernels", len(futures), console=console, transient=True):
        pass
