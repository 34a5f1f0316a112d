"""The warm start: policy iteration on rewards by function, which tell far more than a total."""

from functools import partial

import numpy as np

from es.policy.arithmetic import BoundNetwork
from es.policy.policy import Network
from es.training.fitting import Fit
from es.training.probing import Probe
from es.training.rounds import ProbeRound, RoundPhase
from es.training.state import WARM_START, Metrics, RunState

_MATURE_SMOOTHING = 0.4  # The share of the fit's noise and decay that a mature run keeps.
_URGENCY = 5.0  # So that reversed decisions are probed first.


class WarmPhase(RoundPhase):
    """Rounds that probe the most doubtful decisions, and fit the network to all that is known."""

    name = WARM_START

    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        usual, share = Fit(), _MATURE_SMOOTHING**round_.maturity
        fit = Fit(input_noise=usual.input_noise * share, weight_decay=usual.weight_decay * share)
        return round_.learn(_confidence, partial(fit, rng=round_.rng)), {}


def _confidence(network: Network, probe: Probe) -> np.ndarray:
    """How sure the network is of each call. Decisions that the last fit reversed come lowest."""
    scores = BoundNetwork(network, probe.feature_names).scores(probe.rows)
    is_kept = (scores > 0) == (probe.scores > 0)
    return np.where(is_kept, np.abs(scores), -_URGENCY)
