"""Small graphs and handles for the frontend's tests."""

from pathlib import Path

import numpy as np

import hipdnn_backend
import hipdnn_frontend as hipdnn
from hipdnn_frontend import DataType, PointwiseMode

FLOAT = DataType.FLOAT
PLUGINS = Path(__file__).with_name("plugins")
TUNABLE = "TUNABLE_ENGINE"
REFERENCE = "REFERENCE_ENGINE"


def new_graph(io=FLOAT):
    graph = hipdnn.Graph().set_io_data_type(io)
    return graph.set_intermediate_data_type(FLOAT).set_compute_data_type(FLOAT)


def tensor(*dims, name="", data_type=FLOAT):
    return hipdnn.Tensor.create(dims, data_type).set_name(name)


def scalar(value=1e-5):
    return hipdnn.Tensor().set_value(value)


def apply(graph, mode, *inputs, name=""):
    attributes = hipdnn.PointwiseAttributes().set_mode(PointwiseMode[mode]).set_name(name)
    return graph.pointwise(*inputs, attributes)


def keep(output, name="y"):
    return output.set_output(True).set_name(name)


def unary(mode="NEG", x=None, name=""):
    """A graph of one node, with its input "x" and its output "y"."""
    x = x or tensor(2, 3, name="x")
    graph = new_graph(x.get_data_type())
    return graph, x, keep(apply(graph, mode, x, name=name))


def values(*dims):
    return np.random.default_rng(0).standard_normal(dims, np.float32)


def ok(error):
    assert error.is_good(), error.get_message()


def bad(error, code, *fragments):
    assert error.get_code() is hipdnn.ErrorCode[code], error
    for fragment in fragments:
        assert fragment in error.get_message()


def fixture_handle(*names):
    """A CPU handle with only these of the C fixture plugins."""
    folder = Path(hipdnn_backend.library_path()).parent / "test_plugins" / "custom"
    paths = [folder / f"libtest_{name}_plugin.so" for name in names]
    return hipdnn.Handle(device="cpu", plugins=paths, mode=hipdnn.PluginLoadingMode.ABSOLUTE)


def tunable_handle(device="cpu"):
    return hipdnn.Handle(device=device, plugins=[PLUGINS])
