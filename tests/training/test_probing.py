from collections import Counter

import numpy as np
import pytest

from es.compiler.corpus import Corpus
from es.compiler.job import CallSite, ObjectSizes, Result
from es.policy.initial import RULE_ONLY
from es.runs.runner import JobRunner
from es.training.flips import Trace, growth_by_flip
from es.training.probing import REFERENCE, Probe
from tests.support import OZ_RULE, make_corpus


def built(inlined, **sizes):
    sites = tuple(CallSite(*pair.split("<"), inlined=True, optional=True) for pair in inlined)
    return Result(ObjectSizes(0, functions=sizes), call_sites=sites)


def test_a_flip_answers_for_the_functions_that_hold_its_caller():
    before = Trace({"a": built(["top<mid"], top=100, leaf=30, other=50, helper=9)})
    after = Trace(
        {"a": built(["top<mid", "mid<leaf", "other<helper"], top=110, other=70, helper=9)}
    )
    assert growth_by_flip(before, after, {"leaf": ["mid"], "helper": ["other"]}) == {
        "leaf": {"leaf": -30, "top": 10},
        "helper": {"other": 20},
    }


def test_a_shared_callee_is_saved_only_when_its_last_copy_goes():
    before = Trace({"a": built([], f=50, shared=30), "b": built([], g=50, shared=30)})
    half = Trace({"a": built(["f<shared"], f=60), "b": built([], g=50, shared=30)})
    whole = Trace({"a": built(["f<shared"], f=60), "b": built(["g<shared"], g=60)})
    assert growth_by_flip(before, half, {"shared": ["f"]}) == {"shared": {"f": 10}}
    growth = growth_by_flip(before, whole, {"shared": ["f", "g"]})
    assert growth == {"shared": {"f": 10, "g": 10, "shared": -30}}


def test_flips_whose_effects_meet_are_left_out():
    before = Trace({"a": built([], top=100, mid=40, x=9, y=9)})
    after = Trace({"a": built(["mid<x", "top<mid", "top<y"], top=150, x=9, y=9)})
    assert growth_by_flip(before, after, {"x": ["mid"], "y": ["top"]}) == {}


@pytest.mark.parametrize("calls", [1, 4])
def test_a_flips_worth_is_what_the_object_changes_by(toolchain, pool, tmp_path, calls):
    source = tmp_path / "one.cpp"
    source.write_text(
        "int out(int);\ninline int twice(int x) { return out(out(out(x) * 3) ^ 77) + 5; }\n"
        + "".join(f"int f{i}(int x) {{ return out(twice(x + {i})) + 1; }}\n" for i in range(calls))
    )
    (module,) = Corpus(make_corpus(toolchain.clang, tmp_path / "c", [source]), toolchain).modules
    runner = JobRunner(pool)
    (before,) = runner.run([(module, module.job(OZ_RULE, REFERENCE))])
    probe = Probe(RULE_ONLY, {module: before})
    flips = probe.choose(Counter(), np.random.default_rng(0))
    (after,) = runner.run(probe.tasks(flips))
    saved = before.sizes.total - after.sizes.total
    assert (saved > 0) == (calls == 1)
    # Unwind entries are padded, and the padding belongs to no function.
    assert probe.examples(flips, {module: after}).worth.sum() == pytest.approx(saved, abs=4)
