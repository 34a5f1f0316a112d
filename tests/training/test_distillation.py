from dataclasses import replace

import numpy as np
import pytest

from es.policy.initial import initial_network
from es.training.distillation import with_bonus
from es.training.policy_gradient import SampledAnswers
from es.training.settings import Distillation, Ppo

NAMES = ["cost_estimate", "callee_users"]
ROWS = np.random.default_rng(0).integers(0, 40, (200, 2))
NETWORK = initial_network(NAMES, ROWS, (6,), seed=0)
IS_FAMILIAR = ROWS[:, 0] < 12
SETTINGS = Ppo(
    updates=200, distillation=Distillation(layers=(16, 8), learning_rate=0.01, half_life=200)
)


def answers_to(rows, advantage=0.0):
    ones = np.ones(len(rows))
    return SampledAnswers.of_calls(NAMES, rows, ones > 0, advantage * ones)


@pytest.fixture(scope="module")
def predictor():
    return with_bonus(SETTINGS, NETWORK, None, answers_to(ROWS[IS_FAMILIAR]), seed=0)[1]


def bonuses(predictor, answers, settings=SETTINGS):
    return with_bonus(settings, NETWORK, predictor, answers, 0)[0].advantages - answers.advantages


def test_unfamiliar_questions_earn_more(predictor):
    earned = bonuses(predictor, answers_to(ROWS))
    assert earned[~IS_FAMILIAR].mean() > 10 * earned[IS_FAMILIAR].mean() > 0


def test_the_bonus_halves_in_its_half_life_and_follows_the_advantages_unit(predictor):
    lasting = replace(SETTINGS, distillation=replace(SETTINGS.distillation, half_life=10**9))
    earned = bonuses(predictor, answers_to(ROWS, 1.0))
    assert bonuses(predictor, answers_to(ROWS, 1.0), lasting) == pytest.approx(2 * earned)
    assert bonuses(predictor, answers_to(ROWS, -50.0)) == pytest.approx(50 * earned)


def test_in_an_episode_the_answer_that_led_to_the_new_question_earns_it(predictor):
    rows = np.insert(ROWS[IS_FAMILIAR][:9], [3, 5], [39, 39], axis=0)
    goes_on = ~np.isin(np.arange(11), [5, 10])  # The second new question starts an episode.
    earned = bonuses(predictor, replace(answers_to(rows), goes_on=goes_on))
    assert np.flatnonzero(earned > 0).tolist() == [2]
