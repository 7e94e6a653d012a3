"""Seeded random graphs that use every field of the format. Their shapes mean nothing.

`python -m tests.backend.samples FOLDER` writes the fuzzers' first inputs.
"""

import dataclasses
import itertools
import random
import sys
from pathlib import Path

from hipdnn_backend.descriptors import Engine, build_plan, lower, serialize_graph
from hipdnn_backend.formats import wire
from hipdnn_backend.model import OPERATIONS, SPELLINGS, TYPES, DataType, GraphSpec, TensorSpec
from hipdnn_backend.model.operation import Int32
from hipdnn_plugin_sdk import launch
from hipdnn_plugin_sdk.encoding import encode_program
from hipdnn_plugin_sdk.sizes import OPERATORS, Symbol, apply
from tests.backend.helpers import fixture_handle, read, relu_graph, scaled_graph


class Sampler:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.uids = itertools.count(self.random.choice([-2, 0, 2**40]))

    def member(self, enum):
        return self.random.choice([each for each in enum if SPELLINGS[enum].c(each)])

    def text(self):
        return "".join(self.random.choices('ab "\\/é✓', k=self.random.randint(1, 6)))

    def numbers(self, length):
        return tuple(self.random.randint(1, 9) for _ in range(length))

    def tensor(self, may_be_ragged=True):
        pick = self.random.choice
        data_type = pick([DataType.INT32, self.member(DataType)])
        rank = self.random.randint(1, 8)
        is_constant = TYPES[data_type].value_struct and pick([True, False])
        is_ragged = may_be_ragged and pick([True, False, False])
        return TensorSpec(
            uid=next(self.uids),
            name=self.text(),
            data_type=data_type,
            dims=self.numbers(rank),
            strides=tuple(pick([0, -1, 2**33, 7]) for _ in range(rank)),
            virtual=pick([True, False]),
            value=pick([0, 1]) if is_constant else None,
            is_runtime_pass_by_value=pick([True, False]),
            ragged_offset=self.tensor(False) if is_ragged else None,
            alignment=pick([16, 1, 256]),
            ragged_offset_multiplier=pick([1, 8]) if is_ragged else 1,
        )

    def value(self, field):
        pick = self.random.choice
        if field.element is TensorSpec:
            count = self.random.randint(1, 3)
            return tuple(self.tensor() for _ in range(count)) if field.is_list else self.tensor()
        if field.is_list:
            return self.numbers(self.random.randint(1, 3))
        if field.element in SPELLINGS:
            return self.member(field.element)
        return {
            int: lambda: pick([0, -1, 3, 2**62]),
            Int32: lambda: pick([0, 1, -(2**31)]),
            float: lambda: pick([0.0, -0.25, 2.0**100]),
            bool: lambda: pick([True, False]),
            str: self.text,
            bytes: lambda: self.random.randbytes(5),
        }[field.element]()

    def node(self, kind, share):
        """A node that passes finalize, with about this share of its optional fields set."""
        for attempt in itertools.count():
            chance = share if attempt < 200 else self.random.random()
            node = kind(
                name=self.text(),
                compute_data_type=self.member(DataType),
                **{
                    field.name: self.value(field)
                    for field in kind.FIELDS
                    if field.presence == "required" or self.random.random() < chance
                },
            )
            if not any(rule.fault(node) for rule in kind.RULES):
                return node


def sample_graph(table, seed):
    """Three nodes of one operation: with every field, with only the required ones, and between."""
    sampler = Sampler(f"{table} {seed}")
    return GraphSpec(
        nodes=tuple(sampler.node(OPERATIONS[table], share) for share in (1, 0, 0.5)),
        name=sampler.text(),
        compute_data_type=sampler.member(DataType),
        io_data_type=sampler.member(DataType),
        preferred_engine_id=sampler.random.choice([None, 0, -(2**63)]),
        is_override_shape_enabled=bool(seed % 2),
    )


def sample_programs():
    """A launch list with each kind of value and argument, and a plan that Python would run."""
    graph = dataclasses.replace(scaled_graph(), is_override_shape_enabled=True)
    x, factor, y = 1, 2, 3
    rows, stride = Symbol("dim", x, 0, 2), Symbol("stride", x, 0, 3)
    arguments = (
        launch.Pointer(y),
        launch.Workspace(16),
        launch.Constant(b"abc"),
        launch.HostScalar(factor, 4),
        launch.TensorMap(launch.Pointer(x), 0, 4, (rows, 3), (stride, 1), (1, 2), 0),
        *(launch.Integer(apply(operator, rows, stride)) for operator in sorted(OPERATORS)),
    )
    kernel = launch.Kernel(b"code", "all", 64, 128)
    launches = (
        launch.Launch(kernel, (rows, 2, 1), arguments),
        launch.Launch(kernel, (1, 1, 1), arguments[:2], True),
    )
    guards = (launch.Guard(apply("le", 3, stride), "rows overlap"),)
    programs = {
        "list": encode_program(launch.LaunchList(launches, 32, 16, guards), graph),
        "recipe": encode_program(launch.LaunchList(()), graph, b"recipe"),
    }
    return {name: program.bind(graph, "gfx942") for name, program in programs.items()}


def write_corpus(folder):
    graphs = {table: wire.write_graph(sample_graph(table, 0)) for table in OPERATIONS}
    handle = fixture_handle("good", "knobs")
    graph = lower(relu_graph(), handle)
    plan = build_plan(handle, graph, -2)
    plans = {"plan": plan.serialize(), "container": serialize_graph(graph, plan)}
    engine = Engine.create(graph, -8).descriptor
    buffers = read(engine, "KNOB_INFO_SERIALIZED_VALUE", "FLATBUFFER_DATA_STRUCT_EXT")
    knobs = [wire.decode("Knob", buffer) for buffer in buffers]
    graphs["details"] = wire.encode("EngineDetails", {"engine_id": 1, "knobs": knobs})
    graphs["setting"] = wire.encode(
        "KnobSetting", {"knob_id": "k", "value": knobs[2]["default_value"]}
    )
    graphs["container"] = plans["container"]
    inputs = {
        "fuzz_graph": graphs,
        "fuzz_plan": plans,
        "fuzz_program": sample_programs(),
        "fuzz_calls": {},
    }
    for target, files in inputs.items():
        Path(folder, target).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            Path(folder, target, name).write_bytes(data)


if __name__ == "__main__":
    write_corpus(sys.argv[1])
