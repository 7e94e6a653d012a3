"""Matrix products, alone and with what commonly surrounds them."""

from collections.abc import Iterator

from hipdnn_backend import model
from hipdnn_backend.model import TYPES, DataType, Dims, TensorSpec
from hipdnn_plugin_sdk.testing.families import block_scale, extension, fusion, norm
from hipdnn_plugin_sdk.testing.sketch import (
    FLOATS,
    LAYOUTS,
    NON_FINITE,
    Case,
    Size,
    Sketch,
    case,
    quick_if,
    sprinkled,
)


def add_matmul(sketch: Sketch, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return sketch.add(model.Matmul, a=a, b=b).c


def add_linear(sketch: Sketch, x: TensorSpec, width: int) -> TensorSpec:
    dims = (1,) * (x.rank - 2) + (x.dims[-1], width)
    return add_matmul(sketch, x, sketch.tensor("weight", dims, layout="swapped"))


def product(
    sketch: Sketch,
    a: Dims,
    b: Dims,
    layouts: tuple[str | None, ...] = (None,) * 3,
    other: DataType | None = None,
    out: DataType | None = None,
) -> None:
    operands = sketch.tensor("a", a, None, layouts[0]), sketch.tensor("b", b, other, layouts[1])
    sketch.result(add_matmul(sketch, *operands), "c", out, layouts[2])


def bias_gelu_add(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    y = add_linear(sketch, sketch.tensor("x", (2, rows, depth)), width)
    y = sketch.apply("GELU_FWD", sketch.apply("ADD", y, sketch.tensor("bias", (width,))))
    sketch.result(sketch.apply("ADD", y, sketch.tensor("skip", y.dims)))


def swiglu(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    x = sketch.tensor("x", (rows, depth))
    gate = sketch.apply("SWISH_FWD", add_linear(sketch, x, width))
    sketch.result(sketch.apply("MUL", gate, add_linear(sketch, x, width)))


def norm_then_product(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    x = norm.add_layernorm(sketch, sketch.tensor("x", (rows, depth)))
    x = sketch.apply("IDENTITY", x, out_0=sketch.virtual(sketch.io))
    sketch.result(fusion.add_softmax(sketch, add_linear(sketch, x, width), 1))


def with_prologues(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    """Past the end of a tile the operands must be 0, and not what the prologue makes of 0."""
    a, b = (
        sketch.apply("SIGMOID_FWD", sketch.tensor(name, dims), out_0=sketch.virtual(sketch.io))
        for name, dims in (("a", (rows, depth)), ("b", (depth, width)))
    )
    sketch.result(add_matmul(sketch, a, b))


def then_quantize(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    y = add_linear(sketch, sketch.tensor("x", (rows, depth)), width)
    block_scale.write_quantized(sketch, block_scale.add_quantize(sketch, y, block=16))


def split_heads(sketch: Sketch, rows: int, depth: int, width: int) -> None:
    y = add_linear(sketch, sketch.tensor("x", (rows, depth)), width)
    heads = extension.add_reshape(sketch, y, (rows, 2, width // 2))
    sketch.result(extension.add_transpose(sketch, heads, (1, 0, 2)))


def block_scaled(sketch: Sketch, narrow: DataType, rows: int, depth: int, width: int) -> None:
    a = block_scale.add_dequantize(sketch, sketch.tensor("a", (rows, depth), narrow))
    b = sketch.tensor("b", (depth, width), narrow, "swapped")
    sketch.result(add_matmul(sketch, a, block_scale.add_dequantize(sketch, b, block=(32, 1))))


def constant_operand(sketch: Sketch) -> None:
    filled = sketch.apply("IDENTITY", 0.5, out_0=sketch.virtual(sketch.io, (5, 21)))
    sketch.result(add_linear(sketch, filled, 9))


def non_finite(sketch: Sketch) -> None:
    a = sketch.tensor("a", (9, 5), values=sprinkled((9, 5), NON_FINITE, 0))
    sketch.result(add_linear(sketch, a, 7))


def override(sketch: Sketch) -> None:
    a, b = sketch.tensor("a", (3, 40, 24)), sketch.tensor("b", (1, 24, 20))
    c = sketch.result(sketch.apply("RELU_FWD", add_matmul(sketch, a, b)))
    for batch, rows, depth, width in ((1, 40, 24, 20), (3, 7, 24, 20), (2, 17, 9, 3)):
        sketch.resize({a: (batch, rows, depth), b: (1, depth, width), c: (batch, rows, width)})


def cases() -> Iterator[Case]:
    half = DataType.HALF
    for io in (*FLOATS, DataType.DOUBLE):
        yield case(product, (17, 35), (35, 9), io=io, size=quick_if(io in FLOATS))
        yield case(product, (2, 64, 96), (2, 96, 48), io=io)
    for layout in (*LAYOUTS[1:], "repeated"):
        yield case(product, (2, 9, 24), (2, 24, 16), io=half, layout=layout)
    for layouts in (("swapped", "dense", "dense"), ("dense", "swapped", "dense"), ("swapped",) * 3):
        yield case(product, (24, 40), (40, 16), layouts, io=half)
    for a, b in (((1, 1), (1, 1)), ((1, 70), (70, 33)), ((33, 70), (70, 1)), ((9, 1), (1, 9))):
        yield case(product, a, b)
    yield case(product, (2, 6, 5, 7), (4, 3, 7, 3), size=Size.QUICK)
    yield case(product, (3, 1, 5, 7), (1, 2, 7, 3))
    for narrow in block_scale.NARROW[:4]:
        yield case(product, (17, 64), (64, 24), io=narrow, out=DataType.BFLOAT16)
    yield case(
        product,
        (17, 64),
        (64, 24),
        io=DataType.FP8_E4M3,
        other=DataType.FP8_E5M2,
        out=DataType.FLOAT,
    )
    for io in (DataType.INT8, DataType.UINT8, DataType.INT32):
        yield case(product, (17, 70), (70, 24), io=io, out=DataType.INT32)
    for other in (DataType.FLOAT, DataType.BFLOAT16, DataType.INT8):
        yield case(product, (17, 35), (35, 9), io=half, other=other, out=DataType.FLOAT)
    for fused in (
        bias_gelu_add,
        swiglu,
        norm_then_product,
        with_prologues,
        then_quantize,
        split_heads,
    ):
        yield case(fused, 9, 21, 32, size=Size.QUICK)
        yield case(fused, 33, 48, 32, io=half)
        yield case(fused, 515, 384, 320, io=DataType.BFLOAT16, size=Size.MEDIUM)
    for narrow in (DataType.FP8_E4M3, DataType.FP6_E3M2, DataType.FP4_E2M1):
        yield case(block_scaled, narrow, 9, 64, 16, io=half, size=quick_if(TYPES[narrow].bits == 8))
        yield case(block_scaled, narrow, 256, 512, 144, io=DataType.BFLOAT16, size=Size.MEDIUM)
    for rows, depth, width in (
        (1031, 517, 771),
        (1, 4096, 1000),
        (8, 20_000, 24),
        (512, 1024, 512),
    ):
        yield from (
            case(product, (rows, depth), (depth, width), io=io, size=Size.MEDIUM)
            for io in FLOATS[:2]
        )
    yield case(product, (70_000, 2, 3), (70_000, 3, 2), size=Size.MEDIUM)
    yield case(
        product, (256, 1024), (1024, 256), io=DataType.INT8, out=DataType.INT32, size=Size.MEDIUM
    )
    yield case(constant_operand, size=Size.QUICK)
    yield from (case(non_finite), case(override, io=half))
