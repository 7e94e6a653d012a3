"""Attention's anchors as the engine sees them."""

from collections.abc import Sequence

from hipdnn_backend.model import DataType
from hipdnn_providers.compiler.index import ZERO
from hipdnn_providers.compiler.ir import Value, apply
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.compiler.lowering.attention import (
    AttentionAnchor,
    AttentionBackward,
    AttentionForward,
    BiasGradient,
    shift_for,
)
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.tensors import Anchor, anchor, broadcast_to, reduce, view
from hipdnn_providers.gpu.attention.backward import Gradients, bias_gradient, gradients
from hipdnn_providers.gpu.attention.blocks import Job, describe, loose_starts
from hipdnn_providers.gpu.attention.forward import Forward, SplitForward
from hipdnn_providers.gpu.attention.tiling import WIDEST_HEAD, key_splits
from hipdnn_providers.gpu.main_loop import MainLoop
from hipdnn_providers.gpu.source import Draft

ATTENTION_ANCHORS = (AttentionForward, SplitForward, AttentionBackward, Gradients, BiasGradient)

FLOAT = DataType.FLOAT
# Positions are 32 bits wide, with room for a band's offset.
_LONGEST_SEQUENCE = 2**29


class AttentionLoop(MainLoop):
    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        assert isinstance(spec, AttentionAnchor)
        problem, named = describe(spec, operands), spec.named(operands)
        is_too_long = max(problem.queries, problem.keys) > _LONGEST_SEQUENCE
        if spec.product_type is DataType.DOUBLE or problem.width > WIDEST_HEAD or is_too_long:
            return None
        if isinstance(spec, BiasGradient):
            scores = (*named["q"].shape[:3], named["k"].shape[2])
            shape = [1 if axis in spec.summed else size for axis, size in enumerate(scores)]
            return anchor(spec, operands, [(shape, FLOAT)])
        if not isinstance(spec, AttentionForward):
            if named["delta"].op == "reduce":
                named["delta"] = named["delta"].args[0]
            results = [(named[port].shape, FLOAT) for port in "qkv"]
            return anchor(Gradients(**vars(spec)), list(named.values()), results)
        splits = key_splits(problem, self.target, self.knobs)
        if splits > 1:
            spec = SplitForward(**vars(spec), splits=splits)
        wide = spec.row_shape(operands)
        column = (*wide[:-1], 1)
        parts = anchor(spec, operands, [(wide, FLOAT), (column, FLOAT), (column, FLOAT)])
        return _combined(*parts) if splits > 1 else parts

    def emit(self, kernel: AnchorKernel) -> list[Draft]:
        job = Job(kernel, self.target, self.knobs)
        if isinstance(kernel.spec, BiasGradient):
            return [bias_gradient(job)]
        # Offsets that count elements nearly always allow vectors, but only the data can say so.
        halves = (True, False) if loose_starts(kernel) else (None,)
        jobs = [job._replace(takes_aligned=half) for half in halves]
        if isinstance(kernel.spec, AttentionForward):
            return [Forward(each).write() for each in jobs]
        return [draft for each in jobs for draft in gradients(each)]


def _combined(mixed: Value, peaks: Value, totals: Value) -> tuple[Value, ...]:
    """The shares as one. Each feature folds its own peak and total, so one kernel does it."""
    peak = reduce("max", broadcast_to(peaks, mixed.shape), [3])
    weights = apply("exp", peaks - shift_for(peak))
    folded = (reduce("add", mixed * weights, [3]), peak, reduce("add", totals * weights, [3]))
    shape = (*mixed.shape[:3], mixed.shape[4])
    return tuple(view(each, shape, lambda i: [*i[:3], ZERO, i[3]]) for each in folded)
