"""A result that a reviewer can follow: a short list, its rivals, and the regions of its image."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from es.comparison import region_changes
from es.jobs import Failure, FailureKind, Result
from es.linkers.memory import RegionUse, printed_regions
from es.policy.file import read_policy
from es.runs.budget import Budget
from es.search.crashes import without_stack_dump
from es.search.limits import find_limits
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.options.short_list import ShortListSearch
from es.search.options.space import options_trial
from es.search.passes import OptionChange, View, build
from es.search.routines import options_without_routine
from tests.support import run
from tests.tuning_support import GC_LINK, once

FIRMWARE = """\
#define REG(n) (((volatile unsigned *)0x40000000)[n])
#define KICK() (REG(1) = 0x5a, REG(2) = 0xa5, REG(3) = REG(4) | 8, REG(5) = REG(6) ^ 3)
#define STEP(i) __attribute__((noinline)) unsigned step##i(unsigned n) { unsigned s = i; KICK(); \\
  for (unsigned k = 0; k < n; k++) s += REG(8 + (k & 3)) * (2 * i + 1); KICK(); return s; }
STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6)
unsigned total;
int main(void) { return total += step1(REG(0)) + step2(REG(0)) + step3(REG(0)) + step4(REG(0)); }
"""
LAYOUT = """\
MEMORY {{ FLASH : ORIGIN = 0, LENGTH = {flash}  RAM : ORIGIN = 0x20000000, LENGTH = 16K }}
SECTIONS {{ .text : {{ *(.text*) *(.rodata*) }} > FLASH  .bss : {{ *(.*bss*) }} > RAM
  /DISCARD/ : {{ *(.ARM.exidx*) }} }}
"""
CLANG = "clang --target=riscv32-none-elf -march=rv32imc"
GCC = "arm-none-eabi-gcc -mthumb -mcpu=cortex-m3"


def view_of(engine, builds):
    limits, meter = find_limits(engine, (), None), Meter(engine, Budget(max_builds=builds))
    meter.resume_at(engine.runner.compiles)
    return View(project=engine, meter=meter, limits=limits, best=engine.baseline, say=print)


def test_no_trial_of_a_short_list_is_longer_and_a_better_option_gets_in():
    worth = {f"usual{n}": -1.0 for n in range(6)} | {"rare": -4.0}
    beliefs = {name: {"1": (-0.5, 1.5) if name == "rare" else (-1.0, 0.2)} for name in worth}
    search = ShortListSearch(beliefs, most=3)
    state = search.tell(search.init(), [{}], [100])
    for _ in range(15):
        asked = search.ask(state)
        state = search.tell(state, asked, [100 + sum(map(worth.get, each)) for each in asked])
    assert max(len(each.choices) for each in state.observations) == 3
    assert state.best.size == 94


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "level"), [(CLANG, "-Os"), (GCC, "-O2")])
def test_firmware_gets_a_short_measured_list_its_rivals_and_its_regions(
    compiler, level, tmp_path, monkeypatch
):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.chdir(tmp_path)
    Path("fw.c").write_text(FIRMWARE)
    Path("fw.ld").write_text(LAYOUT.format(flash="64K"))
    linker = "-fuse-ld=lld" * (compiler == CLANG)
    script = f"{compiler} {level} -c fw.c; {compiler} {linker} -nostdlib -e main -T fw.ld fw.o"

    def shrink(most, builds):
        flags = ["--output_path=small", "--num_workers=1", "--json", f"--max_builds={builds}"]
        done = run("es_shrink", *flags, f"--max_options={most}", "--", "sh", "-ec", script)
        return json.loads(done.stdout), read_policy(Path("small/policy.json")).options, done.stderr

    verdict, options, _ = shrink(most=3, builds=16)
    assert 0 < len(options) <= 3 and verdict["builds"] <= 16
    assert verdict["options"].keys() == {f"{name}={value}" for name, value in options.items()}
    assert min(verdict["options"].values()) > 0
    before, after = verdict["baseline_bytes"], verdict["policy_bytes"]
    assert after <= verdict["oz_bytes"] < before
    assert (
        verdict["unused_options"]["-ffunction-sections -fdata-sections -Wl,--gc-sections"] < before
    )
    flash, ram = verdict["regions"]
    assert (flash["name"], flash["baseline_bytes"], flash["policy_bytes"]) == (
        "FLASH",
        before,
        after,
    )
    assert (ram["length"], ram["policy_bytes"]) == (16384, 4)

    _, options, said = shrink(most=1, builds=3)
    assert len(options) == 1 and "--max_options has changed" in said


@pytest.mark.slow
def test_an_image_is_never_taken_further_from_fitting(project, engine_for, tmp_path):
    corpus = project({"a.cpp": once("one", "two")}, ["--target=thumbv7em-none-eabi"])
    (layout := tmp_path / "flash.ld").write_text(LAYOUT.format(flash=20))
    engine = engine_for(corpus, f"{GC_LINK} -T {layout}")
    plain = engine.baseline
    other = engine.build(replace(engine.blank_policy, options={"inline-threshold": "1000"}))
    flash, _ = region_changes(engine, plain, other)
    assert (flash.baseline_bytes, flash.free_bytes) == (plain.linked_bytes, 20 - other.linked_bytes)

    view = view_of(engine, builds=1)
    view.best, larger = sorted([plain, other], key=lambda each: each.linked_bytes)
    missed = larger.linked_bytes - 20
    assert (
        Loop(view).accept(larger).message == f"The region FLASH then overflows by {missed} bytes."
    )


def test_regions_are_read_in_any_unit():
    printed = """Memory region         Used Size  Region Size  %age Used
           FLASH:       14656 B         2 MB      0.70%
       SCRATCH_X:          2 KB         4 KB     50.00%
A_VERY_LONG_REGION_NAME:          0 GB         0 GB"""
    assert printed_regions(printed) == {
        "FLASH": RegionUse(14656, 2 << 20),
        "SCRATCH_X": RegionUse(2048, 4096),
        "A_VERY_LONG_REGION_NAME": RegionUse(0, 0),
    }


def test_a_routine_counts_only_if_the_link_defines_it(project, engine_for):
    text = "void entry(void) {}\nvoid __riscv_save_0(void) {}"  # The plain link drops the second.
    flags = ["--target=riscv32-none-elf"]
    lacking = engine_for(project({"a.c": text.splitlines()[0]}, flags, name="lacking"), GC_LINK)
    memory = {"max-store-memcpy", "max-store-memset"}
    assert options_without_routine(lacking) == {"save-restore", *memory}
    assert options_without_routine(engine_for(project({"a.c": text}, flags), GC_LINK)) == memory


CRASH = """fatal error: error in backend: no register is free
PLEASE submit a bug report to https://github.com/llvm/llvm-project/issues/
Stack dump:
1.\tRunning pass 'Machine Outliner' on module 'a.c'.
 #0 0x00007f1 llvm::sys::PrintStackTrace"""


def test_a_crash_is_one_line_and_its_option_is_found_without_builds(
    project, engine_for, monkeypatch, capsys
):
    engine = engine_for(project({"a.cpp": once("one")}))
    view, usual = view_of(engine, builds=1), engine.runner.run

    def crashing(tasks):
        crash = Result(failure=Failure(FailureKind.COMPILE_ERROR, CRASH))
        pairs = zip(tasks, usual(tasks), strict=True)
        return [crash if "keep-loops" in job.policy.options else done for (_, job), done in pairs]

    monkeypatch.setattr(engine.runner, "run", crashing)
    changes = [OptionChange(n, "0") for n in ("enable-pre", "keep-loops", "enable-misched")]
    (outcome,) = Loop(view).run(build(options_trial(view.best, changes)))
    assert (outcome.culprit, view.meter.builds) == (changes[1], 1)
    assert capsys.readouterr().out.splitlines() == [
        "a.cpp failed to compile, since the compiler crashed: no register is free.",
        "At fault: keep-loops=0. The search goes on without that.",
    ]


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        (CRASH.partition("\n")[2], "It crashed: Running pass 'Machine Outliner' on module 'a.c'."),
        ("a.c:3:1: internal compiler error: at x.cc:7\n0x12 f()", "It crashed: at x.cc:7."),
        (" #31 0x00007f1 main\n #32 0x00007f2 _start", "It crashed."),
        ("ld.lld: error: undefined symbol: memcpy", None),
    ],
)  # fmt: skip
def test_only_a_crash_is_cut_short(printed, said):
    assert without_stack_dump(printed, "It") == said
