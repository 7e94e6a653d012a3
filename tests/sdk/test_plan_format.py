"""The plan format: the files of each version still load."""

import ctypes
from pathlib import Path

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import load_plan
from tests.sdk.scripted import with_scripted_engine

SAVED = Path(__file__).with_name("saved")


@with_scripted_engine()
def test_a_plan_file_of_version_1_still_runs(double):
    handle = Handle()
    plan = load_plan(handle, (SAVED / "version_1.plan").read_bytes())
    scale = (ctypes.c_int32 * 1)(77)
    plan.execute(handle, {1: 256, 2: ctypes.addressof(scale), 3: 512}, 1024, {1: ((40, 8), (9, 1))})
    first, second = double.launches
    assert (first.grid, first.block, first.shared_bytes) == ((40, 2, 1), (64, 1, 1), 128)
    passed = [512, 1040, int.from_bytes(b"abc", "little"), 77]
    # add, division_multiplier (as a signed word), division_shift, eq, floordiv, le, max, min, mul
    assert first.integers == second.integers == [*passed, 49, -1717986918, 6, 0, 4, 0, 40, 9, 360]
