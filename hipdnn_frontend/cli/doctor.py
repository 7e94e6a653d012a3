"""`hipdnn doctor`: a report fit to paste into a bug."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys

import hipdnn_backend
from hipdnn_backend import cache
from hipdnn_backend.devices import DeviceError, device_count, get_device
from hipdnn_frontend import __version__
from hipdnn_frontend.cli.output import byte_size, say, table
from hipdnn_frontend.handle import Handle

_PACKAGES = ("numpy", "ml_dtypes", "llvmlite", "triton", "hip-python", "cuda-bindings", "torch")


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def _device_row(name: str, chosen: str) -> tuple[str, str, str]:
    try:
        device = get_device(name)
        device.check_usable()
    except DeviceError as error:
        return name, "", str(error)
    target = device.target
    about = f"{device.product} ({target.arch}), {target.compute_units} compute units"
    memory = f", {byte_size(device.memory_bytes)}" if device.memory_bytes else ""
    return name, about + memory, "in use" if name == chosen else "usable"


def _device_names() -> list[str]:
    """A kind with no devices is listed bare, so that its row gives the reason."""
    names = []
    for kind in ("hip", "cuda"):
        names += [f"{kind}:{ordinal}" for ordinal in range(device_count(kind))] or [kind]
    return [*names, "cpu"]


def main(options: argparse.Namespace) -> int:
    say(f"pyhipdnn {__version__}, Python {platform.python_version()}, {platform.platform()}")
    say(f"Library: {hipdnn_backend.library_path()}")
    say(f"Packages: {', '.join(map(_version, _PACKAGES))}")
    say(f"Cache: {cache.folder() or 'off'}")
    for name in sorted(name for name in os.environ if name.startswith("HIPDNN_")):
        say(f"{name}={os.environ[name]}")
    say()
    chosen = ""
    try:
        handle = Handle(device=options.device)
        chosen = handle.device.name
    finally:
        # Most of all when the handle fails, the devices say why.
        table(("Device", "What", "State"), (_device_row(name, chosen) for name in _device_names()))
    say()
    rows = (
        (each.engine_name, each.plugin_name, each.version, each.engine_id)
        for each in handle.get_engines()
    )
    table(("Engine", "Plugin", "Version", ">Id"), rows)
    if rejected := handle.get_rejected_plugins():
        say()
        table(("Rejected plugin", "Reason"), rejected)
    if not options.selftest:
        return 0
    say()
    sys.stdout.flush()
    # In a process of its own, an engine that crashes still leaves the report above.
    command = [sys.executable, "-P", "-m", "hipdnn_plugin_sdk.testing", f"--device={chosen}"]
    command += [f"--engine={options.engine}", "--size=quick"] if options.engine else ["--short"]
    has_failed = subprocess.run(command).returncode != 0
    say(f"\nSelf-test {'FAILED' if has_failed else 'passed'}.")
    return int(has_failed)
