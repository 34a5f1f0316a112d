"""Padding in the code of a linked file."""

import os
import subprocess

import pytest

from es.binaries.elf import Elf
from es.binaries.image_size import padding_bytes


@pytest.mark.parametrize(("filling", "expected"), [(".balign 2048, 0", 2044), (".space 300", 0)])
def test_only_filling_up_to_a_boundary_counts(tmp_path, filling, expected):
    (tmp_path / "a.s").write_text(f".word 0x01020304\n{filling}\n.word 0x05060708\n")
    command = [os.environ.get("CLANG", "clang"), "--target=aarch64-none-elf", "-nostdlib"]
    subprocess.run(
        [*command, "-fuse-ld=lld", "-Wl,-e,0,-Ttext=0x400000", "a.s"], cwd=tmp_path, check=True
    )
    assert padding_bytes(Elf((tmp_path / "a.out").read_bytes())) == expected
