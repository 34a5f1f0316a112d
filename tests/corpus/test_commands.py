import json
import shlex
import subprocess

import pytest

from es.compiler.answers import Recorder, network_answerer
from es.compiler.binaries.sizes import text_bytes
from es.compiler.channel import Channel, channel_flags
from es.compiler.execute import execute
from es.compiler.job import Output
from es.compiler.process import LimitedProcess
from es.corpus.selection import Selection
from es.errors import InputError
from tests.corpus.support import names, notes, skips
from tests.support import OZ_RULE, SIZE_FLAGS, SOURCES, script

SPANS = str(next(source for source in SOURCES if source.name == "spans.cpp"))


def test_both_forms_of_entry_and_odd_paths_are_imported(tree):
    files = ["my src/café.c", 'it\'s "$HOME" #1.c']
    tree.write("in c$/a b.h", "")
    for file in files:
        tree.write(file, '#include "a b.h"\nint f(void) { return sizeof TEXT; }')
    first, second = (tree.entry(file, "-Iin c$", '-DTEXT="a\\n b"') for file in files)
    second["command"] = shlex.join(second.pop("arguments"))
    database = tree.database([])
    text = json.dumps([first, second], indent=1, ensure_ascii=False)
    database.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert names(tree.extract(database)) == files
    tree.extract(database)
    assert tree.written.unchanged == 2


@pytest.mark.parametrize("flags", [[], ["-g"], ["-O2", "-fexceptions"]])
def test_replay_gives_the_original_object(tree, flags):
    flags = [*SIZE_FLAGS, *flags]
    (module,) = tree.extract([tree.entry(SPANS, *flags)]).modules
    assert "-ffunction-sections" in module.flags
    assert tree.replay(module) == tree.compile(SPANS, *flags, output="a.o").read_bytes()


@pytest.mark.parametrize(
    "flags",
    ["--target=riscv32-none-elf -march=rv32imc", "--target=wasm32", "--target=arm64-apple-macos"],
)
def test_replay_gives_the_original_object_of_another_target(tree, flags):
    original = tree.compile("a.c", *flags.split()).read_bytes()
    (module,) = tree.extract([tree.entry("a.c", *flags.split())]).modules
    tree.run(tree.clang, *module.flags, "-x", "ir", module.bitcode.path, "-o", "replayed.o")
    assert (tree.path / "replayed.o").read_bytes() == original


@pytest.mark.parametrize("flags", [[], ["-flto=thin"]])
def test_replay_asks_the_questions_of_the_source_compile(tree, flags):
    (module,) = tree.extract([tree.entry(SPANS, *flags)]).modules
    recorder = Recorder(network_answerer(OZ_RULE.network))
    command = [tree.clang, "-Oz", *flags, "-c", SPANS, *channel_flags("channel")]
    with (
        Channel(tree.path / "channel") as channel,
        LimitedProcess(command, tree.path, 60, channel.hang_up),
    ):
        assert channel.serve(recorder) > 10
    replayed = execute(module.job(OZ_RULE, Output.OBSERVATIONS), tree.toolchain)
    assert replayed.observations == recorder.observations


def test_one_source_twice_and_two_of_one_name_are_distinct(tree):
    tree.write("a/util.c", "int f(void) { return N; }")
    tree.write("b/util.c")
    entries = [tree.entry("a/util.c", f"-DN={n}") for n in (1, 2, 2)] + [tree.entry("b/util.c")]
    corpus = tree.extract(entries)
    assert [module.source for module in corpus.modules] == ["a/util.c", "a/util.c", "b/util.c"]
    assert len({module.bitcode.digest for module in corpus.modules}) == 3
    assert skips(corpus) == {"a/util.c": "an earlier entry compiles it in the same way"}


def test_the_last_level_counts_and_can_be_overridden(tree):
    tree.write("a.c")
    assert tree.extract([tree.entry("a.c", "-O2")]).modules[0].level == "O2"
    corpus = tree.extract([tree.entry("a.c", "-O0")], level="Oz")
    assert tree.replay(corpus.modules[0]) == tree.compile("a.c").read_bytes()
    assert "compiled at -Oz" in notes(corpus)


@pytest.mark.parametrize(
    "flags",
    [
        "-MD -MF x.d -MT a.o -MP -g -gsplit-dwarf -Wall -Werror",
        "-Wp,-MMD,x.d -MJ x.d -save-temps -ftime-trace -fstack-usage -fsave-optimization-record",
        "--serialize-diagnostics x.d -fmodules -fmodules-cache-path=cache -fembed-bitcode",
        "-Xclang -dependency-file -Xclang x.d -Xclang -MT -Xclang a.o -fpass-plugin=gone.so",
    ],
)
def test_nothing_is_written_into_the_tree(tree, flags):
    tree.write("a.c", "#include <stddef.h>\nint pair[] = X; int f(int i) { return pair[i]; }")
    tree.write("x.d", "earlier")
    database = tree.database([tree.entry("a.c", "-DX={1,2}", *flags.split())])
    before = tree.listing()
    (module,) = tree.extract(database).modules
    replayed = tree.replay(module)
    assert tree.listing() == before
    assert b"\0X={1,2}\0" in module.file(".cmd").read_bytes()
    assert text_bytes(replayed) == text_bytes(tree.compile("a.c", "-DX={1,2}").read_bytes())


def test_coverage_notes_stay_out_of_the_tree(tree):
    tree.write("a.c")
    database = tree.database([tree.entry("a.c", "--coverage")])
    before = tree.listing()
    tree.replay(tree.extract(database).modules[0])
    assert tree.listing() == before


def test_a_header_listed_for_an_editor_is_not_called_precompiled(tree):
    tree.write("a.h", "int f(void);")
    tree.write("a.c", "int f(void) { return 3; }")
    corpus = tree.extract([tree.entry("a.h"), tree.entry("a.c")])
    assert skips(corpus) == {"a.h": "a header gives no object"}


def test_units_that_define_and_import_a_cxx_module_are_modules_too(tree):
    tree.write("m.cppm", "export module m; export int triple(int x) { return 3 * x; }")
    tree.write("user.cpp", "import m; int f(int x) { return triple(x); }")
    making = tree.entry("m.cppm", "-std=c++20", "-fmodule-output=m.pcm")
    tree.run(*making["arguments"])
    corpus = tree.extract([making, tree.entry("user.cpp", "-std=c++20", "-fmodule-file=m=m.pcm")])
    assert [module.source for module in corpus.modules] == ["m.cppm", "user.cpp"]


@pytest.mark.parametrize("state", ["built", "unbuilt", "stale"])
def test_a_precompiled_header(tree, state):
    header = tree.write("all.h", "static int three(void) { return 3; }")
    tree.write("a.c", "int f(void) { return three(); }")
    making = tree.entry("all.h", "-x", "c-header")
    making["arguments"][-1] = "made.pch"
    if state != "unbuilt":
        tree.run(*making["arguments"])
    if state == "stale":
        header.write_text("static int three(void) { return 333; }")
    entries = [making, tree.entry("a.c", "-include-pch", "made.pch")]
    corpus = tree.extract(entries)
    assert tree.replay(corpus.modules[0]) == tree.compile("a.c", "-include", "all.h").read_bytes()
    assert skips(corpus) == {"all.h": "it makes a precompiled header"}
    header.write_text("static int three(void) { return 33333; }")
    tree.extract(entries)
    assert tree.written.made == 1


def test_what_gives_no_module_is_skipped_with_the_reason(tree):
    for name, text in {"a.c": None, "b.S": "", "c.c": '#include "made.h"', "d.c": "int"}.items():
        tree.write(name, text)
    link = {**tree.entry("a.o"), "arguments": [tree.clang, "a.o", "-o", "app"]}
    generator = script(tree.path / "generate", "touch ran")
    generate = {**tree.entry("a.c"), "arguments": [str(generator), "a.c"]}
    corpus = tree.extract([*map(tree.entry, ["a.c", "b.S", "c.c", "d.c", "e.c"]), link, generate])
    reasons = skips(corpus)
    assert names(corpus) == ["a.c"]
    assert sorted(reasons) == ["b.S", "c.c", "d.c", "e.c"]
    assert "assembly" in reasons["b.S"]
    assert "made.h is not found; if it is generated" in reasons["c.c"]
    assert "d.c:1:4: error" in reasons["d.c"]
    assert "does not exist" in reasons["e.c"]
    assert not (tree.path / "ran").exists()


@pytest.mark.parametrize(("flag", "mode"), [("-flto", "full"), ("-flto=thin", "thin")])
def test_lto_is_kept(tree, flag, mode):
    tree.write("a.c")
    (module,) = tree.extract([tree.entry("a.c", flag)]).modules
    assert module.lto == mode
    assert tree.replay(module).startswith(b"BC")


def test_gcc_entries_lose_the_flags_that_clang_refuses(tree):
    tree.write("a.c", "int f(void) { return undeclared(N); }")
    tree.write("b.c")
    tree.write("flags.rsp", "-DN=1 -fconserve-stack -Wlogical-op -Werror")
    only_gcc = ["@flags.rsp", "-fno-tree-loop-distribute-patterns", "-fsanitize=bounds-strict"]
    entries = [tree.entry(name, *only_gcc, compiler="/absent/gcc") for name in ("a.c", "b.c")]
    entries[0]["arguments"].insert(0, "ccache")
    corpus = tree.extract(entries, clang_path=tree.clang)
    assert names(corpus) == ["a.c", "b.c"]
    assert "/absent/gcc (not installed) were compiled with clang" in notes(corpus)
    assert [notes(corpus).count(flag) for flag in ("-fconserve-stack", *only_gcc[1:])] == [1] * 3


def test_a_cross_gcc_gives_its_target_even_when_absent(tree):
    tree.write("a.c", '_Static_assert(sizeof(enum { A }) == 1, "gcc\'s ABI"); void f(void) {}')
    flags = ["-mcpu=cortex-m4", "-mthumb", "-mthumb-interwork", "--specs=nano.specs"]
    entry = tree.entry("a.c", *flags, compiler="/absent/arm-none-eabi-gcc")
    corpus = tree.extract([entry], clang_path=tree.clang)
    assert corpus.modules[0].target == "thumbv7em-unknown-none-eabi"
    assert text_bytes(tree.replay(corpus.modules[0])) > 0
    assert "--specs=nano.specs" in notes(corpus)


def test_the_databases_own_clang_is_used(tree):
    tree.write("a.c", "int f(void) { return FROM_WRAPPER; }")
    own = script(tree.path / "clang", f'exec {tree.clang} -DFROM_WRAPPER=1 "$@"')
    corpus = tree.extract([tree.entry("a.c", compiler="./clang")])
    assert own.samefile(corpus.index["compiler"]["path"])
    assert not notes(corpus)


def test_a_clang_that_is_not_installed_is_replaced(tree):
    corpus = tree.extract([tree.entry(SPANS, compiler="clang++-3")], clang_path=tree.clang)
    assert "clang++-3 (not installed)" in notes(corpus)


def test_selection_by_source_and_by_object(tree):
    entries = [tree.entry(tree.write(name).name) for name in ("a.c", "b.c", "b_test.c")]
    for entry, target in zip(entries, ("tool", "app", "app"), strict=True):
        entry["arguments"][-1] = f"{target}.dir/{entry['file']}.o"
    assert names(tree.extract(entries, Selection("app.dir/", "_test"))) == ["b.c"]
    with pytest.raises(InputError, match="Check --include"):
        tree.extract(entries, Selection("project"))
    with pytest.raises(InputError, match=r"--exclude .* is not a regular expression"):
        Selection(exclude="*.c")


def test_a_plugin_is_left_out_and_named(tree):
    tree.write("a.c")
    assert "-fpass-plugin=a.so" in notes(tree.extract([tree.entry("a.c", "-fpass-plugin=a.so")]))


def test_a_profile_is_found_from_any_folder(tree):
    tree.write("a.c")
    profile = tree.write("samples.prof", "f_a:10:1\n 1: 10\n")
    corpus = tree.extract([tree.entry("a.c", "-fprofile-sample-use=samples.prof")])
    assert tree.replay(corpus.modules[0])
    assert str(profile) in notes(corpus)


def test_a_compile_that_never_ends_is_skipped(tree, monkeypatch):
    tree.write("a.c")
    real = subprocess.run

    def stall(command, **options):
        if "-emit-llvm-uselists" in command:
            raise subprocess.TimeoutExpired(command, options["timeout"])
        return real(command, **options)

    monkeypatch.setattr(subprocess, "run", stall)
    with pytest.raises(InputError, match=r"a\.c: clang took over 900 s"):
        tree.extract([tree.entry("a.c")])
