"""Small C programs, linked for each kind of processor and never run."""

import subprocess

from es.binaries.code.program import Program
from es.binaries.elf import Elf

TARGETS = {
    "cortex-m0": "--target=thumbv6m-none-eabi",
    "cortex-m4": "--target=thumbv7em-none-eabi -mcpu=cortex-m4 -mfloat-abi=hard",
    "arm": "--target=armv7a-none-eabi -marm",
    "rv32": "--target=riscv32-unknown-elf -march=rv32imfc",
    "rv32-zcmp": "--target=riscv32-unknown-elf -march=rv32imac_zba_zbb_zcmp",
    "rv64": "--target=riscv64-unknown-elf -march=rv64gc -mno-relax",
    "aarch64": "--target=aarch64-linux-gnu",
    "x86-64": "--target=x86_64-linux-gnu",
    "i386": "--target=i386-linux-gnu -fno-pic",
}
MAIN_TARGETS = ("cortex-m4", "rv32", "aarch64", "x86-64")


def linked(toolchain, folder, text, target, *flags):
    """The program of one source. Its object and the compiler's `a.su` stay in the folder."""
    (folder / "a.c").write_text(text)
    words = [*TARGETS[target].split(), "-Oz", "-w", "-ffunction-sections", "-fstack-usage", *flags]
    subprocess.run([toolchain.clang, *words, "-c", "a.c"], cwd=folder, check=True)
    link = [toolchain.tool("ld.lld"), "-e", "entry", "a.o", "-o", "a"]
    link += ["-shared"] * ("-fPIC" in flags)
    subprocess.run(link, cwd=folder, check=True)
    return Program(Elf((folder / "a").read_bytes()))
