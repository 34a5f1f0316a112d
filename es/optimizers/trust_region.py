"""A trust-region method whose steps are tested on paired samples before they count."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import checks
from es.optimizers.ascent import norm
from es.optimizers.blas import one_thread
from es.optimizers.curvature import diagonal_model, full_model
from es.optimizers.monte_carlo import monte_carlo_gradient
from es.optimizers.regression import Method, check_directions, regression_gradient
from es.optimizers.rewards import Normalisation, Outcomes, Rewards
from es.optimizers.sampling import Batch, Role, Sampling, Vector
from es.optimizers.subproblem import Ball

GradientType = Literal["mc", "regression"]

_THRESHOLDS = ("grow_threshold", "shrink_neg_threshold", "reject_threshold")


@dataclass(frozen=True, eq=False)
class TrustRegionState:
    """What the trust-region optimizer carries between steps.

    `weights` is the incumbent, the last point accepted. `weights + move` awaits its test.
    """

    weights: Vector
    move: Vector
    radius: float
    predicted_gain: float = 0.0
    gain_ratio: float = 0.0  # Measured over predicted gain, in the last test.
    rejected: bool = False
    gradient_norm: float = 0.0

    @property
    def has_candidate(self) -> bool:
        return self.predicted_gain > 0

    def diagnostics(self) -> dict[str, float]:
        names = ("gradient_norm", "radius", "predicted_gain", "gain_ratio", "rejected")
        return {name: float(getattr(self, name)) for name in names}


@dataclass(frozen=True, kw_only=True)
class TrustRegion:
    """An optimizer that fits a quadratic model and moves within the radius where it holds.

    Each step samples around the candidate, tests it against the incumbent, and proposes anew.

    The three thresholds are fractions of the gain that the model predicted. Unlike a fraction of
    the reward itself, that does not depend on which samples were drawn.
    """

    sampling: Sampling = field(default_factory=Sampling)
    normalisation: Normalisation = "standardise"
    grad_type: GradientType = "mc"
    grad_reg_type: Method = "ridge"
    grad_reg_alpha: float = 0.01
    dense_hessian: bool = True
    init_radius: float = 0.5
    minimum_radius: float = 1e-3
    grow_threshold: float = 0.1
    grow_factor: float = 1.5
    shrink_neg_threshold: float = 0.0
    shrink_factor: float = 0.9
    reject_threshold: float = 0.1
    reject_factor: float = 0.7  # Undoes about one growth, so noise alone leaves the radius.
    sub_termination: float = 1e-3
    subproblem_maxiter: int = 10

    def __post_init__(self) -> None:
        checks.instance("sampling", self.sampling, Sampling)
        checks.choice("normalisation", self.normalisation, get_args(Normalisation))
        checks.choice("grad_type", self.grad_type, get_args(GradientType))
        checks.choice("grad_reg_type", self.grad_reg_type, get_args(Method))
        checks.switch("dense_hessian", self.dense_hessian)
        checks.count("subproblem_maxiter", self.subproblem_maxiter, minimum=1)
        checks.number("grow_factor", self.grow_factor, lambda x: x >= 1, "of at least 1")
        for name in ("init_radius", "minimum_radius"):
            checks.positive(name, getattr(self, name))
        for name in (*_THRESHOLDS, "grad_reg_alpha", "sub_termination"):
            checks.not_negative(name, getattr(self, name))
        for name in ("shrink_factor", "reject_factor"):
            checks.number(name, getattr(self, name), lambda x: 0 < x <= 1, "above 0 and at most 1")
        if self.grad_type == "regression":
            check_directions(self.sampling)

    def init(self, weights: ArrayLike) -> TrustRegionState:
        vector = checks.weight_vector(weights)
        return TrustRegionState(vector, np.zeros_like(vector), float(self.init_radius))

    def batch_size(self, state: TrustRegionState) -> int:
        return self.sampling.directions * len(self._roles(state))

    def ask(self, state: TrustRegionState, rng: np.random.Generator) -> Batch:
        candidate = state.weights + state.move
        return self.sampling.batch(candidate, rng, self._roles(state), state.weights)

    def tell(self, state: TrustRegionState, batch: Batch, rewards: Rewards) -> TrustRegionState:
        outcomes = Outcomes.of(batch, rewards)
        if outcomes is None:
            # The candidate may be what fails. Keeping it would skip every later step too.
            return self._reject(state) if state.has_candidate else replace(state, rejected=False)
        if not state.has_candidate:
            return self._propose(state, outcomes)
        state = self._test(state, outcomes.rewards["centre"] - outcomes.rewards["incumbent"])
        return state if state.rejected else self._propose(state, outcomes)

    def gradient(self, outcomes: Outcomes) -> Vector:
        """In the rewards' own units, whatever the normalisation, since gains are tested in them."""
        slopes = outcomes.slopes(self.normalisation)
        samples, dimension = outcomes.perturbations.shape
        if not slopes.any():
            return np.zeros(dimension)
        if self.grad_type == "regression":
            method, alpha = self.grad_reg_type, self.grad_reg_alpha
            gradient = regression_gradient(outcomes.perturbations, slopes, method, alpha)
        else:
            gradient = monte_carlo_gradient(outcomes.perturbations, slopes, self.sampling.sigma)
            # Along itself, the estimate overstates the true slope by the inverse of this factor.
            gradient *= samples / (samples + dimension + 1)
        return gradient * (norm(outcomes.slopes()) / norm(slopes))

    def _roles(self, state: TrustRegionState) -> tuple[Role, ...]:
        roles = self.sampling.roles(with_centre=True)
        return (*roles, "incumbent") if state.has_candidate else roles

    def _test(self, state: TrustRegionState, gains: Vector) -> TrustRegionState:
        """A threshold counts as crossed only when the mean gain passes it by a standard error."""
        ratio = float(gains.mean()) / state.predicted_gain
        deviation = float(gains.std(ddof=1)) if len(gains) > 1 else 0.0
        error = deviation / math.sqrt(len(gains)) / state.predicted_gain
        state = replace(state, gain_ratio=ratio)
        if ratio + error < -self.reject_threshold:
            return self._reject(state)
        radius = state.radius
        if ratio + error < -self.shrink_neg_threshold:
            radius = self._shrunk(radius, self.shrink_factor)
        # A step well inside the region says nothing about a larger one.
        elif ratio - error > self.grow_threshold and norm(state.move) > 0.9 * radius:
            radius *= self.grow_factor
        return replace(state, weights=state.weights + state.move, radius=radius, rejected=False)

    def _reject(self, state: TrustRegionState) -> TrustRegionState:
        radius = self._shrunk(state.radius, self.reject_factor)
        move = np.zeros_like(state.move)
        return replace(state, move=move, radius=radius, predicted_gain=0.0, rejected=True)

    def _shrunk(self, radius: float, factor: float) -> float:
        return min(radius, max(radius * factor, self.minimum_radius))

    def _propose(self, state: TrustRegionState, outcomes: Outcomes) -> TrustRegionState:
        fit = full_model if self.dense_hessian else diagonal_model
        with one_thread():
            model, curved = fit(outcomes, self.sampling.sigma)
        if not outcomes.antithetic:
            # Curvature cancels in a pair. In a forward difference it would drown a small slope.
            straight = outcomes.rewards["plus"] - curved
            outcomes = replace(outcomes, rewards={**outcomes.rewards, "plus": straight})
        gradient = self.gradient(outcomes)
        model = replace(model, gradient=gradient)
        ball = Ball(state.radius, self.sub_termination, self.subproblem_maxiter)
        with one_thread():
            move = model.best_step(ball)
            gain = model.gain(move)
        if not gain > 0:
            move, gain = np.zeros_like(move), 0.0
        return replace(
            state, move=move, predicted_gain=gain, rejected=False, gradient_norm=norm(gradient)
        )
