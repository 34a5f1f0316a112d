from collections import Counter

import numpy as np
import pytest

from es.compilers.clang.corpus import Corpus
from es.jobs import CallSite, ObjectSizes, Result
from es.policy.initial import RULE_ONLY
from es.project.catalog import Catalog
from es.runs.runner import JobRunner
from es.training.flips import UnlinkedBuild, growth_by_flip
from es.training.probing import REFERENCE, Probe
from tests.lto_support import corpus_of
from tests.support import OZ_RULE, make_corpus


class GlobalNames(Catalog):
    """A catalog in which every symbol is its own key, for builds that are written out by hand."""

    def key(self, module, symbol):
        return symbol


def built(inlined, **sizes):
    sites = tuple(CallSite(*pair.split("<"), True, True) for pair in inlined)
    return Result(ObjectSizes(0, functions=sizes), call_sites=sites)


def unlinked(*results):
    return UnlinkedBuild(GlobalNames([]), results)


def test_a_flip_answers_for_the_functions_that_hold_its_caller():
    before = unlinked(built(["top<mid"], top=100, leaf=30, other=50, helper=9))
    after = unlinked(built(["top<mid", "mid<leaf", "other<helper"], top=110, other=70, helper=9))
    assert growth_by_flip(before, after, {"leaf": ["mid"], "helper": ["other"]}) == {
        "leaf": {"leaf": -30, "top": 10},
        "helper": {"other": 20},
    }


def test_a_shared_callee_is_saved_only_when_its_last_copy_goes():
    before = unlinked(built([], f=50, shared=30), built([], g=50, shared=30))
    half = unlinked(built(["f<shared"], f=60), built([], g=50, shared=30))
    whole = unlinked(built(["f<shared"], f=60), built(["g<shared"], g=60))
    assert growth_by_flip(before, half, {"shared": ["f"]}) == {"shared": {"f": 10}}
    growth = growth_by_flip(before, whole, {"shared": ["f", "g"]})
    assert growth == {"shared": {"f": 10, "g": 10, "shared": -30}}


def test_flips_whose_effects_meet_are_left_out():
    before = unlinked(built([], top=100, mid=40, x=9, y=9))
    after = unlinked(built(["mid<x", "top<mid", "top<y"], top=150, x=9, y=9))
    assert growth_by_flip(before, after, {"x": ["mid"], "y": ["top"]}) == {}


def test_static_namesakes_are_flipped_and_charged_apart(toolchain, pool, tmp_path):
    def text(user, stores):
        helper = f"static void helper(int x) {{ {'port = x * port;' * stores} }}"
        users = (f"int {user}{i}(int x) {{ helper(x); return port; }}" for i in range(2))
        return "\n".join(["extern volatile int port;", helper, *users])

    modules = corpus_of(
        toolchain, tmp_path, {"a.cpp": text("a", 5), "b.cpp": text("b", 15)}
    ).modules
    runner = JobRunner(pool)
    before = runner.run([(module, module.job(OZ_RULE, REFERENCE)) for module in modules])
    probe = Probe(RULE_ONLY, dict(zip(modules, before, strict=True)))
    flips = sorted(probe.choose(Counter(), np.random.default_rng(0)), key=lambda flip: flip.callee)
    assert [flip.callee for flip in flips] == [("_ZL6helperi", "a.cpp"), ("_ZL6helperi", "b.cpp")]
    after = runner.run(probe.tasks(flips))
    worth = probe.examples(flips, dict(zip(modules, after, strict=True))).worth
    saved = [old.sizes.total - new.sizes.total for old, new in zip(before, after, strict=True)]
    assert saved[1] < saved[0] - 50
    assert [part.sum() for part in np.split(worth, 2)] == pytest.approx(saved, abs=8)


def test_a_probe_reads_only_its_own_projects_results(corpus, pool):
    own, other = corpus.modules[1], corpus.modules[2]
    runner = JobRunner(pool)
    before, foreign = runner.run([(m, m.job(OZ_RULE, REFERENCE)) for m in (own, other)])
    probe = Probe(RULE_ONLY, {own: before})
    flips = probe.choose(Counter(), np.random.default_rng(0))
    (after,) = runner.run(probe.tasks(flips))
    alone = probe.examples(flips, {own: after}).worth
    assert len(alone)
    assert list(probe.examples(flips, {own: after, other: foreign}).worth) == list(alone)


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


def test_a_drawn_flip_goes_ahead_of_a_rival_and_leaves_room_for_others(toolchain, pool, tmp_path):
    text = "extern volatile int port;\n"
    text += "".join(f"void {name}(int x) {{ {'port = x * port;' * 6} }}\n" for name in "abc")
    text += "int both(int x) { a(x); b(x); return port; } int apart(int x) { c(x); return port; }"
    (module,) = corpus_of(toolchain, tmp_path, {"calls.c": text}).modules
    (before,) = JobRunner(pool).run([(module, module.job(OZ_RULE, REFERENCE))])
    probe, rng = Probe(RULE_ONLY, {module: before}), np.random.default_rng(0)
    flips = {flip.callee.name: flip for _ in range(2) for flip in probe.choose(Counter(), rng)}
    for name in "ab":
        often_tried = Counter({flips[name].tag: 50})
        chosen = Probe(RULE_ONLY, {module: before}).choose(often_tried, rng, first=[flips[name]])
        assert [flip.callee.name for flip in chosen] == [name, "c"]
