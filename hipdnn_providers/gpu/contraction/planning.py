"""From a sum to an anchor of the matrix loop: repacking, the axes' roles, and splitting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType, Dims
from hipdnn_plugin_sdk import Knob, Knobs
from hipdnn_plugin_sdk.sizes import Size, ceil_div, declared, known_factor
from hipdnn_providers.compiler.index import Axis, Index, axes_in, dense_strides, dot, volume
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.lowering.context import Program
from hipdnn_providers.compiler.tensors import Anchor, anchor, materialize, reduce, view
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction.blocking import choose_blocking
from hipdnn_providers.gpu.contraction.costs import microseconds
from hipdnn_providers.gpu.contraction.descriptors import best_box, has_copy_engine
from hipdnn_providers.gpu.contraction.direct import total_of_shares
from hipdnn_providers.gpu.contraction.feeding import Product
from hipdnn_providers.gpu.contraction.layouts import (
    LONG_LINE,
    Layout,
    expected_layout,
    ordered,
    padded,
    runs,
)
from hipdnn_providers.gpu.contraction.matrix_units import may_use_tf32
from hipdnn_providers.gpu.contraction.problem import Lines, Problem
from hipdnn_providers.gpu.contraction.sums import Limit, Placement, Sum
from hipdnn_providers.gpu.contraction.walks import tile_count
from hipdnn_providers.gpu.source import VECTOR_BYTES

# Below this many products, a kernel that repacks costs more than slow loads do.
_LEAST_WORK_TO_REPACK = 2**24
_LEAST_REUSE_TO_REPACK = 32
_LEAST_REUSE_TO_ALIGN = 2048
_MOST_SHARES_A_THREAD = 128
_LEAST_WORK_FOR_BOXES = 2**30
_LEAST_GAIN_TO_TURN = 1.08
# Where each element of both operands is used more often, they are computed once, not in each load.
_MOST_REUSE_FOR_PROLOGUE = 256


@dataclass
class Planner:
    """A sum and its operands, which change as they are repacked."""

    terms: Sum
    values: list[Value]
    order: Dims
    """The result's dims in memory, outermost first."""
    program: Program
    target: Target
    knobs: Knobs
    kind: str
    """As the TF32 knob names it."""
    extents: tuple[tuple[Axis, Index], ...] = ()
    voided: tuple[Limit, ...] = ()
    overlapping_run: int = 0

    def switch(self, which: Knob, by_rule: bool) -> bool:
        return knob.is_on(which, self.knobs, by_rule)

    def layout(self, position: int) -> Layout | None:
        return expected_layout(self.program, self.values[position], self.terms.factors[position])

    @property
    def full_width(self) -> int:
        return VECTOR_BYTES * 8 // TYPES[self.values[0].data_type].bits

    @property
    def allows_tf32(self) -> bool:
        return may_use_tf32(self.kind, self.target, self.knobs)

    @property
    def lacks_matrix_units(self) -> bool:
        """Plain multiply-adds read the right operand along its columns, or else banks conflict."""
        is_float32 = self.values[0].data_type is DataType.FLOAT and not self.allows_tf32
        return is_float32 and not self.target.arch.startswith("gfx9")

    @property
    def work(self) -> int:
        return volume(self.terms.axes) * volume(self.terms.depth)

    def reuse(self, position: int) -> float:
        return self.work / self.values[position].volume

    def result_step(self, axis: Axis) -> int:
        result = self.terms.result
        shape = [declared(size) for size in result.shape]
        return abs(declared(dot(result.coordinates, dense_strides(shape, self.order)).factor(axis)))

    def side(self, position: int) -> tuple[Axis, ...]:
        """The axes of the result along which only this operand changes."""
        terms = self.terms
        conditions = [*(limit.position for limit in terms.limits), *(n for _, n in self.extents)]
        others = terms.factors[1 - position].axes | axes_in(conditions)
        own = (axis for axis in terms.factors[position].axes - others if axis in terms.axes)
        return ordered(own, self.layout(position))

    def depth(self) -> tuple[Axis, ...]:
        """Ordered for the first operand that is contiguous along it."""
        layouts = [layout for layout in map(self.layout, (0, 1)) if layout]
        depth = [axis for axis in self.terms.depth if axis.size != 1]
        contiguous = (each for each in layouts if any(each.offset.factor(a) == 1 for a in depth))
        return ordered(depth, next(contiguous, layouts[0] if layouts else None))

    def wants_repacking(self, position: int) -> bool:
        layout = self.layout(position)
        if layout is None:
            return True
        width = layout.width(self.depth())
        # The matrix units transpose no tile of bytes.
        if layout.buffer.element_bytes > 1:
            width = max(width, layout.width(self.side(position)))
        if self.lacks_matrix_units and position == 1 and volume(self.side(1)) >= 32:
            width = layout.width(self.side(1))
        if width == layout.full_width:
            return self._is_worth_aligning(position) and self.switch(knob.PRODUCT_REPACK, True)
        # Half a vector loads well enough, but not through a descriptor.
        least = _LEAST_REUSE_TO_REPACK * (32 if width * 2 == layout.full_width else 1)
        pays = self.work >= _LEAST_WORK_TO_REPACK and self.reuse(position) >= least
        return self.switch(knob.PRODUCT_REPACK, pays)

    def _is_worth_aligning(self, position: int) -> bool:
        """Of two large matrices whose lines along the depth straddle sectors, the smaller is."""
        both_straddle = all(self._lines(each) == Lines(True, True) for each in (0, 1))
        own, other = self.reuse(position), self.reuse(1 - position)
        is_large = own >= _LEAST_REUSE_TO_ALIGN and other >= _LEAST_REUSE_TO_ALIGN // 8
        return self.kind == "matmul" and both_straddle and is_large and own >= other

    @property
    def takes_prologues(self) -> bool:
        return min(self.reuse(0), self.reuse(1)) <= _MOST_REUSE_FOR_PROLOGUE

    def lengthen(self, axis: Axis, multiple: int) -> Axis:
        if axis.size == 1 or known_factor(axis.size) % multiple == 0:
            return axis
        longer = Axis(axis.number, ceil_div(axis.size, multiple) * multiple)
        self.terms = self.terms.lengthened(axis, longer.size)
        return longer

    def repack(self, position: int, inner: int) -> None:
        """Copy an operand so that it has whole vectors along dim `inner`."""
        axis = self.terms.factors[position].coordinates[inner].atom
        if isinstance(axis, Axis):
            self.lengthen(axis, self.full_width)
        rank = self.values[position].rank
        self.copy(position, [*(dim for dim in range(rank) if dim != inner), inner])

    def copy(self, position: int, order: Sequence[int]) -> None:
        """Lay an operand out in this order, with zeros as far as its own axes run."""
        place = self.terms.factors[position]
        shape = tuple(
            index.atom.size if isinstance(index.atom, Axis) else size
            for index, size in zip(place.coordinates, place.shape, strict=True)
        )
        pitched, line = list(shape), 8 * self.full_width
        if declared(shape[order[-1]]) >= LONG_LINE:
            pitched[order[-1]] = ceil_div(shape[order[-1]], line) * line
        value = materialize(padded(self.values[position], pitched), order)
        self.replace_operand(position, view(value, shape, lambda i: i), place.coordinates)

    def replace_operand(self, position: int, value: Value, coordinates: Sequence[Index]) -> None:
        self.values[position] = value
        self.terms = self.terms.with_factor(position, Placement(tuple(coordinates), value.shape))

    def add_shares(self, share: Index, count: Size) -> None:
        """Give the result a leading dim of partial sums."""
        result = self.terms.result
        longer = replace(
            result, coordinates=(share, *result.coordinates), shape=(count, *result.shape)
        )
        self.terms = replace(self.terms, result=longer)

    def result(self, spec: Anchor, partial_order: Sequence[int] | None = None) -> Value:
        """The anchor's result; given the order of its partial sums in memory, their total."""
        shape = self.terms.result.shape
        (found,) = anchor(spec, self.values, [(shape, self.terms.accumulator)])
        if partial_order is None:
            return found
        self.program.orders[found] = tuple(partial_order)
        if declared(shape[0]) > _MOST_SHARES_A_THREAD:
            return view(reduce("add", found, [0]), shape[1:], lambda i: [Index(), *i])
        order = [dim - 1 for dim in partial_order if dim]
        return total_of_shares(found, order, self.target)

    def _problem(self, left: int, *, has_prologue: bool) -> Problem:
        sides, depth, layout = [self.side(0), self.side(1)], self.depth(), self.layout(0)
        gathering = 0
        if layout and (layout.limits or len(runs(depth, [layout])) > 1):
            gathering = 1 if depth and layout.step(depth[-1]) == 1 else 2
        run = volume(runs(sides[0], [layout])[-1]) if layout and sides[0] and gathering == 2 else 0
        results = volume(self.terms.axes)
        pairs = zip(self.values, self.terms.factors, strict=True)
        read = sum(min(value.volume, volume(place.axes)) for value, place in pairs)
        return Problem(
            results // volume(sides[0] + sides[1]),
            volume(sides[left]),
            volume(sides[1 - left]),
            volume(depth),
            self.values[0].data_type,
            has_prologue=has_prologue,
            can_split=not self.extents,
            is_uneven=bool(self.extents),
            allows_tf32=self.allows_tf32,
            best_feed=("resident", "pointers", "descriptors")[gathering],
            takes_panels=not (gathering or self.extents) and self._is_one_run(1 - left),
            gathering=gathering,
            runs=(0, run) if left else (run, 0),
            lines=(self._lines(left), self._lines(1 - left)),
            overlapping_run=self.overlapping_run if left == 0 else 0,
            byte_count=read * VECTOR_BYTES // self.full_width + 2 * results,
        )

    def _lines(self, position: int) -> Lines:
        layout, side = self.layout(position), self.side(position)
        if layout is None:
            return Lines()
        return Lines(not side or layout.step(side[-1]) != 1, layout.straddles_sectors)

    def _is_one_run(self, position: int) -> bool:
        layout = self.layout(position)
        return layout is not None and len(runs(self.side(position), [layout])) == 1

    def _transposes(self) -> bool:
        """Whether the second operand should run along the rows."""
        sides = [self.side(0), self.side(1)]
        if sides[1] and (self.lacks_matrix_units or self.overlapping_run):
            return False
        # The accumulators lie in memory order along the columns.
        nearest = [min(map(self.result_step, side), default=2**63) for side in sides]
        if nearest[0] < nearest[1]:
            return True
        upright = self._problem(0, has_prologue=False)
        if self.extents:
            # As rows, the boxes of an image would pass through registers.
            has_boxes = has_copy_engine(self.target) and self.work >= _LEAST_WORK_FOR_BOXES
            return has_boxes and upright.gathering == 1 and upright.columns >= 128
        first = choose_blocking(upright, self.target, self.knobs)
        turned = self._turned(upright)
        return turned < microseconds(upright, first, self.target) / _LEAST_GAIN_TO_TURN

    def _turned(self, upright: Problem) -> float:
        """The time with the first operand along the columns, if that allows tiles of a new kind."""
        side, layout = self.side(0), self.layout(0)
        if not (side and self.side(1) and layout):
            return math.inf
        turned = replace(upright, rows=upright.columns, columns=upright.rows)
        turned = replace(turned, lines=upright.lines[::-1], best_feed="resident")
        if not upright.gathering:
            turned = replace(turned, takes_panels=self._is_one_run(0))
            blocking = choose_blocking(turned, self.target, self.knobs)
            is_new = len(blocking.panels) > 1
        else:
            # As columns, an image's tiles can be boxes that feed resident blocks.
            blocking = choose_blocking(turned, self.target, self.knobs)
            box = best_box(runs(side, [layout]), blocking.columns, is_contiguous=False)
            turned = replace(turned, columns=declared(tile_count(box)) * blocking.columns)
            is_new = upright.gathering == 1 and layout.has_unit_steps and blocking.resident > 0
        return microseconds(turned, blocking, self.target) if is_new else math.inf

    def product(self, *, takes_prologues: bool = False) -> Value:
        """The result through the matrix loop."""
        terms, sides, depth = self.terms, [self.side(0), self.side(1)], self.depth()
        batch = tuple(axis for axis in terms.axes if axis not in sides[0] + sides[1])
        left = int(self.switch(knob.PRODUCT_TRANSPOSE, self._transposes()))
        has_prologue = takes_prologues and not all(map(self.layout, (0, 1)))
        problem = self._problem(left, has_prologue=has_prologue)
        blocking = choose_blocking(problem, self.target, self.knobs)
        self.terms, share, partial_order = replace(terms, depth=depth), None, None
        if blocking.shares > 1:
            inner = axes_in(map(Index.of, sides[1 - left][-1:]))
            order = sorted(self.order, key=lambda dim: inner <= terms.result.coordinates[dim].axes)
            (share,), partial_order = terms.new_axes(blocking.shares), (0, *(n + 1 for n in order))
            self.add_shares(Index.of(share), share.size)
        spec = Product(
            self.terms,
            batch,
            sides[left],
            sides[1 - left],
            left,
            replace(problem, shares=blocking.shares),
            share,
            self.extents,
            self.voided,
            is_batch_inner=self.kind == "convolution",
            takes_prologues=takes_prologues,
        )
        return self.result(spec, partial_order)
