import subprocess

import pytest

from es.binaries.bindings import read_bindings

LIBRARY = """
int puts(const char *), missing(void), optional(void) __attribute__((weak));
__attribute__((noinline)) int hook(void) { return puts("x") + missing(); }
__attribute__((visibility("protected"))) int fixed(void) { return optional(); }
int entry(void) { return hook() + 1; }
"""


def linked(toolchain, tmp_path, *flags):
    command = [toolchain.clang, "-Oz", "-xc", "-", *flags, "-o", tmp_path / "image"]
    subprocess.run(command, input=LIBRARY.encode(), check=True)
    return read_bindings((tmp_path / "image").read_bytes())


@pytest.mark.parametrize("linker", ["-fuse-ld=lld", "-fuse-ld=bfd"])
def test_a_stripped_library_shows_what_it_lacks_and_what_can_be_replaced(
    toolchain, tmp_path, linker
):
    flags = [linker, "-fPIC", "-shared", "-s"]
    bindings = linked(toolchain, tmp_path, *flags)
    assert bindings.unresolved == {"missing"}
    assert (bindings.interposable, bindings.bound_at_load) == ({"hook", "entry"}, {"hook"})
    assert not linked(toolchain, tmp_path, *flags, "-Wl,-Bsymbolic").interposable
    assert not linked(toolchain, tmp_path, *flags, "-Wl,-Bsymbolic-functions").bound_at_load


def test_nothing_can_replace_an_executables_functions(toolchain, tmp_path):
    flags = ["-fuse-ld=lld", "-fPIE", "-pie", "-rdynamic", "-Wl,--unresolved-symbols=ignore-all"]
    assert not linked(toolchain, tmp_path, *flags).interposable


def test_webassembly_imports_what_it_lacks(toolchain, tmp_path):
    wanted = "-Wl,--no-entry,--export=entry,--allow-undefined,--import-memory,--import-table"
    bindings = linked(toolchain, tmp_path, "--target=wasm32", "-nostdlib", wanted)
    assert bindings.unresolved == {"puts", "missing"}
