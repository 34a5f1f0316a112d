"""Which links become jobs, and that the others stay on this machine with a reason."""

import shutil
from dataclasses import replace

import pytest

from es.distributed.pool import Pool
from es.jobs import Output
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.link import LinkPlan
from es.project.linker import LinkError, LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from tests.link_support import TEXTS, link_job
from tests.lto_support import MODES, corpus_of, driver, with_lto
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
        linker, counting, said = LinkRunner(toolchain, command), pool_type(pool), []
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
    linker = LinkRunner(toolchain, f"{toolchain.tool('ld.lld')} {{objects}} -o {{output}}")
    with linker.using(pool, pytest.fail):
        assert linker.linked_bytes(plan)
        with pytest.raises(LinkError, match="undefined symbol: scaled"):
            linker.linked_bytes(LinkPlan({"main.o": plan.objects["main.o"]}))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("flags", ["", "-Wl,--thinlto-cache-dir=CACHE"])
def test_a_build_tells_the_same_from_a_job_as_from_a_link_here(
    toolchain, pool, tmp_path, mode, flags
):
    texts = {f"{name}.c": text for name, text in TEXTS.items()}
    corpus = with_lto(corpus_of(toolchain, tmp_path, texts), toolchain, mode)
    words = [*driver(toolchain), "-nostdlib", flags.replace("CACHE", str(tmp_path / "cache"))]
    linker = LinkRunner(toolchain, " ".join([*words, "{objects} -o {output}"]))
    outputs = Output.FUNCTION_SIZES | Output.CALL_SITES | Output.STACK_FRAMES
    project = Project(corpus.modules, JobRunner(pool), linker, outputs=outputs)
    policy = Policy(decisions=Decisions({FunctionKey("step", "shift.c"): False}))
    here = project.build(policy)
    with linker.using(counting := Counting(pool), pytest.fail):
        *_, there = (project.build(policy) for _ in range(3))
    assert counting.jobs == 3
    assert {"scaled", "shifted"} <= {function.name for function in here.sizes}
    for field in ("image", "sizes", "link_calls", "link_frames"):
        assert getattr(there, field) == getattr(here, field)
