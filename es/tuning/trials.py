"""Building moves, and bisecting to the one that breaks a compile, the link or the user's check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from es.project.link import LinkError
from es.tuning.budget import Budget
from es.tuning.builder import Builder
from es.tuning.catalog import Choices
from es.tuning.graph import CallGraph
from es.tuning.inlining.moves import Move, applied
from es.tuning.limits import Limits
from es.tuning.snapshot import Snapshot


@dataclass
class Trials:
    builder: Builder
    budget: Budget
    limits: Limits
    by_caller: bool
    say: Callable[[str], None]

    def attempt(self, choices: Choices, like: Snapshot, sites: bool = True) -> Snapshot | str:
        """The build, or why there is none. A link that fails on `like` too ends the run."""
        try:
            built = self.builder.build(choices, like, sites)
        except LinkError as error:
            with self.builder.judge.linked(like.link):
                return str(error).rpartition("\n")[0]  # Its last line blames the command.
        for index, message in built.failures.items():
            return f"{self.builder.catalog.modules[index].name} failed to compile:\n{message}"
        return built

    def build(
        self, graph: CallGraph, moves: Sequence[Move], like: Snapshot, sites: bool = True
    ) -> tuple[Snapshot, Sequence[Move]]:
        """The build, and the moves that are in it. With none left, it is the graph's own."""
        while moves and self.budget.has_room(self.builder.build_cost):
            built = self.attempt(applied(graph, moves, self.by_caller), like, sites)
            if isinstance(built, Snapshot):
                return built, moves
            moves = self.without_culprit(graph, moves, built)
        return graph.snapshot, []

    def without_culprit(
        self, graph: CallGraph, moves: Sequence[Move], complaint: str, checked: bool = False
    ) -> list[Move]:
        """Finds the shortest run of the moves that fails, and bans the last of them."""
        passing, failing, like = 0, len(moves), graph.snapshot
        while failing - passing > 1:
            if not self.budget.has_room(self.builder.build_cost):
                self.say(f"{complaint}\nThe budget ended before the decision at fault was found.")
                return []
            middle = (passing + failing) // 2
            built = self.attempt(applied(graph, moves[:middle], self.by_caller), like, sites=False)
            if isinstance(built, Snapshot):
                like, said = built, self.builder.complaint(built) if checked else None
            else:
                said = built
            if said:
                failing, complaint = middle, said
            else:
                passing = middle
        culprit = moves[passing]
        self.limits.banned |= culprit.callees
        self.say(f"{complaint}\nAt fault: {_in_words(culprit)}. The search goes on without that.")
        return [move for move in moves if move.callees.isdisjoint(culprit.callees)]


def _in_words(move: Move) -> str:
    verbs = {True: "inlining", False: "not inlining", None: "leaving the compiler to decide on"}
    return " and ".join(
        f"{verbs[inline]} {callee.name}" + (f" in {caller.name}" if caller.name else "")
        for (caller, callee), inline in move.flips.items()
    )
