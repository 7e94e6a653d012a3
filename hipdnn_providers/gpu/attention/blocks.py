"""What attention's kernels share: finding a block's rows, loading matrices, products and masks."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, Index, Lookup
from hipdnn_providers.compiler.ir import Value, make, postorder
from hipdnn_providers.compiler.kernel import AnchorKernel, Operand, Store, always, load, rewrite
from hipdnn_providers.compiler.lowering.attention import MATRICES, AttentionAnchor
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.gpu.attention.tiling import Problem, Role, choose_tiling, pieces
from hipdnn_providers.gpu.source import VECTOR_BYTES, Draft, Source, compute_capability
from hipdnn_providers.gpu.spelling import native_float8, register_type
from hipdnn_providers.gpu.tile import Span, Tile, arange, precise_values

LOG2_E = math.log2(math.e)

_ROWS = (*MATRICES, "stats", "delta")
_TERMS = ("scale", "bias", "visible", "keep", "weight_scale", "stats")


def describe(spec: AttentionAnchor, operands: Sequence[Value | Operand]) -> Problem:
    shapes = spec.named([(1, 1, 1, 1, *operand.shape)[-4:] for operand in operands])
    (batch, heads, queries, features), v = shapes["q"], shapes["v"]
    per_score = [shapes[port] for port in ("bias", "visible", "keep") if port in shapes]
    return Problem(
        *map(declared, (batch, heads, v[1], queries, v[2], features, v[3])),
        spec.product_type,
        4 * sum(1 not in shape[2:] for shape in per_score),
        shapes["stop_key"][2] != 1,
    )


def placeholder(name: str, data_type: DataType) -> Value:
    """A Value that stands for one of the kernel's own variables."""
    return make("variable", (), data_type, attr=name)


@dataclass(frozen=True)
class Rows:
    """A run of queries or of keys, as a vector along one dim of a tile."""

    is_key: bool
    head: str
    """Of q for queries, and of k for keys. A vector if several heads share the block."""
    start: str
    position: str
    length: int
    dim: int
    in_size: str
    in_count: str
    """Within this batch entry's own length."""
    has_heads: bool = False


class Blocks:
    """The writer of one kernel."""

    def __init__(self, kernel: AnchorKernel, role: Role, target: Target, knobs: Knobs) -> None:
        assert isinstance(kernel.spec, AttentionAnchor)
        self.kernel, self.spec, self.target = kernel, kernel.spec, target
        self.operands = self.spec.named(kernel.operands[0])
        self.problem = describe(self.spec, kernel.operands[0])
        self.tiling = choose_tiling(self.problem, role, target, knobs)
        self.source = Source(f"attention_{role}", target, knobs)
        self.batch_size, _, self.queries, _ = self.operands["q"].shape
        self.keys = self.operands["k"].shape[2]
        self.key_width = 8 if isinstance(self.keys, int) and self.keys % 8 == 0 else 1
        self.product_type = register_type(self.spec.product_type)
        stores = [store for each in kernel.epilogues.values() for store in each.stores]
        self._precise = precise_values(stores).union(postorder(self._terms(_TERMS)))
        self._stored: list[Store] = []
        self._described: dict[tuple[str, int], str] = {}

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
        return Rows(is_key, head, start, position, length, dim, in_size, in_count, packed > 1)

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

    @contextlib.contextmanager
    def loop(self, bounds: str) -> Iterator[str]:
        step = self.source.fresh("step")
        with self.source.block(f"for {step} in range({bounds})"):
            # The interpreter's loop variable is a plain int.
            yield self.source.assign(f"{step} + tl.zeros([], tl.int32)", "step")

    # Matrices.

    def _spans(self, axes: Sequence[Axis], rows: Rows, mask: str) -> list[Span]:
        head = (mask, 1, rows.dim) if rows.has_heads else ()
        return [
            Span((axes[1],), rows.head, *head),
            Span((axes[2],), rows.position, mask, 1, rows.dim),
        ]

    def _features(self, axis: Axis, start: int, length: int, element_bytes: int) -> Span:
        source, size = self.source, declared(axis.size)
        position = source.assign(f"{start} + {arange(length, 1, 2)}", "feature")
        mask = source.assign(f"{position} < {size}", "mask") if start + length > size else None
        return Span((axis,), position, mask, math.gcd(size, VECTOR_BYTES // element_bytes), 1)

    def upright(self, rows: Rows) -> Rows:
        """The same rows along dim 0."""
        if rows.dim == 0:
            return rows
        return self.rows(rows.is_key, rows.head, f"{rows.start} // {rows.length}", rows.length, 0)

    def _can_describe(self, port: str) -> bool:
        """Whether the copy engine can fetch a matrix. It knows nothing of lengths."""
        strided = self.operands[port].strided
        has_count = ("key_count" if port in ("k", "v") else "query_count") in self.operands
        if not self.tiling.uses_descriptors or compute_capability(self.target) < 90:
            return False
        if strided is None or has_count or strided.buffer.data_type is not self.spec.product_type:
            return False
        steps = [strided.offset, *strided.strides[:3]]
        size = strided.buffer.element_bytes
        is_aligned = all(
            isinstance(n, int) and n >= 0 and n * size % VECTOR_BYTES == 0 for n in steps
        )
        is_matrix = strided.strides[3] == 1 and all(
            stride != 0
            for stride in strided.strides[2 if self.operands[port].shape[1] == 1 else 1 : 3]
        )
        return is_aligned and is_matrix and strided.buffer.alignment % VECTOR_BYTES == 0

    def describe_matrices(self, ports: Iterable[str], key_head: str, group: int = 1) -> None:
        """Make tensor descriptors, where possible, for the matrices that a block streams.

        Those have `group` heads for its key head.
        """
        source = self.source
        for port in filter(self._can_describe, ports):
            strided, shape = self.operands[port].strided, self.operands[port].shape
            assert strided is not None
            per_vector = VECTOR_BYTES // strided.buffer.element_bytes
            offset, by_batch, by_head, by_row = (
                source.integer(size, "stride", multiple_of=per_vector, is_wide=True)
                for size in (strided.offset, *strided.strides[:3])
            )
            base = f"{offset} + {self.batch} * {by_batch} + {key_head} * {group} * {by_head}"
            first = 0 if group > 1 else 1
            sizes = ", ".join([str(group), source.integer(shape[2]), str(shape[3])][first:])
            strides = ", ".join([by_head, by_row, "1"][first:])
            for start, width in pieces(declared(shape[3])):
                block = [1, self.tiling.step, width][first:]
                fields = f"{source.pointer(strided.buffer)} + {base}, [{sizes}], [{strides}]"
                name = source.assign(f"tl.make_tensor_descriptor({fields}, {block})", "descriptor")
                member = f"{{head}} % {group}, " if group > 1 else ""
                self._described[port, start] = (
                    f"{name}.load([{member}{{start}}, {start}]).reshape({block[-2:]})"
                )

    def matrix(self, port: str, rows: Rows, data_type: DataType | None = None) -> list[str]:
        """Rows of a matrix, by default in the product type: a tile a piece, 0 past their ends."""
        operand, rows = self.operands[port], self.upright(rows)
        data_type = data_type or self.spec.product_type
        loads = [value for value in postorder([operand.value]) if value.op == "load"]
        size = min((each.attr[0].element_bytes for each in loads), default=4)
        tiles = []
        for start, length in pieces(declared(operand.shape[3])):
            if described := self._described.get((port, start)):
                loaded = described.format(head=rows.head, start=rows.start)
                tiles.append(self.source.assign(loaded, port))
                continue
            features = self._features(operand.axes[3], start, length, size)
            spans = [*self._spans(operand.axes, rows, rows.in_count), features]
            tile = self.entry.inside(*spans, shape=[rows.length, length])
            masks = [rows.in_count, *filter(None, [features.mask])]
            tiles.append(self._padded(tile, operand.value, masks, operand.axes[2:], data_type))
        return tiles

    def _padded(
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
            return load(buffer, offset, live if part.args[0] is always() else part.args[0] & live)

        return rewrite([value], change)[0]

    def score_factor(self, port: str, rows: Rows) -> list[str]:
        """Rows of q or k; as FP8, if both can go to the matrix units as they are."""
        is_native = all(
            native_float8(operand.value.data_type, self.target)
            and operand.value.op == "load"
            and operand.value.axes >= {operand.axes[2], operand.axes[3]}
            and declared(operand.shape[3]) % 32 == 0
            for operand in (self.operands["q"], self.operands["k"])
        )
        return self.matrix(port, rows, self.operands[port].value.data_type if is_native else None)

    def dot(self, left: str, right: str, total: str = "None") -> str:
        return f'tl.dot({left}, {right}, {total}, input_precision="ieee")'

    def inner(self, left: Sequence[str], right: Sequence[str], hint: str) -> str:
        """`left @ right.T`, over all the pieces of a head."""
        total = "None"
        for first, second in zip(left, right, strict=True):
            total = self.source.assign(self.dot(first, f"tl.trans({second})", total), hint)
        return total

    def accumulators(self, port: str, hint: str) -> list[str]:
        """A block's rows of something as wide as a matrix."""
        return [
            self.source.assign(f"tl.zeros([{self.tiling.rows}, {length}], tl.float32)", hint)
            for _, length in pieces(declared(self.operands[port].shape[3]))
        ]

    def accumulate(self, totals: Sequence[str], weights: str, matrix: Sequence[str]) -> None:
        narrow = self.source.assign(f"{weights}.to({self.product_type})", "narrow")
        for total, piece in zip(totals, matrix, strict=True):
            self.source.line(f"{total} = {self.dot(narrow, piece, total)}")

    # Scores.

    def along(self, tile: Tile, rows: Rows, *, settles: Iterable[str] = ()) -> Tile:
        """`tile` with one more dim of the scores, and what that settles of some operands."""
        shape = list(tile.shape)
        shape[rows.dim] = rows.length
        if rows.is_key:
            axes = (Axis(3, self.keys),)
            spans = [Span(axes, rows.position, rows.in_size, self.key_width, rows.dim)]
        else:
            spans = self._spans(self.operands["q"].axes, rows, rows.in_size)
        tile = tile.inside(*spans, shape=shape)
        tile.prepare(self._terms(settles), lambda _: True)
        return tile

    def term(self, tile: Tile, port: str) -> str:
        return tile.value(self.operands[port].value)

    def row_term(self, tile: Tile, port: str, queries: Rows) -> str:
        """`stats` or `delta`, and 0 past the length."""
        operand = self.operands[port]
        spans = self._spans(operand.axes, queries, queries.in_count)
        tile = self.entry.inside(*spans, shape=tile.shape)
        return self._padded(
            tile, operand.value, [queries.in_count], operand.axes[2:3], DataType.FLOAT
        )

    def keep(self, tile: Tile, queries: Rows, keys: Rows) -> str | None:
        if "keep" not in self.operands:
            return None
        inside = f"{queries.in_count} & {keys.in_count}"
        return self.source.assign(f"tl.where({inside}, {self.term(tile, 'keep')}, 0.0)", "keep")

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
        spans = [*self._spans(epilogue.axes, rows, rows.in_size), *more]
        known = {key + 1 + place: name for place, name in enumerate(narrow)}
        tile = self.entry.inside(*spans, shape=[rows.length, 1])
        per_row = [store for store in epilogue.stores if last.size != 1 and last not in store.axes]
        others = [store for store in epilogue.stores if store not in per_row]
        self.run_epilogue(tile, per_row, known, [rows.in_size])
        size = min((store.buffer.element_bytes for store in others), default=4)
        for name, (start, length) in zip(wide, pieces(declared(last.size)), strict=True):
            features = self._features(last, start, length, size)
            piece = tile.inside(features, shape=[rows.length, length])
            masks = [rows.in_size, *filter(None, [features.mask])]
            self.run_epilogue(piece, others, {**known, key: name}, masks)

    def run_epilogue(
        self, tile: Tile, stores: Sequence[Store], results: Mapping[int, str], masks: Sequence[str]
    ) -> None:
        if not stores:
            return
        for value in postorder(store.value for store in stores):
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
        notes = [f"{strategy}, tile {tiling.rows}x{tiling.step}"]
        notes += ["tensor descriptors"] if self._described else []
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
        heads, tiles = (
            problem.heads // packed,
            ceil_div(self.queries * packed, length),
        )
        head, tile = self.locate(block, heads, tiles, last_first=True)
        key_head, _ = self.split(head, problem.group // packed, "member")
        rows = self.rows(False, head, tile, length, 0, packed)
        return rows, key_head, self.batch_size * heads * tiles
