"""A whole program, ready to be built under any number of program policies."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from es.compilers.facts import Linkage
from es.policy.program import ProgramPolicy
from es.project.build import Build
from es.project.project import Project
from es.runs.budget import Budget
from es.search.guess.guesser import FirstGuesser
from es.search.guess.steps import first_guess
from es.search.limits import find_limits
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.passes import Trial, View
from es.search.settings import INLINING, OPTIONS

_BUILDS_PER_SLOT = 3  # In flight, so that slots have work while others link and are checked.


class Guessed(NamedTuple):
    """What came of a policy. A build that fails counts with the plain one's size."""

    linked_bytes: int
    compiles: int
    is_sound: bool = True  # False if it failed, or breaks a rule.


class WholeProgram:
    """Its protections and facts are found once. Its builds may run side by side."""

    def __init__(self, name: str, project: Project, allow: Collection[str] = ()) -> None:
        self.name, self.project = name, project
        self.limits = find_limits(project, (), None, allow)
        self.guesser = FirstGuesser(self._view(), (INLINING, OPTIONS), allow)

    @property
    def signature(self) -> str:
        """Many programs have files of the same names, so this goes by their functions."""
        linkage = self.project.catalog.linkage
        names = sorted(f.name for f, kind in linkage.items() if kind is Linkage.EXTERNAL)
        return hashlib.sha256(ascii(names).encode()).hexdigest()[:12]

    def first_build(self, policy: ProgramPolicy) -> Guessed:
        """The policy's first build, within the protections but with nothing mended."""
        view = self._view()
        built = Loop(view).attempt(Trial.of(self.guesser.first(policy), view.best))
        compiles = view.project.runner.compiles
        if not isinstance(built, Build):
            return Guessed(view.best.linked_bytes, compiles, is_sound=False)
        return Guessed(built.linked_bytes, compiles, not self.limits.violation(built))

    def result(self, policy: ProgramPolicy) -> Guessed:
        """What es_shrink makes of the policy before it searches. It keeps every rule."""
        view = self._view()
        Loop(view).run(first_guess(policy, self.guesser, view))
        return Guessed(view.best.linked_bytes, view.project.runner.compiles)

    def _view(self) -> View:
        project = self.project.counting_apart()
        return View(
            project=project,
            meter=Meter(project, Budget()),
            limits=self.limits,
            best=project.baseline,
            say=lambda message: None,
        )


def side_by_side(
    work: Callable[[WholeProgram, ProgramPolicy], Guessed],
    tasks: Sequence[tuple[WholeProgram, ProgramPolicy]],
) -> list[Guessed]:
    """Fills the pool of each compiler in turn. Large programs go first, so that none ends last."""
    done: dict[int, Guessed] = {}
    projects = [program.project for program, _ in tasks]
    order = sorted(range(len(tasks)), key=lambda at: -projects[at].baseline.linked_bytes)
    for pool in dict.fromkeys(project.runner.pool for project in projects):
        own = [at for at in order if projects[at].runner.pool is pool]
        with ThreadPool(min(len(own), _BUILDS_PER_SLOT * pool.slots)) as threads:
            done.update(zip(own, threads.imap(lambda at: work(*tasks[at]), own), strict=True))
    return [done[at] for at in range(len(tasks))]


def results_of(policy: ProgramPolicy, programs: Sequence[WholeProgram]) -> list[Guessed]:
    return side_by_side(WholeProgram.result, [(program, policy) for program in programs])
