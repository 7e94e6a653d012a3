"""Compiling a plan's kernels in other processes."""

import dataclasses

import pytest

from hipdnn_backend.devices import Target
from hipdnn_providers.gpu import workers
from hipdnn_providers.gpu.assembly import MOVABLE_WAIT
from hipdnn_providers.gpu.compiling import compile_binary, triton_settings
from tests.gpu import graphs
from tests.gpu.contraction_cases import matmul
from tests.gpu.helpers import drafts

TARGET = Target.named("sm_90")


@pytest.fixture
def programs(monkeypatch):
    monkeypatch.setattr(workers, "core_count", lambda: 3)
    monkeypatch.setattr(workers, "_KERNELS_A_WORKER", 1)
    return [
        each.program
        for each in drafts(graphs.drawn(graphs.batchnorm, (64, 64, 112, 112), layout="last"))
    ]


@pytest.fixture
def compiled_here(monkeypatch):
    seen = []

    def note(program, target):
        seen.append(program)
        return compile_binary(program, target)

    monkeypatch.setattr(workers, "compile_binary", note)
    return seen


def test_workers_give_what_this_process_does(programs, compiled_here):
    apart = workers.compile_programs(programs, TARGET)
    assert len(compiled_here) == 1
    assert apart == [workers.compile_programs([program], TARGET)[0] for program in programs]


def test_a_worker_edits_assembly_as_this_process_does():
    (draft,) = drafts(matmul(600, 768, 1024))
    assert MOVABLE_WAIT in draft.program.text
    with triton_settings(TARGET) as variables, workers._started(1, variables) as (worker,):
        apart = worker.compile(draft.program, TARGET)
        assert apart.to_bytes() == compile_binary(draft.program, TARGET).to_bytes()


def test_an_error_in_a_worker_is_raised_here_and_no_worker_is_left(programs, monkeypatch):
    started, start = [], workers.subprocess.Popen

    def note(*arguments, **keywords):
        started.append(start(*arguments, **keywords))
        return started[-1]

    monkeypatch.setattr(workers.subprocess, "Popen", note)
    broken = dataclasses.replace(programs[-1], text=programs[-1].text + "    no_such_name()\n")
    with pytest.raises(Exception, match="no_such_name"):
        workers.compile_programs([*programs[:-1], broken], TARGET)
    assert len(started) >= 2
    assert all(process.returncode is not None for process in started)


@pytest.mark.parametrize("executable", ["/nowhere/python3", "/bin/false"])
def test_with_no_python_to_start_all_is_compiled_here(
    programs, compiled_here, monkeypatch, executable
):
    monkeypatch.setattr(workers.sys, "executable", executable)
    assert all(binary.image for binary in workers.compile_programs(programs, TARGET))
    assert len(compiled_here) == len(programs)


def test_a_variable_limits_the_cores(monkeypatch):
    monkeypatch.setenv("HIPDNN_COMPILE_JOBS", "1")
    assert workers.core_count() == 1
    monkeypatch.setenv("HIPDNN_COMPILE_JOBS", "many")
    with pytest.raises(ValueError, match="HIPDNN_COMPILE_JOBS is 'many'"):
        workers.core_count()
