"""The C tests of native/, under ASan, UBSan, LeakSanitizer and TSan, and short seeded fuzzing."""

import fcntl
import os
import sys
from pathlib import Path

import pytest

from tests.backend.helpers import FIXTURES, ROOT, compile_c, program, run
from tests.backend.samples import write_corpus

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "TEST_PLUGINS": str(FIXTURES),
    "HIPDNN_LOG_FILE": os.devnull,
}
NATIVE = Path(__file__).parent / "native"


def build(sanitizer):
    """The folder of the programs. It is kept between runs, and shared by parallel workers."""
    program("clang")
    folder = ROOT / "build" / sanitizer
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(program("make"), "-C", ROOT, f"sanitized-{sanitizer}", f"VENV={sys.prefix}")
    return folder


@pytest.fixture(scope="module")
def address():
    return build("address")


def test_failing_each_allocation_in_turn_gives_a_status_and_leaks_nothing(address, tmp_path):
    provider, plan = tmp_path / "provider.py", ROOT / "tests/sdk/saved/version_1.plan"
    provider.write_text("# hipdnn-manifest: engines=SCRIPTED_ENGINE devices=hip rank=1\n")
    output = run(address / "allocation_faults", provider, plan, env=ENVIRONMENT)
    in_life_cycle, in_reloading = map(int, output.split())
    assert in_life_cycle > 200
    assert in_reloading > 20


@pytest.mark.parametrize("target", ["fuzz_graph", "fuzz_plan", "fuzz_program", "fuzz_calls"])
def test_a_short_fuzzing_run_finds_nothing(target, address, tmp_path):
    write_corpus(tmp_path)
    seeds = len(list((tmp_path / target).iterdir()))
    run(
        address / target,
        "-seed=1",
        "-runs=20000",
        "-verbosity=0",
        target,
        cwd=tmp_path,
        env=ENVIRONMENT,
    )
    # The fuzzer keeps each input that reaches new code.
    assert len(list((tmp_path / target).iterdir())) > seeds + 20


def test_threads_race_on_nothing():
    assert run(build("thread") / "threads", env=ENVIRONMENT) == ""


def test_a_hundred_thousand_life_cycles_leave_the_heap_as_it_was(tmp_path):
    cycles = compile_c(tmp_path / "cycles", NATIVE / "cycles.c", NATIVE / "scenario.c")
    # The allocator's own caches account for a few blocks; one leak a cycle would be 3 MB.
    assert int(run(cycles, env=ENVIRONMENT)) < 2**16
