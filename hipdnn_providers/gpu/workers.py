"""Compiling many kernels in processes of their own.

Triton holds the GIL for half of a compilation, so threads alone gain at most twofold.
"""

import contextlib
import dataclasses
import functools
import json
import os
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence

from hipdnn_backend.devices import Target
from hipdnn_providers.compiler.parallel import compile_all, core_count
from hipdnn_providers.gpu.assembly import edit_stages
from hipdnn_providers.gpu.compiling import Binary, compile_binary, triton_settings
from hipdnn_providers.gpu.source import Parameter, Program

# A worker takes as long to start as two or three kernels do, and some 300 MB.
_KERNELS_A_WORKER = 3
_LEAST_WORKERS, _MOST_WORKERS = 2, 15
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def compile_programs(programs: Sequence[Program], target: Target) -> list[Binary]:
    """Each thread borrows a worker, or this process. What a worker fails at is done here again."""
    count = _worker_count(len(programs))
    with triton_settings(target) as variables, _started(count, variables) as workers:
        if not workers:
            return compile_all(functools.partial(compile_binary, target=target), programs)
        idle: queue.SimpleQueue[_Worker | None] = queue.SimpleQueue()
        for each in (None, *workers):
            idle.put(each)

        def compile_one(program: Program) -> Binary:
            worker = idle.get()
            try:
                binary = worker.compile(program, target) if worker else None
                return binary or compile_binary(program, target)
            finally:
                idle.put(worker)

        return compile_all(compile_one, programs, len(workers) + 1)


def _worker_count(kernels: int) -> int:
    # In a program that embeds Python, the executable may be that program.
    is_python = os.path.basename(sys.executable or "").startswith("python")
    count = min(core_count() - 1, kernels // _KERNELS_A_WORKER - 1, _MOST_WORKERS)
    return count if is_python and count >= _LEAST_WORKERS else 0


@contextlib.contextmanager
def _started(count: int, variables: dict[str, str]) -> Iterator[list["_Worker"]]:
    workers: list[_Worker] = []
    try:
        with contextlib.suppress(OSError):
            while len(workers) < count:
                workers.append(_Worker(variables))
        yield workers
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
        )

    def compile(self, program: Program, target: Target) -> Binary | None:
        """None if the process has ended, as it does at any error."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        request = json.dumps([dataclasses.astuple(program), dataclasses.astuple(target)])
        with contextlib.suppress(OSError):
            requests.write(request.encode() + b"\n")
            requests.flush()
            length = int.from_bytes(replies.read(8))
            if length and len(reply := replies.read(length)) == length:
                return Binary.from_bytes(reply)
        return None

    def stop(self) -> None:
        # It would see no end of its input while a forked child holds the pipe.
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass


def serve() -> None:
    """A worker's whole life."""
    from triton import knobs

    knobs.runtime.add_stages_inspection_hook = edit_stages
    with os.fdopen(os.dup(1), "wb") as replies:
        # Triton prints some of its diagnostics.
        os.dup2(2, 1)
        for line in sys.stdin.buffer:
            (name, text, parameters, warps, stages, options), target = json.loads(line)
            typed = tuple(Parameter(*each) for each in parameters)
            program = Program(name, text, typed, warps, stages, tuple(map(tuple, options)))
            reply = compile_binary(program, Target(*target)).to_bytes()
            replies.write(len(reply).to_bytes(8) + reply)
            replies.flush()
