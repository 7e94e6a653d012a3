"""The plugin ABI's questions, as the bridge (csrc/bridge/provider.c) puts them to Python.

Arguments and answers are bytes; integers among them are native 64-bit words.
"""

import itertools
import json
import os
import struct
from array import array
from typing import NamedTuple

from hipdnn_backend.devices import get_device
from hipdnn_backend.formats import wire
from hipdnn_backend.model import TensorSpec
from hipdnn_plugin_sdk.discovery import Provider, installed_providers
from hipdnn_plugin_sdk.encoding import bound_tensors, encode_program
from hipdnn_plugin_sdk.engine import Engine, Execution, Plan, Shape
from hipdnn_plugin_sdk.errors import HipdnnPluginException, PluginStatus
from hipdnn_plugin_sdk.knobs import Knobs
from hipdnn_plugin_sdk.launch import LaunchList
from hipdnn_plugin_sdk.planning import Request, Subject

_WORD = struct.Struct("q")


class _LivePlan(NamedTuple):
    plan: Plan
    tensors: list[TensorSpec]


_providers: dict[bytes, Provider] = {}
_plans: dict[int, _LivePlan] = {}
_plan_numbers = itertools.count(1)


def list_entry_points() -> str:
    return "".join(f"{path}\n" for path in installed_providers())


def describe_provider(path: bytes) -> str:
    """Loads the provider, anew if it was loaded before."""
    _providers.pop(path, None)
    return _provider(path).manifest


def applicable_engines(path: bytes, device: bytes, graph: bytes, _: bytes) -> bytes:
    engines = _provider(path).engines
    ids = [engine.id for engine in engines if not _request(engine, device, graph).reason]
    return array("q", ids).tobytes()


def decline_reason(path: bytes, device: bytes, graph: bytes, engine_id: bytes) -> str:
    return _engine_request(path, device, graph, *_WORD.unpack(engine_id)).reason


def engine_details(path: bytes, device: bytes, graph: bytes, engine_id: bytes) -> bytes:
    return _engine_request(path, device, graph, *_WORD.unpack(engine_id)).details()


def workspace_bytes(path: bytes, device: bytes, graph: bytes, config: bytes) -> bytes:
    request, knobs = _configured(path, device, graph, config)
    return _WORD.pack(request.workspace_bytes(knobs))


def build_plan(path: bytes, device: bytes, graph: bytes, config: bytes) -> bytes:
    """The number of the Python plan, or 0, and then the bytes for the player."""
    return _build(*_configured(path, device, graph, config))


def rebuild_plan(path: bytes, device: bytes, recipe: bytes, workspace_limit: bytes) -> bytes:
    """As `build_plan`, from the recipe in a saved plan."""
    head, _, graph = recipe.partition(b"\0")
    engine_id, chosen = json.loads(head)
    request = _engine_request(path, device, graph, engine_id)
    return _build(request, request.settle(chosen), _WORD.unpack(workspace_limit)[0])


def execute_plan(head: bytes, frame: bytes) -> None:
    """`frame` has each bound tensor's address, and with overrides each one's dims and strides."""
    number, workspace, stream = array("Q", head)
    plan, tensors = _plans[number]
    split = len(tensors) * _WORD.size
    addresses = zip(tensors, array("Q", frame[:split]), strict=True)
    pointers = {tensor.uid: address for tensor, address in addresses}
    overrides = _changed_shapes(tensors, frame[split:]) if len(frame) > split else {}
    plan.execute(Execution(pointers, workspace, stream, overrides))


def release_plan(number: bytes) -> None:
    del _plans[_WORD.unpack(number)[0]]


def _changed_shapes(tensors: list[TensorSpec], sizes: bytes) -> dict[int, Shape]:
    remaining = iter(array("q", sizes))
    changed = {}
    for tensor in tensors:
        dims = tuple(itertools.islice(remaining, tensor.rank))
        strides = tuple(itertools.islice(remaining, tensor.rank))
        if (dims, strides) != (tensor.dims, tensor.strides):
            changed[tensor.uid] = Shape(dims, strides)
    return changed


def _provider(path: bytes) -> Provider:
    if path not in _providers:
        _providers.setdefault(path, Provider(os.fsdecode(path)))
    return _providers[path]


def _request(engine: Engine, device: bytes, graph: bytes) -> Request:
    return Subject.of(graph).request(engine, get_device(device.decode()))


def _engine_request(path: bytes, device: bytes, graph: bytes, engine_id: int) -> Request:
    return _request(_provider(path).engines[engine_id], device, graph)


def _configured(path: bytes, device: bytes, graph: bytes, config: bytes) -> tuple[Request, Knobs]:
    record = wire.decode("EngineConfig", config)
    chosen = {}
    for setting in record["knobs"]:
        if setting["value"] is None:
            message = f"knob '{setting['knob_id']}' is chosen with no value"
            raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
        _, choice = setting["value"]
        chosen[setting["knob_id"]] = choice["value"]
    request = _engine_request(path, device, graph, record["engine_id"])
    return request, request.settle(chosen)


def _build(request: Request, knobs: Knobs, workspace_limit: int | None = None) -> bytes:
    graph, arch = request.subject.graph, request.context.target.arch
    built = request.take(knobs)
    if workspace_limit is not None and built.workspace_bytes > workspace_limit:
        message = f"{request.engine.name} now needs more workspace than the saved plan states"
        raise HipdnnPluginException(PluginStatus.BAD_PARAM, message)
    if not isinstance(built, Plan):
        return _WORD.pack(0) + built.bind(graph, arch)
    recipe = json.dumps([request.engine.id, knobs]).encode() + b"\0" + request.subject.serialized
    no_launches = LaunchList((), built.workspace_bytes, workspace_alignment=1)
    encoded = encode_program(no_launches, graph, recipe).bind(graph, arch)
    number = next(_plan_numbers)
    _plans[number] = _LivePlan(built, bound_tensors(graph))
    return _WORD.pack(number) + encoded
