"""Handles, and the plugins that they load."""

import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self, SupportsIndex

import hipdnn_backend
from hipdnn_backend import checked
from hipdnn_backend.devices import Device
from hipdnn_backend.names import hash_name
from hipdnn_frontend.arguments import address, instance, integer
from hipdnn_frontend.enums import ErrorCode, PluginLoadingMode
from hipdnn_frontend.errors import FrontendError

Paths = Iterable[str | os.PathLike[str]]

# What can be named with no handle: the engines that AMD ships, and the ones that we do.
_BUILT_IN_ENGINES = (
    "ASM_SDPA_ENGINE HIPBLASLT_ENGINE HIP_MLOPS_ENGINE MIOPEN_ENGINE MIOPEN_ENGINE_DETERMINISTIC "
    "ROCKE_ENGINE ACTIVATION_ENGINE LLVM_ENGINE REFERENCE_ENGINE TRITON_ENGINE"
)


class HandleLike(Protocol):
    def get(self) -> int:
        """The address of a C handle."""


@dataclass(frozen=True)
class EngineInfo:
    engine_id: int
    engine_name: str
    plugin_name: str
    version: str
    type: str


class Handle:
    """A device, a stream and the loaded engines. It is freed by `destroy_handle` or collection.

    `device` is "cpu", "hip[:n]" or "cuda[:n]", or an architecture such as "gfx942" to build for
    without running. `plugins` gives this handle plugin files and folders of its own, in `mode`.
    """

    def __init__(
        self,
        stream: SupportsIndex = 0,
        *,
        device: str | None = None,
        plugins: Paths | None = None,
        mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE,
    ) -> None:
        stream = address(stream)
        is_absolute = instance(mode, PluginLoadingMode) is PluginLoadingMode.ABSOLUTE
        paths = None if plugins is None else _listed(plugins)
        self._hold(checked.Handle(device, plugins=paths, absolute=is_absolute))
        _handles[self.get()] = self
        if stream:
            self.set_stream(stream)

    def _hold(self, handle: checked.Handle) -> None:
        self._checked = handle
        # Compiled graphs read the address from here, so that none can use a destroyed handle.
        self._cell = [handle.address]

    def get(self) -> int:
        if handle := self._cell[0]:
            return handle
        raise FrontendError("Handle has been destroyed", ErrorCode.HANDLE_ERROR)

    __int__ = __index__ = get

    @property
    def _is_destroyed(self) -> bool:
        return not self._cell[0]

    @property
    def _live(self) -> checked.Handle:
        self.get()
        return self._checked

    @property
    def device(self) -> Device:
        return self._live.device

    def get_stream(self) -> int:
        """0 is the default stream."""
        return self._live.stream

    def set_stream(self, stream: SupportsIndex) -> None:
        self._live.stream = address(stream)

    def get_engines(self) -> list[EngineInfo]:
        """Every loaded engine, by name; also those for other devices."""
        found = self._live.engines()
        return [
            EngineInfo(each.id, each.name, each.plugin_name, each.version, each.type)
            for each in found
        ]

    def get_engine_info(self, engine_id: int) -> EngineInfo:
        for info in self.get_engines():
            if info.engine_id == integer(engine_id):
                return info
        raise IndexError(f"Engine ID is not loaded: {engine_id}")

    def engine_id_to_name(self, engine_id: int) -> str:
        return self.get_engine_info(engine_id).engine_name

    def get_rejected_plugins(self) -> list[tuple[str, str]]:
        """The path and the reason of each plugin that was skipped."""
        return self._live.rejected_plugins()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        destroy_handle(self)

    def __repr__(self) -> str:
        if self._is_destroyed:
            return "<hipdnn_frontend.Handle destroyed>"
        return f"<hipdnn_frontend.Handle {self.get():#x} on {self._checked.device_name}>"


_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()


def as_handle(handle: HandleLike) -> Handle:
    """The `Handle` for any object whose `get()` gives a C handle's address."""
    if isinstance(handle, dict) or not callable(getattr(handle, "get", None)):
        raise TypeError(f"expected a Handle, got {type(handle).__name__}") from None
    given = address(handle.get())
    if isinstance(handle, Handle):
        return handle
    if not given:
        raise FrontendError("the handle must not be null")
    if (known := _handles.get(given)) is None:
        known = Handle.__new__(Handle)
        known._hold(checked.Handle.borrow(given))
        # Its owner may destroy the C handle when it is collected.
        vars(known)["_owner"] = handle
    return known


def create_handle(
    stream: SupportsIndex = 0,
    *,
    device: str | None = None,
    plugins: Paths | None = None,
    mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE,
) -> Handle:
    return Handle(stream, device=device, plugins=plugins, mode=mode)


def destroy_handle(handle: Handle) -> None:
    """Frees it now. A second call does nothing."""
    _handles.pop(instance(handle, Handle)._cell[0], None)
    handle._cell[0] = 0
    handle._checked.close()


def set_stream(handle: Handle, stream: SupportsIndex) -> None:
    instance(handle, Handle).set_stream(stream)


def get_stream(handle: Handle) -> int:
    return instance(handle, Handle).get_stream()


def _listed(paths: Paths) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        raise TypeError("expected a list of paths, got one path")
    listed = [os.fspath(path) for path in paths]
    if any("\0" in path for path in listed):
        raise ValueError("a plugin path holds a NUL")
    return listed


def set_engine_plugin_paths(
    paths: Paths, mode: PluginLoadingMode = PluginLoadingMode.ADDITIVE
) -> None:
    """For the whole process; it is refused while a handle or a plan is alive.

    A relative path starts at the backend library's folder. ABSOLUTE drops all other plugins.
    """
    texts = [hipdnn_backend.ffi.new("char[]", os.fsencode(path)) for path in _listed(paths)]
    name = f"HIPDNN_PLUGIN_LOADING_{instance(mode, PluginLoadingMode).name}"
    checked.check(
        hipdnn_backend.hipdnnSetEnginePluginPaths_ext(
            len(texts), texts, getattr(hipdnn_backend, name)
        )
    )


def engine_id_to_name(engine_id: int) -> str:
    """The name of a built-in engine, or "". A handle can name any engine that it has loaded."""
    names = _BUILT_IN_ENGINES.split()
    return next((name for name in names if hash_name(name) == integer(engine_id)), "")


def engine_label(engine_id: int, handle: Handle | None = None) -> str:
    """The name by which an engine is known, or else its id in hexadecimal."""
    loaded = [] if handle is None else handle.get_engines()
    names = (info.engine_name for info in loaded if info.engine_id == engine_id)
    return next(names, "") or engine_id_to_name(engine_id) or f"0x{engine_id % 2**64:016X}"
