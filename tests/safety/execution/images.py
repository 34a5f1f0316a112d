"""Small images from the real clang and lld, and their comparison."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from es.safety.execution import Checker

BARE = "-nostdlib -static -Wl,-e,0"
TARGETS = {
    "cortex-m0": f"--target=thumbv6m-none-eabi {BARE}",
    "cortex-m4f": f"--target=thumbv7em-none-eabihf -mcpu=cortex-m4 {BARE}",
    "cortex-m33": f"--target=thumbv8m.main-none-eabi -mcpu=cortex-m33 {BARE}",
    "rv32e": f"--target=riscv32-unknown-elf -march=rv32emc -mabi=ilp32e {BARE}",
    "rv32imc": f"--target=riscv32-unknown-elf -march=rv32imc -mabi=ilp32 {BARE}",
    "rv64gc": f"--target=riscv64-unknown-elf -march=rv64gc -mabi=lp64d {BARE}",
    "aarch64": "--target=aarch64-linux-gnu -nostdlib -shared -fPIC",
    "x86-64": "--target=x86_64-linux-gnu -nostdlib -shared -fPIC",
}
EFFORT = 1


@functools.cache
def build(source, target="x86-64", flags=""):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a.c").write_text(source)
        command = [os.environ.get("CLANG", "clang"), "-Oz", "-w", "-fuse-ld=lld", "a.c"]
        command += ["-ffunction-sections", *TARGETS.get(target, target).split(), *flags.split()]
        subprocess.run(command, cwd=scratch, check=True)
        return Path(scratch, "a.out").read_bytes()


@functools.cache
def checker(source, target="x86-64", flags=""):
    made = Checker(build(source, target, flags))
    made.find_inputs(effort=EFFORT)
    return made


def compare(source, flags, target="x86-64", plain_flags=""):
    return checker(source, target, plain_flags).compare(build(source, target, flags))
