"""Options and fixtures for every test."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the wider sweeps")


def pytest_configure():
    # The model hub's HTTP client overflows on a timeout past 24 days, as one meaning "never" is.
    if patience := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(patience), 24 * 3600))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        left_out = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if not item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=left_out)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from hipdnn_backend.checked import Handle

        with Handle() as handle:
            if handle.device_name == "cpu":
                pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's kernel cache, unless HIPDNN_CACHE_DIR names one to use."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("HIPDNN_CACHE_DIR"):
            patch.setenv("HIPDNN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data (hipDNN's sample graphs and interface tables)."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"the outside data folder {folder} is absent")
    return folder
