"""Tells whether two runs did the same, although the two images lie differently in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.inputs import MEMORY, Values, describe_address
from es.safety.execution.machine import Emulator
from es.safety.execution.memory import PAGE, Fault
from es.safety.execution.records import TRAPS, Ending, Event, Outcome


class Mismatch(NamedTuple):
    """The first thing in which two runs differ."""

    sentence: str
    callees: frozenset[str] = frozenset()  # The calls at which the runs parted.
    results: tuple[int, int] = (0, 0)  # The plain one and the other, if those are what differs.


class Run(NamedTuple):
    """An outcome, with the emulator whose memory it refers to."""

    machine: Emulator
    outcome: Outcome

    def read(self, address: int, size: int) -> bytes:
        """The memory as the run left it."""
        start, offset = address & -PAGE, address % PAGE
        if offset + size > PAGE:
            return self.read(address, PAGE - offset) + self.read(start + PAGE, offset + size - PAGE)
        if start in self.outcome.pages:
            return self.outcome.pages[start][offset : offset + size]
        try:
            return self.machine.memory.read(address, size)
        except Fault:
            return bytes(size)

    def number(self, address: int, size: int) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def changed_variables(self) -> Iterator[tuple[ImageSymbol, list[int]]]:
        """The variables that differ from their initial value, with the offsets of the changes."""
        machine = self.machine
        for start, content in self.outcome.pages.items():
            if start in machine.layout.whole:
                continue
            addresses = _unequal(content, machine.memory.read(start, PAGE)) + start
            position = 0
            while position < len(addresses):
                variable = machine.image.variables.at(int(addresses[position]))
                end = int(addresses.searchsorted(variable.end)) if variable else position + 1
                if variable:
                    yield variable, (addresses[position:end] - variable.start).tolist()
                position = end


def _unequal(first: bytes, second: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(first, np.uint8) != np.frombuffer(second, np.uint8))


class Pairing:
    """What corresponds to what in a plain image and another."""

    def __init__(self, plain: LoadedImage, other: LoadedImage) -> None:
        self.plain, self.other = plain, other
        self.variables: dict[ImageSymbol, ImageSymbol] = {}
        for variable in plain.variables:
            for namesake in other.variables.namesakes(variable)[:1]:
                same_size = namesake.end - namesake.start == variable.end - variable.start
                if same_size and namesake.writable == variable.writable:
                    self.variables[variable] = namesake
        self.originals = {theirs: ours for ours, theirs in self.variables.items()}
        self._labels = {(at, other.labels.get(name)) for name, at in plain.labels.items()}

    def shared(self, values: Values) -> Values:
        """The values without those of variables that the other image lacks."""
        return {
            place: None if self._is_unpaired(place) else value for place, value in values.items()
        }

    def _is_unpaired(self, place: tuple) -> bool:
        variable = self.plain.variables.at(place[1]) if place[0] == MEMORY else None
        return variable is not None and variable not in self.variables

    def translated(self, values: Values) -> Values:
        """Shared values, with variables at their addresses in the other image."""
        moved: Values = {}
        for place, value in values.items():
            variable = self.plain.variables.at(place[1]) if place[0] == MEMORY else None
            if variable is None:
                moved[place] = value
            elif value is not None:
                address = place[1] - variable.start + self.variables[variable].start
                moved[MEMORY, address, place[2]] = value
        return moved

    def with_moved_pointers(self, values: Values) -> Values:
        """Takes each value that is an address in the plain image for a pointer to that thing."""
        return {place: value and self._moved(value) for place, value in values.items()}

    def _moved(self, address: int) -> int:
        plain, bit = self.plain, self.plain.target.code_bit
        if function := plain.functions.by_start.get(address ^ bit):
            return next((f.start | bit for f in self.other.functions.namesakes(function)), address)
        variable = plain.variables.at(address)
        if variable and variable in self.variables:
            return address - variable.start + self.variables[variable].start
        return address

    def same_address(self, ours: int, theirs: int, depth: int = 0) -> bool:
        """Tells whether two numbers are the addresses of the same thing in the two images."""
        plain, other, bit = self.plain, self.other, self.plain.target.code_bit
        if (ours, theirs) in self._labels:
            return True
        if function := plain.functions.by_start.get(ours ^ bit):
            namesakes = other.functions.namesakes(function)
            if theirs ^ bit in [each.start for each in namesakes]:
                return True
            if not namesakes and theirs ^ bit in other.functions.by_start:
                return True
        for probe in (0, -1):  # A pointer may point just past its object.
            variable = plain.variables.at(ours + probe)
            if variable in self.variables:
                if theirs - self.variables[variable].start == ours - variable.start:
                    return True
                continue
            if not plain.holds_data(ours + probe) or not other.holds_data(theirs + probe):
                continue
            if other.variables.at(theirs + probe) in self.originals and not variable:
                continue
            if variable or (
                self._same_end(ours, theirs) if probe else self._same_constant(ours, theirs, depth)
            ):
                return True
        return False

    def has_moved(self, address: int) -> bool:
        """Tells whether the data at this address of the plain image lie elsewhere in the other."""
        if variable := self.plain.variables.at(address):
            namesake = self.variables.get(variable)
            return namesake is None or namesake.start != variable.start
        return (address, address) not in self._labels

    def shifts(self, function: ImageSymbol) -> set[int]:
        """How far each variable has moved whose address a plain function holds in its code."""
        plain, word = self.plain, self.plain.target.word
        code = plain.read(function.start & -word, function.end - function.start + word)
        literals = np.frombuffer(code, f"<u{word}", len(code) // word).tolist()
        held = filter(self.variables.__contains__, map(plain.variables.at, literals))
        return {self.variables[each].start - each.start for each in held if each} - {0}

    def _same_end(self, ours: int, theirs: int) -> bool:
        """Compares data that have no name by their end, unless a new string starts there."""
        before = self.plain.read(ours - 3, 3)
        starts_text = before.endswith(b"\0") and self.plain.read(ours, 1).isalnum()
        return before == self.other.read(theirs - 3, 3) and not starts_text

    def _same_constant(self, ours: int, theirs: int, depth: int) -> bool:
        """Compares data that have no name, such as strings, by their start."""
        first, second = self.plain.read(ours, 32), self.other.read(theirs, 32)
        text = first[: first.find(0) + 1 or None]
        printable = all(9 <= byte < 127 for byte in text[:-1])
        if second.startswith(text if printable else text[:4]):
            return True
        word = self.plain.target.word
        inner = (
            self.plain.pointers.get(ours, int.from_bytes(first[:word], "little")),
            self.other.pointers.get(theirs, int.from_bytes(second[:word], "little")),
        )
        return depth < 2 and self.same_address(*inner, depth + 1)


class OutcomeComparison:
    """Compares a run of the plain image with one of the other.

    `control` is the plain run on the other variant of the machine. A byte that differs between
    the two plain runs is not defined, and is not compared.
    """

    def __init__(self, pairing: Pairing, plain: Run, other: Run, control: Run | None) -> None:
        self._pairing, self._plain, self._other = pairing, plain, other
        self._control = control or plain
        self._layout, self._word = plain.machine.layout, plain.machine.target.word

    def first_mismatch(self, results: Mapping[str, int]) -> Mismatch | None:
        """`results` gives the registers, and the bytes of each, that hold the function's result."""
        ours, theirs = self._plain.outcome, self._other.outcome
        if mismatch := self._in_events():
            return mismatch
        if ours.ending is not theirs.ending or ours.reason != theirs.reason:
            return Mismatch(f"It {theirs.reason} where the plain one {ours.reason}.")
        if ours.ending is Ending.STOPS and ours.reason != TRAPS:
            return self._in_heap(with_allocations=False) or self._in_variables()
        if ours.ending is not Ending.RETURNS:
            return None
        if theirs.spoiled:
            names = ", ".join("the stack pointer" if n == "sp" else n for n in theirs.spoiled)
            return Mismatch(f"It does not restore {names}.")
        for register, size in results.items():
            a, b, c = (run.outcome.registers[register] for run in self._runs)
            if not self._same(a, b, c, size):
                shown = f"{_hex(b, size)} in {register} where the plain one returns {_hex(a, size)}"
                # gcc passes on a callee's `bool` as true, and a made-up answer may be no `bool`.
                is_truth = min(each & (1 << 8 * size) - 1 for each in (a, b)) == 1
                callees = frozenset(ours.stubs) if is_truth else self._given(a, b)
                return Mismatch(f"It returns {shown}.", callees, (a, b))
        return (
            self._in_allocations() or self._in_heap(with_allocations=True) or self._in_variables()
        )

    @property
    def _runs(self) -> tuple[Run, Run, Run]:
        return self._plain, self._other, self._control

    def _given(self, *values: int) -> frozenset[str]:
        """The callees that took such a value. The compiler may know that one returns it."""
        return frozenset(
            event.callee
            for event in self._plain.outcome.events
            if event.callee and any(event.values.get(name) in values for name in event.sizes)
        )

    def _same(self, ours: int, theirs: int, control: int, size: int) -> bool:
        if ours == theirs or (size < 4 and self._pairing.same_address(ours, theirs)):
            return True
        mask = (1 << 8 * size) - 1
        ours, theirs, control = ours & mask, theirs & mask, control & mask
        if ours == theirs:
            return True
        if self._layout.on_stack(ours):
            return self._layout.on_stack(theirs)
        defined = sum(0xFF << n for n in range(0, 8 * size, 8) if not (ours ^ control) >> n & 0xFF)
        return not (ours ^ theirs) & defined or self._pairing.same_address(ours, theirs)

    def _in_events(self) -> Mismatch | None:
        ours, theirs, control = (run.outcome.events for run in self._runs)
        for position, (a, b) in enumerate(zip_longest(ours, theirs)):
            if a is None or b is None or a.action != b.action:
                actions = [
                    event.action if event else run.outcome.reason
                    for event, run in ((b, self._other), (a, self._plain))
                ]
                callees = frozenset(event.callee for event in (a, b) if event and event.callee)
                return Mismatch("It {} where the plain one {}.".format(*actions), callees)
            if mismatch := self.in_arguments(a, b, control[min(position, len(control) - 1)]):
                return mismatch
        return None

    def in_arguments(self, ours: Event, theirs: Event, control: Event) -> Mismatch | None:
        for name, size in ours.sizes.items():
            a, b = ours.values[name], theirs.values.get(name, 0)
            size = min(size, theirs.sizes.get(name, size))
            if not self._same(a, b, control.values.get(name, a), size):
                sentence = (
                    f"It {ours.action} with {_hex(b, size)} as {name}, "
                    f"where the plain one has {_hex(a, size)}."
                )
                return Mismatch(sentence, self._given(a, b).union(filter(None, [ours.callee])))
        return None

    def _in_allocations(self) -> Mismatch | None:
        ours, theirs = self._plain.outcome.allocator, self._other.outcome.allocator
        if ours.freed != theirs.freed:
            pointer = min(ours.freed ^ theirs.freed)
            verb = "does not free" if pointer in ours.freed else "frees"
            return Mismatch(f"It {verb} {pointer:#x}, unlike the plain one.")
        if ours.live != theirs.live:
            a, b = sorted(ours.live.values()), sorted(theirs.live.values())
            return Mismatch(f"It leaves blocks of {b} bytes allocated, and the plain one of {a}.")
        return None

    def _in_heap(self, with_allocations: bool) -> Mismatch | None:
        layout, allocator = self._layout, self._plain.outcome.allocator
        freed = {layout.object_at(pointer) for pointer in allocator.freed}
        for start in sorted({*self._plain.outcome.pages, *self._other.outcome.pages}):
            if start not in layout.whole or layout.object_at(start) in freed:
                continue
            ours, theirs = self._plain.read(start, PAGE), self._other.read(start, PAGE)
            if ours == theirs:
                continue
            addresses = _unequal(ours, theirs) + start
            if start in layout.allocations:
                live = np.zeros(len(addresses), bool)
                for block, size in allocator.live.items() if with_allocations else ():
                    live |= (block <= addresses) & (addresses < block + size)
                addresses = addresses[live]
            if mismatch := self._in_bytes(addresses.tolist(), 0):
                return mismatch
        return None

    def _in_variables(self) -> Mismatch | None:
        pairing, changes = self._pairing, dict[ImageSymbol, set[int]]()
        for variable, offsets in self._plain.changed_variables():
            changes.setdefault(variable, set()).update(offsets)
        for variable, offsets in self._other.changed_variables():
            if variable in pairing.originals:
                changes.setdefault(pairing.originals[variable], set()).update(offsets)
        for variable, changed in changes.items():
            if variable not in pairing.variables:
                continue
            start, shift = variable.start, pairing.variables[variable].start - variable.start
            first, size = start + min(changed), max(changed) - min(changed) + 1
            ours, theirs = self._plain.read(first, size), self._other.read(first + shift, size)
            if ours != theirs and (
                mismatch := self._in_bytes((_unequal(ours, theirs) + first).tolist(), shift)
            ):
                return mismatch
        return None

    def _in_bytes(self, addresses: list[int], shift: int) -> Mismatch | None:
        """Looks at bytes that differ. They lie `shift` further on in the other image."""
        word, explained = self._word, 0
        for address in addresses:
            if address < explained or self._plain.read(address, 1) != self._control.read(
                address, 1
            ):
                continue
            aligned = address & -word
            for start in (aligned, *range(address - 3, address + 1)):
                size = word if start == aligned else 4
                ours, theirs = (
                    self._plain.number(start, size),
                    self._other.number(start + shift, size),
                )
                on_stack = self._layout.on_stack(ours) and self._layout.on_stack(theirs)
                if on_stack or (
                    (start == aligned or ours > 0xFFFF) and self._pairing.same_address(ours, theirs)
                ):
                    explained = start + size
                    break
            else:
                ours, theirs = (
                    self._plain.number(aligned, word),
                    self._other.number(aligned + shift, word),
                )
                where = describe_address(aligned, self._pairing.plain)
                return Mismatch(
                    f"It leaves {theirs:#x} at {where}, where the plain one leaves {ours:#x}."
                )
        return None


def _hex(value: int, size: int) -> str:
    return hex(value & (1 << 8 * size) - 1)
