"""What a pass may ask of the loop, and what it is told.

A pass builds nothing. Its work is a generator that yields what it asks for and is sent the outcome,
through `build`, `scouted`, `keep` and `plain_size` below. It leaves the budget, the checks and the
search for a fault to `es.search.loop`.
"""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.build import Build, BuildSummary
from es.project.project import Project
from es.runs.directory import Checkpoint
from es.search.limits import Limits
from es.search.meter import Meter
from es.search.routines import options_without_routine

State = TypeVar("State")
Result = TypeVar("Result")
Winner = TypeVar("Winner")


class OptionChange(NamedTuple):
    """One option set to a value, or with None given back to the compiler."""

    name: str
    value: str | None

    def __str__(self) -> str:
        return f"leaving out {self.name}" if self.value is None else f"{self.name}={self.value}"


class ModuleSample(NamedTuple):
    """Some of a project's modules. So many trials on them as `parts` count as one build."""

    project: Project
    parts: int


@dataclass(frozen=True)
class Trial:
    """A build to make, as a list of changes that the loop can bisect. `str` describes a change."""

    changes: Sequence[Any]
    policy_with: Callable[[Sequence[Any]], Policy]  # For any selection of the changes.
    reuse_from: Build | None  # With None, every module is compiled with the whole policy.
    call_sites: bool = True  # A build without them is quicker, and cannot be kept.
    to_beat: float = math.inf  # A build that is no smaller has only its sizes, and cannot be kept.
    protected: bool = True  # Whether the policy is first confined to what may change.
    sample: ModuleSample | None = None  # What to build in place of the whole project.

    @classmethod
    def of(cls, policy: Policy, reuse_from: Build | None, **fields: Any) -> "Trial":
        """A trial that stands or falls as a whole."""
        return cls((), lambda _: policy, reuse_from, **fields)


class Rejection(NamedTuple):
    """Why a trial was not built or not kept, and the change at fault if the loop found one."""

    message: str
    culprit: Any = None
    is_confined: bool = False  # Whether the same changes now stay away from where they did harm.


UNAFFORDABLE = Rejection("The budget leaves no room for this build.")


class FailedBuild(NamedTuple):
    """Why a trial gave no image, and the index of the module that did not compile, if any."""

    message: str
    module: int | None = None


class Scouting(NamedTuple):
    """A request for the scout's next trials, of which the round may have so many in all."""

    total: int


class Scouted(NamedTuple):
    """One of the scout's trials, and what came of it."""

    trial: Trial
    outcome: Build | FailedBuild


class Candidate(NamedTuple):
    """A trial's build, put forward to become the best one."""

    trial: Trial
    build: Build


class AddedFlags(NamedTuple):
    """Flags that no policy can hold, to add to every compile and to the link of the plain build."""

    compile: tuple[str, ...] = ()
    link: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([*self.compile, *(f"-Wl,{flag}" for flag in self.link)])


Steps = Generator[list[Trial] | Scouting | Candidate | AddedFlags, Any, Result]


@dataclass
class Measurements:
    """What the end of a run measures for the verdict. An option is named as in "enable-pre=0"."""

    option_savings: dict[str, int] = field(default_factory=dict)  # Found by leaving it out.
    needed_options: set[str] = field(default_factory=set)  # Without these, a build or check fails.
    oz_bytes: int | None = None  # The plain build with level=Oz.
    offers: dict[str, int] = field(default_factory=dict)  # What each name for --allow would save.
    fitting_offers: set[str] = field(default_factory=set)  # These make an overflowing image fit.
    thresholds: dict[int, BuildSummary] = field(default_factory=dict)
    unused_flags: dict[str, int] = field(default_factory=dict)  # The plain build's size with each.
    unmeasured_flags: list[str] = field(default_factory=list)  # The build lacks these too.
    differences: list[str] = field(default_factory=list)  # What running the result found.
    skipped: list[str] = field(default_factory=list)  # What the budget left no room for.
    order_note: str = ""  # Why the order of the link stays as it is, as a sentence.


@dataclass(kw_only=True)
class View:
    """What a pass sees of the run. It may add to `measured`, and changes nothing else."""

    project: Project
    meter: Meter
    limits: Limits
    best: Build  # The smallest that has passed every check.
    say: Callable[[str], None]
    states: dict[str, Any] = field(default_factory=dict)  # By the pass's name.
    dropped_options: dict[str, str] = field(default_factory=dict)  # Why each may not be used.
    confined_options: list[tuple[str, list[str]]] = field(default_factory=list)  # And from where.
    costly_options: dict[str, str] = field(default_factory=dict)  # The rule that each has broken.
    unsound_guess: Mapping[str, str] = field(
        default_factory=dict
    )  # Options that broke a rule together.
    measured: Measurements = field(default_factory=Measurements)
    max_options: int | None = None  # For the whole program.
    guess: ProgramPolicy | None = None  # What it expects to pay is tried first.

    @cached_property
    def options_without_routine(self) -> set[str]:
        return options_without_routine(self.project)


class Pass(Protocol[State]):
    """A search over one lever, which takes turns with the others in rounds.

    A pass holds only settings. All that it learns is in its state, which no method changes.
    """

    @property
    def name(self) -> str:
        """What the verdict and the checkpoint call it."""

    @property
    def promise(self) -> float:
        """The share of the size that each of its first builds is expected to save."""

    def start(self, view: View, stored: Checkpoint) -> State:
        """The state that the checkpoint holds for this pass, or else the first one."""

    def can_go_on(self, state: State, view: View) -> bool: ...

    def round(self, state: State, view: View) -> Steps[State]: ...

    def checkpoint(self, state: State) -> Checkpoint: ...


class Scout(Protocol):
    """A pass whose trials need not wait for each other, so that they can fill any idle slot.

    The loop calls it in the rounds of all passes. It keeps its state in `View.states`.
    """

    def can_scout(self, view: View) -> bool: ...

    def fills_two_slots(self, view: View) -> bool:
        """Whether a single build leaves a slot idle on which one of its trials is worth making."""

    def next_trials(self, view: View, flying: Sequence[Trial], count: int) -> list[Trial]:
        """At most so many, beside those that it has not yet learnt from."""

    def learn(self, view: View, landed: Sequence[Scouted]) -> None: ...


class FinalPass(Protocol):
    """Work that is done once, after the last round, such as pruning. No checkpoint holds it."""

    @property
    def name(self) -> str: ...

    def reserve(self, view: View) -> int:
        """The builds that the rounds must leave for it."""

    def finish(self, view: View) -> Steps[None]: ...


def build(*trials: Trial) -> Steps[list[Build | Rejection]]:
    """Asks for builds that run side by side. Those past the budget are `UNAFFORDABLE`."""
    outcomes: list[Build | Rejection] = yield list(trials)
    return outcomes


def scouted(total: int) -> Steps[list[Scouted]]:
    """Asks for the scout's oldest trials, while newer ones are built. None come after `total`."""
    landed: list[Scouted] = yield Scouting(total)
    return landed


def keep(trial: Trial, built: Build) -> Steps[Rejection | None]:
    """Asks for a build to become the best one, which it does if it passes every check."""
    failure: Rejection | None = yield Candidate(trial, built)
    return failure


def plain_size(flags: AddedFlags) -> Steps[int | Rejection]:
    """Asks for the size of the plain build with these flags."""
    size: int | Rejection = yield flags
    return size


def keep_if_smaller(trial: Trial, view: View) -> Steps[bool]:
    """Builds and keeps the trial, less any changes at fault. Returns whether that succeeded."""
    while trial.changes:
        (built,) = yield from build(trial)
        if isinstance(built, Build) and built.linked_bytes >= view.best.linked_bytes:
            break
        failure = (yield from keep(trial, built)) if isinstance(built, Build) else built
        if failure is None:
            return True
        trial = second_try(trial, failure)
    return False


def second_try(trial: Trial, failure: Rejection) -> Trial:
    """The trial without the change at fault. It has no changes if that was not found."""
    if failure.is_confined:
        return trial
    rest = [change for change in trial.changes if change != failure.culprit]
    return replace(trial, changes=rest if failure.culprit is not None else [])


def keep_winners(
    winners: Sequence[Winner], trial_with: Callable[[Sequence[Winner]], Trial], view: View
) -> Steps[None]:
    """Tries together what paid apart, the best first. If the whole grows, half may still pay."""
    for count in sorted({len(winners), len(winners) // 2} - {0}, reverse=True):
        if (yield from keep_if_smaller(trial_with(winners[:count]), view)):
            return
