"""The fused attention operators among which `scaled_dot_product_attention` chooses."""

from collections.abc import Callable
from typing import Any

import hipdnn_frontend as hipdnn
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering.registry import lowers
from hipdnn_frontend.pytorch.lowering.views import pad
from hipdnn_frontend.pytorch.nodes import named_arguments
from hipdnn_frontend.pytorch.value import Value, need, typed, wide_type

_GPU_FLASH = "_scaled_dot_product_flash_attention"
FORWARDS = (
    _GPU_FLASH,
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
)
# With heads inside positions, the projections on either side read and write rows in place.
_BSHD = (0, 2, 1, 3)


def _configure(attributes: Any, builder: Builder, given: dict[str, Any]) -> Any:
    need(not given.get("dropout_p"), "attention dropout draws PyTorch's own random numbers")
    need(not given.get("return_debug_mask"), "it returns a debug mask")
    need(given["query"].rank == 4, "its operands have no batch or no heads")
    if given.get("is_causal"):
        is_from_the_end = builder.node.target._opname.removesuffix("_backward") == _GPU_FLASH
        is_square = given["query"].shape[2] == given["key"].shape[2]
        if is_from_the_end and not is_square:
            attributes.set_causal_mask_bottom_right(True)
        else:
            attributes.set_causal_mask(True)
    if mask := given.get("attn_mask") or given.get("attn_bias"):
        need(mask.dtype.is_floating_point, "its mask is not additive")
        stored = mask.stored
        attributes.set_bias(stored.reshape((1,) * (4 - mask.rank) + stored.shape).full)
    return typed(attributes, given["query"].dtype).set_attn_scale(given.get("scale"))


@lowers(" ".join(FORWARDS))
def forward(
    builder: Builder, *arguments: Any, **keywords: Any
) -> tuple[Value, Callable[[], Value]]:
    node = builder.node
    given = named_arguments(node, arguments, keywords)
    q, k, v = given["query"], given["key"], given["value"]
    used = {user.args[1] for user in node.users}
    need(used <= {0, 1}, "its random state is used")
    attributes = _configure(hipdnn.SdpaAttributes(), builder, given).set_generate_stats(1 in used)
    o, stats = builder.graph.sdpa(q.full, k.full, v.full, attributes)
    rows = builder.result(stats, (*q.shape[:3], 1), wide_type([q])) if stats else None

    def log_sum_exp() -> Value:
        # The memory-efficient operator pads its rows to a multiple of 32.
        assert rows is not None
        return pad(rows, 2, 0, node.meta["val"][1].shape[2] - q.shape[2])

    return builder.result(o, (*q.shape[:3], v.shape[3]), q.dtype, _BSHD), log_sum_exp


@lowers(" ".join(f"{name}_backward" for name in FORWARDS))
def backward(builder: Builder, *arguments: Any, **keywords: Any) -> list[Value]:
    given = named_arguments(builder.node, arguments, keywords)
    need(all(user.args[1] < 3 for user in builder.node.users), "the mask's gradient is wanted")
    q, k, v = given["query"], given["key"], given["value"]
    stats = given["logsumexp"].narrow(2, 0, q.shape[2]).reshape((*q.shape[:3], 1))
    attributes = _configure(hipdnn.SdpaBackwardAttributes(), builder, given)
    o, do = given["out"].full, given["grad_out"].full
    gradients = builder.graph.sdpa_backward(q.full, k.full, v.full, o, do, stats.full, attributes)
    pairs = zip(gradients, (q, k, v), strict=True)
    return [builder.result(tensor, like.shape, like.dtype, _BSHD) for tensor, like in pairs]
