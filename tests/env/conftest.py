import contextlib
import json
import shutil

import gymnasium
import pytest

from es.compilers.clang.corpus import Corpus
from es.corpus.preprocessed import gcc_corpus
from tests.support import C_SOURCES, make_corpus

# More values are live across the loop than there are registers, so the allocator must evict.
CROWDED = """
extern int next(int);
int crowded(int *v, int n) {
  int a = v[0], b = v[1], c = v[2], d = v[3], e = v[4], f = v[5], g = v[6], h = v[7];
  for (int i = 0; i < n; i++) {
    a += next(b) * h; b ^= c + i; c -= d * a; d += next(e); e ^= f << g; f += g / h; g -= a; h += c;
  }
  return a + b + c + d + e + f + g + h;
}
"""


@pytest.fixture(scope="session")
def crowded_corpus(toolchain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    (folder / "crowded.c").write_text(CROWDED)
    return Corpus(
        make_corpus(toolchain.clang, folder / "corpus", [folder / "crowded.c"]), toolchain
    )


@pytest.fixture(scope="session")
def gcc_database(tmp_path_factory):
    """A compile_commands.json that compiles two small files of the demo with gcc."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    folder = tmp_path_factory.mktemp("gcc")
    entries = [
        {"directory": str(folder), "file": str(file), "arguments": ["gcc", "-Os", "-c", str(file)]}
        for file in C_SOURCES
        if file.name in ("calendar.c", "text.c")
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture(scope="session")
def gcc_modules(gcc_database):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ES_INLINER_CACHE", str(gcc_database / "cache"))
        return gcc_corpus(gcc_database, None, 1)


@pytest.fixture
def make(corpus, crowded_corpus, request):
    """Makes an environment by its public name, and closes it after the test."""
    with contextlib.ExitStack() as stack:

        def make(kind, **settings):
            if kind == "GccOptions":
                settings = {"corpus": request.getfixturevalue("gcc_modules"), **settings}
                settings.setdefault("max_steps", 4)
            settings.setdefault("corpus", crowded_corpus if kind == "Eviction" else corpus)
            if kind == "Passes":
                settings = {"passes": ["sroa", "instcombine", "inline"], "max_steps": 4, **settings}
            return stack.enter_context(gymnasium.make(f"es.env:es/{kind}-v0", **settings))

        yield make


@pytest.fixture(params=["Inlining", "Eviction", "Passes"])
def kind(request):
    return request.param


@pytest.fixture
def started(make, kind):
    """Each environment, without wrappers, at the start of a short episode."""
    env = make(kind).unwrapped
    module = {"Eviction": "crowded.c", "GccOptions": "text.c"}.get(kind, "median.cpp")
    env.reset(seed=0, options={"module": module})
    return env
