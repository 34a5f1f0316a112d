"""Searching a large program's options on a sample of its modules, and confirming on the whole."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from es.errors import InputError
from es.optimizers.thompson import Thompson, ThompsonState
from es.project.build import Build
from es.project.linker import LinkRunner
from es.project.project import Project
from es.search.options.program import ProgramOptionsPass, ProgramOptionsState
from es.search.passes import (
    ModuleSample,
    Steps,
    Trial,
    View,
    build,
)

LEAST_MODULES, LEAST_BYTES = 100, 500_000  # What makes a program large.
_PARTS = 12  # The sample is one of this many, so this many trials on it count as one build.


@dataclass(frozen=True, kw_only=True)
class SampledOptionsPass(ProgramOptionsPass):
    """The options pass for a large program. The whole is built only with the sample's best sets."""

    sample: Project

    def can_go_on(self, state: ProgramOptionsState, view: View) -> bool:
        is_first = len(state.search.observations) == 1
        return super().can_go_on(state, view) and (is_first or view.meter.allows(2))

    def round(self, state: ProgramOptionsState, view: View) -> Steps[ProgramOptionsState]:
        if len(state.search.observations) == 1:
            return (yield from super().round(state, view))
        search, before = self._search(view), view.best
        known = self._caught_up(state.search, view)
        builds = max(view.meter.next_batch(spare=1), 1)
        with self.sample.linker.using(self.sample.runner.pool, lambda message: None):
            on_sample = yield from self._searched_further(search, state.on_sample, builds, view)
        tried = [each.choices for each in known.observations if each.era == known.era]
        best = on_sample.best.choices if on_sample.best else {}
        asked = [dict(best)] if best not in tried else []
        if asked:
            known = yield from self._after_trying(known, asked, view)
        fruitless = state.fruitless + _PARTS if view.best is before else 0
        return ProgramOptionsState(known, fruitless, on_sample)

    def _searched_further(
        self, search: Thompson, known: ThompsonState, builds: int, view: View
    ) -> Steps[ThompsonState]:
        """Spends the worth of so many builds, in batches that each learn from the last."""
        if not known.observations:
            for options in ({}, self._searched(view.best.policy.options)):
                known = search.tell(known, [options], (yield from self._sample_sizes([options])))
        for _ in range(_PARTS // 2):
            asked = search.ask(known, 2 * builds)
            known = search.tell(known, asked, (yield from self._sample_sizes(asked)))
        return known

    def _sample_sizes(self, asked: Sequence[Mapping[str, str]]) -> Steps[list[int | None]]:
        blank, given = self.sample.blank_policy, self.sample.given_options
        trial = partial(
            Trial.of, to_beat=0, protected=False, sample=ModuleSample(self.sample, _PARTS)
        )
        policies = [replace(blank, options={**options, **given}) for options in asked]
        outcomes = yield from build(*(trial(policy, None) for policy in policies))
        return [each.linked_bytes if isinstance(each, Build) else None for each in outcomes]


def sample_of(project: Project, seed: int) -> Project | None:
    """Some of a large project's modules, joined by lld. None if it is small, or lld cannot."""
    modules = [project.modules[index] for index in sorted(project.contributing_modules)]
    if len(modules) < LEAST_MODULES or project.baseline.linked_bytes < LEAST_BYTES:
        return None
    room = math.ceil(sum(module.code.size for module in modules) / _PARTS)
    largest, chosen = room // 4, []
    for module in random.Random(seed).sample(modules, len(modules)):
        if module.code.size <= min(room, largest):
            chosen.append(module)
            room -= module.code.size
    runner, linker = project.runner, LinkRunner(project.linker.toolchain)
    sample = Project(
        chosen, runner, linker, project.all_levels, given_options=project.given_options
    )
    try:
        return sample if chosen and sample.baseline.linked_bytes else None
    except InputError:
        return None
