"""Kernels for processors that this machine is not: compiled, and for AArch64 run in an emulator."""

import ctypes
import shutil
import struct
import subprocess

import pytest

from hipdnn_backend import arrays, include_dirs
from hipdnn_backend.checked import Handle
from hipdnn_backend.checking import compare, make_inputs, run_plan
from hipdnn_plugin_sdk.launch import Constant, HostScalar, Pointer, Workspace
from hipdnn_plugin_sdk.testing import select_cases
from hipdnn_providers.cpu.emit import draft_plan
from hipdnn_providers.cpu.processors import PROCESSORS
from hipdnn_providers.cpu.toolchain import compile_object, link
from tests.cpu.helpers import drafts, matmul, target_for
from tests.sdk.helpers import ROOT

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
QUICK = select_cases(size="quick")


def cases():
    """Every second quick case, and under --full all the small ones."""
    usual = {case.name for case in QUICK[::2]}
    return [
        pytest.param(case, id=case.name, marks=[pytest.mark.full] * (case.name not in usual))
        for case in select_cases(size="small")
    ]


@pytest.mark.parametrize("arch", ["x86_64_v4", "aarch64"])
@pytest.mark.parametrize("case", cases())
def test_kernels_compile_and_link(case, arch):
    launches = link(draft_plan(case.graph(), target_for(arch))).launches
    assert launches and all(launch.kernel.image.startswith(b"HDNNCPU1") for launch in launches)


@pytest.mark.parametrize(
    ("arch", "multiply", "spill"),
    [
        ("x86_64_v3", "vfmadd231ps", "(%rsp)"),
        ("x86_64_v4", "vfmadd231ps", "(%rsp)"),
        ("aarch64", "fmla", "[sp"),
    ],
)
def test_the_tile_stays_in_registers(arch, multiply, spill, tmp_path):
    if not shutil.which("llvm-objdump"):
        pytest.skip("needs llvm-objdump")
    (draft,) = drafts(matmul(600, 512, 256), arch=arch, compute_units=1)
    (tmp_path / "kernel.o").write_bytes(compile_object(draft.program))
    command = ["llvm-objdump", "-d", "--no-show-raw-insn", tmp_path / "kernel.o"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    places = [number for number, line in enumerate(lines) if multiply in line]
    assert len(places) == PROCESSORS[arch].registers * 3 // 4
    loop = lines[places[0] : places[-1] + 1]
    assert not any(spill in line for line in loop)
    assert ("zmm" in loop[0]) == (arch == "x86_64_v4")


@pytest.fixture(scope="module")
def emulated_player(tmp_path_factory):
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs {COMPILER} and {EMULATOR}")
    program = tmp_path_factory.mktemp("aarch64") / "player"
    sources = ["tests/cpu/emulated.c", "csrc/player/cpu_image.c", "csrc/player/cpu_pool.c"]
    includes = [f"-I{folder}" for folder in ("csrc", *include_dirs())]
    flags = ["-O2", "-static", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", *includes]
    subprocess.run([COMPILER, *flags, *sources, "-lm", "-o", program], cwd=ROOT, check=True)
    return program


class EmulatedPlan:
    """What `run_plan` needs of a plan."""

    def __init__(self, graph, player, file):
        self._graph, self._player, self._file = graph, player, file
        self._list = link(draft_plan(graph, target_for("aarch64")))
        self.workspace_size = self._list.workspace_bytes

    def execute(self, handle, pointers, workspace, overrides):
        memory = bytearray(8)

        def placed(data):
            memory.extend(bytes(-len(memory) % 64) + data)
            return len(memory) - len(data)

        places, words = {}, []
        for uid, pointer in pointers.items():
            tensor = self._graph.tensors[uid]
            origin = arrays.origin_byte(tensor)
            places[uid] = placed(ctypes.string_at(pointer - origin, tensor.byte_span)) + origin
        shared = placed(ctypes.string_at(workspace, self.workspace_size))
        for launch in self._list.launches:
            image = launch.kernel.image
            words += [placed(image), len(image), launch.grid[0], len(launch.arguments)]
            for argument in launch.arguments:
                match argument:
                    case Pointer(uid) | HostScalar(uid, _):
                        words += [places[uid], isinstance(argument, Pointer)]
                    case Workspace(offset):
                        words += [shared + offset, True]
                    case Constant(data):
                        words += [placed(data), False]
        memory[:8] = struct.pack("<q", placed(struct.pack(f"<{len(words) + 2}q", *words, 0, 0)))
        self._file.write_bytes(memory)
        subprocess.run([EMULATOR, self._player, self._file], check=True, timeout=120)
        after = self._file.read_bytes()
        for tensor in self._graph.outputs:
            origin = arrays.origin_byte(tensor)
            start = places[tensor.uid] - origin
            ctypes.memmove(pointers[tensor.uid] - origin, after[start:], tensor.byte_span)


def has_fixed_buffers(case):
    graph = case.graph()
    is_ragged = any(tensor.ragged_offset for tensor in graph.tensors.values())
    return not (is_ragged or graph.is_override_shape_enabled)


@pytest.mark.parametrize("case", cases())
def test_aarch64_in_an_emulator(case, emulated_player, tmp_path):
    if not has_fixed_buffers(case):
        pytest.skip("the emulated player takes neither ragged tensors nor overrides")
    sketch = case.sketch()
    graph = sketch.graph()
    inputs = make_inputs(graph, 0, sketch.given)
    with Handle("cpu") as handle:
        plan = EmulatedPlan(graph, emulated_player, tmp_path / "launches")
        compare(graph, inputs, run_plan(handle, plan, graph, inputs)).require()
