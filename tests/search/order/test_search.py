"""The pass on real links: where it pays, and what it says where it cannot."""

from dataclasses import replace

import pytest

from es.search.loop import Loop
from es.search.order.blocks import order_of
from es.search.order.search import OrderPass
from es.search.order.survey import survey
from tests.recording.support import write
from tests.search.order.support import (
    CLANG,
    FAR_CALLS,
    GCC,
    MAIN,
    SCRIPT,
    START,
    addresses,
    need,
    view_of,
)

FILES = {"start.S": START, "far.c": FAR_CALLS, "main.c": MAIN, "board.ld": SCRIPT}
SOURCES = "start.S main.c far.c"


def ordered(view):
    """The bytes that the pass saves."""
    before, compiles = view.best.linked_bytes, view.project.runner.compiles
    Loop(view).run(OrderPass(seed=0, is_alone=True).finish(view))
    assert view.project.runner.compiles == compiles
    return before - view.best.linked_bytes


def test_functions_of_thumb_lose_their_padding(enter, pool):
    pair = "int short_{0}(int x) {{ return x * x + {0}; }}\nint pool_{0}(void) {{ return {1}; }}\n"
    text = "".join(pair.format(n, 0x12345678 + n) for n in range(1, 13))
    calls = " + ".join(f"short_{n}(1) + pool_{n}()" for n in range(1, 13))
    write(enter(), {"a.c": text, "b.c": f"int _start(void) {{ return {calls}; }}"})
    flags = "--target=thumbv6m-none-eabi -Oz -w -std=c89 -ffunction-sections -nostdlib -fuse-ld=lld"
    assert ordered(view_of(pool, f"clang {flags} a.c b.c -o app")) >= 20


@pytest.mark.slow
def test_a_compressed_size_falls_when_like_functions_meet(enter, pool):
    def function(name, kind):
        stores = (f"port = x * {(kind + 3) ** (n + 2) % 1000003};" for n in range(12))
        return f"void {name}(int x) {{ {' '.join(stores)} port = {len(name)}; }}\n"

    names = {f"{half}_{kind}": kind for half in ("one", "other") for kind in range(16)}
    main = f"int main(int x, char **v) {{ {' '.join(f'{name}(x);' for name in names)} }}"
    text = "volatile int port;\n" + "".join(function(*each) for each in names.items()) + main
    write(enter(), {"main.c": text})
    build = "clang -Oz -fno-inline -ffunction-sections -fuse-ld=lld main.c -o app"
    gzipped = "llvm-objcopy -O binary -j .text {output} - | gzip -9 | wc -c"
    assert ordered(view_of(pool, build, gzipped)) >= 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-Wl,--symbol-ordering-file=mine.txt", "an order of its own"),
        ("-T sorted.ld", "keeps, sorts or places"),
        ("-T in_ram.ld", "to a section of its own"),
        ("-fno-function-sections", "-ffunction-sections"),
        ("-mno-relax", "no other order was found"),
    ],
)
def test_the_verdict_says_why_the_order_stays(enter, pool, flags, said):
    in_ram = SCRIPT.replace(".text : {", ".text : { *(.text.start .text.main) }\n  .ram : {")
    sorts = SCRIPT.replace("*(.text .text.*)", "*(SORT(.text*))")
    write(enter(), {**FILES, "mine.txt": "work", "sorted.ld": sorts, "in_ram.ld": in_ram})
    view = view_of(pool, f"{CLANG} {flags} {SOURCES} -o app")
    assert ordered(view) == 0
    assert said in view.measured.order_note


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-specs=board.specs", "which the link's command does not name"),
        ("-T board.ld -fno-toplevel-reorder", "no two sections may change places"),
    ],
)
def test_gcc_keeps_an_order_that_its_flags_ask_for_or_hide(enter, request, flags, said):
    need(GCC.split()[0])
    write(enter(), {**FILES, "board.specs": "*link:\n+ -T board.ld\n"})
    view = view_of(request.getfixturevalue("gcc_pool"), f"{GCC} {flags} {SOURCES} -o app")
    assert ordered(view) == 0
    assert said in view.measured.order_note


@pytest.mark.slow
def test_a_copy_of_the_script_must_give_the_very_same_bytes(enter, pool):
    """The linker first looks for an input beside the script, and the copy lies elsewhere."""
    files = {"ld/board.ld": f"INPUT(limits.ld)\n{SCRIPT}", "ld/limits.ld": "limit = 0x5000;"}
    reads = "extern char limit[]; char *const kept = limit;"
    write(enter(), {**FILES, **files, "limits.ld": "limit = 0x6000;", "main.c": MAIN + reads})
    view = view_of(pool, f"{CLANG} -T ld/board.ld {SOURCES} -o app")
    assert ordered(view) == 0
    assert "another layout" in view.measured.order_note


@pytest.mark.slow
def test_a_trap_handler_keeps_the_alignment_that_it_has_by_chance(enter, pool):
    handler = """
        __attribute__((aligned(4))) void empty(void) {}
        void other(void) {}
        __attribute__((interrupt)) void on_trap(void) { port = 1; }
        void set_up(void) { __asm__ volatile("csrw mtvec, %0" :: "r"(on_trap)); }"""
    write(enter(), {**FILES, "far.c": FAR_CALLS + handler})
    view = view_of(pool, f"{CLANG} -march=rv32imc_zicsr -T board.ld {SOURCES} -o app")
    plain, (code, *_) = view.best, survey(view.best, view).layouts
    without_other = [block for block in code if block.sections[0].name != ".text.other"]
    without_other += [block for block in code if block not in without_other]
    moved = view.project.build(replace(plain.policy, order=order_of([without_other])), plain)
    assert [addresses(each.image)["on_trap"][0] % 4 for each in (plain, moved)] == [0, 2]
    assert "trap handler on_trap" in view.limits.violation(moved).message


@pytest.mark.slow
def test_a_stretch_that_the_script_measures_stays_together(enter, pool):
    script = f"{SCRIPT}\nchecked_bytes = wall - main;"
    more = "int one(void) { return 1; }\nint two(void) { return 2; }"
    write(enter(), {**FILES, "board.ld": script, "far.c": f"{FAR_CALLS}\n{more}"})
    view = view_of(pool, f"{CLANG} -T board.ld {SOURCES} -o app")
    names = [{each.name for each in block.sections} for block in survey(view.best, view).layouts[0]]
    assert any({".text.main", ".text.wall"} <= each for each in names)
