"""The search: rounds of trial builds, each ended by one build of the moves that paid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from es.policy.names import FunctionKey
from es.policy.policy import Network
from es.tuning.budget import Budget
from es.tuning.builder import Builder
from es.tuning.catalog import Choices
from es.tuning.graph import CallGraph
from es.tuning.limits import Limits
from es.tuning.moves import (
    Flips,
    Kind,
    Move,
    applied,
    growths,
    make_move,
    merged,
    overlapping,
    rewritten,
)
from es.tuning.packing import by_priority, pack
from es.tuning.proposals import Proposer
from es.tuning.ranking import Experience
from es.tuning.snapshot import Snapshot

_TRIALS_PER_ROUND = (3, 3, 4, 4, 5)  # In builds. Early rounds are short: the model is still poor.
_RESCUES = 2
_STALLED_GAIN = 0.0002
_RESTART_ROUNDS = 2
_FRUITLESS_RESTARTS = 2
_FAILED = 1000  # The growth noted for a move that could not be measured or is not allowed.


@dataclass
class Progress:
    """With the choices and the experience, all that a resume needs."""

    rounds: int = 0
    stalled: bool = False
    restart_rounds: int = 0  # Left before the search returns to its best.
    fruitless_restarts: int = 0
    forced: list[FunctionKey] = field(default_factory=list)  # A restart may not undo these at once.
    regions: list[Flips] = field(default_factory=list)  # Waiting for a try.


@dataclass
class Search:
    builder: Builder
    budget: Budget
    limits: Limits
    best: Snapshot
    current: Snapshot  # Differs from `best` only during a restart.
    seed: int = 0
    by_caller: bool = False
    least_gain: int = 1  # In bytes for each decision changed.
    advice: Mapping[FunctionKey, float] = field(
        default_factory=dict
    )  # From -1, never inline, to 1.
    experience: Experience = field(default_factory=Experience)
    progress: Progress = field(default_factory=Progress)
    say: Callable[[str], None] = lambda message: None
    tried: int = 0  # Moves of the last round.
    kept: int = 0

    @property
    def converged(self) -> bool:
        return self.progress.stalled and self.progress.fruitless_restarts >= _FRUITLESS_RESTARTS

    def can_go_on(self) -> bool:
        return not self.converged and self.budget.allows(2 * self.builder.build_cost)

    def run_round(self) -> None:
        progress, graph = self.progress, CallGraph(self.current)
        random = np.random.default_rng([self.seed, progress.rounds])
        forced = set(progress.forced)
        proposer = Proposer(
            graph, self.builder, lambda f: self.limits.is_free(f) and f not in forced
        )
        bets = [move for move in proposer.bets() if not self.experience.has_tried(move)]
        is_restart, before = progress.restart_rounds > 0, self.best.total
        self.tried = self.kept = 0
        if progress.stalled:
            self._restart(graph, proposer, random)
        elif len(bets) > len(graph.live) / 10:
            self._bet(graph, bets)
        else:
            self._confirm(graph, self._try(graph, proposer, random))
            if is_restart:
                self._go_on_with_restart()
            else:
                progress.stalled = before - self.best.total <= _STALLED_GAIN * before
                progress.fruitless_restarts *= self.best.total == before
        progress.rounds += 1

    def start_from(self, choices: Choices) -> None:
        """Starts from an earlier result or the builder's network, if that beats the baseline."""
        builder, baseline = self.builder, self.best
        start = builder.build(self.limits.within_fences(choices), baseline)
        is_sound = not (start.failures or self.limits.offenders(start))
        if is_sound and start.total < baseline.total and not builder.complaint(start):
            self.best = self.current = start
            return
        self.say(
            "That policy does not give a sound and smaller build here. The search starts from the "
            "compiler's decisions, and tries the policy's part by part."
        )
        builder.template = replace(builder.template, network=None)
        self.suggest(start)

    def take_advice(self, network: Network) -> None:
        """Moves that a learned policy would make are tried early. The result does not need it."""
        calls = CallGraph(self.builder.build_whole(self.best.choices, network)).calls_to
        self.advice = {
            callee: sum(votes) / len(votes)
            for callee, sites in calls.items()
            if (votes := [1 if site.inlined else -1 for site in sites if site.optional])
        }

    def suggest(self, other: Snapshot) -> None:
        """Queues another solution region by region, so that only its better parts are taken."""
        graph, ours = CallGraph(self.best), self.best.choices
        moves = [
            make_move(graph, Kind.REGION, {choice: other.choices.get(choice)})
            for choice in sorted({*ours, *other.choices})
            if ours.get(choice) != other.choices.get(choice)
        ]
        self.progress.regions = [merged(group).flips for group in overlapping(moves)]

    def _build(
        self, graph: CallGraph, moves: Sequence[Move], like: Snapshot, sites: bool = True
    ) -> Snapshot:
        return self.builder.build(applied(graph, moves, self.by_caller), like, sites)

    def _bet(self, graph: CallGraph, bets: Sequence[Move]) -> None:
        """Tries all at once, though they overlap. A bet is won if its function left the image."""
        trial = self._build(graph, bets, self.current)
        self.tried, won = len(bets), []
        for move in bets:
            if move.callees.isdisjoint(trial.sizes):
                won.append((min(move.guess, -1), move))
            else:
                self.experience.record(graph, move, move.added)
        self._confirm(graph, won, like=trial, compatible=True)
        for _, move in won:
            self.experience.record(graph, move, move.guess)

    def _try(
        self, graph: CallGraph, proposer: Proposer, random: np.random.Generator
    ) -> list[tuple[float, Move]]:
        """Measures the most promising moves, and returns those that paid, with their growth."""
        builder = self.builder
        regions = [make_move(graph, Kind.REGION, flips) for flips in self.progress.regions]
        moves = [*regions, *proposer.moves(self.by_caller)]
        moves = [
            m
            for m in moves
            if all(map(self.limits.is_free, m.callees)) and builder.modules_of(m.callees)
        ]
        self.progress.regions = []
        ranked = self.experience.rank(graph, proposer.callees, moves, self.advice, random)
        waiting = by_priority(ranked)
        trials = _TRIALS_PER_ROUND[min(self.progress.rounds, len(_TRIALS_PER_ROUND) - 1)]
        end = builder.runner.compiles + (trials - 0.5) * builder.build_cost
        winners: list[tuple[float, Move]] = []
        for _ in range(3 * trials):
            if builder.runner.compiles >= end or not self.budget.allows(2 * builder.build_cost):
                break
            batch = pack(waiting, builder.modules_of)
            if not batch:
                break
            tried = [each.move for each in batch]
            trial = self._build(graph, tried, self.current, sites=False)
            offenders = self.limits.offenders(trial)
            for each, growth in zip(batch, growths(graph, trial, tried), strict=True):
                if self._is_at_fault(each.move, trial, offenders):
                    self.experience.record(graph, each.move, _FAILED if growth else 0)
                elif growth < 0 and -growth < self.least_gain * len(each.move.flips):
                    self.experience.learn(graph, each, 0)
                else:
                    self.experience.learn(graph, each, growth)
                    if growth < 0:
                        winners.append((growth, each.move))
            self.tried += len(batch)
            # What a winner rewrites will be another function next round, so it can wait.
            stale = rewritten(graph, (move for _, move in winners))
            stale.update(callee for _, move in winners for callee in move.callees)
            done = set(tried)
            waiting = [
                e for e in waiting if e.move not in done and stale.isdisjoint(e.move.callees)
            ]
            if again := self.experience.rerank(waiting, random):
                waiting = by_priority(again)
        return winners

    def _is_at_fault(self, move: Move, trial: Snapshot, offenders: set[FunctionKey]) -> bool:
        failed = trial.failures.keys() & self.builder.modules_of(move.callees)
        return bool(failed or offenders & move.touched)

    def _confirm(
        self,
        graph: CallGraph,
        winners: Sequence[tuple[float, Move]],
        like: Snapshot | None = None,
        compatible: bool = False,
    ) -> None:
        """Builds the winners together, and keeps them if the whole got smaller."""
        expected = {move: growth for growth, move in sorted(winners, key=lambda won: won[0])}
        moves = list(expected) if compatible else _compatible(graph, list(expected))
        trial, rescues = like or self.current, 0
        while moves and rescues <= _RESCUES and self.budget.has_room(self.builder.build_cost):
            trial = self._build(graph, moves, trial)
            offenders = self.limits.offenders(trial)
            if trial.failures or offenders:
                blamed = [move for move in moves if self._is_at_fault(move, trial, offenders)]
                dropped = blamed[len(blamed) // 2 :] if trial.failures else blamed
                dropped, rescues = dropped or moves[len(moves) // 2 :], rescues + 1
            elif trial.total >= self.current.total:
                dropped, rescues = _disappointing(graph, trial, moves), rescues + 1
            elif self.current is self.best and (complaint := self.builder.complaint(trial)):
                dropped = self._banned_culprit(graph, moves, trial, complaint)
            else:
                self._adopt(trial, {move: expected[move] for move in moves})
                return
            for move in dropped:
                self.experience.record(graph, move, 0)
            moves = [move for move in moves if move not in set(dropped)]
        for move in moves if rescues else ():
            self.experience.record(graph, move, 0)

    def _banned_culprit(
        self, graph: CallGraph, moves: Sequence[Move], trial: Snapshot, complaint: str
    ) -> list[Move]:
        passing, failing = 0, len(moves)
        while failing - passing > 1:
            if not self.budget.allows(self.builder.build_cost):
                self.say(f"{complaint}\nThe budget ended before the decision at fault was found.")
                return list(moves)
            middle = (passing + failing) // 2
            trial = self._build(graph, moves[:middle], trial)
            if said := self.builder.complaint(trial):
                failing, complaint = middle, said
            else:
                passing = middle
        culprit = moves[passing]
        self.say(self.limits.ban(culprit.flips, complaint))
        return [move for move in moves if move.callees & culprit.callees]

    def _adopt(self, trial: Snapshot, expected: Mapping[Move, float]) -> None:
        for move, growth in expected.items():
            undoing = {choice: not inline for choice, inline in move.flips.items()}
            self.experience.expect(undoing, -growth)
        self.kept = len(expected)
        if self.current is self.best:
            self.best = trial
        self.current = trial

    def _restart(self, graph: CallGraph, proposer: Proposer, random: np.random.Generator) -> None:
        """Forces the least harmful moves all over the project, to descend again from there."""
        progress, growth = self.progress, self.experience.last_growth
        progress.stalled = False
        progress.fruitless_restarts += 1
        moves = [move for move in proposer.moves(self.by_caller) if 0 < growth(move) < 100]
        order = np.argsort([growth(move) * random.lognormal(0, 1) for move in moves], kind="stable")
        forced = _compatible(graph, [moves[index] for index in order])[: len(graph.live) // 20 + 2]
        if not forced:
            return
        trial = self._build(graph, forced, self.current)
        if not trial.failures and not self.limits.offenders(trial):
            self.current, progress.restart_rounds = trial, _RESTART_ROUNDS
            progress.forced = sorted({callee for move in forced for callee in move.callees})

    def _go_on_with_restart(self) -> None:
        self.progress.forced = []
        self.progress.restart_rounds -= 1
        if not self.progress.restart_rounds:
            self.suggest(self.current)
            self.current = self.best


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


def _disappointing(graph: CallGraph, trial: Snapshot, moves: Sequence[Move]) -> list[Move]:
    """The weaker half of each group that did not shrink, or else of all. `moves` is best first."""
    groups = overlapping(moves)
    measured = growths(graph, trial, [merged(group) for group in groups])
    failed = [group for group, growth in zip(groups, measured, strict=True) if growth >= 0]
    return [move for group in failed or [list(moves)] for move in group[len(group) // 2 :]]
