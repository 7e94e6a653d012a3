"""Failures: raised inside the package, and returned as `Error` where hipDNN's API does so."""

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType

from hipdnn_backend.checked import HipdnnError
from hipdnn_backend.devices import DeviceError
from hipdnn_backend.model import GraphError, NotSetError
from hipdnn_frontend.enums import ErrorCode


class FrontendError(RuntimeError):
    """What the calls that raise, raise. `code` is what an `Error` would hold."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.INVALID_VALUE) -> None:
        super().__init__(message)
        self.code = code


class GraphNotSupportedError(FrontendError):
    """No engine takes the graph. The message has each engine's reason."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.GRAPH_NOT_SUPPORTED) -> None:
        super().__init__(message, code)


class Error:
    """The outcome of an action: a value, not an exception, and always truthy."""

    code = ErrorCode.OK
    err_msg = ""

    def __init__(self, code: ErrorCode = ErrorCode.OK, message: str = "") -> None:
        self.code = code
        self.err_msg = message

    def is_good(self) -> bool:
        return self.code is ErrorCode.OK

    def is_bad(self) -> bool:
        return self.code is not ErrorCode.OK

    def get_code(self) -> ErrorCode:
        return self.code

    def get_message(self) -> str:
        return self.err_msg

    def raise_if_bad(self) -> None:
        if self.is_bad():
            unsupported = self.code is ErrorCode.GRAPH_NOT_SUPPORTED
            kind = GraphNotSupportedError if unsupported else FrontendError
            raise kind(self.err_msg, self.code)

    def __repr__(self) -> str:
        return f"Error({self.code.name}, {self.err_msg!r})"


def _caller() -> tuple[FrameType, int]:
    """The nearest frame outside this package, and how far up the stack it is."""
    frame, depth = sys._getframe(), 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hipdnn_frontend."):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    """Warns at the user's call, however many of ours lie between."""
    _, depth = _caller()
    warnings.warn(message, RuntimeWarning, stacklevel=depth)


class _Failure(Error):
    """A bad `Error` of ours, which warns at the call that made it if it is dropped unread."""

    def __init__(self, failure: FrontendError) -> None:
        super().__init__(failure.code, str(failure))
        frame, _ = _caller()
        self._unread = (str(failure), frame.f_code.co_filename, frame.f_lineno)

    def __getattribute__(self, name: str) -> object:
        if name in ("code", "err_msg"):
            vars(self).pop("_unread", None)
        return super().__getattribute__(name)

    def __del__(self) -> None:
        if unread := vars(self).get("_unread"):
            message, file, line = unread
            text = f"a hipDNN call failed and its Error was never inspected: {message}"
            warnings.warn_explicit(text, RuntimeWarning, file, line)


FAILURES = (FrontendError, GraphError, HipdnnError, DeviceError)


def translated(error: Exception) -> FrontendError:
    """One of FAILURES, with the code that hipDNN gives its kind."""
    if isinstance(error, FrontendError):
        return error
    if isinstance(error, HipdnnError | DeviceError):
        return FrontendError(str(error), ErrorCode.HIPDNN_BACKEND_ERROR)
    is_unset = isinstance(error, NotSetError)
    return FrontendError(
        str(error), ErrorCode.ATTRIBUTE_NOT_SET if is_unset else ErrorCode.INVALID_VALUE
    )


def as_error(error: Exception) -> Error:
    return _Failure(translated(error))


def action[**Parameters](method: Callable[Parameters, object]) -> Callable[Parameters, Error]:
    """Makes a call return its failure as an `Error`. Wrong Python types still raise."""

    @functools.wraps(method)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Error:
        try:
            method(*arguments, **named)
        except FAILURES as error:
            return as_error(error)
        return Error()

    return wrapper


def query[**Parameters, Result](
    method: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Makes a call raise its failure as a `FrontendError`."""

    @functools.wraps(method)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return method(*arguments, **named)
        except (GraphError, HipdnnError, DeviceError) as error:
            raise translated(error) from None

    return wrapper
