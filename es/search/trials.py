"""What every lever shares: building a trial, checking it, bisecting a failure, keeping the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from es.jobs import Output
from es.policy.policy import Policy
from es.project.build import Build
from es.project.linker import LinkError
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.search.limits import Limits
from es.search.meter import Meter
from es.search.speed import SpeedLimit

Change = TypeVar("Change")


@dataclass(kw_only=True)
class Trials:
    """The trial builds of one run. `best` is the smallest that has passed every check."""

    project: Project
    meter: Meter
    limits: Limits
    best: Build
    check: UserCommand | None = None
    speed: SpeedLimit | None = None
    say: Callable[[str], None]
    # Each of these is by an option's name and value, as in "enable-pre=0".
    dropped_options: dict[str, str] = field(default_factory=dict)  # Why each may not be used.
    option_savings: dict[str, int] = field(default_factory=dict)  # Measured by leaving it out.
    option_estimates: dict[str, int] = field(default_factory=dict)  # From the model alone.

    def attempt(
        self, policy: Policy, reuse_from: Build, call_sites: bool = True, to_beat: float = math.inf
    ) -> Build | str:
        """The build, or why there is none. A link that fails on `reuse_from` too ends the run."""
        project, policy = self.project, self.limits.protections.applied(policy)
        outputs = project.outputs if call_sites else project.outputs & ~Output.CALL_SITES
        try:
            built = project.build(policy, reuse_from, outputs, to_beat)
        except LinkError as error:
            with project.linker.linked(reuse_from.link):
                return error.cause
        for index, message in built.failures.items():
            return f"{project.modules[index].name} failed to compile:\n{message}"
        return built

    def attempt_all(
        self, policies: Sequence[Policy], reuse_from: Build, call_sites: bool = True
    ) -> list[Build | str]:
        """As `attempt`, for a batch whose builds run side by side."""
        attempt = partial(self.attempt, reuse_from=reuse_from, call_sites=call_sites)
        return self.project.build_each(attempt, policies)

    def check_failure(self, build: Build) -> str | None:
        """A limit that the build breaks, or the output of the user's check if that fails."""
        if violation := self.limits.violation(build):
            return violation
        speed = self.speed if self.speed and self.speed.max_slowdown is not None else None
        tests = [each for each in (self.check, speed) if each]
        if not tests or not build.fits:  # An image that does not fit cannot run.
            return None
        with self.project.linker.linked(build.link) as image:
            shipped = self.project.linker.shipped(image.path)
            return next(filter(None, (test.failure(shipped) for test in tests)), None)

    def accept(self, build: Build) -> str | None:
        """Makes the build the best one, or says which check it fails. It must have call sites."""
        if not (failure := self.check_failure(build)):
            self.best = build
        return failure

    def change_at_fault(
        self,
        changes: Sequence[Change],
        policy_with: Callable[[Sequence[Change]], Policy],
        reuse_from: Build,
        failure: str,
        checked: bool = False,
    ) -> Change | None:
        """Bisects changes that fail together, and names the last of the shortest run that fails.

        A change is shown by `str`. The result is None if the budget ends first.
        """
        passing, failing = 0, len(changes)
        while failing - passing > 1:
            if not self.meter.has_room(1):
                self.say(f"{failure}\nThe budget ended before the change at fault was found.")
                return None
            middle = (passing + failing) // 2
            call_sites = checked and bool(self.limits.protections.protected)
            built = self.attempt(policy_with(changes[:middle]), reuse_from, call_sites)
            if isinstance(built, Build):
                reuse_from, said = built, self.check_failure(built) if checked else None
            else:
                said = built
            if said:
                failing, failure = middle, said
            else:
                passing = middle
        self.say(f"{failure}\nAt fault: {changes[passing]}. The search goes on without that.")
        return changes[passing]
