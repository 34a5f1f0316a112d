import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_a_build_folder(tmp_path, monkeypatch, toolchain):
    """The es_* commands and the tests' clang are on PATH, and ccache has a store of its own."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("CCACHE_", "MAKE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache-store"))
    folders = [toolchain.clang.resolve().parent, Path(sys.executable).parent]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


@pytest.fixture
def clang(toolchain):
    return str(toolchain.clang)
