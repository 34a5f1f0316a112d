"""A policy for the standard library's code picks the same files on every route."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from es.compilers.clang.plugin.build import compile_flags
from es.policy.policy import TrainedOn
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from tests.lto_support import MODES, corpus_of, driver, with_lto
from tests.ship.launcher.support import by_callee, compiled, es_cc, saved, succeed
from tests.support import INLINE_NONE

SCOPED = replace(INLINE_NONE, trained_on=TrainedOn("22", "x86_64", "Oz", library_only=True))
LIBRARY = """
namespace std {
inline int plain(int x) { return x + 1; }
inline namespace __1 { struct box { int get() const & { return [] { return 2; }(); } }; }
}
namespace __gnu_cxx { inline int helper(int x) { return x + 3; } }
int use(std::box &b, int x) { return std::plain(x + b.get()) + __gnu_cxx::helper(x); }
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
    project = Project(corpus.modules, JobRunner(pool), LinkRunner(toolchain))
    build = project.summary(project.build(SCOPED))
    assert build.left_alone == {"half.cpp": "little code from the C++ standard library"}


@pytest.mark.parametrize("mode", MODES)
def test_the_launcher_leaves_lto_alone_and_says_so(clang, mode):
    Path("most.cpp").write_text(TEXTS["most.cpp"])
    flags = ["-Oz", f"-flto={mode}"]
    launcher = es_cc(saved(SCOPED, "policy.json"), clang)
    done = succeed(*launcher, *flags, "-c", "most.cpp", "-o", "launched.o")
    assert "leaves LTO builds to the compiler" in done.stderr
    assert Path("launched.o").read_bytes() == compiled([clang], "most.cpp", flags)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_the_plugin_leaves_lto_alone(toolchain, plugin, mode):
    Path("most.cpp").write_text(TEXTS["most.cpp"])

    def built(policy=None):
        path = policy and plugin.with_policy(policy)
        flags = [*compile_flags(path), f"-Wl,--load-pass-plugin={path}"] if path else []
        options = ["-Oz", f"-flto={mode}", "-fPIC", "-shared", "-nostdlib", *flags]
        succeed(*driver(toolchain), *options, "most.cpp", "-o", "most.so")
        return Path("most.so").read_bytes()

    assert built(SCOPED) == built() != built(INLINE_NONE)


def test_the_evaluation_leaves_lto_alone(toolchain, pool, tmp_path):
    corpus = with_lto(corpus_of(toolchain, tmp_path, {"most.cpp": LIBRARY}), toolchain, "thin")
    project = Project(corpus.modules, JobRunner(pool), LinkRunner(toolchain))
    build = project.summary(project.build(SCOPED))
    assert build.left_alone == {"most.cpp": "built with LTO"}
    assert build.linked_bytes == project.baseline.linked_bytes


def test_decisions_tuned_on_top_were_measured_on_every_file(clang):
    tuned = replace(SCOPED, decisions=by_callee(("absent", True)).decisions)
    assert changed_by(es_cc(saved(tuned, "policy.json"), clang), clang) == list(TEXTS)
