"""The method: check first, rotate input sets that exceed the cache, take the median of replays."""

import ctypes
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.pool import Facts
from hipdnn_backend.devices import get_device

Call = Callable[[], object]

COMPILER_LIMITS = ("TORCHINDUCTOR_COMPILE_THREADS", "HIPDNN_COMPILE_JOBS")
REPLAYS = 9
_MAX_CALLS = 192
# A replay this long makes the cost of starting it, a few microseconds, negligible.
_REPLAY_MICROSECONDS = 1000
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Machine:
    """Creating one starts no GPU runtime; only workers call its methods."""

    is_gpu: bool
    threads: int | None = None

    @property
    def device(self) -> torch.device:
        return torch.device("cuda:0" if self.is_gpu else "cpu")

    @property
    def device_name(self) -> str:
        """The device as hipDNN names it."""
        return ("hip:0" if torch.version.hip else "cuda:0") if self.is_gpu else "cpu"

    @property
    def product(self) -> str:
        return torch.cuda.get_device_name() if self.is_gpu else get_device("cpu").product

    @property
    def stream(self) -> int:
        return torch.cuda.current_stream().cuda_stream if self.is_gpu else 0

    def start(self) -> None:
        # Jobs already run side by side; a compiler pool in each would only cost its start.
        for variable in COMPILER_LIMITS:
            os.environ.setdefault(variable, "1")
        torch.set_grad_enabled(False)
        if self.threads:
            os.environ["HIPDNN_NUM_THREADS"] = str(self.threads)
            torch.set_num_threads(self.threads)
        if self.is_gpu:
            # The default stream cannot be captured.
            torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
            torch.backends.cudnn.allow_tf32 = False
        else:
            # PyTorch allocates its outputs at each call; spare it the page faults that ours avoid.
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    def synchronize(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()

    def tidy(self) -> None:
        """Raises if a kernel has faulted, and leaves the memory to the other workers."""
        self.synchronize()
        if self.is_gpu and torch.cuda.memory_reserved() > 2**30:
            torch.cuda.empty_cache()

    def set_count(self, set_bytes: int) -> int:
        """How many sets of buffers together hold twice the cache."""
        if self.is_gpu:
            cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        else:
            cache_bytes = get_device("cpu").target.cache_bytes
        return min(max(math.ceil(2 * cache_bytes / set_bytes), 2), _MAX_CALLS)

    def microseconds(self, calls: Sequence[Call]) -> float:
        """The median time of one call, over passes through all of `calls`."""
        if not self.is_gpu:
            return _host_microseconds(calls)
        # Results stay alive for a pass, so that each call writes other memory, as ours does.
        results: list[object] = [None] * len(calls)

        def one_pass() -> None:
            for position, call in enumerate(calls):
                results[position] = call()

        estimate = _device_microseconds(one_pass, 1)
        passes = min(math.ceil(_REPLAY_MICROSECONDS / estimate), _MAX_CALLS // len(calls))
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            for _ in range(passes):
                one_pass()
        finally:
            graph.capture_end()
        replays = REPLAYS if estimate < 5 * _REPLAY_MICROSECONDS else 3
        return _device_microseconds(graph.replay, replays) / (passes * len(calls))

    def describe(self) -> Facts:
        """The hardware, and the two ceilings from which a row's floor follows."""
        dtype = torch.bfloat16 if self.is_gpu else torch.float32
        count, side = (2**28, 8192) if self.is_gpu else (2**26, 1536)
        source = torch.randn(count, dtype=dtype, device=self.device)
        target = torch.empty_like(source)
        # A copy inside a CUDA graph runs well below what a kernel reaches.
        moving = self.microseconds([lambda: torch.neg(source, out=target)])
        a, b = source[: 2 * side * side].view(2, side, side)
        multiplying = self.microseconds([lambda: a @ b])
        return {
            "device": self.product,
            "threads": None if self.is_gpu else torch.get_num_threads(),
            "torch": torch.__version__,
            "bytes_per_microsecond": 2 * source.nbytes / moving,
            "operations_per_microsecond": 2 * side**3 / multiplying,
        }


def _device_microseconds(call: Call, samples: int) -> float:
    """The median over back-to-back calls, after one that warms up."""
    make_event: Any = torch.cuda.Event
    events = [make_event(enable_timing=True) for _ in range(samples + 1)]
    for event in events:
        call()
        event.record()
    events[-1].synchronize()
    spans = (start.elapsed_time(stop) for start, stop in itertools.pairwise(events))
    return 1000 * float(statistics.median(spans))


def _host_microseconds(calls: Sequence[Call]) -> float:
    results = [call() for call in calls]
    samples: list[float] = []
    while len(samples) < 3 or (sum(samples) < 0.2 and len(samples) < 100):
        start = time.perf_counter()
        for position, call in enumerate(calls):
            results[position] = call()
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples) / len(calls)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    wide = torch.float64 if expected.dtype is torch.float64 else torch.float32
    expected = expected.to(wide)
    difference = actual.to(wide).reshape(expected.shape) - expected
    return float(torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(expected))


def check(
    outputs: Mapping[str, torch.Tensor], expected: Mapping[str, torch.Tensor], tolerance: float
) -> float:
    """The largest relative error among the outputs. Raises if one is too large, or NaN."""
    worst = 0.0
    for name, wanted in expected.items():
        # One flipped rounding of a byte-sized float is a large step, whatever was computed.
        allowed = max(tolerance, 1.5e-2) if wanted.element_size() == 1 else tolerance
        error = relative_error(outputs[name], wanted)
        if not error <= allowed:
            raise AssertionError(f"{name} has relative error {error:.3g}, over {allowed:g}")
        worst = max(worst, error)
    return worst


def has_gpu_build() -> bool:
    return bool(torch.version.cuda or torch.version.hip)
