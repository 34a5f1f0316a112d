import os

import pytest

from es.compilers.gcc.toolchain import find_toolchain
from es.distributed.local import LocalPool
from tests.search.order.support import GCC


@pytest.fixture(scope="module")
def enter(toolchain, tmp_path_factory):
    """Makes a new folder the current one, with `clang` and its tools first on PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{toolchain.clang.resolve().parent}{os.pathsep}{os.environ['PATH']}")

        def enter():
            (folder := tmp_path_factory.mktemp("order") / "a project").mkdir()
            patch.chdir(folder)
            return folder

        yield enter


@pytest.fixture(scope="module")
def gcc_pool():
    with LocalPool(find_toolchain(GCC.split()[0]), 1) as pool:
        yield pool
