import pytest

import hipdnn_frontend as hipdnn


@pytest.fixture(scope="module")
def cpu():
    with hipdnn.Handle(device="cpu") as handle:
        yield handle


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """For a test whose tuning results no other may see."""
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
