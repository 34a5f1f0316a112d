"""The model that orders moves must learn from what it measured."""

from types import SimpleNamespace

import numpy as np

from es.policy.names import FunctionKey
from es.search.inlining.moves import Kind, Move
from es.search.inlining.packing import by_priority
from es.search.inlining.ranking import Experience, RankedMove
from tests.tuning_support import choice


def move(name, kind=Kind.INLINE, touched=None, added=10, removed=10):
    functions = frozenset(map(FunctionKey, touched or [name]))
    return Move(kind, {choice(name): True}, functions, added, removed)


def graph_with(**sizes):
    return SimpleNamespace(live={FunctionKey(name): size for name, size in sizes.items()}, calls={})


def values(experience, moves, graph=None, advice=None):
    ranked = experience.rank(
        graph or graph_with(), {}, moves, advice or {}, np.random.default_rng(0)
    )
    return {each.move: each.value for each in ranked}


def test_a_better_guess_and_good_advice_rank_higher():
    good, bad = move("good", removed=90), move("bad", added=90)
    found = values(Experience(), [good, bad])
    assert found[good] > 20 * found[bad]
    moves = [move(f"f{i}") for i in range(40)]
    advice = {FunctionKey(f"f{i}"): 1 if i < 20 else -1 for i in range(40)}
    found = list(values(Experience(), moves, advice=advice).values())
    assert np.mean(found[:20]) > 1.5 * np.mean(found[20:])


def test_the_kind_of_move_that_paid_comes_first_though_its_guess_is_worse():
    def batch(prefix):
        paying = [move(f"{prefix}p{i}", Kind.FLATTEN, added=30) for i in range(40)]
        return paying, [move(f"{prefix}i{i}", Kind.INLINE, removed=30) for i in range(40)]

    experience, graph, (paying, idle) = Experience(), graph_with(), batch("old")
    before = values(experience, [*paying, *idle])
    assert max(map(before.get, paying)) < min(map(before.get, idle))
    for each in experience.rank(graph, {}, [*paying, *idle], {}, np.random.default_rng(0)):
        experience.learn(graph, each, -40 if each.move in paying else 5)
    paying, idle = batch("new")
    for knowing in (experience, experience.copy(), Experience(experience.arrays())):
        after = values(knowing, [*paying, *idle])
        assert min(map(after.get, paying)) > max(map(after.get, idle))


def test_a_move_that_lost_waits_until_its_functions_change():
    experience, lost = Experience(), move("f")
    untouched = experience.copy()
    experience.record(graph_with(f=50), lost, 12)
    assert not values(experience, [lost], graph_with(f=50))
    assert lost in values(experience, [lost], graph_with(f=44))
    assert not untouched.has_tried(lost)


def test_a_move_that_blocks_many_others_must_promise_more():
    wide = RankedMove(move("wide", touched="abcdef"), 12, None)
    narrow = [RankedMove(move(name), 10, None) for name in "abcdef"]
    region = RankedMove(move("z", Kind.REGION), 0.1, None)
    assert by_priority([wide, *narrow, region]) == [region, *narrow, wide]
