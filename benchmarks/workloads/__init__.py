"""The benchmark's rows, in groups. N, C and M are the headline groups."""

from collections.abc import Callable, Iterator

from benchmarks.workloads import attention, convolution, drawn, matmul, memory, norms
from benchmarks.workloads.base import Setup, Workload
from benchmarks.workloads.convolution import Shape

__all__ = ["GROUPS", "Setup", "Workload"]


def _normalisation(setup: Setup) -> Iterator[Workload]:
    for layout in ("nchw", "nhwc"):
        yield norms.bn_infer_relu(setup, (64, 256, 56, 56), layout)
        yield norms.bn_train_relu(setup, (64, 256, 56, 56), layout)
        yield norms.drelu_bn_bwd(setup, (64, 256, 56, 56), layout)
        yield norms.bn_train_relu(setup, (64, 128, 28, 28), layout)
        yield norms.bn_train_relu(setup, (64, 256, 14, 14), layout)
        yield norms.drelu_bn_bwd(setup, (64, 256, 14, 14), layout)
        yield norms.bn_train_relu(setup, (64, 2048, 7, 7), layout)
    for width in (768, 4096):
        yield norms.layernorm(setup, 16384, width)
        yield norms.layernorm_bwd(setup, 16384, width)
    yield norms.add_rmsnorm(setup, 16384, 4096)
    yield memory.pool(setup, "max", (64, 64, 112, 112), 3, 2, "nhwc")


def _square(setup: Setup, batch: int, channels: int, length: int) -> tuple[int, ...]:
    return setup.batched(batch, channels, length, length)


def _convolution(setup: Setup) -> Iterator[Workload]:
    def fused(shape: Shape, *middle: str) -> Workload:
        return convolution.forward(setup, shape, "bias", *middle, "relu")

    for layout in ("nhwc", "nchw"):
        yield fused(Shape(_square(setup, 64, 128, 28), 128, 3, layout=layout))
        yield fused(Shape(_square(setup, 64, 64, 56), 256, 1, layout=layout), "add")
        yield fused(Shape(_square(setup, 64, 3, 224), 64, 7, 2, layout=layout))
        yield fused(Shape(_square(setup, 64, 144, 56), 144, 3, groups=144, layout=layout))
    yield fused(Shape(_square(setup, 64, 512, 7), 512, 3))
    yield fused(Shape(_square(setup, 64, 96, 56), 96, 7, groups=96))
    yield fused(Shape(_square(setup, 64, 128, 56), 128, 3, groups=32))
    for of in "xw":
        yield convolution.gradient(setup, Shape(_square(setup, 64, 128, 28), 128, 3), of)


def _matrix(setup: Setup) -> Iterator[Workload]:
    side = setup.pick(4096, 1024)
    yield matmul.matmul(setup, side, side, side)
    yield matmul.matmul_bias_gelu(setup, *setup.batched(16384, 3072, 768))
    yield matmul.swiglu(setup, *setup.batched(4096, 5632, 2048))
    yield attention.sdpa(setup, (4, 32, setup.pick(4096, 512), 128), is_causal=True)
    yield attention.sdpa(setup, setup.batched(64, 12, 197, 64))
    yield attention.sdpa_decode(setup, 32, (setup.pick(8, 4), 8, setup.pick(4096, 512), 128))


def _more_memory(setup: Setup) -> Iterator[Workload]:
    yield memory.reduction(setup, "sum", (16384, 4096), (1,))
    yield memory.reduction(setup, "sum", (16384, 4096), (0,))
    yield memory.reduction(setup, "sum", (3000, 1000), (0,))
    yield memory.reduction(setup, "max", (9000, 5003), (0, 1))
    yield memory.reduction(setup, "max", (50000, 72), (1,))
    yield memory.reduction(setup, "mean", (64, 2048, 7, 7), (2, 3), "nhwc")
    yield memory.reduction(setup, "mean", (48, 96, 75, 75), (2, 3), "nchw")
    for rows, width in ((16384, 4096), (6000, 197), (1024, 50257)):
        yield memory.softmax(setup, rows, width)
    yield memory.pool_bwd(setup, "max", (64, 64, 112, 112), 3, 2, "nhwc")
    yield memory.pool_bwd(setup, "max", (32, 40, 38, 38), 2, 2, "nchw")
    yield memory.pool_bwd(setup, "avg", (48, 192, 35, 35), 3, 1, "nhwc")
    yield memory.pool(setup, "avg", (48, 192, 35, 35), 3, 1, "nchw")
    yield memory.quantize(setup, 16384, 4096, 128)
    yield memory.quantize(setup, 1500, 1440, 32)
    yield memory.relayout(setup, (64, 256, 56, 56), "nchw", "nhwc")
    yield memory.relayout(setup, (32, 72, 29, 29), "nhwc", "nchw")
    yield memory.pointwise_chain(setup, 16384, 4096)
    yield memory.pointwise_chain(setup, 1100, 1001)
    yield norms.bn_train_relu(setup, (48, 96, 75, 75), "nchw")
    yield norms.bn_train_relu(setup, (32, 40, 38, 38), "nhwc")
    yield norms.drelu_bn_bwd(setup, (48, 672, 17, 17), "nhwc")
    yield norms.layernorm(setup, 200704, 96)
    yield norms.layernorm_bwd(setup, 3000, 1280)
    yield norms.add_rmsnorm(setup, 700, 5120)


def _resnet(setup: Setup) -> Iterator[Workload]:
    for shape in convolution.resnet50_shapes(*setup.batched(64)):
        yield convolution.forward(setup, shape)
        yield convolution.gradient(setup, shape, "x")
        yield convolution.gradient(setup, shape, "w")


def _more_convolution(setup: Setup) -> Iterator[Workload]:
    depthwise = Shape(_square(setup, 48, 240, 38), 240, 5, 2, 240)
    odd = Shape(_square(setup, 48, 96, 35), 160, 3, 2)
    for shape in (
        Shape(_square(setup, 1, 256, 14), 256, 3),
        Shape(_square(setup, 1, 1024, 14), 256, 1),
        Shape(_square(setup, 8, 320, 64), 320, 3),
        Shape(_square(setup, 48, 24, 75), 144, 1),
        Shape(_square(setup, 48, 3, 299), 32, 3, 2),
        Shape(_square(setup, 32, 512, 14), 512, 3, groups=32),
        Shape(_square(setup, 32, 48, 40), 64, 5, layout="nchw"),
        depthwise,
        odd,
    ):
        yield convolution.forward(setup, shape, "bias", "relu")
    for shape in (depthwise, odd):
        for of in "xw":
            yield convolution.gradient(setup, shape, of)


def _more_matmul(setup: Setup) -> Iterator[Workload]:
    for rows in (1, 16, 128):
        yield matmul.linear(setup, rows, setup.pick(14336, 3584), 4096)
    yield matmul.linear(setup, 197, 768, 3072)
    if setup.is_gpu:
        yield matmul.linear(setup, 4096, 50257, 768)
    yield matmul.matmul(setup, 256, 256, setup.pick(65536, 4096))
    yield matmul.matmul(setup, *setup.batched(5000, 1000, 1800))
    yield matmul.matmul(setup, *setup.batched(3001, 1001, 777))
    yield matmul.matmul(setup, 384, 384, 64, *setup.batched(192))
    yield matmul.matmul_bias_gelu(setup, *setup.batched(3000, 5120, 1280))
    yield matmul.moe(setup, 8, setup.pick(8192, 512), setup.pick(4096, 1024), 2048)
    yield matmul.moe(setup, 64, setup.pick(3000, 187), setup.pick(1408, 352), 2048)
    if setup.is_gpu:
        yield matmul.matmul_fp8(setup, 4096, 4096, 4096)
        yield matmul.matmul_fp8(setup, 48, 7168, 5120)


def _more_attention(setup: Setup) -> Iterator[Workload]:
    yield attention.sdpa(setup, (3, 20, setup.pick(1500, 375), 64))
    yield attention.sdpa(setup, (2, 32, setup.pick(1100, 275), 80), is_causal=True)
    yield attention.sdpa(setup, (2, 8, setup.pick(2048, 512), 256), is_causal=True)
    yield attention.sdpa_decode(setup, 28, (1, 4, setup.pick(30000, 2000), 128))
    yield attention.sdpa_bwd(setup, (4, 16, setup.pick(2048, 512), 128), is_causal=True)
    yield attention.sdpa_bwd(setup, setup.batched(64, 12, 197, 64))
    yield attention.sdpa_bwd(setup, setup.batched(16, 12, 1024, 64), is_causal=True)


GROUPS: dict[str, Callable[[Setup], Iterator[Workload]]] = {
    "N": _normalisation,
    "C": _convolution,
    "M": _matrix,
    "memory": _more_memory,
    "resnet": _resnet,
    "convolution": _more_convolution,
    "matmul": _more_matmul,
    "attention": _more_attention,
    "drawn": drawn.workloads,
}
