"""Attention by blocks, with no scores in the workspace and no atomics."""

import math
from collections.abc import Sequence

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES
from hipdnn_plugin_sdk.sizes import ceil_div, declared
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.compiler.lowering.attention import AttentionAnchor, AttentionForward
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.tensors import anchor
from hipdnn_providers.cpu import elementary, operations, vectors
from hipdnn_providers.cpu.attention_pass import ROW_BLOCK, Pass
from hipdnn_providers.cpu.epilogue import Block, Finisher
from hipdnn_providers.cpu.function import Draft, Variable
from hipdnn_providers.cpu.point import Point, supplier
from hipdnn_providers.cpu.register import Register
from hipdnn_providers.cpu.tile import Panels, Totals, fill
from hipdnn_providers.cpu.walks import Range, walk, whole

# Past this a task's matrices would not fit a thread's scratch.
_LARGEST_HEAD = 1024
# With this many heads for the threads, and room in scratch for a head's dq, the backward pass is
# one launch of five products. Otherwise it is two, with seven, whose tasks are smaller.
_ENOUGH_HEADS, _MOST_GRADIENT_BYTES, _GRADIENT_MARGIN = 24, 3 << 19, 96


def plan(
    spec: AttentionAnchor, operands: Sequence[Value], lowering: Lowering, _: Target
) -> tuple[Value, ...] | None:
    q, k, v = (spec.named(operands)[port].shape for port in "qkv")
    if max(declared(q[3]), declared(v[3])) > _LARGEST_HEAD:
        return None
    shapes = [q, k, v]
    if isinstance(spec, AttentionForward):
        shapes = [(*q[:3], features) for features in (v[3], 1, 1)]
    return anchor(spec, operands, [(shape, lowering.compute_type) for shape in shapes])


def emit(kernel: AnchorKernel, target: Target) -> list[Draft]:
    spec, results = kernel.spec, kernel.epilogues.keys()
    assert isinstance(spec, AttentionAnchor)
    if isinstance(spec, AttentionForward):
        return [_Forward(kernel, target, "attention").draft()]
    named = spec.named(kernel.operands[0])
    batch, heads, queries, features = map(declared, named["q"].shape)
    key_heads = declared(named["k"].shape[1])
    elements = heads // key_heads * (queries + _GRADIENT_MARGIN) * (features + _GRADIENT_MARGIN)
    fits = elements * TYPES[named["scale"].value.data_type].bits // 8 <= _MOST_GRADIENT_BYTES
    if fits and batch * key_heads >= _ENOUGH_HEADS and 0 in results and len(results) > 1:
        whole_pass = _Backward(kernel, target, "attention_backward", owns_keys=True, owns_all=True)
        return [whole_pass.all_gradients()]
    drafts = []
    if 0 in results:
        drafts.append(_Backward(kernel, target, "attention_dq").query_gradient())
    if results & {1, 2}:
        drafts.append(_Backward(kernel, target, "attention_dk_dv", owns_keys=True).key_gradients())
    return drafts


def _exp(x: Register) -> Register:
    return elementary.softmax_exp(x) if x.kind == "float" else operations.apply("exp", x)


class _Forward(Pass):
    def draft(self) -> Draft:
        mixed = self._zeros("v")
        peaks, totals = (self._per_column(start) for start in (-math.inf, 0))
        scores, scales = self._panel(), self._per_column(1)
        with self._function.when(self._live[0] < self._live[1]):
            queries = self._packed("q")
            for (keys, values), rows, column in self._steps("k", "v"):
                self._dots(keys, queries.panel(column), "k", rows, scores)
                self._weigh(scores, rows, column, (peaks, totals, scales))
                self._mix(values, scores, "v", rows, mixed, column, scales)
        self._finish(self._kernel.epilogues[0], 0, mixed, {1: peaks, 2: totals})
        return self._draft()

    def _weigh(
        self, scores: Block, rows: Range, column: Register, running: Sequence[Register]
    ) -> None:
        """Turn the dots into weights, and update each column's peak, total and rescaling."""
        spec, lanes, kind = self._kernel.spec, self._lanes, self._kind
        assert isinstance(spec, AttentionForward)
        dot, weight = self._placeholder(0), self._placeholder(1)
        mixing = spec.quantized(weight, self._terms) * self._terms.get("keep", 1)
        score = self._seen(self._score(dot), -math.inf)
        for vector, place in self._vectors(self._point, column):
            held = [each.plus(column + place, kind) for each in running]
            old_peak, old_total = (vectors.load(each, kind, lanes) for each in held[:2])
            peak = Variable(old_peak)
            for point, address in self._lines(vector, rows, scores, place):
                value = point.knowing({dot: self._loaded(address)}).vector(score)
                vectors.store(address, value)
                peak.set(peak.get().at_least(value))
            new_peak = peak.get()
            shift = new_peak.equals(-math.inf).select(0, new_peak)
            total = Variable(self._function.constant(0, kind, lanes))
            for point, address in self._lines(vector, rows, scores, place):
                value = _exp(vectors.load(address, kind, lanes) - shift)
                total.set(total.get() + value)
                vectors.store(address, point.knowing({weight: supplier(value)}).vector(mixing))
            scale = _exp(old_peak - shift)
            updated = new_peak, old_total.times_plus(scale, total.get()), scale
            for address, value in zip(held, updated, strict=True):
                vectors.store(address, value)


class _Backward(Pass):
    def query_gradient(self) -> Draft:
        gradient = self._zeros("q")
        dots, pulls = self._panel(), self._panel()
        with self._function.when(self._live[0] < self._live[1]):
            queries, upstream = self._packed("q"), self._packed("do")
            for (keys, values), rows, column in self._steps("k", "v"):
                self._dots(keys, queries.panel(column), "k", rows, dots)
                self._dots(values, upstream.panel(column), "v", rows, pulls)
                self._differentiate(self._point, rows, column, dots, pulls)
                self._mix(keys, pulls, "k", rows, gradient, column)
        self._finish(self._kernel.epilogues[0], 0, gradient, {})
        return self._draft()

    def key_gradients(self) -> Draft:
        self._own_keys(None)
        return self._draft()

    def all_gradients(self) -> Draft:
        function, tile, epilogue = self._function, self._tile, self._kernel.epilogues[0]
        most = declared(self._query.size), self._length("q")
        width = ceil_div(most[1], tile.width) * tile.width
        dq = Block.of(function, self._group * self._head_rows, width, self._kind)
        fill(dq.memory, dq.pitch * function.size(self._group * self._head_rows), self._kind)
        with function.loop(0, function.size(self._cut.count)) as number:
            self._own(number)
            self._own_keys(dq)
        batch, head, query, features = epilogue.axes
        finisher = Finisher(epilogue.stores, 0, [query], [features])
        entry = Point(function).at((batch,), self._point.position((self._batch,)))
        for point, position in walk(entry, [(head,)], self._heads):
            spans = whole(function, (query,)), whole(function, (features,))
            finisher.finish(point, self._of_head(dq, position), *spans, most)
        return self._draft()

    @property
    def _head_rows(self) -> int:
        return declared(self._query.size) + self._tile.rows

    def _of_head(self, dq: Block, head: Register) -> Block:
        return dq.below((head - self._heads[0]) * self._function.size(self._head_rows))

    def _own_keys(self, dq: Block | None) -> None:
        """dk and dv of the present keys, and their share of a `dq` in scratch."""
        function, tile = self._function, self._tile
        gradients = {1: self._zeros("k"), 2: self._zeros("v")}
        dots, pulls = self._panel(), self._panel()
        with function.when(self._live[0] < self._live[1]):
            keys, values = self._packed("k"), self._packed("v")
            if dq:
                slopes = Block.of(function, ROW_BLOCK, self._cut.piece, self._kind)
                by_lines = Panels(function, tile, self._cut.piece, self._length("k"))
                run = (self._features["k"],)
                sides = ([(self._key,)], self._live), (run, whole(function, run))
                by_lines.pack(self._point, self._terms["k"], *sides, is_aligned=True)
            for point, head in walk(self._point, [(self._head,)], self._heads):
                for block in self._row_blocks(point):
                    if dq:
                        fill(slopes.memory, slopes.pitch * ROW_BLOCK, self._kind)
                    for (queries, upstream), rows, column in self._panels(point, block, "q", "do"):
                        self._dots(queries, keys.panel(column), "q", rows, dots)
                        self._dots(upstream, values.panel(column), "do", rows, pulls)
                        wide = slopes.below(rows[0] - block[0]) if dq else None
                        self._differentiate(point, rows, column, dots, pulls, wide)
                        self._mix(queries, pulls, "q", rows, gradients[1], column)
                        self._mix(upstream, dots, "do", rows, gradients[2], column)
                    if dq:
                        self._add_to_dq(point, block, slopes, by_lines, self._of_head(dq, head))
        for result in sorted(self._kernel.epilogues.keys() & gradients):
            self._finish(self._kernel.epilogues[result], result, gradients[result], {})

    def _add_to_dq(
        self, point: Point, block: Range, slopes: Block, keys: Panels, dq: Block
    ) -> None:
        function, tile, (start, end) = self._function, self._tile, self._live
        for rows in function.blocks(*block, tile.rows):
            first, stop = self._range(point, "key", self._query, rows)
            seen = first.at_least(start) - start, stop.at_most(end) - start
            left = [slopes.address(rows[0] - block[0] + step, 0) for step in range(tile.rows)]
            with function.loop(0, self._length("k"), tile.width) as feature:
                sums = Totals(function, tile)
                sums.add_products(left, 1, keys.panel(feature), seen)
                sums.add_to(dq.address(rows[0], feature), dq.pitch)

    def _differentiate(
        self,
        point: Point,
        rows: Range,
        column: Register,
        dots: Block,
        pulls: Block,
        wide: Block | None = None,
    ) -> None:
        """Turn the dots into weights, and the pulls (and `wide`) into the scores' gradient."""
        terms, keep = self._terms, self._terms.get("keep", 1)
        dot, pull, weight = map(self._placeholder, range(3))
        exponent = self._seen(self._score(dot), -math.inf) - terms["stats"]
        slope = self._seen(weight * (pull * keep - terms["delta"]), 0)
        for vector, place in self._vectors(point, column):
            for line, address in self._lines(vector, rows, dots, place):
                other = pulls.address(line.position((self._row,)) - rows[0], place)
                line = line.knowing({dot: self._loaded(address), pull: self._loaded(other)})
                weights = operations.apply("exp", line.vector(exponent))
                line = line.knowing({weight: supplier(weights)})
                vectors.store(other, line.vector(slope))
                if wide:
                    row = line.position((self._row,)) - rows[0]
                    vectors.store(wide.address(row, column + place), line.vector(slope))
                if self._owns_keys:
                    vectors.store(address, line.vector(weight * keep))
