"""Follows the values of an input through a run, instruction by instruction.

That shows which values decide each branch, and whether the run breaks a rule that a compiler may
rely on, such as the bounds of an array. The values that a number depends on are called its
sources, and are kept as an integer with one bit for each.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import replace

import unicorn

from es.safety.execution.guessing import FUNCTION, POINTER, Guesser, GuessingMachine
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import MEMORY, OUTPUT, REFUSAL, REGISTER, Place, Values, output_key
from es.safety.execution.instructions import LOADED, Control, Division, Operation, PlacedOperation
from es.safety.execution.library import TEXT
from es.safety.execution.memory import Fault
from es.safety.execution.records import Ending
from es.safety.execution.subject import Subject
from es.safety.execution.targets import FLAGS
from es.safety.execution.traces import LOOKED_UP, Decision, Edge, Trace, members

_INSTRUCTION_WORK = 6
_WORK_PER_BLOCK = 60  # A run whose blocks are very long is cut short.
_OUTPUT_BYTES = 96  # How far past its argument a callee is taken to write.
_FREE_INDEX = 8  # An index below this needs no check of its bounds.
_NOTHING = PlacedOperation(0, 0, "", Operation(), None)


class Tracer(GuessingMachine):
    """A machine that tracks sources. A source is a place of the input, or else an anchor.

    An anchor is a fixed address that met a value of the input, as an array's meets its index.
    """

    def __init__(self, program: Subject, guesser: Guesser) -> None:
        super().__init__(program, guesser, variant=1)
        self._needs: int | None = POINTER

    def _add_hooks(self) -> None:
        self.processor.hook(unicorn.UC_HOOK_CODE, self._on_instruction)
        self.processor.hook(unicorn.UC_HOOK_MEM_READ, self._on_read)
        self.processor.hook(unicorn.UC_HOOK_MEM_WRITE, self._on_write)

    def trace(
        self, function: ImageSymbol, values: Values, stubs: Collection[str], limit: int, turns: int
    ) -> Trace:
        """Runs the input, but gives up when its values have decided one branch `turns` times."""
        self._table: list[Place | int] = [0]
        self._bits: dict[Place | int, int] = {}
        self._anchors = self._compared = self._culprits = self._element = 0
        self._shadow: dict[int, int] = {}  # The sources of each byte of memory.
        self._held: dict[str, int] = {}
        for name in (*self.target.arguments, *self.program.signatures.arguments(function)):
            self._held[name] = self._bit((REGISTER, name, 0))
        self._current, self._data, self._pointer = _NOTHING, 0, 0
        self._loads: list[int] = []
        self._stores = self._loaded = 0
        self._flags: Decision | None = None
        self._decisions: dict[tuple, Decision] = {}
        self._recent: deque[Decision] = deque(maxlen=2)
        self._turns: dict[int, int] = {}
        self._max_turns, self._needs = turns, POINTER
        self._objects: set[int] = set()
        self._room: set[int] = set()
        self._last_work = self.work + _WORK_PER_BLOCK * limit
        self.is_doubtful = False  # The run may have broken a rule, such as the end of an array.
        self.subtracted: set[int] = set()  # Addresses of data that it took from a made-up value.
        self._walks: dict[int, tuple[int, ImageSymbol | None]] = {}  # By the instruction.
        self._lent: list[tuple[int, str, str]] = []  # Addresses on the stack that callees got.
        outcome = self.run(function, values, stubs, limit)
        needs: int | None = self._needs
        if outcome.ending in (Ending.TOO_LONG, Ending.GOES_ON):
            needs = None
            loop = max(self._turns, key=self._turns.__getitem__, default=None)
            for decision in self._decisions.values():
                self._culprits |= decision.sources if decision.address == loop else 0
        elif not self._culprits:
            jumps = self._current.operation.flow in (Control.CALL, Control.JUMP)
            jumps &= not outcome.reason.startswith("reads")
            loaded = self._loads[0] if self._loads else 0
            self._culprits = (self._data | loaded) if jumps else (self._pointer or self._data)
            needs = FUNCTION if jumps else POINTER if self._pointer else None
        read = {each: values[each] for each in self._table if isinstance(each, tuple)}
        decisions, stubs = list(self._decisions.values()), frozenset(self.stubs_called)
        trace = Trace(
            outcome, read, stubs, decisions, [], needs, self._table, self.sites, self._element
        )
        trace.culprits.extend(trace.places(self._culprits & ~self._anchors))
        return trace

    def teach(self, trace: Trace, sound: bool) -> None:
        """Tells the guesser what the last run showed about the sites that it read."""
        layout, guesser = self.layout, self.guesser
        for place, value in trace.values.items():
            site = trace.sites.get(place)
            if site is None or value is None or site == TEXT:
                continue
            if value in layout.heap:
                if layout.object_at(value) in self._objects:
                    guesser.kinds[site] = POINTER
            elif value in layout.calls:
                guesser.kinds[site] = FUNCTION
            elif sound and self._bits[place] & self._compared:
                guesser.remember(site, value)
        for decision in trace.decisions:  # A pointer that is tested may be null.
            if (
                decision.direct
                and decision.size
                and not decision.right
                and decision.left in layout.heap
            ):
                for place in trace.places(decision.sources)[:1]:
                    site = trace.sites.get(place, TEXT)
                    if site != TEXT and 0 not in guesser.numbers.get(site, ()):
                        guesser.remember(site, 0)

    def _bit(self, source: Place | int) -> int:
        if source not in self._bits:
            self._bits[source] = 1 << len(self._table)
            self._table.append(source)
            if isinstance(source, int):
                self._anchors |= self._bits[source]
        return self._bits[source]

    def _on_instruction(self, _engine: int, address: int, _size: int, _data: None) -> None:
        if address in self._stubs:
            return
        self.work += _INSTRUCTION_WORK
        if self.work > self._last_work:
            self.end(Ending.TOO_LONG, "does not end")
        self._retire(address)
        self._current = instruction = self.image.code.get(address, _NOTHING)
        operation, held = instruction.operation, self._held
        data = pointer = 0
        for name in operation.reads:
            if name != FLAGS or len(operation.reads) == 1:
                data |= held.get(name, 0)
        for name in operation.bases:
            pointer |= held.get(name, 0)
        if pointer:
            pointer |= self._anchor(operation.bases, operation.offset)
        if data and operation.writes and not operation.stacks:
            data |= self._anchor(operation.reads, operation.offset)
        self._data, self._pointer = data, pointer
        if operation.division and data:
            self._check_division(operation.division, data)
        if data and instruction.text.startswith(("sub", "c.sub")):
            self._check_distance(operation)
        if comparison := operation.comparison:
            left, right = (
                self.processor.register(each) if each in self.target.ids else each
                for each in comparison[:2]
            )
            self._operands = (left, right)
        if FLAGS in operation.reads and operation.flow is Control.NEXT and self._flags:
            self._note(self._flags, instruction.address, None)

    def _check_distance(self, operation: Operation) -> None:
        """How far a made-up value lies from a variable depends on where that was linked."""
        names = [name for name in operation.reads if name != FLAGS]
        if len(names) == 2 and not self._held.get(names[1], 0) & ~self._anchors:
            value, address = map(self.processor.register, names)
            if address > 0xFFFF and self.image.holds_data(address):
                is_made_up = not any(map(self.image.segment_at, (value, value - 1)))
                self.subtracted.update([address] * is_made_up)

    def _check_division(self, division: Division, sources: int) -> None:
        """A compiler takes the distance of two pointers to be a whole number of elements."""
        places = [each for each in members(sources, self._table) if isinstance(each, tuple)]
        pointers = [each for each in places if (self.values[each] or 0) in self.layout.heap]
        if len(places) < 2 or self._end:
            return
        whole = 1 << 8 * division.size
        left, right = (
            (self.processor.register(each) if isinstance(each, str) else each) % whole
            for each in (division.left, division.right)
        )
        if division.way == "multiply":
            if isinstance(division.left, str) and not self._held.get(division.left):
                left, right = right, left
            divisor = pow(right, -1, whole) if right % 2 else 0
        else:
            divisor = right if division.way == "divide" else 1 << min(right, 16)
        if not 1 < divisor < 4096 or not ((left + whole // 2) % whole - whole // 2) % divisor:
            return
        if len(pointers) < 2:
            # Small numbers may stand for pointers that are never followed.
            gap = (self.values[places[0]] or 0) - (self.values[places[1]] or 0)
            self.is_doubtful |= left in (gap % whole, -gap % whole)
        else:
            self._culprits = self._bits[pointers[0]] | self._bits[pointers[1]]
            self._element = divisor
            self.end(Ending.FAULTS, "subtracts pointers that are not in one array")

    def _anchor(self, registers: Collection[str], offset: int) -> int:
        anchors = 0
        if len(registers) > 1:
            for name in registers:
                if name != FLAGS and not self._held.get(name):
                    base = self.processor.register(name)
                    anchors |= self._as_anchor(base) | self._as_anchor(base + offset)
        return anchors | (self._as_anchor(offset) if offset > 0xFFFF else 0)

    def _as_anchor(self, value: int) -> int:
        if value < 64 or value in self.layout.heap or value in self.layout.allocations:
            return 0
        known = value > 0xFFFF_FF or self.image.segment_at(value)
        return self._bit(value) if known else 0

    def _retire(self, following: int) -> None:
        """Passes on the sources of the instruction that has just run."""
        instruction, loads, held = self._current, self._loads, self._held
        operation, result = instruction.operation, self._data
        if len(loads) > 1 and len(operation.writes) > 1:
            held.update(zip(operation.writes, loads, strict=False))
        else:
            for loaded in loads:
                result |= loaded
            for name in operation.writes:
                held[name] = result
            held["sp"] = 0
        if operation.comparison:
            self._compare(instruction, result, following)
        elif operation.flow is Control.BRANCH:
            self._branch(self._flags, instruction, following)
        elif operation.flow is Control.JUMP and result & LOOKED_UP:
            self._decisions[instruction.address, following] = Decision(
                instruction.address, result, following
            )
        if loads or self._stores:
            self._loads, self._stores = [], 0

    def _compare(self, instruction: PlacedOperation, sources: int, following: int) -> None:
        comparison = instruction.operation.comparison
        assert comparison
        sources &= ~self._anchors
        decision = None
        if sources:
            mask = (1 << 8 * comparison.size) - 1
            left, right = (self._loaded if v == LOADED else int(v) & mask for v in self._operands)
            decision = Decision(0, sources, left, right, comparison.size, comparison.tests_bits)
        if FLAGS in instruction.operation.writes:
            self._flags = decision
            if decision and comparison.joined:
                self._note(decision, instruction.address, None)
        elif instruction.operation.flow is Control.BRANCH:
            self._branch(decision, instruction, following)
        elif decision:
            self._note(decision, instruction.address, None)

    def _branch(self, decision: Decision | None, branch: PlacedOperation, following: int) -> None:
        untaken = self._untaken(branch, following)
        if decision:
            self._note(decision, branch.address, untaken)
        elif self.function.start <= branch.address < self.function.end:
            # It may test a constant that an earlier decision chose, such as a callee's result.
            for age, earlier in enumerate(self._recent):
                if (branch.address, untaken, age, None) not in self._decisions:
                    stand_in = replace(
                        earlier, address=branch.address, untaken=untaken, direct=False
                    )
                    self._decisions[branch.address, untaken, age, None] = stand_in

    def _untaken(self, branch: PlacedOperation, following: int) -> Edge:
        end = branch.address + branch.size
        return end, (branch.destination or 0) if following == end else end

    def _note(self, decision: Decision, address: int, untaken: Edge | None) -> None:
        """Keeps the first and the last time that each outcome of a comparison was met."""
        self._compared |= decision.sources
        turns = self._turns[address] = self._turns.get(address, 0) + 1
        if turns > self._max_turns:
            self.end(Ending.TOO_LONG, "does not end")
        noted = Decision(
            address, decision.sources, decision.left, decision.right, decision.size,
            decision.tests_bits, untaken,
        )  # fmt: skip
        self._decisions[address, untaken, (address, untaken, False) in self._decisions] = noted
        self._recent.append(noted)

    def _on_read(self, _engine: int, _access: int, address: int, size: int, *_: object) -> None:
        if address in self.layout.device_window:
            self._check_device(self.device_address(address - self.layout.device_window.start))
            return
        try:
            self._loads.append(self._sources_at(address, size, None))
            if self._current.operation.comparison:
                self._loaded = int.from_bytes(self.memory.read(address, size), "little")
        except Fault as fault:
            self.end(Ending.FAULTS, str(fault))

    def _on_write(self, _engine: int, _access: int, address: int, size: int, *_: object) -> None:
        if address in self.layout.device_window:
            self._check_device(self.device_address(address - self.layout.device_window.start))
            return
        try:
            if self._current.operation.flow is not Control.CALL:
                self._check(address, size, writing=True)
        except Fault as fault:
            self.end(Ending.FAULTS, str(fault))
        sources, operation = self._data, self._current.operation
        if len(operation.reads) > 1 and not operation.writes:
            names = list(operation.reads)
            sources = self._held.get(names[min(self._stores, len(names) - 1)], 0)
        # A push of a scratch register may only make room, and then writes nothing that counts.
        pushed = list(operation.reads)[self._stores : self._stores + 1] if operation.stacks else []
        if pushed and pushed[0] in self.target.scratch:
            self._room.update(range(address, address + size))
        elif self._room:
            self._room.difference_update(range(address, address + size))
        self._stores += 1
        for loaded in self._loads:
            sources |= loaded
        for byte in range(address, address + size):
            self._shadow[byte] = sources

    def _sources_at(self, address: int, size: int, site: str | None) -> int:
        """Checks a read, makes up its value if need be, and returns that value's sources."""
        in_image = self._check(address, size, writing=False)
        shadow = self._shadow
        if address < self.stack_top and self.layout.on_stack(address):
            lent = self._lent and not self._current.operation.stacks
            if lent and (output := self._output_at(address, size, site)):
                return output
            if self.target.link and address in self._room and not self._current.operation.stacks:
                self.is_doubtful = True
        elif address not in shadow:
            if in_image and not self._is_variable(address):
                looked_up = self._pointer & ~self._anchors
                return looked_up and looked_up | LOOKED_UP | self._address_in(address, size)
            found = (site, None) if site else self.site_of(self._current.address, address, size)
            place = self.given.get(address) or self.make_up(address, size, *found)
            if place:
                self.sites[place] = found[0]
                sources = self._bit(place)
                for other in map(self.given.get, range(address + 1, address + size)):
                    sources |= self._bit(other) if other else 0
                initial = in_image and self.values[place] is None
                return sources | (self._address_in(address, size) if initial else 0)
        for byte in range(address + 1, address + size):
            if byte not in shadow and byte in self.given:
                shadow[byte] = self._bit(self.given[byte])
        return shadow.get(address, 0) | shadow.get(address + size - 1, 0)

    def _is_variable(self, address: int) -> bool:
        variable = self.image.variables.at(address)
        return variable is not None and variable.writable

    def _address_in(self, address: int, size: int) -> int:
        if size != self.target.word:
            return 0
        return self._as_anchor(int.from_bytes(self.memory.read(address, size), "little"))

    def _output_at(self, address: int, size: int, site: str | None) -> int:
        """Treats stack that is read unwritten, after a callee got its address, as its output."""
        lent = [each for each in self._lent if 0 <= address - each[0] < _OUTPUT_BYTES]
        if not lent or size > 8:
            return 0
        start, call, register = max(reversed(lent), key=lambda each: each[0])
        place = (OUTPUT, call, output_key(register, address - start, size))
        found = (site, None) if site else self.site_of(self._current.address, address, size)
        if place not in self.values:
            if self.memory.read(address, size) != self.filling * size and address not in self._room:
                return 0
            self.put(address, self.draw(place, found[0], size, found[1]), size)
        elif int.from_bytes(self.memory.read(address, size), "little") != self.values[place]:
            self._bit(place)
            return 0
        self.sites[place] = found[0]
        return self._bit(place)

    def _check(self, address: int, size: int, writing: bool) -> bool:
        """Raises a Fault if the access depends on the layout. Tells whether it is in the image."""
        layout, pointer = self.layout, self._pointer
        if address in layout.heap:
            self._objects.add(layout.object_at(address))
            if pointer & self._anchors:  # A made-up pointer may have served as an array's index.
                anchors = self._anchors_of(pointer)
                if any(each in self.image.variables.by_start for each in anchors):
                    raise self._wild("indexes outside a variable")
                self.is_doubtful |= any(map(self.image.holds_data, anchors))
            return False
        if address in layout.whole:
            if pointer & ~self._anchors and layout.on_stack(address):
                self._check_index(address, size)
            return False
        variable = self.image.variables.at(address)
        segment = self.image.segment_at(address)
        if not segment or address < 64 or (writing and not segment.writable):
            raise self._wild("uses a bad address")
        if not variable and (address in self.image.code or address - 2 in self.image.code):
            before = self.image.code.get(address - 2)
            if address in self.image.code or (before and before.size > 2):
                raise self._wild("reads its own code")
        self._check_walk(variable, address, size)
        if pointer & ~self._anchors:
            if variable:
                self._check_bounds(variable, address, size)
            elif self._current.operation.flow is not Control.JUMP and not pointer & LOOKED_UP:
                self._check_index(address, size)
        return True

    def _check_walk(self, variable: ImageSymbol | None, address: int, size: int) -> None:
        """A loop may run off a variable whose made-up content lacks its end, as a string can."""
        end, earlier = self._walks.get(self._current.address, (0, None))
        self._walks[self._current.address] = address + size, variable
        if end == address and earlier and earlier.writable and earlier is not variable:
            last_bytes = range(earlier.start, address)[-64:]
            self.is_doubtful |= any(byte in self.given for byte in last_bytes)

    def _check_bounds(self, variable: ImageSymbol, address: int, size: int) -> None:
        anchors = self._anchors_of(self._pointer)
        meant = any(variable.start <= each <= variable.end for each in anchors)
        if not meant or address + size > variable.end:
            raise self._wild("indexes outside a variable")

    def _anchors_of(self, sources: int) -> list[int]:
        found = members(sources & self._anchors, self._table)
        return [each for each in found if isinstance(each, int)]

    def _check_index(self, address: int, size: int) -> None:
        """Checks an access to an array whose size no symbol gives."""
        anchors = [a for a in self._anchors_of(self._pointer) if -64 <= address - a < 4096]
        if not anchors or (
            address not in self.layout.whole and all(map(self.image.variables.at, anchors))
        ):
            raise self._wild("uses a bad address")
        checked = not self._pointer & ~self._anchors & ~self._compared & ~LOOKED_UP
        near = any(0 <= address - each < _FREE_INDEX * size for each in anchors)
        self.is_doubtful |= not checked and not near

    def _wild(self, reason: str) -> Fault:
        if not self._end:
            self._culprits = self._pointer
            self._needs = None if self._pointer & self._anchors else POINTER
        return Fault(reason)

    def _check_device(self, address: int) -> None:
        near = any(0 <= address - each < 4096 for each in self._anchors_of(self._pointer))
        if self._pointer and not near:
            self.end(Ending.FAULTS, str(self._wild("uses a bad address")))

    def value(self, place: Place, size: int) -> int:
        self._loads.append(self._bit(place))
        return super().value(place, size)

    def call(
        self, name: str, inside: ImageSymbol | None, registers: dict[str, int]
    ) -> dict[str, int]:
        self._retire(0)
        self._current, self._data, self._pointer, self._flags = _NOTHING, 0, 0, None
        target, held = self.target, self._held
        found = self.stand_in(name)
        taken = target.arguments[: found[0] if found else 3]
        self._arguments = [(registers[each], held.get(each, 0)) for each in taken]
        count, events = self._counts.get(name, -1) + 1, len(self.events)
        try:
            results = super().call(name, inside, registers)
        except Fault as fault:
            if not self._culprits:
                too_much = "too much" in str(fault)
                self._needs = None if too_much else POINTER
                for value, sources in self._arguments:
                    wrong = not self.memory.page(value & -4096) or value < 4096
                    self._culprits |= sources if wrong or too_much else 0
            raise
        if found:
            self._objects.update(map(self.layout.object_at, self.allocator.freed))
        for event in self.events[events:]:
            lent = [r for r in event.sizes if r in registers and self.layout.on_stack(registers[r])]
            self._lent += [(registers[each], f"{name}#{count}", each) for each in lent]
        sources = 0
        for loaded in self._loads:
            sources |= loaded
        if found and results[target.results[0]] in self.layout.allocations:
            self._note_allocation(sources)
            sources = 0
        elif found:
            sources |= held.get(target.arguments[0], 0) * (results[target.results[0]] > 0xFF)
        self._loads = []
        overwritten = self.program.signatures.overwritten(inside) if inside else target.scratch
        held.update({each: sources * (each in results) for each in overwritten})
        return results

    def _note_allocation(self, sources: int) -> None:
        for place in members(sources, self._table):
            if isinstance(place, tuple) and place[0] == REFUSAL:
                site = (
                    self.blocks[-1] if self.image.functions.at(self.blocks[-1]) else self.blocks[-2]
                )
                self._decisions[site, place] = Decision(site, 0, remedy={place: 1})

    def _point_at(self, address: int) -> None:
        """Finds the argument of a library function that an address comes from."""
        near = [(address - value, s) for value, s in self._arguments if value <= address]
        self._pointer = min(near, default=(0, 0))[1]

    def load(self, address: int, size: int, site: str = TEXT) -> bytes:
        self.work += 10
        self._point_at(address)
        self._loads.append(self._sources_at(address, size, site))
        content = self.memory.read(address, size)
        if size > 1:  # It may be a pointer that the library function follows next.
            self._arguments.append((int.from_bytes(content, "little"), self._loads[-1]))
        return content

    def store(self, address: int, content: bytes) -> None:
        self._check_span(address, len(content), writing=True)
        super().store(address, content)
        self._shadow.update(dict.fromkeys(range(address, address + min(len(content), 512)), 0))

    def copy(self, to: int, source: int, size: int) -> None:
        self._check_span(source, size, writing=False)
        # A callee such as snprintf gives a made-up length, for a buffer that it has not filled.
        buffers = (start for start, _, _ in self._lent if 0 <= start - source < size)
        if any(value == size and sources for value, sources in self._arguments):
            self.is_doubtful |= any(self.memory.read(each, 1) == self.filling for each in buffers)
        for byte in range(source, source + min(size, 512)):
            if byte in self.given and byte not in self._shadow:
                self._shadow[byte] = self._bit(self.given[byte])
        moved = {to + n: self._shadow.get(source + n, 0) for n in range(min(size, 512))}
        super().copy(to, source, size)
        self._shadow.update(moved)
        self.work += len(moved)

    def _check_span(self, address: int, size: int, writing: bool) -> None:
        if not size:
            return
        self._point_at(address)
        sized_by = 0
        for value, sources in self._arguments:
            sized_by |= sources if value == size else 0
        variable = self.image.variables.at(address)
        if self._check(address, 1, writing) or self.layout.on_stack(address):
            unchecked = sized_by & ~self._compared and size > _FREE_INDEX
            if address + size > variable.end if variable else unchecked:
                self._culprits, self._needs = sized_by | self._pointer, None
                raise Fault("may copy past the end of an array")

    def note_unequal(self, left: int, right: int, size: int, is_text: bool) -> None:
        site = next((b for b in self.blocks[:-4:-1] if self.image.functions.at(b)), 0)
        for made_up, model in ((left, right), (right, left)):
            if made_up in self.layout.heap:
                wanted = self.memory.read(model, min(size, 24))
                wanted = wanted[: wanted.find(0) + 1 or None] if is_text else wanted
                remedy: Values = {(MEMORY, made_up + n, 1): b for n, b in enumerate(wanted)}
                self._decisions[site, model] = Decision(site + (model << 32), 0, remedy=remedy)
                return
