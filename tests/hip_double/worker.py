"""The process in which `on_hip_double` tests run. Requests and replies are lines of JSON."""

import ctypes
import functools
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path

# First of all: hiprtc may need a newer libstdc++ than the one that NumPy would load.
if os.environ.get("HIP_DOUBLE_HIPRTC"):
    ctypes.CDLL(os.environ["HIP_DOUBLE_HIPRTC"])


@functools.cache
def load_module(path):
    spec = importlib.util.spec_from_file_location(f"on_double_{Path(path).stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def decode_path(record):
    return Path(record["__path__"]) if "__path__" in record else record


def main(library):
    from tests.hip_double.probe import Double

    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    double = Double(library)
    for line in sys.stdin:
        path, name, arguments = json.loads(line, object_hook=decode_path)
        double.reset()
        failure = ""
        try:
            test = getattr(load_module(path), name)
            getattr(test, "__wrapped__", test)(double=double, **arguments)
        except BaseException:
            failure = "".join([*double.failures, traceback.format_exc()])
        replies.write(json.dumps(failure) + "\n")
