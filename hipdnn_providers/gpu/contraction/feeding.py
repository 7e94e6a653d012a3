"""The matrix loop's anchor, and how its tiles are cut and fed once its memory is known."""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import Knobs
from hipdnn_plugin_sdk.launch import MAX_TENSOR_MAPS
from hipdnn_plugin_sdk.sizes import Size, declared
from hipdnn_providers.compiler.index import Axis, Index
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.kernel import AnchorKernel, Operand, Store, values_of
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.blocking import MOST_PADDING, SHORTEST_SIDE, choose_blocking
from hipdnn_providers.gpu.contraction.costs import SPARE_SHARED_BYTES, blocks_at_once, microseconds
from hipdnn_providers.gpu.contraction.descriptors import Box, best_box, find_box
from hipdnn_providers.gpu.contraction.layouts import Layout, runs
from hipdnn_providers.gpu.contraction.problem import Feed, Problem
from hipdnn_providers.gpu.contraction.sums import Limit, Placement, Sum
from hipdnn_providers.gpu.contraction.walks import Part, Walk, moving_parts, tile_count

_LONGEST_BRIEF_KERNEL = 10


@dataclass(frozen=True)
class Product(Anchor):
    """A sum whose axes each have a role. Operand `left` runs along the rows."""

    terms: Sum
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    left: int
    problem: Problem
    share: Axis | None = None
    """Along this axis of the result lie the partial sums, if the depth is split."""
    extents: tuple[tuple[Axis, Index], ...] = ()
    """Outer axes of the depth that are shorter for some of the batch, with their lengths."""
    voided: tuple[Limit, ...] = ()
    """Where these fail, the first operand has loaded padding that may not be finite."""
    is_batch_inner: bool = False
    """Whether the batch shares data, and so should be walked faster than the rows."""
    takes_prologues: bool = False

    def takes_prologue(self, operand: int) -> bool:
        return self.takes_prologues

    def pairs_up(self) -> bool:
        return self.share is None


@dataclass(frozen=True)
class Factor:
    operand: Operand
    place: Placement
    position: int
    is_left: bool
    layout: Layout | None


@dataclass(frozen=True)
class Cut:
    rows: Walk
    columns: Walk
    depth: Walk

    def of(self, factor: Factor) -> tuple[Walk, Walk]:
        return (self.rows, self.depth) if factor.is_left else (self.depth, self.columns)

    @property
    def work(self) -> int:
        return declared(tile_count(self.rows + self.columns + self.depth))


@dataclass(eq=False)
class Panel:
    """Those columns of a tile that one accumulator holds. Most tiles are one panel."""

    cut: Cut
    offset: int = 0
    boxes: dict[Factor | Store, Box] = field(default_factory=dict)
    shifts: dict[Part, Index] = field(default_factory=dict)
    """Unless its shift is positive, such a part of the depth has its excess before its start."""

    @property
    def columns(self) -> int:
        return math.prod(part.length for part in self.cut.columns)


class _Shift(NamedTuple):
    shift: Index
    length: Size


def _panels(cut: Cut, widths: tuple[int, ...]) -> list[Panel]:
    if len(widths) == 1:
        return [Panel(cut)]
    (whole,) = cut.columns
    parts = [Part(whole.axes, width, whole.length - width) for width in widths]
    offsets = itertools.accumulate(widths[:-1], initial=0)
    return [Panel(replace(cut, columns=(p,)), n) for p, n in zip(parts, offsets, strict=True)]


class Feeding:
    """The best feed that the kernel's tensors allow, with the blocking that suits it."""

    def __init__(
        self, kernel: AnchorKernel, stores: list[Store], target: Target, knobs: Knobs
    ) -> None:
        assert isinstance(kernel.spec, Product)
        self._spec = spec = kernel.spec
        self._stores, self._target, self._knobs = stores, target, knobs
        operands = [(0, kernel.operands[0][0]), *((1, pair[1]) for pair in kernel.operands)]
        self.factors = [
            Factor(operand, place, position, position == spec.left, Layout.of(operand, place))
            for position, operand in operands
            for place in [spec.terms.factors[position]]
        ]
        self.layouts = [factor.layout for factor in self.factors if factor.layout]
        self.batch = tuple(map(Part, runs(spec.batch, self.layouts)))
        values = postorder(values_of(stores))
        self.loads = [value for value in values if value.op == "load" and value.axes]
        """The epilogue's."""
        # Triton flattens only such a loop over tiles, and a nested one drains its pipeline.
        can_stay = len(self.factors) == 2 and not (spec.extents or self.streams)
        feeds: tuple[Feed, ...] = ("resident", "descriptors", "pointers")
        next(feed for feed in feeds[0 if can_stay else 1 :] if self._try(feed))

    @property
    def streams(self) -> list[Value]:
        """The epilogue's loads that fill a tile."""
        sides = (self._spec.rows, self._spec.columns)
        return [v for v in self.loads if not any(v.axes.isdisjoint(side) for side in sides)]

    def releases_early(self, blocks: int) -> bool:
        """Blocks that start early crowd onto the idle units, which unbalances a small grid."""
        problem, chosen, target = self._problem, self._chosen, self._target
        is_brief = microseconds(problem, chosen, target) < _LONGEST_BRIEF_KERNEL
        fills_units = blocks_at_once(problem, chosen, target) == 1
        return is_brief or fills_units or blocks >= 3 * target.compute_units

    def _try(self, feed: Feed) -> bool:
        spec = self._spec
        # A pair is blocked as one product that is twice as long on the side they do not share.
        count = len(self.factors) - 1
        down, across = (count, 1) if spec.left else (1, count)
        self._problem = replace(
            spec.problem,
            best_feed=feed,
            is_paired=count > 1,
            takes_panels=spec.problem.takes_panels and len(runs(spec.columns, self.layouts)) == 1,
            has_streams=bool(self.streams),
            result_bytes=sum(store.buffer.element_bytes for store in self._stores),
            rows=spec.problem.rows * down,
            columns=spec.problem.columns * across,
        )
        self._chosen = chosen = choose_blocking(self._problem, self._target, self._knobs)
        self.blocking = replace(
            chosen,
            rows=max(chosen.rows // down, SHORTEST_SIDE),
            columns=max(chosen.columns // across, SHORTEST_SIDE),
        )
        flat = self._flat_cut()
        if not chosen.uses_descriptors:
            self.panels = [Panel(flat)]
            return True
        if (cut := self._cut_into_boxes(flat)) is None:
            return False
        self.panels = _panels(cut, self.blocking.panels)
        if not all(map(self._box_factors, self.panels)):
            return False
        self._box_stores()
        # A resident block has no shared memory left for the conversions that plain stores need.
        return not chosen.resident or all(store in self.panels[0].boxes for store in self._stores)

    def _flat_cut(self) -> Cut:
        spec, blocking = self._spec, self.blocking
        uneven = tuple(axis for axis, _ in spec.extents)
        rest = tuple(axis for axis in spec.terms.depth if axis not in uneven)
        depth: Walk = (Part(rest, blocking.depth),)
        if len(found := runs(rest, self.layouts)) > 1 and Part(found[-1], blocking.depth).is_even:
            # A step then lies within one tap, whose place is the same for the whole block.
            depth = (Part(rest[: -len(found[-1])]), Part(found[-1], blocking.depth))
        return Cut(
            (Part(spec.rows, blocking.rows),),
            (Part(spec.columns, blocking.columns),),
            (*(Part((axis,)) for axis in uneven), *depth),
        )

    def _box(self, axes: tuple[Axis, ...], length: int) -> Walk:
        is_contiguous = any(layout.offset.factor(axes[-1]) == 1 for layout in self.layouts)
        return best_box(runs(axes, self.layouts), length, is_contiguous=is_contiguous)

    def _cut_into_boxes(self, flat: Cut) -> Cut | None:
        spec, blocking = self._spec, self.blocking
        uneven = flat.depth[: len(spec.extents)]
        depth = tuple(axis for part in flat.depth[len(uneven) :] for axis in part.axes)
        is_plain = len(self.layouts) == len(self.factors) and not spec.terms.limits
        if not (is_plain and spec.rows and spec.columns and depth):
            return None
        cut = Cut(
            self._box(spec.rows, blocking.rows),
            self._box(spec.columns, blocking.columns),
            (*uneven, *self._box(depth, blocking.depth)),
        )
        is_free = self._knobs[knob.PRODUCT_FEED.name] == "auto"
        is_worse = (is_free and self._is_awkward(cut)) or cut.work > flat.work * MOST_PADDING
        return None if is_worse else cut

    def _box_factors(self, panel: Panel) -> bool:
        for factor, layout in zip(self.factors, self.layouts, strict=True):
            assert factor.operand.strided is not None
            strides = factor.operand.strided.strides
            found = find_box(layout, factor.place, strides, panel.cut.of(factor), self.batch)
            if found is None:
                return False
            panel.boxes[factor] = found
        shifts = {part: self._shifts(part) for part in panel.cut.depth if not part.is_even}
        panel.shifts = {part: found[0].shift for part, found in shifts.items() if found}
        return all(self._hides_excess(part, found) for part, found in shifts.items())

    def _shifts(self, part: Part) -> list[_Shift]:
        """The limits in which something else, such as a tap, is added to the part's position."""
        limits = (limit for layout in self.layouts for limit in layout.limits)
        return [
            _Shift(limit.position - Index.of(part.axes[0]), limit.size)
            for limit in limits
            if limit.position.atom is None and limit.position.axes & {*part.axes}
        ]

    def _hides_excess(self, part: Part, shifts: list[_Shift]) -> bool:
        """Whether the positions by which tiles exceed a part of the depth can all load zeros.

        Where a tap shifts the part, data lies past one of its ends, and might not be finite.
        """
        if len(shifts) != 1 or len(part.axes) != 1:
            return not shifts
        ((shift, length),) = shifts
        fits = isinstance(length, int) and isinstance(part.size, int) and length <= part.size + 1
        return fits and shift.axes.isdisjoint(self._spec.terms.depth)

    def _is_awkward(self, cut: Cut) -> bool:
        """Whether boxes of several dims would be slower than plain loads and stores."""
        goes_through_registers = moving_parts(cut.rows) > 1 and not self._spec.extents
        sides = (walk for walk in (cut.rows, cut.columns) if moving_parts(walk) > 1)
        innermost = [walk[-1].axes[-1] for walk in sides]
        scatters = any(s.offset.factor(axis) == 1 for s in self._stores for axis in innermost)
        return goes_through_registers or scatters

    def _box_stores(self) -> None:
        spec, blocking = self._spec, self.blocking
        first, *others = self.panels
        loaded = [*first.boxes.values()]
        loaded += [p.boxes[factor] for p in others for factor in self.factors if not factor.is_left]
        stage = sum(math.prod(box.shape) * box.buffer.element_bytes for box in loaded)
        # A block that ends after one tile stores through the memory that its loads came through;
        # but of several stores, Triton may place any beside that memory.
        room = pipeline = blocking.stages * stage
        if blocking.resident or len(self._stores) > 1:
            room = self._target.shared_bytes - SPARE_SHARED_BYTES - pipeline
        for store in self._stores if not spec.terms.result.limits else ():
            needed = blocking.area * store.buffer.element_bytes
            maps = sum(len(panel.boxes) + 1 for panel in self.panels)
            if needed <= room and maps <= MAX_TENSOR_MAPS and self._box_store(store):
                room -= needed

    def _box_store(self, store: Store) -> bool:
        """Give the store a box in every panel, or in none."""
        spec, layout = self._spec, Layout(store.buffer, store.offset)
        others = [*self.batch, *([Part((spec.share,))] if spec.share else [])]
        sides = ((panel.cut.rows, panel.cut.columns) for panel in self.panels)
        boxes = [find_box(layout, spec.terms.result, (), each, others) for each in sides]
        if store.value.op == "placed" or not all(boxes):
            return False
        for panel, box in zip(self.panels, filter(None, boxes), strict=True):
            panel.boxes[store] = box
        return True
