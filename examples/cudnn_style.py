"""Convolution, norm and attention graphs, written for NVIDIA's cuDNN frontend.

    python examples/cudnn_style.py [RESULTS.npz]

Change the import of `cudnn` to `import cudnn`, and the same program runs on cuDNN itself.
"""

import sys

import numpy as np
import torch

import hipdnn_frontend.cudnn as cudnn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF, FLOAT = cudnn.data_type.HALF, cudnn.data_type.FLOAT
TRAINING = cudnn.norm_forward_phase.TRAINING
handle = cudnn.create_handle()


def random(*dims, dtype=torch.float16, spread=1.0):
    return (spread * torch.randn(dims)).to(DEVICE, dtype)


def image(*dims, **options):
    """Dims are N, C, H, W, and the channels are last in memory."""
    batch, channels, height, width = dims
    return random(batch, height, width, channels, **options).permute(0, 3, 1, 2)


def scalar(value):
    """It stays on the host, and is read at each execution."""
    return torch.full((1, 1, 1, 1), value, dtype=torch.float32)


def new_graph(*arrays):
    """A graph, a tensor for each array, and the dict that ties them together."""
    graph = cudnn.pygraph(
        io_data_type=HALF, intermediate_data_type=FLOAT, compute_data_type=FLOAT, handle=handle
    )
    tensors = [graph.tensor_like(array) for array in arrays]
    return graph, tensors, dict(zip(tensors, arrays, strict=True))


def run(graph, inputs, half=(), single=()):
    """Builds and executes. Returns the outputs, `half` and then `single`, by their names."""
    dtypes = dict.fromkeys(half, torch.float16) | dict.fromkeys(single, torch.float32)
    for tensor, dtype in dtypes.items():
        tensor.set_output(True).set_data_type(dtype)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.check_support()
    graph.build_plans()
    outputs = {
        tensor: torch.empty_strided(
            tensor.get_dim(), tensor.get_stride(), dtype=dtype, device=DEVICE
        )
        for tensor, dtype in dtypes.items()
    }
    workspace = torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
    graph.execute(inputs | outputs, workspace, handle=handle)
    return {tensor.get_name(): array for tensor, array in outputs.items()}


def like(tensor, array):
    return tensor.set_dim(array.shape).set_stride(array.stride())


def convolution():
    x, w, bias = image(4, 32, 15, 15), image(64, 32, 3, 3, spread=0.1), image(1, 64, 1, 1)
    geometry = {"padding": [1, 1], "stride": [2, 2], "dilation": [1, 1]}
    graph, (X, W, B), inputs = new_graph(x, w, bias)
    Y = graph.conv_fprop(image=X, weight=W, **geometry)
    Y = graph.relu(input=graph.bias(input=Y, bias=B), name="conv_bias_relu")
    results = run(graph, inputs, [Y])

    dy = image(4, 64, 8, 8)
    graph, (DY, W), inputs = new_graph(dy, w)
    DX = graph.conv_dgrad(DY, W, **geometry, name="conv").set_dim(x.shape)
    results |= run(graph, inputs, [DX])

    graph, (X, DY), inputs = new_graph(x, dy)
    DW = graph.conv_wgrad(X, DY, **geometry, name="conv").set_dim(w.shape)
    return results | run(graph, inputs, [DW])


def batchnorm():
    x, dy = image(8, 32, 14, 14), image(8, 32, 14, 14)
    scale, bias, mean, variance = (image(1, 32, 1, 1, dtype=torch.float32) for _ in range(4))
    arrays = (x, scale, bias, mean, variance.abs_(), scalar(1e-5), scalar(0.1))
    graph, tensors, inputs = new_graph(*arrays)
    Y, *statistics = graph.batchnorm(*tensors, name="batchnorm")
    results = run(graph, inputs, [Y], statistics)

    saved = results["batchnorm::MEAN"], results["batchnorm::INV_VARIANCE"]
    graph, tensors, inputs = new_graph(dy, x, scale, *saved)
    DX, *parameters = graph.batchnorm_backward(*tensors, name="batchnorm")
    return results | run(graph, inputs, [DX], parameters)


def layernorm():
    x, dy = image(96, 768, 1, 1), image(96, 768, 1, 1)
    scale, bias = image(1, 768, 1, 1), image(1, 768, 1, 1)
    graph, tensors, inputs = new_graph(x, scale, bias, scalar(1e-3))
    Y, *statistics = graph.layernorm(TRAINING, *tensors, name="layernorm")
    results = run(graph, inputs, [Y], statistics)

    saved = results["layernorm::MEAN"], results["layernorm::INV_VARIANCE"]
    graph, tensors, inputs = new_graph(dy, x, scale, *saved)
    return results | run(graph, inputs, graph.layernorm_backward(*tensors, name="layernorm"))


def rmsnorm():
    x, dy, scale = image(96, 768, 1, 1), image(96, 768, 1, 1), image(1, 768, 1, 1)
    graph, (X, SCALE, EPSILON), inputs = new_graph(x, scale, scalar(1e-3))
    Y, INV_RMS = graph.rmsnorm(TRAINING, input=X, scale=SCALE, epsilon=EPSILON, name="rmsnorm")
    results = run(graph, inputs, [Y], [INV_RMS])

    graph, tensors, inputs = new_graph(dy, x, scale, results["rmsnorm::INV_VARIANCE"])
    DX, DSCALE, _ = graph.rmsnorm_backward(*tensors, has_dbias=False, name="rmsnorm")
    return results | run(graph, inputs, [DX, DSCALE])


def causal_attention():
    q, k, v, do = (random(2, 4, 128, 64) for _ in range(4))
    options = {"attn_scale": 0.125, "use_causal_mask": True, "name": "causal"}
    graph, tensors, inputs = new_graph(q, k, v)
    OUT, STATS = graph.sdpa(*tensors, generate_stats=True, **options)
    results = run(graph, inputs, [like(OUT, q)], [STATS])

    graph, tensors, inputs = new_graph(q, k, v, results["causal::O"], do, results["causal::Stats"])
    gradients = graph.sdpa_backward(*tensors, **options)
    return results | run(graph, inputs, [like(gradient, q) for gradient in gradients])


def windowed_attention():
    """Grouped heads, no scale, and 8 keys up to a diagonal that ends at the last key."""
    q, k, v = random(2, 4, 64, 64, spread=0.2), random(2, 2, 128, 64), random(2, 2, 128, 64)
    graph, tensors, inputs = new_graph(q, k, v)
    OUT, _ = graph.sdpa(
        *tensors,
        generate_stats=False,
        diagonal_alignment=cudnn.diagonal_alignment.BOTTOM_RIGHT,
        diagonal_band_left_bound=8,
        diagonal_band_right_bound=0,
        name="windowed",
    )
    return run(graph, inputs, [like(OUT, q)])


def wrapped_convolution():
    """The `with` form takes arrays, builds on exit, and allocates outputs and workspace."""
    x, w = image(4, 32, 16, 16), image(32, 32, 3, 3, spread=0.1)
    with cudnn.Graph(
        handle="auto",
        io_data_type=torch.float16,
        compute_data_type=torch.float32,
        inputs=["conv_fprop.0::image", "conv_fprop.0::weight"],
        outputs=["conv_fprop.0::Y"],
    ) as graph:
        y = graph.conv_fprop(image=x, weight=w, padding=[2, 2], stride=[1, 1], dilation=[2, 2])
        y.set_output(True)
    return {y.get_name(): graph(x, w)}


PROGRAMS = (
    convolution,
    batchnorm,
    layernorm,
    rmsnorm,
    causal_attention,
    windowed_attention,
    wrapped_convolution,
)

if __name__ == "__main__":
    saved = {}
    for program in PROGRAMS:
        torch.manual_seed(0)
        for name, array in program().items():
            print(f"{name:30} {list(array.shape)!s:20} mean magnitude {array.abs().mean():.3f}")
            saved[name] = array.cpu().numpy()
    if len(sys.argv) > 1:
        np.savez(sys.argv[1], **saved)
    cudnn.destroy_handle(handle)
