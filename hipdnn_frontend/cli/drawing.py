"""SVG pictures of a graph and of timings. An XML library writes them, so names stay text."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from hipdnn_backend.model import GraphSpec, TensorSpec
from hipdnn_frontend.cli.costs import kind_of
from hipdnn_frontend.cli.output import byte_size, duration, printable, shape

_FILLS = ("#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7", "#fccde5")
_GREY = "#d9d9d9"
_MARGIN = 24
_BOX_WIDTH, _BOX_HEIGHT = 190, 44
_STEP_X, _STEP_Y = 214, 84
_CHARACTER_WIDTH = 7.3


class _Canvas:
    def __init__(self, title: str) -> None:
        self._root = ElementTree.Element(
            "svg",
            {"xmlns": "http://www.w3.org/2000/svg", "font-family": "monospace", "font-size": "12"},
        )
        self.add("rect", width="100%", height="100%", fill="white")
        self._width = 0.0
        self.text(_MARGIN, _MARGIN, title, font_weight="bold")

    def add(self, tag: str, **attributes: object) -> ElementTree.Element:
        spelled = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(self._root, tag, spelled)

    def text(self, x: float, y: float, words: str, room: float = 1200, **style: object) -> None:
        """Cut to fit `room`, with the whole as a tooltip."""
        whole, limit = printable(words).replace("\n", "\\n"), int(room / _CHARACTER_WIDTH)
        element = self.add("text", x=round(x, 1), y=y, **style)
        element.text = whole if len(whole) <= limit else whole[: limit - 1] + "…"
        if len(whole) > limit:
            ElementTree.SubElement(element, "title").text = whole
        if "text_anchor" not in style:
            self._width = max(self._width, x + len(element.text) * _CHARACTER_WIDTH)

    def box(self, x: float, y: float, lines: Sequence[str], fills: Sequence[str]) -> None:
        """With a stripe for each fill; white and rounded if there is none."""
        size = {"y": y, "height": _BOX_HEIGHT}
        for place, fill in enumerate(fills):
            width = _BOX_WIDTH / len(fills)
            self.add("rect", x=x + place * width, width=width, fill=fill, **size)
        look = {"fill": "none"} if fills else {"fill": "white", "rx": 20}
        self.add("rect", x=x, width=_BOX_WIDTH, stroke="#555", **look, **size)
        self._width = max(self._width, x + _BOX_WIDTH)
        for row, line in enumerate(lines):
            centre = x + _BOX_WIDTH / 2
            self.text(centre, y + 18 + 16 * row, line, _BOX_WIDTH - 12, text_anchor="middle")

    def finish(self, height: float) -> bytes:
        self._root.set("width", str(round(self._width + _MARGIN)))
        self._root.set("height", str(round(height + _MARGIN)))
        return bytes(ElementTree.tostring(self._root, "utf-8", xml_declaration=True))


# A node goes by its position, and a tensor with a buffer by its description.
_Item = int | TensorSpec


def _layers(graph: GraphSpec) -> tuple[dict[_Item, int], list[tuple[_Item, _Item]]]:
    """Each item's row, with inputs just above their first reader; and the edges."""
    rows: dict[_Item, int] = {}
    edges: list[tuple[_Item, _Item]] = []
    writers: dict[int, int] = {}
    for position, node in enumerate(graph.nodes):
        read = [tensor for tensor in node.input_tensors if tensor.value is None]
        sources: list[_Item] = [writers.get(tensor.uid, tensor) for tensor in read]
        rows[position] = 1 + max((rows.get(source, 0) for source in sources), default=0)
        for source in dict.fromkeys(sources):
            rows.setdefault(source, rows[position] - 1)
            edges.append((source, position))
        for tensor in node.output_tensors:
            writers[tensor.uid] = position
            if not tensor.virtual:
                rows[tensor] = rows[position] + 1
                edges.append((position, tensor))
    return rows, edges


def _places(rows: Mapping[_Item, int]) -> dict[_Item, tuple[float, float]]:
    layers: dict[int, list[_Item]] = {}
    for item, row in rows.items():
        layers.setdefault(row, []).append(item)
    widest = max(map(len, layers.values()))
    return {
        item: (
            _MARGIN + (column + (widest - len(items)) / 2) * _STEP_X,
            2 * _MARGIN + row * _STEP_Y,
        )
        for row, items in layers.items()
        for column, item in enumerate(items)
    }


def draw_graph(title: str, graph: GraphSpec, launches: Sequence[Mapping[str, Any]]) -> bytes:
    """Nodes that share a kernel share a colour."""
    canvas = _Canvas(title)
    kernels: dict[int, list[int]] = {}
    for number, launch in enumerate(launches):
        for position in launch["nodes"]:
            kernels.setdefault(position, []).append(number)
    rows, edges = _layers(graph)
    places = _places(rows)
    for item, (x, y) in places.items():
        if isinstance(item, TensorSpec):
            canvas.box(x, y, (item.name or f"uid {item.uid}", shape(item)), ())
            continue
        node, numbers = graph.nodes[item], kernels.get(item, [])
        tag = f" [{','.join(str(number + 1) for number in numbers)}]" if numbers else ""
        fills = [_FILLS[number % len(_FILLS)] for number in numbers] or [_GREY]
        canvas.box(x, y, (kind_of(node) + tag, node.name), fills)
    for source, target in edges:
        (x0, y0), (x1, y1) = places[source], places[target]
        x0, y0, x1 = x0 + _BOX_WIDTH / 2, y0 + _BOX_HEIGHT, x1 + _BOX_WIDTH / 2
        # An edge that skips rows is dashed and bows out, so that it seems to end at none of them.
        bow = _BOX_WIDTH * 0.8 if rows[target] - rows[source] > 1 else 0
        path = f"M{x0},{y0} C{x0 + bow},{y0 + 30} {x1 + bow},{y1 - 30} {x1},{y1}"
        canvas.add(
            "path", d=path, fill="none", stroke="#777", stroke_dasharray=4 if bow else "none"
        )
    bottom = max(y for _, y in places.values()) + _BOX_HEIGHT
    for number, launch in enumerate(launches):
        bottom += 22
        fill = _FILLS[number % len(_FILLS)]
        canvas.add("rect", x=_MARGIN, y=bottom - 11, width=14, height=14, fill=fill, stroke="#555")
        about = f"{launch['strategy'] or launch['kernel']}, {byte_size(launch['bytes_moved'])}"
        canvas.text(_MARGIN + 22, bottom, f"Kernel {number + 1}: {about}")
    return canvas.finish(bottom)


def draw_timings(title: str, groups: Sequence[tuple[str, Mapping[str, float]]]) -> bytes:
    """For each graph, a bar for each of its timings in microseconds, scaled to the longest."""
    canvas = _Canvas(title)
    left, longest_bar = _MARGIN + 170, 420
    fills = {"floor": _GREY}
    y = _MARGIN
    for name, timings in groups:
        y += 32
        canvas.text(_MARGIN, y, name, font_weight="bold")
        for label, microseconds in timings.items():
            y += 20
            fill = fills.setdefault(label, _FILLS[(len(fills) - 1) % len(_FILLS)])
            width = round(longest_bar * microseconds / max(timings.values()), 1)
            canvas.text(_MARGIN, y, label, left - _MARGIN - 6)
            canvas.add("rect", x=left, y=y - 12, width=width, height=15, fill=fill, stroke="#555")
            canvas.text(left + width + 6, y, duration(microseconds))
    return canvas.finish(y)
