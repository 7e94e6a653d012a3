"""The accuracy that docs/cpu.md states, against the C library in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import Sketch
from hipdnn_providers.compiler.index import Axis, Index
from hipdnn_providers.compiler.ir import apply
from hipdnn_providers.compiler.kernel import Buffer, LoopKernel, Store, load
from hipdnn_providers.cpu.emit import DraftPlan
from hipdnn_providers.cpu.splitting import emit_loops
from hipdnn_providers.cpu.toolchain import link
from tests.cpu.helpers import ARCHS, run, scripted_plan, target_for
from tests.sdk.helpers import X, Y, unary_graph

# The largest error, in units in the last place.
BOUNDS = {
    "exp": 1.5,
    "expm1": 2,
    "log": 1,
    "log1p": 1.5,
    "tanh": 3,
    "erf": 1.5,
    "sin": 2,
    "cos": 2,
    "tan": 4,
}
CHUNK = 1 << 20
SPECIALS = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 88.72283, 88.72284, -103.97, 1e-45]


def computing(op, arch):
    """The operation on float32 arrays of CHUNK elements."""
    axis = Axis(0, CHUNK)
    x, y = (Buffer("", DataType.FLOAT, (CHUNK,), (1,), uid) for uid in (X, Y))
    store = Store(y, Index.of(axis), apply(op, load(x, Index.of(axis))), frozenset([axis]))
    drafts = emit_loops(LoopKernel((axis,), (store,)), target_for(arch))
    handle, plan = scripted_plan(unary_graph((CHUNK,)), link(DraftPlan(tuple(drafts), ())))

    def compute(values):
        results = np.empty_like(values)
        plan.execute(handle, {X: values.ctypes.data, Y: results.ctypes.data}, 0)
        return results

    return compute


def worst_error(op, x, got):
    with np.errstate(all="ignore"):
        if op == "erf":
            import torch

            exact = torch.from_numpy(x.astype(np.float64)).erf().numpy()
        else:
            exact = getattr(np, op)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
        is_zero = exact == 0
        np.testing.assert_array_equal(np.signbit(got[is_zero]), np.signbit(exact[is_zero]))
        exponents = np.frexp(np.maximum(np.abs(exact[is_finite]), 2.0**-126))[1]
        return np.max(
            np.abs(got[is_finite] - exact[is_finite]) / np.ldexp(1.0, exponents - 24), initial=0
        )


def every(step, first):
    """CHUNK bit patterns."""
    return (np.arange(CHUNK, dtype=np.uint32) * np.uint32(step) + np.uint32(first)).view(np.float32)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("op", BOUNDS)
def test_accuracy(op, arch):
    compute, everywhere = computing(op, arch), every(4099, 0)
    everywhere[: len(SPECIALS)] = SPECIALS
    near_turns = (np.arange(CHUNK // 2) * (math.pi / 2)).astype(np.float32)
    usual = np.concatenate([np.linspace(-12, 12, CHUNK // 2, dtype=np.float32), near_turns])
    assert max(worst_error(op, x, compute(x)) for x in (everywhere, usual)) <= BOUNDS[op]


@pytest.mark.full
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("op", BOUNDS)
def test_accuracy_of_every_sixty_first_float(op, arch):
    compute = computing(op, arch)
    chunks = (every(61, first) for first in range(0, 1 << 32, 61 * CHUNK))
    worst = max(worst_error(op, x, compute(x)) for x in chunks)
    print(f"{op} on {arch}: {worst:.2f} ulp")
    assert worst <= BOUNDS[op]


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("data_type", "dtype"), [(DataType.HALF, np.float16), (DataType.BFLOAT16, ml_dtypes.bfloat16)]
)
def test_sixteen_bit_conversions(data_type, dtype, arch):
    def converted(values, source, result):
        sketch = Sketch(source)
        x = sketch.tensor("x", values.shape)
        sketch.result(sketch.apply("IDENTITY", x), data_type=result)
        (got,) = run(sketch.graph(), {x.uid: values}, arch).values()
        return got.astype(np.float32)

    narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = narrow.astype(np.float32)
        np.testing.assert_array_equal(converted(narrow, data_type, DataType.FLOAT), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        values = np.concatenate(
            [ties, *(np.nextafter(ties, np.float32(end)) for end in (0, np.inf))]
        )
        values = np.concatenate([values, every(4099, 0)])
        expected = values.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(converted(values, DataType.FLOAT, data_type), expected)
