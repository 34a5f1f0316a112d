"""Stand-ins for the members of `std::string` that the 64-bit libstdc++ exports.

A compiler may inline these too. They lay a string out and grow it as the library does, so that a
run which calls one can agree with a run which has it inlined.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from es.safety.execution.library import Arguments, Host, StandIn, checked, new, text_at
from es.safety.execution.memory import Fault

DATA_SITE, SIZE_SITE = "the data of a string", "the size of a string"
_LOCAL_CAPACITY = 15
_MEMBER = re.compile(r"_ZNK?St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE(.*)")


class _String:
    """The words of a string are its data, its size, and its capacity or else its short text."""

    def __init__(self, host: Host, address: int) -> None:
        self.host, self.address, self.local = host, address, address + 16

    def word(self, index: int) -> int:
        content = self.host.load(self.address + 8 * index, 8, SIZE_SITE if index else DATA_SITE)
        return int.from_bytes(content, "little")

    def set_word(self, index: int, value: int) -> None:
        self.host.store(self.address + 8 * index, (value % 2**64).to_bytes(8, "little"))

    def capacity(self) -> int:
        return _LOCAL_CAPACITY if self.word(0) == self.local else self.word(2)

    def text(self) -> bytes:
        return _bytes(self.host, self.word(0), self.word(1))

    def set_size(self, size: int) -> int:
        self.set_word(1, size)
        self.host.store(self.word(0) + size, b"\0")
        return self.address

    def dispose(self) -> int:
        if self.word(0) != self.local:
            self.host.allocator.free(self.word(0))
        return 0

    def construct(self, text: bytes) -> int:
        self.set_word(0, self.local)
        if len(text) > _LOCAL_CAPACITY:
            self.set_word(0, new(self.host, len(text) + 1))
            self.set_word(2, len(text))
        self.host.store(self.word(0), text)
        return self.set_size(len(text))

    def regrow(self, wanted: int, text: bytes) -> int:
        capacity = _grown(wanted, self.capacity())
        data = new(self.host, capacity + 1)
        self.host.store(data, text)
        self.dispose()
        self.set_word(0, data)
        self.set_word(2, capacity)
        return 0

    def spliced(self, start: int, count: int, text: bytes) -> bytes:
        old = self.text()
        if start > len(old):
            raise Fault("goes past the end of a string")
        return old[:start] + text + old[start + count :]

    def replace(self, start: int, count: int, text: bytes) -> int:
        whole = self.spliced(start, count, text)
        if len(whole) > self.capacity():
            self.regrow(len(whole), whole)
        else:
            self.host.store(self.word(0), whole)
        return self.set_size(len(whole))

    def append(self, text: bytes) -> int:
        return self.replace(self.word(1), 0, text)

    def assign(self, text: bytes) -> int:
        return self.replace(0, self.word(1), text)

    def take(self, other: _String) -> int:
        """Constructs this string by moving the other."""
        if other.word(0) == other.local:
            self.construct(other.text())
        else:
            for index in range(3):
                self.set_word(index, other.word(index))
        other.construct(b"")
        return self.address

    def move_from(self, other: _String) -> int:
        if other.word(0) == other.local:
            self.assign(other.text())
        else:
            old = (self.word(0), self.capacity())
            self.take(other)
            if old[0] != self.local:
                other.set_word(0, old[0])
                other.set_word(2, old[1])
        other.set_size(0)
        return self.address


def _bytes(host: Host, address: int, size: int) -> bytes:
    if size > 256:
        raise Fault(f"works on a string of {size} bytes, which is too much")
    return b"".join(host.load(address + offset, 1) for offset in range(size))


def _repeated(count: int, character: int) -> bytes:
    return bytes([character & 0xFF]) * checked(count)


def _grown(wanted: int, old: int) -> int:
    return max(wanted, 2 * old) if wanted > old else wanted


def _create(string: _String, arguments: Arguments) -> int:
    host, (_, wanted, old) = string.host, arguments[:3]
    capacity = _grown(int.from_bytes(host.load(wanted, 8, SIZE_SITE), "little"), old)
    data = new(host, capacity + 1)
    host.store(wanted, capacity.to_bytes(8, "little"))
    return data


def _mutate(string: _String, arguments: Arguments) -> int:
    _, start, count, source, size = arguments[:5]
    text = _bytes(string.host, source, size) if source else string.host.filling * checked(size)
    whole = string.spliced(start, count, text)
    return string.regrow(len(whole), whole)


def _reserve(string: _String, arguments: Arguments) -> int:
    grows = arguments[1] > string.capacity()
    return string.regrow(arguments[1], string.text() + b"\0") if grows else 0


def _text(string: _String, address: int) -> bytes:
    return _String(string.host, address).text()


# The mangled ends of names, with the number of arguments and the function that gives the result.
_MEMBERS: dict[str, tuple[int, Callable[[_String, Arguments], int]]] = {
    r"D[12]Ev|10_M_disposeEv": (1, lambda s, a: s.dispose()),
    r"C[12]Ev": (1, lambda s, a: s.construct(b"")),
    r"C[12]ERKS4_": (2, lambda s, a: s.construct(_text(s, a[1]))),
    r"C[12]EOS4_": (2, lambda s, a: s.take(_String(s.host, a[1]))),
    r"C[12]EPKcmRKS3_": (3, lambda s, a: s.construct(_bytes(s.host, a[1], a[2]))),
    r"C[12]EPKcRKS3_": (2, lambda s, a: s.construct(text_at(s.host, a[1]))),
    r"12_M_constructEmc": (3, lambda s, a: s.construct(_repeated(a[1], a[2]))),
    r"9_M_createERmm": (3, _create),
    r"9_M_mutateEmmPKcm": (5, _mutate),
    r"7reserveEm": (2, _reserve),
    r"(?:9_M_|6)appendEPKcm": (3, lambda s, a: s.append(_bytes(s.host, a[1], a[2]))),
    r"(?:6append|pL)EPKc": (2, lambda s, a: s.append(text_at(s.host, a[1]))),
    r"(?:6append|pL)ERKS4_": (2, lambda s, a: s.append(_text(s, a[1]))),
    r"6appendEmc": (3, lambda s, a: s.append(_repeated(a[1], a[2]))),
    r"(?:9push_back|pL)Ec": (2, lambda s, a: s.append(_repeated(1, a[1]))),
    r"6insertEmPKc": (3, lambda s, a: s.replace(a[1], 0, text_at(s.host, a[2]))),
    r"6insertEmRKS4_": (3, lambda s, a: s.replace(a[1], 0, _text(s, a[2]))),
    r"6insertEmmc": (4, lambda s, a: s.replace(a[1], 0, _repeated(a[2], a[3]))),
    r"(?:10_M_|7)replaceEmmPKcm": (5, lambda s, a: s.replace(a[1], a[2], _bytes(s.host, *a[3:5]))),
    r"14_M_replace_auxEmmmc": (5, lambda s, a: s.replace(a[1], a[2], _repeated(a[3], a[4]))),
    r"8_M_eraseEmm": (3, lambda s, a: s.replace(a[1], a[2], b"")),
    r"(?:9_M_assign|6assign|aS)ERKS4_": (2, lambda s, a: s.assign(_text(s, a[1]))),
    r"(?:6assign|aS)EPKc": (2, lambda s, a: s.assign(text_at(s.host, a[1]))),
    r"aSEOS4_": (2, lambda s, a: s.move_from(_String(s.host, a[1]))),
}


@functools.cache
def stand_in(name: str) -> tuple[int, StandIn] | None:
    member = _MEMBER.fullmatch(name)
    rows = [row for end, row in _MEMBERS.items() if member and re.fullmatch(end, member[1])]
    if not rows:
        return None
    count, function = rows[0]
    return count, lambda host, arguments: function(_String(host, arguments[0]), arguments)
