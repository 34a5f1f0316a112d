import pytest

from es.linkers.linker import COFF, GNU, LLD, MACHO, WASM, linker_named
from es.tool_names import split_tool_name


@pytest.mark.parametrize(
    ("program", "prefix", "name"),
    [
        ("/opt/bin/arm-none-eabi-gcc-13.2.1", "arm-none-eabi", "gcc"),
        ("x86_64-w64-mingw32-g++-12-posix.exe", "x86_64-w64-mingw32", "g++"),
        ("clang++15", "", "clang++"),
        ("clang-22.real", "", "clang"),
        ("clang-cl", "", "clang-cl"),
        ("ccache-clang", "ccache", "clang"),
        ("ccache-4.14", "", "ccache"),
        ("cc1", "", "cc1"),
        ("llvm-objcopy-19", "llvm", "objcopy"),
        ("avr-gcc-ar", "avr-gcc", "ar"),
        ("clang-format", "", ""),
        ("ld.so", "", ""),
        ("board.ld", "", ""),
        ("-fuse-ld", "", ""),
        ("", "", ""),
    ],
)
def test_a_tool_is_known_under_any_target_and_version(program, prefix, name):
    assert split_tool_name(program) == (prefix, name)


@pytest.mark.parametrize(
    ("linker", "names"),
    [
        (GNU, "mold ld.mold ld.gold avr-ld"),
        (LLD, "ld.lld-19 lld"),
        (MACHO, "ld64 ld64.lld-19 x86_64-apple-darwin-ld64 ld64-609"),
        (WASM, "wasm-ld wasm-ld-19"),
        (COFF, "lld-link.exe"),
        (None, "gcc ldd"),
    ],
)
def test_each_linker_has_one_kind(linker, names):
    assert {linker_named(f"/nowhere/{name}") for name in names.split()} == {linker}


def test_ld_may_lead_to_lld(tmp_path):
    (tmp_path / "ld").symlink_to("lld")
    assert linker_named(str(tmp_path / "ld")) is LLD
