"""Code that has anything unknown does without the options that change frames, calls or sections."""

import subprocess
from dataclasses import replace

import pytest

from es.compilers.clang import option_probe
from es.compilers.clang.apply import apply, apply_to_link
from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, NO_OUTLINE
from es.compilers.clang.tested import untested
from es.policy.file import write_policy
from es.policy.names import FunctionKey
from es.policy.policy import Policy
from tests.compilers.crossing import facts_of_source
from tests.support import make_corpus, run

X86, M4 = "--target=x86_64-linux-gnu", "--target=thumbv7em-none-eabi"
BODY = "{ p[0] = a * 77; p[1] = a ^ 0x1234567; p[2] = a + 0x7654321; p[3] = 0x112233; p[4] = %d; }"
SOURCE = "".join(f"ON_{n} void f{n}(volatile int *p, int a) {BODY % n}\n" for n in range(4))
OPTIONS = {"x86-outliner-threshold": "4", "frame-pointer": "non-leaf", "enable-pre": "0"}
POLICY = Policy(options=OPTIONS, attributes={FunctionKey("f0"): frozenset(["no-minsize"])})
INVENTED_ATTRIBUTE = "-Xclang -default-function-attr -Xclang shadow-moat"


def source_with(folder, on_first="", name="a.c"):
    text = SOURCE.replace("ON_0", on_first)
    (folder / name).write_text(text.replace("ON_1", "").replace("ON_2", "").replace("ON_3", ""))
    return folder / name


@pytest.fixture
def facts(toolchain, tmp_path):
    def of(flags, on_first=""):
        return facts_of_source(toolchain, ["-Oz", *flags.split()], source_with(tmp_path, on_first))

    return of


@pytest.mark.parametrize(
    ("flags", "on_first", "named"),
    [
        (INVENTED_ATTRIBUTE, "", "-default-function-attr shadow-moat"),
        ("-Xclang -target-feature -Xclang +moat", "", "the target feature +moat"),
        ("-mllvm -enable-ipra", "", "-mllvm -enable-ipra"),
        ("-fsplit-stack", "", "-fsplit-stack"),
        ("--target=x86_64-unknown-haiku", "", "the target x86_64-haiku"),
        ("", "__attribute__((preserve_all))", "the calling convention preserve_allcc"),
    ],
)
def test_what_is_unknown_is_named_and_leaves_only_plain_options(facts, flags, on_first, named):
    applied = apply(POLICY, facts(f"{X86} {flags}", on_first))
    assert named in applied.untested
    assert (applied.policy.options, applied.policy.attributes) == ({"enable-pre": "0"}, {})


def test_a_newer_compiler_is_unknown(facts, toolchain):
    newer = replace(facts(X86), compiler=replace(toolchain, version="99.0.0"))
    assert apply(POLICY, newer).untested == {"clang 99"}
    assert apply(POLICY, facts(X86)).policy == POLICY


@pytest.mark.parametrize(
    "flags",
    [
        f"{X86} -g3 -gsplit-dwarf -std=gnu11 -Wall -Iinclude -DX=1 -pipe -ffile-prefix-map=/a=b "
        "-fno-strict-aliasing -fvisibility=hidden -fstack-protector-strong -march=znver3 -fwrapv",
        f"{M4} -mcpu=cortex-m4 -mthumb -mabi=aapcs -fshort-enums -ffreestanding -fno-pie -gdwarf-4 "
        "-fno-asynchronous-unwind-tables -fno-builtin-malloc -funsigned-char -fshort-wchar",
    ],
)
def test_ordinary_flags_are_known(facts, flags):
    assert not untested(facts(flags)).options


def test_an_attribute_keeps_the_outliner_from_one_function_with_an_unknown_trait(facts):
    odd = facts(f"{X86} -flto", '__attribute__((zero_call_used_regs("all")))')
    share = apply(POLICY, odd).policy
    assert share.attributes == {FunctionKey("f0"): {NO_OUTLINE}}
    assert "frame-pointer" not in share.options
    in_link = Policy(options={"x86-outliner-threshold": "4", "link-pipeline": "lto+Oz"})

    def link_flags(*inputs):
        return " ".join(apply_to_link(in_link, odd.target, "full", inputs=inputs).flags)

    plain = facts(f"{X86} -flto")
    assert "outliner" in link_flags(plain) and "newpm" in link_flags(plain)
    assert "outliner" in link_flags(plain, odd) and "newpm" not in link_flags(plain, odd)
    assert not link_flags(plain, replace(odd, level=""))


def test_an_outliner_that_obeys_no_attribute_is_not_used(facts, toolchain, monkeypatch):
    assert option_probe.attribute_spelling(toolchain, NO_OUTLINE)
    deaf = FUNCTION_ATTRIBUTES[NO_OUTLINE]._replace(text="outline-not=1", other_spellings=())
    monkeypatch.setitem(FUNCTION_ATTRIBUTES, NO_OUTLINE, deaf)
    other = replace(facts(X86), compiler=replace(toolchain, identity="another build"))
    assert apply(POLICY, other).policy.options.keys() == {"frame-pointer", "enable-pre"}


def test_es_cc_keeps_the_outliner_from_a_link_whose_archive_has_landing_pads(toolchain, tmp_path):
    def outlines(*flags):
        compile_ = [toolchain.clang, X86, "-Oz", "-flto", "-fPIC", *flags, "-c", "a.c"]
        subprocess.run(compile_, cwd=tmp_path, check=True)
        subprocess.run([toolchain.tool("llvm-ar"), "r", "liba.a", "a.o"], cwd=tmp_path, check=True)
        link = [toolchain.clang, X86, "-flto", "-fuse-ld=lld", "-shared", "-nostdlib"]
        run("es_cc", "--policy=policy.json", *link, "-Wl,--whole-archive", "liba.a", cwd=tmp_path)
        return b"OUTLINED_FUNCTION" in (tmp_path / "a.out").read_bytes()

    source_with(tmp_path)
    write_policy(Policy(options={"x86-outliner-threshold": "4"}), tmp_path / "policy.json")
    assert outlines()
    assert not outlines("-fcf-protection")


@pytest.mark.slow
def test_the_verdict_names_an_invented_flag_in_one_line(toolchain, tmp_path):
    flags = [X86, "-Oz", *INVENTED_ATTRIBUTE.split()]
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [source_with(tmp_path)], flags)
    out = tmp_path / "out"
    tuned = run(
        "es_tune", "--corpus", corpus, "--output_path", out, "--levers=options", "--max_builds=6"
    )
    assert tuned.stdout.count("-default-function-attr shadow-moat") == 1
    assert "outliner" not in (out / "policy.json").read_text()
