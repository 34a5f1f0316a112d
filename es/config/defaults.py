"""What each optimizer starts from when a gin file names it and says no more."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from es.optimizers import Adam, Momentum, Regression, Sampling, TrustRegion
from es.training.settings import TrainingSettings

# Lengths in weight space, as multiples of the default perturbation's deviation.
_ADAM_STEP = 0.3
_INITIAL_RADIUS = 15.0
_MINIMUM_RADIUS = 3.0
_TRUST_REGION_DIRECTIONS = 12  # Each costs four compiles, not two.
_REGRESSION_DIRECTIONS = 24
_TYPICAL_INPUTS = 60


def default_optimizer(algorithm: type, ascent: type | None = None) -> Any:
    """The default run's optimizer, or another with its noise and steps of a like length."""
    usual: Any = TrainingSettings().optimizer
    sampling, sigma = usual.sampling, usual.sampling.sigma
    if algorithm is type(usual) and ascent in (None, type(getattr(usual, "ascent", None))):
        return usual
    # Ranks, because a few perturbations lose far more than any gains.
    if algorithm is TrustRegion:
        return TrustRegion(
            sampling=replace(sampling, directions=_TRUST_REGION_DIRECTIONS),
            normalisation="rank",
            init_radius=_round(_INITIAL_RADIUS * sigma),
            minimum_radius=_round(_MINIMUM_RADIUS * sigma),
        )
    if algorithm is Regression:
        sampling = replace(sampling, directions=_REGRESSION_DIRECTIONS)
    rule = (
        _momentum(algorithm, sampling) if ascent is Momentum else Adam(_round(_ADAM_STEP * sigma))
    )
    return algorithm(sampling=sampling, normalisation="rank", ascent=rule)


def _momentum(algorithm: type, sampling: Sampling) -> Momentum:
    # Each weight's normalised Monte Carlo gradient is about 1 / (sigma * sqrt(directions)).
    step = _ADAM_STEP * sampling.sigma**2 * sampling.directions**0.5
    if algorithm is Regression:  # Its gradient is shorter, by weights / directions.
        sizes = (_TYPICAL_INPUTS, *TrainingSettings().hidden_layers, 1)
        step *= sum(a * b for a, b in pairwise(sizes)) / sampling.directions
    return Momentum(_round(step))


def _round(value: float) -> float:
    return float(f"{value:.2g}")
