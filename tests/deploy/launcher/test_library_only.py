"""A policy for the standard library's code picks the same files on every route."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from es.compiler.plugin.build import compile_flags
from es.measure.builds import Project
from es.measure.link import Linker
from es.measure.runner import JobRunner
from es.policy.policy import TrainedOn
from tests.deploy.launcher.support import by_callee, compiled, es_cc, saved
from tests.lto_support import corpus_of
from tests.support import INLINE_NONE

SCOPED = replace(INLINE_NONE, trained_on=TrainedOn("22", "x86_64", "Oz", library_only=True))
LIBRARY = """
namespace std {
inline int plain(int x) { return x + 1; }
inline namespace __1 { struct box { int get() const & { return [] { return 2; }(); } }; }
}
namespace __gnu_cxx { inline int helper(int x) { return x + 3; } }
int use(std::box &b) { return std::plain(b.get()) + __gnu_cxx::helper(b.get()); }
"""
# Four functions are the library's, and `use` is not.
OWN = [
    "namespace St { int a() { return 1; } }",
    "int Stack() { return 2; }",
    "int c() { return 3; }",
]
TEXTS = {"most.cpp": LIBRARY + "\n".join(OWN[:2]), "half.cpp": LIBRARY + "\n".join(OWN)}


def changed_by(compiler, clang, **options):
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    return [n for n in TEXTS if compiled(compiler, n, **options) != compiled([clang], n)]


def test_the_launcher(clang):
    assert changed_by(es_cc(saved(SCOPED, "policy.json"), clang), clang) == ["most.cpp"]
    assert sorted(path.name for path in Path().glob("*.o*")) == ["compiled.o"]


def test_the_launcher_in_a_build_that_ignores_sigterm(clang):
    def ignore():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    launcher = es_cc(saved(SCOPED, "policy.json"), clang)
    assert changed_by(launcher, clang, preexec_fn=ignore, timeout=60) == ["most.cpp"]


@pytest.mark.slow
def test_the_plugin(clang, plugin):
    assert changed_by([clang, *compile_flags(plugin.with_policy(SCOPED))], clang) == ["most.cpp"]


def test_the_evaluation(toolchain, pool, tmp_path):
    corpus = corpus_of(toolchain, tmp_path, TEXTS)
    build = Project(corpus.modules, JobRunner(pool), Linker(toolchain)).with_policy(SCOPED)
    assert build.left_alone == {"half.cpp": "little code from the C++ standard library"}


def test_decisions_tuned_on_top_were_measured_on_every_file(clang):
    tuned = replace(SCOPED, decisions=by_callee(("absent", True)).decisions)
    assert changed_by(es_cc(saved(tuned, "policy.json"), clang), clang) == list(TEXTS)
