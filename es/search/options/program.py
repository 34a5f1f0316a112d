"""Searching for the options of the whole program."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.thompson import Thompson, ThompsonState
from es.policy.options import Option
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.pruning import Pruner
from es.search.options.space import changed, changes_between, options_trial, search_over
from es.search.passes import (
    OptionChange,
    Steps,
    Trial,
    View,
    build,
    keep,
    keep_if_smaller,
    second_try,
)

_BUILDS_PER_ROUND = 4
_PRUNING_SHARE = 0.15
_MOST_PRUNING_BUILDS = 100
_ON_SAMPLE = "options on the sample"
_PATIENCE = 120  # Trials in a row without a gain end the search. A large batch counts as a round.


@dataclass(frozen=True)
class ProgramOptionsState:
    """Every set of options tried so far with its size, and how many since the last gain."""

    search: ThompsonState
    fruitless: int = 0
    on_sample: ThompsonState = field(default_factory=ThompsonState)  # Only for a large program.


@dataclass(frozen=True, kw_only=True)
class ProgramOptionsPass:
    """A pass that fits a model to the builds so far, and builds the options that it favours."""

    options: Sequence[Option]
    seed: int = 0
    least_gain: int = 0  # The bytes that each changed option must save.
    name = "options"
    promise = 0.012

    def start(self, view: View, stored: Checkpoint) -> ProgramOptionsState:
        if self.name in stored.values:
            search, fruitless = stored.values[self.name]
            state = ProgramOptionsState(ThompsonState.from_json(search), fruitless)
            if on_sample := stored.values.get(_ON_SAMPLE):
                return replace(state, on_sample=ThompsonState.from_json(on_sample))
            return state
        baseline = [view.project.baseline.linked_bytes]
        return ProgramOptionsState(self._search(view).tell(ThompsonState(), [{}], baseline))

    def can_go_on(self, state: ProgramOptionsState, view: View) -> bool:
        return bool(self.options) and state.fruitless < _PATIENCE and view.meter.allows(1)

    def round(self, state: ProgramOptionsState, view: View) -> Steps[ProgramOptionsState]:
        """The first round is one build, of the prior's best guess, so that a result comes early."""
        known, fruitless = self._caught_up(state.search, view), state.fruitless
        is_first = len(state.search.observations) == 1
        left = 1 if is_first else max(_BUILDS_PER_ROUND, view.meter.batch_size)
        while left and (count := view.meter.next_batch(left)):
            search, before = self._search(view), view.best
            if not (asked := search.ask(known, count)):
                return ProgramOptionsState(known, _PATIENCE)
            known = yield from self._after_trying(known, asked, view)
            fruitless = fruitless + min(count, _BUILDS_PER_ROUND) if view.best is before else 0
            left -= count
        return ProgramOptionsState(known, fruitless)

    def reserve(self, view: View) -> int:
        share = math.floor(_PRUNING_SHARE * view.meter.affordable_builds())
        return min(share, _MOST_PRUNING_BUILDS) if self.options else 0

    def finish(self, view: View) -> Steps[None]:
        """Drops the options that are not missed, and notes what each of the others saves."""
        effects = self._search(view).effects(self._caught_up(view.states[self.name].search, view))
        options = self._searched(view.best.policy.options)
        percent = {n: effects[n][v].mean for n, v in options.items() if v in effects.get(n, ())}
        pruner = Pruner(sorted(percent, key=lambda name: -percent[name]))
        while pruner.waiting and (count := view.meter.next_batch()):
            yield from _leave_out(pruner, count, view)
        size = view.best.linked_bytes
        view.measured.option_savings = {
            f"{n}={options[n]}": saved for n, saved in pruner.savings.items()
        }
        view.measured.option_estimates = {
            f"{name}={options[name]}": max(round(-percent[name] / 100 * size), 0)
            for name in pruner.waiting
        }

    def checkpoint(self, state: ProgramOptionsState) -> Checkpoint:
        own = [state.search.to_json(), state.fruitless]
        return Checkpoint({self.name: own, _ON_SAMPLE: state.on_sample.to_json()})

    def _search(self, view: View) -> Thompson:
        return search_over(self.options, view, self.seed)

    def _searched(self, options: Mapping[str, str]) -> dict[str, str]:
        """An earlier policy may hold others, such as those that had consent. They stay."""
        names = {option.name for option in self.options}
        return {name: value for name, value in options.items() if name in names}

    def _caught_up(self, known: ThompsonState, view: View) -> ThompsonState:
        best = view.best
        return caught_up(
            self._search(view), known, self._searched(best.policy.options), best.linked_bytes
        )

    def _after_trying(
        self, known: ThompsonState, asked: Sequence[Mapping[str, str]], view: View
    ) -> Steps[ThompsonState]:
        """Builds each set, and keeps the smallest that passes, if need be without what fails."""
        best, trials = view.best, []
        for options in asked:
            changes = changes_between(self._searched(best.policy.options), options)
            to_beat = best.linked_bytes - self.least_gain * len(changes)
            trials.append(replace(options_trial(best, changes), to_beat=to_beat))
        outcomes = yield from build(*trials)
        builds = {at: each for at, each in enumerate(outcomes) if isinstance(each, Build)}
        for at in sorted(builds, key=lambda at: builds[at].linked_bytes):
            is_winner = view.best is best and builds[at].linked_bytes < trials[at].to_beat
            if is_winner and (failure := (yield from keep(trials[at], builds[at]))):
                del builds[at]
                yield from keep_if_smaller(second_try(trials[at], failure), view)
        tried = [*asked]
        sizes = [builds[at].linked_bytes if at in builds else None for at in range(len(trials))]
        if view.best is not best and view.best.linked_bytes not in sizes:
            tried.append(self._searched(view.best.policy.options))
            sizes.append(view.best.linked_bytes)
        return self._search(view).tell(known, tried, sizes)


def _leave_out(pruner: Pruner, count: int, view: View) -> Steps[None]:
    """Builds without each of the next groups. Only one goes: two may cover for each other."""
    best, groups = view.best, pruner.groups(count)
    fewer = [changed(best.policy.options, [OptionChange(n, None) for n in g]) for g in groups]
    trials = [Trial.of(replace(best.policy, options=each), best) for each in fewer]
    for group, trial, built in zip(groups, trials, (yield from build(*trials)), strict=True):
        growth = built.linked_bytes - best.linked_bytes if isinstance(built, Build) else 1
        if growth > 0:
            pruner.tell(growth, group)
        elif view.best is best and isinstance(built, Build):
            pruner.tell(1 if (yield from keep(trial, built)) else 0, group)


def caught_up(
    search: Thompson, known: ThompsonState, options: Mapping[str, str], size: float
) -> ThompsonState:
    """Starts a new era if another lever has changed the size under these options."""
    current = (o for o in known.observations if o.era == known.era)
    if any(o.choices == options and o.size == size for o in current):
        return known
    return search.rebase(known, options, size)
