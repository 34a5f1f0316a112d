from dataclasses import replace

import numpy as np
import pytest

from es.policy.allocation import PRIORITY_SPREAD
from es.policy.arithmetic import BoundNetwork
from es.policy.initial import initial_network
from es.training.policy_gradient import SampledAnswers, Surrogate, improved
from es.training.settings import Ppo

NAMES = ["cost_estimate", "callee_users"]
ROWS = np.random.default_rng(0).integers(0, 10, (60, 2))
NETWORK = initial_network(NAMES, ROWS, (6,), seed=0)


def chances(network, answers):
    """Of each question's candidates, worked out one question at a time."""
    scores = BoundNetwork(network, NAMES).scores(answers.rows) * answers.scored
    for each in np.split(scores.astype(float), np.cumsum(answers.candidates)[:-1]):
        yield np.exp(each) / np.exp(each).sum()


def test_the_gradient_is_that_of_the_clipped_objective():
    rng, counts = np.random.default_rng(1), np.array([2, 3, 5] * 6)
    chosen = np.concatenate([np.arange(count) == rng.integers(count) for count in counts])
    advantages = rng.choice([-1.0, 1.0], len(counts)) * (np.arange(len(counts)) > 3)
    answers = SampledAnswers(
        NAMES, ROWS, chosen, np.ones(60, bool), counts, advantages, 1.0 * (advantages == 0)
    )
    settings = Ppo(clip=0.2, entropy=0.1)
    picks = np.split(chosen, np.cumsum(counts)[:-1])

    def objective(weights):
        terms, new = [], chances(NETWORK.with_weights(weights), answers)
        for old, now, pick, sign in zip(
            chances(NETWORK, answers), new, picks, advantages, strict=True
        ):
            ratio = (now / old)[pick].item()
            term = min(sign * ratio, sign * np.clip(ratio, 0.8, 1.2))
            term -= (sign == 0) * (old * np.log(old / now)).sum()
            terms.append(term - 0.1 * (now * np.log(now)).sum())
        return np.mean(terms)

    weights = np.array(NETWORK.weights) + rng.normal(0, 0.15, NETWORK.weight_count)
    surrogate = Surrogate(settings, NETWORK, answers)
    assert 0 < surrogate.diagnostics(weights)["clipped_share"] < 1
    steps = 1e-3 * np.eye(len(weights))
    expected = [(objective(weights + step) - objective(weights - step)) / 2e-3 for step in steps]
    assert surrogate.gradient(weights, np.arange(len(counts))) == pytest.approx(expected, abs=2e-3)


def test_an_update_favours_what_paid_and_clipping_bounds_it():
    rows = ROWS[:1].repeat(8, axis=0)
    answers = SampledAnswers.of_calls(NAMES, rows, np.ones(8, bool), np.ones(8))
    before = next(chances(NETWORK, answers))[1]

    def ratio(settings):
        state, _ = improved(settings, NETWORK, None, answers, np.random.default_rng(0))
        return next(chances(NETWORK.with_weights(state.weights), answers))[1] / before

    tight = Ppo(clip=0.1, entropy=0, updates=300, batch_size=4, learning_rate=0.001)
    assert 1.1 <= ratio(tight) < 1.15 < 1.25 < ratio(replace(tight, upper_clip=5))


def test_scores_that_leave_nothing_to_draw_are_drawn_back():
    weights = np.array(NETWORK.weights)
    weights[-1] = 12  # The output's bias.
    sure = NETWORK.with_weights(weights)
    seen = SampledAnswers.of_calls(NAMES, ROWS, np.ones(60, bool), 1e-9 * np.eye(60)[0])
    settings, answers = Ppo(entropy=0, learning_rate=0.02), replace(seen, holds=np.ones(60))
    state, _ = improved(settings, sure, None, answers, np.random.default_rng(0))
    scores = BoundNetwork(sure.with_weights(state.weights), NAMES).scores(ROWS)
    assert 3 < scores.min() <= scores.max() < 7


def test_a_discount_passes_rewards_back_within_an_episode():
    answers = SampledAnswers.of_calls(
        NAMES, ROWS[:5], np.ones(5, bool), np.array([1, 2, 4, 8, 16.0])
    )
    answers = replace(answers, goes_on=np.array([True, True, False, True, False]))
    assert answers.discounted(0.5).advantages.tolist() == [3, 4, 4, 16, 16]


def test_a_number_moves_toward_the_draws_that_paid():
    rng, ones = np.random.default_rng(0), np.ones(60, int)
    deviations, wants_more = rng.normal(0, PRIORITY_SPREAD, 60), ROWS[:, 1] > 4
    advantages = np.where(wants_more, deviations, -deviations)
    answers = SampledAnswers(NAMES, ROWS, ones > 0, ones > 0, ones, advantages, 0 * ones)
    settings = Ppo(updates=100, learning_rate=0.003)
    state, figures = improved(settings, NETWORK, None, replace(answers, deviations=deviations), rng)
    before, after = (
        BoundNetwork(each, NAMES).scores(ROWS)
        for each in (NETWORK, NETWORK.with_weights(state.weights))
    )
    assert np.mean((after > before) == wants_more) > 0.85
    assert np.abs(after - before).max() < 2 * PRIORITY_SPREAD
    assert figures["clipped_share"] > 0
