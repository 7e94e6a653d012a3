"""Small graphs that between them reach every schedule of convolution and matmul."""

import functools

from hipdnn_backend import model
from hipdnn_backend.model import (
    ConvolutionMode,
    DataType,
    GraphBuilder,
    PointwiseMode,
    Window,
    channels_last_order,
    dense_strides,
)
from hipdnn_plugin_sdk.sizes import ceil_div

BF16, HALF, FLOAT = DataType.BFLOAT16, DataType.HALF, DataType.FLOAT
E4M3, INT8 = DataType.FP8_E4M3, DataType.INT8


def finish(builder, y, epilogue, data_type=None, **fields):
    if epilogue:
        bias = builder.input("bias", [size if n == 1 else 1 for n, size in enumerate(y.dims)])
        residual = builder.input("residual", y.dims, strides=y.strides)
        y = builder.pointwise(PointwiseMode.ADD, y, bias)
        y = builder.pointwise(PointwiseMode.ADD, y, residual)
        y = builder.pointwise(PointwiseMode.RELU_FWD, y)
    builder.output(y, "result", data_type)
    return builder.build(**fields)


def convolution(
    direction,
    image,
    filters,
    size,
    stride=1,
    dilation=1,
    groups=1,
    padding=None,
    data_type=BF16,
    last=True,
    flip=False,
    epilogue=False,
    **fields,
):
    """`padding` is (pre, post) for every axis; by default it keeps the image's size."""
    count = len(image) - 2
    sizes, strides = (n if isinstance(n, tuple) else (n,) * count for n in (size, stride))
    paddings = [padding or (dilation * (size // 2),) * 2 for size in sizes]
    windows = [
        Window(size, step, dilation, *pair)
        for size, step, pair in zip(sizes, strides, paddings, strict=True)
    ]
    places = map(Window.positions, windows, image[2:])
    dims = {
        "x": image,
        "w": (filters, image[1] // groups, *sizes),
        "y": (image[0], filters, *places),
    }
    order = channels_last_order(len(image)) if last else None
    builder = GraphBuilder(data_type)
    kind, inputs, result = {
        "forward": (model.ConvolutionFwd, ("x", "w"), "y"),
        "data": (model.ConvolutionBwd, ("dy", "w"), "dx"),
        "weights": (model.ConvolutionWrw, ("x", "dy"), "dw"),
    }[direction]
    ports = {name: builder.input(name, dims[name[-1]], order=order) for name in inputs}
    shape = dims[result[-1]]
    ports[result] = builder.virtual(dims=shape, strides=dense_strides(shape, order))
    node = builder.add(
        kind,
        **ports,
        pre_padding=tuple(window.pre for window in windows),
        post_padding=tuple(window.post for window in windows),
        stride=strides,
        dilation=(dilation,) * count,
        conv_mode=ConvolutionMode.CONVOLUTION if flip else ConvolutionMode.CROSS_CORRELATION,
    )
    output_type = {INT8: DataType.INT32, E4M3: BF16}.get(data_type)
    return finish(builder, node.output_tensors[0], epilogue, output_type, **fields)


def matrix(builder, name, dims, is_transposed, data_type=None):
    order = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2] if is_transposed else None
    return builder.input(name, dims, data_type, order=order)


def matmul(m, n, k, batches=((), ()), types=(BF16, BF16), transposed="b", epilogue=False, **fields):
    builder = GraphBuilder(types[0] if types[0] in (HALF, FLOAT) else BF16)
    a = matrix(builder, "a", (*batches[0], m, k), "a" in transposed, types[0])
    b = matrix(builder, "b", (*batches[1], k, n), "b" in transposed, types[1])
    c = builder.add(model.Matmul, a=a, b=b).c
    return finish(builder, c, epilogue, DataType.INT32 if types == (INT8, INT8) else None, **fields)


def gated(m, n, k):
    builder = GraphBuilder(BF16)
    x = builder.input("x", (m, k))
    gate, up = (
        builder.add(model.Matmul, a=x, b=matrix(builder, name, (k, n), True)).c
        for name in ("gate", "up")
    )
    gate = builder.pointwise(PointwiseMode.SWISH_FWD, gate)
    return finish(builder, builder.pointwise(PointwiseMode.MUL, gate, up), False)


def activated(m, n, k, mode=PointwiseMode.GELU_FWD):
    builder = GraphBuilder(BF16)
    b = matrix(builder, "b", (k, n), True)
    c = builder.add(model.Matmul, a=builder.input("a", (m, k)), b=b).c
    c = builder.pointwise(PointwiseMode.ADD, c, builder.input("bias", (1, n)))
    return finish(builder, builder.pointwise(mode, c), False)


def block_scaled(m, n, k, data_type, scale_type=DataType.FP8_E8M0, block=32):
    builder = GraphBuilder(BF16)

    def dequantized(name, dims, blocks):
        scale_dims = [ceil_div(size, step) for size, step in zip(dims, blocks, strict=True)]
        x = matrix(builder, name, dims, name == "b", data_type)
        scale = matrix(builder, f"{name}_scale", scale_dims, name == "b", scale_type)
        return builder.add(model.BlockScaleDequantize, x=x, scale=scale, block_size=blocks).y

    a, b = dequantized("a", (m, k), (1, block)), dequantized("b", (k, n), (block, 1))
    return finish(builder, builder.add(model.Matmul, a=a, b=b).c, False)


def scaled_by_row(m, n, k):
    builder = GraphBuilder(BF16)
    a, b = matrix(builder, "a", (m, k), False, E4M3), matrix(builder, "b", (k, n), True, E4M3)
    a = builder.pointwise(PointwiseMode.MUL, a, builder.input("a_scale", (m, 1), FLOAT))
    b = builder.pointwise(PointwiseMode.MUL, b, builder.input("b_scale", (1, 1), FLOAT))
    return finish(builder, builder.add(model.Matmul, a=a, b=b).c, False)


def layer(*sizes, **settings):
    return lambda direction, **more: convolution(direction, *sizes, **settings | more)


LAYERS = {
    "3x3": layer((2, 32, 9, 7), 48, 3, epilogue=True),
    "3x3_first": layer((2, 32, 9, 7), 48, 3, last=False, epilogue=True),
    "1x1": layer((3, 64, 6, 6), 40, 1, epilogue=True),
    "1x1_first": layer((3, 64, 8, 8), 40, 1, last=False, data_type=HALF),
    "1x1_strided": layer((2, 32, 8, 7), 32, 1, stride=2, epilogue=True),
    "strided": layer((2, 24, 10, 9), 16, 3, stride=2, epilogue=True),
    "dilated": layer((1, 16, 13, 14), 24, (3, 2), stride=(2, 3), dilation=2),
    "flipped": layer((2, 5, 7, 8), 7, (2, 3), padding=(2, 0), flip=True),
    "float32": layer((2, 18, 6, 5), 20, 3, data_type=FLOAT),
    "int8": layer((2, 32, 6, 5), 32, 3, data_type=INT8),
    "fp8": layer((2, 32, 6, 5), 32, 3, data_type=E4M3),
    "line": layer((2, 16, 33), 16, 5, stride=3, last=False),
    "volume": layer((1, 16, 4, 5, 6), 16, 3, stride=(1, 2, 1)),
    "stem": layer((2, 3, 20, 18), 32, 7, stride=2, epilogue=True),
    "stem_first": layer((2, 3, 15, 15), 16, 3, last=False),
    "patches": layer((2, 3, 32, 32), 24, 16, stride=16, padding=(0, 0)),
    "deep": layer((1, 256, 3, 3), 32, 3, epilogue=True),
    "wide_groups": layer((2, 64, 6, 6), 96, 3, groups=2),
    "small_groups": layer((2, 64, 6, 7), 64, 3, groups=16, epilogue=True),
    "odd_groups": layer((2, 9, 6, 7), 15, 3, stride=2, groups=3, last=False),
    "depthwise": layer((2, 24, 11, 9), 24, 3, groups=24, epilogue=True),
    "depthwise_strided": layer((2, 16, 12, 9), 16, 5, stride=2, groups=16),
    "depthwise_first": layer((2, 6, 10, 16), 6, 3, groups=6, last=False),
    "depthwise_doubling": layer((1, 8, 9, 9), 16, 3, dilation=2, groups=8),
    "depthwise_line": layer((2, 16, 40), 16, 4, groups=16, padding=(3, 0)),
}

PANELS = [
    {"product.feed": "descriptors", "product.columns": columns, "product.transpose": switch}
    for columns, switch in ((192, "off"), (320, "on"), (320, "off"))
]
"""Knobs that give a tile two accumulators side by side."""

CASES = {
    **{
        f"{direction}_{name}": functools.partial(make, direction)
        for name, make in LAYERS.items()
        for direction in ("forward", "data", "weights")
    },
    "matmul": functools.partial(matmul, 150, 136, 200, epilogue=True),
    "matmul_wide": functools.partial(matmul, 136, 584, 72, transposed="", epilogue=True),
    "matmul_odd": functools.partial(matmul, 37, 29, 51, transposed="a", types=(HALF, HALF)),
    "matmul_row_major": functools.partial(matmul, 256, 256, 128, transposed=""),
    "matmul_long_steps": functools.partial(matmul, 600, 392, 1000, transposed="", epilogue=True),
    "matmul_float32": functools.partial(matmul, 70, 40, 100, types=(FLOAT, FLOAT)),
    "matmul_batched": functools.partial(matmul, 33, 40, 48, batches=((2, 6), (1, 2))),
    "matmul_shared_weights": functools.partial(matmul, 19, 64, 64, batches=((5,), (1,))),
    "matmul_skinny": functools.partial(matmul, 2, 64, 4104, epilogue=True),
    "matmul_one_column": functools.partial(matmul, 100, 1, 96),
    "matmul_outer": functools.partial(matmul, 40, 24, 1),
    "matmul_fp8": functools.partial(matmul, 70, 48, 160, types=(E4M3, DataType.FP8_E5M2)),
    "matmul_fp8_fnuz": functools.partial(matmul, 70, 48, 96, types=(DataType.FP8_E4M3_FNUZ,) * 2),
    "matmul_int8": functools.partial(matmul, 70, 48, 160, types=(INT8, INT8), transposed=""),
    "matmul_int8_weights": functools.partial(matmul, 8, 64, 256, types=(BF16, INT8)),
    "matmul_mixed": functools.partial(matmul, 20, 24, 40, types=(HALF, BF16)),
    "matmul_gated": functools.partial(gated, 130, 96, 128),
    "matmul_gelu": functools.partial(activated, 130, 96, 64),
    "matmul_mxfp8": functools.partial(block_scaled, 48, 40, 128, E4M3),
    "matmul_mxfp4": functools.partial(block_scaled, 48, 40, 128, DataType.FP4_E2M1),
    "matmul_scaled_by_row": functools.partial(scaled_by_row, 48, 40, 128),
}
