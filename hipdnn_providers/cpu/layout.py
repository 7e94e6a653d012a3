"""How a kernel with no main loop walks its axes, and how much of them one task takes.

Nothing here looks at the number of threads, so a fold gives the same bits with any.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk.sizes import declared
from hipdnn_providers.compiler.access import Accesses
from hipdnn_providers.compiler.index import Axis, Quotient, volume
from hipdnn_providers.compiler.ir import FLOAT_FUNCTIONS, Value
from hipdnn_providers.compiler.kernel import LoopKernel
from hipdnn_providers.cpu.point import Run, length_of
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.walks import Cut

# Some microseconds of work: enough to hide handing out a task, and half of what pays for waking
# another thread.
_TASK_POINTS = 16384
# A kernel of more operations than this has that many times fewer points in a task.
_LIGHT_OPERATIONS = 24
_FUNCTION_OPERATIONS = 16
_MOST_REGISTERS = 4
# Past this, a second register's copy of the code would only cost compile time.
_HEAVY_OPERATIONS = 256
# Rows are split when there are too few of them to make this many tasks.
_ENOUGH_TASKS = 16
_MOST_SHARES = 64
# Of a run that values are held for, in elements: they stay in the first-level cache.
HELD_LENGTH = 1024
# A strip across rows is at least this many elements, for the prefetcher's sake.
_LEAST_STRIP = 128
# Rows this long are split rather than cut into narrow strips.
_LONG_ROW = 1024


def operation_count(values: Sequence[Value]) -> int:
    """Roughly, the instructions for one vector."""
    costly = sum(value.op in FLOAT_FUNCTIONS for value in values)
    return sum(value.op != "const" for value in values) + costly * _FUNCTION_OPERATIONS


@dataclass(frozen=True)
class Layout:
    """`inner` is the run that vectors lie along. It is not among `across` or `rows`."""

    across: tuple[Run, ...]
    rows: tuple[Run, ...]
    inner: Run
    is_along_rows: bool
    lanes: int
    task_points: int
    crossed: Run = ()
    """Of a map, the run that some loads are contiguous along. It too is not among `across`."""

    @property
    def axes(self) -> list[Axis]:
        return [
            axis for run in (*self.across, *self.rows, self.crossed, self.inner) for axis in run
        ]

    def _length(self, *runs: Run) -> int:
        return declared(length_of(*runs))

    @property
    def row_length(self) -> int:
        return self._length(*self.rows, self.inner if self.is_along_rows else ())

    def inner_cut(self, most: int) -> Cut:
        return Cut.evenly(length_of(self.inner), most, self.lanes)

    def across_cut(self, points_each: int) -> Cut:
        return Cut.evenly(length_of(*self.across), self.task_points // points_each)

    @property
    def strips(self) -> Cut:
        """Of an inner run that lies across the rows."""
        wanted = max(self._length(self.inner, *self.across) // _ENOUGH_TASKS, _LEAST_STRIP)
        if self.row_length >= _LONG_ROW:
            return self.inner_cut(HELD_LENGTH)
        return self.inner_cut(min(max(wanted, self.task_points // self.row_length), HELD_LENGTH))

    def shares(self) -> tuple[Cut, Cut] | None:
        """Cuts of `rows` and `inner`, if the rows must be split to make enough tasks."""
        length, count = self._length(self.inner), self._length(*self.across)
        tasks = count if self.is_along_rows else count * declared(self.strips.count)
        points = self._length(*self.rows, self.inner)
        if tasks >= _ENOUGH_TASKS or points * count < _ENOUGH_TASKS // 2 * self.task_points:
            return None
        share = max(self.task_points, points * count // _MOST_SHARES)
        inner = self.inner_cut(share if self.is_along_rows else HELD_LENGTH)
        rows = Cut.evenly(length_of(*self.rows), share // min(inner.piece, length))
        is_split = rows.count != 1 or (self.is_along_rows and inner.count != 1)
        return (rows, inner) if is_split else None


def choose_layout(kernel: LoopKernel, target: Target) -> Layout:
    accesses = Accesses(kernel.stores)
    ordered = accesses.ordered(kernel.axes)
    last_read = None
    if not kernel.rows and ordered:
        # Loads can be transposed on their way in, so the stores decide.
        wanted = accesses.all[0].innermost
        turned = (each.innermost for each in accesses.streams if not each.is_store)
        last_read = next((axis for axis in turned if axis != wanted), None)
        if wanted in ordered and wanted != ordered[-1]:
            ordered = sorted(ordered, key=lambda axis: -accesses.all[0].step(axis))
    rows, across = (
        [tuple(run) for run in accesses.runs([a for a in ordered if (a in kernel.rows) == is_row])]
        for is_row in (True, False)
    )
    is_along_rows = bool(ordered) and ordered[-1] in kernel.rows
    inner = (rows if is_along_rows else across).pop() if ordered else ()
    width = PROCESSORS[target.arch].lanes
    crossed = next((run for run in across if run[-1] == last_read), ())
    if min(volume(crossed), volume(inner)) < width // 2:
        crossed = ()

    operations = operation_count(kernel.values())
    # Several registers at a time hide a fold's latency and the loop's own instructions.
    is_light = operations <= _HEAVY_OPERATIONS and _are_plain(accesses, inner)
    most_lanes = width * _MOST_REGISTERS if is_light else width
    lanes, length = width, volume(inner)
    while lanes < most_lanes and (length >= 16 * lanes or length % (2 * lanes) == 0):
        lanes *= 2
    task_points = _TASK_POINTS * _LIGHT_OPERATIONS // max(operations, _LIGHT_OPERATIONS)
    return Layout(
        across=tuple(run for run in across if run != crossed),
        rows=tuple(rows),
        inner=inner,
        is_along_rows=is_along_rows,
        lanes=lanes,
        task_points=task_points if volume(kernel.axes) > 2 * task_points else 2 * task_points,
        crossed=crossed,
    )


def _are_plain(accesses: Accesses, run: Run) -> bool:
    """Whether every access that moves along the run does so element by element."""
    if not run:
        return True
    for each in accesses.all:
        if run[-1] not in each.offset.axes:
            continue
        quotients = (atom for atom in each.offset.atoms() if isinstance(atom, Quotient))
        is_divided = any(run[-1] in quotient.index.axes for quotient in quotients)
        if is_divided or each.offset.lookups or each.step(run[-1]) > 1:
            return False
    return True
