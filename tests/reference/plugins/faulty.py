"""The reference, with a fault of the knob's choosing."""

import ctypes
import os
import time

from hipdnn_plugin_sdk import Knob, Plan, Unsupported
from hipdnn_providers.reference import ReferenceEngine


class FaultyEngine(ReferenceEngine):
    name = "FAULTY_ENGINE"

    def check(self, graph, context):
        if "sqrt" in graph.name:
            raise Unsupported("no roots")
        if "floor" in graph.name:
            raise KeyError("a bug in check")

    def knobs(self, graph, context):
        return (*super().knobs(graph, context), Knob("fault", "none"))

    def max_workspace_bytes(self, graph, knobs, context):
        return FaultyPlan.workspace_bytes

    def build(self, graph, knobs, context):
        return FaultyPlan(super().build(graph, knobs, context), graph, knobs["fault"])


class FaultyPlan(Plan):
    workspace_bytes = 24

    def __init__(self, correct, graph, fault):
        self.correct, self.graph, self.fault = correct, graph, fault

    def execute(self, execution):
        x, y = self.graph.inputs[0], self.graph.outputs[0]
        first, result = execution.pointers[x.uid], execution.pointers[y.uid]
        if self.fault != "idle":
            self.correct.execute(execution)
        places = {
            "after": result + y.byte_span,
            "before": result - 1,
            "gap": result + 4,
            "input": first + 3,
            "workspace": execution.workspace + self.workspace_bytes,
            "last": result + y.byte_span - 1,
        }
        if self.fault in places:
            ctypes.memset(places[self.fault], 0x55, 1)
        elif self.fault == "aligned" and first % 16:
            raise ValueError("misaligned")
        elif self.fault == "unsteady":
            self.runs = getattr(self, "runs", 0) + 1
            ctypes.c_ubyte.from_address(result).value ^= self.runs % 2
        elif self.fault == "by_name":
            if "neg" in self.graph.name:
                os.abort()
            if "abs" in self.graph.name:
                time.sleep(60)
            print("an engine's chatter")


ENGINES = [FaultyEngine]
