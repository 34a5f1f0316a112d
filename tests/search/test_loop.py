"""The loop, with passes that are a few lines each."""

from dataclasses import replace

import pytest

from es.jobs import Output
from es.policy.names import Decisions
from es.project.build import Build
from es.project.linker import LinkRunner
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.runs.runner import JobRunner
from es.search.limits import find_limits
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.options.space import options_trial
from es.search.passes import UNAFFORDABLE, OptionChange, Trial, View, build, keep, keep_if_smaller
from tests.tuning_support import GC_LINK, choice, once

NAMES = ["first", "fragile", "third", "fourth"]


@pytest.fixture
def view(engine_for, project):
    engine = engine_for(project({"a.cpp": once(*NAMES)}))
    limits, meter = find_limits(engine, (), None), Meter(engine, Budget(max_builds=20))
    meter.resume_at(engine.runner.compiles)
    return View(project=engine, meter=meter, limits=limits, best=engine.baseline, say=print)


def inlining(names, view):
    def policy_with(chosen):
        decisions = Decisions.of({choice(name): True for name in chosen})
        return replace(view.project.blank_policy, decisions=decisions)

    return Trial(names, policy_with, view.best)


def test_a_pass_cannot_overspend(view):
    view.meter.reserved_builds = 18
    outcomes = Loop(view).run(build(*(inlining([name], view) for name in NAMES)))
    assert [type(each) for each in outcomes[:2]] == [Build, Build]
    assert outcomes[2:] == [UNAFFORDABLE] * 2
    assert view.meter.builds == 2


def test_a_failed_check_costs_any_pass_only_the_change_at_fault(view, capsys):
    loop = Loop(view, UserCommand("--check_command", "grep -q fragile {output}"))
    assert loop.run(keep_if_smaller(inlining(NAMES, view), view))
    assert view.best.choices == {choice(name): True for name in ("first", "third", "fourth")}
    assert "At fault: fragile." in capsys.readouterr().out


def test_a_search_with_no_result_takes_its_second_try_from_the_reserve(view):
    view.meter.reserved_builds = 17
    loop = Loop(view, UserCommand("--check_command", "grep -q fragile {output}"))
    assert loop.run(keep_if_smaller(inlining(NAMES, view), view))
    assert (view.meter.builds, len(view.best.choices)) == (4, 3)


def test_nothing_is_kept_if_the_budget_ends_before_the_fault_is_found(view):
    view.meter.reserved_builds = 19
    loop = Loop(view, UserCommand("--check_command", "grep -q fragile {output}"))
    assert not loop.run(keep_if_smaller(inlining(NAMES, view), view))
    assert view.best is view.project.baseline


def test_a_small_file_that_breaks_a_limit_is_spared_without_a_bisection(engine_for, project):
    alike = "p[0] = a * 77 + b; p[1] = a ^ 0x1234567; p[2] = b + 0x7654321; p[5] = 0x11223344;"
    large = [f"void f{n}(int *p, int a, int b) {{ {alike} p[9] = {n}; }}" for n in range(30)]
    small = "int h(int); int g(int x) { return h(x) + x; }"
    files = {
        "large.cpp": "\n".join(large),
        "small.cpp": small,
        "h.cpp": "int h(int x) { return x; }",
    }
    engine = engine_for(project(files))
    engine = replace(engine, outputs=engine.outputs | Output.STACK_FRAMES)
    limits, meter = find_limits(engine, (), 0), Meter(engine, Budget(max_builds=20))
    meter.resume_at(engine.runner.compiles)
    view = View(project=engine, meter=meter, limits=limits, best=engine.baseline, say=print)
    changes = [OptionChange("frame-pointer", "non-leaf"), OptionChange("no-unwind-tables", "1")]
    trial = options_trial(view.best, changes)
    (built,) = Loop(view).run(build(trial))
    assert Loop(view).run(keep(trial, built)) is None
    assert meter.builds == 2
    assert view.best.policy.options == dict(changes)
    assert view.best.policy.file_options == {"small.cpp": dict.fromkeys(dict(changes))}


def test_a_size_command_reads_what_its_own_link_left(project, toolchain, pool, tmp_path):
    left = tmp_path / "left"
    link = f"{GC_LINK} && echo {{output}} >{left}"
    size = f'sleep 0.3; test "$(cat {left})" = {{output}} && echo 1 || echo 2'
    corpus = project({"a.cpp": once(*NAMES)})
    engine = Project(corpus.modules, JobRunner(pool), LinkRunner(toolchain, link, size))
    assert engine.build_each(engine.linker.linked_bytes, [engine.baseline.link] * 3) == [1] * 3
