"""Every link that takes the artifact's objects is protected and checked."""

import pytest

from es.policy.names import FunctionKey
from es.safety.protecting import find_protections
from tests.protection_support import CORTEX_M4, FIRMWARE, board_script, deciding_all
from tests.recording.support import project_of, proven, shell, sources_of, write

COMPILE = f"clang {' '.join(CORTEX_M4)} -Os -c driver.c main.c; llvm-ar rc libdrv.a driver.o\n"


def two_boards(project, placed, files=FIRMWARE):
    write(project, files)
    board_script(project, placed).rename("ram.ld")
    board_script(project, "*(.nothing)")
    link = "ld.lld --gc-sections main.o libdrv.a"
    return f"{COMPILE} {link} -T board.ld -o first; {link} -T ram.ld -o second"


def test_code_that_only_another_board_puts_in_ram_gains_no_call(project, pool):
    engine = project_of(proven(pool, two_boards(project, "*(.text.erase)"), "first"), pool)
    protections, policy = find_protections(engine), deciding_all(engine, False)
    assert "In second: erase is in .ramcode" in protections.violation(engine.build(policy))
    protected = engine.build(protections.applied(policy))
    assert protections.violation(protected) is None
    assert [images.name for images in protections.hazards.images.of(protected)] == ["", "second"]


@pytest.mark.slow
def test_code_that_the_artifact_drops_is_protected_for_the_board_that_keeps_it(project, pool):
    files = {**FIRMWARE, "main.c": FIRMWARE["main.c"].replace("erase(i);", "")}
    build = two_boards(project, "KEEP(*(.text.erase))", files)
    engine = project_of(proven(pool, build, "first"), pool)
    protections, policy = find_protections(engine), deciding_all(engine, False)
    assert "erase is in .ramcode" in protections.violation(engine.build(policy, engine.baseline))
    assert protections.violation(engine.build(protections.applied(policy))) is None


@pytest.mark.slow
def test_sources_of_a_link_that_cannot_be_repeated_are_left_alone(project, pool):
    shell("echo 'int main(void) { return 0; }' | clang -x c -c - -o vendor.o && sleep 0.1")
    other = 'clang "$PWD/vendor.o" lib/base.o -o other; rm vendor.o'
    proof = proven(pool, f"make; {other}", "app")
    assert sources_of(proof) == ["lib/answer.c", "main.c"]
    assert "other takes its object too, and that link fails" in proof.left_alone["lib/base.c"]


SELDOM_CALLED = """
#include <stdio.h>
int hook(void);
int pick(int k) {
  if (k == 1) { puts("a"); puts("b"); return hook() + hook(); }
  return puts("c") + k;
}
"""


@pytest.mark.slow
def test_many_test_programs_are_linked_again_only_if_references_change(project, pool):
    write(
        project,
        {
            "pick.c": f"static int pick(int); {SELDOM_CALLED}"
            "int one(void) { return pick(0); } int two(void) { return pick(2) + 1; }"
            "int (*volatile any)(void) = two;",
            "hook.c": "int hook(void) { return 1; }",
            "loud.c": "int hook(void) { return 1; } int puts(const char *);"
            '__attribute__((constructor)) static void hello(void) { puts("hello"); }',
            "main.c": "int one(void); int main(void) { return one(); }",
        },
    )
    build = (
        "clang -Oz -c pick.c hook.c loud.c main.c; ar rc x.a loud.o\n"
        "for p in app t1 t2 t3 t4 t5; do clang -fuse-ld=lld main.o pick.o hook.o -o $p; done\n"
        "clang -fuse-ld=lld main.o pick.o x.a -o t6"
    )
    engine = project_of(proven(pool, build, "app"), pool)
    images = find_protections(engine).hazards.images
    assert [each.name for each in images.of(engine.baseline)] == ["", "t1", "t2", "t3"]
    assert not list(images.violations(engine.baseline))
    changes = list(images.violations(engine.build(deciding_all(engine, False))))
    assert changes == ["In t6: The link now takes more constructors from archives."]


STORE = {
    "store.c": "int puts(const char *);"
    'int put(int k) { return puts("a") + puts("b") * k + puts("c"); }'
    "int reset(int k) { return put(k) + 1; }",
    "main.c": "int reset(int); int main(int n, char **words) { return reset(n); }",
    "names.txt": "put # The board has its own.",
    "patch.sh": 'cat "$1" >"$2"; echo >>"$2"',
}
slow = pytest.mark.slow


def edited(project, pool, step):
    write(project, STORE)
    return proven(pool, f"clang -Oz -c store.c main.c; {step}; clang main.o out.o -o app", "app")


@pytest.mark.parametrize(
    ("step", "protected"),
    [
        ("llvm-objcopy -W put store.o out.o", {"put"}),
        pytest.param("objcopy --weaken store.o out.o", {"put", "reset"}, marks=slow),
        pytest.param("objcopy --weaken-symbols names.txt store.o out.o", {"put"}, marks=slow),
        pytest.param("objcopy -w --weaken-symbol='p*' store.o out.o", {"put"}, marks=slow),
        pytest.param("objcopy --redefine-sym put=old store.o out.o", {"put"}, marks=slow),
        pytest.param("ld -r store.o -o r.o; objcopy -Lput r.o out.o", {"put"}, marks=slow),
        pytest.param("ld.lld -r --defsym put=reset store.o -o out.o", {"put", "reset"}, marks=slow),
        pytest.param("strip -g -R .comment store.o -o out.o", set(), marks=slow),
    ],
)
def test_symbols_that_a_step_rebinds_are_protected(project, pool, step, protected):
    protections = find_protections(project_of(edited(project, pool, step), pool))
    assert set(protections.protected) == set(map(FunctionKey, protected))


@pytest.mark.parametrize(
    ("step", "named"),
    [
        pytest.param("echo >>store.o; mv store.o out.o", "changes its object", marks=slow),
        pytest.param("sh patch.sh store.o out.o", "computes out.o from its", marks=slow),
        ("objcopy --add-symbol mid=.text:4 store.o out.o", "objcopy --add-symbol"),
        pytest.param("ld -r --sort-common store.o -o out.o", "ld --sort-common", marks=slow),
        pytest.param("ld -r store.o -o r.o; sh patch.sh r.o out.o", "through sh", marks=slow),
    ],
)
def test_a_source_behind_an_unknown_step_is_left_alone(project, pool, step, named):
    proof = edited(project, pool, step)
    assert sources_of(proof) == ["main.c"]
    assert named in proof.left_alone["store.c"]


@slow
def test_a_function_that_a_test_defines_first_is_protected(project, pool):
    write(project, {**STORE, "fake.c": "int put(int k) { return 0; }"})
    build = """clang -Oz -c store.c main.c fake.c; clang main.o store.o -o app
        clang -Wl,-z,muldefs main.o fake.o store.o -o test"""
    protections = find_protections(project_of(proven(pool, build, "app"), pool))
    assert protections.protected == {FunctionKey("put"): "defined twice in the link of test"}
