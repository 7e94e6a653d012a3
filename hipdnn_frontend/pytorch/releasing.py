"""Where to end a backward pass's regions, so that saved tensors are freed as it goes.

A plan holds all of its inputs, outputs and workspace at once. A backward pass starts at the peak of
memory, so its first region is short, and each later one may use what those before it have freed.
"""

from torch import fx

from hipdnn_frontend.pytorch import nodes
from hipdnn_frontend.pytorch.nodes import aten

LEAST_BYTES = 16 * 2**20
"""Freeing less is not worth another plan."""
_FIRST_SHARE = 128
# Their operands are in memory anyway, so a border before them undoes little fusion.
_PRODUCTS = (aten.convolution_backward.default, aten.mm.default, aten.bmm.default)


def borders(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that start a region: each time that one has freed what there was room for."""
    saved = _saved_bytes(graph)
    last_readers = _last_readers(graph)
    freed_after = dict.fromkeys(graph.nodes, 0)
    for node, byte_count in saved.items():
        freed_after[last_readers.get(node, node)] += byte_count
    gradients = set(graph.output_node().all_input_nodes)
    found, freed, kept = set(), 0, 0
    wanted = least = max(LEAST_BYTES, sum(saved.values()) // _FIRST_SHARE)
    for node in graph.nodes:
        if node.target in _PRODUCTS and freed >= wanted:
            found.add(node)
            wanted = freed + max(least, freed - kept)
        freed += freed_after[node]
        kept += nodes.byte_count(node) if node in gradients else 0
    return found


def _saved_bytes(graph: fx.Graph) -> dict[fx.Node, int]:
    """AOTAutograd's "primals" are weights and inputs, which their owners keep alive."""
    placeholders = graph.find_nodes(op="placeholder")
    return {
        node: nodes.byte_count(node) for node in placeholders if not node.name.startswith("primals")
    }


def _last_readers(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    bases: dict[fx.Node, fx.Node] = {}
    readers = {}
    for node in graph.nodes:
        for source in node.all_input_nodes:
            readers[bases.get(source, source)] = node
        if nodes.is_view(node):
            bases[node] = bases.get(nodes.parent(node), nodes.parent(node))
    return readers
