"""Where calls from the C library arrive. No exception goes back through it."""

import functools
import importlib
import opcode
import os
from collections.abc import Callable
from types import TracebackType

# hipdnnPluginStatus_t
_SUCCESS, _BAD_PARAM, _INTERNAL_ERROR, _ALLOC_FAILED = 0, 1, 3, 4
INTERRUPTED = 255
"""In place of a status: fail, and deliver the Ctrl-C again once the caller is back in Python."""


def dispatch(function: bytes, *arguments: bytes) -> bytes:
    """Calls "module:name". The reply is a status byte, then the result or what went wrong."""
    try:
        result = _resolve(function)(*arguments) or b""
        return bytes([_SUCCESS]) + (_encode(result) if isinstance(result, str) else result)
    except BaseException as error:
        return bytes([_status_of(error)]) + _encode(describe_exception(error))


def describe_exception(error: BaseException) -> str:
    """The message alone if it was written for users, else with the type and the place."""
    try:
        text = str(error)
    except Exception:
        text = "(its message cannot be shown)"
    is_ours = type(error).__module__.startswith("hipdnn_backend.")
    if is_ours or hasattr(error, "plugin_status"):
        return text
    described = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if place := _raise_site(error):
        code = place.tb_frame.f_code
        described += f" ({os.path.basename(code.co_filename)}:{place.tb_lineno}, {code.co_name})"
    return described


@functools.cache
def _resolve(function: bytes) -> Callable[..., bytes | str | None]:
    module, _, name = function.decode().partition(":")
    found: Callable[..., bytes | str | None] = getattr(importlib.import_module(module), name)
    return found


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _status_of(error: BaseException) -> int:
    status = getattr(error, "plugin_status", None)
    if isinstance(status, int) and _SUCCESS < status < INTERRUPTED:
        return status
    if _is_ctrl_c(error):
        return INTERRUPTED
    if isinstance(error, MemoryError):
        return _ALLOC_FAILED
    return _BAD_PARAM if isinstance(error, ValueError) else _INTERNAL_ERROR


def _is_ctrl_c(error: BaseException) -> bool:
    """A `raise` in a provider, or in a signal handler that has already run, is no new signal."""
    place = _raise_site(error)
    if not isinstance(error, KeyboardInterrupt) or place is None:
        return False
    return place.tb_frame.f_code.co_code[place.tb_lasti] != opcode.opmap["RAISE_VARARGS"]


def _raise_site(error: BaseException) -> TracebackType | None:
    place = error.__traceback__
    while place is not None and place.tb_next is not None:
        place = place.tb_next
    return place
