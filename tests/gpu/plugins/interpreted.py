"""INTERPRETED_TRITON: TRITON_ENGINE's kernels, run on host memory by Triton's interpreter.

Needs TRITON_INTERPRET=1 before Triton is imported. INTERPRETED_TARGET names the GPU whose kernels
are written, and INTERPRETED_UNITS shrinks it, so that small tensors reach split strategies.
"""

import ctypes
import dataclasses
import math
import os

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import HipdnnPluginException, Plan, PluginStatus
from hipdnn_plugin_sdk.launch import Constant, HostScalar, Integer, Pointer
from hipdnn_plugin_sdk.sizes import OPERATORS, declared
from hipdnn_providers.compiler.kernel import Buffer
from hipdnn_providers.compiler.memory import MemoryPlan
from hipdnn_providers.gpu.compiling import load_function
from hipdnn_providers.gpu.emit import draft_plan
from hipdnn_providers.gpu.engine import TritonEngine
from hipdnn_providers.gpu.knobs import EARLY_LAUNCH
from hipdnn_providers.gpu.source import Described
from hipdnn_providers.gpu.spelling import WIDEN_BFLOAT16_PAIRS

# The interpreter holds these as integers, and converts them wrongly or not at all.
NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}


def numbers(handle):
    narrow = NARROW.get(handle.dtype.scalar.name)
    return handle.data.view(narrow).astype(np.float32) if narrow else handle.data


def convert(builder, source, wanted, rounding=None):
    wanted, data = wanted.scalar, numbers(source)
    held_as = interpreter._get_np_dtype(wanted)
    if wanted.is_fp8():
        largest = float(ml_dtypes.finfo(NARROW[wanted.name]).max)
        data = np.clip(data, -largest, largest)
    return TensorHandle(data.astype(NARROW.get(wanted.name, held_as)).view(held_as), wanted)


def dot(builder, a, b, total, *_):
    left, right = (numbers(side).astype(total.data.dtype) for side in (a, b))
    return TensorHandle(left @ right + total.data, total.dtype.scalar)


def reduce_by_halves(self, tensors):
    """The interpreter's own calls the combining function once for each element."""
    kinds = [tensor.dtype for tensor in tensors]
    arrays = [tensor.handle.data for tensor in tensors]
    while arrays[0].shape[self.axis] > 1:
        halves = [np.split(array, 2, self.axis) for array in arrays]
        pairs = list(zip(halves, kinds, strict=True))
        operands = [self.to_tensor(half[side], kind) for side in (0, 1) for half, kind in pairs]
        results = self.combine_fn.fn(*operands)
        arrays = [each.handle.data for each in (results if len(kinds) > 1 else [results])]
    arrays = [array if self.keep_dims else array.squeeze(self.axis) for array in arrays]
    return [self.to_tensor(array, kind) for array, kind in zip(arrays, kinds, strict=True)]


def library_function(function):
    def call(*operands):
        widest = max(operands, key=lambda operand: len(operand.shape))
        data = function(*(operand.handle.data for operand in operands))
        data = np.asarray(data, widest.handle.data.dtype)
        kind = tl.block_type(widest.dtype, list(data.shape)) if widest.shape else widest.dtype
        return tl.tensor(TensorHandle(data, widest.dtype), kind)

    return call


def widen_pairs(text, constraints, operands, result, is_pure, pack):
    assert text in WIDEN_BFLOAT16_PAIRS, text
    return operands[0].to(result)


# The byte ranges that the running launch was given; empty when they are not known.
extents = []


def within_extents(access, mask_position):
    def checked(builder, pointers, *rest, **options):
        strays = pointers.data[np.broadcast_to(rest[mask_position].data != 0, pointers.data.shape)]
        for start, stop in extents:
            strays = strays[(strays < start) | (strays >= stop)]
        assert not extents or not strays.size, f"{strays.size} accesses lie outside every buffer"
        return access(builder, pointers, *rest, **options)

    return checked


def indexing_by_item(patch_tensors):
    """Triton 3.6 calls `int` on an array of one element, which NumPy refuses from 2.4 on."""

    def patch(tensor, scope):
        patch_tensors(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    return patch


def typing_comparisons(binary_op):
    """The interpreter gives a comparison its operands' type, to which a splat then converts it."""

    def typed(*arguments):
        result = binary_op(*arguments)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    return typed


def mend_interpreter():
    interpreter._patch_lang_tensor = indexing_by_item(interpreter._patch_lang_tensor)
    builder = interpreter.InterpreterBuilder
    builder.cast_impl = builder.create_fp_to_fp = convert
    builder.binary_op = typing_comparisons(builder.binary_op)
    builder.create_dot = dot
    builder.create_masked_load = within_extents(builder.create_masked_load, 0)
    builder.create_masked_store = within_extents(builder.create_masked_store, 1)
    tl.inline_asm_elementwise = widen_pairs
    precisions = (*interpreter.InterpreterOptions.allowed_dot_input_precisions, "bf16x6")
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(
        allowed_dot_input_precisions=precisions
    )
    builder.get_bf16 = lambda _, number: TensorHandle(
        np.array([number], ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16
    )
    for kind in (tl.float8e4b8, tl.float8e5b16):
        kind.to_ir = lambda _, kind=kind: kind
    interpreter.ReduceOps.generic_reduce = reduce_by_halves
    same_names = "exp exp2 expm1 log log2 log1p sqrt tanh sin cos tan floor ceil fmod copysign"
    functions = {name: getattr(np, name) for name in same_names.split()}
    functions |= {"nearbyint": np.rint, "pow": np.power, "erf": np.vectorize(math.erf)}
    for name, function in {**functions, "rsqrt": lambda x: 1 / np.sqrt(x)}.items():
        setattr(libdevice, name, library_function(function))


mend_interpreter()


def evaluate(size, overrides):
    if isinstance(size, int):
        return size
    if size.op not in ("dim", "stride"):
        return OPERATORS[size.op](evaluate(size.left, overrides), evaluate(size.right, overrides))
    if size.left not in overrides:
        return size.declared
    return overrides[size.left][size.op == "stride"][size.right]


def argument_bytes(argument, execution):
    match argument:
        case Constant(data):
            return data
        case HostScalar(uid, size):
            return ctypes.string_at(execution.pointers[uid], size)
        case Integer(value, bits):
            number = evaluate(value, execution.overrides) % (1 << bits)
            return number.to_bytes(bits // 8, "little")
        case Pointer(uid):
            return execution.pointers[uid].to_bytes(8, "little")
    return (execution.workspace + argument.offset).to_bytes(8, "little")


def placed(argument, memory, execution):
    """An argument's bytes; for a descriptor, its address, sizes and strides."""
    if not isinstance(argument, Described):
        return argument_bytes(memory.argument(argument), execution)
    base = int.from_bytes(placed(argument.buffer, memory, execution), "little")
    sizes, strides = (
        [evaluate(size, execution.overrides) for size in sizes]
        for sizes in (argument.sizes, argument.strides)
    )
    return base + argument.offset * argument.buffer.element_bytes, sizes, strides


def descriptor(block, address, sizes, strides):
    pointer = tl.pointer_type(block.element_ty)
    base = tl.tensor(TensorHandle(np.array([address], np.uint64), pointer), pointer)
    return interpreter.interpreter_semantic.make_tensor_descriptor(
        base, sizes, strides, list(map(tl.constexpr, block.shape))
    )


def interpret(program, grid, arguments):
    """Run one launch, given the bytes of each argument."""
    operands = []
    for parameter, raw in zip(program.parameters, arguments, strict=True):
        kind = tl.str_to_ty(parameter.type, None)
        if isinstance(raw, tuple):
            operands.append(descriptor(kind.block_type, *raw))
            continue
        data = np.frombuffer(raw, interpreter._get_np_dtype(kind)).copy()
        assert parameter.multiple_of == 1 or data[0] % parameter.multiple_of == 0, parameter
        operands.append(tl.tensor(TensorHandle(data, kind), kind))
    with np.errstate(all="ignore"):
        load_function(program)[tuple(grid)](*operands)


def byte_ranges(arguments):
    for argument, raw in arguments:
        buffer = getattr(argument, "buffer", argument)
        if isinstance(buffer, Buffer):
            pairs = zip(buffer.shape, buffer.strides, strict=True)
            lowest = sum(min(0, (declared(size) - 1) * declared(step)) for size, step in pairs)
            if buffer is argument:
                start = int.from_bytes(raw, "little") + lowest * buffer.element_bytes
                yield start, start + buffer.byte_count
            else:
                yield 0, 2**63  # A tensor map bounds its own accesses.


class InterpretedPlan(Plan):
    def __init__(self, plan, is_ragged):
        self.plan, self.is_ragged = plan, is_ragged
        self.memory = MemoryPlan([draft.arguments for draft in plan.drafts])
        self.workspace_bytes = self.memory.byte_count

    def execute(self, execution):
        for guard in self.plan.guards:
            if not evaluate(guard.condition, execution.overrides):
                raise HipdnnPluginException(PluginStatus.BAD_PARAM, guard.message)
        for draft in self.plan.drafts:
            grid = [evaluate(size, execution.overrides) for size in draft.grid]
            arguments = [placed(each, self.memory, execution) for each in draft.arguments]
            pairs = zip(draft.arguments, arguments, strict=True)
            # Overridden strides and ragged offsets may reach past the declared extent.
            extents[:] = [] if execution.overrides or self.is_ragged else list(byte_ranges(pairs))
            try:
                interpret(draft.program, grid, arguments)
            finally:
                # Each handle loads this file anew, and the earlier copies' checks stay in place.
                extents.clear()


class InterpretedTriton(TritonEngine):
    name = "INTERPRETED_TRITON"
    devices = ("cpu",)

    def cache_version(self, context):
        return None

    def build(self, graph, knobs, context):
        target = Target.named(os.environ.get("INTERPRETED_TARGET", "gfx942"))
        units = int(os.environ.get("INTERPRETED_UNITS", target.compute_units))
        target = dataclasses.replace(target, compute_units=units)
        is_ragged = any(tensor.ragged_offset for tensor in graph.tensors.values())
        return InterpretedPlan(
            draft_plan(graph, target, {**knobs, EARLY_LAUNCH.name: 0}), is_ragged
        )


ENGINES = [InterpretedTriton]
