import json

import numpy as np
import pytest

from es.optimizers.effects import ChoiceSpace, EffectModel, Observation
from es.optimizers.thompson import Thompson, ThompsonState

NAMES = [f"option{number:02}" for number in range(24)]
PRIOR = {name: {"a": (0.0, 0.5), "b": (0.1, 0.5)} for name in NAMES}
RANDOM = np.random.default_rng(0)
TRUTH = {(name, value): RANDOM.normal(0, 0.5) for name in NAMES for value in "ab"}
BEST = sum(min(0, TRUTH[name, "a"], TRUTH[name, "b"]) for name in NAMES)


def size(choices, base=10_000):
    return base * np.exp(sum(TRUTH[choice] for choice in choices.items()) / 100)


def gain(state, base=10_000):
    return 100 * np.log(state.best.size / base)


def run(search, trials, measure=size, state=None, count=1):
    state = state or search.tell(search.init(), [{}], [measure({})])
    for _ in range(trials // count):
        asked = search.ask(state, count)
        state = search.tell(state, asked, [measure(choices) for choices in asked])
    return state


@pytest.fixture(scope="module")
def finished():
    return run(Thompson(PRIOR), 80)


def test_the_first_trial_is_the_priors_best_guess():
    search = Thompson({"x": {"1": (-1, 1), "2": (-2, 1)}, "y": {"1": (0.5, 1)}})
    assert search.ask(search.init()) == [{"x": "2"}]
    assert search.ask(search.tell(search.init(), [{}], [100])) == [{"x": "2"}]


def test_it_nearly_finds_the_best_choices(finished):
    assert gain(finished) < 0.9 * BEST
    assert gain(run(Thompson(PRIOR), 80, count=8)) < 0.85 * BEST


def test_it_learns_each_effect_and_knows_that_little_is_left(finished):
    search = Thompson(PRIOR)
    effects = search.effects(finished)
    estimates = [effects[name][value].mean for name, value in TRUTH]
    assert np.corrcoef(estimates, list(TRUTH.values()))[0, 1] > 0.8
    assert expected_gain(finished) < expected_gain(search.init()) / 4


def expected_gain(state):
    """The percent that the model expects to be left, if every effect were known."""
    model, random = (
        EffectModel(space := ChoiceSpace(PRIOR), state.observations, [16_000]),
        np.random.default_rng(0),
    )
    best = space.encode(state.best.choices if state.best else {})
    draws = (model.draw(random, 1.0) for _ in range(64))
    return np.mean([draw @ (best - space.encode(space.cheapest(draw))) for draw in draws])


def test_a_stored_state_goes_on_as_if_it_had_not_stopped():
    search = Thompson(PRIOR, seed=3)
    stored = json.loads(json.dumps(run(search, 6).to_json()))
    assert run(search, 6, state=ThompsonState.from_json(stored)) == run(search, 12)
    assert run(Thompson(PRIOR, seed=4), 12) != run(search, 12)


def test_no_trial_is_repeated_even_when_the_space_runs_out():
    search = Thompson({name: PRIOR[name] for name in NAMES[:2]})
    tried = [tuple(each.choices.items()) for each in run(search, 12, count=3).observations]
    assert len(tried) == len(set(tried)) == 9
    assert Thompson({}).ask(search.tell(search.init(), [{}], [100])) == []


def test_a_favourite_that_always_fails_is_named_and_avoided():
    search = Thompson({**PRIOR, "crash": {"1": (-5, 0.1)}})
    state = run(search, 80, lambda choices: None if "crash" in choices else size(choices))
    assert [name for name, odds in search.risks(state).items() if odds > 0.5] == ["crash"]
    assert sum(each.size is None for each in state.observations) < 12
    assert gain(state) < 0.85 * BEST


def test_one_effect_far_outside_its_prior_does_not_spoil_the_rest():
    def measure(choices):
        rest = {name: value for name, value in choices.items() if name != "huge"}
        return size(rest) * (1.5 if "huge" in choices else 1)

    assert gain(run(Thompson({**PRIOR, "huge": {"1": (-0.2, 0.3)}}), 80, measure)) < 0.8 * BEST


def test_what_was_learnt_outlives_a_change_of_the_program(finished):
    search = Thompson(PRIOR)
    state = search.rebase(finished, {}, 20_000)
    assert state.best.size == 20_000
    assert gain(run(search, 6, lambda choices: size(choices, 20_000), state), 20_000) < 0.85 * BEST


def test_a_name_can_leave_the_space(finished):
    dropped = next(iter(finished.best.choices))
    search = Thompson({name: PRIOR[name] for name in NAMES if name != dropped})
    assert not any(dropped in choices for choices in search.ask(finished, 4))


def test_after_the_first_guess_a_trial_changes_few_of_the_best_choices():
    search = Thompson({f"option{i:02}": {"a": (-0.5, 1.0)} for i in range(60)})
    state = search.tell(search.init(), [{}], [1000])
    (guess,) = search.ask(state)
    state = search.tell(state, [guess], [900])
    assert len(guess) == 60
    assert all(0 < len(guess.items() ^ each.items()) <= 8 for each in search.ask(state, 8))


def test_the_sizes_of_parts_find_the_few_choices_that_pay_sooner_than_their_total():
    names, parts = [f"option{i:03}" for i in range(100)], (600,) * 24
    prior = {name: {"a": (0.0, 0.25)} for name in names}

    def saved(seed, sees_parts):
        random = np.random.default_rng(seed)
        effects = random.normal(0, 30, (100, 24)).round() * (random.random((100, 24)) < 0.04)
        search = Thompson(prior, seed, parts if sees_parts else (sum(parts),))
        state = search.tell(search.init(), [{}], [sum(parts)])
        for _ in range(24):
            best, (choices,) = state.best, search.ask(state)
            growths = np.array([(n in choices) - (n in best.choices) for n in names]) @ effects
            told = Observation(choices, best.size + growths.sum(), 0, best.choices, tuple(growths))
            state = state.after(told)
        return sum(parts) - state.best.size

    assert sum(saved(seed, True) for seed in range(3)) > 1.3 * sum(
        saved(s, False) for s in range(3)
    )


def test_every_second_trial_leaves_the_costly_names_alone():
    search = Thompson(PRIOR, costly=NAMES[:12])
    state = search.tell(search.init(), [{}, {NAMES[0]: "a"}], [1000, 999])
    changed = [
        {name for name, _ in each.items() ^ {(NAMES[0], "a")}} for each in search.ask(state, 8)
    ]
    assert set().union(*changed[::2]).isdisjoint(NAMES[:12])
    assert set().union(*changed[1::2]) & set(NAMES[:12])


def test_a_trial_that_is_pending_is_not_asked_for_again():
    search = Thompson({name: PRIOR[name] for name in NAMES[:2]})
    state = search.tell(search.init(), [{}], [100])
    pending = search.ask(state, 5)
    assert (
        len({tuple(each.items()) for each in [*pending, *search.ask(state, 5, pending=pending)]})
        == 8
    )


def test_where_many_choices_break_a_rule_it_finds_the_gain_of_the_others():
    search, breaking = Thompson(PRIOR), set(NAMES[::3])
    state = search.rebase(search.init(), {}, size({}))
    for _ in range(60):
        base, (choices,) = state.best.choices, search.ask(state)
        is_sound = breaking.isdisjoint(choices)
        state = state.after(Observation(choices, size(choices), state.era, base, is_sound=is_sound))
    allowed = sum(min(0, TRUTH[name, "a"], TRUTH[name, "b"]) for name in set(NAMES) - breaking)
    assert breaking.isdisjoint(state.best.choices)
    assert gain(state) < 0.7 * allowed
