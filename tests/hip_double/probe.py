"""The inside of the double, for code in the process that has loaded it."""

import contextlib
import ctypes
import traceback
from typing import NamedTuple

from tests.hip_double.code_objects import explicit_parameters

_KINDS = ("allocations", "streams", "events", "modules", "functions")


class _Record(ctypes.Structure):
    _fields_ = (
        ("symbol", ctypes.c_char_p),
        ("image", ctypes.c_void_p),
        ("image_size", ctypes.c_size_t),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("device", ctypes.c_int),
        ("stream", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
    )


class RecordedLaunch(NamedTuple):
    symbol: str
    image: bytes
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    device: int
    stream: int
    arguments: list[bytes]
    """Each parameter's bytes, in the sizes that the code object's metadata gives."""

    @property
    def integers(self):
        return [int.from_bytes(argument, "little", signed=True) for argument in self.arguments]


class Double:
    """`launches` grows with each launch. `on_launch(launch)`, if set, computes it: device addresses
    are host addresses. If it raises, the launch fails and the traceback is in `failures`."""

    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Record))(self._launched)
        self.reset()

    def reset(self):
        self.launches = []
        self.failures = []
        self.on_launch = None
        self._set_callback(ctypes.cast(self._callback, ctypes.c_void_p).value)

    def stop_recording(self):
        """Launches then never enter Python."""
        self._set_callback(None)

    def live(self):
        """How many allocations, streams, events, modules and functions exist."""
        counts = (ctypes.c_long * len(_KINDS)).in_dll(self.library, "hipDoubleLive")
        return dict(zip(_KINDS, counts, strict=True))

    @property
    def launch_count(self):
        return ctypes.c_long.in_dll(self.library, "hipDoubleLaunches").value

    @property
    def wait_count(self):
        """How often the host has waited for a device, a stream or an event."""
        return ctypes.c_long.in_dll(self.library, "hipDoubleWaits").value

    @contextlib.contextmanager
    def capturing(self):
        """As during a stream capture: waiting, allocating and loading code all fail."""
        flag = ctypes.c_bool.in_dll(self.library, "hipDoubleIsCapturing")
        flag.value = True
        try:
            yield
        finally:
            flag.value = False

    def _set_callback(self, address):
        ctypes.c_void_p.in_dll(self.library, "hipDoubleOnLaunch").value = address

    def _launched(self, pointer):
        try:
            record = pointer.contents
            symbol = record.symbol.decode()
            image = ctypes.string_at(record.image, record.image_size)
            arguments = [
                ctypes.string_at(record.parameters[position], parameter[".size"])
                for position, parameter in enumerate(explicit_parameters(image, symbol))
            ]
            shape = (tuple(record.grid), tuple(record.block), record.shared_bytes)
            launch = RecordedLaunch(
                symbol, image, *shape, record.device, record.stream or 0, arguments
            )
            self.launches.append(launch)
            if self.on_launch:
                self.on_launch(launch)
        except BaseException:
            self.failures.append(traceback.format_exc())
            return 1
        return 0
