"""`compile(tune=...)`."""

import numpy as np
import pytest

from hipdnn_backend import policies
from hipdnn_backend.canonical import graph_key
from hipdnn_frontend.tuning import search
from tests.frontend.helpers import TUNABLE, tunable_handle, unary, values

pytestmark = pytest.mark.usefixtures("own_cache")


def tuned(seconds=60, **fixed):
    lowered = unary(name="timed")[0]._lower(tunable_handle())
    return search(lowered, lowered.engine_id(TUNABLE), fixed, seconds)


def test_the_fastest_knobs_that_are_right_win():
    tuning = tuned()
    faults = {trial.knobs["method"]: trial.fault for trial in tuning.trials}
    assert "differs from the default plan" in faults["wrong"]
    assert "does not compile" in faults["broken"]
    assert tuning.best.knobs == {"method": "fair"} and tuning.is_complete and tuning.is_stored
    assert not any("tf32" in trial.knobs for trial in tuning.trials)


def test_later_builds_use_the_result_and_a_later_search_starts_from_the_default():
    x, handle = values(2, 3), tunable_handle()
    graph = unary(name="timed")[0]
    np.testing.assert_array_equal(graph.compile(handle, tune=True)(x), -x)
    stored = policies.stored_knobs(graph_key(graph.to_spec()), handle.device.target, TUNABLE)
    assert stored == {"method": "fair"}
    policies.store_knobs(graph.to_spec(), handle.device.target, TUNABLE, {"method": "wrong"})
    np.testing.assert_array_equal(unary()[0].compile(handle)(x), -x * np.float32(1.001))
    assert tuned().best.knobs == {"method": "fair"}


def test_no_trial_starts_after_the_time_limit():
    tuning = tuned(seconds=1e-9)
    assert tuning.trials == [tuning.default] and not tuning.is_complete and not tuning.is_stored


def test_a_short_search_keeps_the_winner_of_a_long_one():
    assert tuned().best.knobs == tuned(seconds=1e-9).best.knobs == {"method": "fair"}


def test_a_search_under_fixed_knobs_is_not_stored():
    assert not tuned(tf32=1).is_stored
    assert tuned(method="slow").trials == []
