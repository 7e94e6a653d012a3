"""Layers of random but plausible sizes. A new seed gives sizes that no rule was tuned to."""

import random
from collections.abc import Iterator

from benchmarks.workloads import attention, convolution, matmul
from benchmarks.workloads.base import Setup, Workload
from benchmarks.workloads.convolution import Shape

_CHANNELS = (24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)
_WIDTHS = (384, 512, 640, 768, 1000, 1024, 1280, 1536, 2048, 2560, 3072, 4096, 5120)
# Smaller ones time only the launch, and larger ones make the run long.
_LEAST_OPERATIONS, _MOST_OPERATIONS = 2e8, 2e11
_MOST_BYTES = 2**29


def _shape(setup: Setup, draw: random.Random) -> Shape:
    channels, side = draw.choice(_CHANNELS), draw.randint(7, 96)
    image = setup.batched(draw.choice((2, 8, 16, 24, 32, 48, 96)), channels, side, side)
    stride, layout = draw.choice((1, 1, 1, 2)), draw.choice(("nhwc", "nhwc", "nhwc", "nchw"))
    if draw.random() < 0.15:
        return Shape(image, channels, draw.choice((3, 5, 7)), stride, channels, layout)
    return Shape(image, draw.choice(_CHANNELS), draw.choice((1, 3)), stride, layout=layout)


def _forward(setup: Setup, draw: random.Random) -> Workload:
    middle = draw.choice(((), ("add",)))
    return convolution.forward(setup, _shape(setup, draw), "bias", *middle, "relu")


def _gradient(setup: Setup, draw: random.Random) -> Workload:
    return convolution.gradient(setup, _shape(setup, draw), draw.choice("xw"))


def _product(setup: Setup, draw: random.Random) -> Workload:
    make = draw.choice((matmul.matmul, matmul.linear, matmul.linear, matmul.matmul_bias_gelu))
    rows = round(2 ** draw.uniform(4, 14))
    m, n, k = setup.batched(rows, draw.choice(_WIDTHS), draw.choice(_WIDTHS))
    return make(setup, m, n, k)


def _attention(setup: Setup, draw: random.Random) -> Workload:
    make = draw.choice((attention.sdpa, attention.sdpa, attention.sdpa_bwd))
    batch, heads = draw.choice((1, 2, 4, 8, 32)), draw.choice((6, 8, 12, 16, 32))
    length, features = round(2 ** draw.uniform(7, 12)), draw.choice((32, 64, 64, 96, 128, 128))
    dims = setup.batched(batch, heads, length, features)
    return make(setup, dims, is_causal=draw.random() < 0.5)


def workloads(setup: Setup) -> Iterator[Workload]:
    draw = random.Random(setup.seed)
    for make, count in ((_forward, 12), (_gradient, 8), (_product, 12), (_attention, 8)):
        found: dict[str, Workload] = {}
        while len(found) < count:
            each = make(setup, draw)
            is_worth_timing = _LEAST_OPERATIONS <= each.operations <= _MOST_OPERATIONS
            if is_worth_timing and each.least_bytes <= _MOST_BYTES:
                found[each.name] = each
        yield from found.values()
