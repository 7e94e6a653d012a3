"""The devices that a handle can belong to: memory, streams, events, and hand-written kernels.

The C library finds and describes a device, so that both halves agree on it. A vendor's Python
bindings are imported when the first call needs them.
"""

import dataclasses
import json
from typing import Any

import hipdnn_backend
from hipdnn_backend.checked import HipdnnError, check
from hipdnn_backend.devices.base import Allocation, Device, DeviceError, Function
from hipdnn_backend.devices.cuda import CudaDevice
from hipdnn_backend.devices.hip import HipDevice
from hipdnn_backend.devices.host import HostDevice
from hipdnn_backend.devices.source import compile_source
from hipdnn_backend.devices.stall import StallGate
from hipdnn_backend.devices.target import NAMED_TARGETS, Target

__all__ = [
    "NAMED_TARGETS",
    "Allocation",
    "Device",
    "DeviceError",
    "Function",
    "StallGate",
    "Target",
    "compile_source",
    "device_count",
    "get_device",
]

_CLASSES = {"cpu": HostDevice, "cuda": CudaDevice, "hip": HipDevice}
_TEXT_BYTES = 4096

_devices: dict[str, Device] = {}


def get_device(name: str | None = None) -> Device:
    """The device "cpu", "hip[:n]" or "cuda[:n]", or an offline one such as "gfx942".

    None gives the device that a new handle would get. Raises DeviceError for one that is absent.
    """
    if name in _devices:
        return _devices[name]
    about = _describe(name)
    if about["is_offline"]:
        try:
            device = Device(about["name"], Target.named(about["arch"]))
        except ValueError as error:
            raise DeviceError(str(error)) from None
    else:
        target = Target(**{field.name: about[field.name] for field in dataclasses.fields(Target)})
        details = {key: about[key] for key in ("product", "memory_bytes", "kind_count", "library")}
        device = _CLASSES[about["kind"]](about["name"], target, **details)
    return _devices.setdefault(device.name, device)


def _describe(name: str | None) -> dict[str, Any]:
    text = hipdnn_backend.ffi.new("char[]", _TEXT_BYTES)
    try:
        check(hipdnn_backend.pyhipdnnDescribeDevice((name or "").encode(), text, _TEXT_BYTES))
    except HipdnnError as error:
        raise DeviceError(str(error)) from None
    return dict(json.loads(hipdnn_backend.ffi.string(text).decode(errors="surrogateescape")))


def device_count(kind: str | None = None) -> int:
    """How many "hip" or "cuda" GPUs there are; for None, of the first kind that has any."""
    if kind is None:
        return device_count("hip") or device_count("cuda")
    try:
        return get_device(kind).kind_count
    except DeviceError:
        return 0
