"""Tests against a double of the HIP runtime, with the real hip-python and the real player.

    @on_hip_double(arch="gfx942")
    def test_relu(double, tmp_path):
        ...  # a new handle is on "hip:0"
        assert double.launches[0].stream == stream

The body runs in another process, because a process keeps the first runtime that it loads. Tests
with equal settings share one process. Their other arguments must be JSON values or paths.
"""

import atexit
import ctypes.util
import functools
import importlib.util
import inspect
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 600

_workers = {}


@functools.cache
def rocm_path():
    """A folder for ROCM_PATH, whose lib/libamdhip64.so is the double."""
    folder = Path(tempfile.mkdtemp(prefix="hip-double-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "lib").mkdir()
    source = Path(__file__).with_name("hip_double.c")
    flags = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    output = ["-Wl,-soname,libamdhip64.so", "-o", folder / "lib" / "libamdhip64.so"]
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *flags, f"-I{ROOT / 'csrc'}", source, *output], check=True)
    return folder


def find_hiprtc():
    """The real hiprtc, where hip-python would find it, or None."""
    root = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm"
    path = Path(root, "lib", "libhiprtc.so")
    return str(path) if path.exists() else ctypes.util.find_library("hiprtc")


def double_settings(arch="gfx942", devices=1):
    """The environment variables that make the double a typical GPU of `arch`."""
    from hipdnn_backend.devices import Target

    target = Target.named(arch)
    return {
        "HIP_DOUBLE_ARCH": arch,
        "HIP_DOUBLE_DEVICES": str(devices),
        "HIP_DOUBLE_WARP_SIZE": str(target.warp_size),
        "HIP_DOUBLE_COMPUTE_UNITS": str(target.compute_units),
        "HIP_DOUBLE_SHARED_BYTES": str(target.shared_bytes),
        "HIPDNN_DEVICE": "",
    }


def on_hip_double(arch="gfx942", *, devices=1, hiprtc=False, environment=None):
    """Runs the test beside the double, which it gets as `double` (see probe.py).

    With `hiprtc` the test needs the real one, and skips without it. Apply marks outside this.
    """

    def decorate(test):
        @functools.wraps(test)
        def outside(**arguments):
            import pytest

            if importlib.util.find_spec("rocm") is None:
                pytest.skip("needs hip-python")
            settings = double_settings(arch, devices) | (environment or {})
            if hiprtc:
                settings["HIP_DOUBLE_HIPRTC"] = find_hiprtc() or pytest.skip("needs hiprtc")
            request = [test.__code__.co_filename, test.__name__, arguments]
            if failure := _run(settings, request):
                pytest.fail(failure, pytrace=False)

        parameters = inspect.signature(test).parameters
        outside.__signature__ = inspect.Signature(
            [p for n, p in parameters.items() if n != "double"]
        )
        return outside

    return decorate


def _run(settings, request):
    key = tuple(sorted(settings.items()))
    if key not in _workers:
        library = rocm_path() / "lib" / "libamdhip64.so"
        _workers[key] = subprocess.Popen(
            [sys.executable, "-P", "-c", _START_WORKER, ROOT, library],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
    worker = _workers[key]
    line = json.dumps(request, default=lambda path: {"__path__": os.fspath(path)})
    print(line, file=worker.stdin, flush=True)
    has_answered = select.select([worker.stdout], [], [], TIMEOUT_SECONDS)[0]
    if has_answered and (reply := worker.stdout.readline()):
        return json.loads(reply)
    _stop(_workers.pop(key))
    return f"the process beside the double hung or died (status {worker.returncode})"


# The checkout comes last on the path, so that its sources do not shadow an installed package.
_START_WORKER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tests.hip_double.worker import main; main(sys.argv[2])"
)


def _stop(worker):
    worker.kill()
    worker.communicate()


@atexit.register
def _stop_all():
    for worker in _workers.values():
        _stop(worker)
