"""Choices by name for the register allocator: which weights each function does best with.

One trial gives many functions the same new weights, and each keeps them if it came out smaller.
The machine outliner ties a module's functions together, so a module takes its new choices only
once a build of them all has shown that it is smaller too.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from es.policy.allocation import varied
from es.policy.file import allocator_from_json, allocator_to_json
from es.policy.policy import Allocator, Network
from es.project.build import Build
from es.project.linker import LinkError
from es.project.project import Project
from es.safety.protections import Protections

TRIALS = 6  # In a round, before the two builds that end it.
BUILDS_PER_ROUND = TRIALS + 2
_SHARE_CHANGED = 0.6  # Of a module's functions, in a trial.
_IDLE_ROUNDS = 2  # A file that no trial changes in this many rounds gets no more.

Choices = Mapping[str, "array[float]"]  # By function.
# Builds the project with an allocator, or with none. It reuses the objects of an earlier build.
Builder = Callable[[Allocator | None, Build], Build]
Outcome = TypeVar("Outcome")
# Work that yields allocators with a build to reuse, and is sent a build for each allocator.
Asking = Generator[tuple[Sequence[Allocator | None], Build], Sequence[Build], Outcome]


class SourceSizes(NamedTuple):
    """One source file's object bytes, less the functions that the link drops, and by function."""

    total: int
    functions: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class ChoiceSearch:
    """The best choices so far for each source file, whether or not they beat the compiler's."""

    network: Network
    plain: Mapping[str, int]  # Each file's total under the compiler's own allocator.
    choices: Mapping[str, Choices]
    sizes: Mapping[str, SourceSizes]
    idle_rounds: Mapping[str, int]

    @classmethod
    def start(cls, network: Network, protections: Protections, plain: Build) -> Asking[Self]:
        """Takes one build. `plain` is the build that the choices must beat."""
        project, protected = protections.project, protections.protected_sources
        totals = {
            s: each.total for s, each in _measured(project, plain).items() if s not in protected
        }
        everywhere: dict[str, Choices] = {source: {} for source in totals}
        (first,) = yield [Allocator(network, everywhere)], plain
        sizes = _measured(project, first)
        sizes = {source: sizes[source] for source in totals if source in sizes}
        return cls(
            network=network,
            plain=totals,
            choices={source: {} for source in sizes},
            sizes=sizes,
            idle_rounds=dict.fromkeys(sizes, 0),
        )

    @property
    def allocator(self) -> Allocator | None:
        """The choices for the files in which they beat the compiler, if there are any."""
        winning = {s: own for s, own in self.choices.items() if self.sizes[s].total < self.plain[s]}
        return Allocator(self.network, winning) if winning else None

    @property
    def open_sources(self) -> list[str]:
        return [source for source, idle in self.idle_rounds.items() if idle < _IDLE_ROUNDS]

    def after_round(
        self, project: Project, plain: Build, rng: np.random.Generator
    ) -> Asking[tuple[Self, Build]]:
        """The search after a round of trials, and the build of its `allocator`."""
        trials = [self._trial(rng) for _ in range(TRIALS)]
        builds = yield [Allocator(self.network, choices) for choices in trials], plain
        outcomes = [(c, _measured(project, each)) for c, each in zip(trials, builds, strict=True)]
        merged = {source: self._merged(source, outcomes) for source in self.open_sources}
        (last,) = yield [Allocator(self.network, merged)], plain
        outcomes.append((merged, _measured(project, last)))
        choices, sizes, idle = dict(self.choices), dict(self.sizes), dict(self.idle_rounds)
        for source in self.open_sources:
            seen = [(tried[source], got[source]) for tried, got in outcomes if source in got]
            is_idle = all(got == sizes[source] for _, got in seen)
            idle[source] = idle[source] + 1 if is_idle else 0
            seen.insert(0, (choices[source], sizes[source]))
            choices[source], sizes[source] = min(seen, key=lambda each: each[1].total)
        after = replace(self, choices=choices, sizes=sizes, idle_rounds=idle)
        (built,) = yield [after.allocator], last
        return after, built

    def _trial(self, rng: np.random.Generator) -> dict[str, Choices]:
        """New weights vary the network's, or those that some function has taken."""
        taken = [own[name] for _, own in sorted(self.choices.items()) for name in sorted(own)]
        from_taken = taken and rng.random() < 0.5
        parent = taken[rng.integers(len(taken))] if from_taken else self.network.weights
        weights = varied(replace(self.network, weights=parent), rng).weights
        trial: dict[str, Choices] = {}
        for source in self.open_sources:
            names = [
                f for f in sorted(self.sizes[source].functions) if rng.random() < _SHARE_CHANGED
            ]
            trial[source] = {**self.choices[source], **dict.fromkeys(names, weights)}
        return trial

    def _merged(
        self, source: str, outcomes: list[tuple[dict[str, Choices], dict[str, SourceSizes]]]
    ) -> Choices:
        """For each function, the weights with which it was smallest."""
        choices, least = dict(self.choices[source]), dict(self.sizes[source].functions)
        for tried, got in outcomes:
            for name, size in got[source].functions.items() if source in got else ():
                weights = tried[source].get(name)
                is_new = weights is not None and weights is not self.choices[source].get(name)
                if weights and is_new and size < least.get(name, 0):
                    choices[name], least[name] = weights, size
        return choices

    def to_json(self) -> dict[str, Any]:
        allocator = allocator_to_json(Allocator(self.network, self.choices))
        rows = [[s, self.plain[s], *self.sizes[s], idle] for s, idle in self.idle_rounds.items()]
        return {"allocator": allocator, "sources": rows}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        allocator = allocator_from_json(stored["allocator"])
        rows, choices = stored["sources"], allocator.choices or {}
        return cls(
            network=allocator.network,
            plain={row[0]: row[1] for row in rows},
            choices={row[0]: choices[row[0]] for row in rows},
            sizes={row[0]: SourceSizes(*row[2:4]) for row in rows},
            idle_rounds={row[0]: row[4] for row in rows},
        )


def failed(reuse_from: Build, message: str) -> Build:
    """A trial that fails, as when a region overflows, counts as a failure of every module."""
    return replace(reuse_from, failures=dict.fromkeys(range(len(reuse_from.parts)), message))


def answered(asking: Asking[Outcome], project: Project, build: Builder) -> Outcome:
    """Makes the builds that are asked for, with no budget and no checks."""

    def attempt(allocator: Allocator | None) -> Build:
        try:
            return build(allocator, reuse_from)
        except LinkError as error:
            return failed(reuse_from, error.cause)

    allocators, reuse_from = next(asking)
    while True:
        try:
            allocators, reuse_from = asking.send(project.build_each(attempt, allocators))
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome


def _measured(project: Project, build: Build) -> dict[str, SourceSizes]:
    """The files that add to the image, except those that failed. Modules may share a source."""
    totals: Counter[str] = Counter()
    functions: dict[str, Counter[str]] = defaultdict(Counter)
    live, sources = project.baseline.sizes, project.catalog.sources
    for index in sorted(project.contributing_modules):
        part, source = build.parts[index], sources[index]
        totals[source] += part.result.sizes.total if part.result.sizes else 0
        for function, size in part.sizes.items():
            if function in live:
                functions[source][function.name] += size
            else:
                totals[source] -= size
    failed = {sources[index] for index in build.failures}
    return {s: SourceSizes(totals[s], dict(functions[s])) for s in totals if s not in failed}
