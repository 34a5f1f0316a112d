"""The warm start: policy iteration on rewards by function, which tell far more than a total."""

from dataclasses import replace

from es.training.fitting import Examples, Fit
from es.training.rounds import Round, RoundPhase
from es.training.state import WARM_START, Metrics, RunState


class WarmPhase(RoundPhase):
    """Rounds that probe the most doubtful decisions, and fit the network to all that is known."""

    name = WARM_START

    def improve(self, round_: Round) -> tuple[RunState, Metrics]:
        state, rng = round_.state, round_.rng
        memory = round_.remembered(round_.measure(lambda probe, tried: probe.choose(tried, rng)))
        examples = Examples.joined([memory.examples, *round_.estimates(), *round_.anchors()])
        return replace(state, network=Fit()(state.network, examples, rng), memory=memory), {}
