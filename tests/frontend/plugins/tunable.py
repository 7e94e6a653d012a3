"""A float32 negation whose knobs set its speed, for the frontend's tests.

It reads and writes host memory, so it also serves the HIP double.
"""

import time

import numpy as np

from hipdnn_backend import arrays
from hipdnn_backend.model import PointwiseMode
from hipdnn_plugin_sdk import Engine, Knob, Plan, Unsupported

WORKSPACE_BYTES = 64
DELAYS = {"slow": 0.06, "fair": 0.03, "wrong": 0, "broken": 0}


class Negation(Plan):
    workspace_bytes = WORKSPACE_BYTES

    def __init__(self, node, knobs):
        self.node = node
        self.knobs = knobs

    def execute(self, execution):
        def view(tensor):
            start = execution.pointers[tensor.uid] - arrays.origin_byte(tensor)
            return arrays.from_buffer(arrays.host_memory(start, tensor.byte_span), tensor)

        arrays.host_memory(execution.workspace, WORKSPACE_BYTES)[:8].view(np.uint64)[0] = (
            execution.stream
        )
        result = -view(self.node.in_0)
        if self.knobs["method"] == "wrong" or self.knobs["tf32"]:
            result *= 1.001
        elif self.node.name == "timed":
            time.sleep(DELAYS[self.knobs["method"]])
        view(self.node.out_0)[...] = result


class TunableEngine(Engine):
    name = "TUNABLE_ENGINE"

    def check(self, graph, context):
        if len(graph.nodes) > 1 or getattr(graph.nodes[0], "mode", None) is not PointwiseMode.NEG:
            raise Unsupported("it only negates")

    def knobs(self, graph, context):
        return [Knob("method", "slow", choices=tuple(DELAYS)), Knob("tf32", 0, bounds=(0, 1))]

    def build(self, graph, knobs, context):
        if knobs["method"] == "broken":
            raise RuntimeError("this method does not compile")
        return Negation(graph.nodes[0], knobs)
