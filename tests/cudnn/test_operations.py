"""The keyword calls, against PyTorch in float64."""

import pytest

import hipdnn_frontend.cudnn as cudnn
from tests.cudnn.helpers import MODES, assert_close, evaluate, gradients, new_graph, random, scalar

torch = pytest.importorskip("torch")
functional = torch.nn.functional

TRAINING, INFERENCE = cudnn.norm_forward_phase.TRAINING, cudnn.norm_forward_phase.INFERENCE

# By method: its settings, and what it computes.
ACTIVATIONS = {
    "elu": ({}, functional.elu),
    "gelu": ({}, functional.gelu),
    "gelu_approx_tanh": ({}, lambda x: functional.gelu(x, approximate="tanh")),
    "leaky_relu": ({"negative_slope": 0.25}, lambda x: functional.leaky_relu(x, 0.25)),
    "relu": ({"lower_clip": -0.5, "upper_clip": 0.75}, lambda x: x.clamp(-0.5, 0.75)),
    "sigmoid": ({}, torch.sigmoid),
    "softplus": ({}, functional.softplus),
    "swish": ({"swish_beta": 1.5}, lambda x: x * torch.sigmoid(1.5 * x)),
    "tanh": ({}, torch.tanh),
}
UNARY = "abs ceil cos erf exp floor log logical_not neg reciprocal rsqrt sin sqrt tan"
# By the names of the operands.
BINARY = {
    "a b": {
        "add": torch.add,
        "add_square": lambda a, b: a + b * b,
        "sub": torch.sub,
        "mul": torch.mul,
        "div": lambda a, b: a / b,
        "logical_and": torch.logical_and,
        "logical_or": torch.logical_or,
    },
    "input0 input1": {
        "max": torch.maximum,
        "min": torch.minimum,
        "mod": torch.fmod,
        "pow": torch.pow,
    },
    "input comparison": {
        "cmp_neq": torch.ne,
        **{f"cmp_{name}": getattr(torch, name) for name in ("eq", "ge", "gt", "le", "lt")},
    },
    "input bias": {"bias": torch.add},
    "input scale": {"scale": torch.mul},
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_and_its_gradient(name):
    settings, function = ACTIVATIONS[name]
    x, dy = random(5, 7), random(5, 7)

    def describe(graph, X, DY):
        return [
            getattr(graph, name)(input=X, name="forward", **settings),
            getattr(graph, f"{name}_backward")(loss=DY, input=X, name="backward", **settings),
        ]

    found = evaluate(describe, x, dy)
    assert list(found) == ["forward::OUT_0", "backward::OUT_0"]
    assert_close(found, function(x), *gradients(function, dy, x))


def test_unary_operations():
    x, names = random(5, 7).abs() + 0.1, UNARY.split()
    found = evaluate(lambda g, X: [getattr(g, name)(input=X, name=name) for name in names], x)
    assert list(found) == [f"{name}::OUT_0" for name in names]
    assert_close(found, *(getattr(torch, name)(x) for name in names))


@pytest.mark.parametrize("operands", BINARY)
def test_binary_operations(operands):
    a, b = torch.arange(-2.0, 4).double().reshape(6, 1), torch.tensor([[-1.0, 2, 3]]).double()

    def describe(graph, *tensors):
        named = dict(zip(operands.split(), tensors, strict=True))
        return [getattr(graph, name)(**named) for name in BINARY[operands]]

    assert_close(evaluate(describe, a, b), *(each(a, b) for each in BINARY[operands].values()))


def test_a_mask_made_of_indices_selects():
    def describe(graph, X):
        mask = graph.cmp_ge(graph.gen_index(X, axis=0), graph.gen_index(X, 1))
        mask.set_data_type(cudnn.data_type.BOOLEAN)
        zero = graph.tensor_scalar(0.0, cudnn.scalar_type.COMPILE_TIME_CONST)
        two = graph.tensor_scalar(2.0, cudnn.scalar_type.RUNTIME_PARAM)
        return graph.binary_select(input0=graph.mul(X, two), input1=zero, mask=mask)

    x = random(4, 6)
    assert_close(evaluate(describe, x), (2 * x).tril())


def test_convolutions_take_cudnns_order_and_default_to_channels_last():
    x, w, dy = random(2, 4, 9, 8), random(6, 2, 3, 2), random(2, 6, 5, 6)
    geometry = {"padding": [1, 0], "stride": [2, 1], "dilation": [1, 2]}

    def describe(graph, X, W, DY):
        return [
            graph.conv_fprop(image=X, weight=W, **geometry, name="conv"),
            graph.conv_dgrad(loss=DY, filter=W, **geometry, name="conv").set_dim(x.shape),
            graph.conv_wgrad(X, DY, *geometry.values(), name="conv").set_dim(w.shape),
        ]

    def convolve(x, w):
        return functional.conv2d(x, w, groups=2, **geometry)

    found = evaluate(describe, x, w, dy)
    assert list(found) == ["conv::Y", "conv::DX", "conv::DW"]
    assert_close(found, convolve(x, w), *gradients(convolve, dy, x, w))
    assert all(array.permute(0, 2, 3, 1).is_contiguous() for array in found.values())


def test_each_spelling_of_uneven_padding():
    x, w, flipped = random(1, 2, 7), random(3, 2, 3), cudnn.convolution_mode.CONVOLUTION
    named = {"stride": [2], "dilation": [1], "convolution_mode": flipped}

    def describe(graph, X, W):
        return [
            graph.conv_fprop(X, W, pre_padding=[2], post_padding=[0], **named),
            graph.conv_fprop(X, W, [2], [0], **named),
            graph.conv_fprop(X, W, [2], [0], [2], [1], flipped, torch.float64, "last").set_stride(
                [12, 4, 1]
            ),
        ]

    found = evaluate(describe, x, w)
    assert_close(found, *[functional.conv1d(functional.pad(x, (2, 0)), w.flip(2), stride=2)] * 3)
    assert found["last::Y"].is_contiguous()


def test_matmul_and_reduction():
    def describe(graph, A, B):
        product = graph.matmul(A=A, B=B, name="product")
        largest = graph.reduction(input=product, mode=cudnn.reduction_mode.AMAX, name="largest")
        return [product, largest.set_dim([2, 3, 1])]

    a, b = random(2, 3, 4), random(1, 4, 5)
    found = evaluate(describe, a, b)
    assert list(found) == ["product::C", "largest::Y"]
    assert_close(found, a @ b, (a @ b).abs().amax(2, keepdim=True))


def test_grouped_matmul_and_its_gradient():
    def describe(graph, TOKEN, WEIGHT, OFFSETS, LOSS):
        settings = {"compute_data_type": torch.float64, "name": "moe"}
        return [
            graph.moe_grouped_matmul(TOKEN, WEIGHT, OFFSETS, **settings),
            graph.moe_grouped_matmul_bwd(LOSS, TOKEN, OFFSETS, **settings),
        ]

    def product(weight):
        return torch.cat([token[:, :2] @ weight[0], token[:, 2:] @ weight[1]], 1)

    token, weight, loss = random(1, 7, 4), random(2, 4, 3), random(1, 7, 3)
    offsets = torch.tensor([0, 2], dtype=torch.int32).reshape(2, 1, 1)
    found = evaluate(describe, token, weight, offsets, loss)
    assert list(found) == ["moe::Output", "moe::DWeight"]
    assert_close(found, product(weight), *gradients(product, loss, weight))


def test_block_scaling_round_trip():
    def describe(graph, X):
        y, scale = graph.block_scale_quantize(input=X, block_size=4, axis=1)
        y.set_data_type(cudnn.data_type.INT8)
        scale.set_data_type(cudnn.data_type.FLOAT)
        return [scale, graph.block_scale_dequantize(input=y, descale=scale, block_size=[1, 4])]

    x = torch.tensor([[127.0, 3.2, -7.9, 0, 254, 3.2, -7.9, 100]], dtype=torch.float64)
    restored = torch.tensor([[127, 3, -8, 0, 254, 4, -8, 100]])
    assert_close(evaluate(describe, x), torch.tensor([[1, 2]]), restored)


def normalized(x, axes, epsilon):
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    inverse = (variance + epsilon).rsqrt()
    return (x - mean) * inverse, mean, inverse


def test_batchnorm():
    x, dy = random(3, 4, 5, 2), random(3, 4, 5, 2)
    scale, bias, mean, variance = (random(1, 4, 1, 1) for _ in range(4))

    def describe(graph, DY, X, SCALE, BIAS, *rest):
        outputs = graph.batchnorm(X, SCALE, BIAS, *rest, name="n")
        return [
            *outputs,
            *graph.batchnorm_backward(DY, X, SCALE, *outputs[1:3], name="n"),
            graph.batchnorm_inference(X, *outputs[1:3], SCALE, BIAS, name="again"),
        ]

    def forward(x, scale, bias):
        return normalized(x, (0, 2, 3), 0.01)[0] * scale + bias

    found = evaluate(describe, dy, x, scale, bias, mean, variance, scalar(0.01), scalar(0.25))
    ports = "Y MEAN INV_VARIANCE NEXT_RUNNING_MEAN NEXT_RUNNING_VAR DX DSCALE DBIAS"
    assert list(found)[:-1] == [f"n::{port}" for port in ports.split()]
    functional.batch_norm(x, mean.view(4), variance.view(4), training=True, momentum=0.25)
    y, saved = forward(x, scale, bias), normalized(x, (0, 2, 3), 0.01)[1:]
    assert_close(found, y, *saved, mean, variance, *gradients(forward, dy, x, scale, bias), y)


@pytest.mark.parametrize(
    ("name", "dims", "scale_dims", "axes"),
    [
        ("layernorm", (6, 8, 1, 1), (1, 8, 1, 1), (1,)),
        ("layernorm", (2, 3, 8), (1, 1, 8), (2,)),
        ("instancenorm", (2, 3, 4, 5), (1, 3, 1, 1), (2, 3)),
        ("instancenorm", (1, 3, 7), (1, 3, 1), (2,)),
        ("adalayernorm", (2, 3, 8), (2, 1, 8), (2,)),
        ("adalayernorm", (2, 1, 8), (2, 1, 8), (2,)),
    ],
)
def test_a_norm_and_its_gradient(name, dims, scale_dims, axes):
    x, dy, scale, bias = random(*dims) + 50, random(*dims), random(*scale_dims), random(*scale_dims)

    def describe(graph, DY, X, SCALE, BIAS, EPSILON):
        y, *saved = getattr(graph, name)(TRAINING, X, SCALE, BIAS, EPSILON, name="n")
        inferred = getattr(graph, name)(INFERENCE, input=X, scale=SCALE, bias=BIAS, epsilon=EPSILON)
        assert inferred[1:] == [None, None]
        backward = getattr(graph, f"{name}_backward")(DY, X, SCALE, *saved, name="n")
        return [y, *saved, *backward, inferred[0]]

    def forward(x, scale, bias):
        return normalized(x, axes, 0.01)[0] * scale + bias

    found = evaluate(describe, dy, x, scale, bias, scalar(0.01))
    ports = ("Y", "MEAN", "INV_VARIANCE", "DX", "DSCALE", "DBIAS")
    assert list(found)[:-1] == [f"n::{port}" for port in ports]
    y, saved = forward(x, scale, bias), normalized(x, axes, 0.01)[1:]
    assert_close(found, y, *saved, *gradients(forward, dy, x, scale, bias), y)


def test_instancenorm_backward_recomputes_absent_statistics():
    x, dy, scale = random(2, 3, 4, 5), random(2, 3, 4, 5), random(1, 3, 1, 1)

    def forward(x, scale, bias):
        return functional.instance_norm(x, weight=scale.view(3), bias=bias.view(3))

    found = evaluate(lambda graph, *tensors: graph.instancenorm_backward(*tensors), dy, x, scale)
    assert_close(found, *gradients(forward, dy, x, scale, scale))


@pytest.mark.parametrize("name", ["instancenorm", "adalayernorm"])
def test_a_scale_of_another_rank_is_refused_and_not_broadcast(name):
    graph = new_graph()
    x, scale, epsilon = map(graph.tensor_like, (random(2, 3, 3, 3), random(3), scalar(0.1)))
    getattr(graph, name)(INFERENCE, x, scale, scale, epsilon)[0].set_output(True)
    with pytest.raises(RuntimeError, match=r"scale has dims \[3\]"):
        graph.validate()


def test_rmsnorm():
    x, dy, scale, bias = random(2, 3, 8), random(2, 3, 8), random(1, 1, 8), random(1, 1, 8)

    def describe(graph, DY, X, SCALE, BIAS, EPSILON):
        y, saved = graph.rmsnorm(TRAINING, X, SCALE, BIAS, EPSILON, name="n")
        backward = graph.rmsnorm_backward(DY, X, SCALE, saved, has_dbias=True, name="n")
        return [y, saved, *backward, *graph.rmsnorm(INFERENCE, X, SCALE, epsilon=EPSILON)]

    def forward(x, scale, bias):
        return functional.rms_norm(x, [8], scale.view(8), 0.01) + bias

    found = evaluate(describe, dy, x, scale, bias, scalar(0.01))
    assert list(found)[:-1] == ["n::Y", "n::INV_VARIANCE", "n::DX", "n::Dscale", "n::Dbias"]
    saved = (x.square().mean(2, keepdim=True) + 0.01).rsqrt()
    backward = gradients(forward, dy, x, scale, bias)
    assert_close(found, forward(x, scale, bias), saved, *backward, forward(x, scale, 0))


def test_genstats():
    x = random(2, 3, 4, 5)
    found = evaluate(lambda graph, X: graph.genstats(X, name="n"), x)
    assert list(found) == ["n_sum_output", "n_sq_sum_output"]
    assert_close(found, *(terms.sum((0, 2, 3), keepdim=True) for terms in (x, x * x)))


def test_slice_transpose_and_concatenate():
    def describe(graph, X):
        corner = graph.slice(input=X, slices=[slice(1, 3), slice(None, None, 2)])
        return graph.concatenate([corner, graph.transpose(corner, [1, 0])], axis=1)

    x = random(3, 4)
    assert_close(evaluate(describe, x), torch.cat([x[1:3, ::2], x[1:3, ::2].T], 1))


@pytest.mark.parametrize(
    ("order", "dims", "given", "strides"),
    [
        ((0, 1, 2, 3), (6, 20), (), (20, 1)),
        ((0, 1, 2, 3), (2, 3, 20), (), (60, 20, 1)),
        ((0, 1, 2, 3), (2, 3, 5, 4), (60, 20, 1, 5), (60, 20, 1, 5)),
        ((0, 3, 1, 2), (2, 5, 12), (), (60, 1, 5)),
        ((0, 3, 1, 2), (1, 24, 5), (120, 5, 1), (120, 5, 1)),
    ],
)
def test_reshape_reads_the_same_memory(order, dims, given, strides):
    def describe(graph, X):
        view = graph.reshape(X, "view").set_dim(dims).set_stride(given)
        return [view, graph.neg(view)]

    x = random(2, 3, 4, 5).permute(order)
    found = evaluate(describe, x)
    assert found["view::Y"].stride() == strides
    assert_close(found, x.as_strided(dims, strides), -x.as_strided(dims, strides))


def test_reshape_with_dims_goes_by_the_logical_order():
    x = random(3, 4).T
    assert_close(evaluate(lambda graph, X: graph.reshape(X, dims=[2, 6]), x), x.reshape(2, 6))


def test_reshape_needs_dims_that_fit():
    graph = new_graph()
    view = graph.reshape(graph.tensor_like(random(3, 4)), name="view").set_output(True)
    with pytest.raises(ValueError, match="dims of 'view::Y'"):
        graph.build(MODES)
    view.set_dim([5, 2])
    with pytest.raises(RuntimeError, match=r"cannot reshape \[3, 4\] to \[5, 2\]"):
        graph.build(MODES)


def test_a_reduction_over_a_batch_of_one():
    def describe(graph, X):
        modes = (cudnn.reduction_mode.ADD, cudnn.reduction_mode.NORM2)
        return [graph.reduction(X, mode).set_dim([1, 3, 4]) for mode in modes]

    x = random(1, 3, 4)
    assert_close(evaluate(describe, x), x, x.abs())
