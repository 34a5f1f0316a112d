"""Saying where two linked files differ."""

import os
import subprocess

from es.recording.difference import difference

SCRIPT = """
MEMORY { FLASH : ORIGIN = 0, LENGTH = 4K  RAM : ORIGIN = 0x20000000, LENGTH = 4K }
SECTIONS { .text : { *(.text*) } > FLASH  .heap (NOLOAD) : { *(.heap) } > RAM }
"""
SOURCE = """
.text
.word CODE
.section .heap, "a", %nobits
.space 64
.section .debug_info
.word NOTE
"""


def test_reserved_memory_has_no_bytes_that_could_differ(tmp_path):
    (tmp_path / "a.ld").write_text(SCRIPT)
    (tmp_path / "a.S").write_text(SOURCE)

    def image(code, note):
        command = [os.environ.get("CLANG", "clang"), "--target=thumbv6m-none-eabi", "-nostdlib"]
        command += ["-fuse-ld=lld", "-Wl,-e,0,-N", "-Ta.ld", f"-DCODE={code}", f"-DNOTE={note}"]
        subprocess.run([*command, "a.S"], cwd=tmp_path, check=True)
        return (tmp_path / "a.out").read_bytes()

    assert difference(image(1, 1), image(1, 2)) is None
    assert difference(image(1, 1), image(2, 1)) == "in .text, at 0x0"
