"""Small graphs, the fixture plugins, and short spellings of the C calls."""

import contextlib
import ctypes
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import hipdnn_backend as c
from hipdnn_backend import ffi
from hipdnn_backend.checked import Descriptor, Handle, HipdnnError, check
from hipdnn_backend.model import GraphBuilder, PointwiseMode

ROOT = Path(__file__).resolve().parents[2]
LIBRARY_FOLDER = Path(c.library_path()).parent
FIXTURES = LIBRARY_FOLDER / "test_plugins"
GOOD_ENGINE = -2
ALIGNED = {1: 0x1000, 2: 0x2000}
"""Addresses for relu_graph's tensors. Fixture plugins never read them."""

needs_libpython = pytest.mark.skipif(
    not any(
        Path(sysconfig.get_config_var("LIBDIR")).glob(f"libpython3.{sys.version_info[1]}*.so*")
    ),
    reason="this Python has no shared library for a C program to load",
)


def fixture_path(name):
    (path,) = FIXTURES.glob(f"*/libtest_{name}_plugin.so")
    return path


def fixture_handle(*names):
    return Handle("cpu", plugins=map(fixture_path, names), absolute=True)


class Record(ctypes.Structure):
    """struct fixture_record."""

    _fields_ = (
        ("live_objects", ctypes.c_long),
        ("log_level", ctypes.c_long),
        ("executions", ctypes.c_int64),
        ("stream", ctypes.c_size_t),
        ("workspace", ctypes.c_size_t),
        ("scalar", ctypes.c_double),
        ("buffer_count", ctypes.c_int64),
        ("buffers", ctypes.c_int64 * 2 * 64),
        ("override_size", ctypes.c_int64),
        ("overrides", ctypes.c_int64 * 64),
        ("config_size", ctypes.c_int64),
        ("config", ctypes.c_uint8 * 4096),
    )


def recorded(name):
    """A live view of what a fixture plugin was last given."""
    return Record.in_dll(ctypes.CDLL(fixture_path(name)), "test_plugin_record")


def relu_graph(override=False, **x_fields):
    builder = GraphBuilder()
    x = builder.input("x", (2, 3), **x_fields)
    builder.output(builder.pointwise(PointwiseMode.RELU_FWD, x), "y")
    return builder.build(is_override_shape_enabled=override)


def scaled_graph():
    """y (uid 3) = x (1) * a host scalar (2)."""
    builder = GraphBuilder()
    product = builder.pointwise(
        PointwiseMode.MUL, builder.input("x", (2, 3)), builder.host_scalar("factor")
    )
    builder.output(product, "y")
    return builder.build()


@contextlib.contextmanager
def refused(status, match=None):
    """Expect this status, and a message that matches."""
    with pytest.raises(HipdnnError, match=match) as caught:
        yield
    found = ffi.string(c.hipdnnGetErrorString(caught.value.status)).decode()
    assert found == f"HIPDNN_STATUS_{status}", caught.value


def attribute(name):
    return getattr(c, f"HIPDNN_ATTR_{name}")


def element(name):
    return getattr(c, f"HIPDNN_TYPE_{name.replace('DESC', 'BACKEND_DESCRIPTOR')}")


def new(kind):
    return Descriptor(getattr(c, f"HIPDNN_BACKEND_{kind}_DESCRIPTOR"))


def put(descriptor, name, kind, *values):
    return descriptor.set(attribute(name), element(kind), *values)


def read(descriptor, name, kind, limit=None):
    return descriptor.get(attribute(name), element(kind), limit)


def raw_set(descriptor, name, kind, count, array):
    check(
        c.hipdnnBackendSetAttribute(
            descriptor.pointer, attribute(name), element(kind), count, array
        )
    )


def raw_get(descriptor, name, kind, request, array, *, counted=True):
    count = ffi.new("int64_t *", -99) if counted else ffi.NULL
    check(
        c.hipdnnBackendGetAttribute(
            descriptor.pointer, attribute(name), element(kind), request, count, array
        )
    )
    return count[0] if counted else None


def open_tensor(uid=1, data_type="FLOAT", dims=(2, 3)):
    tensor = put(new("TENSOR"), "TENSOR_UNIQUE_ID", "INT64", uid)
    put(tensor, "TENSOR_DATA_TYPE", "DATA_TYPE", getattr(c, f"HIPDNN_DATA_{data_type}"))
    put(tensor, "TENSOR_DIMENSIONS", "INT64", *dims)
    return put(tensor, "TENSOR_STRIDES", "INT64", *[1] * len(dims))


def open_relu(x=None, y=None):
    relu = put(
        new("OPERATION_POINTWISE"), "POINTWISE_MODE", "POINTWISE_MODE", c.HIPDNN_POINTWISE_RELU_FWD
    )
    put(relu, "POINTWISE_MATH_PREC", "DATA_TYPE", c.HIPDNN_DATA_FLOAT)
    put(relu, "OPERATION_POINTWISE_IN_0_EXT", "DESC", x or open_tensor(1).finalize())
    return put(relu, "OPERATION_POINTWISE_OUT_0_EXT", "DESC", y or open_tensor(2).finalize())


def program(name):
    """The path of an outside program, skipping the test where it is absent."""
    beside_python = shutil.which(name, path=Path(sys.executable).parent)
    return beside_python or shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command, **options):
    """Run a command that must succeed, and return its output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout


def compile_c(output, *arguments, compiler="cc"):
    """Compile against the installed headers and library, with warnings as errors."""
    includes = [f"-I{folder}" for folder in c.include_dirs()]
    link = [f"-L{LIBRARY_FOLDER}", f"-Wl,-rpath,{LIBRARY_FOLDER},--as-needed", "-lhipdnn_backend"]
    run(
        program(compiler), "-Wall", "-Wextra", "-Werror", *includes, *arguments, *link, "-o", output
    )
    return output
