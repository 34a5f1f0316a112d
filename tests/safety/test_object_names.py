"""A typed link gives the objects the build's own names, or stops if a script needs them."""

import json

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.extraction.store import write_corpus
from es.corpus.commands import plan_commands
from es.corpus.selection import Selection
from es.errors import InputError
from es.linkers.scripts import file_patterns
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.safety.protecting import find_protections
from tests.lto_support import write_sources
from tests.protection_support import CORTEX_M4, FIRMWARE, TRACED, board_script, project_of

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("placed", "output", "is_in_ram"),
    [
        ("hal/flash.obj(.text*)", "hal/flash.obj", True),
        pytest.param("*hal/*(.text*)", "hal/flash.o", True, marks=slow),
        pytest.param("../out/flash.o(.text*)", "../out/flash.o", True, marks=slow),
        pytest.param("*/flash.o(.text*)", "flash.o", False, marks=slow),
    ],
)
def test_a_script_picks_the_objects_that_it_picks_in_the_build(
    toolchain, pool, tmp_path, monkeypatch, placed, output, is_in_ram
):
    write_sources(folder := tmp_path / "project", FIRMWARE)
    monkeypatch.chdir(folder)
    board_script(folder, placed)
    command = [str(toolchain.clang), *CORTEX_M4, "-Os", "-c"]
    entries = [
        {"directory": str(folder), "file": file, "arguments": [*command, file, "-o", made]}
        for file, made in (("driver.c", output), ("main.c", "main.o"))
    ]
    (database := folder / "compile_commands.json").write_text(json.dumps(entries))
    write_corpus(tmp_path / "corpus", plan_commands(database, Selection()), 1)
    linker = LinkRunner(
        toolchain, f"{toolchain.tool('ld.lld')} -T board.ld {{objects}} -o {{output}}"
    )
    modules = Corpus(tmp_path / "corpus", toolchain).modules
    placed = find_protections(
        Project(modules, JobRunner(pool), linker, outputs=TRACED)
    ).hazards.placed
    assert ("erase" in {function.name for function in placed}) == is_in_ram


@pytest.mark.parametrize(
    ("placed", "said"),
    [
        ("*driver.o(.text*)", "does not say what the build calls the object of driver.c"),
        pytest.param("*libhal.a:(.text*)", "takes no such archive", marks=slow),
    ],
)
def test_a_name_that_cannot_be_given_stops_the_run(toolchain, pool, tmp_path, placed, said):
    link = (
        f"{toolchain.tool('ld.lld')} -T {board_script(tmp_path, placed)} {{objects}} -o {{output}}"
    )
    with pytest.raises(InputError, match=said):
        find_protections(project_of(toolchain, pool, tmp_path, FIRMWARE, [*CORTEX_M4, "-Os"], link))


def test_patterns_are_told_from_sections_and_expressions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more.ld").write_text('"my.o"(.text) *isr*(.text .text.*)')
    (tmp_path / "all.ld").write_text("""INPUT(start.o) /* *old.o(.text) */
        SECTIONS { .text (READONLY) : { *(.text.a .text.*) KEEP(*(SORT(.init_array.*)))
          . += 2*(SIZE); *(EXCLUDE_FILE(*fast* a.o) .rodata*)
          *libx.a:*(.data) INCLUDE more.ld } }""")
    assert set(file_patterns(["-Tall.ld"])) == {"my.o", "*isr*", "*fast*", "a.o", "*libx.a:*"}
