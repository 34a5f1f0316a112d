"""Searching for each function's own options. One build tries another set in every function."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from es.binaries.symbols import demangled
from es.optimizers.blas import one_thread
from es.optimizers.part_effects import PartTrial, drawn_effects, scale_of, shared_mean
from es.policy.names import FunctionKey
from es.policy.option_prior import function_prior
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.runs.directory import Checkpoint
from es.search.passes import Rejection, Steps, Trial, View, build, keep, second_try

Setting = tuple[str, str]  # An option and its value.
Sets = Mapping[FunctionKey, frozenset[Setting]]  # All that holds in each function.
# A trial of one function: the settings that it took, those that it gave up, and its growth.
Outcome = tuple[Sequence[Setting], Sequence[Setting], float]

_MOST_FUNCTIONS = 5000  # The largest.
_LEAST_BYTES = 12
_TRIALS_PER_ROUND = (3, 5, 7, 9)  # Each round ends in one more build, of all that paid.
_FLIPS = (2, 8)  # The least and the most in one trial of a function.
_REMEMBERED = 64  # Trials of each function.
_PATIENCE = 4  # Rounds without a gain.
_PRUNING_SHARE, _MOST_PRUNING_BUILDS = 0.04, 8
_FORBIDDEN = 3  # The growth noted for a set that breaks a rule, in units of `scale_of`.


@dataclass(frozen=True)
class FunctionOptionsState:
    """Every function's latest trials, and the settings that broke a build."""

    outcomes: Mapping[FunctionKey, Sequence[Outcome]] = field(default_factory=dict)
    banned: frozenset[Setting] = frozenset()
    rounds: int = 0
    fruitless: int = 0


class _OptionsOf(NamedTuple):
    """A change that the loop can bisect to."""

    function: FunctionKey

    def __str__(self) -> str:
        return f"the options of {demangled(self.function.name)}"


@dataclass(frozen=True, kw_only=True)
class FunctionOptionsPass:
    """A pass for a compiler whose attributes set its options, and whose functions stand alone."""

    attributes: Sequence[str]
    seed: int = 0
    least_gain: int = 0  # The bytes that a function's new set must save.
    # The builds that other passes get first. What they change later undoes some of this one's luck.
    head_start: int = 0
    name = "options by function"
    promise = 0.003

    def searches(self, option: Option) -> bool:
        return f"{option.name}={option.values[0]}" in self.attributes

    def reaches_most_code(self, view: View) -> bool:
        """It goes by the plain build, so that a run which resumes gets the same answer."""
        sizes, catalog = view.project.baseline.sizes, view.project.catalog
        free = sizes.keys() & catalog.linkage.keys() - catalog.without_attributes
        return 2 * sum(sizes[function] for function in free) > sum(sizes.values())

    def start(self, view: View, stored: Checkpoint) -> FunctionOptionsState:
        listed, banned, rounds, fruitless = stored.values.get(self.name, [[], "", 0, 0])
        outcomes = {
            FunctionKey(*key): [(_settings(on), _settings(off), grown) for on, off, grown in own]
            for key, own in listed
        }
        return FunctionOptionsState(outcomes, frozenset(_settings(banned)), rounds, fruitless)

    def checkpoint(self, state: FunctionOptionsState) -> Checkpoint:
        listed = [
            [function, [(_text(on), _text(off), grown) for on, off, grown in own]]
            for function, own in state.outcomes.items()
        ]
        own = [listed, _text(sorted(state.banned)), state.rounds, state.fruitless]
        return Checkpoint({self.name: own})

    def can_go_on(self, state: FunctionOptionsState, view: View) -> bool:
        is_open = state.fruitless < _PATIENCE and view.meter.builds >= self.head_start
        return is_open and view.meter.allows(2) and bool(functions_with_own_options(view))

    def round(self, state: FunctionOptionsState, view: View) -> Steps[FunctionOptionsState]:
        before, work = view.best, _Round(self, state, view)
        left = _TRIALS_PER_ROUND[min(state.rounds, len(_TRIALS_PER_ROUND) - 1)]
        # A build or two that no further round could use go to this one.
        left += 2 * (not view.meter.has_room(left + 4))
        while left > 0 and (count := view.meter.next_batch(spare=1)):
            yield from work.measure([work.next_sets() for _ in range(count)], self.least_gain + 1)
            left -= count
        yield from work.confirm(most_bytes=before.linked_bytes - 1)
        fruitless = state.fruitless + 1 if view.best is before else 0
        return FunctionOptionsState(work.outcomes, work.banned, state.rounds + 1, fruitless)

    def reserve(self, view: View) -> int:
        share = int(_PRUNING_SHARE * view.meter.affordable_builds())
        return (
            min(share, _MOST_PRUNING_BUILDS)
            if share > 2 and functions_with_own_options(view)
            else 0
        )

    def finish(self, view: View) -> Steps[None]:
        """Takes back, in all functions at once, the settings that are not missed."""
        work = _Round(self, view.states[self.name], view)
        for _ in range(self.reserve(view) - 1):
            if view.meter.allows(2) and (fewer := work.fewer_settings()):
                yield from work.measure([fewer], least_saving=0)
        yield from work.confirm(most_bytes=view.best.linked_bytes)


class _Round:
    """Trials from one best build. Each function goes on from its own smallest set so far."""

    def __init__(self, own: FunctionOptionsPass, state: FunctionOptionsState, view: View) -> None:
        self._view, self._start, self._graph = view, view.best, CallGraph(view.best)
        self._rng = np.random.default_rng([own.seed, state.rounds])
        project, policy = view.project, view.best.policy
        table = project.compiler.options
        self._names = {s: name for name in own.attributes if (s := table.attributes[name].setting)}
        self._columns = [s for s in self._names if s[1] in table.rows[s[0]].values]
        self._places = {setting: at for at, setting in enumerate(self._columns)}
        beliefs = function_prior(table, self._columns, project.modules[0].target)
        self._mean, self._spread = np.array(beliefs).T
        self.banned, self.outcomes = state.banned, dict(state.outcomes)
        self._of_file = {
            function: self._file_settings(function) for function in functions_with_own_options(view)
        }
        self._sets: dict[FunctionKey, frozenset[Setting]] = {}
        for function, usual in self._of_file.items():
            given = (table.attributes[n].setting for n in policy.attributes.get(function, ()))
            merged = dict(usual) | dict(filter(None, given))
            self._sets[function] = frozenset(merged.items() & self._places.keys())
        self._first_sets = dict(self._sets)
        self._bytes = {function: float(self._start.sizes[function]) for function in self._sets}
        self._flips = {f: list(map(self._flip, self.outcomes.get(f, ()))) for f in self._sets}

    def next_sets(self) -> Sets:
        with one_thread():
            histories = [(self._bytes[f], own) for f, own in self._flips.items()]
            mean = shared_mean(self._mean, self._spread, histories)
            return {function: self._next_set(function, mean) for function in self._sets}

    def fewer_settings(self) -> Sets:
        """Each function without some of the settings that are least likely to be missed."""
        found = {}
        for function, now in self._sets.items():
            if own := sorted(now - self._of_file[function]):
                effects = self._effects(function, self._mean)
                own.sort(key=lambda setting: -effects[self._places[setting]])
                found[function] = now.difference(own[: -(-len(own) // 3)])
        return found

    def measure(self, batch: Sequence[Sets], least_saving: int) -> Steps[None]:
        """Builds the trials. A function takes a set that makes it so many bytes smaller."""
        sets, sizes = dict(self._sets), dict(self._bytes)
        outcomes = yield from build(*(self._trial({**sets, **each}) for each in batch))
        for tried, built in zip(batch, outcomes, strict=True):
            if isinstance(built, Rejection):
                self.banned |= {_settings(built.culprit)[0]} if built.culprit else set()
                continue
            at_fault, charged = self._view.limits.functions_at_fault(built), self._charges(built)
            for function in filter(built.sizes.__contains__, tried):
                size = built.sizes[function] + charged[function]
                if function in at_fault:
                    size = max(size, sizes[function] + _FORBIDDEN * scale_of(sizes[function]))
                self._note(function, sets[function], tried[function], size - sizes[function])
                if size <= self._bytes[function] - least_saving:
                    self._sets[function], self._bytes[function] = tried[function], size

    def confirm(self, most_bytes: int) -> Steps[None]:
        """Builds the new sets together, and keeps them, less those that break a rule."""
        view, start = self._view, self._start

        def policy_with(changes: Sequence[_OptionsOf]) -> Policy:
            return self._policy({each.function: self._sets[each.function] for each in changes})

        changed = [f for f in self._sets if self._sets[f] != self._first_sets[f]]
        trial = Trial(list(map(_OptionsOf, changed)), policy_with, start)
        while trial.changes:
            (built,) = yield from build(trial)
            if isinstance(built, Rejection):
                trial = second_try(trial, built)
            elif at_fault := view.limits.functions_at_fault(built).intersection(changed):
                changed = [function for function in changed if function not in at_fault]
                trial = replace(trial, changes=[c for c in trial.changes if c.function in changed])
            elif built.linked_bytes > most_bytes or not (
                failure := (yield from keep(trial, built))
            ):
                return
            else:
                trial = second_try(trial, failure)

    def _next_set(self, function: FunctionKey, mean: np.ndarray) -> frozenset[Setting]:
        now, effects = self._sets[function], self._effects(function, mean)
        growths = np.where([setting in now for setting in self._columns], -effects, effects)
        wanted, chosen, flipped = self._rng.integers(*_FLIPS, endpoint=True), dict(now), set[str]()
        for at in np.argsort(growths):
            name, value = setting = self._columns[at]
            if len(flipped) == wanted or (flipped and growths[at] >= 0):
                break
            if name in flipped or setting in self.banned:
                continue
            if setting not in now:
                chosen[name] = value
            elif self._attributes(function, now - {setting}) is not None:
                del chosen[name]
            else:
                continue
            flipped.add(name)
        return frozenset(chosen.items())

    def _effects(self, function: FunctionKey, mean: np.ndarray) -> np.ndarray:
        size, history = self._bytes[function], self._flips[function]
        return drawn_effects(mean, self._spread, max(size, 1), history, self._rng)

    def _note(
        self, function: FunctionKey, old: frozenset[Setting], new: frozenset[Setting], growth: float
    ) -> None:
        if old != new:
            outcome = (sorted(new - old), sorted(old - new), round(growth, 1))
            self.outcomes[function] = [*self.outcomes.get(function, ()), outcome][-_REMEMBERED:]
            self._flips[function] = [*self._flips[function], self._flip(outcome)][-_REMEMBERED:]

    def _flip(self, outcome: Outcome) -> PartTrial:
        signs = np.zeros(len(self._columns))
        for settings, sign in zip(outcome[:2], (1, -1), strict=True):
            signs[[self._places[each] for each in settings if each in self._places]] = sign
        return PartTrial(signs, outcome[2])

    def _charges(self, built: Build) -> dict[FunctionKey, float]:
        """Options can tip what a function inlines. It then answers for what came or went."""
        graph, charged = self._graph, defaultdict[FunctionKey, float](float)
        for function in sorted(built.sizes.keys() ^ graph.live.keys()):
            holders = graph.holders_of(site.caller for site in graph.calls_to.get(function, ()))
            growth = built.sizes.get(function, 0) - graph.live.get(function, 0)
            for holder in holders:
                charged[holder] += growth / len(holders)
        return charged

    def _file_settings(self, function: FunctionKey) -> frozenset[Setting]:
        catalog = self._view.project.catalog
        source = catalog.modules[catalog.defining_modules[function][0]].source
        return frozenset(self._start.policy.options_for(source).items() & self._places.keys())

    def _attributes(
        self, function: FunctionKey, settings: frozenset[Setting]
    ) -> frozenset[str] | None:
        """Those that make the file's options into these. None if an option cannot be undone."""
        usual, named = self._of_file[function], dict(settings)
        undoing = [(n, {"0": "1", "1": "0"}.get(value, "")) for n, value in usual if n not in named]
        if not all(each in self._names and each not in self._places for each in undoing):
            return None
        return frozenset(self._names[each] for each in (*(settings - usual), *undoing))

    def _policy(self, sets: Sets) -> Policy:
        given = dict(self._start.policy.attributes)
        given |= {f: self._attributes(f, own) or frozenset() for f, own in sets.items()}
        return replace(self._start.policy, attributes={f: own for f, own in given.items() if own})

    def _trial(self, sets: Sets) -> Trial:
        """A failed build is traced to one setting, in all the functions that newly have it."""
        first = self._first_sets
        added = {setting for function, own in sets.items() for setting in own - first[function]}

        def policy_with(changes: Collection[str]) -> Policy:
            left_out = added - {*_settings(" ".join(changes))}
            return self._policy({function: own - left_out for function, own in sets.items()})

        return Trial(_text(sorted(added)).split(), policy_with, self._start, call_sites=False)


def functions_with_own_options(view: View) -> list[FunctionKey]:
    """An attribute keeps a function from being inlined, so those that are inlined take none."""
    project, best, limits = view.project, view.best, view.limits
    inlined = {site.callee for site in best.every_site() if site.inlined}
    taking = {
        index
        for index in project.contributing_modules
        if project.compiler.untested(project.modules[index].facts).takes_attributes
    }
    free = [
        function
        for function, size in best.sizes.items()
        if size >= _LEAST_BYTES
        and not taking.isdisjoint(project.catalog.defining_modules.get(function, ()))
        and function not in project.catalog.without_attributes
        and function not in limits.protected_bodies
        and function not in inlined
        and function not in best.folds
        and not (project.is_lto and project.catalog.is_ambiguous(function))
    ]
    return sorted(free, key=lambda function: (-best.sizes[function], function))[:_MOST_FUNCTIONS]


def _text(settings: Sequence[Setting]) -> str:
    return " ".join(map("=".join, settings))


def _settings(text: str) -> list[Setting]:
    return [(name, value) for name, _, value in (each.partition("=") for each in text.split())]
