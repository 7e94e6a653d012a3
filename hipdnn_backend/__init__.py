"""hipDNN's C interface, through cffi.

Every function and constant of the headers is an attribute of this module, under its C name. The
functions return statuses; `checked` and `descriptors` are the layers that raise.
"""

from pathlib import Path
from typing import Any

try:
    import hipdnn_backend._bindings as _bindings
except ModuleNotFoundError as error:
    if error.name == "hipdnn_backend._bindings":
        error.add_note(
            f"{Path(__file__).parent} holds only sources. Run `make build` and use its .venv, or "
            "leave the checkout so that it does not hide the installed package."
        )
    raise

ffi = _bindings.ffi

__all__ = ["ffi", "include_dirs", "library_path", "schema_dir", "shipped_plugin_dir"]
__all__ += dir(_bindings.lib)

# An editable install keeps what was built apart from the sources.
_INSTALLED = Path(_bindings.__file__).resolve().parent


def library_path() -> str:
    """The path of libhipdnn_backend.so, for ctypes and for linking."""
    return str(_INSTALLED / "lib" / "libhipdnn_backend.so")


def include_dirs() -> list[str]:
    """The header folders for compiling C clients and native plugins."""
    return [str(_INSTALLED / "include" / "hipdnn" / "backend"), str(_INSTALLED / "include")]


def schema_dir() -> str:
    """The folder of the FlatBuffers schemas."""
    return str(_INSTALLED / "share" / "hipdnn" / "schemas")


def shipped_plugin_dir() -> str:
    """The default folder of engine plugins, which HIPDNN_PLUGIN_DIR replaces."""
    return str(_INSTALLED / "lib" / "hipdnn_plugins" / "engines")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(_bindings.lib, name)
    if isinstance(value, ffi.CData):
        value = ffi.string(value).decode()
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
