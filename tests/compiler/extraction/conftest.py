import pytest

from tests.compiler.extraction.support import Tree


@pytest.fixture
def tree(tmp_path, toolchain):
    return Tree(tmp_path, toolchain)
