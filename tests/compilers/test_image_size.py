import re
import subprocess

import pytest

from es.binaries.image_size import image_bytes

PROGRAM = """
int table[100] = {1}, zeros[1000];
const char message[300] = "hi";
int main(int n, char **words) { return table[n] + zeros[n] + message[n] + STEPS; }
"""
MACH_O = ["-platform_version", "macos", "11", "11", "-arch"]


@pytest.fixture
def linked(toolchain, tmp_path):
    def make(target, linker, *flags, steps=1):
        terms = "+".join(f"*(volatile int *)&zeros[{step}]" for step in range(steps))
        command = [toolchain.clang, f"--target={target}", "-g", "-Oz", f"-DSTEPS={terms}"]
        command += ["-c", "-xc", "-", "-o", tmp_path / "a.o"]
        subprocess.run(command, input=PROGRAM.encode(), check=True)
        image = tmp_path / f"{target}-{steps}"
        subprocess.run([toolchain.tool(linker), *flags, tmp_path / "a.o", "-o", image], check=True)
        return image

    return make


def sizes(image):
    return image_bytes(image.read_bytes()), image_bytes(image.read_bytes(), with_data=True)


def test_elf_is_counted_as_llvm_size_counts_it(toolchain, linked):
    image = linked("x86_64-linux-gnu", "ld.lld", "-pie", "-e", "main")
    said = subprocess.check_output([toolchain.tool("llvm-size"), "-B", image], text=True)
    text, data = map(int, said.splitlines()[1].split()[:2])
    assert data >= 400
    assert sizes(image) == (text, text + data)


def test_webassembly_ships_without_names_and_debug_sections(toolchain, linked, tmp_path):
    image = linked("wasm32", "wasm-ld", "--no-entry", "--export-all")
    subprocess.run([toolchain.tool("llvm-strip"), image, "-o", tmp_path / "bare"], check=True)
    said = subprocess.check_output([toolchain.tool("llvm-size"), "-B", image], text=True)
    code = int(said.splitlines()[1].split()[0])
    assert sizes(image) == sizes(tmp_path / "bare") == (code, (tmp_path / "bare").stat().st_size)


def test_mach_o_is_counted_by_sections_and_not_by_pages(toolchain, linked, tmp_path):
    small, large = (
        linked("arm64-apple-macos11", "ld64.lld", *MACH_O, "arm64", steps=n) for n in (1, 50)
    )
    said = subprocess.check_output([toolchain.tool("llvm-size"), "-m", small], text=True)
    text = int(re.search(r"__TEXT.*?total (\d+)", said, re.DOTALL)[1])
    assert sizes(small) == (text, text + 400)
    assert 49 * 4 <= sizes(large)[0] - text < 1000

    other = linked("x86_64-apple-macos11", "ld64.lld", *MACH_O, "x86_64")
    both = tmp_path / "both"
    subprocess.run(
        [toolchain.tool("llvm-lipo"), "-create", small, other, "-output", both], check=True
    )
    assert sizes(both)[1] == sizes(small)[1] + sizes(other)[1]


def test_other_formats_are_not_guessed():
    assert image_bytes(b"MZ" + bytes(100)) is None
