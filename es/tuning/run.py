"""One run of tuning: its start, its rounds and its end, and the files that they leave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from es.compiler.apply import is_elf_target
from es.compiler.job import Output
from es.errors import InputError
from es.files import write_atomically
from es.policy.file import write_policy
from es.policy.names import Decisions
from es.policy.policy import COMPILER, Policy
from es.project.comparison import THRESHOLDS, Comparison, ProjectComparison, gain
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.runs.directory import Checkpoint, RunDirectory
from es.trajectories.file import COMPILES_PER_MODULE, TRAJECTORY_FILE, store_build
from es.tuning.inlining.search import InliningPass
from es.tuning.inlining.state import InliningState, from_rows, to_rows
from es.tuning.inlining.tidy import TIDY_BUILDS, without_idle_decisions
from es.tuning.limits import KeptPatterns, find_limits
from es.tuning.meter import Meter
from es.tuning.passes import Pass
from es.tuning.rivals import Rivals
from es.tuning.trials import Trials

POLICY_FILE = "policy.json"
CORPUS_PATH_FILE = "corpus_path.txt"
_RETUNING_LEAST_GAIN = 8


@dataclass(frozen=True, kw_only=True)
class TuningSettings:
    """What a search starts from, what it may spend, and what it must respect."""

    budget: Budget
    seed: int = 0
    start: Policy = COMPILER
    adviser: Policy = COMPILER  # Its network orders the first moves.
    by_caller: bool = False
    check: UserCommand | None = None
    max_stack_growth: int | None = None
    fences: KeptPatterns = field(default_factory=dict)

    @property
    def outputs(self) -> Output:
        """What the project's builds must tell."""
        return Output.FUNCTION_SIZES | Output.CALL_SITES | Output.STACK_FRAMES


class Tuning:
    """A search for a project's smallest build. Call `begin`, go through `rounds`, then `finish`."""

    trials: Trials
    state: InliningState

    def __init__(
        self,
        project: Project,
        settings: TuningSettings,
        directory: RunDirectory,
        say: Callable[[str], None],
    ) -> None:
        self.project, self._settings, self._directory, self._say = project, settings, directory, say
        self._meter, self.rivals = Meter(project, settings.budget), Rivals()
        start = settings.start
        self._pass: Pass[InliningState] = InliningPass(
            seed=settings.seed,
            by_caller=settings.by_caller or bool(start.decisions.pairs),
            # A retuned policy is read as a diff, so each changed line must earn its place.
            least_gain=_RETUNING_LEAST_GAIN if start.decisions else 1,
            adviser=settings.adviser,
        )

    def begin(self) -> None:
        """Builds the baseline, and then the starting policy or the checkpoint's best."""
        project, settings, checkpoint = self.project, self._settings, self._directory.resume()
        if checkpoint and "uses_network" not in checkpoint.values:
            folder = self._directory.path
            raise InputError(f"{folder} holds a training run.", "Choose another --output_path.")
        self._require_feasible()
        self.trials = Trials(
            project=project,
            meter=self._meter,
            limits=find_limits(project, settings.fences, settings.max_stack_growth),
            best=project.baseline,
            check=settings.check,
            say=self._say,
        )
        if not project.baseline.fits:
            self._say("The image overflows its memory. It is linked by force until it fits.")
        for notice in self.trials.limits.fences.notices():
            self._say(notice)
        if not project.baseline.has_symbols:
            why = "it reads only ELF symbols"
            if is_elf_target(project.modules[0].target):
                why = "the linked file has no symbols. Leave stripping to --size_command"
            self._say(f"The search cannot see which functions the link drops or folds: {why}.")
        if checkpoint:
            self._resume(checkpoint)
        else:
            self._start()

    def rounds(self) -> Iterator[None]:
        """Yields after each, with the best result on disk."""
        self._meter.reserved_builds = self._reserved_builds()
        while self._pass.can_go_on(self.state, self.trials):
            if self.state.rounds == 1:
                self._measure_alternatives()
            self.state = self._pass.round(self.state, self.trials)
            self._save()
            yield

    def finish(self) -> None:
        """Changes nothing in the checkpoint, so that a larger budget can go on from there."""
        project, meter = self.project, self._meter
        meter.reserved_builds = 0
        self._pass.finish(self.state, self.trials)
        self._write(self.trials.best.policy)
        if not project.is_lto and meter.allows(COMPILES_PER_MODULE, whole=True):
            modules = [project.modules[index] for index in project.tunable_modules]
            store_build(
                self._directory.path / TRAJECTORY_FILE, modules, self.policy, project.runner
            )
        self.rivals.try_thresholds(meter, self.trials.limits.fences, 1)
        self.rivals.try_link_flags(meter, may_compile=True)
        self.rivals.try_thresholds(meter, self.trials.limits.fences, len(THRESHOLDS))

    @property
    def gain(self) -> float:
        return gain(self.project.baseline.linked_bytes, self.written.linked_bytes)

    def comparison(self) -> Comparison:
        project = self.project
        thresholds = dict(sorted(self.rivals.thresholds.items()))
        baseline, tuned = project.summary(project.baseline), project.summary(self.written)
        return Comparison([ProjectComparison.of(project, baseline, tuned, thresholds, True)])

    def _require_feasible(self) -> None:
        modules, limit = self.project.modules, self._settings.budget.max_compiles
        least = (3 + (not self._settings.start.is_compiler)) * len(modules)
        if limit is not None and limit < least:
            raise InputError(
                f"--max_compiles {limit} is too few: a baseline and one round on "
                f"{len(modules)} modules take {least}.",
                "Allow 20 or more for each module.",
            )

    def _start(self) -> None:
        project, trials, start = self.project, self.trials, self._settings.start
        if failure := trials.check_failure(project.baseline):
            cause = f"{failure}\nThat was the plain build, before any tuning."
            raise InputError(cause, "Give a check that it passes.")
        if start.decisions:
            count = project.catalog.count_applicable(start.decisions)
            self._say(f"{count:,} of the policy's {len(start.decisions):,} decisions still apply.")
        if not start.is_compiler:
            choices = project.catalog.resolve(start.decisions)
            start = replace(
                trials.best.policy, network=start.network, decisions=Decisions.of(choices)
            )
            if fault := self._adopt(start):
                self._say(
                    f"{fault}\nThe search starts from the compiler's decisions instead, and tries "
                    "the policy's own part by part."
                )
        self.state = self._pass.start(trials, start)
        corpus = project.modules[0].corpus.path.resolve()
        write_atomically(self._directory.path / CORPUS_PATH_FILE, f"{corpus}\n")
        self._save()

    def _adopt(self, policy: Policy) -> str | None:
        """Makes the policy's build the best one, or says why not."""
        trials, before = self.trials, self.trials.best.linked_bytes
        built = trials.attempt(policy, trials.best)
        if isinstance(built, str):
            return built
        if built.linked_bytes >= before:
            return f"That policy saves nothing here ({before:,} -> {built.linked_bytes:,})."
        if not (failure := trials.check_failure(built)):
            trials.best = built
        return failure

    def _resume(self, checkpoint: Checkpoint) -> None:
        project, trials, values = self.project, self.trials, checkpoint.values
        policy = replace(
            project.blank_policy,
            network=self._settings.start.network if values["uses_network"] else None,
            decisions=Decisions.of(from_rows(values["best"])),
        )
        trials.best = project.build(trials.limits.fences.applied(policy), project.baseline)
        self.state, self.rivals = self._pass.decode(checkpoint, trials), Rivals.decode(values)
        self._meter.resume_at(values["compiles"])
        self._write(without_idle_decisions(trials.best, project.baseline))
        self._say(f"Resuming after round {self.state.rounds}, at {self.gain:.2%}.")

    def _reserved_builds(self) -> int:
        """How many builds the end of the run may take."""
        builds = self._meter.affordable_builds()
        stores_trajectories = builds >= 6 * COMPILES_PER_MODULE and not self.project.is_lto
        return min(builds // 8, TIDY_BUILDS) + COMPILES_PER_MODULE * stores_trajectories

    def _measure_alternatives(self) -> None:
        """Comes after the first round, so that a result is on disk early."""
        builds = self._meter.affordable_builds()
        count = min(builds // 16 + (builds >= 5), len(THRESHOLDS))
        self.rivals.try_thresholds(self._meter, self.trials.limits.fences, count)
        self.rivals.try_link_flags(self._meter, may_compile=count > 1)

    def _save(self) -> None:
        project, state, best = self.project, self.state, self.trials.best
        policy = without_idle_decisions(best, project.baseline)
        self._directory.record(
            {
                "step": state.rounds,
                "compiles": project.runner.compiles,
                "baseline_bytes": project.baseline.linked_bytes,
                "validation_bytes": (state.detour or best).linked_bytes,
                "best_bytes": best.linked_bytes,
                "moves_tried": state.tried,
                "moves_kept": state.kept,
                "decisions": len(policy.decisions),
            }
        )
        checkpoint = self._pass.encode(state)
        values = {
            "compiles": project.runner.compiles,
            "uses_network": best.policy.network is not None,
            "best": to_rows(best.choices),
            **checkpoint.values,
            **self.rivals.encode(),
        }
        self._directory.save(replace(checkpoint, values=values))
        self._write(policy)

    def _write(self, policy: Policy) -> None:
        write_policy(policy, self._directory.path / POLICY_FILE)
        self.policy, self.written = policy, self.trials.best  # What the file holds, and its build.
