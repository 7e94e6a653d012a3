"""The binary form: FlatBuffers, as plugins receive it."""

from hipdnn_backend.formats.codec import decode, encode, has_identifier
from hipdnn_backend.formats.records import check_size, graph_from_record, graph_to_record
from hipdnn_backend.model import GraphError, GraphSpec

__all__ = ["decode", "encode", "read_graph", "split_plan", "write_graph"]

CONTAINER = "SerializedGraphAndPlan"


def split_plan(data: bytes) -> tuple[bytes, bytes]:
    """The graph and the plan of a graph-and-plan file. A plain graph has an empty plan."""
    if not has_identifier(CONTAINER, data):
        return data, b""
    container = decode(CONTAINER, data)
    return container["graph_blob"], container["plan_blob"]


def read_graph(data: bytes) -> GraphSpec:
    """The graph as stored, not yet validated. Raises GraphError for malformed bytes."""
    graph, _ = split_plan(data)
    check_size(len(graph))
    # A binary root offset is small, so it has a zero byte.
    if graph[:1] == b"{" and 0 not in graph[:4]:
        raise GraphError("the bytes are JSON, not a binary graph")
    return graph_from_record(decode("Graph", graph))


def write_graph(graph: GraphSpec) -> bytes:
    data = encode("Graph", graph_to_record(graph))
    check_size(len(data))
    return data
