"""Ordinary firmware that relies on the order of its link, under the worst order that is allowed."""

import re
from dataclasses import replace
from typing import NamedTuple

import pytest

from es.search.order.blocks import order_of, runs_of
from es.search.order.survey import survey
from tests.recording.support import write
from tests.search.order.support import CLANG, GCC, START, addresses, need, status_of, view_of

HEAD = """\
#ifdef __clang__
#define APART __attribute__((noinline, used))
#else
#define APART __attribute__((noipa, no_reorder))
#endif
#define FILLER(name, n) APART int name(int x) { return port = x * n + port, port ^ n; }
extern volatile int port;
"""
FILES = {
    "board.ld": """\
ENTRY(_start)
SECTIONS {
  . = 0x10000;
  .text : {
    KEEP(*(.vectors))
    KEEP(*(SORT(.text.step_*)))
    *(.text .text.*)  /* Not *(.text.*) alone. */
    . = ALIGN(4);
    __init_array_start = .; KEEP(*(.init_array)) __init_array_end = .;
  }
  . = ALIGN(4096);
  .rodata : { *(.rodata .rodata.* .srodata*) }
  commands : { *(commands) }
  . = ALIGN(4096);
  .ram : { *(.ram) }
  . = ALIGN(4096);
  .data : { __global_pointer$ = .; *(.data .data.* .sdata*) }
  .bss : { *(.bss .bss.* .sbss*) }
}""",
    "start.S": START,
    "first.c": HEAD
    + """\
FILLER(free_1, 3) FILLER(free_2, 5)
FILLER(step_2, 7) FILLER(step_1, 9)
static APART int twin(int x) { return port = x + 11, port; }
APART int first_twin(int x) { return twin(x) + 1; }
__attribute__((constructor)) static void early(void) { port = port * 10 + 1; }
FILLER(free_3, 13)
__attribute__((section(".ram"))) FILLER(in_ram_1, 15)
__attribute__((section(".ram"))) FILLER(in_ram_2, 17)
__attribute__((section("commands"), used)) const int command_1 = 1;
APART int copied(int x);
static APART int helper(int x);
int copied(int x) { return helper(x) + helper(x + 1); }
static int helper(int x) { return x * x + 19; }
APART void copied_end(void) { __asm__ volatile(""); }
FILLER(free_4, 21)
APART int copied_bytes(void) { return (char *)copied_end - (char *)copied; }
FILLER(free_5, 23)""",
    "run_on.S": """\
.section .text.plus_two, "ax"
.globl plus_two, plus_one, zone_start
plus_two: addi a0, a0, 1
.section .text.plus_one, "ax"
plus_one: addi a0, a0, 1
  ret
.section .text.zone, "ax"
zone_start:""",
    "zone.c": HEAD + "FILLER(zone_1, 25) FILLER(zone_2, 27) FILLER(zone_3, 29)",
    "zone_end.S": '.section .text.zone, "ax"\n.globl zone_end\nzone_end:',
    "main.c": HEAD
    + """\
volatile int port;
FILLER(free_6, 31) FILLER(free_7, 33)
static APART int twin(int x) { return port = x + 35, port; }
__attribute__((constructor)) static void late(void) { port = port * 10 + 2; }
FILLER(free_8, 37)
__attribute__((naked)) APART void plus_four(void) { __asm__("addi a0, a0, 3"); }
__attribute__((naked)) APART void plus_one_more(void) { __asm__("addi a0, a0, 1; ret"); }
FILLER(free_9, 39)
__attribute__((section("commands"), used)) const int command_2 = 2;
#define TABLE(name, n) __attribute__((used)) const int name[4] = {n, 1, 2, 3};
TABLE(table_1, 41) TABLE(table_2, 43) TABLE(table_3, 45)
TABLE(set_start, 47) TABLE(set_entry_1, 49) TABLE(set_entry_2, 51) TABLE(set_end, 53)
TABLE(table_4, 55) TABLE(table_5, 57)
const int *volatile tables[] = {table_1, table_2, table_3, table_4, table_5, set_start, set_end};
extern void (*__init_array_start[])(void), (*__init_array_end[])(void);
extern const int __start_commands[], __stop_commands[];
int plus_two(int), first_twin(int), copied_bytes(void), four(int) __asm__("plus_four");
int main(void) {
  for (void (**each)(void) = __init_array_start; each < __init_array_end; each++) (*each)();
  if (port != 12) return 1;
  if (__stop_commands - __start_commands != 2 || __start_commands[0] != 1) return 2;
  if (plus_two(0) != 2 || first_twin(0) != 12 || twin(0) != 35) return 3;
  return four(0) == 4 && copied_bytes() > 0 && tables[0][0] == 41 ? 0 : 4;
}""",
}
SOURCES = "start.S first.c run_on.S zone.c zone_end.S main.c"
OBJECTS = SOURCES.replace(".c", ".o").replace(".S", ".o")


class Images(NamedTuple):
    plain: dict
    ordered: dict
    status: int
    listed: list

    def sequence(self, *names):
        return [sorted(names, key=image.get) for image in self[:2]]

    def distances(self, first, last):
        return [image[last][0] - image[first][0] for image in self[:2]]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(CLANG, id="lld"),
        pytest.param(GCC, id="GNU ld", marks=pytest.mark.slow),
        pytest.param(f"{CLANG} -flto", id="full LTO", marks=pytest.mark.slow),
        pytest.param(f"{CLANG} -flto=thin", id="ThinLTO", marks=pytest.mark.slow),
    ],
)
def images(request, enter, pool):
    """Each stretch of blocks that may move is turned back to front."""
    need((compiler := request.param).split()[0])
    if compiler == GCC:
        pool = request.getfixturevalue("gcc_pool")
    write(folder := enter(), FILES)
    view = view_of(pool, f"{compiler} -w -c {SOURCES}; {compiler} -T board.ld {OBJECTS} -o app")
    layouts = [list(layout) for layout in survey(view.best, view).layouts]
    for layout in layouts:
        for run in list(runs_of(layout)):
            layout[run.start : run.stop] = reversed(layout[run.start : run.stop])
    built = view.project.build(replace(view.best.policy, order=order_of(layouts)), view.best)
    assert not view.limits.violation(built)
    (folder / "ordered").write_bytes(built.image)
    (folder / "ordered").chmod(0o755)
    assert status_of(folder / "app") == 0
    listed = [section.name for section in built.policy.order]
    return Images(
        addresses(view.best.image), addresses(built.image), status_of(folder / "ordered"), listed
    )


def test_plain_functions_and_constants_do_move(images):
    for names in (["first_twin", *(f"free_{n}" for n in range(1, 10))], ("table_2", "table_3")):
        plain, ordered = images.sequence(*names)
        assert ordered != plain


def test_constructors_linker_sets_and_code_that_runs_on_still_work(images):
    assert images.status == 0


def test_start_up_code_stays_first(images):
    assert images.plain["_start"] == images.ordered["_start"]


def test_what_the_script_sorts_or_puts_in_ram_keeps_its_order(images):
    assert images.sequence("step_2", "step_1") == [["step_1", "step_2"]] * 2
    assert (
        images.distances("in_ram_1", "in_ram_2")[0] == images.distances("in_ram_1", "in_ram_2")[1]
    )


def test_no_function_passes_a_label_in_assembly(images):
    names = [name for name in images.plain if name.startswith(("zone_", "free_"))]
    inside = [
        {name for name in names if image["zone_start"] <= image[name] < image["zone_end"]}
        for image in images[:2]
    ]
    assert inside[0] == inside[1]


def test_a_function_that_may_be_copied_keeps_its_helper_and_its_end(images):
    for last in ("helper", "copied_end"):
        plain, ordered = images.distances("copied", last)
        assert plain == ordered


def test_constants_that_only_their_place_leads_to_stay_together(images):
    plain, ordered = images.sequence("set_start", "set_entry_1", "set_entry_2", "set_end")
    assert plain == ordered
    assert images.distances("set_start", "set_end") in ([48, 48], [-48, -48])


def test_static_functions_of_one_name_each_go_where_they_are_listed(images):
    def stems(names):
        return [found[0] for name in names if (found := re.search(r"twin|free_\d", name))]

    linked = sorted((at, name) for name, places in images.ordered.items() for at in places)
    assert stems(name for _, name in linked) == stems(images.listed)
    assert stems(images.listed).count("twin") == 3  # The third is first_twin.


@pytest.mark.slow
def test_vectors_in_c_that_lead_the_code_stay_there(enter, pool):
    vectors = "".join(
        f'__attribute__((naked)) void {name}(void) {{ __asm__("j main"); }}\n'
        for name in ("_start", "on_fault", "on_timer")
    )
    rest = "FILLER(a, 3) FILLER(b, 5) volatile int port; int main(void) { return a(1) + b(2); }"
    write(enter(), {"main.c": HEAD + vectors + rest})
    view = view_of(pool, f"{CLANG} main.c -Wl,-Ttext=0x10000 -o app")
    first, *others = survey(view.best, view).layouts[0]
    names = [section.name for section in first.sections]
    assert names == [".text._start", ".text.on_fault", ".text.on_timer"]
    assert first.is_fixed and not others[0].is_fixed
