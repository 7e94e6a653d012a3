"""The matrix loop. Every matmul and most convolutions are this one loop with other indices."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, apply, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, Index
from hipdnn_providers.compiler.ir import FLOAT_FUNCTIONS, Value, postorder
from hipdnn_providers.compiler.kernel import AnchorKernel, Store, always, index_value, values_of
from hipdnn_providers.gpu.contraction import matrix_units, walks
from hipdnn_providers.gpu.contraction.feeding import Factor, Feeding, Panel, Product
from hipdnn_providers.gpu.contraction.sums import Limit, element, guard_of, placed_stores, total
from hipdnn_providers.gpu.contraction.walks import ROWS_TOGETHER, Part, Walk, tile_count
from hipdnn_providers.gpu.early import head_start
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import Draft, Source
from hipdnn_providers.gpu.tile import Tile, precise_values
from hipdnn_providers.gpu.tiling import vector_width

# A single row is loaded as the first line of a whole tile, which Triton can pipeline.
_LINE = Axis(-1, 256)

Starts = dict[Part, str]
"""The variable with a tile's first position along each part."""


def emit_product(kernel: AnchorKernel, target: Target, knobs: Knobs) -> Draft:
    return _Writer(kernel, target, knobs).draft()


class _Writer:
    def __init__(self, kernel: AnchorKernel, target: Target, knobs: Knobs) -> None:
        assert isinstance(kernel.spec, Product)
        self._kernel, self._spec, self._target = kernel, kernel.spec, target
        self._source = Source("product", target, knobs)
        self._stores, self._guard = placed_stores(kernel.epilogues[0], self._spec.terms.result)
        self._accesses = Accesses(self._stores)
        self._precise = precise_values(self._stores)
        self._feeding = feeding = Feeding(kernel, self._stores, target, knobs)
        self._factors, self._blocking = feeding.factors, feeding.blocking
        self._panels, self._cut = feeding.panels, feeding.panels[0].cut
        self._has_boxes = bool(self._panels[0].boxes)
        self._descriptors: dict[tuple[Panel, Factor | Store], str] = {}

    def draft(self) -> Draft:
        spec, source, cut, blocking = self._spec, self._source, self._cut, self._blocking
        for panel in self._panels:
            for key, box in panel.boxes.items():
                is_factor = isinstance(key, Factor)
                if not (isinstance(key, Factor) and key.is_left and panel.offset):
                    self._descriptors[panel, key] = box.describe(source, is_factor=is_factor)
        shares = spec.share.size if spec.share else 1
        tiles = tile_count(self._feeding.batch + cut.rows + cut.columns) * shares
        is_resident = blocking.resident > 0
        most = blocking.resident * self._target.compute_units
        blocks = apply("min", tiles, most) if is_resident else tiles
        with self._each_tile(tiles, blocks if is_resident else None) as number:
            first, fixed = self._locate(number)
            starts = {panel: self._starts_of(panel, first) for panel in self._panels}
            results = [self._result_tile(panel, starts[panel], fixed) for panel in starts]
            corners = {panel: self._corner(starts[panel], fixed) for panel in starts}
            totals = self._sum(starts, fixed)
            for panel, tile in zip(self._panels, results, strict=True):
                self._finish(panel, tile, corners[panel], totals[panel])

        shape = "x".join(map(walks.describe, (cut.rows, cut.columns, cut.depth)))
        notes = [f"matrix tiles {shape}", f"{blocking.warps} warps", f"{blocking.stages} stages"]
        notes += ["paired"] * (len(self._factors) > 2) + ["descriptors"] * self._has_boxes
        notes += ["resident"] * is_resident + [f"{declared(shares)} shares"] * (shares != 1)
        loaded = Accesses((), [factor.operand.value for factor in self._factors])
        return source.draft(
            [blocks],
            blocking.warps,
            stages=blocking.stages,
            opening=head_start(source, blocks),
            releases_early=self._feeding.releases_early(declared(blocks)),
            options={"enable_reflect_ftz": True} if self._may_flush_subnormals() else None,
            nodes=self._kernel.nodes,
            strategy=", ".join(notes),
            bytes_moved=loaded.byte_count + self._accesses.byte_count,
        )

    def _may_flush_subnormals(self) -> bool:
        """Whether only exponentials would notice, which are four instructions each otherwise."""
        values = [*self._values(), *postorder(values_of(self._stores))]
        functions = [value for value in values if value.op in FLOAT_FUNCTIONS or value.op == "rem"]
        are_rough = all(
            f.op in ("erf", "exp", "tanh") and f not in self._precise for f in functions
        )
        return self._target.kind == "cuda" and bool(functions) and are_rough

    @contextlib.contextmanager
    def _each_tile(self, tiles: Size, blocks: "Size | None") -> Iterator[str]:
        source = self._source
        if blocks is None:
            yield source.assign("tl.program_id(0)", "block")
            return
        # Flattened, the next tile's loads start while this one's results are stored.
        bounds = ("tl.program_id(0)", source.integer(tiles), source.integer(blocks))
        with walks.loop(source, *bounds, "flatten=True") as number:
            yield number

    def _locate(self, number: str) -> tuple[Starts, list[Span]]:
        """Where a tile starts along the rows and columns, and its place along the other axes."""
        spec, source, cut = self._spec, self._source, self._cut
        shares = [Part((spec.share,))] if spec.share else []
        row_tiles, column_tiles = tile_count(cut.rows), tile_count(cut.columns)
        outer = [*shares, *(() if spec.is_batch_inner else self._feeding.batch)]
        inner = list(self._feeding.batch if spec.is_batch_inner else ())
        is_grouped = not inner and min(declared(row_tiles), declared(column_tiles)) > ROWS_TOGETHER
        if is_grouped:
            counts = [*(part.tiles for part in outer), row_tiles * column_tiles]
            *digits, number = walks.unravel(source, number, counts)
            row, column = self._grouped(number, row_tiles, column_tiles)
        else:
            counts = [*(p.tiles for p in outer), row_tiles, *(p.tiles for p in inner), column_tiles]
            *digits, column = walks.unravel(source, number, counts)
            row = digits.pop(len(outer))
        starts: Starts = {}
        for walk, tile in ((cut.rows, row), (cut.columns, column)):
            places = walks.unravel(source, tile, [part.tiles for part in walk])
            starts |= {p: p.start(source, n) for p, n in zip(walk, places, strict=True)}
        return starts, walks.scalar_spans(outer + inner, digits)

    def _starts_of(self, panel: Panel, first: Starts) -> Starts:
        if not panel.offset:
            return first
        start = self._source.assign(f"{first[self._cut.columns[0]]} + {panel.offset}", "start")
        return {**{part: first[part] for part in panel.cut.rows}, panel.cut.columns[0]: start}

    def _grouped(self, number: str, row_tiles: Size, column_tiles: Size) -> tuple[str, str]:
        source = self._source
        group, within = walks.unravel(source, number, [0, column_tiles * ROWS_TOGETHER])
        first = source.assign(f"{group} * {ROWS_TOGETHER}")
        count = source.assign(f"tl.minimum({source.integer(row_tiles)} - {first}, {ROWS_TOGETHER})")
        column, row = walks.unravel(source, within, [0, count])
        return source.assign(f"{first} + {row}", "row"), column

    def _width(self, walk: Walk) -> int:
        """Of the vectors in which the factors that are contiguous along a walk can be loaded."""
        axes = walk[-1].axes
        contiguous = [
            each for each in self._feeding.layouts if axes and each.offset.factor(axes[-1]) == 1
        ]
        widths = [layout.width(axes) for layout in contiguous]
        computed = Accesses((), [self._element(f)[0] for f in self._factors if not f.layout])
        widths += [width for width in [vector_width(axes, computed)] if width > 1]
        return min((width for width in widths if width > 1), default=1)

    def _element(self, factor: Factor) -> tuple[Value, Value]:
        only_row = [Limit(Index.of(_LINE), 1)] if factor.is_left and not self._spec.rows else []
        return element(factor.operand, factor.place, [*self._spec.terms.limits, *only_row])

    def _spans(self, walk: Walk, starts: Starts, dim: int, width: int) -> list[Span]:
        # Axes of several dims, and rows, hold the batch, which should not change the code.
        masks_all = walk is self._cut.rows or len(walk[-1].axes) > 2
        places = [starts[part] for part in walk]
        return walks.spans(self._source, walk, places, dim, width, masks_all=masks_all)

    def _corner(self, starts: Starts, fixed: Sequence[Span] = ()) -> Tile:
        spans = [*fixed, *walks.scalar_spans(list(starts), list(starts.values()))]
        return Tile(self._source, [1, 1], spans, self._precise)

    def _sum(self, starts: dict[Panel, Starts], fixed: list[Span]) -> dict[Panel, list[str]]:
        """For each panel, the accumulator of each product."""
        spec, source, blocking = self._spec, self._source, self._blocking
        first, (shared, *others) = self._panels[0], self._factors
        corners = {panel: self._corner(starts[panel], fixed) for panel in self._panels}
        sides = {} if self._has_boxes else self._sides(starts[first], fixed)
        totals = {
            panel: [
                matrix_units.start_total(
                    source, [blocking.rows, panel.columns], spec.terms.accumulator
                )
                for _ in others
            ]
            for panel in self._panels
        }
        with self._each_step(corners[first], fixed) as depths:
            loaded: dict[tuple[Panel, Factor], str] = {}
            for panel, factor in itertools.product(self._panels, self._factors):
                if factor.is_left and panel is not first:
                    loaded[panel, factor] = loaded[first, factor]
                else:
                    loaded[panel, factor] = self._load(panel, factor, sides, corners[panel], depths)
            for panel in self._panels:
                for running, other in zip(totals[panel], others, strict=True):
                    pair = [loaded[panel, shared], loaded[panel, other]]
                    matrix_units.multiply_add(
                        source,
                        running,
                        pair if shared.is_left else pair[::-1],
                        shared.operand.value.data_type,
                        blocking.depth,
                        allows_tf32=spec.problem.allows_tf32,
                    )
        return totals

    def _sides(self, starts: Starts, fixed: list[Span]) -> dict[bool, Tile]:
        """For plain loads, the left and the right factors' tiles but for their depth."""
        source, cut, blocking, sides = self._source, self._cut, self._blocking, {}
        for is_left, walk in ((True, cut.rows), (False, cut.columns)):
            spans = self._spans(walk, starts, 0 if is_left else 1, self._width(walk))
            shape = (
                [blocking.rows, blocking.depth] if is_left else [blocking.depth, blocking.columns]
            )
            if is_left and not self._spec.rows:
                spans.append(Span((_LINE,), source.assign(arange(blocking.rows, 0, 2)), dim=0))
            sides[is_left] = Tile(source, shape, [*fixed, *spans], frozenset(self._values()))
        return sides

    @contextlib.contextmanager
    def _each_step(self, corner: Tile, fixed: list[Span]) -> Iterator[Starts]:
        spec, source, depth = self._spec, self._source, self._cut.depth
        extents = [corner.value(index_value(extent)) for _, extent in spec.extents]
        even = depth[len(extents) :]
        steps = source.assign(" * ".join([*extents, source.integer(tile_count(even))]), "steps")
        bounds = ["0", steps]
        if not extents:
            # Otherwise a flattened loop gets a second copy of the epilogue, for an empty depth.
            source.line(f"tl.assume({steps} > 0)")
        if spec.share:
            each = source.integer(ceil_div(tile_count(depth), spec.share.size))
            first = source.assign(f"{fixed[0].position} * {each}", "first")
            bounds = [first, f"tl.minimum({first} + {each}, {steps})"]
        leads = {part: self._lead(part, corner) for part in self._panels[0].shifts}
        with walks.loop(source, *bounds) as step:
            digits = walks.unravel(source, step, [*extents, *(part.tiles for part in even)])
            starts = {part: part.start(source, n) for part, n in zip(depth, digits, strict=True)}
            yield starts | {p: source.assign(f"{starts[p]} - {leads[p]}", "start") for p in leads}

    def _lead(self, part: Part, corner: Tile) -> str:
        shift = corner.value(index_value(self._panels[0].shifts[part]))
        excess = self._source.integer(part.tiles * part.pitch - part.size)
        return self._source.assign(f"tl.where({shift} > 0, 0, {excess})", "lead")

    def _values(self) -> list[Value]:
        """A prologue's values, all of which are spelled exactly."""
        return list(postorder(self._element(factor)[0] for factor in self._factors))

    def _load(
        self, panel: Panel, factor: Factor, sides: dict[bool, Tile], corner: Tile, depths: Starts
    ) -> str:
        spec, source, depth = self._spec, self._source, self._cut.depth
        dim = int(factor.is_left)
        if self._has_boxes:
            inside = corner.inside(*walks.scalar_spans(depth, list(depths.values())))
            name = panel.boxes[factor].load(self._descriptors[panel, factor], inside)
            spans = self._spans(depth, depths, dim, 1) if spec.voided else []
            tile = Tile(source, [1, 1], spans, self._precise)
        else:
            tile = sides[factor.is_left].inside(
                *self._spans(depth, depths, dim, self._width(depth))
            )
            value, guard = self._element(factor)
            axes = factor.place.axes.union(spec.terms.depth)
            name = matrix_units.load_factor(tile, value, axes, guard)
        real = [tile.value(guard_of(spec.voided))] if spec.voided and factor.position == 0 else []
        if not depth[-1].axes:
            real.append(f"({arange(depth[-1].length, dim, 2)} == 0)")
        if real:
            name = source.assign(f"tl.where({' & '.join(real)}, {name}, tl.zeros_like({name}))")
        return name

    def _result_tile(self, panel: Panel, starts: Starts, fixed: list[Span]) -> Tile:
        """The epilogue's tile, with those loads issued that there are registers to wait in."""
        blocking, cut = self._blocking, panel.cut
        shape, spans = [blocking.rows, panel.columns], list(fixed)
        for dim, walk in enumerate((cut.rows, cut.columns)):
            spans += self._spans(walk, starts, dim, vector_width(walk[-1].axes, self._accesses))
            shape[dim] = shape[dim] if walk[-1].axes else 1
        tile = Tile(self._source, shape, spans, self._precise)
        threads = blocking.warps * self._target.warp_size
        sums = math.prod(shape) * blocking.columns // panel.columns * (len(self._factors) - 1)
        loads, is_alone = self._feeding.loads, len(self._panels) > 1
        early: list[Value] = []
        if sums <= 32 * threads and len(loads) <= 3:
            early = loads
        elif sums <= (96 * threads if is_alone else 8192):
            early = [each for each in self._feeding.streams if each.attr[0].element_bytes <= 2][:1]
        if self._target.kind == "cuda" and not blocking.resident:
            tile.prepare(values_of(self._stores), early.__contains__)
        return tile

    def _finish(self, panel: Panel, tile: Tile, corner: Tile, totals: list[str]) -> None:
        spec, source = self._spec, self._source
        for dim, length in enumerate((self._blocking.rows, panel.columns)):
            if tile.shape[dim] == 1:
                # Only the first line of the tile along this dim counts.
                first = f"{arange(length, dim, 2)} == 0"
                kept = (f"tl.sum(tl.where({first}, {name}, 0), {dim}, True)" for name in totals)
                totals = [source.assign(each, "total") for each in kept]
        for anchor, name in enumerate(totals):
            tile.names[total(anchor, spec.terms.result, spec.terms.accumulator)] = name
        values = {store: tile.value(store.value) for store in self._stores}
        condition = None if self._guard is always() else tile.value(self._guard)
        tile.store([store for store in self._stores if store not in panel.boxes], condition)
        for store, value in values.items():
            if store in panel.boxes:
                value += ".to(tl.uint8)" * (store.buffer.data_type is DataType.BOOLEAN)
                whole = source.assign(f"tl.broadcast_to({value}, {tile.shape})")
                panel.boxes[store].store(self._descriptors[panel, store], corner, whole)
