"""The engine. Every build asks it, so NumPy and the mathematics load only when it is chosen."""

from collections.abc import Sequence

from hipdnn_backend.model import Attention, CustomOp, GraphSpec
from hipdnn_plugin_sdk import Context, Engine, Knob, Knobs, Plan, Unsupported

_RESULT = Knob(
    "reference.result",
    "value",
    "What each output receives: its value, or a bound on the error of a correct kernel",
    choices=("value", "error_bound"),
)
_NOISE = Knob(
    "reference.noise",
    0,
    "Unless 0, the seed of random errors that each node makes, as large as a correct kernel's",
    bounds=(0, 2**31 - 1),
)


class ReferenceEngine(Engine):
    name = "REFERENCE_ENGINE"
    supports_override_shapes = True

    def check(self, graph: GraphSpec, context: Context) -> None:
        for node in graph.nodes:
            if isinstance(node, CustomOp):
                raise Unsupported(
                    f"{node.label}: custom_op_id {node.custom_op_id!r} belongs to another plugin"
                )
            if getattr(node, "peer_stats", ()):
                raise Unsupported(f"{node.label}: peer_stats (several GPUs) is not supported")
            if isinstance(node, Attention):
                _check_ragged_layout(graph, node)

    def knobs(self, graph: GraphSpec, context: Context) -> Sequence[Knob]:
        return (_RESULT, _NOISE)

    def max_workspace_bytes(self, graph: GraphSpec, knobs: Knobs, context: Context) -> int:
        return 0

    def build(self, graph: GraphSpec, knobs: Knobs, context: Context) -> Plan:
        from hipdnn_providers.reference.plan import ReferencePlan

        writes_errors = knobs[_RESULT.name] == "error_bound"
        return ReferencePlan(graph, context.device, writes_errors, int(knobs[_NOISE.name]))


def _check_ragged_layout(graph: GraphSpec, node: Attention) -> None:
    offsets = [tensor.ragged_offset for _, tensor in node.ports() if tensor.ragged_offset]
    if not offsets:
        return
    for tensor in (*offsets, node.seq_len_q, node.seq_len_kv):
        if tensor is not None and tensor.uid in graph.producers:
            raise Unsupported(
                f"{node.label}: {tensor.label} places ragged tensors, so it must be an input"
            )
