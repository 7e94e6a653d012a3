"""One program, under cuDNN and under ours, with only its import changed."""

import contextlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

EXAMPLE = Path(__file__).parents[2] / "examples" / "cudnn_style.py"
OUR_IMPORT = "import hipdnn_frontend.cudnn as cudnn\n"
# As a share of an element's size plus its tensor's RMS. Each side rounds to half, as both do
# attention's probabilities, and float32 sums are taken in different orders.
TOLERANCES = {np.dtype("float16"): 4e-3, np.dtype("float32"): 1e-4}


def results_of(scripts, folder):
    files = [folder / f"{script.stem}.npz" for script in scripts]
    with contextlib.ExitStack() as stack:
        runs = [
            stack.enter_context(subprocess.Popen([sys.executable, script, file]))
            for script, file in zip(scripts, files, strict=True)
        ]
    assert [run.returncode for run in runs] == [0] * len(runs)
    return [dict(np.load(file)) for file in files]


def error_of(found, expected):
    """In units of the tolerance."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    wide = expected.astype(np.float64)
    size = np.abs(wide) + np.sqrt(np.mean(wide**2))
    return np.max(np.abs(found - wide) / size) / TOLERANCES[found.dtype]


def test_the_example_runs(tmp_path):
    (results,) = results_of([EXAMPLE], tmp_path)
    assert len(results) == 28 and all(np.isfinite(array).all() for array in results.values())
    torch.manual_seed(0)
    x, w = torch.randn(4, 16, 16, 32).half(), (0.1 * torch.randn(32, 3, 3, 32)).half()
    x, w = (array.permute(0, 3, 1, 2).double() for array in (x, w))
    expected = torch.nn.functional.conv2d(x, w, padding=2, dilation=2)
    assert error_of(results["conv_fprop.0::Y"], expected.half().numpy()) <= 1


@pytest.mark.gpu
def test_the_example_gives_the_same_results_under_cudnn(tmp_path):
    if importlib.util.find_spec("cudnn") is None or not torch.version.cuda:
        pytest.skip("needs NVIDIA's cuDNN frontend, and PyTorch for CUDA")
    source = EXAMPLE.read_text()
    assert source.count(OUR_IMPORT) == source.count("hipdnn") == 1
    changed = tmp_path / "under_cudnn.py"
    changed.write_text(source.replace(OUR_IMPORT, "import cudnn\n"))
    ours, theirs = results_of([EXAMPLE, changed], tmp_path)
    assert list(ours) == list(theirs)
    errors = {name: round(float(error_of(ours[name], theirs[name])), 3) for name in ours}
    print("errors, in tolerances:", errors)
    assert all(error <= 1 for error in errors.values()), errors
