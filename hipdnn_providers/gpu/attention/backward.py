"""The backward kernels. Each sums in one block and one order, so results never vary between runs.

That costs two products more than adding dq up with atomics would: each kernel makes its own scores.
"""

from dataclasses import dataclass, replace

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import Size, ceil_div, product
from hipdnn_providers.compiler.index import dense_strides
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.lowering.attention import AttentionAnchor, BiasGradient
from hipdnn_providers.gpu.attention.blocks import LOG2_E, Blocks, Job, Rows
from hipdnn_providers.gpu.attention.matrices import Matrices
from hipdnn_providers.gpu.contraction import walks
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import Draft
from hipdnn_providers.gpu.tile import Tile

_SHARED = ("scale", "bias", "visible", "keep")


@dataclass(frozen=True)
class Gradients(AttentionAnchor):
    """As `AttentionBackward`, but `delta` is not yet summed along its features."""


class _Backward(Blocks):
    def shift(self, tile: Tile, queries: Rows) -> str:
        """The statistics in the units of `scores`."""
        stats = self.row_term(tile, "stats", queries)
        return self.source.assign(f"{stats} * {LOG2_E / self.gain}", "shift")

    def dscores(self, weights: str, pull: str, keep: str | None, delta: str) -> str:
        kept = f"{pull} * {keep}" if keep else pull
        return self.source.assign(f"{weights} * ({kept} - {delta})", "dscores")

    def note_addresses(self, notes: list[Buffer], queries: Rows) -> list[str]:
        source, head = self.source, f"({self.batch} * {self.problem.heads} + {queries.head})"
        length = source.integer(
            notes[0].shape[2], multiple_of=16, is_wide=notes[0].needs_wide_offsets
        )
        start = source.assign(f"{head} * {length}", "offset")
        return [f"{source.pointer(each)} + {start} + {queries.position}" for each in notes]


def gradients(job: Job) -> list[Draft]:
    """The kernel for dq has do at hand, so it notes each query's shift and delta for the other.

    It does so for whole tiles, which the other can then read without masks.
    """
    first, second = _Backward(job, "dq"), _Backward(job, "dkdv")
    rows = first.tiling.rows
    second.tiling = replace(second.tiling, step=min(second.tiling.step, rows))
    shape = (first.batch_size, first.problem.heads, ceil_div(first.queries, rows) * rows)
    notes = [
        Buffer(name, DataType.FLOAT, shape, dense_strides(shape)) for name in ("shift", "delta")
    ]
    return [_query_gradient(first, notes), _key_gradients(second, notes)]


def _query_gradient(writer: _Backward, notes: list[Buffer]) -> Draft:
    source, matrices = writer.source, Matrices(writer)
    queries, key_head, blocks = writer.own_queries(source.assign("tl.program_id(0)", "block"), 1)
    q, do = (matrices.held(matrices.of(port, queries)) for port in ("q", "do"))
    outer = writer.along(writer.entry, queries, settles=(*_SHARED, "first_key", "stop_key"))
    parts = matrices.tiles(matrices.of("delta", queries, DataType.FLOAT))
    delta = source.assign(" + ".join(f"tl.sum({part}, 1)[:, None]" for part in parts), "delta")
    shift = writer.shift(outer, queries)
    for address, value in zip(writer.note_addresses(notes, queries), (shift, delta), strict=True):
        source.line(f"tl.store({address}, {value})")
    bounds, dq = writer.bounds(queries), matrices.accumulators("q", "dq")
    with walks.loop(source, f"{bounds[0]}, {bounds[1]}") as step:
        keys = writer.rows(True, key_head, step, writer.tiling.step, 1)
        k, tile = matrices.of("k", keys), writer.along(outer, keys)
        products = matrices.inner(q, k, "products")
        pull = matrices.inner(do, matrices.of("v", keys), "pull")
        weights = writer.exp(writer.scores(tile, products), shift)
        writer.hide(tile, weights, "0.0", keys, bounds)
        keep = writer.keep(tile, queries, keys)
        matrices.accumulate(dq, writer.dscores(weights, pull, keep, delta), k)
    writer.store(0, queries, dq)
    return writer.draft(blocks, "attention's dq")


def _key_gradients(writer: _Backward, notes: list[Buffer]) -> Draft:
    """Scores are transposed here, so that the weights feed the products from registers."""
    source, problem, tiling = writer.source, writer.problem, writer.tiling
    matrices, tiles = Matrices(writer), ceil_div(writer.keys, tiling.rows)
    block = source.assign("tl.program_id(0)", "block")
    key_head, place = writer.locate(block, problem.key_heads, tiles, last_first=False)
    keys = writer.rows(True, key_head, place, tiling.rows, 0)
    k, v = (matrices.held(matrices.of(port, keys)) for port in "kv")
    outer = writer.along(writer.entry, keys, settles=(*_SHARED, "first_query", "stop_query"))
    bounds = low, high, _, _ = writer.bounds(keys)
    dk, dv = matrices.accumulators("k", "dk"), matrices.accumulators("v", "dv")
    with walks.loop(source, f"{low} * {problem.group}, {high} * {problem.group}") as step:
        head = source.assign(f"{key_head} * {problem.group} + {step} % {problem.group}", "head")
        queries = writer.rows(False, head, f"{step} // {problem.group}", tiling.step, 1)
        q, do = matrices.of("q", queries), matrices.of("do", queries)
        tile = writer.along(outer, queries)
        shift, delta = (
            source.assign(f"tl.load({address})", "noted")
            for address in writer.note_addresses(notes, queries)
        )
        weights = writer.exp(writer.scores(tile, matrices.inner(k, q, "products")), shift)
        writer.hide(tile, weights, "0.0", queries, bounds)
        keep = writer.keep(tile, queries, keys)
        matrices.accumulate(dv, f"({weights} * {keep})" if keep else weights, do)
        pull = matrices.inner(v, do, "pull")
        matrices.accumulate(dk, writer.dscores(weights, pull, keep, delta), q)
    writer.store(1, keys, dk)
    writer.store(2, keys, dv)
    return writer.draft(writer.batch_size * problem.key_heads * tiles, "attention's dk and dv")


def bias_gradient(job: Job) -> Draft:
    """A block owns a tile of the result, and loops over everything that is summed into it."""
    assert isinstance(job.kernel.spec, BiasGradient)
    writer, summed = _Backward(job, "dbias"), job.kernel.spec.summed
    source, lengths = writer.source, (writer.tiling.rows, writer.tiling.step)
    counts: list[Size] = [writer.batch_size, writer.problem.heads]
    counts += map(ceil_div, (writer.queries, writer.keys), lengths)
    matrices, places = Matrices(writer), dict[int, str]()

    def unravel(number: str, axes: list[int]) -> None:
        for axis in reversed(axes):
            number, places[axis] = writer.split(number, counts[axis], "place")

    owned = [axis for axis in range(4) if axis not in summed]
    unravel(source.assign("tl.program_id(0)", "block"), owned)
    total = source.assign(f"tl.zeros({list(lengths)}, tl.float32)", "dbias")
    with walks.loop(source, source.integer(product(counts[axis] for axis in summed))) as step:
        unravel(step, list(summed))
        writer.enter(places[0])
        key_head, _ = writer.split(places[1], writer.problem.group, "member")
        queries = writer.rows(False, places[1], places[2], lengths[0], 0)
        keys = writer.rows(True, key_head, places[3], lengths[1], 1)
        tile = writer.along(writer.along(writer.entry, queries), keys)
        shift, delta = writer.shift(tile, queries), writer.row_term(tile, "delta", queries)
        products = matrices.inner(matrices.of("q", queries), matrices.of("k", keys), "products")
        pull = matrices.inner(matrices.of("do", queries), matrices.of("v", keys), "pull")
        weights = writer.exp(writer.scores(tile, products), shift)
        dscores = writer.dscores(weights, pull, writer.keep(tile, queries, keys), delta)
        writer.hide(tile, dscores, "0.0", keys, None)
        source.line(f"{total} += tl.where({queries.in_count}, {dscores}, 0.0)")

    axes = job.kernel.epilogues[0].axes
    spans, masks = [Span((axes[axis],), places[axis]) for axis in owned if axis < 2], []
    shape = [1 if dim + 2 in summed else length for dim, length in enumerate(lengths)]
    for dim, axis in enumerate(axes[2:]):
        if axis.number in summed:
            total = source.assign(f"tl.sum({total}, {dim}, keep_dims=True)", "dbias")
            continue
        start = f"{places[axis.number]} * {shape[dim]}"
        position = source.assign(f"{start} + {arange(shape[dim], dim, 2)}", "position")
        width = writer.key_width if dim else 1
        size = source.integer(axis.size, multiple_of=width)
        masks.append(source.assign(f"{position} < {size}", "mask"))
        spans.append(Span((axis,), position, masks[-1], width, dim))
    writer.run_epilogue(
        writer.tile(shape, spans), job.kernel.epilogues[0].stores, {0: total}, masks
    )
    return writer.draft(product(counts[axis] for axis in owned), "attention's dbias")
