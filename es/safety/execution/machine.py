"""Runs one function of an image on one input, and records what can be seen from outside."""

from __future__ import annotations

import struct
import zlib
from collections import Counter
from collections.abc import Collection
from typing import Any

import unicorn

from es.safety.execution import library, strings
from es.safety.execution.endings import never_returned_from
from es.safety.execution.formats import formatted_arguments
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import (
    ANSWER,
    DEVICE,
    MEMORY,
    OUTPUT,
    REFUSAL,
    REGISTER,
    STACK,
    Place,
    Values,
    parse_output_key,
)
from es.safety.execution.instructions import Control
from es.safety.execution.memory import (
    MADE_UP_FUNCTIONS,
    PAGE,
    STACK_FILLINGS,
    Fault,
    Memory,
)
from es.safety.execution.processor import Processor
from es.safety.execution.records import MAX_EVENTS, TRAPS, Ending, Event, Outcome
from es.safety.execution.subject import Subject

_SCRUBBED_BYTES = 1024
_ARITHMETIC_BLOCKS = 200
_NEAR_NULL = 1 << 16
_READ, _WRITE, _FETCH = unicorn.UC_PROT_READ, unicorn.UC_PROT_WRITE, unicorn.UC_PROT_EXEC
_JUNK = (0xA5A5_A5A5_A5A5_A5A5, 0x5A5A_5A5A_5A5A_5A5A)
# The work of a run and of a call that is answered, in the time that one block takes.
_RUN_WORK, _CALL_WORK = 120, 40


class Emulator:
    """Runs inputs as they are given. What an input leaves out has a fixed value.

    Variant 1 differs from variant 0 in all that a function must not depend on: the place and
    filling of the stack, what earlier calls left there, and the registers that hold no argument.
    """

    def __init__(self, program: Subject, variant: int = 0) -> None:
        self.program, self.image, self.layout = program, program.image, program.layout
        self.target = target = self.image.target
        self.memory = Memory(self.image, self.layout)
        self.processor = processor = Processor(target)
        self.filling, self.stack_top = STACK_FILLINGS[variant], self.layout.stack_tops[variant]
        self.forgives_reads = False  # If set, a read from where no device can lie does not fault.
        self.work = 0  # A count that stands for time, and is the same on every machine.
        for region in self.memory.regions:
            processor.map(*region)
        processor.map_devices(
            self.layout.device_window, self._on_device_read, self._on_device_write
        )
        processor.hook(unicorn.UC_HOOK_TLB_FILL, self._on_page)
        processor.hook(unicorn.UC_HOOK_BLOCK, self._on_block)
        thread = self.layout.thread_data.start + len(self.layout.thread_data) // 2
        own = [(target.thread_pointer, thread)] if target.thread_pointer else []
        processor.remember_state([*target.setup, *own])

        junk = {
            name: (_JUNK[variant] ^ 0x0101_0101 * position) & target.mask
            for position, name in enumerate(processor.names)
        }
        junk["sp"] = self.stack_top - (0 if target.link else target.word)
        if target.link:
            junk[target.link] = self.layout.return_address | target.code_bit
        if target.family == "riscv":
            junk["gp"] = self.image.labels.get("__global_pointer$", 0)
            # A single-precision value is valid only under 32 set bits.
            junk |= {name: junk[name] | 0xFFFF_FFFF << 32 for name in target.floats}
        self._junk = junk
        self._outside = {self.layout.return_address: ""}
        for number in range(MADE_UP_FUNCTIONS):
            self._outside[self.layout.function(number)] = f"made-up function {number}"
        for each in self.image.imports:
            if not each.is_data:
                self._outside[self.layout.imported(each.name, False)] = each.name
        entries = [each.start for each in self.image.functions if variant and not each.is_fragment]
        self._scrubbed = frozenset(entries)
        self._add_hooks()

    def _add_hooks(self) -> None:
        """For a machine that watches more than calls and devices."""

    def run(
        self, function: ImageSymbol, values: Values, stubs: Collection[str], limit: int
    ) -> Outcome:
        """Calls the function, and ends the run if it takes more than `limit` blocks."""
        self.function, self.values, self._limit = function, values, limit
        self.blocks: list[int] = []
        self.events: list[Event] = []
        self.allocator = library.Heap(self.layout)
        self.stubs_called: dict[str, int] = {}
        self.bytes_stored = 0  # By library functions, which another build may do in a loop.
        self.overran = False  # A callee's made-up output fell on stack that was in use.
        self._counts: dict[object, int] = {}
        self._device_pages: list[int] = []
        self._inlinable: list[str] = []
        self._first_import: str | None = None
        self._end: tuple[Ending, str] | None = None
        by_name = self.image.functions.by_name
        self._stubs = {by_name[name].start: name for name in sorted(stubs) if name in by_name}
        self._stubs.pop(function.start, None)
        self._answered = stubs
        try:
            self._enter()
            address: int | None = function.start | self.target.code_bit
            while address is not None:
                address = self._resume(address)
        except Fault as fault:
            self._end = (Ending.FAULTS, str(fault))
        finally:
            pages = self.memory.undo()
        assert self._end
        for start in pages:
            if (page := self.memory.page(start)) and page.executable:
                self.processor.engine.ctl_remove_cache(start, start + PAGE)
        registers = dict(zip(self.processor.names, self.processor.registers(), strict=True))
        spoiled = [name for name in self.target.saved if registers[name] != self._junk[name]]
        spoiled += ["sp"] * (registers["sp"] != self.stack_top)
        self.work += _RUN_WORK + len(self.blocks) + 2 * len(values) + 4 * len(pages)
        return Outcome(
            *self._end,
            self.events,
            registers,
            spoiled,
            pages,
            self.allocator,
            self.blocks,
            self.stubs_called,
            self._inlinable,
        )

    def inlinable_calls(self) -> Counter[str]:
        """How many instructions call each import that a compiler may inline."""
        code, calls = self.image.code, Counter[str]()
        for entry, count in Counter(each.destination for each in code.values()).items():
            if self._import_at(entry):
                calls.update(dict.fromkeys(self._inlinable[:1], count))
        return calls

    def never_returning_imports(self) -> set[str]:
        names = filter(None, map(self._import_at, never_returned_from(self.image)))
        return {name for name in names if not self.stand_in(name)}

    def _import_at(self, entry: int | None) -> str | None:
        """Runs an entry of the table of imports, to see where it leads."""
        if entry is None or entry in self.image.code:
            return None
        self.run(ImageSymbol([""], entry, entry, True), {}, (), limit=1)
        return self._first_import

    def outward_arithmetic(self) -> set[int]:
        """Where the arithmetic routines start that use a device, such as a divider, or a ROM."""
        image = self.image
        # A routine in assembly may have a name and no size.
        starts = {name: each.start for name, each in image.functions.by_name.items()} | image.labels
        wanted = {at for name, at in starts.items() if library.ARITHMETIC.fullmatch(name)}
        routines = [ImageSymbol([""], at, at, True) for at in sorted(wanted)]
        outcomes = {f.start: self.run(f, {}, (), _ARITHMETIC_BLOCKS) for f in routines}
        return {at for at, run in outcomes.items() if run.events or run.ending is Ending.FAULTS}

    def value(self, place: Place, size: int) -> int:
        """The input's value for a call's answer or a device."""
        return self.values.get(place) or 0

    def load(self, address: int, size: int, site: str = library.TEXT) -> bytes:
        self.work += 4
        return self.memory.read(address, size)

    def store(self, address: int, content: bytes) -> None:
        self.work += len(content) >> 8
        self.bytes_stored += len(content)
        self.memory.write(address, content)

    def copy(self, to: int, source: int, size: int) -> None:
        self.store(to, self.memory.read(source, size))

    def note_unequal(self, left: int, right: int, size: int, is_text: bool) -> None:
        """Hears of two strings that a library function found to differ."""

    def allocation_fails(self, size: int) -> bool:
        return bool(self.value((REFUSAL, size, self._count((REFUSAL, size))), 0))

    def put(self, address: int, value: int, size: int) -> None:
        self.memory.write(address, (value & (1 << 8 * size) - 1).to_bytes(size, "little"))

    def end(self, ending: Ending, reason: str) -> None:
        """Ends the run from within a hook."""
        self._end = self._end or (ending, reason)
        self.processor.stop()

    def _count(self, key: object) -> int:
        count = self._counts[key] = self._counts.get(key, -1) + 1
        return count

    def _enter(self) -> None:
        registers = self._junk.copy()
        self._outputs: dict[str, list[tuple[str, int, int, int]]] = {}
        if not self.target.link:
            self.put(registers["sp"], self.layout.return_address, self.target.word)
        for (kind, where, which), value in self.values.items():
            if value is None:
                continue
            if kind == MEMORY:
                self.put(where, value, which)
            elif kind == REGISTER:
                registers[where] = value
            elif kind == STACK:
                self.put(self.stack_top + where, value, which)
            elif kind == OUTPUT:
                self._outputs.setdefault(where, []).append((*parse_output_key(which), value))
        self.processor.reset()
        self.processor.set_registers(registers)

    def _resume(self, address: int) -> int | None:
        """Runs up to the next call that is answered. Returns where to go on, or None at the end."""
        self._stopped_at: int | None = None
        status = self.processor.run(address)
        if self._end:
            return None
        if self._stopped_at is None:
            self._end = self._explain(status)
        elif self._stopped_at == self.layout.return_address:
            self._end = (Ending.RETURNS, "returns")
        else:
            address = self._answer(self._stopped_at)
        return None if self._end else address

    def _explain(self, status: int) -> tuple[Ending, str]:
        last = self.program.instructions(self.blocks[-1]) if self.blocks else []
        if self.blocks and (
            refused := self.image.code.get(self.program.block_ends[self.blocks[-1]])
        ):
            last += [refused] * all(each.operation.flow is Control.NEXT for each in last)
        flows = {each.operation.flow for each in last}
        if Control.TRAP in flows:
            asks = any(each.text.startswith(("svc", "bkpt", "ecall", "sys")) for each in last)
            return Ending.STOPS, "makes a system call" if asks else TRAPS
        if status == unicorn.UC_ERR_INSN_INVALID or Control.UNKNOWN in flows:
            return Ending.UNKNOWN_INSTRUCTION, "meets an instruction that cannot be run"
        return Ending.FAULTS, "raises a processor exception"

    def _on_block(self, _engine: int, address: int, size: int, _data: None) -> None:
        if address in self._stubs or address in self._outside:
            self._stopped_at = address
            self.processor.stop()
            return
        blocks = self.blocks
        blocks.append(address)
        self.program.block_ends[address] = address + size
        if len(blocks) > self._limit:
            self.end(Ending.TOO_LONG, "does not end")
        if address in self._scrubbed:
            self._scrub(self.processor.register("sp"))

    def _scrub(self, stack_pointer: int) -> None:
        if self.layout.on_stack(stack_pointer - _SCRUBBED_BYTES):
            self.memory.write(stack_pointer - _SCRUBBED_BYTES, self.filling * _SCRUBBED_BYTES)

    def _on_page(self, _engine: int, address: int, access: int, entry: Any, _data: None) -> bool:
        start, result = address & -PAGE, entry[0]
        page = self.memory.page(start)
        if page is None:
            is_void = address < _NEAR_NULL or self.image.is_hosted
            if self.forgives_reads and is_void and access == unicorn.UC_MEM_READ:
                # Zero is what a lost check would often have given, but in firmware any other value
                # may lead on to a device.
                source = (
                    self.layout.pointer(-1)
                    if self.image.is_hosted
                    else self.layout.thread_data.start
                )
                self.memory.page(source)
                result.paddr, result.perms = source + address % PAGE, _READ
                return True
            pages, window = self._device_pages, self.layout.device_window
            possible = start and not self.image.is_hosted and len(pages) * PAGE < len(window)
            if possible and access != unicorn.UC_MEM_FETCH:
                pages += [start] * (start not in pages)
                result.paddr = window.start + pages.index(start) * PAGE + address % PAGE
                result.perms = _READ | _WRITE
                return True
        elif access == unicorn.UC_MEM_WRITE:
            if page.writable:
                self.memory.note_change(start, page)
                result.paddr, result.perms = address, _READ | _WRITE | _FETCH * page.executable
                return True
        elif access == unicorn.UC_MEM_READ or page.executable:
            result.paddr, result.perms = address, _READ | _FETCH * page.executable
            return True
        verb = {unicorn.UC_MEM_READ: "reads from", unicorn.UC_MEM_WRITE: "writes to"}
        self.end(Ending.FAULTS, f"{verb.get(access, 'jumps to')} a bad address")
        return False

    def device_address(self, offset: int) -> int:
        return self._device_pages[offset // PAGE] + offset % PAGE

    def _on_device_read(self, _engine: object, offset: int, size: int, _data: None) -> int:
        address = self.device_address(offset)
        self._record(Event(f"reads {size} bytes from the device at {address:#x}", None, {}, {}))
        return self.value((DEVICE, address, self._count(address)), size) & (1 << 8 * size) - 1

    def _on_device_write(
        self, _engine: object, offset: int, size: int, value: int, _data: None
    ) -> None:
        action = f"writes {size} bytes to the device at {self.device_address(offset):#x}"
        self._record(Event(action, None, {"the value": value}, {"the value": size}))

    def _record(self, event: Event) -> None:
        if len(self.events) < MAX_EVENTS:
            self.events.append(event)
        else:
            self.end(Ending.GOES_ON, "goes on")

    def _answer(self, address: int) -> int:
        """Stands in for the function that was just entered, and gives the address to return to."""
        target, processor = self.target, self.processor
        inside = self.image.functions.by_start.get(address)
        name = self._stubs[address] if inside else self._outside[address]
        self._first_import = self._first_import or (None if inside else name)
        if name in self._answered:
            self.stubs_called.setdefault(name, len(self.blocks))
        self.work += _CALL_WORK
        if self._count(None) > self._limit:
            self._end = (Ending.TOO_LONG, "does not end")
        registers = dict(zip(processor.names, processor.registers(), strict=True))
        if target.link:
            back = registers[target.link]
        else:
            back = int.from_bytes(self.memory.read(registers["sp"], target.word), "little")
        self._back = back & ~target.code_bit
        results = self.call(name, inside, registers)
        is_known = name in self.program.never_returning or library.NEVER_RETURNS.fullmatch(name)
        if is_known or self._back in self.program.dead_ends or self._is_past_function(back):
            self._end = self._end or (Ending.STOPS, f"stops in {name}")
        overwritten = self.program.signatures.overwritten(inside) if inside else target.scratch
        after = {each: results.get(each, self._junk[each]) for each in overwritten}
        after["sp"] = registers["sp"] + (0 if target.link else target.word)
        processor.set_registers(after)
        if self._scrubbed:
            self._scrub(registers["sp"])
        return back

    def _is_past_function(self, back: int) -> bool:
        """Tells whether a call was its caller's last instruction, and so cannot return."""
        back &= ~self.target.code_bit
        following = self.image.code.get(back)
        if following is None:
            return self.image.functions.at(back - 1) is not None
        return following.operation.flow is Control.TRAP or back in self.image.functions.by_start

    def call(
        self, name: str, inside: ImageSymbol | None, registers: dict[str, int]
    ) -> dict[str, int]:
        """Carries out a call, and returns the registers that hold its result."""
        target = self.target
        first, real = target.results[0], [r for r in target.results if r in target.floats][:1]
        arguments = [registers[each] for each in target.arguments]
        if found := self.stand_in(name):
            self._inlinable += [name] * (library.stand_in(name) is None)
            return {first: found[1](self, arguments) & target.mask}
        if library.CONSTANT.fullmatch(name):
            return {first: self.value((ANSWER, name, 0), target.word)}
        if target.word == 8 and real and (function := library.MATHEMATICS.fullmatch(name)):
            operands = [registers[r] for r in target.other_arguments if r in target.floats]
            return {real[0]: library.calculate(function, operands)}
        program = self.program
        sizes = (
            program.signatures.arguments(inside) if inside else program.sure_arguments(self.blocks)
        )
        values = {each: registers[each] for each in (*target.arguments, *target.other_arguments)}
        if not inside and name in library.PRINTED:
            values["the checksum of the text"] = self._printed(name, arguments)
            sizes = sizes | {"the checksum of the text": 4}
        formatted = () if inside else formatted_arguments(name, registers, self.image, self.memory)
        for place, value, size in formatted:
            values[place], sizes = value, sizes | {place: size}
        self._inlinable += [name] * bool(not inside and library.MAY_BE_INLINED.fullmatch(name))
        self._record(Event(f"calls {name}", name, values, sizes, self._back))
        count = self._count(name)
        for register, offset, size, value in self._outputs.get(f"{name}#{count}", ()):
            if self.layout.on_stack(registers[register]):
                address = registers[register] + offset
                self.overran |= (
                    offset > 0 and self.memory.read(address, size) != self.filling * size
                )
                self.put(address, value, size)
        answer = self.value((ANSWER, name, count), target.word)
        results = dict.fromkeys(target.results, 0) | {first: answer}
        return results | dict.fromkeys(real, as_float(answer % 1000, target.word))

    def stand_in(self, name: str) -> tuple[int, library.StandIn] | None:
        answered = name in self._answered or name in self.image.functions.by_name
        return library.stand_in(name) or (None if answered else strings.stand_in(name))

    def _printed(self, name: str, arguments: list[int]) -> int:
        text, *factors = (arguments[position] for position in library.PRINTED[name])
        if not factors:
            return zlib.crc32(library.text_at(self, text))
        size = min(factors[0] * factors[-1] if len(factors) > 1 else factors[0], 64)
        return zlib.crc32(b"".join(self.load(text + offset, 1) for offset in range(size)))


def as_float(number: float, size: int) -> int:
    return int.from_bytes(struct.pack("<d" if size == 8 else "<f", number), "little")
