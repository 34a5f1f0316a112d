"""The functions of a linked ELF file, each with what its code does."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import numpy as np

from es.binaries.code.decoder import EM_RISCV, Decoder
from es.binaries.code.instruction import Trait
from es.binaries.code.walk import INDIRECT, Body, Call, Walk
from es.binaries.elf import SHF_EXECINSTR, SHF_WRITE, Elf
from es.policy.names import stable_name

_PIECE = re.compile(r"OUTLINED_FUNCTION|outlined_ir_func|.*\.cold\b|__\w+Thunk_|__\w+_veneer$")
_SAVE = re.compile(r"__riscv_(save|restore)_(\d+)")
_INDIRECT_THUNK = re.compile(r"__(?:x86_indirect_thunk|llvm_(?:retpoline|lvi_thunk|slsblr))")
_RETURN_THUNK = "__x86_return_thunk"
_RETURN_FROM_TRAP = re.compile(rb"\x73\x00\x20[\x10\x30]")  # RISC-V's sret and mret.
_LONGEST_STUB = 32


class Program:
    """A file that `can_decode`. A function is named by its address, since names may be shared."""

    def __init__(self, elf: Elf) -> None:
        self.elf, self._decoder = elf, Decoder(elf)
        self._symbols: dict[int, list[str]] = defaultdict(list)
        self._sizes: dict[int, int] = defaultdict(int)
        for symbol in elf.symbols:
            section, name = elf.section_of(symbol), elf.symbol_name(symbol)
            is_label = not (symbol.has_type or symbol.is_local)  # As in hand-written assembly.
            if section and section.flags & SHF_EXECINSTR and (symbol.is_function or is_label):
                start = elf.code_offset(symbol)
                self._symbols[start].append(name)
                self._sizes[start] = max(self._sizes[start], symbol.size)
        self._starts = sorted(self._symbols)
        self._pieces: dict[int, Body | None] = {}
        self.bodies: dict[int, Body] = {}
        waiting = [s for s in elf.symbols if s.is_function and s.section]
        self._read([elf.code_offset(symbol) for symbol in waiting])

    def name(self, function: int | str) -> str:
        return function if isinstance(function, str) else min(self.names(function))

    def names(self, function: int) -> set[str]:
        """Without the suffixes of renamed functions and of clones."""
        return {stable_name(name).partition(".")[0] or name for name in self._symbols[function]}

    @cached_property
    def by_name(self) -> Mapping[str, list[int]]:
        found = defaultdict(list)
        for function in self.bodies:
            for name in self.names(function):
                found[name].append(function)
        return dict(found)

    def has_symbol(self, pattern: str) -> bool:
        return any(re.match(pattern, name) for each in self._symbols.values() for name in each)

    def callees(self, function: int) -> Iterator[str]:
        """Every name of everything that the function calls, once for each call."""
        for callee, _ in self.bodies[function].calls:
            yield from [callee] if isinstance(callee, str) else sorted(self.names(callee))

    @cached_property
    def address_taken(self) -> frozenset[int]:
        """The functions whose addresses the code or the data holds, or that the file exports."""
        found = self.held(self._pointers.values()) - {0}  # Too common a word to mean a function.
        return frozenset(f for f, pointer in self._pointers.items() if pointer in found)

    @cached_property
    def _pointers(self) -> Mapping[int, int]:
        """Each function's address as a pointer holds it."""
        is_arm = self._decoder.is_arm
        is_thumb = {s.value & ~1 for s in self.elf.symbols if is_arm and s.value & 1}
        return {function: function | (function in is_thumb) for function in self.bodies}

    def held(self, numbers: Collection[int]) -> set[int]:
        """Those of the numbers that the code forms or the data holds."""
        decoder, wanted = self._decoder, np.array(list(numbers), dtype=np.uint64)
        found = {value for body in self.bodies.values() for value in body.constants} & {*numbers}
        for section in decoder.sections:
            skipped = -section.address % decoder.word_bytes
            data = self.elf.content(section)[skipped:]
            words = np.frombuffer(data, f"<u{decoder.word_bytes}", len(data) // decoder.word_bytes)
            found.update(words[np.isin(words, wanted)].tolist())
        return found

    @cached_property
    def trap_handlers(self) -> frozenset[int]:
        """RISC-V's handlers whose address the code forms, as it does to fill `mtvec`."""
        if self.elf.machine != EM_RISCV:
            return frozenset()
        formed = {value for body in self.bodies.values() for value in body.constants}
        code = {f: self._decoder.read(f, self._end(f) - f) for f in formed & self.bodies.keys()}
        return frozenset(function for function in code if _RETURN_FROM_TRAP.search(code[function]))

    @cached_property
    def entries(self) -> frozenset[int]:
        """Where a chain of calls can begin: all that is taken by address, or that nothing calls."""
        called = {c.callee for f, body in self.bodies.items() for c in body.calls if c.callee != f}
        return self.address_taken | (self.bodies.keys() - called)

    def names_constants(self, function: int) -> bool:
        """Whether it may hold the address of read-only memory outside itself."""
        start, end = function, self._end(function)
        sections = (
            self._decoder.section_at(value)
            for value in self.bodies[function].constants
            if not start <= value < end and value > 0xFF
        )
        return any(section and not section.flags & SHF_WRITE for section in sections)

    def _read(self, waiting: list[int]) -> None:
        while waiting:
            start = waiting.pop()
            if start in self._symbols and start not in self.bodies and not self._piece_at(start):
                body = self.bodies[start] = self._walked(start)
                waiting += [callee for callee, _ in body.calls if isinstance(callee, int)]

    def _walked(self, start: int) -> Body:
        return Walk(self._decoder, start, self._end(start), self._piece_at).body()

    def _end(self, start: int) -> int:
        if size := self._sizes.get(start):
            return start + size
        section, following = self._decoder.section_at(start), bisect_right(self._starts, start)
        end = section.address + section.size if section else start
        end = min([end, *self._starts[following : following + 1]])
        return end if start in self._symbols else min(end, start + _LONGEST_STUB)

    def _piece_at(self, address: int) -> Body | None:
        """The body of code that is part of its caller: outlined code, a stub or a thunk."""
        if address not in self._pieces:
            self._pieces[address] = Body()  # Stubs may lead to each other in a circle.
            self._pieces[address] = self._piece(address, self._symbols.get(address, []))
        return self._pieces[address]

    def _piece(self, address: int, names: list[str]) -> Body | None:
        if not names:
            return self._stub(address)
        if saving := _SAVE.fullmatch(names[0]):
            size = -(-(int(saving[2]) + 1) * self._decoder.word_bytes // 16) * 16
            return Body(size, leaves_on_stack=size) if saving[1] == "save" else Body()
        if _INDIRECT_THUNK.match(names[0]):
            return Body(calls=[Call(INDIRECT, 0)])
        if _RETURN_THUNK in names:
            return Body()
        return self._walked(address) if all(map(_PIECE.match, names)) else None

    def _stub(self, address: int) -> Body:
        """Code without a name, such as an entry of the PLT. Only its first call counts."""
        stub = Body(calls=self._walked(address).calls[:1] or [Call(INDIRECT, 0)])
        stub.traits[Trait.RELATIVE_REFERENCE] += 1
        return stub
