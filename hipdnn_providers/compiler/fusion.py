"""Grouping the roots into kernels.

Roots are taken in topological order. Each joins a kernel in which every point finds the elements
that it needs already at hand, or else starts a new one.
"""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from hipdnn_backend.model import TYPES
from hipdnn_backend.model.graph import topological_order
from hipdnn_providers.compiler.domain import Domain, Read, loop_shape
from hipdnn_providers.compiler.index import Coordinates, axes_of, coordinates_of
from hipdnn_providers.compiler.inline import Inliner
from hipdnn_providers.compiler.ir import Value, make
from hipdnn_providers.compiler.lowering.context import Program
from hipdnn_providers.compiler.machine import Machine
from hipdnn_providers.compiler.roots import Roots

# Bounds on one kernel's arguments and compile time.
_MOST_TENSORS = 128
_MOST_OPERATIONS = 1024


@dataclass(eq=False)
class Step:
    """A kernel to be: one domain, or anchors with a domain for each result."""

    position: int
    calls: list[Value] = field(default_factory=list)
    domains: dict[int, Domain] = field(default_factory=dict)
    sources: dict[Value, None] = field(default_factory=dict)
    """The inputs and the other steps' roots that it loads."""
    operations: int = 0
    is_read: bool = False

    @property
    def members(self) -> list[Value]:
        return [member for domain in self.domains.values() for member in domain.members]


Place = tuple[Step, int]


def fuse(program: Program, machine: Machine) -> list[Step]:
    """The program's steps in the order in which they run."""
    return _Fusion(program, machine).steps()


class _Fusion:
    def __init__(self, program: Program, machine: Machine) -> None:
        self._program = program
        self._longest_row = machine.longest_row_with_columns
        self._roots = Roots(program)
        self._positions = itertools.count()
        self._steps: list[Step] = []
        self._places: dict[Value, Place] = {}
        self._calls: dict[Value, Step] = {}
        self._unpaired: dict[Hashable, Step] = {}
        self._latest: dict[Hashable, Place] = {}
        """By a tensor that it streams or a layout that it has, the newest domain with no anchor."""

    def steps(self) -> list[Step]:
        # For each value that follows from a main loop, the width of what that loop stores for it.
        epilogue_bits: dict[Value, int] = {}
        for value in self._roots.order:
            if value.op == "anchor":
                continue
            carried = [epilogue_bits[arg] for arg in value.args if arg in epilogue_bits]
            bits = TYPES[value.data_type].bits
            if value.op == "result":
                self._add_result(value)
            elif value in self._roots.chosen:
                self._add_root(value)
            elif bits <= max(carried, default=0) and self._is_computed_tensor(value):
                # What leaves a main loop should be as far along, and as narrow, as it can be.
                self._join(value, only_anchors=True)
            if value in self._places:
                carried = [bits] if self._places[value][0].calls else []
            if carried:
                epilogue_bits[value] = max(carried)
        return self._reads_before_overwrites(sorted(self._steps, key=lambda step: step.position))

    def _is_computed_tensor(self, value: Value) -> bool:
        return value in self._program.tensors and value.op != "view"

    def _reads(self, value: Value, coordinates: Coordinates) -> tuple[list[Read], int]:
        """What computing a root or operand reads, and how many operations it takes."""
        reads: list[Read] = []

        def read(source: Value, wanted: Coordinates, _: Value) -> Value:
            reads.append((source, wanted))
            return make("probe", (), source.data_type, attr=len(reads))

        inliner = Inliner(self._places.__contains__, read)
        is_fold = value.op == "reduce" and value not in self._places
        inliner.element(value.args[0] if is_fold else value, coordinates)
        return reads, len(inliner.expanded)

    def _new_step(self) -> Step:
        self._steps.append(Step(next(self._positions)))
        return self._steps[-1]

    def _can_read(self, step: Step, sources: list[Value]) -> bool:
        """Whether the step runs after those that write `sources`, or can be moved to."""
        writers = [self._places[source][0] for source in sources if source in self._places]
        if step in writers:
            return False
        return not step.is_read or all(writer.position < step.position for writer in writers)

    def _note_reads(self, step: Step, sources: list[Value]) -> None:
        for source in sources:
            step.sources[source] = None
            if source in self._places:
                writer = self._places[source][0]
                writer.is_read = True
                if writer.position > step.position:
                    step.position = next(self._positions)

    def _add_result(self, result: Value) -> None:
        (call,) = result.args
        if call not in self._calls:
            self._add_call(call, self._roots.owners.get(result))
        step = self._calls[call]
        shared = call.attr.row_shape(call.args)
        key, axes = (0, axes_of(shared)) if shared else (result.attr, axes_of(result.shape))
        rows = frozenset(axis for axis in axes[-1:] if shared and axis.size != 1)
        domain = step.domains.setdefault(key, Domain(axes, rows=rows))
        domain.members[result] = coordinates_of(axes_of(result.shape))
        self._places[result] = (step, key)

    def _add_call(self, call: Value, reader: Value | None) -> None:
        sources = [
            source
            for operand in call.args
            for source, _ in self._reads(operand, coordinates_of(axes_of(operand.shape)))[0]
        ]
        # Two products of one operand that meet in one root, as in a gated activation.
        twin = (call.attr, call.args[0], tuple((a.shape, a.data_type) for a in call.args), reader)
        step = self._unpaired.pop(twin, None)
        if step is None or not self._can_read(step, sources):
            step = self._new_step()
            if reader is not None and reader.op != "reduce" and call.attr.pairs_up():
                self._unpaired[twin] = step
        step.calls.append(call)
        self._calls[call] = step
        self._note_reads(step, sources)

    def _add_root(self, root: Value) -> None:
        if not self._join(root, only_anchors=False):
            step = self._new_step()
            step.domains[0] = Domain(axes_of(loop_shape(root)))
            is_placed = self._try(root, (step, 0), coordinates_of(step.domains[0].axes))
            assert is_placed, f"{root} fits no domain, not even its own"

    def _layout(self, root: Value) -> Hashable:
        looped = root.args[0] if root.op == "reduce" else root
        return looped.shape, self._program.orders.get(looped)

    def _join(self, root: Value, *, only_anchors: bool) -> bool:
        """Add the root to a step that exists, and say whether any took it."""
        shape = loop_shape(root)
        reads, _ = self._reads(root, coordinates_of(axes_of(shape)))
        for step, key in self._candidates(root, reads):
            if only_anchors and not step.calls:
                continue
            for coordinates in dict.fromkeys(step.domains[key].proposals(shape, reads)):
                if self._try(root, (step, key), coordinates):
                    return True
        return False

    def _candidates(self, root: Value, reads: list[Read]) -> Iterator[Place]:
        writers = [self._places[source] for source, _ in reads if source in self._places]
        writers.sort(key=lambda place: -place[0].position)
        keys = [*(source for source, _ in reads), self._layout(root)]
        neighbours = [self._latest[key] for key in keys if key in self._latest]
        return iter(dict.fromkeys(writers + neighbours))

    def _try(self, root: Value, place: Place, coordinates: Coordinates) -> bool:
        step, key = place
        domain = step.domains[key]
        if root.op == "reduce":
            if step.calls:
                return False
            domain, coordinates = domain.refined_for(coordinates)
        reads, operations = self._reads(root, coordinates)
        sources = [source for source, _ in reads if source not in domain.members]
        tensors = len(step.sources.keys() | sources) + len(domain.members)
        is_full = tensors > _MOST_TENSORS or step.operations + operations > _MOST_OPERATIONS
        if (domain.members and is_full) or not self._can_read(step, sources):
            return False
        grown = domain.with_root(root, coordinates, reads, self._longest_row)
        if grown is None:
            return False
        step.domains[key] = grown
        step.operations += operations
        self._places[root] = place
        self._note_reads(step, sources)
        if not step.calls:
            self._latest.update(dict.fromkeys([*grown.reads, self._layout(root)], place))
        return True

    def _reads_before_overwrites(self, steps: list[Step]) -> list[Step]:
        """Delay each step whose output may be in place until the input's other readers have run."""
        readers: dict[Value, list[Step]] = {}
        needs: dict[Step, list[Step]] = {}
        # As sets of bits, by position. A step is among its own.
        ancestors: dict[Step, int] = {}
        for step in steps:
            needs[step] = [self._places[s][0] for s in step.sources if s in self._places]
            ancestors[step] = 1 << step.position
            for need in needs[step]:
                ancestors[step] |= ancestors[need]
            for source in step.sources:
                readers.setdefault(source, []).append(step)
        for source, outputs in self._program.overwritable.items():
            for writer in (self._places[output][0] for output in outputs):
                others = readers.get(source, [])
                needs[writer] += [s for s in others if not ancestors[s] & (1 << writer.position)]
        order = topological_order([needs[step] for step in steps], [[step] for step in steps])
        # A cycle means that some of those outputs cannot be in place together.
        return [steps[position] for position in order] if len(order) == len(steps) else steps
