"""Which links become jobs, and that the others stay on this machine with a reason."""

import shutil
from dataclasses import replace

import pytest

from es.distributed.pool import Pool
from es.project.link import LinkPlan
from es.project.linker import Linker, LinkError
from tests.link_support import link_job
from tests.runs.test_cache import Counting


@pytest.fixture(scope="module")
def plan(toolchain, tmp_path_factory):
    job = link_job(toolchain, tmp_path_factory.mktemp("objects"))
    return LinkPlan({name: blob.path.read_bytes() for name, blob in job.files})


@pytest.fixture
def link_twice(toolchain, pool, plan):
    """The number of jobs, and what was said. The second image must be that of a link here."""

    def run(command, pool_type=Counting):
        command = command and command.replace("LLD", str(toolchain.tool("ld.lld")))
        command = command and command.replace("CLANG", str(toolchain.clang))
        linker, counting, said = Linker(toolchain, command), pool_type(pool), []
        pooled = linker.using(counting, said.append)
        with pooled, linker.linked(plan) as first, linker.linked(plan) as second:
            assert first.path.read_bytes() == second.path.read_bytes()
        return counting.jobs, said

    return run


@pytest.mark.parametrize(
    "command",
    [
        None,
        "LLD --gc-sections {objects} -o {output}",
        "CLANG --ld-path=LLD -nostartfiles {objects} -lm -o {output}",
    ],
)
def test_one_call_of_lld_is_a_job(link_twice, command):
    assert link_twice(command) == (2, [])


def test_scripts_and_what_they_include_travel_with_the_job(link_twice, tmp_path):
    (tmp_path / "memory.ld").write_text("MEMORY { FLASH : ORIGIN = 0x8000, LENGTH = 4K }")
    (tmp_path / "main.ld").write_text("INCLUDE memory.ld SECTIONS { .text : { *(.text*) } >FLASH }")
    command = f"LLD -L {tmp_path} -T {tmp_path}/main.ld {{objects}} -o {{output}}"
    assert link_twice(command) == (2, [])


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("LLD {objects} -o {output} && true", "more than one call"),
        ("LLD --no-warnings {objects} -o {output}", "cannot hold the argument '--no-warnings'"),
    ],
)
def test_any_other_command_stays_here(link_twice, command, reason):
    jobs, (said,) = link_twice(command)
    assert jobs == 0
    assert said.startswith("Links run on this machine.") and reason in said


def test_another_linker_stays_here(link_twice, toolchain, tmp_path):
    other = tmp_path / "ld.lld"
    other.write_text(f'#!/bin/sh\nexec {toolchain.tool("ld.lld")} "$@"')
    shutil.copymode(toolchain.clang, other)
    jobs, (said,) = link_twice(f"CLANG --ld-path={other} -nostdlib {{objects}} -o {{output}}")
    assert jobs == 0 and f"not {other}" in said


def test_a_pool_that_knows_no_links_is_no_obstacle(link_twice):
    class CompilesOnly(Counting):
        submit_link = Pool.submit_link

    assert link_twice(None, CompilesOnly) == (
        0,
        ["Links run on this machine. This pool runs no links."],
    )


def test_a_job_that_gives_another_image_is_not_trusted(link_twice):
    class Altering(Counting):
        def submit_link(self, job):
            return super().submit_link(replace(job, arguments=(*job.arguments, "--strip-all")))

    jobs, (said,) = link_twice(None, Altering)
    assert jobs == 1 and "gives another file" in said


def test_a_failed_job_is_reported_in_the_words_of_a_link_here(toolchain, pool, plan):
    linker = Linker(toolchain, f"{toolchain.tool('ld.lld')} {{objects}} -o {{output}}")
    with linker.using(pool, pytest.fail):
        assert linker.linked_bytes(plan)
        with pytest.raises(LinkError, match="undefined symbol: scaled"):
            linker.linked_bytes(LinkPlan({"main.o": plan.objects["main.o"]}))
