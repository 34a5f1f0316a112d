"""PPO as a phase: collecting sampled answers, and judging each against a baseline."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.allocation import RECORD_COLUMNS, function_number
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.attributes import MARKED_COSTS
from es.jobs import Output, Result
from es.optimizers.blas import one_thread
from es.policy.allocation import UNIT
from es.policy.arithmetic import unflatten
from es.policy.policy import INLINING, OZ_RULE, PRIORITY, Network
from es.training.backpropagation import quick_scores
from es.training.distillation import with_bonus
from es.training.draws import random_stream
from es.training.fitting import Examples
from es.training.histories import Histories
from es.training.objective import UNUSABLE, ModuleDeck, SizeReward, reward_spread
from es.training.phase import Phase
from es.training.policy_gradient import SampledAnswers, improved
from es.training.probing import Flip, Probe
from es.training.rounds import ProbeRound, RoundPhase
from es.training.settings import Ppo
from es.training.state import PPO, Metrics, RunState
from es.training.workload import Workload

WHOLE_MODULE = "default"  # In place of a function, in a module's moving averages.
_MATURE_RATE = 0.3  # The share of its learning rate that a mature run of rounds keeps.
_MAX_CONFIDENCE = 5.0  # No score counts as surer, so that every flip gets its turn.
Costs = Mapping[str, float]  # Of the whole module, and of each function by its number.


class PpoRounds(RoundPhase):
    """PPO for inlining, where each callee's draw is judged by the functions that it changes.

    The baseline is the greedy policy's build, so only a draw that departs from it has an advantage.
    Draws that would meet in one function are not all compiled. A regression on the others stands in
    for their advantage, as a critic would. The room that the draws leave in a compile goes to
    seldom tried flips, since a network that has grown sure of a mistake never draws its reversal.
    """

    name = PPO

    @property
    def probes_per_module(self) -> int:
        return self.workload.settings.ppo.samples_per_module

    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        state, rng = round_.state, round_.rng
        left_over: list[tuple[Probe, list[Flip]]] = []
        tried = Counter(state.memory.tried if state.memory else ())

        def draw(probe: Probe) -> list[Flip]:
            fitting, rest = probe.sample(rng)
            left_over.append((probe, rest))
            return probe.choose(
                tried, rng, np.abs(probe.scores).clip(max=_MAX_CONFIDENCE), first=fitting
            )

        memory = round_.remembered([round_.measure(draw) for _ in range(self.probes_per_module)])
        estimated = [round_.weighted(probe.estimates(rest)) for probe, rest in left_over]
        found = Examples.joined([memory.examples, *estimated])
        with one_thread():
            inlined = quick_scores(unflatten(state.network), found.inputs(state.network)) <= 0
        drawn = SampledAnswers.of_examples(found, inlined)
        state, drawn, figures = _explored(self.workload, replace(state, memory=memory), drawn)
        seen = Examples.joined(round_.anchors())
        anchored = SampledAnswers.of_examples(seen, seen.worth > 0)
        anchored = replace(anchored, advantages=0 * seen.worth, holds=np.abs(seen.worth))
        answers = SampledAnswers.joined([drawn, anchored])
        costs = {
            module: [{WHOLE_MODULE: sizes.total} for sizes in seen]
            for module, seen in round_.compiled.items()
        }
        ppo = self.workload.settings.ppo
        ppo = replace(ppo, learning_rate=ppo.learning_rate * _MATURE_RATE**round_.maturity)
        state = _with_averages(self.workload, state, costs)
        state, metrics = _after_updates(ppo, state, answers, rng)
        return state, metrics | figures


class PpoPhase(Phase):
    """PPO on whole trajectories, which jobs draw. The baseline is a moving average of the cost.

    In register allocation each function is an episode, unless the reward is the user's own.
    """

    name = PPO

    def most_compiles(self, state: RunState) -> int:
        dealt = self._deal(state)[0]
        plain = int(np.isnan(state.deck.baselines[dealt]).sum())
        sampled = len(dealt) * self.workload.settings.ppo.samples_per_module
        return plain + sampled + self.validation_compiles(state)

    def step(self, state: RunState) -> tuple[RunState, Metrics]:
        workload, modules = self.workload, list(self.workload.corpus_index)
        rng = random_stream(workload.request.seed, "ppo", state.step)
        reward, policy = SizeReward.of(workload, state.survey), workload.policy(state.network)
        dealt, deck = self._deal(state)
        plain = partial(reward.plain_costs, workload.runner, workload.job, policy)
        deck = deck.with_baselines(plain(deck.unknown(dealt, modules)))
        sample = {modules[i]: i for i in dealt if deck.baselines[i] != UNUSABLE}
        sampled = self._collect(state, list(sample), reward, rng)
        idle = [sample[m] for m, seen in sampled.items() if seen and not seen[0][0].decision_count]
        costs = {module: [each for _, each in seen] for module, seen in sampled.items()}
        answers = [
            _answers(workload, result, _advantages(state, module, cost, costs[module]))
            for module, seen in sampled.items()
            for result, cost in seen
            if result.decision_count
        ]
        after = _with_averages(workload, state, costs)
        after = replace(after, deck=deck.with_baselines(dict.fromkeys(idle, UNUSABLE)))
        metrics = reward_spread(
            (deck.baselines[sample[module]], cost[WHOLE_MODULE])
            for module, seen in costs.items()
            for cost in seen
        )
        if answers := [each for each in answers if len(each.rows)]:
            ppo = workload.settings.ppo
            drawn = _with_histories(SampledAnswers.joined(answers), state.network, workload)
            after, drawn, exploring = _explored(workload, after, drawn)
            drawn = drawn.discounted(ppo.discount * (ppo.gae_lambda if ppo.uses_gae else 1))
            after, figures = _after_updates(ppo, after, drawn, rng)
            metrics |= figures | exploring
        return self.validated_if_due(after, metrics)

    def _deal(self, state: RunState) -> tuple[list[int], ModuleDeck]:
        wanted = min(self.workload.settings.ppo.modules_per_step, self.workload.module_cap)
        return state.deck.deal_distinct(wanted, self.workload.request.seed)

    def _collect(
        self,
        state: RunState,
        modules: Sequence[Module],
        reward: SizeReward,
        rng: np.random.Generator,
    ) -> dict[Module, list[tuple[Result, Costs]]]:
        """Each module's sampled compiles that succeeded."""
        workload, policy = self.workload, self.workload.policy(state.network)
        by_function = workload.settings.problem != INLINING and not reward.own_cost
        outputs = Output.OBSERVATIONS | Output.TRAJECTORY | reward.outputs
        outputs |= Output.FUNCTION_SIZES if by_function else Output.NONE
        tasks = [
            (m, replace(workload.job(m, policy, outputs), sampling_seed=int(rng.integers(1 << 62))))
            for m in modules
            for _ in range(workload.settings.ppo.samples_per_module)
        ]
        sampled: dict[Module, list[tuple[Result, Costs]]] = {module: [] for module in modules}
        for (module, _), result in zip(tasks, workload.runner.run(tasks), strict=True):
            if result.sizes and (cost := reward.cost(module, result)) is not None:
                sizes = _asking_functions(result) if by_function else {}
                sampled[module].append((result, {WHOLE_MODULE: cost, **sizes}))
        return sampled


def _asking_functions(result: Result) -> Costs:
    """The bytes of each function in which the allocator asked anything."""
    assert result.sizes
    assert result.observations
    asking = set(feature_rows(result.observations)[:, RECORD_COLUMNS.index("function")].tolist())
    sizes: Counter[str] = Counter()
    for symbol, size in result.sizes.functions.items():
        if (number := function_number(symbol)) in asking:
            sizes[str(number)] += size
    return sizes


def _advantages(state: RunState, module: Module, cost: Costs, step: Sequence[Costs]) -> Costs:
    """How far each cost fell below its moving average, or at first below this step's mean."""
    known = {**_means(step), **state.averages.get(module.label, {})}
    return {key: known[key] - value for key, value in cost.items()}


def _answers(workload: Workload, result: Result, advantages: Costs) -> SampledAnswers:
    assert result.observations
    names, rows = result.observations.feature_names, feature_rows(result.observations)
    if workload.settings.problem == INLINING:
        # The network is not asked about the calls that are decided by name.
        asked = ~np.isin(rows[:, names.index(OZ_RULE.feature)], list(MARKED_COSTS))
        rows, inlined = rows[asked], np.frombuffer(result.trajectory, np.bool_)[asked]
        whole = np.full(len(rows), advantages[WHOLE_MODULE])
        goes_on = np.arange(len(rows)) < len(rows) - 1
        return replace(SampledAnswers.of_calls(names, rows, inlined, whole), goes_on=goes_on)
    column = dict(zip(RECORD_COLUMNS, rows.T, strict=False))
    chosen, (_, counts) = column["chosen"] != 0, np.unique(column["question"], return_counts=True)
    other = advantages[WHOLE_MODULE] if len(advantages) == 1 else 0.0
    functions = column["function"][chosen]
    each = np.array([advantages.get(str(function), other) for function in functions])
    return replace(
        SampledAnswers(names, rows, chosen, np.ones(len(rows), bool), counts, each, 0 * each),
        goes_on=np.append(functions[1:] == functions[:-1], False),
        deviations=column["slot"] / UNIT if workload.settings.problem == PRIORITY else None,
    )


def _with_histories(
    answers: SampledAnswers, network: Network, workload: Workload
) -> SampledAnswers:
    assert answers.goes_on is not None
    lengths = np.diff(np.flatnonzero(~answers.goes_on), prepend=-1).tolist()
    names, rows = answers.feature_names, answers.rows[answers.scored]
    histories = Histories.of(network, names, rows, lengths, workload.settings.unrolled_steps)
    return replace(answers, histories=histories)


def _explored(
    workload: Workload, state: RunState, answers: SampledAnswers
) -> tuple[RunState, SampledAnswers, Metrics]:
    """Adds the bonus of random network distillation, if the run has that."""
    ppo, seed = workload.settings.ppo, workload.request.seed
    if not (ppo.distils and len(answers.rows)):
        return state, answers, {}
    answers, predictor, figures = with_bonus(ppo, state.network, state.predictor, answers, seed)
    return replace(state, predictor=predictor), answers, figures


def _means(costs: Sequence[Costs]) -> dict[str, float]:
    values = defaultdict(list)
    for each in costs:
        for key, value in each.items():
            values[key].append(value)
    return {key: fmean(seen) for key, seen in values.items()}


def _with_averages(
    workload: Workload, state: RunState, costs: Mapping[Module, Sequence[Costs]]
) -> RunState:
    """The state with these costs in each module's moving averages."""
    decay, averages = workload.settings.ppo.average_decay, dict(state.averages)
    for module, seen in costs.items():
        means, before = _means(seen), averages.get(module.label, {})
        if means:
            averages[module.label] = {
                key: decay * before.get(key, mean) + (1 - decay) * mean
                for key, mean in means.items()
            }
    return replace(state, averages=averages)


def _after_updates(
    settings: Ppo, state: RunState, answers: SampledAnswers, rng: np.random.Generator
) -> tuple[RunState, Metrics]:
    ascent, metrics = improved(settings, state.network, state.ascent, answers, rng)
    metrics["sampled_answers"] = len(answers.advantages)
    metrics["average_cost"] = fmean([a[WHOLE_MODULE] for a in state.averages.values()] or [0])
    network = state.network.with_weights(ascent.weights)
    return replace(state, network=network, ascent=ascent), metrics
