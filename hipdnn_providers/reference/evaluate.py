"""A whole graph, node by node, with each tensor rounded to its declared type."""

from collections.abc import Callable, Iterator

import numpy as np

from hipdnn_backend.arrays import Array, round_to, widen
from hipdnn_backend.model import TYPES, DataType, GraphError, GraphSpec, TensorSpec, is_float
from hipdnn_providers.reference import (  # noqa: F401 (each registers its operations)
    attention,
    block_scale,
    convolution,
    matmul,
    norms,
    pointwise,
    reduction,
    resample,
    views,
)
from hipdnn_providers.reference.blocks import by_blocks
from hipdnn_providers.reference.bounded import DOUBLE, SINGLE, Bounded, apply
from hipdnn_providers.reference.operands import EVALUATORS, Operands


def evaluate(
    graph: GraphSpec,
    read_input: Callable[[TensorSpec], Array],
    *,
    with_errors: bool = False,
    noise: np.random.Generator | None = None,
) -> Iterator[tuple[TensorSpec, Bounded]]:
    """Each output of a validated graph. Raises GraphError for index data that is out of range.

    With `noise`, each node errs at random by up to its own bound, as a poor but correct kernel may.
    """
    is_tracking = with_errors or noise is not None
    held: dict[int, Bounded] = {}
    last_uses = {tensor.uid: node for node in graph.nodes for _, tensor in node.ports()}

    def load(tensor: TensorSpec) -> Bounded:
        if tensor.uid not in held:
            if tensor.value is None:
                value = widen(read_input(tensor))
            else:
                value = round_to(np.full(tensor.dims, tensor.value), tensor.data_type)
            error = np.broadcast_to(0.0, value.shape) if is_tracking else None
            held[tensor.uid] = Bounded(value, error)
        return held[tensor.uid]

    for node in graph.nodes:
        precision = DOUBLE if node.compute_data_type is DataType.DOUBLE else SINGLE
        with np.errstate(all="ignore"):
            try:
                results = EVALUATORS[type(node)](node, Operands(graph, load, precision))
            except GraphError as error:
                raise GraphError(f"{node.label}: {error}") from None
            for field, tensor in node.ports("output"):
                result = results[field.name].reshape(tensor.dims)
                held[tensor.uid] = _store(_disturb(result, noise) if noise else result, tensor)
        del results
        yield from ((out, held[out.uid]) for out in node.output_tensors if not out.virtual)
        for _, tensor in node.ports():
            if last_uses[tensor.uid] is node:
                held.pop(tensor.uid, None)


def _disturb(result: Bounded, noise: np.random.Generator) -> Bounded:
    if result.error is None or result.value.dtype == np.int64:
        return result.exact(result.value)
    reach = np.where(np.isfinite(result.error), result.error, 0.0)
    return result.exact(result.value + reach * noise.uniform(-1, 1, result.shape))


def _store(result: Bounded, tensor: TensorSpec) -> Bounded:
    """Rounding is a step like any other: the error becomes 0 where no value in reach crosses it."""
    data_type = tensor.data_type
    if data_type is DataType.DOUBLE:
        return Bounded(round_to(result.value, data_type), result.error)

    def block(part: Bounded) -> tuple[Bounded]:
        stored = apply(lambda values: round_to(values, data_type), part)
        if stored.error is None or is_float(data_type):
            return (stored,)
        info = TYPES[data_type]
        return (Bounded(stored.value, np.minimum(stored.error, float(info.largest - info.lowest))),)

    return by_blocks(block, [result], range(tensor.rank))[0]
