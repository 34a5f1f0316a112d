"""Building only what changes, and charging each change to its move."""

from dataclasses import replace

import numpy as np

from es.policy.names import FunctionKey
from es.project.call_graph import CallGraph
from es.search.inlining.moves import Kind, Move, applied, growths, make_move, overlapping
from es.search.inlining.packing import pack
from es.search.inlining.proposals import Proposer
from es.search.inlining.ranking import RankedMove
from es.search.inlining.round import disappointing
from tests.tuning_support import GC_LINK, choice, deciding, helper, once, source


def names(functions):
    return {function.name for function in functions}


def inlining(graph, *callees):
    return [make_move(graph, Kind.INLINE, {choice(callee): True}) for callee in callees]


def test_only_modules_that_a_move_can_change_are_compiled(engine_for, project):
    files = {
        "a.cpp": source("int b(int);") + once("shared", "own").replace("own(x)", "own(x) + b(x)"),
        "b.cpp": once("shared", entry="b"),
        "dead.cpp": once("shared", entry="dead"),
    }
    engine = engine_for(project(files), GC_LINK)
    first = engine.build(deciding({choice("own"): True}), engine.baseline)
    assert engine.runner.compiles == 3 + 1
    both = {choice("own"): True, choice("shared"): True}
    second = engine.build(deciding(both), first)
    assert engine.runner.compiles == 3 + 1 + 2
    assert second.linked_bytes == engine.build(deciding(both)).linked_bytes


def test_each_move_is_charged_what_it_does_alone(engine_for, project):
    users = "".join(f"int use{i}(int x) {{ return popular(x) + {i}; }}\n" for i in range(5))
    engine = engine_for(project({"a.cpp": once("single") + source(helper("popular"), users)}))
    graph, base = CallGraph(engine.baseline), engine.baseline
    moves = inlining(graph, "single", "popular")
    trial = engine.build(deciding(applied(graph, moves, False)), base)
    alone = [
        engine.build(deciding(applied(graph, [move], False)), base).linked_bytes - base.linked_bytes
        for move in moves
    ]
    assert alone[0] < 0 < alone[1]
    assert np.allclose(growths(graph, trial, moves), alone, atol=12)  # Padding is not charged.
    assert disappointing(graph, trial, moves) == {moves[1]}


def test_a_move_reaches_through_wrappers_and_holds_them(engine_for, project):
    wrappers = "inline int inner(int x) { return deep(x); }\n"
    wrappers += "inline int outer(int x) { return inner(x); }\n"
    users = "int a(int x) { return outer(x) + 1; }\nint b(int x) { return outer(x) + 2; }"
    graph = CallGraph(
        engine_for(project({"a.cpp": source(helper("deep"), wrappers, users)})).baseline
    )
    (move,) = inlining(graph, "deep")
    assert names(move.touched) == {"deep", "a", "b"}
    assert graph.copies[FunctionKey("inner")] == len(graph.remaining(FunctionKey("deep"))) == 2
    assert applied(graph, [move], False) == {choice(n): True for n in ("deep", "inner", "outer")}


def test_folded_functions_are_free_until_all_of_them_go(engine_for, project):
    entry = "int entry(int x) { return left(x) + right(x); }"
    corpus = project({"a.cpp": source(helper("left"), helper("right"), entry)})
    engine = engine_for(corpus, f"{GC_LINK} --icf=all")
    base, twins = engine.baseline, [FunctionKey("left"), FunctionKey("right")]
    assert base.bytes_of(twins[:1]) == 0
    assert base.bytes_of(twins) == base.sizes[twins[0]] > 0
    proposer = Proposer(CallGraph(base), engine, lambda function: True)
    assert proposer.single_call_moves() == []
    assert [m.callees for m in proposer.moves(False) if len(m.flips) > 1] == [frozenset(twins)]


def test_statics_of_one_name_are_decided_apart(engine_for, corpus):
    engine = engine_for(corpus)
    built = engine.build(deciding({choice("_ZL4picki", "median.cpp"): True}), engine.baseline)
    assert [f.source for f in built.sizes if f.name == "_ZL4picki"] == ["spans.cpp"]


def test_a_trial_holds_disjoint_moves_and_groups_are_closed():
    random = np.random.default_rng(0)
    blank = Move(Kind.INLINE, {choice("f"): True}, frozenset())
    for _ in range(20):
        moves = [
            replace(blank, touched=frozenset(random.choice(60, 2).tolist())) for _ in range(25)
        ]
        batch = [each.move for each in pack([RankedMove(m, 1, None) for m in moves], lambda _: {0})]
        taken = [function for move in batch for function in move.touched]
        assert len(taken) == len(set(taken))
        assert all(move.touched & set(taken) for move in moves)
        groups = overlapping(moves)
        held = [function for group in groups for function in {f for m in group for f in m.touched}]
        assert len(held) == len(set(held)) and len(groups) > 1
        assert sum(map(len, groups)) == len(moves)
