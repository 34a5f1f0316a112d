"""The download itself is replaced here, so that the tests need no network."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from es.compilers.clang import fetch
from es.compilers.clang.installation import fetched_clang, fetched_prefix
from es.errors import EsError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))


def install_with(monkeypatch, then):
    async def install(packages, prefix, downloads):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/clang").touch()
        await asyncio.to_thread(then)

    monkeypatch.setattr(fetch, "_install", install)


def test_a_fetch_that_broke_off_is_not_used_and_starts_afresh(monkeypatch):
    def fail():
        (fetched_prefix() / "half").touch()
        raise RuntimeError("connection reset")

    install_with(monkeypatch, fail)
    with pytest.raises(EsError, match="connection reset\nRun es_toolchain again"):
        fetch.fetch_clang(print)
    assert fetched_clang() is None
    install_with(monkeypatch, lambda: None)
    assert fetch.fetch_clang(print) == fetched_clang()
    assert not (fetched_prefix() / "half").exists()


def test_two_at_once_download_once(monkeypatch):
    waiting, said = threading.Event(), []

    def say(message):
        said.append(message.split()[0])
        if message.startswith("Waiting"):
            waiting.set()

    install_with(monkeypatch, lambda: waiting.wait(120))
    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(fetch.fetch_clang, [say, say])) == {fetched_clang()}
    assert sorted(said) == ["Fetching", "Waiting"]


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(EsError, match="ES_INLINER_CACHE"):
        fetch.fetch_clang(print)
