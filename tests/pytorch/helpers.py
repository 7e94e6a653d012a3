"""Running a function under our backend beside eager PyTorch."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOOSE = {"rtol": 1e-4, "atol": 1e-4}

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU build of PyTorch")


def random(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_(grad)


def integers(high, *shape, low=0, dtype=torch.int64):
    return torch.randint(low, high, shape, device=DEVICE, dtype=dtype)


def compiled(function, *, dynamic=False, **options):
    """The compiled function, strict by default, and the list that receives its reports."""
    reports = []
    options = {"strict": True, "report": reports.append, **options}
    return torch.compile(
        function, backend="hipdnn", fullgraph=True, dynamic=dynamic, options=options
    ), reports


def significant_strides(tensor):
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_same(actual, expected, *, strides=True, **tolerance):
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if strides and isinstance(theirs, torch.Tensor) and theirs.numel():
            assert significant_strides(ours) == significant_strides(theirs)


def _run(function, owner, inputs):
    inputs = tree_map_only(torch.Tensor, copy.deepcopy, inputs)
    torch.manual_seed(1)
    outputs = function(*inputs)
    leaves = tree_leaves(inputs)
    state = list(owner.state_dict(keep_vars=True).values()) if hasattr(owner, "state_dict") else []
    differentiable = [each for each in tree_leaves(outputs) if getattr(each, "requires_grad", 0)]
    gradients = []
    if differentiable:
        torch.manual_seed(2)
        weights = [torch.randn(each.shape, device=each.device).to(each) for each in differentiable]
        wanted = [each for each in leaves + state if getattr(each, "requires_grad", False)]
        gradients = torch.autograd.grad(differentiable, wanted, weights, allow_unused=True)
    return outputs, {"inputs": leaves, "state": state, "gradients": gradients}


def check(function, *inputs, options=None, strides=True, **tolerance):
    """Compares outputs and their strides, mutations, and gradients. Returns the reports."""
    twin = copy.deepcopy(function)
    ours, reports = compiled(twin, **(options or {}))
    expected, expected_effects = _run(function, function, inputs)
    actual, effects = _run(ours, twin, inputs)
    assert_same(actual, expected, strides=strides, **tolerance)
    assert_same(effects, expected_effects, strides=False, **tolerance)
    assert reports
    return reports
