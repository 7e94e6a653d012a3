"""ACTIVATION_ENGINE: the model of a hand-written provider."""

from hipdnn_plugin_sdk import BehaviorNote, Engine
from hipdnn_providers.activation.relu import ReluPlanBuilder


class ActivationEngine(Engine):
    name = "ACTIVATION_ENGINE"
    behavior_notes = (BehaviorNote.RUNTIME_COMPILATION, BehaviorNote.SUPPORTS_GRAPH_CAPTURE)
    builders = (ReluPlanBuilder(),)
