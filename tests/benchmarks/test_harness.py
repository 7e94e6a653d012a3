"""The benchmark's machinery. Nothing here judges a time."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from benchmarks import timing
from benchmarks.pool import Pool
from benchmarks.workloads import GROUPS, Setup


def run_module(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_failing_job_costs_only_itself():
    def good(value):
        return lambda: lambda: {"value": value}

    jobs = [good(0), lambda: os._exit(3), good(2), lambda: 1 / 0, lambda: time.sleep(60)]
    jobs += [lambda: lambda: os._exit(4), good(6)]
    deadline = time.monotonic() + 120
    with Pool(jobs, lambda: None, lambda: None, size=1, job_seconds=2) as pool:
        failed = [index for index, _ in pool.prepare(deadline)]
        facts = [pool.measure(index, deadline) for index in range(len(jobs))]
    assert failed == [1, 3, 4]
    assert [each.get("value", each.get("error")) for each in facts] == [
        0,
        "the worker died with exit code 3",
        2,
        "ZeroDivisionError: division by zero",
        "out of time",
        "the worker died with exit code 4",
        6,
    ]


@pytest.mark.parametrize("wrong", [torch.nan, 0.0])
def test_the_check_catches_one_bad_element(wrong):
    expected = torch.ones(1000)
    actual = expected.index_fill(0, torch.tensor(7), wrong)
    with pytest.raises(AssertionError, match="relative error"):
        timing.check({"y": actual}, {"y": expected}, 1.5e-2)


def test_the_headline_groups_have_distinct_rows():
    names = {group: {row.name for row in GROUPS[group](Setup(is_gpu=True))} for group in GROUPS}
    assert [len(names[group]) for group in ("N", "C", "M", "resnet")] == [20, 13, 6, 3 * 23]


def test_each_seed_draws_sizes_of_its_own():
    first, again, second = (
        {row.name for row in GROUPS["drawn"](Setup(True, n))} for n in (1, 1, 2)
    )
    assert first == again
    assert len(first - second) == 40


def test_a_run_is_checked_recorded_and_rendered(tmp_path):
    recorded, plot = tmp_path / "run.json", tmp_path / "plot.svg"
    arguments = ["--device", "cpu", "--groups", "N", "--match", "^layernorm 1024x768"]
    run = run_module("kernels", *arguments, "--peers", "eager", "--json", recorded, "--workers", 1)
    assert run.returncode == 0, run.stderr
    (row,) = json.loads(recorded.read_text())["runs"][0]["rows"]
    assert [0 < facts["relative_error"] < 1e-5 for facts in row["entries"].values()] == [True] * 2
    assert "| layernorm 1024x768 |" in run_module("report", recorded, "--plot", plot).stdout
    assert "layernorm 1024x768" in plot.read_text()
