import subprocess
from dataclasses import replace

import pytest

from es.compilers.base import LinkerProgram, supported, usable
from es.compilers.clang import option_probe
from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, OPTIONS
from es.compilers.clang.options import (
    TABLE,
    compile_flags,
    front_end_attributes,
    front_end_flags,
    linker_flags,
)
from es.errors import MachineError
from es.linkers.linker import through_driver
from es.policy.options import CONSENT, LinkerKind
from tests.support import script

M4 = "thumbv7em-unknown-none-eabi"
SOURCE = """
int g(int), a[64];
int f(int n) { for (int i = 0; i < n; i++) a[i] = g(i) ? a[i + 1] * 77777 : g(-i); return g(n); }
int g(int n) { return a[n] ^ *(volatile int *)a; }
"""


def forget():
    option_probe._compiler_lacks.cache_clear()
    option_probe._linker_lacks.cache_clear()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.c").write_text(SOURCE)
    forget()
    yield
    forget()


@pytest.fixture
def lld(toolchain):
    return LinkerProgram(toolchain.tool("ld.lld"), M4)


def clang(toolchain, folder, *flags):
    command = [toolchain.clang, "-Oz", *flags, "-o", "out"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return (folder / "out").read_bytes()


def test_clang_22_has_the_whole_table(toolchain, lld):
    if toolchain.major != 22:
        pytest.skip("the table was drawn from clang 22")
    options = TABLE.offered(M4, "full", allow=CONSENT)
    assert supported(options, toolchain, "full", lld) == options


@pytest.mark.slow
def test_unknown_options_values_passes_and_flags_are_found(toolchain, lld, monkeypatch):
    spellings = {
        "enable-pre": "-no-such-option={}",
        "sink-common-insts": "-split-spill-mode=no-such-value",
        "skip-licm": "-opt-disable=no-such-pass",
        "link-pipeline": "no-such-pass",
        "linker-O": "--no-such-flag",
    }
    for name, spelling in spellings.items():
        monkeypatch.setitem(OPTIONS, name, replace(OPTIONS[name], spelling=spelling))
    sound = {"inline-threshold": "123", "tail-merge-size": "2"}
    policy = sound | {name: OPTIONS[name].values[0] for name in spellings}
    assert usable(policy, toolchain, "full", lld) == (sound, list(spellings))


def test_a_later_process_runs_no_tool(toolchain, lld, monkeypatch):
    first = supported(TABLE.offered(M4, "full"), toolchain, "full", lld)
    forget()
    monkeypatch.setattr(subprocess, "Popen", None)
    assert supported(TABLE.offered(M4, "full"), toolchain, "full", lld) == first


@pytest.mark.slow
def test_what_another_clang_is_said_to_have_works_there(second_toolchain, tmp_path):
    lld = LinkerProgram(second_toolchain.tool("ld.lld"), M4)
    options = {o.name: o.values[-1] for o in TABLE.offered(M4, "full")}
    kept, missing = usable(options, second_toolchain, "full", lld)
    assert ("skip-licm" in missing) == (second_toolchain.major < 22)
    flags = [*compile_flags(kept, "full"), *through_driver(linker_flags(kept, "full"))]
    linking = ["-flto", "-nostdlib", "-Wl,-e,f", f"--ld-path={lld.path}"]
    assert clang(second_toolchain, tmp_path, f"--target={M4}", "a.c", *linking, *flags)


@pytest.mark.parametrize(
    ("kind", "triple", "flags"),
    [
        (LinkerKind.LLD, M4, "-fuse-ld=lld -Wl,-e,f"),
        (LinkerKind.WASM, "wasm32", "-Wl,--no-entry,--export=f"),
        (LinkerKind.MACHO, "arm64-apple-macos11", "-fuse-ld=lld -Wl,-e,_f"),
        (
            LinkerKind.COFF,
            "x86_64-windows-msvc",
            "-fuse-ld=lld -Wl,/entry:f,/subsystem:console,/Brepro",
        ),
        (LinkerKind.GNU, "x86_64-linux-gnu", "-fuse-ld=bfd -Wl,-e,f"),
    ],
)
def test_an_option_reaches_each_kind_of_linker(toolchain, tmp_path, kind, triple, flags):
    command = [f"--target={triple}", "-flto", "-nostdlib", "-fno-stack-protector", "a.c"]
    linked = []
    for threshold in ("-1000", "1000"):
        linking = through_driver(linker_flags({"link-inline-threshold": threshold}, "full", kind))
        compiling = compile_flags({"inline-threshold": "-1000"}, "full")
        linked.append(clang(toolchain, tmp_path, *command, *flags.split(), *compiling, *linking))
    assert linked[0] != linked[1]


@pytest.mark.parametrize("lto", [None, "full"])
def test_source_and_corpus_bitcode_give_the_same_code_under_every_option(toolchain, tmp_path, lto):
    available = supported(TABLE.offered(M4, lto, allow=["unwind"]), toolchain, lto)
    chosen = {option.name: option.values[0] for option in available}
    flags = [f"--target={M4}", "-funwind-tables", *(["-flto"] if lto else [])]
    unoptimised = ["-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
    (tmp_path / "a.bc").write_bytes(clang(toolchain, tmp_path, *flags, *unoptimised, "a.c"))
    flags += ["-nostdlib", "-fuse-ld=lld", "-Wl,-s,-e,f,--unresolved-symbols=ignore-all"]
    options = [*compile_flags(chosen, lto), *through_driver(linker_flags(chosen, lto))]
    from_source = clang(toolchain, tmp_path, *flags, *options, "a.c")
    assert clang(toolchain, tmp_path, *flags, *options, "a.bc") == from_source
    assert clang(toolchain, tmp_path, *flags, "a.c") != from_source


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("x86_64-linux-gnu", "frame-pointer"),
        ("aarch64-linux-gnu", "omit-frame-pointer"),
        ("riscv32-unknown-elf", "save-restore"),
    ],
)
def test_a_module_is_given_what_the_front_end_would_have(toolchain, tmp_path, target, name):
    flags = [f"--target={target}", "-fno-inline", "-fno-optimize-sibling-calls", "-c"]
    chosen = {name: OPTIONS[name].values[0]}
    unoptimised = ["-emit-llvm", "-Xclang", "-disable-llvm-passes"]
    (tmp_path / "a.bc").write_bytes(clang(toolchain, tmp_path, *flags, *unoptimised, "a.c"))
    (attribute,) = front_end_attributes(chosen, toolchain.cc1_arguments([f"--target={target}"]))
    (tmp_path / "a.csv").write_text(f"f,{attribute}\ng,{attribute}\n")
    from_source = clang(toolchain, tmp_path, *flags, *front_end_flags(chosen), "a.c")
    forcing = ["-mllvm", "-forceattrs-csv-path=a.csv"]
    assert clang(toolchain, tmp_path, *flags, *forcing, "a.bc") == from_source
    assert clang(toolchain, tmp_path, *flags, "a.c") != from_source


@pytest.mark.parametrize("attribute", FUNCTION_ATTRIBUTES.values(), ids=FUNCTION_ATTRIBUTES)
def test_function_attributes_can_be_forced_by_name(toolchain, tmp_path, attribute):
    (tmp_path / "a.csv").write_text(f"f,{attribute.text}\n")
    removing = f"-force-remove-attribute=f:{attribute.text}"
    forcing = ["-mllvm", removing if attribute.removed else "-forceattrs-csv-path=a.csv"]
    word = attribute.text.replace("=", '"="').encode()
    flags = ["-S", "-emit-llvm", "-Xclang", "-mframe-pointer=all", "a.c"]
    plain = clang(toolchain, tmp_path, *flags).count(word)
    forced = clang(toolchain, tmp_path, *flags, *forcing).count(word)
    assert forced < plain if attribute.removed else forced > plain


def test_a_full_disk_is_not_remembered_as_a_missing_option(toolchain, tmp_path):
    full = 'echo "error: No space left on device" >&2; exit 1'
    body = f'case "$*" in *-fsyntax-only*-mllvm*) {full};; esac; exec {toolchain.clang} "$@"'
    faulty = replace(toolchain, clang=script(tmp_path / "clang", body))
    with pytest.raises(MachineError, match="No space left"):
        supported(TABLE.offered(M4, None), faulty, None)
    assert not list(tmp_path.rglob("options-*.json"))
