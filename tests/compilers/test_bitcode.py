import subprocess

import pytest

from es.binaries.bitcode import module_spans, producer_of, producer_version, read_header
from tests.support import FIXTURES


def emit(toolchain, target, *flags):
    command = [toolchain.clang, f"--target={target}", *flags, "-c", "-xc", "-", "-o", "-"]
    return subprocess.check_output(command, input=b"int f(void) { return 1; }")


def test_the_producer_is_read(toolchain):
    assert producer_version(FIXTURES / "corpus_v1/main.c.bc").startswith("19.1.")
    for target in ("x86_64-linux-gnu", "arm64-apple-macos"):
        assert producer_of(emit(toolchain, target, "-emit-llvm")).startswith(f"{toolchain.major}.")
    assert producer_of(b"BC\xc0\xde") is None


@pytest.mark.parametrize(
    ("flag", "lto"), [("-emit-llvm", None), ("-flto=thin", "thin"), ("-flto", "full")]
)
def test_the_header_gives_target_and_lto(toolchain, flag, lto):
    data = emit(toolchain, "riscv32-none-elf", flag)
    assert read_header(data) == ("riscv32-unknown-none-elf", lto)
    with pytest.raises(ValueError, match="cut short"):
        read_header(data[:200])


def test_joined_modules_are_told_apart(toolchain):
    plain, wrapped = (emit(toolchain, t, "-emit-llvm") for t in ("wasm32", "arm64-apple-macos"))
    joined = plain + bytes(3) + wrapped + plain
    first, second, third = (joined[span] for span in module_spans(joined))
    assert first == third == plain
    assert wrapped.startswith(second)
    assert read_header(second).target.startswith("arm64-apple")
