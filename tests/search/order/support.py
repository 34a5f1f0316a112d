"""Small RISC-V firmware whose functions call each other across more than 2 KB."""

import shutil
import subprocess
from pathlib import Path

import pytest

from es.binaries.elf import Elf
from es.runs.budget import Budget
from es.search.limits import find_limits
from es.search.meter import Meter
from es.search.passes import View
from tests.recording.support import project_of, proven

_TARGET = "-march=rv32imc -mabi=ilp32 -ffreestanding -nostdlib -ffunction-sections -fdata-sections"
CLANG = f"clang --target=riscv32-unknown-elf -fuse-ld=lld -Qunused-arguments -Oz {_TARGET}"
GCC = f"riscv64-unknown-elf-gcc -Os {_TARGET}"
START = """\
.section .text.start, "ax"
.globl _start
_start:
  .option push
  .option norelax
  la gp, __global_pointer$
  .option pop
  call main
  li a7, 93
  ecall"""
SCRIPT = """\
SECTIONS {
  . = 0x10000;
  .text : { *(.text .text.*) }
  . = ALIGN(4096);
  .rodata : { *(.rodata .rodata.* .srodata*) }
  . = ALIGN(4096);
  .data : { __global_pointer$ = .; *(.data .data.* .sdata*) }
  .bss : { *(.bss .bss.* .sbss*) }
}"""
# `wall` keeps `count` out of the reach of `main`'s short calls. No two of its stores are alike.
FAR_CALLS = f"""\
#define APART __attribute__((noinline))
volatile int total, port;
APART void count(int by) {{ total += by; }}
APART void wall(void) {{ {" ".join(f"port = {7 * n + 40};" for n in range(280))} }}
APART int work(void) {{ {" ".join(f"count({n});" for n in range(24))} return total; }}"""
MAIN = "void wall(void); int work(void);\nint main(void) { wall(); return work() != 276; }"


def need(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed")


def status_of(program):
    need("qemu-riscv32")
    return subprocess.run(["qemu-riscv32", program], timeout=60).returncode


def addresses(image):
    """Where each name lies, in rising order if several symbols have it."""
    elf, found = Elf(image if isinstance(image, bytes) else Path(image).read_bytes()), {}
    for symbol in sorted(elf.symbols, key=lambda symbol: symbol.value):
        found.setdefault(elf.symbol_name(symbol), []).append(symbol.value)
    return found


def view_of(pool, script, size_command=None):
    """What a pass sees at the start of a search of this build, in the current folder."""
    project = project_of(proven(pool, script), pool, size_command)
    meter, limits = Meter(project, Budget(max_builds=2)), find_limits(project, (), None)
    return View(project=project, meter=meter, limits=limits, best=project.baseline, say=print)
