"""What the search may not do: the user's fences, the cap on stack frames, and failed checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from es.compiler.definitions import Linkage
from es.policy.names import FunctionKey
from es.tuning.catalog import EVERY_CALLER, Choice, Choices
from es.tuning.graph import CallGraph
from es.tuning.snapshot import Snapshot


@dataclass
class Limits:
    baseline: Snapshot
    max_stack_growth: int | None = None
    frozen: dict[FunctionKey, bool | None] = field(default_factory=dict)  # And the usual outcome.
    banned: set[FunctionKey] = field(default_factory=set)

    def fence_off(self, fenced: Sequence[FunctionKey]) -> None:
        """Calls of a fenced function, and all calls inside it, stay as the compiler has them."""
        graph = CallGraph(self.baseline)
        for function in sorted({*fenced, *graph.deciding(fenced)}):
            self.frozen[function] = graph.outcome((EVERY_CALLER, function))

    def hold_bodiless(self, linkage: Mapping[FunctionKey, Linkage]) -> None:
        """A C `inline` function may have no definition to call, if it was inlined everywhere."""
        graph = CallGraph(self.baseline)
        for function in graph.order:
            is_c_inline = linkage.get(
                function
            ) == Linkage.AVAILABLE_EXTERNALLY and not function.name.startswith(("_Z", "?"))
            if is_c_inline and not graph.remaining(function):
                self.frozen[function] = True

    def is_free(self, function: FunctionKey) -> bool:
        return function not in self.frozen and function not in self.banned

    def within_fences(self, choices: Choices) -> dict[Choice, bool]:
        kept = {
            choice: inline for choice, inline in choices.items() if choice[1] not in self.frozen
        }
        held = {(EVERY_CALLER, f): usual for f, usual in self.frozen.items() if usual is not None}
        return {**kept, **held}

    def offenders(self, snapshot: Snapshot) -> set[FunctionKey]:
        """Functions whose frames grew past the cap. A new function's whole frame is growth."""
        if self.max_stack_growth is None:
            return set()
        usual = self.baseline.frames
        return {
            function
            for function, size in snapshot.frames.items()
            if function in snapshot.sizes and size > usual.get(function, 0) + self.max_stack_growth
        }
