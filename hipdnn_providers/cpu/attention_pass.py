"""What attention's forward and backward launches share.

A task owns some queries, or in the pass for dk and dv some keys, and the rows of the other side
stream past them. What it owns lies along the lanes, so every product is the one micro-kernel and a
softmax never combines lanes. With one query, the lanes are the heads that share a key head.
"""

from collections.abc import Iterator, Mapping
from functools import partial

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import declared, product
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Atom, Axis, Index, axes_of
from hipdnn_providers.compiler.ir import Value, where
from hipdnn_providers.compiler.kernel import (
    AnchorKernel,
    Epilogue,
    Operand,
    accumulator,
    index_value,
    substitute,
)
from hipdnn_providers.compiler.lowering.attention import MATRICES, AttentionAnchor
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.cpu import operations, vectors
from hipdnn_providers.cpu.epilogue import Block, Finisher, accumulators
from hipdnn_providers.cpu.function import Draft, Function
from hipdnn_providers.cpu.point import Point, Supplier, supplier
from hipdnn_providers.cpu.register import Register
from hipdnn_providers.cpu.tile import Panels, Totals, choose_tile, fill
from hipdnn_providers.cpu.walks import Cut, Range, digits, lanes_below, sweep, walk, whole

# Rows that stream past at a time: a multiple of every tile's rows.
ROW_BLOCK = 96
# Columns of a task: enough to pay for copying each block of rows, unless threads would idle.
_MOST_COLUMNS, _LEAST_COLUMNS = 256, 64
# Columns times features: what a task owns stays in the second-level cache.
_MOST_OWNED = 1 << 15
_TASKS_FOR_A_THREAD = 4


class Pass:
    """With `owns_all`, a task takes every block of a head's columns in turn."""

    def __init__(
        self,
        kernel: AnchorKernel,
        target: Target,
        name: str,
        *,
        owns_keys: bool = False,
        owns_all: bool = False,
    ) -> None:
        spec = kernel.spec
        assert isinstance(spec, AttentionAnchor)
        self._kernel, self._owns_keys = kernel, owns_keys
        self._function = function = Function(name, target)
        named = spec.named(kernel.operands[0])
        q, v = named["q"].shape, named["v"].shape
        # Numbered apart from the epilogues' axes.
        axes = axes_of((*q, *v[1:]), first=4)
        batch, head, query, depth, key_head, key, width = axes
        self._batch, self._head, self._key_head = batch, head, key_head
        self._query, self._key = query, key
        self._features = {"q": depth, "k": depth, "v": width, "do": width}
        self._group = declared(head.size) // declared(key_head.size)
        self._type = named["scale"].value.data_type
        self._kind = operations.kind_of(self._type)
        self._terms = {port: self._element(port, operand) for port, operand in named.items()}
        self._column, self._row = (key, query) if owns_keys else (query, key)
        if query.size == 1 and not owns_keys:
            self._column = head
        length = self._group if self._column is head else self._column.size
        self._tile = tile = choose_tile(function.processor, self._kind, ROW_BLOCK, declared(length))
        # Several registers, for the latency of a softmax's chains: the width's power of two.
        self._lanes = tile.width & -tile.width
        heads = head.size if self._column is query else key_head.size
        even = declared(batch.size * heads * length) // (target.compute_units * _TASKS_FOR_A_THREAD)
        most = min(_MOST_COLUMNS, _MOST_OWNED // max(map(self._length, "qv")))
        most = most if owns_all else min(max(even, _LEAST_COLUMNS), most)
        self._cut = Cut.evenly(length, most, tile.width)
        self._counts = [batch.size, heads, 1 if owns_all else self._cut.count]

        entry, own_head, number = digits(function.task, self._counts)
        shared = own_head // self._group if self._column is query else own_head
        self._point = Point(function).at((batch,), entry).at((key_head,), shared)
        self._point = self._point.at((head,), own_head).at((query,), 0)
        self._heads = shared * self._group, (shared + 1) * self._group
        # Under a causal mask the last queries take longest, so they are not left for the end.
        self._own(number if owns_keys else function.size(self._cut.count - 1) - number)

    def _element(self, port: str, operand: Operand) -> Value:
        """An operand's, in terms of this pass's axes."""
        is_key = port in ("k", "v")
        own = (self._key_head, self._key) if is_key else (self._head, self._query)
        axes = (self._batch, *own, self._features.get(port, self._key))
        pairs = zip(operand.axes[::-1], axes[::-1], strict=False)
        names: dict[Atom, Index] = {axis: Index.of(common) for axis, common in pairs}
        value = substitute(operand.value, names)
        return convert(value, self._type) if port in MATRICES else value

    def _own(self, number: Register) -> None:
        """Turn to a block of columns, of which those in `_live` are within the length."""
        first, stop = self._cut.range(number)
        if self._column is self._head:
            first, stop = first + self._heads[0], stop + self._heads[0]
        self._span = self._live = first, stop
        if count := self._terms.get("key_count" if self._owns_keys else "query_count"):
            end = self._point.value(count).resize("i64")
            end = (end > 0).select(stop, 0) if self._column is self._head else end
            self._live = first, stop.at_most(end)

    def _placeholder(self, number: int) -> Value:
        return accumulator(-1, number, (self._column, self._row), self._type)

    def _loaded(self, address: Register) -> Supplier:
        return supplier(vectors.load(address, self._kind, self._lanes))

    def _score(self, dot: Value) -> Value:
        score = dot * self._terms["scale"]
        return score + self._terms["bias"] if "bias" in self._terms else score

    def _seen(self, value: Value, otherwise: float) -> Value:
        row, side = index_value(Index.of(self._row)), "query" if self._owns_keys else "key"
        conditions = [self._terms["visible"]] if "visible" in self._terms else []
        # A bound that is the same for every column is already kept by the loop over rows.
        for port in (f"first_{side}", f"stop_{side}"):
            if port in self._terms and self._column in self._terms[port].axes:
                bound = self._terms[port]
                conditions.append(row >= bound if port.startswith("first") else row < bound)
        for condition in conditions:
            value = where(condition, value, otherwise)
        return value

    def _length(self, port: str) -> int:
        return declared(self._features[port].size)

    def _per_column(self, start: float) -> Register:
        memory = self._function.scratch(self._cut.piece, self._kind)
        fill(memory, self._function.size(self._cut.piece), self._kind, start)
        return memory

    def _panel(self) -> Block:
        memory = self._function.scratch(ROW_BLOCK * self._tile.width, self._kind)
        return Block(memory, self._tile.width, self._kind)

    def _zeros(self, port: str) -> Block:
        """Totals: a row for each of a matrix's features, and the task's columns."""
        rows = self._length(port) + self._tile.rows
        block = Block.of(self._function, rows, self._cut.piece, self._kind)
        fill(block.memory, block.pitch * rows, self._kind)
        return block

    def _packed(self, port: str) -> Panels:
        panels = Panels(self._function, self._tile, self._length(port), self._cut.piece)
        run = (self._features[port],)
        lines = [run], whole(self._function, run)
        panels.pack(self._point, self._terms[port], lines, ((self._column,), self._live))
        return panels

    def _range(self, point: Point, side: str, axis: Axis, span: Range) -> Range:
        """The keys or the queries that any of a span of the others meets."""
        first = self._function.constant(0)
        if f"first_{side}" in self._terms:
            first = point.at((axis,), span[0]).value(self._terms[f"first_{side}"])
        stop = point.at((axis,), span[1] - 1).value(self._terms[f"stop_{side}"])
        return first.resize("i64"), stop.resize("i64")

    def _rows_seen(self, point: Point, columns: Range) -> Range:
        return self._range(point, "query" if self._owns_keys else "key", self._column, columns)

    def _row_blocks(self, point: Point) -> Iterator[Range]:
        start, end = self._rows_seen(point, self._live)
        # Blocks have fixed edges, so that the tasks' sizes do not change a sum's order.
        for edge, stop in self._function.blocks(start - start % ROW_BLOCK, end, ROW_BLOCK):
            yield edge.at_least(start), stop

    def _panels(
        self, point: Point, block: Range, *ports: str
    ) -> Iterator[tuple[list[Block], Range, Register]]:
        """For each panel: the ports' rows of a block that it sees, and its first column."""
        copies = [self._copied(point, port, block) for port in ports]
        for columns in self._function.blocks(*self._live, self._tile.width):
            first, stop = self._rows_seen(point, columns)
            rows = first.at_least(block[0]), stop.at_most(block[1])
            with self._function.when(rows[0] < rows[1]):
                moved = [copy.below(rows[0] - block[0]) for copy in copies]
                yield moved, rows, columns[0] - self._live[0]

    def _steps(self, *ports: str) -> Iterator[tuple[list[Block], Range, Register]]:
        for block in self._row_blocks(self._point):
            yield from self._panels(self._point, block, *ports)

    def _copied(self, point: Point, port: str, rows: Range) -> Block:
        """Rows in scratch, whatever their type, paging and strides."""
        function, tile, run = self._function, self._tile, (self._features[port],)
        block = Block.of(
            function, ROW_BLOCK + tile.rows, self._length(port) + tile.rows, self._kind
        )
        zeros = function.constant(0, self._kind, tile.rows)
        for line, position in walk(point, [(self._row,)], rows):
            start = block.address(position - rows[0], 0)
            vectors.store(start.plus(self._length(port), self._kind), zeros)
            for vector in sweep(line, run, whole(function, run), tile.lanes, is_aligned=True):
                address = start.plus(vector.position(run), self._kind)
                vectors.store(address, vector.vector(self._terms[port]))
        return block

    def _dots(self, left: Block, panel: Register, port: str, rows: Range, result: Block) -> None:
        function, tile = self._function, self._tile
        with function.loop(0, rows[1] - rows[0], tile.rows) as row:
            sums = Totals(function, tile)
            starts = [left.address(row + step, 0) for step in range(tile.rows)]
            sums.add_products(starts, 1, panel, (0, self._length(port)))
            sums.write(result.address(row, 0), result.pitch)

    def _mix(
        self,
        left: Block,
        weights: Block,
        port: str,
        rows: Range,
        totals: Block,
        column: Register,
        scales: Register | None = None,
    ) -> None:
        """Add the rows of `left` to the totals, weighted for each column."""
        function, tile = self._function, self._tile
        with function.loop(0, self._length(port), tile.rows) as feature:
            sums = Totals(function, tile)
            starts = [left.address(0, feature).plus(step, tile.kind) for step in range(tile.rows)]
            sums.add_products(starts, left.pitch, weights.memory, (0, rows[1] - rows[0]))
            factors = [
                vectors.load(scales.plus(column + place, tile.kind), tile.kind, tile.lanes)
                for place in range(0, tile.width, tile.lanes)
                if scales
            ]
            sums.add_to(totals.address(feature, column), totals.pitch, factors)

    def _vectors(self, point: Point, column: Register) -> Iterator[tuple[Point, Register]]:
        """Those of a panel, each with its place in it."""
        run, lanes, first = (self._column,), self._lanes, self._live[0] + column
        count = (self._live[1] - first).at_most(self._tile.width)
        with self._function.loop(0, count, lanes) as place:
            mask = lanes_below(count - place, lanes)
            yield point.at(run, first + place).along(run, lanes, mask), place

    def _lines(
        self, vector: Point, rows: Range, panel: Block, place: Register
    ) -> Iterator[tuple[Point, Register]]:
        for point, position in walk(vector, [(self._row,)], rows):
            yield point, panel.address(position - rows[0], place)

    def _finish(
        self, epilogue: Epilogue, result: int, block: Block, per_column: Mapping[int, Register]
    ) -> None:
        function = self._function
        batch, head, length, features = epilogue.axes
        column: Axis = head if self._column is self._head else length
        own_head = self._point.position((self._key_head if self._owns_keys else self._head,))
        point = Point(function).at((batch,), self._point.position((self._batch,)))

        def statistic(memory: Register, at: Point) -> Register:
            lanes = at.lanes.count if at.lanes.axis == column else 1
            place = at.position((column,)) - self._span[0] if column.size != 1 else 0
            return vectors.load(memory.plus(place, self._kind), self._kind, lanes)

        found = accumulators(epilogue.stores)
        given = {found[n]: partial(statistic, each) for n, each in per_column.items() if n in found}
        point = point.at((head,), own_head).knowing(given)
        full = [each for each in epilogue.stores if features in each.axes or features.size == 1]
        most = declared(features.size), self._cut.piece
        finisher = Finisher(full, result, [features], [column])
        finisher.finish(point, block, whole(function, (features,)), self._span, most)
        if rest := [store for store in epilogue.stores if store not in full]:
            for vector in sweep(point, (column,), self._span, self._tile.lanes):
                vector.store(rest)

    def _draft(self) -> Draft:
        tile = self._tile
        stores = [store for each in self._kernel.epilogues.values() for store in each.stores]
        moved = Accesses(stores, list(self._terms.values())).byte_count
        strategy = f"tiles of {tile.rows}x{tile.width} in blocks of {ROW_BLOCK}x{self._cut.piece}"
        return self._function.draft(product(self._counts), self._kernel.nodes, strategy, moved)
