"""Random network distillation (Burda et al. 2018): a bonus for meeting unfamiliar questions.

A predictor learns to repeat a fixed random network on the questions that the run has met. Its error
stays large on questions unlike those, and that error is the bonus.
"""

from dataclasses import dataclass, replace

import numpy as np

from es.optimizers import Adam, Moments, Vector
from es.optimizers.ascent import AscentState
from es.optimizers.blas import one_thread
from es.policy.arithmetic import BoundNetwork, Floats, split_layers
from es.policy.policy import Network
from es.training.backpropagation import DensePass
from es.training.draws import random_stream
from es.training.policy_gradient import SampledAnswers
from es.training.settings import Ppo


@dataclass(frozen=True)
class Predictor:
    """What distillation carries from one step to the next."""

    ascent: AscentState  # Its weights, and the number of its updates, by which the bonus fades.
    errors: Moments  # Of all its errors so far.


def with_bonus(
    settings: Ppo,
    network: Network,
    predictor: Predictor | None,
    answers: SampledAnswers,
    seed: int,
) -> tuple[SampledAnswers, Predictor, dict[str, float]]:
    """The answers with the bonus in their advantages, the predictor after them, and figures."""
    own = settings.distillation
    shape = Network(network.features, own.layers, network.weights)
    inputs = BoundNetwork(network, answers.feature_names).inputs(answers.rows[answers.chosen])
    if predictor is None:
        first = AscentState.at(_random_weights(shape, random_stream(seed, "predictor")))
        predictor = Predictor(first, Moments(0, np.zeros(1), np.zeros(1)))
    with one_thread():
        fixed = _random_weights(shape, random_stream(seed, "random network"))
        targets = _pass(shape, fixed, inputs).outputs
        predicted = _pass(shape, predictor.ascent.weights, inputs).outputs
        rng = random_stream(seed, "distillation", predictor.ascent.updates)
        ascent = _trained(settings, shape, predictor.ascent, inputs, targets, rng)
    errors = np.square(targets - predicted).sum(axis=1, dtype=np.float64)
    seen = Moments(len(errors), errors.mean(keepdims=True), errors.var(keepdims=True))
    moments = predictor.errors.merged(seen)
    scale = own.first_scale * 0.5 ** (predictor.ascent.updates / own.half_life)
    # Advantages are in bytes, so the bonus is measured against their usual size.
    usual = np.abs(answers.advantages).mean() or 1.0
    bonuses = scale * usual * _credited(errors, answers.goes_on) / moments.std.item()
    figures = {"predictor_error": float(errors.mean()), "intrinsic_reward_scale": scale}
    rewarded = replace(answers, advantages=answers.advantages + bonuses)
    return rewarded, Predictor(ascent, moments), figures


def _credited(errors: np.ndarray, goes_on: np.ndarray | None) -> np.ndarray:
    """In an episode, an answer earns the error on the question that it leads to, less the mean.

    One that stands alone departs from the greedy answer, and earns the error on its own question.
    """
    if goes_on is None:
        return errors
    return np.where(goes_on, np.roll(errors, -1) - errors.mean(), 0)


def _trained(
    settings: Ppo,
    shape: Network,
    state: AscentState,
    inputs: Floats,
    targets: Floats,
    rng: np.random.Generator,
) -> AscentState:
    adam = Adam(settings.distillation.learning_rate)
    batch = -(-settings.batch_size // settings.distillation.update_frequency)
    for _ in range(settings.updates):
        drawn = rng.integers(len(inputs), size=batch)
        forward = _pass(shape, state.weights, inputs[drawn])
        parts, _ = forward.gradients(2 * (targets[drawn] - forward.outputs) / batch)
        state = adam.step(state, np.concatenate(parts, dtype=np.float64))
    return state


def _pass(shape: Network, weights: Vector, inputs: Floats) -> DensePass:
    return DensePass(split_layers(shape, weights.astype(np.float32)), inputs)


def _random_weights(shape: Network, rng: np.random.Generator) -> Vector:
    layers = [rng.normal(0, rows**-0.5, (rows + 1) * columns) for rows, columns in shape.shapes]
    return np.concatenate(layers)
