"""The passes of a run, which take turns."""

from dataclasses import dataclass, field, replace
from typing import Any

from es.policy.options import in_compile
from es.policy.policy import Policy
from es.runs.directory import Checkpoint
from es.search.allocation import AllocationPass
from es.search.inlining.search import InliningPass
from es.search.options.attributes import AttributesPass
from es.search.options.files import FileOptionsPass
from es.search.options.program import ProgramOptionsPass
from es.search.options.sample import SampledOptionsPass, sample_of
from es.search.options.space import available_attributes, available_options
from es.search.passes import Pass
from es.search.schedule import Schedule
from es.search.settings import ALLOCATION, INLINING, LEVERS, OPTIONS, TuningSettings
from es.search.trials import Trials

# A retuned policy is read as a diff, so each changed line must save this many bytes.
_RETUNING_LEAST_GAIN = 8
_ALLOCATION_SHARE = 0.25  # Of the builds, beside other levers.


def passes_for(settings: TuningSettings, trials: Trials) -> list[Pass[Any]]:
    """The passes of the levers in use, in the order in which they finish."""
    start, seed, passes = settings.start, settings.seed, list[Pass[Any]]()
    if OPTIONS in settings.levers:
        least_gain = _RETUNING_LEAST_GAIN if start.has_options else 0
        options = available_options(trials, settings.allow)
        passes.append(
            AttributesPass(attributes=available_attributes(trials), least_gain=least_gain)
        )
        if not trials.project.is_lto:
            by_file = [option for option in options if in_compile(option, None)]
            passes.append(FileOptionsPass(options=by_file, seed=seed, least_gain=least_gain))
        whole = ProgramOptionsPass(options=options, seed=seed, least_gain=least_gain)
        sample = sample_of(trials.project, seed)
        passes.append(SampledOptionsPass(**vars(whole), sample=sample) if sample else whole)
    if INLINING in settings.levers:
        inlining = InliningPass(
            seed=seed,
            by_caller=settings.by_caller or bool(start.decisions.pairs),
            least_gain=_RETUNING_LEAST_GAIN if start.decisions else 1,
            restarts=OPTIONS not in settings.levers,
            adviser=settings.adviser,
        )
        passes.append(inlining)
    if ALLOCATION in settings.levers:
        passes.append(AllocationPass(seed=seed, share=_ALLOCATION_SHARE if passes else 1))
    return passes


@dataclass
class Search:
    """Passes with their states. Each round goes to the pass that is expected to save the most."""

    passes: list[Pass[Any]]
    trials: Trials
    states: dict[str, Any] = field(default_factory=dict)  # By the pass's name.
    schedule: Schedule = field(default_factory=Schedule)
    rounds: int = 0
    latest: str | None = None  # The pass that played the last round.

    def start(self, earlier: Policy) -> None:
        self.states = {each.name: each.start(self.trials, earlier) for each in self.passes}

    def next_pass(self) -> Pass[Any] | None:
        """None once no pass can go on."""
        ready = [p for p in self.passes if p.can_go_on(self.states[p.name], self.trials)]
        midway = [each for each in ready if each.is_midway(self.states[each.name])]
        # Nothing tells which lever suits a program until each has had a round.
        untried = [p for p in ready if p.name in LEVERS and p.name not in self.schedule.builds]
        return self.schedule.choose(midway or untried or ready) if ready else None

    def play(self, chosen: Pass[Any]) -> None:
        trials = self.trials
        size, builds = trials.best.linked_bytes, trials.meter.builds
        self.states[chosen.name] = chosen.round(self.states[chosen.name], trials)
        saved, builds = size - trials.best.linked_bytes, trials.meter.builds - builds
        self.schedule = self.schedule.after_round(chosen, saved, builds, size)
        self.rounds, self.latest = self.rounds + 1, chosen.name

    def reserve(self) -> int:
        """The builds that `finish` would like."""
        return sum(each.reserve(self.trials) for each in self.passes)

    def finish(self, builds_for_later: int) -> None:
        """Each pass may use its own reserve, and what those before it left."""
        trials = self.trials
        reserves = [each.reserve(trials) for each in self.passes]
        for place, each in enumerate(self.passes):
            trials.meter.reserved_builds = builds_for_later + sum(reserves[place + 1 :])
            size = trials.best.linked_bytes
            each.finish(self.states[each.name], trials)
            self.credit(each.name, size - trials.best.linked_bytes)
        trials.meter.reserved_builds = 0

    def credit(self, name: str, saved: int) -> None:
        self.schedule = self.schedule.with_saving(name, saved)

    def encode(self) -> Checkpoint:
        parts = [each.encode(self.states[each.name]) for each in self.passes]
        values = {key: value for part in parts for key, value in part.values.items()}
        arrays = {key: array for part in parts for key, array in part.arrays.items()}
        return Checkpoint(
            {**values, "rounds": self.rounds, "schedule": vars(self.schedule)}, arrays
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        self.states = {each.name: each.decode(checkpoint, self.trials) for each in self.passes}
        if stored := checkpoint.values.get("schedule"):
            self.rounds, self.schedule = checkpoint.values["rounds"], Schedule(**stored)
        else:  # Inlining was the only pass.
            self.rounds = self.states[INLINING].rounds
            saved = self.trials.project.baseline.linked_bytes - self.trials.best.linked_bytes
            self.schedule = replace(self.schedule, saved={INLINING: saved})
