import os

import pytest

from tests.recording.support import MAKEFILE, SOURCES, write


@pytest.fixture
def project(toolchain, tmp_path, monkeypatch):
    """The tiny project as the current folder, with `clang` and its tools first on PATH."""
    folder = tmp_path / "a project"
    write(folder, {**SOURCES, "Makefile": MAKEFILE})
    monkeypatch.chdir(folder)
    monkeypatch.setenv(
        "PATH", f"{toolchain.clang.resolve().parent}{os.pathsep}{os.environ['PATH']}"
    )
    for name in ("MAKEFLAGS", "MAKELEVEL"):
        monkeypatch.delenv(name, raising=False)
    return folder
