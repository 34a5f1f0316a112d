"""What each optimizer starts from when a gin file names it and says no more."""

from typing import Any

from es.learner.settings import TrainingSettings
from es.optimizers import Adam, Momentum, Regression, TrustRegion

# Lengths in weight space, as multiples of the default perturbation's deviation.
_ADAM_STEP = 0.5
_INITIAL_RADIUS = 25.0
_MINIMUM_RADIUS = 2.5
# A regression gradient is shorter than a Monte Carlo one by about weights / directions.
_REGRESSION_SHORTFALL = 80


def default_optimizer(algorithm: type, ascent: type | None = None) -> Any:
    """The default run's optimizer, or another with its sampling and steps of a like length."""
    usual: Any = TrainingSettings().optimizer
    sampling, sigma = usual.sampling, usual.sampling.sigma
    if algorithm is type(usual) and ascent in (None, type(getattr(usual, "ascent", None))):
        return usual
    if algorithm is TrustRegion:
        return TrustRegion(
            sampling=sampling,
            init_radius=_round(_INITIAL_RADIUS * sigma),
            minimum_radius=_round(_MINIMUM_RADIUS * sigma),
        )
    rule: Adam | Momentum = Adam(_round(_ADAM_STEP * sigma))
    if ascent is Momentum:
        # Each weight's standardised gradient is about 1 / (sigma * sqrt(directions)).
        step = _ADAM_STEP * sigma**2 * sampling.directions**0.5
        rule = Momentum(_round(step * (_REGRESSION_SHORTFALL if algorithm is Regression else 1)))
    return algorithm(sampling=sampling, normalisation=usual.normalisation, ascent=rule)


def _round(value: float) -> float:
    return float(f"{value:.2g}")
