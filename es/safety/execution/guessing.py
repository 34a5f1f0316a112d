"""Makes up each value of an input at the moment when the function first reads it."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection

import unicorn

from es.safety.execution import library
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import ANSWER, MEMORY, REGISTER, STACK, Place, Values
from es.safety.execution.instructions import Control
from es.safety.execution.library import TEXT
from es.safety.execution.machine import Emulator, as_float
from es.safety.execution.memory import OBJECTS
from es.safety.execution.records import Outcome
from es.safety.execution.strings import DATA_SITE, SIZE_SITE
from es.safety.execution.subject import Subject

# Kinds of value. Every plain number is stored without a sign, so that these cannot clash with one.
POINTER, FUNCTION, REAL, COUNT = -1, -2, -3, -4
STACK_ARGUMENT_BYTES = 256
_REMEMBERED = 6
_LETTERS = b'abcxyzAEZ0123456789 -.,:/"\\\n'

Site = str  # Where a value is read: an instruction, an argument of a function, or a callee.


class Guesser:
    """Draws values, and learns from sound runs what kind of value each site needs."""

    def __init__(self, program: Subject) -> None:
        self._program, self._target = program, program.image.target
        self.random = random.Random(0)
        self.kinds: dict[Site, int] = {DATA_SITE: POINTER, SIZE_SITE: COUNT}
        self.numbers: dict[Site, list[int]] = {}
        self._uses: dict[tuple[int, str], int | None] = {}
        self._objects = 0

    def begin(self, values: Values) -> None:
        """Makes sure that new pointers do not point to the objects of these values."""
        layout = self._program.layout
        used = [layout.object_at(v) for v in values.values() if v and v in layout.heap]
        self._objects = max((number for number in used if number < OBJECTS), default=0)

    def make(self, kind: int, size: int = 8) -> int:
        self._objects += 1
        if kind == POINTER:
            return self._program.layout.pointer(self._objects)
        if kind == FUNCTION:
            return self._program.layout.function(self.random.randrange(64)) | self._target.code_bit
        real = as_float(self.random.choice((0, 1, -1, 0.5, 2.25, -7.5, 100, 12345.678)), size)
        boxed = size == 4 and self._target.family == "riscv"
        return real | 0xFFFF_FFFF << 32 if boxed else real

    def number(self, size: int) -> int:
        chance = self.random.random()
        if size == 1:  # It may be a `bool`, whose other values a compiler need not respect.
            return int(chance < 0.5)
        if chance < 0.85:
            return 0 if chance < 0.2 else self.random.randrange(1, 5 if chance < 0.6 else 40)
        return self.random.randrange(1 << self.random.choice((7, 10, 15)))

    def draw(self, site: Site, size: int, repeats: int, likely: int | None = None) -> int:
        """A value for a site that this run has already drawn `repeats` values for."""
        kind, chance = self.kinds.get(site, likely), self.random.random()
        if kind == COUNT:
            return self.random.choice((0, 1, 2, 3, 5, 20))
        if kind == REAL and size >= 4:
            return self.make(REAL, size)
        if kind in (POINTER, FUNCTION) and size == self._target.word:
            ends_list = chance < 0.3 * repeats and 0 in self.numbers.get(site, ())
            return 0 if ends_list else self.make(kind)
        if site == TEXT or (size == 1 and repeats and chance < 0.5):
            return 0 if self.random.random() < 0.25 else self.random.choice(_LETTERS)
        if site in self.numbers and chance < 0.8:
            return self.random.choice(self.numbers[site]) & (1 << 8 * size) - 1
        unknown = size == self._target.word and site not in self.numbers
        if unknown and chance < (0.6 if size == 8 else 0.25):
            return self.make(POINTER)
        return self.number(size)

    def remember(self, site: Site, number: int) -> None:
        numbers = self.numbers.setdefault(site, [])
        if len(numbers) < _REMEMBERED:
            numbers.append(number)
        else:
            numbers[self.random.randrange(_REMEMBERED)] = number

    def use_of(self, address: int, register: str) -> int | None:
        """The kind of value that the code from this address on seems to expect in a register."""
        if (address, register) not in self._uses:
            self._uses[address, register] = self._look_ahead(address, {register})
        return self._uses[address, register]

    def _look_ahead(self, address: int, holders: set[str]) -> int | None:
        for _ in range(40):
            instruction = self._program.image.code.get(address)
            if instruction is None or not holders:
                break
            operation = instruction.operation
            if holders.intersection(operation.bases[:1]):
                return POINTER
            reads = holders.intersection(operation.reads)
            if reads and operation.flow in (Control.CALL, Control.JUMP):
                return FUNCTION
            if operation.flow is Control.RETURN:
                break
            callee = self._program.image.functions.by_start.get(instruction.destination or -1)
            if callee and "free" in callee.names and self._target.arguments[0] in holders:
                return POINTER
            holders.difference_update(operation.writes)
            if reads and operation.bytewise and len(operation.reads) == 1:
                holders.update(operation.writes)
            address += instruction.size
            if (
                operation.flow is Control.CALL
                and (instruction.destination or 0) not in self._program.image.code
            ):
                holders.difference_update(self._target.scratch)
            elif operation.flow in (Control.JUMP, Control.CALL):
                address = instruction.destination or 0
        return None


class GuessingMachine(Emulator):
    """Adds to the values that it is given whatever else the function reads."""

    def __init__(self, program: Subject, guesser: Guesser, variant: int = 0) -> None:
        super().__init__(program, variant)
        self.guesser = guesser
        self.sites: dict[Place, Site] = {}  # Where the last run drew each value.

    def _add_hooks(self) -> None:
        spans = [(each.start, each.end) for each in self.image.segments if each.writable]
        spans.append((self.layout.heap.start, self.layout.heap.stop))
        spans.append((self.stack_top, self.stack_top + STACK_ARGUMENT_BYTES))
        for start, end in spans:
            self.processor.hook(unicorn.UC_HOOK_MEM_READ, self._on_read, start, end)

    def run(
        self, function: ImageSymbol, values: Values, stubs: Collection[str], limit: int
    ) -> Outcome:
        self.guesser.begin(values)
        self.sites = {}
        self._repeats: Counter[Site] = Counter()
        self._last_read = (0, 0, 0)
        self.given: dict[int, Place] = {}  # The place that holds each byte of memory.
        for place in values:
            if place[0] in (MEMORY, STACK):
                start = place[1] + (self.stack_top if place[0] == STACK else 0)
                self.given.update(dict.fromkeys(range(start, start + place[2]), place))
        taken = self.program.signatures.arguments(function)
        for register in dict.fromkeys((*self.target.arguments, *taken)):
            place, size = (REGISTER, register, 0), taken.get(register, self.target.word)
            self.sites[place] = site = f"{function.name} {register}"
            if place not in values:
                likely = self.guesser.use_of(function.start, register)
                likely = REAL if register in self.target.floats else likely
                values[place] = self.guesser.draw(site, size, 0, likely)
        self.work += len(values)
        return super().run(function, values, stubs, limit)

    def draw(self, place: Place, site: Site, size: int, likely: int | None = None) -> int:
        self.work += 12
        value = self.values[place] = self.guesser.draw(site, size, self._repeats[site], likely)
        self._repeats[site] += 1
        return value

    def value(self, place: Place, size: int) -> int:
        self.sites[place] = site = str(place[1]) if size else "an allocation"
        if place not in self.values:
            if size:
                constant = place[0] == ANSWER and library.CONSTANT.fullmatch(site)
                self.draw(place, site, size, POINTER if constant else None)
            else:  # An allocation succeeds unless the search asks otherwise.
                self.values[place] = 0
        return super().value(place, size)

    def load(self, address: int, size: int, site: Site = TEXT) -> bytes:
        if address not in self.given:
            self.make_up(address, size, site, None)
        return super().load(address, size)

    def _on_read(self, _engine: int, _access: int, address: int, size: int, *_: object) -> None:
        self.work += 2
        if address not in self.given:
            self.make_up(address, size, *self.site_of(self.processor.register("pc"), address, size))

    def site_of(self, pc: int, address: int, size: int) -> tuple[Site, int | None]:
        """The site of a read, and the kind of value that it seems to need."""
        last_pc, last_end, position = self._last_read
        instruction = self.image.code.get(pc)
        written = list(instruction.operation.writes) if instruction else []
        more = (pc, address) == (last_pc, last_end) and position + 1 < len(written)
        position = position + 1 if more else 0
        self._last_read = (pc, address + size, position)
        likely = None
        if instruction and instruction.operation.flow in (Control.CALL, Control.JUMP):
            likely = FUNCTION
        elif instruction and written and size == self.target.word:
            likely = self.guesser.use_of(pc + instruction.size, written[position])
        return f"{pc:x}.{position}", likely

    def make_up(self, address: int, size: int, site: Site, likely: int | None) -> Place | None:
        """Gives a value to memory that belongs to the input and has none yet."""
        place: Place = (MEMORY, address, size)
        variable = None
        if 0 <= address - self.stack_top < STACK_ARGUMENT_BYTES:
            place = (STACK, address - self.stack_top, size)
        elif address not in self.layout.heap:
            variable = self.image.variables.at(address)
            if not variable or not variable.writable or address + size > variable.end:
                return None
        span = range(address, address + size)
        if size > 8 or not self.given.keys().isdisjoint(span):
            return None
        if not self.memory.is_untouched(address, size):
            return None
        self.given.update(dict.fromkeys(span, place))
        self.sites[place] = site
        if variable and self.guesser.random.random() < (
            0.8 if any(self.memory.read(address, size)) else 0.1
        ):
            self.values[place] = None
        else:
            self.put(address, self.draw(place, site, size, likely), size)
        return place
