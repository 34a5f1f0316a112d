"""What is known of a source that gcc compiles, and what an attribute may do to it."""

import shutil

import pytest

from es.compilers.base import find_compiler
from es.compilers.facts import RETURNS_TWICE, Linkage, Rounding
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
int grows(int n) { return outside(*(volatile char *)__builtin_alloca(n)); }
int jumps(void) { return setjmp(place); }
"""
M4 = "-mcpu=cortex-m4 -mthumb"
FIRMWARE = {
    "CubeMX": f"{M4} -mfpu=fpv4-sp-d16 -mfloat-abi=hard -g -gdwarf-2 -MMD -MP -MFa.d"
    " -Wa,-a,-ad,-alms=a.lst -fstack-usage",
    "Zephyr": f"{M4} -mabi=aapcs -mfp16-format=ieee -mtp=soft -std=c99 -fno-strict-aliasing"
    " -fno-printf-return-value -fno-common -ffreestanding -fno-pic -fno-pie -fno-defer-pop"
    " -fno-asynchronous-unwind-tables -fno-reorder-functions -ftls-model=local-exec"
    " -fstack-protector-all -mstack-protector-guard=global",
    "Pico": "-mcpu=cortex-m33 -mthumb -march=armv8-m.main+fp+dsp -mfloat-abi=softfp -mcmse"
    " -iprefix/usr/ -iwithprefixbefore/include -u_printf_float",
    "NuttX": f"{M4} -fno-common -fno-strict-aliasing -fno-strength-reduce -fomit-frame-pointer"
    " -Wa,-mthumb -Wa,-mimplicit-it=always -pipe -fno-builtin",
    "U-Boot": f"{M4} -fno-builtin -ffreestanding -std=gnu11 -fshort-wchar -fno-PIE -ffixed-r9"
    " -fno-stack-protector -fno-delete-null-pointer-checks -fno-stack-check -fconserve-stack"
    " -mword-relocations -mno-unaligned-access -msoft-float -mabi=aapcs-linux",
    "MCUXpresso": f"{M4} -mapcs --std=gnu99 -fmerge-constants -fno-builtin",
    "RIOT": "-march=rv32imac -mabi=ilp32 -misa-spec=2.2 -mcmodel=medlow -msmall-data-limit=8"
    " -fwrapv -fshort-enums -fno-delete-null-pointer-checks -gz",
}
HELPER = "int out(char *); static int helper(int x) { char b[9]; return out(b) + x; }\n"
PRINTER = "#include <stdio.h>\nchar b[9]; int f(int); static int helper(char *to, int x) {{ {} }}\n"
PRINTER += "int f(int x) {{ return helper(b, x); }}"
RELYING = [
    (
        HELPER + "__attribute__((no_stack_protector)) int f(int x) { return helper(x); }",
        "the attribute no_stack_protector",
    ),
    (HELPER + "__attribute__((constructor)) void f(void) { helper(1); }", None),
    (
        HELPER + 'int f(int x) { register int a __asm__("3") = x, b __asm__("4") = helper(x);'
        '__asm__("" : "+r"(a) : "r"(b)); return a; }',
        "a call beside register variables",
    ),
    (PRINTER.format('return sprintf(to, "%d", x);'), "a fortified sprintf into a caller's buffer"),
    (PRINTER.format('return sprintf(b, "%d", x) + *to;'), None),
]


def module_of(gcc, folder, text, flags="-Os", name="a.c"):
    (folder / name).write_text(text)
    command = RecordedCommand([str(gcc.path), *flags.split(), "-c", name], str(folder), {})
    frozen = gcc.freeze(
        [SingleCompile(command, name, name, "", "gcc")], folder / "kept" / "corpus", 1
    )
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
    assert with_attributes == ordinary | {"replaceable", "recursive", "grows"}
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
    assert functions.rounding_functions() == dict.fromkeys(loose, Rounding.LOOSE)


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


def test_a_spec_file_gives_way_to_the_known_flags_that_it_adds(gcc, folder):
    (folder / "headers.specs").write_text("*cpp:\n+ -Iinclude\n")
    (folder / "known.specs").write_text("*cc1:\n+ -isystem inc -ftls-model=local-exec\n")
    (folder / "code.specs").write_text("*cc1:\n+ -ftrapv\n")
    assert module_of(gcc, folder, ZERO, "-Os --specs=headers.specs").flags[:-2] == ("-Os",)
    known = module_of(gcc, folder, ZERO, "-Os --specs=known.specs")
    assert known.flags[:-2] == ("-ftls-model=local-exec", "-Os")
    assert not gcc.untested(known.facts).causes
    flag = f"--specs={folder}/code.specs"
    assert flag in module_of(gcc, folder, ZERO, f"-Os {flag}").flags


def test_flags_that_let_old_code_compile_reach_the_job():
    lenient = ["-Wno-error=incompatible-pointer-types", "-Wno-implicit-function-declaration"]
    assert code_flags(["-Wall", *lenient, "-Wno-error=unused", "a.c"], "a.c") == lenient


@pytest.mark.parametrize("flags", FIRMWARE.values(), ids=list(FIRMWARE))
def test_the_flags_of_common_firmware_cost_no_tuning(folder, flags):
    gcc = installed("riscv64-unknown-elf-gcc" if "-march=rv" in flags else "arm-none-eabi-gcc")
    module = module_of(gcc, folder, ZERO, f"-Os -ffunction-sections {flags}")
    assert not gcc.untested(module.facts).causes
    gcc.allow_list().check(module.flags)


@pytest.mark.parametrize(("flags", "calls"), [("-O2", True), ("-O2 -ffreestanding", False)])
def test_taking_an_option_back_gives_the_users_own_setting(gcc, folder, flags, calls):
    option = "tree-loop-distribute-patterns"
    back = {FunctionKey("zero"): frozenset({f"{option}=1"})}
    tuned = compiled(module_of(gcc, folder, ZERO, flags), options={option: "0"}, attributes=back)
    assert (b"memset" in tuned.object) == calls


def test_ofast_keeps_its_level(gcc, folder):
    facts = module_of(gcc, folder, ZERO, "-Ofast").facts
    policy = Policy(options={"level": "Os", "ivopts": "0"}, compiler="gcc")
    assert gcc.share(policy, facts, all_levels=True).options == {"ivopts": "0"}


@pytest.mark.parametrize(("text", "cause"), RELYING)
def test_code_that_relies_on_inlining_keeps_it(gcc, folder, text, cause):
    text += "\nint other(int x) { return x + 1; }"
    module = module_of(gcc, folder, text, "-Os -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")
    assert gcc.untested(module.facts).causes == ({cause} if cause else set())
    keys = [FunctionKey(name) for name in ("helper", "other")]
    policy = Policy(
        options={"early-inlining": "0", "ivopts": "0"},
        decisions=Decisions(dict.fromkeys(keys, False)),
        compiler="gcc",
    )
    own = gcc.share(policy, module.facts)
    assert set(own.options) == ({"ivopts"} if cause else set(policy.options))
    assert list(own.decisions.callees) == keys[bool(cause) :]


def test_assembly_with_quotes_and_a_global_register_show_a_frame_reader(folder):
    text = r"""register long top __asm__("sp");
    long depth(void) { return top; }
    long from(long x) { __asm__(".ascii \"ab\"\n mv %0, ra" : "=r"(x)); return x; }
    long load(long *sp) { return *sp; }"""
    functions = module_of(installed("riscv64-unknown-elf-gcc"), folder, text).functions
    assert functions.frame_readers() == {"depth": 0, "from": 1}


def test_an_alias_of_a_floating_point_type_is_one(gcc, folder):
    text = "using real = double; real f(real a, real b) { real both = a * b; return both; }"
    module = module_of(gcc, folder, text, "-Os -ffast-math", "a.cpp")
    assert module.functions.rounding_functions() == {"_Z1fdd": Rounding.LOOSE}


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


@pytest.mark.parametrize(("flag", "decided"), [("-fpic", {"own"}), ("-fpie", {"own", "shown"})])
def test_a_function_that_can_be_interposed_takes_no_decision(gcc, folder, flag, decided):
    text = """int shown(int x) { return x + 1; }
    __attribute__((visibility("hidden"))) int own(int x) { return shown(x); }"""
    functions = module_of(gcc, folder, text, f"-Os {flag}").functions
    assert {each.name for each in functions.definitions() if each.takes_decisions} == decided


def test_a_call_with_arguments_cannot_reach_a_handler(gcc, folder):
    text = """
    void direct(void), (*hook)(void);
    void handler(void) {}
    int command(int x) { return x; }
    void bare(int (*other)(int)) { hook(); other(1); }
    int as_parameter(int (*f)(void)) { return f(); }
    int with_arguments(int (*f)(int)) { direct(); return f(2); }
    """
    use = module_of(gcc, folder, text).functions.pointer_use()

    def reaching(name):
        return {f for f, calls in use.calls.items() if any(map(use.signatures[name].takes, calls))}

    assert reaching("handler") == {"bare", "as_parameter"}
    assert reaching("command") == {"bare", "as_parameter", "with_arguments"}


def test_a_function_that_ends_a_copied_list_of_arguments_is_never_inlined(gcc, folder):
    text = """#include <stdarg.h>
    void print(va_list *);
    void relay(va_list given) { va_list own; va_copy(own, given); print(&own); va_end(own); }
    """
    found = {each.name: each for each in module_of(gcc, folder, text).functions.definitions()}
    assert not found["relay"].takes_decisions
