"""The warm start: policy iteration on rewards by function, which tell far more than a total."""

from functools import partial

import numpy as np

from es.policy.arithmetic import BoundNetwork
from es.policy.policy import Network
from es.training.fitting import Fit
from es.training.probing import Probe
from es.training.rounds import ProbeRound, RoundPhase
from es.training.state import WARM_START, Metrics, RunState

_RIPE_SHARE = 0.4  # Of the fit's smoothing, which a mature run needs less of.
_URGENCY = 5.0


class WarmPhase(RoundPhase):
    """Rounds that probe the most doubtful decisions, and fit the network to all that is known."""

    name = WARM_START

    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        usual, share = Fit(), _RIPE_SHARE**round_.maturity
        fit = Fit(input_noise=usual.input_noise * share, weight_decay=usual.weight_decay * share)
        return round_.learn(_firmness, partial(fit, rng=round_.rng)), {}


def _firmness(network: Network, probe: Probe) -> np.ndarray:
    """The score, counted toward the probe's own decision. A reversed one comes well ahead."""
    scores = BoundNetwork(network, probe.feature_names).scores(probe.rows)
    is_kept = (scores > 0) == (probe.scores > 0)
    return np.where(is_kept, np.abs(scores), -_URGENCY)
