"""Searching for each file's own options. Without LTO, one build measures a set for every file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.thompson import ThompsonState
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.program import caught_up
from es.search.options.pruning import Pruner
from es.search.options.space import changed, changes_between, search_over
from es.search.passes import (
    OptionChange,
    Steps,
    Trial,
    View,
    build,
    keep,
    keep_winners,
)

_MOST_FILES = 48  # The largest. Each has a model of its own, and lines of its own in the policy.
_TRIALS_PER_ROUND = 6
_PRUNING_SHARE = 0.08
_MOST_PRUNING_BUILDS = 60
_PATIENCE = 8  # Rounds in a row without a gain, after which the search ends.

ByFile = Mapping[str, Mapping[str, str]]  # Each file's whole set of options.
Files = Mapping[str, Sequence[int]]  # The modules that each file compiles to.


@dataclass(frozen=True)
class FileOptionsState:
    """Each file's trials, by the end of its path, and the rounds since the last gain."""

    searches: Mapping[str, ThompsonState] = field(default_factory=dict)
    fruitless: int = 0


@dataclass(frozen=True, kw_only=True)
class FileOptionsPass:
    """A pass that runs one search for each large file, all in the same builds."""

    options: Sequence[Option]  # Those that act in a compile.
    seed: int = 0
    least_gain: int = 0  # The bytes that each changed option must save.
    promise: float = 0.01
    name = "options by file"

    def start(self, view: View, stored: Checkpoint) -> FileOptionsState:
        searches, fruitless = stored.values.get(self.name, [{}, 0])
        known = {file: ThompsonState.from_json(search) for file, search in searches.items()}
        return FileOptionsState(known, fruitless)

    def can_go_on(self, state: FileOptionsState, view: View) -> bool:
        is_open = self.options and state.fruitless < _PATIENCE and len(_files(view)) > 1
        return bool(is_open) and view.meter.allows(2)

    def round(self, state: FileOptionsState, view: View) -> Steps[FileOptionsState]:
        best, files = view.best, _files(view)
        search = search_over(self.options, view, self.seed)
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        known = {
            file: caught_up(
                search, state.searches.get(file, ThompsonState()), now[file], sizes[file]
            )
            for file in files
        }
        # With a seed each, files explore different sets.
        count = max(_TRIALS_PER_ROUND, view.meter.batch_size)
        asked = {
            file: replace(search, seed=self.seed + place).ask(known[file], count)
            for place, file in enumerate(files)
        }
        savings = dict.fromkeys(files, 0.0)
        winners: dict[str, Mapping[str, str]] = {}
        for trial, measured in (yield from self._measure_turns(asked, view, files)):
            for file, options in trial.items():
                known[file] = search.tell(known[file], [options], [measured.get(file)])
                price = self.least_gain * len(changes_between(now[file], options))
                if (saved := sizes[file] - measured.get(file, sizes[file]) - price) > savings[file]:
                    savings[file], winners[file] = saved, options
        ranked = sorted(winners.items(), key=lambda each: -savings[each[0]])
        yield from keep_winners(ranked, lambda sets: self._trial_with(dict(sets), best), view)
        return FileOptionsState(known, state.fruitless + 1 if view.best is best else 0)

    def reserve(self, view: View) -> int:
        share = int(_PRUNING_SHARE * view.meter.affordable_builds())
        return min(share, _MOST_PRUNING_BUILDS) if share > 2 and len(_files(view)) > 1 else 0

    def finish(self, view: View) -> Steps[None]:
        """Takes back, in all files at once, the changes that are not missed."""
        best, search = view.best, search_over(self.options, view, self.seed)
        files = {f: ms for f, ms in _files(view).items() if f in best.policy.file_options}
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        state, common, pruners = view.states[self.name], self._own(best.policy.options), {}
        for file in files:
            known = caught_up(
                search, state.searches.get(file, ThompsonState()), now[file], sizes[file]
            )
            effects = search.effects(known)

            def worth(name: str) -> float:
                values = (common.get(name), now[file].get(name))  # noqa: B023
                usual, own = (effects.get(name, {}).get(v or "", [0])[0] for v in values)  # noqa: B023
                return usual - own

            names = [change.name for change in changes_between(common, now[file])]
            pruners[file] = Pruner(sorted(names, key=worth))
        while view.meter.allows(2) and (open := [f for f in files if pruners[f].waiting]):
            trial = {
                file: changed(
                    now[file], [OptionChange(n, common.get(n)) for n in pruners[file].group]
                )
                for file in open
            }
            (measured,) = yield from self._measure([{**now, **trial}], view, files)
            for file in open:
                growth = measured.get(file, sizes[file] + 1) - sizes[file]
                pruners[file].tell(round(growth) or int(growth > 0))
                if growth <= 0:
                    now[file], sizes[file] = trial[file], measured[file]
        if (policy := self._policy_with(now, best.policy)) != best.policy:
            (built,) = yield from build(pruned := Trial.of(policy, best))
            if isinstance(built, Build) and built.linked_bytes <= best.linked_bytes:
                yield from keep(pruned, built)

    def checkpoint(self, state: FileOptionsState) -> Checkpoint:
        searches = {file: search.to_json() for file, search in state.searches.items()}
        return Checkpoint({self.name: [searches, state.fruitless]})

    def _own(self, options: Mapping[str, str]) -> dict[str, str]:
        names = {option.name for option in self.options}
        return {name: value for name, value in options.items() if name in names}

    def _options_of(self, policy: Policy, files: Mapping[str, object]) -> dict[str, dict[str, str]]:
        return {file: self._own(policy.options_for(file)) for file in files}

    def _policy_with(self, by_file: ByFile, policy: Policy) -> Policy:
        """A policy stores only how a file differs from the program."""
        common, merged = self._own(policy.options), dict(policy.file_options)
        names = {option.name for option in self.options}
        for file, options in by_file.items():
            others = {n: value for n, value in merged.get(file, {}).items() if n not in names}
            merged[file] = others | dict(changes_between(common, options))
        return replace(policy, file_options={file: each for file, each in merged.items() if each})

    def _measure_turns(
        self, asked: Mapping[str, Sequence[Mapping[str, str]]], view: View, files: Files
    ) -> Steps[list[tuple[ByFile, dict[str, float]]]]:
        """Builds every file's first set together, then every second one, within the budget."""
        waiting = [
            {file: sets[turn] for file, sets in asked.items() if turn < len(sets)}
            for turn in range(max(map(len, asked.values())))
        ]
        turns: list[tuple[ByFile, dict[str, float]]] = []
        while count := view.meter.next_batch(len(waiting), spare=1):
            batch, waiting = waiting[:count], waiting[count:]
            turns += zip(batch, (yield from self._measure(batch, view, files)), strict=True)
        return turns

    def _measure(
        self, batch: Sequence[ByFile], view: View, files: Files
    ) -> Steps[list[dict[str, float]]]:
        """For each trial, the bytes of each file that keeps the rules under its set."""
        trials = [replace(self._trial_with(sets, view.best), call_sites=False) for sets in batch]
        outcomes = yield from build(*trials)
        return [_sound_bytes(b, view, files) if isinstance(b, Build) else {} for b in outcomes]

    def _trial_with(self, sets: ByFile, best: Build) -> Trial:
        """A fault is traced to an option, in all the files whose sets change it."""
        now = self._options_of(best.policy, sets)
        by_file = {file: changes_between(now[file], options) for file, options in sets.items()}

        def policy_with(changes: Sequence[OptionChange]) -> Policy:
            chosen = set(changes).__contains__
            sets = {file: changed(now[file], filter(chosen, own)) for file, own in by_file.items()}
            return self._policy_with(sets, best.policy)

        changes = {change for own in by_file.values() for change in own}
        return Trial(sorted(changes, key=lambda c: (bool(c.value), str(c))), policy_with, best)


def _files(view: View) -> dict[str, list[int]]:
    """The largest files that hold no protected function, each with its modules."""
    project = view.project
    files: dict[str, list[int]] = {}
    protected = project.modules_of(view.limits.protected_bodies)
    for index in sorted(project.contributing_modules):
        files.setdefault(project.catalog.sources[index], []).append(index)
    sizes = _file_bytes(project.baseline, project.baseline, files)
    free = [file for file in files if protected.isdisjoint(files[file]) and sizes[file] > 1]
    return {file: files[file] for file in sorted(free, key=lambda file: -sizes[file])[:_MOST_FILES]}


def _sound_bytes(built: Build, view: View, files: Files) -> dict[str, float]:
    at_fault = built.modules_giving(view.limits.functions_at_fault(built))
    sound = {file: modules for file, modules in files.items() if at_fault.isdisjoint(modules)}
    return _file_bytes(built, view.best, sound)


def _file_bytes(built: Build, usual: Build, files: Files) -> dict[str, float]:
    """What each file adds to the image. Modules that hold the same function share its cost."""
    holders = Counter(function for part in usual.parts for function in part.sizes)

    def module_bytes(index: int) -> float:
        part, own = built.parts[index], usual.parts[index].sizes
        total: float = part.result.sizes.total if part.result.sizes else 0
        for function, size in part.sizes.items():
            sharing = holders[function] + (function not in own)
            total -= size * (1 - 1 / sharing if function in built.sizes else 1)
        return total

    return {file: max(sum(map(module_bytes, modules)), 1) for file, modules in files.items()}
