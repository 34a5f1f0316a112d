"""The search: rounds of trial builds, each ended by one build of the moves that paid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from es.policy.names import FunctionKey
from es.policy.policy import Network
from es.tuning.catalog import Choices
from es.tuning.graph import CallGraph
from es.tuning.inlining.moves import (
    Flips,
    Kind,
    Move,
    growths,
    make_move,
    merged,
    overlapping,
    rewritten,
)
from es.tuning.inlining.packing import by_priority, pack
from es.tuning.inlining.proposals import Proposer
from es.tuning.inlining.ranking import Experience, Ranked
from es.tuning.snapshot import Snapshot
from es.tuning.trials import Trials

_TRIALS_PER_ROUND = (3, 3, 4, 4, 5)  # In builds. Early rounds are short: the model is still poor.
_RESCUES = 2
_STALLED_GAIN = 0.0002
_RESTART_ROUNDS = 2
_FRUITLESS_RESTARTS = 2
_FORBIDDEN = 1000  # The growth noted for a move that passes the cap on stack frames.

Winners = dict[Move, float]  # With the growth, below zero, that each is expected to bring.


@dataclass
class Progress:
    """With the choices and the experience, all that a resume needs."""

    rounds: int = 0
    stalled: bool = False
    restart_rounds: int = 0  # Left before the search returns to its best.
    fruitless_restarts: int = 0
    forced: list[FunctionKey] = field(default_factory=list)  # A restart may not undo these at once.
    regions: list[Flips] = field(default_factory=list)  # Waiting for a try.


class Search:
    """`least_gain` is the bytes that a move must save for each decision that it changes."""

    def __init__(self, trials: Trials, seed: int = 0, least_gain: int = 1) -> None:
        self._trials, self._seed, self._least_gain = trials, seed, least_gain
        self.builder, self.budget, self.limits = trials.builder, trials.budget, trials.limits
        self.best = self.current = self.builder.baseline  # They differ only during a restart.
        self.advice: Mapping[FunctionKey, float] = {}  # From -1, never inline, to 1.
        self.experience, self.progress = Experience(), Progress()
        self.tried = self.kept = 0  # Moves of the last round.

    @property
    def converged(self) -> bool:
        return self.progress.stalled and self.progress.fruitless_restarts >= _FRUITLESS_RESTARTS

    def can_go_on(self) -> bool:
        return not self.converged and self.budget.allows(2 * self.builder.build_cost)

    def start_from(self, choices: Choices) -> None:
        """Starts from an earlier result or the builder's network, if that beats the baseline."""
        builder, choices = self.builder, self.limits.within_fences(choices)
        start = self._trials.attempt(choices, self.best)
        if isinstance(start, str):
            fault: str | None = start
        elif start.total >= self.best.total:
            fault = f"That policy saves nothing here ({self.best.total:,} -> {start.total:,})."
        elif self.limits.offenders(start):
            fault = "That policy grows a stack frame past --max_stack_growth."
        elif not (fault := builder.complaint(start)):
            self.best = self.current = start
            return
        self._trials.say(
            f"{fault}\nThe search starts from the compiler's decisions instead, and tries the "
            "policy's own part by part."
        )
        builder.template = replace(builder.template, network=None)
        self._suggest(choices)

    def take_advice(self, network: Network) -> None:
        """Moves that a learned policy would make are tried early. The result does not need it."""
        advised = self.builder.build_whole(self.best.choices, network)
        calls = {} if advised.failures else CallGraph(advised).calls_to
        self.advice = {
            callee: sum(votes) / len(votes)
            for callee, sites in calls.items()
            if (votes := [1 if site.inlined else -1 for site in sites if site.optional])
        }

    def run_round(self) -> None:
        progress, graph = self.progress, CallGraph(self.current)
        random = np.random.default_rng([self._seed, progress.rounds])
        forced = set(progress.forced)
        proposer = Proposer(
            graph, self.builder, lambda f: self.limits.is_free(f) and f not in forced
        )
        bets = [move for move in proposer.bets() if not self.experience.has_tried(move)]
        before = self.best.total
        self.tried = self.kept = 0
        if progress.stalled:
            self._restart(graph, proposer, random)
        elif len(bets) > len(graph.live) / 10:
            self._bet(graph, bets)
        else:
            winners = self._explore(graph, proposer, random)
            moves = _compatible(graph, sorted(winners, key=winners.__getitem__))
            self._confirm(graph, {move: winners[move] for move in moves}, self.current)
            if progress.restart_rounds:
                self._go_on_with_restart()
            else:
                progress.stalled = before - self.best.total <= _STALLED_GAIN * before
                if self.best.total < before:
                    progress.fruitless_restarts = 0
        progress.rounds += 1

    def _bet(self, graph: CallGraph, bets: Sequence[Move]) -> None:
        """Tries all at once, though they overlap. A bet is won if its function left the image."""
        trial, made = self._trials.build(graph, bets, self.current)
        self.tried = len(made)
        won = {move: min(move.guess, -1) for move in made if move.callees.isdisjoint(trial.sizes)}
        self._confirm(graph, dict(sorted(won.items(), key=lambda each: each[1])), trial)
        for move in bets:
            self.experience.record(graph, move, won.get(move, move.added))

    def _explore(
        self, graph: CallGraph, proposer: Proposer, random: np.random.Generator
    ) -> Winners:
        """Measures the most promising moves, one trial build after another."""
        builder, progress = self.builder, self.progress
        regions = [make_move(graph, Kind.REGION, flips) for flips in progress.regions]
        progress.regions = []
        moves = [
            move
            for move in [*regions, *proposer.moves(self._trials.by_caller)]
            if all(map(self.limits.is_free, move.callees)) and builder.modules_of(move.callees)
        ]
        waiting = by_priority(
            self.experience.rank(graph, proposer.callees, moves, self.advice, random)
        )
        trials = _TRIALS_PER_ROUND[min(progress.rounds, len(_TRIALS_PER_ROUND) - 1)]
        end = builder.runner.compiles + (trials - 0.5) * builder.build_cost
        winners: Winners = {}
        for _ in range(3 * trials):
            has_time = builder.runner.compiles < end and self.budget.allows(2 * builder.build_cost)
            if not (waiting and has_time and (batch := pack(waiting, builder.modules_of))):
                break
            winners |= self._measure(graph, batch)
            # What a winner rewrites will be another function next round, so it can wait.
            stale = rewritten(graph, winners).union(
                self.limits.banned, *(m.callees for m in winners)
            )
            done = {each.move for each in batch}
            waiting = [
                e for e in waiting if e.move not in done and stale.isdisjoint(e.move.callees)
            ]
            if again := self.experience.rerank(waiting, random):
                waiting = by_priority(again)
        return winners

    def _measure(self, graph: CallGraph, batch: Sequence[Ranked]) -> Winners:
        ranked = {each.move: each for each in batch}
        trial, moves = self._trials.build(graph, list(ranked), self.current, sites=False)
        offenders = self.limits.offenders(trial)
        winners: Winners = {}
        for move, growth in zip(moves, growths(graph, trial, moves), strict=True):
            if offenders & move.touched:
                self.experience.record(graph, move, _FORBIDDEN)
            elif -growth >= self._least_gain * len(move.flips):
                self.experience.learn(graph, ranked[move], growth)
                winners[move] = growth
            else:
                self.experience.learn(graph, ranked[move], max(growth, 0))
        self.tried += len(moves)
        return winners

    def _confirm(self, graph: CallGraph, winners: Winners, like: Snapshot) -> None:
        """Builds the winners, which come best first, and keeps them if the whole got smaller."""
        moves: Sequence[Move] = list(winners)
        rescues = 0
        while moves:
            like, moves = self._trials.build(graph, moves, like)
            if not moves:
                return
            if offenders := self.limits.offenders(like):
                dropped = {move for move in moves if offenders & move.touched} or _weaker(moves)
            elif like.total >= self.current.total:
                dropped = _disappointing(graph, like, moves)
            elif self.current is self.best and (complaint := self.builder.complaint(like)):
                moves = self._trials.without_culprit(graph, moves, complaint, checked=True)
                continue
            else:
                self._adopt(like, {move: winners[move] for move in moves})
                return
            rescues += 1
            if rescues > _RESCUES:
                dropped = set(moves)
            for move in filter(dropped.__contains__, moves):
                self.experience.record(graph, move, 0)
            moves = [move for move in moves if move not in dropped]

    def _adopt(self, trial: Snapshot, winners: Winners) -> None:
        for move, growth in winners.items():
            undoing = {choice: not inline for choice, inline in move.flips.items()}
            self.experience.expect(undoing, -growth)
        self.kept = len(winners)
        if self.current is self.best:
            self.best = trial
        self.current = trial

    def _restart(self, graph: CallGraph, proposer: Proposer, random: np.random.Generator) -> None:
        """Forces the least harmful moves all over the project, to descend again from there."""
        progress, growth = self.progress, self.experience.last_growth
        progress.stalled = False
        progress.fruitless_restarts += 1
        moves = [move for move in proposer.moves(self._trials.by_caller) if 0 < growth(move) < 100]
        moves.sort(key=lambda move: growth(move) * random.lognormal(0, 1))
        chosen = _compatible(graph, moves)[: len(graph.live) // 20 + 2]
        trial, forced = self._trials.build(graph, chosen, self.current)
        if forced and not self.limits.offenders(trial):
            self.current, progress.restart_rounds = trial, _RESTART_ROUNDS
            progress.forced = sorted({callee for move in forced for callee in move.callees})

    def _go_on_with_restart(self) -> None:
        self.progress.forced = []
        self.progress.restart_rounds -= 1
        if not self.progress.restart_rounds:
            self._suggest(self.current.choices)
            self.current = self.best

    def _suggest(self, other: Choices) -> None:
        """Queues another solution region by region, so that only its better parts are taken."""
        graph, ours = CallGraph(self.best), self.best.choices
        moves = [
            make_move(graph, Kind.REGION, {choice: other.get(choice)})
            for choice in sorted({*ours, *other})
            if ours.get(choice) != other.get(choice)
        ]
        # A decision that only holds a call in place touches nothing, and `applied` brings it back.
        moves = [move for move in moves if move.touched - move.callees]
        self.progress.regions = [merged(group).flips for group in overlapping(moves)]


def _compatible(graph: CallGraph, moves: Sequence[Move]) -> list[Move]:
    """Moves can share a holder, but none may rewrite a function that an earlier one decides on."""
    decided: set[FunctionKey] = set()
    changed: set[FunctionKey] = set()
    chosen = []
    for move in moves:
        bodies = rewritten(graph, [move]) | move.callees
        if changed.isdisjoint(move.callees) and decided.isdisjoint(bodies):
            decided |= move.callees
            changed |= bodies
            chosen.append(move)
    return chosen


def _disappointing(graph: CallGraph, trial: Snapshot, moves: Sequence[Move]) -> set[Move]:
    """The weaker half of each group that did not shrink, or else of all."""
    groups = overlapping(moves)
    measured = growths(graph, trial, [merged(group) for group in groups])
    failed = [group for group, growth in zip(groups, measured, strict=True) if growth >= 0]
    return set().union(*map(_weaker, failed)) or _weaker(moves)


def _weaker(moves: Sequence[Move]) -> set[Move]:
    return set(moves[len(moves) // 2 :])
