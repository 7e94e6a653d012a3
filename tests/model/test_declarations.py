"""The declarations say what hipDNN's published tables do."""

import json

import pytest

from hipdnn_backend.model import OPERATIONS, SPELLINGS, TYPES, DataType, tables


@pytest.fixture(scope="module")
def wire(shared):
    return json.loads((shared / "spec" / "wire.json").read_bytes())


@pytest.fixture(scope="module")
def abi(shared):
    return json.loads((shared / "spec" / "abi.json").read_bytes())["enums"]


def test_enums_have_the_wire_numbers(wire):
    ours = {
        name: {SPELLINGS[enum].wire(member): member.value for member in enum if member.value >= 0}
        for name, enum in tables.ENUMS.items()
    }
    assert ours == {name: enum["values"] for name, enum in wire["enums"].items()}


def test_structs_unions_and_roots(wire):
    assert json.loads(json.dumps(tables.STRUCTS)) == wire["structs"]
    assert json.loads(json.dumps(tables.UNIONS)) == wire["unions"]
    assert {root["table"]: root.get("file_identifier") for root in wire["roots"]} == tables.ROOTS
    tags = [OPERATIONS[table].TAG for table in wire["unions"]["NodeAttributes"]]
    assert tags == list(range(1, len(tags) + 1))


def test_tables_have_the_published_slots(wire):
    def slot(field):
        default = field.get("default", 0)
        if isinstance(default, str):
            default = wire["enums"][field["type"]]["values"][default]
        extras = {key: field[key] for key in ("required", "force_align") if key in field}
        return tables.Slot(field["name"], field["type"], default, **extras)

    assert tables.TABLES.keys() == wire["tables"].keys()
    for name, fields in wire["tables"].items():
        assert tables.TABLES[name] == tuple(map(slot, fields)), name


def test_enum_members_have_c_names(abi):
    for enum, spelling in SPELLINGS.items():
        names = {spelling.c(member) for member in enum} - {None}
        assert names == set(abi[spelling.c_type]), spelling.c_type
        assert spelling.attribute_type in abi["hipdnnBackendAttributeType_t"]


@pytest.mark.parametrize("table", OPERATIONS)
def test_operations_use_published_names(abi, table):
    kind = OPERATIONS[table]
    assert kind.DESCRIPTOR_TYPE in abi["hipdnnBackendDescriptorType_t"]
    assert kind.OPERATION_TYPE in abi["hipdnnOperationType_ext_t"]
    attributes = [kind.COMPUTE_ATTRIBUTE, *(field.attribute for field in kind.FIELDS)]
    assert len(set(attributes)) == len(attributes)
    assert set(attributes) <= set(abi["hipdnnBackendAttributeName_t"])


def test_every_data_type_is_described():
    assert set(TYPES) == set(DataType) - {DataType.NOT_SET}
