"""One run of es_tune: its start, its rounds and its end, and the files that they leave."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from es.compiler.corpus import Corpus, usual_level
from es.errors import InputError
from es.files import write_atomically
from es.policy.file import write_policy
from es.policy.policy import COMPILER, Policy, TrainedOn
from es.project.comparison import THRESHOLDS, Comparison, ProjectComparison, gain
from es.project.link import LinkError
from es.project.project import Build
from es.runs.directory import Checkpoint, RunDirectory
from es.runs.runner import JobRunner
from es.trajectories.file import COMPILES_PER_MODULE, TRAJECTORY_FILE, store_build
from es.tuning import state
from es.tuning.budget import Budget
from es.tuning.builder import Builder
from es.tuning.catalog import Catalog, as_choices
from es.tuning.inlining.search import Search
from es.tuning.inlining.tidy import TIDY_BUILDS, necessary, tidied
from es.tuning.judge import Judge
from es.tuning.limits import Limits
from es.tuning.link_options import unused_options
from es.tuning.trials import Trials

POLICY_FILE = "policy.json"
CORPUS_PATH_FILE = "corpus_path.txt"
_LIKELIEST_THRESHOLD = 30
_LITTLE_GAIN, _TELLING_ROUND = 0.02, 2
_RETUNING_LEAST_GAIN = 8


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    max_compiles: int | None = None
    max_minutes: float | None = None
    by_caller: bool = False
    all_levels: bool = False
    adviser: Policy = COMPILER  # Its network orders the first moves.
    max_stack_growth: int | None = None
    fences: Mapping[str, Callable[[str], bool]] = field(default_factory=dict)  # By pattern.


class Tuning:
    """Making one builds the baseline, and then the start or the checkpoint's best."""

    def __init__(
        self,
        corpus: Corpus,
        start: Policy,
        settings: Settings,
        runner: JobRunner,
        judge: Judge,
        directory: RunDirectory,
        say: Callable[[str], None],
    ) -> None:
        self._corpus, self._directory, self._say = corpus, directory, say
        self._adviser = settings.adviser
        checkpoint, modules = directory.resume(), corpus.modules
        if checkpoint and not state.is_tuning(checkpoint):
            raise InputError(
                f"{directory.path} holds a training run. Choose another --output_path."
            )
        _require_feasible(corpus, start, settings)
        seconds = None if settings.max_minutes is None else 60 * settings.max_minutes
        self._budget = Budget(runner, settings.max_compiles, seconds)
        version, level = judge.linker.toolchain.version, usual_level(modules)
        trained_on = TrainedOn(version, modules[0].target, level, (corpus.signature,))
        self.builder = builder = Builder(
            Catalog(modules),
            runner,
            judge,
            Policy(start.network, trained_on=trained_on),
            settings.all_levels,
            stack_frames=settings.max_stack_growth is not None,
        )
        baseline = builder.baseline
        limits = _limits(builder, settings)
        by_caller = settings.by_caller or bool(start.decisions.pairs)
        # A retuned policy is read as a diff, so each changed line must earn its place.
        least_gain = _RETUNING_LEAST_GAIN if start.decisions else 1
        self.search = Search(
            Trials(builder, self._budget, limits, by_caller, say), settings.seed, least_gain
        )
        self.thresholds: dict[int, Build] = {}
        self.unused_options: dict[str, int] | None = None
        self.policy, self.written = COMPILER, baseline  # What policy.json holds, and its build.
        self._warn_of_blind_spots()
        if checkpoint:
            self._resume(checkpoint)
        else:
            self._begin(start)

    def rounds(self) -> Iterator[None]:
        """Yields after each, with the best result on disk."""
        search, told = self.search, False
        self._budget.reserved = self._spare_builds()[0] * len(self.builder.open)
        while search.can_go_on():
            if search.progress.rounds == 1:
                self._look_around()
            search.run_round()
            self._save()
            if search.progress.rounds >= _TELLING_ROUND and self.gain < _LITTLE_GAIN and not told:
                told = True
                self._say(
                    f"There is little to gain here: {self.gain:.2%} so far, and the first rounds "
                    "usually find most of it. Ctrl-C keeps the best result."
                )
            yield

    def finish(self) -> None:
        """Changes nothing in the checkpoint, so that a larger budget can go on from there."""
        search, builder, budget = self.search, self.builder, self._budget
        budget.reserved = 0
        search.best = tidied(builder, search.best, budget, search.limits)
        self._write(builder.policy(search.best.choices))
        modules = [self._corpus.modules[index] for index in builder.open]
        if not builder.is_lto and budget.allows(COMPILES_PER_MODULE * len(modules)):
            store_build(
                self._directory.path / TRAJECTORY_FILE, modules, self.policy, builder.runner
            )
        self._try_thresholds(1)
        self._find_unused_options(may_compile=True)
        self._try_thresholds(len(THRESHOLDS))

    @property
    def gain(self) -> float:
        return gain(self.builder.baseline.total, self.search.best.total)

    def comparison(self) -> Comparison:
        corpus, builder = self._corpus, self.builder
        project = ProjectComparison(
            corpus.name,
            replace(builder.summary(builder.baseline), left_alone={}),
            builder.summary(self.written),
            dict(sorted(self.thresholds.items())),
            level=usual_level(corpus.modules),
            lto=corpus.modules[0].lto,
            trained_on=True,
            corpus_modules=len(corpus.modules),
        )
        return Comparison([project])

    def _warn_of_blind_spots(self) -> None:
        builder = self.builder
        if not builder.baseline.fits:
            self._say("The image overflows its memory. It is linked by force until it fits.")
        if not builder.linking.sees_symbols:
            self._say(
                "The linked file has no ELF symbols, so the search cannot see which functions the "
                "link drops or folds. Leave stripping to --size_command for a better result."
            )

    def _begin(self, start: Policy) -> None:
        builder = self.builder
        if complaint := builder.complaint(builder.baseline):
            raise InputError(
                f"{complaint}\nThat was the plain build, before any tuning. "
                "Give a check that it passes."
            )
        if start.decisions:
            stored = as_choices(start.decisions)
            count = sum(any(builder.catalog.matches(choice)) for choice in stored)
            self._say(f"{count:,} of the policy's {len(stored):,} decisions still apply.")
        if not start.is_compiler:
            self.search.start_from(builder.catalog.resolve(start.decisions))
        write_atomically(
            self._directory.path / CORPUS_PATH_FILE, f"{self._corpus.path.resolve()}\n"
        )
        self._save()

    def _resume(self, checkpoint: Checkpoint) -> None:
        state.restore(self.search, checkpoint)
        values = checkpoint.values
        self.thresholds = {int(t): Build(*sizes) for t, sizes in values["thresholds"].items()}
        self.unused_options = values["unused_options"]
        self._write(self.builder.policy(necessary(self.builder, self.search.best)))
        self._say(f"Resuming after round {self.search.progress.rounds}, at {self.gain:.2%}.")

    def _spare_builds(self) -> tuple[int, int]:
        """How many builds the end of the run may take, and how many the rivals."""
        builds = int(self._budget.affordable()) // max(len(self.builder.open), 1)
        ending = min(builds // 8, TIDY_BUILDS)
        if builds >= 6 * COMPILES_PER_MODULE and not self.builder.is_lto:
            ending += COMPILES_PER_MODULE
        return ending, min(builds // 16 + (builds >= 5), len(THRESHOLDS))

    def _look_around(self) -> None:
        """After the first round, so that a result is on disk early and Ctrl-C finds a verdict."""
        builder, rivals = self.builder, self._spare_builds()[1]
        self._try_thresholds(rivals)
        self._find_unused_options(may_compile=rivals > 1)
        adviser, modules = self._adviser, self._corpus.modules
        is_fit = any(adviser.applies_to(module.source) for module in modules)
        if adviser.network and is_fit and rivals > 2 and not builder.is_lto:
            with contextlib.suppress(InputError):  # Not every clang can run a network.
                self.search.take_advice(adviser.network)

    def _find_unused_options(self, may_compile: bool) -> None:
        if self.unused_options is None:
            may_compile &= self._budget.allows(len(self.builder.open))
            self.unused_options = unused_options(self.builder, may_compile)

    def _try_thresholds(self, count: int) -> None:
        """Goes on from the best so far, so that a small budget still meets a strong rival."""
        builder, tried = self.builder, self.thresholds
        while len(tried) < count and self._budget.allows(len(builder.open)):
            best = min(tried, key=lambda t: tried[t].linked_bytes, default=_LIKELIEST_THRESHOLD)
            _, threshold = min((abs(t - best), t) for t in THRESHOLDS if t not in tried)
            try:
                tried[threshold] = builder.summary(builder.build_with_threshold(threshold))
            except LinkError:  # A rival that breaks the link saves nothing.
                tried[threshold] = builder.summary(builder.baseline)

    def _save(self) -> None:
        search, builder = self.search, self.builder
        policy = builder.policy(necessary(builder, search.best))
        self._directory.record(
            {
                "step": search.progress.rounds,
                "compiles": builder.runner.compiles,
                "baseline_bytes": builder.baseline.total,
                "validation_bytes": search.current.total,
                "best_bytes": search.best.total,
                "moves_tried": search.tried,
                "moves_kept": search.kept,
                "decisions": len(policy.decisions),
            }
        )
        checkpoint = state.stored(search)
        rivals: dict[str, Any] = {
            "thresholds": {t: [b.linked_bytes, b.module_bytes] for t, b in self.thresholds.items()},
            "unused_options": self.unused_options,
        }
        self._directory.save(replace(checkpoint, values={**checkpoint.values, **rivals}))
        self._write(policy)

    def _write(self, policy: Policy) -> None:
        write_policy(policy, self._directory.path / POLICY_FILE)
        self.policy, self.written = policy, self.search.best


def _require_feasible(corpus: Corpus, start: Policy, settings: Settings) -> None:
    modules = corpus.modules
    least = (3 + (not start.is_compiler)) * len(modules)
    if settings.max_compiles is not None and settings.max_compiles < least:
        raise InputError(
            f"--max_compiles {settings.max_compiles} is too few: a baseline and one round on "
            f"{len(modules)} modules take {least}. Allow 20 or more for each module."
        )
    if settings.max_stack_growth is not None and any(module.lto for module in modules):
        raise InputError(
            f"--max_stack_growth cannot be kept under LTO, which {corpus.path} uses: frames are "
            "laid out in the link. Test the stack with --check_command instead."
        )


def _limits(builder: Builder, settings: Settings) -> Limits:
    limits, linkage = Limits(builder.baseline, settings.max_stack_growth), builder.catalog.linkage
    limits.hold_bodiless(linkage)
    if builder.is_lto:  # In the link, a decision reaches the modules that are left alone too.
        limits.fence_off(
            [f for index in builder.left_alone for f in builder.catalog.named_in(index)]
        )
    for pattern, matches in settings.fences.items():
        if not (fenced := [function for function in linkage if matches(function.name)]):
            raise InputError(
                f"--keep_functions {pattern!r} matches no function that the corpus defines. "
                "Write it like 'Motor::*' or '*_isr'."
            )
        limits.fence_off(fenced)
    return limits
