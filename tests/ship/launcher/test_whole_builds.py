"""es_cc and ship/cc carry options into compiles and links, and give the file that was measured."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.binaries.lto import is_bitcode
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.tested import STRUCTURAL
from es.compilers.recorded import RecordedCommand
from es.jobs import Output
from es.policy.names import FunctionKey
from es.policy.policy import Policy
from es.ship.survey import link_record
from tests.ship.launcher.support import compiled, es_cc, need, saved, succeed
from tests.ship.launcher.two_programs import APP, POLICY, TOOL, Measured, output_of, quietly
from tests.support import make_corpus

LAUNCHERS = {"es_cc": es_cc("alone.json"), "ship": ["ship/cc"]}
WITH_LTO = replace(POLICY, options={**POLICY.options, "lto": "full"})
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def own_warnings(tmp_path, monkeypatch):
    """ship/cc marks there what it has said."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture(params=[pytest.param("es_cc", marks=slow), "ship"])
def launcher(request):
    return LAUNCHERS[request.param]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lto", "linker"),
    [
        ("-fno-lto", "lld"),
        pytest.param("-fno-lto", "bfd", marks=slow),
        pytest.param("-flto=thin", "lld", marks=slow),
        pytest.param("-flto=thin", "bfd", marks=slow),
        pytest.param("-flto", "lld", marks=slow),
        pytest.param("-flto", "bfd", marks=slow),
    ],
)
def test_a_rebuild_in_another_checkout_is_the_measured_file(toolchain, lto, linker):
    measured = Measured(toolchain, ["-Oz", lto], [f"-fuse-ld={linker}"])
    assert measured.build(output="plain") != measured.image
    for launcher in LAUNCHERS.values():
        assert measured.build(*launcher) == measured.image
    assert output_of("app") == output_of("plain")


@slow
@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_a_policy_can_turn_lto_on_and_other_programs_still_link(toolchain, launcher, linker):
    measured = Measured(toolchain, ["-Oz"], [f"-fuse-ld={linker}"], WITH_LTO)
    assert measured.build(*launcher) == measured.image
    measured.build(*launcher, sources=TOOL, output="tool")
    assert is_bitcode(Path("checksum.c.o").read_bytes())
    assert not is_bitcode(Path("tools/util.c.o").read_bytes())
    assert output_of("tool") == b""
    for own_flag in ("-fno-lto", "-S"):
        succeed(*launcher, "clang", "-Oz", own_flag, "-c", "checksum.c", "-o", "out")
        assert not is_bitcode(made := Path("out").read_bytes())
        assert b"target triple" not in made


@pytest.mark.parametrize("lto", ["-fno-lto", pytest.param("-flto", marks=slow)])
def test_one_command_can_compile_several_sources_and_link(toolchain, launcher, lto):
    measured = Measured(toolchain, ["-Oz", lto])
    quietly(*launcher, "clang", *measured.link_flags, *APP, "-o", "app")
    assert Path("app").read_bytes() == measured.image
    quietly(*launcher, "clang", *measured.flags, "-c", *APP)
    quietly(*launcher, "clang", *measured.link_flags, "main.o", "util.o", "checksum.o", "-o", "app")
    assert Path("app").read_bytes() == measured.image


@slow
def test_several_sources_in_a_response_file_keep_their_by_products(toolchain, launcher):
    measured = Measured(toolchain)
    words = [*measured.link_flags, "-g", "-gsplit-dwarf", "-o", "app"]
    Path("words").write_bytes("\r\n".join(words).encode())
    quietly(*launcher, "clang", "@words", "--", *APP)
    assert image_bytes(Path("app").read_bytes()) == image_bytes(measured.image)
    assert sorted(map(str, Path().glob("*.dwo"))) == [
        f"app-{stem}.dwo" for stem in ("checksum", "main", "util")
    ]


def test_gcc_can_build_the_other_programs(toolchain, launcher):
    need("gcc")
    Measured(toolchain)
    Path("other.c").write_text("unsigned checksum(void) { return 0; }\n")
    Path("host-cc").symlink_to(shutil.which("gcc"))
    quietly(*launcher, "./host-cc", "-Os", "tools/util.c", "other.c", "-o", "tool")
    assert output_of("tool") == b""


@slow
@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_a_linker_that_the_build_calls_itself(toolchain, launcher, linker):
    measured = Measured(toolchain, ["-Oz", "-flto"], [f"-fuse-ld={linker}"])
    Path("measured/app").unlink()
    link = link_record(RecordedCommand(measured.linker, str(Path.cwd()), {}))
    measured.survey = replace(measured.survey, link=link)
    measured.ship("ship")
    for source in APP:
        quietly(*launcher, "clang", *measured.flags, "-c", source, "-o", f"measured/{source}.o")
    at = measured.linker.index("-o")
    quietly(*launcher, *measured.linker[:at], "-x", *measured.linker[at:])
    assert Path("measured/app").read_bytes() == measured.image


@slow
def test_another_program_and_a_namesake_are_built_as_before(toolchain, launcher):
    measured = Measured(toolchain, ["-Oz", "-flto"])
    assert compiled([*launcher, "clang"], "tools/util.c") == compiled(["clang"], "tools/util.c")
    plain = measured.build(sources=TOOL, output="tool")
    objects = [f"{source}.o" for source in TOOL]
    quietly(*launcher, "clang", *measured.link_flags, *objects, "-o", "tool")
    assert Path("tool").read_bytes() == plain


def test_a_flag_of_the_user_is_not_overridden(toolchain, launcher):
    Measured(toolchain, policy=Policy(options={"inline-threshold": "5000"}))
    assert compiled([*launcher, "clang"], "src/util.c") != compiled(["clang"], "src/util.c")
    for own in (["-mllvm", "-inline-threshold=0"], ["-fno-inline-functions"]):
        plain = compiled(["clang", *own], "src/util.c")
        succeed(*launcher, "clang", "-Oz", *own, "-c", "src/util.c")  # ship/cc may warn.
        assert Path("util.o").read_bytes() == plain


@pytest.mark.slow
@pytest.mark.parametrize("own", ["-Wl,--icf=none", "-Wl,@own.rsp"])
def test_a_linker_flag_of_the_user_is_not_overridden(toolchain, launcher, own):
    twins = "".join(f"int {name}(int x) {{ return x * x + 7; }}\n" for name in ("classify", "twin"))
    flags, policy = ["-Oz", "-ffunction-sections"], Policy(options={"icf": "all"})
    measured = Measured(toolchain, flags, policy=policy, edits={"src/util.c": twins})
    plain = measured.build()
    assert measured.build(*launcher) == measured.image != plain
    Path("own.rsp").write_text("--icf=none")
    objects = [f"{source}.o" for source in APP]
    succeed(*launcher, "clang", own, *measured.link_flags, *objects, "-o", "app")
    assert Path("app").read_bytes() == plain


def test_sources_named_by_their_language_each_get_their_flags(toolchain, launcher):
    measured = Measured(toolchain)
    Path("empty.txt").write_text("typedef int unused;")
    succeed(*launcher, "clang", *measured.link_flags, "-x", "c", *APP, "empty.txt", "-o", "app")
    assert image_bytes(Path("app").read_bytes()) == image_bytes(measured.image)


@pytest.mark.slow
@pytest.mark.parametrize("own", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_a_flag_that_only_the_driver_sees_holds_before_and_after_tuning(toolchain, launcher, own):
    policy = Policy(
        options={"frame-pointer": "non-leaf", "disable-block-placement": "1"},
        attributes={FunctionKey("classify"): frozenset({"no-frame-pointer"})},
    )
    Measured(toolchain, policy=policy)
    flags = ["-Oz", own, "-mllvm", "-disable-block-placement=1"]
    after = ["-Oz", own] if launcher == ["ship/cc"] else flags
    for source in APP:
        succeed(*launcher, "clang", "-Oz", own, "-c", source, "-o", "added.o")
        assert Path("added.o").read_bytes() == compiled(["clang"], source, after)
    measured = Measured(toolchain, ["-Oz", own], policy=policy)
    assert measured.build(*launcher) == measured.image
    assert Path("src/main.c.o").read_bytes() == compiled(["clang"], "src/main.c", flags)


@slow
def test_a_link_that_the_options_break_is_made_without_them(toolchain, launcher):
    flags = ["--target=aarch64-none-elf", "-Oz", "-flto"]
    link = ["-nostdlib", "-fuse-ld=lld", "-Wl,-e,main,--unresolved-symbols=ignore-all"]
    measured = Measured(toolchain, flags, link, Policy(options={"code-model": "tiny"}))
    assert measured.build(*launcher) == measured.image != measured.build()
    far = [
        *measured.link_flags,
        "-Wl,-Ttext=0x200000,-Tbss=0x4000000",
        *(f"{source}.o" for source in APP),
    ]
    assert re.search(
        "without them|no tuned options", succeed(*launcher, "clang", *far, "-o", "app").stderr
    )
    quietly("clang", *far, "-o", "plain")
    assert Path("app").read_bytes() == Path("plain").read_bytes()
    failed = subprocess.run([*launcher, "clang", *far, "-lnone", "-o", "app"], capture_output=True)
    assert failed.returncode == 1
    assert failed.stderr.count(b"-lnone") == 1


@slow
def test_a_link_that_loses_its_options_keeps_the_one_that_its_objects_need(toolchain, launcher):
    flags = ["--target=riscv32-unknown-elf", "-march=rv32imc", "-Oz", "-flto"]
    link = ["-nostdlib", "-fuse-ld=lld", "-Wl,-e,main,--unresolved-symbols=ignore-all"]
    policy = Policy(options={"save-restore": "1", "disable-machine-licm": "1"})
    measured = Measured(toolchain, flags, link, policy)
    measured.build(*launcher)
    Path("clang").write_text(
        '#!/bin/sh\necho "$*" > last\ncase $* in *machine-licm*) exit 1 ;; esac\nexec clang "$@"\n'
    )
    Path("clang").chmod(0o755)
    objects = [f"{source}.o" for source in APP]
    said = succeed(*launcher, "./clang", *measured.link_flags, *objects, "-o", "app").stderr
    assert "without them" in said
    assert "-enable-shrink-wrap=0" in Path("last").read_text()


def test_a_response_file_is_read_as_clang_reads_it(toolchain):
    measured = Measured(toolchain)
    Path("name.c").write_text("const char *name = NAME;")
    Path("words").write_text(r""""-DNAME=\"it\'s two\"" name.c""")
    succeed("ship/cc", "clang", *measured.link_flags, "@words", *APP, "-o", "app")
    assert b"it's two" in Path("app").read_bytes()


TARGETS = {
    "cortex-m4": (
        "--target=thumbv7em-none-eabi -mcpu=cortex-m4",
        "-Wl,-e,main,--unresolved-symbols=ignore-all",
    ),
    "riscv": (
        "--target=riscv32-unknown-elf -march=rv32imc",
        "-Wl,-e,main,--unresolved-symbols=ignore-all",
    ),
    "wasm": ("--target=wasm32", "-Wl,--no-entry,--export=__main_argc_argv,--allow-undefined"),
    "mach-o": ("--target=arm64-apple-macos12", "-Wl,-undefined,dynamic_lookup,-w,-x"),
}


@slow
@pytest.mark.parametrize("lto", ["-fno-lto", "-flto=thin", "-flto"])
@pytest.mark.parametrize("target", TARGETS)
def test_other_targets(toolchain, target, lto):
    flags, link = TARGETS[target]
    own = {"riscv": {"save-restore": "1"}, "wasm": {"compress-relocations": "1"}}.get(target, {})
    policy = replace(POLICY, options={**POLICY.options, **own})
    if target == "mach-o":  # Structural options have not been run there, and es_cc would say so.
        options = {name: value for name, value in policy.options.items() if name not in STRUCTURAL}
        policy = replace(policy, options=options, attributes={})
    measured = Measured(
        toolchain, [*flags.split(), "-Oz", lto], ["-nostdlib", "-fuse-ld=lld", link], policy
    )
    assert measured.build() != measured.image
    for launcher in LAUNCHERS.values():
        assert measured.build(*launcher) == measured.image


@pytest.mark.parametrize(
    ("flags", "option", "attribute"),
    [
        (
            "--target=x86_64-linux-gnu",
            ("frame-pointer", "non-leaf"),
            'target_clones("avx2,default")',
        ),
        (
            "--target=riscv32-unknown-elf -march=rv32imc",
            ("save-restore", "1"),
            'target("arch=+zbb")',
        ),
    ],
    ids=["x86", "riscv"],
)
def test_an_option_of_the_front_end_is_measured_rightly_in_a_function_with_its_own_target(
    toolchain, flags, option, attribute
):
    body = "{ return g(__builtin_clz(x)) + g(x); }"
    Path("own.c").write_text(f"int g(int); __attribute__(({attribute})) int f(int x) {body}")
    flags, policy = ["-Oz", *flags.split()], Policy(options=dict([option]))
    corpus = make_corpus(toolchain.clang, Path("corpus").absolute(), [Path("own.c")], flags)
    (module,) = Corpus(corpus, toolchain).modules
    measured = execute(module.job(policy, Output.OBJECT), toolchain).object
    assert measured == compiled(es_cc(saved(policy, "policy.json"), "clang"), "own.c", flags)
    assert measured != compiled(["clang"], "own.c", flags)


@slow
@pytest.mark.parametrize("lto", ["-flto", "added"])
def test_code_in_ram_is_not_outlined_into_flash(toolchain, launcher, lto):
    stores = "".join(f"port[{i}] = x * {i + 3} + port[9]; " for i in range(8))
    body = f"(int x) {{ {stores} return x; }}"
    text = "volatile int port[10];\n" + "".join(
        f'__attribute__((noinline, section(".ramfunc"))) int {name}{body}\n'
        for name in ("erase", "burn", "classify")
    )
    options = {"enable-machine-outliner": "always", "lto": "full"}
    flags = ["-Oz", "-mno-red-zone", *([] if lto == "added" else [lto])]
    link = ["-fuse-ld=lld", "-rdynamic"]
    measured = Measured(toolchain, flags, link, Policy(options=options), {"src/util.c": text})
    assert measured.build(*launcher) == measured.image
    code = succeed("llvm-objdump", "-d", "--section=.ramfunc", "app").stdout
    assert "imull" in code
    assert not re.search(r"call|jmp", code)


def test_a_debug_build_is_left_alone(toolchain, launcher):
    Measured(toolchain)
    plain = compiled(["clang"], "checksum.c", [])
    assert compiled([*launcher, "clang"], "checksum.c", []) == plain


def test_a_function_that_is_gone_leaves_no_notice_and_warnings_still_show(toolchain, launcher):
    Measured(toolchain)
    source = Path("checksum.c")
    source.write_text("#warning mind\n" + source.read_text().replace("mix", "blend"))
    said = succeed(*launcher, "clang", "-Oz", "-c", source).stderr
    assert said == succeed("clang", "-Oz", "-c", source).stderr != ""


def test_an_error_keeps_its_message_and_its_status(toolchain, launcher):
    Measured(toolchain)
    Path("checksum.c").write_text("int broken(\n")

    def outcome(*words):
        done = subprocess.run([*words, "clang", "-Oz", *APP, "-o", "app"], capture_output=True)
        return done.returncode, done.stderr

    assert outcome(*launcher) == outcome()
    assert not Path("app").exists()


@slow
def test_an_option_that_another_clang_lacks_is_dropped_with_one_warning(
    toolchain, second_toolchain
):
    launcher = LAUNCHERS["es_cc"]
    older, newer = sorted([toolchain, second_toolchain], key=lambda found: found.major)
    Measured(newer, policy=Policy(options={"skip-licm": "1", "disable-lsr": "1"}))
    words = [*launcher, older.clang, "-Oz", "-c", "checksum.c", "-o", "first.o"]
    assert "dropped" in succeed(*words).stderr
    expected = compiled([older.clang, "-mllvm", "-disable-lsr=1"], "checksum.c")
    assert compiled([*launcher, older.clang], "checksum.c") == expected
    assert Path("first.o").read_bytes() == expected
