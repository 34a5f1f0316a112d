"""A policy breaks each program, the check sees it, and the protections prevent it."""

import functools
import shutil
import subprocess
from dataclasses import replace

import pytest

from es.comparison import threshold_policy
from es.errors import InputError
from es.policy.names import FunctionKey
from es.project.linker import LinkError
from es.safety.protecting import find_protections
from tests.protection_support import (
    CORTEX_M4,
    DRIVER,
    FIRMWARE,
    SECTIONS,
    WRAPPED,
    board_script,
    deciding_all,
    hosted_link,
    output_of,
    project_of,
)
from tests.support import script

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
LINKS = [
    ("lld", None),
    slow("bfd", None),
    slow("lld", "full"),
    slow("lld", "thin"),
    slow("bfd", "full"),
]
OZ = ["-Oz", *SECTIONS]


@pytest.fixture
def make(toolchain, pool, tmp_path):
    return functools.partial(project_of, toolchain, pool, tmp_path)


@pytest.fixture
def arm_linker(toolchain):
    def find(name):
        program = toolchain.tool("ld.lld") if name == "lld" else shutil.which("arm-none-eabi-ld")
        return program or pytest.skip("arm-none-eabi-ld is not installed")

    return find


def assert_protected(project, policy, expected, behaviour=None):
    protections = find_protections(project)
    loose, protected = project.build(policy), project.build(protections.applied(policy))
    assert expected in protections.violation(loose)
    assert protections.violation(protected) is None
    assert protections.violation(project.baseline) is None
    if behaviour:
        assert behaviour(project, loose) != behaviour(project, project.baseline)
        assert behaviour(project, protected) == behaviour(project, project.baseline)


@pytest.mark.parametrize(("linker", "lto"), [*LINKS[:1], *LINKS[2:4]])
def test_a_wrapper_still_runs(toolchain, make, linker, lto):
    link = hosted_link(toolchain, linker, "-Wl,--wrap=put")
    project = make(WRAPPED, [*OZ, "-DWRAP"], link, lto)
    assert_protected(project, deciding_all(project, True), "put is wrapped", output_of)


@pytest.mark.parametrize(("linker", "lto"), LINKS[:4])
@pytest.mark.parametrize("in_script", [False, True])
def test_a_reassigned_symbol_stays_reassigned(toolchain, make, tmp_path, linker, lto, in_script):
    (tmp_path / "names.ld").write_text("put = other;")
    flags = [tmp_path / "names.ld", "-s"] if in_script else ["-Wl,--defsym,put=other"]
    project = make(WRAPPED, OZ, hosted_link(toolchain, linker, *flags), lto)
    assert_protected(project, deciding_all(project, True), "put is reassigned", output_of)


def test_a_wrapper_is_respected_in_the_default_link(make):
    assert FunctionKey("put") in find_protections(make(WRAPPED, [*OZ, "-DWRAP"])).protected


def test_folded_functions_are_not_protected(toolchain, make):
    twins = "int v; int a(int x) { return v += x * 77; } int b(int x) { return v += x * 77; }"
    main = "int a(int), b(int); int main(int n, char **w) { return a(n) + b(n); }"
    project = make({"a.c": twins, "b.c": main}, OZ, hosted_link(toolchain, "lld", "-Wl,--icf=all"))
    assert project.baseline.folds
    assert not find_protections(project).fixed_decisions


@pytest.mark.parametrize(("linker", "lto"), LINKS)
def test_a_shared_librarys_functions_can_still_be_replaced(toolchain, make, tmp_path, linker, lto):
    user = 'int puts(const char *), reset(int); int put(int k) { return puts("mine"); }'
    (tmp_path / "user.c").write_text(user + "int main(void) { reset(1); }")

    def output_of_user(project, build):
        with project.linker.linked(build.link) as image:
            command = [toolchain.clang, tmp_path / "user.c", image.path, "-o", tmp_path / "user"]
            subprocess.run(command, check=True)
            return subprocess.check_output([tmp_path / "user"])

    files = {"store.c": WRAPPED["store.c"]}
    project = make(files, [*OZ, "-fPIC"], hosted_link(toolchain, linker, "-shared"), lto)
    assert_protected(project, deciding_all(project, True), "put is exported", output_of_user)


def test_a_library_that_binds_its_own_calls_is_free_to_inline_them(toolchain, make):
    link = hosted_link(toolchain, "lld", "-shared", "-Wl,-Bsymbolic-functions")
    project = make({"store.c": WRAPPED["store.c"]}, [*OZ, "-fPIC"], link)
    assert FunctionKey("put") not in find_protections(project).fixed_decisions


FRAMES = {
    "main.c": """
#include <stdio.h>
#include <stdlib.h>
void *owner;
void *get(size_t n) {
  owner = __builtin_return_address(0);
  void *p = malloc(n); if (!p) abort(); printf("%zu for ", n); return p;
}
void *client(int n) { char *p = get(n * 8); printf("%d ", n); printf("%d ", *p = 1); return p; }
void *(*volatile spare)(size_t) = get;
int main(int n, char **words) {
  client(n); spare = spare;
  long distance = (char *)owner - (char *)client;
  puts(distance > 0 && distance < 40 ? "client" : "someone else");
}"""
}


@pytest.mark.parametrize(("linker", "lto"), LINKS)
def test_a_function_that_looks_at_its_frame_sees_the_same_caller(toolchain, make, linker, lto):
    project = make(FRAMES, OZ, hosted_link(toolchain, linker), lto)
    assert_protected(project, deciding_all(project, True), "now inlined in", output_of)
    assert_protected(project, threshold_policy(500, project), "now inlined in", output_of)


@pytest.mark.parametrize(("linker", "lto"), LINKS[:4])
def test_code_that_a_script_puts_in_ram_gains_no_call(make, arm_linker, tmp_path, linker, lto):
    link = f"{arm_linker(linker)} --gc-sections -T {board_script(tmp_path, '*(.text.erase)')}"
    project = make(FIRMWARE, [*CORTEX_M4, "-Os"], link + " {objects} -o {output}", lto)
    expected = "erase is in .ramcode, and now refers to unlock in .text."
    assert_protected(project, deciding_all(project, False), expected)


@pytest.mark.slow
@pytest.mark.parametrize("placed", ["*ram.c.o(.text*)", "*libram.a:(.text*)"])
def test_scripts_may_place_by_object_or_archive(toolchain, make, tmp_path, placed):
    """Under this link, a C99 `inline` function has its external definition in flash."""
    shared = DRIVER.partition("PLACED")[0].replace("static inline", "inline")
    files = {
        "ram.c": shared + "void erase(unsigned a) { unlock(); PORT[4] = a; }",
        "main.c": shared + "extern void unlock(void); void erase(unsigned);"
        "void reset(void) { erase(1); }",
    }
    body = (
        f'{toolchain.tool("llvm-ar")} rc "${{1%/*}}/libram.a" "$1"; a="${{1%/*}}/libram.a"; shift\n'
    )
    body += f'{toolchain.tool("ld.lld")} -T {board_script(tmp_path, placed)} "$@" "$a"'
    link = f"{script(tmp_path / 'ld', body)} {{objects}} -o {{output}}"
    project = make(files, [*CORTEX_M4, "-Os"], link)
    assert_protected(project, deciding_all(project, False), "erase is in .ramcode, and now refers")


def test_code_in_ram_is_not_copied_into_flash(toolchain, make, tmp_path):
    text = DRIVER.replace("PLACED", "") + "void reset(void) { erase(1); erase(PORT[2]); }"
    link = f"{toolchain.tool('ld.lld')} -T {board_script(tmp_path, '*(.text.erase)')}"
    project = make({"all.c": text}, [*CORTEX_M4, "-Oz"], link + " {objects} -o {output}")
    assert_protected(project, deciding_all(project, True), "erase is placed in .ramcode")


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending",
    [
        "-s",
        "-x",
        "&& llvm-strip {output}",
        "&& llvm-objcopy -O binary {output}",
    ],
)
def test_a_link_that_strips_or_converts_hides_nothing(toolchain, make, tmp_path, ending):
    link = f"{toolchain.tool('ld.lld')} -T {board_script(tmp_path, '*(.text.erase)')}"
    project = make(FIRMWARE, [*CORTEX_M4, "-Os"], f"{link} {{objects}} -o {{output}} {ending}")
    project.linker.size = lambda image: image.stat().st_size
    assert_protected(project, deciding_all(project, False), "erase is in .ramcode")


def test_a_link_that_always_hides_its_placed_code_is_refused(toolchain, make, tmp_path):
    body = f'{toolchain.tool("ld.lld")} -T {board_script(tmp_path, "*(.text.erase)")} "$@" -s'
    link = f"{script(tmp_path / 'ld', body)} {{objects}} -o {{output}}"
    with pytest.raises(InputError, match=r"code in \.ramcode and \.text"):
        find_protections(make(FIRMWARE, [*CORTEX_M4, "-Os"], link))


@pytest.mark.slow
def test_a_link_that_writes_a_raw_image_is_read_as_elf_or_refused(toolchain, make, tmp_path):
    layout = tmp_path / "raw.ld"
    layout.write_text("SECTIONS { .ramcode : { *(.text.erase) } .text : { *(.text*) } }")
    link = f"{toolchain.tool('ld.lld')} -e reset -T {layout} --oformat binary"
    hidden = script(tmp_path / "ld", f'{link} "$@"')

    def protections(command):
        project = make(FIRMWARE, [*CORTEX_M4, "-Os"], command + " {objects} -o {output}")
        project.linker.size = lambda image: image.stat().st_size
        return find_protections(project)

    assert FunctionKey("erase") in protections(link).protected
    with pytest.raises(InputError, match="not ELF"):
        protections(str(hidden))


def test_a_caller_through_a_pointer_keeps_its_frame(toolchain, make):
    text = FRAMES["main.c"].replace("= get(n * 8)", "= hook(n * 8)")
    text = text.replace("void *client", "extern void *(*hook)(size_t);\nvoid *client")
    text = text.replace("void *(*volatile spare)(size_t) = get;", "").replace("spare = spare;", "")
    files = {
        "main.c": text + "\nvoid (*other)(int, int); void unrelated(void) { other(1, 2); }",
        "hook.c": "void *get(unsigned long); void *(*hook)(unsigned long) = get;",
    }
    project = make(files, OZ, hosted_link(toolchain, "lld", "-Wl,-u,unrelated"))
    assert_protected(project, deciding_all(project, True), "client is in a frame", output_of)
    assert FunctionKey("unrelated") not in find_protections(project).protected


def test_a_function_that_newly_lands_in_ram_is_noticed(toolchain, make, tmp_path):
    link = f"{toolchain.tool('ld.lld')} -T {board_script(tmp_path, '*(.text.unlock)')}"
    project = make(FIRMWARE, [*CORTEX_M4, "-Os"], link + " {objects} -o {output}")
    build = project.build(deciding_all(project, False))
    assert find_protections(project).violation(build) == "Code now lies in .ramcode."


def test_a_new_table_in_flash_is_noticed_whatever_made_it(toolchain, make, tmp_path):
    cases = "".join(f"case {n}: P[{n}] = a * {n + 3}; break;" for n in range(4))
    text = (
        f"volatile int P[9]; void reset(int a) {{ switch (a) {{ {cases} }} }} void idle(void) {{}}"
    )
    link = f"{toolchain.tool('ld.lld')} -T {board_script(tmp_path, '*(.text.reset)')}"
    flags = ["--target=riscv32-none-elf", "-Os", *SECTIONS]
    project = make({"a.c": text}, flags, link + " {objects} -o {output}")
    policy = replace(project.blank_policy, options={"riscv-min-jump-table-entries": "4"})
    expected = "reset is in .ramcode, and now refers to constants in .rodata."
    assert find_protections(project).violation(project.build(policy)) == expected


BODILESS = {
    "c99.c": "inline int mix(int a) { return a * 31 ^ v; }",
    "gnu89.c": "extern inline __attribute__((gnu_inline)) int mix(int a) { return a * 31 ^ v; }",
    "template.cpp": "template <class T> inline T mix(T a) { return a * 31 ^ v; }"
    "extern template int mix(int);",
}


@pytest.mark.parametrize("name", BODILESS)
@pytest.mark.parametrize("is_library", [False, slow(True)])
def test_a_function_that_nothing_emits_must_stay_inlined(toolchain, make, name, is_library):
    files = {name: f"volatile int v; {BODILESS[name]} int f(int x) {{ return mix(x) + mix(v); }}"}
    link = hosted_link(toolchain, "lld", "-shared") if is_library else None
    project = make(files, ["-Os", "-fPIC"], link)
    with pytest.raises(LinkError, match="mix"):
        project.build(deciding_all(project, False))
    build = project.build(find_protections(project).applied(deciding_all(project, False)))
    assert build.linked_bytes == project.baseline.linked_bytes


@pytest.mark.parametrize("lto", [None, slow("full")])
def test_a_call_that_only_inlining_removes_fails_the_default_link(make, lto):
    text = """void no_such_size(void), abort(void); volatile int v;
    static void check(int n) { if (n == 3) FAIL(); v = n; }
    void f(void) { check(1); check(5); }"""
    project = make({"a.c": text}, ["-Os", "-DFAIL=no_such_size"], lto=lto)
    policy = deciding_all(project, False)
    with pytest.raises(LinkError, match="no_such_size"):
        project.build(policy)
    assert make({"a.c": text}, ["-Os", "-DFAIL=abort"], lto=lto).build(policy).linked_bytes


HOOK = "inline int hook(int x) { return x * 77 + 5; }"
MEMBERS = {
    "fewer constructors": "int puts(const char *);"
    '__attribute__((constructor)) static void first(void) { puts("first"); }',
    "weak definition of handler": "int handler(void) { return 1; }",
}


@pytest.mark.parametrize("expected", MEMBERS)
def test_an_archives_member_that_inlining_drops_is_missed(toolchain, make, tmp_path, expected):
    (tmp_path / "member.c").write_text(f"{HOOK} extern int hook(int); {MEMBERS[expected]}")
    subprocess.run([toolchain.clang, "-c", "member.c"], cwd=tmp_path, check=True)
    subprocess.run([toolchain.tool("llvm-ar"), "rc", "lib.a", "member.o"], cwd=tmp_path, check=True)
    main = """int printf(const char *, ...);
    __attribute__((weak)) int handler(void) { return 0; }
    inline int hook(int x) { printf("%d", x); printf("%d", x + 2); return x * 77 + 5; }
    int main(int n, char **words) { printf("%d %d %d", hook(n), hook(n + 1), handler()); }"""
    project = make({"main.c": main}, OZ, f"{hosted_link(toolchain, 'lld')} {tmp_path / 'lib.a'}")
    protections = find_protections(project)
    assert expected in protections.violation(project.build(deciding_all(project, True)))
    assert protections.violation(project.baseline) is None


def test_a_library_without_libc_gains_no_call_of_it(toolchain, make):
    files = {"a.c": "struct s { char w[40]; }; void f(struct s *a, struct s *b) { *a = *b; }"}
    flags = ["--target=aarch64-linux-gnu", "-Os", "-fPIC"]
    project = make(files, flags, f"{toolchain.tool('ld.lld')} -shared {{objects}} -o {{output}}")
    with pytest.raises(LinkError, match="memcpy"):
        project.build(replace(project.blank_policy, options={"max-store-memcpy": "1"}))


def test_a_plain_program_has_no_protections_and_costs_no_further_work(toolchain, make):
    project = make(WRAPPED, OZ, hosted_link(toolchain, "lld"))
    policy = deciding_all(project, True)
    build = project.build(policy)
    project.linker.linked = None  # Any further link fails.
    compiles, protections = project.runner.compiles, find_protections(project)
    assert protections.applied(policy) is policy
    assert protections.violation(build) is None
    assert project.runner.compiles == compiles
