"""The trust-region subproblem: the best step of a quadratic model within a ball."""

import math
from dataclasses import dataclass

import numpy as np

from es.optimizers.sampling import Matrix, Vector

_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Ball:
    """A radius, and when to stop searching for the best step on its boundary."""

    radius: float
    tolerance: float
    max_iterations: int


@dataclass(frozen=True, eq=False)
class DiagonalModel:
    """A quadratic model of the reward with a diagonal Hessian.

    The gain of a step s is `gradient·s + sum(curvature * s²) / 2`.
    """

    gradient: Vector
    curvature: Vector

    def gain(self, step: Vector) -> float:
        return float(self.gradient @ step + self.curvature @ step**2 / 2)

    def best_step(self, ball: Ball) -> Vector:
        """The global maximum, by Moré and Sorensen (1983): s = gradient / (λ - curvature)."""
        top = int(np.argmax(self.curvature))
        sloped = self.gradient != 0
        gradient = self.gradient[sloped]
        # λ is held as its excess over the least valid value, which is exact even when tiny.
        gaps = max(self.curvature[top], 0.0) - self.curvature[sloped]
        excess = float(np.max(np.abs(gradient) / ball.radius - gaps, initial=0.0))
        step = np.zeros_like(self.gradient)
        step[sloped] = gradient / (gaps + excess)
        room = ball.radius**2 - step @ step
        if excess > 0 or room < 0:
            step[sloped] = _boundary_step(gradient, gaps, excess, ball)
        elif self.curvature[top] > 0:
            step[top] = math.sqrt(room)  # The hard case: no slope along the most convex axis.
        return step


def _boundary_step(gradient: Vector, gaps: Vector, excess: float, ball: Ball) -> Vector:
    """Newton's method on 1/|s|, which converges monotonically from a step that is too long."""
    step = gradient / (gaps + excess)
    for _ in range(ball.max_iterations):
        overshoot = np.linalg.norm(step) / ball.radius - 1
        if overshoot <= ball.tolerance:
            break
        excess += overshoot * (step @ step) / (step**2 / (gaps + excess)).sum()
        step = gradient / (gaps + excess)
    return step * (ball.radius / np.linalg.norm(step))


@dataclass(frozen=True, eq=False)
class LowRankModel:
    """A model whose Hessian, `shift * I + rows.T @ diag(coefficients) @ rows`, is never formed."""

    gradient: Vector
    shift: float
    rows: Matrix
    coefficients: Vector
    gram: Matrix  # rows @ rows.T

    def gain(self, step: Vector) -> float:
        bend = self.shift * (step @ step) + self.coefficients @ (self.rows @ step) ** 2
        return float(self.gradient @ step + bend / 2)

    def best_step(self, ball: Ball) -> Vector:
        """The global maximum over the span of the rows and the gradient: what was sampled."""
        squares, vectors = np.linalg.eigh(self.gram)
        kept = squares > _RANK_TOLERANCE * squares[-1]
        lengths, vectors = np.sqrt(squares[kept]), vectors[:, kept]
        projected = vectors * lengths
        curvature, rotation = np.linalg.eigh((projected.T * self.coefficients) @ projected)
        curvature = curvature + self.shift
        # The columns of `rows.T @ mixing` are the Hessian's eigenvectors within the rows' span.
        mixing = (vectors / lengths) @ rotation
        slopes = (self.rows @ self.gradient) @ mixing
        outside = self.gradient - (mixing @ slopes) @ self.rows
        outside_slope = np.linalg.norm(outside)
        if outside_slope <= 1e-6 * np.linalg.norm(self.gradient):  # Only rounding is left.
            return (mixing @ DiagonalModel(slopes, curvature).best_step(ball)) @ self.rows
        model = DiagonalModel(np.append(slopes, outside_slope), np.append(curvature, self.shift))
        step = model.best_step(ball)
        return (mixing @ step[:-1]) @ self.rows + step[-1] / outside_slope * outside
