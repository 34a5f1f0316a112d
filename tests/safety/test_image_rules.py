"""Each rule, on two builds of one source that differ in a macro or a flag."""

import pytest

from es.safety.code_rules import (
    changed_arithmetic,
    lost_hardening,
    misaligned_handlers,
    new_branches,
    new_references,
)
from es.safety.ram import ram_violations
from es.safety.stack import BARE_METAL, HOSTED, Chains, stack_violations
from tests.image_support import MAIN_TARGETS, linked

PRELUDE = """
#define APART __attribute__((noinline))
#ifdef TUNED
#define MOVED static inline __attribute__((always_inline))
#else
#define MOVED static APART
#endif
volatile int cell;
APART void use(char *p) { cell = *p; *p = 1; }
"""


@pytest.fixture
def pair(toolchain, tmp_path):
    def build(text, target="cortex-m4", both=(), tuned=()):
        text = PRELUDE + text
        plain = linked(toolchain, tmp_path, text, target, *both)
        return plain, linked(toolchain, tmp_path, text, target, *both, "-DTUNED", *tuned)

    return build


def on_stack(plain, tuned, allowed=BARE_METAL):
    return list(stack_violations(Chains(plain), Chains(tuned), allowed))


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("deep_call", ["deep()", "hook()"])
def test_a_buffer_that_moves_under_a_deep_call(pair, target, deep_call):
    text = """
    APART void deep(void) { char b[900]; use(b); use(b + 1); }
    void (*volatile hook)(void) = deep;
    MOVED void line(void) { char b[600]; use(b); use(b + 1); }
    void entry(void) { char c; line(); %s; use(&c); }
    """
    (found,) = on_stack(*pair(text % deep_call, target), HOSTED)
    assert "from entry" in found.message
    assert found.functions == {"entry"}


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_a_larger_frame_on_the_same_chain_is_allowed(pair, target):
    text = """
    MOVED void line(void) { char b[600]; use(b); use(b + 1); }
    void entry(void) { line(); cell = 2; }
    """
    assert not on_stack(*pair(text, target))


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("onward", ["", "table[n & 1]"])
def test_a_cycle_keeps_its_tail_calls(pair, target, onward):
    text = f"""
    int ping(int), pong(int); int (*volatile table[])(int) = {{ping, pong}};
    APART int ping(int n) {{ return cell ? n : {onward or "pong"}(n + 1); }}
    APART int pong(int n) {{ return cell ? n : {onward or "ping"}(n + 2); }}
    int entry(void) {{ return ping(0); }}
    """
    found = on_stack(*pair(text, target, tuned=["-fno-optimize-sibling-calls"]), HOSTED)
    assert {name for each in found for name in each.functions} == {"ping", "pong"}


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize(("step", "grows"), [("leaf(); walk(n - 1)", True), ("down(n)", False)])
def test_a_recursion_takes_no_more_stack_on_each_turn(pair, target, step, grows):
    text = f"""
    void walk(int);
    MOVED void leaf(void) {{ char b[48]; use(b); use(b + 1); }}
    MOVED void down(int n) {{ char b[48]; use(b); walk(n - 1); use(b + 1); }}
    APART void walk(int n) {{ if (n) {{ {step}; }} cell = n; }}
    void entry(void) {{ walk(cell); }}
    """
    assert bool(on_stack(*pair(text, target), HOSTED)) == grows


@pytest.mark.parametrize(
    ("target", "flag", "loss"),
    [
        ("x86-64", "-fcf-protection=full", "landing pad"),
        ("x86-64", "-mfunction-return=thunk-extern", "return without a thunk"),
        ("x86-64", "-mretpoline", "indirect branch without a thunk"),
        ("x86-64", "-fstack-protector-all", "canary"),
        ("aarch64", "-mbranch-protection=bti", "landing pad"),
        ("aarch64", "-mbranch-protection=pac-ret", "signed return"),
        ("aarch64", "-fsanitize=shadow-call-stack -ffixed-x18", "shadow stack"),
        ("rv32", "-fsanitize=shadow-call-stack", "shadow stack"),
        ("cortex-m4", "-mcpu=cortex-m85 -mbranch-protection=standard", "signed return"),
    ],
)
def test_lost_hardening_is_seen(toolchain, tmp_path, target, flag, loss):
    text = """
    unsigned long __stack_chk_guard; void (*volatile hook)(void);
    void __stack_chk_fail(void) { for (;;); }
    void __x86_return_thunk(void) { __builtin_trap(); }
    void entry(void) { hook(); hook = entry; }
    """
    hardened = linked(toolchain, tmp_path, text, target, *flag.split())
    assert not list(lost_hardening(hardened, hardened))
    found = lost_hardening(hardened, linked(toolchain, tmp_path, text, target))
    assert any(each.message.startswith("entry") and loss in each.message for each in found)


def test_a_select_may_not_become_a_branch(pair):
    text = """
    MOVED void wait(void) { while (cell); }
    void wrapper(void) { wait(); cell = 1; }
    int entry(int secret, int a, int b) { return secret > 9 ? a : b; }
    """
    plain, tuned = pair(text, "x86-64")
    assert not list(new_branches(plain, tuned))
    plain, tuned = pair(text, "i386", tuned=["-march=i386"])
    assert [each.functions for each in new_branches(plain, tuned)] == [{"entry"}]


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_a_function_that_can_be_copied_stays_so(pair, target):
    body = (
        "r[1] = 0x45670123; r[2] = 0x5def89ab; r[3] = 0x12345678; r[4] = r[7] ^ r[9]; r[5] = r[6];"
    )
    text = "".join(f"int f{n}(volatile int *r) {{ {body} return *r + {n}; }}\n" for n in range(8))
    text += "void *entry(void) { return f3; }"
    never, always = (["-mllvm", f"-enable-machine-outliner={w}"] for w in ("never", "always"))
    plain = pair(text, target, never)[0]
    assert [v.functions for v in new_references(plain, pair(text, target, always)[0], {})] == [
        {"f3"}
    ]


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_number_that_equals_an_address_is_no_pointer(pair, is_taken):
    text = """
    MOVED void step(void) { cell = cell * 3 + 1; }
    APART void before(void) { step(); step(); step(); step(); step(); step(); }
    APART void leaf(void) { step(); }
    void *entry(void) { before(); leaf(); cell = NUMBER; return TAKEN ? leaf : 0; }
    """

    def builds(number):
        macros = [f"-DNUMBER={number}", f"-DTAKEN={is_taken:d}"]
        return pair(text, both=["-mno-outline", *macros])[::-1]

    plain, tuned = builds(builds(0x12345)[0].by_name["leaf"][0] + 1)
    assert plain.by_name["leaf"][0] in plain.address_taken
    found = new_references(plain, tuned, only_called={"leaf": False})
    assert [each.functions for each in found] == [{"leaf"}] * is_taken
    assert [each.functions for each in new_references(plain, tuned, {})] == [{"leaf"}]
    assert not any(new_references(plain, tuned, only_called={"leaf": True}))


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_arithmetic_that_the_compiler_took_over_is_seen(pair, target):
    text = """
    volatile float result;
    MOVED void due(float a, float b, float c) { result = a * b - c; }
    void entry(void) { due(0.1f, 10, 1); due(result, result, result); }
    """
    plain, tuned = pair(text, target)
    assert not list(changed_arithmetic(plain, plain, {"due": True}))
    assert [v.rule for v in changed_arithmetic(plain, tuned, {"due": True})] == ["float"]


@pytest.mark.parametrize(
    ("merged", "is_shared", "is_refused"),
    [("result * 3", True, False), ("sinf(result)", True, True), ("result * 3", False, True)],
)
def test_without_fusion_only_the_calls_of_a_shared_maths_library_count(
    pair, merged, is_shared, is_refused
):
    text = f"""
    static volatile float result;
    APART float sinf(float x){";" if is_shared else " { return result + x; }"}
    void entry(void) {{
      result = sinf(result) * result;
    #ifndef TUNED
      result = {merged};
    #endif
    }}
    """
    plain, tuned = pair(text, "x86-64", both=["-fno-builtin", *["-fPIC"] * is_shared])
    assert bool(list(changed_arithmetic(plain, tuned, {"entry": False}))) == is_refused
    assert list(changed_arithmetic(plain, tuned, {"entry": True}))


def test_a_lost_tail_call_is_seen_though_inlining_changes_the_namesakes(pair):
    text = """
    int (*volatile hook)(int);
    #ifndef TUNED
    APART int early(int n) __asm__("step.1");
    APART int early(int n) { return cell + n; }
    #endif
    APART int jumps(int n) __asm__("step.2");
    APART int jumps(int n) { return hook(n); }
    #ifdef TUNED
    APART int late(int n) __asm__("step.3");
    APART int late(int n) { return cell - n; }
    #endif
    void *volatile taken = jumps;
    void entry(void) {}
    """
    found = on_stack(*pair(text, "x86-64", tuned=["-fno-optimize-sibling-calls"]), HOSTED)
    assert any("step no longer ends" in each.message for each in found)


@pytest.mark.parametrize("first", [0, 1])
def test_namesakes_are_each_held_against_their_own_kind(pair, first):
    """A suffix stands in for the second file, since the rules leave suffixes out of names."""
    jumping = """
    APART static int jumps(int n) __asm__("step.1");
    APART static int jumps(int n) { return hook(n); }
    APART static int small(int n) __asm__("walk.1");
    APART static int small(int n) { return n ? small(n - 1) * cell ^ n : 0; }
    void *volatile one[] = {jumps, small};
    """
    calling = """
    APART static int calls(int n) __asm__("step.2");
    APART static int calls(int n) { return hook(n) + 1; }
    APART static int large(int n) __asm__("walk.2");
    APART static int large(int n) { char b[64]; use(b); return n ? large(n - 1) * *b : 0; }
    void *volatile two[] = {calls, large};
    """
    parts = [jumping, calling] if first else [calling, jumping]
    text = "int (*volatile hook)(int);" + "".join(parts) + "void entry(void) {}"
    plain, tuned = pair(text, "x86-64", tuned=["-fno-optimize-sibling-calls"])
    assert len(plain.by_name["step"]) == len(plain.by_name["walk"]) == 2
    assert not on_stack(plain, plain, HOSTED)
    assert any("step no longer ends" in each.message for each in on_stack(plain, tuned, HOSTED))


def test_variables_may_not_grow(pair):
    plain, tuned = pair(
        "char a[8 + 8 * MORE]; void entry(void) {}", both=["-DMORE=0"], tuned=["-DMORE=1"]
    )
    assert "from 12 to 20 bytes" in next(ram_violations(plain.elf, tuned.elf)).message
    assert not list(ram_violations(tuned.elf, plain.elf))


def test_the_blame_follows_a_chain_through_a_cycle(pair):
    text = """
    APART void deep(void) { char b[900]; use(b); use(b + 1); }
    MOVED void line(void) { char b[600]; use(b); use(b + 1); }
    APART void task(void) { char c; line(); deep(); use(&c); }
    void pong(int);
    APART void ping(int n) { if (n) pong(n - 1); task(); cell = 1; }
    APART void pong(int n) { char b[40]; use(b); ping(n); use(b); }
    void entry(void) { ping(cell); cell = 2; }
    """
    assert [each.functions for each in on_stack(*pair(text))] == [{"task"}]


@pytest.mark.parametrize(("routine", "is_refused"), [("strlen", False), ("puts", True)])
def test_a_light_routine_may_be_called_within_the_deepest_chain(pair, routine, is_refused):
    text = f"""
    int {routine}();
    static APART void deep(void) {{ char b[2000]; use(b); use(b + 1); }}
    MOVED void line(void) {{ char b[600]; use(b); use(b + 1); }}
    static APART void print(char *p) {{ line(); cell = {routine}(p); }}
    void entry(char *p) {{ deep(); print(p); cell = 2; }}
    """
    found = on_stack(*pair(text, "x86-64", ["-fPIC", "-fno-builtin"]), HOSTED)
    assert any(routine in each.message for each in found) == is_refused


def test_a_function_may_take_in_the_branches_of_an_import(pair):
    text = """
    #ifdef TUNED
    MOVED void wait(void) { while (cell); }
    #else
    void wait(void);
    #endif
    void entry(void) { wait(); cell = 1; }
    """
    assert not list(new_branches(*pair(text, "x86-64", ["-fPIC"])))


def test_a_trap_handler_keeps_the_alignment_that_it_has_by_chance(toolchain, tmp_path):
    text = """
    volatile int cell;
    __attribute__((naked, aligned(4))) void before(void) { __asm__(".fill %d, 2, 1"); }
    __attribute__((interrupt)) void on_trap(void) { cell++; }
    void entry(void) { __asm__ volatile("csrw mtvec, %%0" : : "r"(on_trap)); }
    """
    aligned, moved, further = (linked(toolchain, tmp_path, text % n, "rv32") for n in (2, 3, 4))
    (found,) = misaligned_handlers(aligned, moved)
    assert "on_trap" in found.message and found.rule is None
    assert not [*misaligned_handlers(aligned, further), *misaligned_handlers(moved, aligned)]
