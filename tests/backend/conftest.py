import os

import pytest

from tests.backend.private_library import Library


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HIPDNN_HEUR", "HIPDNN_LOG", "HIPDNN_PLUGIN", "HIPDNN_DISABLE")):
            monkeypatch.delenv(name)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path)
