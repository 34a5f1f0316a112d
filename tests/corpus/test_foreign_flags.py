"""Entries for gcc: their flags, and the processor that they build for."""

import shutil
from itertools import pairwise

import pytest

from es.binaries.image_size import image_bytes
from es.errors import InputError
from tests.corpus.support import names, notes, skips
from tests.support import script

ARM = "/absent/arm-none-eabi-gcc"
M4 = "-mcpu=cortex-m4 -mthumb"


def extract(tree, command, source=None, **options):
    tree.write("a.c", source)
    compiler, *flags = command.split()
    entry = tree.entry("a.c", *flags, compiler=compiler)
    return tree.extract([entry], clang_path=tree.clang, **options)


def values(module, name):
    return [value for flag, value in pairwise(module.flags) if flag == name]


def test_refused_flags_are_dropped_and_listed_once(tree):
    tree.write("a.c", "int f(void) { return undeclared(N); }")
    tree.write("b.c")
    tree.write("flags.rsp", "-DN=1 -fconserve-stack -Wlogical-op -Werror")
    only_gcc = ["@flags.rsp", "-fno-tree-loop-distribute-patterns", "-fsanitize=bounds-strict"]
    entries = [tree.entry(name, *only_gcc, compiler="/absent/gcc") for name in ("a.c", "b.c")]
    entries[0]["arguments"].insert(0, "ccache")
    corpus = tree.extract(entries, clang_path=tree.clang)
    assert names(corpus) == ["a.c", "b.c"]
    assert "/absent/gcc (not installed) were compiled with clang" in notes(corpus)
    assert "taken to be this machine's" in notes(corpus)
    assert [notes(corpus).count(flag) for flag in ("-fconserve-stack", *only_gcc[1:])] == [1] * 3


@pytest.mark.parametrize(
    "refused",
    [
        "-Wa,--keep-locals,--statistics",  # By the driver.
        "-Xassembler -adhlns=a.lst",
        "-aux-info a.aux",
        "-std=gnu++17",
        "-Wp,-fno-such-thing",  # By the front end.
        "-fexec-charset=GBK",
        "-fsplit-stack",  # By the code generator.
        "--specs=nano.specs",  # Ignored.
    ],
)
def test_a_flag_is_dropped_at_whichever_stage_it_is_refused(tree, refused):
    kept = f"{M4} -ffunction-sections -fstack-protector-all"
    expected = tree.replay(extract(tree, f"{ARM} {kept}").modules[0])
    before = tree.listing().keys()
    corpus = extract(tree, f"{ARM} {refused} {kept}")
    assert tree.replay(corpus.modules[0]) == expected
    assert f"dropped: {refused}." in notes(corpus)
    assert tree.listing().keys() == before


def test_what_can_be_kept_of_a_refused_flag_is_kept(tree):
    flags = "-Wa,-a,-mimplicit-it=always -Wp,-DN=1,-no-such-thing"
    corpus = extract(tree, f"{ARM} {M4} {flags}", "int n = N;")
    (module,) = corpus.modules
    assert "-arm-implicit-it=always" in module.flags
    corpus = extract(tree, f"{ARM} -flto=8")
    assert corpus.modules[0].lto == "full"
    assert "-flto=8 to -flto" in notes(corpus)


def test_a_flag_that_needs_another_is_kept_beside_it(tree):
    flags = "-fwhole-program-vtables -fconserve-stack -fipa-pta -flto"
    (module,) = extract(tree, f"/absent/gcc {flags}").modules
    assert "-fwhole-program-vtables" in module.flags


def test_a_flag_with_a_value_for_each_file_is_listed_once(tree):
    sources = [tree.write(f"{letter}.c").name for letter in "abcdef"]
    entries = [tree.entry(name, f"-Wa,--MD={name}.d", compiler=ARM) for name in sources]
    assert "dropped: -Wa,--MD=...." in notes(tree.extract(entries, clang_path=tree.clang))


def test_a_missing_header_is_not_taken_for_a_refused_flag(tree):
    with pytest.raises(InputError, match=r"config\.h is not found"):
        extract(tree, f"{ARM} -include config.h -fconserve-stack")


def test_a_cross_gcc_gives_its_abi_even_when_absent(tree):
    source = '_Static_assert(sizeof(enum { A }) == 1, "gcc\'s ABI"); void f(void) {}'
    (module,) = extract(tree, f"{ARM} {M4} -mthumb-interwork", source).modules
    assert module.target == "thumbv7em-unknown-none-eabi"
    assert image_bytes(tree.replay(module)) > 0


@pytest.mark.parametrize(
    ("command", "target", "detail"),
    [
        ("riscv-none-elf-gcc -march=rv32imac_zicsr -mabi=ilp32", "riscv32", "+c"),
        ("riscv-none-embed-gcc -march=rv64imafdc -mabi=lp64d", "riscv64", "+d"),
        ("riscv32-esp-elf-gcc -march=rv32imc -misa-spec=2.2", "riscv32", "+m"),
        ("mips-elf-gcc -mel", "mipsel", None),
        ("avr-gcc -mmcu=atmega2560", "avr", "atmega2560"),
        ("msp430-elf-gcc.exe -mmcu=msp430g2553", "msp430", None),
        ("arm-zephyr-eabi-gcc -mcpu=cortex-m0plus.small-multiply", "thumbv6m", "cortex-m0plus"),
        (
            "arm-none-eabi-gcc-13.2 -march=armv7e-m+fp.dp -mfpu=auto -mfloat-abi=hard",
            "thumbv7em",
            "+fp64",
        ),
        ("arm-none-eabi-gcc -march=armv7e-m+fp -mfloat-abi=hard", "thumbv7em", "+vfp4d16sp"),
        ("arm-openwrt-linux-muslgnueabi-gcc -mcpu=cortex-a7", "armv7", "cortex-a7"),
        ("arm-buildroot-linux-uclibcgnueabihf-gcc -mcpu=cortex-a9", "armv7", "cortex-a9"),
        ("aarch64-none-elf-gcc -mabi=lp64 -mcpu=cortex-a57.cortex-a53", "aarch64", "cortex-a57"),
        ("armclang --target=arm-arm-none-eabi -mcpu=cortex-m3", "thumbv7m", "cortex-m3"),
    ],
)
def test_gccs_names_for_processors_are_translated(tree, command, target, detail):
    (module,) = extract(tree, f"/absent/{command}").modules
    assert module.target.split("-")[0] == target
    assert not detail or detail in values(module, "-target-feature") + values(module, "-target-cpu")
    assert tree.replay(module)


@pytest.mark.parametrize(
    "command",
    [
        "gcc -mmcu=atmega2560",
        "cc -mcpu=cortex-m4",
        "cc -mthumb",
        "avr-gcc -mmcu=no-such-chip",
        "arm-none-eabi-gcc -mcpu=no-such-core",
        "riscv-none-elf-gcc -march=rv32imacxw",
        "xc32-gcc -mprocessor=32MX795F512L",
        "xtensa-nosuchcore-elf-gcc",
        "avr-gcc -mmcu=attiny13 -mint8",
        "msp430-elf-gcc -mlarge",
        "sh-elf-gcc",
        "sdcc",
    ],
)
def test_a_processor_that_cannot_be_kept_is_refused_by_name(tree, command):
    with pytest.raises(InputError, match="--target") as refusal:
        extract(tree, f"/absent/{command}")
    assert all(word in str(refusal.value) for word in command.split())


def test_the_target_of_an_absent_compiler_can_be_named(tree):
    corpus = extract(tree, f"/absent/cc {M4}", target="arm-none-eabi")
    assert corpus.modules[0].target == "thumbv7em-unknown-none-eabi"


def test_an_installed_gcc_gives_its_defaults_and_checks_the_result(tree):
    gcc = shutil.which("riscv64-unknown-elf-gcc")
    if gcc is None:
        pytest.skip("riscv64-unknown-elf-gcc is not installed")
    corpus = extract(tree, gcc)
    assert values(corpus.modules[0], "-target-abi") == ["lp64d"]
    assert "another variant" not in notes(corpus)


def test_a_target_that_differs_from_gccs_own_is_refused(tree):
    # A flag that clang does not know, and that is therefore dropped, may change the machine.
    as_clang = f"exec {tree.clang} --target=avr -mmcu=atmega8 -dM -E -x c /dev/null"
    cases = (
        f'*-dumpmachine*) echo avr;; *-mnarrow*-dM*) echo "#define __AVR__ 1";; *-dM*) {as_clang};;'
    )
    gcc = script(tree.path / "cc", f'case "$*" in {cases} esac')
    tree.write("a.c")
    tree.write("b.c")
    entries = [
        tree.entry("a.c", "-mmcu=atmega8", compiler=str(gcc)),
        tree.entry("b.c", "-mmcu=atmega8", "-mnarrow", compiler=str(gcc)),
    ]
    corpus = tree.extract(entries, clang_path=tree.clang)
    assert names(corpus) == ["a.c"]
    assert "another processor than" in skips(corpus)["b.c"]
