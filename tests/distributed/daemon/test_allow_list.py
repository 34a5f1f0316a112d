import re
import subprocess

import pytest

from es.compilers.clang import known_flags
from es.compilers.clang.allow_list import ClangAllowList
from es.compilers.clang.flags import bitcode_flags
from es.errors import InputError

TARGETS = [
    "--target=x86_64-linux-gnu -march=haswell -fcf-protection -mcmodel=medium -mno-red-zone",
    "--target=i386-linux-gnu -mregparm=3 -mstack-alignment=8 -fno-pic",
    "--target=aarch64-linux-gnu -mbranch-protection=standard -moutline -mfix-cortex-a53-835769",
    "--target=aarch64-linux-android24 -fstack-protector-strong -funwind-tables",
    "--target=armv7a-linux-androideabi21 -mthumb -mglobal-merge",
    "--target=thumbv7em-none-eabihf -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -fshort-enums -fropi",
    "--target=thumbv8m.main-none-eabi -mcmse -mno-unaligned-access -mimplicit-it=always",
    "--target=thumbv6m-none-eabi -mcpu=cortex-m0plus -ffreestanding -nostdlib -fno-builtin",
    "--target=riscv32-unknown-elf -march=rv32imac -mabi=ilp32 -msave-restore -mcmodel=medany",
    "--target=riscv64-linux-gnu -msmall-data-limit=8 -mno-relax",
    "--target=wasm32-wasi -fwasm-exceptions",
    "--target=arm64-apple-macos13",
    "--target=arm64-apple-ios16",
    "--target=x86_64-pc-windows-msvc -gcodeview",
]
OPTIONS = [
    "-Oz -ffunction-sections -fdata-sections -fno-exceptions -fno-rtti -Wall -Werror -DX=/a -I/b",
    "-Os -g -fdebug-prefix-map=/a=/b -ffile-prefix-map=/c=. -gdwarf-4 -gz -MD -MF x.d -pipe",
    "-O2 -g3 -gsplit-dwarf -ggnu-pubnames -gsimple-template-names -fdebug-types-section",
    "-Oz -flto=thin -fwhole-program-vtables -fvisibility=hidden -fsplit-lto-unit -fPIC",
    "-Oz -flto -fvirtual-function-elimination -fvisibility-inlines-hidden -fno-plt",
    "-Oz -mllvm -inline-threshold=25 -mllvm -enable-machine-outliner=always -fstack-usage",
    "-O3 -ffast-math -fno-strict-aliasing -fwrapv -fno-delete-null-pointer-checks -pthread",
    "-Oz -ftrivial-auto-var-init=pattern -fstack-clash-protection -fno-omit-frame-pointer",
    "-Oz -fsanitize=undefined -fsanitize-trap=all -fno-threadsafe-statics -fno-use-cxa-atexit",
    "-Oz -fmerge-all-constants -fno-unique-section-names -falign-functions=4 -fno-jump-tables",
    "-Oz -funsigned-char -fshort-wchar -fcommon -ftls-model=local-exec -gline-tables-only",
]


def real_commands(toolchain):
    """Each target and each set of options at least once, for C and for C++."""
    pairs = [(target, OPTIONS[index % 2]) for index, target in enumerate(TARGETS)]
    pairs += [("--target=x86_64-linux-gnu", options) for options in OPTIONS]
    for target, options in pairs:
        command = [toolchain.clang, "-###", "-c", *target.split(), *options.split()]
        command += ["-x", "c", "/dev/null", "-x", "c++", "/dev/null"]
        said = subprocess.run(command, capture_output=True, text=True).stderr
        lines = [line for line in said.splitlines() if '"-cc1"' in line]
        assert len(lines) == 2, said
        for line in lines:
            yield bitcode_flags(re.findall(r'"(.*?)"', line)[1:-1])


def refusals(commands):
    allow_list, found = ClangAllowList(), set()
    for flags in commands:
        try:
            allow_list.check(flags)
        except InputError as error:
            found.add(str(error))
    return found


def test_real_commands_pass(toolchain, corpus):
    assert not refusals([*real_commands(toolchain), *(m.flags for m in corpus.modules)])


@pytest.mark.slow
def test_real_commands_of_a_second_clang_pass(second_toolchain):
    assert not refusals(real_commands(second_toolchain))


def test_nothing_allowed_alone_takes_the_next_word(toolchain):
    """Otherwise the worker and clang would disagree on which words are flags."""
    listing = subprocess.run([toolchain.clang, "-cc1", "--help"], capture_output=True, text=True)
    named = {*re.findall(r"^  (-[\w+-]+)\s", listing.stdout, re.MULTILINE)}
    named |= {name for name in known_flags.SWITCHES.split() if "*" not in name}
    alone = [name for name in sorted(named) if not refusals([("-cc1", name)])]
    words = [word for number, name in enumerate(alone) for word in (name, f"-zz{number}zz")]
    command = [toolchain.clang, "-cc1", "-ferror-limit", "0", *words]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr
    assert len(alone) > 200
    assert not [name for n, name in enumerate(alone) if f"argument: '-zz{n}zz'" not in said]


@pytest.mark.parametrize(
    "flags",
    [
        "@file",
        "-triple @file",
        "-fdebug-compilation-dir @file",
        "-load x.so",
        "-fpass-plugin=x.so",
        "-fplugin=x.so",
        "-mllvm -exec-on-ir-change=true",
        "-mllvm --load=x.so",
        "-mllvm -info-output-file=x",
        "-mllvm -info-output-file -mllvm x",
        "-mllvm -x86-anything=/tmp/x",
        "-mllvm -inliner-interactive-channel-base=x",
        "-mllvm",
        "-o x",
        "-ox",
        "-dependency-file x",
        "-opt-record-file x",
        "-mlink-bitcode-file x",
        "-mlink-builtin-bitcode x",
        "-ivfsoverlay x",
        "-working-directory /",
        "-split-dwarf-output x",
        "-fprofile-sample-use=x",
        "-fsanitize-ignorelist=/tmp/x",
        "-fbasic-block-sections=list=/tmp/x",
        "-fembed-offload-object=x",
        "-triple x -o x",
        "-Oz\n-o",
        "another.bc",
    ],
)
def test_flags_that_name_files_or_code_are_refused(flags):
    [said] = refusals([("-cc1", "-Oz", *flags.split(" "))])
    assert re.search("allow-list|response file|lacks its value", said)


def test_the_driver_and_endless_flags_are_refused():
    assert "start with -cc1" in refusals([("-Oz",), ()]).pop()
    assert "at most 128 KiB" in refusals([("-cc1", *["-Oz"] * 50_000)]).pop()


def test_the_operator_can_add_flags():
    allow_list = ClangAllowList(["-fnew=*", "-mllvm -new=*", "-pair a?"])
    allow_list.check(("-cc1", "-fnew=/x", "-mllvm", "-new=3", "-pair", "ab", "-Oz"))
    for refused in (["-mllvm", "-other"], ["-pair", "b"], ["-fnew"]):
        with pytest.raises(InputError, match="--allow_flag"):
            allow_list.check(("-cc1", *refused))
    with pytest.raises(InputError, match="takes a flag"):
        ClangAllowList(["-mllvm"])
