"""How a case is written: a function that draws a graph, and says how to run it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import (
    TYPES,
    DataType,
    Dims,
    GraphBuilder,
    GraphSpec,
    Operation,
    PointwiseMode,
    TensorSpec,
    axis_order,
    channels_last_order,
    dense_strides,
)

LAYOUTS = ("dense", "last", "reversed", "padded", "stepped", "negative", "misaligned")
"""Any tensor can have these. An input can also be "repeated", with a stride of 0."""

FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16)
NON_FINITE = (np.nan, np.inf, -np.inf)


class Size(IntEnum):
    """A run at one size includes the smaller ones."""

    QUICK = 0
    """Few and tiny: enough for an interpreter, or for a self-test."""
    SMALL = 1
    MEDIUM = 2
    """Large enough to reach looped and split strategies."""
    HUGE = 3
    """Past 2^31 elements; for GPUs only."""


def laid_out(dims: Sequence[int], data_type: DataType, layout: str) -> dict[str, Any]:
    """The fields of a tensor with that layout."""
    rank, info = len(dims), TYPES[data_type]
    strides = dense_strides(dims)
    match layout:
        case "last":
            strides = dense_strides(dims, channels_last_order(rank))
        case "reversed":
            strides = dense_strides(dims, range(rank)[::-1])
        case "swapped":
            strides = dense_strides(dims, (*range(rank - 2), rank - 1, rank - 2))
        case "bshd":
            strides = dense_strides(dims, (0, 2, 1, 3))
        case "padded":
            strides = dense_strides([*(size + 1 for size in dims[:-1]), dims[-1] + 3])
        case "stepped":
            strides = tuple(2 * stride for stride in strides)
        case "negative" if info.bits >= 8:
            strides = tuple(step * (-1) ** (rank - axis) for axis, step in enumerate(strides))
        case "repeated":
            strides = (0, *strides[1:])
        case "misaligned":
            return {"strides": strides, "alignment": info.byte_size(1)}
        case _ if layout not in LAYOUTS:
            raise ValueError(f"there is no layout {layout!r}")
    return {"strides": strides}


class Sketch(GraphBuilder):
    """A graph builder that also holds a case's fixed inputs, known results and ways to run."""

    def __init__(self, io: DataType = DataType.FLOAT, layout: str = "dense") -> None:
        wide = DataType.DOUBLE if io is DataType.DOUBLE else DataType.FLOAT
        super().__init__(io, wide, wide)
        self.layout = layout
        self.given: dict[int, Array] = {}
        self.expected: dict[int, Array] = {}
        self.in_place: dict[int, int] = {}
        self.overrides: list[dict[int, tuple[Dims, Dims]]] = []

    @property
    def nodes(self) -> Sequence[Operation]:
        return self._nodes

    def tensor(
        self,
        name: str,
        dims: Sequence[int],
        data_type: DataType | None = None,
        layout: str | None = None,
        values: ArrayLike | None = None,
        **fields: Any,
    ) -> TensorSpec:
        """An input, by default of the case's type and layout, and seeded."""
        data_type = data_type or self.io
        fields = laid_out(dims, data_type, layout or self.layout) | fields
        tensor = self.input(name, dims, data_type, **fields)
        if values is not None:
            self.given[tensor.uid] = _shaped(values, tensor.dims)
        return tensor

    def parameter(
        self, name: str, dims: Sequence[int], values: ArrayLike | None = None
    ) -> TensorSpec:
        """A dense input in the compute type."""
        return self.tensor(name, dims, self.compute, "dense", values)

    def result(
        self,
        tensor: TensorSpec,
        name: str = "y",
        data_type: DataType | None = None,
        layout: str | None = None,
        expected: ArrayLike | None = None,
        **fields: Any,
    ) -> TensorSpec:
        """An output, by default of the case's type and layout."""
        data_type = data_type or self.io
        layout = layout or ("dense" if self.layout == "repeated" else self.layout)
        fields = laid_out(tensor.dims, data_type, layout) | fields
        if expected is not None:
            self.expected[tensor.uid] = _shaped(expected, tensor.dims)
        return self.output(tensor, name, data_type, **fields)

    def statistics(self, node: Operation, *ports: str) -> None:
        """Make the ports that are set dense outputs of the compute type."""
        for port in ports:
            if (tensor := getattr(node, port)) is not None:
                self.result(tensor, port, self.compute, "dense")

    def virtuals(self, *ports: str) -> dict[str, TensorSpec]:
        return {port: self.virtual() for port in ports}

    def apply(self, mode: str, *inputs: TensorSpec | float, **fields: Any) -> TensorSpec:
        """A pointwise node, by its mode's name. Numbers become constants."""
        operands = [
            each if isinstance(each, TensorSpec) else self.constant(each) for each in inputs
        ]
        return self.pointwise(PointwiseMode[mode], *operands, **fields)

    def share(self, output: TensorSpec, source: TensorSpec) -> None:
        self.in_place[output.uid] = source.uid

    def resize(self, dims: Mapping[TensorSpec, Sequence[int]]) -> None:
        """Run the plan once more, with these tensors dense at these dims."""
        self.overrides.append(
            {
                tensor.uid: (tuple(new), dense_strides(new, axis_order(tensor.strides)))
                for tensor, new in dims.items()
            }
        )

    def graph(self, name: str = "") -> GraphSpec:
        return self.build(name=name, is_override_shape_enabled=bool(self.overrides))


def _shaped(values: ArrayLike, dims: Dims) -> Array:
    array = np.asarray(values)
    is_whole = array.size == np.prod(dims)
    return array.reshape(dims) if is_whole else np.broadcast_to(array, dims)


def sprinkled(dims: Sequence[int], specials: Sequence[float], share: float = 0.3) -> Array:
    """Normal values, of which about `share` are replaced by `specials`, each at least once."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal(dims)
    count = max(len(specials), int(share * values.size))
    values.flat[rng.permutation(values.size)[:count]] = np.resize(specials, count)
    return values


@dataclass(frozen=True)
class Case:
    name: str
    size: Size
    draw: Callable[..., object]
    arguments: tuple[Any, ...] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    io: DataType = DataType.FLOAT
    layout: str = "dense"

    def sketch(self, **changes: Any) -> Sketch:
        sketch = Sketch(self.io, self.layout)
        self.draw(sketch, *self.arguments, **{**self.options, **changes})
        return sketch

    def graph(self) -> GraphSpec:
        return self.sketch().graph(self.name)


def case(
    draw: Callable[..., object],
    *arguments: Any,
    size: Size = Size.SMALL,
    io: DataType = DataType.FLOAT,
    layout: str = "dense",
    **options: Any,
) -> Case:
    """A case named after its function and everything passed to it."""
    words = [draw.__name__, *map(_word, arguments)]
    words += [key if value is True else f"{key}={_word(value)}" for key, value in options.items()]
    if io is not DataType.FLOAT:
        words.append(_word(io))
    if layout != "dense":
        words.append(layout)
    return Case("-".join(words), size, draw, arguments, options, io, layout)


def _word(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_word, value))
    return value.name.lower() if isinstance(value, Enum) else str(value).lower()


def quick_if(condition: object) -> Size:
    return Size.QUICK if condition else Size.SMALL
