"""Runs cuDNN-style graphs on the CPU in float64, for comparison with PyTorch."""

import functools

import pytest

import hipdnn_frontend.cudnn as cudnn

torch = pytest.importorskip("torch")

DOUBLE = cudnn.data_type.DOUBLE
MODES = [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]


@functools.cache
def cpu_handle():
    return cudnn.create_handle(device="cpu")


def random(*dims):
    return torch.randn(dims, dtype=torch.float64)


def scalar(value):
    return torch.full((1, 1, 1, 1), value, dtype=torch.float64)


def new_graph(**settings):
    return cudnn.pygraph("graph", DOUBLE, DOUBLE, DOUBLE, cpu_handle(), **settings)


def allocate(tensor):
    dtype = {"DOUBLE": torch.float64, "FLOAT": torch.float32}[tensor.get_data_type().name]
    return torch.empty_strided(tensor.get_dim(), tensor.get_stride(), dtype=dtype).fill_(torch.nan)


def workspace_for(graph):
    return torch.empty(graph.get_workspace_size(), dtype=torch.uint8)


def evaluate(describe, *arrays):
    """`describe(graph, *tensors)` returns an output or a list; this gives their arrays by name."""
    graph = new_graph()
    pack = {graph.tensor_like(array): array for array in arrays}
    returned = describe(graph, *pack)
    listed = returned if isinstance(returned, list) else [returned]
    outputs = [tensor.set_output(True) for tensor in listed if tensor]
    graph.build(MODES)
    results = {tensor: allocate(tensor) for tensor in outputs}
    graph.execute(pack | results, workspace_for(graph))
    return {tensor.get_name(): array for tensor, array in results.items()}


def assert_close(found, *expected):
    """Compares the results of `evaluate` in order, to the precision of each one's type."""
    for array, wanted in zip(found.values(), expected, strict=True):
        tolerance = 1e-11 if array.dtype is torch.float64 else 1e-6
        torch.testing.assert_close(array.double(), wanted.double(), rtol=tolerance, atol=tolerance)


def gradients(function, loss, *arrays):
    leaves = [array.clone().requires_grad_() for array in arrays]
    return torch.autograd.grad(function(*leaves), leaves, loss)
