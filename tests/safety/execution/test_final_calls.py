"""After a call through a pointer that never returns, a compiler may lay out any other path."""

import subprocess

import pytest

import es

TEXT = """
.text
.globl leave
.type leave, @function
leave:
  push %rbx
  test %rdi, %rdi
  jne 1f
  test %esi, %esi
  jne 3f
  jmp 2f
1: call *%rdi
{paths}
.size leave, . - leave
"""
FIRST = "2: call first@PLT\n  pop %rbx\n  ret\n"
SECOND = "3: call second@PLT\n  pop %rbx\n  ret\n"


@pytest.mark.parametrize(
    ("paths", "differences"),
    [(SECOND + FIRST, []), (SECOND + FIRST.replace("first", "second"), ["leave"])],
)
def test_the_next_path_is_compared_only_where_a_jump_leads(toolchain, tmp_path, paths, differences):
    for name, own in (("plain", FIRST + SECOND), ("tuned", paths)):
        (source := tmp_path / f"{name}.s").write_text(TEXT.format(paths=own))
        flags = ["--target=x86_64-linux-gnu", "-shared", "-nostdlib", "-fuse-ld=lld"]
        subprocess.run([toolchain.clang, *flags, source, "-o", tmp_path / name], check=True)
    (found,) = es.compare_programs(tmp_path / "plain", [tmp_path / "tuned"])
    assert list(found.differences) == differences
