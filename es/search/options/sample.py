"""Searching a large program's options on a sample of its modules, and confirming on the whole."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from es.errors import InputError
from es.optimizers.thompson import Thompson, ThompsonState
from es.project.linker import LinkError, LinkRunner
from es.project.project import Project
from es.runs.directory import Checkpoint
from es.search.options.program import ProgramOptionsPass, ProgramOptionsState
from es.search.trials import Trials

LEAST_MODULES, LEAST_BYTES = 100, 500_000  # What makes a program large.
_PARTS = 12  # The sample is one of this many, so this many trials on it count as one build.


@dataclass(frozen=True)
class SampledOptionsState(ProgramOptionsState):
    """The trials on the whole program, and those on its sample."""

    on_sample: ThompsonState = ThompsonState()  # noqa: RUF009  (It is frozen.)


@dataclass(frozen=True, kw_only=True)
class SampledOptionsPass(ProgramOptionsPass):
    """The options pass for a large program. The whole is built only with the sample's best sets."""

    sample: Project

    def can_go_on(self, state: ProgramOptionsState, trials: Trials) -> bool:
        is_first = len(state.search.observations) == 1
        return super().can_go_on(state, trials) and (is_first or trials.meter.allows(2))

    def round(self, state: ProgramOptionsState, trials: Trials) -> ProgramOptionsState:
        if len(state.search.observations) == 1:
            return super().round(state, trials)
        search, before = self._search(trials), trials.best
        known = self._caught_up(state.search, trials)
        on_sample = state.on_sample if isinstance(state, SampledOptionsState) else ThompsonState()
        builds = max(trials.meter.next_batch(spare=1), 1)
        with self.sample.linker.using(self.sample.runner.pool, lambda message: None):
            on_sample = self._searched_further(search, on_sample, builds, trials)
        trials.project.builds += builds
        tried = [each.choices for each in known.observations if each.era == known.era]
        best = on_sample.best.choices if on_sample.best else {}
        asked = [dict(best)] if best not in tried else []
        if asked:
            known = search.tell(known, asked, self.try_all(asked, trials))
        fruitless = state.fruitless + _PARTS if trials.best is before else 0
        return SampledOptionsState(known, fruitless, on_sample)

    def encode(self, state: ProgramOptionsState) -> Checkpoint:
        values = dict(super().encode(state).values)
        if isinstance(state, SampledOptionsState):
            values["options on the sample"] = state.on_sample.to_json()
        return Checkpoint(values)

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> ProgramOptionsState:
        state = super().decode(checkpoint, trials)
        if stored := checkpoint.values.get("options on the sample"):
            on_sample = ThompsonState.from_json(stored)
            return SampledOptionsState(state.search, state.fruitless, on_sample)
        return state

    def _searched_further(
        self, search: Thompson, known: ThompsonState, builds: int, trials: Trials
    ) -> ThompsonState:
        """Spends the worth of so many builds, in batches that each learn from the last."""
        size = partial(_size_under, self.sample)
        if not known.observations:
            known = search.tell(known, [{}], [size({})])
            now = self._searched(trials.best.policy.options)
            known = search.tell(known, [now], [size(now)])
        for _ in range(_PARTS // 2):
            asked = search.ask(known, 2 * builds)
            known = search.tell(known, asked, self.sample.build_each(size, asked))
        return known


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


def _size_under(sample: Project, options: Mapping[str, str]) -> int | None:
    policy = replace(sample.blank_policy, options={**options, **sample.given_options})
    try:
        built = sample.build(policy)
    except LinkError:
        return None
    return None if built.failures else built.linked_bytes
