from tests.sdk.scripted import ScriptedEngine

ENGINES = [ScriptedEngine]
