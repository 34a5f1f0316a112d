"""An option changes some firmware, the check sees it, and confining the option prevents it."""

import functools
import subprocess
from dataclasses import replace

import pytest

from es.policy.names import FunctionKey
from es.safety.protecting import find_protections
from es.safety.source_calls import SourceCalls
from tests.protection_support import CORTEX_M4, SECTIONS, board_script, deciding_all, project_of

RISCV = ["--target=riscv32-none-elf", "-march=rv32imc", *SECTIONS]
MODES = [None, pytest.param("full", marks=pytest.mark.slow)]
OUTLINER = {"enable-machine-outliner": "always"}
PORT = "#define P ((volatile unsigned *)0x40020000)\n"
WRITES = "P[0] = 0x13572468; P[1] = 0x8642fdb9; P[2] = P[7] + 77; P[3] = P[9] ^ 0x1234567;"
ALIKE = PORT + "".join(
    f"__attribute__((noinline)) void f{n}(void) {{ {WRITES} P[{n + 10}] = {n}; }}\n"
    for n in range(4)
)
RESET = """void f0(void), f1(void), f2(void), f3(void);
void reset(void) { for (;;) { f0(); f1(); f2(); f3(); } }"""


@pytest.fixture
def firmware(toolchain, pool, tmp_path):
    def make(files, flags, placed="", lto=None, ending=""):
        link = f"{toolchain.tool('ld.lld')} --gc-sections -T {board_script(tmp_path, placed)}"
        link += " {objects} -o {output} " + ending
        return project_of(toolchain, pool, tmp_path, files, flags, link, lto)

    return make


def with_options(project, options):
    return replace(project.blank_policy, options=options)


def code_of(project, build, function):
    """The function's instructions, without their addresses."""
    dump = [project.linker.toolchain.tool("llvm-objdump"), f"--disassemble-symbols={function}"]
    with project.linker.linked(build.link) as image:
        text = subprocess.check_output(
            [*dump, "--no-addresses", "--mcpu=cortex-m4", image.path], text=True
        )
    return text.partition(f"<{function}>:")[2]


@pytest.mark.parametrize("lto", MODES)
def test_the_outliner_spares_code_in_ram_and_shrinks_the_rest(firmware, lto):
    project = firmware({"a.c": ALIKE, "b.c": RESET}, [*CORTEX_M4, "-Os"], "*(.text.f0)", lto)
    protections, policy = find_protections(project), with_options(project, OUTLINER)
    assert "f0 is in .ramcode, and now refers to OUTLINED" in protections.violation(
        project.build(policy)
    )
    confined = project.build(protections.applied(policy))
    assert protections.violation(confined) is None
    assert confined.linked_bytes < project.baseline.linked_bytes
    assert protections.applied(confined.policy) == confined.policy
    assert not protections.applied(replace(confined.policy, options={})).has_options


def test_an_object_in_ram_keeps_its_own_outlined_code(firmware):
    project = firmware({"a.c": ALIKE, "b.c": RESET}, [*CORTEX_M4, "-Oz"], "*a.c.o(.text*)")
    protections = find_protections(project)
    build = project.build(protections.applied(with_options(project, {"disable-lsr": "1"})))
    assert "OUTLINED" in code_of(project, build, "f0")
    assert protections.violation(build) is None


def test_code_in_ram_gains_no_library_call(firmware):
    copy = "struct s { int w[4]; } a, b; void erase(void) { a = b; }"
    files = {
        "ram.c": copy,
        "lib.c": "void *memcpy(void *d, const void *s, unsigned n) { return d; }",
        "main.c": "void erase(void); void reset(void) { erase(); }",
    }
    project = firmware(files, [*RISCV, "-Os"], "*(.text.erase)")
    protections, policy = (
        find_protections(project),
        with_options(project, {"max-store-memcpy": "1"}),
    )
    assert "now refers to memcpy" in protections.violation(project.build(policy))
    assert protections.applied(policy).file_options == {"ram.c": {"max-store-memcpy": None}}
    assert protections.violation(project.build(protections.applied(policy))) is None


COPYING = """typedef struct { unsigned w[4]; } Block;
static __attribute__((noinline)) void blocks(Block *a, const Block *b, unsigned n) {
  while (n--) *a++ = *b++;
}
void *memcpy(void *d, const void *s, unsigned n) { blocks(d, s, n / 16); return d; }"""


@pytest.mark.parametrize("lto", MODES)
def test_a_projects_own_memcpy_never_calls_itself(firmware, lto):
    user = "void *memcpy(void *, const void *, unsigned); void *volatile p; volatile unsigned n;"
    files = {"lib.c": COPYING, "main.c": user + "void reset(void) { memcpy(p, p, n); }"}
    project = firmware(files, [*RISCV, "-Os", "-ffreestanding"], lto=lto)
    protections = find_protections(project)
    build = project.build(protections.applied(with_options(project, {"max-store-memcpy": "1"})))
    assert "memcpy now calls memcpy" in protections.violation(build)
    assert protections.violation(project.build(with_options(project, {"disable-lsr": "1"}))) is None


def test_start_up_code_calls_no_routine_that_is_not_yet_in_ram(firmware):
    files = {
        "lib.c": "void *memcpy(void *d, const void *s, unsigned n) { return d; }",
        "main.c": "struct { int w[99]; } x, y; int main(void) { x = y; return 0; }",
        "start.c": "int main(void); struct { int w[4]; } a, b; void reset(void) { a = b; main(); }",
    }
    project = firmware(files, [*RISCV, "-Os"], "*(.text.memcpy)")
    build = project.build(with_options(project, {"max-store-memcpy": "1"}))
    assert "reset now calls memcpy" in find_protections(project).violation(build)


@pytest.mark.parametrize("lto", MODES)
def test_main_is_not_inlined_into_the_code_that_turns_the_fpu_on(firmware, lto):
    text = """volatile float v[9]; void use(float);
    int main(void) { float a = v[0], b = v[1]; use(a); use(b); v[2] = a * b; v[3] = a + b; use(a); }
    void *volatile spare = main;
    void reset(void) { *(volatile unsigned *)0xe000ed88 = 15 << 20; main(); spare = spare; }"""
    use = "volatile float w; __attribute__((noinline)) void use(float x) { w = x; }"
    flags = [*CORTEX_M4, "-mfloat-abi=hard", "-Oz"]
    project = firmware({"a.c": text, "b.c": use}, flags, lto=lto)
    protections, policy = find_protections(project), deciding_all(project, True)
    loose, protected = project.build(policy), project.build(protections.applied(policy))
    assert "main is called by the start-up code" in protections.violation(loose)
    assert "vpush" in code_of(project, loose, "reset")
    assert "vpush" not in code_of(project, protected, "reset")


@pytest.mark.parametrize(("target", "is_start_up"), [("_sbss", True), ("cells", False)])
def test_an_entry_point_is_start_up_code_only_if_it_prepares_memory(firmware, target, is_start_up):
    text = f"int {target}; void app(void) {{}} void reset(void) {{ {target} = 0; app(); }}"
    hazards = find_protections(firmware({"a.c": text}, [*CORTEX_M4, "-Oz"])).hazards
    assert bool(hazards.start_up) == is_start_up


@pytest.mark.parametrize("ending", ["", "-s"])
def test_a_table_that_a_script_places_stays_in_its_section(firmware, ending):
    text = """static const int fast[] = {1, 2, 3}, slow[] = {4, 5, 6}; volatile int v;
    void reset(void) { v = fast[v] + slow[v]; }"""
    project = firmware({"a.c": text}, [*CORTEX_M4, "-Os"], "*(.rodata.fast)", ending=ending)
    protections = find_protections(project)
    merging = {"global-merge-on-const": "1", "global-merge-all-const": "1"}
    assert "variable fast" in protections.violation(project.build(with_options(project, merging)))
    assert protections.violation(project.build(with_options(project, OUTLINER))) is None


@pytest.mark.parametrize("attribute", ["interrupt", "used"])
def test_an_interrupt_handler_is_never_outlined(firmware, attribute):
    handler = "__attribute__(({2})) void f{0}(void) {{ {1} if (P[{0}]) P[{0} + 20] = 1; }}\n"
    handlers = PORT + "".join(handler.format(n, WRITES, attribute) for n in range(4))
    project = firmware({"a.c": handlers, "b.c": RESET}, [*CORTEX_M4, "-Os"])
    built = project.build(with_options(project, OUTLINER))
    assert ("OUTLINED" in code_of(project, built, "f1")) == (attribute == "used")


@pytest.mark.parametrize("lto", MODES)
def test_options_leave_kept_functions_alone(firmware, lto):
    files = {"a.c": ALIKE, "b.c": RESET}
    project = firmware(files, [*CORTEX_M4, "-Os"], lto=lto)
    protections = find_protections(project, kept=[FunctionKey("f0")])
    policy = with_options(project, {**OUTLINER, "level": "Oz", "disable-lsr": "1", "linker-O": "2"})
    code = functools.partial(code_of, project, function="f0")
    assert code(project.build(policy)) != code(project.baseline)
    assert code(project.build(protections.applied(policy))) == code(project.baseline)
    assert ("disable-lsr" in protections.applied(policy).options) == (not lto)
    assert "disable-lsr" in find_protections(project).applied(policy).options


def test_a_return_address_keeps_its_tail_calls(firmware):
    files = {
        "a.c": "void *volatile v; __attribute__((noinline)) void note(void) {"
        " v = __builtin_return_address(0); }",
        "b.c": "void note(void); void f(void) { note(); }",
        "c.c": "void f(void); void reset(void) { for (;;) f(); }",
    }
    project = firmware(files, [*CORTEX_M4, "-Os"])
    policy = with_options(project, {"skip-tailcallelim": "1"})
    assert "\tbl\t" in code_of(project, project.build(policy), "f")
    confined = project.build(find_protections(project).applied(policy))
    assert "\tbl\t" not in code_of(project, confined, "f")


CHECKED = """volatile int port;
void (*volatile report)(void);
void fail(void) {}
__attribute__((noinline)) void check(int fine) { if (!fine) { report(); port = 7; } }
void reset(void) { for (;;) check(port); }"""


@pytest.mark.parametrize("lto", MODES)
@pytest.mark.parametrize("is_users_flag", [False, True])
def test_registers_are_saved_by_a_call_only_at_a_functions_start(firmware, lto, is_users_flag):
    """Anywhere else, t1 may be live, and libgcc's routine overwrites it."""
    flags = [*RISCV, "-Oz", *["-msave-restore"] * is_users_flag]
    routines = " ".join(f"--defsym=__riscv_{n}_{i}=fail" for n in ("save", "restore") for i in "01")
    project = firmware({"a.c": CHECKED}, flags, lto=lto, ending=routines)

    def first_instruction(build):
        with project.linker.linked(build.link) as image:
            dump = [project.linker.toolchain.tool("llvm-objdump"), "--disassemble-symbols=check"]
            text = subprocess.check_output([*dump, image.path], text=True)
        return text.partition("<check>:\n")[2].splitlines()[0]

    policy = with_options(project, {"enable-pre": "0"} if is_users_flag else {"save-restore": "1"})
    if is_users_flag:
        assert "t0" not in first_instruction(project.build(policy))
        policy = replace(policy, file_options={"a.c": {"enable-shrink-wrap": None}})
    assert "t0" in first_instruction(project.build(find_protections(project).applied(policy)))


@pytest.mark.parametrize("lto", MODES)
def test_the_outliner_spares_a_function_that_may_be_copied(firmware, lto):
    files = {"a.c": ALIKE, "b.c": RESET.replace("f2();", "*(void *volatile *)64 = f2;")}
    project = firmware(files, [*CORTEX_M4, "-Os"], lto=lto)
    protections, policy = find_protections(project), with_options(project, OUTLINER)
    assert "f2 could run from a copy" in protections.violation(project.build(policy))
    confined = project.build(protections.applied(policy))
    assert protections.violation(confined) is None
    assert confined.linked_bytes < project.baseline.linked_bytes


@pytest.mark.parametrize("named", ["f2", "leaf"])
def test_assembly_can_take_the_address_of_a_static_function(firmware, named):
    text = f"""
    __attribute__((noinline)) static void leaf(int x) {{ *(volatile int *)64 = x * x; }}
    __asm__(".section .text.pointer, \\"axR\\"; .word {named}");
    void f2(void) {{ leaf(*(volatile int *)68); leaf(3); }}
    void Reset_Handler(void) {{ f2(); }}
    """
    project = firmware({"a.c": text}, [*CORTEX_M4, "-Os"])
    taken = SourceCalls(project).address_taken(project.catalog.linkage)
    assert [function.name for function in taken] == [named]
    assert "leaf" not in find_protections(project).rules.only_called
