"""Time and peak memory of one optimizer step at the size of ml-compiler-opt's recipe.

    python -m benchmarks.optimizer_step

A step is `ask`, building every point, and `tell`. Each optimizer runs in a process of its own, and
memory is that whole process's peak. The exit code is 1 if a target is missed.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from es.optimizers import MonteCarlo, Optimizer, Regression, Sampling, TrustRegion

WEIGHTS = 17_154
STEPS = 10
TARGET_SECONDS = 0.1
TARGET_MEGABYTES = 300

PAIRS = Sampling(sigma=0.5, directions=100)
OPTIMIZERS: dict[str, Optimizer[Any]] = {
    "Monte Carlo": MonteCarlo(sampling=PAIRS),
    "Monte Carlo, orthogonal": MonteCarlo(
        sampling=Sampling(sigma=0.5, directions=100, orthogonal=True)
    ),
    "Regression, ridge": Regression(sampling=PAIRS, method="ridge"),
    "Regression, lasso": Regression(sampling=PAIRS, method="lasso"),
    "Regression, linear": Regression(sampling=PAIRS, method="linear"),
    "Trust region, diagonal": TrustRegion(sampling=PAIRS, dense_hessian=False),
    "Trust region, full": TrustRegion(sampling=PAIRS),
    "Trust region, full, ridge": TrustRegion(sampling=PAIRS, grad_type="regression"),
    "Trust region, full, lasso": TrustRegion(
        sampling=PAIRS, grad_type="regression", grad_reg_type="lasso"
    ),
}


def measure(name: str) -> tuple[list[float], float]:
    """Returns the seconds of each step after the first, which imports, and the peak megabytes."""
    optimizer, rng = OPTIMIZERS[name], np.random.default_rng(0)
    optimum = rng.standard_normal(WEIGHTS)
    state = optimizer.init(np.zeros(WEIGHTS))
    seconds = []
    for _ in range(STEPS + 1):
        start, in_objective = time.perf_counter(), 0.0
        batch = optimizer.ask(state, rng)
        rewards = []
        for group in batch:
            entered = time.perf_counter()
            rewards.append([-float(np.square(point - optimum).mean()) for point in group])
            in_objective += time.perf_counter() - entered
        state = optimizer.tell(state, batch, rewards)
        seconds.append(time.perf_counter() - start - in_objective)
        if state.diagnostics().get("rejected"):
            raise RuntimeError(f"{name} rejected a step, so the time leaves out its model.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds[1:], peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    print(f"{WEIGHTS:,} weights, {PAIRS.directions} pairs, {STEPS} steps")
    print(f"{'':28}{'median s':>10}{'slowest s':>11}{'peak MB':>9}")
    missed = False
    for name in OPTIMIZERS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, megabytes = process.submit(measure, name).result()
        met = max(seconds) < TARGET_SECONDS and megabytes < TARGET_MEGABYTES
        missed |= not met
        figures = f"{statistics.median(seconds):10.3f}{max(seconds):11.3f}{megabytes:9.0f}"
        print(f"{name:28}{figures}{'' if met else '  missed'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
