"""An engine that builds whatever the test has put in `script`, for tests beside the HIP double."""

import functools
import types
from pathlib import Path

from hipdnn_plugin_sdk import Engine
from tests.hip_double import on_hip_double

PLUGIN_FOLDER = Path(__file__).with_name("plugins")

script = types.SimpleNamespace()


class ScriptedEngine(Engine):
    name = "SCRIPTED_ENGINE"
    supports_override_shapes = True

    def cache_version(self, context):
        return script.version

    def check(self, graph, context):
        script.checked.append(graph)
        script.check(graph)

    def knobs(self, graph, context):
        return script.knobs

    def build(self, graph, knobs, context):
        script.built.append((graph, knobs))
        return script.build(graph)


def reset_script(build=None, check=lambda graph: None, version=None, knobs=()):
    """`build` is a function of the graph, or just its result."""
    script.build = build if callable(build) else lambda graph: build
    script.check = check
    script.version = version
    script.knobs = knobs
    script.checked = []
    script.built = []


with_scripted_engine = functools.partial(
    on_hip_double,
    devices=2,
    environment={"HIPDNN_PLUGIN_DIR": str(PLUGIN_FOLDER)},
)
