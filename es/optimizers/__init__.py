"""Ask/tell optimizers over a vector of weights."""

from es.optimizers.ascent import Adam, Momentum
from es.optimizers.base import Optimizer
from es.optimizers.moments import Moments
from es.optimizers.monte_carlo import MonteCarlo
from es.optimizers.regression import Regression
from es.optimizers.sampling import Batch, Group, Sampling, Vector
from es.optimizers.trust_region import TrustRegion

__all__ = [
    "Adam",
    "Batch",
    "Group",
    "Moments",
    "Momentum",
    "MonteCarlo",
    "Optimizer",
    "Regression",
    "Sampling",
    "TrustRegion",
    "Vector",
]
