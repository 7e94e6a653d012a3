"""Quantization with a scale for each block."""

from hipdnn_backend.model import TYPES, BlockScaleDequantize, BlockScaleQuantize, DataType, Dims
from hipdnn_plugin_sdk.sizes import ceil_div
from hipdnn_providers.compiler.index import Shape
from hipdnn_providers.compiler.ir import Value, apply, clamp, const, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.numbers import convert, round_up
from hipdnn_providers.compiler.tensors import reduce, reshape, view


def _per_element(scale: Value, shape: Shape, blocks: Dims) -> Value:
    return view(scale, shape, lambda i: [n // block for n, block in zip(i, blocks, strict=True)])


@lowers(BlockScaleDequantize)
def dequantize(node: BlockScaleDequantize, lowering: Lowering) -> None:
    x, scale = lowering.read(node.x), lowering.read(node.scale)
    counts = [ceil_div(size, block) for size, block in zip(x.shape, node.blocks, strict=True)]
    lowering.require_shape(scale.shape, counts)
    if node.is_negative_scale:
        scale = apply("pow", 2, -scale)
    lowering.write(node.y, x * _per_element(scale, x.shape, node.blocks))


@lowers(BlockScaleQuantize)
def quantize(node: BlockScaleQuantize, lowering: Lowering) -> None:
    x, axis, block = lowering.read(node.x), node.block_axis, node.block_size
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    block_count = ceil_div(length, block)
    is_whole = isinstance(length, int) and length % block == 0
    grouped = view(
        abs(x),
        (*before, block_count, block, *after),
        lambda i: [*i[:axis], i[axis] * block + i[axis + 1], *i[axis + 2 :]],
        fill=None if is_whole else 0,
    )
    peak = reshape(reduce("max", grouped, [axis + 1]), (*before, block_count, *after))
    target = TYPES[node.y.data_type]
    top = min(target.largest, TYPES[x.data_type].largest)
    lowering.write(node.scale, round_up(apply("exact_div", peak, top), node.scale.data_type))

    y = _divided(node, x, convert(lowering.stored(node.scale), x.data_type))
    # Narrower types saturate by themselves.
    lowering.write(node.y, clamp(y, -top, top) if target.bits > 8 else y)


def _divided(node: BlockScaleQuantize, x: Value, scale: Value) -> Value:
    """Each element over its block's scale: by one reciprocal a block, where y cannot tell."""

    def spread(value: Value) -> Value:
        return _per_element(value, x.shape, node.blocks)

    if node.scale.data_type is DataType.FP8_E8M0:
        return x * spread(apply("exact_div", 1, scale))
    if TYPES[node.y.data_type].bits > 8:
        return where(spread(scale).equals(0), 0, apply("exact_div", x, spread(scale)))
    # The boost keeps the reciprocal of a tiny scale finite.
    boost = where(scale < 2.0**-100, const(2.0**64, x.data_type), 1)
    inverse = where(scale.equals(0), 0, apply("exact_div", 1, scale * boost))
    return x * spread(boost) * spread(inverse)
