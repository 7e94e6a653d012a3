"""The conformance kit: one suite that judges any engine against the reference.

In a test file: `test_conformance = conformance_tests("MY_ENGINE")`.
In a shell: `python -m hipdnn_plugin_sdk.testing --engine MY_ENGINE`. See docs/conformance.md.
"""

from hipdnn_plugin_sdk.testing.catalogue import FAMILIES, find_case, select_cases
from hipdnn_plugin_sdk.testing.judging import Declined, check_case
from hipdnn_plugin_sdk.testing.random_graphs import random_graph
from hipdnn_plugin_sdk.testing.runner import Outcome, Summary, run_suite
from hipdnn_plugin_sdk.testing.sketch import Case, Size, Sketch
from hipdnn_plugin_sdk.testing.suite import conformance_tests

__all__ = [
    "FAMILIES",
    "Case",
    "Declined",
    "Outcome",
    "Size",
    "Sketch",
    "Summary",
    "check_case",
    "conformance_tests",
    "find_case",
    "random_graph",
    "run_suite",
    "select_cases",
]
