"""One launch of a loop kernel in the making: its tiles, its loops and its folds."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from hipdnn_plugin_sdk.sizes import Size, ceil_div
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.tensors import fold_identity
from hipdnn_providers.gpu.positions import Span, arange
from hipdnn_providers.gpu.source import LARGEST_NARROW_SIZE, Source
from hipdnn_providers.gpu.spelling import literal, pattern, register_type
from hipdnn_providers.gpu.tile import Tile
from hipdnn_providers.gpu.tiling import Dim, Tiling

Role = Literal["across", "along", "block"]


def is_load(value: Value) -> bool:
    return value.op == "load"


def anything(_: Value) -> bool:
    return True


class Frame:
    def __init__(self, source: Source, tiling: Tiling, precise: frozenset[Value]) -> None:
        self.source, self.tiling, self._precise = source, tiling, precise
        roles: list[Role] = ["along", "block"] if tiling.block.axes else ["along"]
        # With one row a block, a row's own values are scalars, which have no layouts to convert.
        if tiling.across.length > 1:
            roles.insert(0 if tiling.is_along_inner else len(roles), "across")
        self.dims = {role: dim for dim, role in enumerate(roles)}
        self.shape = [getattr(tiling, role).length for role in roles]
        self.edges: Tile | None = None
        """With `Tiling.row_start`, the elements before and after a row's aligned body."""
        self._head = self._body = ""

    def tile_count(self, role: Role) -> Size:
        dim: Dim = getattr(self.tiling, role)
        return ceil_div(dim.size, dim.step)

    def span(
        self, role: Role, place: str | None = None, *, dim: Dim | None = None, is_full: bool = False
    ) -> Span:
        """The span of the `place`-th tile along a dim; by default, of the first."""
        source, is_body = self.source, bool(self._head) and role == "along"
        dim = dim or getattr(self.tiling, role)
        if not dim.axes:
            return Span((), "0")
        if place is not None and dim.extent > LARGEST_NARROW_SIZE:
            place = f"tl.cast({place}, tl.int64)"
        if role not in self.dims:
            position = source.assign(str(place), role)
            mask = None if is_full else f"{position} < {source.integer(dim.size, key=dim)}"
            return Span(dim.axes, position, mask and source.assign(mask, "mask"))
        lanes = arange(dim.length, self.dims[role], len(self.shape))
        step = source.integer(dim.step, multiple_of=dim.width, key=dim) if dim.segment else dim.step
        start = source.assign(f"{place} * {step}", "start") if place else None
        position = source.assign(f"{start} + {lanes}" if start else lanes, role)
        size = self._body if is_body else source.integer(dim.size, multiple_of=dim.width, key=dim)
        inside = (
            f"({position} < {size}) & ({lanes} < {step})" if dim.segment else f"{position} < {size}"
        )
        mask = None if is_full else source.assign(inside, "mask")
        if is_body:
            start = source.assign(f"{self._head} + {start or 0}", "start")
            position = source.assign(f"{start} + {lanes}", role)
        aligns = self.tiling.row_start if is_body else None
        return Span(dim.axes, position, mask, dim.width, self.dims[role], start, lanes, aligns)

    def tile(self, *spans: Span) -> Tile:
        tiling, tile = self.tiling, Tile(self.source, self.shape, spans, self._precise)
        vectors = tiling.points // max(tiling.along.width, tiling.block.width)
        tile.repeats_loads = tiling.is_along_inner and vectors <= tiling.threads
        tile.widens_pairs = (
            self.source.target.kind == "cuda" and tiling.points >= 2 * tiling.threads
        )
        return tile

    def rows(self, work: list[Value]) -> Tile:
        """This block's tile, but for its place along the rows."""
        is_one_row = "across" not in self.dims
        across = self.span("across", "tl.program_id(0)", is_full=is_one_row)
        tile = self.tile(across, self.span("block"))
        if self.tiling.row_start is not None:
            self.edges = self._peel(tile)
            self.edges.prepare(work, is_load)
        return tile

    def _peel(self, tile: Tile) -> Tile:
        source, along = self.source, self.tiling.along
        assert self.tiling.row_start is not None
        width, size = along.width, source.integer(along.size)
        start = tile.offset(self.tiling.row_start)
        head = self._head = source.assign(f"(-{start}).to(tl.int32) & {width - 1}", "head")
        body = self._body = source.assign(f"({size} - {head}) // {width} * {width}", "body")
        lanes = source.assign(f"tl.arange(0, {2 * width})", "lanes")
        position = source.assign(f"tl.where({lanes} < {head}, {lanes}, {lanes} + {body})", "edge")
        mask = source.assign(f"{position} < {size}", "mask")
        edges = tile.inside(Span(along.axes, position, mask, dim=0), shape=[2 * width])
        edges.repeats_loads = False
        return edges

    def held_pieces(self, tile: Tile) -> list[Tile]:
        """The tiles that together hold whole rows."""
        return [
            tile.inside(self.span("along", str(n) if n else None, is_full=n < self.tiling.full))
            for n in range(self.tiling.unroll)
        ]

    def totals(self, folds: Sequence[Value]) -> list[str]:
        """A variable for each fold, holding its identity at every point of the tile."""

        def start(value: Value) -> str:
            identity = literal(fold_identity(value.attr[0], value.data_type))
            return f"tl.full({self.shape}, {identity}, {register_type(value.data_type)})"

        return [self.source.assign(start(value), "total") for value in folds]

    def accumulate(self, piece: Tile, folds: Sequence[Value], totals: Sequence[str]) -> None:
        for value, total in zip(folds, totals, strict=True):
            kind, axes = value.attr
            step = pattern(kind, value.data_type).format(total, piece.value(value.args[0]))
            if mask := piece.mask(axes):
                # In this form the mask becomes the instruction's predicate.
                step = f"tl.where({mask}, {step}, {total})"
            self.source.line(f"{total} = {step}")

    def finish(self, tile: Tile, folds: Sequence[Value], totals: Sequence[str]) -> None:
        """Reduce totals along the rows, which gives `tile` the folds' values."""
        results = tile.reduce(
            folds, totals, [n for role, n in self.dims.items() if role != "across"]
        )
        if self.tiling.across.segment:
            results = self._fold_segments(tile, folds, results)
        if self.edges is not None:
            ends = self.edges.reduce(folds, [self.edges.term(value) for value in folds], [0])
            results = [
                self.source.assign(pattern(value.attr[0], value.data_type).format(*parts), "folded")
                for value, *parts in zip(folds, results, ends, strict=True)
            ]
        tile.names.update(zip(folds, results, strict=True))

    def _fold_segments(self, tile: Tile, folds: Sequence[Value], columns: list[str]) -> list[str]:
        """Fold each run of columns that belongs to one row, and give the result to all of them."""
        source, across = self.source, self.tiling.across
        lanes = source.assign(arange(across.length, 1, 2), "lanes")
        owner = source.divide(lanes, across.segment, key=across)
        is_own = source.assign(f"{owner} == {arange(across.width, 0, 2)}", "mask")
        table = tile.inside(shape=[across.width, across.length])
        for dim in (1, 0):
            identities = (literal(fold_identity(value.attr[0], value.data_type)) for value in folds)
            pairs = zip(columns, identities, strict=True)
            columns = table.reduce(
                folds, [f"tl.where({is_own}, {a}, {b})" for a, b in pairs], [dim]
            )
        return columns


class Sweep:
    """A loop over the tiles of a dim, whose loads run one step ahead.

    Making it issues the first step's, so that what is emitted before `steps` hides their latency.
    With `shares`, that many blocks take the tiles in turn, and the grid's last dim says which.
    """

    def __init__(
        self,
        frame: Frame,
        tile: Tile,
        work: list[Value],
        *,
        role: Role = "along",
        shares: Axis | None = None,
        is_reversed: bool = False,
        is_last_use: bool = False,
        subdivide: Callable[[Tile], list[Tile]] = lambda _: [],
    ) -> None:
        self._frame, self._tile, self._work = frame, tile, work
        self._role, self._is_reversed, self._subdivide = role, is_reversed, subdivide
        self._is_last_use = is_last_use
        source = frame.source
        self._unroll = frame.tiling.unroll if role == "along" else frame.tiling.rows_ahead
        self._count = source.integer(frame.tile_count(role), "tiles")
        self._first = f"tl.program_id({int(role == 'along')})" if shares else "0"
        self._spacing = source.integer(shares.size, "shares") if shares else "1"
        tile.prepare(work, is_load)
        first = source.assign(f"{self._first} + tl.zeros([], tl.int32)", "step")
        # With stages, Triton runs the loads ahead instead, into shared memory.
        self._loaded = self._fetch(first) if frame.tiling.stages == 1 else []

    def _pieces(self, step: str) -> list[list[Tile]]:
        """For each place of a step, its tile and then that tile's subdivisions."""
        source, groups = self._frame.source, []
        for piece in range(self._unroll):
            place = source.assign(f"{step} + {piece} * {self._spacing}", "place")
            ordered = f"{self._count} - 1 - {place}" if self._is_reversed else place
            place = source.assign(f"tl.where({place} < {self._count}, {ordered}, {self._count})")
            tile = self._tile.inside(self._frame.span(self._role, place))
            tile.is_last_use = self._is_last_use
            groups.append([tile, *self._subdivide(tile)])
        return groups

    def _fetch(
        self, step: str, wanted: Callable[[Value], bool] = is_load
    ) -> list[dict[Value, str]]:
        loaded = []
        for piece in (piece for group in self._pieces(step) for piece in group):
            piece.prepare(self._work, wanted)
            own = piece.names.maps[0].items()
            loaded.append({v: name for v, name in own if isinstance(v, Value) and wanted(v)})
        return loaded

    @contextlib.contextmanager
    def steps(self) -> Iterator[list[list[Tile]]]:
        source = self._frame.source
        self._tile.prepare(self._work, anything)
        step, stride = source.fresh("step"), f"{self._unroll} * {self._spacing}"
        bounds = f"{self._first}, {self._count}, {stride}, num_stages={self._frame.tiling.stages}"
        with source.block(f"for {step} in tl.range({bounds})"):
            # The interpreter's loop variable is a plain int.
            step = source.assign(f"{step} + tl.zeros([], tl.int32)", "step")
            carried = {value for loaded in self._loaded for value in loaded}
            ahead = self._fetch(f"{step} + {stride}", carried.__contains__) if self._loaded else []
            groups = self._pieces(step)
            pieces = (piece for group in groups for piece in group)
            for piece, loaded in zip(pieces, self._loaded, strict=False):
                piece.names.update(loaded.items())
            yield groups
            # What only fed a fold that has been worked out since is not loaded again.
            for now, following in zip(self._loaded, ahead, strict=True):
                for value, name in following.items():
                    source.line(f"{now[value]} = {name}")
