"""The first guess, on programs whose best decisions are known."""

from dataclasses import replace

import pytest

from es.policy.names import FunctionKey
from es.policy.program import bundled_program_policy
from es.project.call_graph import CallGraph
from es.runs.budget import Budget
from es.search.guess.guesser import FirstGuesser
from es.search.guess.link_facts import LinkFacts
from es.search.guess.steps import FIRST_GUESS
from tests.lto_support import with_lto
from tests.tuning_support import GC_LINK, helper, inlined, once, source

START = bundled_program_policy("clang", trained=False)
NO_SEARCH = Budget(max_builds=0)
MANY = "inline int many(int x) { return " + "sink(x ^ " * 9 + "x" + ")" * 9 + "; }\n"
FILES = {
    "a.cpp": source(
        helper("alone", 1),
        helper("taken", 2),
        helper("shared", 3, ""),
        helper("dead_user", 4, ""),
        helper("twin", 5),
        helper("other_twin", 5),
        MANY,
        "int far(int); int keep(int (*)(int));",
        "int entry(int x) { return alone(7) + taken(x) + keep(taken) + shared(x) + dead_user(x) "
        "+ twin(x) + other_twin(x) + many(x) * many(x + 1) * many(x + 2) * many(x + 3) + far(x); }",
    ),
    "b.cpp": source(
        "int shared(int); int dead_user(int);",
        "int far(int x) { return shared(x) + 1; } int unused(int x) { return dead_user(x); }",
    ),
}


@pytest.fixture
def guess(tune):
    def run(corpus, policy=START, link=f"{GC_LINK} --icf=all", budget=NO_SEARCH, **settings):
        named = {"guesses": True, "names_guess": True, "own_guess": policy}
        return tune(corpus, budget, link=link, **named, **settings)

    return run


def facts(engine):
    callees = LinkFacts(engine).callees(CallGraph(engine.baseline))
    return {min(callee.twins).name: callee for callee in callees}


def test_the_link_shows_which_callees_can_leave(project, engine_for):
    found = facts(engine_for(project(FILES), f"{GC_LINK} --icf=all"))
    assert {name for name in found if not found[name].can_leave} == {"taken", "shared"}
    assert (found["alone"].constant_arguments, found["many"].constant_arguments) == (1, 0)
    assert (found["many"].calls, found["many"].arguments, found["many"].own_calls) == (4, 1, 0)
    assert (len(found["other_twin"].twins), found["other_twin"].calls) == (2, 2)


@pytest.mark.parametrize("keeping", ["-u offered", "-shared"])
def test_a_function_that_the_link_offers_cannot_leave(project, engine_for, keeping):
    text = source(helper("offered", linkage=""), "int entry(int x) { return offered(x) + 1; }")
    corpus = project({"a.cpp": text}, ["-fPIC", "-fvisibility=protected"])
    assert facts(engine_for(corpus, GC_LINK))["offered"].can_leave
    assert not facts(engine_for(corpus, f"{GC_LINK} {keeping}"))["offered"].can_leave


@pytest.mark.slow
def test_under_thinlto_a_function_has_the_calls_of_the_module_that_emits_it(
    project, engine_for, toolchain
):
    long_body = " + ".join(f"sink(x * {n})" for n in range(60))
    files = {
        "a.cpp": source(
            "int middle(int);", "int entry(int x) { return middle(x) * middle(x + 1); }"
        ),
        "b.cpp": source(
            "int far(int); int near(int);",
            "int middle(int x) { return near(x) * near(x + 1) + far(x) + sink(x) * sink(3); }",
            f"int near(int x) {{ return {long_body}; }}",
        ),
        "c.cpp": source(f"int far(int x) {{ return {long_body} + 1; }}"),
    }
    engine = engine_for(with_lto(project(files), toolchain, "thin"), GC_LINK)
    sites = CallGraph(engine.baseline).calls[FunctionKey("middle")]
    assert {(site.callee.name, site.decidable) for site in sites} >= {
        ("near", True),
        ("far", False),
    }
    found = facts(engine)
    assert found["near"].calls == 2


def test_a_landing_pad_means_an_exception_table(project, engine_for):
    guarded = (
        "inline int guarded(int x) { try { return sink(sink(x)); } catch (...) { return 1; } }"
    )
    text = source(guarded, helper("plain"), "int entry(int x) { return guarded(x) + plain(x); }")
    found = facts(engine_for(project({"a.cpp": text}, ["-fexceptions"]), GC_LINK))
    assert found["guarded"].has_exception_table and not found["plain"].has_exception_table


def test_it_inlines_what_then_leaves_the_link_and_needs_no_search(project, guess):
    tuning = guess(project(FILES))
    assert {"alone", "dead_user"} <= inlined(tuning)
    assert inlined(tuning).isdisjoint({"taken", "shared", "many"})
    assert tuning.schedule.saved[FIRST_GUESS] == tuning.saved_bytes > 0
    assert not tuning.rounds_played and not tuning.policy.options


def test_a_guess_that_grows_the_program_is_not_taken(project, guess):
    eager = replace(START, callees={**START.callees, "copy": -1000})
    text = source(MANY, "int entry(int x) { return many(x) * many(x + 1) * many(x + 2); }")
    tuning = guess(project({"a.cpp": text}), eager)
    assert tuning.meter.builds and tuning.policy.is_compiler


def test_it_can_forbid_what_the_compiler_inlines(project, guess):
    wrapper = "static int wrapper(int x) { return sink(x * 77777 + 99999); }"
    calls = " + ".join(f"wrapper(x ^ {n})" for n in range(30))
    corpus = project({"a.cpp": source(wrapper, f"int entry(int x) {{ return {calls}; }}")}, ["-Os"])
    tuning = guess(corpus, replace(START, callees={**START.callees, "calling": 5}))
    assert list(tuning.policy.decisions.callees.values()) == [False] and tuning.saved_bytes > 0


def test_a_decision_that_deepens_the_stack_is_taken_back_alone(project, guess):
    deep = "int fill(char *); inline int deep(int x) { char b[900]; return fill(b) + sink(x); }"
    wide = "__attribute__((noinline)) int wide(int x) { char b[900]; return fill(b) + x; }"
    both = "__attribute__((noinline)) int both(int x) { return deep(x) + wide(x); }"
    entry = "int entry(int x) { return both(x) + small(x); }"
    tuning = guess(project({"a.cpp": source(deep, wide, both, helper("small"), entry)}))
    assert inlined(tuning) == {"small"} and tuning.meter.builds == 2


def test_its_builds_count_against_the_limit(project, guess):
    corpus = project({"a.cpp": once("f", "g", "h")})
    tuning = guess(corpus, budget=Budget(max_builds=1), levers=("inlining", "options"))
    assert tuning.meter.builds == 1 and inlined(tuning) == {"f", "g", "h"} and tuning.policy.options


def test_a_file_gets_the_options_that_its_own_code_favours(project, guess):
    def functions(prefix):
        names = [f"{prefix}{n}" for n in range(40)]
        bodies = "".join(
            helper(name, n, "__attribute__((noinline))") for n, name in enumerate(names)
        )
        calls = " + ".join(f"{name}(x)" for name in names)
        return f"{bodies} int {prefix}_all(int x) {{ return {calls}; }}"

    entry = 'int cxx_all(int); extern "C" int entry(int x) { return c_all(x) + cxx_all(x); }'
    files = {
        "c.cpp": source(functions("c")) + entry,
        "cxx.cpp": f'extern "C" int sink(int); {functions("cxx")}',
    }
    policy = replace(START, options={"enable-pre=0": {"always": -9, "C++": 12}})
    view = guess(project(files), link=GC_LINK).view
    chosen = FirstGuesser(view, ["options"], ()).first(policy)
    assert chosen.options_for("c.cpp")["enable-pre"] == "0"
    assert "enable-pre" not in chosen.options_for("cxx.cpp")
