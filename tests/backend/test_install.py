"""The package as a user gets it: built from a copy of the sources, and run away from them."""

import shutil
import sys
import venv
from pathlib import Path

import pytest

from hipdnn_backend.formats import json_form
from tests.backend.helpers import ROOT, program, relu_graph, run

# The GPU tests run on an older Python than users need.
INSTALL_FLAGS = ["--no-deps", "--no-index", "--ignore-requires-python"]
BUILD_FLAGS = [*INSTALL_FLAGS, "--no-build-isolation", "--quiet"]


@pytest.fixture
def checkout(tmp_path):
    """A git repository of this tree's files, committed or not."""
    git, folder = program("git"), tmp_path / "checkout"
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    for name in run(
        git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run(git, *command, cwd=folder)
    return folder


def pip(*arguments):
    return run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)


def test_a_wheel_built_from_a_git_url_runs_with_the_sources_gone(checkout, tmp_path):
    location = f"git+{checkout.as_uri()}"
    # Optimizing is most of the build's time, and is not what this tests.
    pip("wheel", *BUILD_FLAGS, "-Ccmake.build-type=None", "--wheel-dir", tmp_path, location)
    shutil.rmtree(checkout)
    (wheel,) = tmp_path.glob("pyhipdnn-*-cp312-abi3-*.whl")

    home = tmp_path / "a new hôme"
    venv.create(home, symlinks=True)
    pip("--python", home / "bin" / "python", "install", *INSTALL_FLAGS, wheel)
    # The dependencies are borrowed. A path added this way brings no editable install with it.
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(
        "\n".join(path for path in sys.path if path.endswith("-packages"))
    )

    (tmp_path / "relu.json").write_text(json_form.write_graph(relu_graph()))
    options = {
        "cwd": tmp_path,
        "env": {"HIPDNN_DEVICE": "cpu", "HIPDNN_CACHE_DIR": str(tmp_path / "cache")},
    }
    output = run(
        home / "bin" / "hipdnn",
        "run",
        "relu.json",
        "--check",
        "--engine",
        "ACTIVATION_ENGINE",
        **options,
    )
    assert "ACTIVATION_ENGINE" in output
    code = """
import hipdnn_backend, hipdnn_plugin_sdk
print(hipdnn_backend.library_path(), hipdnn_plugin_sdk.__file__, sep="\\n")
"""
    for path in run(home / "bin" / "python", "-c", code, **options).splitlines():
        assert Path(path).is_relative_to(home.resolve())


@pytest.mark.full
def test_cmake_alone_builds_and_installs_the_c_parts(tmp_path):
    cmake, build, prefix = program("cmake"), tmp_path / "build", tmp_path / "prefix"
    run(cmake, "-S", ROOT, "-B", build, "-DPYHIPDNN_WERROR=ON", "-DCMAKE_BUILD_TYPE=None")
    run(cmake, "--build", build)
    run(cmake, "--install", build, "--prefix", prefix)
    for name in (
        "lib/libhipdnn_backend.so",
        "lib/cmake/hipdnn_backend/hipdnn_backendConfig.cmake",
        "lib/test_plugins/custom/libtest_good_plugin.so",
        "include/hipdnn/backend/hipdnn_backend.h",
        "include/hipdnn_plugin_sdk/GraphReader.h",
        "share/hipdnn/schemas/graph.fbs",
    ):
        assert (prefix / name).is_file()
