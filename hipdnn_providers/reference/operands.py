"""How a family's function is registered, and how it reads its node's tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hipdnn_backend.arrays import Array
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Operation, TensorSpec, is_float
from hipdnn_providers.reference.bounded import SINGLE, Bounded, Precision, contract

type Results = Mapping[str, Bounded]
"""By output port, before rounding. Ports that the node leaves unset are ignored."""


EVALUATORS: dict[type[Operation], Callable[[Any, "Operands"], Results]] = {}


def evaluates[Evaluator: Callable[..., Results]](
    *kinds: type[Operation],
) -> Callable[[Evaluator], Evaluator]:
    def register(function: Evaluator) -> Evaluator:
        EVALUATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclass(frozen=True)
class Operands:
    graph: GraphSpec
    load: Callable[[TensorSpec], Bounded]
    precision: Precision
    _converted: dict[int, Bounded] = field(default_factory=dict)

    def raw(self, tensor: TensorSpec) -> Bounded:
        """The stored values: int64 for integers and booleans."""
        held = self.load(tensor)
        return Bounded(held.value, held.error, self.precision)

    def array(self, tensor: TensorSpec) -> Array:
        return self.load(tensor).value

    def __call__(self, tensor: TensorSpec) -> Bounded:
        """As an operand of floating-point arithmetic, which may be narrower than the tensor."""
        if tensor.uid not in self._converted:
            self._converted[tensor.uid] = self._convert(tensor)
        return self._converted[tensor.uid]

    def _convert(self, tensor: TensorSpec) -> Bounded:
        held = self.raw(tensor)
        value = held.value.astype(np.float64, copy=False)
        result = Bounded(value, held.error, self.precision)
        is_wider = tensor.data_type in (DataType.DOUBLE, DataType.INT32, DataType.INT64)
        if is_wider and self.precision is SINGLE:
            return result.loosened(lambda: np.abs(value.astype(np.float32) - value))
        return result

    def scalar(self, tensor: TensorSpec) -> Bounded:
        return self(tensor).reshape((1,))

    def coarseness(self, *tensors: TensorSpec) -> float:
        """How much worse than float32 a product of these may be accumulated.

        Matrix units truncate as they add, and those for FP8 keep only about 14 bits.
        """
        bits = min(self._narrowest_bits(tensor) for tensor in tensors)
        if bits > 16 or self.precision is not SINGLE:
            return 1.0
        return 4.0 if bits > 8 else 128.0

    def _narrowest_bits(self, tensor: TensorSpec) -> int:
        bits = TYPES[tensor.data_type].bits
        producer = self.graph.producers.get(tensor.uid)
        sources = producer.input_tensors if producer else ()
        # A wide tensor made from a narrow one, as by dequantizing, may be held in 16 bits.
        return min([bits, *(max(TYPES[source.data_type].bits, 16) for source in sources)])

    def product(
        self,
        function: Callable[[Array, Array], Array],
        left: TensorSpec,
        right: TensorSpec,
        count: int,
    ) -> Bounded:
        """A bilinear function of two tensors. Integers accumulate in int32, and wrap."""
        if is_float(left.data_type) or is_float(right.data_type):
            return contract(function, self(left), self(right), count, self.coarseness(left, right))
        if max(TYPES[left.data_type].bits, TYPES[right.data_type].bits) > 8:
            exact = contract(function, self.raw(left), self.raw(right), count)
        else:
            # Float64 holds such sums exactly, and NumPy multiplies it far faster than integers.
            exact = contract(function, self(left), self(right), count, coarseness=0.0)
        wrapped = exact.value.astype(np.int64).astype(np.int32).astype(np.int64)
        return Bounded(wrapped, None if exact.error is None else np.floor(exact.error))
