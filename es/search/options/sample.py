"""Searching a large program's options on a sample of its modules, and confirming on the whole."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from es.errors import InputError
from es.jobs import Output
from es.optimizers.effects import Observation
from es.optimizers.thompson import Thompson, ThompsonState
from es.project.build import Build
from es.project.linker import LinkRunner
from es.project.project import Project
from es.search.options.groups import groups_of
from es.search.options.program import ProgramOptionsPass, ProgramOptionsState, caught_up
from es.search.passes import (
    UNAFFORDABLE,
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
        is_affordable = self._awaits_guess(state, view) or view.meter.allows(2)
        return super().can_go_on(state, view) and is_affordable

    def fills_two_slots(self, view: View) -> bool:
        return False

    def round(self, state: ProgramOptionsState, view: View) -> Steps[ProgramOptionsState]:
        if self._awaits_guess(state, view):
            return (yield from super().round(state, view))
        before, start = view.best, self._searched(view.best.policy.options)
        known = self._caught_up(state.search, view)
        # Only a build of the whole shows which options break a rule.
        checked = (each for each in known.observations if each.is_sound is not None)
        verdicts = [replace(each, size=None, growths=(), era=-1) for each in checked]
        with self.sample.linker.using(self.sample.runner.pool, lambda message: None):
            on_sample = yield from self._searched_further(state.on_sample, verdicts, start, view)
        # The sample's own best set owes much to luck, which the model's mean leaves out.
        wanted = self._search_of_sample(view).surest(on_sample.after(*verdicts), start)
        tried = [each.choices for each in known.observations if each.era == known.era]
        if wanted not in tried:
            known = yield from self._after_trying(known, wanted, view)
        fruitless = state.fruitless + _PARTS if view.best is before else 0
        return ProgramOptionsState(known, fruitless, on_sample)

    def _search_of_sample(self, view: View) -> Thompson:
        return replace(self._search(view), part_bytes=groups_of(self.sample).part_bytes)

    def _searched_further(
        self,
        known: ThompsonState,
        verdicts: Sequence[Observation],
        start: Mapping[str, str],
        view: View,
    ) -> Steps[ThompsonState]:
        """Spends the worth of a batch of builds, in steps that each learn from the last."""
        search, groups = self._search_of_sample(view), groups_of(self.sample)
        count = 2 * max(view.meter.next_batch(spare=1), 1)
        (base,) = yield from build(self._sample_trial(start, None))
        if not isinstance(base, Build):
            return known
        known = caught_up(search, known, start, base.linked_bytes)
        for _ in range(_PARTS // 2):
            asked = search.ask(known.after(*verdicts), count, start)
            trials = [self._sample_trial(each, base) for each in asked]
            pairs = zip(trials, (yield from build(*trials)), strict=True)
            told = (pair for pair in pairs if pair[1] is not UNAFFORDABLE)
            known = known.after(*(self._observation(*pair, groups, known.era) for pair in told))
        return known

    def _sample_trial(self, options: Mapping[str, str], base: Build | None) -> Trial:
        sample = self.sample
        policy = replace(sample.blank_policy, options={**options, **sample.given_options})
        return Trial.of(
            policy,
            base,
            to_beat=0 if base else math.inf,
            protected=False,
            sample=ModuleSample(sample, _PARTS),
        )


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
        chosen,
        runner,
        linker,
        project.all_levels,
        Output.FUNCTION_SIZES,
        given_options=project.given_options,
    )
    try:
        return sample if chosen and sample.baseline.linked_bytes else None
    except InputError:
        return None
