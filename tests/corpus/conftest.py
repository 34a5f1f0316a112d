import pytest

from tests.corpus.support import Tree


@pytest.fixture
def tree(tmp_path, toolchain):
    return Tree(tmp_path, toolchain)
