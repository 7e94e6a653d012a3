"""What attention's kernels share: finding a block's rows, scores, masks and epilogues."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared, known_factor
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, Index, Lookup
from hipdnn_providers.compiler.ir import Value, make, postorder
from hipdnn_providers.compiler.kernel import (
    AnchorKernel,
    Operand,
    Store,
    both,
    load,
    rewrite,
    substitute,
    values_of,
)
from hipdnn_providers.compiler.lowering.attention import MATRICES, AttentionAnchor
from hipdnn_providers.compiler.lowering.dropout import DRAW_WORDS
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.gpu.attention.tiling import Problem, Role, choose_tiling, pieces
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import VECTOR_BYTES, Draft, Source
from hipdnn_providers.gpu.spelling import native_float8, register_type
from hipdnn_providers.gpu.tile import Tile, precise_values

LOG2_E = math.log2(math.e)

_ROWS = (*MATRICES, "stats", "delta")
_TERMS = ("scale", "bias", "visible", "keep", "weight_scale", "stats")


def describe(spec: AttentionAnchor, operands: Sequence[Value | Operand]) -> Problem:
    shapes = spec.named([(1, 1, 1, 1, *operand.shape)[-4:] for operand in operands])
    (batch, heads, queries, features), v = shapes["q"], shapes["v"]
    per_score = [shapes[port] for port in ("bias", "visible", "keep") if port in shapes]
    key = spec.named(operands)["k"]
    is_one_type = (key if isinstance(key, Value) else key.value).data_type is spec.product_type
    return Problem(
        batch=declared(batch),
        heads=declared(heads),
        key_heads=declared(v[1]),
        queries=declared(queries),
        keys=declared(v[2]),
        features=declared(features),
        value_features=declared(v[3]),
        product_type=spec.product_type,
        score_loads=4 * sum(1 not in shape[2:] for shape in per_score),
        has_terms=bool(per_score) or "weight_scale" in shapes,
        is_paged=spec.is_paged,
        is_banded=shapes["stop_key"][2] != 1,
        is_plain="key_count" not in shapes and spec.strided >= {"k", "v"} and is_one_type,
    )


def loose_starts(kernel: AnchorKernel) -> dict[Value, int]:
    """Ragged matrices' starts that may not allow vectors, each with the multiple that would."""
    found: dict[Value, int] = {}
    stores = [store for each in kernel.epilogues.values() for store in each.stores]
    values = [*values_of(stores), *(each.value for each in kernel.operands[0])]
    starts = [(s.buffer, s.value.args[1], 1) for s in stores if s.value.op == "placed"]
    for buffer, offset in (value.attr for value in postorder(values) if value.op == "load"):
        lookups = [(atom.value, n) for atom, n in offset.terms if isinstance(atom, Lookup)]
        starts += [(buffer, *pair) for pair in lookups if buffer.is_ragged]
    for buffer, start, factor in starts:
        if start.op == "mul" and start.args[1].op == "const":
            start, factor = start.args[0], start.args[1].attr
        width = VECTOR_BYTES // buffer.element_bytes
        multiple = width // math.gcd(width, known_factor(factor))
        has_vectors = buffer.strides[3:] == (1,) and buffer.alignment % VECTOR_BYTES == 0
        if multiple > 1 and has_vectors and all(axis.number == 0 for axis in start.axes):
            found[start] = max(multiple, found.get(start, 1))
    return found


def placeholder(name: str, data_type: DataType) -> Value:
    """A Value that stands for one of the kernel's own variables."""
    return make("variable", (), data_type, attr=name)


@dataclass(frozen=True)
class Rows:
    """A run of queries or of keys, as a vector along one dim of a tile."""

    is_key: bool
    head: str
    """Of q for queries, and of k for keys. A vector if several heads share the block."""
    number: str
    """Of the tile."""
    start: str
    position: str
    length: int
    dim: int
    in_size: str
    in_count: str
    """Within this batch entry's own length."""
    has_heads: bool = False

    def spans(self, axes: Sequence[Axis], mask: str) -> list[Span]:
        """For a tensor whose second and third axes are the heads and these rows."""
        rows = Span((axes[2],), self.position, mask, dim=self.dim)
        head = replace(rows, axes=(axes[1],), position=self.head)
        return [head if self.has_heads else Span((axes[1],), self.head), rows]


class Job(NamedTuple):
    kernel: AnchorKernel
    target: Target
    knobs: Knobs
    takes_aligned: bool | None = None
    """If set, the launch takes only the batch entries whose `loose_starts` are aligned, or not."""


class Blocks:
    """The writer of one kernel."""

    def __init__(self, job: Job, role: Role) -> None:
        kernel, target, knobs, self._takes_aligned = job
        assert isinstance(kernel.spec, AttentionAnchor)
        self.kernel, self.spec, self.target = kernel, kernel.spec, target
        self.operands = self.spec.named(kernel.operands[0])
        self.problem = describe(self.spec, kernel.operands[0])
        self.tiling = choose_tiling(self.problem, role, target, knobs)
        self.source = Source(f"attention_{role}", target, knobs)
        self.batch_size, _, self.queries, _ = self.operands["q"].shape
        self.keys = self.operands["k"].shape[2]
        self.key_width = 8 if isinstance(self.keys, int) and self.keys % 8 == 0 else 1
        stores = [store for each in kernel.epilogues.values() for store in each.stores]
        self._precise = precise_values(stores).union(postorder(self._terms(_TERMS)))
        self._stored: list[Store] = []
        self.notes: dict[str, None] = {}

    def _terms(self, ports: Iterable[str]) -> list[Value]:
        return [self.operands[port].value for port in ports if port in self.operands]

    def tile(self, shape: Sequence[int], spans: Sequence[Span]) -> Tile:
        return Tile(self.source, shape, spans, self._precise)

    # Where a block is.

    def split(self, number: str, divisor: Size, hint: str) -> tuple[str, str]:
        """The quotient and the remainder."""
        source = self.source
        if divisor == 1:
            return number, source.assign("tl.zeros([], tl.int32)", hint)
        quotient = source.divide(number, divisor)
        return quotient, source.assign(f"{number} - {quotient} * {source.integer(divisor)}", hint)

    def locate(self, block: str, heads: int, tiles: Size, *, last_first: bool) -> tuple[str, str]:
        """Enter a block's batch entry, and return its head and tile."""
        # Under a band, long tiles go first, so that short ones fill the end. They do so across
        # as many heads as keep their keys in the cache together.
        problem = self.problem
        head_bytes = problem.keys * sum(problem.padded) * problem.element_bytes
        room = self.target.cache_bytes // 3 // head_bytes * (heads // problem.key_heads)
        most = max(1, min(heads, room)) if problem.is_banded else 1
        together = next(count for count in range(most, 0, -1) if heads % count == 0)
        rest, near = self.split(block, together, "head")
        rest, tile = self.split(rest, tiles, "tile")
        batch, far = self.split(rest, heads // together, "head")
        if last_first and problem.is_banded:
            tile = self.source.assign(f"{self.source.integer(tiles - 1)} - {tile}", "tile")
        self.enter(batch)
        return self.source.assign(f"{far} * {self.source.integer(together)} + {near}", "head"), tile

    def enter(self, batch: str) -> None:
        """Settle what depends on the batch entry alone."""
        self.batch = batch
        span = Span((Axis(0, self.batch_size),), batch)
        self.entry = self.tile([1, 1], [span])
        if self._takes_aligned is not None:
            self._leave_others()
        # Of what lies in rows, only a ragged tensor's offset may be read before the length.
        starts = [arg for value in self._terms(_ROWS) for arg in value.args if value.op == "load"]
        others = self._terms(port for port in self.operands if port not in _ROWS)
        self.entry.prepare([*starts, *others], lambda _: True)
        self._sizes, self.counts = {}, {}
        for is_key, port, size in (
            (False, "query_count", self.queries),
            (True, "key_count", self.keys),
        ):
            whole = self._sizes[is_key] = self.source.integer(size, "length", multiple_of=8)
            has_count = port in self.operands
            self.counts[is_key] = (
                self.entry.value(self.operands[port].value) if has_count else whole
            )

    def _leave_others(self) -> None:
        source, starts = self.source, loose_starts(self.kernel)
        excess = " | ".join(f"{self.entry.value(start)} % {n}" for start, n in starts.items())
        with source.block(f"if ({excess}) {'!=' if self._takes_aligned else '=='} 0"):
            source.line("return")
        for start, multiple in starts.items() if self._takes_aligned else ():
            aligned = f"{self.entry.value(start)} // {multiple} * {multiple}"
            self.entry.names[start] = source.assign(aligned, "aligned")
        self.notes["aligned entries" if self._takes_aligned else "other entries"] = None

    def rows(
        self, is_key: bool, head: str, tile: str, length: int, dim: int, packed: int = 1
    ) -> Rows:
        """With `packed` heads to a block, `head` counts groups and the heads vary fastest."""
        source, hint = self.source, "key" if is_key else "query"
        start = source.assign(f"({tile}) * {length}", "start")
        position = source.assign(f"{start} + {arange(length, dim, 2)}", hint)
        if packed > 1:
            head = source.assign(f"{head} * {packed} + {position} % {packed}", "head")
            position = source.assign(f"{position} // {packed}", hint)
        in_size = in_count = source.assign(f"{position} < {self._sizes[is_key]}", "inside")
        if self.counts[is_key] != self._sizes[is_key]:
            in_count = source.assign(f"{position} < {self.counts[is_key]}", "live")
        return Rows(is_key, head, tile, start, position, length, dim, in_size, in_count, packed > 1)

    def bounds(self, own: Rows, packed: int = 1) -> tuple[str, str, str, str]:
        """Of the other side: the steps that some row reaches, and what all the rows see."""
        source, step = self.source, self.tiling.step
        count, side = self.counts[own.is_key], "query" if own.is_key else "key"
        axis = Axis(3, self.keys) if own.is_key else Axis(2, self.queries)
        first_row = source.assign(f"{own.start} // {packed}", "row")
        last_row = f"tl.minimum(({own.start} + {own.length - 1}) // {packed}, {count} - 1)"
        top, bottom = (
            self.entry.inside(Span((axis,), row))
            for row in (first_row, source.assign(last_row, "row"))
        )
        first, stop = self.operands.get(f"first_{side}"), self.operands[f"stop_{side}"].value
        low, all_from = (
            ("0", "0") if first is None else (t.value(first.value) for t in (top, bottom))
        )
        high = f"tl.where({first_row} < {count}, ({bottom.value(stop)} + {step - 1}) // {step}, 0)"
        low = source.assign(f"tl.zeros([], tl.int32) + {low} // {step}", "low")
        return low, source.assign(f"tl.maximum({high}, {low})", "high"), all_from, top.value(stop)

    # Tiles.

    def features(self, axis: Axis, start: int | str, length: int, element_bytes: int) -> Span:
        """Part of a head, along dim 1. A start that is text is some multiple of the length."""
        source, size = self.source, declared(axis.size)
        position = source.assign(f"{start} + {arange(length, 1, 2)}", "feature")
        is_whole = size % length == 0 if isinstance(start, str) else start + length <= size
        mask = None if is_whole else source.assign(f"{position} < {size}", "mask")
        return Span((axis,), position, mask, math.gcd(size, VECTOR_BYTES // element_bytes), 1)

    def padded(
        self, tile: Tile, value: Value, masks: list[str], axes: Sequence[Axis], data_type: DataType
    ) -> str:
        """A value that varies along `axes`, and 0 outside the masks."""
        source, kind = self.source, register_type(data_type)
        if value.op == "load" and value.axes >= set(axes):
            float8 = native_float8(value.data_type, self.target)
            name = tile.names[value] = tile.padded_load(value, float8)
            if float8 and data_type is not value.data_type:
                return source.assign(f"{name}.to({kind})")
            return tile.value(convert(value, data_type))
        if not value.axes >= set(axes[:1]):
            value = self._guarded(tile, value, masks[0])
        name = tile.value(convert(value, data_type))
        padded = f"tl.where({' & '.join(masks)}, {name}, tl.zeros([], {kind}))"
        return source.assign(f"tl.broadcast_to({padded}, {tile.shape})" if axes[1:] else padded)

    def _guarded(self, tile: Tile, value: Value, mask: str) -> Value:
        """The value with its loads under a mask, which no span gives along an axis of size 1."""
        live = placeholder(mask, DataType.BOOLEAN)
        tile.names[live] = mask

        def change(part: Value) -> Value:
            if part.op != "load":
                return part
            buffer, offset = part.attr
            return load(buffer, offset, both(part.args[0], live))

        return rewrite([value], change)[0]

    # Scores.

    def along(self, tile: Tile, rows: Rows, *, settles: Iterable[str] = ()) -> Tile:
        """`tile` with one more dim of the scores, and what that settles of some operands."""
        shape = list(tile.shape)
        shape[rows.dim] = rows.length
        if rows.is_key:
            axes = (Axis(3, self.keys),)
            spans = [Span(axes, rows.position, rows.in_size, self.key_width, rows.dim)]
        else:
            spans = rows.spans(self.operands["q"].axes, rows.in_size)
        tile = tile.inside(*spans, shape=shape)
        tile.prepare(self._terms(settles), lambda _: True)
        return tile

    def term(self, tile: Tile, port: str) -> str:
        return tile.value(self.operands[port].value)

    def row_term(self, tile: Tile, port: str, queries: Rows) -> str:
        """`stats` or `delta`, and 0 past the length."""
        operand = self.operands[port]
        spans = queries.spans(operand.axes, queries.in_count)
        tile = self.entry.inside(*spans, shape=tile.shape)
        return self.padded(
            tile, operand.value, [queries.in_count], operand.axes[2:3], DataType.FLOAT
        )

    def keep(self, tile: Tile, queries: Rows, keys: Rows) -> str | None:
        if "keep" not in self.operands:
            return None
        value = self.operands["keep"].value
        if any(part.op == "load" and part.axes for part in postorder([value])):
            inside = f"{queries.in_count} & {keys.in_count}"
            return self.source.assign(f"tl.where({inside}, {tile.value(value)}, 0.0)", "keep")
        return self._drawn(tile, value, keys)

    def _drawn(self, tile: Tile, keep: Value, keys: Rows) -> str:
        """Random dropout, with each draw made once for all the keys that share it."""
        if known_factor(self.keys) % DRAW_WORDS or self.keys == DRAW_WORDS:
            return tile.value(keep)
        source, draw, word = self.source, Axis(4, self.keys // DRAW_WORDS), Axis(5, DRAW_WORDS)
        key = Index.of(draw) * DRAW_WORDS + Index.of(word)
        keep = substitute(keep, {Axis(3, self.keys): key})
        shape = list(tile.shape)
        shape[keys.dim] //= DRAW_WORDS
        number = f"{keys.start} // {DRAW_WORDS} + {arange(shape[keys.dim], keys.dim, 2)}"
        drawing = tile.inside(Span((draw,), source.assign(number), dim=keys.dim), shape=shape)
        tile = tile.inside(Span((draw, word), keys.position, dim=keys.dim))
        own = source.assign(f"tl.broadcast_to({arange(shape[keys.dim], keys.dim, 2)}, {shape})")
        repeated = [*shape[: keys.dim + 1], DRAW_WORDS, *shape[keys.dim + 1 :]]
        mixed = (value for value in postorder([keep]) if word in value.axes)
        for shared in dict.fromkeys(arg for value in mixed for arg in value.args):
            if draw in shared.axes and word not in shared.axes:
                whole = f"tl.broadcast_to({drawing.value(shared)}, {shape})"
                # The gather moves nothing, but without it Triton would draw again for each copy.
                once = f"tl.expand_dims(tl.gather({whole}, {own}, {keys.dim}), {keys.dim + 1})"
                spread = f"tl.broadcast_to({once}, {repeated}).reshape({tile.shape})"
                tile.names[shared] = source.assign(spread, "draws")
        return tile.value(keep)

    @property
    def gain(self) -> float:
        """What takes the result of `scores` to base 2."""
        return (self._plain_scale or 1.0) * LOG2_E

    @property
    def _plain_scale(self) -> float | None:
        """The scale, if it can wait until the exponential, where it costs nothing."""
        scale = self.operands["scale"].value
        is_plain = scale.op == "const" and 1e-30 < scale.attr < 1e30 and "bias" not in self.operands
        return scale.attr if is_plain else None

    def scores(self, tile: Tile, products: str) -> str:
        if self._plain_scale:
            return products
        scaled = f"{products} * {self.term(tile, 'scale')}"
        bias = f" + {self.term(tile, 'bias')}" if "bias" in self.operands else ""
        return self.source.assign(scaled + bias, "scores")

    def exp(self, scores: str, shift: str) -> str:
        """exp(scores - shift), both as `scores` gives them."""
        if "bias" in self.operands or self.spec.product_type is DataType.FLOAT:
            # A bias of the lowest float would overflow in base 2, and the fused form loses digits.
            return self.source.assign(f"tl.exp2(({scores} - {shift}) * {self.gain})", "weights")
        return self.source.assign(
            f"tl.exp2({scores} * {self.gain} - {shift} * {self.gain})", "weights"
        )

    def hide(
        self, tile: Tile, name: str, fill: str, other: Rows, bounds: Sequence[str] | None
    ) -> None:
        """Put `fill` where a score is masked. Steps that are all within `bounds` skip the band."""
        source, side = self.source, "key" if other.is_key else "query"
        if "visible" in self.operands:
            source.line(f"{name} = tl.where({self.term(tile, 'visible')}, {name}, {fill})")
        with contextlib.ExitStack() as stack:
            if bounds is not None:
                end = f"{other.start} + {other.length}"
                stack.enter_context(
                    source.block(f"if ({other.start} < {bounds[2]}) | ({end} > {bounds[3]})")
                )
            tile = tile.inside()
            seen = f"({other.position} < {self.term(tile, f'stop_{side}')})"
            if f"first_{side}" in self.operands:
                seen += f" & ({other.position} >= {self.term(tile, f'first_{side}')})"
            source.line(f"{name} = tl.where({seen}, {name}, {fill})")

    # Results.

    def store(
        self, key: int, rows: Rows, wide: Sequence[str], narrow: Sequence[str] = (), *more: Span
    ) -> None:
        """Run an epilogue on a matrix's pieces, and on a column for each later result."""
        if key not in self.kernel.epilogues:
            return
        epilogue = self.kernel.epilogues[key]
        last = epilogue.axes[-1]
        spans = [*rows.spans(epilogue.axes, rows.in_size), *more]
        known = {key + 1 + place: name for place, name in enumerate(narrow)}
        tile = self.entry.inside(*spans, shape=[rows.length, 1])
        per_row = [store for store in epilogue.stores if last.size != 1 and last not in store.axes]
        others = [store for store in epilogue.stores if store not in per_row]
        self.run_epilogue(tile, per_row, known, [rows.in_size])
        size = min((store.buffer.element_bytes for store in others), default=4)
        for name, (start, length) in zip(wide, pieces(declared(last.size)), strict=True):
            features = self.features(last, start, length, size)
            piece = tile.inside(features, shape=[rows.length, length])
            masks = [rows.in_size, *filter(None, [features.mask])]
            self.run_epilogue(piece, others, {**known, key: name}, masks)

    def run_epilogue(
        self, tile: Tile, stores: Sequence[Store], results: Mapping[int, str], masks: Sequence[str]
    ) -> None:
        if not stores:
            return
        for value in postorder(values_of(stores)):
            if value.op == "accumulator":
                tile.names[value] = results[value.attr[1]]
        # An address must have the tile's whole shape, though an axis of size 1 is not in it.
        zeros = placeholder(self.source.fresh("zeros"), DataType.INT32)
        tile.names[zeros] = self.source.assign(f"tl.zeros({tile.shape}, tl.int32)", "zeros")
        spread = [replace(each, offset=each.offset + Index.of(Lookup(zeros))) for each in stores]
        tile.store(spread, " & ".join(masks))
        self._stored += stores

    def draft(self, blocks: Size, strategy: str) -> Draft:
        tiling = self.tiling
        notes = [strategy, f"tile {tiling.rows}x{tiling.step}", *self.notes]
        # Keeping weights below 2^-126 would cost three instructions for each exponential.
        options: dict[str, int] = {"enable_reflect_ftz": self.problem.element_bytes < 4}
        options |= {"maxnreg": tiling.registers} if tiling.registers else {}
        return self.source.draft(
            [blocks],
            tiling.warps,
            stages=tiling.stages,
            nodes=self.kernel.nodes,
            strategy=", ".join(notes),
            bytes_moved=Accesses(self._stored, self._terms(self.operands)).byte_count,
            options=options if self.target.kind == "cuda" else None,
        )

    def own_queries(self, block: str, packed: int) -> tuple[Rows, str, Size]:
        """A block's queries, their key head, and the number of such blocks."""
        problem, length = self.problem, self.tiling.rows
        heads, tiles = problem.heads // packed, ceil_div(self.queries * packed, length)
        head, tile = self.locate(block, heads, tiles, last_first=True)
        key_head, _ = self.split(head, problem.group // packed, "member")
        rows = self.rows(False, head, tile, length, 0, packed)
        return rows, key_head, self.batch_size * heads * tiles
