"""The reduction modes."""

from hipdnn_backend.model import DataType, Reduction, ReductionMode
from hipdnn_providers.compiler.ir import Value, apply, cast, where
from hipdnn_providers.compiler.lowering.context import Lowering, lowers
from hipdnn_providers.compiler.numbers import widen
from hipdnn_providers.compiler.tensors import count, reduce


def _reduced(mode: ReductionMode, x: Value, axes: tuple[int, ...]) -> Value:
    match mode:
        case ReductionMode.ADD:
            return reduce("add", x, axes)
        case ReductionMode.MUL:
            return reduce("mul", x, axes)
        case ReductionMode.MIN:
            return reduce("min", x, axes)
        case ReductionMode.MAX:
            return reduce("max", x, axes)
        case ReductionMode.AMAX:
            return reduce("max", abs(x), axes)
        case ReductionMode.AVG:
            return reduce("add", x, axes) / count(x, axes)
        case ReductionMode.NORM1:
            return reduce("add", abs(x), axes)
        case ReductionMode.NORM2:
            return apply("sqrt", reduce("add", x * x, axes))
        case ReductionMode.MUL_NO_ZEROS:
            return reduce("mul", where(x.equals(0), 1, x), axes)
    raise AssertionError(mode)


@lowers(Reduction)
def reduction(node: Reduction, lowering: Lowering) -> None:
    if node.is_exact:
        x = cast(widen(lowering.stored(node.x)), DataType.INT64)
    else:
        x = lowering.read(node.x)
    lowering.write(node.y, _reduced(node.mode, x, node.axes))
