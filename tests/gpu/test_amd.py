"""AMD without the hardware: code objects against their launches, and the launches themselves."""

import os
import subprocess
import sys

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_plugin_sdk.testing import check_case, find_case
from tests.gpu.graphs import BY_STRATEGY
from tests.gpu.helpers import AMD_ARCHS, check_for_amd, drafts
from tests.hip_double import on_hip_double


@pytest.mark.parametrize("strategy", BY_STRATEGY)
@pytest.mark.parametrize("arch", AMD_ARCHS)
def test_code_objects_agree_with_launches(arch, strategy):
    check_for_amd(BY_STRATEGY[strategy](), arch)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("mode", ["erf", "tan", "elu_fwd", "softplus_fwd", "rsqrt", "sin", "ceil"])
def test_library_functions_exist(arch, mode):
    check_for_amd(find_case(f"pointwise/mode-{mode}").graph(), arch)


@pytest.mark.parametrize(
    "name",
    [
        "pointwise/scalar-host-float",
        "pointwise/override",
        "batchnorm/training-4x3x5x5-running-host",
        "fusion/batchnorm_relu_backward-3x5x4x7",
        "fusion/add_norm_activation_quantize-5x96",
        "norm/layernorm_backward-2x3x37",
        "resample/backward-maxpool-2x3x7x8",
        "convolution/forward-2x16x3x4-8x16x1x1-pre=0-half-last",
        "matmul/product-17x35-35x9-half",
        "moe/grouped-gather-3x22x19x12-half",
        "attention/forward-2x2x9x13x16-half",
        "attention/backward-2x2x9x13x16-half",
    ],
)
@on_hip_double(environment={"TRITON_INTERPRET": "1"})
def test_launches_reach_the_runtime_intact(double, name):
    """What the HIP runtime is handed, computed by the interpreter, is the right result."""
    from tests.gpu.plugins.interpreted import interpret

    # A process that interprets cannot compile, so another one leaves the kernels in the cache.
    compile_only = (
        "import sys; from hipdnn_plugin_sdk.testing import find_case; sys.path.append(sys.argv[2]);"
        "from tests.gpu.helpers import check_for_amd;"
        "check_for_amd(find_case(sys.argv[1]).graph(), 'gfx942')"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    subprocess.run(
        [sys.executable, "-P", "-c", compile_only, name, root], env=environment, check=True
    )

    case = find_case(name)
    expected = drafts(case.graph(), "gfx942")
    seen = []

    def compute(launch):
        program = expected[len(seen) % len(expected)].program
        seen.append(launch)
        assert launch.symbol == program.name
        assert launch.block == (program.warps * 64, 1, 1)
        interpret(program, launch.grid, launch.arguments[: len(program.parameters)])

    double.on_launch = compute
    with Handle() as handle:
        handle.stream = stream = handle.device.create_stream()
        check_case(case, handle, "TRITON_ENGINE")
    assert len(seen) >= len(expected)
    assert {launch.stream for launch in seen} == {stream}
