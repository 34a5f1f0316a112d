"""Searching for the options of the whole program."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.thompson import Thompson, ThompsonState
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.level import SMALLEST_LEVEL
from es.search.options.pruning import Pruner
from es.search.options.short_list import ShortListSearch, fixed_options
from es.search.options.space import changed, changes_between, options_trial, search_over
from es.search.passes import (
    UNAFFORDABLE,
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
_MEASURING_SHARE = 1 / 3  # The most of a budget that goes to measuring every option alone.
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
    promise: float = 0.012
    name = "options"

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
        is_open = bool(self.options) and self._room(view) != 0 and state.fruitless < _PATIENCE
        return is_open and view.meter.allows(1)

    def round(self, state: ProgramOptionsState, view: View) -> Steps[ProgramOptionsState]:
        """The first round is one build, of the prior's best guess, so that a result comes early."""
        known, fruitless = self._caught_up(state.search, view), state.fruitless
        is_first = len(state.search.observations) == 1
        left = 1 if is_first else max(_BUILDS_PER_ROUND, view.meter.batch_size)
        # A start from -Oz alone is no reason to forgo that guess.
        held = view.best.policy.options.keys() - fixed_options(view)
        is_guess = is_first and held == {SMALLEST_LEVEL.name}
        while left and (count := view.meter.next_batch(left)):
            search, before = self._search(view), view.best
            if not (asked := search.ask(state.search if is_guess else known, count)):
                return ProgramOptionsState(known, _PATIENCE)
            known = yield from self._after_trying(known, asked, view)
            fruitless = fruitless + min(count, _BUILDS_PER_ROUND) if view.best is before else 0
            left -= count
        return ProgramOptionsState(known, fruitless)

    def reserve(self, view: View) -> int:
        builds = view.meter.affordable_builds()
        if not self.options:
            return 0
        if (room := self._room(view)) is not None:
            return min(room, builds // 2)
        usual = min(math.floor(_PRUNING_SHARE * builds), _MOST_PRUNING_BUILDS)
        one_each = len(self._searched(view.best.policy.options).keys() - fixed_options(view))
        return max(usual, one_each) if one_each <= _MEASURING_SHARE * builds else usual

    def finish(self, view: View) -> Steps[None]:
        """Drops the options that are not missed, and notes what each of the others saves."""
        effects = self._search(view).effects(self._caught_up(view.states[self.name].search, view))
        options, meter = view.best.policy.options, view.meter
        percent = {
            name: effects.get(name, {}).get(options[name], [0.0])[0]
            for name in options
            if name not in fixed_options(view)
        }
        pruner = Pruner(sorted(percent, key=lambda name: -percent[name]))
        # The figures of a short list are worth a late finish.
        promised = 0 if view.max_options is None else self.reserve(view)
        while pruner.waiting:
            # A batch wastes a build on each option that could go, but the first.
            most = meter.batch_size if meter.allows(2 * len(pruner.waiting)) else 1
            count = meter.next_batch(most) or int(promised > 0 and meter.has_room(1))
            if view.max_options is not None or meter.allows(len(pruner.waiting)):
                pruner.go_singly()
            if not (count and (tried := (yield from _leave_out(pruner, count, view)))):
                break
            promised -= tried
        view.measured.option_savings = {
            f"{name}={options[name]}": saved
            for name, saved in pruner.savings.items()
            if name not in view.measured.needed_options
        }

    def checkpoint(self, state: ProgramOptionsState) -> Checkpoint:
        own = [state.search.to_json(), state.fruitless]
        return Checkpoint({self.name: own, _ON_SAMPLE: state.on_sample.to_json()})

    def _search(self, view: View) -> Thompson:
        if (room := self._room(view)) is None:
            return search_over(self.options, view, self.seed)
        fixed = fixed_options(view)
        free = [option for option in self.options if option.name not in fixed]
        return ShortListSearch(search_over(free, view, self.seed).prior, self.seed, most=room)

    def _room(self, view: View) -> int | None:
        """How many options this pass may set. It adds none that the budget could not measure."""
        if view.max_options is None:
            return None
        held, fixed = view.best.policy.options, fixed_options(view)
        own = self._searched(held).keys() - fixed
        measurable = max(int(_MEASURING_SHARE * view.meter.affordable_builds()), len(own), 1)
        return min(max(view.max_options - len(fixed | held.keys() - own), 0), measurable)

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


def _leave_out(pruner: Pruner, count: int, view: View) -> Steps[int]:
    """Builds without each of the next groups, and returns how many the budget allowed.

    Only one group goes, since two may cover for each other.
    """
    best, groups, needed = view.best, pruner.groups(count), view.measured.needed_options
    trials = [Trial.of(_without(best.policy, group), best) for group in groups]
    outcomes = [each for each in (yield from build(*trials)) if each is not UNAFFORDABLE]
    for group, trial, built in zip(groups, trials, outcomes, strict=False):
        if isinstance(built, Build) and built.linked_bytes > best.linked_bytes:
            needed.difference_update(group if len(group) == 1 else ())
            pruner.tell(built.linked_bytes - best.linked_bytes, group)
        elif isinstance(built, Build) and view.best is not best:
            continue
        elif isinstance(built, Build) and not (yield from keep(trial, built)):
            pruner.tell(0, group)
        else:
            needed.update(group if len(group) == 1 else ())
            pruner.tell(1, group)
    if view.best is not best:
        pruner.measure_again()
    return len(outcomes)


def _without(policy: Policy, names: Sequence[str]) -> Policy:
    """A file that did without one of these options no longer needs to say so."""
    by_file = {
        file: {n: value for n, value in own.items() if value is not None or n not in names}
        for file, own in policy.file_options.items()
    }
    return replace(
        policy,
        options=changed(policy.options, [OptionChange(name, None) for name in names]),
        file_options={file: own for file, own in by_file.items() if own},
    )


def caught_up(
    search: Thompson, known: ThompsonState, options: Mapping[str, str], size: float
) -> ThompsonState:
    """Starts a new era if another lever has changed the size under these options."""
    current = (o for o in known.observations if o.era == known.era)
    if any(o.choices == options and o.size == size for o in current):
        return known
    return search.rebase(known, options, size)
