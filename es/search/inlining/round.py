"""One round of the search: trial builds of moves, ended by one build of those that paid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from es.errors import InputError
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.project import Project
from es.search.inlining.moves import (
    Kind,
    Move,
    applied,
    compatible,
    growths,
    make_move,
    merged,
    overlapping,
    regions_toward,
    rewritten,
)
from es.search.inlining.packing import by_priority, pack_many
from es.search.inlining.proposals import Proposer
from es.search.inlining.ranking import RankedMove
from es.search.inlining.state import InliningState
from es.search.passes import (
    Rejection,
    Steps,
    Trial,
    View,
    build,
    keep,
)

_TRIALS_PER_ROUND = (3, 3, 4, 4, 5)  # In builds. Early rounds are short: the model is still poor.
_RESCUES = 2
_REPAIR_COST = 0.4  # Of a rescue: dropping the few moves that break a rule nearly always works.
_STALLED_GAIN = 0.0002
_RESTART_ROUNDS = 2
_FORBIDDEN = 1000  # The growth noted for a move that passes a limit.

# For each callee of a build, a leaning from -1, never to inline it, to 1.
Adviser = Callable[[CallGraph], Mapping[FunctionKey, float]]
Winners = dict[Move, float]  # With the growth, below zero, that each is expected to bring.


@dataclass
class Obedience:
    """Whether a build has shown that the compiler does as it is asked."""

    is_shown: bool = False

    def require(self, built: Build, project: Project) -> None:
        """Compares what was asked with what was done, where the compiler had chosen otherwise."""
        if self.is_shown:
            return
        usual = {site[:3] for sites in project.baseline.calls().values() for site in sites}
        outcomes = [
            site.inlined == asked
            for part in built.parts
            for sites in part.calls.values()
            for site in sites
            if site.decidable
            and (asked := part.policy.decisions.callees.get(site.callee)) is not None
            and (site.caller, site.callee) not in part.policy.decisions.pairs
            and (site.caller, site.callee, asked) not in usual
        ]
        self.is_shown = any(outcomes)
        if outcomes and not self.is_shown:
            raise InputError(
                f"{project.compiler.path} ignores decisions by name: none of "
                f"{len(outcomes)} calls went as asked.",
                f"Use a stock {project.compiler.name}.",
            )


class Round:
    """The work of one round. A move must save `least_gain` bytes for each decision it changes."""

    def __init__(
        self,
        state: InliningState,
        view: View,
        *,
        seed: int,
        by_caller: bool,
        least_gain: int,
        obedience: Obedience,
        adviser: Adviser,
    ) -> None:
        self._adviser = adviser
        self._state = replace(state, experience=state.experience.copy(), tried=0, kept=0)
        self._view, self._project, self._limits = view, view.project, view.limits
        self._by_caller, self._least_gain, self._obedience = by_caller, least_gain, obedience
        self._experience, self._start = self._state.experience, state.detour or view.best
        self._graph = CallGraph(self._start)
        self._random = np.random.default_rng([seed, state.rounds])
        forced = set(state.forced)
        self._proposer = Proposer(
            self._graph, self._project, lambda f: self._is_free(f) and f not in forced
        )

    def play(self) -> Steps[InliningState]:
        state, before = self._state, self._view.best.linked_bytes
        sure = [m for m in self._proposer.single_call_moves() if not self._experience.has_tried(m)]
        if state.stalled:
            yield from self._restart()
        elif len(sure) > len(self._graph.live) / 10:
            yield from self._try_together(sure)
        else:
            winners = yield from self._explore()
            moves = compatible(self._graph, sorted(winners, key=winners.__getitem__))
            yield from self._confirm({move: winners[move] for move in moves}, self._start)
            if state.restart_rounds:
                self._go_on_with_restart()
            elif (saved := before - self._view.best.linked_bytes) > 0:
                self._update(stalled=saved <= _STALLED_GAIN * before, fruitless_restarts=0)
            else:
                self._update(stalled=True)
        return replace(self._state, rounds=state.rounds + 1)

    def _update(self, **fields: Any) -> None:
        self._state = replace(self._state, **fields)

    def _is_free(self, function: FunctionKey) -> bool:
        return function not in self._limits.fixed_decisions and function not in self._state.banned

    def _try_together(self, moves: Sequence[Move]) -> Steps[None]:
        """Tries all at once, though they overlap. A move paid if its function is gone."""
        trial, made = yield from self._build(moves, self._start)
        self._update(tried=len(made))
        won = {move: min(move.guess, -1) for move in made if move.callees.isdisjoint(trial.sizes)}
        yield from self._confirm(dict(sorted(won.items(), key=lambda each: each[1])), trial)
        for move in moves:
            self._experience.record(self._graph, move, won.get(move, move.added))

    def _explore(self) -> Steps[Winners]:
        """Measures the most promising moves, one batch of trial builds after another."""
        project, graph, state = self._project, self._graph, self._state
        regions = [make_move(graph, Kind.REGION, flips) for flips in state.regions]
        self._update(regions=())
        moves = [
            move
            for move in [*regions, *self._proposer.moves(self._by_caller)]
            if all(map(self._is_free, move.callees)) and project.modules_of(move.callees)
        ]
        advice = self._adviser(graph)
        waiting = by_priority(
            self._experience.rank(graph, self._proposer.callees, moves, advice, self._random)
        )
        builds = _TRIALS_PER_ROUND[min(state.rounds, len(_TRIALS_PER_ROUND) - 1)]
        meter = self._view.meter
        width = meter.batch_size
        builds = max(round(builds / width), 1) * width
        end = project.runner.compiles + (builds - 0.5) * len(project.contributing_modules)
        winners: Winners = {}
        for _ in range((builds if meter.counts_links else 3 * builds) // width):
            if project.runner.compiles >= end:
                break
            modules_of = None if meter.counts_links else project.modules_of
            if not (packs := pack_many(waiting, modules_of, meter.next_batch(spare=1))):
                break
            winners |= yield from self._measure_all(packs)
            # What a winner rewrites will be another function next round, so it can wait.
            stale = rewritten(graph, winners).union(
                self._state.banned, *(m.callees for m in winners)
            )
            done = {each.move for batch in packs for each in batch}
            waiting = [
                e for e in waiting if e.move not in done and stale.isdisjoint(e.move.callees)
            ]
            if again := self._experience.rerank(waiting, self._random):
                waiting = by_priority(again)
        return winners

    def _measure_all(self, packs: Sequence[Sequence[RankedMove]]) -> Steps[Winners]:
        """Each pack of moves is one trial build."""
        moves = [[each.move for each in batch] for batch in packs]
        builds = yield from build(*(self._trial(each, self._start, False) for each in moves))
        winners: Winners = {}
        for batch, tried, built in zip(packs, moves, builds, strict=True):
            if isinstance(built, Build):
                self._obedience.require(built, self._project)
                winners |= self._learn(batch, built, tried)
            else:
                rest: Sequence[Move] = self._without_culprit(tried, built)
                again, rest = yield from self._build(rest, self._start, call_sites=False)
                winners |= self._learn(batch, again, rest)
        return winners

    def _learn(self, batch: Sequence[RankedMove], trial: Build, moves: Sequence[Move]) -> Winners:
        graph, ranked = self._graph, {each.move: each for each in batch}
        at_fault = self._limits.functions_at_fault(trial)
        winners: Winners = {}
        for move, growth in zip(moves, growths(graph, trial, moves), strict=True):
            if at_fault & move.touched:
                self._experience.record(graph, move, _FORBIDDEN)
            elif -growth >= self._least_gain * len(move.flips):
                self._experience.learn(graph, ranked[move], growth)
                winners[move] = growth
            else:
                self._experience.learn(graph, ranked[move], max(growth, 0))
        self._update(tried=self._state.tried + len(moves))
        return winners

    def _confirm(self, winners: Winners, trial: Build) -> Steps[None]:
        """Builds the winners, which come best first, and keeps them if the whole got smaller."""
        moves: Sequence[Move] = list(winners)
        rescues = 0.0
        while moves:
            trial, moves = yield from self._build(moves, trial)
            if not moves:
                return
            if at_fault := self._limits.functions_at_fault(trial):
                dropped = {move for move in moves if at_fault & move.touched} or _weaker(moves)
            elif trial.linked_bytes >= self._start.linked_bytes:
                dropped = disappointing(self._graph, trial, moves)
            elif not self._state.detour and (
                failure := (yield from keep(self._trial(moves, self._start), trial))
            ):
                moves = self._without_culprit(moves, failure)
                continue
            else:
                self._note_kept(trial, {move: winners[move] for move in moves})
                return
            rescues += _REPAIR_COST if at_fault and 4 * len(dropped) < len(moves) else 1
            if rescues > _RESCUES:
                dropped = set(moves)
            for move in filter(dropped.__contains__, moves):
                self._experience.record(self._graph, move, 0)
            moves = [move for move in moves if move not in dropped]

    def _note_kept(self, trial: Build, winners: Winners) -> None:
        for move, growth in winners.items():
            undoing = {choice: not inline for choice, inline in move.flips.items()}
            self._experience.expect(undoing, -growth)
        self._update(kept=len(winners), detour=self._state.detour and trial)

    def _restart(self) -> Steps[None]:
        """Forces the least harmful moves all over the project, to descend again from there."""
        growth = self._experience.last_growth
        self._update(stalled=False, fruitless_restarts=self._state.fruitless_restarts + 1)
        moves = [move for move in self._proposer.moves(self._by_caller) if 0 < growth(move) < 100]
        moves.sort(key=lambda move: growth(move) * self._random.lognormal(0, 1))
        chosen = compatible(self._graph, moves)[: len(self._graph.live) // 20 + 2]
        trial, made = yield from self._build(chosen, self._start)
        if made and not self._limits.functions_at_fault(trial):
            forced = sorted({callee for move in made for callee in move.callees})
            self._update(detour=trial, restart_rounds=_RESTART_ROUNDS, forced=forced)

    def _go_on_with_restart(self) -> None:
        self._update(forced=(), restart_rounds=self._state.restart_rounds - 1)
        if not self._state.restart_rounds and (detour := self._state.detour):
            self._update(detour=None, regions=regions_toward(detour.choices, self._view.best))

    def _policy_with(self, moves: Sequence[Move]) -> Policy:
        choices = applied(self._graph, moves, self._by_caller)
        return replace(self._start.policy, decisions=Decisions.of(choices))

    def _trial(self, moves: Sequence[Move], reuse_from: Build, call_sites: bool = True) -> Trial:
        call_sites |= not self._obedience.is_shown
        return Trial(moves, self._policy_with, reuse_from, call_sites)

    def _build(
        self, moves: Sequence[Move], reuse_from: Build, call_sites: bool = True
    ) -> Steps[tuple[Build, Sequence[Move]]]:
        """The build, and the moves that are in it. With none left, it is the round's first."""
        while moves:
            (built,) = yield from build(self._trial(moves, reuse_from, call_sites))
            if isinstance(built, Build):
                self._obedience.require(built, self._project)
                return built, moves
            moves = self._without_culprit(moves, built)
        return self._start, []

    def _without_culprit(self, moves: Sequence[Move], failure: Rejection) -> list[Move]:
        """No later move may decide on the functions of the one at fault."""
        if failure.culprit is None:
            return []
        self._update(banned=self._state.banned | failure.culprit.callees)
        return [move for move in moves if move.callees.isdisjoint(self._state.banned)]


def disappointing(graph: CallGraph, trial: Build, moves: Sequence[Move]) -> set[Move]:
    """The weaker half of each group that did not shrink, or else of all."""
    groups = overlapping(moves)
    measured = growths(graph, trial, [merged(group) for group in groups])
    failed = [group for group, growth in zip(groups, measured, strict=True) if growth >= 0]
    return set().union(*map(_weaker, failed)) or _weaker(moves)


def _weaker(moves: Sequence[Move]) -> set[Move]:
    return set(moves[len(moves) // 2 :])
