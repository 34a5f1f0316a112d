"""What the first guess gives up where options break a rule, on a real build."""

from dataclasses import replace

import pytest

from es.runs.budget import Budget
from es.search.guess.repairs import Repairs
from tests.lto_support import with_lto
from tests.tuning_support import GC_LINK, source

LATE = {"apply-ext-tsp-for-size": "1", "x86-outliner-threshold": "12"}
OPTIONS = {"skip-tailcallelim": "1", "disable-lsr": "1", **LATE}


def cycle(number):
    """Two functions that take no stack on a turn, for as long as they have their tail calls."""
    one, other = f"ping{number}", f"pong{number}"
    body = "__attribute__((noinline)) int {}(int x) {{ return sink(x) ? x : {}(x + {}); }}"
    return f"int {other}(int);" + body.format(one, other, 1) + body.format(other, one, 2 + number)


def mended_options(tune, corpus):
    view = tune(corpus, Budget(max_builds=0), link=GC_LINK).view
    built = view.project.build(replace(view.best.policy, options=OPTIONS), view.best)
    assert view.limits.functions_at_fault(built)
    policy = Repairs(view).mended(built.policy, built)
    assert not view.limits.functions_at_fault(view.project.build(policy, view.best))
    return policy


@pytest.mark.slow
@pytest.mark.parametrize(("cycles", "kept"), [(1, {"disable-lsr", *LATE}), (3, {*LATE})])
def test_under_lto_many_faults_leave_only_the_late_options(tune, project, toolchain, cycles, kept):
    calls = " + ".join(f"ping{number}(x)" for number in range(cycles))
    text = source(*map(cycle, range(cycles)), f"int entry(int x) {{ return {calls}; }}")
    corpus = with_lto(project({"a.cpp": text}), toolchain, "full")
    assert mended_options(tune, corpus).options.keys() == kept


def test_without_lto_only_the_file_at_fault_gives_an_option_up(tune, project):
    entry = source("int ping0(int);", "int entry(int x) { return ping0(x) + 1; }")
    policy = mended_options(tune, project({"a.cpp": source(cycle(0)), "b.cpp": entry}))
    assert policy.options_for("b.cpp") == OPTIONS
    assert policy.options_for("a.cpp").keys() == {"disable-lsr", *LATE}
