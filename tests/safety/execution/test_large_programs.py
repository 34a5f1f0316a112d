"""What raises false alarms in large programs, each beside a fault that must still be found."""

import pytest

from es.safety.execution import Checker
from es.safety.execution.comparison import Comparer
from es.safety.execution.explorer import Explorer
from es.safety.execution.image import LoadedImage
from es.safety.execution.inputs import REGISTER, Input
from es.safety.execution.signatures import Signatures
from es.safety.execution.subject import Subject
from tests.safety.execution.images import build, checker, compare

ASSEMBLY = """
#define FUNCTION(name, code) __attribute__((naked, visibility("hidden"))) \\
  void name(void) { __asm__(code); }
"""


def differences(source, plain, other, flags=""):
    """Between two texts in the place of CODE."""
    plain, other = (ASSEMBLY + source.replace("CODE", each) for each in (plain, other))
    return checker(plain, flags=flags).compare(build(other, flags=flags)).differences


def on_one_input(plain, other, function, first_argument):
    """The differences, with a pointer to memory as the second argument."""
    plain, other = (LoadedImage(build(ASSEMBLY + each)) for each in (plain, other))
    explorer = Explorer(Subject(plain))
    layout = explorer.program.layout
    values = {(REGISTER, "rdi", 0): first_argument(layout), (REGISTER, "rsi", 0): layout.pointer(0)}
    return Comparer(explorer, {}, other).run({function: [Input(function, values)]}).differences


def test_a_hash_of_an_address_may_lead_elsewhere():
    source = """
    const char padding[PAD] = {1}, key[4] = "key";
    __attribute__((noinline)) static void mark(int *table, const char *text) {
      __asm__("" : "+r"(text));
      table[(unsigned)text % 53] = 1;
    }
    void enter(int *table) { mark(table, key); }
    void set(unsigned *p) { *p = PAD / 16; }
    """
    assert compare(source, "-DPAD=64", plain_flags="-DPAD=16").differences == ["set"]


@pytest.mark.parametrize(("text", "found"), [("end", []), ("old", ["say"])])
def test_a_string_that_thinlto_has_named_may_be_merged_with_others(text, found):
    source = """
    const char named[] __asm__(".str.1.llvm.42") __attribute__((visibility("hidden"))) = "the end";
    void show(const char *);
    void say(void) { show(CODE); }
    """
    assert differences(source, "named + 4", f'"{text}"') == found


def test_a_call_through_a_pointer_may_never_return():
    source = """
    #define START "pushq %rbx; movq %rsi, %rbx; testq %rdi, %rdi; je 1f; jmp 3f;"
    #define CALL "3: callq *%rdi;"
    #define FIRST "1: incl 8(%rbx); cmpl $7, (%rbx); je 2f; popq %rbx; ret;"
    #define SECOND(value) "2: movl $" #value ", 4(%rbx); popq %rbx; ret;"
    FUNCTION(leave, START CODE)
    """
    plain = "CALL FIRST SECOND(1)"
    assert differences(source, plain, "FIRST CALL SECOND(1)") == []
    assert differences(source, plain, "FIRST CALL SECOND(2)") == ["leave"]
    usual, other = (source.replace("CODE", each) for each in (plain, "FIRST CALL SECOND(1)"))
    assert on_one_input(usual, other, "leave", lambda layout: layout.function(0)) == []


def test_what_follows_a_call_through_a_pointer_that_returns_is_compared():
    source = """
    void notify(void (*hook)(int *), int *p) {
      volatile int told = 0;
      if (hook) { told = CODE; hook(p); }
      *p = told;
    }
    """
    assert differences(source, "1", "2") == ["notify"]


@pytest.mark.parametrize(("returned", "found"), [("-1", []), ("2", ["handing"])])
def test_a_compiler_may_know_that_a_callee_returns_only_zero_or_minus_one(returned, found):
    source = """
    #define STEP *p = *p * 3 + 1;
    __attribute__((noinline, visibility("hidden"))) int failed(volatile int *p) {
      STEP STEP STEP STEP STEP STEP
      int result = -(*p * *p == 0x1234567);
      __asm__("" : "+r"(result));
      return result;
    }
    int handing(int *p, int *count) {
      int code = failed(p);
      if (!code) return 0;
      if (++*count == 0x7654321) failed(count);
      return CODE;
    }
    """
    assert differences(source, "code", returned, "-g") == found


def test_a_load_that_the_plain_image_puts_off_may_follow_any_pointer():
    source = 'FUNCTION(get, CODE "movl $1, (%rdi); ret")'
    early = '"movq 8(%rdi), %rax; movq (%rax), %rax;"'
    assert differences(source, "", early) == []
    assert differences(source, "", early + '"movq %rax, 16(%rdi);"') == ["get"]


def test_a_buffer_that_a_callee_should_have_filled_is_not_compared():
    source = """
    int snprintf(char *, unsigned long, const char *, ...);
    void *memcpy(void *, const void *, unsigned long);
    void format(char *out, int number) {
      char text[CODE];
      unsigned length = snprintf(text, 9, "%d", number);
      if (length > 200 && length < 4000) memcpy(out, text, length);
    }
    void set(unsigned *p) { *p = CODE; }
    """
    assert differences(source, "16", "48") == ["set"]


def signatures(source):
    image = LoadedImage(build(ASSEMBLY + source))
    return Signatures(image), image.functions.by_name


def test_a_result_that_is_only_passed_through_is_no_argument():
    found, functions = signatures("""
    FUNCTION(scratch, "xorps %xmm0, %xmm0; movups %xmm0, (%rdi); ret")
    FUNCTION(sometimes, "testl %esi, %esi; je 1f; call scratch; 1: ret")
    FUNCTION(chosen, "testl %esi, %esi; je 1f; xorps %xmm0, %xmm0; 1: ret")
    FUNCTION(reader, "call sometimes; movsd %xmm0, (%rbx); call chosen; movsd %xmm0, (%rbx); ret")
    """)
    assert set(found.arguments(functions["sometimes"])) == {"rdi", "rsi"}
    assert set(found.arguments(functions["chosen"])) == {"rsi", "xmm0"}


def test_a_case_of_another_table_does_not_widen_a_result():
    found, functions = signatures("""
    FUNCTION(compared, "orl $-1, %eax; ret")
    FUNCTION(narrow, "call compared; movl %eax, (%rbx); ret")
    FUNCTION(machine, "testl %edi, %edi; je 1f; call compared; jmpq *%rbx;"
      "movl %eax, (%rbp); ret; 1: movq %rbp, %rax; jmpq *%r12; movq %rax, (%rbp); ret")
    """)
    assert found.used_results(functions["compared"]) == {"rax": 4}


@pytest.mark.parametrize(
    ("usual", "other", "found"),
    [
        ("testb %dil, %dil; je", "testb $1, %dil; je", []),
        ("testl %edi, %edi; je", "testb $1, %dil; je", ["flag"]),
        ("testb %dil, %dil; je", "testb %dil, %dil; jne", ["flag"]),
        ("testb %dil, %dil; je", "testb %dil, %dil; jle", ["flag"]),
    ],
)
def test_a_truth_value_may_be_tested_by_its_byte_or_its_bit(usual, other, found):
    source = 'FUNCTION(flag, "CODE 1f; movl $5, (%rsi); 1: ret")'
    plain, tuned = (source.replace("CODE", each) for each in (usual, other))
    assert on_one_input(plain, tuned, "flag", lambda layout: 0x82) == found


def test_callers_are_searched_to_learn_that_a_private_function_takes_other_arguments():
    source = """
    __attribute__((noinline)) static void put(int *to, const volatile int *from) { *to = READ; }
    void first(int *p, int n) { put(p, PASSED); p[1] = n; }
    void second(int *p, int n) { put(p + 2, PASSED); p[3] = n; }
    """
    made = Checker(build(source, "cortex-m0", "-DREAD=*from -DPASSED=&n"))
    made.find_inputs(["put"])
    promoted = build(source, "cortex-m0", "-DREAD=(int)from -DPASSED=(int*)n")
    assert made.compare(promoted).differences == []


NEAR_MISSES = {
    "a base beside a shifted index": (
        "cortex-m4f",
        "const char padding[F(16, 64)] = {1}, table[256] = {1}; const char *out; int state;"
        "void f(unsigned i) { out = table + (i >> 24); state = F(3, 7); }",
    ),
    "a divisor that looks like an address": (
        "rv32imc",
        "const char font[130000] = {1};"
        "void f(unsigned clock, int *p) { p[0] = clock / 115200; p[1] = F(3, 7); }",
    ),
    "a copy of a whole buffer": (
        "x86-64",
        "void fill(char *), *memcpy(void *, void *, unsigned long);"
        "void f(int *p) { char text[32]; fill(text); memcpy(p, text, 32); p[8] = F(3, 7); }",
    ),
    "a lost check of bounds": (
        "x86-64",
        "int table[16]; int f(unsigned i) { F(if (i >= 16) return 0;, ) return table[i]; }",
    ),
    "a store that a callback skips": (
        "aarch64",
        "struct s { void (*hook)(int); int a, b, c; };"
        "void f(struct s *p) { void (*hook)(int) = p->hook; if (p->b) {"
        ' F(if (hook) hook(1); p->a = 3;, if (!hook) p->a = 3; __asm__("" : "+r"(hook));'
        " if (hook) hook(1);) } p->c = 4; }",
    ),
}
CHOICE = "#ifdef FAULT\n#define F(a, b) b\n#else\n#define F(a, b) a\n#endif\n"


@pytest.mark.parametrize(("target", "source"), NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_code_that_only_resembles_a_false_alarm_is_compared(target, source):
    found = compare(CHOICE + source, "-fno-builtin -DFAULT", target, "-fno-builtin")
    assert found.differences == ["f"]


def test_a_small_effort_still_gets_past_a_loop_over_a_table():
    body = "if (idle) return; for (int i = 0; i < 256; i++) table[i] = i; mode = F(3, 7);"
    source = f"{CHOICE} int table[256], mode; void f(int idle) {{ {body} }}"
    made = Checker(build(source))
    made.find_inputs(effort=1 / 16)
    assert made.compare(build(source, flags="-DFAULT")).differences == ["f"]


@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
@pytest.mark.parametrize(
    "call",
    [
        'while (*s) n = n * F(33, 31) + *s++; printf("%x", n);',
        'printf("%d%*d %% %ld%s%d%d%c%hd", 1, 2, 3, 4L, s, 5, 6, 7, F(8, 9));',
    ],
)
def test_every_argument_that_a_format_names_is_compared(target, call):
    source = f"{CHOICE} int printf(const char *, ...); void f(char *s, int n) {{ {call} *s = 1; }}"
    assert compare(source, "-DFAULT", target).differences == ["f"]
    assert compare(source, "-O2", target).differences == []
