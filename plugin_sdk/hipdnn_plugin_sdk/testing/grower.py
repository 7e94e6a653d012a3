"""The state of a random graph while it grows."""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hipdnn_backend.model import DataType, Dims, TensorSpec, is_float, replaceable_inputs
from hipdnn_backend.model.operation import broadcasts_to
from hipdnn_plugin_sdk.testing.sketch import FLOATS, LAYOUTS, Sketch

SIZES = (1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 33)
LARGE_SIZES = (*SIZES, 64, 67, 130, 256, 1025, 5003)
_MOST_ELEMENTS = {False: 2**11, True: 2**19}
# Values are scaled down before they could pass this, so that none overflows half precision.
TAME = 50.0


class _Value(NamedTuple):
    tensor: TensorSpec
    size: float = 1.0
    """Roughly how large its elements are."""


class Grower:
    """Adds one step after another, each on a float value that earlier ones made."""

    def __init__(self, sketch: Sketch, seed: int, large: bool) -> None:
        self.sketch = sketch
        self.rng = random.Random(seed)
        self.large = large
        self.values: list[_Value] = []
        self.finals: list[TensorSpec] = []
        sketch.io = self.pick((*FLOATS, *FLOATS, *FLOATS, DataType.FLOAT, DataType.DOUBLE))
        if sketch.io is DataType.DOUBLE:
            sketch.compute = DataType.DOUBLE
        self.usual_layout = self.pick(("dense", "dense", "last"))
        self.vary()

    def pick[Choice](self, choices: Sequence[Choice]) -> Choice:
        return self.rng.choice(choices)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def vary(self) -> None:
        """Choose the layout of the next step's new inputs, and the type of its results."""
        sketch = self.sketch
        sketch.layout = (
            self.pick((*LAYOUTS, "repeated")) if self.chance(0.25) else self.usual_layout
        )
        sketch.intermediate = self.pick((sketch.compute, sketch.compute, sketch.io))

    def dims(self, rank: int) -> Dims:
        most = _MOST_ELEMENTS[self.large]
        least = min(most // 16, max(LARGE_SIZES) ** rank) if self.large else 2
        while True:
            dims = tuple(self.pick(LARGE_SIZES if self.large else SIZES) for _ in range(rank))
            if least <= math.prod(dims) <= most:
                return dims

    def fresh(self, dims: Sequence[int]) -> _Value:
        data_type = self.pick(FLOATS) if self.chance(0.1) else None
        return _Value(self.sketch.tensor(f"x{len(self.values)}", dims, data_type))

    def operand(self, *ranks: int, fits: Callable[[Dims], object] = bool) -> _Value:
        """Usually the latest value that fits, sometimes an older one, else a new input."""
        most = 4 * _MOST_ELEMENTS[self.large]
        fitting = [
            value
            for value in self.values
            if value.tensor.rank in ranks
            and value.tensor.volume <= most
            and fits(value.tensor.dims)
        ]
        if fitting:
            return fitting[-1] if self.chance(0.7) else self.pick(fitting)
        while not fits(dims := self.dims(self.pick(ranks))):
            pass
        self.values.append(self.fresh(dims))
        return self.values[-1]

    def partner(self, dims: Dims, *, broadcast: bool = True) -> _Value:
        """Another operand for a value of these dims."""
        known = [
            value
            for value in self.values
            if value.tensor.dims == dims or (broadcast and broadcasts_to(value.tensor.dims, dims))
        ]
        if known and self.chance(0.5):
            return self.pick(known)
        if not broadcast or self.chance(0.4):
            return self.fresh(dims)
        if self.chance(0.3):
            scalar = self.sketch.host_scalar("s") if self.chance(0.3) else None
            return _Value(scalar or self.sketch.constant(self.pick((0.5, -1.25, 0.3))))
        thinned = [self.pick((1, size)) for size in dims]
        first_axis = self.pick((0, 0, len(dims) - 1))
        return self.fresh(thinned[first_axis:])

    def keep(self, tensor: TensorSpec, size: float = 1.0) -> None:
        if size > TAME:
            tensor, size = self.sketch.apply("MUL", tensor, 1 / size), 1.0
        self.values.append(_Value(tensor, max(size, 1.0)))

    def finish(self) -> None:
        """Whatever nothing reads becomes an output, and so do a few values that something does."""
        sketch = self.sketch
        read = {tensor.uid for node in sketch.nodes for tensor in node.input_tensors}
        made = [value.tensor for value in self.values if value.tensor.virtual]
        written = [tensor for tensor in made if tensor.uid not in read or self.chance(0.15)]
        for position, tensor in enumerate(written + self.finals):
            self.vary()
            is_free = tensor.uid not in read and is_float(tensor.data_type)
            sketch.result(tensor, f"y{position}", sketch.io if is_free else tensor.data_type)
        self._share_buffers()

    def _share_buffers(self) -> None:
        """Write most of the outputs that may be in place over an input."""
        graph = self.sketch.graph().validated()
        for uid, replaceable in replaceable_inputs(graph).items():
            output = graph.tensors[uid]
            free = sorted(replaceable.difference(self.sketch.in_place.values()))
            sources = [graph.tensors[each] for each in free]
            aligned = [source for source in sources if source.alignment >= output.alignment]
            if aligned and self.chance(0.75):
                self.sketch.share(output, self.pick(aligned))
