"""Views, concatenation, gather and the functions that hipDNN's pointwise modes lack."""

from hipdnn_backend.model import (
    TYPES,
    Concatenate,
    Cos,
    Gather,
    Mod,
    Pow,
    Reshape,
    Slice,
    Transpose,
    is_float,
)
from hipdnn_plugin_sdk import sizes
from hipdnn_plugin_sdk.sizes import Size, declared, product
from hipdnn_providers.compiler import tensors
from hipdnn_providers.compiler.index import Index, Lookup
from hipdnn_providers.compiler.ir import Value, apply, size_value, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.lowering.pointwise import exact_operands, integer_division
from hipdnn_providers.compiler.numbers import convert, is_code, widen


@lowers(Reshape)
def reshape(node: Reshape, lowering: Lowering) -> None:
    x = lowering.stored(node.x)
    shape = list(lowering.dims(node.y))
    if node.y.virtual:
        # Nobody overrides a virtual tensor. Dims that x has at either end follow x's, and the
        # outermost of the others takes up the rest.
        free = [axis for axis, size in enumerate(shape) if size != 1]
        own = [size for size in x.shape if size != 1]
        for end in (-1, 0):
            while free and own and declared(own[end]) == shape[free[end]]:
                shape[free.pop(end)] = own.pop(end)
        if free:
            shape[free[0]] = product(own) // product(shape[axis] for axis in free[1:])
    lowering.require_equal(product(shape), product(x.shape))
    lowering.write(node.y, _reshaped(x, shape, lowering))


def _reshaped(x: Value, shape: list[Size], lowering: Lowering) -> Value:
    # Runs of axes are matched by their declared volumes, which overrides must keep equal.
    own = {declared(product(x.shape[:end])): product(x.shape[:end]) for end in range(x.rank)}
    for end in range(len(shape)):
        leading = product(shape[:end])
        lowering.require_equal(leading, own.get(declared(leading), leading))
    return tensors.reshape(x, shape)


@lowers(Transpose)
def transpose(node: Transpose, lowering: Lowering) -> None:
    lowering.write(node.y, tensors.transpose(lowering.stored(node.x), node.permutation))


@lowers(Slice)
def take_slice(node: Slice, lowering: Lowering) -> None:
    x = lowering.stored(node.x)
    shape = []
    for size, stop, length in zip(x.shape, node.stop, node.y.dims, strict=True):
        is_whole = length == declared(size)
        shape.append(size if is_whole else length)
        if not is_whole:
            lowering.require(sizes.apply("le", stop, size), "the slice exceeds the overridden dims")
    steps = list(zip(node.start, node.step, strict=True))
    lowering.write(
        node.y,
        tensors.view(x, shape, lambda i: [i[n] * step + at for n, (at, step) in enumerate(steps)]),
    )


def _fillable(value: Value) -> Value:
    """The value in a type that has a constant 0."""
    return widen(value) if is_code(value.data_type) else value


def _running_totals(lengths: list[Size]) -> list[Size]:
    """Summed by halves, so that an expression of many overridden lengths stays shallow."""
    if len(lengths) == 1:
        return lengths
    half = len(lengths) // 2
    first, second = _running_totals(lengths[:half]), _running_totals(lengths[half:])
    return first + [first[-1] + total for total in second]


@lowers(Concatenate)
def concatenate(node: Concatenate, lowering: Lowering) -> None:
    axis = node.axis
    parts = [_fillable(convert(lowering.stored(part), node.y.data_type)) for part in node.parts]
    shape = list(parts[0].shape)
    *starts, shape[axis] = _running_totals([part.shape[axis] for part in parts])
    position = tensors.iota(shape, lambda i: i[axis])

    def placed(part: Value, start: Size) -> Value:
        for other, size in enumerate(part.shape):
            if other != axis:
                lowering.require_equal(size, shape[other])
        return tensors.view(part, shape, lambda i: [*i[:axis], i[axis] - start, *i[axis + 1 :]], 0)

    joined = placed(parts[0], 0)
    for part, start in zip(parts[1:], starts, strict=True):
        joined = where(position < size_value(start), joined, placed(part, start))
    lowering.write(node.y, joined)


@lowers(Gather)
def gather(node: Gather, lowering: Lowering) -> None:
    x, axis = _fillable(lowering.stored(node.x)), node.axis
    index = widen(lowering.stored(node.index))
    if TYPES[node.index.data_type].signed:
        index = where(index < 0, index + size_value(x.shape[axis]), index)
    after = x.shape[axis + 1 :]
    lookup = Index.of(Lookup(tensors.reshape(index, index.shape + (1,) * len(after))))
    shape = x.shape[:axis] + index.shape + after
    taken = tensors.view(x, shape, lambda i: [*i[:axis], lookup, *i[axis + index.rank :]], 0)
    lowering.write(node.y, taken)


@lowers(Cos, Pow, Mod)
def function(node: Cos | Pow | Mod, lowering: Lowering) -> None:
    inputs = node.input_tensors
    if isinstance(node, Mod) and not any(is_float(tensor.data_type) for tensor in inputs):
        result = integer_division("rem", *exact_operands(lowering, inputs))
    else:
        op = {Cos: "cos", Pow: "pow", Mod: "rem"}[type(node)]
        result = apply(op, *map(lowering.read, inputs))
    lowering.write(node.y, lowering.broadcast(result, node.y))
