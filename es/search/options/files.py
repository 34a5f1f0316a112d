"""Searching for each file's own options. Without LTO, one build measures a set for every file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.effects import Observation
from es.optimizers.thompson import Thompson, ThompsonState
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.groups import FunctionGroups, Sizes
from es.search.options.program import caught_up
from es.search.options.pruning import Pruner
from es.search.options.space import changed, changes_between, search_over
from es.search.passes import (
    OptionChange,
    Rejection,
    Steps,
    Trial,
    View,
    build,
    keep,
    keep_winners,
)

_MOST_FILES = 48  # The largest. Each has a model of its own, and lines of its own in the policy.
_TRIALS_PER_ROUND = 5
_GROUPS = 12  # Of each file's functions.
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
    promise: float = 0.0012
    name = "options by file"

    def start(self, view: View, stored: Checkpoint) -> FileOptionsState:
        searches, fruitless = stored.values.get(self.name, [{}, 0])
        known = {file: ThompsonState.from_json(search) for file, search in searches.items()}
        return FileOptionsState(known, fruitless)

    def can_go_on(self, state: FileOptionsState, view: View) -> bool:
        return self.has_files(view) and state.fruitless < _PATIENCE and view.meter.allows(2)

    def has_files(self, view: View) -> bool:
        return bool(self.options) and len(_files(view)) > 1

    def round(self, state: FileOptionsState, view: View) -> Steps[FileOptionsState]:
        best, files = view.best, _files(view)
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        groups = _groups(view, files)
        searches, known = self._searches(view, groups), dict[str, ThompsonState]()
        for file, search in searches.items():
            earlier = state.searches.get(file, ThompsonState())
            known[file] = caught_up(search, earlier, now[file], sizes[file])
        savings = dict.fromkeys(files, 0.0)
        winners: dict[str, Mapping[str, str]] = {}
        left = _TRIALS_PER_ROUND
        while left > 0 and (count := view.meter.next_batch(spare=1)):
            asked = {f: searches[f].ask(known[f], count, winners.get(f, now[f])) for f in files}
            batch = [
                {file: sets[turn] for file, sets in asked.items() if turn < len(sets)}
                for turn in range(max(map(len, asked.values())))
            ]
            left -= count
            for trial, built in zip(batch, (yield from self._built(batch, view)), strict=True):
                measured = _sound_bytes(built, view, files)
                for file, options in trial.items():
                    told = Observation(options, size := measured.get(file), known[file].era)
                    if isinstance(built, Build):
                        told = replace(told, base=now[file], is_sound=bool(size))
                    if size and isinstance(built, Build):
                        before, after = (_functions(each, files[file]) for each in (best, built))
                        growths = groups[file].growths(before, after, size - sizes[file])
                        told = replace(told, growths=growths)
                    known[file] = known[file].after(told)
                    price = self.least_gain * len(changes_between(now[file], options))
                    if (saved := sizes[file] - (size or sizes[file]) - price) > savings[file]:
                        savings[file], winners[file] = saved, options
        ranked = sorted(winners.items(), key=lambda each: -savings[each[0]])
        yield from keep_winners(ranked, lambda sets: self._trial_with(dict(sets), best), view)
        return FileOptionsState(known, state.fruitless + 1 if view.best is best else 0)

    def reserve(self, view: View) -> int:
        share = int(_PRUNING_SHARE * view.meter.affordable_builds())
        return min(share, _MOST_PRUNING_BUILDS) if share > 2 and len(_files(view)) > 1 else 0

    def finish(self, view: View) -> Steps[None]:
        """Takes back, in all files at once, the changes that are not missed."""
        best, searches = view.best, self._searches(view, _groups(view, _files(view)))
        files = {f: ms for f, ms in _files(view).items() if f in best.policy.file_options}
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        state, common, pruners = view.states[self.name], self._own(best.policy.options), {}
        for file in files:
            effects = searches[file].effects(state.searches.get(file, ThompsonState()))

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
            (built,) = yield from self._built([{**now, **trial}], view)
            measured = _sound_bytes(built, view, files)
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

    def _searches(self, view: View, groups: Mapping[str, FunctionGroups]) -> dict[str, Thompson]:
        """With a seed each, files explore different sets."""
        search = search_over(self.options, view, self.seed)
        return {
            file: replace(search, seed=self.seed + place, part_bytes=own.part_bytes)
            for place, (file, own) in enumerate(groups.items())
        }

    def _built(self, batch: Sequence[ByFile], view: View) -> Steps[list[Build | Rejection]]:
        return build(*(replace(self._trial_with(s, view.best), call_sites=False) for s in batch))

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


def _groups(view: View, files: Files) -> dict[str, FunctionGroups]:
    plain = view.project.baseline
    sizes = _file_bytes(plain, plain, files)
    return {f: FunctionGroups(_functions(plain, files[f]), sizes[f], _GROUPS) for f in files}


def _functions(built: Build, modules: Sequence[int]) -> Sizes:
    return {f: n for at in modules for f, n in built.parts[at].sizes.items() if f in built.sizes}


def _sound_bytes(built: Build | Rejection, view: View, files: Files) -> dict[str, float]:
    """The bytes of each file that keeps the rules in this build."""
    if isinstance(built, Rejection):
        return {}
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
