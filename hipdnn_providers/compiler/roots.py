"""Choosing the roots: the values that a kernel computes for their own sake.

Every other value is computed again wherever it is read. A root costs nothing while its readers
share its kernel; otherwise it goes through memory.
"""

from dataclasses import dataclass, replace

from hipdnn_backend.model import TYPES
from hipdnn_providers.compiler.ir import Value, postorder
from hipdnn_providers.compiler.lowering.context import Program

# Past these, an expression is cut: kernels take a bounded number of arguments, and compile time
# grows faster than their length.
_MOST_SOURCES = 48
_GREATEST_DEPTH = 1024
# A reshape after a transpose puts a quotient within the last one, which multiplies an index's size
# and its factors. Up to the depth below, it is worth finding out how many of them cancel.
_MOST_DIVISIONS = 2
_DEEPEST_LOOK = 64
# Up to here, computing a value again beats writing and reading it.
_CHEAP_OPERATIONS = 16


@dataclass(frozen=True)
class Expression:
    """What computing a value in place takes."""

    sources: tuple[Value, ...] = ()
    """The inputs and roots that it reads."""
    operations: int = 0
    """Counted as a tree, so too many where parts are shared."""
    depth: int = 0
    divisions: int = 0
    """A bound on how many quotients lie within one another in its indices."""

    @property
    def bytes_read(self) -> int:
        return sum(source.byte_count for source in self.sources)


class Roots:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.order = list(postorder(program.outputs))
        self.chosen = set(program.outputs)
        self.chosen.update(v for v in self.order if v.op in ("reduce", "result", "materialize"))
        self.expressions: dict[Value, Expression] = {}
        self.owners: dict[Value, Value | None] = {}
        """The one root that reads each value, or None if several do."""

        self._measure()
        for call in self.order:
            if call.op == "anchor":
                for position, operand in enumerate(call.args):
                    if not call.attr.inlines(position):
                        self._root_operand(operand, call.attr.takes_prologue(position))
        self._measure()
        self._root_shared_values()
        self._measure()

    def _measure(self) -> None:
        """Describe each value's expression, cutting those that are too large or read too often."""
        views: dict[Value, int] = {}
        for value in self.order:
            if value.op == "view" and _may_repeat(value):
                views[value.args[0]] = views.get(value.args[0], 0) + 1
        for value in self.order:
            parts = [self._as_read(arg) for arg in value.args]
            found = Expression(
                tuple(dict.fromkeys(source for part in parts for source in part.sources)),
                min(sum(part.operations for part in parts) + (value.op != "view"), 2**30),
                max((part.depth for part in parts), default=0) + 1,
                max((part.divisions for part in parts), default=0) + _divides(value),
            )
            # Only the graph's own tensors are cut: a main loop's windows are not meant for memory.
            is_tangled = found.divisions > _MOST_DIVISIONS and value in self._program.tensors
            if is_tangled and found.depth <= _DEEPEST_LOOK and not self._is_root(value):
                found = replace(found, divisions=self._divisions_left(value))
                is_tangled = found.divisions > _MOST_DIVISIONS
            self.expressions[value] = found
            is_large = len(found.sources) > _MOST_SOURCES or found.depth > _GREATEST_DEPTH
            is_reread = views.get(value, 0) > 1 and found.operations > _CHEAP_OPERATIONS
            if (is_large or is_reread or is_tangled) and value.op != "anchor":
                self.chosen.add(value)

    def _divisions_left(self, value: Value) -> int:
        parts = list(postorder([self._program.operand(value, self._is_root).value]))
        indices = [part.attr[1] for part in parts if part.op == "load"]
        indices += [part.attr for part in parts if part.op == "index"]
        return max((index.nesting for index in indices), default=0)

    def _is_root(self, value: Value) -> bool:
        return value.op == "input" or value in self.chosen

    def _as_read(self, value: Value) -> Expression:
        if self._is_root(value):
            return Expression((value,))
        return self.expressions[value] if value.args else Expression()

    def _root_operand(self, operand: Value, takes_prologue: bool) -> None:
        """See that a main loop finds its operand in memory, as a strided view."""
        expression = self._as_read(operand)
        if operand.volume == 1 and not expression.sources:
            return
        are_inputs = all(source.op == "input" for source in expression.sources)
        if takes_prologue and are_inputs and 0 < expression.bytes_read < operand.byte_count:
            return
        base = operand
        while base.op == "view" and base not in self.chosen:
            base = base.args[0]
        found = self._program.operand(operand, lambda value: value is base or value in self.chosen)
        if found.strided is None:
            self.chosen.add(operand)
        elif base.op != "input":
            self.chosen.add(base)

    def _root_shared_values(self) -> None:
        """Compute once each costly tensor that several roots read, unless one broadcasts it."""
        widest_reader: dict[Value, int] = {}
        for value in reversed(self.order):
            is_shared = value in self.owners and self.owners[value] is None
            is_candidate = is_shared and value in self._program.tensors and bool(value.args)
            if is_candidate and value.volume >= widest_reader[value] and not self._is_cheap(value):
                self.chosen.add(value)
            is_root = value in self.chosen or value.op == "anchor"
            owner = value if is_root else self.owners[value]
            width = value.volume if is_root else max(value.volume, widest_reader[value])
            for arg in value.args:
                if self.owners.setdefault(arg, owner) is not owner:
                    self.owners[arg] = None
                widest_reader[arg] = max(widest_reader.get(arg, 0), width)

    def _is_cheap(self, value: Value) -> bool:
        expression = self.expressions[value]
        if not expression.operations:
            return True
        # By the time a later kernel computed it again, an output in place might have replaced it.
        if any(source in self._program.overwritable for source in expression.sources):
            return False
        streams = [source for source in expression.sources if source.volume * 8 > value.volume]
        stream_bits = sum(TYPES[source.data_type].bits for source in streams)
        is_small = expression.operations <= _CHEAP_OPERATIONS
        return is_small and stream_bits <= TYPES[value.data_type].bits


def _divides(value: Value) -> bool:
    return value.op == "view" and any(index.nesting for index in value.attr.coordinates)


def _may_repeat(view: Value) -> bool:
    """Whether a view may be one tap of a window, rather than a new arrangement of its source."""
    return view.volume != view.args[0].volume or view.attr.fill is not None
