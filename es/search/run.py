"""One run of tuning: its start, its rounds and its end, and the files that they leave."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from es.comparison import THRESHOLDS, Comparison, ProjectComparison, gain
from es.errors import InputError
from es.files import write_atomically
from es.linkers.linker import is_elf_target
from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.project import Project
from es.runs.directory import Checkpoint, RunDirectory
from es.search.inlining.state import InliningState, from_rows, to_rows
from es.search.inlining.tidy import without_idle_decisions
from es.search.limits import find_limits
from es.search.meter import Meter
from es.search.options.offers import LTO, ConsentMenu, measure_menu, menu_builds, take_allowed
from es.search.rivals import Rivals
from es.search.search import Search, passes_for
from es.search.settings import INLINING, OPTIONS, TuningSettings
from es.search.start import adopt, applicable_policy, with_lto
from es.search.trials import Trials
from es.trajectories.file import TRAJECTORY_FILE, store_build
from es.trajectories.replay import COMPILES_PER_MODULE

POLICY_FILE = "policy.json"
CORPUS_PATH_FILE = "corpus_path.txt"


class Tuning:
    """A search for a project's smallest build. Call `begin`, go through `rounds`, then `finish`.

    `plain` is the user's own build. `project` is the one searched, which may have LTO added.
    """

    trials: Trials
    search: Search

    def __init__(
        self,
        project: Project,
        settings: TuningSettings,
        directory: RunDirectory,
        say: Callable[[str], None],
    ) -> None:
        self.plain = self.project = project
        self.settings, self._directory, self._say = settings, directory, say
        self._meter = Meter(project, settings.budget)
        self.rivals, self.menu = Rivals(), ConsentMenu()
        self.slowdown: float | None = None
        self._searches_options = OPTIONS in settings.levers

    def begin(self) -> None:
        """Builds the baseline, and then the starting policy or the checkpoint's best."""
        settings, checkpoint = self.settings, self._directory.resume()
        if checkpoint and "uses_network" not in checkpoint.values:
            folder = self._directory.path
            raise InputError(f"{folder} holds a training run.", "Choose another --output_path.")
        self._require_feasible()
        self.trials = trials = self._trials_on(self.plain)
        untimed = replace(trials, speed=None)
        if not checkpoint and (failure := untimed.check_failure(self.plain.baseline)):
            cause = f"{failure}\nThat was the plain build, before any tuning."
            raise InputError(cause, "Give a check that it passes.")
        if settings.speed:
            settings.speed.calibrate(self.plain)
        if LTO in settings.allow:
            self._add_lto()
        self._tell_of_baseline()
        self.search = Search(passes_for(settings, self.trials), self.trials)
        if checkpoint:
            self._resume(checkpoint)
        else:
            self._start()

    def rounds(self) -> Iterator[None]:
        """Yields after each, with the best result on disk."""
        search = self.search
        while True:
            self._meter.reserved_builds = search.reserve() + self._builds_after_search()
            if not (chosen := search.next_pass()):
                return
            if search.rounds == 1 and not self._searches_options:
                self._measure_alternatives()
            search.play(chosen)
            self._save()
            yield

    def finish(self) -> None:
        """Changes nothing in the checkpoint, so that a larger budget can go on from there."""
        project, meter, trials = self.project, self._meter, self.trials
        self.search.finish(self._builds_after_search() if self._searches_options else 0)
        self._write(trials.best.policy)
        if (speed := self.settings.speed) and trials.best.fits:
            with project.linker.linked(trials.best.link) as image:
                self.slowdown = speed.slowdown(self.project.linker.shipped(image.path), enough=-1)
        if self._searches_options:
            self.menu = measure_menu(trials, self.settings.allow)
            self.rivals.try_garbage_collection(meter)
            return
        if self._stores_trajectories and meter.allows(COMPILES_PER_MODULE, whole=True):
            modules = [project.modules[index] for index in project.tunable_modules]
            store_build(
                self._directory.path / TRAJECTORY_FILE, modules, self.policy, project.runner
            )
        self.rivals.try_thresholds(meter, trials.limits.protections, 1)
        self.rivals.try_link_flags(meter, may_compile=True)
        self.rivals.try_thresholds(meter, trials.limits.protections, len(THRESHOLDS))

    @property
    def saved_bytes(self) -> int:
        return self.plain.baseline.linked_bytes - self.written.linked_bytes

    @property
    def gain(self) -> float:
        return gain(self.plain.baseline.linked_bytes, self.written.linked_bytes)

    def comparison(self) -> Comparison:
        plain, thresholds = self.plain, dict(sorted(self.rivals.thresholds.items()))
        baseline, tuned = plain.summary(plain.baseline), self.project.summary(self.written)
        return Comparison([ProjectComparison.of(plain, baseline, tuned, thresholds, True)])

    def _require_feasible(self) -> None:
        modules, limit = self.project.modules, self.settings.budget.max_compiles
        least = (3 + (not self.settings.start.is_compiler)) * len(modules)
        if limit is not None and limit < least:
            raise InputError(
                f"--max_compiles {limit} is too few: a baseline and one round on "
                f"{len(modules)} modules take {least}.",
                "Allow 20 or more for each module.",
            )

    def _trials_on(self, project: Project) -> Trials:
        settings, self._meter.project = self.settings, project
        limits = find_limits(project, settings.keep_functions, settings.max_stack_growth)
        return Trials(
            project=project,
            meter=self._meter,
            limits=replace(limits, baseline=self.plain.baseline),  # Frames grow by adding LTO too.
            best=project.baseline,
            check=settings.check,
            speed=settings.speed,
            say=self._say,
        )

    def _add_lto(self) -> None:
        project = with_lto(self.trials)
        if project is not self.plain:
            self.project, self.trials = project, self._trials_on(project)

    def _tell_of_baseline(self) -> None:
        baseline = self.project.baseline
        if not baseline.fits:
            self._say("The image overflows its memory. It is linked by force until it fits.")
        for notice in self.trials.limits.protections.notices():
            self._say(notice)
        if not baseline.has_symbols:
            why = "it reads only ELF symbols"
            if is_elf_target(self.project.modules[0].target):
                why = "the linked file has no symbols. Leave stripping to --size_command"
            self._say(f"The search cannot see which functions the link drops or folds: {why}.")

    def _start(self) -> None:
        project, trials, search = self.project, self.trials, self.search
        start = applicable_policy(self.settings.start, trials, self.settings.allow)
        search.credit(LTO, self.plain.baseline.linked_bytes - project.baseline.linked_bytes)
        if start != project.blank_policy and (fault := adopt(start, trials)):
            self._say(
                f"{fault}\nThe search starts from the compiler's decisions instead, and tries "
                "the policy's own part by part."
            )
        size = trials.best.linked_bytes
        search.credit("the starting policy", project.baseline.linked_bytes - size)
        self._meter.resume_at(project.runner.compiles, builds=0)
        if self._searches_options:
            take_allowed(trials, self.settings.allow)
            search.credit(OPTIONS, size - trials.best.linked_bytes)
        search.start(start)
        corpus = project.modules[0].corpus.path.resolve()
        write_atomically(self._directory.path / CORPUS_PATH_FILE, f"{corpus}\n")
        self._save()

    def _resume(self, checkpoint: Checkpoint) -> None:
        project, trials, values = self.project, self.trials, checkpoint.values
        policy = replace(
            project.blank_policy,
            network=self.settings.start.network if values["uses_network"] else None,
            decisions=Decisions.of(from_rows(values["best"])),
            **_options_from(values),
        )
        trials.best = project.build(trials.limits.protections.applied(policy), project.baseline)
        trials.dropped_options = dict(values.get("dropped_options", {}))
        self.search.resume(checkpoint)
        self.rivals = Rivals.decode(values)
        self._meter.resume_at(values["compiles"], values.get("builds", 0))
        self._write(without_idle_decisions(trials.best, project.baseline))
        self._say(f"Resuming after round {self.search.rounds}, at {self.gain:.2%}.")

    @property
    def _stores_trajectories(self) -> bool:
        """They record inlining alone, in compiles that no limit on builds would count."""
        has_other_levers = (
            self.settings.levers != (INLINING,) or self.trials.best.policy.has_options
        )
        return not (has_other_levers or self.project.is_lto or self._meter.counts_links)

    def _builds_after_search(self) -> int:
        if self._searches_options:
            return menu_builds(self.trials, self.settings.allow)
        is_affordable = self._meter.affordable_builds() >= 6 * COMPILES_PER_MODULE
        return COMPILES_PER_MODULE * (is_affordable and self._stores_trajectories)

    def _measure_alternatives(self) -> None:
        """Comes after the first round, so that a result is on disk early."""
        builds = self._meter.affordable_builds()
        count = min(builds // 16 + (builds >= 5), len(THRESHOLDS))
        self.rivals.try_thresholds(self._meter, self.trials.limits.protections, count)
        self.rivals.try_link_flags(self._meter, may_compile=count > 1)

    def _save(self) -> None:
        project, search, best = self.project, self.search, self.trials.best
        policy = without_idle_decisions(best, project.baseline)
        inlining = search.states[INLINING] if search.latest == INLINING else InliningState()
        spent = {"compiles": project.runner.compiles, "builds": self._meter.builds}
        self._directory.record(
            {
                "step": search.rounds,
                "pass": search.latest,
                **spent,
                "baseline_bytes": self.plain.baseline.linked_bytes,
                "validation_bytes": (inlining.detour or best).linked_bytes,
                "best_bytes": best.linked_bytes,
                "moves_tried": inlining.tried,
                "moves_kept": inlining.kept,
                "decisions": len(policy.decisions),
            }
        )
        checkpoint = search.encode()
        values = {
            **spent,
            "uses_network": best.policy.network is not None,
            "best": to_rows(best.choices),
            **_options_to(best.policy),
            "dropped_options": self.trials.dropped_options,
            **checkpoint.values,
            **self.rivals.encode(),
        }
        self._directory.save(replace(checkpoint, values=values))
        self._write(policy)

    def _write(self, policy: Policy) -> None:
        if not policy.is_compiler:
            policy = replace(policy, scope=self.settings.scope)
        write_policy(policy, self._directory.path / POLICY_FILE)
        self.policy, self.written = policy, self.trials.best  # What the file holds, and its build.


def _options_to(policy: Policy) -> dict[str, Any]:
    attributes = [[*function, sorted(names)] for function, names in policy.attributes.items()]
    return {"best_options": [policy.options, policy.file_options, attributes]}


def _options_from(values: Mapping[str, Any]) -> dict[str, Any]:
    options, file_options, rows = values.get("best_options", [{}, {}, []])
    attributes = {FunctionKey(name, source): frozenset(names) for name, source, names in rows}
    return {"options": options, "file_options": file_options, "attributes": attributes}
