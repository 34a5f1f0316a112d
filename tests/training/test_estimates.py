from collections import Counter

import numpy as np
import pytest

from es.policy.initial import RULE_ONLY
from es.policy.names import FunctionKey
from es.runs.runner import JobRunner
from es.training.probing import REFERENCE, Flip, Probe
from es.training.questions import Questions
from tests.lto_support import corpus_of
from tests.support import INLINE_ALL, OZ_RULE

PORT = "extern volatile int port;\n"


def helper(name, stores):
    return f"inline void {name}(int x) {{ {'port = x * port;' * stores} }}\n"


def user(name, callee):
    return f"int {name}(int x) {{ {callee}(x); return port; }}\n"


def traced(toolchain, pool, folder, texts, policy=OZ_RULE):
    modules = corpus_of(toolchain, folder, texts).modules
    results = JobRunner(pool).run([(m, m.job(policy, REFERENCE)) for m in modules])
    return dict(zip(modules, results, strict=True))


def probed(pool, references):
    probe = Probe(RULE_ONLY, references)
    tasks = probe.tasks(flips := probe.choose(Counter(), np.random.default_rng(0)))
    results = dict(zip((module for module, _ in tasks), JobRunner(pool).run(tasks), strict=True))
    return probe, probe.examples(flips, results)


def project(singles):
    """Helpers that are called once, and one that is called once in each of four modules."""
    shared = PORT + helper("shared", 20)
    texts = {f"user{i}.cpp": shared + user(f"user{i}", "shared") for i in range(4)}
    parts = (helper(f"h{i}", 4 + i) + user(f"f{i}", f"h{i}") for i in range(singles))
    return {**texts, "singles.cpp": PORT + "".join(parts)}


def test_a_callee_too_costly_to_try_is_estimated_near_its_true_loss(toolchain, pool, tmp_path):
    references = traced(toolchain, pool, tmp_path, project(singles=14))
    probe, measured = probed(pool, references)
    assert len(measured.worth) == 14 and (measured.worth > 0).all()
    estimates = probe.estimates().worth

    flip = Flip(FunctionKey("_Z6sharedi"), True, [0, 1, 2, 3])
    tasks = probe.tasks([flip])
    results = dict(zip((module for module, _ in tasks), JobRunner(pool).run(tasks), strict=True))
    truth = probe.examples([flip], results).worth
    assert truth.sum() < -300
    assert estimates == pytest.approx(truth, rel=0.15)
    assert not probe.estimates().worth.size


def test_nothing_is_estimated_from_a_few_measurements(toolchain, pool, tmp_path):
    probe, measured = probed(pool, traced(toolchain, pool, tmp_path, project(singles=3)))
    assert measured.worth.size == 3 and not probe.estimates().worth.size


@pytest.mark.parametrize(("policy", "copies"), [(OZ_RULE, 1), (INLINE_ALL, 3)])
def test_a_call_counts_once_for_each_copy_that_the_link_keeps(
    toolchain, pool, tmp_path, policy, copies
):
    shared = PORT + helper("leaf", 9) + "inline void mid(int x) { leaf(x); " + "port = x;" * 9 + "}"
    texts = {
        "a.cpp": shared + user("a", "mid") + user("b", "mid"),
        "b.cpp": shared + user("c", "mid"),
    }
    questions = Questions(traced(toolchain, pool, tmp_path, texts, policy))
    is_leaf = [site.callee.name == "_Z4leafi" for site in questions.sites]
    assert questions.copies[is_leaf].sum() == copies
