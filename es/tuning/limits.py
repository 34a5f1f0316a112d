"""What no lever may do: cross the user's fences, or pass the cap on stack frames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from es.compiler.definitions import Linkage
from es.errors import InputError
from es.policy.names import EVERY_CALLER, Choice, Choices, FunctionKey
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.project import Project

Fences = Mapping[str, Callable[[str], bool]]  # For each of the user's patterns, a test of symbols.


@dataclass(frozen=True)
class Limits:
    """The bounds of a search. `frozen` gives each fenced function's outcome in the baseline."""

    baseline: Build
    max_stack_growth: int | None
    frozen: Mapping[FunctionKey, bool | None]

    def within_fences(self, choices: Choices) -> dict[Choice, bool]:
        kept = {c: inline for c, inline in choices.items() if c[1] not in self.frozen}
        held = {(EVERY_CALLER, f): usual for f, usual in self.frozen.items() if usual is not None}
        return {**kept, **held}

    def oversized_frames(self, build: Build) -> set[FunctionKey]:
        """Functions whose frames grew past the cap. A new function's whole frame is growth."""
        if self.max_stack_growth is None:
            return set()
        usual = self.baseline.frames
        return {
            function
            for function, size in build.frames.items()
            if function in build.sizes and size > usual.get(function, 0) + self.max_stack_growth
        }


def find_limits(project: Project, fences: Fences, max_stack_growth: int | None) -> Limits:
    """Calls of a fenced function, and all calls inside it, stay as the compiler has them."""
    graph, catalog = CallGraph(project.baseline), project.catalog
    fenced = []
    if project.is_lto:  # In the link, a decision reaches the modules that are left alone too.
        fenced = [f for i in project.left_alone(project.blank_policy) for f in catalog.named_in(i)]
    for pattern, matches in fences.items():
        if not (found := [function for function in catalog.linkage if matches(function.name)]):
            raise InputError(
                f"--keep_functions {pattern!r} matches no function that the corpus defines.",
                "Write it like 'Motor::*' or '*_isr'.",
            )
        fenced += found
    frozen = _pinned_c_inline_functions(graph, catalog.linkage)
    frozen |= {
        f: graph.outcome((EVERY_CALLER, f)) for f in sorted({*fenced, *graph.deciding(fenced)})
    }
    return Limits(project.baseline, max_stack_growth, frozen)


def _pinned_c_inline_functions(
    graph: CallGraph, linkage: Mapping[FunctionKey, Linkage]
) -> dict[FunctionKey, bool | None]:
    """A C `inline` function may have no definition to call, if it was inlined everywhere."""
    return {
        function: True
        for function in graph.order
        if linkage.get(function) == Linkage.AVAILABLE_EXTERNALLY
        and not function.name.startswith(("_Z", "?"))
        and not graph.remaining(function)
    }
