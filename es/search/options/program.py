"""Searching for the options of the whole program."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.effects import Observation
from es.optimizers.thompson import SURE_CHANGES, Thompson, ThompsonState
from es.policy.options import Option, in_compile
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.groups import FunctionGroups, groups_of
from es.search.options.level import SMALLEST_LEVEL
from es.search.options.pruning import prune
from es.search.options.short_list import ShortListSearch, fixed_options
from es.search.options.space import changes_between, options_trial, search_over
from es.search.passes import (
    UNAFFORDABLE,
    Scouted,
    Steps,
    Trial,
    View,
    build,
    keep,
    keep_if_smaller,
    scouted,
    second_try,
)

_BUILDS_PER_ROUND, _WAVES = 4, 3  # A round has so many trials, or so many batches of them.
_NARROW_BATCH = 4
_PRUNING_SHARE = 0.1
_MOST_PRUNING_BUILDS = 100
_MEASURING_SHARE = 1 / 3  # The most of a budget that goes to measuring every option alone.
_ON_SAMPLE = "options on the sample"
_PATIENCE = 120  # Trials in a row without a gain end the search.


@dataclass(frozen=True)
class ProgramOptionsState:
    """Every set of options tried so far with its size, and how many since the last gain."""

    search: ThompsonState
    fruitless: float = 0
    on_sample: ThompsonState = field(default_factory=ThompsonState)  # Only for a large program.


@dataclass(frozen=True)
class _ScoutingTrial(Trial):
    era: int = 0  # The one in which it began.


@dataclass(frozen=True, kw_only=True)
class ProgramOptionsPass:
    """A pass that fits a model to the builds so far, and builds the options that it favours.

    It is the run's `Scout` too.
    """

    options: Sequence[Option]
    seed: int = 0
    least_gain: int = 0  # The bytes that each changed option must save.
    promise: float = 0.002
    name = "options"

    def start(self, view: View, stored: Checkpoint) -> ProgramOptionsState:
        if self.name in stored.values:
            search, fruitless = stored.values[self.name]
            state = ProgramOptionsState(ThompsonState.from_json(search), fruitless)
            if on_sample := stored.values.get(_ON_SAMPLE):
                return replace(state, on_sample=ThompsonState.from_json(on_sample))
            return state
        baseline = [view.project.baseline.linked_bytes]
        known = self._search(view).tell(ThompsonState(), [{}], baseline)
        if unsound := self._searched(view.unsound_guess):
            known = known.after(Observation(unsound, None, is_sound=False))
        return ProgramOptionsState(known)

    def can_go_on(self, state: ProgramOptionsState, view: View) -> bool:
        return self._is_open(state, view) and view.meter.allows(1)

    def round(self, state: ProgramOptionsState, view: View) -> Steps[ProgramOptionsState]:
        """Without a first guess, the first round is one build of the prior's best guess."""
        if self._awaits_guess(state, view):
            # A start from -Oz alone is no reason to forgo that guess.
            if not (asked := self._search(view).ask(state.search)):
                return replace(state, fruitless=_PATIENCE)
            return replace(
                state, search=(yield from self._after_trying(state.search, asked[0], view))
            )
        batch, fruitless, tried = view.meter.batch_size, state.fruitless, 0
        while landed := (yield from scouted(max(_BUILDS_PER_ROUND, _WAVES * batch))):
            before, tried = view.best, tried + len(landed)
            yield from self._keep_smallest(landed, view)
            # A wide batch counts as a narrow one, since its trials do not learn from each other.
            fruitless += len(landed) * min(_NARROW_BATCH / batch, 1)
            fruitless *= view.best is before
        if not tried and view.meter.allows(1):  # Every set of options has been tried.
            fruitless = _PATIENCE
        return replace(view.states[self.name], fruitless=fruitless)

    def can_scout(self, view: View) -> bool:
        state = view.states[self.name]
        return self._is_open(state, view) and not self._awaits_guess(state, view)

    def fills_two_slots(self, view: View) -> bool:
        return view.project.lto == "full"

    def next_trials(self, view: View, flying: Sequence[Trial], count: int) -> list[Trial]:
        if not self.can_scout(view):
            return []
        state, start = view.states[self.name], self._searched(view.best.policy.options)
        known = self._caught_up(state.search, view)
        view.states[self.name] = replace(state, search=known)
        asked = self._search(view).ask(known, count, start, list(map(self._choices, flying)))
        trials: list[Trial] = [
            _ScoutingTrial(**vars(self._trial(each, view)), era=known.era) for each in asked
        ]
        # Once a rule has been broken, even a larger build is worth checking, to learn the cause.
        is_fragile = any(each.is_sound is False for each in known.observations)
        if is_fragile and view.meter.batch_size <= _NARROW_BATCH:
            return [replace(trial, to_beat=math.inf) for trial in trials]
        return trials

    def learn(self, view: View, landed: Sequence[Scouted]) -> None:
        state, groups, told = view.states[self.name], groups_of(view.project), []
        for place, (trial, built) in enumerate(sorted(landed, key=_size)):
            assert isinstance(trial, _ScoutingTrial)
            is_sound = _keeps_rules(built, view) if place < _NARROW_BATCH else None
            told.append(self._observation(trial, built, groups, trial.era, is_sound))
        view.states[self.name] = replace(state, search=state.search.after(*told))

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
        """Takes what the last trials have shown. Then it drops the options that are not missed,
        and notes what each of the others saves."""
        known, start = view.states[self.name].search, self._searched(view.best.policy.options)
        has_learnt = any(each.growths for each in known.observations)
        is_open = has_learnt and view.max_options is None and view.meter.allows(1)
        if is_open and (surest := self._search(view).surest(known, start)) != start:
            known = yield from self._after_trying(known, surest, view)
        effects = self._search(view).effects(known)
        options = view.best.policy.options
        percent = {
            name: effects.get(name, {}).get(options[name], [0.0])[0]
            for name in options
            if name not in fixed_options(view)
        }
        # The figures of a short list are worth a late finish.
        promised = 0 if view.max_options is None else self.reserve(view)
        yield from prune(sorted(percent, key=lambda name: -percent[name]), promised, view)

    def checkpoint(self, state: ProgramOptionsState) -> Checkpoint:
        own = [state.search.to_json(), state.fruitless]
        return Checkpoint({self.name: own, _ON_SAMPLE: state.on_sample.to_json()})

    def _is_open(self, state: ProgramOptionsState, view: View) -> bool:
        return bool(self.options) and self._room(view) != 0 and state.fruitless < _PATIENCE

    def _awaits_guess(self, state: ProgramOptionsState, view: View) -> bool:
        held = view.best.policy.options.keys() - fixed_options(view) - {SMALLEST_LEVEL.name}
        return len(state.search.observations) == 1 and not held

    def _search(self, view: View) -> Thompson:
        room, lto = self._room(view), view.project.lto
        fixed = set() if room is None else fixed_options(view)
        free = [option for option in self.options if option.name not in fixed]
        search = replace(
            search_over(free, view, self.seed),
            part_bytes=groups_of(view.project).part_bytes,
            # With LTO, a trial that changes none of these takes only a link.
            costly={option.name for option in free if lto and in_compile(option, lto)},
        )
        return search if room is None else ShortListSearch(**vars(search), most=room)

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

    def _choices(self, trial: Trial) -> dict[str, str]:
        return self._searched(trial.policy_with(trial.changes).options)

    def _trial(self, options: Mapping[str, str], view: View) -> Trial:
        best = view.best
        changes = changes_between(self._searched(best.policy.options), options)
        to_beat = best.linked_bytes - self.least_gain * len(changes)
        return replace(options_trial(best, changes), to_beat=to_beat)

    def _observation(
        self,
        trial: Trial,
        built: object,
        groups: FunctionGroups,
        era: int,
        is_sound: bool | None = None,
    ) -> Observation:
        if not (isinstance(built, Build) and (base := trial.reuse_from)):
            return Observation(self._choices(trial), None, era)
        growths = groups.growths(base.sizes, built.sizes, built.linked_bytes - base.linked_bytes)
        start = self._searched(base.policy.options)
        return Observation(self._choices(trial), built.linked_bytes, era, start, growths, is_sound)

    def _after_trying(
        self, known: ThompsonState, options: Mapping[str, str], view: View
    ) -> Steps[ThompsonState]:
        """Builds one set by itself, outside the window."""
        (built,) = yield from build(trial := self._trial(options, view))
        if built is UNAFFORDABLE:
            return known
        groups, is_sound = groups_of(view.project), _keeps_rules(built, view)
        yield from self._keep_smallest([(trial, built)], view)
        return known.after(self._observation(trial, built, groups, known.era, is_sound))

    def _keep_smallest(self, landed: Sequence[tuple[Trial, object]], view: View) -> Steps[None]:
        """Keeps the smallest that passes, if need be without what fails."""
        best = view.best
        builds = [(trial, built) for trial, built in landed if isinstance(built, Build)]
        for made, built in sorted(builds, key=lambda pair: pair[1].linked_bytes):
            # Since this trial began, another may have become the best, or have shown a fault.
            trial = self._trial(self._choices(made), view)
            if view.best is not best or built.linked_bytes >= min(trial.to_beat, made.to_beat):
                continue
            is_sound = view.dropped_options.keys().isdisjoint(map(str, trial.changes))
            # Among many changes, later trials find the one at fault with no bisection.
            if isinstance(made, _ScoutingTrial) and len(trial.changes) > SURE_CHANGES:
                is_sound &= _keeps_rules(built, view) is not False
            is_sound &= view.limits.protections.applied(built.policy) == built.policy
            if is_sound and (failure := (yield from keep(trial, built))):
                yield from keep_if_smaller(second_try(trial, failure), view)


def _keeps_rules(built: object, view: View) -> bool | None:
    """None if that is unknown, or costs little, as when the files at fault can be spared."""
    if isinstance(built, Build) and built.image and view.project.is_lto:
        return not view.limits.functions_at_fault(built)
    return None


def _size(landed: Scouted) -> float:
    return landed.outcome.linked_bytes if isinstance(landed.outcome, Build) else math.inf


def caught_up(
    search: Thompson, known: ThompsonState, options: Mapping[str, str], size: float
) -> ThompsonState:
    """Starts a new era if another lever has changed the size under these options."""
    current = (o for o in known.observations if o.era == known.era)
    if any(o.choices == options and o.size == size for o in current):
        return known
    return search.rebase(known, options, size)
