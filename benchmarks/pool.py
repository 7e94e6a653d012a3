"""Worker processes that prepare jobs side by side, and then measure them one at a time.

Workers are forked, so jobs may be closures; the parent must not have started a GPU runtime. A
worker that crashes, hangs or spoils its GPU context costs only the job that did it.
"""

import collections
import json
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Self

Facts = dict[str, Any]
"""JSON values. A failure has the key "error"."""
Measure = Callable[[], Facts]
Job = Callable[[], Measure]
"""Compiles and checks something, and returns the function that times it."""

MAX_WORKERS = 16
OUT_OF_TIME = "out of time"
_GRACE_SECONDS = 2.0


class _OutOfTime(BaseException):
    """Not an Exception, since compilers catch those and carry on."""


def _interrupt(*_: object) -> None:
    raise _OutOfTime


def _serve(
    connection: Connection, jobs: Sequence[Job], start: Callable[[], None], tidy: Callable[[], None]
) -> None:
    signal.signal(signal.SIGALRM, _interrupt)
    start()
    prepared: dict[int, Measure] = {}
    while True:
        index, seconds = json.loads(connection.recv_bytes())
        facts: Facts = {}
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                if index in prepared:
                    facts = prepared.pop(index)()
                else:
                    prepared[index] = jobs[index]()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfTime:
            facts = {"error": OUT_OF_TIME}
        except Exception as error:
            facts = {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
        try:
            tidy()
        except Exception as error:
            facts = {"error": str(error), **facts, "is_fatal": True}
        connection.send_bytes(json.dumps(facts).encode())


@dataclass(eq=False)
class _Worker:
    process: multiprocessing.process.BaseProcess
    connection: Connection
    prepared: list[int] = field(default_factory=list)
    job: int = -1
    deadline: float = 0.0


class Pool:
    """`start` runs first in each worker. `tidy` runs after each step; raising ends the worker.

    Unless `shares_workers`, each job has a new process.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        start: Callable[[], None],
        tidy: Callable[[], None],
        size: int | None = None,
        job_seconds: float = 600,
        shares_workers: bool = True,
    ) -> None:
        self._arguments = (jobs, start, tidy)
        self._size = size or min(len(os.sched_getaffinity(0)), MAX_WORKERS)
        self._job_seconds = job_seconds
        self._shares_workers = shares_workers
        self._workers: list[_Worker] = []
        self._waiting = collections.deque(range(len(jobs)))
        self._lost: set[int] = set()
        self._failures: dict[int, Facts] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    def prepare(self, deadline: float) -> Iterator[tuple[int, Facts]]:
        """Prepares jobs in order until `time.monotonic()` is `deadline`, yielding each failure."""
        busy: list[_Worker] = []
        while busy or (self._waiting and time.monotonic() < deadline):
            while self._waiting and len(busy) < self._size and time.monotonic() < deadline:
                idle = (worker for worker in self._workers if worker not in busy)
                busy.append((self._shares_workers and next(idle, None)) or self._fork())
                self._send(busy[-1], self._waiting.popleft(), deadline)
            first = min((worker.deadline for worker in busy), default=0.0)
            ready = wait([worker.connection for worker in busy], first - time.monotonic())
            for worker in list(busy):
                if worker.connection in ready or worker.deadline <= time.monotonic():
                    busy.remove(worker)
                    facts = self._receive(worker)
                    if "error" in facts:
                        self._failures[worker.job] = facts
                        yield worker.job, facts
                    else:
                        worker.prepared.append(worker.job)
        # Jobs that were never reached are given up. Those of a lost worker are quick to redo.
        self._waiting = collections.deque(job for job in self._waiting if job in self._lost)

    def measure(self, index: int, deadline: float) -> Facts:
        """Times a prepared job while every other worker is idle."""
        if index in self._waiting:
            # Its worker was lost since. Failures are kept, for their own turn to report.
            collections.deque(self.prepare(deadline), maxlen=0)
        holder = next((worker for worker in self._workers if index in worker.prepared), None)
        if holder is None or time.monotonic() >= deadline:
            return self._failures.get(index, {"error": OUT_OF_TIME})
        holder.prepared.remove(index)
        self._send(holder, index, deadline)
        return self._receive(holder)

    def _fork(self) -> _Worker:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()

        def serve() -> None:
            # With no copy of the parent's ends open, a worker ends when the parent does.
            for connection in (ours, *(worker.connection for worker in self._workers)):
                connection.close()
            _serve(theirs, *self._arguments)

        process = context.Process(target=serve)
        process.start()
        theirs.close()
        self._workers.append(_Worker(process, ours))
        return self._workers[-1]

    def _send(self, worker: _Worker, index: int, deadline: float) -> None:
        seconds = max(min(deadline - time.monotonic(), self._job_seconds), 0.01)
        worker.job = index
        worker.deadline = time.monotonic() + seconds + _GRACE_SECONDS
        worker.connection.send_bytes(json.dumps([index, seconds]).encode())

    def _receive(self, worker: _Worker) -> Facts:
        facts: Facts = {"error": OUT_OF_TIME, "is_fatal": True}
        try:
            if worker.connection.poll(max(worker.deadline - time.monotonic(), 0)):
                facts = json.loads(worker.connection.recv_bytes())
        except (EOFError, OSError):
            worker.process.join(_GRACE_SECONDS)
            facts["error"] = f"the worker died with exit code {worker.process.exitcode}"
        if facts.pop("is_fatal", False):
            worker.process.kill()
            worker.process.join()
            self._workers.remove(worker)
            self._lost.update(worker.prepared)
            self._waiting.extendleft(reversed(worker.prepared))
        return facts
