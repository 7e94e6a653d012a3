"""How many kernels a graph becomes, and how many a changing size compiles."""

import re
import subprocess
import sys

import numpy as np
import pytest

from hipdnn_backend import arrays
from hipdnn_backend.devices import Target
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk import HipdnnPluginException
from hipdnn_plugin_sdk.testing import Sketch, find_case
from hipdnn_plugin_sdk.testing.families import fusion
from hipdnn_providers.compiler import numbers
from hipdnn_providers.compiler.ir import const
from hipdnn_providers.compiler.memory import MemoryPlan
from hipdnn_providers.gpu.compiling import compile_program
from tests.gpu import graphs
from tests.gpu.contraction_cases import convolution
from tests.gpu.graphs import BY_STRATEGY, drawn
from tests.gpu.helpers import assembly, drafts, kernel_count


@pytest.mark.parametrize(
    "draw, arguments, layout, count",
    [
        (fusion.batchnorm_add_relu, [(64, 256, 28, 28)], "dense", 1),
        (fusion.batchnorm_add_relu, [(64, 256, 28, 28)], "last", 2),
        (fusion.batchnorm_relu_backward, [(64, 256, 28, 28)], "dense", 1),
        (fusion.batchnorm_relu_backward, [(64, 256, 28, 28)], "last", 2),
        (fusion.add_norm_activation_quantize, [(4096, 4096)], "dense", 1),
        (fusion.softmax, [(4096, 1000)], "dense", 1),
        (fusion.chain, [200], "dense", 1),
        (graphs.layernorm_backward, [(16384, 768)], "dense", 2),
        (graphs.relayout, [(8, 64, 30, 30)], "dense", 1),
    ],
)
def test_promised_fusions(draw, arguments, layout, count):
    assert kernel_count(drawn(draw, *arguments, layout=layout)) == count


@pytest.mark.parametrize("io", [DataType.FLOAT, DataType.BFLOAT16])
@pytest.mark.parametrize(
    "draw, layout, dims, first",
    [
        (graphs.batchnorm, "dense", lambda n: (1, 64, 1, n), 100),
        (graphs.batchnorm, "dense", lambda n: (n, 64, 14, 14), 1),
        (graphs.batchnorm, "dense", lambda n: (n, 256, 7, 7), 1),
        (graphs.batchnorm, "dense", lambda n: (n, 256, 56, 56), 1),
        (graphs.batchnorm, "last", lambda n: (n, 256, 28, 28), 50),
        (graphs.batchnorm, "last", lambda n: (n, 64, 14, 14), 1),
        (graphs.bias_relu, "dense", lambda n: (n, 64, 28, 28), 1),
        (graphs.bias_relu, "dense", lambda n: (8, 64, n), 120),
        (graphs.max_pool, "last", lambda n: (n, 64, 56, 56), 1),
        (fusion.softmax, "dense", lambda n: (96, n), 2),
        (fusion.softmax, "dense", lambda n: (96, n), 120),
        (fusion.softmax, "dense", lambda n: (96, n), 1015),
        (fusion.softmax, "dense", lambda n: (n, 512), 1),
        (graphs.layernorm_backward, "dense", lambda n: (n, 768), 120),
    ],
)
def test_twenty_sizes_compile_at_most_four_times(draw, layout, dims, first, io):
    plans = (drafts(drawn(draw, dims(n), io=io, layout=layout)) for n in range(first, first + 20))
    assert len({tuple(draft.program for draft in plan) for plan in plans}) <= 4


@pytest.mark.parametrize("strategy", sorted(BY_STRATEGY))
def test_dense_tensors_move_as_vectors(strategy):
    for draft in drafts(BY_STRATEGY[strategy]())[:1]:
        assert re.search(r"(ld\.global|cp\.async)\S*(\.v[24]\.|\.cg\.)", assembly(draft, "sm_90"))


def test_a_second_pass_over_long_rows_does_not_go_through_windows_again():
    plan = drafts(drawn(fusion.pool_batchnorm_backward, (64, 64, 112, 112), layout="last"))
    reads_index = ["index" in {getattr(a, "name", "") for a in each.arguments} for each in plan]
    assert reads_index == [True, False, False]


@pytest.mark.parametrize(
    "graph",
    [
        lambda: convolution("forward", (48, 64, 39, 39), 64, 1, last=False, epilogue=True),
        lambda: drawn(graphs.max_pool, (32, 64, 75, 75)),
    ],
)
def test_threads_lie_along_memory_where_no_vectors_do(graph):
    program = drafts(graph())[-1].program
    layouts = compile_program(program, Target.named("sm_90")).asm["ttgir"]
    used = set(re.findall(r"tt\.(?:load|store) .*tensor<\d+x\d\d+x.*(#blocked\d*)>", layouts))
    assert used
    for name in used:
        assert re.search(rf"^{name} = .*order = \[1, 0\]", layouts, re.MULTILINE)


def test_only_large_tensors_get_wide_offsets():
    small, large = (drawn(graphs.bias_relu, (rows, 1024)) for rows in (2**19, 2**21))
    assert "int64" not in drafts(small)[0].program.text.replace("uint64", "")
    assert "tl.int64" in drafts(large)[0].program.text


def test_intermediates_share_the_workspace():
    sketch = Sketch(DataType.FLOAT)
    x = sketch.tensor("x", (512, 512))
    for step in range(12):
        x = fusion.add_softmax(sketch, x, axis=step % 2)
    sketch.result(x)
    plan = drafts(sketch.graph())
    assert len(plan) >= 12
    assert MemoryPlan([draft.arguments for draft in plan]).byte_count < 3 * 512 * 512 * 4


def test_names_never_reach_compiled_source():
    def programs(name):
        sketch = Sketch()
        sketch.result(sketch.apply("ABS", sketch.tensor(name, (8, 8))), name + "!")
        return drafts(sketch.graph(name))[0]

    hostile = programs('x"):\n    raise SystemExit #')
    assert hostile.program == programs("x").program
    assert "tensor_0_x_raise_SystemExit" in hostile.report.source
    compile(hostile.report.source, "report", "exec")
    assert compile_program(hostile.program, Target.named("sm_90")).kernel


def test_absurd_knobs_are_refused_before_compiling():
    graph = find_case("fusion/softmax-5x96").graph()
    with pytest.raises(HipdnnPluginException, match="too many"):
        drafts(graph, knobs={"triton.tile_outer": 8192, "triton.tile_inner": 65536})


def test_a_split_fold_may_read_what_the_stores_do_not():
    name = "random/799-large-pointwise-batchnorm-norm-reduction-resample-block_scale-extension"
    for draft in drafts(find_case(name).graph()):
        assert compile_program(draft.program, Target.named("sm_90")).kernel


def test_a_bundles_columns_all_load_a_running_statistic_before_any_replaces_it():
    (draft,) = drafts(find_case("batchnorm/in_place-64x2048x7x7-bfloat16").graph())
    accesses = re.findall(r"(ld|st)\.global|(bar)\.sync", assembly(draft, "sm_90"))
    after_last_load = "".join(map("".join, accesses)).rpartition("ld")[2]
    assert after_last_load.startswith("bar") and after_last_load.endswith("st")


@pytest.mark.parametrize(("high", "roundings"), [(None, 1), (6.0, 1), (0.3, 2)])
def test_a_clamped_half_float_is_rounded_once_if_it_holds_the_bounds(high, roundings):
    sketch = Sketch(DataType.HALF)
    x = sketch.tensor("x", (64, 64))
    square = sketch.apply("MUL", x, x, out_0=sketch.virtual(DataType.HALF))
    sketch.result(sketch.apply("RELU_FWD", square, relu_upper_clip=high))
    (draft,) = drafts(sketch.graph())
    assert draft.program.text.count(".to(tl.float16)") == roundings


@pytest.mark.parametrize("data_type", [DataType.HALF, DataType.BFLOAT16])
def test_the_bounds_that_a_type_holds_are_those_that_rounding_keeps(data_type):
    codes = np.arange(2**16, dtype=np.uint16)[::7].view(arrays.numpy_dtype(data_type))
    held = np.append(codes.astype(np.float32), np.float32([np.inf, -np.inf, 65504, 65536]))
    held = held[~np.isnan(held)]
    between = (held.view(np.uint32) ^ 2**12).view(np.float32)
    for values in (held, between):
        found = [numbers._holds(data_type, const(float(each), DataType.FLOAT)) for each in values]
        assert found == (arrays.round_to(values, data_type) == values).tolist()


def test_the_compiler_does_not_import_numpy():
    script = "import sys, hipdnn_providers.gpu.toolchain; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "False\n"
