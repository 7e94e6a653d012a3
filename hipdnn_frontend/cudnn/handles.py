"""cuDNN's module functions. Its handles are plain integers, which live until destroyed."""

from typing import Any, NoReturn, SupportsIndex

from hipdnn_frontend import handle as frontend
from hipdnn_frontend.enums import ErrorCode
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.handle import Handle, HandleLike, as_handle

AnyHandle = int | HandleLike

_VERSION = (9, 22, 0)

_created: dict[int, Handle] = {}


def resolve(handle: AnyHandle) -> Handle:
    if not isinstance(handle, int):
        return as_handle(handle)
    # An address that we do not know could be anything, so it never reaches the C library.
    if (known := _created.get(handle) or frontend._handles.get(handle)) is None:
        message = f"{handle:#x} is not a handle from create_handle, or it has been destroyed"
        raise FrontendError(message, ErrorCode.HANDLE_ERROR)
    return known


def create_handle(*, device: str | None = None) -> int:
    """On the current GPU, else the CPU, unless `device` or HIPDNN_DEVICE names another."""
    handle = Handle(device=device)
    _created[handle.get()] = handle
    return handle.get()


def destroy_handle(handle: AnyHandle) -> None:
    known = resolve(handle)
    _created.pop(known.get(), None)
    frontend.destroy_handle(known)


def set_stream(handle: AnyHandle, stream: SupportsIndex) -> None:
    resolve(handle).set_stream(stream)


def get_stream(handle: AnyHandle) -> int:
    return resolve(handle).get_stream()


def backend_version() -> int:
    """The cuDNN release to report to programs that choose their features by it."""
    major, minor, patch = _VERSION
    return major * 10000 + minor * 100 + patch


def backend_version_string() -> str:
    return ".".join(map(str, _VERSION))


def create_kernel_cache() -> NoReturn:
    raise NotImplementedError("create_kernel_cache is not needed: all graphs share a disk cache")


def create_device_properties(*arguments: Any, **named: Any) -> NoReturn:
    raise NotImplementedError(
        "create_device_properties is not supported; to build with no GPU, name the architecture "
        'as in create_handle(device="sm_90")'
    )
