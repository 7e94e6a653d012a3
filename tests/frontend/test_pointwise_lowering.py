"""Pointwise nodes through descriptors, read back with the flatbuffers package and literal slots."""

import numpy as np
import pytest
from flatbuffers import number_types
from flatbuffers.table import Table

import hipdnn_frontend as hipdnn
from hipdnn_backend.descriptors import serialize_graph
from hipdnn_frontend import PointwiseMode
from tests.frontend.helpers import fixture_handle, keep, new_graph, ok, tensor

WIRE_FLOAT = 1
POINTWISE_TAG = 2
DIMS, STRIDES = [2, 3, 4, 5], [60, 20, 5, 1]


class Record:
    def __init__(self, data, position):
        self.table = Table(data, position)

    def _offset(self, slot):
        return self.table.Offset(4 + 2 * slot)

    def number(self, slot, kind="Int64", absent=None):
        flags = getattr(number_types, f"{kind}Flags")
        offset = self._offset(slot)
        return self.table.Get(flags, self.table.Pos + offset) if offset else absent

    def text(self, slot):
        return self.table.String(self.table.Pos + self._offset(slot)).decode()

    def integers(self, slot):
        return self.table.GetVectorAsNumpy(number_types.Int64Flags, self._offset(slot)).tolist()

    def child(self, slot):
        return Record(self.table.Bytes, self.table.Indirect(self.table.Pos + self._offset(slot)))

    def children(self, slot):
        start, count = (
            self.table.Vector(self._offset(slot)),
            self.table.VectorLen(self._offset(slot)),
        )
        return [Record(self.table.Bytes, self.table.Indirect(start + 4 * i)) for i in range(count)]


def lowered(attributes, inputs, has_uids=True):
    """The Graph table, its tensors by uid, its one node, and that node's attributes."""
    graph = new_graph().set_name("lowered")
    operands = [tensor(*DIMS, name=f"IN{number}") for number in range(inputs)]
    output = keep(graph.pointwise(*operands, attributes), "OUT0")
    if has_uids:
        output.set_uid(20)
        for number, operand in enumerate(operands):
            operand.set_uid(10 + number)
    ok(graph.build_operation_graph(fixture_handle("good")))
    data = serialize_graph(graph._lowered._descriptor)
    root = Record(data, int.from_bytes(data[:4], "little"))
    tensors = {each.number(0, absent=0): each for each in root.children(4)}
    assert len(tensors) == len(root.children(4)) == inputs + 1
    (node,) = root.children(5)
    assert node.number(2, "Uint8") == POINTWISE_TAG
    return root, tensors, node, node.child(3)


def with_mode(name):
    return hipdnn.PointwiseAttributes().set_mode(PointwiseMode[name])


def test_a_binary_node_keeps_its_graph_tensors_and_name():
    root, tensors, node, _ = lowered(with_mode("ADD").set_name("add_op"), 2)
    assert root.text(0) == "lowered"
    assert [root.number(slot, "Int8") for slot in (1, 2, 3)] == [WIRE_FLOAT] * 3
    assert {uid: each.text(1) for uid, each in tensors.items()} == {
        10: "IN0",
        11: "IN1",
        20: "OUT0",
    }
    for each in tensors.values():
        assert (each.number(2, "Int8"), each.integers(4), each.integers(3)) == (
            WIRE_FLOAT,
            DIMS,
            STRIDES,
        )
    assert (node.text(0), node.number(1, "Int8")) == ("add_op", WIRE_FLOAT)


@pytest.mark.parametrize(
    ("mode", "number", "uids"),
    [
        ("RELU_FWD", 34, [10, None, None]),
        ("ADD", 2, [10, 11, None]),
        ("BINARY_SELECT", 4, [10, 11, 12]),
    ],
)
def test_the_mode_and_the_operands_arrive(mode, number, uids):
    *_, attributes = lowered(with_mode(mode), 3 - uids.count(None))
    assert attributes.number(0, "Int8") == number
    assert [attributes.number(slot) for slot in (5, 6, 7, 8)] == [*uids, 20]
    assert [attributes.number(slot, "Float32") for slot in (1, 2, 3, 9, 10, 11)] == [None] * 6


def test_relu_parameters_arrive():
    relu = with_mode("RELU_FWD").set_relu_lower_clip(-1).set_relu_upper_clip(6)
    *_, attributes = lowered(relu.set_relu_lower_clip_slope(0.01), 1)
    assert [attributes.number(slot, "Float32") for slot in (1, 2, 3)] == [-1, 6, np.float32(0.01)]


def test_parameters_of_other_modes_arrive_too():
    swish = with_mode("SWISH_FWD").set_swish_beta(1.5).set_elu_alpha(0.25).set_softplus_beta(2)
    *_, attributes = lowered(swish, 1)
    assert attributes.number(0, "Int8") == 44
    assert [attributes.number(slot, "Float32") for slot in (9, 10, 11)] == [1.5, 0.25, 2]


@pytest.mark.parametrize("axis", [0, 2])
def test_the_axis_arrives_as_a_number(axis):
    *_, attributes = lowered(with_mode("GEN_INDEX").set_axis(axis), 1)
    assert (attributes.number(0, "Int8"), attributes.number(4)) == (22, axis)


def test_assigned_uids_are_distinct_and_are_the_ones_that_the_node_names():
    _, tensors, _, attributes = lowered(with_mode("MUL"), 2, has_uids=False)
    named = [attributes.number(slot, absent=0) for slot in (5, 6, 8)]
    assert [tensors[uid].text(1) for uid in named] == ["IN0", "IN1", "OUT0"]
    assert sorted(named) == [0, 1, 2]
