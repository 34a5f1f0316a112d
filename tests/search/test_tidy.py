"""A policy holds only the decisions that change the build."""

import pytest

from es.runs.budget import Budget
from es.search.inlining.tidy import tidy, without_idle_decisions
from es.search.limits import find_limits
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.passes import View
from tests.tuning_support import choice, deciding, helper, source

CHOICES = {
    choice("needed"): True,
    choice("free"): True,  # The compiler inlines it at any threshold.
    choice("large"): False,  # The compiler never inlines it.
    choice("gone"): True,
}


@pytest.fixture
def engine(engine_for, project):
    free = "inline int free(int x) { return x + 1; }\n"
    entry = "int entry(int x) { return needed(free(x)) + large(x) + large(2); }"
    return engine_for(project({"a.cpp": source(helper("needed"), helper("large", 2), free, entry)}))


def test_costs_show_which_decisions_are_idle(engine):
    built = engine.build(deciding(CHOICES), engine.baseline)
    lean = without_idle_decisions(built, engine.baseline)
    assert lean.decisions.choices() == {choice("needed"): True}
    assert engine.build(lean).link.objects == built.link.objects


@pytest.mark.parametrize(("compiles", "spent"), [(2, 0), (10, 1)])
def test_tidying_keeps_the_size_and_the_budget(engine, compiles, spent):
    best = engine.build(deciding(CHOICES), engine.baseline)
    meter, limits = Meter(engine, Budget(compiles)), find_limits(engine, {}, None)
    view = View(project=engine, meter=meter, limits=limits, best=best, say=print)
    Loop(view).run(tidy(view, ()))
    assert view.best.choices == {choice("needed"): True}
    assert view.best.linked_bytes == best.linked_bytes < engine.baseline.linked_bytes
    assert engine.runner.compiles == 2 + spent
