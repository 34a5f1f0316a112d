"""Searching for the options of the whole program."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from es.optimizers.thompson import Thompson, ThompsonState
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.pruning import Pruner
from es.search.options.space import OptionChange, changed, changes_between, search_over
from es.search.trials import Trials

_BUILDS_PER_ROUND = 4
_PRUNING_SHARE = 0.15
_MOST_PRUNING_BUILDS = 100
_PATIENCE = 120  # Trials in a row without a gain end the search. A large batch counts as a round.


@dataclass(frozen=True)
class ProgramOptionsState:
    """Every set of options tried so far with its size, and how many since the last gain."""

    search: ThompsonState
    fruitless: int = 0


@dataclass(frozen=True, kw_only=True)
class ProgramOptionsPass:
    """A pass that fits a model to the builds so far, and builds the options that it favours."""

    options: Sequence[Option]
    seed: int = 0
    least_gain: int = 0  # The bytes that each changed option must save.
    name = "options"
    promise = 0.012

    def start(self, trials: Trials, earlier: Policy) -> ProgramOptionsState:
        baseline = [trials.project.baseline.linked_bytes]
        return ProgramOptionsState(self._search(trials).tell(ThompsonState(), [{}], baseline))

    def can_go_on(self, state: ProgramOptionsState, trials: Trials) -> bool:
        return bool(self.options) and state.fruitless < _PATIENCE and trials.meter.allows(1)

    def is_midway(self, state: ProgramOptionsState) -> bool:
        return False

    def round(self, state: ProgramOptionsState, trials: Trials) -> ProgramOptionsState:
        """The first round is one build, of the prior's best guess, so that a result comes early."""
        known, fruitless = self._caught_up(state.search, trials), state.fruitless
        is_first = len(state.search.observations) == 1
        left = 1 if is_first else max(_BUILDS_PER_ROUND, trials.meter.batch_size)
        while left and (count := trials.meter.next_batch(left)):
            search, before = self._search(trials), trials.best
            if not (asked := search.ask(known, count)):
                return ProgramOptionsState(known, _PATIENCE)
            known = search.tell(known, asked, self.try_all(asked, trials))
            fruitless = fruitless + min(count, _BUILDS_PER_ROUND) if trials.best is before else 0
            left -= count
        return ProgramOptionsState(known, fruitless)

    def reserve(self, trials: Trials) -> int:
        share = math.floor(_PRUNING_SHARE * trials.meter.affordable_builds())
        return min(share, _MOST_PRUNING_BUILDS) if self.options else 0

    def finish(self, state: ProgramOptionsState, trials: Trials) -> None:
        """Drops the options that are not missed, and notes what each of the others saves."""
        effects = self._search(trials).effects(self._caught_up(state.search, trials))
        options = self._searched(trials.best.policy.options)
        percent = {n: effects[n][v].mean for n, v in options.items() if v in effects.get(n, ())}
        pruner = Pruner(sorted(percent, key=lambda name: -percent[name]))
        while pruner.waiting and (count := trials.meter.next_batch()):
            _leave_out(pruner, count, trials)
        size = trials.best.linked_bytes
        trials.option_savings = {f"{n}={options[n]}": saved for n, saved in pruner.savings.items()}
        trials.option_estimates = {
            f"{name}={options[name]}": max(round(-percent[name] / 100 * size), 0)
            for name in pruner.waiting
        }

    def encode(self, state: ProgramOptionsState) -> Checkpoint:
        return Checkpoint({self.name: [state.search.to_json(), state.fruitless]})

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> ProgramOptionsState:
        with contextlib.suppress(KeyError):  # A run may gain a lever when it resumes.
            search, fruitless = checkpoint.values[self.name]
            return ProgramOptionsState(ThompsonState.from_json(search), fruitless)
        return self.start(trials, trials.best.policy)

    def _search(self, trials: Trials) -> Thompson:
        return search_over(self.options, trials, self.seed)

    def _searched(self, options: Mapping[str, str]) -> dict[str, str]:
        """An earlier policy may hold others, such as those that had consent. They stay."""
        names = {option.name for option in self.options}
        return {name: value for name, value in options.items() if name in names}

    def _caught_up(self, known: ThompsonState, trials: Trials) -> ThompsonState:
        best = trials.best
        return caught_up(
            self._search(trials), known, self._searched(best.policy.options), best.linked_bytes
        )

    def try_all(self, asked: Sequence[Mapping[str, str]], trials: Trials) -> list[int | None]:
        """The size under each set, or None if it fails. An option at fault is dropped."""
        best = trials.best
        changes = [changes_between(self._searched(best.policy.options), each) for each in asked]

        def policy_with(some: Sequence[OptionChange]) -> Policy:
            return replace(best.policy, options=changed(best.policy.options, some))

        def attempt(some: Sequence[OptionChange]) -> Build | int | str:
            """Only a winner is kept whole, since a large batch would fill the memory."""
            to_beat = best.linked_bytes - self.least_gain * len(some)
            built = trials.attempt(policy_with(some), best, to_beat=to_beat)
            is_loser = isinstance(built, Build) and built.linked_bytes >= to_beat
            return built.linked_bytes if isinstance(built, Build) and is_loser else built

        outcomes = trials.project.build_each(attempt, changes)
        sizes: list[int | None] = [each if isinstance(each, int) else None for each in outcomes]
        failures = {at: each for at, each in enumerate(outcomes) if isinstance(each, str)}
        winners = {at: each for at, each in enumerate(outcomes) if isinstance(each, Build)}
        for at in sorted(winners, key=lambda at: winners[at].linked_bytes):
            if trials.best is best and (failure := trials.accept(winners[at])):
                failures[at] = failure
            else:
                sizes[at] = winners[at].linked_bytes
        for at, failure in failures.items():
            if trials.dropped_options.keys().isdisjoint(map(str, changes[at])):
                drop_culprit(changes[at], policy_with, failure, trials, checked=at in winners)
        return sizes


def _leave_out(pruner: Pruner, count: int, trials: Trials) -> None:
    """Builds without each of the next groups. Only one goes: two may cover for each other."""
    best, groups = trials.best, pruner.groups(count)
    fewer = [changed(best.policy.options, [OptionChange(n, None) for n in g]) for g in groups]
    builds = trials.attempt_all([replace(best.policy, options=each) for each in fewer], best)
    for group, built in zip(groups, builds, strict=True):
        growth = built.linked_bytes - best.linked_bytes if isinstance(built, Build) else 1
        if growth > 0:
            pruner.tell(growth, group)
        elif trials.best is best and isinstance(built, Build):
            pruner.tell(1 if trials.accept(built) else 0, group)


def caught_up(
    search: Thompson, known: ThompsonState, options: Mapping[str, str], size: float
) -> ThompsonState:
    """Starts a new era if another lever has changed the size under these options."""
    current = (o for o in known.observations if o.era == known.era)
    if any(o.choices == options and o.size == size for o in current):
        return known
    return search.rebase(known, options, size)


def drop_culprit(
    changes: Sequence[OptionChange],
    policy_with: Callable[[Sequence[OptionChange]], Policy],
    failure: str,
    trials: Trials,
    checked: bool,
) -> None:
    if not changes:
        return
    culprit = trials.change_at_fault(changes, policy_with, trials.best, failure, checked)
    if culprit and culprit.value is not None:
        trials.dropped_options[str(culprit)] = failure.partition("\n")[0].rstrip(":.")
