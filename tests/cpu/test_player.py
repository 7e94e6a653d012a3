"""The player's host side: images, threads, forks and caches."""

import dataclasses
import struct

import pytest

from hipdnn_plugin_sdk.launch import LaunchList
from hipdnn_providers.cpu.emit import draft_plan
from hipdnn_providers.cpu.toolchain import link
from tests.cpu.helpers import HOST, scripted_plan
from tests.sdk.helpers import finish, refusal, start_python, unary_graph

PRELUDE = """
import hashlib, os, sys, threading
import numpy as np
from hipdnn_backend.checking import make_inputs
from tests.cpu.helpers import attention, batchnorm, convolution, matmul, reduction, run

def digest(graph):
    outputs = run(graph, make_inputs(graph, 0))
    return hashlib.sha256(b"".join(each.tobytes() for each in outputs.values())).hexdigest()

def workers():
    names = (open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task"))
    return sum(name == "hipdnn\\n" for name in names)

LARGE = batchnorm((8, 37, 33, 31), "last")
"""


def output_of(source, threads=4, **environment):
    process = start_python(PRELUDE + source, HIPDNN_NUM_THREADS=threads, **environment)
    return finish(process)[0].split()


def test_any_number_of_threads_gives_the_same_bits():
    source = """
for graph in (
    LARGE,
    reduction((700, 1100), (0, 1)),
    matmul(131, 531, 1301),
    convolution("weights", (4, 8, 47, 45), 20, 3),
    convolution("forward", (1, 40, 30, 30), 40, 3, groups=40),
    attention(2, 1, 300, 300, 20, causal_mask=True).graph(),
    attention(1, 1, 300, 300, 20, left_bound=50).graph(),
    attention(24, 24, 100, 300, 8).graph(),
):
    print(digest(graph))
"""
    one, *others = (output_of(source, threads) for threads in (1, 3, 16))
    assert len(one) == 8 and others == [one, one]


def test_workers_start_only_for_large_launches():
    source = "digest(matmul(16, 16, 16)); print(workers()); digest(LARGE); print(workers())"
    assert output_of(source) == ["0", "3"]
    assert output_of(source, 1) == ["0", "0"]


def test_by_default_there_is_a_thread_for_each_allowed_core():
    source = """
    import os
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from hipdnn_backend.devices import get_device
    print(get_device("cpu").target.compute_units)
    """
    assert finish(start_python(source, HIPDNN_NUM_THREADS=""))[0].strip() == "1"


@pytest.mark.parametrize("count", ["0", "-2", "four", "4x", "99999"])
def test_a_bad_thread_count_is_named(count):
    source = """
    from hipdnn_backend.checked import Handle, HipdnnError
    try:
        Handle("cpu")
    except HipdnnError as error:
        print(error)
    """
    said = finish(start_python(source, HIPDNN_NUM_THREADS=count))[0]
    assert f"HIPDNN_NUM_THREADS is '{count}', not a number from 1 to 1024" in said


def test_idle_workers_sleep():
    source = """
import time
digest(LARGE)
time.sleep(0.05)
tasks = os.listdir("/proc/self/task")
states = [open(f"/proc/self/task/{task}/stat").read().split() for task in tasks]
print(*(state[2] for state in states if state[1] == "(hipdnn)"))
"""
    assert output_of(source) == ["S"] * 3


def test_threads_and_forks_while_the_pool_is_busy():
    source = """
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import run_plan
from hipdnn_backend.descriptors import build_plan, lower

handle = Handle("cpu")
plan = build_plan(handle, lower(LARGE, handle))
inputs = [make_inputs(LARGE, seed) for seed in range(4)]

def result(seed):
    return next(iter(run_plan(handle, plan, LARGE, inputs[seed]).values())).tobytes()

expected = [result(seed) for seed in range(4)]
verdicts = []

def repeat(seed):
    verdicts.extend(result(seed) == expected[seed] for _ in range(40))

threads = [threading.Thread(target=repeat, args=(seed,)) for seed in range(4)]
for thread in threads:
    thread.start()
for seed in range(4):
    if not (child := os.fork()):
        os._exit(0 if result(seed) == expected[seed] and workers() == 3 else 1)
    verdicts.append(os.waitpid(child, 0)[1] == 0)
for thread in threads:
    thread.join()
print(len(verdicts), all(verdicts))
"""
    assert output_of(source) == ["164", "True"]


def test_beside_pytorch_and_its_flushing_of_subnormals():
    pytest.importorskip("torch")
    source = """
import torch
from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import build_plan, lower
from hipdnn_backend.model import PointwiseMode
from tests.sdk.helpers import X, Y, unary_graph

handle = Handle("cpu")
plan = build_plan(handle, lower(unary_graph((1 << 18,), PointwiseMode.SQRT), handle))
x, y = torch.full((1 << 18,), 2.0**-140), torch.empty(1 << 18)
assert torch.set_flush_denormal(True)
for _ in range(20):
    assert float(y.fill_(1).sum()) == len(y)
    plan.execute(handle, {X: x.data_ptr(), Y: y.data_ptr()}, 0)
    assert bool((y == 2.0**-70).all())
print(float(x[:1] * 2))
"""
    assert output_of(source) == ["0.0"]


def test_a_cached_build_imports_no_compiler(tmp_path):
    source = """
    import sys
    from tests.sdk.helpers import plan_for, unary_graph
    plan_for(unary_graph(({},)), "cpu", "LLVM_ENGINE")
    print("hipdnn_providers.cpu.emit" in sys.modules, "llvmlite" in sys.modules)
    """
    imports = [
        finish(start_python(source.format(length), HIPDNN_CACHE_DIR=tmp_path))[0].split()
        for length in (101, 101, 103)
    ]
    assert imports == [["True", "True"], ["False", "False"], ["True", "False"]]


def test_planning_for_bfloat16_does_not_import_ml_dtypes():
    source = """
    import sys
    from tests.cpu.helpers import DataType, convolution, drafts
    drafts(convolution("forward", (1, 8, 5, 5), 8, 3, io=DataType.BFLOAT16))
    print("ml_dtypes" in sys.modules)
    """
    assert finish(start_python(source))[0].strip() == "False"


def with_import(image, name):
    return image[:56] + struct.pack("<Q24s", 1, name) + image[88:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda kernel: {"image": b"\x7fELF" + bytes(99)}, "not a host kernel image"),
        (lambda kernel: {"image": kernel.image[:-1]}, "not a host kernel image"),
        (lambda kernel: {"image": kernel.image[:9]}, "not a host kernel image"),
        (lambda kernel: {"image": with_import(kernel.image, b"cbrt")}, "calls 'cbrt'"),
        (lambda kernel: {"symbol": "other"}, "holds 'map' instead"),
    ],
)
def test_bad_images_are_refused(change, message):
    graph = unary_graph()
    (launch,) = link(draft_plan(graph, HOST)).launches
    kernel = dataclasses.replace(launch.kernel, **change(launch.kernel))
    launches = LaunchList((dataclasses.replace(launch, kernel=kernel),))
    assert message in refusal(scripted_plan, graph, launches)[1]
