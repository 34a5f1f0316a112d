import os
import shutil
import subprocess

import pytest

from es.binaries import lto
from es.errors import InputError

TEXT = b"""
__attribute__((section(".a"))) int first(void) { return 1; }
__attribute__((section(".b"))) int second(void) { return 2; }
int elsewhere(void);
static int hidden(void) { return elsewhere(); }
int (*pointer)(void) = hidden;
"""


def bitcode(clang):
    command = [clang, "--target=riscv32-none-elf", "-flto", "-O1", "-c", "-xc", "-", "-o", "-"]
    return subprocess.check_output(command, input=TEXT)


@pytest.mark.parametrize("name", [os.environ.get("CLANG", "clang"), "clang-19", "clang-23"])
def test_the_table_of_each_clang_is_read(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    data = bitcode(name)
    assert lto.offered_symbols(data) == ["first", "second", "pointer"]
    assert lto.target_of(data) == "riscv32-unknown-none-elf"


def test_an_unknown_version_is_refused(toolchain):
    data = bitcode(toolchain.clang)
    table, _ = lto._tables(data)
    with pytest.raises(InputError, match="version 9"):
        lto.offered_symbols(data.replace(table, b"\x09" + table[1:]))
