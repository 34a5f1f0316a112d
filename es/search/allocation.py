"""The lever that chooses, for each function, the order in which its values get registers."""

from dataclasses import dataclass, replace

import numpy as np

from es.linkers.linker import is_elf_target
from es.policy.allocation import USUAL_LAYERS, first_network
from es.policy.policy import PRIORITY, Policy
from es.project.build import Build
from es.register_choices import BUILDS_PER_ROUND, Asking, ChoiceSearch, failed
from es.search.passes import (
    Result,
    Steps,
    Trial,
    View,
    build,
    keep,
)
from es.search.settings import ALLOCATION

_LEAST_BUILDS = BUILDS_PER_ROUND + 1


@dataclass(frozen=True, kw_only=True)
class AllocationPass:
    """A final pass, which takes no turns.

    Its choices suit the code as it is, so any later change by another lever would waste them.
    """

    seed: int
    share: float  # Of the run's builds.
    name: str = ALLOCATION

    def reserve(self, view: View) -> int:
        builds = view.meter.affordable_builds()
        wanted = max(int(self.share * builds), _LEAST_BUILDS)
        most = builds if self.share == 1 else builds // 2  # Other levers gain more from a few.
        return wanted if wanted <= most and not _obstacle(view) else 0

    def finish(self, view: View) -> Steps[None]:
        project, meter, plain = view.project, view.meter, view.best
        lack = None if meter.allows(_LEAST_BUILDS) else "too few builds are left. Raise the limit"
        if reason := _obstacle(view) or lack:
            view.say(f"Register allocation is left to the compiler, since {reason}.")
            return
        rng = np.random.default_rng([self.seed, int.from_bytes(self.name.encode())])
        network = first_network(PRIORITY, USUAL_LAYERS, self.seed)
        first = ChoiceSearch.start(network, view.limits.protections, plain)
        search = yield from _as_trials(first, plain.policy)
        while search.open_sources and meter.allows(BUILDS_PER_ROUND):
            asking = search.after_round(project, plain, rng)
            search, built = yield from _as_trials(asking, plain.policy)
            is_smaller = built.linked_bytes < view.best.linked_bytes and not built.failures
            if is_smaller and (failure := (yield from keep(Trial.of(built.policy, plain), built))):
                view.say(f"{failure.message}\nThat was with other registers, so that search ends.")
                return


def _as_trials(asking: Asking[Result], plain: Policy) -> Steps[Result]:
    """Passes on to the loop what the search of choices asks for."""
    allocators, reuse_from = next(asking)
    while True:
        policies = [replace(plain, allocators={PRIORITY: a} if a else {}) for a in allocators]
        outcomes = yield from build(*(Trial.of(p, reuse_from, protected=False) for p in policies))
        builds = [b if isinstance(b, Build) else failed(reuse_from, b.message) for b in outcomes]
        try:
            allocators, reuse_from = asking.send(builds)
        except StopIteration as end:
            result: Result = end.value
            return result


def _obstacle(view: View) -> str | None:
    if view.project.is_lto:
        return "under LTO the linker does it. This lever needs a build without LTO"
    if not is_elf_target(view.project.modules[0].target):
        return "only ELF objects give the size of each function"
    return None
