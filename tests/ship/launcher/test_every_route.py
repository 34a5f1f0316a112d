"""What must hold of a build, whichever way the policy reaches the compiler."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pytest

from es.binaries.sizes import object_sizes
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.facts import IrContents
from es.compilers.clang.plugin.build import find_plugin
from es.compilers.recorded import RecordedCommand
from es.jobs import Output
from es.policy.scope import Scope
from es.ship.ship import write_ship
from es.ship.survey import BuildSurvey, ShippedCompile, source_records
from tests.ship.launcher import support
from tests.ship.launcher.support import (
    ADD,
    MEDIAN,
    PICK,
    PROGRAMS,
    RAM_CODE,
    by_callee,
    copy_sources,
    es_cc,
    saved,
    succeed,
)
from tests.support import INLINE_ALL, INLINE_NONE, SOURCES, make_corpus


class Route:
    """Gives the words that compile under a policy, or a function that needs a corpus first."""

    def __init__(self, name, toolchain):
        self._name, self._toolchain, self._count = name, toolchain, 0
        self._plugin = find_plugin(toolchain) if name == "plugin" else None
        if name == "plugin" and self._plugin is None:
            pytest.skip("this clang cannot build the plugin")

    def under(self, policy, all_levels=False):
        if self._name == "job":
            return partial(self._as_job, policy, all_levels)
        if self._name == "ship":
            return partial(self._through_ship, policy, all_levels)
        if self._plugin:
            plugin = self._plugin.with_policy(policy, all_levels)
            return [self._toolchain.clang, f"-fpass-plugin={plugin}"]
        self._count += 1
        path = saved(policy, Path(f"policy{self._count}.json").absolute())
        return es_cc(path, f"--all_levels={all_levels}", self._toolchain.clang)

    def _module(self, path, flags):
        folder = make_corpus(self._toolchain.clang, Path(mkdtemp(dir=".")), [path], flags)
        (module,) = Corpus(folder, self._toolchain).modules
        return module

    def _through_ship(self, policy, all_levels, source, flags, cwd="."):
        path, folder = Path(cwd, source).absolute(), Path("ship").absolute()
        module = self._module(path, flags)
        module.__dict__["facts"] = replace(module.facts, source=str(path))
        root, words = Path(cwd).absolute(), [str(self._toolchain.clang), *flags, "-c", str(source)]
        seen = ShippedCompile(module.name, RecordedCommand(words, str(root), {}), str(path))
        survey = BuildSurvey(root, source_records(root, [seen])[0])
        write_ship(policy, [module], folder, all_levels=all_levels, survey=survey)
        return support.compiled([folder / "cc", self._toolchain.clang], source, flags, cwd=cwd)

    def _as_job(self, policy, all_levels, source, flags, cwd="."):
        path = Path(cwd, source).absolute()
        module = self._module(path, flags)
        share = apply(policy, replace(module.facts, source=str(path)), all_levels).policy
        job = replace(module.job(share, Output.OBJECT), source=str(path))
        Path("compiled.o").write_bytes(made := execute(job, self._toolchain).object)
        return made

    def by_name(self, *decisions):
        """On the channel, names come on top of a network."""
        policy = by_callee(*decisions)
        on_top = replace(policy, network=INLINE_NONE.network)
        return self.under(on_top if self._name == "channel" else policy)

    def inlining(self, inline, source, flags, all_levels=False, scope=None):
        """Inlines every call that it may, or none."""
        policy = INLINE_ALL if inline else INLINE_NONE
        if self._name in ("es_cc", "ship"):
            as_text = ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", "-"]
            ir = succeed(self._toolchain.clang, *flags, *as_text, source).stdout
            policy = by_callee(*((name, inline) for name in IrContents(ir.encode()).functions))
        return self.under(replace(policy, scope=scope), all_levels)


@pytest.fixture(
    params=["channel", "es_cc", "ship", "job", pytest.param("plugin", marks=pytest.mark.slow)]
)
def route(request, toolchain):
    return Route(request.param, toolchain)


def compiled(compiler, source=MEDIAN, flags=("-Oz",), **options):
    if callable(compiler):
        return compiler(source, flags, **options)
    return support.compiled(compiler, source, flags, **options)


def functions(made):
    return object_sizes(made, by_function=True).functions


@pytest.mark.slow
def test_inlining_everything_breaks_nothing(route, clang):
    source, flags = PROGRAMS / "hazards.cpp", ["-Oz", "-std=c++20", "-w"]
    assert "triple" in " ".join(functions(compiled([clang], source, flags)))
    scope = Scope(frozenset([source.name]), "program")  # Or es_cc would spare its recursion.
    made = compiled(route.inlining(True, source, flags, scope=scope), source, flags)
    assert "triple" not in " ".join(functions(made))
    succeed(clang, "--driver-mode=g++", "-fuse-ld=lld", "compiled.o", "-o", "program")
    succeed("./program")


@pytest.mark.parametrize("inline", [False, True])
def test_code_in_a_named_section_is_as_the_compiler_decides(route, clang, inline):
    Path("ram.c").write_text(RAM_CODE)
    plain = compiled([clang], "ram.c")
    assert set(functions(plain)) == {"burn", "update"}
    assert compiled(route.inlining(inline, "ram.c", ["-Oz"]), "ram.c") == plain


SECTIONS = {
    '__attribute__((section(".ramfunc")))': True,
    '__attribute__((section(".text.fast")))': True,
    '__attribute__((section(".text.reset")))': True,  # As -ffunction-sections would name it.
    '__attribute__((section(".text.split")))': True,
    '#pragma clang section text=".itcm"': True,
    '__attribute__((section(".text")))': False,
    '__attribute__((section(".text.unlikely")))': False,
    "__attribute__((cold))": False,
    '__attribute__((section(".config"))) int setting = 1;': False,
}


@pytest.mark.parametrize(("placement", "named"), SECTIONS.items())
def test_every_route_knows_the_same_named_sections(route, placement, named):
    """The plugin has its own copy of the rule, in C++."""
    helper = "static int helper(int x) { return x + 1; }"
    Path("a.c").write_text(f"{helper}\n{placement}\nint reset(int x) {{ return helper(x); }}\n")
    flags = ["-Oz", "-ffunction-sections"]
    made = compiled(route.inlining(False, "a.c", flags), "a.c", flags)
    assert ("helper" not in functions(made)) == named


def test_static_initialisers_are_not_a_named_section(route, clang):
    Path("a.cpp").write_text("int f();\nstatic int g() { return f(); }\nint x = g();\n")
    assert "_ZL1gv" in functions(compiled(route.inlining(False, "a.cpp", ["-Oz"]), "a.cpp"))


def test_files_at_o3_are_left_alone_unless_asked(route, clang):
    flags = ["-O3"]
    plain = compiled([clang], flags=flags)
    assert compiled(route.inlining(False, MEDIAN, flags), flags=flags) == plain
    assert compiled(route.inlining(False, MEDIAN, flags, all_levels=True), flags=flags) != plain


def test_static_functions_of_one_name_have_separate_decisions(route):
    compiler = route.by_name((PICK, "median.cpp", True), (PICK, "spans.cpp", False))
    assert PICK not in functions(compiled(compiler, MEDIAN))
    assert PICK in functions(compiled(compiler, MEDIAN.with_name("spans.cpp")))


def test_decisions_outlive_an_addition_a_renaming_and_a_move(route):
    compiler = route.by_name((PICK, "sources/median.cpp", True), (ADD, True))
    source = copy_sources("elsewhere/sources") / "median.cpp"
    added = "__attribute__((noinline)) int fresh(int x) { return x; }\n"
    source.write_text(source.read_text() + added)
    header = source.with_name("containers.h")
    header.write_text(header.read_text().replace("void add(", "void append("))
    source.write_text(source.read_text().replace(".add(", ".append("))
    made = functions(compiled(compiler, source.name, cwd=source.parent))
    assert PICK not in made
    assert {"_Z5freshi", "_ZN4ListIiE6appendERKi"} <= made.keys()


@pytest.mark.slow
def test_one_job_and_sixteen_give_the_same_objects(route):
    compiler = route.inlining(True, MEDIAN, ["-Oz"])
    if callable(compiler):
        pytest.skip("the pools have their own tests of this, and ship/ shares no state")
    built = []
    for jobs in (1, 16):
        Path("out").mkdir()
        with ThreadPoolExecutor(jobs) as threads:
            list(threads.map(lambda s: succeed(*compiler, "-Oz", "-c", s, cwd="out"), SOURCES[:3]))
        built.append({path.name: path.read_bytes() for path in Path("out").iterdir()})
        shutil.rmtree("out")
    assert len(built[0]) == 3
    assert built[0] == built[1]
