"""Knob info and knob choices."""

import pytest

from hipdnn_backend import ffi
from hipdnn_backend.descriptors import Config, Engine, KnobInfo, lower
from hipdnn_backend.formats import wire
from tests.backend.helpers import (
    fixture_handle,
    new,
    put,
    read,
    recorded,
    refused,
    relu_graph,
)

BUFFERS = "FLATBUFFER_DATA_STRUCT_EXT"


def engine_of(plugin, engine_id):
    return Engine.create(lower(relu_graph(), fixture_handle(plugin)), engine_id)


def summary(engine):
    return [
        (
            knob.id,
            knob.default,
            knob.minimum,
            knob.maximum,
            knob.stride,
            knob.valid_values,
            knob.max_length,
        )
        for knob in engine.knobs()
    ]


def last_config():
    record = recorded("knobs")
    return wire.decode("EngineConfig", bytes(record.config[: record.config_size]))


def test_an_engine_lists_its_knobs():
    shared = ("test.shared.deterministic", 0, 0, 1, 1, (), None)
    first = engine_of("knobs", -8)
    assert summary(first) == [
        ("test.int_knob", 50, 0, 100, 10, (), None),
        ("test.float_knob", 0.5, 0.0, 1.0, None, (), None),
        ("test.string_knob", "fast", None, None, None, ("fast", "accurate", "balanced"), None),
        ("test.deprecated_knob", 0, 0, 10, 1, (), None),
        shared,
    ]
    assert [knob.id for knob in first.knobs() if knob.deprecated] == ["test.deprecated_knob"]
    assert summary(engine_of("knobs", -9)) == [
        ("test.engine_b.block_size", 16, None, None, None, (8, 16, 32, 64), None),
        (
            "test.engine_b.algorithm",
            "winograd",
            None,
            None,
            None,
            ("direct", "winograd", "fft"),
            None,
        ),
        shared,
    ]
    assert summary(engine_of("knob_constraint_validation", -10))[-2:] == [
        ("constraint.string_length", "abc", None, None, None, (), 8),
        ("constraint.none", 7, None, None, None, (), None),
    ]
    assert summary(engine_of("good", -2)) == []


def test_each_knob_is_also_a_buffer():
    buffers = read(engine_of("knobs", -9).descriptor, "KNOB_INFO_SERIALIZED_VALUE", BUFFERS)
    knob = wire.decode("Knob", buffers[1])
    assert (len(buffers), knob["knob_id"]) == (3, "test.engine_b.algorithm")
    assert knob["default_value"] == ("StringValue", {"value": "winograd"})
    assert knob["constraint"][1]["valid_values"] == ("direct", "winograd", "fft")


def test_choices_reach_the_plugin_unjudged():
    engine = engine_of("knobs", -8)
    Config(engine, {"test.int_knob": 2**63 - 1, "test.float_knob": 0.0, "other": ""})
    assert last_config() == {
        "engine_id": -8,
        "knobs": (
            {"knob_id": "test.int_knob", "value": ("IntValue", {"value": 2**63 - 1})},
            {"knob_id": "test.float_knob", "value": ("FloatValue", {"value": 0.0})},
            {"knob_id": "other", "value": ("StringValue", {"value": ""})},
        ),
    }
    with refused("BAD_PARAM", "KNOB_VALUE"):
        Config(engine, {"test.int_knob": 2**63})


def test_serialized_choices_append_and_a_failure_keeps_the_earlier_ones():
    setting = {"knob_id": "k", "value": ("StringValue", {"value": "v"})}
    data = ffi.from_buffer(wire.encode("KnobSetting", setting))
    config = put(new("ENGINECFG"), "ENGINECFG_ENGINE", "DESC", engine_of("knobs", -9).descriptor)
    for bad, status in [
        ((data, 0), "BAD_PARAM"),
        ((data, 9), "BAD_PARAM"),
        ((ffi.NULL, 9), "BAD_PARAM_NULL_POINTER"),
    ]:
        with refused(status):
            put(config, "KNOB_CHOICE_SERIALIZED_VALUE", BUFFERS, (data, len(data)), bad)
    config.finalize()
    assert last_config()["knobs"] == (setting,) * 3


def test_a_choice_is_read_with_the_type_last_set():
    choice = put(new("KNOB_CHOICE"), "KNOB_CHOICE_KNOB_VALUE", "CHAR", "text")
    for knob_id in ("", "k" * 4097):
        with refused("BAD_PARAM"):
            put(choice, "KNOB_CHOICE_KNOB_TYPE", "CHAR", knob_id)
    with refused("BAD_PARAM", "limit of 65536"):
        put(choice, "KNOB_CHOICE_KNOB_VALUE", "CHAR", "v" * 65537)
    put(choice, "KNOB_CHOICE_KNOB_TYPE", "CHAR", "k" * 4096)
    put(choice, "KNOB_CHOICE_KNOB_VALUE", "DOUBLE", 0.25).finalize()
    assert read(choice, "KNOB_CHOICE_KNOB_VALUE", "DOUBLE") == [0.25]
    with refused("BAD_PARAM", "has type HIPDNN_TYPE_DOUBLE"):
        read(choice, "KNOB_CHOICE_KNOB_VALUE", "INT64")


def open_info(default, **constraints):
    info = put(new("KNOB_INFO"), "KNOB_INFO_TYPE", "CHAR", "knob")
    for name, value in {"DEFAULT_VALUE": default, **constraints}.items():
        values = value if isinstance(value, list) else [value]
        kind = {int: "INT64", float: "DOUBLE", str: "CHAR"}[type(values[0])]
        put(info, f"KNOB_INFO_{name}", "INT32" if name == "STRING_MAX_LENGTH" else kind, *values)
    return info


@pytest.mark.parametrize(
    ("constraints", "good", "bad", "message"),
    [
        ({"MINIMUM_VALUE": 1, "MAXIMUM_VALUE": 9}, 9, 10, "outside its range"),
        ({"MINIMUM_VALUE": 0.5, "MAXIMUM_VALUE": 2.0}, 0.5, float("nan"), "outside its range"),
        (
            {"MINIMUM_VALUE": -(2**63), "MAXIMUM_VALUE": 2**63 - 1, "STRIDE": 3},
            2**63 - 1,
            2**63 - 2,
            "strides",
        ),
        ({"VALID_VALUES_INT": [2, 4]}, 4, 3, "valid values"),
        ({"VALID_VALUES_STRING": "ab\0c\0"}, "c", "a", "valid values"),
        ({"STRING_MAX_LENGTH": 2}, "ab", "abc", "longer"),
        ({"MINIMUM_VALUE": 1, "MAXIMUM_VALUE": 9}, 1, 1.0, "another kind"),
        ({"STRIDE": 1}, 1, "a", "another kind"),
        ({"STRING_MAX_LENGTH": 2}, "", 1, "another kind"),
    ],
)
def test_a_default_must_meet_its_constraints(constraints, good, bad, message):
    assert KnobInfo.read(open_info(good, **constraints).finalize()).default == good
    with refused("BAD_PARAM", message):
        open_info(bad, **constraints).finalize()


def test_a_constraint_must_make_sense():
    with refused("BAD_PARAM", "one end"):
        open_info(1, MINIMUM_VALUE=0).finalize()
    with refused("BAD_PARAM", "not positive"):
        open_info(1, STRIDE=0).finalize()
