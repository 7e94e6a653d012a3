"""Timing executions by the device's own clock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from hipdnn_backend.devices import Device
from hipdnn_frontend.device_objects import HipEvent
from hipdnn_frontend.enums import TimingQuality

# Queueing takes microseconds, so a stall this long means that the work waits for the device.
_STALL_SECONDS = 0.5


@dataclass(frozen=True)
class ExecutionTiming:
    elapsed_ms: float | None = None
    timed_out: bool = False
    quality: TimingQuality = TimingQuality.INVALID


class Stopwatch:
    """Where it can, it stalls the stream while work is queued, and so times the device alone."""

    def __init__(self, device: Device, stream: int) -> None:
        self._stream = stream
        self._start = HipEvent(device=device.name)
        self._stop = HipEvent(device=device.name)
        self._gate = device.stall_gate(_STALL_SECONDS) if device.can_stall() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_stalling()

    def time(self, work: Callable[[], object]) -> ExecutionTiming:
        """Runs `work` once and waits for it. Once a stall has timed out, there are no more."""
        gate = self._gate
        if gate is not None:
            gate.arm(self._stream)
        try:
            self._start.record(self._stream)
            work()
            self._stop.record(self._stream)
        finally:
            if gate is not None:
                gate.release()
        elapsed = self._start.elapsed_time(self._stop)
        if gate is None:
            return ExecutionTiming(elapsed, quality=TimingQuality.UNSTALLED)
        if gate.timed_out():
            self._stop_stalling()
            return ExecutionTiming(timed_out=True)
        return ExecutionTiming(elapsed, quality=TimingQuality.DEVICE_ONLY)

    def milliseconds(self, work: Callable[[], object]) -> float:
        """Like `time`, but runs `work` again if the first timing is void."""
        elapsed = self.time(work).elapsed_ms
        return self.milliseconds(work) if elapsed is None else elapsed

    def _stop_stalling(self) -> None:
        if self._gate is not None:
            self._gate.close()
            self._gate = None
