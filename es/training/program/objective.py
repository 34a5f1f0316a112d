"""The reward of a program policy: the percent of a program's linked bytes that it saves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from es.comparison import gain
from es.learner.blackbox import Context, Evaluation
from es.optimizers import Group
from es.policy.program import ProgramPolicy
from es.search.guess.program import Guessed, WholeProgram, side_by_side

# In percent. Mending a build that breaks a rule takes further builds, and gives up some gain.
_PRICE_OF_A_FAULT = 0.5


@dataclass
class ProgramObjective:
    """An objective that builds all points of a group on the same programs."""

    start: ProgramPolicy  # It names the weights.
    programs: Sequence[WholeProgram]
    programs_per_group: int = 1
    compiles: int = 0

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        drawn = self.drawn(context.seed, context.step, len(groups))
        tasks = [
            (program, self.start.with_weights(point))
            for group, programs in zip(groups, drawn, strict=True)
            for point in group
            for program in programs
        ]
        builds = side_by_side(WholeProgram.first_build, tasks)
        self.compiles += sum(built.compiles for built in builds)
        rewards = [reward(task[0], built) for task, built in zip(tasks, builds, strict=True)]
        table = np.reshape(rewards, (len(groups), -1, self.programs_per_group))
        return Evaluation(table.mean(axis=2).tolist())

    def drawn(self, seed: int, step: int, groups: int) -> list[list[WholeProgram]]:
        """The programs of each group. All come in a random order before any comes again."""
        count, each = len(self.programs), self.programs_per_group

        def at(place: int) -> WholeProgram:
            order = np.random.default_rng([seed, place // count]).permutation(count)
            return self.programs[order[place % count]]

        return [
            [at((step * groups + group) * each + n) for n in range(each)] for group in range(groups)
        ]


def reward(program: WholeProgram, built: Guessed) -> float:
    saved = 100 * gain(program.project.baseline.linked_bytes, built.linked_bytes)
    return saved if built.is_sound else saved - _PRICE_OF_A_FAULT
