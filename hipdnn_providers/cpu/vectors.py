"""Moving vectors: between memory and registers, and between lanes."""

from collections.abc import Callable, Sequence

from hipdnn_providers.cpu.function import Function
from hipdnn_providers.cpu.register import BITS, Register, stored_kind, type_name

# As many as the longest load takes.
_FILL_LANES = 128


def _masked_access(
    operation: str, like: Register, operands: Sequence[Register], *, is_inline: bool
) -> str:
    """The call for a masked load, store, gather or scatter of a vector like `like`."""
    function = like.function
    is_read = operation in ("load", "gather")
    address = operands[0 if is_read else 1]
    name = f"llvm.masked.{operation}.{like.suffix}.{address.suffix}"
    result = like.type if is_read else "void"

    def intrinsic(given: Sequence[Register]) -> str:
        filler = [function.literal("zeroinitializer", like.kind, like.lanes)] if is_read else []
        alignment = function.constant(1, "i32")
        return function.callee(name, result, *given[:-1], alignment, given[-1], *filler)

    if is_inline:
        return intrinsic(operands)
    # LLVM spells these out with a branch for each lane, so a kernel has only one copy of each.
    formal = [function.literal(f"%p{n}", each.kind, each.lanes) for n, each in enumerate(operands)]
    body = intrinsic(formal)
    body = f"%read = {body}\n  ret {result} %read" if is_read else f"{body}\n  ret void"
    helper = f"{result} @{operation}.{like.suffix}"
    function.define(
        f"define internal {helper}({', '.join(map(str, formal))}) noinline #0 {{\n  {body}\n}}"
    )
    return f"call {helper}({', '.join(map(str, operands))})"


def has_masks(function: Function, kind: str) -> bool:
    return BITS[kind] >= function.processor.least_masked_bits


def guarded(address: Register, guard: Register, fill: Register) -> Register:
    """The address, or where the guard is false that of a constant vector of `fill`."""
    function, name = address.function, f"@fill.{fill.kind}.{fill.text}"
    function.define(f"{name} = internal constant {fill.spread(_FILL_LANES)}, align 64")
    return guard.select(address, function.literal(name, "ptr"))


def read(address: Register, kind: str, lanes: int = 1, mask: Register | None = None) -> Register:
    """A load from memory that the kernel has not written, which may therefore move earlier.

    A vector of addresses is a gather. Where `mask` is false nothing is touched, and 0 is read.
    """
    function = address.function
    if kind == "i1":
        return read(address, "i8", lanes, mask).differs(0)
    like = function.literal("poison", kind, lanes)
    if mask is not None and (mask.lanes == 1 or address.lanes > 1):
        address, mask = guarded(address, mask, function.constant(0, kind)), None
    if address.lanes > 1:
        operands = (address, function.constant(True, "i1", lanes))
        text = _masked_access("gather", like, operands, is_inline=lanes <= function.processor.lanes)
        return function.pure(text, kind, lanes, address)
    if mask is None:
        return function.pure(f"load {like.type}, {address}, align 1", kind, lanes, address)
    text = _masked_access("load", like, (address, mask), is_inline=has_masks(function, kind))
    return function.pure(text, kind, lanes, address, mask)


def read_even(address: Register, kind: str, lanes: int, mask: Register | None) -> Register:
    """Every second element, on a processor that has masks for the kind."""
    function = address.function
    mask = (mask or function.constant(True, "i1")).spread(lanes)
    picks = [lanes if place % 2 else place // 2 for place in range(2 * lanes)]
    wide = read(address, kind, 2 * lanes, mask.shuffle(picks, function.constant(0, "i1", lanes)))
    return wide.shuffle(range(0, 2 * lanes, 2))


def read_repeated(
    address: Register, kind: str, picks: Sequence[int], mask: Register | None
) -> Register:
    """Lane i is element `picks[i]`, on a processor that has masks for the kind."""
    function, lanes = address.function, len(picks)
    mask = (mask or function.constant(True, "i1")).spread(lanes)
    wanted = nothing = function.constant(False, "i1", lanes)
    readers = [[lane for lane in range(lanes) if picks[lane] == place] for place in range(lanes)]
    # An element is read if any lane that picks it is live.
    for turn in range(max(map(len, readers))):
        wanted |= mask.shuffle([[*each[turn:], lanes][0] for each in readers], nothing)
    return mask.select(
        read(address, kind, lanes, wanted).shuffle(picks), function.constant(0, kind)
    )


def load(address: Register, kind: str, lanes: int = 1, mask: Register | None = None) -> Register:
    """A load that stays after the stores before it."""
    function = address.function
    if kind == "i1":
        return load(address, "i8", lanes, mask).differs(0)
    if mask is None:
        return function.effect(f"load {type_name(kind, lanes)}, {address}, align 1", kind, lanes)
    like = function.literal("poison", kind, lanes)
    text = _masked_access("load", like, (address, mask), is_inline=has_masks(function, kind))
    return function.effect(text, kind, lanes)


def store(address: Register, value: Register, mask: Register | None = None) -> None:
    """A vector of addresses is a scatter."""
    function, value = address.function, value.convert("zext", stored_kind(value.kind))
    if address.lanes > 1:
        operands = (value, address, mask or function.constant(True, "i1", value.lanes))
        is_inline = mask is None and value.lanes <= function.processor.lanes
        function.line(_masked_access("scatter", value, operands, is_inline=is_inline))
    elif mask is None:
        function.line(f"store {value}, {address}, align 1")
    else:
        is_inline = has_masks(function, value.kind)
        function.line(_masked_access("store", value, (value, address, mask), is_inline=is_inline))


def prefetch(address: Register) -> None:
    """A hint, which never faults, to bring a line into the second-level cache."""
    function = address.function
    settings = (function.constant(number, "i32") for number in (0, 2, 1))
    function.line(function.callee("llvm.prefetch.p0", "void", address, *settings))


def any_lane(mask: Register) -> Register:
    if mask.lanes == 1:
        return mask
    return mask.function.call(f"llvm.vector.reduce.or.{mask.suffix}", "i1", 1, mask)


def fold_lanes(value: Register, combine: Callable[[Register, Register], Register]) -> Register:
    """The lanes combined by halves."""
    while value.lanes > 2:
        half = value.lanes // 2
        value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
    return combine(value.lane(0), value.lane(1)) if value.lanes == 2 else value


def each_lane(name: str, *operands: Register) -> Register:
    """A function of the C library, called for each lane."""
    first = operands[0]
    function, kind, lanes = first.function, first.kind, first.lanes
    result = function.literal("poison", kind, lanes)
    for lane in range(lanes):
        part = function.call(name, kind, 1, *(operand.lane(lane) for operand in operands))
        if lanes == 1:
            return part
        text = f"insertelement {result}, {part}, i32 {lane}"
        result = function.pure(text, kind, lanes, result, part)
    return result


def transposed(rows: Sequence[Register]) -> list[Register]:
    """The columns of a square. Each step is one instruction on every processor."""
    count = len(rows)
    rows = list(rows)
    for distance in (1 << power for power in range(count.bit_length() - 1)):
        if distance == 1:
            low = [lane // 4 * 4 + lane % 4 // 2 + lane % 2 * count for lane in range(count)]
        else:
            low = [lane + (count - distance if lane & distance else 0) for lane in range(count)]
        high = [pick + max(distance, 2) for pick in low]
        for first in (row for row in range(count) if not row & distance):
            upper, lower = rows[first], rows[first + distance]
            rows[first] = upper.shuffle(low, lower)
            rows[first + distance] = upper.shuffle(high, lower)
    # Interleaving left the middle two of every four in each other's places.
    return [rows[row ^ 3 if row % 4 in (1, 2) else row] for row in range(count)]
