"""Each lowering against eager PyTorch, in strict mode, with gradients where there are any."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.pytorch.helpers import (
    DEVICE,
    LOOSE,
    assert_same,
    check,
    compiled,
    integers,
    needs_gpu,
    random,
)


def special_values():
    values = [0.0, -0.5, 0.5, 1.5, -2.5, 1e-9, -1.0, 7.25, 1e20, math.inf, -math.inf, math.nan]
    return torch.tensor(values, device=DEVICE)


def test_unary_functions_on_special_values():
    names = """abs ceil erf exp exp2 expm1 floor isinf isnan log log10 log1p log2 logical_not neg
        reciprocal relu round rsqrt sigmoid sign sqrt tanh trunc isfinite nan_to_num"""
    functions = {name: getattr(torch, name) for name in names.split()}
    check(lambda x: {name: function(x) for name, function in functions.items()}, special_values())


def test_small_log1p_and_expm1_keep_their_digits():
    check(lambda x: (x.log1p(), x.expm1()), random(50) * 1e-6, rtol=1e-5, atol=0)


def test_activations_and_their_gradients():
    names = """relu relu6 gelu silu elu selu celu leaky_relu softplus mish hardtanh hardswish
        hardsigmoid logsigmoid glu"""
    functions = [getattr(functional, name) for name in names.split()]
    functions += [torch.sin, torch.cos, torch.tan, torch.tanh, torch.sigmoid]
    functions += [lambda x: functional.gelu(x, approximate="tanh"), lambda x: x.clamp(-0.2, 0.7)]
    check(lambda x: [function(x) for function in functions], random(3, 10, grad=True), **LOOSE)


def test_arithmetic_broadcasts_and_promotes():
    def function(x, y, n, scalar):
        return (
            (torch.add(x, y, alpha=2), torch.sub(x, n, alpha=3), 2 - x, x * n, n / 3, 1 / y),
            (x * scalar, scalar + n, x.double() * y, torch.maximum(x, y), torch.minimum(n, x)),
            (x**2, x**3, x.abs() ** 1.7, 2**x, n**2, x.abs() ** y, torch.lerp(x, y, 0.3)),
            (torch.where(x > y, x, 0), x.masked_fill(n < 0, -math.inf), torch.addcmul(x, y, y)),
        )

    scalar = torch.tensor(0.3, dtype=torch.float64)
    check(function, random(2, 3, 4), random(3, 1), integers(5, 4, low=-5), scalar, **LOOSE)


def test_division_rounds_as_pytorch_does():
    def function(a, b):
        by_mode = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
        return by_mode, a % b, torch.fmod(a, b), a // 3, a % -4

    a, b = integers(20, 40, low=-20), integers(7, 40, low=1) * (integers(2, 40) * 2 - 1)
    tenth = torch.tensor([0.1], device=DEVICE)
    check(lambda a, b: (function(a, b), function(a / 4, b / 2), 1 // tenth), a, b)


def test_a_half_precision_quotient_is_rounded_before_it_is_truncated():
    a, b = torch.tensor([[1.5, -1.5], [0.1001, 0.1001]], dtype=torch.bfloat16, device=DEVICE)
    divide, _ = compiled(lambda a, b: torch.div(a, b, rounding_mode="trunc"))
    assert (a.float() / b.float()).trunc().tolist() == [14, -14]
    assert divide(a, b).tolist() == [15, -15]


def test_a_scalar_divisor_or_bound_takes_the_type_of_the_result():
    def function(half, small, wide):
        return half % 0.1, half.fmod(257), small // 259, small % -300, torch.maximum(small, wide)

    half = torch.tensor([-1, 2.5, 256], dtype=torch.bfloat16, device=DEVICE)
    small = torch.tensor([-127, 3, 100], dtype=torch.int8, device=DEVICE)
    check(function, half, small, torch.tensor(-300, device=DEVICE))
    assert_same(compiled(lambda small: small.clamp(-300, 257))[0](small), small)


def test_fractional_arguments_of_integer_operators_are_truncated_first():
    def function(a):
        like = {"dtype": torch.int64, "device": DEVICE}
        results = [torch.arange(2.1, -2.9, -1.0, **like), torch.linspace(4.3, 1, 50, **like)]
        if DEVICE == "cpu":
            results.append(torch.baddbmm(a, a, a, beta=2.5, alpha=1.5))
        return results

    check(function, integers(4, 2, 3, 3, dtype=torch.int8), options={"strict": False})


def test_integers_wrap_and_truncate():
    def function(x, small, large):
        narrowed = [large.to(dtype) for dtype in (torch.int32, torch.int8, torch.uint8, torch.bool)]
        return x.long(), x.int(), narrowed, small * small + 100, -small, large + 1, small.sum()

    small = integers(127, 30, low=-128, dtype=torch.int8)
    check(function, random(30) * 50, small, integers(2**60, 30, low=-(2**60)))


def test_comparisons_use_the_common_type():
    def function(x, n, flags):
        logic = (~flags, flags & (n > 0), flags | (n == 1), flags ^ (n <= 0), flags + flags)
        return x == 0.1, x > 0.1, n >= 0.5, n != x, n == 2**53 + 1, logic

    x = torch.tensor([0.1, 1.0, -2.0], dtype=torch.bfloat16, device=DEVICE)
    n = torch.tensor([2**53, 1, -2], device=DEVICE)
    check(function, x, n, n > 1)


def test_factories():
    def function(x):
        ranges = [torch.arange(*bounds, device=DEVICE) for bounds in ((5,), (2, 9, 3), (0, 1, 0.3))]
        ranges.append(torch.linspace(-1, 2.5, 6, device=DEVICE))
        fills = (torch.zeros_like(x), x.new_ones(2), torch.full((2, 3), 7, device=DEVICE))
        return ranges, fills, torch.eye(3, device=DEVICE), x.tril(), x.triu(1), x.new_tensor([1, 2])

    check(function, random(3, 4))


def test_views_and_their_gradients():
    def function(x):
        y = x * 2
        first, second = y.split(4, 2)
        pieces = (y.permute(2, 0, 1).reshape(6, -1), y.mT[1], y[:, 1:, ::2], y[..., -1], first)
        pieces += (second, y[:, None].expand(2, 5, 3, 6).reshape(10, 18), *y.unbind(0), y[0, 0, 0])
        return [piece + 1 for piece in pieces]

    check(function, random(2, 3, 6, grad=True))


def test_joining_and_padding():
    def function(x, y):
        return (
            torch.cat([x, y, x.new_empty(0)], 1),
            torch.stack([x, x * 2], -1),
            functional.pad(x, (1, 2, -1, 1), value=3.0),
            x.repeat(2, 1, 2, 3),
            x.roll(2, -1),
        )

    check(function, random(2, 3, 4, grad=True), random(2, 1, 4, grad=True))


def test_indexing():
    def function(x, rows, columns):
        return (
            functional.embedding(rows, x[0]),
            x.index_select(2, columns),
            (x[:, rows - 2], x[rows[0] % 2, :, columns[:2]], x[:, rows[0], columns[:2]]),
            x.gather(1, rows[None].expand(2, 4, 2)),
            x.flip(0, 2),
            functional.pad(x, (2, 1), mode="reflect"),
            functional.interpolate(x[None], scale_factor=2),
            functional.interpolate(x[None], (5, 7), mode="bilinear"),
        )

    check(function, random(2, 3, 5), integers(3, 4, 2), integers(5, 6), strides=False, **LOOSE)


def test_an_index_out_of_range_gives_nan():
    lookup, _ = compiled(functional.embedding)
    table = random(3, 2)
    rows = lookup(torch.tensor([2, 3, -1], device=DEVICE), table)
    assert_same(rows[0], table[2])
    assert rows[1:].isnan().all()


def test_reductions_and_their_gradients():
    def function(x):
        return (
            (x.sum(), x.sum(1), x.mean((0, 2), keepdim=True), x.amax(-1), x.max(), x.min(1)),
            (x.var(1), x.std(), torch.var_mean(x, 0, correction=0), x.norm(dim=2), x.logsumexp(1)),
            (x.softmax(1), x.log_softmax(-1), x[:1].sum(0), x.cumsum(1)),
        )

    check(function, random(3, 4, 5, grad=True), **LOOSE)


def test_positions_and_logic_in_reductions():
    def function(x):
        found = (x.argmax(1), x.argmin(), x.max(0), (x > 0).any(1), (x > -9).all(), x.prod(1))
        return found, (x > 0).sum(), (x > 0).cumsum(1)

    check(function, torch.tensor([[1, 3, 3, 0], [2, math.nan, 9, math.nan]], device=DEVICE))


def test_losses():
    def function(x, target, labels):
        return (
            functional.cross_entropy(x, labels, ignore_index=1),
            functional.cross_entropy(x, labels, label_smoothing=0.1, reduction="none"),
            functional.mse_loss(x, target),
            functional.smooth_l1_loss(x, target),
            functional.binary_cross_entropy_with_logits(x, target),
        )

    check(function, random(6, 4, grad=True), random(6, 4).sigmoid(), integers(4, 6), **LOOSE)


def test_matrix_products():
    def function(x, w, bias):
        return (
            functional.linear(x, w, bias),
            functional.linear(x.sin().transpose(0, 1), w, bias),
            functional.linear(x.unflatten(2, (2, 4)).transpose(0, 1).reshape(6, 8), w, bias),
            x @ x.mT,
            w @ x[0, 0],
            torch.addmm(bias, x[0], w.t(), beta=0.5, alpha=2),
            torch.baddbmm(x[..., :3], x, x.mT),
            torch.einsum("bik,jk->bji", x, w),
        )

    inputs = (random(2, 3, 8, grad=True), random(5, 8, grad=True), random(5, grad=True))
    check(function, *inputs, **LOOSE)


def test_fp8_and_grouped_products():
    def function(a, b, scale, tokens, experts, ends):
        scaled = torch._scaled_mm(a, b.t(), scale, scale * 2, out_dtype=torch.bfloat16)
        return scaled, torch._grouped_mm(tokens, experts.mT, ends)

    a, b = (random(16, 32, dtype=torch.float8_e4m3fn) for _ in "ab")
    tokens, experts = random(24, 32, dtype=torch.bfloat16), random(3, 16, 32, dtype=torch.bfloat16)
    ends = torch.tensor([5, 5, 24], dtype=torch.int32, device=DEVICE)
    inputs = (a, b, torch.tensor(0.5, device=DEVICE), tokens, experts, ends)
    assert_same(compiled(function)[0](*inputs), function(*inputs), rtol=2e-2, atol=2e-2)


def test_half_precision_chains_round_at_casts_and_outputs():
    def function(x):
        shown = x + 256
        return shown, shown - 256, (x.float() + 256).to(x.dtype) - 256, (x * 3 + 256).floor()

    check(function, torch.tensor([0.25, 1.5], dtype=torch.bfloat16, device=DEVICE), rtol=0, atol=0)


LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, 2, 1), (2, 4, 9)),
    "grouped": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (2, 0), 2, groups=2), (2, 4, 9, 7)),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, padding="same", bias=False), (1, 2, 4, 3, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5, 4)),
    "max_pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 3, 8, 7)),
    "unbatched_pool": (lambda: nn.MaxPool2d(2), (3, 5, 6)),
    "max_pool1d": (lambda: nn.MaxPool1d(3, 2), (2, 3, 9)),
    "average": (lambda: nn.AvgPool2d(3, 2, 1), (2, 3, 8, 7)),
    "average3d": (lambda: nn.AvgPool3d(3, 2, 1, True, count_include_pad=False), (1, 2, 6, 5, 4)),
    "adaptive": (lambda: nn.AdaptiveAvgPool2d((2, 3)), (2, 3, 8, 6)),
    "batchnorm": (lambda: nn.BatchNorm2d(3, momentum=0.3), (4, 3, 5, 2)),
    "batchnorm_eval": (lambda: nn.BatchNorm2d(3).eval(), (4, 3, 5, 2)),
    "batchnorm_bare": (lambda: nn.BatchNorm1d(3, affine=False, track_running_stats=False), (5, 3)),
    "layernorm": (lambda: nn.LayerNorm((3, 5)), (2, 4, 3, 5)),
    "layernorm_bare": (lambda: nn.LayerNorm(5, elementwise_affine=False), (5,)),
    "rmsnorm": (lambda: nn.RMSNorm(6), (2, 3, 6)),
    "groupnorm": (lambda: nn.GroupNorm(2, 6), (2, 6, 3, 3)),
    "instancenorm": (lambda: nn.InstanceNorm2d(3, affine=True), (2, 3, 4, 4)),
}
_USUAL = ("grouped", "transposed", "max_pool", "average", "batchnorm_eval", "layernorm", "rmsnorm")


@pytest.mark.parametrize(
    "name",
    [name if name in _USUAL else pytest.param(name, marks=pytest.mark.full) for name in LAYERS],
)
def test_layer(name):
    make, shape = LAYERS[name]
    layer = make().to(DEVICE)
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    check(layer, random(*shape, grad=True), **LOOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention(dtype):
    attend = functional.scaled_dot_product_attention

    def function(q, k, v, is_visible, bias):
        return (
            attend(q, k, v, scale=0.2),
            attend(q, k, v, is_causal=True),
            attend(q, k, v, is_visible),
            attend(q, k, v, bias),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
        )

    q, k, v = (random(2, 4, length, 16, dtype=dtype, grad=True) for length in (5, 7, 7))
    is_visible = torch.arange(7, device=DEVICE) < torch.tensor([7, 4], device=DEVICE).view(
        2, 1, 1, 1
    )
    tolerance = LOOSE if dtype == torch.float32 else {"rtol": 3e-2, "atol": 6e-2}
    check(function, q, k, v, is_visible, random(5, 7, dtype=dtype), **tolerance)


def test_a_mask_broadcast_over_keys_leaves_attention_fused():
    def function(q, rows):
        mask = rows[:, None].expand(2, 1, 16, 16)
        return functional.scaled_dot_product_attention(q, q, q, mask).view(4, 16, 32) * 2

    rows = torch.ones(16, dtype=torch.bool, device=DEVICE)
    (report,) = check(function, random(2, 2, 16, 32), rows, **LOOSE)
    assert any(label.startswith("Sdpa") for label in report.plans[0].report()["nodes"])


@needs_gpu
@pytest.mark.parametrize("name", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_of_pytorchs_gpu_attention_operators(name):
    def function(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    operands = [random(2, 2, 37, 64, dtype=torch.bfloat16, grad=True) for _ in "qkv"]
    with sdpa_kernel(getattr(SDPBackend, name)):
        check(function, *operands, rtol=3e-2, atol=6e-2)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_inference_paths_of_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, batch_first=True, norm_first=norm_first)
    layer.to(DEVICE).eval()

    def function(x, padding):
        attention = layer.self_attn(x, x, x, padding), layer.self_attn(x, x, x, need_weights=False)
        return layer(x), layer(x, src_key_padding_mask=padding), attention

    padding = torch.arange(5, device=DEVICE) >= torch.tensor([[5], [3]], device=DEVICE)
    with torch.no_grad():
        check(function, random(2, 5, 16), padding, strides=False, **LOOSE)
