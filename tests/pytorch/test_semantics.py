"""What the backend must do as eager PyTorch does, and what it says about the rest."""

import concurrent.futures
import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional

from hipdnn_frontend.pytorch import LeftoverError, releasing
from hipdnn_frontend.pytorch.region import Region
from tests.pytorch.helpers import DEVICE, LOOSE, assert_same, check, compiled, needs_gpu, random


def conv_block():
    block = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    for tensor in (block[1].running_mean, block[1].running_var, block[1].weight, block[1].bias):
        tensor.data.uniform_(0.5, 1.5)
    return block.to(DEVICE)


def sorted_between(x):
    return (x.exp().sort().values + x.sin()).relu()


def test_a_leftover_splits_the_graph_and_is_reported():
    (report,) = check(sorted_between, random(4, 5), options={"strict": False})
    (leftover,) = report.leftovers
    assert len(report.plans) == 2
    assert leftover.operator == "aten.sort.default"
    assert leftover.source == f"{__file__}:{sorted_between.__code__.co_firstlineno + 1}"
    assert "hipDNN has no such operation" in str(report)
    # The sine waits for its reader, so that it never goes through memory.
    assert len(report.plans[0].outputs) == 1


def test_strict_mode_names_the_operator_and_the_reason():
    run, _ = compiled(lambda x: functional.max_pool2d(x, 2, dilation=2))
    with pytest.raises(LeftoverError, match=r"max_pool2d.*no dilated pooling"):
        run(random(1, 1, 6, 6))


def test_types_and_ranks_that_hipdnn_lacks_are_left():
    def function(z, deep, short):
        return (z * z).abs() + 1, deep * 2, short + 1

    inputs = (random(3, dtype=torch.complex64), random(*[2] * 9), random(3).to(torch.int16))
    (report,) = check(function, *inputs, options={"strict": False})
    reasons = " ".join(leftover.reason for leftover in report.leftovers)
    assert all(words in reasons for words in ("complex64", "more than 8 dimensions", "int16"))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.uint16], ids=str)
def test_a_cast_to_a_type_that_hipdnn_lacks_is_left(dtype):
    (report,) = check(lambda x: (x.abs() + 1).to(dtype), random(3), options={"strict": False})
    assert [each.reason for each in report.leftovers] == [f"hipDNN has no type for {dtype}"]


def test_a_cast_to_a_power_of_two_rounds_as_pytorch_does():
    check(lambda x: x.exp().to(torch.float8_e8m0fnu).float(), random(30), options={"strict": False})


def test_the_report_can_be_printed(capsys):
    torch.compile(sorted_between, backend="hipdnn", options={"report": True})(random(4, 5))
    assert "aten.sort" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"stirct": True}}, "no option 'stirct'"),
        ({"options": {"freeze": "no"}}, "takes True or False"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
        ({"options": {"engine": "NO_SUCH_ENGINE"}}, "NO_SUCH_ENGINE"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(torch.relu, backend="hipdnn", **arguments)(random(3))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_outputs_have_eagers_strides(layout):
    block = conv_block().eval()

    def function(x):
        y = block(x)
        return y, functional.adaptive_avg_pool2d(y, 1), y.mT + 1, y.contiguous(), y.mT.contiguous()

    with torch.no_grad():
        check(function, random(2, 3, 6, 5).contiguous(memory_format=layout), **LOOSE)


def test_outputs_alias_as_in_eager_mode():
    def function(x):
        y = x + 1
        return x[1], y, y.t(), y.clone(), x.clone(), torch.ones_like(x)

    x = random(3, 4)
    run, _ = compiled(function)
    view, y, transposed, *fresh = run(x)
    assert_same((view, y, transposed, *fresh), function(x))
    assert view.data_ptr() == x[1].data_ptr()
    assert transposed.data_ptr() == y.data_ptr()
    assert len({each.data_ptr() for each in (x, y, *fresh, *run(x)[3:])}) == 8


def test_mutated_inputs():
    def function(a, b, c, d):
        before = b * 3
        a.mul_(2).add_(b)
        b.copy_(b.flip(0) + 1)
        c[1] = 5
        d.copy_(d @ d)
        return before, a + c

    check(function, *(random(4, 4) for _ in range(4)), **LOOSE)


def test_swapping_inputs_and_mutating_overlapping_ones():
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)

    check(swap, random(5), random(5))

    def shift(first, second):
        first.add_(1)
        return second * 2

    base = random(6)
    twin = base.clone()
    assert_same(compiled(shift, strict=False)[0](base[:4], base[2:]), shift(twin[:4], twin[2:]))
    assert_same(base, twin)


def test_inputs_that_overlap_only_at_a_later_call():
    def function(a, b):
        largest = (b * 2).topk(3).values + b[1:4]
        a.copy_(a + b * 2)
        return largest

    run, _ = compiled(function, strict=False)
    run(random(5000), random(5000))
    base = random(5001)
    twin = base.clone()
    assert_same(run(base[1:], base[:-1]), function(twin[1:], twin[:-1]))
    assert_same(base, twin)


def test_running_statistics_are_updated_in_place_by_the_plan():
    block = conv_block()
    forward, backward = check(block, random(4, 3, 5, 5), **LOOSE)
    assert (forward.kind, backward.kind) == ("forward", "backward")
    run, _ = compiled(block)
    x = random(4, 3, 5, 5)
    run(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(x)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert block[1].num_batches_tracked == 3


def test_running_statistics_behind_a_view_are_updated_in_place_too():
    def function(x, mean, variance):
        return functional.batch_norm(x, mean.flatten(), variance.flatten(), training=True)

    inputs = random(4, 3, 5, 5), random(1, 3, 1, 1), random(1, 3, 1, 1).abs()
    check(function, *inputs, **LOOSE)
    run, _ = compiled(function)
    run(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(*inputs)
    assert "aten::copy_" not in {event.name for event in profile.events()}


def test_unaligned_and_strided_views():
    run, _ = compiled(lambda x, w: (x @ w).relu())
    memory, w = random(200), random(8, 8)
    for offset in (0, 1, 2, 0):
        x = memory[offset : offset + 32].view(4, 8)
        assert_same(run(x, w), (x @ w).relu(), **LOOSE)
    check(lambda x, y: x * y, random(6, 8)[::2, 1::3], random(3).expand(3, 3))


def test_empty_tensors():
    check(lambda x, w: ((x @ w).relu(), w * 2), random(0, 4), random(4, 3))
    options = {"strict": False}
    (report,) = check(lambda x: x.sum(0) + 1, random(0, 4), options=options)
    assert [leftover.reason for leftover in report.leftovers] == ["it has an empty tensor"]


def test_dynamic_shapes_need_no_new_trace():
    layer = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8)).to(DEVICE)

    def function(x, scale):
        y = layer(x).transpose(0, 1).reshape(x.shape[1], -1)
        return y.softmax(1) * x.shape[0] * scale, x.shape[1] + 1

    run, reports = compiled(function, dynamic=True)
    for count, shape in enumerate([(2, 3, 6), (5, 4, 6), (2, 3, 6), (9, 7, 6)]):
        x = random(*shape, grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if count else "default"):
            actual, expected = run(x, count + 2), function(x, count + 2)
        assert_same(actual, expected, **LOOSE)
        gradients = [torch.autograd.grad(y.square().sum(), x) for y, _ in (actual, expected)]
        assert_same(*gradients, rtol=1e-3, atol=1e-3)
    assert len(reports) == 6


def test_a_float_argument_may_change():
    run, _ = compiled(lambda x, scale: x * scale + 1, dynamic=None)
    x = random(5)
    for scale in (0.5, 1.5, 2.5):
        assert_same(run(x, scale), x * scale + 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_integer_argument_that_changes_is_not_rounded(dtype):
    run, reports = compiled(lambda x, count: x * count, dynamic=True)
    x = (random(200) / 100).to(dtype)
    for count in (3, 2049, 70_001):
        assert_same(run(x, count), x * count, rtol=0, atol=0)
    assert len(reports) == 1


def test_a_sparse_gradient():
    table = nn.Embedding(9, 4, sparse=True).to(DEVICE)
    check(table, torch.tensor([1, 2, 2], device=DEVICE), options={"strict": False})


def test_sizes_that_depend_on_data_are_left():
    def function(x):
        return (x * 2)[x > 0].exp().sum() + x.sum()

    run, reports = compiled(function, strict=False)
    for _ in range(2):
        x = random(20)
        assert_same(run(x), function(x), **LOOSE)
    assert any("depends on the data" in leftover.reason for leftover in reports[0].leftovers)


def test_dropout_follows_the_seed_and_keeps_one_region():
    def function(x):
        return functional.dropout(functional.dropout(x.sin(), 0.3).exp(), 0.5) * 2

    for report in check(function, random(8, 16, grad=True), options={"strict": False}):
        assert len(report.plans) == 1


def test_max_pooling_saves_narrow_indices():
    (forward, _) = check(nn.MaxPool2d(3, 2, 1), random(2, 4, 9, 10, grad=True))
    (plan,) = forward.plans
    assert [tensor.data_type.name for tensor in plan.outputs] == ["FLOAT", "INT32"]
    assert len(plan.report()["nodes"]) <= 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_relu_under_max_pooling_is_not_saved(layout):
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 5, 1)
    model = nn.Sequential(*layers).to(DEVICE, torch.float64, memory_format=layout)
    # Some windows then hold only zeros.
    model[0].bias.data.fill_(-0.5)
    x = random(2, 3, 11, 12, dtype=torch.float64).contiguous(memory_format=layout)
    forward, backward = check(model, x.requires_grad_())
    assert (2, 4, 9, 10) not in [tensor.dims for tensor in forward.plans[0].outputs]
    assert len(forward.plans) == len(backward.plans) == 1


def test_the_forward_pass_may_take_a_gradient_through_max_pooling():
    def function(x, scale):
        gradient = torch.func.grad(lambda x: functional.max_pool2d(x.relu(), 2).square().sum())(x)
        return gradient * scale

    inputs = random(2, 3, 6, 6, grad=True), random(6, grad=True)
    check(function, *inputs, options={"strict": False})


def test_pooled_results_may_be_changed_before_the_backward_pass():
    x = random(2, 3, 6, 6, grad=True)
    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
    ours, eager = (torch.autograd.grad(f(x).mul_(2).sum(), x) for f in (compiled(model)[0], model))
    assert_same(ours, eager)


def test_a_backward_pass_frees_saved_tensors_as_it_goes(monkeypatch):
    monkeypatch.setattr(releasing, "LEAST_BYTES", 1)
    layers = (each for _ in range(8) for each in (nn.Linear(16, 16), nn.Tanh()))
    model, x = nn.Sequential(*layers).to(DEVICE), random(64, 16)
    forward, backward = check(model, x, **LOOSE)
    assert len(forward.plans) == 1
    assert 3 <= len(backward.plans) <= 5

    saved, alive, run_region = [], [], Region.__call__

    def watch(region, *arguments):
        alive.append(sum(not each.expired() for each in saved))
        results = run_region(region, *arguments)
        if not saved:
            saved.extend(StorageWeakRef(each.untyped_storage()) for each in results)
        return results

    monkeypatch.setattr(Region, "__call__", watch)
    compiled(model)[0](x).sum().backward()
    assert alive[1] >= 8
    assert alive[-1] <= alive[1] // 2


def test_autocast():
    block = nn.Sequential(conv_block(), nn.Flatten(2), nn.Linear(20, 6), nn.LayerNorm(6)).to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16), torch.no_grad():
        check(block, random(2, 3, 4, 5), rtol=5e-2, atol=5e-2)


def test_float64_stays_float64():
    with torch.no_grad():
        x = random(2, 3, 4, 5, dtype=torch.float64)
        check(nn.Sequential(conv_block(), nn.Softplus()).double(), x, rtol=1e-11, atol=1e-11)


def test_functions_of_integers_follow_the_default_type():
    def function(n):
        return n.cos(), n.log2(), n.log10(), n.log1p(), n.expm1(), n.sqrt(), n / 3

    torch.set_default_dtype(torch.float64)
    try:
        check(function, torch.arange(1, 6, device=DEVICE), rtol=1e-13, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


@torch.no_grad()
def test_changed_weights_are_seen_without_freezing():
    block, x = conv_block().eval(), random(2, 3, 5, 5)
    run, _ = compiled(block)
    run(x)
    block[0].weight.mul_(2)
    block[1].running_mean.data = random(8)
    assert_same(run(x), block(x), **LOOSE)


@torch.no_grad()
def test_freezing_folds_batchnorm_for_each_instance():
    x = random(2, 3, 5, 5)
    run, reports = compiled(lambda block, x: block(x), freeze=True)
    blocks = [conv_block().eval() for _ in range(2)]
    untouched = copy.deepcopy(blocks[0].state_dict())
    for block in blocks * 2:
        assert_same(run(block, x), block(x), **LOOSE)
    assert_same(blocks[0].state_dict(), untouched)
    assert [len(report.plans[0].inputs) for report in reports] == [3, 3]

    plan = weakref.ref(reports.pop().plans[0])
    del block, blocks[1]
    gc.collect()
    assert plan() is None


@torch.no_grad()
def test_freezing_leaves_mutated_buffers_and_outputs_alone():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2))
            self.weight = nn.Parameter(torch.ones(2))

        def forward(self, x):
            self.count += self.weight.exp()
            return x + self.count, self.weight * 2

    counter, x = Counter().to(DEVICE), random(2)
    run, _ = compiled(copy.deepcopy(counter), freeze=True)
    for _ in range(3):
        outputs = run(x)
        assert_same(outputs, counter(x))
        outputs[1].zero_()


@torch.no_grad()
def test_freezing_leaves_a_cache_at_a_fixed_address_alone():
    cache, x = random(4, 3), random(3)
    torch._dynamo.mark_static_address(cache)
    run, _ = compiled(lambda x, cache: cache.sum(0) + x, freeze=True)
    run(x, cache)
    cache.fill_(1)
    assert_same(run(x, cache), x + 4)


def test_an_offset_in_storage_is_not_taken_from_the_first_call():
    def function(x):
        return (x * 2).as_strided((2, 2), (1, 2), 0) + x.as_strided((2, 2), (1, 2), 0)

    run, _ = compiled(function, strict=False)
    for part in random(3, 4):
        assert_same(run(part), function(part))


def test_threads_share_a_compiled_function():
    def function(x):
        return (x @ x.t()).softmax(1) @ x

    run, _ = compiled(function)
    inputs = [random(16, 8) for _ in range(24)]
    run(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(run, inputs)), list(map(function, inputs)), **LOOSE)


@needs_gpu
@torch.no_grad()
def test_capture_in_a_cuda_graph():
    block, x = nn.Sequential(conv_block(), nn.Conv2d(8, 8, 3)).to(DEVICE).eval(), random(2, 3, 9, 9)
    run, _ = compiled(block)
    run(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = run(x)
    x.normal_()
    graph.replay()
    assert_same(y, block(x), **LOOSE)


@needs_gpu
@torch.no_grad()
def test_replayed_graphs_follow_their_inputs(monkeypatch):
    layers = [layer for _ in range(5) for layer in (nn.Linear(32, 32), nn.Tanh())]
    model, replays = nn.Sequential(*layers).to(DEVICE), []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    run, _ = compiled(model, cuda_graphs=True)
    inputs, kept = [random(4, 32), random(4, 32)], []
    for step in range(24):
        x = inputs[step % 2].normal_()
        model[0].bias.normal_()
        assert_same(run(x), model(x), **LOOSE)
        if step % 10 == 0:
            kept.append((run(x), model(x)))
    assert len(replays) > 8
    assert_same(*zip(*kept, strict=True), **LOOSE)


@needs_gpu
def test_runs_on_the_current_stream():
    run, _ = compiled(lambda x: x * 2)
    x = torch.zeros(1000, device=DEVICE)
    run(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.fill_(3)
        assert run(x).sum().item() == 6000


@needs_gpu
def test_the_tf32_switches():
    def function(x, w):
        return functional.conv2d(x, w), x.flatten(1) @ x.flatten(1).t()

    x, w = random(64, 64, 8, 8), random(64, 64, 3, 3)
    exact = function(x.double(), w.double())
    run, _ = compiled(function)

    def is_narrowed():
        pairs = zip(run(x, w), exact, strict=True)
        return [bool((ours - wide).norm() / wide.norm() > 1e-5) for ours, wide in pairs]

    assert is_narrowed() == [False, False]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert is_narrowed() == [True, False]
    torch.set_float32_matmul_precision("high")
    try:
        assert is_narrowed() == [False, True]
    finally:
        torch.set_float32_matmul_precision("highest")
