"""The one loop, which budgets, builds, checks and bisects whatever any pass asks for."""

import operator
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from es.comparison import memory_use
from es.errors import InputError, abbreviated_list
from es.jobs import Output
from es.policy.policy import Policy
from es.project.build import Build
from es.project.link import LinkPlan
from es.project.linker import LinkError
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.safety.running import RunningCheck
from es.safety.violation import Violation
from es.search.crashes import without_stack_dump
from es.search.passes import (
    UNAFFORDABLE,
    AddedFlags,
    Candidate,
    FailedBuild,
    OptionChange,
    Pass,
    Rejection,
    Result,
    Scout,
    Scouted,
    Scouting,
    Steps,
    Trial,
    View,
)
from es.search.sparing import can_spare, sources_at_fault, with_earlier_options
from es.search.speed import SpeedLimit
from es.search.window import Window

_SPARING_ROUNDS = 4  # Another file's copy of an inline function may take the place of the first.


@dataclass
class Loop:
    """Answers the passes of one run. Nothing else gives the run another best build."""

    view: View
    check: UserCommand | None = None
    speed: SpeedLimit | None = None
    running: RunningCheck | None = None  # It costs more than a build, so rounds go without it.
    # These last for one call of `run`, so that a checkpoint need not hold them.
    _culprits: list[Any] = field(default_factory=list, init=False)
    _sample_trials: int = field(default=0, init=False)  # Those not yet counted as a build.

    _window: Window | None = field(default=None, init=False)

    def play(self, chosen: Pass[Any], scout: Scout | None = None) -> int:
        """Runs a pass's round, and stores its state. Returns how many trials the scout began.

        With wide batches some may be left in flight. `settle` must then follow the last round.
        """
        view, earlier = self.view, self.view.meter.scouts
        if scout and not self._window:
            self._window = Window(view, scout, self._prepared)
        view.states[chosen.name] = self.run(chosen.round(view.states[chosen.name], view))
        begun = view.meter.scouts - earlier
        if self._window and not self._window.end_round():
            self.settle()
        return begun

    @property
    def is_settled(self) -> bool:
        """Whether the passes' states hold all that has been built, as a checkpoint needs."""
        return not self._window

    def settle(self) -> None:
        """Waits for the trials in flight, and lets the scout learn from them."""
        if self._window:
            self._window.finish()
        self.close()

    def close(self) -> None:
        """Counts the trials in flight, and waits for none."""
        window, self._window = self._window, None
        if window:
            window.close()

    def run(self, steps: Steps[Result]) -> Result:
        """Tells a pass the outcome of each thing that it asks for, until it returns."""
        self._culprits, self._sample_trials = [], 0
        told: object = None
        with closing(steps):
            while True:
                try:
                    asked = steps.throw(told) if isinstance(told, InputError) else steps.send(told)
                except StopIteration as end:
                    result: Result = end.value
                    return result
                try:
                    told = self._answer(asked)
                except InputError as error:  # The pass may be able to do without what it asked.
                    told = error

    def _answer(self, asked: list[Trial] | Scouting | Candidate | AddedFlags) -> object:
        if isinstance(asked, Scouting):
            return self._scouted(asked.total)
        if isinstance(asked, Candidate):
            if not (violation := self.accept(asked.build)):
                return None
            policy, protections = asked.build.policy, self.view.limits.protections
            if self.view.confined_options and protections.applied(policy) != policy:
                return Rejection(violation.message, is_confined=True)  # It was built before that.
            if self._keep_without_some_files(asked, violation):
                return None
            return self._bisected(asked.trial, violation, checked=True)
        return self._plain_size(asked) if isinstance(asked, AddedFlags) else self._built(asked)

    def accept(self, build: Build) -> Violation | None:
        """Makes the build the best one, or says which check it fails."""
        is_same_image = build.link is self.view.best.link
        if not is_same_image and (failure := self.check_failure(build)):
            return failure
        self.view.best = build
        return None

    def check_failure(self, build: Build) -> Violation | None:
        """Every check of a result, the cheapest first. Returns the first that fails."""
        most, count = self.view.max_options, len(build.policy.options)
        if most is not None and count > most:
            return Violation(f"That takes {count:,} options, and --max_options is {most:,}.")
        if violation := self.view.limits.violation(build) or self._worse_overflow(build):
            return violation
        images = self.view.limits.protections.hazards.images
        if self.running and (violation := self.running.violation(build, images)):
            return violation
        speed = self.speed if self.speed and self.speed.max_slowdown is not None else None
        tests = [each for each in (self.check, speed) if each]
        if not tests or not build.fits:  # An image that does not fit cannot run.
            return None
        if self._window:
            self._window.wait()
        linker = self.view.project.linker
        with linker.linked(build.link) as image:
            shipped = linker.shipped(image.path)
            return next(map(Violation, filter(None, (t.failure(shipped) for t in tests))), None)

    def _worse_overflow(self, build: Build) -> Violation | None:
        """A smaller image is no gain if it is further from fitting its memory."""
        project, best = self.view.project, self.view.best
        if build.fits or build is best:
            return None
        before = {} if best.fits else memory_use(project, best)
        for name, use in memory_use(project, build).items():
            if use.overflow > (before[name].overflow if name in before else 0):
                return Violation(f"The region {name} then overflows by {use.overflow:,} bytes.")
        return Violation("The image no longer fits its memory.") if best.fits else None

    def attempt(self, trial: Trial) -> Build | FailedBuild:
        """The build, or why there is none. A link that fails without the trial too ends the run."""
        return self._attempts([trial])[0]

    def _attempts(self, trials: Sequence[Trial]) -> list[Build | FailedBuild]:
        project = self.view.project
        each = [self._prepared(t, t.sample.project if t.sample else project) for t in trials]
        work = partial(project.build_each, operator.call, each)
        # A trial on a sample ends long before a scout would.
        is_short = not trials or trials[0].sample
        return self._window.beside(len(trials), work) if self._window and not is_short else work()

    def _prepared(self, trial: Trial, project: Project) -> Callable[[], Build | FailedBuild]:
        """The policy is settled here, since the protections may change while the trial is built."""
        return partial(_build_of, trial, self._policy(trial), project)

    def _scouted(self, total: int) -> list[Scouted]:
        assert self._window
        landed = self._window.advance(total)
        for trial, outcome in landed:
            if isinstance(outcome, FailedBuild):
                self._bisected(trial, Violation(outcome.message), False, outcome.module)
        return landed

    def _policy(self, trial: Trial) -> Policy:
        policy = trial.policy_with(trial.changes)
        return self.view.limits.protections.applied(policy) if trial.protected else policy

    def _compile_alone(self, trial: Trial, index: int) -> Violation | None:
        project = self.view.project
        module = project.modules[index]
        share = module.compiler.share(self._policy(trial), module.facts, project.all_levels)
        (result,) = project.runner.run([(module, module.job(share))])
        failure = result.failure
        return Violation(_compile_failure(module.name, failure.message)) if failure else None

    def _built(self, trials: Sequence[Trial]) -> list[Build | Rejection]:
        """Builds as many of the trials as the budget has room for. They are of one project."""
        project, meter = self.view.project, self.view.meter
        sample = trials[0].sample if trials else None
        parts = sample.parts if sample else 1
        whole = any(trial.reuse_from is None for trial in trials)
        counts = range(len(trials), 0, -1)
        count = next((n for n in counts if meter.has_room(-(-n // parts), whole)), 0)
        builds = self._attempts(trials[:count])
        if sample:
            whole_builds, self._sample_trials = divmod(self._sample_trials + count, parts)
            project.builds += whole_builds
        outcomes = [
            built
            if isinstance(built, Build)
            else self._bisected(trial, Violation(built.message), False, built.module)
            for trial, built in zip(trials, builds, strict=False)
        ]
        return outcomes + [UNAFFORDABLE] * (len(trials) - count)

    def _plain_size(self, flags: AddedFlags) -> int | Rejection:
        project, meter = self.view.project, self.view.meter
        is_counted = flags.compile or meter.budget.max_builds is not None
        if is_counted and not meter.has_room(1, whole=True):
            return UNAFFORDABLE
        plan = project.baseline.link.with_flags(*flags.link)
        if flags.compile:
            pairs = zip(project.modules, project.baseline.parts, strict=True)
            jobs = [(m, m.job(p.policy, Output.OBJECT)) for m, p in pairs if p.result.sizes]
            results = project.runner.run(
                [(module, replace(job, flags=job.flags + flags.compile)) for module, job in jobs]
            )
            if failure := next((each.failure for each in results if each.failure), None):
                return Rejection(failure.message)
            objects = (result.object for result in results)
            plan = plan._replace(objects=dict(zip(plan.objects, objects, strict=True)))
        project.builds += 1
        try:
            return project.linker.linked_bytes(plan)
        except InputError as error:
            return Rejection(error.cause)

    def _bisected(
        self, trial: Trial, failure: Violation, checked: bool, module: int | None = None
    ) -> Rejection:
        """Names the change at fault. An option is then kept from the functions that it harmed, or
        else no pass will try it again.

        `checked` says whether the trial failed a check, or only failed to build. `module` is the
        one that did not compile.
        """
        view, message = self.view, failure.message
        if known := [change for change in trial.changes if change in self._culprits]:
            return Rejection(message, known[0])
        if not (found := trial.changes and self._first_to_fail(trial, failure, checked, module)):
            return Rejection(message)
        culprit, failure = found
        cause = f"{failure.message}\nAt fault: {culprit}."
        meter, has_nothing = view.meter, view.best is view.project.baseline
        # With no result, the end of the run has nothing to prune, and can spare a second try.
        if has_nothing and meter.reserved_builds > 1 and not meter.has_room(1):
            meter.reserved_builds -= 1
        if isinstance(culprit, OptionChange) and culprit.value is not None:
            if failure.rule:
                view.costly_options[str(culprit)] = failure.rule
            if culprit.name not in self._options_in_use() and self.confine(
                culprit.name, sorted(failure.functions)
            ):
                view.say(f"{cause} The search keeps it away from there.")
                return Rejection(message, culprit, is_confined=True)
            view.dropped_options[str(culprit)] = failure.message.partition("\n")[0].rstrip(":.")
        self._culprits.append(culprit)
        view.say(f"{cause} The search goes on without that.")
        return Rejection(message, culprit)

    def _options_in_use(self) -> set[str]:
        """The options of the best build. Confining one would leave that build unlike its policy."""
        policy = self.view.best.policy
        return {name for own in (policy.options, *policy.file_options.values()) for name in own}

    def _keep_without_some_files(self, candidate: Candidate, failure: Violation) -> bool:
        """Keeps a trial of several options, less the files in which they break a rule."""
        view, (trial, built), spared = self.view, candidate, set[str]()
        options = [each for each in trial.changes if isinstance(each, OptionChange)]
        if len(options) < 2 or not failure.functions or view.project.is_lto:
            return False
        left = failure
        for _ in range(_SPARING_ROUNDS):
            more = sources_at_fault(built, left, view)
            spared |= more
            if not (more and can_spare(spared, view) and view.meter.has_room(1)):
                return False
            policy = with_earlier_options(built.policy, view.best.policy, spared)
            again = self.attempt(Trial.of(policy, built, to_beat=view.best.linked_bytes))
            if not isinstance(again, Build) or again.linked_bytes >= view.best.linked_bytes:
                return False
            if not (remaining := self.accept(again)):
                files = abbreviated_list(sorted(spared))
                view.say(f"{failure.message} The new options stay out of {files}.")
                return True
            built, left = again, remaining
        return False

    def confine(self, option: str, functions: list[str]) -> bool:
        """Keeps an option from these functions in all later trials, if that can be done."""
        view = self.view
        if protections := view.limits.protections.confining(option, functions):
            view.limits = replace(view.limits, protections=protections)
            view.confined_options.append((option, functions))
        return bool(protections)

    def _same_kind_of_failure(self, build: Build, failure: Violation) -> Violation | None:
        """A difference in behaviour is traced by running alone, since a part may break a rule."""
        alarm = self.running.last_alarm if self.running else None
        if self.running and alarm and alarm.message == failure.message:
            return self.running.same_difference(build, self.view.limits.protections.hazards.images)
        return self.check_failure(build)

    def _first_to_fail(
        self, trial: Trial, failure: Violation, checked: bool, module: int | None
    ) -> tuple[Any, Violation] | None:
        """The last of the shortest run of changes that fails. None if the budget ends first.

        A failed compile is traced in its module alone, which takes no builds.
        """
        view, changes = self.view, trial.changes
        # Options stand alone, so those that pass are a result, whatever becomes of a second try.
        is_divisible = checked and all(isinstance(change, OptionChange) for change in changes)
        keeps_parts = is_divisible and not self.running
        call_sites = is_divisible or (checked and bool(view.limits.protections.protected))
        trial = Trial(changes, trial.policy_with, trial.reuse_from, call_sites)
        passing, failing, sound = 0, len(changes), view.best
        while failing - passing > 1:
            if not (view.meter.has_room(1) if module is None else view.meter.has_room_to_compile()):
                view.say(
                    f"{failure.message}\nThe budget ended before the change at fault was found."
                )
                view.best = sound
                return None
            middle = (passing + failing) // 2
            fewer = replace(trial, changes=changes[:middle])
            if module is not None:
                said = self._compile_alone(fewer, module)
            elif isinstance(built := self.attempt(fewer), Build):
                trial = replace(trial, reuse_from=built)
                said = self._same_kind_of_failure(built, failure) if checked else None
                if keeps_parts and not said and built.linked_bytes < sound.linked_bytes:
                    sound = built
            else:
                said = Violation(built.message)
            if said:
                failing, failure = middle, said
            else:
                passing = middle
        view.best = sound
        return changes[passing], failure


def _build_of(trial: Trial, policy: Policy, project: Project) -> Build | FailedBuild:
    outputs = project.outputs if trial.call_sites else project.outputs & ~Output.CALL_SITES
    try:
        built = project.build(policy, trial.reuse_from, outputs, trial.to_beat)
    except LinkError as error:
        with project.linker.linked((trial.reuse_from or project.baseline).link):
            return FailedBuild(link_failure(error))
    for index, message in built.failures.items():
        return FailedBuild(_compile_failure(project.modules[index].name, message), index)
    if built.linked_bytes >= trial.to_beat:  # A large batch of these would fill the memory.
        return replace(built, parts=(), link=LinkPlan({}), image=b"")
    return built


def link_failure(error: LinkError) -> str:
    return without_stack_dump(error.output, "The link failed, since the linker") or error.cause


def _compile_failure(name: str, printed: str) -> str:
    crash = without_stack_dump(printed, f"{name} failed to compile, since the compiler")
    return crash or f"{name} failed to compile:\n{printed}"
