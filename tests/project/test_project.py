import subprocess
from dataclasses import replace

import pytest

from es.comparison import threshold_summary
from es.compilers.clang.execute import file_text_bytes
from es.distributed.local import LocalPool
from es.jobs import Output
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import COMPILER, Policy, TrainedOn
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.safety.protecting import find_protections
from tests.lto_support import MODES, corpus_of, driver, link_stage_corpus, program_linker, with_lto
from tests.support import INLINE_ALL, INLINE_NONE, SIZE_FLAGS, SOURCES, randomised

CALL = "static int tiny(int x) { return x + 1; }\nint f(int x) { return tiny(x); }\n"
# Only the link can inline these calls.
APART = {
    "main.c": "void far(int); volatile int port; int main(int n, char **v) { far(n); far(-n); }",
    "far.c": "extern volatile int port; void far(int x) { " + "port = x;" * 12 + " }",
}


def project_of(corpus, pool, linker, **options):
    return Project(corpus.modules, JobRunner(pool), linker, **options)


def summary(project, policy=COMPILER):
    return project.summary(project.build(policy))


def test_the_compiler_as_a_policy_costs_no_more_compiles(corpus, toolchain, pool):
    project = project_of(corpus, pool, LinkRunner(toolchain), outputs=Output.FUNCTION_SIZES)
    assert summary(project, COMPILER) == project.summary(project.baseline)
    assert project.runner.compiles == len(corpus.modules)
    assert 0 < sum(summary(project).function_bytes.values()) < summary(project).object_bytes


@pytest.mark.parametrize(
    ("text", "level", "all_levels", "reason"),
    [
        (CALL, "-O3", False, "built at -O3"),
        (CALL, "-O3", True, None),
        (CALL + '__attribute__((section(".ram"))) void g() {}', "-Oz", True, "named section"),
    ],
)
def test_what_is_left_alone(toolchain, pool, tmp_path, text, level, all_levels, reason):
    corpus = corpus_of(toolchain, tmp_path, {"a.c": text}, [level])
    project = project_of(corpus, pool, LinkRunner(toolchain), all_levels=all_levels)
    build = summary(project, INLINE_NONE)
    assert (build.linked_bytes == project.baseline.linked_bytes) == bool(reason)
    assert reason in build.left_alone["a.c"] if reason else not build.left_alone


def test_a_policy_for_cxx_leaves_c_alone(corpus, toolchain, pool):
    policy = replace(INLINE_NONE, trained_on=TrainedOn("22", "", "Oz", cxx_only=True))
    build = summary(project_of(corpus, pool, LinkRunner(toolchain)), policy)
    assert build.left_alone == {"scramble.c": "written in C"}


def test_a_module_that_fails_is_left_out_and_named(toolchain, pool, tmp_path):
    corpus = corpus_of(toolchain, tmp_path, {"a.c": CALL, "b.c": "int g;"})
    corpus.modules[1].file(".cmd").write_text("-cc1\0-no-such-flag")
    build = threshold_summary(find_protections(project_of(corpus, pool, LinkRunner(toolchain))), 25)
    assert list(build.module_bytes) == ["a.c"] and "-no-such-flag" in build.failures["b.c"]


@pytest.mark.parametrize("mode", MODES)
def test_a_threshold_and_a_decision_by_callee_reach_the_link(toolchain, pool, tmp_path, mode):
    corpus = with_lto(corpus_of(toolchain, tmp_path, APART), toolchain, mode)
    project = project_of(corpus, pool, program_linker(toolchain), outputs=Output.FUNCTION_SIZES)
    named = summary(project, Policy(decisions=Decisions({FunctionKey("far"): True})))
    assert "far" in summary(project).function_bytes
    assert "far" not in named.function_bytes
    assert (
        "far" not in summary(project, Policy(options={"inline-threshold": "1000"})).function_bytes
    )
    assert named.caveat is None


@pytest.mark.slow
def test_a_threshold_reaches_a_webassembly_link(toolchain, pool, tmp_path):
    wasm_ld = toolchain.tool("wasm-ld")
    if not (wasm_ld and toolchain.tool("llvm-size")):
        pytest.skip("wasm-ld or llvm-size is not installed")
    corpus = corpus_of(toolchain, tmp_path, APART)
    for module in corpus.modules:
        flags = ["--target=wasm32", "-Oz", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c"]
        source = tmp_path / module.name
        subprocess.run([toolchain.clang, *flags, source, "-o", module.file(".bc")], check=True)
        module.file(".cmd").write_text("-cc1\0-triple\0wasm32\0-Oz")
    linker = LinkRunner(
        toolchain, f"{wasm_ld} --no-entry --export=__main_argc_argv {{objects}} -o {{output}}"
    )
    project = project_of(with_lto(corpus, toolchain, "full"), pool, linker)
    assert (
        threshold_summary(find_protections(project), 1000).linked_bytes
        > project.baseline.linked_bytes
    )


def test_without_a_plugin_the_link_is_said_to_have_no_policy(corpus, toolchain, monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    with LocalPool(toolchain, 1) as pool:
        project = project_of(with_lto(corpus, toolchain, "thin"), pool, LinkRunner(toolchain))
        build = summary(project, INLINE_NONE)
    assert "compile step only" in build.caveat and build.linked_bytes


def test_a_has_thinlto_corpus_measures_as_its_own_link(toolchain, pool, tmp_path):
    corpus = link_stage_corpus(toolchain, tmp_path / "corpus")
    project = project_of(corpus, pool, program_linker(toolchain))
    assert project.baseline.linked_bytes == file_text_bytes(corpus.path / "program", toolchain)
    assert summary(project, INLINE_NONE).linked_bytes > project.baseline.linked_bytes


@pytest.mark.slow
def test_the_users_thinlto_cache_hides_no_policy(toolchain, pool, plugin, tmp_path):
    corpus = with_lto(corpus_of(toolchain, tmp_path, APART), toolchain, "thin")
    command = f"{program_linker(toolchain).link.name} -Wl,--thinlto-cache-dir={tmp_path}/cache"
    project = project_of(corpus, pool, LinkRunner(toolchain, command))
    kept, inlined = summary(project, INLINE_NONE), summary(project, INLINE_ALL)
    assert kept.linked_bytes < inlined.linked_bytes and inlined.caveat is None


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_what_is_measured_under_lto_is_what_ships(corpus, network, pool, plugin, tmp_path, mode):
    toolchain = plugin.toolchain
    pairs = {(FunctionKey("_ZL4picki", "median.cpp"), FunctionKey("scramble")): True}
    policy = replace(randomised(network), decisions=Decisions(pairs=pairs))
    project = project_of(with_lto(corpus, toolchain, mode), pool, program_linker(toolchain))
    build, shipped = summary(project, policy), plugin.with_policy(policy)

    flags = [f"-flto={mode}", f"-fpass-plugin={shipped}", f"-Wl,--load-pass-plugin={shipped}"]
    program = tmp_path / "program"
    subprocess.run([*driver(toolchain), *SIZE_FLAGS, *flags, *SOURCES, "-o", program], check=True)
    subprocess.run([program], check=True)
    assert build.caveat is None
    assert (
        build.linked_bytes == file_text_bytes(program, toolchain) != project.baseline.linked_bytes
    )
