import subprocess

import pytest

from es.binaries.elf import Elf, is_elf


def build(toolchain, target, language, text):
    command = [toolchain.clang, f"--target={target}", "-c", "-x", language, "-", "-o", "-"]
    data = subprocess.check_output([*command, "-O1"], input=text.encode())
    assert is_elf(data)
    return Elf(data)


@pytest.mark.parametrize(
    "target", ["x86_64-linux-gnu", "thumbv7em-none-eabi", "aarch64_be-none-elf", "powerpc-none-elf"]
)
def test_each_width_and_byte_order(toolchain, target):
    text = 'const char text[] = "abc"; int data = 1; int g(void); int f(void) { return g() + 1; }'
    elf = build(toolchain, target, "c", text)
    sections = {elf.section_name(section): section for section in elf.sections}
    symbols = {elf.symbol_name(symbol): symbol for symbol in elf.symbols}
    assert elf.content(sections[".rodata"]) == b"abc\0"
    assert elf.words(sections[".data"]) == (1,)
    assert [sections[name].is_text for name in (".text", ".rodata", ".data")] == [True, True, False]
    assert elf.sections[symbols["f"].section] == sections[".text"]
    assert elf.code_offset(symbols["f"]) == 0
    tables = elf.relocation_tables
    used = {elf.symbols[row.symbol] for table in tables for row in elf.relocations(table)}
    assert symbols["g"] in used


def test_more_sections_than_the_header_can_count(toolchain):
    text = "".join(f".section .s{n}\n" for n in range(66_000)) + "last: .byte 7\n"
    elf = build(toolchain, "x86_64-linux-gnu", "assembler", text)
    (last,) = [symbol for symbol in elf.symbols if elf.symbol_name(symbol) == "last"]
    assert elf.section_name(elf.sections[last.section]) == ".s65999"
