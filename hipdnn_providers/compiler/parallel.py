"""Compiling a plan's kernels side by side."""

import concurrent.futures
import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_QUIET_SECONDS = 2


def compile_all(compile_one: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """The results in order. On a terminal, a long wait shows a progress bar."""
    workers = max(1, min(len(jobs), len(os.sched_getaffinity(0))))
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(compile_one, job) for job in jobs]
        try:
            _, pending = concurrent.futures.wait(futures, _QUIET_SECONDS)
            if pending and sys.stderr is not None and sys.stderr.isatty():
                _show_progress(futures)
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)


def _show_progress(futures: Sequence[concurrent.futures.Future[Result]]) -> None:
    from rich.console import Console
    from rich.progress import track

    finished = concurrent.futures.as_completed(futures)
    console = Console(stderr=True)
    for _ in track(finished, "Compiling kernels", len(futures), console=console, transient=True):
        pass
