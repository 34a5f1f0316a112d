"""Searches for inputs that run as much as possible of each function of the plain image."""

from __future__ import annotations

import heapq
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import count, islice, pairwise
from typing import NamedTuple

from es.safety.execution.guessing import Guesser, GuessingMachine
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import MEMORY, REGISTER, Input, Values
from es.safety.execution.instructions import Control
from es.safety.execution.machine import Emulator
from es.safety.execution.mutations import Mutator
from es.safety.execution.records import Ending, Outcome
from es.safety.execution.subject import Subject
from es.safety.execution.traces import Edge, Trace
from es.safety.execution.tracing import Tracer

MAX_BLOCKS = 400_000  # The longest run that an input may take.
MAX_TRACED_BLOCKS = 5000
_USUAL_BLOCKS, _FEWEST_BLOCKS, _WORK_PER_ALLOWED_BLOCK = 1200, 80, 75
_WORK_PER_INSTRUCTION = 1500
_SMALL = 16  # A function of at most this many instructions is always followed.
_REPAIRS, _REPAIR_TRIES = 10, 6
_RESTARTS = 3
_IN_CALLEE = 10  # The priority of a lead in a callee. Lower ones are followed first.
_REPAIR_WORK = 60  # For each block that a run may take.
_LOOP_TURNS = 24


class Explorer:
    """The machines and the knowledge that the searches in all functions share."""

    def __init__(self, program: Subject) -> None:
        self.program = program
        self.guesser = Guesser(program)
        self.mutator = Mutator(program, self.guesser)
        self.machine = Emulator(program)
        self.control = Emulator(program, variant=1)
        program.never_returning |= self.control.never_returning_imports()
        self._guessing = GuessingMachine(program, self.guesser)
        self.tracer = Tracer(program, self.guesser)
        self.met_unknown_instruction = False

    @property
    def work(self) -> int:
        return self.machine.work + self._guessing.work + self.tracer.work

    def edges(self, outcome: Outcome) -> set[Edge]:
        blocks = outcome.blocks
        return set(
            zip([0, *map(self.program.block_ends.__getitem__, blocks)], blocks, strict=False)
        )

    def ends_well(self, function: ImageSymbol, outcome: Outcome) -> bool:
        if outcome.ending is Ending.GOES_ON:  # As the main loop of firmware does.
            return all(each.operation.flow is not Control.RETURN for each in function.instructions)
        if outcome.ending is Ending.UNKNOWN_INSTRUCTION and outcome.blocks:
            self.met_unknown_instruction |= outcome.blocks[-1] in self.program.image.code
        returns = outcome.ending is Ending.RETURNS and not outcome.spoiled
        return returns or outcome.ending is Ending.STOPS

    def is_sound(self, function: ImageSymbol, trace: Trace) -> bool:
        """Tells whether the traced run ended well, and depends on nothing but its input."""
        if not self.ends_well(function, trace.outcome):
            return False
        again = self.machine.run(function, trace.values, trace.stubs, len(trace.outcome.blocks))
        return _same_course(again, trace.outcome)

    def complete(
        self,
        function: ImageSymbol,
        values: Values,
        stubs: Collection[str],
        wanted: Callable[[Outcome], bool],
        limit: int = _USUAL_BLOCKS,
        learn: bool = True,
    ) -> Trace | None:
        """Fills in and mends the values until they give a sound run that is still `wanted`."""
        outcome = self._guessing.run(function, values, stubs, limit)
        if not wanted(outcome):
            return None
        last_work = self.work + _REPAIR_WORK * limit
        for _ in range(_REPAIRS):
            if outcome.ending is Ending.TOO_LONG and limit < _USUAL_BLOCKS:
                longer = self._guessing.run(function, more := dict(values), stubs, _USUAL_BLOCKS)
                if self.ends_well(function, longer):  # As a loop over a whole table does.
                    values, outcome, limit = more, longer, _USUAL_BLOCKS
            turns = _LOOP_TURNS if outcome.ending is Ending.TOO_LONG else limit
            trace = self.tracer.trace(function, values, stubs, limit, turns)
            sound = self.is_sound(function, trace)
            if learn:
                self.tracer.teach(trace, sound)
            if sound:
                return trace if wanted(trace.outcome) else None
            repaired = self._repair(function, trace, stubs, wanted, limit)
            if repaired is None or self.work > last_work:
                break
            values, outcome = repaired
        return None

    def _repair(
        self,
        function: ImageSymbol,
        trace: Trace,
        stubs: Collection[str],
        wanted: Callable[[Outcome], bool],
        limit: int,
    ) -> tuple[Values, Outcome] | None:
        reached, best = set(trace.outcome.blocks), None
        for values in islice(self.mutator.repairs(trace), _REPAIR_TRIES):
            outcome = self._guessing.run(function, values, stubs, limit)
            if not wanted(outcome):
                continue
            if self.ends_well(function, outcome):
                return values, outcome
            if best is None and (
                not reached.issuperset(outcome.blocks)
                or outcome.reason != trace.outcome.reason
                or len(outcome.events) != len(trace.outcome.events)
            ):
                best = values, outcome
                if trace.needs is not None:
                    break
        return best

    def real_runs(self, function: ImageSymbol) -> Iterator[tuple[Values, Outcome]]:
        """Long runs on the image's own data, of `main` with no argument and with a number.

        They reach code that only a long history leads to. They make up no memory, so they need
        no trace.
        """
        layout, target = self.program.layout, self.program.image.target
        candidates: list[Values] = []
        if "main" in function.names:
            for words in ([b"program"], [b"program", b"1"]):
                count, table = ((REGISTER, name, 0) for name in target.arguments[:2])
                values: Values = {count: len(words), table: layout.pointer(0)}
                pointers = [layout.pointer(1 + number) for number in range(len(words))]
                for number, pointer in enumerate([*pointers, 0]):
                    values[MEMORY, layout.pointer(0) + number * target.word, target.word] = pointer
                for pointer, word in zip(pointers, words, strict=True):
                    values[MEMORY, pointer, 8] = int.from_bytes(word, "little")
                candidates.append(values)
        for values in candidates:
            outcome = self.machine.run(function, values, self.program.library, MAX_BLOCKS)
            if outcome.ending in (Ending.RETURNS, Ending.STOPS):
                control = self.control.run(function, values, self.program.library, MAX_BLOCKS)
                if _same_course(outcome, control):
                    yield values, outcome

    def stubbable(self, function: ImageSymbol) -> frozenset[str]:
        """The large functions that this one calls, itself or through small ones."""
        found, seen, waiting = set(), {function}, [function]
        while waiting:
            for callee in self.program.signatures.callees[waiting.pop()]:
                if callee in seen or self.program.library.intersection(callee.names):
                    continue
                seen.add(callee)
                # Compilers add and remove calls of their own helpers, whose names begin so.
                helper = callee.is_fragment or callee.name.startswith("__")
                if helper or len(callee.instructions) <= _SMALL:
                    waiting.append(callee)
                else:
                    found.add(callee.name)
        return self.program.string_members | found


def _same_course(first: Outcome, second: Outcome) -> bool:
    same_events = [each.action for each in first.events] == [each.action for each in second.events]
    return same_events and (first.ending, first.blocks) == (second.ending, second.blocks)


class _Lead(NamedTuple):
    """A decision that is worth turning, with the inputs that may turn it."""

    priority: int
    order: int
    goal: object
    candidates: Iterator[Values]
    stubs: frozenset[str]


class FunctionSearch:
    """The search in one function.

    It first follows every call, since such inputs fit another image however that was inlined.
    For what is then left, it makes up the answers of the larger callees.
    """

    def __init__(self, explorer: Explorer, function: ImageSymbol, seed: str) -> None:
        self._explorer, self._function = explorer, function
        self._library = explorer.program.library
        explorer.guesser.random = self._random = random.Random(seed)
        self.found: list[Input] = []
        self._traces: list[tuple[Trace, frozenset[str]]] = []
        self._seen: set[Edge] = set()
        self._failures: Counter[Edge] = Counter()
        self._contexts: Counter[object] = Counter()
        self._leads: list[_Lead] = []
        self._choices: set[object] = set()  # How comparisons without a branch have come out.
        self._spare = 3 + len(function.instructions) // 100  # Inputs to keep for callees' sake.
        self._order = count()
        self._unrun = {e.address for e in function.instructions if not e.operation.padding}

    def run(self, known: list[Input], effort: float) -> list[Input]:
        """Returns new inputs, after work that is at most in proportion to the effort."""
        explorer = self._explorer
        budget = int(effort * _WORK_PER_INSTRUCTION * (50 + len(self._function.instructions)))
        # One long run and its repairs would otherwise take many times a small budget.
        self._limit = min(max(budget // _WORK_PER_ALLOWED_BLOCK, _FEWEST_BLOCKS), _USUAL_BLOCKS)
        for each in known:
            stubs = self._library | each.stubs
            trace = explorer.tracer.trace(
                self._function, dict(each.values), stubs, MAX_TRACED_BLOCKS, MAX_BLOCKS
            )
            if explorer.ends_well(self._function, trace.outcome):
                self._adopt(trace, stubs)
        if not known:
            for values, outcome in explorer.real_runs(self._function):
                if not explorer.edges(outcome) <= self._seen:
                    self.found.append(Input(self._function.name, values))
                    self._note_run(outcome)
        start, stubbable = explorer.work, explorer.stubbable(self._function)
        first_part = budget * 4 // 10 if stubbable else budget
        self._search(self._library, start + first_part)
        if stubbable and self._unrun:
            self._forget_leads()
            end = max(start + budget, explorer.work + budget - first_part)
            self._search(self._library | stubbable, end)
        return self.found

    def _search(self, stubs: frozenset[str], end: int) -> None:
        """Follows leads, then draws values at random, and then starts over with the leads."""
        for _ in range(_RESTARTS):
            idle = 0
            while self._explorer.work < end and idle < (20 if self._unrun else 3):
                before = len(self._traces)
                if self._leads and (self._wants_callees or self._leads[0].priority < _IN_CALLEE):
                    self._follow(heapq.heappop(self._leads))
                else:
                    self._draw(stubs)
                    idle += 1
                idle *= len(self._traces) == before
            if not self._unrun or self._explorer.work >= end:
                return
            self._forget_leads()
            traces = [trace for trace, used in self._traces if used == stubs]
            for trace in self._random.sample(traces, len(traces)):
                self._add_leads(trace, stubs)

    def _forget_leads(self) -> None:
        self._leads = []
        for counter in (self._contexts, self._failures):
            counter.clear()

    def _draw(self, stubs: frozenset[str]) -> None:
        traces = [trace for trace, used in self._traces if used == stubs]
        fresh = not traces or self._random.random() < 0.3
        values = {} if fresh else self._explorer.mutator.shuffled(self._random.choice(traces))
        self._attempt(values, stubs, traced=len(traces) < 2, anyway=len(traces) < 2)

    def _follow(self, lead: _Lead) -> None:
        if lead.goal in self._seen or (values := next(lead.candidates, None)) is None:
            return
        # A choice without a branch shows no new edge, so only a trace can tell if it turned.
        hidden = isinstance(lead.goal, int) and self._is_own(lead.goal)
        self._attempt(values, lead.stubs, traced=hidden)
        heapq.heappush(
            self._leads, lead._replace(priority=lead.priority + 1, order=next(self._order))
        )

    def _is_own(self, address: int) -> bool:
        return self._function.start <= address < self._function.end

    @property
    def _wants_callees(self) -> bool:
        return bool(self._unrun) or self._spare > 0

    def _attempt(
        self, values: Values, stubs: frozenset[str], traced: bool, anyway: bool = False
    ) -> None:
        """Runs the values, and keeps them if they show something new."""
        explorer = self._explorer
        novel: list[set[Edge]] = []

        def wanted(outcome: Outcome) -> bool:
            new = {e for e in explorer.edges(outcome) - self._seen if self._failures[e] < 3}
            own = {edge for edge in new if self._is_own(edge[1])}
            novel.append(own or new)
            if traced or own:
                return True
            # A new path in a callee is worth a trace only if it needs no repair.
            fine = explorer.ends_well(self._function, outcome)
            return bool(new) and fine and self._wants_callees

        trace = explorer.complete(self._function, values, stubs, wanted, self._limit)
        if trace is None:
            self._failures.update(novel[0])
            return
        new, choices = explorer.edges(trace.outcome) - self._seen, self._choices_in(trace)
        kept = anyway or not choices <= self._choices or any(self._is_own(to) for _, to in new)
        if not kept and not new:
            return
        if kept or self._spare > 0:
            self._spare -= not kept
            self.found.append(Input(self._function.name, trace.values, trace.stubs - self._library))
        self._adopt(trace, stubs)

    def _choices_in(self, trace: Trace) -> set[object]:
        """The outcomes of the function's comparisons without a branch, alone and in pairs."""
        made = [
            (each.address, each.relation)
            for each in trace.decisions
            if each.size and not each.untaken and self._is_own(each.address)
        ]
        return {*made, *((a, b) for a, b in pairwise(made) if 0 < b[0] - a[0] <= 24)}

    def _note_run(self, outcome: Outcome) -> None:
        new = self._explorer.edges(outcome) - self._seen
        self._seen |= new
        for _, block in new:
            self._unrun.difference_update(range(block, self._explorer.program.block_ends[block]))

    def _adopt(self, trace: Trace, stubs: frozenset[str]) -> None:
        self._note_run(trace.outcome)
        self._traces.append((trace, stubs))
        self._choices |= self._choices_in(trace)
        self._add_leads(trace, stubs)

    def _add_leads(self, trace: Trace, stubs: frozenset[str]) -> None:
        self._explorer.machine.work += len(trace.decisions)
        for decision in reversed(trace.decisions):
            goal: object = decision.untaken or decision.address
            if not decision.size and not decision.remedy:
                goal = (decision.address, "table", decision.left)
            if goal in self._seen or self._contexts[goal] >= (6 if decision.size else 1):
                continue
            own = self._is_own(decision.address & 0xFFFF_FFFF)
            if not own and (self._contexts[goal] or not (decision.untaken or decision.remedy)):
                continue
            priority = (
                (0 if own else _IN_CALLEE) + 2 * self._contexts[goal] + 2 * (not decision.direct)
            )
            priority += 2 * (not decision.untaken and not decision.remedy)
            self._contexts[goal] += 1
            candidates = self._explorer.mutator.turns(trace, decision)
            if decision.size and not (decision.untaken and decision.direct):
                candidates = islice(candidates, 2 if decision.direct else 3)
            heapq.heappush(self._leads, _Lead(priority, next(self._order), goal, candidates, stubs))
