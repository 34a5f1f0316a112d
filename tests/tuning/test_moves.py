"""Building only what changes, and charging each change to its move."""

from dataclasses import replace

import numpy as np

from es.policy.names import FunctionKey
from es.tuning.graph import CallGraph
from es.tuning.inlining.moves import Kind, Move, applied, growths, make_move, overlapping
from es.tuning.inlining.packing import pack
from es.tuning.inlining.proposals import Proposer
from es.tuning.inlining.ranking import Ranked
from es.tuning.inlining.search import _disappointing
from tests.tuning_support import GC_LINK, choice, helper, once, source


def names(functions):
    return {function.name for function in functions}


def inlining(graph, *callees):
    return [make_move(graph, Kind.INLINE, {choice(callee): True}) for callee in callees]


def test_only_modules_that_a_move_can_change_are_compiled(builder_for, project):
    files = {
        "a.cpp": source("int b(int);") + once("shared", "own").replace("own(x)", "own(x) + b(x)"),
        "b.cpp": once("shared", entry="b"),
        "dead.cpp": once("shared", entry="dead"),
    }
    builder = builder_for(project(files), GC_LINK)
    first = builder.build({choice("own"): True}, builder.baseline)
    assert builder.runner.compiles == 3 + 1
    both = {choice("own"): True, choice("shared"): True}
    second = builder.build(both, first)
    assert builder.runner.compiles == 3 + 1 + 2
    assert second.total == builder.build_whole(both).total


def test_each_move_is_charged_what_it_does_alone(builder_for, project):
    users = "".join(f"int use{i}(int x) {{ return popular(x) + {i}; }}\n" for i in range(5))
    builder = builder_for(project({"a.cpp": once("single") + source(helper("popular"), users)}))
    graph, base = CallGraph(builder.baseline), builder.baseline
    moves = inlining(graph, "single", "popular")
    trial = builder.build(applied(graph, moves, False), base)
    alone = [
        builder.build(applied(graph, [move], False), base).total - base.total for move in moves
    ]
    assert alone[0] < 0 < alone[1]
    assert np.allclose(growths(graph, trial, moves), alone, atol=12)  # Padding is not charged.
    assert _disappointing(graph, trial, moves) == {moves[1]}


def test_a_move_reaches_through_wrappers_and_holds_them(builder_for, project):
    wrappers = "inline int inner(int x) { return deep(x); }\n"
    wrappers += "inline int outer(int x) { return inner(x); }\n"
    users = "int a(int x) { return outer(x) + 1; }\nint b(int x) { return outer(x) + 2; }"
    graph = CallGraph(
        builder_for(project({"a.cpp": source(helper("deep"), wrappers, users)})).baseline
    )
    (move,) = inlining(graph, "deep")
    assert names(move.touched) == {"deep", "a", "b"}
    assert graph.copies[FunctionKey("inner")] == len(graph.remaining(FunctionKey("deep"))) == 2
    assert applied(graph, [move], False) == {choice(n): True for n in ("deep", "inner", "outer")}


def test_folded_functions_are_free_until_all_of_them_go(builder_for, project):
    entry = "int entry(int x) { return left(x) + right(x); }"
    corpus = project({"a.cpp": source(helper("left"), helper("right"), entry)})
    builder = builder_for(corpus, f"{GC_LINK} --icf=all")
    base, twins = builder.baseline, [FunctionKey("left"), FunctionKey("right")]
    assert base.bytes_of(twins[:1]) == 0
    assert base.bytes_of(twins) == base.sizes[twins[0]] > 0
    proposer = Proposer(CallGraph(base), builder, lambda function: True)
    assert proposer.bets() == []
    assert [m.callees for m in proposer.moves(False) if len(m.flips) > 1] == [frozenset(twins)]


def test_statics_of_one_name_are_decided_apart(builder_for, corpus):
    builder = builder_for(corpus)
    built = builder.build({choice("_ZL4picki", "median.cpp"): True}, builder.baseline)
    assert [f.source for f in built.sizes if f.name == "_ZL4picki"] == ["spans.cpp"]


def test_a_trial_holds_disjoint_moves_and_groups_are_closed():
    random = np.random.default_rng(0)
    blank = Move(Kind.INLINE, {choice("f"): True}, frozenset())
    for _ in range(20):
        moves = [
            replace(blank, touched=frozenset(random.choice(60, 2).tolist())) for _ in range(25)
        ]
        batch = [each.move for each in pack([Ranked(m, 1, None) for m in moves], lambda _: {0})]
        taken = [function for move in batch for function in move.touched]
        assert len(taken) == len(set(taken))
        assert all(move.touched & set(taken) for move in moves)
        groups = overlapping(moves)
        held = [function for group in groups for function in {f for m in group for f in m.touched}]
        assert len(held) == len(set(held)) and len(groups) > 1
        assert sum(map(len, groups)) == len(moves)
