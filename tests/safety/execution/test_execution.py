"""Comparing images by execution, with images from the real clang and lld."""

import json
import subprocess

import pytest

from es.errors import InputError
from es.safety.execution import Checker, compare_programs, supports
from es.safety.execution.machine import Emulator
from tests.safety.execution.images import BARE, EFFORT, TARGETS, build, checker, compare

LIBRARY = """
#ifndef FAULT
#define FAULT 0
#endif
struct node { struct node *next; int key; const char *name; int (*visit)(int, int); };
int total, limits[4] = {3, 5, 7, 9};
static const char *const names[] = {"one", "two", "three"};

int result(int a, int b) { return a == 12345 && b != 7 ? a - b + (FAULT == 1) : a ^ b; }
void memory(struct node *n) { for (; n; n = n->next) if (n->key == 77) n->key = 1 + (FAULT == 2); }
void variable(unsigned i) { if (i < 4) total += limits[i] + (FAULT == 3); }
int argument(struct node *n) { return n->visit(n->key, 5 + (FAULT == 4)) + 1; }
void text(struct node *n, unsigned i) { if (i < 2) n->name = names[i + (FAULT == 5)]; }
int ninth(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j) {
  return FAULT == 6 ? j : i;
}
"""


@pytest.mark.parametrize("target", TARGETS)
def test_other_levels_of_optimization_agree(target):
    result = compare(LIBRARY, "-O2 -fno-omit-frame-pointer", target)
    assert result.differences == []
    assert result.covered > 0.95
    assert result.changed
    assert result.changed_covered > 0.8


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4f", "rv32e", "aarch64", "x86-64"])
def test_each_fault_is_found_in_its_function(target):
    functions = ["result", "memory", "variable", "argument", "text", "ninth"]
    found = [compare(LIBRARY, f"-DFAULT={n}", target).differences for n in range(1, 7)]
    assert found == [[name] for name in functions]


def test_a_difference_says_what_differed_and_on_which_input():
    (difference,) = compare(LIBRARY, "-DFAULT=1", "rv32imc").details
    given = dict(line.split(" = ") for line in difference.input)
    plain = (12345 - int(given["a1"], 16)) % 2**32
    assert int(given["a0"], 16) == 12345
    assert difference.sentence == (
        f"It returns {plain + 1:#x} in a0 where the plain one returns {plain:#x}."
    )
    assert difference.suspects == ("result",)


DEVICE = """
#define REGISTER(n) (((volatile unsigned *)0x40001000)[n])
void send(unsigned byte) {
  while (!(REGISTER(0) & 0x80)) {}
#ifdef SWAPPED
  REGISTER(2) = 1; REGISTER(1) = byte;
#else
  REGISTER(1) = byte; REGISTER(2) = 1;
#endif
}
void blink(void) { for (;;) REGISTER(3) = REGISTER(4) + STEP; }
"""


@pytest.mark.parametrize("target", ["cortex-m4f", "rv32imc"])
def test_accesses_to_devices_keep_their_order_and_values(target):
    def against(flags):
        return compare(DEVICE, flags, target, "-DSTEP=1")

    assert (against("-DSTEP=1 -O2").differences, against("-DSTEP=1 -O2").covered) == ([], 1)
    assert against("-DSTEP=2").differences == ["blink"]
    assert against("-DSTEP=1 -DSWAPPED").details[0].sentence == (
        "It writes 4 bytes to the device at 0x40001008 "
        "where the plain one writes 4 bytes to the device at 0x40001004."
    )


def test_a_register_that_is_not_restored():
    source = "int f(int a) { __asm__ volatile(CODE); return a + 1; }"
    result = compare(source, '-DCODE="incq\\t%rbx"', plain_flags='-DCODE="nop"')
    assert result.details[0].sentence == "It does not restore rbx."


def test_stores_under_a_condition_do_not_disturb_what_follows():
    # The first access to a page is in an IT block, and the next basic block must run whole.
    source = r"""
    __attribute__((naked)) void f(int *a, int *b) { __asm__(
      "movs r2, #7; cmp r0, #0;" STORE "cmp r0, r0; bne 2f; movs r2, #1; 2: str r2, [r0]; bx lr"); }
    """
    conditional = source.replace("STORE", '"itt ne; strne r2, [r1]; strne r2, [r1, #4];"')
    branching = source.replace("STORE", '"beq 1f; str r2, [r1]; str r2, [r1, #4]; 1:"')
    result = checker(branching, "cortex-m4f").compare(build(conditional, "cortex-m4f"))
    assert (result.differences, result.changed_covered) == ([], 1)
    across_pages = conditional.replace(
        "itt ne;", "b 3f; .p2align 12; .fill 2047, 2, 0xbf00; 3: itt ne;"
    )
    across_pages = across_pages.replace("cmp r0, #0;", "cmp r0, r0;")
    skipping = branching.replace("cmp r0, #0;", "cmp r0, r0;")
    assert checker(skipping, "cortex-m4f").compare(build(across_pages, "cortex-m4f")).details == ()


PRIVATE = """
struct pair { int a, b; };
static int count, unused;
INLINING static int scale(const struct pair *p, int factor, int dead) {
  int sum = 0;
  for (int i = 0; i < (p->b & 7); i++) sum += (sum >> 3) ^ (p->a * factor + i + FAULT);
  return sum;
}
INLINING static void note(int *to, int value) { *to = value; count++; unused = value; }
int first(struct pair *p) { struct pair q = *p; note(&p->a, scale(&q, 3, 1)); return count; }
int second(struct pair *p) { struct pair q = {p->b, p->a}; return scale(&q, 3, 2) - 1; }
int twin(struct pair *p) { struct pair q = {p->b, p->a}; return scale(&q, 3, 2) - 1; }
"""
KEPT = "-DINLINING=__attribute__((noinline))"


@pytest.mark.parametrize("target", ["rv32imc", "aarch64"])
@pytest.mark.parametrize(
    "change",
    [
        "-DINLINING=__attribute__((always_inline))",
        f"{KEPT} -O3",  # It drops, promotes and propagates arguments.
        f"{KEPT} -Wl,--icf=all -mllvm -enable-machine-outliner=always",
    ],
)
def test_it_sees_through_changes_to_private_functions(target, change):
    plain = f"{KEPT} -O0 -DFAULT=0"
    sound = compare(PRIVATE, f"{change} -DFAULT=0", target, plain)
    assert sound.differences == []
    assert sound.covered > 0.9
    assert "second" in compare(PRIVATE, f"{change} -DFAULT=1", target, plain).differences


IMPORTS = """
void *malloc(unsigned long), *memcpy(void *, const void *, unsigned long);
int strcmp(const char *, const char *), ask(int *), puts(const char *);
struct big { long a[9]; };
struct big *copy(const struct big *from) {
  struct big *to = malloc(sizeof *to);
  return to ? memcpy(to, from, sizeof *to - (FAULT == 1)) : 0;
}
void greet(const char *word) { if (!strcmp(word, "hello")) puts(FAULT == 2 ? "bye" : "hi"); }
int answer(void) { int n; return ask(&n) == 9 && n == 40 ? 2 + (FAULT == 3) : 0; }
"""


@pytest.mark.parametrize("target", ["aarch64", "x86-64"])
def test_imports_are_carried_out_or_answered(target):
    assert compare(IMPORTS, "-DFAULT=0 -O2 -fno-builtin", target, "-DFAULT=0").differences == []
    found = [compare(IMPORTS, f"-DFAULT={n}", target, "-DFAULT=0").differences for n in (1, 2, 3)]
    assert found == [["copy"], ["greet"], ["answer"]]


def test_debug_information_shows_a_result_that_the_code_does_not():
    source = (
        'long f(long a) { long b = a * STEP; __asm__ volatile("test %0, %0" :: "a"(b)); return b; }'
    )
    assert compare(source, "-DSTEP=5", plain_flags="-DSTEP=3").differences == []
    assert compare(source, "-DSTEP=5", plain_flags="-DSTEP=3 -g").differences == ["f"]


def test_undefined_bytes_are_not_compared():
    source = """
    struct padded { char c; long n; };
    void fill(struct padded *to, long n) {
      volatile char before[SIZE]; before[0] = 1;
      struct padded local; local.c = 1; local.n = n;
      __asm__ volatile("" :: "r"(&local) : "memory");
      *to = local;
    }"""
    result = compare(source, "-DSIZE=300 -ftrivial-auto-var-init=zero", plain_flags="-DSIZE=8")
    assert (result.differences, result.covered) == ([], 1)


def test_system_calls_and_endless_loops_stay_inside(tmp_path):
    victim = tmp_path / "kept"
    victim.write_text("")
    source = f"""
    long erase(void) {{
      long number = 87;
      __asm__ volatile("syscall" : "+a"(number) : "D"("{victim}") : "rcx", "r11");
      return number;
    }}
    int spin(int a) {{ if (a == STUCK) for (;;) __asm__ volatile(""); return 1; }}
    """
    result = compare(source, "-DSTUCK=a", plain_flags="-DSTUCK=3")
    assert victim.exists()
    assert [each.sentence for each in result.details] == [
        "It does not end where the plain one returns."
    ]


def test_an_interruption_inside_the_emulator_is_not_lost(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Emulator, "_on_block", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Checker(build(LIBRARY)).find_inputs()


def test_save_restore_on_rv32e_reads_the_wrong_argument():
    gcc = ["riscv64-unknown-elf-gcc", "-march=rv32emac", "-mabi=ilp32e", "-print-libgcc-file-name"]
    libgcc = subprocess.check_output(gcc, text=True).strip()
    source = """
    __attribute__((weak)) int note(int x) { return x; }
    int seventh(int a, int b, int c, int d, int e, int f, int g) { return note(a + g) + 1; }
    """
    assert compare(source, f"-msave-restore {libgcc}", "rv32e").differences == ["seventh"]


def saved(made, path):
    made.save(path)
    return path.read_text()


def test_inputs_are_a_function_of_the_seed_through_saving_and_comparing(tmp_path):
    def half_done(seed):
        made = Checker(build(LIBRARY), seed)
        made.find_inputs(["memory", "text"], EFFORT)
        return made

    straight, resumed, path = half_done(1), Checker(build(LIBRARY), 1), tmp_path / "inputs.json"
    assert saved(half_done(2), path) != saved(half_done(1), path)
    assert resumed.load(path)
    assert resumed.searched == {"memory", "text"}
    assert resumed.compare(build(LIBRARY, flags="-DFAULT=2")).differences == ["memory"]
    straight.find_inputs(effort=EFFORT)
    resumed.find_inputs(effort=EFFORT)
    assert saved(straight, path) == saved(resumed, path)


def test_saved_inputs_that_do_not_fit(tmp_path):
    path = tmp_path / "inputs.json"
    stored = json.loads(saved(checker(LIBRARY), path))
    assert not Checker(build(LIBRARY), seed=1).load(path)
    assert not Checker(build(LIBRARY, flags="-O2")).load(path)
    stored["inputs"][0]["values"] = [["memory", "here", 4, 0]]
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"inputs\.json does not hold inputs .* Delete it"):
        Checker(build(LIBRARY)).load(path)


def test_effort_can_go_to_the_functions_that_changed():
    fresh, other = Checker(build(LIBRARY)), build(LIBRARY, flags="-DFAULT=3")
    assert fresh.compare(other).changed_covered == 0
    assert fresh.affected_by(other) == ["variable"]
    fresh.find_inputs(fresh.affected_by(other), EFFORT)
    assert fresh.compare(other).differences == ["variable"]


def test_supports():
    assert all(supports(build(LIBRARY, target)) for target in TARGETS)
    assert not supports(build(LIBRARY, f"--target=armv7a-none-eabi {BARE}"))
    assert not supports(build(LIBRARY, flags="-s"))
    assert not supports(build(LIBRARY)[:200])
    assert not supports(b"\0asm")


def test_compare_programs(tmp_path):
    images = {"plain": "", "same": "-O1", "wrong": "-DFAULT=1"}
    for name, flags in images.items():
        (tmp_path / name).write_bytes(build(LIBRARY, flags=flags))
    (tmp_path / "arm").write_bytes(build(LIBRARY, "cortex-m0"))
    (tmp_path / "text").write_text("no image")
    same, wrong = compare_programs(tmp_path / "plain", [tmp_path / "same", f"{tmp_path}/wrong"])
    assert (same.differences, wrong.differences) == ([], ["result"])
    assert same.covered == wrong.covered > 0.95
    complaints = {"arm": "is for Cortex-M", "text": "is not a linked ELF", "gone": "No such file"}
    for name, complaint in complaints.items():
        with pytest.raises(InputError, match=f"{name}.* {complaint}"):
            compare_programs(tmp_path / "plain", [tmp_path / name])


def test_a_caller_may_know_that_a_callee_returns_its_argument():
    source = """
    #define OPAQUE __attribute__((weak, visibility("hidden")))
    struct node { unsigned key; };
    #define MIX(x) x = x * x + 1; x ^= x >> 3; x = x * x + 5; x ^= x >> 7;
    #define LONG_WAY(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x)
    OPAQUE unsigned hash(unsigned x) { LONG_WAY(x) return x | 1; }
    OPAQUE struct node *unlink(struct node *n) { LONG_WAY(n->key) return n; }
    struct node *take(struct node *n, unsigned key) {
      if (hash(key) != 64) return 0;
      struct node *taken = unlink(n);
      return KNOWS ? n : taken;
    }
    """
    assert compare(source, "-g -DKNOWS=1", plain_flags="-g -DKNOWS=0").differences == []


DIVIDER_IN_C = """
#define DIVIDER ((volatile unsigned *)0xd0000060)
unsigned __aeabi_uidiv(unsigned a, unsigned b) {
  DIVIDER[0] = a; DIVIDER[1] = b; return DIVIDER[4];
}
"""
DIVIDER_WITHOUT_SIZE = r"""
__asm__(".globl __aeabi_uidiv; .thumb_func; __aeabi_uidiv: ldr r2, =0xd0000060;"
        "str r0, [r2]; str r1, [r2, #4]; ldr r0, [r2, #16]; bx lr; .ltorg");
"""


@pytest.mark.parametrize("divider", [DIVIDER_IN_C, DIVIDER_WITHOUT_SIZE], ids=["C", "assembly"])
def test_divisions_by_a_device_may_change_their_order(divider):
    source = (
        divider
        + """
    unsigned rates(unsigned a, unsigned b) { return SWAP ? b / a + a / b : a / b + b / a; }
    void set(unsigned *p) { *p = 1 + SWAP; }
    """
    )
    assert compare(source, "-DSWAP=1", "cortex-m0", "-DSWAP=0").differences == ["set"]


@pytest.mark.parametrize(("added", "differences"), [(1, []), (2, ["hash"])])
def test_a_result_that_is_computed_from_an_address_moves_with_it(added, differences):
    source = """
    const char padding[PAD] = {1}, anchor[4] = {1};
    unsigned hash(unsigned x) { return ((unsigned)anchor + x) * 2 + ADDED; }
    """
    flags = "-g -fno-unwind-tables -DPAD={} -DADDED={}"
    found = compare(source, flags.format(64, added), "cortex-m0", flags.format(16, 1))
    assert found.differences == differences


def test_a_compiler_may_print_with_another_function():
    source = 'int printf(const char *, ...); void greet(int *p) { printf("hello\\n"); *p = 1; }'
    assert compare(source, "", plain_flags="-fno-builtin").differences == []


def test_a_checksum_of_text_is_no_pointer(monkeypatch):
    monkeypatch.setattr(Emulator, "_printed", lambda machine, *_: machine.stack_top - 64)
    made = Checker(build('int puts(const char *); void greet(int *p) { puts("hi"); *p = 1; }'))
    made.find_inputs(effort=EFFORT)
    assert made.compare(build("void greet(int *p) { *p = 1; }")).differences


def test_the_distance_of_a_made_up_pointer_from_a_variable_is_not_compared():
    source = """
    char padding[PAD] = {1};
    int slots[4] = {1};
    void release(int *slot, unsigned char *index) { *index = slot - slots; }
    void set(unsigned *p) { *p = PAD; }
    """
    assert compare(source, "-DPAD=64", "cortex-m0", "-DPAD=16").differences == ["set"]


def test_what_follows_a_call_that_never_returns_is_not_run():
    source = """
    #define STEP *lamp = n ^= n >> 3;
    __attribute__((weak, visibility("hidden"))) void fatal(int n, volatile int *lamp) {
      for (;;) { n = n * n + *lamp; STEP STEP STEP STEP STEP STEP STEP STEP }
    }
    void open(int *p) { if (*p == 7) { fatal(2, p); p[1] = AFTER; } p[2] = FAULT; }
    """
    plain = "-DAFTER=1 -DFAULT=0"
    assert compare(source, "-DAFTER=2 -DFAULT=0", plain_flags=plain).differences == []
    assert compare(source, "-DAFTER=1 -DFAULT=1", plain_flags=plain).differences == ["open"]


def test_an_import_never_returns_only_if_no_call_has_code_after_it():
    source = """
    #define FUNCTION(name, code) __attribute__((naked)) void name(void) { __asm__(code); }
    __asm__(".type last, @function; last: call fatal@PLT; .size last, . - last");
    FUNCTION(open, "cmpl $7, (%rdi); jne 1f; call fatal@PLT;" CODE)
    """
    one, two = "1: movl $1, (%rdi); ret", "1: movl $2, (%rdi); ret"

    def differences(plain, other):
        plain, other = (source.replace("CODE", f'"{each}"') for each in (plain, other))
        return checker(plain).compare(build(other)).differences

    assert differences(one, f"ud2; {one}") == []
    assert differences(one, two) == ["open"]
    assert differences("xorl %eax, %eax; call one@PLT; 1: ret", "call two@PLT; 1: ret") == ["open"]


def test_a_declared_result_is_compared_in_all_its_bytes_though_nothing_calls_it():
    source = "long add(long a, long b) { return (TYPE)(a + b); }"
    assert compare(source, "-g -DTYPE=int", plain_flags="-g -DTYPE=long").differences == ["add"]


def test_the_distance_from_a_variable_that_has_not_moved_is_compared():
    source = "char ring[256]; void commit(char *end, int *used) { *used = end - ring + FAULT; }"
    assert compare(source, "-DFAULT=2", "cortex-m0", "-DFAULT=1").differences == ["commit"]


def test_a_made_up_string_may_run_into_the_next_variable():
    source = """
    const char padding[PAD] = {1};
    char name[4] = "abc";
    const char *volatile next = padding + PAD - 1;
    void copy(char *to) { const char *from = name; while ((*to++ = *from++) != 77 && from[-1]) {} }
    void set(unsigned *p) { *p = PAD; }
    """
    assert compare(source, "-DPAD=64", "cortex-m0", "-DPAD=16").differences == ["set"]


def test_a_truth_value_that_is_handed_on_has_one_byte():
    source = """
    #define FUNCTION(name, code) __attribute__((naked, visibility("hidden"))) \\
      void name(void) { __asm__(code); }
    FUNCTION(equal, CLEAR "cmpl %esi, %edi; sete %al; ret")
    FUNCTION(handing, "pushq %rbx; call equal; movl %eax, %ebx; movl %ebx, %eax; popq %rbx; ret")
    __attribute__((visibility("hidden"))) void one(void), two(void);
    FUNCTION(testing, "call handing; testb %al, %al; je 1f; call one; call two; 1: ret")
    void one(void) {}
    void two(void) {}
    """
    clearing = source.replace("CLEAR", '"xorl %eax, %eax;"')
    assert checker(clearing).compare(build(source.replace("CLEAR", ""))).differences == []


@pytest.mark.parametrize(("fault", "differences"), [(0, []), (1, ["is_set"])])
def test_an_input_that_equals_an_address_moves_with_it(fault, differences):
    source = """
    void before(void) { __asm__(".fill " PAD ", 2, 0xbf00"); }
    void unexpected(void) {}
    void is_set(void (**handler)(void), int *out) { *out = *handler == unexpected ? 5 + FAULT : 9; }
    """
    plain, other = '-DPAD="1" -DFAULT=0', f'-DPAD="9" -DFAULT={fault}'
    assert compare(source, other, "cortex-m4f", plain).differences == differences


def test_a_compiler_may_know_what_strcat_returns():
    source = """char *strcat(char *, const char *);
    char *marked(char *text) { char *same = strcat(text, "!?"); return KNOWS ? text : same; }"""
    plain = "-g -fno-builtin -DKNOWS=0"
    assert compare(source, "-g -fno-builtin -DKNOWS=1", plain_flags=plain).differences == []


def test_a_long_loop_may_take_the_place_of_memset():
    source = """char buffer[100000]; void *memset(void *, int, unsigned long);
    void clear(void) {
      if (LOOPS) for (int i = 0; i < sizeof buffer; i++) ((volatile char *)buffer)[i] = 1;
      else memset(buffer, 1, sizeof buffer);
    }"""
    assert compare(source, "-DLOOPS=1", plain_flags="-DLOOPS=0 -fno-builtin").differences == []


@pytest.mark.parametrize(
    ("code", "differences"), [("movs r1, #VALUE; cmp r1, r0", []), ("movs r1, #VALUE", ["wide"])]
)
def test_a_second_result_counts_only_if_the_function_sets_it_to_return_it(code, differences):
    source = """
    #define FUNCTION(name, code) __attribute__((naked)) void name(void) { __asm__(code); }
    FUNCTION(wide, "CODE; bx lr")
    FUNCTION(maybe, "cbz r0, 1f; str r1, [r0]; 1: bx lr")
    FUNCTION(caller, "push {r4, lr}; bl wide; movs r0, #0; bl maybe; pop {r4, pc}")
    """.replace("CODE", code)
    plain, other = (source.replace("VALUE", value) for value in "12")
    found = checker(plain, "cortex-m4f").compare(build(other, "cortex-m4f"))
    assert found.differences == differences
