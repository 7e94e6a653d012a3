"""Finding a provider's engines, in a .py file or behind an entry point."""

import importlib
import os
import re
import sys
from types import ModuleType

from hipdnn_backend.names import hash_name
from hipdnn_plugin_sdk.engine import Engine, EngineManager
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus

ENTRY_POINT_GROUP = "hipdnn.providers"
ENTRY_POINT_PREFIX = "python:"

_DEVICE_KINDS = ("cpu", "hip", "cuda")
_WORD = re.compile(r"[^\s,\0]+")


class Provider:
    """The engines at `path`, which is a file or "python:module[:attribute]"."""

    def __init__(self, path: str) -> None:
        source: object
        if path.startswith(ENTRY_POINT_PREFIX):
            name, _, attributes = path.removeprefix(ENTRY_POINT_PREFIX).partition(":")
            source = module = importlib.import_module(name)
            for attribute in filter(None, attributes.split(".")):
                source = getattr(source, attribute)
        else:
            source = module = _run_file(path)
        engines = _engines_of(source)
        if not engines:
            raise _refusal("it defines no Engine subclass with a name, and no ENGINES")
        for engine in engines:
            _check_declaration(engine)
        self.engines = EngineManager(engines)
        self.version = "_".join(str(getattr(module, "__version__", "1.0.0")).split()) or "1.0.0"

    @property
    def manifest(self) -> str:
        """What a file's "# hipdnn-manifest:" line would say."""
        names = ",".join(engine.name for engine in self.engines)
        kinds = (kind for kind in _DEVICE_KINDS if any(kind in e.devices for e in self.engines))
        return f"engines={names} devices={','.join(kinds)} version={self.version}"


def installed_providers() -> list[str]:
    """The paths of the providers that distributions have registered."""
    if not any(map(_mentions_group, sys.path)):
        return []
    # Importing this takes longer than a cached build, so it waits until there is something to find.
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    targets = {f"{entry.module}:{entry.attr or ''}".removesuffix(":") for entry in found}
    return sorted(ENTRY_POINT_PREFIX + target for target in targets)


def _mentions_group(location: str) -> bool:
    """False only if no distribution in that part of sys.path can have an entry point for us."""
    try:
        names = os.listdir(location or ".")
    except OSError:
        return os.path.isfile(location)
    for name in names:
        if name.lower().endswith("-info"):
            try:
                with open(os.path.join(location, name, "entry_points.txt"), "rb") as file:
                    if ENTRY_POINT_GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False


def _run_file(path: str) -> ModuleType:
    """Runs the file under a name of its own. No bytecode is left in the plugin folder."""
    module = ModuleType(f"hipdnn_provider_{hash_name(ascii(path)) % 2**64:016x}")
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    # Dataclasses look their module up while it runs.
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    return module


def _engines_of(source: object) -> list[Engine]:
    if isinstance(source, Engine):
        return [source]
    if isinstance(source, type) and issubclass(source, Engine):
        return [source()]
    if isinstance(source, list | tuple | EngineManager):
        return [engine for item in source for engine in _engines_of(item)]
    if not isinstance(source, ModuleType):
        raise _refusal(f"{source!r} is no engine, list of engines or module")
    if hasattr(source, "ENGINES"):
        return _engines_of(source.ENGINES)
    return [
        value()
        for value in vars(source).values()
        if isinstance(value, type)
        and issubclass(value, Engine)
        and value.__module__ == source.__name__
        and hasattr(value, "name")
    ]


def _check_declaration(engine: Engine) -> None:
    name = getattr(engine, "name", None)
    if not isinstance(name, str) or not _WORD.fullmatch(name):
        raise _refusal(f"{type(engine).__name__} needs a name without spaces or commas: {name!r}")
    if not engine.devices or not set(engine.devices) <= set(_DEVICE_KINDS):
        raise _refusal(f"{name}.devices is {engine.devices!r}, not a tuple of {_DEVICE_KINDS}")


def _refusal(message: str) -> HipdnnPluginException:
    return HipdnnPluginException(PluginStatus.INVALID_VALUE, message)
