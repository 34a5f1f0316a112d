"""Fits the options' prior to the builds that option_screen.py has logged, and writes its file.

A value's effect on one program and target is the sum of three parts: one common to all, one for
the family of targets, and one for that program there. Each part follows Student's t, scaled for
each value, because most effects are nearly zero and a few are large. A Gibbs sampler fits them. The
prior for a new program is the first two parts and the third's mean. Its spread takes in the third.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import c_programs
import numpy as np
import option_builds
from scipy.linalg import solve_triangular

from es.compilers.clang.option_table import OPTIONS
from es.compilers.clang.options import TABLE
from es.files import write_atomically
from es.policy import option_prior
from es.policy.options import target_family

FAMILIES = ["x86", "aarch64", "arm", "thumb1", "riscv", "wasm", "other"]
SHARES = np.array([0.7, 0.4, 1.0]) ** 2  # Each part's squared scale, against the value's.
DEGREES = 2.0
SCALE_SHAPE, SCALE_RATE = 0.3, 3.0  # The gamma prior of a value's squared scale.
LEAST_SPREAD = 0.08  # Every row has paid somewhere, though perhaps only in a larger program.
SPREAD_A_SCALE = 1.8  # The normal distribution with the same mean distance from its centre.


def family_of(target: str) -> str:
    return target_family(c_programs.target_flags(target)[0].removeprefix("--target="))


class Visited:
    """The builds of one program on one target. Each differs from its centre in a few values."""

    def __init__(self, records: list[dict], columns: list[str]) -> None:
        self.family = FAMILIES.index(family_of(records[0]["target"]))
        pairs = [(_columns(r["options"]), _columns(r["centre"]["options"])) for r in records]
        design = np.array([[(c in own) - (c in centre) for c in columns] for own, centre in pairs])
        self.touched = np.flatnonzero(design.any(axis=0))
        self.design = design[:, self.touched].astype(float)
        self.sizes = 100 * np.log([r["size"] / r["centre"]["size"] for r in records])
        # Large effects are the ones that fail to add up, and an unchanged size is nearly exact.
        self.noise = np.where(self.sizes == 0, 0.01, 0.04) ** 2 + (0.1 * self.sizes) ** 2
        self.variances = np.full(len(self.touched), 0.1**2)

    def weighted(self) -> np.ndarray:
        """The transposed design, times the inverse covariance of all but the shared parts."""
        covariance = (self.design * self.variances) @ self.design.T + np.diag(self.noise)
        return np.linalg.solve(covariance, self.design).T

    def draw_own(self, shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw from the prior, corrected by what it fails to explain (Matheron's rule)."""
        guess = rng.normal(0, np.sqrt(self.variances))
        expected = self.design @ (shared[self.touched] + guess) + rng.normal(0, np.sqrt(self.noise))
        return guess + self.variances * (self.weighted() @ (self.sizes - expected))


def fit(records: list[dict], sweeps: int = 300) -> dict[str, dict[str, list[float]]]:
    grouped = defaultdict(list)
    for record in records:
        if record["size"] and record["centre"]:
            grouped[record["program"], record["target"]].append(record)
    tabled = {
        f"{o.name}={v}"
        for o in OPTIONS.values()
        if o.consent in (None, "timing") or o.consent_values
        for v in o.values
    }
    columns = sorted(tabled.union(*(_columns(r["options"]) for r in records)) - {"level=Oz"})
    visits = [Visited(each, columns) for each in grouped.values()]
    draws = list(islice(_gibbs(visits, len(columns)), sweeps // 5, sweeps))
    effects, scales = map(np.array, zip(*draws, strict=True))
    low, means, high = np.percentile(effects, [16, 50, 84], axis=0)
    spreads = np.hypot((high - low) / 2, SPREAD_A_SCALE * scales.mean(axis=0))
    return {
        family: {
            column: [round(float(mean), 2) + 0.0, round(max(float(spread), LEAST_SPREAD), 2)]
            for column, mean, spread in zip(columns, means[row], spreads[row], strict=True)
            if _is_for(column, family)
        }
        for row, family in enumerate(FAMILIES)
    }


def _gibbs(visits: list[Visited], width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Draws of each family's effects, and of each value's scale."""
    rng = np.random.default_rng(0)
    parts = np.zeros((1 + len(FAMILIES), width))  # The common part, then each family's.
    variances, squared_scale = np.full_like(parts, 0.3**2), np.full(width, 0.1**2)
    shares = np.array([SHARES[0], *[SHARES[1]] * len(FAMILIES)])[:, None]

    def draw_variances(effects: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return (DEGREES * squares + effects**2) / rng.chisquare(DEGREES + 1, effects.shape)

    while True:
        precisions, pulls = np.zeros((len(FAMILIES), width, width)), np.zeros_like(parts[1:])
        for visit in visits:
            weighted = visit.weighted()
            precisions[visit.family][np.ix_(visit.touched, visit.touched)] += (
                weighted @ visit.design
            )
            pulls[visit.family, visit.touched] += weighted @ visit.sizes
        left = pulls - np.einsum("fij,fj->fi", precisions, parts[1:])
        parts[0] = _draw_normal(precisions.sum(axis=0), left.sum(axis=0), variances[0], rng)
        for row, (precision, pull) in enumerate(zip(precisions, pulls, strict=True), 1):
            parts[row] = _draw_normal(precision, pull - precision @ parts[0], variances[row], rng)
        variances = draw_variances(parts, shares * squared_scale)
        counts, inverses = np.full(width, len(parts)), (shares / variances).sum(axis=0)
        tails = np.zeros(width)  # A value that wins big now and then is better than its median.
        for visit in visits:
            own = visit.draw_own(parts[0] + parts[1 + visit.family], rng)
            tails[visit.touched] += np.clip(own, -3, 3)
            visit.variances = draw_variances(own, SHARES[2] * squared_scale[visit.touched])
            counts[visit.touched] += 1
            inverses[visit.touched] += SHARES[2] / visit.variances
        rate = SCALE_RATE + DEGREES / 2 * inverses
        squared_scale = np.maximum(rng.gamma(SCALE_SHAPE + DEGREES / 2 * counts) / rate, 0.003**2)
        yield parts[0] + parts[1:] + tails / counts, np.sqrt(squared_scale)


def _draw_normal(precision, pull, variances, rng):
    lower = np.linalg.cholesky(precision + np.diag(1 / variances))
    half = solve_triangular(lower, pull, lower=True) + rng.standard_normal(len(pull))
    return solve_triangular(lower.T, half)


def _columns(options: dict[str, str]) -> set[str]:
    return {f"{name}={value}" for name, value in options.items()}


def _is_for(column: str, family: str) -> bool:
    name, _, value = column.partition("=")
    option = OPTIONS.get(name)
    return bool(option and value in option.values and family in (option.targets or [family]))


def write(fitted: dict[str, dict[str, list[float]]]) -> None:
    blocks = [
        f'"{family}": {{\n' + ",\n".join(f'  "{c}": {json.dumps(e)}' for c, e in effects.items())
        for family, effects in fitted.items()
    ]
    write_atomically(TABLE.prior_files[0], "{\n" + "\n},\n".join(blocks) + "\n}\n}\n")
    option_prior._stored.cache_clear()


if __name__ == "__main__":
    write(fit(option_builds.logged()))
