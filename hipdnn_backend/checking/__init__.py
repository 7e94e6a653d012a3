"""Checking an engine's results: inputs to give it, a guarded way to run it, and the comparator.

inputs = make_inputs(graph, seed=0)
outputs = run_graph(graph, inputs, engine="TRITON_ENGINE")
compare(graph, inputs, outputs).require()
"""

from hipdnn_backend.checking.comparing import Mismatch, Report, TensorReport, compare, compare_to
from hipdnn_backend.checking.inputs import make_inputs
from hipdnn_backend.checking.oracle import REFERENCE_ENGINE, reference_values
from hipdnn_backend.checking.running import MemoryFault, run_graph, run_plan

__all__ = [
    "REFERENCE_ENGINE",
    "MemoryFault",
    "Mismatch",
    "Report",
    "TensorReport",
    "compare",
    "compare_to",
    "make_inputs",
    "reference_values",
    "run_graph",
    "run_plan",
]
