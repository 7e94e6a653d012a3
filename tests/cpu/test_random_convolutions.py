"""Convolutions of random geometry, which decides among many ways to compute them."""

import random

import pytest

from hipdnn_backend import model
from hipdnn_backend.checked import Handle
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import Case, Size, check_case
from tests.cpu.helpers import ARCHS, DIRECTIONS, ENGINE

GROUP_SIZES = [(1, 1), (1, 1), (1, 2), (2, 1), (2, 2), (3, 3), (4, 4), (8, 8), (3, 17), (19, 5)]


def random_convolution(sketch, seed):
    rng = random.Random(seed)
    count, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 5, 12, 40])
    channels, filters = rng.choice(GROUP_SIZES)
    taps, stride, dilation, pre, post, extra = (
        tuple(rng.choices(options, k=count))
        for options in (
            [1, 1, 2, 3, 3, 5, 7 if count < 3 else 2],
            [1, 1, 2, 2, 3, 4],
            [1, 1, 1, 2, 3],
            [0, 0, 1, 2, 5],
            [0, 0, 1, 2],
            [0, 1, 4, 9, (300, 37, 5)[count - 1]],
        )
    )
    overhang = [(taps[n] - 1) * dilation[n] + 1 - pre[n] - post[n] for n in range(count)]

    def dims(batch, extra):
        lengths = [max(1, overhang[n]) + extra[n] for n in range(count)]
        places = [(lengths[n] - overhang[n]) // stride[n] + 1 for n in range(count)]
        x, w = (batch, groups * channels, *lengths), (groups * filters, channels, *taps)
        y = (batch, groups * filters, *places)
        return {"x": x, "dx": x, "w": w, "dw": w, "y": y, "dy": y}

    is_overridden, batch = rng.random() < 0.3, rng.randint(1, 3)
    layouts = ["last", "dense"] * 2 + ["padded", "negative"] * (not is_overridden)
    kind, inputs, output = rng.choice(list(DIRECTIONS.values()))
    declared = dims(batch, extra)
    ports = {
        port: sketch.tensor(port, declared[port], layout=rng.choice(layouts)) for port in inputs
    }
    node = sketch.add(
        kind,
        **ports,
        **{output: sketch.virtual(dims=declared[output])},
        pre_padding=pre,
        post_padding=post,
        stride=stride,
        dilation=dilation,
        conv_mode=model.ConvolutionMode[rng.choice(["CONVOLUTION", "CROSS_CORRELATION"])],
    )
    result = node.output_tensors[0]
    if not is_overridden and rng.random() < 0.5:
        result = sketch.apply("RELU_FWD", result)
    ports[output] = sketch.result(result, layout=rng.choice(layouts))
    for _ in range(2 * is_overridden):
        smaller = dims(rng.randint(1, batch), [rng.randint(0, each) for each in extra])
        sketch.resize({tensor: smaller[port] for port, tensor in ports.items()})


def unread_input(sketch):
    """Every window lies in the padding along one axis, so no kernel reads dy's strides."""
    dy, w = sketch.tensor("dy", (2, 3, 1, 6)), sketch.tensor("w", (3, 2, 1, 1))
    node = sketch.add(
        model.ConvolutionBwd,
        dy=dy,
        w=w,
        dx=sketch.virtual(dims=(2, 2, 1, 6)),
        pre_padding=(1, 0),
        post_padding=(0, 0),
        stride=(3, 1),
        dilation=(1, 1),
        conv_mode=model.ConvolutionMode.CROSS_CORRELATION,
    )
    sketch.resize({dy: (2, 3, 1, 4), sketch.result(node.dx): (2, 2, 1, 4)})


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 100)) for seed in range(1500)]
)
def test_random_geometry(seed):
    io = [DataType.HALF, DataType.DOUBLE, *[DataType.FLOAT] * 3][seed % 5]
    arch = ARCHS[seed // 3 % len(ARCHS)] if seed % 3 == 0 else ARCHS[-1]
    with Handle("cpu") as handle:
        case = Case("random", Size.SMALL, random_convolution, (seed,), io=io)
        check_case(case, handle, ENGINE, {"llvm.arch": arch})


def test_a_stride_that_no_kernel_reads_can_be_overridden():
    with Handle("cpu") as handle:
        check_case(Case("unread", Size.SMALL, unread_input), handle, ENGINE)
