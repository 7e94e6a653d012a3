"""What the matrix units take, and the statements that feed them."""

from collections.abc import Sequence

from hipdnn_backend.devices import Target
from hipdnn_backend.model import TYPES, DataType, is_float
from hipdnn_plugin_sdk import Knobs
from hipdnn_providers.compiler.index import Axis
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import always
from hipdnn_providers.compiler.numbers import convert
from hipdnn_providers.gpu.knobs import TF32
from hipdnn_providers.gpu.source import Source, compute_capability
from hipdnn_providers.gpu.spelling import STANDARD_FLOAT8, native_float8, register_type
from hipdnn_providers.gpu.tile import Tile

_AMD_FLOAT8 = {
    "gfx942": {DataType.FP8_E4M3_FNUZ: "tl.float8e4b8", DataType.FP8_E5M2_FNUZ: "tl.float8e5b16"},
    "gfx950": STANDARD_FLOAT8,
    "gfx1201": STANDARD_FLOAT8,
}
_EVERYWHERE = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16, DataType.INT8)


def float8_type(data_type: DataType, target: Target) -> str | None:
    """Triton's name for an FP8 type that this target's matrix units take."""
    return native_float8(data_type, target) or _AMD_FLOAT8.get(target.arch, {}).get(data_type)


def matrix_type(data_type: DataType, target: Target) -> str | None:
    """Triton's name for a type that `tl.dot` multiplies on this target."""
    return register_type(data_type) if data_type in _EVERYWHERE else float8_type(data_type, target)


def multipliable(factors: Sequence[Value], target: Target) -> list[Value] | None:
    """The factors in types that `tl.dot` takes, or None if those would lose something."""
    if all(matrix_type(factor.data_type, target) for factor in factors):
        return list(factors)
    if all(is_float(f.data_type) and TYPES[f.data_type].bits == 8 for f in factors):
        return [convert(factor, DataType.BFLOAT16) for factor in factors]
    return None


def load_factor(tile: Tile, value: Value, axes: frozenset[Axis], guard: Value | None = None) -> str:
    """A whole tile for `multiply_add`: 0 where `axes` are out of range or the guard is false.

    The value may be any expression; its own loads must already be under the guard.
    """
    source, guard = tile.source, guard or always()
    mask = tile.mask(axes | value.axes, None if guard is always() else tile.value(guard))
    if value.op == "load" and value.args[0] is guard and tile.mask(axes) == tile.mask(value.axes):
        # A cast after the load would take the tile through registers.
        name = tile.padded_load(value, float8_type(value.data_type, source.target))
    else:
        name = tile.value(value)
        if mask:
            name = source.assign(f"tl.where({mask}, {name}, tl.zeros([], {name}.dtype))")
        name = f"{name}.to({matrix_type(value.data_type, source.target)}, bitcast=True)"
    return source.assign(f"tl.broadcast_to({name}, {tile.shape})", "factor")


def start_total(source: Source, shape: Sequence[int], accumulator: DataType) -> str:
    return source.assign(f"tl.zeros({list(shape)}, {register_type(accumulator)})", "total")


def multiply_add(
    source: Source,
    total: str,
    factors: Sequence[str],
    data_type: DataType,
    depth: int,
    *,
    allows_tf32: bool = False,
) -> None:
    """Add the product of two tiles of `data_type`, which meet along `depth`, to `total`."""
    option = f'input_precision="{"tf32" if allows_tf32 else "ieee"}"'
    if data_type is DataType.INT8:
        option = "out_dtype=tl.int32"
    elif TYPES[data_type].bits == 8 and source.target.kind == "cuda":
        # Hopper's FP8 units keep only about 14 bits of a running sum.
        option = f"max_num_imprecise_acc={depth}"
    source.line(f"{total} = tl.dot({', '.join(factors)}, {total}, {option})")


def may_use_tf32(kind: str, target: Target, knobs: Knobs) -> bool:
    """For "convolution" or "matmul"."""
    has_tf32 = compute_capability(target) >= 80 or target.arch == "gfx942"
    return has_tf32 and knobs[TF32.name] in (kind, "all")
