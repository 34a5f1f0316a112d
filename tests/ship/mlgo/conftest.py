import importlib.util

import pytest


@pytest.fixture(scope="session")
def extra():
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("the extra `tensorflow` is not installed")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
