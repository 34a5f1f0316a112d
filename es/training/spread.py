"""How a step's rewards are spread over its modules."""

from collections.abc import Iterable

import numpy as np

_PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


def reward_spread(costs: Iterable[tuple[float, float]]) -> dict[str, float]:
    """Metrics from pairs of a module's cost under plain clang and under a policy.

    A reward is the share of the plain cost that is saved. A win saves some, and a regression adds.
    """
    rewards = np.array([1 - cost / plain for plain, cost in costs if plain > 0])
    if not rewards.size:
        return {}
    return {
        **{f"reward_p{p}": float(np.percentile(rewards, p)) for p in _PERCENTILES},
        "win_rate": float(np.mean(rewards > 0)),
        "regression_rate": float(np.mean(rewards < 0)),
    }
