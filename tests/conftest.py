import os
import shutil
import signal

import numpy as np
import pytest

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.plugin.build import find_headers, require_plugin
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.jobs import Output
from es.policy.initial import initial_network
from tests.support import C_SOURCES, OZ_RULE, make_corpus


def pytest_configure():
    # Or a test that compares two runs would compare the first with itself.
    os.environ["ES_INLINER_CACHE_MB"] = "0"
    # Under nohup or in a background job these are ignored, and the commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def toolchain():
    return find_toolchain(os.environ.get("CLANG"))


@pytest.fixture(scope="session")
def second_toolchain(toolchain):
    """Another major version of clang, for slow tests."""
    for major in (19, 22):
        if major != toolchain.major and shutil.which(f"clang-{major}"):
            return find_toolchain(f"clang-{major}")
    pytest.skip("no second clang (clang-19 or clang-22) is on PATH")


@pytest.fixture(scope="session")
def plugin(toolchain):
    """The pass plugin, for slow tests. With the headers at hand, it must build."""
    try:
        find_headers(toolchain)
    except PluginUnavailableError:
        pytest.skip("LLVM's headers are not installed")
    return require_plugin(toolchain, retry=True)


@pytest.fixture(scope="session")
def corpus_path(toolchain, tmp_path_factory):
    """tests/sources, a whole program of five modules. Tests must not change it."""
    return make_corpus(toolchain.clang, tmp_path_factory.mktemp("corpora") / "small")


@pytest.fixture(scope="session")
def corpus(corpus_path, toolchain):
    return Corpus(corpus_path, toolchain)


@pytest.fixture(scope="session")
def c_corpus(toolchain, tmp_path_factory):
    """The demo's C program without LTO. Its functions run out of registers."""
    folder = tmp_path_factory.mktemp("corpora") / "logger"
    return Corpus(make_corpus(toolchain.clang, folder, C_SOURCES), toolchain)


@pytest.fixture(scope="session")
def network(corpus, toolchain):
    """An untrained network fitted to the corpus."""
    jobs = [module.job(OZ_RULE, Output.OBSERVATIONS) for module in corpus.modules]
    seen = [execute(job, toolchain).observations for job in jobs]
    seen = [observations for observations in seen if observations.data]
    rows = np.concatenate([feature_rows(observations) for observations in seen])
    return initial_network(seen[0].feature_names, rows, (16, 8), seed=0)


@pytest.fixture(scope="session")
def pool(toolchain):
    with LocalPool(toolchain, 2) as pool:
        yield pool
