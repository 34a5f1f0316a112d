"""The lever that chooses, for each function, the order in which its values get registers."""

from dataclasses import dataclass, replace

import numpy as np

from es.linkers.linker import is_elf_target
from es.policy.allocation import USUAL_LAYERS, first_network
from es.policy.policy import PRIORITY, Allocator, Policy
from es.project.build import Build
from es.register_choices import BUILDS_PER_ROUND, ChoiceSearch
from es.runs.directory import Checkpoint
from es.search.settings import ALLOCATION
from es.search.trials import Trials

_LEAST_BUILDS = BUILDS_PER_ROUND + 1


@dataclass(frozen=True, kw_only=True)
class AllocationPass:
    """A pass that takes no turns, and does all its work at the end of a run.

    Its choices suit the code as it is, so any later change by another lever would waste them.
    """

    seed: int
    share: float  # Of the run's builds.
    name: str = ALLOCATION
    promise: float = 0.0

    def start(self, trials: Trials, earlier: Policy) -> None:
        return None

    def can_go_on(self, state: None, trials: Trials) -> bool:
        return False

    def is_midway(self, state: None) -> bool:
        return False

    def round(self, state: None, trials: Trials) -> None:
        return None

    def reserve(self, trials: Trials) -> int:
        builds = trials.meter.affordable_builds()
        wanted = max(int(self.share * builds), _LEAST_BUILDS)
        most = builds if self.share == 1 else builds // 2  # Other levers gain more from a few.
        return wanted if wanted <= most and not _obstacle(trials) else 0

    def finish(self, state: None, trials: Trials) -> None:
        project, meter, plain = trials.project, trials.meter, trials.best
        lack = None if meter.allows(_LEAST_BUILDS) else "too few builds are left. Raise the limit"
        if reason := _obstacle(trials) or lack:
            trials.say(f"Register allocation is left to the compiler, since {reason}.")
            return

        def build(allocator: Allocator | None, reuse_from: Build) -> Build:
            allocators = {PRIORITY: allocator} if allocator else {}
            return project.build(replace(plain.policy, allocators=allocators), reuse_from)

        rng = np.random.default_rng([self.seed, int.from_bytes(self.name.encode())])
        network = first_network(PRIORITY, USUAL_LAYERS, self.seed)
        search = ChoiceSearch.start(network, trials.limits.protections, plain, build)
        while search.open_sources and meter.allows(BUILDS_PER_ROUND):
            search, built = search.after_round(project, plain, build, rng)
            is_smaller = built.linked_bytes < trials.best.linked_bytes and not built.failures
            if is_smaller and (failure := trials.accept(built)):
                trials.say(f"{failure}\nThat was with other registers, so that search ends.")
                return

    def encode(self, state: None) -> Checkpoint:
        return Checkpoint({})

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> None:
        return None


def _obstacle(trials: Trials) -> str | None:
    if trials.project.is_lto:
        return "under LTO the linker does it. This lever needs a build without LTO"
    if not is_elf_target(trials.project.modules[0].target):
        return "only ELF objects give the size of each function"
    return None
