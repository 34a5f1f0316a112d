"""One run of tuning: its start, its rounds and its end, and the files that they leave."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from es.comparison import Comparison, ProjectComparison, RegionChange, gain, region_changes
from es.errors import InputError
from es.files import write_atomically
from es.linkers.linker import is_elf_target
from es.policy.file import read_policy, write_policy
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.build import Build
from es.project.project import Project
from es.runs.budget import Budget
from es.runs.directory import CORPUS_PATH_FILE, Checkpoint, RunDirectory
from es.safety.running import BUILDS_OF_A_CHECK, RunningCheck
from es.search.checkpoint import migrate, policy_values, stored_policy
from es.search.differences import check_by_running
from es.search.guess.guesser import FirstGuesser
from es.search.guess.steps import FIRST_GUESS, first_guess
from es.search.inlining.state import InliningState
from es.search.inlining.tidy import without_idle_decisions
from es.search.levers import passes_for
from es.search.limits import find_limits
from es.search.link_features import for_project
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.options.level import try_smallest_level
from es.search.options.offers import LTO, take_allowed
from es.search.passes import FinalPass, Pass, Steps, Trial, View
from es.search.schedule import PassSchedule
from es.search.settings import INLINING, LEVERS, OPTIONS, ORDER, TuningSettings
from es.search.start import adopt, applicable_policy, with_lto
from es.trajectories.file import TRAJECTORY_FILE, store_build
from es.trajectories.replay import COMPILES_PER_MODULE

POLICY_FILE = "policy.json"


class Tuning:
    """A search for a project's smallest build. Call `begin`, go through `rounds`, then `finish`.

    `plain` is the user's own build. `project` is the one searched, which may have LTO added.
    """

    view: View

    def __init__(
        self,
        project: Project,
        settings: TuningSettings,
        directory: RunDirectory,
        say: Callable[[str], None],
    ) -> None:
        self.plain = self.project = project
        self.settings, self._directory, self._say = settings, directory, say
        self.meter, self.schedule = Meter(project, settings.budget), PassSchedule()
        self.rounds_played = 0
        self.latest_pass: str | None = None
        self.slowdown: float | None = None
        self._earlier: Build | None = None  # A result that was written after the checkpoint.
        self._regions: list[RegionChange] = []  # Known once the result has been checked.

    def begin(self) -> None:
        """Builds the baseline, and then the starting policy or the checkpoint's best."""
        settings, checkpoint = self.settings, self._directory.resume()
        if checkpoint and "uses_network" not in checkpoint.values:
            folder = self._directory.path
            raise InputError(f"{folder} holds a training run.", "Choose another --output_path.")
        self._require_feasible()
        self._search_on(self.plain)
        self._plain_images = self.view.limits.protections.hazards.images
        untimed = Loop(self.view, settings.check)
        if not checkpoint and (failure := untimed.check_failure(self.plain.baseline)):
            cause = f"{failure.message}\nThat was the plain build, before any tuning."
            raise InputError(cause, "Give a check that it passes.")
        if settings.speed:
            settings.speed.calibrate(self.plain)
        if LTO in settings.allow and (project := with_lto(self._loop)) is not self.plain:
            self._search_on(project)
        self._tell_of_baseline()
        if checkpoint:
            self._resume(migrate(checkpoint, len(self.project.tunable_modules)))
        else:
            self._start()

    def rounds(self) -> Iterator[None]:
        """Yields after each, with the best result on disk."""
        with closing(self._loop) as loop:
            while chosen := self._next_pass():
                self._play(chosen)
                self._record_round()
                self._save()
                yield
            if not loop.is_settled:
                loop.settle()
                self._save()

    def _play(self, chosen: Pass[Any]) -> None:
        view, meter, scout = self.view, self.meter, self._passes.scout
        size, builds = view.best.linked_bytes, meter.builds
        scouts = self._loop.play(chosen, scout)
        saved, builds = size - view.best.linked_bytes, meter.builds - builds
        builds -= 0 if chosen is scout else scouts
        self.schedule = self.schedule.after_round(chosen, saved, builds, size)
        self.rounds_played, self.latest_pass = self.rounds_played + 1, chosen.name

    def finish(self) -> None:
        """Changes nothing in the checkpoint, so that a larger budget can go on from there."""
        project, view, measuring = self.project, self.view, self._passes.measuring
        self._run_final(self._passes.final, self._reserve(measuring) + self._trajectory_builds())
        self.check_result()
        if (speed := self.settings.speed) and view.best.fits:
            with project.linker.linked(view.best.link) as image:
                self.slowdown = speed.slowdown(project.linker.shipped(image.path), enough=-1)
        self.meter.reserved_builds = self._reserve(measuring)
        if self._stores_trajectories and self.meter.allows(COMPILES_PER_MODULE, whole=True):
            modules = [project.modules[index] for index in project.tunable_modules]
            path = self._directory.path / TRAJECTORY_FILE
            store_build(path, modules, self.policy, project.runner)
        self._run_final(measuring, builds_for_later=0)

    @cached_property
    def running(self) -> RunningCheck:
        builds = BUILDS_OF_A_CHECK if self.settings.only_guesses else self.meter.affordable_builds()
        return RunningCheck(self._plain_images, self.settings.seed, builds)

    def check_result(self) -> None:
        """Runs the best build beside the plain one, and writes what passes."""
        view, earlier = self.view, self._unbeaten_result
        self._earlier, size = None, view.best.linked_bytes
        if earlier and not self._loop.accept(earlier):
            self._credit("the earlier result", size)
            view.measured.option_savings = {}
        unchecked = view.best
        check_by_running(self._loop, self.running, self._directory.path)
        if view.best.linked_bytes != unchecked.linked_bytes:
            self._credit("the check by running", unchecked.linked_bytes)
            view.measured.option_savings = {}  # They were measured on another result.
        self._write(view.best.policy)
        self._regions = region_changes(self.plain, self.plain.baseline, view.best)

    @property
    def saved_bytes(self) -> int:
        return self.plain.baseline.linked_bytes - self.written.linked_bytes

    @property
    def gain(self) -> float:
        return gain(self.plain.baseline.linked_bytes, self.written.linked_bytes)

    def comparison(self) -> Comparison:
        plain, thresholds = self.plain, dict(sorted(self.view.measured.thresholds.items()))
        baseline, tuned = plain.summary(plain.baseline), self.project.summary(self.written)
        if not self.written.has_symbols:  # Its functions include those that the link drops.
            tuned = replace(tuned, function_bytes={})
        compared = replace(
            ProjectComparison.of(plain, baseline, tuned, thresholds, True),
            oz_bytes=self.view.measured.oz_bytes,
            regions=self._regions,
            protected=list(self.view.limits.protections.notices()),
        )
        return Comparison([compared])

    def _require_feasible(self) -> None:
        modules, limit = self.project.modules, self.settings.budget.max_compiles
        least = (3 + (not self.settings.start.is_compiler)) * len(modules)
        if limit is not None and limit < least:
            raise InputError(
                f"--max_compiles {limit} is too few: a baseline and one round on "
                f"{len(modules)} modules take {least}.",
                "Allow 20 or more for each module.",
            )

    def _search_on(self, project: Project) -> None:
        settings = self.settings
        self.project = self.meter.project = project
        limits = find_limits(
            project, settings.keep_functions, settings.max_stack_growth, settings.allow
        )
        if project is not self.plain:  # What adding LTO changes counts too.
            protections = replace(limits.protections, rules=self.view.limits.protections.rules)
            limits = replace(limits, baseline=self.plain.baseline, protections=protections)
        self.view = View(
            project=project,
            meter=self.meter,
            limits=limits,
            best=project.baseline,
            say=self._say,
            max_options=settings.max_options,
            guess=settings.guess_for(project.compiler.name),
        )
        self._guesser = FirstGuesser(self.view, settings.levers, settings.allow)
        self._loop = Loop(self.view, settings.check, settings.speed)

    def _tell_of_baseline(self) -> None:
        baseline = self.project.baseline
        if not baseline.fits:
            self._say("The image overflows its memory. It is linked by force until it fits.")
        for notice in self.view.limits.protections.notices():
            self._say(notice)
        if not baseline.has_symbols:
            why = "it reads only ELF symbols"
            if is_elf_target(self.project.modules[0].target):
                why = "the linked file has no symbols. Leave stripping to --size_command"
            self._say(f"The search cannot see which functions the link drops or folds: {why}.")

    def _start(self) -> None:
        project, view, settings = self.project, self.view, self.settings
        start = applicable_policy(settings.start, view, settings.allow)
        self._passes = passes_for(settings, view, start, self._guesser)
        self._credit(LTO, self.plain.baseline.linked_bytes)
        if start != project.blank_policy and (fault := adopt(start, self._loop)):
            self._say(
                f"{fault}\nThe search starts from the compiler's decisions instead, and tries "
                "the policy's own part by part."
            )
        self._credit("the starting policy", project.baseline.linked_bytes)
        self.meter.resume_at(project.runner.compiles, builds=0)
        if OPTIONS in settings.levers:
            self._take(OPTIONS, try_smallest_level(view, settings.allow))
        if view.guess and start == project.blank_policy:
            self._guess(view.guess)
        if OPTIONS in settings.levers:
            self._take(OPTIONS, take_allowed(view, settings.allow))
        view.states = {each.name: each.start(view, Checkpoint({})) for each in self._passes.rounds}
        corpus = project.modules[0].corpus.path.resolve()
        write_atomically(self._directory.path / CORPUS_PATH_FILE, f"{corpus}\n")
        self._record_round()
        self._save()

    def _guess(self, policy: ProgramPolicy) -> None:
        view = self.view
        self._take(FIRST_GUESS, first_guess(policy, self._guesser, view))
        if self.schedule.saved[FIRST_GUESS]:
            share = gain(self.plain.baseline.linked_bytes, view.best.linked_bytes)
            self._say(f"With the first guess, {share:.2%} is saved.")

    def _take(self, name: str, steps: Steps[None]) -> None:
        """A run with no search still has the builds that its guess and its order need."""
        size, settings = self.view.best.linked_bytes, self.settings
        if settings.only_guesses and name in (FIRST_GUESS, ORDER):
            self.meter.budget = Budget()
        self._loop.run(steps)
        self.meter.budget = settings.budget
        self._credit(name, size)

    def _resume(self, checkpoint: Checkpoint) -> None:
        project, view, values = self.project, self.view, checkpoint.values
        self._passes = passes_for(self.settings, view, project.blank_policy, self._guesser)
        for option, functions in values["confined_options"]:
            self._loop.confine(option, functions)
        network = for_project(self.settings.start.network, project)
        policy = stored_policy(values, project.blank_policy, network)
        view.best = project.build(view.limits.protections.applied(policy), project.baseline)
        if violation := view.limits.violation(view.best):
            self._say(f"The stored result breaks a rule. {violation.message}")
            view.best = project.baseline
            if fault := adopt(applicable_policy(policy, view, self.settings.allow), self._loop):
                self._say(f"{fault}\nThe search goes on from the compiler's decisions.")
        view.dropped_options = dict(values["dropped_options"])
        view.costly_options = dict(values["costly_options"])
        view.measured.oz_bytes = values["oz_bytes"]
        view.states = {each.name: each.start(view, checkpoint) for each in self._passes.rounds}
        self.rounds_played, self.schedule = values["rounds"], PassSchedule(**values["schedule"])
        self._earlier = self._written_result()
        self.meter.resume_at(values["compiles"], values["builds"])
        self._write(without_idle_decisions(view.best, project.baseline))
        self._say(f"Resuming after round {self.rounds_played}, at {self.gain:.2%}.")

    def _written_result(self) -> Build | None:
        """Later rounds and the end of a run add to the policy, and leave no checkpoint."""
        project, view = self.project, self.view
        with suppress(InputError):
            policy = replace(read_policy(self._directory.path / POLICY_FILE), scope=None)
            if policy == without_idle_decisions(view.best, project.baseline):
                return None
            built = self._loop.attempt(Trial.of(policy, view.best))
            if isinstance(built, Build) and not view.limits.violation(built):
                return built
        return None

    @property
    def _unbeaten_result(self) -> Build | None:
        is_smaller = self._earlier and self._earlier.linked_bytes < self.view.best.linked_bytes
        return self._earlier if is_smaller else None

    def _next_pass(self) -> Pass[Any] | None:
        """None once no pass can go on within what the end of the run leaves of the budget."""
        view, passes = self.view, self._passes
        for_the_end = self._reserve(passes.final + passes.measuring) + self._trajectory_builds()
        self.meter.reserved_builds = for_the_end
        ready = [each for each in passes.rounds if each.can_go_on(view.states[each.name], view)]
        # Each lever is tried once, by the first guess or else by a round of its own.
        levers = () if self.schedule.saved.get(FIRST_GUESS) else LEVERS
        untried = [p for p in ready if p.name in levers and p.name not in self.schedule.builds]
        return self.schedule.choose(untried or ready) if ready else None

    def _run_final(self, passes: Sequence[FinalPass], builds_for_later: int) -> None:
        """Each pass may use its own reserve, and what those before it left."""
        reserves = [each.reserve(self.view) for each in passes]
        for place, each in enumerate(passes):
            self.meter.reserved_builds = builds_for_later + sum(reserves[place + 1 :])
            self._take(each.name, each.finish(self.view))

    def _reserve(self, passes: Sequence[FinalPass]) -> int:
        return sum(each.reserve(self.view) for each in passes)

    def _credit(self, name: str, earlier_bytes: int) -> None:
        self.schedule = self.schedule.with_saving(name, earlier_bytes - self.view.best.linked_bytes)

    @property
    def _stores_trajectories(self) -> bool:
        """They record inlining alone, in compiles that no limit on builds would count."""
        has_other_levers = self.settings.levers != (INLINING,) or self.view.best.policy.has_options
        return not (has_other_levers or self.project.is_lto or self.meter.counts_links)

    def _trajectory_builds(self) -> int:
        is_affordable = self.meter.affordable_builds() >= 6 * COMPILES_PER_MODULE
        return COMPILES_PER_MODULE * (is_affordable and self._stores_trajectories)

    @property
    def _spent(self) -> dict[str, int]:
        return {"compiles": self.project.runner.compiles, "builds": self.meter.builds}

    def _record_round(self) -> None:
        view, best = self.view, self.view.best
        policy = without_idle_decisions(best, self.project.baseline)
        inlining = view.states[INLINING] if self.latest_pass == INLINING else InliningState()
        self._directory.record(
            {
                "step": self.rounds_played,
                "pass": self.latest_pass,
                **self._spent,
                "baseline_bytes": self.plain.baseline.linked_bytes,
                "validation_bytes": (inlining.detour or best).linked_bytes,
                "best_bytes": best.linked_bytes,
                "moves_tried": inlining.tried,
                "moves_kept": inlining.kept,
                "decisions": len(policy.decisions),
            }
        )

    def _save(self) -> None:
        """A run that is resumed plays again the rounds that ended with trials in flight."""
        if self._loop.is_settled:
            self._directory.save(self._checkpoint())
        self._write(without_idle_decisions(self.view.best, self.project.baseline))

    def _checkpoint(self) -> Checkpoint:
        view = self.view
        values = {
            **self._spent,
            **policy_values(view.best.policy),
            "dropped_options": view.dropped_options,
            "confined_options": view.confined_options,
            "costly_options": view.costly_options,
            "oz_bytes": view.measured.oz_bytes,
            "rounds": self.rounds_played,
            "schedule": vars(self.schedule),
        }
        arrays: dict[str, Any] = {}
        for each in self._passes.rounds:
            own = each.checkpoint(view.states[each.name])
            values |= own.values
            arrays |= own.arrays
        return Checkpoint(values, arrays)

    def _write(self, policy: Policy) -> None:
        built = self.view.best
        if earlier := self._unbeaten_result:
            policy, built = earlier.policy, earlier
        if not policy.is_compiler:
            policy = replace(policy, scope=self.settings.scope)
        write_policy(policy, self._directory.path / POLICY_FILE)
        self.policy, self.written = policy, built  # What the file holds, and its build.
