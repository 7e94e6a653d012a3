"""What a provider raises. Any other exception reaches the caller as INTERNAL_ERROR."""

import enum


class PluginStatus(enum.IntEnum):
    """`hipdnnPluginStatus_t`."""

    SUCCESS = 0
    BAD_PARAM = 1
    INVALID_VALUE = 2
    INTERNAL_ERROR = 3
    ALLOC_FAILED = 4
    NOT_APPLICABLE = 5
    NOT_INITIALIZED = 6


class HipdnnPluginException(Exception):
    """A failure with the status that the backend is to see."""

    def __init__(self, status: PluginStatus, message: str) -> None:
        super().__init__(message)
        self.plugin_status = status


class Unsupported(HipdnnPluginException):
    """Declines a graph. Users read `reason`, so name the node and the attribute."""

    def __init__(self, reason: str) -> None:
        super().__init__(PluginStatus.NOT_APPLICABLE, reason)
        self.reason = reason
