import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.binaries.sizes import object_sizes

X86 = "--target=x86_64-linux-gnu"
THROWING = """
struct Guard { Guard(); ~Guard(); };
void risky();
extern "C" __attribute__((noinline)) inline void shared() { Guard guard; risky(); }
__attribute__((noinline)) static void hidden() { risky(); risky(); }
extern "C" void entry() { shared(); hidden(); }
"""


@pytest.fixture
def compiled(toolchain):
    def make(text, *flags):
        command = [toolchain.clang, "-Oz", *flags, "-xc++", "-", "-c", "-o", "-"]
        return subprocess.run(
            command, input=text.encode(), stdout=subprocess.PIPE, check=True
        ).stdout

    return make


@pytest.mark.parametrize(
    "target", [X86, "--target=i686-linux-gnu", "--target=aarch64_be-linux-gnu"]
)
@pytest.mark.parametrize("sections", ["-ffunction-sections", "-fno-function-sections"])
def test_functions_carry_their_unwind_entries_and_exception_tables(compiled, target, sections):
    data = compiled(THROWING, target, sections, "-mno-outline")
    sizes = object_sizes(data, by_function=True)
    assert sizes.functions.keys() >= {"shared", "_ZL6hiddenv", "entry"}
    assert sizes.groups["shared"] == sizes.functions["shared"]
    # What is left is the unwind table's two headers, and padding.
    assert 0 <= sizes.total - sum(sizes.functions.values()) <= 72
    assert sizes.total == image_bytes(data)


@pytest.mark.parametrize("target", ["powerpc64-linux-gnu", "mips64el-linux-gnuabi64"])
def test_function_descriptors_and_mips_relocations_are_read(compiled, target):
    sizes = object_sizes(compiled(THROWING, f"--target={target}", "-ffunction-sections"), True)
    assert sizes.functions.keys() == {"shared", "_ZL6hiddenv", "entry"}
    assert sizes.groups["shared"] == sizes.functions["shared"]


@pytest.mark.parametrize("target", [X86, "--target=aarch64-linux-gnu", "--target=i686-linux-gnu"])
def test_compact_relocations_give_the_same_sizes(compiled, target):
    flags = [target, "-ffunction-sections"]
    compact = compiled(THROWING, *flags, "-Wa,--crel,--allow-experimental-crel")
    assert b".crel.eh_frame" in compact
    assert object_sizes(compact, True) == object_sizes(compiled(THROWING, *flags), True)


def test_a_constructor_and_its_alias_count_once(compiled):
    sizes = object_sizes(compiled("struct A { A(); int x; }; A::A() : x(7) {}", X86), True)
    assert list(sizes.functions) == ["_ZN1AC2Ev"]


def test_a_function_pays_for_its_lookup_table(compiled):
    cases = "".join(f"case {i}: return {i * i * 7919 % 100003};" for i in range(40))
    text = f'extern "C" int pick(int x) {{ switch (x) {{ {cases} }} return 0; }}'
    data = compiled(text, X86, "-ffunction-sections", "-fdata-sections")
    assert object_sizes(data, True).functions["pick"] > 40 * 4


@pytest.mark.parametrize("target", ["--target=aarch64-none-elf", "--target=thumbv7em-none-eabi"])
@pytest.mark.parametrize("sections", ["-ffunction-sections", "-fno-function-sections"])
def test_outlined_code_is_charged_to_its_callers(compiled, target, sections):
    stores = "".join(f"p[{3 * i}] = p[{i}] * {i + 3};" for i in range(8))
    users = "".join(f"void use{i}(volatile int* p) {{ p[50] = {i}; {stores} }}" for i in range(4))
    text = f'extern "C" {{ {users} int apart(int x) {{ return x + 1; }} }}'
    data = compiled(text, target, sections, "-fno-exceptions")
    assert b"OUTLINED_FUNCTION_" in data
    sizes = object_sizes(data, True).functions
    apart = sizes.pop("apart")
    assert sizes.keys() == {f"use{i}" for i in range(4)}
    assert min(sizes.values()) > apart + 12
