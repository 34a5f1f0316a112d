import json
import math

import pytest

from es.comparison import Comparison, ProjectComparison, compare, gain
from es.compilers.base import first_lto
from es.policy.policy import Policy, TrainedOn
from es.project.build import BuildSummary
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from tests.lto_support import with_lto
from tests.support import INLINE_NONE


def build(**sizes):
    return BuildSummary(sum(sizes.values()), sizes)


def test_the_headline_is_weighted_by_bytes():
    tiny = [ProjectComparison("tiny", build(a=100), build(a=90))] * 10
    huge = ProjectComparison("huge", build(a=99_000), build(a=99_000))
    assert Comparison([*tiny, huge]).gain == pytest.approx(0.001)


def test_an_empty_baseline_makes_any_growth_a_finite_loss():
    assert gain(0, 0) == 0
    assert -math.inf < gain(0, 3) < 0


def test_each_project_gets_its_own_best_threshold():
    projects = [
        ProjectComparison("a", build(m=10), build(m=9), {0: build(m=8), 25: build(m=11)}),
        ProjectComparison("b", build(m=10), build(m=14), {0: build(m=12), 25: build(m=7)}),
    ]
    document = Comparison(projects).to_json()
    assert document["threshold_bytes"] == 15
    assert [each["best_threshold"] for each in document["corpora"]] == [0, 25]
    assert [each["label"] for each in document["worst_modules"]] == ["b/m"]


def test_a_real_comparison_says_what_it_stands_on(corpus, toolchain, pool):
    policy = Policy(INLINE_NONE.network, trained_on=TrainedOn("22", "", "Oz", (corpus.signature,)))
    project = Project(corpus.modules, JobRunner(pool), LinkRunner(toolchain))
    document = json.loads(json.dumps(Comparison([compare(project, policy, [5])]).to_json()))
    (only,) = document["corpora"]
    assert (only["level"], only["lto"], only["trained_on"]) == ("Oz", None, True)
    assert only["threshold_bytes"]["5"] < document["policy_bytes"] and document["gain"] < 0


def test_one_file_without_lto_does_not_hide_the_mode(corpus, toolchain):
    assert first_lto([corpus.modules[0], *with_lto(corpus, toolchain, "full").modules]) == "full"
