"""The forward kernel: a block of queries keeps a running softmax over steps of keys."""

from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.model import DataType
from hipdnn_providers.compiler.index import Axis, Shape
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.attention import AttentionForward
from hipdnn_providers.gpu.attention.blocks import LOG2_E, Blocks, Job, Rows, placeholder
from hipdnn_providers.gpu.attention.matrices import Matrices
from hipdnn_providers.gpu.contraction import walks
from hipdnn_providers.gpu.positions import Span
from hipdnn_providers.gpu.source import Draft

_HIDDEN = 'float("-inf")'


@dataclass(frozen=True)
class SplitForward(AttentionForward):
    """The results have an axis after the queries, with an entry for each share of the keys."""

    splits: int = 1

    def row_shape(self, operands: Sequence[Value]) -> Shape:
        *rows, features = super().row_shape(operands)
        return (*rows, self.splits, features)


class Forward(Blocks):
    spec: AttentionForward

    def __init__(self, job: Job) -> None:
        super().__init__(job, "forward")
        self._matrices = Matrices(self)

    def write(self) -> Draft:
        source, rows = self.source, self.tiling.rows
        splits = self.spec.splits if isinstance(self.spec, SplitForward) else 1
        block, share = self.split(source.assign("tl.program_id(0)", "block"), splits, "share")
        self._queries, key_head, blocks = self.own_queries(block, self.problem.packed)
        self._q = self._matrices.held(self._matrices.score_factor("q", self._queries))
        self._tile = self.along(self.entry, self._queries, settles=self.spec.ports[3:])
        self._bounds = low, high, _, _ = self.bounds(self._queries, self.problem.packed)
        if splits > 1:
            count = source.integer(splits)
            steps = source.divide(f"({high} - {low} + {count} - 1)", splits)
            low = source.assign(f"{low} + {share} * {steps}", "low")
            high = source.assign(f"tl.minimum({high}, {low} + {steps})", "high")

        mixed = self._matrices.accumulators("v", "mixed")
        source.line(f"""
            peak = tl.full([{rows}], {_HIDDEN}, tl.float32)
            total = tl.zeros([{rows}], tl.float32)
        """)
        with walks.loop(source, low, high) as step:
            self._step(self.rows(True, key_head, step, self.tiling.step, 1), mixed)

        peak = source.assign(f"peak[:, None] * {self.gain / LOG2_E}", "peak")
        total = source.assign("total[:, None]", "total")
        shares = [Span((Axis(3, splits),), share)] if splits > 1 else []
        self.store(0, self._queries, mixed, [peak, total], *shares)
        strategy = "attention" + (f" over {splits} shares of the keys" if splits > 1 else "")
        return self.draft(blocks * splits, strategy)

    def _step(self, keys: Rows, mixed: Sequence[str]) -> None:
        products = self._matrices.inner(self._q, self._matrices.score_factor("k", keys), "products")
        source, tile = self.source, self.along(self._tile, keys)
        scores = self.scores(tile, products)
        self.hide(tile, scores, _HIDDEN, keys, self._bounds)
        source.line(f"""
            new_peak = tl.maximum(peak, tl.max({scores}, 1))
            shift = tl.where(new_peak == {_HIDDEN}, 0.0, new_peak)
            rescale = tl.exp2((peak - shift) * {self.gain})
            peak = new_peak
        """)
        weights = self.exp(scores, "shift[:, None]")
        source.line(f"total = total * rescale + tl.sum({weights}, 1)")
        plain = placeholder(weights, DataType.FLOAT)
        tile.names[plain] = weights
        terms = {port: operand.value for port, operand in self.operands.items()}
        weights = tile.value(self.spec.quantized(plain, terms))
        keep = self.keep(tile, self._queries, keys)
        for piece in mixed:
            source.line(f"{piece} *= rescale[:, None]")
        kept = f"({weights} * {keep})" if keep else weights
        self._matrices.accumulate(mixed, kept, self._matrices.of("v", keys))
