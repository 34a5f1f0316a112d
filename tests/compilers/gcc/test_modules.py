"""What is known of a source that gcc compiles, and what an attribute may do to it."""

import shutil

import pytest

from es.compilers.base import find_compiler
from es.compilers.facts import RETURNS_TWICE, Linkage
from es.compilers.gcc.flags import code_flags
from es.compilers.gcc.probe import restoring_flags
from es.compilers.recorded import RecordedCommand, SingleCompile
from es.errors import InputError
from es.jobs import Output
from es.policy.names import Decisions, FunctionKey, stable_name
from es.policy.policy import Policy

ZERO = "void zero(char *to, int n) { for (int i = 0; i < n; i++) to[i] = 0; }"
ACTIVE = ["tree-loop-optimize=0", "tree-coalesce-vars=0", "tree-ccp=0", "reorder-blocks=0"]
SPECIAL = """
#include <setjmp.h>
typedef double real;
jmp_buf place;
int outside(int);
static int plain(int x) { return outside(x) * outside(x + 1); }
inline int only_inlined(int x) { return x + 1; }
__attribute__((weak)) int replaceable(int x) { return x; }
__attribute__((section(".ram"))) int in_ram(int x) { return only_inlined(x) + plain(x); }
__attribute__((optimize("O1"))) int own_options(int x) { return x; }
int labelled(int) __asm__("other_name");
int labelled(int x) { return x * 3; }
int recursive(int x) { return x ? outside(recursive(x - 1)) : 0; }
real product(real a, real b) { real both = a * b; return both + 1; }
real sum(real a, int n) { return a + n * 3; }
void *caller(void) { return __builtin_return_address(1); }
int jumps(void) { return setjmp(place); }
"""


def module_of(gcc, folder, text, flags="-Os", name="a.c"):
    (folder / name).write_text(text)
    command = RecordedCommand([str(gcc.path), *flags.split(), "-c", name], str(folder), {})
    frozen = gcc.freeze([SingleCompile(command, name, name, "")], folder / "kept" / "corpus", 1)
    return frozen.corpus.modules[0]


def compiled(module, outputs=Output.OBJECT, **policy):
    share = module.compiler.share(Policy(compiler="gcc", **policy), module.facts)
    result = module.compiler.execute(module.job(share, outputs))
    assert not result.failure
    return result


def installed(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return find_compiler("gcc", name)


def test_only_ordinary_functions_are_declared_again(gcc, folder):
    functions = module_of(gcc, folder, SPECIAL).functions
    found = {each.name: each for each in functions.definitions()}
    defined = [each for each in found.values() if each.linkage is not Linkage.DECLARED]
    ordinary = {"plain", "product", "sum"}
    assert {each.name for each in defined if each.takes_decisions} == ordinary
    with_attributes = {each.name for each in defined if each.takes_attributes}
    assert with_attributes == ordinary | {"replaceable", "recursive"}
    assert found["only_inlined"].linkage is Linkage.AVAILABLE_EXTERNALLY
    assert found["plain"].linkage is Linkage.LOCAL
    assert functions.in_named_sections == {"in_ram"}
    assert functions.frame_readers() == {"caller": 2, "jumps": RETURNS_TWICE}
    assert functions.named_by_functions()["in_ram"] == {"only_inlined", "plain"}


@pytest.mark.parametrize(
    ("flags", "loose"),
    [
        ("-march=x86-64", set()),
        ("-mfma", {"product"}),
        ("-mfma -std=c11", set()),
        ("-mfma -ffp-contract=off", set()),
        ("-ffast-math", {"product", "sum"}),
    ],
)
def test_arithmetic_that_gcc_may_rearrange_is_found(gcc, folder, flags, loose):
    if not gcc.machine.startswith("x86_64"):
        pytest.skip("the flags are for x86-64")
    functions = module_of(gcc, folder, SPECIAL, f"-Os {flags}").functions
    assert functions.rounding_functions() == dict.fromkeys(loose, True)


@pytest.mark.parametrize("name", ["gcc", "gcc-11", "arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"])
def test_an_attribute_does_not_undo_the_users_flags(folder, name):
    text = f"{ZERO}\nint aliased(int *a, float *b) {{ *a = 1; *b = 0; return *a; }}"
    flags = "-Os -ffreestanding -fno-strict-aliasing" + " -mthumb -mcpu=cortex-m4" * ("arm" in name)
    module = module_of(installed(name), folder, text, flags)
    idle = dict.fromkeys(map(FunctionKey, ["zero", "aliased"]), frozenset({"bit-tests=0"}))
    tuned = compiled(module, attributes=idle).object
    assert b"memset" not in tuned and tuned == compiled(module).object
    assert compiled(module, attributes={FunctionKey("zero"): frozenset(ACTIVE)}).object != tuned


def test_an_attribute_does_not_undo_the_targets_own_choices():
    flags = restoring_flags(installed("arm-none-eabi-gcc"), ["-Os", "-mthumb", "-mcpu=cortex-m0"])
    assert "-fno-ipa-ra" in flags


def test_a_pragma_that_is_left_on_keeps_attributes_out(gcc, folder):
    text = f'{ZERO}\n#pragma GCC optimize("O3")\nint late(int x) {{ return x; }}'
    assert not any(f.takes_attributes for f in module_of(gcc, folder, text).functions.definitions())
    closed = (
        f"{ZERO}\n#pragma GCC push_options\n{text.partition(chr(10))[2]}\n#pragma GCC pop_options"
    )
    assert any(f.takes_attributes for f in module_of(gcc, folder, closed).functions.definitions())


def test_an_unknown_flag_means_less_tuning(gcc, folder):
    module = module_of(gcc, folder, ZERO, "-Os -fsplit-stack")
    assert gcc.untested(module.facts).causes == {"-fsplit-stack"}
    policy = Policy(
        options={"jump-tables": "0", "ivopts": "0"},
        attributes={FunctionKey("zero"): frozenset({"tree-ter=0"})},
        decisions=Decisions({FunctionKey("zero"): False}),
        compiler="gcc",
    )
    assert gcc.share(policy, module.facts) == Policy(options={"ivopts": "0"}, compiler="gcc")


@pytest.mark.parametrize("inline", [True, False])
def test_a_decision_is_obeyed_and_shown(gcc, folder, inline):
    text = "int out(int);\nstatic int f(int x) { return out(x) * out(3) + out(4) / out(5); }\n"
    text += "int g(int x) { return f(x)" + " + f(x + 1) + f(x + 2)" * inline + "; }"
    module = module_of(gcc, folder, text)

    def outcomes(**policy):
        sites = compiled(module, Output.CALL_SITES, **policy).call_sites
        return {site.inlined for site in sites if site.callee == "f"}

    assert outcomes() == {not inline}
    assert outcomes(decisions=Decisions({FunctionKey("f"): inline})) == {inline}


def test_a_job_has_only_the_flags_that_act_on_the_text():
    words = "-Os -Iinc -D X -MMD -MF a.d -Wall -Werror -Wa,-a,-ad,-alms=a.lst -fstack-usage -c a.c"
    words += " -o a.o --param max-unroll-times=1 -include first.h -Wl,-s -Xlinker -x -mthumb -g3"
    kept = ["-Os", "--param=max-unroll-times=1", "-mthumb", "-g3"]
    assert code_flags(words.split(), "a.c") == kept


def test_a_spec_file_that_only_finds_headers_is_left_out(gcc, folder):
    (folder / "headers.specs").write_text("*cpp:\n+ -Iinclude\n")
    (folder / "code.specs").write_text("*cc1:\n+ -fwrapv\n")
    assert module_of(gcc, folder, ZERO, "-Os --specs=headers.specs").flags[:-2] == ("-Os",)
    flag = f"--specs={folder}/code.specs"
    assert flag in module_of(gcc, folder, ZERO, f"-Os {flag}").flags


@pytest.mark.parametrize(
    "flags",
    [
        "-wrapper sh",
        "-B.",
        "-specs=a",
        "-fplugin=a",
        "-Wa,a.s",
        "-Wa,-alms=a",
        "@a",
        "-fcompare-debug=-fplugin=a",
        "-fmodule-mapper=|sh",
        "-fprofile-use=a",
        "-x assembler",
        "-o a",
        "-mtune=../a",
    ],
)
def test_a_worker_refuses_flags_that_run_or_read_something(gcc, flags):
    with pytest.raises(InputError, match=r"allow-list|response file"):
        gcc.allow_list().check(("-Os", *flags.split()))


@pytest.mark.parametrize("suffix", [".isra.0", ".constprop.0.isra.1", ".part.3", ".cold"])
def test_a_clone_goes_by_its_original(suffix):
    assert stable_name(f"scan{suffix}") == "scan"


def test_a_program_that_is_not_gcc_is_refused(toolchain):
    with pytest.raises(InputError, match="is not gcc"):
        find_compiler("gcc", toolchain.path)
