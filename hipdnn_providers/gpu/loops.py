"""Kernels with no main loop: maps, and folds whose rows are held, looped over or split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.sizes import Size, apply, ceil_div, declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.folds import (
    combined_shares,
    fold_depths,
    fold_stages,
    is_fold_over,
    kept,
    share_axis,
)
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import (
    LoopKernel,
    Store,
    values_of,
    with_values,
)
from hipdnn_providers.compiler.moments import expand_moments
from hipdnn_providers.compiler.overwriting import overwritten_loads
from hipdnn_providers.gpu.frame import Frame, Sweep, anything, is_load
from hipdnn_providers.gpu.knobs import TILING_KNOBS
from hipdnn_providers.gpu.positions import Span
from hipdnn_providers.gpu.source import REGISTERS_A_UNIT, Draft, Source
from hipdnn_providers.gpu.tile import Tile, precise_values
from hipdnn_providers.gpu.tiling import Dim, choose_tiling, power_of_two

# In longer rows, a second exchange between warps costs more than sampling for a shift.
# Rows that span a batch are padded more, and their masks make each pass dearer.
_LONGEST_TWO_PASS_ROW = {False: 8192, True: 256}


def emit_loops(kernel: LoopKernel, target: Target, knobs: Knobs) -> list[Draft]:
    return _Writer(kernel, target, knobs).drafts()


def _needed(work: list[Value], known: Mapping[Value, Value]) -> list[Value]:
    """The keys of `known` that computing `work` comes to."""
    reached = [*work, *(arg for value in postorder(work, known.__contains__) for arg in value.args)]
    return [value for value in dict.fromkeys(reached) if value in known]


class _Writer:
    """Passes over the same data alternate in direction: what was read last is still cached."""

    def __init__(
        self, kernel: LoopKernel, target: Target, knobs: Knobs, *, is_reversed: bool = False
    ) -> None:
        self._target, self._knobs, self._is_reversed = target, knobs, is_reversed
        self._accesses = Accesses(kernel.stores)
        self._tiling = tiling = choose_tiling(kernel, self._accesses, target, knobs)
        held = tiling.along.length * tiling.block.length * tiling.unroll
        is_short = tiling.is_held and held <= _LONGEST_TWO_PASS_ROW[tiling.spans_batch]
        self._kernel = kernel = expand_moments(kernel, two_passes=is_short)
        self._precise = precise_values(kernel.stores)
        self._per_point = [s for s in kernel.stores if not s.axes.isdisjoint(kernel.rows)]
        self._per_row = [store for store in kernel.stores if store not in self._per_point]

        self._depths = fold_depths(values_of(kernel.stores), kernel.rows)
        self._stages = fold_stages(values_of(kernel.stores), kernel.rows)

        # Stores that need no last fold are made beside it, unless they could spoil a sample.
        are_ready = all(self._depths[store.value] < len(self._stages) for store in self._per_point)
        are_early = are_ready and not any(value.op == "saved" for value in self._depths)
        self._early, self._late = (self._per_point, []) if are_early else ([], self._per_point)

    def drafts(self) -> list[Draft]:
        tiling = self._tiling
        if not self._kernel.rows:
            return [self._map()]
        if self._kernel.columns:
            return self._rows_and_columns()
        if tiling.is_held:
            return [self._held_rows()]
        if tiling.blocks == 1:
            return [self._looped_rows()]
        # Half-full steps would only add shares to combine.
        steps = ceil_div(tiling.along.size, tiling.along.length * ceil_div(tiling.unroll, 2))
        shares = self._share_axis(apply("min", apply("max", steps, 2), tiling.blocks))
        return self._combined_apart(shares) if tiling.combines_apart else self._split_rows(shares)

    def _map(self) -> Draft:
        frame, stores = self._frame("map"), self._kernel.stores
        source, per_row = frame.source, frame.tile_count("along")
        blocks = frame.tile_count("across") * per_row
        first = f"{source.integer(blocks)} - 1 - " if self._is_reversed else ""
        across = along = source.assign(f"{first}tl.program_id(0)", "block")
        if self._tiling.across.axes:
            across = source.divide(along, per_row)
            along = source.assign(f"{along} - {across} * {source.integer(per_row)}", "block")
        tile = frame.tile(frame.span("across", across), frame.span("along", along))
        # Through Triton's own widening, LLVM can take a window's maximum in bfloat16.
        tile.repeats_loads = tile.widens_pairs = False
        tile.prepare(values_of(stores), is_load)
        tile.store(stores)
        return self._draft(frame, [blocks], "map")

    def _held_rows(self) -> Draft:
        frame = self._frame("held_rows")
        tile = frame.rows(values_of(self._kernel.stores))
        self._fold_and_store(frame, tile, frame.held_pieces(tile), self._kernel.stores)
        return self._draft(frame, [frame.tile_count("across")], "rows held on chip")

    def _fold_and_store(
        self, frame: Frame, tile: Tile, pieces: list[Tile], stores: Sequence[Store]
    ) -> None:
        work, across = values_of(stores), frozenset(self._tiling.across.axes)

        def is_stream(value: Value) -> bool:
            """Parameters along the row wait until they are used, since they hit the cache."""
            return is_load(value) and not (across and value.axes.isdisjoint(across))

        for each in (tile, *pieces):
            each.prepare(work, is_stream)
        for folds in self._stages:
            tile.prepare(folds, anything)
            totals = [frame.source.assign(pieces[0].term(value), "total") for value in folds]
            for piece in pieces[1:]:
                frame.accumulate(piece, folds, totals)
            frame.finish(tile, folds, totals)
        tile.prepare(work, anything)
        for piece in [*pieces, frame.edges] if frame.edges else pieces:
            piece.store([store for store in stores if store in self._per_point])
        self._store_rows(tile, [store for store in stores if store not in self._per_point])

    def _store_rows(self, tile: Tile, stores: list[Store], condition: str | None = None) -> None:
        if self._tiling.across.segment and any(map(overwritten_loads, stores)):
            # Each column of a row stores its results, so all must have loaded what those replace.
            for store in stores:
                tile.value(store.value)
            tile.source.line("tl.debug_barrier()")
        tile.store(stores, condition)

    def _looped_rows(self) -> Draft:
        frame = self._frame("looped_rows")
        tile = frame.rows(values_of(self._kernel.stores))
        work = [*map(self._stage_work, self._stages), values_of(self._late)]
        sweep = Sweep(frame, tile, work[0])
        for stage, folds in enumerate(self._stages, 1):
            totals = self._fold_pass(frame, sweep, folds)
            if work[stage]:
                is_last_use = stage == len(self._stages) and self._tiling.spares_cache
                sweep = Sweep(
                    frame, tile, work[stage], is_reversed=bool(stage % 2), is_last_use=is_last_use
                )
            frame.finish(tile, folds, totals)
        if self._late:
            self._store_pass(sweep)
        if frame.edges:
            frame.edges.store(self._per_point)
        self._store_rows(tile, self._per_row)
        return self._draft(frame, [frame.tile_count("across")], "rows in a loop")

    def _stage_stores(self, folds: list[Value]) -> list[Store]:
        return self._early if folds is self._stages[-1] else []

    def _stage_work(self, folds: list[Value]) -> list[Value]:
        return [*folds, *values_of(self._stage_stores(folds))]

    def _fold_pass(self, frame: Frame, sweep: Sweep, folds: list[Value]) -> list[str]:
        totals = frame.totals(folds)
        with sweep.steps() as groups:
            for (piece,) in groups:
                frame.accumulate(piece, folds, totals)
                piece.store(self._stage_stores(folds))
        return totals

    def _store_pass(self, sweep: Sweep) -> None:
        with sweep.steps() as groups:
            for (piece,) in groups:
                piece.store(self._late)

    def _split_rows(self, shares: Axis) -> list[Draft]:
        """A launch for each stage of folds, then one for the stores.

        Each block begins by combining the earlier shares of its rows, always in the same order.
        """
        earlier: dict[Value, Value] = {}
        drafts = [self._share_stage(stage, shares, earlier) for stage in range(len(self._stages))]
        frame, stores = self._frame("finish_rows"), self._late + self._per_row
        tile = self._recalling(frame, values_of(stores), earlier)
        grid = [frame.tile_count("across")]
        if self._late:
            grid.append(shares.size)
            is_reversed = bool(len(self._stages) % 2)
            sweep = Sweep(
                frame, tile, values_of(self._late), shares=shares, is_reversed=is_reversed
            )
        self._combine(frame, tile, values_of(stores), earlier, shares)
        if self._late:
            self._store_pass(sweep)
        self._store_rows(tile, self._per_row, "(tl.program_id(1) == 0)")
        return [*drafts, self._draft(frame, grid, "shares combined", Accesses(stores))]

    def _share_stage(self, stage: int, shares: Axis, earlier: dict[Value, Value]) -> Draft:
        """Leave each block's share of a stage's folds, and enter in `earlier` how to read them."""
        frame, folds = self._frame("split_rows"), self._stages[stage]
        work, across = self._stage_work(folds), self._tiling.across.axes
        tile = self._recalling(frame, work, earlier)
        is_reversed = bool(stage % 2) != self._is_reversed
        sweep = Sweep(frame, tile, work, shares=shares, is_reversed=is_reversed)
        self._combine(frame, tile, work, earlier, shares)
        frame.finish(tile, folds, self._fold_pass(frame, sweep, folds))

        share = Span((shares,), frame.source.assign("tl.program_id(1)", "share"))
        new = postorder(folds, stop=earlier.__contains__)
        saved = {value: kept(value, across) for value in new if value.op == "saved"}
        # A block combines them fastest with one column to a thread.
        as_vectors = self._tiling.combines_apart
        partials = {value: kept(value, (shares, *across), as_vectors=as_vectors) for value in folds}
        tile.inside(share).store(list(partials.values()))
        tile.store(list(saved.values()), f"({share.position} == 0)")
        earlier |= {value: each.loaded for value, each in saved.items()}
        earlier |= combined_shares(partials, shares)
        grid = [frame.tile_count("across"), shares.size]
        return self._draft(frame, grid, "rows split", Accesses(self._stage_stores(folds), folds))

    def _recalling(self, frame: Frame, work: list[Value], earlier: dict[Value, Value]) -> Tile:
        """The block's tile, with the values that earlier launches saved."""
        tile = frame.rows(work)
        for value in _needed(work, earlier):
            if value.op == "saved":
                tile.names[value] = tile.value(earlier[value])
        return tile

    def _combine(
        self, frame: Frame, tile: Tile, work: list[Value], earlier: dict[Value, Value], shares: Axis
    ) -> None:
        tile.prepare(work, is_load)
        if folds := [value for value in _needed(work, earlier) if value.op == "fold"]:
            dim = Dim((shares,), power_of_two(self._tiling.blocks))
            lengths = {"across": self._tiling.across.length, "along": dim.length, "block": 1}
            span = frame.span("along", dim=dim)
            combining = tile.inside(span, shape=[lengths[role] for role in frame.dims])
            combining.fold([earlier[value] for value in folds])
            tile.names.update({value: combining.names[earlier[value]] for value in folds})

    def _combined_apart(self, shares: Axis) -> list[Draft]:
        """The first stage's shares; a small kernel for what follows from them; then the rest."""
        kernel, across = self._kernel, self._tiling.across.axes
        earlier: dict[Value, Value] = {}
        first = self._share_stage(0, shares, earlier)
        settled: dict[Value, Value] = {}
        for value, depth in self._depths.items():
            is_own = value in earlier or (depth == 1 and value.op != "fold")
            if is_own and value.axes.isdisjoint(kernel.rows):
                settled[value] = value
        ready = [store for store in self._per_row if self._depths[store.value] <= 1]
        made = ready + self._stage_stores(self._stages[0])
        rest = [store for store in kernel.stores if store not in made]
        handed_on = {value: kept(value, across) for value in _needed(values_of(rest), settled)}
        stores = [*ready, *handed_on.values()]
        drafts = [first, *self._combining_kernel(stores, earlier, shares, across)]
        if rest:
            reads = {value: store.loaded for value, store in handed_on.items()}
            remainder = replace(kernel, stores=with_values(rest, reads))
            if len(self._stages) == 1 and not kernel.block:
                remainder = replace(remainder, rows=frozenset())
            knobs = self._knobs if remainder.rows else self._by_rule
            is_reversed = not self._is_reversed
            drafts += _Writer(remainder, self._target, knobs, is_reversed=is_reversed).drafts()
        return drafts

    def _combining_kernel(
        self, stores: list[Store], reads: dict[Value, Value], shares: Axis, axes: Sequence[Axis]
    ) -> list[Draft]:
        rows = frozenset([shares])
        kernel = LoopKernel((shares, *axes), with_values(stores, reads), rows)
        return emit_loops(replace(kernel, nodes=self._kernel.nodes), self._target, self._by_rule)

    def _rows_and_columns(self) -> list[Draft]:
        """Each block takes many held rows and folds across them too; a second kernel ends that."""
        kernel, frame = self._kernel, self._frame("rows_and_columns")
        folds = [value for value in kernel.values() if is_fold_over(value, kernel.columns)]
        stores = [store for store in kernel.stores if not store.axes.isdisjoint(kernel.columns)]
        work = [*values_of(stores), *folds]
        tiles = apply("max", frame.tile_count("across"), 2)
        shares = self._share_axis(apply("min", self._tiling.blocks, tiles))
        outer = frame.tile()
        columns = frame.held_pieces(outer)
        for column in columns:
            column.prepare(work, is_load)

        def subdivide(tile: Tile) -> list[Tile]:
            pieces = [tile.inside(*column.spans) for column in columns]
            for piece, column in zip(pieces, columns, strict=True):
                piece.names.maps.append(column.names.maps[0])
            return pieces

        sweep = Sweep(frame, outer, work, role="across", shares=shares, subdivide=subdivide)
        totals = [frame.totals(folds) for _ in columns]
        with sweep.steps() as groups:
            for tile, *pieces in groups:
                self._fold_and_store(frame, tile, pieces, stores)
                for piece, own in zip(pieces, totals, strict=True):
                    frame.accumulate(piece, folds, own)
        partials = {value: kept(value, (shares, *self._tiling.along.axes)) for value in folds}
        share = Span((shares,), frame.source.assign("tl.program_id(0)", "share"))
        dims = [frame.dims["across"]] if "across" in frame.dims else []
        for column, own in zip(columns, totals, strict=True):
            column.names.update(zip(folds, column.reduce(folds, own, dims), strict=True))
            column.inside(share).store(list(partials.values()))
        first = self._draft(frame, [shares.size], "rows held, columns folded alongside")
        rest = [store for store in kernel.stores if store not in stores]
        reads = combined_shares(partials, shares)
        return [first, *self._combining_kernel(rest, reads, shares, self._tiling.along.axes)]

    @property
    def _by_rule(self) -> Knobs:
        return {**self._knobs, **{each.name: 0 for each in TILING_KNOBS}}

    def _share_axis(self, size: Size) -> Axis:
        assert declared(size) > 1
        return share_axis(self._kernel, size)

    def _frame(self, name: str) -> Frame:
        return Frame(Source(name, self._target, self._knobs), self._tiling, self._precise)

    def _draft(
        self, frame: Frame, grid: list[Size], strategy: str, accesses: Accesses | None = None
    ) -> Draft:
        tiling = self._tiling
        pieces = f"{tiling.unroll} of " if tiling.unroll > 1 else ""
        is_loop = frame.source.name not in ("map", "held_rows")
        # Left to itself, ptxas spills a loop's loads to fit more blocks than the grid has.
        limit = min(255, REGISTERS_A_UNIT // (tiling.threads * tiling.resident))
        return frame.source.draft(
            grid,
            tiling.threads // self._target.warp_size,
            nodes=self._kernel.nodes,
            strategy=f"{strategy}, {pieces}tile {'x'.join(map(str, frame.shape))}",
            bytes_moved=(accesses or self._accesses).byte_count,
            # Blocks that start beside a loop's, one to a unit, end up two to a unit.
            releases_early=not is_loop,
            options={"maxnreg": limit} if is_loop and self._target.kind == "cuda" else {},
        )
