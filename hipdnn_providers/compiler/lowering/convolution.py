"""Convolution and its two gradients, as cross-correlations."""

from dataclasses import dataclass
from typing import Literal

from hipdnn_backend.model import (
    ConvolutionBwd,
    ConvolutionFwd,
    ConvolutionMode,
    ConvolutionWrw,
    DataType,
    Dims,
    TensorSpec,
    Window,
    axis_order,
)
from hipdnn_providers.compiler.index import Coordinates, Index, Shape
from hipdnn_providers.compiler.ir import Value, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.lowering.factors import accumulated, read_alike
from hipdnn_providers.compiler.lowering.resample import window_positions
from hipdnn_providers.compiler.tensors import Anchor, iota, reduce, reshape, view

Direction = Literal["forward", "data", "weights"]
Node = ConvolutionFwd | ConvolutionBwd | ConvolutionWrw


@dataclass(frozen=True)
class Correlation(Anchor):
    """One of x, w and y from the other two, which are typed by `factors.alike`.

    The operands are (x, w) for "forward", (dy, w) for "data" and (x, dy) for "weights". The filter
    is already flipped where the mode asks for that. Only batch and spatial sizes may be symbols.
    """

    direction: Direction
    windows: tuple[Window, ...]
    image: Shape
    """Of x: [N, C, in...]."""
    filters: Dims
    """Of w: [K, C / groups, taps...]."""
    features: Shape
    """Of y: [N, K, out...]."""
    groups: int
    accumulator: DataType
    order: Dims
    """The axis order in memory that the graph declares for the result, outermost first."""

    @property
    def shape(self) -> Shape:
        """The result's."""
        shapes = {"forward": self.features, "data": self.image, "weights": self.filters}
        return shapes[self.direction]

    @property
    def group_channels(self) -> int:
        return self.filters[1]

    @property
    def group_filters(self) -> int:
        return self.filters[0] // self.groups

    def read_by(self, places: Coordinates, taps: Coordinates) -> list[Index]:
        """The spatial coordinates in x that these taps read for these places in y."""
        triples = zip(self.windows, places, taps, strict=True)
        return [place * w.stride + tap * w.dilation - w.pre for w, place, tap in triples]


def _summed(spec: Correlation, terms: Value) -> Value:
    return reshape(reduce("add", terms, range(len(spec.shape), terms.rank)), spec.shape)


def _forward(spec: Correlation, x: Value, w: Value) -> Value:
    rank, shape = x.rank, (*spec.features, *spec.filters[1:])

    def pick(i: Coordinates) -> list[Index]:
        channel = i[1] // spec.group_filters * spec.group_channels + i[rank]
        return [i[0], channel, *spec.read_by(i[2:rank], i[rank + 1 :])]

    return _summed(spec, view(x, shape, pick, fill=0) * view(w, shape, lambda i: [i[1], *i[rank:]]))


def _data(spec: Correlation, dy: Value, w: Value) -> Value:
    rank, shape = dy.rank, (*spec.image, spec.group_filters, *spec.filters[2:])

    def feature(i: Coordinates) -> Index:
        return i[1] // spec.group_channels * spec.group_filters + i[rank]

    def distance(i: Coordinates, axis: int) -> Index:
        """Where the window starts in the padded image, plus `span` strides to stay above 0."""
        window = spec.windows[axis]
        start = i[2 + axis] + window.pre - i[rank + 1 + axis] * window.dilation
        return start + window.span * window.stride

    def pick(i: Coordinates) -> list[Index]:
        places = (distance(i, n) // w.stride - w.span for n, w in enumerate(spec.windows))
        return [i[0], feature(i), *places]

    def is_on_stride(axis: int) -> Value:
        return iota(shape, lambda i: distance(i, axis) % spec.windows[axis].stride).equals(0)

    weights = view(w, shape, lambda i: [feature(i), i[1] % spec.group_channels, *i[rank + 1 :]])
    terms = view(dy, shape, pick, fill=0) * weights
    for axis, window in enumerate(spec.windows):
        if window.stride > 1:
            terms = where(is_on_stride(axis), terms, 0)
    return _summed(spec, terms)


def _weights(spec: Correlation, x: Value, dy: Value) -> Value:
    rank, shape = x.rank, (*spec.filters, spec.features[0], *spec.features[2:])

    def pick(i: Coordinates) -> list[Index]:
        channel = i[0] // spec.group_filters * spec.group_channels + i[1]
        return [i[rank], channel, *spec.read_by(i[rank + 1 :], i[2:rank])]

    gradients = view(dy, shape, lambda i: [i[rank], i[0], *i[rank + 1 :]])
    return _summed(spec, view(x, shape, pick, fill=0) * gradients)


def _decomposed(spec: Correlation, first: Value, second: Value) -> Value:
    """The result through views and one reduction."""
    rule = {"forward": _forward, "data": _data, "weights": _weights}[spec.direction]
    return rule(spec, *(accumulated(factor, spec.accumulator) for factor in (first, second)))


def _oriented(node: Node, filters: Value) -> Value:
    """Between the node's filter and that of the equal cross-correlation, either way."""
    if node.conv_mode is not ConvolutionMode.CONVOLUTION:
        return filters
    ends = [Index.of(size - 1) for size in filters.shape[2:]]
    return view(filters, filters.shape, lambda i: [*i[:2], *map(Index.__sub__, ends, i[2:])])


def _specify(
    node: Node,
    lowering: Lowering,
    direction: Direction,
    image: Shape,
    filters: Shape,
    accumulator: DataType,
    result: TensorSpec,
) -> Correlation:
    fixed = tuple(lowering.fixed(size, "the filter's dims") for size in filters)
    channels = lowering.fixed(image[1], "the number of channels")
    windows = tuple(node.windows(fixed))
    return Correlation(
        direction,
        windows,
        (image[0], channels, *image[2:]),
        fixed,
        (image[0], fixed[0], *window_positions(lowering, windows, image[2:])),
        channels // fixed[1],
        accumulator,
        axis_order(result.strides),
    )


def _correlate(lowering: Lowering, spec: Correlation, *operands: Value) -> Value:
    results = lowering.machine.contract(spec, operands, lowering)
    return results[0] if results else _decomposed(spec, *operands)


@lowers(ConvolutionFwd)
def forward(node: ConvolutionFwd, lowering: Lowering) -> None:
    (x, w), accumulator = read_alike(lowering, node.x, node.w)
    spec = _specify(node, lowering, "forward", x.shape, w.shape, accumulator, node.y)
    lowering.write(node.y, _correlate(lowering, spec, x, _oriented(node, w)))


@lowers(ConvolutionBwd)
def data_gradient(node: ConvolutionBwd, lowering: Lowering) -> None:
    (dy, w), accumulator = read_alike(lowering, node.dy, node.w)
    image = (dy.shape[0], *lowering.dims(node.dx)[1:])
    spec = _specify(node, lowering, "data", image, w.shape, accumulator, node.dx)
    lowering.require_shape(dy.shape, spec.features)
    lowering.write(node.dx, _correlate(lowering, spec, dy, _oriented(node, w)))


@lowers(ConvolutionWrw)
def weight_gradient(node: ConvolutionWrw, lowering: Lowering) -> None:
    (x, dy), accumulator = read_alike(lowering, node.x, node.dy)
    spec = _specify(node, lowering, "weights", x.shape, node.dw.dims, accumulator, node.dw)
    lowering.require_shape(dy.shape, spec.features)
    lowering.write(node.dw, _oriented(node, _correlate(lowering, spec, x, dy)))
