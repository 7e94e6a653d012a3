# hipdnn-manifest: engines=SCRIPTED_ENGINE
from tests.sdk.scripted import ScriptedEngine

ENGINES = [ScriptedEngine]
