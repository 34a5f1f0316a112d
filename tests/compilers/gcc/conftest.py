import shutil

import pytest

from es.compilers.base import find_compiler
from es.distributed.local import LocalPool


@pytest.fixture(scope="session")
def gcc():
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    return find_compiler("gcc")


@pytest.fixture(scope="session")
def pool(gcc):
    with LocalPool(gcc, 2) as pool:
        yield pool


@pytest.fixture
def folder(gcc, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"
