"""What users forbid, and what their own commands say."""

import json
from dataclasses import replace

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.errors import InputError
from es.policy.file import read_policy
from es.project.linker import LinkRunner
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.runs.directory import RunDirectory
from es.runs.runner import JobRunner
from es.safety.placement import code_sections
from es.search.limits import find_limits
from es.search.run import Tuning
from es.search.settings import TuningSettings
from tests.lto_support import corpus_of, with_lto
from tests.protection_support import CORTEX_M4, board_script
from tests.support import run, script
from tests.tuning_support import GC_LINK, choice, deciding, helper, inlined, once, source

NAMES = ("first", "second", "fragile", "fourth", "fifth")


def test_a_protection_holds_calls_of_a_function_and_inside_it(tune, project):
    corpus = project({"a.cpp": once("inner", entry="timer_isr") + once("guarded", "free_one")})
    protections = ("*_isr", "guarded")
    assert inlined(tune(corpus, 12, keep_functions=protections)) == {"free_one"}
    with pytest.raises(InputError, match="'typo' matches no function"):
        tune(corpus, 12, keep_functions=("typo",))


DEEP = "void use(char*); inline int deep(int x) { char b[400]; use(b); use(b + x); return b[x]; }"


def test_the_cap_on_stack_frames_is_kept(tune, project):
    corpus = project(
        {"a.cpp": source(DEEP, "int other(int x) { return deep(x) + 1; }") + once("flat")}
    )
    assert inlined(tune(corpus, 12)) == {"deep", "flat"}
    assert inlined(tune(corpus, 12, max_stack_growth=64)) == {"flat"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "thin"])
def test_the_cap_on_stack_frames_is_kept_under_lto(toolchain, engine_for, project, mode):
    calls = "int entry(int x) { return deep(x) + deep(x + 1); }"
    corpus = with_lto(project({"a.cpp": source(DEEP, calls)}), toolchain, mode)
    engine = replace(engine_for(corpus, GC_LINK), outputs=TuningSettings(budget=Budget()).outputs)
    build = engine.build(deciding({choice("deep"): True}))
    function, growth = find_limits(engine, {}, None).largest_growth(build)
    assert function == "entry" and growth >= 400 - 16
    assert "frame of entry grows" in find_limits(engine, {}, 64).violation(build).message
    assert find_limits(engine, {}, growth).violation(build) is None


@pytest.mark.slow
def test_added_lto_spares_an_object_that_the_script_places(toolchain, tune, tmp_path):
    script_path = board_script(tmp_path, "*ram.c.o(.text*)")
    files = {
        "ram.c": "void erase(unsigned a) { *(volatile unsigned *)0x40020000 = a; }",
        "step.c": "unsigned step(unsigned a, unsigned b) { return b ? a / b * 77 : a + 1; }",
        "main.c": "unsigned step(unsigned, unsigned); void erase(unsigned);"
        "int main(void) { for (unsigned i = 0;; i = step(i, 0)) erase(i); }",
        "start.c": "int main(void); void reset(void) { main(); }",
    }
    corpus = corpus_of(toolchain, tmp_path, files, [*CORTEX_M4, "-Oz"])
    link = f"{toolchain.tool('ld.lld')} --gc-sections -T {script_path} {{objects}} -o {{output}}"
    tuning = tune(corpus, Budget(max_builds=4), link=link, allow=frozenset({"lto"}))
    assert tuning.policy.options == {"lto": "full"}
    assert tuning.policy.file_options == {"ram.c": {"lto": None}, "start.c": {"lto": None}}
    assert code_sections(tuning.written.elf) == {".ramcode", ".text"}


@pytest.mark.slow
def test_a_mach_o_link_is_told_of_its_own_flag(toolchain, tune, tmp_path):
    text = "volatile int v; int main(void) { return v; } void unused(void) { %s }"
    text %= "v = v * v + 77;" * 20
    (tmp_path / "a.c").write_text(text)
    command = "clang --target=arm64-apple-macos12 -Oz -c a.c"
    entry = {"directory": str(tmp_path), "file": "a.c", "command": command}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    folder, clang = tmp_path / "corpus", f"--clang_path={toolchain.clang}"
    run("es_corpus", f"--compile_commands={tmp_path}", f"--output_path={folder}", clang)
    corpus = Corpus(folder, toolchain)
    linker = toolchain.tool("ld64.lld") or pytest.skip("ld64.lld is not installed")
    link = f"{linker} -arch arm64 -platform_version macos 12 12 {{objects}} -o {{output}}"
    assert "-Wl,-dead_strip" in tune(corpus, 12, link=link).view.measured.unused_flags


@pytest.mark.slow
def test_a_failed_check_is_bisected_to_its_decision(tune, project):
    check = "grep -q fragile {output} || { echo 'test 7 failed'; exit 3; }"
    tuning = tune(project({"a.cpp": once(*NAMES)}), 24, check=check)
    assert inlined(tuning) == set(NAMES) - {"fragile"}
    assert (
        "exited with 3 and printed:\ntest 7 failed\nAt fault: inlining fragile." in tuning.said[0]
    )


def test_a_decision_that_breaks_the_link_is_bisected_too(tune, project):
    link = GC_LINK.replace("ld.lld", "ld.lld --defsym=alias=fragile")
    tuning = tune(project({"a.cpp": once(*NAMES)}), 24, link=link)
    assert inlined(tuning) == set(NAMES) - {"fragile"}
    assert "At fault: inlining fragile." in tuning.said[0]


@pytest.mark.slow
def test_a_decision_that_breaks_a_compile_is_bisected_too(tune, project):
    trap = (
        '__attribute__((error("constant"))) void trap();\n'
        "inline int fragile(int x) { int y = sink(sink(sink(1)));"
        "if (__builtin_constant_p(x)) trap(); return y + x; }\n"
        "int other() { return fragile(3) + 1; }"
    )
    tuning = tune(project({"a.cpp": source(trap) + once("first", "second")}), 24)
    assert inlined(tuning) == {"first", "second"}
    assert "a.cpp failed to compile" in tuning.said[0]


def test_a_check_that_the_plain_build_fails_is_refused(tune, project):
    with pytest.raises(InputError, match=r"(?s)no such test.*plain build"):
        tune(project({"a.cpp": once("one")}), 12, check="echo no such test {output}; false")


def test_a_check_that_hangs_counts_as_failed(tmp_path):
    check = UserCommand("--check_command", "sleep 1000; : {output}", seconds=0.05)
    assert "ran past --check_deadline" in check.failure(tmp_path / "image")


def test_the_size_command_is_the_judge(tune, project):
    corpus = project({"a.cpp": once("one", "two")})
    assert tune(corpus, 12, size="echo 0x100 {output}").policy.is_compiler
    tuning = tune(corpus, 12, size="wc -c '{output}'")
    assert inlined(tuning) == {"one", "two"}
    assert (
        tuning.written.linked_bytes > sum(tuning.written.sizes.values()) + 300
    )  # Headers count too.


@pytest.mark.parametrize(
    "command", ["echo 12 34", "echo lots", "echo 12; false", "echo -5", "true"]
)
def test_a_size_that_is_not_one_number_is_refused(toolchain, tmp_path, command):
    linker = LinkRunner(toolchain, size_command=f": {{output}}; {command}")
    with pytest.raises(InputError, match="print one number"):
        linker.size(tmp_path / "image")


@pytest.mark.slow
def test_a_link_that_stops_working_keeps_the_best_so_far(tune, project, tmp_path):
    out = tmp_path / "out"
    link = f"grep -qs callee {out}/policy.json && echo licence $((6 * 7)) expired || {GC_LINK}"
    users = "".join(f"int use{i}(int x) {{ return twice(x) + {i}; }}\n" for i in range(2))
    corpus = project({"a.cpp": once("one") + source(helper("twice"), users)})
    with pytest.raises(InputError, match="licence 42 expired"):
        tune(corpus, 20, out, link=link.replace("--gc-sections", ""))
    assert len(read_policy(out / "policy.json").decisions) == 1


def test_an_image_that_overflows_its_flash_is_tuned_until_it_fits(tune, project, tmp_path):
    corpus = project({"a.cpp": once(*NAMES)}, ["--target=thumbv7em-none-eabi"])
    layout = tmp_path / "flash.ld"
    link = f"{GC_LINK} -T {layout}"

    def tuned_for(length):
        layout.write_text(
            f"MEMORY {{ FLASH : ORIGIN = 0, LENGTH = {length} }}\n"
            "SECTIONS { .text : { *(.text*) } > FLASH /DISCARD/ : { *(.ARM.exidx*) } }"
        )
        return tune(corpus, 6, link=link)

    plain = tuned_for(9999).project.baseline
    tuning = tuned_for(plain.linked_bytes - 2)
    assert plain.fits and not tuning.project.baseline.fits
    assert tuning.written.fits


@pytest.mark.slow
def test_code_for_speed_and_in_named_sections_is_left_alone(tune, project, toolchain):
    in_ram = '__attribute__((section(".ramfunc"))) int ram(int x) { return near(x) + 1; }'
    files = {"ram.cpp": source(helper("near"), in_ram), "fast.cpp": once("hot", entry="fast")}
    path = project({**files, "a.cpp": once("one"), "b.cpp": once("two", entry="b")}).path
    (path / "fast.cpp.cmd").write_bytes(
        (path / "fast.cpp.cmd").read_bytes().replace(b"-Oz", b"-O3")
    )
    tuning = tune(Corpus(path, toolchain), 20)
    assert inlined(tuning) == {"one", "two"}
    assert tuning.comparison().projects[0].policy.left_alone == {
        "ram.cpp": "holds code in a named section",
        "fast.cpp": "built at -O3",
    }


def test_a_c_inline_function_without_a_definition_stays_inlined(tune, project):
    stores = "".join(f"p[{9 * i}] = {1000003 * (i + 1)};" for i in range(6))
    users = "".join(f"void use{i}(int* p) {{ fill(p); p[1] = {i}; }}\n" for i in range(12))
    text = f"inline void fill(int* p) {{ {stores} }}\n{users}"
    defined = "static " + text.replace("fill", "spill").replace("use", "other")
    callees = tune(project({"a.c": text + defined}), 20).policy.decisions.callees
    assert {function.name: inline for function, inline in callees.items()} == {"spill": False}


def test_no_decision_overrides_noinline_optnone_features_or_recursion(engine_for, project):
    held = {
        "never": "__attribute__((noinline))",
        "untouched": "__attribute__((optnone, noinline))",
        "wide": '__attribute__((target("avx2")))',
    }
    functions = [helper(name, linkage=f"{attribute} inline") for name, attribute in held.items()]
    functions += [
        helper("plain"),
        "__attribute__((returns_twice)) int setjmp(void*);\n",
        "inline int jumps(void* p) { return setjmp(p) + 1; }\n",
        "inline int again(int x) { return x ? sink(again(x - 1)) : 0; }\n",
        "int entry(int x) { return never(x) + untouched(x) + wide(x)"
        " + jumps(&x) + again(x) + plain(x); }",
    ]
    engine = engine_for(project({"a.cpp": source(*functions)}, ["--target=x86_64-linux-gnu"]))
    everything = {choice(function.name): True for function in engine.catalog.linkage}
    left = {function.name for function in engine.build(deciding(everything), engine.baseline).sizes}
    assert left == {*held, "jumps", "again", "entry"}


def test_a_compiler_that_ignores_the_attributes_is_an_error(project, toolchain, tmp_path):
    body = (
        "for word; do shift; case $word in -forceattrs-csv-path=*) word=-inline-deferral=0;; esac\n"
        f'set -- "$@" "$word"; done\nexec {toolchain.clang} "$@"'
    )
    deaf = find_toolchain(script(tmp_path / "clang", body))
    modules, settings = project({"a.cpp": once("one")}).modules, TuningSettings(budget=Budget(12))
    with LocalPool(deaf, 1) as pool, RunDirectory(tmp_path / "out", {}) as directory:
        engine = Project(modules, JobRunner(pool), LinkRunner(toolchain), outputs=settings.outputs)
        tuning = Tuning(engine, settings, directory, print)
        tuning.begin()
        with pytest.raises(InputError, match="ignores"):
            next(tuning.rounds())
