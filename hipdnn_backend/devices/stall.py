"""Holding a stream until the host has queued its work, so that timings leave out launch cost."""

import ctypes
import threading
from collections.abc import Callable
from typing import Self

from hipdnn_backend.devices.base import Allocation, DeviceError, release_with


class StallGate:
    """Work queued after `arm` waits for `release`. For one thread at a time.

    A watchdog lets go after the timeout, since work that synchronizes would otherwise hang.
    """

    def __init__(
        self,
        signal: Allocation,
        wait: Callable[[int, int, int], None],
        synchronize: Callable[[], None],
        timeout_seconds: float,
    ) -> None:
        self._signal = signal
        self._wait = wait
        self._timeout_seconds = timeout_seconds
        self._watchdog: threading.Timer | None = None
        self._timed_out = False
        # Each round waits for a greater value. Clearing the word instead could catch a stream that
        # has not yet seen the last release.
        self._round = 0
        ctypes.memset(signal.address, 0, signal.size)

        def free() -> None:
            synchronize()
            signal.free()

        # An armed gate is kept alive by its watchdog.
        self._free = release_with(self, free)

    def arm(self, stream: int = 0) -> None:
        self.release()
        self._round += 1
        self._timed_out = False
        self._wait(stream, self._signal.address, self._round)
        self._watchdog = threading.Timer(self._timeout_seconds, self._let_go, [True])
        self._watchdog.start()

    def release(self) -> None:
        """Does nothing unless armed."""
        if not self._signal.address:
            raise DeviceError("the stall gate is closed")
        if self._watchdog is not None:
            self._let_go(timed_out=False)
            self._watchdog.cancel()
            self._watchdog.join()
            self._watchdog = None

    def timed_out(self) -> bool:
        """Whether the watchdog, and not `release`, ended the last stall."""
        return self._timed_out

    def close(self) -> None:
        if self._signal.address:
            self.release()
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _let_go(self, timed_out: bool) -> None:
        self._timed_out |= timed_out
        ctypes.c_uint32.from_address(self._signal.address).value = self._round
