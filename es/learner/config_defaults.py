"""What each optimizer starts from when a gin file names it and says no more."""

from itertools import pairwise
from typing import Any

from es.learner.settings import TrainingSettings
from es.optimizers import Adam, Momentum, Regression, TrustRegion

# Lengths in weight space, as multiples of the default perturbation's deviation.
_ADAM_STEP = 0.3
_INITIAL_RADIUS = 20.0
_MINIMUM_RADIUS = 5.0
_TYPICAL_INPUTS = 60


def default_optimizer(algorithm: type, ascent: type | None = None) -> Any:
    """The default run's optimizer, or another with its sampling and steps of a like length."""
    usual: Any = TrainingSettings().optimizer
    sampling, sigma = usual.sampling, usual.sampling.sigma
    if algorithm is type(usual) and ascent in (None, type(getattr(usual, "ascent", None))):
        return usual
    if algorithm is TrustRegion:
        return TrustRegion(
            sampling=sampling,
            normalisation=usual.normalisation,
            init_radius=_round(_INITIAL_RADIUS * sigma),
            minimum_radius=_round(_MINIMUM_RADIUS * sigma),
        )
    rule: Adam | Momentum = Adam(_round(_ADAM_STEP * sigma))
    if ascent is Momentum:
        # Each weight's standardised gradient is about 1 / (sigma * sqrt(directions)).
        step = _ADAM_STEP * sigma**2 * sampling.directions**0.5
        if algorithm is Regression:  # Its gradient is shorter, by weights / directions.
            sizes = (_TYPICAL_INPUTS, *TrainingSettings().hidden_layers, 1)
            step *= sum(a * b for a, b in pairwise(sizes)) / sampling.directions
        rule = Momentum(_round(step))
    return algorithm(sampling=sampling, normalisation=usual.normalisation, ascent=rule)


def _round(value: float) -> float:
    return float(f"{value:.2g}")
