"""Hardened programs under gcc's options and attributes: they run the same, and stay hardened."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

from es.binaries.code.program import Program
from es.binaries.elf import Elf
from es.policy.names import Decisions, FunctionKey
from es.safety.code_rules import lost_hardening
from tests.compilers.gcc.test_modules import compiled, installed, module_of

PROGRAM = r"""
#include <stdio.h>
#include <string.h>
#define APART __attribute__((noipa))
APART void fill(char *to, int n) { for (int i = 0; i < n; i++) ((volatile char *)to)[i] = i | 1; }
APART int sum(const char *p, int n) { int s = 0; while (n--) s = s * 3 % 997 + *p++; return s; }
APART int smash(int n) { char b[16]; fill(b, n); return sum(b, 8); }
char small[8], large[64];
APART int copy(int n) { memcpy(small, large, n); return sum(small, 8); }
APART int unset(void) { char b[96]; return sum(b, 96); }
APART int deep(int n) { char b[200000]; fill(b, n); return sum(b, n); }
static unsigned mix(unsigned x) { return (x ^ x >> 7) * 2654435761u; }
static unsigned pick(unsigned x, unsigned y) {
  switch (x % 9) {
    case 0: return mix(y);
    case 1: return y / (x | 1);
    case 2: case 3: return y << (x & 15);
    case 4: return mix(x) - mix(y + 1);
    case 5: return 77;
    case 7: return x > y ? x - y : y;
  }
  return x * y;
}
static unsigned walk(unsigned *table, int n) {
  for (int i = 1; i < n; i++)
    for (int j = i; j && table[j - 1] > table[j]; j--) {
      unsigned t = table[j]; table[j] = table[j - 1]; table[j - 1] = t;
    }
  return n < 2 ? *table : pick(table[n / 2], table[1]);
}
unsigned (*volatile hook)(unsigned *, int) = walk;
int main(int count, char **words) {
  unsigned table[24], x = count;
  if (count > 1) return 0 * (*words[1] == 's' ? smash(count * 24) : copy(count * 6));
  for (int round = 0; round < 40; round++) {
    for (int i = 0; i < 24; i++) table[i] = x = pick(mix(x + i), x) + round;
    printf("%u ", hook(table, round % 24 + 1));
  }
  fill(large, 64);
  int known = smash(16) + copy(8) + deep(4000);
  printf("%d %d\n", known, unset());
}"""
FUNCTIONS = ["fill", "sum", "smash", "copy", "unset", "deep", "mix", "pick", "walk", "main"]
PAIR = ("plain", "tuned")
FORTIFY = "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"
CANARIES = ["-fstack-protector", "-fstack-protector-strong", "-fstack-protector-all"]
# Each compiler with its landing pads, what runs its programs, and its probe of a large frame.
TARGETS = {
    "gcc": ("-fcf-protection=full", [], "orq    $0x0,(%rsp)"),
    "aarch64-linux-gnu-gcc": ("-mbranch-protection=standard", ["qemu-aarch64"], "xzr, [sp, #1024]"),
}


def linked(module, name, **policy):
    Path(f"{name}.o").write_bytes(compiled(module, **policy).object)
    static = ["-static"] * (module.compiler.path.name != "gcc")
    subprocess.run([module.compiler.path, *static, f"{name}.o", "-o", name], check=True)


def own_code(module, name):
    """The object, linked without the C library's code, which would take long to read."""
    words = [module.compiler.path, "-nostartfiles", "-Wl,-e,main", f"{name}.o", "-o", "own"]
    subprocess.run(words, check=True)
    return Program(Elf(Path("own").read_bytes()))


def random_policy(module, rng):
    gcc, target = module.compiler, module.target
    rows = [row for row in gcc.options.offered(target, None) if rng.random() < 0.25]
    values = [(row, rng.choice(row.values)) for row in rows]
    names = list(filter(gcc.has_attribute, gcc.options.offered_attributes(target, module.flags)))
    return {
        "options": {row.name: v for row, v in values if gcc.has_option(row, v, None, None)},
        "attributes": {
            FunctionKey(function): frozenset(
                {name.partition("=")[0]: name for name in rng.sample(names, 10)}.values()
            )
            for function in FUNCTIONS
        },
        "decisions": Decisions({FunctionKey(f): rng.random() < 0.5 for f in ("mix", "pick")}),
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TARGETS)
def test_random_options_keep_the_output_and_the_protections(folder, name, seed):
    gcc, rng, (pads, runner, probe) = installed(name), random.Random(seed), TARGETS[name]
    if gcc.major < 12 or not (shutil.which(*runner) if runner else "x86_64" in gcc.machine):
        pytest.skip("it needs gcc 12 on x86-64, and qemu-user")
    flags = f"{['-Os', '-O2', '-O1'][seed]} {CANARIES[seed]} {pads} {FORTIFY}"
    flags += " -fstack-clash-protection -ftrivial-auto-var-init=zero"
    module = module_of(gcc, folder, PROGRAM, flags)
    assert not gcc.untested(module.facts).causes

    def observed(program):
        runs = [
            subprocess.run([*runner, f"./{program}", *words], capture_output=True, text=True)
            for words in ([], ["smash"], ["copy"])
        ]
        dump = [name.replace("gcc", "objdump"), "--disassemble=deep", f"{program}.o"]
        assert probe in subprocess.check_output(dump, text=True)
        assert runs[0].stdout.endswith(" 0\n")
        assert "stack smashing" in runs[1].stderr and "buffer overflow" in runs[2].stderr
        return runs[0].stdout

    linked(module, "plain")
    expected, plain = observed("plain"), own_code(module, "plain")
    for _ in range(2):
        linked(module, "tuned", **random_policy(module, rng))
        assert Path("tuned.o").read_bytes() != Path("plain.o").read_bytes()
        assert observed("tuned") == expected
        assert not list(lost_hardening(plain, own_code(module, "tuned")))


def losses(module, **policy):
    Path("plain.o").write_bytes(compiled(module).object)
    Path("tuned.o").write_bytes(compiled(module, **policy).object)
    return [each.message for each in lost_hardening(*(own_code(module, n) for n in PAIR))]


COPIES = """#include <string.h>
char small[8];
static void put(char *to, char *from, int n) { memcpy(to, from, n); }
static void put_small(char *from, int n) { memcpy(small, from, n); }
int main(int n, char **words) { char b[9]; put(b, *words, n); return b[n & 7]; }
int other(int n, char **words) { put_small(words[0], n); return small[2]; }"""


def test_a_fortified_call_that_loses_sight_of_its_buffer_is_seen(gcc, folder):
    module = module_of(gcc, folder, COPIES, f"-Os {FORTIFY}")
    apart = Decisions({FunctionKey("put"): False, FunctionKey("put_small"): False})
    lost = ["main has lost its check of a buffer's size in memcpy."]
    assert losses(module, decisions=apart) == lost


def test_a_canary_that_is_inlined_away_is_seen(gcc, folder):
    text = """#include <unistd.h>
    static KIND int get(int n) { char b[16]; return read(0, b, n) + b[1]; }
    __attribute__((optimize("no-stack-protector"))) int main(int n, char **w) { return get(n); }"""
    for name, kind in zip(PAIR, ("noinline", "always_inline"), strict=True):
        flags = f"-Os -fstack-protector-strong -DKIND=__attribute__(({kind}))"
        module = module_of(gcc, folder, text, flags)
        Path(f"{name}.o").write_bytes(compiled(module).object)
    (lost,) = lost_hardening(*(own_code(module, name) for name in PAIR))
    assert lost.message == "main has lost its stack canary."
