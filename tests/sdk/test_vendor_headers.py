"""The player declares what it uses of CUDA and HIP itself. Triton ships both vendors' headers."""

import os
import subprocess

import pytest

from tests.sdk.helpers import ROOT, vendor_headers

CUDA = {
    "CUDA_NOT_INITIALIZED": "CUDA_ERROR_NOT_INITIALIZED",
    "CUDA_DEVICE_MAX_THREADS": "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK",
    "CUDA_DEVICE_WARP_SIZE": "CU_DEVICE_ATTRIBUTE_WARP_SIZE",
    "CUDA_DEVICE_MULTIPROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "CUDA_DEVICE_L2_BYTES": "CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE",
    "CUDA_DEVICE_MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "CUDA_DEVICE_MINOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "CUDA_DEVICE_OPT_IN_SHARED_BYTES": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "CUDA_FUNCTION_STATIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES",
    "CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    **{f"CUDA_MAP_UINT{n}": f"CU_TENSOR_MAP_DATA_TYPE_UINT{n}" for n in (8, 16, 32, 64)},
    "CUDA_MAP_NOT_INTERLEAVED": "CU_TENSOR_MAP_INTERLEAVE_NONE",
    "CUDA_MAP_PROMOTE_128_BYTES": "CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
    "CUDA_MAP_FILL_WITH_ZEROS": "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE",
    "CUDA_PREFER_SHARED": "CU_FUNC_CACHE_PREFER_SHARED",
    "CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION": (
        "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION"
    ),
}


def same_layout(ours, theirs, **fields):
    offsets = {f"offsetof({ours}, {a})": f"offsetof({theirs}, {b})" for a, b in fields.items()}
    return {f"sizeof({ours})": f"sizeof({theirs})", **offsets}


CUDA |= same_layout("cuda_launch_attribute", "CUlaunchAttribute", value="value")
CUDA |= same_layout(
    "cuda_launch_config",
    "CUlaunchConfig",
    block="blockDimX",
    shared_bytes="sharedMemBytes",
    stream="hStream",
    attributes="attrs",
    attribute_count="numAttrs",
)
HIP = same_layout(
    "hip_properties",
    "hipDeviceProp_tR0600",
    name="name",
    memory_bytes="totalGlobalMem",
    shared_bytes="sharedMemPerBlock",
    warp_size="warpSize",
    max_threads="maxThreadsPerBlock",
    compute_units="multiProcessorCount",
    cache_bytes="l2CacheSize",
    arch="gcnArchName",
)


@pytest.mark.parametrize(
    ("vendor", "theirs", "ours", "equal"),
    [
        ("nvidia", "cuda.h", "player/cuda_api.h", CUDA),
        ("amd", "hip/hip_runtime_api.h", "player/hip_api.h", HIP),
    ],
    ids=["cuda", "hip"],
)
def test_our_declarations_match_the_vendors(vendor, theirs, ours, equal):
    lines = [f"#include <{header}>" for header in ("stddef.h", theirs, ours)]
    lines += [f'_Static_assert((long){a} == (long){b}, "{a}");' for a, b in equal.items()]
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", f"-I{ROOT / 'csrc'}", "-xc", "-"]
    command += vendor_headers(vendor)
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
