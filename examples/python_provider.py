"""A provider in one file: tanh on the CPU. Put it on the plugin path, and it serves such graphs."""

import numpy as np

from hipdnn_backend.model import DataType, Pointwise, PointwiseMode
from hipdnn_plugin_sdk import Engine, Plan, Unsupported
from hipdnn_plugin_sdk.host_arrays import host_array


class TanhPlan(Plan):
    def __init__(self, x, y):
        self.x = x
        self.y = y

    def execute(self, execution):
        x = host_array(self.x, execution.pointers[self.x.uid])
        y = host_array(self.y, execution.pointers[self.y.uid])
        np.tanh(x, out=y)


class TanhEngine(Engine):
    name = "EXAMPLE_TANH_ENGINE"
    devices = ("cpu",)

    def check(self, graph, context):
        node, *others = graph.nodes
        if others or not isinstance(node, Pointwise) or node.mode is not PointwiseMode.TANH_FWD:
            raise Unsupported("it takes one TANH_FWD node")
        for tensor in graph.tensors.values():
            if tensor.data_type is not DataType.FLOAT or not tensor.needs_buffer:
                raise Unsupported(f"tensor {tensor.label} is not a FLOAT buffer")

    def build(self, graph, knobs, context):
        (node,) = graph.nodes
        return TanhPlan(node.in_0, node.out_0)
