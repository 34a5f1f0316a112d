import contextlib

import gymnasium
import pytest

from es.compilers.clang.corpus import Corpus
from tests.support import make_corpus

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


@pytest.fixture
def make(corpus, crowded_corpus):
    """Makes an environment by its public name, and closes it after the test."""
    with contextlib.ExitStack() as stack:

        def make(kind, **settings):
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
    env.reset(seed=0, options={"module": "crowded.c" if kind == "Eviction" else "median.cpp"})
    return env
