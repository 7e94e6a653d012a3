"""Failures as the exceptions that cuDNN raises for their codes."""

import threading

from hipdnn_frontend.enums import ErrorCode
from hipdnn_frontend.errors import Error, FrontendError, GraphNotSupportedError

_VALUE_ERRORS = (
    ErrorCode.ATTRIBUTE_NOT_SET,
    ErrorCode.SHAPE_DEDUCTION_FAILED,
    ErrorCode.INVALID_TENSOR_NAME,
    ErrorCode.INVALID_VARIANT_PACK,
)
_NOT_SUPPORTED = (
    ErrorCode.GRAPH_NOT_SUPPORTED,
    ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED,
    ErrorCode.HEURISTIC_QUERY_FAILED,
    ErrorCode.UNSUPPORTED_GRAPH_FORMAT,
)

_last = threading.local()


def get_last_error_string() -> str:
    """The message of this thread's latest failure to validate, build or execute."""
    return str(getattr(_last, "message", ""))


def exception(code: ErrorCode, message: str) -> Exception:
    _last.message = message
    if code in _VALUE_ERRORS:
        return ValueError(message)
    return (GraphNotSupportedError if code in _NOT_SUPPORTED else FrontendError)(message, code)


def raise_if_bad(error: Error, code: ErrorCode | None = None) -> None:
    """`code` is the one that cuDNN gives this failure, where that is not hipDNN's."""
    if error.is_bad():
        raise exception(code or error.code, error.err_msg)
