"""Searching for each file's own options. Without LTO, one build measures a set for every file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from es.optimizers.thompson import ThompsonState
from es.policy.options import Option
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.options.program import caught_up, drop_culprit
from es.search.options.pruning import Pruner
from es.search.options.space import OptionChange, changed, changes_between, search_over
from es.search.trials import Trials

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
    name = "options by file"
    promise = 0.01

    def start(self, trials: Trials, earlier: Policy) -> FileOptionsState:
        return FileOptionsState()

    def can_go_on(self, state: FileOptionsState, trials: Trials) -> bool:
        is_open = self.options and state.fruitless < _PATIENCE and len(_files(trials)) > 1
        return bool(is_open) and trials.meter.allows(2)

    def is_midway(self, state: FileOptionsState) -> bool:
        return False

    def round(self, state: FileOptionsState, trials: Trials) -> FileOptionsState:
        best, files = trials.best, _files(trials)
        search = search_over(self.options, trials, self.seed)
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        known = {
            file: caught_up(
                search, state.searches.get(file, ThompsonState()), now[file], sizes[file]
            )
            for file in files
        }
        # With a seed each, files explore different sets.
        count = max(_TRIALS_PER_ROUND, trials.meter.batch_size)
        asked = {
            file: replace(search, seed=self.seed + place).ask(known[file], count)
            for place, file in enumerate(files)
        }
        savings = dict.fromkeys(files, 0.0)
        winners: dict[str, Mapping[str, str]] = {}
        for trial, measured in self._measure_turns(asked, trials, files):
            for file, options in trial.items():
                known[file] = search.tell(known[file], [options], [measured.get(file)])
                price = self.least_gain * len(changes_between(now[file], options))
                if (saved := sizes[file] - measured.get(file, sizes[file]) - price) > savings[file]:
                    savings[file], winners[file] = saved, options
        self._confirm(
            {file: winners[file] for file in sorted(winners, key=lambda f: -savings[f])}, trials
        )
        return FileOptionsState(known, state.fruitless + 1 if trials.best is best else 0)

    def reserve(self, trials: Trials) -> int:
        share = int(_PRUNING_SHARE * trials.meter.affordable_builds())
        return min(share, _MOST_PRUNING_BUILDS) if share > 2 and len(_files(trials)) > 1 else 0

    def finish(self, state: FileOptionsState, trials: Trials) -> None:
        """Takes back, in all files at once, the changes that are not missed."""
        best, search = trials.best, search_over(self.options, trials, self.seed)
        files = {f: ms for f, ms in _files(trials).items() if f in best.policy.file_options}
        now, sizes = self._options_of(best.policy, files), _file_bytes(best, best, files)
        common, pruners = self._own(best.policy.options), {}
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
        while trials.meter.allows(2) and (open := [f for f in files if pruners[f].waiting]):
            trial = {
                file: changed(
                    now[file], [OptionChange(n, common.get(n)) for n in pruners[file].group]
                )
                for file in open
            }
            (measured,) = self._measure([{**now, **trial}], trials, files)
            for file in open:
                growth = measured.get(file, sizes[file] + 1) - sizes[file]
                pruners[file].tell(round(growth) or int(growth > 0))
                if growth <= 0:
                    now[file], sizes[file] = trial[file], measured[file]
        policy = self._policy_with(now, best.policy)
        if policy != best.policy and trials.meter.has_room(1):
            built = trials.attempt(policy, best)
            if isinstance(built, Build) and built.linked_bytes <= best.linked_bytes:
                trials.accept(built)

    def encode(self, state: FileOptionsState) -> Checkpoint:
        searches = {file: search.to_json() for file, search in state.searches.items()}
        return Checkpoint({self.name: [searches, state.fruitless]})

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> FileOptionsState:
        searches, fruitless = checkpoint.values.get(self.name, [{}, 0])
        return FileOptionsState(
            {f: ThompsonState.from_json(s) for f, s in searches.items()}, fruitless
        )

    def _own(self, options: Mapping[str, str]) -> dict[str, str]:
        names = {option.name for option in self.options}
        return {name: value for name, value in options.items() if name in names}

    def _options_of(self, policy: Policy, files: Mapping[str, object]) -> dict[str, dict[str, str]]:
        return {file: self._own(policy.options_for(file)) for file in files}

    def _policy_with(self, by_file: ByFile, policy: Policy) -> Policy:
        """A policy stores only how a file differs from the program."""
        common = self._own(policy.options)
        own = {file: dict(changes_between(common, options)) for file, options in by_file.items()}
        merged = {**policy.file_options, **own}
        return replace(policy, file_options={file: each for file, each in merged.items() if each})

    def _measure_turns(
        self, asked: Mapping[str, Sequence[Mapping[str, str]]], trials: Trials, files: Files
    ) -> Iterator[tuple[ByFile, dict[str, float]]]:
        """Builds every file's first set together, then every second one, within the budget."""
        waiting = [
            {file: sets[turn] for file, sets in asked.items() if turn < len(sets)}
            for turn in range(max(map(len, asked.values())))
        ]
        while count := trials.meter.next_batch(len(waiting), spare=1):
            batch, waiting = waiting[:count], waiting[count:]
            yield from zip(batch, self._measure(batch, trials, files), strict=True)

    def _measure(
        self, batch: Sequence[ByFile], trials: Trials, files: Files
    ) -> Iterator[dict[str, float]]:
        """For each trial, each file's bytes under its set. Nothing is known if the build fails."""
        best = trials.best
        policies = [self._policy_with(trial, best.policy) for trial in batch]
        builds = trials.attempt_all(policies, best, call_sites=False)
        for trial, built in zip(batch, builds, strict=True):
            if isinstance(built, Build):
                yield _file_bytes(built, best, files)
            else:
                self._drop_culprit(trial, built, trials, checked=False)
                yield {}

    def _confirm(self, winners: ByFile, trials: Trials) -> None:
        """Builds the winners, which come best first. If the whole grows, half may still pay."""
        best, names = trials.best, list(winners)
        for count in sorted({len(names), len(names) // 2} - {0}, reverse=True):
            if not trials.meter.has_room(1):
                return
            some = {file: winners[file] for file in names[:count]}
            built = trials.attempt(self._policy_with(some, best.policy), best)
            if isinstance(built, Build) and built.linked_bytes < best.linked_bytes:
                if failure := trials.accept(built):
                    self._drop_culprit(some, failure, trials, checked=True)
                return

    def _drop_culprit(self, trial: ByFile, failure: str, trials: Trials, checked: bool) -> None:
        """Bisects over options, each changed at once in all the files whose sets change it."""
        policy = trials.best.policy
        now = self._options_of(policy, trial)
        by_file = {file: changes_between(now[file], options) for file, options in trial.items()}
        changes = sorted(
            {c for own in by_file.values() for c in own}, key=lambda c: (bool(c.value), str(c))
        )

        def policy_with(some: Sequence[OptionChange]) -> Policy:
            sets = {f: changed(now[f], (c for c in own if c in some)) for f, own in by_file.items()}
            return self._policy_with(sets, policy)

        drop_culprit(changes, policy_with, failure, trials, checked)


def _files(trials: Trials) -> dict[str, list[int]]:
    """The largest files that hold no protected function, each with its modules."""
    project = trials.project
    files: dict[str, list[int]] = {}
    protected = project.modules_of(trials.limits.protected_bodies)
    for index in sorted(project.contributing_modules):
        files.setdefault(project.catalog.sources[index], []).append(index)
    sizes = _file_bytes(project.baseline, project.baseline, files)
    free = [file for file in files if protected.isdisjoint(files[file]) and sizes[file] > 1]
    return {file: files[file] for file in sorted(free, key=lambda file: -sizes[file])[:_MOST_FILES]}


def _file_bytes(build: Build, usual: Build, files: Files) -> dict[str, float]:
    """What each file adds to the image. Modules that hold the same function share its cost."""
    holders = Counter(function for part in usual.parts for function in part.sizes)

    def module_bytes(index: int) -> float:
        part, own = build.parts[index], usual.parts[index].sizes
        total: float = part.result.sizes.total if part.result.sizes else 0
        for function, size in part.sizes.items():
            sharing = holders[function] + (function not in own)
            total -= size * (1 - 1 / sharing if function in build.sizes else 1)
        return total

    return {file: max(sum(map(module_bytes, modules)), 1) for file, modules in files.items()}
