import json
import re
import shlex
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.compilers.clang.answers import AnswerLog, network_answerer
from es.compilers.clang.channel import INLINER, Channel
from es.compilers.clang.execute import execute
from es.corpus.selection import Selection
from es.errors import InputError
from es.jobs import Output
from es.processes.limited import LimitedProcess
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
    recorder = AnswerLog(network_answerer(OZ_RULE.network))
    command = [tree.clang, "-Oz", *flags, "-c", SPANS, *INLINER.flags("channel")]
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
    for number, entry in enumerate(entries):
        entry["arguments"][-1] = f"{number}.o"
    corpus = tree.extract(entries)
    assert [module.source for module in corpus.modules] == ["a/util.c", "a/util.c", "b/util.c"]
    assert len({module.bitcode.digest for module in corpus.modules}) == 3
    assert skips(corpus) == {"a/util.c": "an earlier entry compiles it in the same way"}
    assert "compiles a/util.c into several objects" in notes(corpus)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("output", [[], ["-o", "./a.o"], ["-olink/a.o"]])
def test_a_compile_listed_before_and_after_a_wrapper_is_one_module(tree, order, output):
    tree.write("a.c")
    (tree.path / "link").symlink_to(".")
    plain = {**tree.entry("a.c"), "arguments": [tree.clang, "-Oz", "-c", "a.c", *output]}
    wrapped = {**plain, "arguments": [*plain["arguments"], "-fstack-protector-all", "-o", "a.o"]}
    if output:
        wrapped["arguments"][-2:] = []
    corpus = tree.extract([plain, wrapped][::order])
    (module,) = corpus.modules
    assert "-stack-protector" in module.flags
    assert re.fullmatch(r"another entry also compiles it to .*a\.o", skips(corpus)["a.c"])


def test_of_two_compiles_of_one_object_the_later_counts(tree):
    tree.write("a.c")
    (module,) = tree.extract([tree.entry("a.c", "-O2", "-g"), tree.entry("a.c", "-Os")]).modules
    assert module.level == "Os"


def test_compiles_inside_shell_lines_are_found_or_listed(tree):
    lines = {
        "a.c": f"/bin/sh -c '{tree.clang} -Oz -c a.c'",
        "b.c": f"cd . && {tree.clang} -MM b.c > b.d && {tree.clang} -Oz b.c -o app",
        "c.c": f"{tree.clang} -cc1 -emit-obj c.c",
    }
    entries = [
        {"directory": str(tree.path), "file": tree.write(file).name, "command": line}
        for file, line in lines.items()
    ]
    corpus = tree.extract(entries)
    assert names(corpus) == ["a.c", "b.c"]
    assert "-cc1" in skips(corpus)["c.c"]


def test_an_entry_for_a_header_is_not_called_a_precompiled_header(tree):
    entries = [tree.entry(tree.write(name).name) for name in ("a.c", "a.h")]
    assert skips(tree.extract(entries)) == {"a.h": "a header gives no object"}


@pytest.mark.parametrize("steps", [[], ["-fno-modules-reduced-bmi"]], ids=["default", "two steps"])
def test_cxx20_module_units_are_modules(tree, steps):
    if steps and tree.toolchain.major < 22:
        pytest.skip("this clang takes two steps by default")
    tree.write("m.cppm", "export module m; int g(int); export int f(int x) { return g(x) + 1; }")
    tree.write("use.cpp", "import m; int h() { return f(1); }")
    flags = {"m.cppm": ["-fmodule-output=m.pcm", *steps], "use.cpp": ["-fmodule-file=m=m.pcm"]}
    built = [tree.compile(name, "-std=c++20", *flags[name]).read_bytes() for name in flags]
    database = tree.database([tree.entry(name, "-std=c++20", *flags[name]) for name in flags])
    before = tree.listing()
    modules = tree.extract(database).modules
    assert [image_bytes(tree.replay(module)) for module in modules] == list(map(image_bytes, built))
    assert tree.listing() == before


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
    assert image_bytes(replayed) == image_bytes(tree.compile("a.c", "-DX={1,2}").read_bytes())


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


def test_a_compile_that_never_ends_is_skipped(tree, monkeypatch):
    tree.write("a.c")
    real = subprocess.Popen.communicate

    def stall(process, input=None, timeout=None):
        if "-emit-llvm-uselists" in process.args:
            raise subprocess.TimeoutExpired(process.args, timeout)
        return real(process, input, timeout)

    monkeypatch.setattr(subprocess.Popen, "communicate", stall)
    with pytest.raises(InputError, match=r"a\.c: clang took over 900 s"):
        tree.extract([tree.entry("a.c")])
