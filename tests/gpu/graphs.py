"""Memory-bound graphs at the sizes that networks have."""

from hipdnn_backend import model
from hipdnn_backend.model import DataType, PaddingMode, ReductionMode, ResampleMode
from hipdnn_plugin_sdk.testing import Sketch
from hipdnn_plugin_sdk.testing.families import fusion

LOOP_FAMILIES = (
    *("pointwise", "batchnorm", "norm", "reduction"),
    *("resample", "block_scale", "extension", "fusion"),
)


def drawn(draw, *arguments, io=DataType.BFLOAT16, layout="dense"):
    sketch = Sketch(io, layout)
    draw(sketch, *arguments)
    return sketch.graph()


def batchnorm(sketch, dims):
    channel = (1, dims[1]) + (1,) * (len(dims) - 2)
    scale, bias = (sketch.parameter(name, channel) for name in ("scale", "bias"))
    x, epsilon = sketch.tensor("x", dims), sketch.host_scalar("epsilon")
    sketch.result(sketch.add(model.Batchnorm, x=x, scale=scale, bias=bias, epsilon=epsilon).y)


def layernorm_backward(sketch, dims):
    node = sketch.add(
        model.LayernormBackward,
        **{name: sketch.tensor(name, dims) for name in ("dy", "x")},
        **{name: sketch.parameter(name, (dims[0], 1)) for name in ("mean", "inv_variance")},
        scale=sketch.tensor("scale", (1, dims[1])),
    )
    for port in ("dx", "dscale", "dbias"):
        sketch.result(getattr(node, port), port)


def total(sketch, dims, kept):
    x, y = sketch.tensor("x", dims), sketch.virtual(dims=kept)
    sketch.result(sketch.add(model.Reduction, mode=ReductionMode.ADD, x=x, y=y).y)


def bias_relu(sketch, dims):
    bias = sketch.tensor("bias", (1, dims[1]) + (1,) * (len(dims) - 2))
    sketch.result(sketch.apply("RELU_FWD", sketch.apply("ADD", sketch.tensor("x", dims), bias)))


def relayout(sketch, dims):
    sketch.result(sketch.apply("IDENTITY", sketch.tensor("x", dims)), layout="last")


def max_pool(sketch, dims):
    geometry = {"window": (3, 3), "stride": (2, 2), "pre_padding": (1, 1), "post_padding": (1, 1)}
    modes = {"resample_mode": ResampleMode.MAXPOOL, "padding_mode": PaddingMode.NEG_INF_PAD}
    sketch.result(sketch.add(model.ResampleFwd, x=sketch.tensor("x", dims), **geometry, **modes).y)


# One for each way in which a loop kernel can be written.
BY_STRATEGY = {
    "map": lambda: drawn(bias_relu, (64, 256, 56, 56)),
    "transposing map": lambda: drawn(relayout, (64, 256, 56, 56)),
    "window": lambda: drawn(max_pool, (64, 64, 112, 112), layout="last"),
    "held rows": lambda: drawn(fusion.softmax, (4096, 768), io=DataType.HALF),
    "held channels": lambda: drawn(fusion.batchnorm_add_relu, (64, 512, 14, 14)),
    "looped rows": lambda: drawn(fusion.batchnorm_relu_backward, (64, 512, 28, 28)),
    "split rows": lambda: drawn(batchnorm, (64, 128, 28, 28), layout="last"),
    "blocks in rows": lambda: drawn(fusion.add_norm_activation_quantize, (4096, 2048)),
    "rows and columns": lambda: drawn(layernorm_backward, (16384, 1024)),
    "wide offsets": lambda: drawn(total, (2097153, 1024), (1, 1024), io=DataType.FLOAT),
}
